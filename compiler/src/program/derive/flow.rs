//! A gradient on its way back through an expression, and what it adds to that of a tensor that is read there.

use super::draft::{Draft, Indices, StepKind, renamed, uncast};
use super::mask::Mask;
use super::product::{Product, only_if};
use super::solve::System;
use super::zeros::Outside;
use crate::expression::{Access, IndexId, ReduceOp, Subscript, UnaryOp, Value};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use std::collections::HashMap;

/// The gradient of a part of a statement, at each value of the indices in scope there.
#[derive(Clone)]
pub struct Flow {
    /// It may be complex where the part is real. Its real part is then meant.
    pub product: Product,
    pub mask: Mask,
    pub scope: Indices,
    pub shortcut: Option<Shortcut>,
}

/// A sum over `indices` that is known without taking it.
///
/// If `Y = sum[j](P * V)`, then `sum[j](dP * P)` is `dY * Y`. That is the gradient's share of a total that divides `P`,
/// so a softmax before a product needs no further pass over its weights.
#[derive(Clone)]
pub struct Shortcut {
    pub indices: Indices,
    pub total: Product,
    /// Whether it is the sum of the gradient times the part, and not of the gradient alone.
    pub is_weighted: bool,
}

/// One term of a tensor's gradient, over that tensor's own indices.
pub struct Share {
    pub product: Product,
    pub mask: Mask,
    /// Outside this, the product is 0 already.
    pub support: Mask,
    pub shortcut: Option<Shortcut>,
}

impl Flow {
    /// This flow with another product, and no shortcut.
    pub fn with(&self, change: impl FnOnce(Product) -> Product) -> Flow {
        Flow {
            product: change(self.product.clone()),
            mask: self.mask.clone(),
            scope: self.scope.clone(),
            shortcut: None,
        }
    }

    pub fn masked(self, change: impl FnOnce(Mask) -> Mask) -> Flow {
        Flow { mask: change(self.mask), ..self }
    }

    /// Its shortcut, if that `is_weighted`.
    pub fn shortcut(&self, is_weighted: bool) -> Option<Shortcut> {
        self.shortcut.clone().filter(|shortcut| shortcut.is_weighted == is_weighted)
    }

    /// The flow into `part` with the sum of `shortcut` taken, if `part` is constant along that.
    pub fn by_shortcut(&self, shortcut: Option<Shortcut>, part: &Value) -> Option<Flow> {
        let Shortcut { indices, total, .. } = shortcut.filter(|it| part.free_indices().is_disjoint(&it.indices))?;
        let (mask, scope) = (self.mask.clone().split(&indices).0, &self.scope - &indices);
        Some(Flow { product: total, mask, scope, shortcut: None })
    }
}

impl Share {
    pub fn value(&self) -> Value {
        only_if(self.product.with_cheap_divisions().value(), self.mask.all())
    }
}

pub fn real_part(product: Product) -> Product {
    if product.element.kind() == Kind::Complex { Product::of(&product.value().unary(UnaryOp::Real)) } else { product }
}

/// The sum of `product` over `summed`, of the terms that `mask` takes.
fn sum(draft: &Draft, product: Product, mask: &Mask, summed: &Indices) -> Product {
    if summed.is_empty() {
        return product;
    }
    // A factor that no taken term has may be a NaN, and must then stay inside.
    let is_outer = |part: &Value| {
        if mask.is_empty() { part.free_indices().is_disjoint(summed) } else { part.indices().is_empty() }
    };
    let (outer, inner) = product.split(is_outer);
    let term = Value::all_of(mask.all())
        .into_iter()
        .fold(inner.with_cheap_divisions().value(), |it, all| it.taken_if(all, ReduceOp::Sum));
    let (used, unused): (Vec<_>, Vec<_>) = summed.iter().partition(|index| term.free_indices().contains(index));
    let length = |index: IndexId| Value::Integer(Element::I64, Subscript::Fixed(draft.indices[index].extent.clone()));
    let outer = unused.into_iter().fold(outer, |outer, index| outer.times(&length(index).cast(inner.element.real())));
    outer.times(&if used.is_empty() { term } else { Value::Reduce(ReduceOp::Sum, used, term.into()) })
}

impl Draft<'_> {
    /// Where some value of `summed` is within `mask`.
    fn support_of(&mut self, name: &str, mask: &Mask, summed: &Indices) -> Mask {
        let light = (!mask.light.is_empty()).then(|| self.support(name, mask.all().collect(), summed));
        Mask {
            firm: Vec::from_iter(self.support(name, mask.firm.clone(), summed)),
            light: Vec::from_iter(light.flatten()),
        }
    }

    /// `product` and `mask`, without the conditions on whole rows that one of two factors already has as zeros.
    ///
    /// The other gets those too. With the condition in the sum, a kernel would copy both to mask them.
    fn with_masked_rows(&self, mut product: Product, mut mask: Mask) -> (Product, Mask) {
        let varying = product.factors.iter().positions(|factor| !factor.indices().is_empty()).collect_vec();
        let ([first, second], true) = (&varying[..], product.divisors.iter().all(|it| it.indices().is_empty())) else {
            return (product, mask);
        };
        for (zeros, other) in [(*first, *second), (*second, *first)] {
            let (known, factor) = (self.conditions_of(&product.factors[zeros], Outside::Zero), &product.factors[other]);
            let compares_index =
                |node: &&Value| matches!(node, Value::Integer(_, it) if it.indices().iter().any(|&own| it.walks(own)));
            // A condition that compares an index is a range, which spares the sum its terms.
            let is_of_rows = |condition: &mut Value| {
                known.contains(condition)
                    && !condition.nodes().iter().any(compares_index)
                    && condition.free_indices().is_subset(&factor.free_indices())
            };
            product.factors[other] = only_if(factor.clone(), mask.firm.extract_if(.., is_of_rows).collect_vec());
        }
        (product, mask)
    }

    /// `flow` without the indices of `summed` that its conditions equate with something, as a scatter's do.
    fn solved(&mut self, flow: Flow, summed: &Indices) -> Flow {
        let mut system = System::solve(self, summed.iter().copied().collect(), Vec::new());
        let firm = flow.mask.firm.iter().filter(|condition| !system.solve_condition(condition)).cloned().collect();
        if system.unknown.len() == summed.len() {
            return flow;
        }
        let mask = Mask { firm, ..flow.mask }.map(|it| system.value(it));
        let mask = system.ranges.iter().map(|(_, condition)| condition).fold(mask, Mask::and_firm);
        let scope = (&flow.scope - summed).into_iter().chain(system.unknown.iter().copied()).collect();
        Flow { product: flow.product.map(|it| system.value(it)), mask, scope, shortcut: None }
    }

    /// What `flow` into `read` adds to the gradient of its tensor at the indices `left`.
    pub fn share(&mut self, read: &Access, left: &[IndexId], flow: Flow) -> Share {
        let flow = self.summed_first(read, flow);
        let twins: HashMap<_, _> = flow.scope.iter().map(|&index| (index, self.twin(index))).collect();
        let twin = |index| twins.get(&index).copied().unwrap_or(index);
        let (product, mask) = (flow.product.map(|it| renamed(it, &twin)), flow.mask.map(|it| renamed(it, &twin)));
        let read = read.substitute(&|index| Subscript::Index(twin(index)));
        let equations = read.subscripts.iter().zip(left).map(|(own, &index)| [own.clone(), Subscript::Index(index)]);
        let mut system = System::solve(self, twins.values().copied().sorted().collect(), equations.collect());
        let firm = mask.firm.iter().filter(|condition| !system.solve_condition(condition)).cloned().collect();
        let summed: Indices = system.unknown.iter().copied().collect();

        let mut mask = Mask { firm, ..mask }.map(|it| system.value(it));
        let is_summed = |condition: &Value| !condition.free_indices().is_disjoint(&summed);
        // Outside its tensor a read gives 0, so a product of reads needs no condition for that.
        let is_plain = |part: &Value| part.indices().is_empty() || matches!(uncast(part), Value::Read(_));
        let is_plain =
            product.factors.iter().all(is_plain) && product.divisors.iter().all(|it| it.indices().is_empty());
        let is_read_at = |index: IndexId| {
            product.factors.iter().flat_map(Value::reads).any(|it| it.subscripts.contains(&Subscript::Index(index)))
        };
        let (padded, ranges): (Vec<_>, Vec<_>) = (system.ranges.iter())
            .partition(|(index, it)| is_plain && is_read_at(*index) && is_summed(it) && it.lookups().is_empty());
        for condition in system.conditions.iter().chain(ranges.iter().map(|(_, condition)| condition)) {
            // The holes between windows are too rare a hiding place to slow every convolution.
            let is_light = is_summed(condition) && condition.lookups().is_empty();
            mask = if is_light { mask.and_light(condition) } else { mask.and_firm(condition) };
        }
        let padded = Mask { firm: Vec::new(), light: padded.into_iter().map(|(_, it)| it.clone()).collect() };
        let product = product.map(|it| system.value(it));
        let shortcut = flow.shortcut.filter(|_| read.plain_indices().is_some_and(|all| all.iter().all_unique()));
        let shortcut = shortcut.and_then(|Shortcut { indices, total, is_weighted }| {
            let own = |&index: &IndexId| match system.place(twin(index)) {
                Subscript::Index(own) if left.contains(&own) => Some(own),
                _ => None,
            };
            let (indices, total): (Indices, _) =
                (indices.iter().map(own).collect::<Option<_>>()?, total.map(|it| system.value(&renamed(it, &twin))));
            // A scatter's total goes by places that its terms pick, so it is no sum over them.
            let is_constant = total.parts().all(|part| part.free_indices().is_disjoint(&indices));
            is_constant.then_some(Shortcut { indices, total, is_weighted })
        });

        let (mask, inner) = self.pruned(mask).split(&summed);
        let shortcut = shortcut
            .map(|it| Shortcut { total: sum(self, it.total, &inner.clone().split(&it.indices).0, &summed), ..it });
        let (product, taken) = self.with_masked_rows(product, inner.clone());
        let product = sum(self, product, &taken, &summed);
        let product = if read.tensor.element.kind() == Kind::Complex { product } else { real_part(product) };
        let support = self.support_of(&read.tensor.name, &inner.and(&padded), &summed);
        Share { product, mask, support, shortcut }
    }

    /// `flow`, summed over the indices that `read` lacks, if that comes before a gather or a scatter.
    ///
    /// The product for `K[h / group]` is then a plain one for each `h`. A window would make the outcome much larger.
    fn summed_first(&mut self, read: &Access, flow: Flow) -> Flow {
        let (scope, summed): (Indices, Indices) = flow.scope.iter().partition(|&&index| read.uses(index));
        let is_window = |subscript: &Subscript| scope.iter().filter(|&&index| subscript.walks(index)).count() > 1;
        if summed.is_empty() || read.plain_indices().is_some() || read.subscripts.iter().any(is_window) {
            return flow;
        }
        let flow = self.solved(flow, &summed);
        let summed = &flow.scope - &scope;
        if summed.is_empty() {
            return flow;
        }
        let ((mask, inner), name) = (flow.mask.split(&summed), &read.tensor.name);
        let (outer, total) = sum(self, flow.product, &inner, &summed).split(|part| part.indices().is_empty());
        let (total, order) = (total.value(), read.subscripts.iter().flat_map(Subscript::indices).unique());
        let left = order.filter(|index| total.free_indices().contains(index)).collect();
        let total = self.define(format!("d{name}_read"), left, total, StepKind::Whole);
        // Nothing lies behind an input.
        let support = self.step_of(read.tensor.storage).is_some().then(|| self.support_of(name, &inner, &summed));
        Flow { product: outer.times(&total), mask: mask.and(&support.unwrap_or_default()), scope, shortcut: None }
    }
}
