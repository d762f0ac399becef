//! Conditions on indices alone, in a form that can be decided for a whole tile at once.

use super::{BinaryOp, IndexId, Subscript, UnaryOp, Value};
use einsmith_runtime::{Element, HostExpr, Kind, Number};

/// The largest multiple of an index that is followed. With it, no sum of multiples overflows.
const LARGEST_FACTOR: i64 = 1 << 16;

/// A sum of multiples of distinct indices, and of a number that is fixed for a call.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Linear {
    pub terms: Vec<(IndexId, i64)>,
    pub fixed: HostExpr,
}

/// Linear inequalities, joined by `and` and `or`.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// The number is at least 0.
    NotNegative(Linear),
    /// Each holds. With none, it is always true.
    All(Vec<Condition>),
    /// At least one holds.
    Any(Vec<Condition>),
}

/// Says whether a type holds every value that a [`Linear`] can take, so that arithmetic in it does not wrap.
pub type Fits<'a> = &'a dyn Fn(&Linear, Element) -> bool;

impl Linear {
    fn fixed(fixed: impl Into<HostExpr>) -> Linear {
        Linear { terms: Vec::new(), fixed: fixed.into() }
    }

    /// The multiple of `index` in it.
    pub fn factor(&self, index: IndexId) -> i64 {
        self.terms.iter().find(|(own, _)| *own == index).map_or(0, |(_, factor)| *factor)
    }

    /// `self + factor * other`.
    fn plus(mut self, factor: i64, other: &Linear) -> Linear {
        for &(index, own) in &other.terms {
            let sum = self.factor(index).saturating_add(own.saturating_mul(factor));
            self.terms.retain(|(known, _)| *known != index);
            self.terms.extend((sum != 0).then_some((index, sum)));
        }
        Linear { fixed: self.fixed + other.fixed.clone() * factor, ..self }
    }

    fn times(&self, factor: i64) -> Linear {
        Linear::fixed(0).plus(factor, self)
    }

    fn of_subscript(subscript: &Subscript) -> Option<Linear> {
        Some(match subscript {
            Subscript::Index(index) => Linear { terms: vec![(*index, 1)], fixed: 0.into() },
            Subscript::Fixed(fixed) | Subscript::Start(fixed, _) => Linear::fixed(fixed.clone()),
            Subscript::Add(a, b) => Linear::of_subscript(a)?.plus(1, &Linear::of_subscript(b)?),
            Subscript::Scale(a, HostExpr::Const(factor)) => Linear::of_subscript(a)?.times(*factor),
            _ => return None,
        })
    }

    fn of(value: &Value, fits: Fits) -> Option<Linear> {
        let inner = |operand| Linear::of(operand, fits);
        let linear = match value {
            _ if value.element().kind() != Kind::Integer => return None,
            Value::Const(_, Number::Integer(number)) => Linear::fixed(i64::try_from(*number).ok()?),
            Value::Scalar(_, position) => Linear::fixed(HostExpr::Scalar(*position)),
            Value::Integer(_, subscript) => Linear::of_subscript(subscript)?,
            Value::Cast(_, a) => inner(a)?,
            Value::Unary(UnaryOp::Neg, a) => inner(a)?.times(-1),
            Value::Binary(BinaryOp::Add, a, b) => inner(a)?.plus(1, &inner(b)?),
            Value::Binary(BinaryOp::Sub, a, b) => inner(a)?.plus(-1, &inner(b)?),
            Value::Binary(BinaryOp::Mul, a, b) => match [inner(a)?, inner(b)?] {
                [Linear { terms, fixed: HostExpr::Const(factor) }, other]
                | [other, Linear { terms, fixed: HostExpr::Const(factor) }]
                    if terms.is_empty() =>
                {
                    other.times(factor)
                }
                _ => return None,
            },
            _ => return None,
        };
        let is_small = linear.terms.iter().all(|(_, factor)| factor.unsigned_abs() <= LARGEST_FACTOR as u64);
        (is_small && fits(&linear, value.element())).then_some(linear)
    }
}

impl Default for Condition {
    fn default() -> Condition {
        Condition::All(Vec::new())
    }
}

impl Condition {
    /// The condition `index < extent`.
    pub fn below(index: IndexId, extent: &HostExpr) -> Condition {
        Condition::NotNegative(Linear { terms: vec![(index, -1)], fixed: extent.clone() - 1 })
    }

    /// The `bool` `value` in this form, if it has one.
    pub fn of(value: &Value, fits: Fits) -> Option<Condition> {
        let inner = |operand| Condition::of(operand, fits);
        let at_most = |a, b| Condition::at_most(a, b, fits);
        Some(match value {
            Value::Bracket(a) => inner(a)?,
            Value::Unary(UnaryOp::Not, a) => inner(a)?.negated(),
            Value::Binary(BinaryOp::And, a, b) => inner(a)?.and(inner(b)?),
            Value::Binary(BinaryOp::Or, a, b) => Condition::Any(vec![inner(a)?, inner(b)?]),
            Value::Binary(BinaryOp::LessEqual, a, b) => at_most(a, b)?,
            Value::Binary(BinaryOp::Less, a, b) => at_most(b, a)?.negated(),
            Value::Binary(BinaryOp::Equal, a, b) => at_most(a, b)?.and(at_most(b, a)?),
            Value::Binary(BinaryOp::NotEqual, a, b) => at_most(a, b)?.and(at_most(b, a)?).negated(),
            _ => return None,
        })
    }

    /// The condition `a <= b`. An absolute value is the greater of a number and its negative.
    fn at_most(a: &Value, b: &Value, fits: Fits) -> Option<Condition> {
        let options = |value: &Value| match value {
            Value::Unary(UnaryOp::Abs, inner) => {
                Some(vec![Linear::of(inner, fits)?, Linear::of(&inner.clone().unary(UnaryOp::Neg), fits)?])
            }
            _ => Some(vec![Linear::of(value, fits)?]),
        };
        let (lesser, greater) = (options(a)?, options(b)?);
        let exceeded = |a: &Linear| {
            let mut each: Vec<_> = greater.iter().map(|b| Condition::NotNegative(b.clone().plus(-1, a))).collect();
            if each.len() == 1 { each.remove(0) } else { Condition::Any(each) }
        };
        lesser.iter().map(exceeded).reduce(Condition::and)
    }

    /// Whether it is plainly always true.
    pub fn is_always(&self) -> bool {
        *self == Condition::default()
    }

    /// The condition that both hold.
    pub fn and(self, other: Condition) -> Condition {
        let parts = |condition| if let Condition::All(parts) = condition { parts } else { vec![condition] };
        let mut both = parts(self);
        let new: Vec<_> = parts(other).into_iter().filter(|part| !both.contains(part)).collect();
        both.extend(new);
        if both.len() == 1 { both.remove(0) } else { Condition::All(both) }
    }

    /// The condition that it does not hold.
    pub fn negated(&self) -> Condition {
        match self {
            Condition::NotNegative(linear) => Condition::NotNegative(Linear::fixed(-1).plus(-1, linear)),
            Condition::All(parts) => Condition::Any(parts.iter().map(Condition::negated).collect()),
            Condition::Any(parts) => parts.iter().map(Condition::negated).fold(Condition::default(), Condition::and),
        }
    }

    /// What `leaf` makes of each inequality, joined by `all` and `any`.
    pub fn fold<T>(&self, leaf: &impl Fn(&Linear) -> T, all: &impl Fn(Vec<T>) -> T, any: &impl Fn(Vec<T>) -> T) -> T {
        let each = |parts: &[Condition]| parts.iter().map(|part| part.fold(leaf, all, any)).collect();
        match self {
            Condition::NotNegative(linear) => leaf(linear),
            Condition::All(parts) => all(each(parts)),
            Condition::Any(parts) => any(each(parts)),
        }
    }

    /// The indices that occur in it, with repeats.
    pub fn indices(&self) -> Vec<IndexId> {
        let join = |parts: Vec<Vec<IndexId>>| parts.concat();
        self.fold(&|linear| linear.terms.iter().map(|(index, _)| *index).collect(), &join, &join)
    }

    /// Whether it has no `or`, so that along each index it holds on one stretch.
    pub fn is_convex(&self) -> bool {
        self.fold(&|_| true, &|parts| !parts.contains(&false), &|_| false)
    }
}
