//! Operands with operators, so that formulas read as formulas.

use super::Arithmetic;
use crate::kernel::{Comparison, Op, Operand, ScalarType};

/// A scalar or vector operand. Each operator appends one statement.
#[derive(Clone, Copy)]
pub(super) struct Lanes<'b> {
    pub arithmetic: Arithmetic<'b>,
    pub operand: Operand,
}

/// A [`Lanes`], or a number that becomes a constant of the other operand's type.
pub(super) trait Like<'b>: Copy {
    fn like(self, other: Lanes<'b>) -> Lanes<'b>;
}

impl<'b> Like<'b> for Lanes<'b> {
    fn like(self, _: Lanes<'b>) -> Lanes<'b> {
        self
    }
}

impl<'b> Like<'b> for f64 {
    fn like(self, other: Lanes<'b>) -> Lanes<'b> {
        other.arithmetic.float(other.scalar(), self)
    }
}

impl<'b> Like<'b> for i64 {
    fn like(self, other: Lanes<'b>) -> Lanes<'b> {
        if other.scalar().is_float() { (self as f64).like(other) } else { other.arithmetic.bits(other.scalar(), self) }
    }
}

impl<'b> Arithmetic<'b> {
    pub(super) fn of(self, operand: Operand) -> Lanes<'b> {
        Lanes { arithmetic: self, operand }
    }

    pub(super) fn bits(self, scalar: ScalarType, bits: i64) -> Lanes<'b> {
        let width = if scalar == ScalarType::Bool { 1 } else { 8 * scalar.bytes() };
        self.of(Operand::Const(self.ty(scalar), bits as u64 & (u64::MAX >> (64 - width))))
    }

    pub(super) fn float(self, scalar: ScalarType, value: f64) -> Lanes<'b> {
        let bits = if scalar == ScalarType::F32 { (value as f32).to_bits().into() } else { value.to_bits() };
        self.bits(scalar, bits as i64)
    }
}

impl<'b> Lanes<'b> {
    pub fn scalar(self) -> ScalarType {
        self.arithmetic.builder.type_of(self.operand).scalar
    }

    /// The first for `F32`, the second for `F64`.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.scalar() == ScalarType::F32 { single } else { double }
    }

    /// The bits of a float's fraction.
    pub fn fraction_bits(self) -> i64 {
        self.by_width(23, 52)
    }

    /// The bias of a float's exponent.
    pub fn bias(self) -> i64 {
        self.by_width(127, 1023)
    }

    /// `op(self, rest…)` as a `scalar`.
    pub fn emit(self, op: Op, scalar: ScalarType, rest: &[Lanes]) -> Lanes<'b> {
        let args: Vec<_> = std::iter::once(self.operand).chain(rest.iter().map(|arg| arg.operand)).collect();
        self.arithmetic.of(self.arithmetic.builder.compute(op, self.arithmetic.ty(scalar), &args))
    }

    pub fn apply(self, op: Op, other: impl Like<'b>) -> Lanes<'b> {
        self.emit(op, self.scalar(), &[other.like(self)])
    }

    pub fn mul_add(self, factor: impl Like<'b>, addend: impl Like<'b>) -> Lanes<'b> {
        self.emit(Op::MulAdd, self.scalar(), &[factor.like(self), addend.like(self)])
    }

    /// What rounding took from `self * other` to give `product`.
    pub fn product_error(self, other: Lanes<'b>, product: Lanes<'b>) -> Lanes<'b> {
        if !self.arithmetic.features.basic_floats {
            return self.mul_add(other, -product);
        }
        // Halves of the significands multiply exactly.
        let [(a, small_a), (b, small_b)] = [self, other].map(|x| {
            let high = (x.to_bits() & (-1 << x.by_width(12, 27))).to_float();
            (high, x - high)
        });
        a * b - product + a * small_b + small_a * b + small_a * small_b
    }

    /// The polynomial with these coefficients, constant term first.
    pub fn polynomial(self, coefficients: &[f64]) -> Lanes<'b> {
        let terms = coefficients.iter().rev().map(|coefficient| coefficient.like(self));
        terms.reduce(|sum, term| sum.mul_add(self, term)).expect("a polynomial has a term")
    }

    pub fn compare(self, comparison: Comparison, other: impl Like<'b>) -> Lanes<'b> {
        self.emit(Op::Compare(comparison), ScalarType::Bool, &[other.like(self)])
    }

    pub fn lt(self, other: impl Like<'b>) -> Lanes<'b> {
        self.compare(Comparison::Less, other)
    }

    pub fn gt(self, other: impl Like<'b>) -> Lanes<'b> {
        other.like(self).lt(self)
    }

    pub fn equals(self, other: impl Like<'b>) -> Lanes<'b> {
        self.compare(Comparison::Equal, other)
    }

    pub fn differs(self, other: impl Like<'b>) -> Lanes<'b> {
        self.compare(Comparison::NotEqual, other)
    }

    /// `then` where this condition holds, and else `otherwise`.
    pub fn select(self, then: impl Like<'b>, otherwise: Lanes<'b>) -> Lanes<'b> {
        self.emit(Op::Select, otherwise.scalar(), &[then.like(otherwise), otherwise])
    }

    /// The greater of the two; NaN if `self` is. A CPU has this as one instruction only in the form of a selection.
    pub fn at_least(self, bound: impl Like<'b>) -> Lanes<'b> {
        if self.arithmetic.lanes > 1 { self.lt(bound).select(bound, self) } else { self.apply(Op::Max, bound) }
    }

    /// As [`Lanes::at_least`].
    pub fn at_most(self, bound: impl Like<'b>) -> Lanes<'b> {
        if self.arithmetic.lanes > 1 { self.gt(bound).select(bound, self) } else { self.apply(Op::Min, bound) }
    }

    pub fn abs(self) -> Lanes<'b> {
        self.emit(Op::Abs, self.scalar(), &[])
    }

    pub fn sqrt(self) -> Lanes<'b> {
        self.emit(Op::Sqrt, self.scalar(), &[])
    }

    /// The nearest whole number, ties to even.
    pub fn round(self) -> Lanes<'b> {
        if !self.arithmetic.features.basic_floats {
            return self.emit(Op::RoundEven, self.scalar(), &[]);
        }
        let (size, whole) = (self.abs(), 1i64 << self.fraction_bits());
        size.lt(whole).select((size + whole - whole).times_sign_of(self), self)
    }

    pub fn floor(self) -> Lanes<'b> {
        if !self.arithmetic.features.basic_floats {
            return self.emit(Op::Floor, self.scalar(), &[]);
        }
        let nearest = self.round();
        nearest.gt(self).select(nearest - 1, nearest)
    }

    pub fn convert(self, scalar: ScalarType) -> Lanes<'b> {
        if self.scalar() == scalar { self } else { self.emit(Op::Convert, scalar, &[]) }
    }

    pub fn convert_unsigned(self, scalar: ScalarType) -> Lanes<'b> {
        if self.scalar() == scalar { self } else { self.emit(Op::ConvertUnsigned, scalar, &[]) }
    }

    pub fn to_bits(self) -> Lanes<'b> {
        self.emit(Op::Bitcast, ScalarType::integer(self.scalar().bytes()), &[])
    }

    pub fn to_float(self) -> Lanes<'b> {
        self.emit(Op::Bitcast, if self.scalar() == ScalarType::I32 { ScalarType::F32 } else { ScalarType::F64 }, &[])
    }

    /// Negated where the sign bit of `other` is set.
    pub fn times_sign_of(self, other: Lanes<'b>) -> Lanes<'b> {
        (self.to_bits() ^ (other.to_bits() & (-1 << self.by_width(31, 63)))).to_float()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Like<'b>> std::ops::$name<T> for Lanes<'b> {
            type Output = Lanes<'b>;
            fn $method(self, other: T) -> Lanes<'b> {
                self.apply(Op::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Shl shl Shl, Shr shr ShrUnsigned);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl std::ops::Neg for Lanes<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.emit(Op::Neg, self.scalar(), &[])
    }
}

impl std::ops::Not for Lanes<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self ^ -1
    }
}
