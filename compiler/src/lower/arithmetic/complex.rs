//! Complex arithmetic and functions.

use super::angles::sin_cos;
use super::coefficients::ATAN_F64;
use super::functions::{self, Exponent};
use super::lanes::{Lanes, Like};
use super::{Arithmetic, Val};
use crate::expression::UnaryOp;
use einsmith_runtime::Element;
use std::f64::consts::{FRAC_PI_2, PI};

#[derive(Clone, Copy)]
pub(super) struct Complex<'b> {
    re: Lanes<'b>,
    im: Lanes<'b>,
}

impl<'b> Arithmetic<'b> {
    pub(super) fn complex(self, value: Val) -> Complex<'b> {
        Complex { re: self.of(value.re), im: self.of(value.im.expect("a complex value has two parts")) }
    }

    /// The functions that need angles are computed in `c128` alone.
    pub(super) fn complex_function(self, op: UnaryOp, value: Val) -> Val {
        let double = || self.complex(self.to_double(value));
        let result = match op {
            UnaryOp::Abs => return Val::real(value.element.real(), self.complex(value).abs().operand),
            UnaryOp::Sqrt => self.complex(value).sqrt(),
            UnaryOp::Exp => double().exp(),
            UnaryOp::Tanh => double().tanh(),
            UnaryOp::Log => double().log(),
            _ => unreachable!("the checker refuses {op:?} of a complex value"),
        };
        self.cast(result.into(), value.element)
    }
}

impl From<Complex<'_>> for Val {
    fn from(Complex { re, im }: Complex) -> Val {
        Val { element: re.by_width(Element::C64, Element::C128), re: re.operand, im: Some(im.operand) }
    }
}

impl std::ops::Mul for Complex<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Complex { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}

impl<'b> std::ops::Div for Complex<'b> {
    type Output = Self;

    /// Divides through by the divisor's larger part first, so that nothing is squared.
    fn div(self, other: Self) -> Self {
        let swap = other.re.abs().lt(other.im.abs());
        // Multiplying both sides by `-i` makes the real part the larger one.
        let turn = |z: Self| Complex { re: swap.select(z.im, z.re), im: swap.select(-z.re, z.im) };
        let (top, bottom) = (turn(self), turn(other));
        // At the ends of the range, the sums below would overflow or lose digits.
        let (least, greatest) = bottom.re.by_width((1e-30, 1e38), (1e-290, 8e307));
        let is_great = |part: Lanes<'b>| part.abs().gt(greatest);
        let raised = bottom.re.abs().lt(least).select(1i64 << 60, 1.like(top.re));
        let scale = (is_great(top.re) | is_great(top.im) | is_great(bottom.re)).select(0.5, raised);
        let [top, bottom] = [top, bottom].map(|z| Complex { re: z.re * scale, im: z.im * scale });
        let ratio = bottom.im.equals(0).select(0, bottom.im / bottom.re);
        let divisor = bottom.im.mul_add(ratio, bottom.re);
        let cross = |part| ratio.equals(0).select(0, ratio * part);
        Complex { re: (top.re + cross(top.im)) / divisor, im: (top.im - cross(top.re)) / divisor }
    }
}

impl<'b> Complex<'b> {
    pub fn multiply_add(self, factor: Complex<'b>, addend: Complex<'b>) -> Complex<'b> {
        Complex {
            re: (-self.im).mul_add(factor.im, self.re.mul_add(factor.re, addend.re)),
            im: self.im.mul_add(factor.re, self.re.mul_add(factor.im, addend.im)),
        }
    }

    /// Whether the imaginary part is the larger, the size of the larger part, and the smaller over the larger.
    fn sides(self) -> (Lanes<'b>, Lanes<'b>, Lanes<'b>) {
        let (x, y) = (self.re.abs(), self.im.abs());
        let steep = x.lt(y);
        let (large, small) = (steep.select(y, x), steep.select(x, y));
        (steep, large, small.equals(0).select(0, small.equals(large).select(1, small / large)))
    }

    /// `finite`, or infinity where a part is infinite, even if the other is NaN.
    fn unless_infinite(self, finite: Lanes<'b>) -> Lanes<'b> {
        (self.re.abs().equals(f64::INFINITY) | self.im.abs().equals(f64::INFINITY)).select(f64::INFINITY, finite)
    }

    fn abs(self) -> Lanes<'b> {
        let (_, large, ratio) = self.sides();
        self.unless_infinite(large * ratio.mul_add(ratio, 1).sqrt())
    }

    fn sqrt(self) -> Complex<'b> {
        // Scaled by an even power of two, the sum below neither overflows nor is subnormal.
        let is_small = (self.re.abs() + self.im.abs()).lt(1);
        let choose = |small: f64, large: f64| is_small.select(small, large.like(self.re));
        let scale = choose(2f64.powi(59), 0.125);
        let scaled = Complex { re: self.re * scale, im: self.im * scale };
        let root = self.unless_infinite((scaled.re.abs() + scaled.abs()).sqrt() * choose(0.5f64.powi(30), 2.0));
        let height = self.im.abs();
        let other = (height.equals(0) | height.equals(f64::INFINITY)).select(height, height / (root + root));
        let is_left = self.re.lt(0);
        Complex { re: is_left.select(other, root), im: is_left.select(root, other).times_sign_of(self.im) }
    }

    fn exp(self) -> Complex<'b> {
        let exponent = Exponent::clamped(self.re);
        let (fraction, (sin, cos)) = (exponent.fraction(), sin_cos(self.im));
        let im = self.im.equals(0).select(self.im, exponent.scale(fraction * sin));
        Complex { re: exponent.scale(fraction * cos), im }
    }

    fn tanh(self) -> Complex<'b> {
        let (t, (sin, cos)) = (functions::tanh(self.re), sin_cos(self.im));
        let decay = functions::exp(self.re.abs() * -2);
        let sech_squared = decay * 4 / ((decay + 1) * (decay + 1));
        let divisor = cos.mul_add(cos, (t * sin) * (t * sin));
        Complex { re: t / divisor, im: sech_squared * sin * cos / divisor }
    }

    fn log(self) -> Complex<'b> {
        let (steep, large, ratio) = self.sides();
        let square = ratio * ratio;
        // What rounding takes from `1 + square` is added back through the derivative.
        let sum = square + 1;
        let stretch = functions::log(sum) + (square - (sum - 1)) / sum;
        let octant = (ratio * square).mul_add(square.polynomial(ATAN_F64), ratio);
        let quadrant = steep.select(-octant + FRAC_PI_2, octant);
        let angle = self.re.to_bits().lt(0).select(-quadrant + PI, quadrant).times_sign_of(self.im);
        let re = self.unless_infinite(stretch.mul_add(0.5, functions::log(large)));
        Complex { re, im: large.differs(large).select(large, angle) }
    }
}
