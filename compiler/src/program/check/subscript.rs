//! Integer arithmetic on indices and extents, in subscripts and after `where`.

use super::Checked;
use crate::expression::{Access, Subscript};
use einsmith_grammar::ast::{Expr, ExprKind, Name, Operator};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::{HostExpr, HostOp};

/// No memory has an offset near this, and a kernel can add many such numbers without overflow.
const LARGEST: i128 = einsmith_runtime::LARGEST_EXTENT as i128;

/// What the names in an integer expression stand for.
pub trait Names {
    /// A name on its own.
    fn bare(&self, name: &Name) -> Checked<Subscript>;

    /// `len(name)`.
    fn length(&self, name: &Name) -> Checked<HostExpr>;

    /// An element of the tensor `name`.
    fn lookup(&self, _name: &Name, _subscripts: &[Expr], span: Span) -> Checked<Subscript> {
        Err(depends_on_data(span))
    }

    /// `segment(ends, place)`.
    fn segment(&self, ends: &Name, _place: &Expr) -> Checked<Subscript> {
        Err(depends_on_data(ends.span))
    }
}

pub fn check<N: Names>(names: &N, expr: &Expr) -> Checked<Subscript> {
    match &expr.kind {
        ExprKind::Integer(value) => constant((*value).into(), expr.span).map(Subscript::Fixed),
        ExprKind::Name(name) => names.bare(name),
        ExprKind::Negate(inner) => Ok(negate(check(names, inner)?)),
        ExprKind::Call(function, arguments) => match (function.text.as_str(), &arguments[..]) {
            ("len", [Expr { kind: ExprKind::Name(name), .. }]) => names.length(name).map(Subscript::Fixed),
            ("len", _) => Err(not_affine("`len` takes the name of one index or extent", expr.span)),
            ("segment", [Expr { kind: ExprKind::Name(ends), .. }, place]) => names.segment(ends, place),
            ("segment", _) => {
                Err(SourceError::new(ErrorKind::Index, "`segment` takes the name of a vector, and a place")
                    .at(expr.span, "here")
                    .advise("write `segment(ends, t)`, where `ends` holds the running totals of the segments' lengths; name a slice with `let` first"))
            }
            (extreme @ ("min" | "max"), [a, b]) => match (check(names, a)?, check(names, b)?) {
                (Subscript::Fixed(a), Subscript::Fixed(b)) => {
                    fixed(a, if extreme == "min" { HostOp::Min } else { HostOp::Max }, b, expr.span)
                }
                _ => Err(not_affine(&format!("`{extreme}` of an index is not affine"), expr.span)),
            },
            (other, _) => Err(not_affine(&format!("`{other}` cannot be used in a subscript or an extent"), expr.span)),
        },
        ExprKind::Chain(first, rest) => chain(names, first, rest),
        ExprKind::Read(name, subscripts) => names.lookup(name, subscripts, expr.span),
        ExprKind::Else(read, outside) => match (check(names, read)?, check(names, outside)?) {
            (Subscript::Lookup(access), Subscript::Fixed(outside)) => Ok(or_outside(*access, outside)),
            _ => Err(not_affine("in a subscript, `else` takes a lookup and a number that is fixed for the call", expr.span)
                .advise("compute the place first, as in `let place[t] = ids[t - 1] else t`")),
        },
        ExprKind::Range(_) => Err(misplaced_range(expr.span)),
        _ => Err(not_affine("a subscript or an extent needs whole-number arithmetic", expr.span)),
    }
}

/// The element of `access`, and `outside` in place of the 0 that a lookup gives there.
fn or_outside(access: Access, outside: HostExpr) -> Subscript {
    let axes = access.subscripts.iter().zip(&access.tensor.shape);
    let beyond = axes.flat_map(|(place, extent)| {
        [negate(place.clone()), place.clone().plus(Subscript::Fixed(HostExpr::Const(1) - extent.clone()))]
    });
    let furthest = beyond.fold(Subscript::constant(0), |a, b| a.extreme(HostOp::Max, b));
    Subscript::Lookup(access.into()).plus(furthest.extreme(HostOp::Min, Subscript::constant(1)).times(outside))
}

pub fn chain<N: Names>(names: &N, first: &Expr, rest: &[(Operator, Expr)]) -> Checked<Subscript> {
    rest.iter().try_fold(check(names, first)?, |left, (operator, right)| {
        join(left, *operator, check(names, right)?, first.span.to(right.span))
    })
}

pub fn constant(value: i128, span: Span) -> Checked<HostExpr> {
    if (-LARGEST..=LARGEST).contains(&value) {
        return Ok(HostExpr::Const(value as i64));
    }
    Err(SourceError::new(ErrorKind::Limit, format!("{value} is beyond the limit of 2^48 for a subscript or an extent"))
        .at(span, "too large"))
}

fn join(left: Subscript, operator: Operator, right: Subscript, span: Span) -> Checked<Subscript> {
    use Subscript::Fixed;
    let (operator, right) = match (operator, right) {
        (Operator::Shl, Fixed(HostExpr::Const(count @ 0..=48))) => (Operator::Mul, Subscript::constant(1 << count)),
        (Operator::Shr, Fixed(HostExpr::Const(count @ 0..=48))) => (Operator::Div, Subscript::constant(1 << count)),
        (Operator::BitAnd, Fixed(HostExpr::Const(mask @ 0..))) if mask & (mask + 1) == 0 => {
            (Operator::Mod, Subscript::constant(mask + 1))
        }
        (Operator::Shl | Operator::Shr | Operator::BitAnd | Operator::BitOr, _) => {
            return Err(not_affine(
                "a subscript or an extent takes only shifts by a constant, and masks of low bits",
                span,
            )
            .advise("compute the place first, as in `let place[i] = i | 1`, and read `X[place[i]]`"));
        }
        other => other,
    };
    let op = match operator {
        Operator::Add => HostOp::Add,
        Operator::Sub => HostOp::Sub,
        Operator::Mul => HostOp::Mul,
        Operator::Div | Operator::FloorDiv => HostOp::Div,
        Operator::Mod => HostOp::Mod,
        _ => return Err(not_affine("a subscript or an extent is a number, not a condition", span)),
    };
    let is_divisor = match right {
        Fixed(HostExpr::Const(divisor)) => divisor > 0,
        _ => matches!(right, Fixed(_)),
    };
    match (op, left, right) {
        (HostOp::Div | HostOp::Mod, ..) if !is_divisor => {
            Err(not_affine("a divisor must be positive, and the same all through a call", span))
        }
        (_, Fixed(a), Fixed(b)) => fixed(a, op, b, span),
        (HostOp::Add, a, b) => Ok(Subscript::Add(a.into(), b.into())),
        (HostOp::Sub, a, b) => Ok(Subscript::Add(a.into(), negate(b).into())),
        (HostOp::Mul, Fixed(factor), a) | (HostOp::Mul, a, Fixed(factor)) => Ok(Subscript::Scale(a.into(), factor)),
        (HostOp::Div, a, Fixed(divisor)) => Ok(Subscript::Div(a.into(), divisor)),
        (HostOp::Mod, a, Fixed(divisor)) => Ok(Subscript::Mod(a.into(), divisor)),
        (_, a, b) if a.looks_up() || b.looks_up() => {
            Err(not_affine("a lookup cannot be multiplied by an index or by another lookup", span)
                .advise("compute the place first, as in `let place[t] = a[t] * b[t]`"))
        }
        _ => Err(not_affine("a product of two indices is not affine", span)),
    }
}

fn fixed(a: HostExpr, op: HostOp, b: HostExpr, span: Span) -> Checked<Subscript> {
    if let (HostExpr::Const(a), HostOp::Mul, HostExpr::Const(b)) = (&a, op, &b) {
        constant(i128::from(*a) * i128::from(*b), span)?;
    }
    Ok(Subscript::Fixed(a.apply(op, b)))
}

fn negate(subscript: Subscript) -> Subscript {
    match subscript {
        Subscript::Fixed(value) => Subscript::Fixed(HostExpr::Const(0) - value),
        other => Subscript::Scale(other.into(), HostExpr::Const(-1)),
    }
}

fn not_affine(message: &str, span: Span) -> SourceError {
    SourceError::new(ErrorKind::Index, message).at(span, "here").advise(
        "add and subtract indices and elements of integer tensors, \
         and use `*`, `/` or `%` with whole numbers, `len(k)` and integer scalars; \
         compute any other place first, as in `let place[t] = min(ids[t], 9)`",
    )
}

/// The error for a range at `span` that is no part of a slice.
pub fn misplaced_range(span: Span) -> SourceError {
    SourceError::new(ErrorKind::Index, "a slice cannot be part of an expression")
        .at(span, "a range")
        .advise("name it first, as in `let low = X[:n]`, and read `low[i]`")
}

fn depends_on_data(span: Span) -> SourceError {
    SourceError::new(ErrorKind::Extent, "an extent cannot depend on a tensor's data")
        .at(span, "here")
        .advise("give the most that it can be, and take fewer terms with a condition: `sum[j if j < length[b]](…)`")
}
