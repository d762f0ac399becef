//! Which values of the forward pass are worth keeping for the gradient, and in what type.

use super::adjoint::narrow_product;
use super::draft::{Draft, Step, StepKind, uncast};
use super::parts::{is_matrix_product, varying_factors};
use crate::expression::{ReduceOp, Value};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, Order};
use std::collections::HashSet;

/// An element of a matrix product with fewer terms is computed again about as fast as it is stored and read.
const FEWEST_TERMS: f64 = 256.0;
/// A value is small if it has at most this share of the elements of the inputs and results.
const SMALL: f64 = 1.0 / 16.0;

/// Whether the gradient may read the product of `step` rounded to `bf16`, as it would in a framework.
///
/// Not if it reaches a maximum: the rounding would make ties, and move the weights of a softmax.
fn may_be_rounded(steps: &[Step], step: &Step) -> bool {
    let mut reached = HashSet::from([step.storage()]);
    let meets_extreme = steps.iter().any(|other| {
        let is_reached = other.sources().any(|source| reached.contains(&source));
        match uncast(&other.value) {
            Value::Reduce(op, ..) => is_reached && *op != ReduceOp::Sum,
            _ => {
                reached.extend(is_reached.then(|| other.storage()));
                false
            }
        }
    });
    narrow_product(&step.value) == Some(Element::BF16) && !meets_extreme
}

/// Makes each of the first `forward` steps of `draft` that a result is a copy of read that result.
pub fn read_copies(draft: &mut Draft, forward: usize) {
    for copy in
        draft.steps[..forward].iter().filter(|step| draft.is_result(step.storage())).cloned().collect::<Vec<_>>()
    {
        let Value::Read(read) = uncast(&copy.value) else { continue };
        let Some(own) = draft.steps.iter().position(|step| step.storage() == read.tensor.storage) else { continue };
        let step = &draft.steps[own];
        let is_whole = read.plain_indices().as_ref() == Some(&copy.left) && copy.value.nodes().len() <= 2;
        let is_near = copy.tensor.element == step.tensor.element
            || (copy.tensor.element == Element::BF16 && may_be_rounded(&draft.steps[..forward], step));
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
        // A narrow value that ends a reduction is kept in place of the wide reduction.
        let ends = |part: &Step| {
            matches!(part.kind, StepKind::PartOf(whole) if whole == step.storage())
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
    for step in kept {
        let tensor = if step.tensor.element == Element::F32 && may_be_rounded(&draft.steps, &step) {
            let name = format!("{}_kept", step.tensor.name);
            let tensor = draft.tensor(name, Element::BF16, step.tensor.shape.clone());
            draft.steps.push(Step {
                tensor: tensor.clone(),
                value: step.read().cast(Element::BF16),
                left: step.left,
                kind: StepKind::Whole,
            });
            tensor
        } else {
            step.tensor
        };
        draft.results.push((tensor, Order::RowMajor));
    }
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
