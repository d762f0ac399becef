//! Copies from global to shared memory.

use super::{Distributor, map_param};
use crate::kernel::{Address, CopyPhase, Int, ScalarType, Stmt, TileCopy, View};
use crate::layout::Dim::{Axis, K, Reg, Thread};
use crate::layout::Layout;
use crate::lower::arithmetic::Val;
use crate::lower::evaluate::{Fetched, Point};
use crate::lower::is_long;
use crate::lower::memory::{Cell, Memory};
use crate::lower::work::Walker;
use crate::plan::gpu::resources::MOST_UNROLLED_VECTORS;
use crate::plan::gpu::shared::SharedTile;
use crate::plan::gpu::tensor_map::TensorCopy;
use crate::schedule::Transport;
use einsmith_runtime::Number;

/// Elements that have been loaded for shared memory.
pub struct InFlight<'b> {
    locals: Vec<Vec<Int<'b>>>,
    points: Vec<Point<'b>>,
    fetched: Fetched,
}

impl<'b> Distributor<'b> {
    pub(super) fn copy(&self, copy: &TileCopy) {
        let operand = &self.plan.operands[copy.side];
        let vectors = copy.threads.size(Reg) / operand.run;
        let most = if is_long(&self.plan.nest.product.sides[copy.side].value) { 1 } else { MOST_UNROLLED_VECTORS };
        let is_split = vectors <= most;
        match (operand.transport, copy.phase) {
            (Transport::Tma, _) => self.copy_by_engine(copy),
            (Transport::Async, _) => self.b.when(self.takes_part(&copy.threads, self.thread), || {
                self.in_batches(vectors, MOST_UNROLLED_VECTORS, |vectors| self.copy_async(copy, &vectors));
            }),
            (_, CopyPhase::Fetch) if is_split => {
                let vectors: Vec<_> = (0..vectors).map(|vector| self.b.int(vector)).collect();
                self.in_flight.borrow_mut()[copy.side] = Some(self.fetch(copy, &vectors));
            }
            (_, CopyPhase::Fetch) => {}
            (_, CopyPhase::Deposit) if is_split => {
                self.deposit(copy, self.in_flight.borrow_mut()[copy.side].take().expect("a deposit follows its fetch"));
            }
            _ => self.in_batches(vectors, most, |vectors| self.deposit(copy, self.fetch(copy, &vectors))),
        }
    }

    fn tile_of(&self, copy: &TileCopy) -> &'b SharedTile {
        self.plan.operands[copy.side].shared.as_ref().expect("a side that is copied has a shared tile")
    }

    fn destination(&self, copy: &TileCopy, local: &[Int<'b>]) -> Address {
        self.shared_address(copy.to.buffer, self.b.wrap(copy.to.slot), self.tile_of(copy), local)
    }

    /// The condition that `thread` is one of those that a copy's `layout` uses.
    pub(super) fn takes_part(&self, layout: &Layout, thread: Int<'b>) -> Int<'b> {
        thread.lt(layout.size(Thread))
    }

    /// The coordinates of element `reg` of `thread` in a copy's `layout`.
    pub(super) fn copied(&self, layout: &Layout, thread: Int<'b>, reg: Int<'b>) -> Vec<Int<'b>> {
        (0..self.plan.tiling.tile.len()).map(|index| self.held(layout, thread, reg, Axis(index))).collect()
    }

    /// The condition that `local` is inside a box of `sides`.
    pub(super) fn within(&self, sides: &[(usize, u32)], local: &[Int<'b>]) -> Int<'b> {
        self.b.all(sides.iter().map(|&(index, side)| local[index].lt(side)))
    }

    /// A point of a side. Past the end of any reduced index nothing is read, even one that the side does not have.
    pub(super) fn operand_point(&self, view: &View, local: &[Int<'b>], live: Int<'b>) -> Point<'b> {
        let point = self.point(view, local, live);
        Point { live: self.inside_reduction(&point) & live, ..point }
    }

    pub(super) fn inside_reduction(&self, point: &Point<'b>) -> Int<'b> {
        self.b.all(self.plan.nest.product.group(K).map(|index| point.inside[index]))
    }

    /// The value of `side` at each of the fetched `points`, and zero past the end of the reduction.
    pub(super) fn operand_values(&self, side: usize, points: &[Point<'b>], fetched: &Fetched) -> Vec<Val> {
        let side = &self.plan.nest.product.sides[side];
        let at = |(which, point): (usize, &Point<'b>)| {
            let (value, inside) =
                (self.evaluator.compute(&side.value, fetched, which, point, None), self.inside_reduction(point));
            if side.plain().is_some() || inside.value() == Some(1) {
                return value;
            }
            self.math.select(
                inside.operand(ScalarType::Bool),
                value,
                self.math.constant(value.element, Number::Integer(0)),
            )
        };
        points.iter().enumerate().map(at).collect()
    }

    fn copy_async(&self, copy: &TileCopy, vectors: &[Int<'b>]) {
        let (operand, access) = (&self.plan.operands[copy.side], self.plan.nest.lead(copy.side));
        for &vector in vectors {
            let local = self.copied(&copy.threads, self.thread, vector * operand.run);
            let from = self.evaluator.cell(access, &self.operand_point(&copy.from, &local, self.b.wrap(copy.live)));
            let (to, bytes) = (self.destination(copy, &local), operand.run * access.tensor.element.bytes());
            let copy = Stmt::CopyAsync { from: from.address, to, bytes, mask: from.mask.expr };
            self.b.when(self.within(&operand.sides, &local), || self.b.push(copy));
        }
    }

    fn fetch(&self, copy: &TileCopy, vectors: &[Int<'b>]) -> InFlight<'b> {
        let run = self.plan.operands[copy.side].run;
        let regs = vectors.iter().flat_map(|&vector| (0..run).map(move |element| vector * run + element));
        let locals: Vec<_> = regs.map(|reg| self.copied(&copy.threads, self.thread, reg)).collect();
        let live = self.b.wrap(copy.live) & self.takes_part(&copy.threads, self.thread);
        let points: Vec<_> = locals.iter().map(|local| self.operand_point(&copy.from, local, live)).collect();
        let fetched = self.evaluator.fetch(&self.plan.nest.product.sides[copy.side].value, &points);
        InFlight { locals, points, fetched }
    }

    fn deposit(&self, copy: &TileCopy, InFlight { locals, points, fetched }: InFlight<'b>) {
        let (element, sides) = (self.tile_of(copy).element, &self.plan.operands[copy.side].sides);
        let values = self.operand_values(copy.side, &points, &fetched);
        let values: Vec<_> =
            values.into_iter().map(|value| self.math.to_memory(self.math.cast(value, element))).collect();
        let active = self.takes_part(&copy.threads, self.thread);
        let cell =
            |local: &Vec<_>| Cell { address: self.destination(copy, local), mask: active & self.within(sides, local) };
        Memory::shared(self.b, element).store(&locals.iter().map(cell).collect::<Vec<_>>(), &values);
    }

    fn copy_by_engine(&self, copy: &TileCopy) {
        let (b, tile) = (self.b, self.tile_of(copy));
        let engine = self.plan.operands[copy.side].tensor_copy.as_ref().expect("the copy engine has boxes");
        let map = map_param(b, &copy.from.name, engine);
        let barrier = copy.barrier.expect("`pipeline` gives the copy engine a barrier");
        let multicast = if engine.slice.is_some() { u16::MAX >> (16 - self.plan.walk.cluster_size()) } else { 0 };
        let rank = Walker { addressing: self.evaluator.addressing, plan: self.plan }.rank();
        for mut local in self.boxes(engine) {
            if let Some((index, extent)) = engine.slice {
                local[index] = local[index] + rank * extent;
            }
            let to = (b.wrap(copy.to.slot) * tile.bytes + self.plain_offset(tile, &local)).into_buffer(copy.to.buffer);
            // The engine is slow to fill with zeros. A box that serves no result loads from the index's start instead.
            let Point { mut at, inside, .. } = self.point(&copy.from, &local, b.int(1));
            self.plan.nest.free().for_each(|index| at[index] = inside[index].select(at[index], 0));
            b.push(Stmt::TensorLoad { map, origin: self.map_origin(engine, &at), to, barrier, multicast });
        }
    }

    /// Where in the tile each box of `engine` starts.
    pub(super) fn boxes(&self, engine: &TensorCopy) -> Vec<Vec<Int<'b>>> {
        let start = |starts: &Vec<(usize, u32)>| {
            let along = |index| starts.iter().filter(|start| start.0 == index).map(|start| start.1).sum::<u32>();
            (0..self.plan.tiling.tile.len()).map(|index| self.b.int(along(index))).collect()
        };
        engine.boxes.iter().map(start).collect()
    }

    /// The coordinates in the tensor map of the point `at`.
    pub(super) fn map_origin(&self, engine: &TensorCopy, at: &[Int<'b>]) -> Vec<crate::kernel::Expr> {
        // A coordinate has 32 bits. One that is further out than that is outside the tensor wherever it is.
        let coordinate =
            |subscript| self.evaluator.addressing.subscript(subscript, at).max(-(1 << 30)).min(3 << 29).expr;
        engine.subscripts.iter().map(coordinate).collect()
    }
}
