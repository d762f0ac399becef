//! The source text of an einsum.

use super::promote;
use crate::expression::Precision;
use einsmith_runtime::{Element, Kind, Parameter, Signature};
use itertools::Itertools;

/// The contraction that multiplies the inputs of `signature`. An extent with a formula is a broadcast axis.
pub fn text(signature: &Signature, precision: Precision) -> String {
    let (inputs, result) = (signature.inputs(), signature.result());
    let index =
        |&extent: &usize| Some(&signature.extents[extent]).filter(|it| it.formula.is_none()).map(|it| &*it.name);
    let indices = |tensor: &Parameter| tensor.shape.iter().flatten().map(index).collect_vec();
    let read = |tensor: &Parameter| {
        format!("{}[{}]", tensor.name, indices(tensor).iter().map(|index| index.unwrap_or("0")).join(", "))
    };
    let factor = |input: &Parameter| match working_type(input.element, result.element) {
        Some(element) => format!("{element}({})", read(input)),
        None => read(input),
    };
    let (reduction, times) = if result.element == Element::Bool { ("any", " and ") } else { ("sum", " * ") };
    let (product, kept) = (inputs.iter().map(factor).join(times), indices(result));
    let reduced = inputs.iter().flat_map(indices).unique().filter(|index| !kept.contains(index)).flatten().join(", ");
    let value = if reduced.is_empty() { product } else { format!("{reduction}[{reduced}]({product})") };
    let settings = settings(inputs, result.element, precision).map(|setting| format!("    {setting}\n")).join("");
    format!("contraction {signature} {{\n{settings}    {} = {value}\n}}\n", read(result))
}

/// The statements that say `precision`, and that keep the partial products of a narrow `result` on a matrix instruction.
fn settings(operands: &[Parameter], result: Element, mut precision: Precision) -> impl Iterator<Item = String> {
    let all = |holds: fn(Element) -> bool| operands.iter().all(|operand| holds(operand.element));
    let temporaries = match result.kind() {
        _ if result.bytes() >= 4 || !result.has_zero() => None,
        Kind::Integer if all(|element| element.kind() <= Kind::Integer) => Some(format!("temporaries {result}")),
        // Two operands have no partial product, and `bf16` has the range of `f32`.
        Kind::Float if operands.len() <= 2 || result == Element::BF16 => Some(format!("temporaries {result}")),
        // The others would overflow or underflow where the result does not. `tf32` has the precision of `f16`.
        Kind::Float if all(|element| element.bytes() < 4) => {
            precision.tf32 = true;
            None
        }
        _ => None,
    };
    precision.statement().into_iter().chain(temporaries)
}

/// The cast that an operand needs to be multiplied as NumPy would, in the kind of the result.
fn working_type(operand: Element, result: Element) -> Option<Element> {
    match result.kind() {
        Kind::Bool => (operand != result).then_some(result),
        Kind::Float | Kind::Complex if operand.kind() <= Kind::Integer => {
            Some(if promote::holds(result.real(), operand) || result.bytes() >= 4 {
                result.real()
            } else {
                Element::F32
            })
        }
        _ => None,
    }
}
