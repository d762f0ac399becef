//! The statements of a contraction, in order. Those that define whole tensors are here: calls, slices and other names.

mod arguments;
mod call;

use super::functions::{self, Function};
use super::scope::{Declared, ExtentId, Scope};
use super::{Checked, count, declare_once, element, order, packed, slices, statement};
use crate::program::Role;
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::Element;
use itertools::Itertools;

/// What the left side of a statement says of one tensor.
struct Target {
    /// Its name in the program.
    name: String,
    element: Option<Element>,
    /// For each axis, its extent if that is known.
    extents: Option<Vec<Option<ExtentId>>>,
    /// The result that it is.
    result: Option<Declared>,
    span: Span,
}

impl Target {
    /// A tensor of which nothing is said.
    fn open(name: String, span: Span) -> Target {
        Target { name, element: None, extents: None, result: None, span }
    }
}

/// Checks the statements of `contraction`, whose frame `scope` has, and adds them to the program.
pub fn check(scope: &mut Scope, contraction: &ast::Contraction) -> Checked<()> {
    contraction.statements.iter().try_for_each(|written| add(scope, written))
}

/// Checks one statement, and adds it to the program.
pub fn add(scope: &mut Scope, written: &ast::Statement) -> Checked<()> {
    if defines_whole_tensors(scope, written) {
        whole_tensors(scope, written)
    } else if written.others.is_empty() {
        statement::check(scope, written)
    } else if let ExprKind::Call(name, _) = &written.value.kind {
        Err(call::unknown_contraction(scope, name))
    } else {
        Err(SourceError::new(ErrorKind::Statement, "only a call defines several tensors")
            .at(written.value.span, "not a call")
            .advise("give each a statement of its own"))
    }
}

/// Whether `written` is a call, a slice or another name for a tensor.
pub fn defines_whole_tensors(scope: &Scope, written: &ast::Statement) -> bool {
    is_call(scope, &written.value) || is_view(scope, written)
}

/// Whether `value` calls a contraction. One that has the name of a built-in function must be given a whole tensor.
fn is_call(scope: &Scope, value: &Expr) -> bool {
    let ExprKind::Call(name, arguments) = &value.kind else { return false };
    let is_whole = |it: &Expr| {
        matches!(it.kind, ExprKind::Named(..)) || it.is_slice() || has_axes(scope, it) || is_call(scope, it)
    };
    match scope.file.position(&name.text) {
        Some(position) if Function::exists(name) => {
            position < scope.frame.position
                && name.text != "segment"
                && name.text != "len"
                && arguments.iter().any(is_whole)
        }
        Some(_) => true,
        // What is given a whole tensor is meant as a contraction, and its name is misspelt.
        None => {
            !Function::exists(name)
                && functions::reduction(name).is_err()
                && !scope.frame.tensors.contains_key(&name.text)
                && arguments.iter().any(is_whole)
        }
    }
}

fn is_view(scope: &Scope, written: &ast::Statement) -> bool {
    written.others.is_empty()
        && (written.value.is_slice() || (written.indices.is_empty() && has_axes(scope, &written.value)))
}

/// Whether `value` is the bare name of a tensor that has axes.
fn has_axes(scope: &Scope, value: &Expr) -> bool {
    value.as_name().and_then(|name| scope.frame.tensors.get(&name.text)).is_some_and(|it| !it.extents.is_empty())
}

fn whole_tensors(scope: &mut Scope, written: &ast::Statement) -> Checked<()> {
    let targets: Vec<Target> = written.names().map(|name| target(scope, name, written)).try_collect()?;
    let values = match &written.value.kind {
        ExprKind::Call(name, arguments) => call::write_out(scope, name, arguments, written.value.span, &targets)?,
        _ => {
            let name = name_on_the_way(scope, &targets[0], None);
            vec![tensor(scope, &written.value, name)?.expect("it is a slice or a name")]
        }
    };
    for ((name, target), value) in written.names().zip(targets).zip(values) {
        let is_named = target.result.is_some() || !order::is_discarded(name, written);
        let declared = assign(scope, target, value, written.value.span)?;
        if is_named {
            scope.frame.unassigned.remove(&name.text);
            scope.frame.tensors.insert(name.text.clone(), declared);
        }
    }
    Ok(())
}

fn target(scope: &mut Scope, name: &Name, written: &ast::Statement) -> Checked<Target> {
    let (indices, span) =
        (statement::plain_indices(written)?, if written.others.is_empty() { written.left } else { name.span });
    let named = indices.iter().map(|index| scope.frame.extents.get(&index.text).copied()).collect_vec();
    if !written.is_let && scope.frame.unassigned.contains(&name.text) {
        let result = scope.frame.tensors[&name.text].clone();
        if !named.is_empty() {
            statement::require_rank(&result, named.len(), span)?;
        }
        for (own, &axis) in named.into_iter().zip(&result.extents) {
            scope.equate([own.unwrap_or(axis), axis], span)?;
        }
        let (element, extents) =
            (Some(result.tensor.element), Some(result.extents.iter().copied().map(Some).collect()));
        return Ok(Target {
            name: result.tensor.name.clone(),
            element,
            extents,
            span: result.span,
            result: Some(result),
        });
    }
    if order::is_discarded(name, written) {
        return Ok(Target::open(scope.new_name("", "unused"), span));
    }
    declare_once(&mut scope.frame.names, name)?;
    let element = written.element.as_ref().map(|name| packed::refuse(element(name)?, name, "a `let`")).transpose()?;
    Ok(Target {
        element,
        extents: Some(named).filter(|it| !it.is_empty()),
        ..Target::open(scope.own_name(&name.text), span)
    })
}

/// The name of a tensor of type `element` that is made for `target`: the target's own, unless it may be copied there.
fn name_on_the_way(scope: &mut Scope, target: &Target, element: Option<Element>) -> String {
    let is_target = target.result.is_none() && (target.element.is_none() || target.element == element);
    if is_target { target.name.clone() } else { scope.new_name(&target.name, "source") }
}

/// The whole tensor that `written` stands for, if it is a name, a slice or a call. A new one is called `name`.
fn tensor(scope: &mut Scope, written: &Expr, name: String) -> Checked<Option<Declared>> {
    Ok(match &written.kind {
        ExprKind::Name(own) if !scope.frame.scalars.contains_key(&own.text) => Some(scope.tensor(own)?.clone()),
        ExprKind::Read(of, list) if written.is_slice() => Some(slices::slice(scope, of, list, written.span, name)?),
        ExprKind::Read(own, list) if list.is_empty() => {
            let declared = scope.tensor(own)?.clone();
            statement::require_rank(&declared, 0, written.span)?;
            Some(declared)
        }
        ExprKind::Call(callee, arguments) if is_call(scope, written) => {
            call::write_out(scope, callee, arguments, written.span, &[Target::open(name, written.span)])?.pop()
        }
        _ => None,
    })
}

/// Requires `extents`, which are those of what is declared at `origin`, to be the target's.
fn fit(scope: &mut Scope, target: &Target, extents: &[ExtentId], origin: Span, place: Span) -> Checked<()> {
    let Some(wanted) = &target.extents else { return Ok(()) };
    if wanted.len() != extents.len() {
        let [wanted, given] = [wanted.len(), extents.len()].map(|rank| count(rank, "axis", "axes"));
        let error = SourceError::new(ErrorKind::Rank, format!("a tensor with {wanted} is assigned one with {given}"));
        let error = error.at(place, format!("this has {given}")).at(target.span, wanted);
        return Err(if origin == place { error } else { error.at(origin, "declared here") });
    }
    let mut pairs = wanted.iter().zip(extents).filter_map(|(wanted, &given)| Some([given, (*wanted)?]));
    pairs.try_for_each(|pair| require_equal(scope, pair, [origin, target.span], place))
}

/// Requires the extents of two axes, of tensors that are declared at `origins`, to be equal because of `place`.
fn require_equal(scope: &mut Scope, extents: [ExtentId; 2], origins: [Span; 2], place: Span) -> Checked<()> {
    scope.equate(extents, place).map_err(|error| {
        let error = SourceError::new(error.kind(), error.to_string()).at(place, "this needs them equal");
        let has = |side: usize| format!("has an axis of extent {}", scope.signature.extents[extents[side]].name);
        (0..2).filter(|&side| origins[side] != place).fold(error, |error, side| error.at(origins[side], has(side)))
    })
}

/// What `target` is once it is given `value`, which is written at `place`.
fn assign(scope: &mut Scope, target: Target, value: Declared, place: Span) -> Checked<Declared> {
    fit(scope, &target, &value.extents, value.span, place)?;
    let declared = match (target.result, target.element) {
        // A call has stored it there.
        (Some(result), _) if result.tensor.name == value.tensor.name => value,
        (Some(result), _) => slices::copy(scope, &value, Declared { span: place, ..result }, Role::Result)?,
        (None, Some(element)) if element != value.tensor.element => {
            let own = scope.temporary(target.name, element, value.extents.clone(), place);
            slices::copy(scope, &value, own, Role::TypedLet)?
        }
        (None, _) => value,
    };
    Ok(Declared { span: target.span, ..declared })
}
