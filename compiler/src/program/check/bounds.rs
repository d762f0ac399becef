//! How large the arithmetic on indices can get. Kernels do not check it for overflow, so each call is checked instead.

use crate::expression::{Index, LARGEST_LOOKUP, Subscript};
use crate::program::Statement;
use einsmith_runtime::{HostExpr, HostOp};
use std::collections::BTreeSet;

/// Bounds on the size of every subscript of `statements` that is not a plain index, and of the parts that it hides.
pub fn of(statements: &[Statement]) -> Vec<HostExpr> {
    let mut bounds = BTreeSet::new();
    for statement in statements {
        for subscript in statement.value.subscripts().filter(|subscript| !matches!(subscript, Subscript::Index(_))) {
            let bound = size(subscript, &statement.indices, &mut bounds);
            bounds.insert(bound);
        }
    }
    bounds.into_iter().collect()
}

/// A bound on the absolute value of `subscript`. Parts that may be larger than the whole go into `hidden`.
fn size(subscript: &Subscript, indices: &[Index], hidden: &mut BTreeSet<HostExpr>) -> HostExpr {
    match subscript {
        Subscript::Index(index) => indices[*index].extent.clone(),
        Subscript::Fixed(value) => absolute(value, hidden),
        Subscript::Add(a, b) => size(a, indices, hidden) + size(b, indices, hidden),
        Subscript::Extreme(_, a, b) => size(a, indices, hidden).apply(HostOp::Max, size(b, indices, hidden)),
        Subscript::Start(..) => unreachable!("no source has it"),
        Subscript::Lookup(_) | Subscript::Segment(..) => {
            for operand in subscript.operands() {
                let bound = size(operand, indices, hidden);
                hidden.insert(bound);
            }
            LARGEST_LOOKUP.into()
        }
        Subscript::Scale(a, factor) if a.looks_up() => {
            let bound = size(a, indices, hidden);
            hidden.insert(bound);
            absolute(factor, hidden).apply(HostOp::Max, LARGEST_LOOKUP)
        }
        Subscript::Scale(a, factor) => size(a, indices, hidden) * absolute(factor, hidden).apply(HostOp::Max, 1),
        Subscript::Div(a, divisor) | Subscript::Mod(a, divisor) => {
            let dividend = size(a, indices, hidden);
            hidden.insert(dividend.clone());
            let is_remainder = matches!(subscript, Subscript::Mod(..));
            if let HostExpr::Const(divisor) = *divisor {
                return if is_remainder { divisor.into() } else { dividend.div_ceil(divisor) };
            }
            // This has no value unless the divisor is positive, or there is nothing to divide.
            let extents = a.indices().into_iter().map(|index| indices[index].extent.clone().apply(HostOp::Min, 1));
            let is_empty = HostExpr::Const(1) - extents.fold(1.into(), |all: HostExpr, one| all * one);
            hidden.insert(HostExpr::Const(1).apply(HostOp::Div, divisor.clone() + is_empty));
            let divisor = absolute(divisor, hidden);
            if is_remainder { divisor } else { dividend }
        }
    }
}

fn absolute(value: &HostExpr, hidden: &mut BTreeSet<HostExpr>) -> HostExpr {
    let absolute = |value: &HostExpr| value.clone().apply(HostOp::Max, HostExpr::Const(0) - value.clone());
    let mut parts = vec![value];
    while let Some(part) = parts.pop() {
        match part {
            HostExpr::Binary(_, a, b) => parts.extend([&**a, &**b]),
            HostExpr::Scalar(_) => _ = hidden.insert(absolute(part)),
            _ => {}
        }
    }
    absolute(value)
}
