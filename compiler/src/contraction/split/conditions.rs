//! Puts each part of a reduction's condition where it saves the most work.

use super::{Indices, Splitter, reduce};
use crate::expression::{BinaryOp, ReduceOp, Subscript, Value};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Kind, Number};

/// An index with fewer values than this is not worth a temporary.
const FEW: i64 = 8;

/// `term` of the reduction `op`, taken where all of `parts` hold.
pub fn taken_if<'a>(term: Value, parts: impl IntoIterator<Item = &'a Value>, op: ReduceOp) -> Value {
    Value::all_of(parts.into_iter().cloned()).into_iter().fold(term, |term, all| term.taken_if(all, op))
}

/// `value` without the casts that keep every value of an integer.
fn unwidened(value: &Value) -> &Value {
    match value {
        Value::Cast(to, inner) if inner.element().kind() == Kind::Integer && to.holds(inner.element()) => {
            unwidened(inner)
        }
        _ => value,
    }
}

/// Whether a sort can find `key` by itself: it only adds up indices and the elements of inputs.
fn is_sortable(key: &Value) -> bool {
    key.nodes().into_iter().all(|node| match node {
        _ if node.element().kind() != Kind::Integer => false,
        Value::Read(read) => !matches!(read.tensor.storage, Storage::Workspace(_)),
        Value::Binary(op, ..) => matches!(op, BinaryOp::Add | BinaryOp::Sub),
        Value::Cast(to, inner) => to.holds(inner.element()),
        _ => node.operands().is_empty(),
    })
}

impl Splitter<'_> {
    /// `op[reduced](term)` with its reductions flat, if the condition of `term` does better in another form.
    pub(super) fn with_better_condition(&mut self, op: ReduceOp, reduced: &Indices, term: &Value) -> Option<Value> {
        let (condition, product) = term.as_taken()?;
        let parts = condition.conjuncts();
        let keyed =
            parts.iter().enumerate().find_map(|(place, part)| Some((place, self.with_stored_key(part, reduced)?)));
        if let Some((place, keyed)) = keyed {
            let parts = parts.iter().enumerate().map(|(own, part)| if own == place { &keyed } else { *part });
            return Some(self.flatten(&reduce(op, reduced.clone(), taken_if(product.clone(), parts, op))));
        }
        if op != ReduceOp::Sum {
            return None;
        }
        // Whether a token has an expert at all is asked once, so that the rows of each expert stay alike.
        let is_picked = |part: &&Value| {
            let picks = |tensor| product.lookups().iter().any(|lookup| lookup.tensor.storage == tensor);
            part.free_indices().is_disjoint(reduced) && part.accesses().iter().any(|it| picks(it.tensor.storage))
        };
        let (outer, inner): (Vec<_>, Vec<_>) = parts.into_iter().partition(is_picked);
        let Some(outer) = Value::all_of(outer.into_iter().cloned()) else {
            return self.aggregated_first(reduced, condition, product);
        };
        let sum = self.flatten(&reduce(op, reduced.clone(), taken_if(product.clone(), inner, op)));
        Some(Value::Select(self.flatten(&outer).into(), sum.into(), Value::zero(term.element()).into()))
    }

    /// `part` with its key as a lookup, if it equates an index of the result with an integer that is computed.
    fn with_stored_key(&mut self, part: &Value, reduced: &Indices) -> Option<Value> {
        let Value::Binary(BinaryOp::Equal, a, b) = part else { return None };
        let (key, target) = [(a, b), (b, a)].into_iter().find_map(|(key, target)| {
            let (key, span) = (unwidened(key), key.free_indices());
            let &Value::Integer(_, Subscript::Index(index)) = unwidened(target) else { return None };
            let is_scatter = !reduced.contains(&index) && !span.contains(&index) && !span.is_disjoint(reduced);
            let is_computed = key.element().kind() == Kind::Integer && !key.reads().is_empty() && !is_sortable(key);
            (is_scatter && is_computed && self.extents[index] >= FEW && key.locals().is_empty()).then_some((key, index))
        })?;
        let stored = match key {
            Value::Read(_) => key.clone(),
            _ => {
                let flat = self.flatten(key);
                self.store(flat, key.element())
            }
        };
        let Value::Read(read) = stored else { unreachable!("a temporary is read in its own type") };
        let [key, target] =
            [Subscript::Lookup(read.into()), Subscript::Index(target)].map(|it| Value::Integer(Element::I64, it));
        Some(key.binary(BinaryOp::Equal, target))
    }

    /// The sum with the terms of a scatter added up before they meet a matrix that they share, as in a graph's layer.
    fn aggregated_first(&mut self, reduced: &Indices, condition: &Value, product: &Value) -> Option<Value> {
        let (span, sum) = (condition.free_indices(), ReduceOp::Sum);
        let (scattered, is_equation) =
            (&span & reduced, |part: &&Value| matches!(part, Value::Binary(BinaryOp::Equal, ..)));
        let (shared, own): (Vec<_>, Vec<_>) =
            product.factors().into_iter().cloned().partition(|it| it.free_indices().is_disjoint(&scattered));
        let [shared, own] = [shared, own].map(|factors| factors.into_iter().reduce(|a, b| a.binary(BinaryOp::Mul, b)));
        let (shared, own) =
            shared.zip(own).filter(|_| scattered != *reduced && condition.conjuncts().iter().any(is_equation))?;
        let columns = &(&shared.free_indices() - reduced) - &(&span | &own.free_indices());
        if self.volume(&columns) < FEW as f64 || product.element().kind() != Kind::Float {
            return None;
        }
        let always = Value::Const(Element::Bool, Number::Integer(1));
        let [total, any] = [(sum, own), (ReduceOp::Any, always)].map(|(op, term)| {
            let (element, flat) =
                (term.element(), self.flatten(&reduce(op, scattered.clone(), term.taken_if(condition.clone(), op))));
            self.store(flat, element)
        });
        let outcome = self.flatten(&reduce(sum, reduced - &scattered, total.binary(BinaryOp::Mul, shared)));
        // With no term, a NaN in the matrix has no effect.
        Some(Value::Select(any.into(), outcome.into(), Value::zero(product.element()).into()))
    }
}
