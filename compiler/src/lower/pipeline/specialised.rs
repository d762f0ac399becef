//! The specialised pipeline: copies and products go to two roles, each with its own copy of the tile loop.
//!
//! A barrier for each full slot and one for each empty slot join them. Their cursors run on from tile to tile, so
//! loads overlap the epilogue.

use super::{Cursor, Steps, rewrite};
use crate::kernel::{Address, Buffer, Builder, CopyPhase, Int, Queue, Role, Stmt, SyncOp};
use crate::lower::distribute::map_param;
use crate::plan::gpu::Plan;
use crate::plan::gpu::resources::BARRIER_BYTES;
use crate::schedule::Transport;

/// The barriers that join producers and consumers.
pub(super) struct Barriers<'b> {
    b: &'b Builder,
    plan: &'b Plan,
    full: Buffer,
    empty: Buffer,
}

impl<'b> Barriers<'b> {
    pub fn set_up(b: &'b Builder, plan: &'b Plan) -> Barriers<'b> {
        let [full, empty] = ["full", "empty"].map(|name| b.shared(name, BARRIER_BYTES * plan.stages, BARRIER_BYTES));
        let arrivals = |transport, threads| u32::from(plan.uses(transport)) * threads;
        let filled = arrivals(Transport::Tma, 1)
            + arrivals(Transport::Async, plan.producers)
            + arrivals(Transport::Registers, plan.producers);
        let (consumers, wave) = (plan.tiling.consumers(), plan.nest.setting.target.wave);
        assert!(is_queued(plan) || plan.walk.cluster.is_none(), "only the copy engine fills a peer's slot");
        let emptied = if is_queued(plan) { consumers / wave * plan.walk.cluster_size() } else { consumers };
        b.when(b.thread().lt(1), || {
            let loads = plan
                .nest
                .product
                .sides
                .iter()
                .zip(&plan.operands)
                .map(|(side, operand)| (&side.name, &operand.tensor_copy));
            let stores = plan.staging.iter().map(|staging| (&plan.nest.result.tensor.name, &staging.tensor_copy));
            for (name, copy) in loads.chain(stores) {
                copy.iter().for_each(|copy| b.push(Stmt::PrefetchMap(map_param(b, name, copy))));
            }
            for (buffer, count) in [(full, filled), (empty, emptied)] {
                (0..plan.stages)
                    .for_each(|slot| b.sync(SyncOp::InitBarrier { at: barrier(buffer, b.int(slot)), count }));
            }
            b.sync(SyncOp::FenceBarrierInit);
        });
        b.sync(if plan.walk.cluster.is_some() { SyncOp::ClusterBarrier } else { SyncOp::Barrier });
        Barriers { b, plan, full, empty }
    }

    pub fn specialise(&self, program: &[Stmt]) {
        let (b, plan) = (self.b, self.plan);
        let (consumers, registers) = (plan.tiling.consumers(), plan.resources.role_registers);
        let consume = b.capture(|| {
            let cursor = Cursor::new(b, plan.stages);
            rewrite(b, program, &|_| true, &|steps| self.consume(steps, &cursor));
        });
        let load = || {
            let cursor = Cursor::new(b, plan.stages);
            rewrite(b, program, &|_| false, &|steps| self.produce(steps, &cursor));
            plan.uses(Transport::Async).then(|| {
                b.sync(SyncOp::Commit(Queue::Copies));
                b.sync(SyncOp::WaitGroups { queue: Queue::Copies, pending: 0, regs: Vec::new() });
            });
        };
        let produce = b.capture(|| if self.threads_copy() { load() } else { self.in_first_producer(load) });
        b.push(Stmt::Roles(vec![
            Role {
                name: "consumer".into(),
                threads: 0..consumers,
                registers: registers.map(|[_, count]| count),
                body: consume,
            },
            Role {
                name: "producer".into(),
                threads: consumers..plan.resources.threads,
                registers: registers.map(|[count, _]| count),
                body: produce,
            },
        ]));
        // No work-group may end while a peer can still signal it.
        plan.walk.cluster.inspect(|_| b.sync(SyncOp::ClusterBarrier));
    }

    fn threads_copy(&self) -> bool {
        self.plan.uses(Transport::Async) || self.plan.uses(Transport::Registers)
    }

    fn in_first_producer(&self, write: impl FnOnce()) {
        let first = self.plan.tiling.consumers() / self.plan.nest.setting.target.wave;
        self.b.when(self.b.wave_id().equals(first), || self.b.push(Stmt::Elect(self.b.capture(write))));
    }

    fn produce(&self, steps: &Steps<'b>, cursor: &Cursor<'b>) {
        let (b, plan) = (self.b, self.plan);
        steps.repeat(|step| {
            let (slot, lap) = (cursor.slot(), cursor.lap());
            let (full, place) = (barrier(self.full, slot), [step, slot]);
            steps.copy(plan, Transport::Registers, place, |copy| copy.phase = CopyPhase::Fetch);
            b.sync(SyncOp::Wait { at: barrier(self.empty, slot), parity: (lap ^ 1).expr });
            if plan.uses(Transport::Tma) {
                let engine = plan.operands.iter().filter(|operand| operand.transport == Transport::Tma);
                let bytes = engine.filter_map(|operand| operand.shared.as_ref()).map(|tile| tile.filled_bytes()).sum();
                let issue = || {
                    b.sync(SyncOp::ArriveExpect { at: full, bytes });
                    steps.copy(plan, Transport::Tma, place, |copy| copy.barrier = Some(full));
                };
                if self.threads_copy() { self.in_first_producer(issue) } else { issue() }
            }
            steps.copy(plan, Transport::Async, place, |_| ());
            plan.uses(Transport::Async).then(|| b.sync(SyncOp::ArriveAfterCopies { at: full }));
            steps.copy(plan, Transport::Registers, place, |copy| copy.phase = CopyPhase::Deposit);
            plan.uses(Transport::Registers).then(|| b.sync(SyncOp::Arrive { at: full, peer: None }));
            cursor.advance_with_lap(slot, lap);
        });
    }

    fn consume(&self, steps: &Steps<'b>, cursor: &Cursor<'b>) {
        let (b, plan) = (self.b, self.plan);
        let is_queued = is_queued(plan);
        // Releasing one step late keeps a group of products in flight while the next is issued.
        let promotes = plan.promoted_after().is_some();
        let trails = is_queued && plan.stages > 1 && !promotes;
        let finish = |pending, regs| b.sync(SyncOp::WaitGroups { queue: Queue::Matrix, pending, regs });
        let mut acc = Vec::new();
        steps.repeat(|step| {
            let (slot, lap) = (cursor.slot(), cursor.lap());
            b.sync(SyncOp::Wait { at: barrier(self.full, slot), parity: lap.expr });
            if is_queued && self.threads_copy() {
                b.sync(SyncOp::ProxyFence);
            }
            acc = steps.multiply(step, slot, None);
            if trails {
                finish(1, Vec::new());
                b.when(step.ge(1), || self.release(cursor.before(slot)));
            } else if is_queued {
                // Promoting has waited for the products already.
                (!promotes).then(|| finish(0, acc.clone()));
                self.release(slot);
            } else {
                // One arrival after a sub-group's barrier would do, but the vendor's race checker cannot follow that.
                b.sync(SyncOp::Arrive { at: barrier(self.empty, slot), peer: None });
            }
            cursor.advance_with_lap(slot, lap);
        });
        if trails {
            finish(0, acc);
            b.when(steps.count.ge(1), || self.release(cursor.before(cursor.slot())));
        }
    }

    /// Each sub-group tells each work-group of the cluster that its queued products are done with `slot`.
    fn release(&self, slot: Int<'b>) {
        let lane = self.b.thread() % self.plan.nest.setting.target.wave;
        let peer = self.plan.walk.cluster.map(|_| lane.expr);
        self.b.when(lane.lt(self.plan.walk.cluster_size()), || {
            self.b.sync(SyncOp::Arrive { at: barrier(self.empty, slot), peer })
        });
    }
}

/// Whether the matrix queue reads the ring, and not the threads.
fn is_queued(plan: &Plan) -> bool {
    plan.tiling.atom.is_some_and(|atom| atom.reads_shared)
}

fn barrier(buffer: Buffer, slot: Int) -> Address {
    (slot * BARRIER_BYTES).into_buffer(buffer)
}
