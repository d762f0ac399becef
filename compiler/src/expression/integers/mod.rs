//! Integer arithmetic that cannot wrap gives the same numbers in any type that holds them all.
//!
//! The checker uses that to move arithmetic to 64 bits only where it must, and the planner to move it back.

mod bits;
mod whole;

use super::{BinaryOp, IndexId, ReduceOp, UnaryOp, Value};
use einsmith_runtime::{Element, Kind, Number};
use itertools::iproduct;
pub use whole::whole_numbers;

/// The values that an integer expression could take if nothing wrapped. Its ends saturate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Interval {
    pub min: i128,
    pub max: i128,
}

impl Interval {
    /// Every value of an integer type, or of `bool`.
    pub fn of(element: Element) -> Interval {
        let [min, max] = [ReduceOp::Max, ReduceOp::Min].map(|op| whole(op.identity(element)));
        Interval { min, max }
    }

    /// Whether `element` holds all of it.
    pub fn fits(self, element: Element) -> bool {
        let limits = Interval::of(element);
        limits.min <= self.min && self.max <= limits.max
    }

    /// The greatest absolute value in it.
    pub fn magnitude(self) -> i128 {
        self.max.max(self.min.saturating_neg())
    }

    /// The outcomes of `op`, which has its extremes at the ends of its operands.
    fn combine(self, other: Interval, op: fn(i128, i128) -> i128) -> Interval {
        let ends = || iproduct!([self.min, self.max], [other.min, other.max]).map(|(a, b)| op(a, b));
        Interval { min: ends().min().unwrap_or(0), max: ends().max().unwrap_or(0) }
    }

    fn or(self, other: Interval) -> Interval {
        Interval { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

const ZERO: Interval = Interval { min: 0, max: 0 };

fn whole(number: Number) -> i128 {
    if let Number::Integer(value) = number { value } else { 0 }
}

/// What is known of an integer expression.
#[derive(Clone, Copy, Debug)]
pub struct Extremes {
    /// Its own values.
    pub value: Interval,
    /// Those of it and of every step of arithmetic that leads to it.
    pub steps: Interval,
    /// Whether one of those steps may not fit in its type, where that is narrower than 64 bits.
    pub wraps_early: bool,
}

/// The operands of an integer `value` that are arithmetic on the same numbers; none where it starts afresh.
pub fn arithmetic_operands(value: &Value) -> Vec<&Value> {
    match value {
        Value::Cast(to, inner) if inner.element().kind() == Kind::Integer && to.bits() > inner.element().bits() => {
            if to.holds(inner.element()) { vec![inner] } else { vec![] }
        }
        Value::Unary(UnaryOp::Nibble(_), _) => vec![],
        Value::Unary(_, a) | Value::UnlessZero(_, a) | Value::Reduce(_, _, a) => vec![a],
        Value::Binary(_, a, b) | Value::Select(_, a, b) => vec![a, b],
        _ => vec![],
    }
}

/// The extremes of the integer `value`. `read` gives those of a [`Value::Read`], and `extent` bounds that of an index.
pub fn extremes(value: &Value, read: &dyn Fn(&Value) -> Interval, extent: &dyn Fn(IndexId) -> i64) -> Extremes {
    let operands: Vec<_> = arithmetic_operands(value).into_iter().map(|a| extremes(a, read, extent)).collect();
    let own = match (value, &operands.iter().map(|operand| operand.value).collect::<Vec<_>>()[..]) {
        (Value::Const(_, number), _) => Interval { min: whole(*number), max: whole(*number) },
        (Value::Read(_), _) => read(value),
        (Value::Cast(_, inner), []) if inner.element() == Element::Bool => Interval::of(Element::Bool),
        (Value::Cast(..), &[a]) => a,
        (Value::Unary(UnaryOp::Neg, _), &[a]) => ZERO.combine(a, i128::saturating_sub),
        (Value::Unary(UnaryOp::Power(exponent), _), &[a]) => {
            let max = a.magnitude().saturating_pow(exponent.unsigned_abs());
            Interval { min: if a.min < 0 && exponent % 2 == 1 { -max } else { 0 }, max }
        }
        (Value::Unary(..), &[a]) => Interval { min: 0, max: a.magnitude() },
        (Value::Binary(BinaryOp::Add, ..), &[a, b]) => a.combine(b, i128::saturating_add),
        (Value::Binary(BinaryOp::Sub, ..), &[a, b]) => a.combine(b, i128::saturating_sub),
        (Value::Binary(BinaryOp::Mul, ..), &[a, b]) => a.combine(b, i128::saturating_mul),
        (Value::Binary(BinaryOp::Min, ..), &[a, b]) => a.combine(b, i128::min),
        (Value::Binary(BinaryOp::Max, ..), &[a, b]) => a.combine(b, i128::max),
        (Value::Binary(op, ..), &[a, b]) if let Some(outcomes) = bits::outcomes(*op, a, b) => outcomes,
        (Value::Select(..), &[a, b]) => a.or(b),
        (Value::UnlessZero(..), &[a]) => a.or(ZERO),
        (Value::Reduce(ReduceOp::Sum, indices, _), &[a]) => {
            let terms = indices.iter().fold(1, |terms: i128, &index| terms.saturating_mul(extent(index).into()));
            a.combine(Interval { min: 0, max: terms }, i128::saturating_mul)
        }
        (Value::Reduce(ReduceOp::Prod, ..), &[a]) => {
            let max = if a.magnitude() <= 1 { 1 } else { i128::MAX };
            Interval { min: if a.min < 0 { -max } else { 0 }, max }
        }
        (Value::Reduce(op, ..), &[a]) => {
            let identity = whole(op.identity(value.element()));
            a.or(Interval { min: identity, max: identity })
        }
        _ => Interval::of(value.element()),
    };
    let wraps_early = value.element().bytes() < 8 && !own.fits(value.element());
    operands.iter().fold(Extremes { value: own, steps: own, wraps_early }, |all, operand| Extremes {
        steps: all.steps.or(operand.steps),
        wraps_early: all.wraps_early || operand.wraps_early,
        ..all
    })
}

/// The integer arithmetic of `value` done in `to`. `start` gives each value that the arithmetic starts from, or that
/// only steers it, and may give a part that is to stay in its own type.
pub fn retype(value: &Value, to: Element, start: &mut dyn FnMut(&Value, bool) -> Option<Value>) -> Value {
    let operands = arithmetic_operands(value);
    match value {
        Value::Const(_, number) => Value::Const(to, *number),
        _ if let Some(kept) = start(value, operands.is_empty()) => match kept {
            Value::Cast(_, inner) if inner.element() == Element::Bool => inner.cast(to),
            kept => kept.cast(to),
        },
        Value::Cast(_, inner) => retype(inner, to, start),
        _ => value.map_operands(|operand| match operands.iter().any(|&known| std::ptr::eq(known, operand)) {
            true => retype(operand, to, start),
            false => start(operand, true).unwrap_or_else(|| operand.clone()),
        }),
    }
}
