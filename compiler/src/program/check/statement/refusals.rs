//! The errors for a name that is used as what it is not.

use crate::program::check::functions::{self, Function, Reduction};
use crate::program::check::scope::{Declared, Scope};
use crate::program::check::{BUILTINS, Builtin, Checked, count, unknown};
use einsmith_grammar::ast::{Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span, nearest};
use itertools::Itertools;

/// The built-in function that is called as `name(arguments)`.
pub fn function(scope: &Scope, name: &Name, arguments: &[Expr]) -> Checked<Function> {
    let text = &name.text;
    // As in `max(X, axis=1)`.
    let has_axis =
        functions::reduction(name).is_ok() && arguments.iter().any(|it| matches!(it.kind, ExprKind::Named(..)));
    Function::named(name, if has_axis { 1 } else { arguments.len() }).map_err(|error| match scope.tensor(name) {
        Ok(_) => error.advise(format!("a tensor's subscripts are in brackets: `{text}[…]`")),
        Err(_) if scope.file.position(text).is_some() && !Function::exists(name) => {
            SourceError::new(ErrorKind::Statement, format!("the contraction `{text}` is called inside an expression"))
                .at(name.span, "called here")
                .advise(format!("give the call a statement of its own, as in `let T = {text}(…)`"))
        }
        Err(_) => error,
    })
}

/// The reduction that is written `name[…](…)`.
pub fn reduction(scope: &Scope, name: &Name) -> Checked<Reduction> {
    functions::reduction(name).map_err(|error| match scope.tensor(name) {
        Ok(_) => error.advise(format!("a product needs its `*`: `{}[…] * (…)`", name.text)),
        Err(_) => error,
    })
}

/// The error for a `name` that stands for no number where these `indices` are bound.
pub fn unknown_value<'a>(scope: &'a Scope, name: &Name, indices: impl IntoIterator<Item = &'a str>) -> SourceError {
    let text = &name.text;
    if scope.frame.extents.contains_key(text) {
        return unbound(name).advise(format!("its extent is written `len({text})`"));
    }
    let declared = scope.frame.scalars.keys().chain(scope.frame.tensors.keys()).map(String::as_str).chain(indices);
    let constants = BUILTINS.iter().filter(|builtin| builtin.is_constant()).map(Builtin::name);
    unknown("scalar or index", name).advise(match nearest(text, declared.sorted().chain(constants.map(|it| it as _))) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("a scalar is declared among the parameters, as in `{text}: f32`"),
    })
}

pub fn unbound(name: &Name) -> SourceError {
    SourceError::new(ErrorKind::Index, format!("index `{}` is neither on the left nor reduced", name.text))
        .at(name.span, "has no value here")
}

pub fn require_rank(declared: &Declared, given: usize, span: Span) -> Checked<()> {
    let rank = declared.extents.len();
    if given == rank {
        return Ok(());
    }
    let (axes, subscripts) = (count(rank, "axis", "axes"), count(given, "subscript", "subscripts"));
    Err(SourceError::new(ErrorKind::Rank, format!("`{}` has {axes}, but is given {subscripts}", declared.tensor.name))
        .at(span, subscripts)
        .at(declared.span, format!("declared with {axes}"))
        .advise(match given {
            0 => "a statement is about single elements, as in `C[m, n] = A[m, n] + b[n]`: give each axis a subscript",
            _ => "give one subscript for each axis",
        }))
}
