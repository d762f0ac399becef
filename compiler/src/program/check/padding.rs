//! Reads that may leave their tensor: `else`, and the places where the 0 that they give without it would mislead.

use super::range::ends;
use super::typing::{Meaning, Rules, Typed};
use super::{Checked, lookups};
use crate::expression::integers::Interval;
use crate::expression::{Access, Index, IndexId, ReduceOp, Subscript, Value};
use einsmith_grammar::ast::{Expr, ExprKind};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::{Element, HostExpr, Kind, Number, SubscriptRange};

/// The error for an `else` after something at `span` that is no read.
pub fn misplaced(span: Span) -> SourceError {
    SourceError::new(ErrorKind::Syntax, "`else` follows an element of a tensor")
        .at(span, "not one")
        .advise("write it straight after the subscripts, as in `X[p - 1] else 0`; a choice is `select(c, a, b)`")
}

/// `access else outside`, where the read is at `span`, and `user` is what the whole is directly under.
pub fn padded(rules: Rules, user: Option<ReduceOp>, access: Access, span: Span, mut outside: Typed) -> Checked<Value> {
    let (element, inside) = (access.tensor.element, lookups::inside(&access, |it| !matches!(it, Subscript::Index(_))));
    match outside.meaning {
        // A plain read gives 0 outside, and can feed a matrix instruction as it is.
        Meaning::Literal(Number::Integer(0)) if element.has_zero() => return Ok(lookups::or_zero(access)),
        Meaning::Literal(one @ Number::Integer(1)) if element == Element::Bool => {
            outside.meaning = Meaning::Value(Value::Const(element, one));
        }
        _ if element.kind() == Kind::Integer && outside.kind() == Kind::Float && !rules.ends_in_float => {
            outside = Typed { span: outside.span, meaning: beside_integers(element, rules.result, user, outside)? };
        }
        _ => {}
    }
    let read = Typed::value(Value::Read(access), span);
    Ok(rules.select(inside.unwrap_or(Value::Const(Element::Bool, Number::Integer(1))), read, outside))
}

/// The float `outside`, in a type that does not round the integers of type `element` that it pads.
fn beside_integers(
    element: Element,
    result: Option<Element>,
    user: Option<ReduceOp>,
    outside: Typed,
) -> Checked<Meaning> {
    if let Meaning::Literal(number) = outside.meaning {
        let whole = Element::I64.round(number);
        // Past the range of the tensor, it loses to every element, as the end of that range does.
        let end = result.filter(|result| result.kind() == Kind::Integer && result.holds(element)).unwrap_or(element);
        let end = end.round(number);
        let always_loses = match user {
            Some(ReduceOp::Max) => number.real() < Interval::of(element).min as f64,
            Some(ReduceOp::Min) => number.real() > Interval::of(element).max as f64,
            _ => false,
        };
        if whole.real() == number.real() {
            return Ok(Meaning::Literal(whole));
        } else if always_loses {
            return Ok(Meaning::Literal(end));
        }
    }
    if !Element::F64.holds(element) {
        return Err(SourceError::new(
            ErrorKind::Type,
            format!("a float after `else` would round the `{element}` elements"),
        )
        .at(outside.span, "a float")
        .advise("give a whole number; an infinity is exact only where the read is directly under `max` or `min`"));
    }
    Ok(Meaning::Value(outside.widen(Element::F64)))
}

/// The subscripts of `access` that can leave their axis whatever the data, each with that axis's position and extent.
fn loose_axes(access: &Access) -> impl Iterator<Item = (usize, (&Subscript, &HostExpr))> {
    let axes = access.subscripts.iter().zip(&access.tensor.shape).enumerate();
    axes.filter(|(_, (subscript, _))| !matches!(subscript, Subscript::Index(_)) && !subscript.looks_up())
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
    pub fn subscript_ranges(&self, mut written: &Expr, operand: &Typed) -> Vec<SubscriptRange> {
        while let ExprKind::Call(name, arguments) = &written.kind
            && let (Some(_), [inner]) = (Element::from_name(&name.text), &arguments[..])
        {
            written = inner;
        }
        let (ExprKind::Read(..), Meaning::Value(value)) = (&written.kind, &operand.meaning) else { return Vec::new() };
        let place = written.span.of(self.text).split_whitespace().collect::<Vec<_>>().join(" ");
        let range = |(axis, (subscript, extent)): (usize, (&Subscript, &HostExpr))| SubscriptRange {
            place: place.clone(),
            user: self.user.to_owned(),
            axis,
            ends: ends(self.indices, subscript),
            extent: extent.clone(),
            loops: self.in_scope.iter().map(|&index| self.indices[index].extent.clone()).collect(),
        };
        value.reads().into_iter().flat_map(loose_axes).map(range).collect()
    }
}
