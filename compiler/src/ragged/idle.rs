//! The conditions without which a term adds nothing to its reduction.

use crate::contraction::Reduction;
use crate::expression::{BinaryOp, LocalId, ReduceOp, UnaryOp, Value};
use einsmith_runtime::{Element, Kind};

/// How a condition makes a term idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Idling {
    /// It masks a factor or a score. A row that is wholly masked may be NaN, so one masked term must stand for all.
    Masks,
    /// It is a `select` of the whole term.
    Selects,
    /// It follows the reduction's `if`.
    Takes,
}

/// The values that the `let`s around a part of a term name.
type Lets<'a> = [(LocalId, &'a Value)];

/// Each condition that `reduction` needs of a term.
pub fn conditions(reduction: &Reduction) -> Vec<(Value, Idling)> {
    let (mut term, mut lets, mut found) = (&reduction.term, Vec::new(), Vec::new());
    let identity = term.element().round(reduction.op.identity(term.element()));
    loop {
        match term {
            Value::Let(local, named, body) => {
                lets.push((*local, &**named));
                term = body;
            }
            Value::Stored(inner) => term = inner,
            Value::Select(condition, taken, other) if matches!(**other, Value::Const(_, number) if number == identity) =>
            {
                let how = if term.as_taken().is_some() { Idling::Takes } else { Idling::Selects };
                found.extend(parts(condition).into_iter().map(|part| (part, how)));
                term = taken;
            }
            _ => break,
        }
    }
    let masks = match reduction.op {
        ReduceOp::Sum => unless(0.0, term, &lets, 0),
        ReduceOp::Max if term.element().kind() == Kind::Float => unless(f64::NEG_INFINITY, term, &lets, 0),
        _ => Vec::new(),
    };
    found.into_iter().chain(masks.into_iter().map(|mask| (mask, Idling::Masks))).collect()
}

fn parts(condition: &Value) -> Vec<Value> {
    let condition = if let Value::Bracket(marked) = condition { marked } else { condition };
    condition.conjuncts().into_iter().cloned().collect()
}

/// The conditions without which `value` is `number`, which is 0 or `-inf`. It lies behind `depth` `let`s.
fn unless(number: f64, value: &Value, lets: &Lets, depth: usize) -> Vec<Value> {
    let (same, is_zero) = (|operand: &Value| unless(number, operand, lets, depth), number == 0.0);
    let is_number =
        |operand: &Value| matches!(operand, Value::Const(_, own) if own.real() == number && own.imaginary() == 0.0);
    match value {
        Value::Let(local, named, body) => unless(number, body, &[lets, &[(*local, &**named)]].concat(), depth),
        Value::Local(_, local) if depth < 8 => match lets.iter().rfind(|(known, _)| known == local) {
            Some((_, named)) => unless(number, named, lets, depth + 1),
            None => Vec::new(),
        },
        Value::Select(condition, a, b) if is_number(b) => [parts(condition), same(a)].concat(),
        Value::Select(condition, a, b) if is_number(a) => {
            [vec![(**condition).clone().unary(UnaryOp::Not)], same(b)].concat()
        }
        Value::Cast(to, _) if !to.has_zero() => Vec::new(),
        Value::Cast(_, condition) if is_zero && condition.element() == Element::Bool => parts(condition),
        Value::Cast(to, a) if is_zero || (to.kind() == Kind::Float && to.bytes() > 1) => same(a),
        Value::Bracket(a) | Value::Stored(a) => same(a),
        Value::Binary(BinaryOp::Mul, a, b) if is_zero => [same(a), same(b)].concat(),
        Value::Binary(BinaryOp::Div, a, _) | Value::Unary(UnaryOp::Neg, a) | Value::UnlessZero(_, a) if is_zero => {
            same(a)
        }
        Value::Unary(UnaryOp::Exp, a) if is_zero && a.element().kind() == Kind::Float => {
            unless(f64::NEG_INFINITY, a, lets, depth)
        }
        Value::Binary(BinaryOp::Sub, a, top) if !is_zero && top.reads().is_empty() => same(a),
        Value::Binary(BinaryOp::Mul | BinaryOp::Div, a, scale) | Value::Binary(BinaryOp::Mul, scale, a)
            if scale.is_scale() =>
        {
            same(a)
        }
        _ => Vec::new(),
    }
}
