//! The micro-kernel: a box of accumulators in vector registers, taken through one block of the reduction.
//!
//! The lanes may lie along a free index, where one operand or both give vectors, or along a reduced one, where they
//! hold partial sums that are joined at the end.

mod dots;
mod runs;
mod tiles;

use super::Task;
use super::access::{Caching, Place};
use super::copy::Scratch;
use super::lookahead::Cursor;
use super::region::{Cut, Region, Span};
use crate::expression::{BinaryOp, IndexId};
use crate::kernel::{Int, Op, Operand, Permutation};
use crate::layout::Dim;
use crate::lower::arithmetic::Val;
use crate::tile::cpu::Dot;
use itertools::Itertools;
use runs::Totals;
use std::collections::HashMap;

/// One accumulator, and how far along each index its first lane lies from the start of the box.
pub struct Cell {
    offsets: Vec<u32>,
    pub sum: Val,
}

/// What the micro-kernels of one block of the reduction share.
pub struct Block<'a, 'b> {
    /// The packed copy of each operand that has one.
    pub packed: [Option<&'a Scratch<'b>>; 2],
    /// What the sums of each column start from, if not from their identity.
    pub starts: Option<&'a Scratch<'b>>,
    /// The accumulators between blocks, if there can be several.
    pub sums: Option<&'a Scratch<'b>>,
    /// What the micro-kernels prefetch.
    pub ahead: Vec<Cursor<'b>>,
    pub is_first: Int<'b>,
    pub is_last: Int<'b>,
    /// Whether the whole reduction is at most one run.
    pub is_short: bool,
}

impl<'b> Task<'b> {
    /// Reduces over `region`, whose free indices span at most the register tile, and after the last block stores it.
    pub fn micro_kernel(&self, block: &Block<'_, 'b>, region: &Region<'b>) {
        let (b, form, micro) = (self.b, self.form, &self.loops.blocking.micro);
        let own = Scratch { panels: self.sums(), buffer: self.sums_buffer(), origin: self.free_start(&region.start()) };
        if let Some(dot) = self.loops.blocking.dot.filter(|dot| dot.instruction.takes_tiles()) {
            return self.tile_kernel(dot, block, region, &own);
        }
        let (arithmetic, cells) = (self.arithmetic(self.width()), self.cells());
        self.start_sums(block, region, &cells);
        let is_full = b.all(form.free().map(|index| region.spans[index].size.equals(micro[index])));
        let full = form.free().fold(region.clone(), |full, index| {
            full.with(index, Span { size: b.int(micro[index]), ..region.spans[index] })
        });
        let (sums, home) = (block.sums.unwrap_or(&own), |cell: &Cell| self.position(&own.origin, cell));

        let totals = form
            .run
            .filter(|_| !block.is_short)
            .map(|terms| Totals::start(self, terms, sums, &cells, &home, block.is_first));
        let step = |step: &Region<'b>| self.accumulate(block, step, &cells);
        let reduce = |region: &Region<'b>, unroll| match &totals {
            Some(totals) => totals.in_runs(region, &|run| self.reduce(block, run, unroll, &step)),
            None => self.reduce(block, region, if block.is_short { 1 } else { unroll }, &step),
        };
        if block.packed.iter().take(form.loops.operands.len()).all(Option::is_some) {
            reduce(&full, self.loops.unroll);
        } else {
            b.branch(is_full, || reduce(&full, self.loops.unroll), || reduce(region, 1));
        }
        if let Some(totals) = totals {
            totals.keep_remainders();
            return b.when(block.is_last, || self.finish_in_a_loop(sums, region));
        }
        b.when(block.is_first.equals(0), || {
            for cell in &cells {
                let earlier = self.fetch(sums, &home(cell), self.width());
                self.set(cell.sum, arithmetic.binary(self.combine(), earlier, cell.sum));
            }
        });
        let store = |caching| cells.iter().for_each(|cell| self.finish(&self.place(&full, cell), cell.sum, caching));
        let from_registers = || b.branch(self.streams_result(), || store(Caching::Bypassed), || store(Caching::Usual));
        let through_scratch = || {
            cells.iter().for_each(|cell| self.stash(sums, &home(cell), &arithmetic.to_memory(cell.sum)));
            b.when(block.is_last, || self.finish_in_a_loop(sums, region));
        };
        b.branch(block.is_last & is_full & self.loops.stores_registers, from_registers, through_scratch);
    }

    fn combine(&self) -> BinaryOp {
        self.form.reduce.expect("only a reduction has a micro-kernel").combine()
    }

    /// The index of the lanes, if it is a reduced one.
    fn reduced_lanes(&self) -> Option<IndexId> {
        self.loops.blocking.lanes.filter(|&index| self.form.groups[index] == Dim::K)
    }

    /// New accumulators. Those that share a value of the operand that has more are neighbours, so that it dies early.
    fn cells(&self) -> Vec<Cell> {
        let (blocking, form) = (&self.loops.blocking, &self.form);
        let offsets = (0..blocking.micro.len())
            .map(|index| (0..blocking.micro[index]).step_by(blocking.lanes_along(index) as usize));
        let mut offsets = offsets.multi_cartesian_product().collect_vec();
        let busier = (0..self.loops.operands.len())
            .rev()
            .max_by_key(|&position| blocking.vectors(self.loops.operands[position].value.indices()));
        offsets.sort_by_cached_key(|offsets| self.projection(busier.unwrap_or(0), offsets));
        let op = form.reduce.expect("only a reduction has a micro-kernel");
        let identity = self.arithmetic(self.width()).identity(op, form.term.element());
        offsets.into_iter().map(|offsets| Cell { offsets, sum: self.variable("sum", identity) }).collect()
    }

    /// The offsets that matter to an operand.
    fn projection(&self, position: usize, offsets: &[u32]) -> Vec<u32> {
        self.form.loops.operands[position].value.indices().into_iter().map(|index| offsets[index]).collect()
    }

    fn position(&self, start: &[Int<'b>], cell: &Cell) -> Vec<Int<'b>> {
        start.iter().zip(&cell.offsets).map(|(start, offset)| *start + *offset).collect()
    }

    /// Where a cell's lanes lie. One that is outside a short region repeats its edge, and is never stored.
    fn place(&self, region: &Region<'b>, cell: &Cell) -> Place<'b> {
        let (blocking, spans) = (&self.loops.blocking, &region.spans);
        let coordinate = |(index, &offset): (IndexId, &u32)| match offset {
            _ if offset == 0 || blocking.lanes_along(index) > 1 => spans[index].start + offset,
            _ => spans[index].start + (spans[index].size - 1).min(offset),
        };
        let at = cell.offsets.iter().enumerate().map(coordinate).collect();
        Place::new(at, blocking.lanes, self.width(), |index| spans[index].size - cell.offsets[index])
    }

    /// Appends the loops over the reduced indices of `region`, around what `step` writes.
    fn reduce(&self, block: &Block<'_, 'b>, region: &Region<'b>, unroll: u32, step: &dyn Fn(&Region<'b>)) {
        let (loops, micro) = (self.loops, &self.loops.blocking.micro);
        // Packing has filled the last step of a dot product with zeros.
        let region = &loops.blocking.dot.map_or(region.clone(), |Dot { depth, .. }| {
            let (span, terms) = (region.spans[depth], micro[depth]);
            region.with(depth, Span { size: (span.size + (terms - 1)) / terms * terms, ..span })
        });
        let cut = |&index: &IndexId| Cut { peeled: true, ..Cut::new(index, micro[index]) };
        let mut cuts = loops.reduced_order.iter().map(cut).collect_vec();
        if let Some(innermost) = cuts.iter_mut().find(|cut| region.spans[cut.index].size.range().max > cut.step.into())
        {
            innermost.unroll = unroll;
        }
        let accumulate = |cuts: &[Cut], region: &Region<'b>| region.walk(cuts, step);
        let Some(lookahead) = &loops.lookahead else { return accumulate(&cuts, region) };
        // The loop at which ticks happen becomes two.
        let (inner, mut outer) = (&cuts[..cuts.len().min(lookahead.depth + 1)], cuts[lookahead.depth..].to_vec());
        if let Some(split) = outer.first_mut() {
            *split = Cut { step: split.step * lookahead.iterations, unroll: 1, ..*split };
        }
        region.walk(&outer, &|interval| {
            self.tick(&block.ahead);
            // A last, shorter interval is not worth the code of an unrolled loop.
            let is_short = outer.first().is_some_and(|split| interval.spans[split.index].size.value().is_none());
            let cut = |cut: &Cut| if is_short { Cut { unroll: 1, ..*cut } } else { *cut };
            accumulate(&inner.iter().map(cut).collect_vec(), interval);
        });
    }

    /// Adds one term to each lane of each accumulator.
    fn accumulate(&self, block: &Block<'_, 'b>, step: &Region<'b>, cells: &[Cell]) {
        let (form, arithmetic) = (&self.form, self.arithmetic(self.width()));
        if let Some(scratch) =
            block.packed[1].filter(|scratch| scratch.panels.width > 1 && scratch.panels.bytes() > self.level.l1.into())
        {
            self.prefetch_panel(
                cells.iter().flat_map(|cell| self.addresses(scratch, &self.position(&step.start(), cell))),
            );
        }
        self.prefetch_rows(&step.start(), |lanes| self.loops.blocking.micro[lanes]);
        let mut known = HashMap::new();
        for cell in cells {
            let place = self.place(step, cell);
            let operand = |position: usize| match block.packed[position] {
                Some(scratch) => {
                    let packed = self.fetch(scratch, &self.position(&step.start(), cell), scratch.panels.width);
                    packed.map(|part| arithmetic.splat(part))
                }
                None => self.evaluate(&self.loops.operands[position].value, &place, &[]),
            };
            let operands = (0..self.loops.operands.len())
                .map(|position| {
                    *known
                        .entry((position, self.projection(position, &cell.offsets)))
                        .or_insert_with(|| operand(position))
                })
                .collect_vec();
            let join = |pair| {
                arithmetic.binary(self.combine(), cell.sum, self.evaluate(&form.term, &place, &[(form.local, pair)]))
            };
            let sum = match operands[..] {
                [a, b] if let Some(dot) = self.loops.blocking.dot => self.dot(dot, cell.sum, [a.re, b.re]),
                [a, b] if form.is_sum_of_products() => arithmetic.multiply_add(a, b, cell.sum),
                [a, b] => join(arithmetic.binary(form.pair, a, b)),
                _ => join(operands[0]),
            };
            let sum = self.live_lanes(step, cell).map_or(sum, |live| arithmetic.select(live, sum, cell.sum));
            // Left to itself, the code generator starts later loads early and spills accumulators to make room.
            self.set(cell.sum, sum.map(|part| self.b.compute(Op::Pin, self.b.type_of(part), &[part])));
        }
    }

    /// Where the lanes are terms of one sum and some may be past its end: the others, as a `Bool`.
    fn live_lanes(&self, step: &Region<'b>, cell: &Cell) -> Option<Operand> {
        let index = self.reduced_lanes()?;
        self.first_lanes(step.spans[index].size - cell.offsets[index], self.width())
    }

    /// Runs the epilogue and stores the result.
    fn finish(&self, place: &Place<'b>, sum: Val, caching: Caching) {
        let value = self.evaluate(&self.form.epilogue, place, &[(self.form.local, sum)]);
        self.write(&self.form.result, place, &self.arithmetic(place.width()).to_memory(value), caching);
    }

    /// As [`Task::finish`] for accumulators in memory, with one copy of the epilogue's code for them all.
    fn finish_in_a_loop(&self, sums: &Scratch<'b>, region: &Region<'b>) {
        let blocking = &self.loops.blocking;
        let order = self.loops.result_order.clone();
        let cut = |index| Cut { peeled: !self.level.lane_masks, ..Cut::new(index, blocking.lanes_along(index)) };
        region.walk(&order.into_iter().map(cut).collect_vec(), &|piece| {
            let at = self.free_start(&piece.start());
            let (place, sum) = match self.reduced_lanes() {
                Some(index) => (Place { at: at.clone(), run: None }, self.join_lanes(sums, at, index)),
                None => {
                    let sum = self.fetch(sums, &at, self.width());
                    (Place::new(at, blocking.lanes, self.width(), |index| piece.spans[index].size), sum)
                }
            };
            self.finish(&place, sum, Caching::Usual);
        });
    }

    /// The scalar that the partial sums along the reduced `index` come to.
    fn join_lanes(&self, sums: &Scratch<'b>, at: Vec<Int<'b>>, index: IndexId) -> Val {
        let (b, width, first) = (self.b, self.width(), Place { at, run: None });
        let join = |x, y| self.arithmetic(width).binary(self.combine(), x, y);
        let offsets = (0..self.loops.blocking.micro[index]).step_by(width as usize);
        let vectors = offsets.map(|offset| self.fetch(sums, &first.moved(index, b.int(offset)), width));
        let total = vectors.reduce(join).expect("a register tile has a vector");
        let total = (0..width.ilog2()).rev().fold(total, |total, level| {
            let upper = Op::Permute(Permutation::Exchange { block: 1 << level, part: 1 });
            join(total, total.map(|part| b.compute(upper, b.type_of(part), &[part, part])))
        });
        if width == 1 { total } else { total.map(|part| b.compute(Op::Lane(0), b.type_of(part).scalar, &[part])) }
    }
}
