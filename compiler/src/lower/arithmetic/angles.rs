//! The sine and the cosine, with all their digits for an angle of any size.

use super::coefficients::{COS_F32, COS_F64, SIN_F32, SIN_F64, TURNS_PER_RADIAN};
use super::lanes::{Lanes, Like};
use crate::kernel::{Comparison, ScalarType};
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4};

/// `sin(angle)` and `cos(angle)`.
pub(super) fn sin_cos(angle: Lanes) -> (Lanes, Lanes) {
    let size = angle.abs();
    let (count, rest) = quarter_turns(size);
    // Below 1, one subtraction does, and nothing cancels in it.
    let (is_small, is_past_an_eighth) = (size.lt(1), size.gt(FRAC_PI_4));
    let count = is_small.select(is_past_an_eighth.convert_unsigned(count.scalar()), count);
    let rest = size.lt(f64::INFINITY).select(rest, f64::NAN.like(size));
    let rest = is_small.select(is_past_an_eighth.select(size - FRAC_PI_2, size), rest);
    turned(angle, count, rest)
}

/// As [`sin_cos`] in a third of the time, for an `f32` that is not far from 0; and whether it is too far.
///
/// This is Cody and Waite's way, with a quarter turn in three parts. It needs a multiply-add that rounds once.
pub(super) fn near_sin_cos(angle: Lanes) -> ((Lanes, Lanes), Lanes) {
    const PARTS: [f64; 3] = [1.570_796_370_506_286_6, -4.371_138_828_673_793e-8, -1.715_124_510_005_882e-15];
    /// Adding this rounds to a whole number, which is then in the low bits.
    const ROUNDER: i64 = 3 << 22;
    let size = angle.abs();
    let shifted = size.mul_add(FRAC_2_PI, ROUNDER);
    let count = shifted - ROUNDER;
    let rest = PARTS.into_iter().fold(size, |rest, part| count.mul_add(-part, rest));
    (turned(angle, shifted.to_bits(), rest), size.gt(8192))
}

/// The sine and the cosine of an `angle` whose size is `count` quarter turns and `rest`.
fn turned<'b>(angle: Lanes<'b>, count: Lanes<'b>, rest: Lanes<'b>) -> (Lanes<'b>, Lanes<'b>) {
    let square = rest * rest;
    let sin = (rest * square).mul_add(square.polynomial(angle.by_width(SIN_F32, SIN_F64)), rest);
    let cos = square.mul_add(square.polynomial(angle.by_width(COS_F32, COS_F64)), 1);
    let is_odd = (count & 1).differs(0);
    let (sin, cos) = (is_odd.select(cos, sin), is_odd.select(-sin, cos));
    let half_turn = (count << angle.by_width(30, 62)).to_float();
    (sin.times_sign_of(half_turn).times_sign_of(angle), cos.times_sign_of(half_turn))
}

/// An angle of at least 1 as a number of quarter turns, modulo 4, and what is left in radians: Payne and Hanek's way.
///
/// The angle is a whole number times `2^e`, so only the bits of `2^e / (2 pi)` after the point matter. Three words of
/// them give two words of a turn. That is enough, since no float is nearer to a quarter turn than 4 in the first word.
fn quarter_turns(size: Lanes) -> (Lanes, Lanes) {
    let (bits, fraction_bits, width) = (size.to_bits(), size.fraction_bits(), size.by_width(32i64, 64));
    let whole = (bits & ((1 << fraction_bits) - 1)) | (1i64 << fraction_bits);
    let exponent = (bits >> fraction_bits) - size.bias();
    let starts = (size.bias() + 1) / width;
    let word = |number: i64| turns_per_radian(52 - fraction_bits + number * width, width).like(bits);
    let steps = (0..starts.ilog2()).rev().map(|bit| 1 << bit);
    let words = steps.fold(Vec::from_iter((0..starts + 3).map(word)), |words, step: usize| {
        let skips = (exponent & (width * step as i64)).differs(0);
        words[step..].iter().zip(&words).map(|(&later, &word)| skips.select(later, word)).collect()
    });
    let shift = exponent & (width - 1);
    let [first, second, third] =
        [0, 1, 2].map(|at| (words[at] << shift) | (words[at + 1] >> 1 >> (shift ^ (width - 1))));
    let carried = high_word(whole, third);
    let low = whole * second + carried;
    let carry = low.compare(Comparison::LessUnsigned, carried).convert_unsigned(bits.scalar());
    let high = whole * first + high_word(whole, second) + carry;
    let (signed, tail) = ((high << 2) | (low >> (width - 2)), (low << 2) >> 1);
    let unit = 0.5f64.powi(width as i32);
    let rest = tail.convert(size.scalar()).mul_add(2.0 * unit, signed.convert(size.scalar()));
    ((high + (1i64 << (width - 3))) >> (width - 2), rest * (FRAC_PI_2 * unit))
}

/// The `width` bits of [`TURNS_PER_RADIAN`] from bit `start` on.
fn turns_per_radian(start: i64, width: i64) -> i64 {
    let word = |number: i64| u128::from(TURNS_PER_RADIAN.get(number as usize).copied().unwrap_or(0));
    let pair = word(start / 64) << 64 | word(start / 64 + 1);
    (pair << (start % 64) >> (128 - width)) as i64
}

/// The high word of the unsigned product.
fn high_word<'b>(a: Lanes<'b>, b: Lanes<'b>) -> Lanes<'b> {
    if a.scalar() == ScalarType::I32 {
        let [a, b] = [a, b].map(|factor| factor.convert_unsigned(ScalarType::I64));
        return ((a * b) >> 32).convert(ScalarType::I32);
    }
    let halves = |word: Lanes<'b>| (word >> 32, word & 0xffff_ffff);
    let ((a_high, a_low), (b_high, b_low)) = (halves(a), halves(b));
    let (carry, middle) = halves(a_low * b_high + ((a_low * b_low) >> 32));
    a_high * b_high + carry + ((a_high * b_low + middle) >> 32)
}
