//! The operators on integers alone: `//`, `%`, `&`, `|`, `<<` and `>>`.

use super::{Meaning, Rules, Typed, integer};
use crate::expression::{BinaryOp, Value};
use crate::program::check::Checked;
use einsmith_runtime::{Element, Kind, Number};

/// `a op b`, where `sign` is how `op` is written.
pub fn binary(rules: Rules, a: Typed, (op, sign): (BinaryOp, &str), b: Typed) -> Checked<Typed> {
    let span = a.span.to(b.span);
    if let Some(float) = [&a, &b].into_iter().find(|side| side.kind() > Kind::Integer) {
        let help = match op {
            BinaryOp::FloorDiv => "of floats, write `floor(x / y)`",
            BinaryOp::Mod => {
                "divide integers with `//`, since `/` gives a float; of floats, write `x - floor(x / y) * y`"
            }
            _ => "cast it, as in `i32(…)`; comparisons need brackets, or `and` and `or`",
        };
        return Err(float.refuse(format!("`{sign}` takes integers"), help));
    }
    if let (Meaning::Literal(Number::Integer(a)), Meaning::Literal(Number::Integer(b))) = (&a.meaning, &b.meaning) {
        return Ok(Typed::literal(integer(fold(*a, op, *b), span)?, span));
    }
    let (op, element) = match (op, a.kind().max(b.kind())) {
        (BinaryOp::BitAnd, Kind::Bool) => (BinaryOp::And, Element::Bool),
        (BinaryOp::BitOr, Kind::Bool) => (BinaryOp::Or, Element::Bool),
        _ => (op, working_type(rules, &a, op, &b)),
    };
    Ok(Typed::value(Value::binary(a.widen(element), op, b.widen(element)), span))
}

/// Where no type holds both operands, the left one keeps its value: a hash keeps its top bit, and a dividend its sign.
fn working_type(rules: Rules, a: &Typed, op: BinaryOp, b: &Typed) -> Element {
    let divides_by_negative =
        matches!((op, &b.meaning), (BinaryOp::FloorDiv | BinaryOp::Mod, Meaning::Literal(Number::Integer(..0))));
    match rules.promote(&[a, b], Kind::Integer) {
        _ if (a.may_be_huge() && !divides_by_negative) || (op == BinaryOp::BitAnd && b.may_be_huge()) => Element::U64,
        Element::U64 if a.may_be_negative() => Element::I64,
        promoted => promoted,
    }
}

/// `None` if the outcome is far past 64 bits.
fn fold(a: i128, op: BinaryOp, b: i128) -> Option<i128> {
    match op {
        BinaryOp::FloorDiv | BinaryOp::Mod if b == 0 => Some(0),
        BinaryOp::FloorDiv => Some(num_integer::div_floor(a, b)),
        BinaryOp::Mod => Some(num_integer::mod_floor(a, b)),
        BinaryOp::BitAnd => Some(a & b),
        BinaryOp::BitOr => Some(a | b),
        BinaryOp::Shl if b < 0 => Some(0),
        BinaryOp::Shl => a.checked_mul(1 << b.min(64)),
        _ => Some(a >> if (0..64).contains(&b) { b } else { 64 }),
    }
}
