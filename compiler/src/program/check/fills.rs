//! The `fill`s of a `sizes` block.

use super::scope::Scope;
use super::{Checked, declare_once, subscript, unknown};
use crate::expression::Subscript;
use crate::program::Fill;
use einsmith_grammar::ast::{self, Expr, ExprKind};
use einsmith_grammar::{ErrorKind, SourceError};
use einsmith_runtime::Kind;
use std::collections::HashMap;

/// Each fill, with the position of its parameter.
pub fn check(scope: &Scope, block: &ast::Sizes) -> Checked<Vec<(usize, Fill)>> {
    let (inputs, mut names) = (scope.signature.inputs(), HashMap::new());
    let one = |ast::Definition { name, value }: &ast::Definition| {
        declare_once(&mut names, name)?;
        let tensors = || inputs.iter().enumerate().filter(|(_, input)| input.shape.is_some());
        let Some((position, input)) = tensors().find(|(_, input)| input.name == name.text) else {
            let known = tensors().map(|(_, input)| &input.name);
            return Err(unknown("input tensor", name).suggest(&name.text, "input tensors", known));
        };
        if input.element.kind() != Kind::Integer {
            let message = format!("`fill` is for integer tensors, and `{}` is `{}`", name.text, input.element);
            return Err(SourceError::new(ErrorKind::Type, message).at(name.span, "not an integer tensor"));
        }
        Ok((position, fill(scope, value)?))
    };
    block.fills.iter().map(one).collect()
}

fn fill(scope: &Scope, value: &Expr) -> Checked<Fill> {
    let size = |expr| match subscript::check(scope, expr)? {
        Subscript::Fixed(size) => Ok(size),
        _ => unreachable!("no index is in scope"),
    };
    match &value.kind {
        ExprKind::Name(name) if name.text == "permutation" => Ok(Fill::Permutation),
        ExprKind::Call(name, list) if let ("below", [bound]) = (&*name.text, &list[..]) => size(bound).map(Fill::Below),
        ExprKind::Call(name, list) if let ("offsets", [total]) = (&*name.text, &list[..]) => {
            size(total).map(Fill::Offsets)
        }
        _ => Err(SourceError::new(ErrorKind::Syntax, "this is no way to fill a tensor")
            .at(value.span, "unknown")
            .advise("the ways are `below(n)`, `offsets(n)` and `permutation`")),
    }
}
