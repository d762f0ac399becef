//! The real functions, in `F32` and `F64`: a reduction of the argument, then a polynomial.
//!
//! Constants that must multiply exactly are split into short parts, so that the results hold where a multiply-add
//! rounds twice.

use super::coefficients::*;
use super::lanes::{Lanes, Like};
use crate::kernel::{Op, ScalarType};
use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, SQRT_2};

/// `ln 2` as a part with few enough bits for any exponent to multiply it exactly, and the rest.
fn ln_2(x: Lanes) -> [f64; 2] {
    x.by_width([0.693115234375, 3.1946184945309415e-5], [0.6931471805582987, 1.6465949582897082e-12])
}

/// Added to a float of moderate size, this rounds it to a whole number and leaves that in the low bits.
pub(super) fn rounder(x: Lanes) -> i64 {
    3 << (x.fraction_bits() - 1)
}

/// `2^(n + extra)`, a normal number or 0, where `rounded` is `n` plus the [`rounder`].
fn power_of_two(rounded: Lanes, extra: i64) -> Lanes {
    ((rounded.to_bits() + (rounded.bias() + extra)) << rounded.fraction_bits()).to_float()
}

/// A number `x` as `n ln 2 + rest`, with `|rest| <= ln 2 / 2`.
#[derive(Clone, Copy)]
pub(super) struct Exponent<'b> {
    /// `n` plus the [`rounder`].
    rounded: Lanes<'b>,
    rest: Lanes<'b>,
}

impl<'b> Exponent<'b> {
    /// Splits `x` once it is clamped to where `e^x` has long since overflowed or vanished.
    pub fn clamped(x: Lanes<'b>) -> Exponent<'b> {
        let limit = x.by_width(170, 1400);
        Exponent::of(x.at_least(-limit).at_most(limit))
    }

    fn of(x: Lanes<'b>) -> Exponent<'b> {
        let rounded = x.mul_add(LOG2_E, rounder(x));
        let (n, [high, low]) = (rounded - rounder(x), ln_2(x));
        Exponent { rounded, rest: n.mul_add(-low, n.mul_add(-high, x)) }
    }

    /// `e^rest - 1`.
    fn fraction_less_one(self) -> Lanes<'b> {
        let rest = self.rest;
        (rest * rest).mul_add(rest.polynomial(rest.by_width(EXP_F32, EXP_F64)), rest)
    }

    /// `e^rest`.
    pub fn fraction(self) -> Lanes<'b> {
        if has_exp2(self.rest) { exp2(self.rest * LOG2_E) } else { self.fraction_less_one() + 1 }
    }

    /// `value * 2^n`, in two steps so that only the last can overflow or be subnormal.
    pub fn scale(self, value: Lanes<'b>) -> Lanes<'b> {
        let half = (self.rounded - rounder(value)).mul_add(0.5, rounder(value));
        let other_half = self.rounded - (half - rounder(value));
        value * power_of_two(half, 0) * power_of_two(other_half, 0)
    }
}

fn has_exp2(x: Lanes) -> bool {
    x.arithmetic.features.exp2 && x.scalar() == ScalarType::F32
}

/// `2^x` in `F32` for `x < 127`, with 0 for a subnormal result.
pub(super) fn exp2(x: Lanes) -> Lanes {
    if has_exp2(x) {
        return x.emit(Op::Exp2, ScalarType::F32, &[]);
    }
    let x = x.at_least(-127);
    let rounded = x + rounder(x);
    let rest = x - (rounded - rounder(x));
    rest.mul_add(rest.polynomial(EXP2_F32), 1) * power_of_two(rounded, 0)
}

/// `1 / x` for `x` from 1 to 2. In `F32`, the hardware's instruction or two Newton steps cost less than a division.
fn reciprocal(x: Lanes) -> Lanes {
    if has_exp2(x) {
        return x.emit(Op::Reciprocal, ScalarType::F32, &[]);
    }
    if x.scalar() == ScalarType::F64 {
        return 1.like(x) / x;
    }
    let negated = -x;
    (0..2).fold(x.polynomial(RECIPROCAL_F32), |guess, _| guess.mul_add(negated.mul_add(guess, 1), guess))
}

pub(super) fn exp(x: Lanes) -> Lanes {
    if has_exp2(x) {
        // The power of two stays a normal number. What it leaves of the exponent overflows or vanishes by itself.
        let rounded = x.at_least(-87).at_most(87).mul_add(LOG2_E, rounder(x) + x.bias());
        let high = f64::from(LOG2_E as f32);
        let rest = x.mul_add(LOG2_E - high, x.mul_add(high, (rounder(x) + x.bias()).like(x) - rounded));
        return exp2(rest) * (rounded.to_bits() << x.fraction_bits()).to_float();
    }
    let exponent = Exponent::clamped(x);
    exponent.scale(exponent.fraction())
}

pub(super) fn expm1(x: Lanes) -> Lanes {
    let exponent = Exponent::of(x.at_least(-40).at_most(x.by_width(89.0, 709.9)));
    // Half the power of two is finite wherever the result is.
    let (half, less_one) = (power_of_two(exponent.rounded, -1), exponent.fraction_less_one());
    let far = less_one.mul_add(half, half - 0.5) * 2;
    x.abs().lt(0.34).select(less_one.abs().times_sign_of(x), far)
}

/// `n` and `f` for which a positive `x` is `2^n (1 + f)`, with `1 + f` within a factor of the root of 2 from 1.
fn exponent_and_fraction(x: Lanes) -> (Lanes, Lanes) {
    let (shift, bias) = (x.fraction_bits(), x.bias());
    let subnormal = x.lt(x.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let bits = subnormal.select(x * (1i64 << shift), x).to_bits();
    let least = x.by_width((FRAC_1_SQRT_2 as f32).to_bits().into(), FRAC_1_SQRT_2.to_bits() as i64);
    let moved = bits + ((bias << shift) - least);
    let f = ((moved & ((1 << shift) - 1)) + least).to_float() - 1;
    let n =
        (moved >> shift).convert(ScalarType::I32).convert(x.scalar()) - subnormal.select(bias + shift, bias.like(x));
    (n, f)
}

pub(super) fn log(x: Lanes) -> Lanes {
    let (n, f) = exponent_and_fraction(x);
    // `log(1 + f) = 2 atanh(s)`, and `2s = f - s f`.
    let s = f / (f + 2);
    let square = s * s;
    let log_m = s.mul_add(square.mul_add(square.polynomial(x.by_width(LOG_F32, LOG_F64)), -f), f);
    let [high, low] = ln_2(x);
    let finite = x.lt(f64::INFINITY).select(n.mul_add(high, n.mul_add(low, log_m)), x);
    x.equals(0).select(f64::NEG_INFINITY, x.lt(0).select(f64::NAN, finite))
}

pub(super) fn log1p(x: Lanes) -> Lanes {
    // What rounding takes from the sum is added back through the derivative.
    let sum = x + 1;
    let (plain, lost) = (log(sum), (x - (sum - 1)) / sum);
    sum.equals(1).select(x, plain.abs().lt(f64::INFINITY).select(plain + lost, plain))
}

/// `x^y`, with the special cases of C's `pow`.
pub(super) fn pow<'b>(x: Lanes<'b>, y: Lanes<'b>) -> Lanes<'b> {
    let size = x.abs();
    let power = match x.scalar() {
        ScalarType::F32 => exp(y.convert(ScalarType::F64) * log(size.convert(ScalarType::F64))).convert(x.scalar()),
        _ => long_pow(size, y),
    };
    let power = size.equals(1).select(1, power);
    let (is_whole, half) = (y.floor().equals(y), y * 0.5);
    let signed = (is_whole & half.floor().differs(half)).select(power.times_sign_of(x), power);
    let has_no_value = x.lt(0) & size.lt(f64::INFINITY) & !is_whole;
    y.equals(0).select(1, has_no_value.select(f64::NAN, signed))
}

/// `size^y` in `F64`. The exponential magnifies an error of its argument up to 745 times, so that has a second part.
fn long_pow<'b>(size: Lanes<'b>, y: Lanes<'b>) -> Lanes<'b> {
    const TWO_THIRDS_REST: f64 = 3.700743415417188e-17;
    let (n, f) = exponent_and_fraction(size);
    let (divisor, divisor_rest) = long_sum(2.like(f), f);
    let s = f / divisor;
    let product = s * divisor;
    let s = (s, (f - product - s.product_error(divisor, product) - s * divisor_rest) / divisor);
    let square = long_product(s, s);
    let cube = long_product(square, s);
    let (high, low) = long_sum((2.0 / 3.0).like(f), square.0 * square.0.polynomial(LONG_LOG_F64));
    let series = long_product(cube, (high, low + TWO_THIRDS_REST));
    let [ln_2_high, ln_2_low] = ln_2(size);
    let (log_m, lost) = long_sum(s.0 * 2, series.0);
    let (sum, rest) = long_sum(n * ln_2_high, log_m);
    let (log, rest) = long_sum(sum, n.mul_add(ln_2_low, rest + s.1.mul_add(2, lost + series.1)));
    let log = size.equals(0).select(f64::NEG_INFINITY, size.lt(f64::INFINITY).select(log, size));
    let (argument, rest) = long_product((y, 0.like(y)), (log, rest));
    let mut exponent = Exponent::clamped(argument);
    exponent.rest = exponent.rest + argument.abs().lt(1000).select(rest, 0.like(y));
    exponent.scale(exponent.fraction())
}

/// `a + b`, and what rounding takes from it, where `a` is the larger or is 0.
fn long_sum<'b>(a: Lanes<'b>, b: Lanes<'b>) -> (Lanes<'b>, Lanes<'b>) {
    let sum = a + b;
    (sum, b - (sum - a))
}

pub(super) fn sign(x: Lanes) -> Lanes {
    x.gt(0).select(1, x.lt(0).select(-1, x.abs()))
}

pub(super) fn tanh(x: Lanes) -> Lanes {
    // With `d = e^(-2|x|) - 1`, found without cancellation, `tanh |x| = -d / (2 + d)`.
    let exponent = Exponent::of(x.abs().at_most(20) * -2);
    let power = power_of_two(exponent.rounded, 0);
    let d = exponent.fraction_less_one().mul_add(power, power - 1);
    (d * reciprocal(d + 2)).abs().times_sign_of(x)
}

pub(super) fn sigmoid(x: Lanes) -> Lanes {
    times_sigmoid(x, None)
}

pub(super) fn silu(x: Lanes) -> Lanes {
    times_sigmoid(x, Some(x))
}

/// `factor * sigmoid(x)`, from `e^-|x|`, which is kept `2^64` times too large until the factor is in.
fn times_sigmoid<'b>(x: Lanes<'b>, factor: Option<Lanes<'b>>) -> Lanes<'b> {
    let (size, shrink) = (x.abs().at_most(x.by_width(120, 752)), 0.5f64.powi(64));
    let exponent = Exponent::of(-size);
    let large = exponent.fraction() * power_of_two(exponent.rounded, 64);
    let below_zero = factor.map_or(large, |_| large * -size) * shrink;
    x.lt(0).select(below_zero, factor.unwrap_or(1.like(x))) * reciprocal(large.mul_add(shrink, 1))
}

/// `factor` times the chance that a standard normal variable exceeds `size`, which is from [`tail_size`].
fn times_normal_tail<'b>(size: Lanes<'b>, factor: Lanes<'b>) -> Lanes<'b> {
    // Far out, the rounding of the square would cost as many ulp as the exponent is large.
    let square = size * size;
    let mut exponent = Exponent::of(square * -0.5);
    exponent.rest = size.product_error(size, square).mul_add(-0.5, exponent.rest);
    let divisor = size + size.by_width(3, 5);
    let ratio = size / divisor;
    let scaled = match size.scalar() {
        ScalarType::F32 => (1.like(size) - ratio).polynomial(TAIL_F32),
        _ => ratio.mul_add(-2, 1).polynomial(TAIL_F64),
    };
    exponent.scale(scaled * (factor / divisor) * exponent.fraction())
}

/// `|x|`, clamped where the normal tail has vanished.
fn tail_size(x: Lanes) -> Lanes {
    x.abs().at_most(x.by_width(15, 40))
}

pub(super) fn gelu(x: Lanes) -> Lanes {
    let size = tail_size(x);
    x.at_least(-0.0) - times_normal_tail(size, size)
}

/// [`gelu`] in `F32` with no division and a third of the instructions, to a tenth of the last place of a 16-bit float.
pub(super) fn coarse_gelu(x: Lanes) -> Lanes {
    let size = tail_size(x);
    // `exp2` drops subnormal results, so it is asked for one that is `2^24` times too large.
    let tail = exp2(size.mul_add(size.polynomial(COARSE_TAIL_F32), 23)) * 0.5f64.powi(24);
    tail.mul_add(-size, x.at_least(-0.0))
}

pub(super) fn erf(x: Lanes) -> Lanes {
    let (square, size) = (x * x, tail_size(x * SQRT_2));
    let near_zero = x.mul_add(square.polynomial(x.by_width(ERF_F32, ERF_F64)), x);
    let far = match x.scalar() {
        // This tail loses digits only where it is too small to show beside 1.
        ScalarType::F32 => exp2(size.mul_add(size.polynomial(ERFC_F32), -1)).mul_add(-2, 1),
        _ => times_normal_tail(size, (-2).like(x)) + 1,
    };
    square.lt(1).select(near_zero, far.times_sign_of(x))
}

/// `x^exponent` by squaring, with what each rounding loses carried beside the product.
///
/// The reciprocal comes first, so that nothing overflows on the way to a small result.
pub(super) fn power(x: Lanes, exponent: i32) -> Lanes {
    let base = if exponent < 0 {
        let inverse = 1.like(x) / x;
        let product = x * inverse;
        (inverse, (1.like(x) - product - x.product_error(inverse, product)) * inverse)
    } else {
        (x, 0.like(x))
    };
    let count = exponent.unsigned_abs();
    let (high, low) = (0..count.ilog2()).rev().fold(base, |product, bit| {
        let square = long_product(product, product);
        if count >> bit & 1 == 1 { long_product(square, base) } else { square }
    });
    // Beside 0, an infinity or NaN, the low part means nothing.
    low.abs().lt(high.abs()).select(high + low, high)
}

/// The product of two numbers that are each a float and a far smaller correction.
fn long_product<'b>(a: (Lanes<'b>, Lanes<'b>), b: (Lanes<'b>, Lanes<'b>)) -> (Lanes<'b>, Lanes<'b>) {
    let high = a.0 * b.0;
    (high, a.1.mul_add(b.0 + b.1, a.0.mul_add(b.1, a.0.product_error(b.0, high))))
}
