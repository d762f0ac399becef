//! Comparisons of indices as linear inequalities.

use crate::expression::{BinaryOp, Index, Subscript, UnaryOp, Value};
use crate::facts::Facts;
use crate::range::Range;
use einsmith_runtime::{Element, HostExpr, Number};
use std::collections::BTreeMap;

/// A number that is fixed for the call, plus a multiple of each of some classes of indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Linear {
    pub factors: BTreeMap<usize, i64>,
    pub constant: HostExpr,
}

/// Reads the integer expressions of one kernel.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub facts: &'a Facts,
    pub indices: &'a [Index],
    pub class_of: &'a [usize],
}

/// No factor or value is larger, so that the arithmetic on bounds cannot overflow.
const LARGEST: i64 = 1 << 40;

/// A linear form, and the values that it takes.
struct Term(Linear, Range);

impl Term {
    fn fixed(constant: HostExpr, facts: &Facts) -> Term {
        let range = facts.range(&constant);
        Term(Linear { factors: BTreeMap::new(), constant }, range)
    }

    fn plus(mut self, other: Term) -> Term {
        for (class, factor) in other.0.factors {
            let sum = self.0.factors.entry(class).or_default();
            *sum = sum.saturating_add(factor);
        }
        self.0.factors.retain(|_, factor| *factor != 0);
        Term(Linear { constant: self.0.constant + other.0.constant, ..self.0 }, self.1.plus(other.1))
    }

    fn times(self, by: i64) -> Term {
        let factors = self.0.factors.into_iter().map(|(class, factor)| (class, factor.saturating_mul(by))).collect();
        Term(Linear { factors, constant: self.0.constant * by }, self.1.times(Range::between(by, by)))
    }

    /// `None` if `element` might wrap it.
    fn within(self, element: Element) -> Option<Term> {
        let most = match element {
            Element::I32 => i32::MAX.into(),
            Element::I64 => LARGEST,
            _ => return None,
        };
        let is_small = |value: &i64| (-most..=most).contains(value);
        [self.1.min, self.1.max].iter().chain(self.0.factors.values()).all(is_small).then_some(self)
    }
}

impl Reader<'_> {
    /// A form that is at least 0 exactly where `comparison` is `outcome`.
    pub fn inequality(self, comparison: &Value, outcome: bool) -> Option<Linear> {
        let Value::Binary(op @ (BinaryOp::Less | BinaryOp::LessEqual), a, b) = comparison else { return None };
        let (less, greater) = if outcome { (a, b) } else { (b, a) };
        let gap = Term::fixed((-i64::from((*op == BinaryOp::Less) == outcome)).into(), self.facts);
        Some(self.value(greater)?.plus(self.value(less)?.times(-1)).plus(gap).0)
    }

    fn value(self, value: &Value) -> Option<Term> {
        let constant = |value: &Value| match value {
            Value::Const(_, Number::Integer(number)) => i64::try_from(*number).ok(),
            _ => None,
        };
        let term = match value {
            Value::Const(..) => Term::fixed(constant(value)?.into(), self.facts),
            Value::Scalar(_, position) => Term::fixed(HostExpr::Scalar(*position), self.facts),
            Value::Integer(_, subscript) => self.subscript(subscript)?,
            Value::Cast(_, inner) => self.value(inner)?,
            Value::Unary(UnaryOp::Neg, inner) => self.value(inner)?.times(-1),
            Value::Binary(BinaryOp::Add, a, b) => self.value(a)?.plus(self.value(b)?),
            Value::Binary(BinaryOp::Sub, a, b) => self.value(a)?.plus(self.value(b)?.times(-1)),
            Value::Binary(BinaryOp::Mul, a, b) if let Some(by) = constant(a) => self.value(b)?.times(by),
            Value::Binary(BinaryOp::Mul, a, b) => self.value(a)?.times(constant(b)?),
            _ => return None,
        };
        term.within(value.element())
    }

    fn subscript(self, subscript: &Subscript) -> Option<Term> {
        let term = match subscript {
            Subscript::Index(index) => {
                let factors = BTreeMap::from([(self.class_of[*index], 1)]);
                let last = self.facts.range(&self.indices[*index].extent).max.max(1) - 1;
                Term(Linear { factors, constant: 0.into() }, Range::between(0, last))
            }
            Subscript::Fixed(value) => Term::fixed(value.clone(), self.facts),
            Subscript::Add(a, b) => self.subscript(a)?.plus(self.subscript(b)?),
            Subscript::Scale(a, by) => self.subscript(a)?.times(self.facts.value(by)?),
            _ => return None,
        };
        term.within(Element::I64)
    }
}
