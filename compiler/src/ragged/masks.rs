//! The conditions that bound no index. In a matrix product they move from the terms to the operands.

use super::draft::{Draft, Indices};
use crate::contraction::Reduction;
use crate::expression::{BinaryOp, Value};
use einsmith_runtime::Element;
use itertools::Itertools;

/// `operand`, and 0 where `condition` fails. The choice lies inside its casts, so that the operand stays narrow.
fn masked(operand: &Value, condition: &Value) -> Value {
    let can_be_masked = |element: Element| element.has_zero() && !element.is_packed();
    match operand {
        Value::Cast(to, inner) if inner.element().kind() == to.kind() && can_be_masked(inner.element()) => {
            Value::Cast(*to, masked(inner, condition).into())
        }
        _ => Value::Select(condition.clone().into(), operand.clone().into(), Value::zero(operand.element()).into()),
    }
}

impl Draft {
    /// Makes every `if` that is left a `select`. `were_products` says which reductions were matrix products before
    /// their rows were put into groups or heads.
    pub fn mask_operands(&mut self, were_products: &[bool]) {
        for (position, &was_product) in were_products.iter().enumerate() {
            let reduction = self.reductions[position].clone();
            for (condition, _) in
                super::idle::conditions(&reduction).iter().filter(|it| it.1 == super::idle::Idling::Takes)
            {
                let is_on_indices = self.is_chain && condition.accesses().is_empty();
                let text = self.print(|printer| printer.expression(condition));
                self.note(
                    "mask",
                    format!("{text}{}", if is_on_indices { ", and tiles outside it are left out" } else { "" }),
                );
            }
            if let Some(term) = self.with_masked_operands(&reduction, was_product) {
                self.reductions[position].term = term;
            }
        }
        fn unmarked(value: &Value) -> Value {
            match value.map_operands(unmarked) {
                Value::Select(marked, a, b) if let Value::Bracket(condition) = *marked.clone() => {
                    Value::Select(condition, a, b)
                }
                other => other,
            }
        }
        self.map_values(&unmarked);
    }

    /// The term of a matrix product with its condition on the operands, unless that ties rows to columns.
    ///
    /// Each operand gets the conditions that have none of the other's own indices. So an element that no taken term
    /// reads is 0, and one that some rows read meets a 0 in the others. That rests on a condition which says whether
    /// any row reads it, and splitting adds one only to what `was_product` then.
    fn with_masked_operands(&self, reduction: &Reduction, was_product: bool) -> Option<Value> {
        let (condition, term) =
            reduction.term.as_taken().filter(|(_, term)| !matches!(term, Value::Let(..) | Value::Select(..)))?;
        let sides = self.sides(reduction)?;
        let parts = condition.conjuncts().into_iter().map(|part| (part, self.span(part))).collect_vec();
        let is_on = |span: &Indices, side: usize| span.is_disjoint(&sides.own[1 - side]);
        let ties = |side: usize| parts.iter().any(|(_, span)| !is_on(span, 1 - side));
        if [0, 1].into_iter().filter(|&side| ties(side)).count() > usize::from(was_product) {
            return None;
        }
        let [a, b] = [0, 1].map(|side| {
            let operand = sides.factors[side].iter().copied().cloned().reduce(|a, b| a.binary(BinaryOp::Mul, b));
            let own = parts.iter().filter(|(_, span)| is_on(span, side)).map(|(part, _)| (*part).clone());
            Value::all_of(own)
                .into_iter()
                .fold(operand.expect("a side has a factor"), |operand, own| masked(&operand, &own))
        });
        let is_in_order = sides.factors[0].contains(&term.factors()[0]);
        Some(if is_in_order { a.binary(BinaryOp::Mul, b) } else { b.binary(BinaryOp::Mul, a) })
    }
}
