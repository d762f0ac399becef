//! Computes an expression of the language. GPUs and CPUs differ only in how they get at its leaves.

use super::arithmetic::{Arithmetic, Val};
use crate::expression::{BinaryOp, LocalId, UnaryOp, Value};
use einsmith_runtime::{Element, Kind, Number, Signature};

/// The value of each local that an expression may use.
pub type Locals = [(LocalId, Val)];

/// Computes expressions at one place.
#[derive(Clone, Copy)]
pub struct Evaluation<'a, 'b> {
    pub math: Arithmetic<'b>,
    pub signature: &'a Signature,
    /// Gives each read and each index, from left to right. It is asked about every other node too, and may take it over.
    pub leaf: &'a dyn Fn(&Value, &Locals) -> Option<Val>,
}

impl Evaluation<'_, '_> {
    /// Appends the arithmetic of `value`.
    pub fn of(&self, value: &Value, locals: &Locals) -> Val {
        if let Some(given) = (self.leaf)(value, locals) {
            return given;
        }
        let (math, inner) = (self.math, |operand: &Value| self.of(operand, locals));
        match value {
            Value::Const(element, number) => math.constant(*element, *number),
            Value::Scalar(element, position) => {
                math.scalar(&self.signature.parameters[*position].name, *element, *position)
            }
            // A large integer must be rounded once, which takes an `f64`.
            Value::Cast(Element::BF16, a) if a.element().kind() == Kind::Integer && a.is_exact_in(Element::BF16) => {
                math.cast(math.cast(inner(a), Element::F32), Element::BF16)
            }
            Value::Cast(element, a) => math.cast(inner(a), *element),
            Value::Bracket(a) | Value::Stored(a) => inner(a),
            // The instruction is coarser than the rounding that this leaves out.
            Value::Unary(UnaryOp::Exp2, sum)
                if let Value::Binary(BinaryOp::Add, product, c) = &**sum
                    && let Value::Binary(BinaryOp::Mul, a, b) = &**product
                    && sum.reads().is_empty()
                    && sum.indices().is_empty() =>
            {
                math.unary(UnaryOp::Exp2, math.multiply_add(inner(a), inner(b), inner(c)))
            }
            Value::Unary(op, a) => math.unary(*op, inner(a)),
            Value::Binary(op, a, b) => math.binary(*op, inner(a), inner(b)),
            Value::Select(condition, a, b) => math.select(inner(condition).re, inner(a), inner(b)),
            Value::UnlessZero(scalar, a) => {
                let (scalar, a) = (inner(scalar), inner(a));
                math.select(math.is_zero(scalar), math.constant(a.element, Number::Integer(0)), a)
            }
            Value::Let(local, named, body) => self.of(body, &[locals, &[(*local, inner(named))]].concat()),
            Value::Local(_, local) => locals.iter().rfind(|(known, _)| known == local).expect("each local is given").1,
            Value::Read(_) | Value::Integer(..) => unreachable!("the caller gives the leaves"),
            Value::Reduce(..) => unreachable!("the tile form holds no reduction in an expression"),
        }
    }
}

/// Whether `value` has so many reads that it must be written with an eye to the time of compiling it.
pub fn is_long(value: &Value) -> bool {
    value.reads().len() > 64
}
