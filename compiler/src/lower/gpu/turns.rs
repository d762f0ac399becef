//! A loop whose warpgroups take turns at the matrix unit.
//!
//! A turn is the products that end one step and those that start the next. While it lasts, the other warpgroups do the
//! arithmetic that lies between their own products. Each waits for its turn at a barrier that the one before it passes.

use super::Lowering;
use super::order::Steps;
use crate::kernel::{Int, SyncOp};
use crate::tile::{Loop, Pipeline, TileStmt};

/// The number of the first warpgroup's barrier. Stores have those below it.
const FIRST_BARRIER: u32 = 9;

impl<'b> Lowering<'b> {
    /// The threads of a warpgroup, if several take turns.
    fn turn_threads(&self) -> Option<u32> {
        let last = |stmt: &'b TileStmt| match stmt {
            TileStmt::Loop(steps) if steps.pipeline == Pipeline::Turns => steps.ends()?.0[2].first(),
            _ => None,
        };
        let Some(TileStmt::Mma(mma)) = self.form.statements().into_iter().find_map(last) else { return None };
        Some(mma.atom.threads).filter(|&threads| threads < self.form.threads.consumers)
    }

    /// Appends what `write` appends, given this warpgroup's number, how many there are, and the threads of two.
    fn in_turns(&self, write: impl FnOnce(Int<'b>, u32, u32)) {
        if let Some(threads) = self.turn_threads() {
            write(self.wave / (threads / self.wave_size()), self.form.threads.consumers / threads, 2 * threads);
        }
    }

    fn take_turn(&self) {
        self.in_turns(|own, _, threads| self.b.sync(SyncOp::NamedBarrier { id: (own + FIRST_BARRIER).expr, threads }));
    }

    fn pass_turn(&self) {
        self.in_turns(|own, count, threads| {
            self.b.sync(SyncOp::PassBarrier { id: ((own + 1) % count + FIRST_BARRIER).expr, threads })
        });
    }

    /// Gives the first warpgroup the first turn.
    pub(super) fn start_turns(&self) {
        self.in_turns(|own, count, _| self.b.when(own.ge(count - 1), || self.pass_turn()));
    }

    /// Takes the last turn that was passed, so that no barrier is left half full.
    pub(super) fn end_turns(&self) {
        self.in_turns(|own, _, _| self.b.when(own.lt(1), || self.take_turn()));
    }

    pub(super) fn loop_in_turns(&self, this: &Loop, steps: &Steps<'_, 'b>) {
        let ([first, between, last], ring) = this.ends().expect("the verifier has seen products at both ends");
        let (b, cursor) = (self.b, &self.cursors[ring.0 as usize]);
        let trailing = || last.iter().flat_map(TileStmt::inputs);
        // The wait in each step names the registers that the step before left in flight.
        trailing().filter(|&tile| self.tile(tile).registers().is_some()).for_each(|tile| self.registers.reserve(tile));
        self.take_turn();
        steps.repeat(|number| {
            let (mut at, held) = (steps.place(number), b.bind("held", cursor.before(cursor.slot())));
            self.statements(first, &mut at);
            self.pass_turn();
            self.in_flight.borrow_mut().extend(trailing());
            self.finish_products();
            self.free_if(number.ge(1), ring, held);
            self.statements(between, &mut at);
            self.take_turn();
            self.statements(last, &mut at);
            cursor.advance_with_lap(at.slot(ring), at.laps[ring.0 as usize]);
        });
        self.pass_turn();
        self.finish_products();
        self.free_if(steps.count.ge(1), ring, cursor.before(cursor.slot()));
    }
}
