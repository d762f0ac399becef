//! Conversions between values and the bits of each element type.

use crate::{Element, Kind, Number};
use std::fmt;

impl Element {
    /// The bits, in the low end, of `value` converted as a cast in the language converts it.
    ///
    /// Floats round once, to nearest even. 8-bit floats saturate, but `f8e5m2` keeps an infinity. `f8e8m0` takes the
    /// nearest of its powers of two, and the greater at a tie. `f4e2m1` saturates, and has 0 for NaN. A float becomes an
    /// integer by truncating and saturating, with NaN as 0. Integers wrap. A real type drops an imaginary part; a
    /// complex one has its real part in the low half.
    ///
    /// ```
    /// use einsmith_runtime::{Element, Number};
    /// assert_eq!(Element::F16.encode(Number::Float(1.0)), 0x3c00);
    /// assert_eq!(Element::F8E4M3.round(Number::Float(1e9)), Number::Float(448.0));
    /// ```
    #[inline]
    #[doc(hidden)]
    pub fn encode(self, value: Number) -> u128 {
        let width = self.bits();
        match (self.kind(), value) {
            (Kind::Bool, _) => (!value.is_zero()).into(),
            (Kind::Complex, Number::Complex(_, imaginary)) => {
                self.real().encode(value) | self.real().encode(Number::Float(imaginary)) << (width / 2)
            }
            (Kind::Complex, _) => self.real().encode(value),
            (Kind::Integer, Number::Integer(value)) => value as u128 & mask(width),
            (Kind::Integer, _) => {
                let magnitude = 1i128 << (width - u32::from(!self.is_unsigned()));
                let least = if self.is_unsigned() { 0 } else { -magnitude };
                (value.real() as i128).clamp(least, magnitude - 1) as u128 & mask(width)
            }
            (Kind::Float, _) if self == Element::F64 => value.real().to_bits().into(),
            (Kind::Float, _) if self == Element::F8E8M0 => nearest_power(value.rounded_to_odd()).into(),
            (Kind::Float, _) => match NarrowFloat::of(self) {
                Some(format) => u128::from(format.encode(value.rounded_to_odd())) & mask(width),
                None => (value.rounded_to_odd() as f32).to_bits().into(),
            },
        }
    }

    /// The value of the element in the low end of `bits`.
    #[inline]
    #[doc(hidden)]
    pub fn decode(self, bits: u128) -> Number {
        let width = self.bits();
        let bits = bits & mask(width);
        match self.kind() {
            Kind::Bool => Number::Integer((bits != 0).into()),
            Kind::Complex => {
                Number::Complex(self.real().decode(bits).real(), self.real().decode(bits >> (width / 2)).real())
            }
            Kind::Integer if self.is_unsigned() => Number::Integer(bits as i128),
            Kind::Integer => Number::Integer((bits as i128) << (128 - width) >> (128 - width)),
            Kind::Float if self == Element::F64 => Number::Float(f64::from_bits(bits as u64)),
            Kind::Float if self == Element::F8E8M0 => {
                Number::Float(if bits == 0xff { f64::NAN } else { power_of_two(bits as i32 - 127) })
            }
            Kind::Float => Number::Float(match NarrowFloat::of(self) {
                Some(format) => format.decode(bits as u32),
                None => f32::from_bits(bits as u32).into(),
            }),
        }
    }

    /// What `value` becomes when it is stored in this type.
    #[inline]
    pub fn round(self, value: Number) -> Number {
        self.decode(self.encode(value))
    }

    /// The element at the start of `bytes`.
    ///
    /// # Panics
    /// If `bytes` is shorter than one element.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> Number {
        self.decode(bytes[..self.bytes() as usize].iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)))
    }

    /// Stores `value` at the start of `bytes`.
    ///
    /// # Panics
    /// If `bytes` is shorter than one element.
    #[inline]
    pub fn write(self, value: Number, bytes: &mut [u8]) {
        let length = self.bytes() as usize;
        bytes[..length].copy_from_slice(&self.encode(value).to_le_bytes()[..length]);
    }
}

#[inline]
fn mask(width: u32) -> u128 {
    u128::MAX >> (128 - width)
}

impl Number {
    /// The real part, to the nearest `f64`.
    #[inline]
    pub fn real(self) -> f64 {
        match self {
            Number::Integer(value) => value as f64,
            Number::Float(real) | Number::Complex(real, _) => real,
        }
    }

    /// The imaginary part.
    #[inline]
    pub fn imaginary(self) -> f64 {
        if let Number::Complex(_, imaginary) = self { imaginary } else { 0.0 }
    }

    /// Whether both parts are 0.
    #[inline]
    pub fn is_zero(self) -> bool {
        self.real() == 0.0 && self.imaginary() == 0.0
    }

    /// The real part with any lost bits gathered into the last one, so that rounding it again rounds only once.
    #[inline]
    fn rounded_to_odd(self) -> f64 {
        let Number::Integer(value) = self else { return self.real() };
        let magnitude = value.unsigned_abs();
        let lost = (128 - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
        let kept = magnitude >> lost | u128::from(magnitude.trailing_zeros() < lost);
        (kept as u64 as f64 * power_of_two(lost as i32)).copysign(if value < 0 { -1.0 } else { 1.0 })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Number::Integer(value) => write!(f, "{value}"),
            Number::Float(value) => write!(f, "{value:?}"),
            Number::Complex(real, imaginary) => write!(f, "{real:?}{imaginary:+?}j"),
        }
    }
}

#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The `f8e8m0` code of `value`.
fn nearest_power(value: f64) -> u8 {
    if value.is_nan() {
        return 0xff;
    }
    let half_a_step = 1 << 51;
    let exponent = (value.clamp(power_of_two(-127), power_of_two(127)).to_bits() + half_a_step) >> 52;
    (exponent + 127 - 1023) as u8
}

/// A signed float of 16 bits or fewer. Magnitudes are bits without the sign.
#[derive(Clone, Copy)]
pub struct NarrowFloat {
    /// The sign bit alone.
    pub sign: u32,
    /// The bits after the implicit one.
    pub fraction_bits: i32,
    /// What is added to the exponent.
    pub bias: i32,
    /// The largest finite magnitude.
    pub largest: u32,
    /// The magnitude of an infinity, in the formats that have one.
    pub infinity: Option<u32>,
    /// The bits of a NaN. Equal to `sign` in the formats that spend their negative zero on it, and past the
    /// width in one that has none.
    pub nan: u32,
}

impl NarrowFloat {
    /// The format of `element`, if it is such a float.
    #[inline]
    pub fn of(element: Element) -> Option<NarrowFloat> {
        let (sign, fraction_bits, bias, largest, infinity, nan) = match element {
            Element::F16 => (0x8000, 10, 15, 0x7bff, Some(0x7c00), 0x7e00),
            Element::BF16 => (0x8000, 7, 127, 0x7f7f, Some(0x7f80), 0x7fc0),
            Element::F8E4M3 => (0x80, 3, 7, 0x7e, None, 0x7f),
            Element::F8E5M2 => (0x80, 2, 15, 0x7b, Some(0x7c), 0x7e),
            Element::F8E4M3Fnuz => (0x80, 3, 8, 0x7f, None, 0x80),
            Element::F8E5M2Fnuz => (0x80, 2, 16, 0x7f, None, 0x80),
            Element::F4E2M1 => (0x8, 1, 1, 0x7, None, 0x10),
            _ => return None,
        };
        Some(NarrowFloat { sign, fraction_bits, bias, largest, infinity, nan })
    }

    #[inline]
    fn encode(self, value: f64) -> u32 {
        if value.is_nan() {
            return self.nan;
        }
        let size = value.abs().min(f64::from(f32::MAX));
        let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(1 - self.bias);
        let steps = (size * power_of_two(self.fraction_bits - exponent)).round_ties_even() as u32;
        // `steps` holds the implicit leading bit, and a carry out of the fraction, which both belong in the exponent.
        let magnitude = (((exponent + self.bias - 1) as u32) << self.fraction_bits) + steps;
        let overflow = self.infinity.filter(|_| self.sign > 0x80 || value.is_infinite()).unwrap_or(self.largest);
        let has_sign = value.is_sign_negative() && (magnitude != 0 || self.nan != self.sign);
        magnitude.min(overflow) | if has_sign { self.sign } else { 0 }
    }

    #[inline]
    fn decode(self, bits: u32) -> f64 {
        let magnitude = bits & !self.sign;
        let size = if Some(magnitude) == self.infinity {
            f64::INFINITY
        } else if magnitude > self.largest || bits == self.nan {
            return f64::NAN;
        } else {
            let exponent = (magnitude >> self.fraction_bits).max(1);
            let steps = magnitude - ((exponent - 1) << self.fraction_bits);
            f64::from(steps) * power_of_two(exponent as i32 - self.bias - self.fraction_bits)
        };
        if bits & self.sign == 0 { size } else { -size }
    }
}

/// A Rust type whose memory is that of an [`Element`].
///
/// # Safety
/// The type has the size and the bit patterns of [`HostElement::ELEMENT`], and no padding.
pub unsafe trait HostElement: Copy {
    /// The element type.
    const ELEMENT: Element;
}

macro_rules! host_elements {
    ($($type:ty => $element:ident, |$value:ident| $number:expr;)*) => {$(
        // SAFETY: each is a plain number of that element's format.
        unsafe impl HostElement for $type {
            const ELEMENT: Element = Element::$element;
        }

        impl From<$type> for Number {
            fn from($value: $type) -> Number {
                $number
            }
        }
    )*};
}

host_elements! {
    f64 => F64, |value| Number::Float(value);
    f32 => F32, |value| Number::Float(value.into());
    half::f16 => F16, |value| Number::Float(value.into());
    half::bf16 => BF16, |value| Number::Float(value.into());
    num_complex::Complex32 => C64, |value| Number::Complex(value.re.into(), value.im.into());
    num_complex::Complex64 => C128, |value| Number::Complex(value.re, value.im);
    i64 => I64, |value| Number::Integer(value.into());
    u64 => U64, |value| Number::Integer(value.into());
    i32 => I32, |value| Number::Integer(value.into());
    u32 => U32, |value| Number::Integer(value.into());
    i16 => I16, |value| Number::Integer(value.into());
    u16 => U16, |value| Number::Integer(value.into());
    i8 => I8, |value| Number::Integer(value.into());
    u8 => U8, |value| Number::Integer(value.into());
    bool => Bool, |value| Number::Integer(value.into());
}

#[cfg(test)]
mod tests {
    use super::*;
    use Element::*;

    const NARROW: [Element; 6] = [F16, BF16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz];

    fn round(element: Element, value: f64) -> f64 {
        element.round(Number::Float(value)).real()
    }

    #[test]
    fn sixteen_bit_floats_decode_as_the_half_crate_does() {
        let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for bits in 0..=u16::MAX {
            assert!(same(F16.decode(bits.into()).real(), half::f16::from_bits(bits).into()), "{bits:x}");
            assert!(same(BF16.decode(bits.into()).real(), half::bf16::from_bits(bits).into()), "{bits:x}");
        }
    }

    #[test]
    fn every_midpoint_goes_to_even_and_its_neighbours_to_the_nearer_side() {
        for element in NARROW {
            for bits in 0..u128::from(NarrowFloat::of(element).unwrap().largest) {
                let (low, high) = (element.decode(bits).real(), element.decode(bits + 1).real());
                let middle = (low + high) / 2.0;
                let encoded = [low, middle.next_down(), middle, middle.next_up()].map(|x| element.encode(x.into()));
                assert_eq!(encoded, [bits, bits, bits + bits % 2, bits + 1], "{element} near {middle}");
                assert_eq!(round(element, -high), -high);
            }
        }
    }

    #[test]
    fn only_eight_bit_floats_saturate() {
        let limits = [f64::INFINITY, f64::INFINITY, 448.0, 57344.0, 240.0, 57344.0];
        for (element, limit) in NARROW.into_iter().zip(limits) {
            let least = if element == F8E5M2 { f64::NEG_INFINITY } else { -limit };
            assert_eq!([round(element, 1e300), round(element, f64::NEG_INFINITY)], [limit, least], "{element}");
            assert!(round(element, f64::NAN).is_nan());
        }
        assert_eq!([round(F16, 65519.9), round(F16, 65520.0)], [65504.0, f64::INFINITY]);
        assert_eq!(F8E5M2.decode(0xfc), Number::Float(f64::NEG_INFINITY));
    }

    #[test]
    fn fnuz_has_its_own_bias_and_no_negative_zero() {
        assert_eq!([F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz].map(|e| e.encode(1.0.into())), [0x38, 0x40, 0x3c, 0x40]);
        assert_eq!([F8E4M3, F8E4M3Fnuz].map(|e| e.encode((-1e-9).into())), [0x80, 0]);
    }

    #[test]
    fn long_integers_round_once() {
        let just_past_a_tie = |bits: u32| Number::Integer(-((1 << 62) + (1 << (62 - bits)) + 1));
        assert_eq!(BF16.round(just_past_a_tie(8)).real(), -(2f64.powi(62) + 2f64.powi(55)));
        assert_eq!(F32.round(just_past_a_tie(24)).real(), -(2f64.powi(62) + 2f64.powi(39)));
    }

    #[test]
    fn floats_saturate_into_integers_and_integers_wrap() {
        assert_eq!([-1.9, 300.0, -300.0, f64::NAN].map(|x| round(I8, x)), [-1.0, 127.0, -128.0, 0.0]);
        assert_eq!(U64.round(1e30.into()), u64::MAX.into());
        assert_eq!(round(U16, -5.0), 0.0);
        assert_eq!([I8.round(200.into()), U8.round((-1).into())], [Number::Integer(-56), Number::Integer(255)]);
        assert_eq!([Bool.encode(256.into()), Bool.encode(Number::Complex(0.0, 0.5)), Bool.encode(0.into())], [1, 1, 0]);
    }

    #[test]
    fn complex_numbers_lie_in_memory_real_part_first() {
        let mut bytes = [0; 8];
        C64.write(Number::Complex(1.5, -2.0), &mut bytes);
        assert_eq!(bytes, [1.5f32.to_le_bytes(), (-2f32).to_le_bytes()].as_flattened());
        assert_eq!(C64.read(&bytes), Number::Complex(1.5, -2.0));
        assert_eq!(C128.round(3.into()), Number::Complex(3.0, 0.0));
    }
}
