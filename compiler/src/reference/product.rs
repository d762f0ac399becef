//! The steps for a sum of products, which sum out one index at a time so that many factors cost no more than they must.
//!
//! That order is not the source's, so its steps work in the range of `f64`, and only the whole can overflow.

use super::masks::either;
use super::node::{Loss, Node};
use super::plan::{Indices, Plan, cast, known};
use super::step::{Sum, Work};
use super::term::{Allowed, Term, all_vary, leaves, times};
use crate::expression::{BinaryOp, IndexId, Precision, Subscript, Value};
use einsmith_runtime::{Element, Kind};
use std::collections::BTreeMap;

struct Factor {
    node: Node,
    indices: Indices,
    /// The condition on indices that makes it exactly 0.
    mask: Option<Value>,
}

/// A sum of products, part of the way to its value.
struct Network {
    factors: Vec<Factor>,
    /// The indices that are still to be summed.
    reduced: Indices,
    element: Element,
    /// The most terms that any one factor brings to the sum.
    longest: f64,
    /// As in [`Sum`], for the last step.
    range: Element,
    short_length: Option<f64>,
    is_rescaled: bool,
}

impl Plan<'_> {
    /// The `sum` or the `any` of `term`.
    pub fn sum(&mut self, reduced: &Indices, term: &Value) -> Node {
        let element = term.element();
        let Some(Term { varying, constant }) = Term::of(self, reduced, term) else { return known(0, element) };
        let leaves: Vec<_> = varying.iter().flat_map(|factor| leaves(factor, reduced)).collect();
        let is_float8 = |it: Element| it.kind() == Kind::Float && it.bits() == 8 && it.has_zero();
        let is_packed = |leaf: &&&Value| match leaf {
            Value::Cast(_, inner) => inner.element().is_packed(),
            _ => leaf.element().is_packed(),
        };
        let float8s = leaves.iter().filter(|leaf| is_float8(leaf.element())).count();
        let longest_short = if self.program.precision.fast { f64::INFINITY } else { Precision::SHORT_SUM.into() };
        let short_length =
            (float8s > 0 && float8s + leaves.iter().filter(is_packed).count() > 1).then_some(longest_short);
        let is_reordered = !term.is_spanned_by_a_read();
        let allowed = Allowed::of(self.program, element, &leaves, reduced);

        let (mut factors, mut left, mut longest) = (Vec::new(), reduced.clone(), 1.0);
        for (place, &value) in varying.iter().enumerate() {
            let mut indices = value.free_indices();
            longest = self.volume(indices.intersection(reduced)).max(longest);
            let others = varying.iter().enumerate().filter(|(other, _)| *other != place);
            let own = others.fold(&indices & reduced, |own, (_, other)| &own - &other.free_indices());
            let node = match value {
                // Term by term, a chain of matrices in brackets would cost the product of all its extents.
                Value::Bracket(inner) if !inner.is_spanned_by_a_read() && all_vary(inner, &own) => {
                    (indices, left) = (&indices - &own, &left - &own);
                    self.sum(&own, inner)
                }
                _ => self.node(value),
            };
            let may_move = is_reordered && matches!(value, Value::Binary(BinaryOp::Mul | BinaryOp::Div, ..));
            let is_scale = varying.len() > 2 && reduced.iter().any(|&index| has_runs(value, index));
            let orders = [may_move.then_some(Loss::Reordered), is_scale.then_some(Loss::Scale)];
            let losses = allowed.losses(value, reduced).into_iter().chain(orders.into_iter().flatten());
            let node = losses.fold(cast(node, value.element(), element), |node, loss| Node::Loss(loss, node.into()));
            let mask = self.written.masks.hiding(value).filter(|mask| mask.indices().is_subset(&indices));
            factors.push(Factor { node, indices, mask });
        }
        let range = if constant.is_empty() { element } else { widest(element) };
        let is_rescaled = self.written.running.is_weight(term);
        let sum =
            Network { factors, reduced: left, element, range, longest, short_length, is_rescaled }.eliminate(self);
        let has_bf16 = leaves.len() > 1 && leaves.iter().any(|leaf| leaf.element() == Element::BF16);
        let sum = if has_bf16 { Node::Loss(Loss::FlushedTerms(self.volume(reduced)), sum.into()) } else { sum };
        constant.into_iter().fold(sum, |sum, (op, factor)| Node::Binary(op, element, [sum, factor].into()))
    }
}

/// Whether `factor` stays the same for several places along `index`, since its reads lack that or divide it.
fn has_runs(factor: &Value, index: IndexId) -> bool {
    let is_coarse = |subscript: &Subscript| !subscript.uses(index) || matches!(subscript, Subscript::Div(..));
    factor.reads().iter().all(|read| read.subscripts.iter().all(is_coarse))
}

/// The type of the same kind with the range that the reference itself has.
fn widest(element: Element) -> Element {
    match element.kind() {
        Kind::Float => Element::F64,
        Kind::Complex => Element::C128,
        Kind::Bool | Kind::Integer => element,
    }
}

impl Network {
    fn eliminate(mut self, plan: &mut Plan) -> Node {
        while let Some((places, over)) = self.next_step(plan) {
            let [a, b] = self.take(&places);
            self.reduced.retain(|index| !over.contains(index));
            let product = match over.is_empty() {
                false => self.sum(plan, [a, b], &over, widest(self.element)),
                true => Factor {
                    indices: &a.indices | &b.indices,
                    node: Node::Binary(times(self.element), widest(self.element), [a.node, b.node].into()),
                    mask: either(a.mask, b.mask),
                },
            };
            self.factors.push(product);
        }
        let rest = self.take(&Vec::from_iter(0..self.factors.len()));
        self.sum(plan, rest, &self.reduced, self.range).node
    }

    /// One or two factors of the index whose sum leaves the smallest table, and the indices that only they have.
    fn next_step(&self, plan: &Plan) -> Option<(Vec<usize>, Indices)> {
        let mut holders: BTreeMap<IndexId, Vec<usize>> = BTreeMap::new();
        for (place, factor) in self.factors.iter().enumerate() {
            factor.indices.intersection(&self.reduced).for_each(|&index| holders.entry(index).or_default().push(place));
        }
        let finished_and_kept = |places: &[usize]| -> (Indices, Indices) {
            let indices: Indices = places.iter().flat_map(|&place| &self.factors[place].indices).copied().collect();
            let is_here = |place: &usize| places.binary_search(place).is_ok();
            indices.into_iter().partition(|index| holders.get(index).is_some_and(|all| all.iter().all(is_here)))
        };
        let sizes = holders.values().map(|places| (plan.volume(&finished_and_kept(places).1), places));
        let mut places = sizes.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(vec![0, 1], |(_, places)| places.clone());
        if self.factors.len() <= places.len().min(2) {
            return None;
        }
        places
            .sort_by(|&a, &b| plan.volume(&self.factors[a].indices).total_cmp(&plan.volume(&self.factors[b].indices)));
        places.truncate(2);
        places.sort();
        let (finished, _) = finished_and_kept(&places);
        Some((places, finished))
    }

    /// Removes the factors at `places`, which ascend, and makes them up to two with ones.
    fn take(&mut self, places: &[usize]) -> [Factor; 2] {
        let one = || Factor { node: known(1, self.element), indices: Indices::new(), mask: None };
        let mut taken = places.iter().rev().map(|&place| self.factors.remove(place));
        let (second, first) = (taken.next(), taken.next());
        [first.unwrap_or_else(one), second.unwrap_or_else(one)]
    }

    fn sum(&self, plan: &mut Plan, [a, b]: [Factor; 2], over: &Indices, range: Element) -> Factor {
        let [both, first, second] =
            [&a.indices & &b.indices, &a.indices - &b.indices, &b.indices - &a.indices].map(|part| &part - over);
        let sum = Sum {
            factors: [a.node, b.node],
            masks: [&a.mask, &b.mask].map(|mask| mask.as_ref().map(|mask| plan.node(mask))),
            is_rescaled: self.is_rescaled,
            is_in_three: plan.program.precision.three && self.element.kind() == Kind::Complex,
            own_indices: [first.len(), second.len()],
            element: self.element,
            length: self.longest.max(plan.volume(over)),
            short_length: self.short_length,
            range,
        };
        let kept: Vec<IndexId> = both.into_iter().chain(first).chain(second).collect();
        let [first, second] = [a.mask, b.mask].map(|mask| mask.filter(|mask| mask.indices().is_disjoint(over)));
        let (indices, mask) = (kept.iter().copied().collect(), either(first, second));
        Factor { indices, mask, node: plan.table(kept, over, Work::Sum(sum.into())) }
    }
}
