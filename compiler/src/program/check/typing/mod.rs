//! Promotion, conversion and the operators.

mod bits;
pub mod comparison;

use super::Checked;
use crate::expression::{BinaryOp, LocalId, ReduceOp, UnaryOp, Value};
use einsmith_grammar::ast::{Expr, ExprKind, Operator};
use einsmith_grammar::{ErrorKind, SourceError, Span};
use einsmith_runtime::{Element, Kind, Number};
use num_complex::Complex64;

/// An expression's meaning and its place.
pub struct Typed {
    pub meaning: Meaning,
    pub span: Span,
}

pub enum Meaning {
    /// A number with no type yet. Arithmetic on literals alone gives a literal.
    Literal(Number),
    Value(Value),
}

impl Typed {
    pub fn value(value: Value, span: Span) -> Typed {
        Typed { meaning: Meaning::Value(value), span }
    }

    pub fn literal(number: Number, span: Span) -> Typed {
        Typed { meaning: Meaning::Literal(number), span }
    }

    pub fn kind(&self) -> Kind {
        match &self.meaning {
            Meaning::Literal(Number::Integer(_)) => Kind::Integer,
            Meaning::Literal(Number::Float(_)) => Kind::Float,
            Meaning::Literal(Number::Complex(..)) => Kind::Complex,
            Meaning::Value(value) => value.element().kind(),
        }
    }

    pub fn element(&self) -> Option<Element> {
        if let Meaning::Value(value) = &self.meaning { Some(value.element()) } else { None }
    }

    /// Whether it is an integer that may be past the greatest `i64`.
    pub fn may_be_huge(&self) -> bool {
        match &self.meaning {
            Meaning::Literal(number) => matches!(number, Number::Integer(value) if *value > i64::MAX.into()),
            Meaning::Value(value) => value.element() == Element::U64,
        }
    }

    /// Whether it is an integer that may be negative.
    pub fn may_be_negative(&self) -> bool {
        match &self.meaning {
            Meaning::Literal(number) => matches!(number, Number::Integer(..0)),
            Meaning::Value(value) => self.kind() == Kind::Integer && !value.element().is_unsigned(),
        }
    }

    /// Whether it is an integer that `f32` may not hold.
    pub fn is_wide_integer(&self) -> bool {
        self.element().is_some_and(|element| element.kind() == Kind::Integer && element.bytes() >= 4)
    }

    /// As `element`, which is a type that it promotes to.
    pub fn widen(self, element: Element) -> Value {
        match self.meaning {
            Meaning::Literal(number) => Value::Const(element, element.round(number)),
            Meaning::Value(value) => value.cast(element),
        }
    }

    /// As `element`, by a cast or a store.
    pub fn convert(self, element: Element) -> Checked<Value> {
        match self.meaning {
            _ if self.kind() == Kind::Complex && matches!(element.kind(), Kind::Integer | Kind::Float) => {
                Err(self.refuse(format!("a complex value does not fit in `{element}`"), REAL_PARTS))
            }
            Meaning::Literal(number) => {
                let wide = if element == Element::Bool { element } else { Rules::default().computed_in(element) };
                Ok(Value::Const(wide, element.round(number)).cast(element))
            }
            Meaning::Value(value) if element == Element::Bool && value.element() != element => {
                let wide = Rules::default().computed_in(value.element());
                Ok(value.cast(wide).binary(BinaryOp::NotEqual, Value::zero(wide)))
            }
            Meaning::Value(value) if element.kind() == Kind::Float && element.bytes() <= 2 => {
                Ok(value.coarsened().cast(element))
            }
            Meaning::Value(value) => Ok(value.cast(element)),
        }
    }

    /// As the argument for a scalar of type `element`, which may round it but is of its kind or a wider one.
    pub fn pass(self, element: Element) -> Checked<Value> {
        match self.meaning {
            Meaning::Literal(number) => Typed::literal(held(number, element, self.span)?, self.span).convert(element),
            _ if self.kind() > element.kind() => Err(self
                .refuse(format!("a scalar of type `{element}` cannot take this value"), "cast it, if that is meant")),
            _ => self.convert(element),
        }
    }

    /// As the `bool` that `user` needs.
    pub fn condition(self, user: &str) -> Checked<Value> {
        match self.meaning {
            Meaning::Value(value) if value.element() == Element::Bool => Ok(value),
            _ => Err(self.refuse(format!("{user} needs a `bool`"), "compare it, as in `x != 0`")),
        }
    }

    /// Refuses a complex value, which `user` does not take.
    pub fn require_real(&self, user: &str) -> Checked<()> {
        match self.kind() {
            Kind::Complex => Err(self.refuse(format!("{user} does not take a complex value"), REAL_PARTS)),
            _ => Ok(()),
        }
    }

    fn refuse(&self, message: String, help: &str) -> SourceError {
        let label = self.element().map_or("this is a number".to_owned(), |element| format!("this is `{element}`"));
        SourceError::new(ErrorKind::Type, message).at(self.span, label).advise(help)
    }
}

const REAL_PARTS: &str = "take `real(…)`, `imag(…)` or `abs(…)` of it";

/// The typing rules of one statement.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// The type that the statement stores, which may widen all of it.
    pub result: Option<Element>,
    /// Whether the value becomes a float, as far as the nearest cast or store that has a type tells.
    pub ends_in_float: bool,
    /// Whether an operation that needs a float, and has no operand to take the width from, works in `f64`.
    prefers_double: bool,
}

impl Rules {
    /// The rules for the statement that defines `tensor`, before the type that it stores is known.
    ///
    /// A `let` may feed any of the results, so it follows the one that needs it most exact.
    pub fn of(inputs: &[Element], results: &[(String, Element)], tensor: &str) -> Rules {
        let own = results.iter().find(|(name, _)| name == tensor);
        let fed = || own.map_or(results, std::slice::from_ref).iter().map(|(_, element)| element);
        let is_float = |element: &Element| element.kind() >= Kind::Float;
        let is_double = |element: &Element| element.real() == Element::F64;
        let floats =
            inputs.iter().chain(results.iter().map(|(_, element)| element)).filter(|element| is_float(element));
        let prefers_double = fed().any(is_double) || floats.map(is_double).min().unwrap_or(false);
        Rules { result: None, ends_in_float: fed().all(is_float), prefers_double }
    }

    /// The rules for a statement that stores `result`.
    pub fn storing(self, result: Element) -> Rules {
        Rules { result: Some(result), ends_in_float: result.kind() >= Kind::Float, ..self }
    }

    /// Whether the value is sure to become a float. That of a `let` with no type may yet be cast, as a hash is.
    fn is_stored_as_float(self) -> bool {
        self.ends_in_float && self.result.is_some()
    }

    /// The type in which an operation on `operands` works, of kind `least` at least.
    pub fn promote(self, operands: &[&Typed], least: Kind) -> Element {
        let elements = || operands.iter().filter_map(|operand| operand.element());
        let is_double = elements().chain(self.result).any(|element| element.real() == Element::F64)
            || (self.prefers_double && elements().all(|element| element.kind() < Kind::Float));
        match (operands.iter().map(|operand| operand.kind()).fold(least, Kind::max), is_double) {
            (Kind::Complex, true) => Element::C128,
            (Kind::Complex, false) => Element::C64,
            (Kind::Float, true) => Element::F64,
            (Kind::Float, false) => Element::F32,
            (Kind::Integer | Kind::Bool, _) => self.promote_integers(operands),
        }
    }

    fn promote_integers(self, operands: &[&Typed]) -> Element {
        // A narrow unsigned value fits any wide type, but a signed one must keep its sign beside a `u32`.
        let widen = |element: Element| match element.bytes() {
            4.. => Some(element),
            _ => (!element.is_unsigned()).then_some(Element::I32),
        };
        let wide = operands.iter().filter_map(|operand| widen(operand.element()?));
        let wider = |a: Element, b: Element| match a.bytes().cmp(&b.bytes()) {
            std::cmp::Ordering::Equal if a != b => Element::I64,
            std::cmp::Ordering::Less => b,
            _ => a,
        };
        let mut element = wide.reduce(wider).unwrap_or(Element::I32);
        for operand in operands {
            if let Meaning::Literal(number) = operand.meaning {
                let fits = |element: &Element| element.round(number) == number;
                element = [element, Element::I64].into_iter().find(fits).unwrap_or(Element::U64);
            }
        }
        match (element, self.result) {
            (Element::U32, Some(Element::U64)) => Element::U64,
            (Element::I32 | Element::U32, Some(Element::I64 | Element::U64)) => Element::I64,
            _ => element,
        }
    }

    fn computed_in(self, element: Element) -> Element {
        self.promote(&[&Typed::value(Value::Local(element, LocalId(0)), Span::default())], Kind::Integer)
    }

    /// `operand` in the type that an operation on it alone works in.
    pub fn widen(self, operand: Typed, least: Kind) -> Value {
        let element = self.promote(&[&operand], least);
        operand.widen(element)
    }

    /// Two operands in the type that an operation on both works in.
    pub fn unify(self, a: Typed, b: Typed, least: Kind) -> (Value, Value) {
        let element = match self.promote(&[&a, &b], least) {
            // A negative operand would become a huge float.
            Element::U64 if self.is_stored_as_float() && (a.may_be_negative() || b.may_be_negative()) => Element::F64,
            element => element,
        };
        (a.widen(element), b.widen(element))
    }

    /// Two operands of which one is chosen, in a type that leaves it as it is where promotion would not.
    pub fn unify_choices(self, a: Typed, b: Typed) -> (Value, Value) {
        let is_changed = match self.promote(&[&a, &b], Kind::Integer) {
            Element::F32 => !self.ends_in_float && (a.is_wide_integer() || b.is_wide_integer()),
            Element::I64 => self.is_stored_as_float() && (a.may_be_huge() || b.may_be_huge()),
            _ => false,
        };
        if is_changed { (a.widen(Element::F64), b.widen(Element::F64)) } else { self.unify(a, b, Kind::Integer) }
    }

    /// `a` where `condition` holds, and else `b`.
    pub fn select(self, condition: Value, a: Typed, b: Typed) -> Value {
        let (a, b) = match (a.kind(), b.kind()) {
            (Kind::Bool, Kind::Bool) => (a.widen(Element::Bool), b.widen(Element::Bool)),
            _ => self.unify_choices(a, b),
        };
        Value::Select(condition.into(), a.into(), b.into())
    }

    pub fn negate(self, operand: Typed, span: Span) -> Checked<Typed> {
        Ok(match operand.meaning {
            Meaning::Literal(Number::Integer(value)) => Typed::literal(integer(Some(-value), span)?, span),
            Meaning::Literal(Number::Float(value)) => Typed::literal(Number::Float(-value), span),
            Meaning::Literal(Number::Complex(re, im)) => Typed::literal(Number::Complex(0.0 - re, -im), span),
            Meaning::Value(_) => Typed::value(self.widen(operand, Kind::Integer).unary(UnaryOp::Neg), span),
        })
    }

    pub fn power(self, base: Typed, exponent: &Expr, span: Span) -> Checked<Typed> {
        let whole = |number: Number| {
            let whole = number.real() as i32;
            (f64::from(whole) == number.real() && number.imaginary() == 0.0).then_some(whole)
        };
        let Some(power) = literal(exponent).ok().and_then(whole) else {
            return Err(SourceError::new(ErrorKind::Type, "the exponent of `^` must be a whole number, written out")
                .at(exponent.span, "not one")
                .advise("use `sqrt(x)`, or `pow(x, y)` for any other power"));
        };
        let folded = match base.meaning {
            Meaning::Literal(Number::Integer(base)) if power >= 0 => integer(base.checked_pow(power as u32), span)?,
            Meaning::Literal(base @ Number::Complex(..)) => from_complex(complex(base).powi(power)),
            Meaning::Literal(base) => Number::Float(libm::pow(base.real(), power.into())),
            Meaning::Value(_) => {
                let least = if power < 0 { Kind::Float } else { Kind::Integer };
                return Ok(Typed::value(self.widen(base, least).unary(UnaryOp::Power(power)), span));
            }
        };
        Ok(Typed::literal(folded, span))
    }

    /// `a operator b`.
    pub fn binary(self, a: Typed, operator: Operator, b: Typed) -> Checked<Typed> {
        let span = a.span.to(b.span);
        let (op, a, b) = match operator {
            Operator::Or => (BinaryOp::Or, a, b),
            Operator::And => (BinaryOp::And, a, b),
            Operator::Equal => (BinaryOp::Equal, a, b),
            Operator::NotEqual => (BinaryOp::NotEqual, a, b),
            Operator::Less => (BinaryOp::Less, a, b),
            Operator::LessEqual => (BinaryOp::LessEqual, a, b),
            Operator::Greater => (BinaryOp::Less, b, a),
            Operator::GreaterEqual => (BinaryOp::LessEqual, b, a),
            Operator::Add => (BinaryOp::Add, a, b),
            Operator::Sub => (BinaryOp::Sub, a, b),
            Operator::Mul => (BinaryOp::Mul, a, b),
            Operator::Div => (BinaryOp::Div, a, b),
            Operator::FloorDiv => return bits::binary(self, a, (BinaryOp::FloorDiv, "//"), b),
            Operator::Mod => return bits::binary(self, a, (BinaryOp::Mod, "%"), b),
            Operator::BitAnd => return bits::binary(self, a, (BinaryOp::BitAnd, "&"), b),
            Operator::BitOr => return bits::binary(self, a, (BinaryOp::BitOr, "|"), b),
            Operator::Shl => return bits::binary(self, a, (BinaryOp::Shl, "<<"), b),
            Operator::Shr => return bits::binary(self, a, (BinaryOp::Shr, ">>"), b),
        };
        if let (Meaning::Literal(a), Meaning::Literal(b)) = (&a.meaning, &b.meaning)
            && let Some(folded) = fold(*a, op, *b, span)?
        {
            return Ok(Typed::literal(folded, span));
        }
        let (a, b) = match op {
            BinaryOp::And | BinaryOp::Or => (a.condition("`and` or `or`")?, b.condition("`and` or `or`")?),
            BinaryOp::Less | BinaryOp::LessEqual => {
                [&a, &b].iter().try_for_each(|side| side.require_real("an ordering"))?;
                return Ok(Typed::value(comparison::compare(self, a, op, b), span));
            }
            BinaryOp::Equal | BinaryOp::NotEqual => return Ok(Typed::value(comparison::compare(self, a, op, b), span)),
            _ => self.unify(a, b, if op == BinaryOp::Div { Kind::Float } else { Kind::Integer }),
        };
        let mut scalars = Vec::new();
        let value = match op {
            BinaryOp::Mul => unguard(a, &mut scalars).binary(op, unguard(b, &mut scalars)),
            BinaryOp::Div => unguard(a, &mut scalars).binary(op, b),
            _ => a.binary(op, b),
        };
        Ok(Typed::value(value.unless_zero(scalars), span))
    }
}

/// `number` as a scalar of type `element`. A float is rounded, and an integer must fit.
pub fn held(number: Number, element: Element, span: Span) -> Checked<Number> {
    let rounded = element.round(number);
    let fits = match (element.kind(), number) {
        (Kind::Complex, _) | (Kind::Float, Number::Integer(_) | Number::Float(_)) => true,
        (_, Number::Complex(..)) => false,
        (_, Number::Integer(_)) => rounded == number,
        _ => rounded.real() == number.real(),
    };
    let message = || format!("a scalar of type `{element}` cannot hold {number}");
    if fits { Ok(rounded) } else { Err(SourceError::new(ErrorKind::Type, message()).at(span, "given here")) }
}

/// Lists the scalar parameters that make `factor` zero, so that they can guard the whole product in its place.
fn unguard(factor: Value, scalars: &mut Vec<Value>) -> Value {
    let mut note = |scalar: &Value| scalars.extend((!scalars.contains(scalar)).then(|| scalar.clone()));
    match factor {
        Value::Scalar(..) => {
            note(&factor);
            factor
        }
        Value::UnlessZero(scalar, inner) => {
            note(&scalar);
            unguard(*inner, scalars)
        }
        Value::Cast(element, inner) => Value::Cast(element, unguard(*inner, scalars).into()),
        Value::Unary(op @ (UnaryOp::Neg | UnaryOp::Conj | UnaryOp::Power(1..)), inner) => {
            unguard(*inner, scalars).unary(op)
        }
        Value::Reduce(ReduceOp::Sum, indices, term) => {
            Value::Reduce(ReduceOp::Sum, indices, unguard(*term, scalars).into())
        }
        other => other,
    }
}

/// The built-in constant called `name`.
pub fn constant(name: &str, span: Span) -> Option<Typed> {
    let truth = |value| Typed::value(Value::Const(Element::Bool, Number::Integer(value)), span);
    match name {
        "inf" => Some(Typed::literal(Number::Float(f64::INFINITY), span)),
        "nan" => Some(Typed::literal(Number::Float(f64::NAN), span)),
        "pi" => Some(Typed::literal(Number::Float(std::f64::consts::PI), span)),
        "true" => Some(truth(1)),
        "false" => Some(truth(0)),
        _ => None,
    }
}

/// The value of arithmetic on literals.
pub fn literal(expr: &Expr) -> Checked<Number> {
    let typed = |inner: &Expr| Ok(Typed::literal(literal(inner)?, inner.span));
    let rules = Rules::default();
    let outcome = match &expr.kind {
        ExprKind::Integer(value) => return Ok(Number::Integer((*value).into())),
        ExprKind::Float(value) => return Ok(Number::Float(*value)),
        ExprKind::Imaginary(value) => return Ok(Number::Complex(0.0, *value)),
        ExprKind::Name(name) => constant(&name.text, expr.span),
        ExprKind::Negate(inner) => Some(rules.negate(typed(inner)?, expr.span)?),
        ExprKind::Power(base, exponent) => Some(rules.power(typed(base)?, exponent, expr.span)?),
        ExprKind::Chain(first, rest) => {
            Some(rest.iter().try_fold(typed(first)?, |a, (operator, b)| rules.binary(a, *operator, typed(b)?))?)
        }
        _ => None,
    };
    match outcome.map(|typed| typed.meaning) {
        Some(Meaning::Literal(number) | Meaning::Value(Value::Const(_, number))) => Ok(number),
        _ => Err(SourceError::new(ErrorKind::Type, "a number is needed here").at(expr.span, "not a number")),
    }
}

fn fold(a: Number, op: BinaryOp, b: Number, span: Span) -> Checked<Option<Number>> {
    fn apply<T: num_complex::ComplexFloat>(a: T, op: BinaryOp, b: T) -> Option<T> {
        match op {
            BinaryOp::Add => Some(a + b),
            BinaryOp::Sub => Some(a - b),
            BinaryOp::Mul => Some(a * b),
            BinaryOp::Div => Some(a / b),
            _ => None,
        }
    }
    Ok(match (a, op, b) {
        (Number::Integer(a), BinaryOp::Add, Number::Integer(b)) => Some(integer(a.checked_add(b), span)?),
        (Number::Integer(a), BinaryOp::Sub, Number::Integer(b)) => Some(integer(a.checked_sub(b), span)?),
        (Number::Integer(a), BinaryOp::Mul, Number::Integer(b)) => Some(integer(a.checked_mul(b), span)?),
        (Number::Complex(..), ..) | (.., Number::Complex(..)) => apply(complex(a), op, complex(b)).map(from_complex),
        _ => apply(a.real(), op, b.real()).map(Number::Float),
    })
}

fn integer(value: Option<i128>, span: Span) -> Checked<Number> {
    value.filter(|value| (i64::MIN.into()..=u64::MAX.into()).contains(value)).map(Number::Integer).ok_or_else(|| {
        SourceError::new(ErrorKind::Type, "this integer does not fit in 64 bits")
            .at(span, "too large")
            .advise("write one of its numbers with `.0` to make it a float")
    })
}

fn complex(number: Number) -> Complex64 {
    Complex64::new(number.real(), number.imaginary())
}

fn from_complex(number: Complex64) -> Number {
    Number::Complex(number.re, number.im)
}
