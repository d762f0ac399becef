//! Which products of `bf16` factors a gradient may read rounded to `bf16`, which halves what is kept of them.
//!
//! The forward pass used the wide value. So the rounding must stay a small relative error in all that the gradient
//! computes from it. That holds through factors and activations. It fails through a difference, `exp` or a maximum.

use super::draft::{Draft, Step, StepKind};
use super::parts::{is_activation, narrow_product};
use crate::expression::{BinaryOp, ReduceOp, UnaryOp, Value};
use einsmith_runtime::Element;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::HashMap;

/// What the rounding does to a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Error {
    None,
    Relative,
    /// Terms may cancel. That does no harm while the gradient has no use for the value.
    Any,
    Harmful,
}

/// Whether the gradient may read `step` rounded. It reads the tensors that `are_read`, and computes the others again.
pub fn may_be_rounded(draft: &Draft, steps: &[Step], step: &Step, are_read: impl Fn(Storage) -> bool) -> bool {
    let parts = step.sources().filter_map(|source| draft.step_of(source));
    let parts = parts.filter(|part| matches!(part.kind, StepKind::PartOf(_)) && part.left.len() == step.left.len());
    if !parts.chain([step]).any(|it| narrow_product(&it.value) == Some(Element::BF16)) {
        return false;
    }
    let mut errors = HashMap::from([(step.storage(), Error::Relative)]);
    steps.iter().skip_while(|it| it.storage() != step.storage()).skip(1).all(|later| {
        let error = error_of(&later.value, &errors);
        errors.extend((!are_read(later.storage())).then_some((later.storage(), error)));
        error != Error::Harmful
    })
}

fn error_of(value: &Value, errors: &HashMap<Storage, Error>) -> Error {
    use BinaryOp::*;
    let of_tensor = |storage| errors.get(&storage).copied().unwrap_or(Error::None);
    let own = value.operands().into_iter().map(|operand| error_of(operand, errors)).collect_vec();
    let worst = own.iter().copied().max().unwrap_or(Error::None);
    let has_zero = || value.operands().into_iter().any(|it| matches!(it, Value::Const(_, it) if it.is_zero()));
    let is_scaled = || value.operands().into_iter().any(|it| it.accesses().is_empty() && it.nodes().len() == 1);
    match (value, worst) {
        (Value::Read(read), _) => of_tensor(read.tensor.storage),
        (_, Error::None | Error::Harmful) => worst,
        (Value::Cast(to, inner), _) if to.kind() == inner.element().kind() => worst,
        (Value::Bracket(_) | Value::UnlessZero(..) | Value::Unary(UnaryOp::Neg, _), _) => worst,
        (Value::Select(..), _) if own[0] == Error::None => worst,
        (Value::Binary(Add | Sub, ..) | Value::Reduce(ReduceOp::Sum, ..), _) => Error::Any,
        (Value::Binary(Mul | Div, ..), Error::Relative) => worst,
        (Value::Binary(Mul, ..), _) if is_scaled() => worst,
        (Value::Unary(op, _), Error::Relative) if is_activation(*op) || *op == UnaryOp::Power(2) => worst,
        // Rounding keeps a sign.
        (Value::Binary(Max | Min, ..), Error::Relative) if has_zero() => worst,
        (Value::Binary(Less | LessEqual, ..), Error::Relative) if has_zero() => Error::None,
        _ => Error::Harmful,
    }
}
