//! The epilogue, and the way from the accumulators to the result.

use super::{CONSUMER_BARRIER, Distributor, map_param};
use crate::kernel::{Buffer, Int, Operand, Queue, ScalarType, Slot, Stmt, SyncOp, View};
use crate::layout::Dim::{N, Reg};
use crate::layout::Layout;
use crate::lower::evaluate::Point;
use crate::lower::memory::{Cell, Memory, pack};
use crate::plan::gpu::resources::direct_batch;
use crate::plan::gpu::staging::Staging;
use crate::plan::nest::{DIMS, PerDim};
use itertools::Itertools;

/// Some of a thread's results, each with the number of its accumulator.
type Batch<'b> = (Vec<usize>, Vec<Point<'b>>);

/// One piece of a team's results on its way through a buffer.
struct Piece<'a, 'b> {
    staging: &'a Staging,
    buffer: Buffer,
    /// The number of its tile in `buffer`.
    slot: Int<'b>,
    /// The box of the result that it fills.
    view: View,
}

impl<'b> Distributor<'b> {
    pub(super) fn store(&self, acc: &[Slot], to: &View, buffer: Option<Buffer>, threads: &Layout) {
        let (layout, is_owner) = (self.plan.tiling.accumulator_layout(), self.sharer().lt(1));
        let local = |reg: usize| self.coordinates(self.positions(&layout, self.thread, self.b.int(reg as u32)));
        let points = (0..self.sums(acc)).map(|reg| self.point(to, &local(reg), is_owner)).collect_vec();
        let batch = |regs: Vec<usize>| (regs.clone(), regs.into_iter().map(|reg| points[reg].clone()).collect());
        let Some((staging, buffer)) = self.plan.staging.as_ref().zip(buffer) else {
            let batches = self.direct_batches(&points).into_iter().map(batch).collect_vec();
            return self.finish(acc, &batches, |which, values| self.store_directly(&batches[which].1, &values));
        };
        let piece_of = |reg: usize| layout.apply(&[(Reg, reg as u32)], N) / staging.piece[N];
        let batches =
            (0..staging.pieces).map(|piece| batch((0..points.len()).filter(|&reg| piece_of(reg) == piece).collect()));
        let batches = batches.collect_vec();
        self.finish(acc, &batches, |number, values| {
            let regs = &batches[number].0;
            let start = self.positions(&layout, self.first_of_team(staging), self.b.int(regs[0] as u32));
            let origin = self.point(to, &self.coordinates(start), is_owner).at.iter().map(|start| start.expr).collect();
            let slot = self.first_of_team(staging) / staging.team * staging.buffers + number as u32 % staging.buffers;
            let piece = Piece { staging, buffer, slot, view: View { origin, ..to.clone() } };
            self.await_buffer(staging, number as u32);
            self.stage(&piece, &layout, regs, &values);
            self.unstage(&piece, threads);
        });
    }

    /// The accumulators in the order of their addresses, cut into batches that keep vectors together.
    fn direct_batches(&self, points: &[Point<'b>]) -> Vec<Vec<usize>> {
        let result = &self.plan.nest.result;
        let place =
            |reg: &usize| self.b.wrap(self.evaluator.cell(result, &points[*reg]).address.offset).split_constant();
        let regs = (0..points.len()).sorted_by_cached_key(place).collect_vec();
        regs.chunks(direct_batch(result.tensor.element) as usize).map(<[usize]>::to_vec).collect()
    }

    /// Computes each batch's results and hands them to `sink`. The next batch's loads start first, since no load can
    /// move above a store to a result that may be its own tensor.
    fn finish(&self, acc: &[Slot], batches: &[Batch<'b>], sink: impl Fn(usize, Vec<Vec<Operand>>)) {
        let epilogue = &self.plan.nest.product.epilogue;
        let mut fetches = batches.iter().map(|(_, points)| self.evaluator.fetch(epilogue, points));
        let mut next = fetches.next();
        for (number, (regs, points)) in batches.iter().enumerate() {
            let fetched = std::mem::replace(&mut next, fetches.next()).expect("each batch is fetched");
            let result = |which: usize| {
                self.evaluator.compute(epilogue, &fetched, which, &points[which], Some(self.sum(acc, regs[which])))
            };
            sink(number, (0..regs.len()).map(|which| self.math.to_memory(result(which))).collect());
        }
    }

    fn store_directly(&self, points: &[Point<'b>], values: &[Vec<Operand>]) {
        let result = &self.plan.nest.result;
        let cells = points.iter().map(|point| self.evaluator.cell(result, point)).collect_vec();
        if !self.plan.walk.split.is_atomic() {
            return self.evaluator.memory(result).store(&cells, values);
        }
        for (cell, parts) in cells.iter().zip(values) {
            for (part, &value) in (0..).zip(parts) {
                let offset = self.b.wrap(cell.address.offset) + part * self.b.type_of(value).bytes();
                self.b.push(Stmt::AtomicAdd {
                    value,
                    to: offset.into_buffer(cell.address.buffer),
                    mask: cell.mask.expr,
                });
            }
        }
    }

    fn first_of_team(&self, staging: &Staging) -> Int<'b> {
        if staging.teams == 1 { self.b.int(0) } else { self.first_of_wave() / staging.team * staging.team }
    }

    fn meet_team(&self, staging: &Staging) {
        if staging.teams == 1 {
            return self.meet();
        }
        let id = self.first_of_team(staging) / staging.team + CONSUMER_BARRIER + 1;
        let is_wave = staging.team == self.wave_size();
        self.b.sync(if is_wave {
            SyncOp::WaveBarrier
        } else {
            SyncOp::TeamBarrier { id: id.expr, threads: staging.team }
        });
    }

    fn in_first_of_team(&self, staging: &Staging, write: impl FnOnce()) {
        self.b.when((self.first_of_wave() % staging.team).lt(1), || self.b.push(Stmt::Elect(self.b.capture(write))));
    }

    fn await_engine(&self, staging: &Staging, pending: u32) {
        self.in_first_of_team(staging, || {
            self.b.sync(SyncOp::WaitGroups { queue: Queue::TensorStores, pending, regs: Vec::new() })
        });
    }

    pub(super) fn drain(&self) {
        self.plan.staging.iter().for_each(|staging| self.await_engine(staging, 0));
    }

    /// Waits until the buffer of piece `number` has been read for the last piece that used it.
    fn await_buffer(&self, staging: &Staging, number: u32) {
        if number < staging.buffers && !self.plan.walk.clusters(&self.plan.nest, self.plan.resources.threads).1 {
            return;
        }
        if staging.tensor_copy.is_some() {
            let follows_itself = number == 0 && !staging.pieces.is_multiple_of(staging.buffers);
            self.await_engine(staging, if follows_itself { 0 } else { staging.buffers - 1 });
        }
        self.meet_team(staging);
    }

    /// Writes the results of the accumulators `regs` to the piece's buffer.
    fn stage(&self, piece: &Piece<'_, 'b>, layout: &Layout, regs: &[usize], values: &[Vec<Operand>]) {
        let (b, staging) = (self.b, piece.staging);
        let local =
            |positions: PerDim<Int<'b>>| self.coordinates(PerDim(DIMS.map(|dim| positions[dim] % staging.piece[dim])));
        let address = |local: &[Int<'b>]| self.shared_address(piece.buffer, piece.slot, &staging.tile, local);
        let Some(transposed) = staging.matrices else {
            let cell = |&reg: &usize| {
                let local = local(self.positions(layout, self.thread, b.int(reg as u32)));
                let sides = self.plan.tiling.tile.iter().copied().enumerate().collect_vec();
                Cell { address: address(&local), mask: self.sharer().lt(1) & self.within(&sides, &local) }
            };
            return Memory::shared(b, staging.tile.element).store(&regs.iter().map(cell).collect_vec(), values);
        };
        let is_run = |regs: &[usize]| regs.len() == 8 && regs[0].is_multiple_of(8) && regs[7] == regs[0] + 7;
        let together = if regs.chunks(8).all(is_run) { 8 } else { 4 };
        for (regs, values) in regs.chunks(together).zip(values.chunks(together)) {
            let values = values.chunks(2).map(|pair| pack(b, ScalarType::I32, &pair.concat())).collect_vec();
            let row =
                address(&local(self.matrix_row(layout, b.int(regs[0] as u32), 2, values.len() as u32, transposed)));
            b.push(Stmt::StoreMatrices { values, row, transposed });
        }
    }

    /// Copies the piece from its buffer to the result.
    fn unstage(&self, piece: &Piece<'_, 'b>, threads: &Layout) {
        let (b, staging, result) = (self.b, piece.staging, &self.plan.nest.result);
        if let Some(engine) = &staging.tensor_copy {
            b.sync(SyncOp::ProxyFence);
            self.meet_team(staging);
            return self.in_first_of_team(staging, || {
                for local in self.boxes(engine) {
                    let from = (piece.slot * staging.tile.bytes + self.plain_offset(&staging.tile, &local))
                        .into_buffer(piece.buffer);
                    let map = map_param(b, &piece.view.name, engine);
                    let origin = self.map_origin(engine, &self.point(&piece.view, &local, b.int(1)).at);
                    b.push(Stmt::TensorStore { map, origin, from });
                }
                b.sync(SyncOp::Commit(Queue::TensorStores));
            });
        }
        self.meet_team(staging);
        let (thread, run) = (self.thread % staging.team, staging.run);
        self.in_batches(threads.size(Reg) / run, 8, |vectors| {
            let regs = vectors.iter().flat_map(|&vector| (0..run).map(move |element| vector * run + element));
            let cells = |reg| {
                let local = self.copied(threads, thread, reg);
                let mask = self.takes_part(threads, thread) & self.within(&staging.sides, &local);
                let from = Cell { address: self.shared_address(piece.buffer, piece.slot, &staging.tile, &local), mask };
                (from, self.evaluator.cell(result, &self.point(&piece.view, &local, mask)))
            };
            let (from, to): (Vec<_>, Vec<_>) = regs.map(cells).unzip();
            self.evaluator.memory(result).store(&to, &Memory::shared(b, staging.tile.element).load(&from));
        });
    }
}
