//! Comparisons as sums of multiples, so that they can be solved for an index.

use crate::expression::{BinaryOp, IndexId, LARGEST_LOOKUP, Subscript, UnaryOp, Value};
use crate::facts::Facts;
use crate::range::Range;
use einsmith_runtime::{Element, HostExpr, HostOp, Kind, Number};

/// The largest multiple that is followed. With it, a sum of a few multiples of indices cannot overflow.
const LARGEST_FACTOR: u64 = 256;

/// A constant, and multiples of distinct parts that are no sums themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Affine {
    pub terms: Vec<(Subscript, i64)>,
    pub constant: i64,
}

/// That a number is at least 0, or is 0.
#[derive(Clone, Debug)]
pub struct Relation {
    pub number: Affine,
    pub is_equation: bool,
}

impl Affine {
    pub fn constant(constant: i64) -> Affine {
        Affine { terms: Vec::new(), constant }
    }

    /// `self + factor * other`.
    pub fn plus(mut self, factor: i64, other: &Affine) -> Affine {
        for (part, own) in &other.terms {
            let sum = self.factor(part).saturating_add(own.saturating_mul(factor));
            self = self.without(part);
            self.terms.extend((sum != 0).then(|| (part.clone(), sum)));
        }
        Affine { constant: self.constant.saturating_add(other.constant.saturating_mul(factor)), ..self }
    }

    pub fn times(&self, factor: i64) -> Affine {
        Affine::default().plus(factor, self)
    }

    pub fn shifted(self, by: i64) -> Affine {
        self.plus(by, &Affine::constant(1))
    }

    /// The multiple of `part` in it.
    pub fn factor(&self, part: &Subscript) -> i64 {
        self.terms.iter().find(|(own, _)| own == part).map_or(0, |(_, factor)| *factor)
    }

    pub fn without(mut self, part: &Subscript) -> Affine {
        self.terms.retain(|(own, _)| own != part);
        self
    }

    pub fn uses(&self, index: IndexId) -> bool {
        self.terms.iter().any(|(part, _)| part.uses(index))
    }

    pub fn of(subscript: &Subscript) -> Affine {
        let fixed = |value: &HostExpr| Affine::of(&Subscript::Fixed(value.clone()));
        match subscript {
            Subscript::Fixed(HostExpr::Const(value)) => Affine::constant(*value),
            Subscript::Fixed(HostExpr::Binary(HostOp::Add, a, b)) => fixed(a).plus(1, &fixed(b)),
            Subscript::Fixed(HostExpr::Binary(HostOp::Sub, a, b)) => fixed(a).plus(-1, &fixed(b)),
            Subscript::Add(a, b) => Affine::of(a).plus(1, &Affine::of(b)),
            Subscript::Scale(a, HostExpr::Const(factor)) if factor.unsigned_abs() <= LARGEST_FACTOR => {
                Affine::of(a).times(*factor)
            }
            _ => Affine { terms: vec![(subscript.clone(), 1)], constant: 0 },
        }
    }

    pub fn subscript(&self) -> Subscript {
        let (fixed, varying): (Vec<_>, Vec<_>) =
            self.terms.iter().partition(|(part, _)| matches!(part, Subscript::Fixed(_)));
        let sum = |terms: Vec<&(Subscript, i64)>, constant| {
            let multiples = terms.into_iter().map(|(part, factor)| part.clone().times(*factor));
            multiples.fold(Subscript::constant(0), Subscript::plus).plus(Subscript::constant(constant))
        };
        sum(varying, 0).plus(sum(fixed, self.constant))
    }

    /// Whether `facts` show that it is at least 0.
    pub fn is_never_negative(&self, facts: &Facts) -> bool {
        matches!(self.subscript(), Subscript::Fixed(value) if facts.range(&value).min >= 0)
    }

    /// The integer `value`, unless its arithmetic could wrap. A 64-bit element may saturate if it `is_alone`.
    fn of_value(value: &Value, facts: &Facts, is_alone: bool) -> Option<Affine> {
        let inner = |operand| Affine::of_value(operand, facts, false).filter(|_| value.element() == Element::I64);
        let is_small = |range: Range| -LARGEST_LOOKUP <= range.min && range.max <= LARGEST_LOOKUP;
        let (is_narrow, whole) = (value.element().bytes() < 8, |part| Affine::of(&part));
        let affine = match value {
            _ if value.element().kind() != Kind::Integer => return None,
            Value::Const(_, Number::Integer(number)) if number.abs() <= LARGEST_LOOKUP.into() => {
                Affine::constant(*number as i64)
            }
            Value::Scalar(Element::U64, _) => return None,
            Value::Scalar(_, position) => match HostExpr::Scalar(*position) {
                scalar if is_narrow || is_small(facts.range(&scalar)) => whole(Subscript::Fixed(scalar)),
                scalar if is_alone => whole(Subscript::Fixed(
                    scalar.apply(HostOp::Min, LARGEST_LOOKUP).apply(HostOp::Max, -LARGEST_LOOKUP),
                )),
                _ => return None,
            },
            Value::Integer(Element::I64, subscript) => Affine::of(subscript),
            Value::Read(access) if is_narrow || is_alone => whole(Subscript::Lookup(access.clone().into())),
            Value::Cast(to, a) if to.holds(a.element()) => Affine::of_value(a, facts, is_alone)?,
            Value::Unary(UnaryOp::Neg, a) => inner(a)?.times(-1),
            Value::Binary(BinaryOp::Add, a, b) => inner(a)?.plus(1, &inner(b)?),
            Value::Binary(BinaryOp::Sub, a, b) => inner(a)?.plus(-1, &inner(b)?),
            Value::Binary(BinaryOp::Mul, a, b) => match [inner(a)?, inner(b)?] {
                [by, other] | [other, by] if by.terms.is_empty() => other.times(by.constant),
                _ => return None,
            },
            _ => return None,
        };
        let is_modest = affine.terms.iter().all(|(_, factor)| factor.unsigned_abs() <= LARGEST_FACTOR);
        (is_modest && affine.terms.len() <= 8 && affine.constant.unsigned_abs() <= LARGEST_LOOKUP as u64)
            .then_some(affine)
    }
}

impl Relation {
    /// The relations that all hold exactly where `condition` does, if there are such.
    pub fn of(condition: &Value, facts: &Facts) -> Option<Vec<Relation>> {
        let side = |value| Affine::of_value(value, facts, true);
        let at_most = |a: &Value, b, gap: i64| {
            let lesser = match a {
                Value::Unary(UnaryOp::Abs, inner) if a.element() == Element::I64 => {
                    Affine::of_value(inner, facts, false).map(|inner| vec![inner.times(-1), inner])?
                }
                _ => vec![Affine::of_value(a, facts, true)?],
            };
            let greater = side(b)?.shifted(-gap);
            Some(lesser.iter().map(|a| Relation { number: greater.clone().plus(-1, a), is_equation: false }).collect())
        };
        match condition {
            Value::Binary(BinaryOp::Less, a, b) => at_most(a, b, 1),
            Value::Binary(BinaryOp::LessEqual, a, b) => at_most(a, b, 0),
            Value::Binary(BinaryOp::Equal, a, b) => {
                Some(vec![Relation { number: side(a)?.plus(-1, &side(b)?), is_equation: true }])
            }
            Value::Unary(UnaryOp::Not, inner) => match &**inner {
                Value::Binary(BinaryOp::Less, a, b) => at_most(b, a, 0),
                Value::Binary(BinaryOp::LessEqual, a, b) => at_most(b, a, 1),
                _ => None,
            },
            _ => None,
        }
    }

    /// The numbers that are at least 0 where it holds.
    pub fn inequalities(&self) -> impl Iterator<Item = Affine> {
        [self.number.clone()].into_iter().chain(self.is_equation.then(|| self.number.times(-1)))
    }
}
