//! From a [`TaskKernel`] to the thread form. A work-group is a task of one thread, which computes one tile:
//!
//! ```text
//! for each block of the reduction:
//!     pack the column operand                  stays in the second cache
//!     for each strip of rows:
//!         pack the row operand
//!         for each register tile in the strip:
//!             micro-kernel, which prefetches the next strip and block
//!             after the last block, the epilogue
//! ```
//!
//! Either operand may be read where it lies instead. A statement with no reduction is one sweep over the tile.

mod access;
mod copy;
mod evaluate;
mod gather;
mod long;
mod lookahead;
mod micro;
mod region;
mod rows;
mod stretch;
mod words;

use super::address::Addressing;
use super::arithmetic::Arithmetic;
use super::ragged::TileAt;
use crate::expression::{Index, IndexId, tile_count};
use crate::kernel::{Buffer, Builder, Int, Kernel, Op, Operand, ScalarType, Stmt, TileOp, VerifyError, verify};
use crate::layout::Dim;
use crate::range::Range;
use crate::target::Level;
use crate::tile::cpu::{CACHE_LINE, Panels, Sweep, TaskKernel, TaskLoops};
use access::{Caching, Place};
use copy::Scratch;
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::Arg;
use itertools::Itertools;
use micro::Block;
use region::{Region, Span, cuts};

/// The thread form of `form`, verified.
pub fn lower(form: &TaskKernel) -> Result<Kernel, VerifyError> {
    let (loops, covered) = (&form.loops, form.covered());
    let (tiles, together) = (tile_count(&covered, form.free(), &loops.blocking.tile), loops.sparsity.tiles_of_a_task);
    let b = Builder::new(
        &form.name,
        if together > 1 { tiles.clone().div_ceil(together.into()) } else { tiles.clone() },
        1,
        1,
    );
    let allocate = |name: &str, panels: &Panels| b.shared(name, panels.bytes() as u32, CACHE_LINE);
    let task = Task {
        b: &b,
        loops,
        form,
        covered: &covered,
        level: form.target.level().expect("only a CPU runs tasks"),
        addressing: Addressing { b: &b, signature: &form.signature, facts: &form.facts },
        packed: loops.operands.iter().map(|feed| Some(allocate(&feed.name, &feed.packing.as_ref()?.1))).collect(),
        sums: loops.sums.as_ref().map(|panels| allocate("sums", panels)),
        remainders: loops.remainders().map(|panels| allocate("remainders", panels)),
        starts: loops.starts.as_ref().map(|panels| allocate("starts", panels)),
        staging: loops.staging.as_ref().map(|panels| allocate("staging", panels)),
    };
    if loops.blocking.takes_tiles() {
        b.push(Stmt::Tiles(TileOp::Acquire));
    }
    match together {
        1 => task.run(b.block_id(i64::MAX)),
        _ => {
            let (first, tiles) = (b.block_id(u32::MAX.into()) * together, task.addressing.named("tiles", &tiles));
            b.repeat("tile", [first, tiles.min(first + together), b.int(1)], |tile| task.run(tile));
        }
    }
    let mut kernel = b.finish();
    if let (Some(Stmt::For { var, .. }), 2..) = (kernel.body.last(), together) {
        kernel.unpolled = Some(*var);
    }
    kernel.body.extend(loops.blocking.takes_tiles().then_some(Stmt::Tiles(TileOp::Release)));
    let mut end = 0;
    for buffer in &mut kernel.shared {
        buffer.offset = end;
        end += buffer.bytes.next_multiple_of(CACHE_LINE);
    }
    verify(&kernel, form.target).map(|()| kernel)
}

/// Writes what one task does.
struct Task<'b> {
    b: &'b Builder,
    loops: &'b TaskLoops,
    form: &'b TaskKernel,
    /// The indices as the tasks cover them.
    covered: &'b [Index],
    level: &'static Level,
    addressing: Addressing<'b>,
    packed: Vec<Option<Buffer>>,
    sums: Option<Buffer>,
    remainders: Option<Buffer>,
    starts: Option<Buffer>,
    staging: Option<Buffer>,
}

impl<'b> Task<'b> {
    fn arithmetic(&self, lanes: u32) -> Arithmetic<'b> {
        Arithmetic::new(self.b, self.form.target, lanes)
    }

    fn width(&self) -> u32 {
        self.loops.blocking.width
    }

    fn sums(&self) -> &'b Panels {
        self.loops.sums.as_ref().expect("a reduction has accumulators")
    }

    fn sums_buffer(&self) -> Buffer {
        self.sums.expect("a reduction has accumulators")
    }

    /// `at` with 0 for the reduced indices.
    fn free_start(&self, at: &[Int<'b>]) -> Vec<Int<'b>> {
        at.iter().zip(&self.form.groups).map(|(at, group)| if *group == Dim::K { self.b.int(0) } else { *at }).collect()
    }

    /// All of `index`, whose extent is `extent`.
    fn span(&self, index: IndexId, extent: &HostExpr) -> Span<'b> {
        // With an empty result there is no task.
        let (b, least) = (self.b, i64::from(self.form.groups[index] != Dim::K));
        Span {
            start: b.int(0),
            size: b.bind_within(&self.form.indices[index].name, self.addressing.host(extent), least, i64::MAX),
        }
    }

    fn run(&self, number: Int<'b>) {
        let (b, form, covered) = (self.b, self.form, self.covered);
        let span = |index: IndexId| match form.ragged.range(index).filter(|_| form.groups[index] == Dim::K) {
            Some(_) => Span { start: b.int(0), size: b.int(0) },
            None => self.span(index, &covered[index].extent),
        };
        let mut everything = Region { b, indices: covered, spans: (0..covered.len()).map(span).collect() };
        let mut tile = self.piece(&everything, &self.loops.task_order, number);
        (everything.indices, tile.indices) = (&form.indices, &form.indices);
        let Some(groups) = &form.ragged.groups else { return self.compute(everything, tile) };
        let (rows, step) = (groups.rows, self.loops.blocking.tile[groups.rows]);
        self.addressing.count_tiles(groups, &form.indices, step);
        b.when(tile.spans[rows].start.lt(self.addressing.host(&groups.padded)), || {
            let [group, own] = self.addressing.find_group(groups, tile.spans[rows].start / step);
            tile.spans[groups.index].start = group;
            self.find_range(rows, [&mut everything, &mut tile]);
            tile.spans[rows] = everything.spans[rows].piece(b, &form.indices[rows].name, own, step);
            self.compute(everything, tile);
        });
    }

    /// Gives the ragged `index` its whole range in `everything` and in `tile`.
    fn find_range(&self, index: IndexId, [everything, tile]: [&mut Region<'b>; 2]) {
        let (form, origin) = (self.form, tile.start());
        let range = form.ragged.range(index).expect("the index is ragged");
        self.addressing
            .find_range(range, TileAt { indices: &form.indices, origin: &origin, extents: &self.loops.blocking.tile });
        everything.spans[index] = self.span(index, &range.count);
        tile.spans[index] = everything.spans[index];
    }

    fn compute(&self, mut everything: Region<'b>, mut tile: Region<'b>) {
        let (b, form) = (self.b, self.form);
        let reduced = form.ragged.ranges.iter().map(|range| range.index).filter(|&index| form.groups[index] == Dim::K);
        reduced.for_each(|index| self.find_range(index, [&mut everything, &mut tile]));
        match &self.loops.sweep {
            Some(sweep) => {
                let compute = |sweep: &Sweep, caching| {
                    let put = |to: &Place<'b>, parts: &[Operand]| self.write(&form.result, to, parts, caching);
                    self.sweep_values(sweep, &tile, &self.loops.operands[0].value, &put);
                };
                // Lines that pass the caches may be stored in any order, so there the loops follow the source.
                let order = sweep.across.iter().chain(&sweep.order).copied().unique().collect();
                let by_source = Sweep { order, ..sweep.clone() };
                b.branch(
                    self.streams_result(),
                    || compute(&by_source, Caching::Bypassed),
                    || compute(sweep, Caching::Usual),
                );
            }
            None => {
                let short = self.loops.sparsity.short.zip(form.run);
                let is_short = short.map_or(b.int(0), |(index, run)| tile.spans[index].size.lt(run + 1));
                let in_one_run = |(index, run): (IndexId, u32)| {
                    let size = b.bind_within("terms", tile.spans[index].size, 0, run.into());
                    self.reduce_tile(&everything, &tile.with(index, Span { size, ..tile.spans[index] }), true);
                };
                b.branch(
                    is_short,
                    || short.into_iter().for_each(in_one_run),
                    || self.reduce_tile(&everything, &tile, false),
                );
            }
        }
    }

    /// The tile numbered `number` among those that cover `region` along the indices of `order`, fastest first.
    fn piece(&self, region: &Region<'b>, order: &[IndexId], mut number: Int<'b>) -> Region<'b> {
        let (b, mut piece) = (self.b, region.clone());
        for (position, &index) in order.iter().enumerate() {
            let (name, tile) = (&self.form.indices[index].name, self.loops.blocking.tile[index]);
            let count = self.addressing.named(&format!("{name}_tiles"), &self.loops.tiles(region.indices, index));
            let digit = if position + 1 == order.len() { number } else { number % count };
            let digit = b.bind_within(&format!("{name}_tile"), digit, 0, count.range().max - 1);
            piece.spans[index] = region.spans[index].piece(b, name, digit, tile);
            number = number / count;
        }
        piece
    }

    fn reduce_tile(&self, everything: &Region<'b>, tile: &Region<'b>, is_short: bool) {
        let (b, loops) = (self.b, self.loops);
        let (all, each) = (
            self.addressing.named("blocks", &loops.blocks(&self.form.indices)),
            self.addressing.named("share", &loops.share(&self.form.indices)),
        );
        let (first, count) = match loops.part {
            Some(part) => {
                let first = b.bind("first_block", tile.spans[part].start * each);
                (first, b.bind_within("own_blocks", (all - first).min(each), 1, i64::MAX))
            }
            None => (b.int(0), all),
        };
        let sums = Scratch { panels: self.sums(), buffer: self.sums_buffer(), origin: self.free_start(&tile.start()) };
        tile.count("block", count, 1, |number| {
            let region = self.piece(tile, &loops.reduced_order, first + number);
            let is_last = if loops.keeps_sums { number.equals(count - 1) } else { b.int(1) };
            let columns = self.pack(1, &region);
            let starts = columns.as_ref().and_then(|columns| self.find_starts(columns, &region));
            let outlook = loops.lookahead.as_ref().map(|_| {
                let next_is_last =
                    if loops.keeps_sums { is_last.select(0, number + 1).equals(count - 1) } else { is_last };
                self.outlook([everything, tile, &region], first, [is_last, next_is_last])
            });
            region.walk(&cuts(&loops.row_order, &loops.strip), &|strip| {
                let rows = self.pack(0, strip);
                let block = Block {
                    packed: [rows.as_ref(), columns.as_ref()],
                    starts: starts.as_ref(),
                    sums: loops.keeps_sums.then_some(&sums),
                    ahead: outlook.as_ref().map_or(Vec::new(), |outlook| self.cursors(outlook, &region, strip, &sums)),
                    is_first: if loops.keeps_sums { number.equals(0) } else { b.int(1) },
                    is_last,
                    is_short,
                };
                let order = [&loops.column_order[..], &loops.row_order].concat();
                strip.walk(&cuts(&order, &loops.blocking.micro), &|piece| self.micro_kernel(&block, piece));
            });
        });
    }

    /// The condition that whole vectors of the result are stored past the caches.
    fn streams_result(&self) -> Int<'b> {
        if self.loops.streams_result { self.misalignment().equals(0) } else { self.b.int(0) }
    }

    /// How far into its cache line the result starts.
    fn misalignment(&self) -> Int<'b> {
        let (b, tensor) = (self.b, &self.form.result.tensor);
        let address = Operand::Param(ScalarType::I32, b.param(&tensor.name, Arg::Pointer(tensor.storage)));
        let in_line = b.compute(Op::And, ScalarType::I32, &[address, b.int(CACHE_LINE - 1).operand(ScalarType::I32)]);
        b.bind_operand("misalignment", in_line, Range::between(0, (CACHE_LINE - 1).into()))
    }

    /// Packs `region` of an operand, if the form says so.
    fn pack(&self, position: usize, region: &Region<'b>) -> Option<Scratch<'b>> {
        let operand = self.loops.operands.get(position)?;
        let (sweep, panels) = operand.packing.as_ref()?;
        let scratch = Scratch { panels, buffer: self.packed[position]?, origin: region.start() };
        match self.loops.blocking.dot {
            Some(dot) => self.pack_words(dot, position, sweep, region, &scratch),
            None => self.sweep_values(sweep, region, &operand.value, &|to, parts| self.stash(&scratch, &to.at, parts)),
        }
        Some(scratch)
    }
}
