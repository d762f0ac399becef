//! Where a NaN may spread from a term that a condition leaves out.

use super::node::{Loss, Node};
use super::plan::{Indices, Plan, known};
use super::step::Work;
use super::term::leaves;
use crate::expression::{BinaryOp, ReduceOp, UnaryOp, Value};
use einsmith_runtime::{Element, Kind};

impl Plan<'_> {
    /// `sum`, which may be anything if a term of a matrix product that is not taken has a factor that is not finite,
    /// and the condition leaves that factor to other rows. A matrix instruction multiplies it by 0.
    pub fn unless_spread(&mut self, whole: &Value, reduced: &Indices, term: &Value, mut sum: Node) -> Node {
        let Some((condition, product)) = term.as_taken().filter(|_| term.element().kind() >= Kind::Float) else {
            return sum;
        };
        let factors = leaves(product, reduced);
        for factor in factors.iter().filter(|factor| !product.free_indices().is_subset(&factor.free_indices())) {
            let rows = &(&product.free_indices() - &factor.free_indices()) - reduced;
            let (tying, others): (Vec<_>, Vec<_>) =
                condition.conjuncts().into_iter().partition(|part| !part.free_indices().is_disjoint(&rows));
            let (Some(tying), element) = (Value::all_of(tying.into_iter().cloned()), term.element()) else { continue };
            let product = Node::Binary(BinaryOp::Mul, element, [self.node(factor), known(0, element)].into());
            let is_not_finite = Node::Binary(BinaryOp::NotEqual, element, [product, known(0, element)].into());
            let is_left = Value::all_of(others.into_iter().cloned().chain([tying.unary(UnaryOp::Not)]));
            let spreads = is_left.iter().fold(is_not_finite, |all, part| {
                Node::Binary(BinaryOp::And, Element::Bool, [all, self.node(part)].into())
            });
            let kept = whole.free_indices().into_iter().collect();
            let spreads = self.table(kept, reduced, Work::Fold(ReduceOp::Any, Element::Bool, spreads));
            sum = Node::Select([spreads, Node::Loss(Loss::Unspecified, known(0, element).into()), sum].into());
        }
        sum
    }
}
