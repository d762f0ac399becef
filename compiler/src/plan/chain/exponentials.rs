//! The exponentials of a chain that may use the hardware's instruction.

use super::graph::Graph;
use super::online::reciprocal;
use super::weights::float;
use crate::expression::{BinaryOp, ReduceOp, UnaryOp, Value};
use einsmith_runtime::{Element, Kind};
use std::f64::consts::LOG2_E;

fn is_coarse(value: &Value) -> bool {
    value.element().kind() == Kind::Float && value.element().bytes() <= 2
}

/// Lists each exponential in `value`, and whether it is only a factor of something that is rounded to 16 bits.
fn list_exponentials<'v>(value: &'v Value, is_rounded: bool, found: &mut Vec<(&'v Value, bool)>) {
    found.extend(matches!(value, Value::Unary(UnaryOp::Exp, _)).then_some((value, is_rounded)));
    let passes = match value {
        Value::Cast(..) => is_coarse(value) || (is_rounded && value.element().kind() == Kind::Float),
        Value::Binary(BinaryOp::Mul, ..) | Value::Unary(UnaryOp::Neg, _) => is_rounded,
        Value::Bracket(_) | Value::Select(..) | Value::UnlessZero(..) => is_rounded,
        _ => false,
    };
    for (position, operand) in value.operands().into_iter().enumerate() {
        let is_dividend = position == 0 && matches!(value, Value::Binary(BinaryOp::Div, ..));
        list_exponentials(operand, passes || (is_rounded && is_dividend), found);
    }
}

impl Graph {
    /// Gives each `exp(x - top)` to the hardware's instruction, and applies each total of those as its reciprocal,
    /// where all that needs them is summed or rounded to 16 bits. So too with any `exp` of a product's outcome that is
    /// only a factor of what is rounded to 16 bits, as the weights are in the gradient of attention.
    pub fn coarsen_exponentials(&mut self) {
        let terms = self.live().into_iter().map(|id| self.node(id)).filter(|node| node.op != ReduceOp::Sum);
        let fine = terms.map(|node| &node.term).chain(self.stores.iter().map(|store| &store.value));
        let fine: Vec<Value> = fine.filter(|value| !is_coarse(value)).flat_map(Value::nodes).cloned().collect();
        let before = self.clone();
        let is_total = |value: &Value| {
            let is_sum = |id| before.node(id).online.is_some() || before.is_shifted(&before.node(id).term);
            value.locals().into_iter().any(|id| is_sum(id) && before.factors(before.node(id)).is_none())
        };
        fn coarse(value: &Value, rule: &dyn Fn(&Value) -> Option<Value>) -> Value {
            rule(value).unwrap_or_else(|| value.clone()).map_operands(|operand| coarse(operand, rule))
        }
        let mut uses = Vec::new();
        before.values().for_each(|value| list_exponentials(value, false, &mut uses));
        // The last place of a sum depends on the schedule anyway, so its scale may be applied as a reciprocal.
        let is_rounded_weight = |value: &Value| {
            uses.iter().filter(|(own, _)| *own == value).map(|(_, is_rounded)| *is_rounded).min() == Some(true)
                && value.locals().into_iter().any(|id| before.factors(before.node(id)).is_some())
        };
        let rule = |value: &Value| match value {
            _ if value.element() != Element::F32 || fine.contains(value) => None,
            Value::Unary(UnaryOp::Exp, a) if before.is_shifted(value) => {
                Some((**a).clone().binary(BinaryOp::Mul, float(Element::F32, LOG2_E)).unary(UnaryOp::Exp2))
            }
            Value::Unary(UnaryOp::Exp, a) if is_rounded_weight(value) => {
                Some(before.with_reciprocals(a).binary(BinaryOp::Mul, float(Element::F32, LOG2_E)).unary(UnaryOp::Exp2))
            }
            Value::Binary(BinaryOp::Div, a, b) if is_total(b) && !before.span(b).covers(before.span(a)) => {
                Some((**a).clone().binary(BinaryOp::Mul, reciprocal(b)))
            }
            _ => None,
        };
        self.rewrite(|value| Some(coarse(value, &rule)));
    }
}
