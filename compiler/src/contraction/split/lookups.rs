//! Reductions with lookups or a condition, in the forms from which `ragged` can make ranges and matrix products.

use super::conditions::taken_if;
use super::{Indices, Splitter, reduce};
use crate::expression::{BinaryOp, IndexId, ReduceOp, Subscript, UnaryOp, Value};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, Kind, Number};
use itertools::Itertools;

/// A matrix of fewer elements is not worth a temporary between two sums, nor a shorter range.
const SMALLEST_MATRIX: f64 = 1024.0;
const SHORTEST_RANGE: i64 = 32;

/// Whether `condition` compares sums of indices and numbers, in which each index is added or subtracted once.
fn is_plain_inequality(condition: &Value) -> bool {
    let is_plain = |node: &&Value| match node {
        Value::Integer(_, subscript) => matches!(subscript, Subscript::Index(_) | Subscript::Fixed(_)),
        Value::Binary(op, ..) => matches!(op, BinaryOp::Add | BinaryOp::Sub),
        Value::Cast(to, inner) => to.holds(inner.element()),
        _ => matches!(
            node,
            Value::Const(_, Number::Integer(_)) | Value::Scalar(Element::I32, _) | Value::Unary(UnaryOp::Neg, _)
        ),
    };
    let Value::Binary(BinaryOp::Less | BinaryOp::LessEqual, a, b) = condition else { return false };
    let a = if let Value::Unary(UnaryOp::Abs, inner) = &**a { inner } else { a };
    let is_wide = |node: &&Value| node.element() == Element::I64 || node.operands().is_empty();
    [a, b].iter().all(|side| side.nodes().iter().all(|node| is_plain(node) && is_wide(node)))
        && condition.subscripts().flat_map(Subscript::indices).all_unique()
}

/// How much the sides of a plain inequality move apart when every index grows by 1.
fn slope(value: &Value) -> i32 {
    match value {
        Value::Integer(_, Subscript::Index(_)) => 1,
        Value::Unary(UnaryOp::Neg, inner) => -slope(inner),
        Value::Binary(BinaryOp::Sub | BinaryOp::Less | BinaryOp::LessEqual, a, b) => slope(a) - slope(b),
        _ => value.operands().into_iter().map(slope).sum(),
    }
}

/// Whether `condition` says that two indices lie in the same segment.
fn shares_a_segment(condition: &Value) -> bool {
    let ends = |side: &Value| match side {
        Value::Integer(_, Subscript::Segment(ends, place)) if matches!(**place, Subscript::Index(_)) => {
            Some(ends.clone())
        }
        _ => None,
    };
    matches!(condition, Value::Binary(BinaryOp::Equal, a, b) if ends(a).is_some() && ends(a) == ends(b))
}

/// `product` with the checks of its lookups along `reduced` moved to a factor where they cost less, if there is one: a
/// `let`, which is computed anyway, or else a factor with fewer indices. The others are then plain reads.
fn with_nans_in_one_factor(product: &Value, reduced: &Indices, is_of_matrices: bool) -> Option<Value> {
    let is_let =
        |factor: &Value| factor.reads().iter().any(|read| matches!(read.tensor.storage, Storage::Workspace(_)));
    let factors = product.factors().into_iter().filter(|factor| factor.element().kind() == Kind::Float);
    let mut cheap = factors.filter(|factor| {
        factor.lookups().is_empty()
            && (is_let(factor) || !(is_of_matrices || factor.free_indices() == product.free_indices()))
    });
    cheap.find_map(|carrier| {
        let (span, mut checks) = (carrier.free_indices(), Vec::new());
        let fits = |check: &Value| check.free_indices().is_subset(&span) && !check.free_indices().is_disjoint(reduced);
        let (plain, mut once) = (product.without_nans(&fits, &mut checks), true);
        let spoilt = spoilt(carrier, &Value::all_of(checks)?, carrier.element());
        Some(plain.rewrite(&mut |node| (node == carrier && std::mem::take(&mut once)).then(|| spoilt.clone())))
    })
}

/// `factor`, and NaN unless `holds`. It is multiplied by that in the type `wide`, before it is narrowed to an operand.
fn spoilt(factor: &Value, holds: &Value, wide: Element) -> Value {
    match factor {
        Value::Cast(to, inner) if inner.element().kind() == Kind::Float && inner.element().bytes() > 1 => {
            Value::Cast(*to, spoilt(inner, holds, wide).into())
        }
        _ => {
            let own = if factor.element().bytes() >= 4 { factor.element() } else { wide };
            let [nan, one] = [f64::NAN, 1.0].map(|number| Value::Const(own, number.into()).into());
            let sign = Value::Select(holds.clone().unary(UnaryOp::Not).into(), nan, one);
            factor.clone().cast(own).binary(BinaryOp::Mul, sign).cast(factor.element())
        }
    }
}

impl Splitter<'_> {
    /// `op[reduced](term)` with its reductions flat, if it needs another form than the rules of products give it.
    pub(super) fn regrouped(&mut self, op: ReduceOp, reduced: &Indices, term: &Value) -> Option<Value> {
        if let Some(better) = self.with_better_condition(op, reduced, term) {
            return Some(better);
        }
        let (condition, product) = term.as_taken().map_or((None, term), |(condition, term)| (Some(condition), term));
        let outer = self.outer_indices(op, reduced, term);
        if !outer.is_empty() && outer != *reduced {
            // A part that brings an index of its own, as a scatter's does, would multiply the inner sums by that.
            let (inner, span) = (reduced - &outer, product.free_indices());
            let is_outer =
                |part: &&Value| part.free_indices().is_disjoint(&inner) && !part.free_indices().is_subset(&span);
            let (late, early): (Vec<_>, Vec<_>) = condition.into_iter().flat_map(Value::conjuncts).partition(is_outer);
            let inner = self.flatten(&reduce(op, inner, taken_if(product.clone(), early, op)));
            // Each row of the inner sums is stored by itself, so it must be contiguous.
            let axes = inner.free_indices().into_iter().sorted_by_key(|index| !outer.contains(index)).collect();
            let inner = self.store_along(axes, inner, term.element());
            return Some(if late.is_empty() {
                reduce(op, outer, inner)
            } else {
                self.flatten(&reduce(op, outer, taken_if(inner, late, op)))
            });
        }
        let rows = self.rows(reduced, product);
        if let Some(product) = with_nans_in_one_factor(product, reduced, rows.is_some()).filter(|_| op == ReduceOp::Sum)
        {
            let term = taken_if(product, condition, op);
            return Some(self.flatten(&reduce(op, reduced.clone(), term)));
        }
        let rows = rows.filter(|_| op == ReduceOp::Sum)?;
        // A check that stays among the terms would keep their operand from being copied as it is.
        let (mut checks, varies) = (Vec::new(), |check: &Value| !check.free_indices().is_disjoint(reduced));
        let product = product.without_nans(&|check| condition.is_some() || varies(check), &mut checks);
        let read = condition.and_then(|condition| self.read_elements(reduced, &rows, condition));
        if checks.is_empty() && read.is_none() {
            return None;
        }
        let term = self.flatten(&taken_if(product, condition.into_iter().chain(&read), op));
        let sum = self.sum_of_products(op, reduced.clone(), &term);
        let Some(checks) = Value::all_of(checks) else { return Some(sum) };
        let holds = self.flatten(&reduce(ReduceOp::All, reduced.clone(), taken_if(checks, condition, ReduceOp::All)));
        Some(sum.or_nan(self.store(holds, Element::Bool)))
    }

    /// The reduced indices that pick a matrix or a range for the others, and so must be reduced after those.
    fn outer_indices(&self, op: ReduceOp, reduced: &Indices, term: &Value) -> Indices {
        let among = |indices: Vec<IndexId>| indices.into_iter().filter(|it| reduced.contains(it)).collect::<Indices>();
        let (condition, product) = term.as_taken().map_or((None, term), |(condition, term)| (Some(condition), term));
        let ranges = condition.into_iter().flat_map(Value::conjuncts).filter_map(|part| {
            let Value::Binary(BinaryOp::Less | BinaryOp::LessEqual | BinaryOp::Equal, ..) = part else { return None };
            let is_solvable = |subscript: &Subscript, index| match subscript {
                Subscript::Segment(_, place) => place.walks(index),
                _ => subscript.walks(index),
            };
            let is_bounded = |&&index: &&IndexId| {
                part.nodes().iter().any(|node| matches!(node, Value::Integer(_, it) if is_solvable(it, index)))
                    && part.accesses().iter().all(|access| !access.uses(index))
            };
            let bounded = *reduced.iter().rev().filter(is_bounded).max_by_key(|&&index| self.extents[index])?;
            let others = &among(part.indices().into_iter().collect()) - &[bounded].into();
            (self.extents[bounded] >= SHORTEST_RANGE).then_some(others)
        });
        let reads = product.reads().into_iter().filter(|_| op == ReduceOp::Sum && product.factors().len() > 1);
        let matrices = reads.flat_map(|access| {
            let walked: Indices = (0..self.extents.len()).filter(|&index| access.walks(index)).collect();
            let is_matrix =
                !walked.is_subset(reduced) && !walked.is_disjoint(reduced) && self.volume(&walked) >= SMALLEST_MATRIX;
            let picks = move |(key, extent): (&Subscript, &HostExpr)| {
                let rows: Indices = key.indices().into_iter().collect();
                let is_shared = self.volume(&rows) >= 2.0 * extent.evaluate(self.problem, 0).unwrap_or(0) as f64;
                (is_matrix && is_shared && key.looks_up() && rows.is_disjoint(&walked)).then(|| among(key.indices()))
            };
            access.subscripts.iter().zip(&access.tensor.shape).filter_map(picks)
        });
        ranges.chain(matrices).find(|outer| !outer.is_empty() && outer != reduced).unwrap_or_default()
    }

    /// The own indices of each operand, if `product` is that of two matrices.
    fn rows(&self, reduced: &Indices, product: &Value) -> Option<[Indices; 2]> {
        let spans = product.factors().into_iter().map(Value::free_indices).collect_vec();
        let widest = spans.iter().max_by_key(|span| span.len())?;
        let other: Indices = spans.iter().filter(|span| !span.is_subset(widest)).flatten().copied().collect();
        let own = [&other - widest, widest - &other].map(|own| &own - reduced);
        own.iter().all(|own| !own.is_empty()).then_some(own)
    }

    /// Where `condition` ties the rows of one operand to the terms: whether any row takes a term. The other operand
    /// is then masked by that. `None` if a range says as much.
    fn read_elements(&mut self, reduced: &Indices, rows: &[Indices; 2], condition: &Value) -> Option<Value> {
        let tied =
            rows.iter().map(|own| own & &condition.free_indices()).filter(|own| !own.is_empty()).exactly_one().ok()?;
        let tying =
            condition.conjuncts().into_iter().filter(|part| !part.free_indices().is_disjoint(&tied)).collect_vec();
        let is_ranged = |part: &&Value| {
            (is_plain_inequality(part) || shares_a_segment(part)) && (&part.free_indices() & reduced).len() == 1
        };
        // Bounds that move against each other may leave places that no row takes.
        let rises = |part: &&Value| shares_a_segment(part) || slope(part) == 0;
        if tied.len() == 1 && tying.iter().all(is_ranged) && (tying.len() == 1 || tying.iter().all(rises)) {
            return None;
        }
        let any = self.flatten(&reduce(ReduceOp::Any, tied, Value::all_of(tying.into_iter().cloned())?));
        Some(self.store(any, Element::Bool))
    }
}
