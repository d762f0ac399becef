//! The checks of each kind of statement.

use super::{Check, Scope, Verifier, require};
use crate::expression::{IndexId, ReduceOp, Value};
use crate::layout::Dim::{K, Slice, Unused};
use crate::target::VECTOR_BYTES;
use crate::tile::{
    Home, Load, Mask, Mma, MmaOperand, MoveWith, RingId, SharedLayout, Store, StorePath, TileId, TileStmt, Transfer,
};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;

impl Verifier<'_> {
    pub(super) fn statement(self, stmt: &TileStmt, scope: &Scope) -> Check {
        match stmt {
            TileStmt::Loop(steps) => self.pipeline(steps, scope),
            TileStmt::Slices(slices) => {
                require!(scope.slices == 1 && slices.unrolled > 0, "slices do not nest, and some are written out");
                Ok(())
            }
            TileStmt::Fill { ring, loads } => {
                require!(!scope.busy.contains(ring) && scope.slices == 1, "the last slot has not been released");
                loads.iter().try_for_each(|load| self.load(*ring, load))
            }
            TileStmt::Await(_) | TileStmt::Release(_) => Ok(()),
            TileStmt::Move { to, from, with } => self.moved(*to, *from, *with, scope),
            TileStmt::Map { to, value } => {
                let tile = self.tile(*to)?;
                self.expression(value, tile.element, &tile.indices)?;
                // A thread may change its own part of a reduction.
                let own = |node: &Value| (*node == Value::Local(tile.element, *to)).then(|| Value::zero(tile.element));
                self.broadcasts(&value.rewrite(&mut &own), self.in_registers(*to)?)
            }
            TileStmt::Mask(Mask { tile, keep, .. }) => {
                self.finished(*tile)?;
                self.varies_within(keep.indices(), &self.tile(*tile)?.indices)
            }
            TileStmt::Fold { into, term, .. } => self.fold(*into, term),
            TileStmt::Mma(mma) => self.mma(mma),
            TileStmt::Reduce { to, from, op } => self.reduce(*to, *from, *op),
            TileStmt::Carry { run, total } => {
                require!(self.in_registers(*run)? == self.in_registers(*total)?, "the layouts differ");
                Ok(())
            }
            TileStmt::SumAgain { tile, over, term } => {
                self.finished(*tile)?;
                require!(term.locals().is_empty(), "the terms come from global memory");
                self.expression(term, term.element(), &[&self.tile(*tile)?.indices[..], over].concat())
            }
            TileStmt::Store(store) => self.store(store, scope),
        }
    }

    /// Checks that `value` has the type `element`, and varies only along `indices` and those whose tile is 1.
    fn expression(self, value: &Value, element: Element, indices: &[IndexId]) -> Check {
        require!(value.element() == element, "the value is {}, not {element}", value.element());
        let (mut used, tiles) = (value.indices(), value.locals());
        for node in value.nodes() {
            require!(!matches!(node, Value::Reduce(..)), "an expression holds a reduction");
            if let Value::Local(element, id) = node
                && tiles.contains(id)
            {
                let tile = self.tile(*id)?;
                require!(tile.element == *element, "`{}` is {}, not {element}", tile.name, tile.element);
                used.extend(&tile.indices);
            }
        }
        self.varies_within(used, indices)
    }

    pub(super) fn varies_within(self, used: impl IntoIterator<Item = IndexId>, indices: &[IndexId]) -> Check {
        let stray = used.into_iter().find(|index| !indices.contains(index) && self.kernel.tile[*index] > 1);
        stray.map_or(Ok(()), |index| Err(format!("the value varies along `{}`", self.kernel.indices[index].name)))
    }

    fn load(self, ring: RingId, Load { to, value, by }: &Load) -> Check {
        let (tile, features) = (self.tile(*to)?, self.kernel.target.features);
        require!(tile.ring() == Some(ring), "`{}` is not in this ring", tile.name);
        require!(value.locals().is_empty(), "a load reads no tile");
        self.expression(value, value.element(), &tile.indices)?;
        let is_plain = matches!(value, Value::Read(_)) && value.element() == tile.element;
        let is_possible = match by {
            Transfer::Tma(_) => is_plain && features.tma && self.kernel.threads.producers > 0,
            Transfer::Async(copy) if features.wave_copy => {
                let is_filled = |it: &SharedLayout| it.rounds(self.kernel.threads.consumers, self.kernel.target.wave);
                is_plain
                    && copy.vector * tile.element.bytes() == VECTOR_BYTES
                    && tile.shared().and_then(is_filled).is_some()
            }
            Transfer::Async(_) => is_plain && features.async_copy,
            Transfer::Registers(copy) => copy.transposition.is_none_or(|it| {
                let fills_words = tile.element.bytes() < 4 && (it.depth * tile.element.bytes()).is_multiple_of(4);
                features.picks_bytes && fills_words && self.kernel.tile[it.index].is_multiple_of(it.depth)
            }),
        };
        require!(is_possible, "this copy cannot fill `{}`", tile.name);
        if let (Transfer::Tma(copy), Value::Read(read)) = (by, value) {
            let stops = |&index: &IndexId| {
                self.kernel.ragged.range(index).is_none()
                    || self.kernel.tile[index] == 1
                    || !read.uses(index)
                    || copy.stops_at == Some(index)
            };
            require!(tile.zero_past.iter().all(stops), "a box of `{}` runs past a ragged end", tile.name);
        }
        if let Transfer::Async(copy) | Transfer::Registers(copy) = by {
            let elements = |index| self.kernel.tile[index] / tile.shared().map_or(1, |layout| layout.grain(index));
            let spread = tile.indices.iter().map(|&index| (index, elements(index))).filter(|(_, extent)| *extent > 1);
            require!(
                copy.extents.iter().copied().sorted().eq(spread.sorted()),
                "the copy does not cover `{}`",
                tile.name
            );
            let first = copy.extents.first().map_or(1, |(_, extent)| *extent);
            require!(first.is_multiple_of(copy.vector), "vectors of {} do not divide `{}`", copy.vector, tile.name);
        }
        Ok(())
    }

    fn moved(self, to: TileId, from: TileId, with: MoveWith, scope: &Scope) -> Check {
        let (tile, source) = (self.tile(to)?, self.tile(from)?);
        require!(tile.element == source.element, "a move keeps the type");
        let is_alike = tile.indices.len() == source.indices.len() || source.shared().is_some();
        require!(is_alike && source.indices.iter().all(|index| tile.indices.contains(index)), "a move keeps the shape");
        require!(
            tile.neutral_past
                .iter()
                .all(|index| source.neutral_past.contains(index) || source.zero_past.contains(index)),
            "a move adds no padding"
        );
        require!(tile.zero_past.iter().all(|index| source.zero_past.contains(index)), "a move adds no zeros");
        let reads_shared_memory = source.shared().is_some();
        require!(with == MoveWith::Vectors || reads_shared_memory, "it does not read shared memory");
        if matches!(with, MoveWith::Matrices { .. }) {
            require!(self.kernel.target.features.matrix_load && tile.element.bytes() <= 4, "there is no such load");
        }
        if with == MoveWith::Transposing {
            require!(
                self.kernel.target.features.transposing_load && tile.element.bytes() <= 2,
                "there is no such load"
            );
        }
        match (&tile.home, &source.home) {
            (Home::Registers(layout), Home::Registers(_)) => {
                let held = self.finished(from)?;
                require!(
                    layout.fragment.size(Slice) == 1 || scope.is_unrolled,
                    "a loop over slices cannot pick registers"
                );
                let is_whole = held.fragment.size(Slice) == 1 && held.fragment.span(Unused) == 1;
                let is_free = is_whole && layout.renaming_from(held).is_some();
                require!(is_free, "other threads hold these elements, so they must pass through shared memory");
                Ok(())
            }
            (Home::Registers(_), _) => self.finished(to).map(drop),
            _ => {
                require!(self.finished(from)?.fragment.size(Slice) == 1, "only a whole tile can be written");
                Ok(())
            }
        }
    }

    fn fold(self, into: TileId, term: &Value) -> Check {
        let (acc, layout) = (self.tile(into)?, self.in_registers(into)?);
        require!(term.indices().is_empty(), "a term takes its elements from tiles");
        let first = *term.locals().first().ok_or("a term needs a tile")?;
        let (spanning, reduced) = (self.finished(first)?, self.finished(first)?.dims_beyond(layout));
        let mut indices = acc.indices.clone();
        for id in term.locals() {
            let (tile, operand) = (self.tile(id)?, self.finished(id)?);
            let agrees = operand.dims_beyond(layout).iter().sorted().eq(reduced.iter().sorted())
                && operand
                    .dims()
                    .into_iter()
                    .all(|dim| operand.agrees_with(if reduced.contains(&dim) { spanning } else { layout }, dim));
            require!(agrees, "other threads hold the elements of `{}` that are needed", tile.name);
            indices.extend(&tile.indices);
        }
        self.keeps_parts(layout, spanning, &reduced, 1)?;
        self.expression(term, acc.element, &indices)
    }

    fn mma(self, mma: &Mma) -> Check {
        let (atom, target, acc) = (mma.atom, self.kernel.target, self.tile(mma.acc)?);
        require!(target.has(atom), "{} lacks this instruction", target.name);
        require!(!atom.is_async() || self.kernel.threads.producers > 0, "an asynchronous instruction needs producers");
        require!(!mma.overwrites || (atom.is_async() && mma.promoted_after.is_none()), "this instruction can only add");
        let sum = if acc.element == Element::U32 { Element::I32 } else { acc.element.real() };
        let is_converted = !mma.scales.is_empty() && atom.acc.element == Element::I32;
        require!(sum == atom.acc.element || is_converted, "the instruction sums in {}, not {sum}", atom.acc.element);
        for &scale in &mma.scales {
            require!(mma.promoted_after.is_some(), "only a promoted sum is scaled");
            require!([acc, self.tile(scale)?].iter().all(|it| it.element == Element::F32), "scales are f32");
            let [sums, own] = [mma.acc, scale].map(|tile| self.in_registers(tile));
            let own = own?.fragment.map_digits(|digit| (digit.to != Some(K)).then_some(digit));
            require!(own == sums?.reduced(&[], None).fragment, "a scale is not laid out as the sums are");
        }
        for (position, operand) in mma.operands.iter().enumerate() {
            let (tile, wanted) = (self.tile(operand.tile())?, atom.operand(position));
            require!(tile.element.real() == wanted.element, "`{}` is not of {}", tile.name, wanted.element);
            require!(
                tile.element.kind() != Kind::Complex || acc.element.kind() == Kind::Complex,
                "the sum is not complex"
            );
            let is_at_home = match operand {
                MmaOperand::Registers { .. } => !wanted.is_shared() && tile.registers().is_some(),
                MmaOperand::Shared { .. } => {
                    wanted.is_shared() && tile.shared().is_some_and(|layout| layout.swizzle > 0)
                }
            };
            require!(is_at_home, "the instruction does not find `{}` where it lives", tile.name);
        }
        self.product_layouts(mma)
    }

    fn reduce(self, to: TileId, from: TileId, op: ReduceOp) -> Check {
        let (tile, source) = (self.tile(to)?, self.tile(from)?);
        let (layout, held) = (self.in_registers(to)?, self.in_registers(from)?);
        require!(tile.element == source.element, "a reduction keeps the type");
        require!(tile.indices.iter().all(|index| source.indices.contains(index)), "the result has an index of its own");
        require!(held.fragment.size(Slice) == 1, "a reduction takes a whole tile");
        let reduced = held.dims_beyond(layout);
        let is_left = [None, Some(Unused)].into_iter().any(|threads| held.reduced(&reduced, threads) == *layout);
        require!(is_left, "`{}` is not laid out as the {op} of `{}` is", tile.name, source.name);
        Ok(())
    }

    fn store(self, Store { to, value, layout, path }: &Store, scope: &Scope) -> Check {
        let stored = (0..self.kernel.indices.len()).filter(|&index| to.uses(index)).collect_vec();
        let walked = layout.indices_along(&layout.dims()).into_iter().filter(|index| scope.walked.contains(index));
        let spanned = stored.iter().copied().chain(walked).collect_vec();
        self.covers(layout, &spanned)?;
        self.expression(value, to.tensor.element, &spanned)?;
        self.broadcasts(value, layout)?;
        if let StorePath::Staged(staging) = path {
            require!(self.kernel.order.indices.iter().all(|index| stored.contains(index)), "it lacks a parallel index");
            require!(staging.threads * staging.groups == self.kernel.threads.consumers, "some threads do not stage");
            let is_driven = self.kernel.target.features.tma && self.kernel.threads.producers > 0;
            require!(staging.tma.is_none() || is_driven, "TMA cannot store here");
        }
        Ok(())
    }
}
