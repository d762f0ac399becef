//! Where a program has `exp(x - top)`, which a kernel may take with a running maximum, and what that may round otherwise.
//!
//! It is found in the statements as they are written, through their `let`s.

use super::node::Loss;
use crate::expression::{BinaryOp, ReduceOp, UnaryOp, Value};
use crate::program::Program;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Kind};
use std::collections::{HashMap, HashSet};

/// A place in a program's expressions.
type Place = *const Value;

/// The places of one program at which a running maximum changes the roundings.
#[derive(Default)]
pub struct Running {
    /// Each `exp` whose argument has a maximum in it.
    exponentials: HashSet<Place>,
    /// Each cast to 16 bits of such a weight that is a factor of a sum.
    casts: HashSet<Place>,
    /// Each divisor whose reciprocal may be taken first.
    divisors: HashSet<Place>,
    /// The statements that hold the outcome of a maximum, with no other reduction between.
    tops: HashSet<Storage>,
    /// Those that have such an exponential as a factor.
    weights: HashSet<Storage>,
    /// Those that are a sum of weights.
    totals: HashSet<Storage>,
}

/// The operands that are factors of `value`, or that it picks from. A divisor is not one.
fn factors(value: &Value) -> Vec<&Value> {
    match value {
        Value::Binary(BinaryOp::Mul, a, b) | Value::Select(_, a, b) => vec![a, b],
        Value::Binary(BinaryOp::Div, a, _) | Value::Unary(UnaryOp::Neg, a) | Value::UnlessZero(_, a) => vec![a],
        Value::Cast(to, a) if to.kind() == Kind::Float => vec![a],
        Value::Bracket(a) | Value::Stored(a) => vec![a],
        _ => Vec::new(),
    }
}

impl Running {
    pub fn of(program: &Program) -> Running {
        let mut running = Running::default();
        let (mut arguments, mut terms) = (Vec::new(), Vec::new());
        for statement in &program.statements {
            // Operands come before what uses them.
            for node in statement.value.nodes().into_iter().rev() {
                match node {
                    Value::Unary(UnaryOp::Exp, x) if x.element().kind() == Kind::Float && running.has_top(x) => {
                        running.exponentials.insert(node);
                        arguments.push(&**x);
                    }
                    Value::Reduce(ReduceOp::Sum, _, term) if running.is_weight(term) => terms.push(&**term),
                    Value::Binary(BinaryOp::Div, _, b) if running.is_total(b) => _ = running.divisors.insert(&**b),
                    _ => {}
                }
            }
            let (value, storage) = (&statement.value, statement.tensor.storage);
            let (has_top, is_weight, is_total) =
                (running.has_top(value), running.is_weight(value), running.is_total(value));
            running.tops.extend(has_top.then_some(storage));
            running.weights.extend(is_weight.then_some(storage));
            running.totals.extend(is_total.then_some(storage));
        }
        let stored = program.statements.iter().map(|statement| (statement.tensor.storage, &statement.value)).collect();
        running.find_casts(terms, &stored);
        running.find_divisors(arguments, &stored);
        running
    }

    fn has_top(&self, value: &Value) -> bool {
        match value {
            // The least of some distances is the greatest of their negatives.
            Value::Reduce(op, ..) => matches!(op, ReduceOp::Max | ReduceOp::Min),
            Value::Read(access) => self.tops.contains(&access.tensor.storage),
            Value::Unary(UnaryOp::Exp, _) => false,
            _ => value.operands().into_iter().any(|operand| self.has_top(operand)),
        }
    }

    /// Whether `value` has one of the exponentials as a factor.
    pub fn is_weight(&self, value: &Value) -> bool {
        match value {
            Value::Read(access) => self.weights.contains(&access.tensor.storage),
            Value::Unary(UnaryOp::Exp, _) => self.is_exponential(value),
            _ => factors(value).into_iter().any(|factor| self.is_weight(factor)),
        }
    }

    fn is_total(&self, value: &Value) -> bool {
        match value {
            Value::Reduce(ReduceOp::Sum, _, term) => self.is_weight(term) || self.is_total(term),
            Value::Read(access) => self.totals.contains(&access.tensor.storage),
            Value::Cast(_, inner) => self.is_total(inner),
            _ => false,
        }
    }

    /// Follows the factors of each of the terms in `pending`.
    fn find_casts<'a>(&mut self, mut pending: Vec<&'a Value>, stored: &HashMap<Storage, &'a Value>) {
        let mut seen = HashSet::new();
        while let Some(value) = pending.pop() {
            match value {
                Value::Read(access) if seen.insert(access.tensor.storage) => {
                    pending.extend(stored.get(&access.tensor.storage));
                }
                Value::Cast(Element::F16 | Element::BF16, inner) if self.is_weight(inner) => {
                    _ = self.casts.insert(value)
                }
                _ => {}
            }
            pending.extend(factors(value));
        }
    }

    /// Follows each of the arguments in `pending` as far as the operands of its sums.
    fn find_divisors<'a>(&mut self, mut pending: Vec<&'a Value>, stored: &HashMap<Storage, &'a Value>) {
        let mut seen = HashSet::new();
        while let Some(value) = pending.pop() {
            let inside = match value {
                Value::Reduce(ReduceOp::Sum, ..) => value.nodes(),
                Value::Read(access) if seen.insert(access.tensor.storage) => {
                    pending.extend(stored.get(&access.tensor.storage));
                    continue;
                }
                _ => {
                    pending.extend(value.operands());
                    vec![value]
                }
            };
            for node in inside {
                if let Value::Binary(BinaryOp::Div, _, divisor) = node
                    && divisor.indices().is_empty()
                {
                    self.divisors.insert(&**divisor);
                }
            }
        }
    }

    /// Whether `value` is an `exp` whose argument has a maximum in it.
    pub fn is_exponential(&self, value: &Value) -> bool {
        self.exponentials.contains(&std::ptr::from_ref(value))
    }

    /// Whether `value` is a cast that may round at another scale.
    pub fn is_rescaled_cast(&self, value: &Value) -> bool {
        self.casts.contains(&std::ptr::from_ref(value))
    }

    /// What `value` may lose as a divisor.
    pub fn loss(&self, value: &Value) -> Option<Loss> {
        self.divisors.contains(&std::ptr::from_ref(value)).then(|| Loss::Reciprocal(value.element()))
    }
}
