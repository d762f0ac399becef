//! The term of a sum as factors, each worked out as it was written, and the losses that the source allows them.

use super::node::{Loss, Node};
use super::plan::{Indices, Plan, cast, is_float_widening, known};
use crate::expression::{BinaryOp, UnaryOp, Value};
use crate::program::Program;
use einsmith_runtime::{Element, Kind};

/// The least normal `f16`.
const LEAST_HALF: f64 = 1.0 / 16384.0;

/// A term, taken apart no further than it must be for its sum to be affordable.
pub struct Term<'a> {
    /// The factors that depend on a reduced index.
    pub varying: Vec<&'a Value>,
    /// The others, each with the operation that applies it.
    pub constant: Vec<(BinaryOp, Node)>,
}

/// The product of a sum over `element`.
pub fn times(element: Element) -> BinaryOp {
    if element == Element::Bool { BinaryOp::And } else { BinaryOp::Mul }
}

fn varies(value: &Value, reduced: &Indices) -> bool {
    !value.indices().is_disjoint(reduced)
}

impl<'a> Term<'a> {
    /// `None` if a scalar parameter makes it 0.
    pub fn of(plan: &mut Plan, reduced: &Indices, whole: &'a Value) -> Option<Term<'a>> {
        let element = whole.element();
        let (mut term, mut pending) = (Term { varying: Vec::new(), constant: Vec::new() }, vec![(whole, true)]);
        while let Some((value, is_last_step)) = pending.pop() {
            let widened = |plan: &mut Plan, value: &Value| cast(plan.node(value), value.element(), element);
            let is_kept = element.kind() >= Kind::Float && value.is_spanned_by_a_read();
            match value {
                Value::UnlessZero(scalar, _) if plan.scalar(scalar).is_zero() => return None,
                Value::UnlessZero(_, inner) => pending.push((inner, is_last_step)),
                Value::Cast(to, inner) if is_float_widening(inner.element(), *to) => {
                    pending.push((inner, is_last_step))
                }
                _ if !varies(value, reduced) => term.constant.push((times(element), widened(plan, value))),
                // The sum itself multiplies two factors.
                Value::Binary(op, a, b) if *op == times(element) && !is_kept => {
                    pending.extend([(&**b, false), (&**a, false)]);
                }
                Value::Binary(BinaryOp::Mul, a, b) if is_last_step && varies(a, reduced) && varies(b, reduced) => {
                    pending.extend([(&**b, false), (&**a, false)]);
                }
                Value::Binary(BinaryOp::Div, a, b) if !is_kept && !varies(b, reduced) => {
                    term.constant.push((BinaryOp::Div, widened(plan, b)));
                    pending.push((a, false));
                }
                Value::Unary(UnaryOp::Neg, inner) if !is_kept => {
                    term.constant.push((BinaryOp::Mul, known(-1, element)));
                    pending.push((inner, false));
                }
                _ => term.varying.push(value),
            }
        }
        // With nothing else to sum, a kernel adds the term to itself, and rounds each time.
        Some(if term.varying.is_empty() { Term { varying: vec![whole], constant: Vec::new() } } else { term })
    }
}

/// The parts that a product is made of, without the casts that widen them.
fn parts(product: &Value) -> Vec<&Value> {
    let (mut parts, mut pending) = (Vec::new(), vec![product]);
    while let Some(value) = pending.pop() {
        match value {
            Value::Binary(BinaryOp::Mul | BinaryOp::Div, a, b) => pending.extend([&**b, &**a]),
            Value::Cast(to, inner) if is_float_widening(inner.element(), *to) => pending.push(inner),
            Value::Unary(UnaryOp::Neg, inner) | Value::Bracket(inner) | Value::UnlessZero(_, inner) => {
                pending.push(inner);
            }
            _ if let Some((_, term)) = value.as_taken().or(value.as_or_nan()) => pending.push(term),
            _ => parts.push(value),
        }
    }
    parts
}

/// The parts of `factor` that depend on a reduced index.
pub fn leaves<'a>(factor: &'a Value, reduced: &Indices) -> Vec<&'a Value> {
    parts(factor).into_iter().filter(|part| varies(part, reduced)).collect()
}

/// Whether every factor of `product` depends on one of `indices`, so that none would leave a sum over them.
pub fn all_vary(product: &Value, indices: &Indices) -> bool {
    match product {
        Value::Binary(BinaryOp::Mul | BinaryOp::Div, a, b) => all_vary(a, indices) && all_vary(b, indices),
        _ => varies(product, indices),
    }
}

/// What the source lets a kernel do to the factors of one sum of products.
pub struct Allowed {
    element: Element,
    leaves: usize,
    has_partial_products: bool,
    tf32: bool,
    fast: bool,
    split: bool,
    temporaries: Option<Element>,
}

impl Allowed {
    pub fn of(program: &Program, element: Element, leaves: &[&Value], reduced: &Indices) -> Allowed {
        let has_partial_products = match leaves {
            [a, b] => a.free_indices().symmetric_difference(&b.free_indices()).any(|index| reduced.contains(index)),
            _ => leaves.len() > 2,
        };
        Allowed {
            element,
            leaves: leaves.len(),
            has_partial_products,
            tf32: program.precision.tf32 && element.real() == Element::F32,
            fast: program.precision.fast,
            split: program.precision.split && element.real() == Element::F32,
            temporaries: program.temporaries.filter(|narrow| narrow.kind() == element.kind()),
        }
    }

    /// The errors that a kernel may give `factor`, or a product that it is part of.
    pub fn losses(&self, factor: &Value, reduced: &Indices) -> Vec<Loss> {
        if self.element.kind() < Kind::Float || self.leaves < 2 {
            return Vec::new();
        }
        let is_computed = !factor.nodes().iter().all(|node| matches!(node, Value::Read(_) | Value::Cast(..)));
        let roundings = [
            self.tf32.then_some(Loss::Tf32),
            (self.tf32 && self.has_partial_products).then_some(Loss::Tf32Product),
            self.split.then_some(Loss::Pieces),
            (self.leaves > 2).then_some(Loss::Temporary(self.element)),
            self.temporaries.filter(|_| self.has_partial_products || is_computed).map(Loss::Temporary),
        ];
        let types = factor.nodes().into_iter().map(Value::element).chain(self.temporaries);
        let flushed = types.filter(|element| element.kind() == Kind::Float && element.bytes() < 4).map(|element| {
            if self.fast && Element::F16.holds(element) { LEAST_HALF } else { f32::MIN_POSITIVE.into() }
        });
        let each = roundings.into_iter().flatten().collect::<Vec<_>>().repeat(leaves(factor, reduced).len());
        each.into_iter().chain(flushed.reduce(f64::max).map(Loss::Flush)).collect()
    }
}
