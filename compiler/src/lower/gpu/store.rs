//! The epilogue, and the way from registers to a tensor.

use super::evaluate::Point;
use super::layouts::{Holder, SharedTile};
use super::memory::{Cell, Memory, pack};
use super::{At, CONSUMER_BARRIER, Lowering};
use crate::kernel::{Int, Operand, Queue, ScalarType, Stmt, SyncOp};
use crate::layout::Dim::{N, Reg, Thread};
use crate::layout::{DIMS, PerDim};
use crate::tile::{Owner, Staging, Store, StorePath, TileStmt, direct_batch};
use itertools::Itertools;

/// One subtile of a group's results on its way through a buffer.
struct Subtile<'a, 'b> {
    store: &'a Store,
    staging: &'a Staging,
    buffer: SharedTile<'a, 'b>,
    /// Where it starts along each index.
    origin: Vec<Int<'b>>,
}

impl<'b> Lowering<'b> {
    pub(super) fn store(&self, store: &Store, at: &At<'b>) {
        let (b, layout, is_owner) = (self.b, &store.layout, self.is_first_holder(&store.layout));
        let lacking = self.form.order.indices.iter().filter(|&&index| !store.to.uses(index)).collect_vec();
        let point = |reg| {
            let point = self.point(&at.origin, &self.coordinates(layout, self.own(reg, at)), is_owner);
            Point { live: is_owner & b.all(lacking.iter().map(|&&index| point.at[index].lt(1))), ..point }
        };
        let points = (0..layout.registers()).map(point).collect_vec();
        let StorePath::Staged(staging) = &store.path else {
            // In the order of their addresses, so that batches keep vectors together.
            let place =
                |reg: &usize| b.wrap(self.evaluator.cell(&store.to, &points[*reg]).address.offset).split_constant();
            let regs = (0..points.len())
                .filter(|&reg| points[reg].live.value() != Some(0))
                .sorted_by_cached_key(place)
                .collect_vec();
            let batches =
                regs.chunks(direct_batch(store.to.tensor.element) as usize).map(<[usize]>::to_vec).collect_vec();
            return self.finish(store, &points, &batches, |number, values| {
                let cells = batches[number].iter().map(|&reg| self.evaluator.cell(&store.to, &points[reg]));
                self.store_directly(store, &cells.collect_vec(), &values);
            });
        };
        let subtile_of = |reg: usize| layout.fragment.apply(&[(Reg, reg as u32)], N) / staging.subtile[N];
        let registers = |subtile| (0..points.len()).filter(|&reg| subtile_of(reg) == subtile).collect_vec();
        let batches = (0..staging.subtiles).map(registers).collect_vec();
        self.finish(store, &points, &batches, |number, values| {
            let (regs, first) = (&batches[number], self.first_of_group(staging));
            let corner = self.coordinates(layout, Holder { thread: first, ..self.own(regs[0] as u32, at) });
            let start =
                (first / staging.threads * staging.buffers + number as u32 % staging.buffers) * staging.layout.bytes;
            let buffer = SharedTile {
                layout: &staging.layout,
                buffer: self.buffer(Owner::Staging(store.to.tensor.storage)),
                start,
            };
            let subtile = Subtile { store, staging, buffer, origin: self.point(&at.origin, &corner, is_owner).at };
            self.await_buffer(staging, number as u32, at);
            self.stage(&subtile, regs, &values, at);
            self.unstage(&subtile);
        });
    }

    /// Computes each batch of registers and hands it to `sink`. The next batch's loads start first, since no load can
    /// move above a store to a result that may be its own tensor.
    fn finish(
        &self,
        store: &Store,
        points: &[Point<'b>],
        batches: &[Vec<usize>],
        sink: impl Fn(usize, Vec<Vec<Operand>>),
    ) {
        let broadcast = self.broadcast(&store.value, &store.layout);
        let fetch = |regs: &Vec<usize>| {
            self.evaluator.fetch(&store.value, &regs.iter().map(|&reg| points[reg].clone()).collect_vec())
        };
        let mut fetches = batches.iter().map(fetch);
        let mut next = fetches.next();
        for (number, regs) in batches.iter().enumerate() {
            let fetched = std::mem::replace(&mut next, fetches.next()).expect("each batch is fetched");
            let result = |(which, &reg): (usize, &usize)| {
                let locals = self.locals(&broadcast, reg);
                self.math.to_memory(self.evaluator.compute(&store.value, &fetched, which, &points[reg], &locals))
            };
            sink(number, regs.iter().enumerate().map(result).collect());
        }
    }

    fn store_directly(&self, store: &Store, cells: &[Cell<'b>], values: &[Vec<Operand>]) {
        if !matches!(store.path, StorePath::Atomic) {
            return self.evaluator.memory(&store.to).store(cells, values);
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

    fn first_of_group(&self, staging: &Staging) -> Int<'b> {
        if staging.groups == 1 { self.b.int(0) } else { self.first_of_wave() / staging.threads * staging.threads }
    }

    fn meet_group(&self, staging: &Staging) {
        if staging.groups == 1 {
            return self.meet();
        }
        let id = self.first_of_group(staging) / staging.threads + CONSUMER_BARRIER + 1;
        let is_wave = staging.threads == self.wave_size();
        self.b.sync(if is_wave {
            SyncOp::WaveBarrier
        } else {
            SyncOp::NamedBarrier { id: id.expr, threads: staging.threads }
        });
    }

    fn in_first_of_group(&self, staging: &Staging, write: impl FnOnce()) {
        self.b.when((self.first_of_wave() % staging.threads).lt(1), || self.b.push(Stmt::Elect(self.b.capture(write))));
    }

    fn await_tma(&self, staging: &Staging, pending: u32) {
        self.in_first_of_group(staging, || {
            self.b.sync(SyncOp::WaitGroups { queue: Queue::TensorStores, pending, regs: Vec::new() })
        });
    }

    /// Waits until TMA has read all that it was given to store.
    pub(super) fn await_stores(&self) {
        let staged = self.form.statements().into_iter().filter_map(|stmt| match stmt {
            TileStmt::Store(Store { path: StorePath::Staged(staging), .. }) if staging.tma.is_some() => Some(staging),
            _ => None,
        });
        staged.unique_by(|staging| staging.threads).for_each(|staging| self.await_tma(staging, 0));
    }

    /// Waits until the buffer of subtile `number` has been read for the last subtile that used it.
    fn await_buffer(&self, staging: &Staging, number: u32, at: &At<'b>) {
        if number < staging.buffers && !at.repeats {
            return;
        }
        if staging.tma.is_some() {
            let follows_itself = number == 0 && !staging.subtiles.is_multiple_of(staging.buffers);
            self.await_tma(staging, if follows_itself { 0 } else { staging.buffers - 1 });
        }
        self.meet_group(staging);
    }

    /// Writes the results of the registers `regs` to the subtile's buffer.
    fn stage(&self, subtile: &Subtile<'_, 'b>, regs: &[usize], values: &[Vec<Operand>], at: &At<'b>) {
        let (b, staging, layout) = (self.b, subtile.staging, &subtile.store.layout);
        let local = |holder| {
            let positions = self.positions(layout, holder);
            self.grouped(layout, PerDim(DIMS.map(|dim| positions[dim] % staging.subtile[dim])))
        };
        let Some(transposed) = staging.matrices else {
            let cell = |&reg: &usize| {
                let local = local(self.own(reg as u32, at));
                let mask = self.is_first_holder(layout) & self.within_tile(&local);
                Cell { address: self.shared_address(subtile.buffer, &local), mask }
            };
            return Memory::shared(b, staging.layout.element).store(&regs.iter().map(cell).collect_vec(), values);
        };
        let is_run = |regs: &[usize]| regs.len() == 8 && regs[0].is_multiple_of(8) && regs[7] == regs[0] + 7;
        let together = if regs.chunks(8).all(is_run) { 8 } else { 4 };
        for (regs, values) in regs.chunks(together).zip(values.chunks(together)) {
            let values = values.chunks(2).map(|pair| pack(b, ScalarType::I32, &pair.concat())).collect_vec();
            let start = local(self.matrix_row(self.own(regs[0] as u32, at), 2, values.len() as u32, transposed));
            b.push(Stmt::StoreMatrices { values, row: self.shared_address(subtile.buffer, &start), transposed });
        }
    }

    /// Copies the subtile from its buffer to the tensor.
    fn unstage(&self, Subtile { store, staging, buffer, origin }: &Subtile<'_, 'b>) {
        let (b, result) = (self.b, &store.to);
        if let Some(copy) = &staging.tma {
            b.sync(SyncOp::ProxyFence);
            self.meet_group(staging);
            return self.in_first_of_group(staging, || {
                for local in self.boxes(copy) {
                    let (map, from) = (self.tensor_map(result, copy), self.unswizzled_address(*buffer, &local));
                    b.push(Stmt::TensorStore {
                        map,
                        origin: self.map_origin(copy, &self.point(origin, &local, b.int(1)).at),
                        from,
                        adds: staging.adds,
                    });
                }
                b.sync(SyncOp::Commit(Queue::TensorStores));
            });
        }
        self.meet_group(staging);
        let (element, length, thread) = (staging.layout.element, staging.copy.vector, self.thread % staging.threads);
        let layout = staging.copy.layout(element.bytes(), staging.threads);
        self.in_batches(layout.size(Reg) / length, 8, |vectors| {
            let regs = vectors.iter().flat_map(|&vector| (0..length).map(move |element| vector * length + element));
            let cells = |reg| {
                let local = self.ungrouped(&layout, Holder { thread, reg, slice: b.int(0) });
                let mask = thread.lt(layout.size(Thread)) & self.within(staging.copy.extents.iter().copied(), &local);
                let from = Cell { address: self.shared_address(*buffer, &local), mask };
                (from, self.evaluator.cell(result, &self.point(origin, &local, mask)))
            };
            let (from, to): (Vec<_>, Vec<_>) = regs.map(cells).unzip();
            self.evaluator.memory(result).store(&to, &Memory::shared(b, element).load(&from));
        });
    }
}
