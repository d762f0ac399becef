//! An integer that a loop changes.

use crate::kernel::{Builder, Int, Op, ScalarType, Slot};
use crate::range::Range;

/// A register whose value always lies in a known range.
#[derive(Clone, Copy)]
pub struct Variable<'b> {
    b: &'b Builder,
    name: &'static str,
    slot: Slot,
    range: Range,
}

impl<'b> Variable<'b> {
    /// One that starts as `initial`, and stays from 0 to `most`.
    pub fn new(b: &'b Builder, name: &'static str, initial: Int<'b>, most: i64) -> Variable<'b> {
        let scalar = if most <= i32::MAX.into() { ScalarType::I32 } else { ScalarType::I64 };
        let variable = Variable { b, name, slot: b.reg(name, scalar, 1)[0], range: Range::between(0, most) };
        variable.set(initial);
        variable
    }

    pub fn get(self) -> Int<'b> {
        self.b.bind_operand(self.name, self.slot.into(), self.range)
    }

    pub fn set(self, value: Int<'b>) {
        self.b.assign(self.slot, Op::Move, &[value.operand(self.b.type_of(self.slot.into()).scalar)]);
    }
}
