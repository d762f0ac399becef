//! The built-in functions, casts and reductions.

use super::typing::comparison;
use super::typing::{Meaning, Rules, Typed};
use super::{Checked, count, unknown};
use crate::expression::{BinaryOp, ReduceOp, UnaryOp, Value};
use einsmith_grammar::ast::Name;
use einsmith_grammar::{ErrorKind, SourceError};
use einsmith_runtime::{Element, Kind};

const REDUCTIONS: [(&str, ReduceOp); 5] = [
    ("sum", ReduceOp::Sum),
    ("max", ReduceOp::Max),
    ("min", ReduceOp::Min),
    ("any", ReduceOp::Any),
    ("all", ReduceOp::All),
];

const UNARY: [(&str, UnaryOp); 15] = [
    ("abs", UnaryOp::Abs),
    ("exp", UnaryOp::Exp),
    ("log", UnaryOp::Log),
    ("sqrt", UnaryOp::Sqrt),
    ("erf", UnaryOp::Erf),
    ("tanh", UnaryOp::Tanh),
    ("round", UnaryOp::Round),
    ("floor", UnaryOp::Floor),
    ("sigmoid", UnaryOp::Sigmoid),
    ("relu", UnaryOp::Relu),
    ("gelu", UnaryOp::Gelu),
    ("silu", UnaryOp::Silu),
    ("conj", UnaryOp::Conj),
    ("real", UnaryOp::Real),
    ("imag", UnaryOp::Imag),
];

fn find<T: Copy>(table: &[(&str, T)], name: &Name) -> Option<T> {
    table.iter().find(|(known, _)| *known == name.text).map(|(_, op)| *op)
}

pub fn reduction(name: &Name) -> Checked<ReduceOp> {
    find(&REDUCTIONS, name)
        .ok_or_else(|| unknown("reduction", name).suggest(&name.text, "reductions", REDUCTIONS.map(|(name, _)| name)))
}

/// The body of a reduction, in the type of its accumulator.
pub fn term(rules: Rules, name: &Name, op: ReduceOp, body: Typed) -> Checked<Value> {
    let user = format!("`{}`", name.text);
    match op {
        ReduceOp::Any | ReduceOp::All => return body.condition(&user),
        ReduceOp::Max | ReduceOp::Min => body.require_real(&user)?,
        ReduceOp::Sum | ReduceOp::Prod => {}
    }
    Ok(rules.widen(body, Kind::Integer))
}

/// The function that `name` calls, looked up before its arguments are so that a misspelling is reported first.
pub enum Function {
    Cast(Element),
    Unary(UnaryOp),
    Extreme(BinaryOp),
    Select,
}

impl Function {
    pub fn named(name: &Name, arguments: usize) -> Checked<Function> {
        let function = match name.text.as_str() {
            "select" => Function::Select,
            "min" if arguments != 1 => Function::Extreme(BinaryOp::Min),
            "max" if arguments != 1 => Function::Extreme(BinaryOp::Max),
            text if let Some(element) = Element::from_name(text) => Function::Cast(element),
            _ if let Some(op) = find(&UNARY, name) => Function::Unary(op),
            text if find(&REDUCTIONS, name).is_some() => {
                return Err(SourceError::new(ErrorKind::Index, format!("`{text}` needs the indices that it reduces"))
                    .at(name.span, "no indices follow")
                    .advise(format!("list them in brackets, as in `{text}[k](…)`")));
            }
            "where" | "if" => return Err(unknown("function", name).advise("write `select(condition, a, b)`")),
            text => {
                let known = UNARY.iter().map(|(name, _)| *name).chain(["min", "max", "select", "len"]);
                return Err(unknown("function", name).suggest(text, "functions", known));
            }
        };
        let needed = match function {
            Function::Cast(_) | Function::Unary(_) => 1,
            Function::Extreme(_) => 2,
            Function::Select => 3,
        };
        if arguments == needed {
            return Ok(function);
        }
        let message = format!("`{}` takes {}", name.text, count(needed, "argument", "arguments"));
        Err(SourceError::new(ErrorKind::Type, message).at(name.span, format!("given {arguments}")))
    }

    pub fn apply(self, rules: Rules, name: &Name, arguments: Vec<Typed>) -> Checked<Value> {
        let user = format!("`{}`", name.text);
        let mut arguments = arguments.into_iter();
        let mut next = || arguments.next().expect("the arguments were counted");
        match self {
            Function::Cast(element) => cast(next(), element),
            Function::Unary(op) => unary(rules, op, next(), &user),
            Function::Extreme(op) => {
                let (a, b) = (next(), next());
                [&a, &b].iter().try_for_each(|side| side.require_real(&user))?;
                Ok(comparison::extreme(rules, a, op, b))
            }
            Function::Select => {
                let (condition, a, b) = (next().condition("the first argument of `select`")?, next(), next());
                Ok(rules.select(condition, a, b))
            }
        }
    }
}

fn cast(operand: Typed, to: Element) -> Checked<Value> {
    match operand.meaning {
        // It changes nothing yet, but says that this arithmetic is meant to wrap.
        Meaning::Value(value) if value.element() == to && matches!(to, Element::I32 | Element::U32) => {
            Ok(Value::Cast(to, value.into()))
        }
        Meaning::Value(value) if to.holds(value.element()) => Ok(value.bracketed().cast(to)),
        _ => operand.convert(to),
    }
}

fn unary(rules: Rules, op: UnaryOp, operand: Typed, user: &str) -> Checked<Value> {
    use UnaryOp::{Abs, Conj, Exp, Floor, Imag, Log, Real, Relu, Round, Sqrt, Tanh};
    if !matches!(op, Abs | Exp | Log | Sqrt | Tanh | Conj | Real | Imag) {
        operand.require_real(user)?;
    }
    let keeps_integers = matches!(op, Abs | Relu | Round | Floor | Conj | Real | Imag);
    let value = rules.widen(operand, if keeps_integers { Kind::Integer } else { Kind::Float });
    let element = value.element();
    Ok(match (op, element.kind()) {
        (Conj | Real, Kind::Integer | Kind::Float) | (Round | Floor, Kind::Integer) => value.bracketed(),
        (Imag, Kind::Integer | Kind::Float) => Value::zero(element),
        _ => value.unary(op),
    })
}
