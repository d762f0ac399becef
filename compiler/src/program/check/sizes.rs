//! `sizes` blocks.

use super::scope::Scope;
use super::typing::literal;
use super::{Checked, count, declare_once, subscript, unknown};
use crate::program::problem::{NamedProblem, Scalar};
use einsmith_grammar::ast::{self, Expr, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::{CallError, Number};
use itertools::Itertools;
use std::collections::HashMap;

pub fn check(scope: &Scope, block: &ast::Sizes) -> Checked<NamedProblem> {
    let (mut named, mut names, mut given) = (NamedProblem::default(), HashMap::new(), HashMap::new());
    for ast::Definition { name, value } in &block.values {
        declare_once(&mut names, name)?;
        if scope.frame.scalars.contains_key(&name.text) {
            let number = literal(value)?;
            scope.signature.problem().scalar(&name.text, number).map_err(refusal(ErrorKind::Type, value.span))?;
            named.scalars.insert(name.text.clone(), Scalar(number));
        } else {
            let (extent, number) = (extent(scope, name)?, whole(value)?);
            if number < 0 {
                let message = format!("extent `{}` cannot be {number}", name.text);
                return Err(SourceError::new(ErrorKind::Extent, message).at(value.span, "negative"));
            }
            given.insert(extent, (number, name.span.to(value.span)));
            named.sizes.insert(name.text.clone(), number);
        }
    }
    let mut tensors = HashMap::new();
    for (name, written) in &block.strides {
        declare_once(&mut tensors, name)?;
        named.strides.insert(name.text.clone(), strides(scope, name, written)?);
    }
    check_equalities(scope, &given)?;
    match named.problem(&scope.signature) {
        Ok(_) => Ok(named),
        Err(error @ CallError::MissingSize { .. }) => Err(SourceError::new(ErrorKind::Extent, error.to_string())
            .at(block.span, "incomplete")
            .advise("a `sizes` block gives every extent that `where` does not")),
        Err(error) => Err(refusal(ErrorKind::Extent, block.span)(error)),
    }
}

fn refusal(kind: ErrorKind, span: Span) -> impl Fn(CallError) -> SourceError {
    move |error| {
        let refusal = SourceError::new(kind, error.to_string()).at(span, "given here");
        miette::Diagnostic::help(&error).into_iter().fold(refusal, |refusal, help| refusal.advise(help.to_string()))
    }
}

fn extent(scope: &Scope, name: &Name) -> Checked<usize> {
    scope.frame.extents.get(&name.text).copied().ok_or_else(|| {
        let extents = scope.frame.extents.keys().filter(|name| !name.starts_with(|first: char| first.is_ascii_digit()));
        let known = extents.chain(scope.frame.scalars.keys()).sorted();
        unknown("extent or scalar", name).suggest(&name.text, "extents and scalars", known)
    })
}

fn whole(expr: &Expr) -> Checked<i64> {
    let number = literal(expr)?;
    let value = number.real() as i128;
    if !matches!(number, Number::Complex(..)) && value as f64 == number.real() {
        return subscript::constant(value, expr.span).map(|_| value as i64);
    }
    Err(SourceError::new(ErrorKind::Type, format!("{number} is not a whole number")).at(expr.span, "needs to be one"))
}

fn strides(scope: &Scope, name: &Name, written: &[Expr]) -> Checked<Vec<i64>> {
    let tensors = || scope.signature.parameters.iter().filter(|parameter| parameter.shape.is_some());
    if !tensors().any(|tensor| tensor.name == name.text) {
        let known = tensors().map(|tensor| &tensor.name);
        return Err(unknown("tensor parameter", name).suggest(&name.text, "tensor parameters", known));
    }
    let declared = &scope.frame.tensors[&name.text];
    if declared.extents.len() != written.len() {
        let (axes, strides) =
            (count(declared.extents.len(), "axis", "axes"), count(written.len(), "stride", "strides"));
        return Err(SourceError::new(ErrorKind::Rank, format!("`{}` has {axes}, but is given {strides}", name.text))
            .at(name.span, strides)
            .at(declared.span, format!("declared with {axes}")));
    }
    written.iter().map(whole).collect()
}

fn check_equalities(scope: &Scope, given: &HashMap<usize, (i64, Span)>) -> Checked<()> {
    for (equality, &(place, call)) in scope.signature.equalities.iter().zip(&scope.equality_places) {
        if let [Some(a), Some(b)] = equality.extents.map(|extent| given.get(&extent))
            && a.0 != b.0
        {
            let error = scope.unequal(equality.extents, [a.0, b.0], [a.1, b.1], place);
            return Err(call.into_iter().fold(error, |error, call| error.at(call, "in this call")));
        }
    }
    Ok(())
}
