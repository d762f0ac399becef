//! From tile form to thread form: each statement on a tile becomes what one thread does of it.

mod copy;
mod multiply;
mod reduce;
mod store;

use super::address::Addressing;
use super::arithmetic::{Arithmetic, Val};
use super::evaluate::{Evaluator, Point};
use crate::kernel::{Address, Buffer, Builder, Int, Kernel, Op, ParamId, Slot, Stmt, SyncOp, TileOp, View};
use crate::layout::Dim::{self, Axis, Offset, Reg, Thread};
use crate::layout::Layout;
use crate::plan::gpu::Plan;
use crate::plan::gpu::shared::SharedTile;
use crate::plan::gpu::tensor_map::TensorCopy;
use crate::plan::nest::{DIMS, PerDim};
use crate::setting::VECTOR_BYTES;
use einsmith_runtime::Element;
use einsmith_runtime::manifest::Arg;
use std::cell::RefCell;
use std::collections::HashMap;

/// The number of the barrier at which all multiplying threads meet, where there are also producers.
const CONSUMER_BARRIER: u32 = 1;

/// Replaces every tile statement of `kernel`.
pub fn distribute(kernel: Kernel, plan: &Plan) -> Kernel {
    let b = Builder::resume(kernel);
    let program = b.take_body();
    Distributor::new(&b, plan, b.thread(), b.wave_id()).write(program);
    b.finish()
}

/// The argument that carries the tensor map of `copy`, for the tensor `name`.
pub fn map_param(b: &Builder, name: &str, copy: &TensorCopy) -> ParamId {
    b.param(&format!("{name}_map"), Arg::TensorMap(copy.spec.clone()))
}

/// Writes the thread form for one role, or for the whole work-group.
struct Distributor<'b> {
    b: &'b Builder,
    plan: &'b Plan,
    math: Arithmetic<'b>,
    evaluator: Evaluator<'b>,
    /// The thread's number in its role.
    thread: Int<'b>,
    /// Its sub-group's number in the role, which the code generator knows to be uniform.
    wave: Int<'b>,
    /// For each side, what a copy through registers has loaded and not yet stored.
    in_flight: RefCell<[Option<copy::InFlight<'b>>; 2]>,
    /// The slices that have been read ahead of their products.
    slices: RefCell<HashMap<u32, multiply::Held>>,
}

impl<'b> Distributor<'b> {
    fn new(b: &'b Builder, plan: &'b Plan, thread: Int<'b>, wave: Int<'b>) -> Distributor<'b> {
        let setting = &plan.nest.setting;
        let math = Arithmetic::new(b, setting.target, 1);
        let evaluator = Evaluator { addressing: Addressing { b, setting }, arithmetic: math, plan };
        Distributor {
            b,
            plan,
            math,
            evaluator,
            thread,
            wave,
            in_flight: RefCell::default(),
            slices: RefCell::default(),
        }
    }

    fn write(&self, body: Vec<Stmt>) {
        let b = self.b;
        for mut stmt in body {
            match &mut stmt {
                Stmt::Tile(op) => {
                    self.tile_op(op);
                    continue;
                }
                Stmt::Roles(roles) => {
                    for role in roles {
                        let (first, count, wave) = (role.threads.start, role.threads.len() as i64, self.wave_size());
                        let body = std::mem::take(&mut role.body);
                        role.body = b.capture(|| {
                            let thread = b.bind_within("t", b.thread() - first, 0, count - 1);
                            let wave = b.bind_within("w", b.wave_id() - first / wave, 0, count / i64::from(wave) - 1);
                            Distributor::new(b, self.plan, thread, wave).write(body);
                        });
                    }
                }
                other => {
                    for inner in other.bodies_mut() {
                        let body = std::mem::take(inner);
                        *inner = b.capture_loop(|| self.write(body));
                    }
                }
            }
            b.push(stmt);
        }
    }

    fn tile_op(&self, op: &TileOp) {
        match op {
            TileOp::Clear { acc, element } => self.clear(acc, *element),
            TileOp::Carry { acc, totals } => self.carry(acc, totals),
            TileOp::Copy(copy) => self.copy(copy),
            TileOp::Read { operands, slice } => self.read_ahead(operands, *slice),
            TileOp::Mma { acc, operands, slice: None, .. } => self.multiply(acc, operands),
            TileOp::Mma { acc, operands, slice: Some(slice), .. } => {
                self.multiply_slice(acc, operands, self.b.int(*slice), &self.slices.borrow()[slice]);
            }
            TileOp::Reduce { acc, exchange } => self.reduce(acc, *exchange),
            TileOp::Store { acc, to, staging, threads } => self.store(acc, to, *staging, threads),
            TileOp::Drain => self.drain(),
            TileOp::Ring(_) => unreachable!("`pipeline` replaces the ring's operations"),
        }
    }

    fn clear(&self, acc: &[Slot], element: Element) {
        let Some(op) = self.plan.nest.product.reduce else { return };
        let identity = self.math.identity(op, element);
        (0..self.sums(acc)).for_each(|reg| self.set_sum(acc, reg, identity));
    }

    fn carry(&self, acc: &[Slot], totals: &[Slot]) {
        for reg in 0..self.sums(acc) {
            let run = self.sum_in(self.plan.nest.product.accumulator(), acc, reg);
            let [total, next] = self.math.carry(self.sum(totals, reg), run);
            self.set_sum(totals, reg, total);
            self.set_sum(acc, reg, next);
        }
    }

    /// The number of accumulators. The imaginary parts of complex ones follow all the real parts.
    fn sums(&self, acc: &[Slot]) -> usize {
        acc.len() / self.plan.tiling.accumulator(&self.plan.nest).parts() as usize
    }

    fn sum(&self, acc: &[Slot], reg: usize) -> Val {
        self.sum_in(self.plan.tiling.accumulator(&self.plan.nest), acc, reg)
    }

    fn sum_in(&self, element: Element, acc: &[Slot], reg: usize) -> Val {
        let parts: Vec<_> = acc[reg..].iter().step_by(self.sums(acc)).map(|&slot| slot.into()).collect();
        Val::from_parts(element, &parts)
    }

    fn set_sum(&self, acc: &[Slot], reg: usize, value: Val) {
        for (&slot, part) in acc[reg..].iter().step_by(self.sums(acc)).zip(value.parts()) {
            self.b.assign(slot, Op::Move, &[part]);
        }
    }

    fn wave_size(&self) -> u32 {
        self.plan.nest.setting.target.wave
    }

    /// The number of the sub-group's first thread, as a uniform value.
    fn first_of_wave(&self) -> Int<'b> {
        self.wave * self.wave_size()
    }

    /// All multiplying threads meet.
    fn meet(&self) {
        self.b.sync(match self.plan.producers {
            0 => SyncOp::Barrier,
            _ => SyncOp::TeamBarrier { id: self.b.int(CONSUMER_BARRIER).expr, threads: self.plan.tiling.consumers() },
        });
    }

    /// The output `to` of `layout`, where `input` gives each input that is not 0.
    fn apply(&self, layout: &Layout, input: impl Fn(Dim) -> Option<Int<'b>>, to: Dim) -> Int<'b> {
        let digits = layout.digits().filter(|(digit, _)| digit.to == Some(to));
        self.b.sum(
            digits.filter_map(|(digit, weight)| Some((input(digit.from)? / weight % digit.size, digit.stride.into()))),
        )
    }

    /// The output `to` of `layout` for register `reg` of `thread`.
    fn held(&self, layout: &Layout, thread: Int<'b>, reg: Int<'b>, to: Dim) -> Int<'b> {
        self.apply(
            layout,
            |from| [(Thread, thread), (Reg, reg)].into_iter().find(|input| input.0 == from).map(|input| input.1),
            to,
        )
    }

    /// The position in the tile of what a fragment's `layout` puts in register `reg` of `thread`.
    fn positions(&self, layout: &Layout, thread: Int<'b>, reg: Int<'b>) -> PerDim<Int<'b>> {
        PerDim(DIMS.map(|dim| self.held(layout, thread, reg, dim)))
    }

    /// The coordinates in the tile, along each index, of a position.
    fn coordinates(&self, positions: PerDim<Int<'b>>) -> Vec<Int<'b>> {
        let tiling = &self.plan.tiling;
        (0..tiling.tile.len())
            .map(|index| self.apply(&tiling.groups, |dim| Some(positions[dim]), Axis(index)))
            .collect()
    }

    /// The point at `local` in the tile that starts at `view`'s origin.
    fn point(&self, view: &View, local: &[Int<'b>], live: Int<'b>) -> Point<'b> {
        let at: Vec<_> = view.origin.iter().zip(local).map(|(&start, &local)| self.b.wrap(start) + local).collect();
        let inside = |index: usize| {
            let extent = self.evaluator.addressing.host(&self.plan.nest.indices[index].extent);
            let is_walked = self.plan.tiling.tile[index] > 1 || self.plan.walk.reach[index] > 1;
            // A work-group starts inside the problem, so an index that its tile does not spread over stays there.
            local[index].lt(self.plan.tiling.tile[index]) & if is_walked { at[index].lt(extent) } else { self.b.int(1) }
        };
        Point { inside: (0..at.len()).map(inside).collect(), at, live }
    }

    /// The offset in bytes of `local` in `tile`, before the swizzle.
    fn plain_offset(&self, tile: &SharedTile, local: &[Int<'b>]) -> Int<'b> {
        // Reading past the tile's edge gives its last element again, for a result that is never stored.
        let coordinate = |from| match from {
            Axis(index) => Some(local[index].min(tile.layout.size(from) - 1)),
            _ => None,
        };
        self.apply(&tile.layout, coordinate, Offset) * tile.element.bytes()
    }

    /// The address of `local` in the tile numbered `slot` of `buffer`.
    fn shared_address(&self, buffer: Buffer, slot: Int<'b>, tile: &SharedTile, local: &[Int<'b>]) -> Address {
        let mut offset = self.plain_offset(tile, local);
        if tile.swizzle > 0 {
            let parts = tile.swizzle / VECTOR_BYTES;
            let part = (offset / VECTOR_BYTES % parts) ^ (offset / 128 % parts);
            offset = offset / tile.swizzle * tile.swizzle + part * VECTOR_BYTES + offset % VECTOR_BYTES;
        }
        (slot * tile.bytes + offset).into_buffer(buffer)
    }

    /// Runs `write` on the numbers below `count`: at once if there are at most `most`, else in a loop over batches
    /// and then on what is left.
    fn in_batches(&self, count: u32, most: u32, write: impl Fn(Vec<Int<'b>>)) {
        let b = self.b;
        // A batch waits for its loads together, so a short one for want of a divisor would wait many times.
        let batch = (most.div_ceil(2)..=most).rev().find(|&batch| count.is_multiple_of(batch)).unwrap_or(most);
        let looped = if count > most { count / batch * batch } else { 0 };
        let numbers = |first: Int<'b>, length: u32| (0..length).map(|number| first + number).collect();
        if looped > 0 {
            b.repeat("batch", [0, looped, batch].map(|bound| b.int(bound)), |first| write(numbers(first, batch)));
        }
        if looped < count {
            write(numbers(b.int(looped), count - looped));
        }
    }
}
