//! The layout of an einsum's new result, which NumPy calls its `order`. A plan keeps it, so it costs a call nothing.

use crate::plan::{Operand, Request};
use einsmith_runtime::Signature;
use pyo3::prelude::*;

/// NumPy takes no more labels, and sorting them takes the square of their number.
const MOST_SORTED: usize = 64;

/// The strides that the framework's `order` asks of a result of this shape, unless they are row-major.
pub fn strides(request: &Request, signature: &Signature, shape: &[i64]) -> PyResult<Option<Vec<i64>>> {
    if shape.len() < 2 || shape.contains(&0) {
        return Ok(None);
    }
    let innermost_first = match request.framework.getattr("order")?.extract()? {
        'F' => Vec::from_iter(0..shape.len()),
        'K' if signature.extents.len() <= MOST_SORTED => as_the_operands(signature, request.inputs),
        _ => return Ok(None),
    };
    let (mut strides, mut step) = (vec![0; shape.len()], 1);
    for &axis in &innermost_first {
        strides[axis] = step;
        step *= shape[axis];
    }
    Ok((!innermost_first.iter().rev().is_sorted()).then_some(strides))
}

/// The result's axes from the innermost, in the order in which NumPy's iterator would loop over the operands.
///
/// The loops start as the result's axes, around the summed labels in alphabetical order. One moves inside another only
/// if every operand that steps along both has the shorter step on it. Loops that share no operand are passed over.
fn as_the_operands(signature: &Signature, inputs: &[Operand]) -> Vec<usize> {
    // The step of each extent in each operand. A diagonal has the sum of its axes' strides.
    let mut steps = vec![vec![0i64; inputs.len()]; signature.extents.len()];
    for (position, (parameter, input)) in signature.inputs().iter().zip(inputs).enumerate() {
        let Some(array) = input.as_array() else { continue };
        for (axis, &extent) in parameter.shape.iter().flatten().enumerate() {
            steps[extent][position] += if array.shape[axis] == 1 { 0 } else { array.strides[axis] };
        }
    }
    let kept = signature.result().shape.as_deref().unwrap_or_default();
    let mut summed = Vec::from_iter((0..steps.len()).filter(|extent| !kept.contains(extent)));
    summed.sort_by_key(|&extent| &signature.extents[extent].name);
    let mut loops: Vec<usize> = Vec::new();
    for &new in kept.iter().chain(&summed).rev() {
        let mut place = loops.len();
        for (at, &inner) in loops.iter().enumerate().rev() {
            let mut shared = steps[new].iter().zip(&steps[inner]).filter(|(a, b)| **a != 0 && **b != 0).peekable();
            if shared.peek().is_none() {
                continue;
            }
            if !shared.all(|(own, other)| own.abs() < other.abs()) {
                break;
            }
            place = at;
        }
        loops.insert(place, new);
    }
    loops.iter().filter_map(|extent| kept.iter().position(|it| it == extent)).collect()
}
