//! Comparisons, `min` and `max`, which judge the numbers themselves even where no one type holds both.

use super::{Rules, Typed};
use crate::expression::{BinaryOp, Value};
use einsmith_runtime::Element::{F64, I64, U64};
use einsmith_runtime::{Kind, Number};

/// The comparison `op(a, b)`.
pub fn compare(rules: Rules, a: Typed, op: BinaryOp, b: Typed) -> Value {
    let is_signed_first = a.may_be_negative() && b.may_be_huge();
    if !(is_signed_first || (a.may_be_huge() && b.may_be_negative())) {
        let is_mixed = a.kind().max(b.kind()) == Kind::Float && (a.is_wide_integer() || b.is_wide_integer());
        let (a, b) = if is_mixed { (a.widen(F64), b.widen(F64)) } else { rules.unify(a, b, Kind::Integer) };
        return a.binary(op, b);
    }
    // If either has its top bit set, the signed one is the lesser. If one lacks it, that one's bits mean the same in
    // both types, so the other's type compares them. The smaller expression is the one that is computed twice.
    let (a, b) = if is_signed_first { (a.widen(I64), b.widen(U64)) } else { (a.widen(U64), b.widen(I64)) };
    let (tested, other) = if a.nodes().len() <= b.nodes().len() { (&a, &b) } else { (&b, &a) };
    let (bits, element) = (tested.clone().cast(I64), other.element());
    let compared = a.cast(element).binary(op, b.cast(element));
    if op == BinaryOp::NotEqual || (op != BinaryOp::Equal && is_signed_first) {
        bits.binary(BinaryOp::Less, Value::zero(I64)).binary(BinaryOp::Or, compared)
    } else {
        Value::zero(I64).binary(BinaryOp::LessEqual, bits).binary(BinaryOp::And, compared)
    }
}

/// `min(a, b)` or `max(a, b)`. Of a signed integer and a `u64`, the lesser is an `i64` and the greater a `u64`.
pub fn extreme(rules: Rules, a: Typed, op: BinaryOp, b: Typed) -> Value {
    let (a, b) = if a.may_be_huge() && b.may_be_negative() { (b, a) } else { (a, b) };
    if !(a.may_be_negative() && b.may_be_huge()) {
        let (a, b) = rules.unify_choices(a, b);
        return a.binary(op, b);
    }
    let (signed, unsigned) = (a.widen(I64), b.widen(U64));
    match op {
        BinaryOp::Max => signed.binary(op, Value::zero(I64)).cast(U64).binary(op, unsigned),
        _ => signed.binary(op, unsigned.binary(op, Value::Const(U64, Number::Integer(i64::MAX.into()))).cast(I64)),
    }
}
