//! Where a factor is known to be 0. That can spare a sum some terms, or spare the factor a mask.

use super::draft::Draft;
use crate::expression::{BinaryOp, Subscript, UnaryOp, Value};

/// The most statements that are looked through, one behind another.
const DEEPEST: usize = 4;

/// What a value is outside the conditions that are sought.
#[derive(Clone, Copy, PartialEq)]
pub enum Outside {
    Zero,
    /// 0, or else NaN in a way that has spoilt the forward pass already, as a weight of a softmax is.
    NoWeight,
    MinusInfinity,
}

impl Draft<'_> {
    /// Conditions that must all hold for `value` to be anything but `outside`.
    pub fn conditions_of(&self, value: &Value, outside: Outside) -> Vec<Value> {
        self.conditions_within(value, outside, DEEPEST)
    }

    fn conditions_within(&self, value: &Value, outside: Outside, depth: usize) -> Vec<Value> {
        use {BinaryOp::*, Outside::*};
        let of = |operand| self.conditions_within(operand, outside, depth);
        let number = if outside == MinusInfinity { f64::NEG_INFINITY } else { 0.0 };
        match (value, outside) {
            (Value::Cast(to, _), _) if !to.has_zero() => Vec::new(),
            (Value::Cast(_, inner) | Value::Bracket(inner), _) => of(inner),
            (Value::Select(condition, _, other), Zero | MinusInfinity) if matches!(**other, Value::Const(_, it) if it.real() == number && it.imaginary() == 0.0) => {
                condition.conjuncts().into_iter().cloned().collect()
            }
            (Value::Binary(Add | Sub, a, b), Zero) => {
                let others = of(b);
                of(a).into_iter().filter(|condition| others.contains(condition)).collect()
            }
            (Value::Unary(UnaryOp::Exp, inner), NoWeight) => self.conditions_within(inner, MinusInfinity, depth),
            (Value::Binary(Div, a, _), NoWeight) | (Value::Binary(Sub, a, _), MinusInfinity) => of(a),
            (Value::Read(read), _)
                if depth > 0
                    && let Some((step, indices)) = self.step_of(read.tensor.storage).zip(read.plain_indices()) =>
            {
                let place = |own| step.left.iter().position(|it| *it == own).map_or(own, |axis| indices[axis]);
                let conditions = self.conditions_within(&step.value, outside, depth - 1);
                conditions.iter().map(|it| it.substitute(&|own| Subscript::Index(place(own)))).collect()
            }
            _ => Vec::new(),
        }
    }
}
