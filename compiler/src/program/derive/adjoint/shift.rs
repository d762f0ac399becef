//! Finds the maxima that are only there to keep `exp` in range.
//!
//! Adding a number to such a maximum changes no result, so its gradient is exactly 0. Left in, that would be a sum
//! that cancels, and would cost a pass over the scores and a count of their ties.

use super::rules::as_log_sum_exp;
use crate::expression::{BinaryOp, IndexId, ReduceOp, UnaryOp, Value};
use crate::program::derive::draft::{Step, is_float, uncast};
use crate::program::derive::product::Product;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Kind};
use std::collections::HashMap;

/// How a value changes when some `delta[at]` is added to the maximum.
#[derive(Clone, PartialEq)]
enum Change {
    None,
    /// It grows by `rate * delta[at]`.
    Shift(Rate),
    /// It is multiplied by the exponential of that.
    Scale(Rate),
    Unknown,
}

#[derive(Clone, PartialEq)]
struct Rate {
    rate: Product,
    at: Vec<IndexId>,
}

impl Rate {
    fn with(self, change: impl FnOnce(Product) -> Product) -> Rate {
        Rate { rate: Product { element: Element::F64, ..change(self.rate) }, ..self }
    }

    /// `kind` of the sum of the two rates.
    fn plus(self, other: Rate, kind: fn(Rate) -> Change) -> Change {
        let number = self.rate.number + other.rate.number;
        let [a, b] = [self, other].map(|it| it.with(|rate| Product { number, ..rate }));
        match a == b {
            true if number == 0.0 => Change::None,
            true => kind(a),
            false => Change::Unknown,
        }
    }

    fn negated(self) -> Rate {
        self.with(|rate| rate.scaled(-1.0))
    }
}

/// Whether `storage` is a maximum or a minimum on which none of the `observed` tensors depends.
pub fn cancels(steps: &[Step], storage: Storage, observed: &[Storage]) -> bool {
    let is_extreme = |step: &Step| matches!(uncast(&step.value), Value::Reduce(ReduceOp::Max | ReduceOp::Min, ..));
    let Some(first) = steps.iter().position(|step| step.storage() == storage && is_extreme(step)) else { return false };
    let own = Change::Shift(Rate { rate: Product::one(Element::F64), at: steps[first].left.clone() });
    let mut changes = Changes(HashMap::from([(storage, (&steps[first], own))]));
    for step in &steps[first + 1..] {
        let is_changed = |storage| changes.0.contains_key(&storage);
        let change = match step.value.lookups().iter().any(|lookup| is_changed(lookup.tensor.storage)) {
            true => Change::Unknown,
            false if step.sources().any(is_changed) => changes.of(&step.value),
            false => Change::None,
        };
        changes.0.extend((change != Change::None).then_some((step.storage(), (step, change))));
    }
    !observed.iter().any(|storage| changes.0.contains_key(storage))
}

/// The tensors that change, with their statements.
struct Changes<'a>(HashMap<Storage, (&'a Step, Change)>);

impl Changes<'_> {
    fn of(&self, value: &Value) -> Change {
        use Change::{None, Scale, Shift, Unknown};
        if let Some((_, finite)) = as_log_sum_exp(value) {
            return self.of(finite);
        }
        let operands = value.operands();
        let changes: Vec<_> = operands.iter().map(|operand| self.of(operand)).collect();
        let is_fixed = |value: &Value| value.indices().is_empty() && value.element().kind() == Kind::Float;
        let is_constant = |value: &Value, test: fn(f64) -> bool| matches!(value, Value::Const(_, it) if test(it.real()) && it.imaginary() == 0.0);
        match (value, &changes[..]) {
            (Value::Read(read), _) => match (self.0.get(&read.tensor.storage), read.plain_indices()) {
                (Option::None, _) => None,
                (Some((step, change @ (Shift(rate) | Scale(rate)))), Some(indices)) => {
                    let own = |index| step.left.iter().position(|it| it == index).map(|axis| indices[axis]);
                    let kind = if matches!(change, Shift(_)) { Shift } else { Scale };
                    rate.at
                        .iter()
                        .map(own)
                        .collect::<Option<_>>()
                        .map_or(Unknown, |at| kind(Rate { at, ..rate.clone() }))
                }
                _ => Unknown,
            },
            _ if changes.iter().all(|change| *change == None) => None,
            (Value::Binary(BinaryOp::Equal | BinaryOp::NotEqual, _, end), [Shift(_), None])
                if is_constant(end, f64::is_infinite) =>
            {
                None
            }
            // No scale changes a sign.
            (Value::Binary(_, _, zero), [Scale(_), None]) | (Value::Binary(_, zero, _), [None, Scale(_)])
                if value.element() == Element::Bool && is_constant(zero, |it| it == 0.0) =>
            {
                None
            }
            _ if !is_float(value.element()) => Unknown,
            (Value::Cast(..) | Value::Bracket(_), [own]) | (Value::UnlessZero(..), [None, own]) => own.clone(),
            (Value::Unary(op, _), [own]) => match (op, own.clone()) {
                (UnaryOp::Neg, Shift(rate)) => Shift(rate.negated()),
                (UnaryOp::Neg, Scale(rate)) | (UnaryOp::Exp, Shift(rate)) => Scale(rate),
                (UnaryOp::Log, Scale(rate)) => Shift(rate),
                _ => Unknown,
            },
            (Value::Binary(op, a, b), [first, second]) => match (op, first.clone(), second.clone()) {
                (BinaryOp::Add | BinaryOp::Sub, Shift(rate), None) | (BinaryOp::Add, None, Shift(rate)) => Shift(rate),
                (BinaryOp::Sub, None, Shift(rate)) => Shift(rate.negated()),
                (BinaryOp::Add, Shift(a), Shift(b)) => a.plus(b, Shift),
                (BinaryOp::Sub, Shift(a), Shift(b)) => a.plus(b.negated(), Shift),
                (BinaryOp::Add | BinaryOp::Sub, Scale(a), Scale(b)) if a == b => Scale(a),
                (BinaryOp::Mul, Shift(rate), None) if is_fixed(b) => Shift(rate.with(|rate| rate.times(b))),
                (BinaryOp::Mul, None, Shift(rate)) if is_fixed(a) => Shift(rate.with(|rate| rate.times(a))),
                (BinaryOp::Div, Shift(rate), None) if is_fixed(b) => Shift(rate.with(|rate| rate.over(b))),
                (BinaryOp::Mul | BinaryOp::Div, Scale(rate), None) | (BinaryOp::Mul, None, Scale(rate)) => Scale(rate),
                (BinaryOp::Div, None, Scale(rate)) => Scale(rate.negated()),
                (BinaryOp::Mul, Scale(a), Scale(b)) => a.plus(b, Scale),
                (BinaryOp::Div, Scale(a), Scale(b)) => a.plus(b.negated(), Scale),
                _ => Unknown,
            },
            (Value::Select(_, a, b), [None, first, second]) => {
                // No shift moves an infinity, and no scale moves 0.
                let absorbs = |change: &Change, other: &Value| match change {
                    Shift(_) => is_constant(other, |it| !it.is_finite()),
                    _ => is_constant(other, |it| !it.is_finite() || it == 0.0),
                };
                match first == second || absorbs(first, b) {
                    true => first.clone(),
                    false if absorbs(second, a) => second.clone(),
                    false => Unknown,
                }
            }
            (Value::Reduce(op, indices, _), [own @ (Shift(rate) | Scale(rate))]) => {
                let is_kept = matches!((op, own), (ReduceOp::Max | ReduceOp::Min, _) | (ReduceOp::Sum, Scale(_)));
                if is_kept && !rate.at.iter().any(|index| indices.contains(index)) { own.clone() } else { Unknown }
            }
            _ => Unknown,
        }
    }
}
