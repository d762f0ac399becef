//! The schedule item `decode`: operands whose tensors stay as they are stored until they reach the registers of the
//! threads that multiply. A 4-bit weight then takes half a byte of shared memory, and no thread but those touches it.

use super::error::PlanError;
use super::grain::{grain, merged};
use super::nest::Nest;
use super::product::{Operand, Product};
use crate::contraction::Contraction;
use crate::expression::{Access, BinaryOp, Index, IndexId, Subscript, Tensor, UnaryOp, Value};
use crate::facts::Facts;
use crate::layout::Dim::K;
use crate::setting::Setting;
use einsmith_runtime::{Element, HostExpr, HostOp};
use itertools::Itertools;
use std::sync::Arc;

/// The instructions for each element of the simplest operand: a load, a move into place, and a subtraction.
const FEWEST_INSTRUCTIONS: f64 = 2.5;
/// Rows that every matrix instruction divides evenly.
const WHOLE_ROWS: u32 = 64;

/// `contraction` with a further parallel index of one place, if it multiplies a matrix by a vector. That makes the
/// vector a matrix, which a matrix instruction can take.
pub fn with_vector_as_matrix(setting: &Setting, contraction: &Contraction) -> Option<Contraction> {
    let (parallel, facts) = (contraction.parallel, &setting.facts);
    let terms = contraction.reductions().into_iter().map(|reduction| reduction.term).collect_vec();
    let reads = terms.iter().flat_map(Value::reads).collect_vec();
    let matrix = reads.iter().max_by_key(|read| setting.bytes(&read.tensor) as u64)?;
    let is_spanned = terms.iter().flat_map(Value::indices).all(|index| matrix.uses(index));
    let is_vector = |read: &Access| {
        let is_dense = |index| grain(facts, &Value::Read(read.clone()), index) == 1;
        (parallel..contraction.indices.len()).any(is_dense)
            && (0..parallel).any(|index| matrix.uses(index) && !read.uses(index))
    };
    let vectors = reads.iter().copied().filter(|read| is_vector(read)).collect_vec();
    (is_spanned && !vectors.is_empty() && setting.ragged.is_empty()).then_some(())?;
    let unit = contraction.indices.len();
    let mut widened = contraction.map_accesses(&|access| {
        let mut access = access.clone();
        if vectors.contains(&&access) || contraction.writes().contains(&access) {
            let tensor = Arc::make_mut(&mut access.tensor);
            tensor.shape.insert(0, 1.into());
            tensor.strides.insert(0, 0.into());
            access.subscripts.insert(0, Subscript::Index(unit));
        }
        access
    });
    widened.add_index(&Index { name: "one".to_owned(), extent: 1.into() });
    widened.indices[parallel..].rotate_right(1);
    let place = |index| if index == unit { parallel } else { index + usize::from(index >= parallel) };
    widened.body = widened.body.iter().map(|item| item.renumber(&place, &|local| local)).collect();
    Some(Contraction { parallel: parallel + 1, ..widened })
}

/// Marks the operand called `name`.
pub fn mark(nest: &mut Nest, name: &str) -> Result<(), PlanError> {
    nest.operand("decode", name)?;
    let facts = nest.setting.facts.clone();
    let products = nest.loops.iter_mut().flat_map(|each| each.reductions_mut());
    for operand in products.flat_map(|product| &mut product.operands).filter(|operand| operand.name == name) {
        let plainer = &mut |node: &Value| match node {
            Value::Read(read) => Some(Value::Read(merged(&facts, read))),
            _ => in_words(&facts, node),
        };
        (operand.value, operand.is_decoded) = (operand.value.rewrite(plainer), true);
    }
    Ok(())
}

/// The 4-bit element `value` as a part of an `i32`, if its subscript shuffles the eight of each word. The words
/// themselves are then in order, so a copy can take a box of them.
fn in_words(facts: &Facts, value: &Value) -> Option<Value> {
    let Value::Unary(nibble @ UnaryOp::Nibble(_), shifted) = value else { return None };
    let [Access { tensor, subscripts }] = shifted.reads()[..] else { return None };
    let last = subscripts.len() - 1;
    let Subscript::Div(place, _) = &subscripts[last] else { return None };
    let is_word = |term: &&Subscript| matches!(term, Subscript::Scale(_, HostExpr::Const(8)));
    let (words, within): (Vec<_>, Vec<_>) = terms(place).into_iter().partition(is_word);
    let [Subscript::Scale(word, _)] = words[..] else { return None };
    let within =
        within.into_iter().cloned().reduce(Subscript::plus).filter(|it| largest(it).is_some_and(|most| most < 8))?;
    let mut sizes = tensor.strides[..last].iter().chain([&tensor.shape[last]]);
    let is_aligned = facts.alignment(tensor) >= 4 && sizes.all(|bytes| facts.range(bytes).is_multiple_of(4));
    (is_aligned && facts.value(&tensor.strides[last]) == Some(1) && matches!(**word, Subscript::Div(..)))
        .then_some(())?;
    let (mut tensor, mut subscripts) = (Tensor { element: Element::I32, ..Tensor::clone(tensor) }, subscripts.clone());
    for size in tensor.strides[..last].iter_mut().chain([&mut tensor.shape[last]]) {
        *size = size.clone().apply(HostOp::Div, 4);
    }
    subscripts[last] = Subscript::clone(word);
    let shift = Value::Integer(Element::I32, within.times(4));
    Some(Value::Read(Access { tensor: tensor.into(), subscripts }).binary(BinaryOp::Shr, shift).unary(*nibble))
}

fn terms(sum: &Subscript) -> Vec<&Subscript> {
    if let Subscript::Add(a, b) = sum { [terms(a), terms(b)].concat() } else { vec![sum] }
}

/// The most that `subscript` can be, if it is made of remainders and so is never negative.
fn largest(subscript: &Subscript) -> Option<i64> {
    match subscript {
        Subscript::Fixed(HostExpr::Const(number @ 0..)) => Some(*number),
        Subscript::Mod(_, HostExpr::Const(modulus)) => Some(modulus - 1),
        Subscript::Div(a, HostExpr::Const(divisor)) => Some(largest(a)? / divisor),
        Subscript::Scale(a, HostExpr::Const(factor @ 0..)) => largest(a)?.checked_mul(*factor),
        Subscript::Add(a, b) => largest(a)?.checked_add(largest(b)?),
        _ => None,
    }
}

/// Whether a tile of `extent` along `index` is worth trying. Others cut the words and the groups of a decoded operand
/// apart, or leave some of its threads idle, at a cost that no estimate counts.
pub fn suits(nest: &Nest, index: IndexId, extent: u32) -> bool {
    extent.is_power_of_two()
        || u64::from(extent) >= nest.extent(index)
        || (!nest.is_reduced(index) && extent.is_multiple_of(WHOLE_ROWS))
        || nest.operands().iter().all(|operand| !operand.is_decoded || !operand.value.indices().contains(&index))
}

/// The bytes that each element of `operand` takes of its largest tensor.
pub fn stored_bytes(nest: &Nest, operand: &Operand) -> f64 {
    let source = nest.source(operand);
    let grain = |index| grain(&nest.setting.facts, &Value::Read(source.clone()), index).max(1) as f64;
    f64::from(source.tensor.element.bytes()) / operand.value.indices().into_iter().map(grain).product::<f64>()
}

/// About how many instructions a thread spends on each element of `operand`, an operand of `product`.
pub fn instructions(nest: &Nest, product: &Product, operand: &Operand) -> f64 {
    let facts = &nest.setting.facts;
    // What several elements share is computed once.
    let is_own = |node: &&Value| {
        !node.reads().is_empty() && product.group(K).any(|index| (1..16).contains(&grain(facts, node, index)))
    };
    let cost = |node: &Value| match node {
        Value::Read(_) | Value::Cast(..) => 0.0,
        Value::Unary(UnaryOp::Nibble(Element::F4E2M1), _) => 4.0,
        _ => (node.weight() - node.operands().into_iter().map(Value::weight).sum::<f64>()).min(24.0),
    };
    let operations: f64 = operand.value.nodes().into_iter().filter(is_own).map(cost).sum();
    let is_paired = nest.setting.target.features.half_pairs && operand.value.element().bytes() <= 2;
    (1.0 + operations * if is_paired { 0.5 } else { 1.5 }).max(FEWEST_INSTRUCTIONS)
}
