//! Which values of the forward pass are worth keeping for the gradient, and in what type.

use super::draft::{Draft, Step, StepKind, uncast};
use super::parts::{is_matrix_product, varying_factors};
use super::product::{common, constant};
use super::rounding::may_be_rounded;
use crate::expression::{BinaryOp, UnaryOp, Value};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, Order};
use itertools::Itertools;
use std::collections::HashSet;

/// An element of a matrix product with fewer terms is computed again about as fast as it is stored and read.
const FEWEST_TERMS: f64 = 256.0;
/// A value is small if it has at most this share of the elements of the inputs and results.
const SMALL: f64 = 1.0 / 16.0;
/// It marks the name of a kept result, since a derived program is passed on as text alone.
const KEPT: &str = "_kept";

/// Makes each of the first `forward` steps of `draft` that a result is a copy of read that result.
pub fn read_copies(draft: &mut Draft, forward: usize) {
    let copied = |copy: &Step| draft.steps.iter().position(|step| Some(step.storage()) == copy.sources().next());
    let copies = draft.steps[..forward].iter().filter(|step| draft.is_result(step.storage()));
    // From the last, since what reads a copy takes no error from the steps before it.
    for copy in copies.cloned().sorted_by_key(copied).rev() {
        let Value::Read(read) = uncast(&copy.value) else { continue };
        let Some(own) = draft.steps.iter().position(|step| step.storage() == read.tensor.storage) else { continue };
        let step = &draft.steps[own];
        let is_whole = read.plain_indices().as_ref() == Some(&copy.left) && copy.value.nodes().len() <= 2;
        let is_near = copy.tensor.element == step.tensor.element
            || (copy.tensor.element == Element::BF16
                && may_be_rounded(draft, &draft.steps[..forward], step, |it| draft.is_result(it)));
        if is_whole && is_near && !draft.is_result(step.storage()) {
            let value = Step { left: step.left.clone(), ..copy }.read().cast(step.tensor.element);
            draft.steps[own] = Step { value, kind: StepKind::Whole, ..step.clone() };
        }
    }
}

/// The steps of `draft` that a gradient, which reads the `needed` tensors, would rather not take again. `extents` are typical.
pub fn worth_keeping(draft: &Draft, mut needed: HashSet<Storage>, extents: &[i64]) -> Vec<Step> {
    let volume = |shape: &mut dyn Iterator<Item = &HostExpr>| shape.map(|it| typical(it, extents)).product::<f64>();
    let parameters = draft.input_tensors().chain(draft.results.iter().map(|(tensor, _)| tensor));
    let room: f64 = parameters.map(|tensor| volume(&mut tensor.shape.iter())).sum();
    let is_costly = |step: &Step| {
        let size = volume(&mut step.tensor.shape.iter());
        size <= room
            && step.value.nodes().into_iter().any(|node| match node {
                Value::Reduce(_, indices, term) => {
                    let terms = volume(&mut indices.iter().map(|&index| &draft.indices[index].extent));
                    terms >= FEWEST_TERMS || size <= SMALL * room || !is_matrix_product(&varying_factors(term))
                }
                _ => false,
            })
    };
    let mut kept = Vec::new();
    for step in draft.steps.iter().rev() {
        if !needed.contains(&step.storage()) || draft.is_result(step.storage()) {
            continue;
        }
        // A value that ends a reduction is kept in place of the reduction, since it is narrower or may be rounded.
        let ends = |part: &Step| {
            matches!(part.kind, StepKind::PartOf(_))
                && step.sources().contains(&part.storage())
                && part.left.len() == step.left.len()
                && !needed.contains(&part.storage())
                && is_costly(part)
        };
        if is_costly(step) || draft.steps.iter().any(ends) {
            kept.push(step.clone());
        } else {
            needed.extend(step.sources());
        }
    }
    kept.into_iter().rev().collect()
}

/// Makes results of the tensors of `kept`, or of their rounded copies.
pub fn add_results(draft: &mut Draft, kept: Vec<Step>) {
    let are_read = |storage| draft.is_result(storage) || kept.iter().any(|it| it.storage() == storage);
    let is_rounded = |it: &Step| it.tensor.element == Element::F32 && may_be_rounded(draft, &draft.steps, it, are_read);
    let are_rounded: Vec<_> = kept.iter().map(is_rounded).collect();
    for (step, is_rounded) in kept.into_iter().zip(are_rounded) {
        let name = format!("{}{KEPT}", step.tensor.name);
        let tensor = if is_rounded {
            let tensor = draft.tensor(name, Element::BF16, step.tensor.shape.clone());
            let value = step.read().cast(Element::BF16);
            // Beside the statements that share its kernel, the copy needs none of its own.
            let is_beside = |other: &Step| {
                other.storage() == step.storage()
                    || (other.sources().contains(&step.storage()) && !matches!(uncast(&other.value), Value::Reduce(..)))
            };
            let place = draft.steps.iter().rposition(is_beside).expect("it is one of the steps") + 1;
            draft.steps.insert(place, Step { tensor: tensor.clone(), value, left: step.left, kind: StepKind::Whole });
            tensor
        } else {
            draft.rename(step.storage(), name)
        };
        draft.results.push((tensor, Order::RowMajor));
    }
}

/// Where the `gradient` that is given for a result flows, if that result is a kept one.
///
/// Only a derivative of the backward pass gives it. That is 0 in the rows that a mask leaves out, where the kept value may be NaN.
pub fn mask_of(result: &Value, gradient: &Value) -> Option<Value> {
    let is_kept = matches!(result, Value::Read(read) if read.tensor.name.contains(KEPT));
    let wide = common(result.element(), result.element());
    let is_finite = result.clone().cast(wide).unary(UnaryOp::Abs);
    let is_finite = is_finite.binary(BinaryOp::Less, constant(wide.real(), f64::INFINITY));
    let is_given = gradient.clone().cast(wide).binary(BinaryOp::NotEqual, Value::zero(wide));
    is_kept.then(|| is_given.binary(BinaryOp::Or, is_finite))
}

/// The value of `extent`, taking each scalar as 1.
fn typical(extent: &HostExpr, extents: &[i64]) -> f64 {
    fn evaluate(extent: &HostExpr, extents: &[i64]) -> Option<i64> {
        match extent {
            HostExpr::Const(value) => Some(*value),
            HostExpr::Extent(position) => extents.get(*position).copied(),
            HostExpr::Binary(op, a, b) => op.apply(evaluate(a, extents)?, evaluate(b, extents)?),
            _ => Some(1),
        }
    }
    evaluate(extent, extents).unwrap_or(1).max(1) as f64
}
