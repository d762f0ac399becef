//! The skewed pipeline: all threads do both halves, and the copies run `stages - 1` steps ahead between barriers.
//!
//! Where registers allow, each slice of a step's operands is also read while the one before it is multiplied.

use super::{Cursor, Steps};
use crate::kernel::{Builder, CopyPhase, Int, Queue, SyncOp};
use crate::plan::gpu::{Plan, resources};
use crate::schedule::Transport;

/// The loop over steps, where all threads both copy and multiply.
#[derive(Clone, Copy)]
pub(super) struct Skewed<'a, 'b> {
    pub b: &'b Builder,
    pub plan: &'a Plan,
    pub steps: &'a Steps<'b>,
}

impl<'b> Skewed<'_, 'b> {
    pub fn write(&self) {
        let Skewed { b, plan, steps } = *self;
        // The epilogue's buffers lie over the ring, and the next tile's ring over them.
        let has_epilogue_buffers = b.kernel().shared.len() > steps.copies.len();
        let loops = plan.walk.clusters(&plan.nest, plan.resources.threads).1 || plan.steps_per_run().is_some();
        let runs_ahead = plan.stages > 1 || plan.prefetches_in_registers();
        if loops && (has_epilogue_buffers || runs_ahead) {
            self.meet();
        }
        if !runs_ahead {
            return steps.repeat(|step| {
                self.start([step, b.int(0)], b.int(1), CopyPhase::Whole);
                self.arrive(0);
                steps.multiply(step, b.int(0), None);
                if loops || has_epilogue_buffers || steps.count.range().max > 1 {
                    self.meet();
                }
            });
        }
        match plan.stages {
            1 => self.in_one_slot(),
            _ if plan.resources.reads_ahead => self.in_slices(),
            _ => self.in_steps(),
        }
        if has_epilogue_buffers {
            self.meet();
        }
    }

    fn meet(&self) {
        (self.plan.stage_bytes() > 0).then(|| self.b.sync(SyncOp::Barrier));
    }

    fn commit(&self) {
        self.plan.uses(Transport::Async).then(|| self.b.sync(SyncOp::Commit(Queue::Copies)));
    }

    fn await_copies(&self, pending: u32) {
        let wait = SyncOp::WaitGroups { queue: Queue::Copies, pending, regs: Vec::new() };
        self.plan.uses(Transport::Async).then(|| self.b.sync(wait));
    }

    fn arrive(&self, pending: u32) {
        self.await_copies(pending);
        self.meet();
    }

    /// Starts the copies of a step into a slot, if it is `live`.
    fn start(&self, place: [Int; 2], live: Int, phase: CopyPhase) {
        let is_async = i64::from(self.plan.uses(Transport::Async));
        self.b.when(live & is_async, || self.steps.copy(self.plan, Transport::Async, place, |_| ()));
        self.commit();
        if live.value() != Some(0) {
            self.through_registers(place, live, phase);
        }
    }

    fn through_registers(&self, place: [Int; 2], live: Int, phase: CopyPhase) {
        self.steps.copy(self.plan, Transport::Registers, place, |copy| (copy.phase, copy.live) = (phase, live.expr));
    }

    /// The next step waits in registers until the only slot has been read.
    fn in_one_slot(&self) {
        let (steps, zero) = (self.steps, self.b.int(0));
        self.through_registers([zero, zero], zero.lt(steps.count), CopyPhase::Whole);
        steps.repeat(|step| {
            let (place, live) = ([step + 1, zero], (step + 1).lt(steps.count));
            self.meet();
            self.through_registers(place, live, CopyPhase::Fetch);
            steps.multiply(step, zero, None);
            self.meet();
            self.through_registers(place, live, CopyPhase::Deposit);
        });
    }

    fn in_steps(&self) {
        let (Skewed { b, plan, steps }, ahead) = (*self, self.plan.stages - 1);
        for step in (0..ahead).map(|step| b.int(step)) {
            self.start([step, step], step.lt(steps.count), CopyPhase::Whole);
        }
        let cursor = Cursor::new(b, plan.stages);
        steps.repeat(|step| {
            let slot = cursor.slot();
            let (place, live) = ([step + ahead, b.bind("freed", cursor.before(slot))], (step + ahead).lt(steps.count));
            self.arrive(ahead - 1);
            self.start(place, live, CopyPhase::Fetch);
            steps.multiply(step, slot, None);
            if live.value() != Some(0) {
                self.through_registers(place, live, CopyPhase::Deposit);
            }
            cursor.advance(slot);
        });
    }

    /// The barrier comes before a step's last products, which then hide the wait for the next step's first slice.
    /// Copies past the last step fill zeros, so that the loop has no branch and its last read has something to read.
    fn in_slices(&self) {
        let (Skewed { b, plan, steps }, ahead, last) = (*self, self.plan.stages - 1, resources::slices(self.plan) - 1);
        for step in (0..ahead).map(|step| b.int(step)) {
            steps.copy_sides(|_| true, [step, step], |copy| copy.live = step.lt(steps.count).expr);
            self.commit();
        }
        self.arrive(ahead - 1);
        steps.read(b.int(0), b.int(0), 0);
        let cursor = Cursor::new(b, plan.stages);
        // Asynchronous copies share a queue with the reads, so the sides take turns if there is time.
        let turn = |side: usize| (side as u32).min(last - 1).min(ahead - 1);
        steps.repeat(|step| {
            let slot = cursor.slot();
            let (place, live) = ([step + ahead, b.bind("freed", cursor.before(slot))], (step + ahead).lt(steps.count));
            self.through_registers(place, live, CopyPhase::Fetch);
            for slice in 0..last {
                steps.read(step, slot, slice + 1);
                let is_due = |side: usize| plan.operands[side].transport == Transport::Async && turn(side) == slice;
                steps.copy_sides(is_due, place, |copy| copy.live = live.expr);
                steps.multiply(step, slot, Some(slice));
            }
            self.commit();
            self.through_registers(place, live, CopyPhase::Deposit);
            self.arrive(ahead - 1);
            cursor.advance(slot);
            steps.read(step + 1, cursor.slot(), 0);
            steps.multiply(step, slot, Some(last));
        });
        self.await_copies(0);
    }
}
