//! Names the parts of statements that a gradient uses more than once, or whose own gradient is best summed first.

use super::draft::{Draft, Indices, Step, StepKind, is_float, uncast};
use super::product::Product;
use crate::expression::{BinaryOp, IndexId, ReduceOp, UnaryOp, Value};
use crate::program::check::lookups::as_padded;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use std::collections::HashSet;

/// The argument of a function is named if it has more nodes than this.
const LARGEST_ARGUMENT: usize = 10;

/// The tensors and the scalars on which a gradient is taken, and all that depend on them smoothly.
#[derive(Clone)]
pub struct Active(pub HashSet<Storage>);

impl Active {
    pub fn includes(&self, value: &Value) -> bool {
        match value {
            _ if !is_float(value.element()) => false,
            Value::Read(read) => self.0.contains(&read.tensor.storage),
            Value::Scalar(_, position) => self.0.contains(&Storage::Parameter(*position)),
            Value::Unary(UnaryOp::Sign | UnaryOp::Round | UnaryOp::Floor | UnaryOp::Power(0), _) => false,
            Value::UnlessZero(_, inner) => self.includes(inner),
            _ => value.operands().into_iter().any(|operand| self.includes(operand)),
        }
    }

    /// Adds the tensors of `steps` that depend on those here.
    pub fn extend_over(&mut self, steps: &[Step]) {
        for step in steps {
            if self.includes(&step.value) {
                self.0.insert(step.storage());
            }
        }
    }
}

/// Whether `value` is an element of a tensor, perhaps cast or padded.
pub fn is_leaf(value: &Value) -> bool {
    let value = uncast(value);
    value.operands().is_empty() || as_padded(value).is_some_and(|(_, outside)| outside.operands().is_empty())
}

/// The factors of a term that vary, without their casts to the type of the sum.
pub fn varying_factors(term: &Value) -> Vec<&Value> {
    match term {
        _ if term.subscripts().all(|subscript| subscript.indices().is_empty()) => Vec::new(),
        _ if let Some((_, taken)) = term.as_taken() => varying_factors(taken),
        Value::Binary(BinaryOp::Mul, a, b) => [varying_factors(a), varying_factors(b)].concat(),
        Value::Binary(BinaryOp::Div, a, b) if b.indices().is_empty() => varying_factors(a),
        Value::Unary(UnaryOp::Neg, inner) | Value::UnlessZero(_, inner) => varying_factors(inner),
        Value::Cast(to, inner) if is_float(inner.element()) && to.holds(inner.element()) => varying_factors(inner),
        _ => vec![term],
    }
}

/// Whether two of `factors` each have an index that the other lacks. Rows that only pick a matrix are not the matrix's.
pub fn is_matrix_product(factors: &[&Value]) -> bool {
    let walked = |factor: &Value| {
        let walks = |&index: &IndexId| factor.reads().iter().any(|read| read.walks(index));
        factor.free_indices().into_iter().filter(walks).collect()
    };
    let spans: Vec<Indices> = factors.iter().flat_map(|factor| [factor.free_indices(), walked(factor)]).collect();
    spans.iter().any(|a| spans.iter().any(|b| !a.is_subset(b) && !b.is_subset(a)))
}

/// The type of all the factors of `value`, if it is a matrix product of 16-bit floats.
pub fn narrow_product(value: &Value) -> Option<Element> {
    let Value::Reduce(ReduceOp::Sum, _, term) = uncast(value) else { return None };
    let factors = varying_factors(term);
    let element = factors.iter().map(|factor| factor.element()).all_equal_value().ok()?;
    (element.kind() == Kind::Float && element.bytes() == 2 && is_matrix_product(&factors)).then_some(element)
}

pub fn is_activation(op: UnaryOp) -> bool {
    use UnaryOp::*;
    matches!(op, Relu | Silu | Gelu | CoarseGelu | Tanh | Sigmoid)
}

/// `value`, if it sums a weighted product by a matrix that is looked up, with that product as a sum of its own.
///
/// Each of its gradients is then a product of two factors, whose rows can be grouped by their matrix.
fn with_weights_outside(value: &Value) -> Option<Value> {
    let Value::Reduce(ReduceOp::Sum, indices, term) = value else { return None };
    let is_plain = |node: &&Value| !matches!(node, Value::UnlessZero(..)) && node.as_taken().is_none();
    let factors = varying_factors(term);
    let matrix = factors.iter().filter(|factor| !factor.lookups().is_empty()).exactly_one().ok()?;
    let (own, outer): (Vec<_>, Vec<_>) =
        indices.iter().partition(|&&it| matrix.reads().iter().any(|read| read.walks(it)));
    let (weights, product) = Product::of(term).split(|part| own.iter().all(|it| !part.free_indices().contains(it)));
    let is_pair = factors.len() > 2 && product.factors.len() == 2 && product.divisors.is_empty();
    let fits = is_pair && is_float(value.element()) && term.nodes().iter().all(is_plain);
    let term = fits.then(|| weights.times(&Value::Reduce(ReduceOp::Sum, own, product.value().into())).value())?;
    (!outer.is_empty() && term.element() == value.element()).then(|| Value::Reduce(ReduceOp::Sum, outer, term.into()))
}

struct Namer<'a, 'd> {
    draft: &'a mut Draft<'d>,
    active: &'a mut Active,
    whole: &'a Step,
}

/// Leaves no reduction inside another expression of a float statement, and extends `active` over all statements.
pub fn name_parts(draft: &mut Draft, active: &mut Active) {
    for step in std::mem::take(&mut draft.steps) {
        let (mut namer, scope) = (Namer { draft, active, whole: &step }, step.left.iter().copied().collect());
        let value = match (&step.value, uncast(&step.value)) {
            _ if !is_float(step.tensor.element) => step.value.clone(),
            (Value::Reduce(..), _) | (_, Value::Reduce(ReduceOp::Sum, ..)) => namer.under_casts(&step.value, &scope),
            _ => namer.value(&step.value, &scope),
        };
        draft.steps.push(Step { value, ..step.clone() });
        active.extend_over(&draft.steps[draft.steps.len() - 1..]);
    }
}

impl Namer<'_, '_> {
    fn name(&mut self, part: &str, value: Value) -> Value {
        let (name, kind) = (format!("{}_{part}", self.whole.tensor.name), StepKind::PartOf(self.whole.storage()));
        let read = self.draft.name_value(name, value, kind);
        self.active.extend_over(&self.draft.steps[self.draft.steps.len() - 1..]);
        read
    }

    /// `value`, named inside its casts unless it is a leaf.
    fn name_under_casts(&mut self, part: &str, value: Value) -> Value {
        match value {
            _ if is_leaf(&value) => value,
            Value::Cast(to, inner) if is_float(inner.element()) => {
                Value::Cast(to, self.name_under_casts(part, *inner).into())
            }
            _ => self.name(part, value),
        }
    }

    /// A reduction inside casts, with the parts of its term named.
    fn under_casts(&mut self, value: &Value, scope: &Indices) -> Value {
        let value = &with_weights_outside(value).unwrap_or_else(|| value.clone());
        let Value::Reduce(op, indices, whole) = value else {
            return value.map_operands(|inner| self.under_casts(inner, scope));
        };
        let scope = scope.iter().chain(indices).copied().collect();
        let (condition, term) = whole.as_taken().map_or((None, &**whole), |(it, term)| (Some(it), term));
        let (condition, term) = (condition.map(|it| self.value(it, &scope)), self.value(term, &scope));
        let term = match op {
            _ if !self.active.includes(&term) => term,
            ReduceOp::Sum => {
                self.factors(&term, &value.free_indices().into_iter().chain(indices.iter().copied()).collect())
            }
            _ if *op == ReduceOp::Prod || term.nodes().len() > LARGEST_ARGUMENT => self.name_under_casts("terms", term),
            _ => term,
        };
        Value::Reduce(*op, indices.clone(), condition.into_iter().fold(term, |term, it| term.taken_if(it, *op)).into())
    }

    /// `term` with each computed factor named that lacks one of the indices of `span`.
    fn factors(&mut self, term: &Value, span: &Indices) -> Value {
        match term {
            Value::Binary(BinaryOp::Mul, ..) | Value::Unary(UnaryOp::Neg, _) | Value::UnlessZero(..) => {
                term.map_operands(|factor| self.factors(factor, span))
            }
            Value::Binary(BinaryOp::Div, a, b) if span.is_subset(&a.free_indices()) => {
                self.factors(a, span).binary(BinaryOp::Div, self.factors(b, span))
            }
            _ if self.active.includes(term) && !span.is_subset(&term.free_indices()) => {
                self.name_under_casts("factor", term.clone())
            }
            _ => term.clone(),
        }
    }

    fn value(&mut self, value: &Value, scope: &Indices) -> Value {
        if let Value::Reduce(op, ..) = value {
            let reduction = self.under_casts(value, scope);
            return self.name(&op.to_string(), reduction);
        }
        let value = value.map_operands(|operand| self.value(operand, scope));
        let is_linear = |op| matches!(op, UnaryOp::Neg | UnaryOp::Conj | UnaryOp::Real | UnaryOp::Imag);
        // A product with its bias may be kept rounded, where the product alone may not.
        let has_part = |argument: &Value| {
            let steps = argument.reads().into_iter().filter_map(|read| self.draft.step_of(read.tensor.storage));
            steps
                .filter(|step| matches!(step.kind, StepKind::PartOf(_)))
                .any(|step| narrow_product(&step.value).is_some())
        };
        match value {
            Value::Unary(op, argument)
                if !is_linear(op)
                    && scope.len() == self.whole.left.len()
                    && (argument.nodes().len() > LARGEST_ARGUMENT || (is_activation(op) && has_part(&argument)))
                    && self.active.includes(&argument) =>
            {
                self.name_under_casts("argument", *argument).unary(op)
            }
            other => other,
        }
    }
}
