//! Reads that may leave their tensor: `else`, and the places where the 0 that they give without it would mislead.

use super::Checked;
use super::typing::{Meaning, Rules, Typed};
use crate::contraction::{Access, BinaryOp, Index, IndexId, Subscript, Value};
use einsmith_grammar::ast::{Expr, ExprKind};
use einsmith_grammar::{ErrorKind, SourceError};
use einsmith_runtime::{Element, HostExpr, HostOp, Kind, Number, Reach};

/// `written else outside`, where `read` is the meaning of `written`.
pub fn padded(rules: Rules, written: &Expr, read: Typed, mut outside: Typed) -> Checked<Value> {
    let (ExprKind::Read(..), Meaning::Value(Value::Read(access))) = (&written.kind, &read.meaning) else {
        return Err(SourceError::new(ErrorKind::Syntax, "`else` follows an element of a tensor")
            .at(written.span, "not one")
            .advise("write it straight after the subscripts, as in `X[p - 1] else 0`; a choice is `select(c, a, b)`"));
    };
    let (element, inside) = (access.tensor.element, inside(access));
    let stays_whole = element.kind() == Kind::Integer && rules.result.is_none_or(|to| to.kind() <= Kind::Integer);
    match outside.meaning {
        // As a float, it would round every large integer that it is compared with.
        Meaning::Literal(end @ Number::Float(value)) if value.is_infinite() && stays_whole => {
            outside.meaning = Meaning::Literal(element.round(end));
        }
        Meaning::Literal(number @ Number::Integer(0 | 1)) if element == Element::Bool => {
            outside.meaning = Meaning::Value(Value::Const(element, number));
        }
        _ => {}
    }
    let is_zero = matches!(outside.meaning, Meaning::Literal(Number::Integer(0)));
    Ok(match inside {
        Some(inside) if !is_zero => rules.select(inside, read, outside),
        // A plain read gives 0 outside, and can feed a matrix instruction as it is.
        _ if is_zero => read.widen(element),
        _ => rules.select(Value::Const(Element::Bool, Number::Integer(1)), read, outside),
    })
}

/// The subscripts of `access` that can leave their axis, each with that axis's position and extent.
fn loose_axes(access: &Access) -> impl Iterator<Item = (usize, (&Subscript, &HostExpr))> {
    let axes = access.subscripts.iter().zip(&access.tensor.shape).enumerate();
    axes.filter(|(_, (subscript, _))| !matches!(subscript, Subscript::Index(_)))
}

/// The condition that `access` is inside its tensor, unless it always is.
fn inside(access: &Access) -> Option<Value> {
    let bounds = loose_axes(access).flat_map(|(_, (subscript, extent))| {
        let [at, end] =
            [subscript.clone(), Subscript::Fixed(extent.clone())].map(|at| Value::Integer(Element::I64, at));
        [Value::zero(Element::I64).binary(BinaryOp::LessEqual, at.clone()), at.binary(BinaryOp::Less, end)]
    });
    bounds.reduce(|a, b| a.binary(BinaryOp::And, b))
}

/// An operand of `max`, `min` or `all`.
pub struct Site<'a> {
    /// Which of those.
    pub user: &'a str,
    /// The source.
    pub text: &'a str,
    /// The indices of the statement, and those of them that are in scope.
    pub indices: &'a [Index],
    pub in_scope: Vec<IndexId>,
}

impl Site<'_> {
    /// What a call must keep inside its tensor, if the operand is a read with no `else`, or a cast of one.
    pub fn reaches(&self, mut written: &Expr, operand: &Typed) -> Vec<Reach> {
        while let ExprKind::Call(name, arguments) = &written.kind
            && let (Some(_), [inner]) = (Element::from_name(&name.text), &arguments[..])
        {
            written = inner;
        }
        let (ExprKind::Read(..), Meaning::Value(value)) = (&written.kind, &operand.meaning) else { return Vec::new() };
        let place = written.span.of(self.text).split_whitespace().collect::<Vec<_>>().join(" ");
        let reach = |(axis, (subscript, extent)): (usize, (&Subscript, &HostExpr))| Reach {
            place: place.clone(),
            user: self.user.to_owned(),
            axis,
            ends: self.ends(subscript),
            extent: extent.clone(),
            loops: self.in_scope.iter().map(|&index| self.indices[index].extent.clone()).collect(),
        };
        value.reads().into_iter().flat_map(loose_axes).map(reach).collect()
    }

    /// The least and the greatest value of `subscript`. They are exact unless an index is in two quotients or
    /// remainders, or both inside and outside one.
    fn ends(&self, subscript: &Subscript) -> [HostExpr; 2] {
        let mut terms = Vec::new();
        let constant = collect_terms(subscript, 1.into(), &mut terms);
        terms.into_iter().fold([constant.clone(), constant], |[low, high], (part, factor)| {
            let [a, b] = self.ends_of_part(part).map(|end| end * factor.clone());
            match factor {
                HostExpr::Const(0..) => [low + a, high + b],
                HostExpr::Const(_) => [low + b, high + a],
                _ => [low + a.clone().apply(HostOp::Min, b.clone()), high + a.apply(HostOp::Max, b)],
            }
        })
    }

    fn ends_of_part(&self, part: &Subscript) -> [HostExpr; 2] {
        match part {
            Subscript::Index(index) => [0.into(), self.indices[*index].extent.clone() - 1],
            Subscript::Div(dividend, divisor) => self.ends(dividend).map(|end| end.apply(HostOp::Div, *divisor)),
            // Each level would double the formula.
            Subscript::Mod(dividend, divisor) if divides(dividend) => [0.into(), (divisor - 1).into()],
            Subscript::Mod(dividend, divisor) => {
                let [low, high] = self.ends(dividend);
                let lap = |end: &HostExpr| end.clone().apply(HostOp::Div, *divisor) * *divisor;
                [(low.clone() - lap(&high)).apply(HostOp::Max, 0), (high - lap(&low)).apply(HostOp::Min, divisor - 1)]
            }
            _ => self.ends(part),
        }
    }
}

fn divides(subscript: &Subscript) -> bool {
    match subscript {
        Subscript::Index(_) | Subscript::Fixed(_) => false,
        Subscript::Add(a, b) => divides(a) || divides(b),
        Subscript::Scale(a, _) => divides(a),
        Subscript::Div(..) | Subscript::Mod(..) => true,
    }
}

/// Adds `factor` times `subscript` to `terms`, which has a factor for each distinct part, and returns the constant.
fn collect_terms<'a>(
    subscript: &'a Subscript,
    factor: HostExpr,
    terms: &mut Vec<(&'a Subscript, HostExpr)>,
) -> HostExpr {
    match subscript {
        Subscript::Fixed(value) => value.clone() * factor,
        Subscript::Add(a, b) => collect_terms(a, factor.clone(), terms) + collect_terms(b, factor, terms),
        Subscript::Scale(a, by) => collect_terms(a, factor * by.clone(), terms),
        part => {
            match terms.iter_mut().find(|(known, _)| *known == part) {
                Some((_, sum)) => *sum = sum.clone() + factor,
                None => terms.push((part, factor)),
            }
            0.into()
        }
    }
}
