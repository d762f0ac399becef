//! Slices such as `G[:o, o:]`.
//!
//! A slice of an input is a window: a tensor of its own that starts inside the input, and that no later stage can tell
//! from a whole one. A slice of a computed tensor is a `let` that copies it, which fusion folds into its readers.
//! So is one that may cut a byte of a packed input.

use super::scope::{Declared, ExtentId, Scope, within_limit};
use super::statement::require_rank;
use super::typing::Typed;
use super::{Checked, packed};
use crate::expression::{Access, Index, Subscript, Tensor, Value};
use crate::program::{Cut, Role, Slice};
use einsmith_grammar::ast::{Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{HostExpr, HostOp, InputWindow, SliceBounds};
use itertools::Itertools;
use std::sync::Arc;

/// What a slice takes of one axis.
struct Part {
    cut: Cut,
    /// `None` where the axis is dropped.
    extent: Option<ExtentId>,
}

/// The slice at `span` of the tensor `of`, as a tensor called `name`.
pub fn slice(scope: &mut Scope, of: &Name, written: &[Expr], span: Span, name: String) -> Checked<Declared> {
    let whole = scope.tensor(of)?.clone();
    let mut written = written.iter().map(Some).collect_vec();
    if let Some(at) = written.iter().position(|it| it.is_some_and(Expr::is_ellipsis)) {
        written.splice(at..=at, vec![None; (whole.extents.len() + 1).saturating_sub(written.len())]);
    }
    require_rank(&whole, written.len(), span)?;
    let part = |(axis, written)| part(scope, (axis, whole.extents[axis]), written, span);
    let parts: Vec<Part> = written.into_iter().enumerate().map(part).try_collect()?;
    let cuts_bytes = whole.tensor.element.is_packed() && !takes_whole_bytes(scope, &whole, &parts[parts.len() - 1].cut);
    let element = if cuts_bytes { packed::widened(whole.tensor.element) } else { whole.tensor.element };
    let own = scope.temporary(name, element, parts.iter().filter_map(|part| part.extent).collect(), span);
    match whole.tensor.storage {
        Storage::Parameter(parameter) if parameter < scope.signature.inputs().len() && !cuts_bytes => {
            let axes = whole.extents.iter().copied().enumerate().collect();
            window(scope, &whole, InputWindow { parameter, offset: 0.into(), axes }, &parts, own)
        }
        Storage::Window(number) if !cuts_bytes => {
            window(scope, &whole, scope.signature.windows[number].clone(), &parts, own)
        }
        _ => {
            let mut indices = 0..;
            let subscript = |part: &Part| {
                let index =
                    part.extent.and_then(|_| indices.next()).map(|index| Subscript::Index(index).times(part.cut.step));
                index.unwrap_or(Subscript::constant(0)).plus(Subscript::Fixed(part.cut.start.clone()))
            };
            let subscripts =
                parts.iter().map(subscript).zip(&parts).zip(&whole.extents).map(|((subscript, part), axis)| {
                    // A plain index would promise the extent of the whole axis.
                    let is_short = matches!(subscript, Subscript::Index(_)) && part.extent != Some(*axis);
                    if is_short { Subscript::Add(subscript.into(), Subscript::constant(0).into()) } else { subscript }
                });
            define(scope, own, Access { tensor: whole.tensor.clone(), subscripts: subscripts.collect() }, Role::Let)
        }
    }
}

/// Whether `cut`, of the last axis of the packed tensor `whole`, starts and ends between bytes in every call.
fn takes_whole_bytes(scope: &Scope, whole: &Declared, Cut { start, end, step }: &Cut) -> bool {
    fn is_even(value: &HostExpr, length: &HostExpr) -> bool {
        match value {
            HostExpr::Const(value) => value % 2 == 0,
            _ if value == length => true,
            HostExpr::Binary(HostOp::Mul, a, b) => is_even(a, length) || is_even(b, length),
            HostExpr::Binary(op, a, b) => *op != HostOp::Div && is_even(a, length) && is_even(b, length),
            _ => false,
        }
    }
    let length = scope.formula_of(whole.extents[whole.extents.len() - 1]);
    *step == 1 && is_even(start, &length) && end.as_ref().is_some_and(|end| is_even(end, &length))
}

/// Adds the statement that converts each element of `from` into `to`, which has the same extents.
pub fn copy(scope: &mut Scope, from: &Declared, to: Declared, role: Role) -> Checked<Declared> {
    define(scope, to, Access::plain(from.tensor.clone(), 0..from.extents.len()), role)
}

fn define(scope: &mut Scope, to: Declared, read: Access, role: Role) -> Checked<Declared> {
    let index = |(axis, extent): (usize, &HostExpr)| Index { name: format!("i{axis}"), extent: extent.clone() };
    let indices = to.tensor.shape.iter().enumerate().map(index).collect();
    let value = Typed::value(Value::Read(read), to.span).convert(to.tensor.element)?;
    scope.push(to, indices, value, role)
}

/// `own` as the `parts` of `whole`, which is the window `outer` or a whole input.
fn window(scope: &mut Scope, whole: &Declared, outer: InputWindow, parts: &[Part], own: Declared) -> Checked<Declared> {
    let along = || parts.iter().zip(&whole.tensor.strides);
    let start = along().enumerate().fold(HostExpr::from(0), |sum, (axis, (part, stride))| {
        let per_step = if whole.tensor.element.is_packed() && axis + 1 == parts.len() { 2 } else { 1 };
        sum + part.cut.start.clone().apply(HostOp::Div, per_step) * stride.clone()
    });
    let offset = within_limit(outer.offset + start * i64::from(whole.tensor.element.bytes()), own.span)?;
    let kept = along().filter(|(part, _)| part.extent.is_some());
    let strides = kept.map(|(part, stride)| within_limit(stride.clone() * part.cut.step, own.span)).try_collect()?;
    let axes = parts.iter().zip(outer.axes).filter_map(|(part, (axis, _))| Some((axis, part.extent?))).collect();
    let (window, windows) = (InputWindow { parameter: outer.parameter, offset, axes }, &mut scope.signature.windows);
    windows.push(window);
    let tensor = Tensor { storage: Storage::Window(windows.len() - 1), strides, ..Tensor::clone(&own.tensor) };
    let (tensor, cuts) = (Arc::new(tensor), parts.iter().map(|part| part.cut.clone()).collect());
    scope.slices.push(Slice { tensor: Arc::clone(&tensor), whole: whole.tensor.clone(), cuts });
    Ok(Declared { tensor, ..own })
}

/// What `written` takes of an axis, which is given with its extent. With `None`, that is all of it.
fn part(scope: &mut Scope, (axis, whole): (usize, ExtentId), written: Option<&Expr>, slice: Span) -> Checked<Part> {
    let (place, length) = (scope.place(slice), scope.formula_of(whole));
    let all = Part { cut: Cut { start: 0.into(), end: Some(length.clone()), step: 1 }, extent: Some(whole) };
    let Some(written) = written else { return Ok(all) };
    let ExprKind::Range(range) = &written.kind else {
        let start = bound(scope, written, whole)?;
        require(scope, SliceBounds { place, axis, start: start.clone(), end: None, extent: length }, written.span)?;
        return Ok(Part { cut: Cut { start, end: None, step: 1 }, extent: None });
    };
    let [first, last, step] = &**range;
    let start = first.as_ref().map_or(Ok(0.into()), |first| bound(scope, first, whole))?;
    let end = last.as_ref().map_or(Ok(length.clone()), |last| bound(scope, last, whole))?;
    let step = step.as_ref().map_or(Ok(1), |step| match scope.fixed(step)? {
        HostExpr::Const(step @ 1..) => Ok(step),
        _ => Err(SourceError::new(ErrorKind::Index, "the step of a slice must be a positive constant")
            .at(step.span, "not one")
            .advise("a subscript can take any step, as in `X[len(n) - 1 - i]`")),
    })?;
    if first.is_none() && last.is_none() && step == 1 {
        return Ok(all);
    }
    let formula = within_limit(difference(&end, &start).div_ceil(step), written.span)?;
    require(
        scope,
        SliceBounds { place, axis, start: start.clone(), end: Some(end.clone()), extent: length },
        written.span,
    )?;
    if let HostExpr::Const(..0) = formula {
        return Err(SourceError::new(ErrorKind::Extent, "this slice ends before it starts").at(written.span, "here"));
    }
    let mut name =
        last.as_ref().map_or_else(|| scope.signature.extents[whole].name.clone(), |last| scope.quote(last.span));
    if let Some(first) = first.as_ref().filter(|_| start != 0.into()) {
        let (text, is_sum) = (scope.quote(first.span), matches!(first.kind, ExprKind::Chain(..)));
        name = if is_sum { format!("{name} - ({text})") } else { format!("{name} - {text}") };
    }
    // A bare name would pass for the scalar or the extent that it is.
    let name = if step > 1 {
        format!("({name}) / {step}")
    } else if name.contains(' ') {
        name
    } else {
        format!(":{name}")
    };
    Ok(Part { cut: Cut { start, end: Some(end), step }, extent: Some(scope.derived(name, formula, written.span)?) })
}

/// A bound or a position on an axis of extent `whole`.
fn bound(scope: &Scope, written: &Expr, whole: ExtentId) -> Checked<HostExpr> {
    match scope.fixed(written)? {
        HostExpr::Const(back @ ..0) => {
            Err(SourceError::new(ErrorKind::Index, "the bounds of a slice cannot be negative")
                .at(written.span, "negative")
                .advise(format!("to count from the end, write `{} - {}`", scope.signature.extents[whole].name, -back)))
        }
        bound => Ok(bound),
    }
}

/// Makes each call check `bounds`, and refuses those that fail in every call.
fn require(scope: &mut Scope, bounds: SliceBounds, span: Span) -> Checked<()> {
    let end = bounds.end.clone().unwrap_or(bounds.start.clone() + 1);
    if let HostExpr::Const(excess @ 1..) = difference(&end, &bounds.extent) {
        let message = format!("this slice goes {excess} past the end of axis {}", bounds.axis);
        return Err(SourceError::new(ErrorKind::Extent, message).at(span, "outside the tensor"));
    }
    scope.signature.slice_bounds.push(bounds);
    Ok(())
}

/// `a - b` without the terms that cancel, so that `o:` of an axis of `o + v` has the very extent `v`.
fn difference(a: &HostExpr, b: &HostExpr) -> HostExpr {
    let (mut pending, mut constant, mut terms) = (vec![(b, -1i64), (a, 1)], 0i64, Vec::<(&HostExpr, i64)>::new());
    let is_small = |number: i64| number.unsigned_abs() <= 1 << 24;
    while let Some((part, factor)) = pending.pop() {
        match part {
            HostExpr::Const(value) if is_small(*value) && is_small(factor) => constant += value * factor,
            HostExpr::Binary(HostOp::Add, x, y) => pending.extend([(&**y, factor), (&**x, factor)]),
            HostExpr::Binary(HostOp::Sub, x, y) => pending.extend([(&**y, -factor), (&**x, factor)]),
            HostExpr::Binary(HostOp::Mul, x, y)
                if let (&HostExpr::Const(by), other) | (other, &HostExpr::Const(by)) = (&**x, &**y)
                    && is_small(by)
                    && is_small(factor) =>
            {
                pending.push((other, factor * by));
            }
            _ => match terms.iter_mut().find(|(known, _)| *known == part) {
                Some((_, sum)) => *sum += factor,
                None => terms.push((part, factor)),
            },
        }
    }
    terms.into_iter().fold(HostExpr::from(0), |sum, (part, factor)| sum + part.clone() * factor) + constant
}
