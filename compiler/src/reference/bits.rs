//! Floor division, its remainder and the operations on bits.

use super::bounded::Bounded;
use crate::expression::BinaryOp;
use einsmith_runtime::{Element, Number};

/// `op(a, b)` of two integers of type `element`. Where an operand is in doubt, any outcome is allowed.
pub fn binary(op: BinaryOp, a: Bounded, b: Bounded, element: Element) -> Bounded {
    let (Number::Integer(x), Number::Integer(y)) = (a.value, b.value) else { unreachable!("{op:?} takes integers") };
    let count = if (0..64).contains(&y) { y } else { 64 };
    let value = match op {
        BinaryOp::FloorDiv | BinaryOp::Mod if y == 0 => 0,
        BinaryOp::FloorDiv => num_integer::div_floor(x, y),
        BinaryOp::Mod => num_integer::mod_floor(x, y),
        BinaryOp::BitAnd => x & y,
        BinaryOp::BitOr => x | y,
        BinaryOp::Shl => x << count,
        BinaryOp::Shr => x >> count,
        _ => unreachable!("{op:?} is arithmetic"),
    };
    let error = if a.error + b.error == 0.0 { 0.0 } else { f64::INFINITY };
    Bounded { value: element.round(Number::Integer(value)), error }
}
