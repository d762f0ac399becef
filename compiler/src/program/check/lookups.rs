//! Integer tensors in subscripts, and what a read gives when such a subscript leaves its axis.

use super::scope::Declared;
use super::{Checked, count, packed};
use crate::expression::{Access, BinaryOp, Subscript, Value};
use einsmith_grammar::ast::{Expr, ExprKind, Name, Operator};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;

/// The element of `declared` at `subscripts`, as a subscript.
pub fn lookup(declared: &Declared, subscripts: Vec<Subscript>, span: Span) -> Checked<Subscript> {
    require_integers(declared, span)?;
    Ok(Subscript::Lookup(Access { tensor: declared.tensor.clone(), subscripts }.into()))
}

/// `segment(name, place)`, where `name` is `declared`.
pub fn segment(declared: &Declared, name: &Name, place: Subscript) -> Checked<Subscript> {
    require_integers(declared, name.span)
        .map_err(|error| error.advise(format!("count floats with `sum[e]({}[e] <= x)`", name.text)))?;
    if declared.tensor.element.is_packed() {
        let message = format!("`segment` cannot search `{}`, which is `{}`", name.text, declared.tensor.element);
        return Err(SourceError::new(ErrorKind::Type, message)
            .at(name.span, "packed")
            .advise(format!("widen it first, as in `let wide[e] = {}[e]`", name.text)));
    }
    if declared.extents.len() != 1 {
        let axes = count(declared.extents.len(), "axis", "axes");
        return Err(SourceError::new(
            ErrorKind::Rank,
            format!("`segment` needs a vector, and `{}` has {axes}", name.text),
        )
        .at(name.span, "not a vector")
        .at(declared.span, "declared here"));
    }
    let first = Access { tensor: declared.tensor.clone(), subscripts: vec![Subscript::constant(0)] };
    Ok(Subscript::Segment(first.into(), place.into()))
}

fn require_integers(Declared { tensor, span: declaration, .. }: &Declared, span: Span) -> Checked<()> {
    if tensor.element.kind() == Kind::Integer {
        return Ok(());
    }
    let message = format!("`{}` is `{}`, and a subscript needs integers", tensor.name, tensor.element);
    Err(SourceError::new(ErrorKind::Type, message)
        .at(span, "looked up here")
        .at(*declaration, "declared here")
        .advise(format!("convert it first, as in `let place[t] = i32({}[t])`", tensor.name)))
}

/// The condition that each subscript of `access` that `counts` is inside its axis, unless none does.
pub fn inside(access: &Access, counts: impl Fn(&Subscript) -> bool) -> Option<Value> {
    let axes = access.subscripts.iter().zip(&access.tensor.shape).filter(|(subscript, _)| counts(subscript));
    Value::all_of(axes.flat_map(|(it, extent)| [Some(Value::is_within(it, extent)), Value::is_exact(it)]).flatten())
}

/// What `access` reads without `else`. A lookup that leaves its axis gives NaN, so that a bad index shows.
pub fn read(access: Access) -> Value {
    match inside(&access, Subscript::looks_up) {
        Some(inside) if access.tensor.element.kind() >= Kind::Float => choice(access).or_nan(inside),
        _ => or_zero(access),
    }
}

/// `access else 0`.
pub fn or_zero(access: Access) -> Value {
    match Value::all_of(access.subscripts.iter().filter_map(Value::is_exact)) {
        Some(exact) => {
            let read = choice(access);
            let zero = Value::zero(read.element());
            Value::Select(exact.into(), read.into(), zero.into())
        }
        None => Value::Read(access),
    }
}

/// The element of `access` as one side of a `select`, which cannot have a packed type.
fn choice(access: Access) -> Value {
    let element = match access.tensor.element {
        Element::F4E2M1 => Element::F32,
        other => packed::widened(other),
    };
    Value::Read(access).cast(element)
}

/// The read and the value outside its tensor, if `value` is what [`read`] or an `else` gives.
pub fn as_padded(value: &Value) -> Option<(&Access, &Value)> {
    let Value::Select(condition, read, outside) = value else { return None };
    let read = match &**read {
        Value::Cast(to, inner) if to.holds(inner.element()) => inner,
        _ => read,
    };
    let Value::Read(access) = &**read else { return None };
    let conditions = [
        inside(access, Subscript::looks_up).filter(|_| value.as_or_nan().is_some()),
        inside(access, |it| !matches!(it, Subscript::Index(_))),
        Value::all_of(access.subscripts.iter().filter_map(Value::is_exact))
            .filter(|_| **outside == Value::zero(outside.element())),
    ];
    conditions.iter().flatten().contains(&**condition).then_some((access, outside))
}

/// The sides of `expr`, if it is a comparison that could bound an index: both are written as subscripts are, and
/// mean the same there. `/` does not, since in a value it gives a float.
pub fn sides(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    use Operator::{Equal, Greater, GreaterEqual, Less, LessEqual};
    fn is_linear(expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Chain(first, rest) => {
                let is_plain = |operator: &Operator| matches!(operator, Operator::Add | Operator::Sub | Operator::Mul);
                is_linear(first) && rest.iter().all(|(operator, operand)| is_plain(operator) && is_linear(operand))
            }
            ExprKind::Negate(inner) => is_linear(inner),
            _ => true,
        }
    }
    let ExprKind::Chain(first, rest) = &expr.kind else { return None };
    let [(operator @ (Less | LessEqual | Greater | GreaterEqual | Equal), second)] = &rest[..] else { return None };
    (is_linear(first) && is_linear(second)).then_some((first, *operator, second))
}

/// The comparison of two subscripts, if one holds an index outside its lookups and some lookup is in arithmetic.
///
/// As values they could wrap, which would keep a kernel from solving the comparison for that index.
pub fn comparison(a: Subscript, operator: Operator, b: Subscript) -> Option<Value> {
    fn has_index(subscript: &Subscript) -> bool {
        match subscript {
            Subscript::Index(_) => true,
            Subscript::Lookup(_) | Subscript::Segment(..) => false,
            _ => subscript.operands().into_iter().any(has_index),
        }
    }
    let is_computed = |side: &Subscript| side.looks_up() && !matches!(side, Subscript::Lookup(_));
    let applies = (has_index(&a) || has_index(&b)) && (is_computed(&a) || is_computed(&b));
    let [a, b] = [a, b].map(|side| Value::Integer(Element::I64, side));
    applies.then(|| match operator {
        Operator::Less => a.binary(BinaryOp::Less, b),
        Operator::LessEqual => a.binary(BinaryOp::LessEqual, b),
        Operator::Greater => b.binary(BinaryOp::Less, a),
        Operator::GreaterEqual => b.binary(BinaryOp::LessEqual, a),
        _ => a.binary(BinaryOp::Equal, b),
    })
}

/// Refuses a `condition` such as `j / 16 == page`, whose sides `are_subscripts`. In one of those `/` would round down.
pub fn refuse_equal_quotient(condition: &Expr, are_subscripts: impl Fn(&Expr) -> bool) -> Checked<()> {
    let ExprKind::Chain(first, rest) = &condition.kind else { return Ok(()) };
    let [(Operator::Equal | Operator::NotEqual, second)] = &rest[..] else { return Ok(()) };
    let divides =
        |side: &&Expr| matches!(&side.kind, ExprKind::Chain(_, links) if links.iter().any(|it| it.0 == Operator::Div));
    match [&**first, second].into_iter().find(divides).filter(|_| are_subscripts(first) && are_subscripts(second)) {
        Some(quotient) => Err(SourceError::new(ErrorKind::Type, "outside a subscript, `/` does not round down")
            .at(quotient.span, "a float, which is seldom whole")
            .advise("write `//`")),
        None => Ok(()),
    }
}
