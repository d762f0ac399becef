//! The 4-bit types. The checker types their tensors like any other, and at its end makes each a tensor of bytes.

use super::Checked;
use crate::expression::{Access, BinaryOp, Subscript, Tensor, UnaryOp, Value};
use crate::program::Statement;
use einsmith_grammar::ast::Name;
use einsmith_grammar::{ErrorKind, SourceError};
use einsmith_runtime::{Element, HostExpr, HostOp};
use std::sync::Arc;

/// The narrowest type that holds `element`, and that a `let` can have.
pub fn widened(element: Element) -> Element {
    match element {
        Element::I4 => Element::I8,
        Element::U4 => Element::U8,
        Element::F4E2M1 => Element::F8E4M3,
        other => other,
    }
}

/// Refuses a packed `element`, which is written at `name` as the type of `what`.
pub fn refuse(element: Element, name: &Name, what: &str) -> Checked<Element> {
    if !element.is_packed() {
        return Ok(element);
    }
    Err(SourceError::new(ErrorKind::Type, format!("{what} cannot have the type `{element}`"))
        .at(name.span, "only an input tensor with at least one axis can")
        .advise(format!(
            "`{}` holds every `{element}`; to make 4-bit codes, join two into a `u8` with `<<` and `|`",
            widened(element)
        )))
}

/// `statements` with each packed tensor as its bytes, unless they read none.
pub fn as_bytes(statements: &[Statement]) -> Option<Vec<Statement>> {
    let mut accesses = statements.iter().flat_map(|statement| statement.value.accesses());
    let rewrite = |statement: &Statement| {
        let value = statement.value.map_subscripts(&unpack_lookups).rewrite(&mut |node| match node {
            Value::Read(access) if access.tensor.element.is_packed() => Some(read(access)),
            _ => None,
        });
        Statement { value, ..statement.clone() }
    };
    accesses.any(|access| access.tensor.element.is_packed()).then(|| statements.iter().map(rewrite).collect())
}

/// The byte that holds the element of `access`, and which half of it that is. Outside the tensor the byte reads 0,
/// which is the code of 0 in each type.
fn locate(Access { tensor, subscripts }: &Access) -> (Access, Subscript) {
    let (mut tensor, mut subscripts) = (Tensor { element: Element::U8, ..Tensor::clone(tensor) }, subscripts.clone());
    let last = subscripts.len() - 1;
    let [byte, half] = match &subscripts[last] {
        Subscript::Fixed(place) => [HostOp::Div, HostOp::Mod].map(|op| Subscript::Fixed(place.clone().apply(op, 2))),
        place => [Subscript::Div, Subscript::Mod].map(|op| op(place.clone().into(), HostExpr::Const(2))),
    };
    (tensor.shape[last], subscripts[last]) = (tensor.shape[last].clone().apply(HostOp::Div, 2), byte);
    (Access { tensor: Arc::new(tensor), subscripts }, half)
}

fn read(access: &Access) -> Value {
    let (byte, half) = locate(access);
    let shifted =
        Value::Read(byte).cast(Element::I32).binary(BinaryOp::Shr, Value::Integer(Element::I32, half.times(4)));
    shifted.unary(UnaryOp::Nibble(access.tensor.element))
}

/// A subscript has no shift by a variable, so the half that is not wanted is made the greater, and the lesser is taken.
fn unpack_lookups(subscript: &Subscript) -> Subscript {
    subscript.rewrite(&|part| {
        let Subscript::Lookup(access) = part else { return None };
        let element = Some(access.tensor.element).filter(|element| element.is_packed())?;
        let (byte, half) = locate(&access.map_subscripts(unpack_lookups));
        let [low, high] =
            [Subscript::Mod, Subscript::Div].map(|op| op(Subscript::Lookup(byte.clone().into()).into(), 16.into()));
        let high = high.plus(half.clone().times(-16)).plus(Subscript::constant(16));
        let code = low.plus(half.times(16)).extreme(HostOp::Min, high);
        Some(match element {
            Element::I4 => {
                Subscript::Mod(code.plus(Subscript::constant(8)).into(), 16.into()).plus(Subscript::constant(-8))
            }
            _ => code,
        })
    })
}
