//! The values that floor division, its remainder and the operations on bits could take if nothing wrapped.

use super::{Interval, ZERO};
use crate::expression::BinaryOp;

/// The outcomes of `op(a, b)`, if it is one of those.
pub fn outcomes(op: BinaryOp, a: Interval, b: Interval) -> Option<Interval> {
    let nonnegative = [a, b].into_iter().filter(|side| side.min >= 0);
    // Every bit from this one up is a copy of the sign, in both operands and so in the outcome.
    let top = [a.min, a.max, b.min, b.max].map(|end| (end ^ (end >> 127)).leading_zeros()).into_iter().min()?;
    let ones = i128::MAX >> (top - 1);
    let every_bit = Interval { min: if a.min.min(b.min) < 0 { !ones } else { 0 }, max: ones };
    Some(match op {
        BinaryOp::FloorDiv if b.min >= 0 => a.or(ZERO),
        BinaryOp::FloorDiv => Interval { min: -a.magnitude(), max: a.magnitude() },
        BinaryOp::Mod => Interval { min: b.min.saturating_add(1).min(0), max: b.max.saturating_sub(1).max(0) },
        BinaryOp::BitAnd => nonnegative.map(|side| side.max).min().map_or(every_bit, |max| Interval { min: 0, max }),
        BinaryOp::BitOr => every_bit,
        BinaryOp::Shl => a.combine(Interval { min: 0, max: 1 << b.max.clamp(0, 126) }, i128::saturating_mul),
        BinaryOp::Shr => Interval { min: a.min.min(0) >> b.min.clamp(0, 63), max: a.max.max(0) >> b.min.clamp(0, 63) },
        _ => return None,
    })
}
