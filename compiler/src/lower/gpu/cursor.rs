//! A place in a ring that outlives a step.

use crate::kernel::{Builder, Int, Op, ScalarType, Slot};
use crate::range::Range;

/// A slot, and the parity of the laps so far.
pub struct Cursor<'b> {
    b: &'b Builder,
    slots: u32,
    regs: Vec<Slot>,
}

impl<'b> Cursor<'b> {
    /// At the first of `slots`.
    pub fn new(b: &'b Builder, slots: u32) -> Cursor<'b> {
        let regs = b.reg("cursor", ScalarType::I32, 2);
        regs.iter().for_each(|&reg| b.assign(reg, Op::Move, &[b.int(0).operand(ScalarType::I32)]));
        Cursor { b, slots, regs }
    }

    pub fn slot(&self) -> Int<'b> {
        self.b.bind_operand("slot", self.regs[0].into(), Range::between(0, i64::from(self.slots) - 1))
    }

    pub fn lap(&self) -> Int<'b> {
        self.b.bind_operand("lap", self.regs[1].into(), Range::between(0, 1))
    }

    pub fn before(&self, slot: Int<'b>) -> Int<'b> {
        slot.lt(1).select(self.slots - 1, (slot - 1).max(0))
    }

    /// Moves to the slot after `slot`, and returns the condition that a new lap starts there.
    pub fn advance(&self, slot: Int<'b>) -> Int<'b> {
        let wraps = slot.ge(self.slots - 1);
        self.b.assign(self.regs[0], Op::Move, &[wraps.select(0, slot + 1).operand(ScalarType::I32)]);
        wraps
    }

    pub fn advance_with_lap(&self, slot: Int<'b>, lap: Int<'b>) {
        self.b.assign(self.regs[1], Op::Move, &[(lap ^ self.advance(slot)).operand(ScalarType::I32)]);
    }
}
