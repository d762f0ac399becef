//! A loop whose asynchronous products take an operand from registers.
//!
//! The operand has two sets of registers. While the products of one slice read the first, the threads compute the next
//! slice into the second.

use super::order::Steps;
use super::registers::slot;
use super::{At, Lowering};
use crate::kernel::{Queue, Slot, SyncOp};
use crate::tile::{Loop, MmaOperand, TileStmt};
use itertools::Itertools;

impl<'b> Lowering<'b> {
    pub(super) fn overlapped_loop(&self, this: &Loop, steps: &Steps<'_, 'b>) {
        let (slices, ring) = this.slices().expect("the verifier has seen the form of the loop");
        let (b, cursor, (reads, products)) =
            (self.b, &self.cursors[ring.0 as usize], slices.body.split_at(slices.reads()));
        let operands =
            products.iter().flat_map(|stmt| if let TileStmt::Mma(mma) = stmt { &mma.operands[..] } else { &[] });
        let held = operands
            .filter(|it| matches!(it, MmaOperand::Registers { .. }))
            .map(MmaOperand::tile)
            .unique()
            .collect_vec();
        let sets = [(); 2].map(|()| held.iter().map(|&tile| self.registers.renew(tile)).collect_vec());
        let slots = |set: usize| -> Vec<Slot> { sets[set].iter().flatten().copied().map(slot).collect() };
        let (early, late) =
            reads.split_at(reads.iter().take_while(|stmt| !stmt.outputs().iter().any(|it| held.contains(it))).count());
        steps.repeat(|number| {
            let mut step = steps.place(number);
            self.await_full(ring, &mut step);
            for slice in 0..slices.count {
                let (at, set) = (&mut At { slice: b.int(slice), ..step.clone() }, slice as usize % 2);
                self.in_flight.take();
                self.statements(early, at);
                b.sync(SyncOp::WaitGroups { queue: Queue::Mma, pending: 1, regs: slots(set) });
                // Only this step's first slice is still in flight.
                (slice == 1).then(|| self.free_if(number.ge(1), ring, cursor.before(step.slot(ring))));
                held.iter().zip(&sets[set]).for_each(|(&tile, words)| self.registers.bind(tile, words));
                self.statements(late, at);
                self.start_products(products, at);
            }
            cursor.advance_with_lap(step.slot(ring), step.laps[ring.0 as usize]);
        });
        let regs = [self.slots_of(self.in_flight.take()), slots(0)].concat();
        b.sync(SyncOp::WaitGroups { queue: Queue::Mma, pending: 0, regs });
        self.free_if(steps.count.ge(1), ring, cursor.before(cursor.slot()));
    }
}
