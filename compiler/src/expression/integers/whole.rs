//! The whole numbers that a value can be, whatever its type.

use super::{Interval, ZERO};
use crate::expression::{BinaryOp, UnaryOp, Value};
use einsmith_runtime::{Element, Kind};

/// The whole numbers among which `value` lies, if it can be nothing else.
pub fn whole_numbers(value: &Value) -> Option<Interval> {
    let element = value.element();
    let both = |a, b, op| Some(whole_numbers(a)?.combine(whole_numbers(b)?, op));
    let unrounded = match value {
        Value::Const(_, number) if number.real().fract() == 0.0 && number.real().abs() < 1e15 => {
            Some(Interval { min: number.real() as i128, max: number.real() as i128 })
        }
        Value::Cast(_, inner) | Value::Bracket(inner) | Value::Stored(inner) => whole_numbers(inner),
        Value::Unary(UnaryOp::Neg, a) => whole_numbers(a).map(|a| ZERO.combine(a, i128::saturating_sub)),
        Value::Binary(BinaryOp::Add, a, b) => both(a, b, i128::saturating_add),
        Value::Binary(BinaryOp::Sub, a, b) => both(a, b, i128::saturating_sub),
        Value::Binary(BinaryOp::Mul, a, b) => both(a, b, i128::saturating_mul),
        Value::Binary(op @ (BinaryOp::BitAnd | BinaryOp::Shr | BinaryOp::Mod), a, b) => {
            whole_numbers(a).zip(whole_numbers(b)).and_then(|(a, b)| super::bits::outcomes(*op, a, b))
        }
        Value::Select(_, a, b) => whole_numbers(a).zip(whole_numbers(b)).map(|(a, b)| a.or(b)),
        _ => None,
    };
    let digits = match element {
        Element::F32 | Element::F64 => f32::MANTISSA_DIGITS,
        Element::F16 => half::f16::MANTISSA_DIGITS,
        Element::BF16 => half::bf16::MANTISSA_DIGITS,
        _ if element.kind() > Kind::Integer => return None,
        _ => return Some(unrounded.filter(|it| it.fits(element)).unwrap_or_else(|| Interval::of(element))),
    };
    unrounded.filter(|it| it.magnitude() <= 1 << digits)
}
