//! The body of a sum as a list of factors, and the ones among them that the sum does not need.

use super::Indices;
use crate::expression::{BinaryOp, Index, Subscript, UnaryOp, Value};
use einsmith_runtime::{Element, HostExpr, HostOp, Kind};

/// A term of a sum, or of an `any`, taken apart. Every factor has the type of the whole.
pub struct Factors<'a> {
    /// Those that depend on a reduced index.
    pub varying: Vec<Value>,
    /// Those that do not, each with the operation that applies it.
    constant: Vec<(BinaryOp, Value)>,
    /// The scalars that make the term zero.
    guards: Vec<Value>,
    is_negated: bool,
    reduced: &'a Indices,
    element: Element,
}

/// The product of a sum over `element`.
pub fn times(element: Element) -> BinaryOp {
    if element == Element::Bool { BinaryOp::And } else { BinaryOp::Mul }
}

impl<'a> Factors<'a> {
    pub fn of(term: &Value, reduced: &'a Indices) -> Factors<'a> {
        let element = term.element();
        let mut factors = Factors {
            varying: Vec::new(),
            constant: Vec::new(),
            guards: Vec::new(),
            is_negated: false,
            reduced,
            element,
        };
        let mut pending = vec![term];
        while let Some(node) = pending.pop() {
            match node {
                Value::Binary(op, a, b) if *op == times(element) => pending.extend([&**b, &**a]),
                Value::Binary(BinaryOp::Div, a, b) if !factors.varies(b) => {
                    factors.constant.push((BinaryOp::Div, (**b).clone().cast(element)));
                    pending.push(a);
                }
                Value::Unary(UnaryOp::Neg, inner) => {
                    factors.is_negated ^= true;
                    pending.push(inner);
                }
                Value::UnlessZero(scalar, inner) => {
                    factors.guards.push((**scalar).clone());
                    pending.push(inner);
                }
                // A float product may be taken in a wider type than it was written in; an integer one must wrap.
                Value::Cast(to, inner) if inner.element().kind() >= Kind::Float && to.holds(inner.element()) => {
                    pending.push(inner);
                }
                _ if factors.varies(node) => factors.varying.push(node.clone().cast(element)),
                _ => factors.constant.push((times(element), node.clone().cast(element))),
            }
        }
        factors
    }

    /// Whether nothing would leave the sum.
    pub fn all_vary(&self) -> bool {
        self.constant.is_empty()
    }

    fn varies(&self, value: &Value) -> bool {
        !value.indices().is_disjoint(self.reduced)
    }

    /// The whole sum, from the `sum` of the varying factors' product. If `is_staged`, that multiplies partial sums.
    pub fn around(self, sum: Value, is_staged: bool, indices: &[Index]) -> Value {
        let may_be_infinite = |(op, factor): &(BinaryOp, Value)| !matches!(factor, Value::Const(_, number) if *op == BinaryOp::Mul && number.real().is_finite());
        let shortest = (self.reduced.iter().map(|&index| indices[index].extent.clone()))
            .filter(|extent| !matches!(extent, HostExpr::Const(1..)))
            .reduce(|a, b| a.apply(HostOp::Min, b))
            .filter(|_| self.element.kind() >= Kind::Float && (is_staged || self.constant.iter().any(may_be_infinite)));
        let mut value = self.constant.into_iter().fold(sum, |value, (op, factor)| value.binary(op, factor));
        if self.is_negated {
            value = value.unary(UnaryOp::Neg);
        }
        // An empty sum is 0 even if a factor that has left it, or that meets its partial sum, is not finite.
        if let Some(shortest) = shortest {
            let length = Value::Integer(Element::I64, Subscript::Fixed(shortest));
            let has_terms = Value::zero(Element::I64).binary(BinaryOp::Less, length);
            value = Value::Select(has_terms.into(), value.into(), Value::zero(self.element).into());
        }
        value.unless_zero(self.guards)
    }
}
