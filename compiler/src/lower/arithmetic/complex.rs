//! Complex arithmetic and functions.

use super::coefficients::{ATAN_F64, COS_F64, SIN_F64, TURNS_PER_RADIAN};
use super::functions::{self, Exponent, rounder};
use super::lanes::{Lanes, Like};
use super::{Arithmetic, Val};
use crate::expression::UnaryOp;
use crate::kernel::ScalarType;
use einsmith_runtime::Element;
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

/// `pi / 2` as three parts of 26 bits and the rest.
const QUARTER_TURN: [f64; 4] =
    [1.5707963407039642, -1.3909067675399456e-8, 6.123233932053594e-17, 6.36831716351095e-25];
/// Past this, [`QUARTER_TURN`] is too short to tell where on the circle an angle is.
const LARGEST_ANGLE: i64 = 1 << 45;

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

fn sin_cos(angle: Lanes) -> (Lanes, Lanes) {
    let rounded = angle.mul_add(FRAC_2_PI, rounder(angle));
    let quarters = rounded - rounder(angle);
    // Both halves of the count times each short part are exact.
    let high = (quarters.to_bits() & (-1 << 27)).to_float();
    let low = quarters - high;
    let rest = QUARTER_TURN.iter().fold(angle, |rest, part| low.mul_add(-part, high.mul_add(-part, rest)));
    let (is_large, turn) = (angle.abs().gt(LARGEST_ANGLE) & angle.abs().lt(f64::INFINITY), part_of_turn(angle));
    let count = is_large.select((turn + (1i64 << 61)) >> 62, rounded.to_bits());
    let rest = is_large.select((turn << 2).convert(ScalarType::F64) * (FRAC_PI_2 * 0.5f64.powi(64)), rest);
    let square = rest * rest;
    let sin = (rest * square).mul_add(square.polynomial(SIN_F64), rest);
    let cos = square.mul_add(square.polynomial(COS_F64), 1);
    let is_odd = (count & 1).differs(0);
    let (sin, cos) = (is_odd.select(cos, sin), is_odd.select(-sin, cos));
    let half_turn = (count << 62).to_float();
    (sin.times_sign_of(half_turn), cos.times_sign_of(half_turn))
}

/// What is left of an angle past [`LARGEST_ANGLE`] without its whole turns, in units of `2^-64` of a turn.
///
/// The angle is a whole number times `2^e`. So only the 128 bits of `2^e / (2 pi)` that follow the point matter.
fn part_of_turn(angle: Lanes) -> Lanes {
    let bits = angle.to_bits();
    let (whole, start) = ((bits & ((1 << 52) - 1)) | (1i64 << 52), ((bits >> 52) & 0x7ff) - (1075 - 8));
    let table = Vec::from_iter(TURNS_PER_RADIAN.iter().map(|&word| (word as i64).like(bits)));
    let words = [8, 4, 2, 1].into_iter().fold(table, |words, step| {
        let skips = (start & (64 * step as i64)).differs(0);
        words[step..].iter().zip(&words).map(|(&later, &word)| skips.select(later, word)).collect()
    });
    let shift = start & 63;
    let [high, low] = [0, 1].map(|at| (words[at] << shift) | (words[at + 1] >> 1 >> (shift ^ 63)));
    let carry = whole.convert(ScalarType::F64) * (low >> 11).convert(ScalarType::F64) * 0.5f64.powi(53);
    let turn = whole * high + carry.convert(ScalarType::I64);
    bits.lt(0).select(-turn, turn)
}
