//! Conditions on indices: which of them make a loop's steps do nothing.

use super::graph::{Graph, Node};
use super::indices::IndexSet;
use crate::expression::integers::Interval;
use crate::expression::{BinaryOp, Condition, Linear, LocalId, UnaryOp, Value};
use einsmith_runtime::{Element, Kind, Number};
use itertools::Itertools;

/// No number in a condition is larger than this, so that the kernel's own arithmetic on it cannot overflow.
const LARGEST: i128 = 1 << 58;

impl Graph {
    /// The `bool` `value` as inequalities between indices, if it is that.
    pub fn condition(&self, value: &Value) -> Option<Condition> {
        let fits = |Linear { terms, fixed }: &Linear, element: Element| {
            let fixed = self.setting.facts.range(fixed);
            let mut values = Interval { min: fixed.min.into(), max: fixed.max.into() };
            for &(index, factor) in terms {
                let last = i128::from(factor) * i128::from(self.longest(index));
                (values.min, values.max) = (values.min + last.min(0), values.max + last.max(0));
            }
            values.fits(element) && values.magnitude() < LARGEST
        };
        Condition::of(value, &fits).filter(|condition| !condition.indices().is_empty())
    }

    /// Takes each `select` of a constant apart, where some parts of its condition are on indices and others are not.
    pub fn separate_conditions(&mut self) {
        fn parts(condition: &Value) -> Vec<&Value> {
            match condition {
                Value::Binary(BinaryOp::And, a, b) => [parts(a), parts(b)].concat(),
                _ => vec![condition],
            }
        }
        fn separated(graph: &Graph, value: &Value) -> Value {
            let value = value.map_operands(|operand| separated(graph, operand));
            let Value::Select(condition, a, b) = &value else { return value };
            let (plain, other): (Vec<_>, Vec<_>) =
                parts(condition).into_iter().cloned().partition(|part| graph.condition(part).is_some());
            match [plain, other].map(|parts| parts.into_iter().reduce(|a, b| a.binary(BinaryOp::And, b))) {
                [Some(plain), Some(other)] if graph.constant(b).is_some() => {
                    Value::Select(plain.into(), Value::Select(other.into(), a.clone(), b.clone()).into(), b.clone())
                }
                _ => value,
            }
        }
        let before = self.clone();
        self.rewrite(|value| Some(separated(&before, value)));
    }

    /// A condition outside which none of the reductions `members` changes. It uses only the indices `placed`.
    pub fn effective(&self, members: &[LocalId], placed: IndexSet) -> Condition {
        let nodes = members.iter().map(|&id| self.node(id)).collect_vec();
        let mut found: Vec<Condition> = Vec::new();
        for part in nodes.iter().flat_map(|node| node.term.nodes()).filter(|part| part.element() == Element::Bool) {
            let Some(holds) = self.condition(part).filter(|_| placed.covers(self.span(part))) else { continue };
            for (truth, others) in [(false, holds.clone()), (true, holds.negated())] {
                let is_idle = |node: &&Node| {
                    self.assuming(node, &node.term, (part, truth)) == Some(node.op.identity(node.term.element()).real())
                };
                if nodes.iter().all(is_idle) {
                    found.push(others);
                }
            }
        }
        found.into_iter().fold(Condition::default(), Condition::and)
    }

    /// The number that `value`, a part of the term of `node`, comes to where a condition has a truth.
    ///
    /// A 0 wins over any other factor, and an infinity over a score that it is added to, even if those are NaN.
    fn assuming(&self, node: &Node, value: &Value, given: (&Value, bool)) -> Option<f64> {
        if value == given.0 {
            return Some(given.1.into());
        }
        if value.element().kind() == Kind::Complex {
            return None;
        }
        let inner = |operand| self.assuming(node, operand, given);
        // Anything else could be infinite for a whole row, which the formula then makes NaN.
        let is_absorbed = |other: &Value| {
            self.span(other).meets(node.over)
                || self.constant(other).is_some_and(f64::is_finite)
                || node.online.as_ref().is_some_and(|online| *other == self.outcome(online.top))
        };
        let infinite = |operand| inner(operand).filter(|number| number.is_infinite());
        match value {
            Value::Const(..) => self.constant(value),
            Value::Bracket(a) => inner(a),
            Value::UnlessZero(_, a) => inner(a).filter(|&number| number == 0.0),
            Value::Cast(to, a) => Some(to.round(Number::Float(inner(a)?)).real()).filter(|_| to.kind() != Kind::Bool),
            Value::Select(condition, a, b) => match inner(condition) {
                Some(truth) => inner(if truth != 0.0 { a } else { b }),
                None => inner(a).filter(|&number| inner(b) == Some(number)),
            },
            Value::Unary(UnaryOp::Not, a) => Some((inner(a)? == 0.0).into()),
            Value::Unary(UnaryOp::Neg, a) if value.element().kind() == Kind::Float => Some(-inner(a)?),
            Value::Unary(UnaryOp::Exp2, _) if let Some(x) = self.weighed(node, value) => {
                (inner(x)? == self.node(node.online.as_ref()?.top).op.identity(x.element()).real()).then_some(0.0)
            }
            Value::Unary(UnaryOp::Exp | UnaryOp::Exp2 | UnaryOp::Sigmoid, a) => {
                (inner(a)? == f64::NEG_INFINITY).then_some(0.0)
            }
            Value::Unary(UnaryOp::Relu, a) => (inner(a)? <= 0.0).then_some(0.0),
            Value::Unary(UnaryOp::Abs | UnaryOp::Power(1..) | UnaryOp::Silu | UnaryOp::Tanh, a) => {
                inner(a).filter(|&number| number == 0.0)
            }
            Value::Binary(BinaryOp::Mul | BinaryOp::And, a, b) if [a, b].iter().any(|it| inner(it) == Some(0.0)) => {
                Some(0.0)
            }
            Value::Binary(BinaryOp::Div, a, b) if inner(a) == Some(0.0) && is_absorbed(b) => Some(0.0),
            Value::Binary(BinaryOp::Mul, a, b) if let Some(factor) = self.constant(a) => Some(infinite(b)? * factor),
            Value::Binary(BinaryOp::Mul, a, b) => Some(infinite(a)? * self.constant(b)?),
            Value::Binary(BinaryOp::Div, a, b) => Some(infinite(a)? / self.constant(b)?),
            Value::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) if infinite(a).is_some() && is_absorbed(b) => {
                infinite(a)
            }
            Value::Binary(BinaryOp::Add, a, b) if is_absorbed(a) => infinite(b),
            Value::Binary(BinaryOp::Sub, a, b) if is_absorbed(a) => Some(-infinite(b)?),
            _ => None,
        }
    }
}
