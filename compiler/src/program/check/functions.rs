//! The built-in functions, casts and reductions.

use super::typing::comparison;
use super::typing::{Meaning, Rules, Typed};
use super::{BUILTINS, Builtin, Checked, count, habits, unknown};
use crate::expression::{BinaryOp, ReduceOp, UnaryOp, Value};
use einsmith_grammar::ast::Name;
use einsmith_grammar::{ErrorKind, SourceError};
use einsmith_runtime::{Element, Kind, Number};

/// A reduction of the source.
#[derive(Clone, Copy)]
pub enum Reduction {
    Plain(ReduceOp),
    Mean,
    LogSumExp,
    /// `argmax` or `argmin`.
    Position(ReduceOp),
}

impl Reduction {
    /// The operation that its terms meet first.
    pub fn op(self) -> ReduceOp {
        match self {
            Reduction::Plain(op) | Reduction::Position(op) => op,
            Reduction::Mean => ReduceOp::Sum,
            Reduction::LogSumExp => ReduceOp::Max,
        }
    }
}

const REDUCTIONS: [(&str, Reduction); 10] = [
    ("sum", Reduction::Plain(ReduceOp::Sum)),
    ("prod", Reduction::Plain(ReduceOp::Prod)),
    ("mean", Reduction::Mean),
    ("max", Reduction::Plain(ReduceOp::Max)),
    ("min", Reduction::Plain(ReduceOp::Min)),
    ("argmax", Reduction::Position(ReduceOp::Max)),
    ("argmin", Reduction::Position(ReduceOp::Min)),
    ("logsumexp", Reduction::LogSumExp),
    ("any", Reduction::Plain(ReduceOp::Any)),
    ("all", Reduction::Plain(ReduceOp::All)),
];

const UNARY: [(&str, UnaryOp); 20] = [
    ("abs", UnaryOp::Abs),
    ("exp", UnaryOp::Exp),
    ("log", UnaryOp::Log),
    ("expm1", UnaryOp::Expm1),
    ("log1p", UnaryOp::Log1p),
    ("sin", UnaryOp::Sin),
    ("cos", UnaryOp::Cos),
    ("sign", UnaryOp::Sign),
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

pub fn reduction(name: &Name) -> Checked<Reduction> {
    find(&REDUCTIONS, name).ok_or_else(|| {
        let error = unknown("reduction", name).suggest(&name.text, "reductions", REDUCTIONS.map(|(name, _)| name));
        habits::function(&name.text).into_iter().fold(error, SourceError::advise)
    })
}

/// The body of a reduction, in the type of its accumulator.
pub fn term(rules: Rules, name: &Name, reduction: Reduction, body: Typed) -> Checked<Value> {
    let user = format!("`{}`", name.text);
    match reduction.op() {
        ReduceOp::Any | ReduceOp::All => return body.condition(&user),
        ReduceOp::Max | ReduceOp::Min => body.require_real(&user)?,
        ReduceOp::Sum | ReduceOp::Prod => {}
    }
    Ok(rules.widen(body, if let Reduction::LogSumExp = reduction { Kind::Float } else { Kind::Integer }))
}

/// The function that `name` calls, looked up before its arguments are so that a misspelling is reported first.
pub enum Function {
    Cast(Element),
    Unary(UnaryOp),
    Extreme(BinaryOp),
    Select,
    Pow,
    Rsqrt,
    Ceil,
}

impl Function {
    /// Whether a built-in function is called `name`.
    pub fn exists(name: &Name) -> bool {
        ["len", "segment"].contains(&&*name.text) || (1..=3).any(|arguments| Function::named(name, arguments).is_ok())
    }

    pub fn named(name: &Name, arguments: usize) -> Checked<Function> {
        let function = match name.text.as_str() {
            "select" => Function::Select,
            "pow" => Function::Pow,
            "rsqrt" => Function::Rsqrt,
            "ceil" => Function::Ceil,
            "min" if arguments != 1 => Function::Extreme(BinaryOp::Min),
            "max" if arguments != 1 => Function::Extreme(BinaryOp::Max),
            text if let Some(element) = Element::from_name(text) => Function::Cast(element),
            _ if let Some(op) = find(&UNARY, name) => Function::Unary(op),
            text if find(&REDUCTIONS, name).is_some() => {
                return Err(SourceError::new(ErrorKind::Index, format!("`{text}` needs the indices that it reduces"))
                    .at(name.span, "no indices follow")
                    .advise(format!("list them in brackets, as in `{text}[k](…)`")));
            }
            text if let Some(help) = habits::function(text) => return Err(unknown("function", name).advise(help)),
            text => {
                let known = BUILTINS.iter().filter(|builtin| builtin.is_function()).map(Builtin::name);
                return Err(unknown("function", name).suggest(text, "functions", known));
            }
        };
        let needed = match function {
            Function::Cast(_) | Function::Unary(_) | Function::Rsqrt | Function::Ceil => 1,
            Function::Extreme(_) | Function::Pow => 2,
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
            Function::Pow => pow(rules, next(), next(), &user),
            Function::Rsqrt => {
                let root = unary(rules, UnaryOp::Sqrt, next(), &user)?;
                Ok(constant(1, &root).binary(BinaryOp::Div, root).bracketed())
            }
            Function::Ceil => Ok(match unary(rules, UnaryOp::Floor, next(), &user)? {
                Value::Unary(UnaryOp::Floor, x) if x.element().kind() == Kind::Float => {
                    x.unary(UnaryOp::Neg).unary(UnaryOp::Floor).unary(UnaryOp::Neg)
                }
                whole => whole,
            }),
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
    use UnaryOp::{Abs, Conj, Exp, Floor, Imag, Log, Real, Relu, Round, Sign, Sqrt, Tanh};
    if !matches!(op, Abs | Exp | Log | Sqrt | Tanh | Conj | Real | Imag) {
        operand.require_real(user)?;
    }
    let keeps_integers = matches!(op, Abs | Sign | Relu | Round | Floor | Conj | Real | Imag);
    let value = rules.widen(operand, if keeps_integers { Kind::Integer } else { Kind::Float });
    let element = value.element();
    Ok(match (op, element.kind()) {
        (Conj | Real, Kind::Integer | Kind::Float) | (Round | Floor, Kind::Integer) => value.bracketed(),
        (Imag, Kind::Integer | Kind::Float) => Value::zero(element),
        (Sign, Kind::Integer) => {
            let [least, most] = [if element.is_unsigned() { 0 } else { -1 }, 1].map(|end| constant(end, &value));
            value.binary(BinaryOp::Max, least).binary(BinaryOp::Min, most)
        }
        _ => value.unary(op),
    })
}

fn pow(rules: Rules, base: Typed, exponent: Typed, user: &str) -> Checked<Value> {
    [&base, &exponent].iter().try_for_each(|side| side.require_real(user))?;
    // A power of integers that ends in an integer must keep all the digits that it can.
    let is_whole = base.kind().max(exponent.kind()) <= Kind::Integer && !rules.ends_in_float;
    let element = if is_whole { Element::F64 } else { rules.promote(&[&base, &exponent], Kind::Float) };
    Ok(match exponent.meaning {
        Meaning::Literal(number) if [2.0, 3.0, 4.0].contains(&number.real()) => {
            base.widen(element).unary(UnaryOp::Power(number.real() as i32))
        }
        _ => base.widen(element).binary(BinaryOp::Pow, exponent.widen(element)),
    })
}

/// `number` in the type of `like`.
fn constant(number: i128, like: &Value) -> Value {
    Value::Const(like.element(), like.element().round(Number::Integer(number)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::check::typing;
    use einsmith_grammar::Span;

    #[test]
    fn the_list_of_builtins_is_what_the_checker_knows() {
        for builtin in BUILTINS {
            let name = Name { text: builtin.name().to_owned(), span: Span::default() };
            let is_known = match (builtin.is_function(), builtin.is_constant()) {
                (true, _) => Function::exists(&name),
                (_, true) => typing::constant(&name.text, name.span).is_some(),
                _ => reduction(&name).is_ok(),
            };
            assert!(is_known, "{builtin:?}");
        }
        for name in REDUCTIONS.map(|(name, _)| name).into_iter().chain(UNARY.map(|(name, _)| name)) {
            assert!(BUILTINS.iter().any(|builtin| builtin.name() == name), "{name}");
        }
    }
}
