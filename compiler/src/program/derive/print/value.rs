//! Expressions. What the checker wrote out is put back: promotions, `else`, `if` and the NaN of a bad lookup.

use super::Printer;
use super::subscript::{Level, Place, Text, Type};
use crate::expression::{Access, BinaryOp, ReduceOp, Subscript, UnaryOp, Value};
use crate::program::check::lookups;
use crate::program::check::typing::Typed;
use einsmith_grammar::Span;
use einsmith_runtime::{Element, Kind, Number};
use itertools::Itertools;

/// `value` without a cast that a promotion could have made.
fn unpromoted(value: &Value) -> &Value {
    match value {
        Value::Cast(to, inner) if *to != inner.element() && to.bytes() >= 4 => {
            if to.holds(inner.element()) || inner.element().kind() < to.kind() { inner } else { value }
        }
        _ => value,
    }
}

fn infix(op: BinaryOp) -> Option<(&'static str, Level)> {
    Some(match op {
        BinaryOp::Or => ("or", Level::Or),
        BinaryOp::And => ("and", Level::And),
        BinaryOp::Equal => ("==", Level::Comparison),
        BinaryOp::NotEqual => ("!=", Level::Comparison),
        BinaryOp::Less => ("<", Level::Comparison),
        BinaryOp::LessEqual => ("<=", Level::Comparison),
        BinaryOp::Add => ("+", Level::Sum),
        BinaryOp::Sub => ("-", Level::Sum),
        BinaryOp::Mul => ("*", Level::Product),
        BinaryOp::Div => ("/", Level::Product),
        BinaryOp::FloorDiv => ("//", Level::Product),
        BinaryOp::Mod => ("%", Level::Product),
        BinaryOp::BitOr => ("|", Level::BitOr),
        BinaryOp::BitAnd => ("&", Level::BitAnd),
        BinaryOp::Shl => ("<<", Level::Shift),
        BinaryOp::Shr => (">>", Level::Shift),
        BinaryOp::Min | BinaryOp::Max | BinaryOp::Pow => return None,
    })
}

/// How an operation promotes its operands.
#[derive(Clone, Copy, PartialEq)]
enum Promotion {
    /// As arithmetic does, to this kind at least.
    To(Kind),
    /// As a comparison or a choice does, which has rules of its own for integers beside floats.
    Choice,
    /// As a choice, where a read with no `else` must stay inside its tensor.
    Extreme,
}

fn call(name: impl std::fmt::Debug, arguments: &[Text], element: Element) -> Text {
    let arguments = arguments.iter().map(|argument| &argument.text).join(", ");
    Text::new(format!("{}({arguments})", format!("{name:?}").to_lowercase()), Level::Operand, element)
}

impl Printer<'_> {
    /// A text with the value of `value`. Its type may be another, if that holds the value too.
    pub(super) fn value(&mut self, value: &Value) -> Text {
        let element = value.element();
        match value {
            Value::Const(_, number) => self.number(element, *number, true),
            Value::Scalar(_, position) => {
                Text::new(self.draft.signature.parameters[*position].name.clone(), Level::Operand, element)
            }
            Value::Integer(_, subscript) => self.subscript(subscript, Place::Value),
            Value::Read(access) => {
                let has_nan = access.subscripts.iter().any(Subscript::looks_up) && element.kind() >= Kind::Float;
                if has_nan { self.or_zero(access) } else { self.access(access) }
            }
            Value::Cast(_, inner) => self.value(inner).cast(element),
            Value::UnlessZero(_, inner) => self.value(inner),
            Value::Bracket(inner) => match &**inner {
                Value::Binary(BinaryOp::Div, one, root)
                    if let (Value::Const(_, one), Value::Unary(UnaryOp::Sqrt, x)) = (&**one, &**root)
                        && *one == element.round(Number::Integer(1)) =>
                {
                    call(format_args!("rsqrt"), &self.promoted(&[x], Promotion::To(Kind::Float)), element)
                }
                _ if element == Element::Bool => self.value(inner),
                _ => {
                    let inner = self.value(inner);
                    Text { text: inner.within(Level::Sign), level: Level::Operand, ..inner }
                }
            },
            Value::Unary(op, operand) => self.unary(*op, operand, element),
            Value::Binary(op, a, b) => self.binary(*op, a, b, element),
            _ if let Some((access, outside)) = lookups::as_padded(value) => self.padded(value, access, outside),
            Value::Select(condition, a, b) => {
                let (condition, choices) = (self.value(condition), self.promoted(&[a, b], Promotion::Choice));
                let element = self.type_of(&choices, Kind::Bool);
                call(format_args!("select"), &[vec![condition], choices].concat(), element)
            }
            Value::Reduce(op, indices, whole) => {
                let names = self.names.bind(indices, whole, false);
                let (condition, term) = whole.as_taken().map_or((None, &**whole), |(it, term)| (Some(it), term));
                let condition = condition.map(|it| format!(" if {}", self.value(it).text)).unwrap_or_default();
                let is_sum = matches!(op, ReduceOp::Sum | ReduceOp::Any);
                let term =
                    self.promoted(&[term], if is_sum { Promotion::To(Kind::Integer) } else { Promotion::Extreme });
                self.names.unbind(indices);
                Text::new(format!("{op}[{names}{condition}]({})", term[0].text), Level::Operand, element)
            }
            Value::Stored(_) | Value::Local(..) | Value::Let(..) => unreachable!("only later stages make these"),
        }
    }

    fn or_zero(&mut self, access: &Access) -> Text {
        let read = self.access(access);
        Text { text: format!("{} else 0", read.text), level: Level::Else, ..read }
    }

    fn padded(&mut self, whole: &Value, access: &Access, outside: &Value) -> Text {
        let Value::Select(condition, inside, _) = whole else { unreachable!("padding is a choice") };
        if whole.as_or_nan().is_some() && lookups::inside(access, Subscript::looks_up).as_ref() == Some(condition) {
            return self.access(access);
        }
        if *outside == Value::zero(outside.element()) {
            return self.or_zero(access);
        }
        let (read, pad) = (self.access(access), self.promoted(&[inside, outside], Promotion::Choice).remove(1));
        let is_same_kind = access.tensor.element.kind() == whole.element().kind();
        let is_promoted = is_same_kind && self.type_of(&[read.clone(), pad.clone()], Kind::Bool) == whole.element();
        let pad = if is_promoted || pad.element() == Some(whole.element()) { pad } else { pad.cast(whole.element()) };
        let pad =
            if matches!(pad.typed, Type::Literal(_)) { pad.within(Level::Sign) } else { pad.within(Level::Operand) };
        Text::new(format!("{} else {pad}", read.text), Level::Else, whole.element())
    }

    fn unary(&mut self, op: UnaryOp, operand: &Value, element: Element) -> Text {
        use UnaryOp::{Abs, CoarseGelu, Conj, Floor, Gelu, Imag, Neg, Not, Power, Real, Relu, Round, Sign};
        let keeps_integers = matches!(op, Neg | Abs | Sign | Relu | Round | Floor | Conj | Real | Imag | Power(0..));
        let least = if keeps_integers { Kind::Integer } else { Kind::Float };
        let mut operands = self.promoted(&[operand], Promotion::To(least));
        if matches!(op, Neg | Power(_)) && operands[0].element().is_none() {
            operands[0] = operands[0].cast(element);
        }
        match op {
            Not => Text::new(format!("not {}", operands[0].within(Level::BitOr)), Level::Not, element),
            Neg => Text::new(format!("-{}", operands[0].within(Level::Power)), Level::Sign, element),
            Power(power) => {
                Text::new(format!("{} ^ {power}", operands[0].within(Level::Operand)), Level::Sign, element)
            }
            CoarseGelu => call(Gelu, &operands, element),
            _ => call(op, &operands, element),
        }
    }

    fn binary(&mut self, op: BinaryOp, a: &Value, b: &Value, element: Element) -> Text {
        use BinaryOp::{Div, Equal, Less, LessEqual, Max, Min, NotEqual, Pow};
        let promotion = match op {
            Min | Max => Promotion::Extreme,
            Equal | NotEqual | Less | LessEqual | Pow => Promotion::Choice,
            Div => Promotion::To(Kind::Float),
            _ => Promotion::To(Kind::Integer),
        };
        let mut sides = self.promoted(&[a, b], promotion);
        let Some((sign, level)) = infix(op) else { return call(op, &sides, element) };
        // Arithmetic on literals alone would be worked out in another type.
        if sides.iter().all(|side| side.element().is_none()) {
            sides[0] = sides[0].cast(a.element());
        }
        match (op, sides[0].element()) {
            (Less | LessEqual, None) => sides[1].infix(&sign.replace('<', ">"), level, &sides[0], element),
            _ => sides[0].infix(sign, level, &sides[1], element),
        }
    }

    /// The type in which the checker would work on `operands`.
    fn type_of(&self, operands: &[Text], least: Kind) -> Element {
        if operands.iter().all(|operand| operand.element() == Some(Element::Bool)) && least == Kind::Bool {
            return Element::Bool;
        }
        let typed = |operand: &Text| match operand.typed {
            Type::Literal(number) => Typed::literal(number, Span::default()),
            Type::Of(element) => Typed::value(Value::zero(element), Span::default()),
        };
        let typed = operands.iter().map(typed).collect_vec();
        self.rules.promote(&typed.iter().collect_vec(), least.max(Kind::Integer))
    }

    /// `operands`, which have one type, with as few casts as make the checker work in that type.
    fn promoted(&mut self, operands: &[&Value], promotion: Promotion) -> Vec<Text> {
        let element = operands[0].element();
        let least = if let Promotion::To(kind) = promotion { kind } else { Kind::Integer };
        let text = |operand: &&Value| match unpromoted(operand) {
            inner if promotion == Promotion::Extreme => self.kept_total(inner),
            inner => self.value(inner),
        };
        let mut texts = operands.iter().map(text).collect_vec();
        let is_mixed = |text: &Text| {
            text.element().is_some_and(|own| {
                own != element
                    && (own == Element::U64
                        || element == Element::U64
                        || (own.kind() < element.kind() && !matches!(promotion, Promotion::To(_))))
            })
        };
        if element == Element::Bool || (self.type_of(&texts, least) == element && !texts.iter().any(is_mixed)) {
            return texts;
        }
        for (text, operand) in texts.iter_mut().zip(operands) {
            match (text.element(), operand) {
                (None, Value::Const(_, number)) => *text = self.number(element, *number, false),
                (Some(own), _) if own.kind() < element.kind() || is_mixed(text) => *text = text.cast(element),
                _ => {}
            }
        }
        // A type of fewer than 32 bits is only ever chosen, which any wider one does as well.
        if self.type_of(&texts, least) == element || element.bytes() < 4 {
            return texts;
        }
        texts.into_iter().map(|text| if text.element() == Some(element) { text } else { text.cast(element) }).collect()
    }

    /// `value`, with `else 0` if it is a read that may leave its tensor. The origin refuses the calls that it must.
    fn kept_total(&mut self, value: &Value) -> Text {
        match value {
            Value::Read(access) if access.plain_indices().is_none() => self.or_zero(access),
            Value::Cast(to, inner) if !matches!(**inner, Value::Const(..)) => self.kept_total(inner).cast(*to),
            _ => self.value(value),
        }
    }

    /// A literal. If it `may_be_whole`, a float such as 2.0 is written as an integer.
    pub(super) fn number(&self, element: Element, number: Number, may_be_whole: bool) -> Text {
        let word =
            |word: &str, formula: &str| if self.names.hides(word) { formula.to_owned() } else { word.to_owned() };
        let float = |value: f64| match value {
            _ if value.is_nan() => word("nan", "(0 / 0)"),
            f64::INFINITY => word("inf", "(1 / 0)"),
            f64::NEG_INFINITY => format!("-{}", word("inf", "(1 / 0)")),
            _ if element.real() == Element::F32 => format!("{:?}", value as f32),
            _ => format!("{value:?}"),
        };
        let (real, imaginary) = (number.real(), number.imaginary());
        let is_whole = real.fract() == 0.0 && real.abs() < 1e6 && (real != 0.0 || real.is_sign_positive());
        let (text, literal) = match element.kind() {
            Kind::Bool if real == 0.0 => return Text::new(word("false", "(0 != 0)"), Level::Operand, element),
            Kind::Bool => return Text::new(word("true", "(0 == 0)"), Level::Operand, element),
            Kind::Integer => (number.to_string(), number),
            _ if may_be_whole && is_whole && imaginary == 0.0 => (real.to_string(), Number::Integer(real as i128)),
            Kind::Float => (float(real), Number::Float(real)),
            Kind::Complex if !imaginary.is_finite() => (format!("({} * 1j)", float(imaginary)), number),
            Kind::Complex if real == 0.0 => (format!("{}j", float(imaginary)), Number::Complex(real, imaginary)),
            Kind::Complex => {
                let sign = if imaginary.is_sign_negative() { '-' } else { '+' };
                (format!("({} {sign} {}j)", float(real), float(imaginary.abs())), Number::Complex(real, imaginary))
            }
        };
        let level = if text.starts_with('-') { Level::Sign } else { Level::Operand };
        Text { text, level, typed: Type::Literal(literal) }
    }
}
