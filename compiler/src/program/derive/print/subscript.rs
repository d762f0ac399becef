//! Subscripts and the formulas of extents.

use super::Printer;
use crate::expression::{Access, Subscript};
use einsmith_runtime::{Element, HostExpr, HostOp, Number};
use itertools::Itertools;

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Or,
    And,
    Not,
    Comparison,
    BitOr,
    BitAnd,
    Shift,
    Sum,
    Product,
    Sign,
    Power,
    Else,
    Operand,
}

/// What the checker takes a text for.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Literal(Number),
    Of(Element),
}

/// An expression in source.
#[derive(Clone)]
pub struct Text {
    pub text: String,
    pub level: Level,
    pub typed: Type,
}

/// Where integer arithmetic stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// After `where` or in a slice, where a bare name is an extent.
    Formula,
    Subscript,
    /// In a value, where `/` does not round down.
    Value,
}

impl Text {
    pub fn new(text: String, level: Level, element: Element) -> Text {
        Text { text, level, typed: Type::Of(element) }
    }

    pub fn element(&self) -> Option<Element> {
        if let Type::Of(element) = self.typed { Some(element) } else { None }
    }

    /// The text, in parentheses if it binds more loosely than `outer`.
    pub fn within(&self, outer: Level) -> String {
        if self.level < outer { format!("({})", self.text) } else { self.text.clone() }
    }

    pub fn cast(&self, element: Element) -> Text {
        Text::new(format!("{element}({})", self.text), Level::Operand, element)
    }

    /// `self sign other`, for an operator of `level` that applies from the left.
    pub fn infix(&self, sign: &str, level: Level, other: &Text, element: Element) -> Text {
        // `else` binds tightest of all, which few readers would guess.
        let side = |it: &Text, is_loose| {
            if is_loose || it.level == Level::Else { format!("({})", it.text) } else { it.text.clone() }
        };
        let left = side(self, self.level < level || (self.level == level && level == Level::Comparison));
        let right = side(other, other.level <= level);
        Text::new(format!("{left} {sign} {right}"), level, element)
    }

    /// `self sign other` on integers. It is known to be an `i64` only if an operand is.
    fn arithmetic(&self, sign: &str, level: Level, other: &Text) -> Text {
        let is_wide = [self, other].iter().any(|side| side.element() == Some(Element::I64));
        self.infix(sign, level, other, if is_wide { Element::I64 } else { Element::I32 })
    }

    fn integer(value: i64) -> Text {
        let level = if value < 0 { Level::Sign } else { Level::Operand };
        Text { text: value.to_string(), level, typed: Type::Literal(Number::Integer(value.into())) }
    }
}

/// What is subtracted by adding `subscript`, if it is plainly negative.
fn subtrahend(subscript: &Subscript) -> Option<Subscript> {
    match subscript {
        Subscript::Fixed(fixed) => fixed_subtrahend(fixed).map(Subscript::Fixed),
        Subscript::Scale(inner, factor) => Some((**inner).clone().times(fixed_subtrahend(factor)?)),
        _ => None,
    }
}

fn fixed_subtrahend(fixed: &HostExpr) -> Option<HostExpr> {
    match fixed {
        HostExpr::Const(value @ ..0) => value.checked_neg().map(HostExpr::Const),
        HostExpr::Binary(HostOp::Sub, zero, inner) if **zero == 0.into() => Some((**inner).clone()),
        HostExpr::Binary(HostOp::Mul, inner, sign) if **sign == (-1).into() => Some((**inner).clone()),
        _ => None,
    }
}

/// The lookup and the value after its `else`, if `subscript` is what the checker writes for those.
fn padded_lookup(subscript: &Subscript) -> Option<(&Subscript, HostExpr)> {
    let Subscript::Add(lookup, pad) = subscript else { return None };
    match &**pad {
        Subscript::Extreme(..) => Some((lookup, 1.into())),
        Subscript::Scale(is_outside, value) if matches!(**is_outside, Subscript::Extreme(..)) => {
            Some((lookup, value.clone()))
        }
        _ => None,
    }
}

impl Printer<'_> {
    pub(super) fn access(&mut self, access: &Access) -> Text {
        let subscript = |subscript: &Subscript| {
            let text = self.subscript(subscript, Place::Subscript).text;
            // A plain index would promise the extent of the axis.
            let is_bare = !matches!(subscript, Subscript::Index(_))
                && subscript.indices().iter().any(|&it| self.names.index(it) == text);
            if is_bare { text + " + 0" } else { text }
        };
        let subscripts = access.subscripts.iter().map(subscript).join(", ");
        Text::new(format!("{}[{subscripts}]", self.names.tensor(&access.tensor)), Level::Operand, access.tensor.element)
    }

    pub(super) fn subscript(&mut self, subscript: &Subscript, place: Place) -> Text {
        let divide = if place == Place::Value { "//" } else { "/" };
        match subscript {
            Subscript::Index(index) => Text::new(self.names.index(*index), Level::Operand, Element::I64),
            Subscript::Fixed(fixed) => self.fixed(fixed, place),
            _ if let Some((lookup, outside)) = padded_lookup(subscript) => {
                let [lookup, outside] = [self.subscript(lookup, place), self.fixed(&outside, place)];
                Text::new(format!("{} else {}", lookup.text, outside.within(Level::Operand)), Level::Else, Element::I32)
            }
            Subscript::Add(a, zero) if **zero == Subscript::constant(0) => self.subscript(a, place),
            Subscript::Add(a, b) => match subtrahend(b) {
                Some(b) => self.subscript(a, place).arithmetic("-", Level::Sum, &self.subscript(&b, place)),
                None => self.subscript(a, place).arithmetic("+", Level::Sum, &self.subscript(b, place)),
            },
            Subscript::Scale(a, HostExpr::Const(-1)) => {
                let inner = self.subscript(a, place);
                Text { text: format!("-{}", inner.within(Level::Power)), level: Level::Sign, ..inner }
            }
            Subscript::Scale(a, by) => self.fixed(by, place).arithmetic("*", Level::Product, &self.subscript(a, place)),
            Subscript::Div(a, by) => {
                self.subscript(a, place).arithmetic(divide, Level::Product, &self.fixed(by, place))
            }
            Subscript::Mod(a, by) => self.subscript(a, place).arithmetic("%", Level::Product, &self.fixed(by, place)),
            Subscript::Lookup(access) => self.access(access),
            Subscript::Segment(ends, at) => {
                let (ends, at) = (self.names.tensor(&ends.tensor), self.subscript(at, Place::Subscript));
                Text::new(format!("segment({ends}, {})", at.text), Level::Operand, Element::I64)
            }
            Subscript::Extreme(..) | Subscript::Start(..) => unreachable!("only later stages make these"),
        }
    }

    pub(super) fn fixed(&mut self, fixed: &HostExpr, place: Place) -> Text {
        match fixed {
            HostExpr::Const(value) => Text::integer(*value),
            HostExpr::Extent(_) if place == Place::Formula => {
                Text::new(self.names.extent(fixed), Level::Operand, Element::I64)
            }
            HostExpr::Extent(_) => {
                Text::new(format!("len({})", self.names.extent(fixed)), Level::Operand, Element::I64)
            }
            HostExpr::Scalar(position) => {
                let scalar = &self.draft.signature.parameters[*position];
                Text::new(scalar.name.clone(), Level::Operand, scalar.element)
            }
            HostExpr::Binary(op, a, b) => {
                let (op, b) = match fixed_subtrahend(b) {
                    Some(b) if *op == HostOp::Add => (HostOp::Sub, b),
                    _ => (*op, (**b).clone()),
                };
                let [mut a, b] = [&**a, &b].map(|side| self.fixed(side, place));
                // A formula is worked in 64 bits, whatever the types of its scalars.
                if place == Place::Value && [&a, &b].iter().all(|side| side.element() != Some(Element::I64)) {
                    a = a.cast(Element::I64);
                }
                match op {
                    HostOp::Add => a.arithmetic("+", Level::Sum, &b),
                    HostOp::Sub => a.arithmetic("-", Level::Sum, &b),
                    HostOp::Mul => a.arithmetic("*", Level::Product, &b),
                    HostOp::Div => a.arithmetic(if place == Place::Value { "//" } else { "/" }, Level::Product, &b),
                    HostOp::Mod => a.arithmetic("%", Level::Product, &b),
                    HostOp::Min | HostOp::Max => {
                        let name = if op == HostOp::Min { "min" } else { "max" };
                        Text::new(format!("{name}({}, {})", a.text, b.text), Level::Operand, Element::I64)
                    }
                }
            }
            HostExpr::Stride(..) | HostExpr::Alignment(_) | HostExpr::Units => unreachable!("no source can name these"),
        }
    }
}
