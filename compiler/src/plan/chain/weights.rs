//! The weights of terms under a running maximum, and the factors that rescale their sums.

use crate::expression::{BinaryOp, LocalId, ReduceOp, UnaryOp, Value};
use einsmith_runtime::{Element, Number};

/// What ties a sum to a running maximum or minimum.
#[derive(Clone, Debug)]
pub struct Online {
    /// That reduction. In the sum's term it stands for its value so far.
    pub top: LocalId,
    /// The term is proportional to [`Online::weight`] of the top's own term.
    pub rate: Value,
    /// The rate as a number, if the exponent is one multiply-add. That rounds the scaled top, so every weight is too
    /// large by one factor, which [`Online::correction`] takes out.
    pub contracted: Option<f64>,
}

/// Past this size of an exponent, half a unit in its last place could take weights out of range.
const LARGEST_CONTRACTED: f64 = (1 << 25) as f64;

impl Online {
    /// The exponential of `rate * (x - top)`. For `f32` it is to base 2, and the rate allows for that.
    pub fn weight(&self, x: Value, top: Value) -> Value {
        let Some(rate) = self.contracted else { return self.exact_weight(x, top) };
        // For a huge top, a power of two stands in for the rate. Its products are exact, and terms are tied or far apart.
        let (number, is_moderate) = (|number| float(Element::F32, number), is_moderate(&top, rate));
        let power = rate.abs().log2().round().min(0.0).exp2().copysign(rate);
        let rate = Value::Select(is_moderate.into(), number(rate).into(), number(power).into());
        let offset = top.binary(BinaryOp::Mul, rate.clone()).unary(UnaryOp::Neg);
        x.binary(BinaryOp::Mul, rate).binary(BinaryOp::Add, offset).unary(UnaryOp::Exp2)
    }

    /// `value`, a sum of weights that are relative to `top`, without their common error.
    pub fn correction(&self, value: Value, top: Value) -> Value {
        let Some(rate) = self.contracted else { return value };
        let times = |rate| top.clone().binary(BinaryOp::Mul, float(Element::F32, rate));
        let factor = times(-rate).binary(BinaryOp::Add, times(rate)).unary(UnaryOp::Exp2);
        let factor = Value::Select(is_moderate(&top, rate).into(), factor.into(), float(Element::F32, 1.0).into());
        value.binary(BinaryOp::Mul, factor)
    }

    fn exact_weight(&self, x: Value, top: Value) -> Value {
        let op = if x.element() == Element::F32 { UnaryOp::Exp2 } else { UnaryOp::Exp };
        // A scalar that makes the rate 0 does that to the whole exponent, even an infinite one.
        let guard =
            |part: &Value| if let Value::UnlessZero(scalar, _) = part { Some((**scalar).clone()) } else { None };
        let guards = self.rate.nodes().into_iter().filter_map(guard).collect();
        x.binary(BinaryOp::Sub, top).binary(BinaryOp::Mul, self.rate.clone()).unless_zero(guards).unary(op)
    }

    /// What turns a sum that is relative to `old` into one that is relative to `new`, where the top is a reduction by `op`.
    pub fn rescaling(&self, op: ReduceOp, old: Value, new: Value) -> Value {
        let is_kept = is_identity(op, &old).binary(BinaryOp::Or, old.clone().binary(BinaryOp::Equal, new.clone()));
        let factor = self.correction(self.weight(old.clone(), new), old.clone());
        Value::Select(is_kept.into(), float(old.element(), 1.0).into(), factor.into())
    }
}

fn is_moderate(top: &Value, rate: f64) -> Value {
    top.clone().unary(UnaryOp::Abs).binary(BinaryOp::Less, float(Element::F32, LARGEST_CONTRACTED / rate.abs()))
}

/// The condition that `value` is the outcome of `op` over nothing.
pub fn is_identity(op: ReduceOp, value: &Value) -> Value {
    value.clone().binary(BinaryOp::Equal, Value::Const(value.element(), op.identity(value.element())))
}

/// The constant nearest to `number`.
pub fn float(element: Element, number: f64) -> Value {
    Value::Const(element, element.round(Number::Float(number)))
}
