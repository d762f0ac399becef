//! The language's operations as kernel IR, for scalars and for vectors of any lane count.
//!
//! Nothing here branches, touches memory or calls a library, so the same code serves every target.

mod angles;
mod cast;
mod coefficients;
mod complex;
mod functions;
mod integers;
mod lanes;
mod odd;
#[cfg(test)]
mod tests;

use crate::expression::{BinaryOp, ReduceOp, UnaryOp};
use crate::kernel::{Builder, Comparison, Int, Op, Operand, ScalarType, Type};
use crate::target::{Features, Target};
use einsmith_runtime::manifest::Arg;
use einsmith_runtime::{Element, Kind, Number};
use lanes::{Lanes, Like};

/// A value in registers. `bool` is [`ScalarType::Bool`]; `f16`, `bf16` and the narrower floats are their bits.
/// A 4-bit value takes a byte, through which an `i4` extends its sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Val {
    /// Its type in the language.
    pub element: Element,
    /// The value, or its real part.
    pub re: Operand,
    /// The imaginary part of a complex value.
    pub im: Option<Operand>,
}

impl Val {
    /// The one operand, or the two of a complex value.
    pub fn parts(self) -> Vec<Operand> {
        std::iter::once(self.re).chain(self.im).collect()
    }

    /// The reverse of [`Val::parts`].
    pub fn from_parts(element: Element, parts: &[Operand]) -> Val {
        Val { element, re: parts[0], im: (element.kind() == Kind::Complex).then(|| parts[1]) }
    }

    /// A value of the same type, with `change` applied to each part.
    pub fn map(self, mut change: impl FnMut(Operand) -> Operand) -> Val {
        Val { element: self.element, re: change(self.re), im: self.im.map(change) }
    }

    fn zip(self, other: Val, join: impl Fn(Operand, Operand) -> Operand) -> Val {
        let re = join(self.re, other.re);
        Val { element: self.element, re, im: self.im.zip(other.im).map(|(a, b)| join(a, b)) }
    }

    fn real(element: Element, re: Operand) -> Val {
        Val { element, re, im: None }
    }
}

/// The type of one part of `element` in a register.
pub fn register_type(element: Element) -> ScalarType {
    if element == Element::Bool { ScalarType::Bool } else { memory_type(element) }
}

/// The type of one part of `element` in memory.
pub fn memory_type(element: Element) -> ScalarType {
    match element.real() {
        Element::F32 => ScalarType::F32,
        Element::F64 => ScalarType::F64,
        other => ScalarType::integer(other.bytes()),
    }
}

/// Appends operations on values of `lanes` lanes to a kernel.
#[derive(Clone, Copy)]
pub struct Arithmetic<'b> {
    builder: &'b Builder,
    features: Features,
    lanes: u32,
}

impl<'b> Arithmetic<'b> {
    /// Operations with the instructions of `target`.
    pub fn new(builder: &'b Builder, target: &Target, lanes: u32) -> Arithmetic<'b> {
        Arithmetic { builder, features: target.features, lanes }
    }

    /// `number`, which the type holds exactly, in every lane.
    pub fn constant(self, element: Element, number: Number) -> Val {
        let (re, im) = match number {
            Number::Integer(value) if element.kind() <= Kind::Integer => {
                return Val::real(element, self.bits(register_type(element), value as i64).operand);
            }
            Number::Integer(value) => (value as f64, 0.0),
            Number::Float(value) => (value, 0.0),
            Number::Complex(re, im) => (re, im),
        };
        match (element.kind(), register_type(element)) {
            (Kind::Bool | Kind::Integer, _) => self.constant(element, Number::Integer(re as i128)),
            (_, scalar @ (ScalarType::F32 | ScalarType::F64)) => {
                Val::from_parts(element, &[re, im].map(|part| self.float(scalar, part).operand))
            }
            _ => self.cast(self.constant(Element::F32, number), element),
        }
    }

    /// The result of an empty reduction.
    pub fn identity(self, op: ReduceOp, element: Element) -> Val {
        self.constant(element, op.identity(element))
    }

    /// The scalar parameter at position `parameter` of the signature, in every lane.
    pub fn scalar(self, name: &str, element: Element, parameter: usize) -> Val {
        let names = match element.kind() {
            Kind::Complex => vec![format!("{name}_re"), format!("{name}_im")],
            _ => vec![name.to_owned()],
        };
        let params =
            names.iter().enumerate().map(|(part, name)| self.builder.param(name, Arg::Scalar(parameter, part)));
        let parts: Vec<_> = params.map(|param| self.splat(Operand::Param(memory_type(element), param))).collect();
        self.from_memory(element, &parts)
    }

    /// `value` wrapped to an integer type, in every lane.
    pub fn integer(self, element: Element, value: Int) -> Val {
        Val::real(element, self.splat(value.operand(register_type(element))))
    }

    /// `operand` with a scalar copied to every lane, and a vector unchanged.
    pub fn splat(self, operand: Operand) -> Operand {
        let ty = self.builder.type_of(operand);
        match operand {
            _ if ty.lanes == self.lanes => operand,
            Operand::Const(_, bits) => Operand::Const(self.ty(ty.scalar), bits),
            _ => self.builder.compute(Op::Splat, self.ty(ty.scalar), &[operand]),
        }
    }

    /// The value whose parts, of [`memory_type`], were loaded.
    #[allow(clippy::wrong_self_convention)]
    pub fn from_memory(self, element: Element, parts: &[Operand]) -> Val {
        match element {
            Element::Bool => Val::real(element, self.of(parts[0]).differs(0).operand),
            _ => Val::from_parts(element, parts),
        }
    }

    /// The parts to store, of [`memory_type`].
    pub fn to_memory(self, value: Val) -> Vec<Operand> {
        match value.element {
            Element::Bool => vec![self.of(value.re).convert_unsigned(ScalarType::I8).operand],
            _ => value.parts(),
        }
    }

    /// `then` where `condition`, a `Bool`, holds, and else `otherwise`.
    pub fn select(self, condition: Operand, then: Val, otherwise: Val) -> Val {
        then.zip(otherwise, |a, b| self.of(condition).select(self.of(a), self.of(b)).operand)
    }

    /// A `Bool`: whether `value` is 0 or -0.
    pub fn is_zero(self, value: Val) -> Operand {
        (!self.of(self.cast(value, Element::Bool).re)).operand
    }

    /// `a * b + c`, with one rounding for each real product.
    pub fn multiply_add(self, a: Val, b: Val, c: Val) -> Val {
        match a.element.kind() {
            Kind::Complex => self.complex(a).multiply_add(self.complex(b), self.complex(c)).into(),
            Kind::Bool => self.binary(BinaryOp::Add, self.binary(BinaryOp::Mul, a, b), c),
            _ => Val::real(a.element, self.of(a.re).mul_add(self.of(b.re), self.of(c.re)).operand),
        }
    }

    /// `total + run`, and what the next run starts from: of floats, the part of `run` that the addition rounded away.
    pub fn carry(self, total: Val, run: Val) -> [Val; 2] {
        let sum = self.binary(BinaryOp::Add, total, self.cast(run, total.element));
        if run.element.kind() < Kind::Float {
            return [sum, self.constant(run.element, Number::Integer(0))];
        }
        let lost = self.binary(BinaryOp::Sub, run, self.binary(BinaryOp::Sub, sum, total));
        // Beside an infinite total, that is NaN or infinite itself.
        let finite = |part| self.of(part).abs().lt(f64::INFINITY).select(self.of(part), 0.like(self.of(part))).operand;
        [sum, lost.map(finite)]
    }

    /// `op(a, b)` of two values of one type.
    pub fn binary(self, op: BinaryOp, a: Val, b: Val) -> Val {
        let (element, x, y) = (a.element, self.of(a.re), self.of(b.re));
        let is_bool = element == Element::Bool;
        let by_sign = |signed, unsigned| if element.is_unsigned() { unsigned } else { signed };
        let each = |op| a.zip(b, |x, y| self.of(x).apply(op, self.of(y)).operand);
        let truth = |holds: Lanes| Val::real(Element::Bool, holds.operand);
        let real = |value: Lanes| Val::real(element, value.operand);
        let compare = |comparison, join| {
            let re = x.compare(comparison, y);
            truth(a.im.zip(b.im).map_or(re, |(x, y)| re.apply(join, self.of(x).compare(comparison, self.of(y)))))
        };
        match op {
            BinaryOp::Add | BinaryOp::Max if is_bool => each(Op::Or),
            BinaryOp::Mul | BinaryOp::Min if is_bool => each(Op::And),
            BinaryOp::Sub | BinaryOp::NotEqual if is_bool => each(Op::Xor),
            BinaryOp::Equal if is_bool => truth(!(x ^ y)),
            BinaryOp::Less if is_bool => truth(!x & y),
            BinaryOp::LessEqual if is_bool => truth(!x | y),
            BinaryOp::Mul if a.im.is_some() => (self.complex(a) * self.complex(b)).into(),
            BinaryOp::Div if a.im.is_some() => (self.complex(a) / self.complex(b)).into(),
            BinaryOp::Add => each(Op::Add),
            BinaryOp::Sub => each(Op::Sub),
            BinaryOp::Mul => each(Op::Mul),
            BinaryOp::Div => each(Op::Div),
            BinaryOp::Pow => real(functions::pow(x, y)),
            BinaryOp::FloorDiv => real(integers::divide(x, y, element.is_unsigned())[0]),
            BinaryOp::Mod => real(integers::divide(x, y, element.is_unsigned())[1]),
            BinaryOp::Shl => real(integers::shift(Op::Shl, x, y)),
            BinaryOp::Shr => real(integers::shift(by_sign(Op::Shr, Op::ShrUnsigned), x, y)),
            BinaryOp::And | BinaryOp::BitAnd => each(Op::And),
            BinaryOp::Or | BinaryOp::BitOr => each(Op::Or),
            BinaryOp::Min => each(by_sign(Op::Min, Op::MinUnsigned)),
            BinaryOp::Max => each(by_sign(Op::Max, Op::MaxUnsigned)),
            BinaryOp::Equal => compare(Comparison::Equal, Op::And),
            BinaryOp::NotEqual => compare(Comparison::NotEqual, Op::Or),
            BinaryOp::Less if element.is_unsigned() => compare(Comparison::LessUnsigned, Op::And),
            BinaryOp::Less => compare(Comparison::Less, Op::And),
            BinaryOp::LessEqual if element.is_unsigned() => compare(Comparison::LessEqualUnsigned, Op::And),
            BinaryOp::LessEqual => compare(Comparison::LessEqual, Op::And),
        }
    }

    /// `op(value)`.
    pub fn unary(self, op: UnaryOp, value: Val) -> Val {
        let (element, x) = (value.element, self.of(value.re));
        let each = |function: fn(Lanes<'b>) -> Lanes<'b>| value.map(|part| function(self.of(part)).operand);
        let zero = || self.constant(element.real(), Number::Integer(0));
        match op {
            UnaryOp::Power(exponent) => self.power(value, exponent),
            UnaryOp::Nibble(to) => Val::real(to, cast::nibble(x, to).operand),
            UnaryOp::Neg => each(|x| -x),
            UnaryOp::Not => Val::real(Element::Bool, self.is_zero(value)),
            UnaryOp::Conj => Val { im: value.im.map(|im| (-self.of(im)).operand), ..value },
            UnaryOp::Real => Val::real(element.real(), value.re),
            UnaryOp::Imag => value.im.map_or_else(zero, |im| Val::real(element.real(), im)),
            UnaryOp::Round | UnaryOp::Floor if element.kind() <= Kind::Integer => value,
            UnaryOp::Round => each(Lanes::round),
            UnaryOp::Floor => each(Lanes::floor),
            _ if value.im.is_some() => self.complex_function(op, value),
            UnaryOp::Abs | UnaryOp::Relu if element.is_unsigned() => value,
            UnaryOp::Abs => each(Lanes::abs),
            UnaryOp::Relu => Val::real(element, x.at_least(0).operand),
            UnaryOp::Sqrt => each(Lanes::sqrt),
            UnaryOp::Exp => each(functions::exp),
            UnaryOp::Exp2 if self.features.exp2 => each(functions::exp2),
            UnaryOp::Exp2 => each(|x| functions::exp2(x.at_most(128))),
            UnaryOp::Log => each(functions::log),
            UnaryOp::Log1p => each(functions::log1p),
            UnaryOp::Expm1 => each(functions::expm1),
            UnaryOp::Sin => each(|x| angles::sin_cos(x).0),
            UnaryOp::Cos => each(|x| angles::sin_cos(x).1),
            UnaryOp::Sign => each(functions::sign),
            UnaryOp::Erf => each(functions::erf),
            UnaryOp::Tanh => each(functions::tanh),
            UnaryOp::Sigmoid => each(functions::sigmoid),
            UnaryOp::Gelu => each(functions::gelu),
            UnaryOp::CoarseGelu => each(functions::coarse_gelu),
            UnaryOp::Silu => each(functions::silu),
        }
    }

    /// A quicker sine or cosine, if there is one, and a `Bool` that says where it does not hold.
    pub fn near_sine(self, op: UnaryOp, angle: Val) -> Option<(Val, Operand)> {
        (angle.element == Element::F32 && !self.features.basic_floats).then(|| {
            let ((sin, cos), is_far) = angles::near_sin_cos(self.of(angle.re));
            (Val::real(angle.element, if op == UnaryOp::Sin { sin } else { cos }.operand), is_far.operand)
        })
    }

    /// The error of squaring and multiplying grows with the exponent, so all but the low powers keep more digits.
    fn power(self, base: Val, exponent: i32) -> Val {
        if exponent.unsigned_abs() > 4 && base.element.real() == Element::F32 {
            return self.cast(self.plain_power(self.to_double(base), exponent), base.element);
        }
        if base.element.kind() == Kind::Float && !(-1..=4).contains(&exponent) {
            return base.map(|x| functions::power(self.of(x), exponent).operand);
        }
        self.plain_power(base, exponent)
    }

    fn plain_power(self, base: Val, exponent: i32) -> Val {
        let (one, count) = (self.constant(base.element, Number::Integer(1)), exponent.unsigned_abs());
        let Some(top) = count.checked_ilog2() else { return one };
        let base = if exponent < 0 { self.binary(BinaryOp::Div, one, base) } else { base };
        (0..top).rev().fold(base, |product, bit| {
            let square = self.binary(BinaryOp::Mul, product, product);
            if count >> bit & 1 == 1 { self.binary(BinaryOp::Mul, square, base) } else { square }
        })
    }

    fn to_double(self, value: Val) -> Val {
        self.cast(value, if value.im.is_some() { Element::C128 } else { Element::F64 })
    }

    fn ty(self, scalar: ScalarType) -> Type {
        Type { scalar, lanes: self.lanes }
    }
}
