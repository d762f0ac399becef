//! Rings without producers: all threads both copy and compute, with barriers between.

use super::ahead::{Read, ReadAhead};
use super::cursor::Cursor;
use super::order::Steps;
use super::{At, Lowering};
use crate::kernel::{Int, Queue, SyncOp};
use crate::tile::{Load, Loop, Pipeline, RingId, Slices, TileStmt, Transfer};
use itertools::Itertools;

/// Whether all threads have just met after `stmt`, or have done nothing in it.
pub fn ends_in_barrier(stmt: &TileStmt) -> bool {
    matches!(stmt, TileStmt::Loop(Loop { pipeline: Pipeline::None, body, .. }) if matches!(body.last(), Some(TileStmt::Release(_))))
}

pub fn is_async(load: &Load) -> bool {
    matches!(load.by, Transfer::Async(_))
}

/// A loop whose loads run ahead, taken apart.
pub struct Pipelined<'a, 'b> {
    pub lowering: &'a Lowering<'b>,
    pub steps: &'a Steps<'a, 'b>,
    pub ring: RingId,
    pub loads: &'a [Load],
    /// What is done with a full slot.
    step: &'a [TileStmt],
}

impl<'b> Lowering<'b> {
    /// A fill that does not run ahead.
    pub(super) fn fill(&self, ring: RingId, loads: &[Load], at: &At<'b>) {
        if at.share.is_some() && self.may_be_in_use(ring, at.repeats) {
            self.meet();
        }
        loads.iter().for_each(|load| self.copy_async(load, at, self.b.int(1)));
        self.commit_copies(loads);
        self.copy_through_registers(loads, at, self.b.int(1));
    }

    pub(super) fn await_copies(&self, ring: RingId) {
        self.wait_for_copies(self.form.loads(ring), 0);
        self.meet();
    }

    fn commit_copies(&self, loads: &[Load]) {
        let has_groups = loads.iter().any(is_async) && !self.form.target.features.wave_copy;
        has_groups.then(|| self.b.sync(SyncOp::Commit(Queue::Copies)));
    }

    /// Waits for the asynchronous ones of `loads`, but for those of the last `fills`.
    pub(super) fn wait_for_copies<'a>(&self, loads: impl IntoIterator<Item = &'a Load>, fills: u32) {
        let copies = loads.into_iter().filter(|load| is_async(load)).collect_vec();
        let groups = match self.form.target.features.wave_copy {
            true => copies.iter().map(|load| self.rounds(load)).sum(),
            false => 1,
        };
        let wait = SyncOp::WaitGroups { queue: Queue::Copies, pending: fills * groups, regs: Vec::new() };
        (!copies.is_empty()).then(|| self.b.sync(wait));
    }

    /// Whether threads may still use the memory of `ring` when it is filled again. A `Release` is a barrier, but a loop
    /// that runs ahead ends without one, and so does what reuses the memory.
    fn may_be_in_use(&self, ring: RingId, repeats: bool) -> bool {
        let runs_ahead = |stmt: &&TileStmt| matches!(stmt, TileStmt::Loop(steps) if steps.pipeline != Pipeline::None && filled(&steps.body) == Some(ring));
        repeats && (self.memory.is_reused || self.form.statements().iter().any(runs_ahead))
    }

    pub(super) fn multistage_loop(&self, this: &Loop, steps: &Steps<'_, 'b>) {
        let is_user = |stmt: &&TileStmt| filled(std::slice::from_ref(stmt)).is_some();
        let users = self.form.body.iter().filter(is_user).collect_vec();
        let is_first = matches!(users.first(), Some(TileStmt::Loop(first)) if std::ptr::eq(first, this));
        let repeats = steps.at.repeats || this.run.is_some();
        let rings = this.body.iter().filter_map(|stmt| filled(std::slice::from_ref(stmt)));
        if rings.into_iter().any(|ring| self.may_be_in_use(ring, repeats || !is_first)) {
            self.meet();
        }
        match (this.pipeline, &this.body[..]) {
            (Pipeline::None, body) => {
                let is_only_use =
                    users.len() == 1 && !repeats && !self.memory.is_reused && steps.count.range().max <= 1;
                let body =
                    if let ([step @ .., TileStmt::Release(_)], true) = (body, is_only_use) { step } else { body };
                steps.repeat(|step| steps.take(body, steps.place(step)));
            }
            (pipeline, [TileStmt::Fill { ring, loads }, _, step @ .., _]) => {
                let pipelined = Pipelined { lowering: self, steps, ring: *ring, loads, step };
                match (pipeline, step) {
                    (Pipeline::Registers, _) => pipelined.in_one_slot(),
                    (Pipeline::SlotsAndSlices, [TileStmt::Slices(slices)]) => pipelined.in_slices(slices),
                    (Pipeline::Interleaved, [TileStmt::Slices(slices)]) => pipelined.interleaved(slices),
                    _ => pipelined.in_steps(),
                }
            }
            _ => unreachable!("the verifier has seen the form of the loop"),
        }
    }
}

/// The first ring that `body` fills.
fn filled(body: &[TileStmt]) -> Option<RingId> {
    body.iter()
        .flat_map(TileStmt::walk)
        .find_map(|stmt| if let TileStmt::Fill { ring, .. } = stmt { Some(*ring) } else { None })
}

impl<'b> Pipelined<'_, 'b> {
    pub fn place(&self, step: Int<'b>, slot: Int<'b>) -> At<'b> {
        self.steps.place(step).in_slot(self.ring, slot)
    }

    /// Waits until all but the last `pending` steps have arrived.
    pub fn arrive(&self, pending: u32) {
        self.lowering.wait_for_copies(self.loads, pending);
        self.lowering.meet();
    }

    /// Starts the asynchronous copies of a step, if it is `live`.
    fn start(&self, at: &At<'b>, live: Int<'b>) {
        let (lowering, b) = (self.lowering, self.lowering.b);
        let start = |live| self.loads.iter().for_each(|load| lowering.copy_async(load, at, live));
        // A wait counts the copies of sub-groups, so none may be left out.
        if lowering.form.target.features.wave_copy {
            return start(live);
        }
        b.when(live & self.loads.iter().any(is_async), || start(b.int(1)));
        lowering.commit_copies(self.loads);
    }

    /// Fills the slots of the first `ahead` steps, and gives the registers into which it has read the first slice.
    pub fn open(&self, slicing: &ReadAhead<'_, 'b>, ahead: u32) -> Read {
        let (lowering, b) = (self.lowering, self.lowering.b);
        for step in (0..ahead).map(|step| b.int(step)) {
            let (at, live) = (self.place(step, step), step.lt(self.steps.count));
            for load in self.loads.chunks(1) {
                lowering.copy_async(&load[0], &at, live);
                lowering.copy_through_registers(load, &at, live);
            }
            lowering.commit_copies(self.loads);
        }
        self.arrive(ahead - 1);
        let opening = slicing.read(&self.place(b.int(0), b.int(0)), 0);
        let first = slicing.registers_for(&opening);
        slicing.keep(&first, opening);
        first
    }

    fn in_one_slot(&self) {
        let (lowering, steps, zero) = (self.lowering, self.steps, self.lowering.b.int(0));
        lowering.copy_through_registers(self.loads, &self.place(zero, zero), zero.lt(steps.count));
        steps.repeat(|step| {
            lowering.meet();
            let next = lowering.fetch(self.loads, &self.place(step + 1, zero), (step + 1).lt(steps.count));
            steps.take(self.step, self.place(step, zero));
            lowering.meet();
            lowering.deposit(next);
        });
    }

    fn in_steps(&self) {
        let (lowering, b, steps, slots) =
            (self.lowering, self.lowering.b, self.steps, self.lowering.form.slots(self.ring));
        let ahead = slots - 1;
        for step in (0..ahead).map(|step| b.int(step)) {
            let (at, live) = (self.place(step, step), step.lt(steps.count));
            self.start(&at, live);
            if live.value() != Some(0) {
                lowering.copy_through_registers(self.loads, &at, live);
            }
        }
        let cursor = Cursor::new(b, slots);
        steps.repeat(|step| {
            let slot = cursor.slot();
            let (later, live) =
                (self.place(step + ahead, b.bind("freed", cursor.before(slot))), (step + ahead).lt(steps.count));
            self.arrive(ahead - 1);
            self.start(&later, live);
            let pending = (live.value() != Some(0)).then(|| lowering.fetch(self.loads, &later, live));
            steps.take(self.step, self.place(step, slot));
            pending.into_iter().for_each(|pending| lowering.deposit(pending));
            cursor.advance(slot);
        });
        lowering.form.target.features.wave_copy.then(|| lowering.wait_for_copies(self.loads, 0));
    }

    /// The barrier comes before a step's last products, which then hide the wait for the next step's first slice.
    /// Copies past the last step fill zeros, so that the loop has no branch and its last read has something to read.
    fn in_slices(&self, slices: &Slices) {
        let (lowering, b, steps, slots) =
            (self.lowering, self.lowering.b, self.steps, self.lowering.form.slots(self.ring));
        let (ahead, last) = (slots - 1, slices.count - 1);
        let slicing = ReadAhead::new(lowering, slices);
        let first = self.open(&slicing, ahead);
        let cursor = Cursor::new(b, slots);
        // Asynchronous copies share a queue with the reads, so the loads start in different slices if there is time.
        let slice_of = |position: usize| (position as u32).min(last - 1).min(ahead - 1);
        steps.repeat(|step| {
            let slot = cursor.slot();
            let (later, live) =
                (self.place(step + ahead, b.bind("freed", cursor.before(slot))), (step + ahead).lt(steps.count));
            let (at, pending, mut current) =
                (self.place(step, slot), lowering.fetch(self.loads, &later, live), first.clone());
            for slice in 0..last {
                let next = slicing.read(&at, slice + 1);
                let due = self.loads.iter().enumerate().filter(|(position, _)| slice_of(*position) == slice);
                due.for_each(|(_, load)| lowering.copy_async(load, &later, live));
                slicing.multiply(&at, slice, &std::mem::replace(&mut current, next));
            }
            lowering.commit_copies(self.loads);
            lowering.deposit(pending);
            self.arrive(ahead - 1);
            cursor.advance(slot);
            slicing.keep(&first, slicing.read(&self.place(step + 1, cursor.slot()), 0));
            slicing.multiply(&at, last, &current);
        });
        lowering.wait_for_copies(self.loads, 0);
    }
}
