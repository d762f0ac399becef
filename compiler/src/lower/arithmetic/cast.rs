//! Conversions between element types. Each rounds once.

use super::lanes::{Lanes, Like};
use super::{Arithmetic, Val, odd, register_type};
use crate::kernel::{Half, Op, ScalarType};
use einsmith_runtime::{Element, Kind, NarrowFloat};

impl<'b> Arithmetic<'b> {
    /// `value` as `to`. A complex value gives a real type its real part, and `bool` is whether a value is not zero.
    pub fn cast(self, value: Val, to: Element) -> Val {
        let from = value.element.real();
        let part = |operand| convert(self.of(operand), from, to.real());
        match (to.kind(), value.im) {
            (Kind::Bool, Some(im)) => Val::real(to, (part(value.re) | part(im)).operand),
            (Kind::Complex, im) => {
                let re = part(value.re);
                Val::from_parts(to, &[re.operand, im.map_or(0.like(re), part).operand])
            }
            _ => Val::real(to, part(value.re).operand),
        }
    }
}

/// The value of the 4-bit type `element` whose code is the low four bits of the `I32` `word`.
pub(super) fn nibble(word: Lanes, element: Element) -> Lanes {
    let value = if element == Element::I4 { (word << 28).apply(Op::Shr, 28) } else { word & 15 };
    value.convert(register_type(element))
}

fn convert(x: Lanes, from: Element, to: Element) -> Lanes {
    if from == to {
        return x;
    }
    if from == Element::F8E8M0 {
        return convert(power_of_code(x.convert_unsigned(ScalarType::I32)), Element::F32, to);
    }
    if to == Element::F8E8M0 {
        return nearest_power(to_odd_single(x, from, to)).convert_unsigned(register_type(to));
    }
    if let Some(format) = Format::of(from) {
        return convert(format.widen(x), Element::F32, to);
    }
    if let Some(format) = Format::of(to) {
        return format.narrow(to_odd_single(x, from, to));
    }
    let unsigned = if from.kind() == Kind::Float { to.is_unsigned() } else { from.is_unsigned() };
    match to {
        Element::Bool => x.differs(0),
        _ if unsigned => x.convert_unsigned(register_type(to)),
        _ => x.convert(register_type(to)),
    }
}

/// The `F32` of an `f8e8m0` code, which is its exponent. The first bit of the fraction makes 0 the subnormal 2^-127,
/// and 255 a NaN.
fn power_of_code(code: Lanes) -> Lanes {
    let exponent = code << 23;
    ((code + 1) & 0xfe).equals(0).select(exponent | (1 << 22), exponent).to_float()
}

/// The `f8e8m0` code of the `F32` `x`.
fn nearest_power(x: Lanes) -> Lanes {
    // As integers, the bits of negative numbers are below the midpoint of the two least powers too.
    let (bits, first_midpoint, greatest) = (x.to_bits(), 3 << 21, 254 << 23);
    let code = bits.lt(first_midpoint).select(0, (bits.at_most(greatest) + (1 << 22)) >> 23);
    x.differs(x).select(255, code)
}

/// An `F32` that rounds to the narrow float `to` as `x` itself would: truncated, and odd if any bit was lost.
fn to_odd_single(x: Lanes, from: Element, to: Element) -> Lanes {
    if let Some(odd) = odd::quickly(x, from, to) {
        return odd;
    }
    // Of the narrow floats only these reach the integers that `f32` cannot hold.
    let double = match (from, to) {
        (Element::F64, _) => x,
        (Element::I32 | Element::U32, Element::BF16 | Element::F8E8M0) => convert(x, from, Element::F64),
        (Element::I64 | Element::U64, Element::BF16 | Element::F8E8M0) => {
            let (nearest, odd) = (convert(x, from, Element::F64), (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff);
            nearest.abs().lt(1i64 << 53).select(nearest, convert(odd, from, Element::F64))
        }
        _ => return convert(x, from, Element::F32),
    };
    let nearest = double.convert(ScalarType::F32);
    let back = nearest.convert(ScalarType::F64);
    let truncated = nearest.to_bits() - back.abs().gt(double.abs()).convert(ScalarType::I32);
    (truncated | back.differs(double).convert(ScalarType::I32)).to_float()
}

/// A [`NarrowFloat`], in the integers that lanes take.
#[derive(Clone, Copy)]
struct Format {
    element: Element,
    fraction_bits: i64,
    bias: i64,
    /// The bits of the largest finite value.
    largest: i64,
    /// The bits of a NaN. Where they are the sign bit alone, there is no other NaN, no infinity and no -0.
    nan: i64,
}

impl Format {
    fn of(element: Element) -> Option<Format> {
        let NarrowFloat { fraction_bits, bias, largest, nan, .. } = NarrowFloat::of(element)?;
        Some(Format {
            element,
            fraction_bits: fraction_bits.into(),
            bias: bias.into(),
            largest: largest.into(),
            nan: nan.into(),
        })
    }

    fn sign_bit(self) -> i64 {
        i64::from(self.element.bits()) - 1
    }

    /// How many more bits of fraction an `f32` has.
    fn shift(self) -> i64 {
        23 - self.fraction_bits
    }

    /// What turns this format's exponent into that of an `f32`.
    fn rebias(self) -> i64 {
        (127 - self.bias) << 23
    }

    fn least_subnormal(self) -> f64 {
        0.5f64.powi((self.bias + self.fraction_bits - 1) as i32)
    }

    fn widen(self, x: Lanes) -> Lanes {
        let native = !x.arithmetic.features.basic_floats;
        match self.element {
            Element::BF16 => x.emit(Op::Widen(Half::BF16), ScalarType::F32, &[]),
            Element::F16 if native => x.emit(Op::Widen(Half::F16), ScalarType::F32, &[]),
            Element::F8E5M2 if native => {
                (x.convert_unsigned(ScalarType::I16) << 8).emit(Op::Widen(Half::F16), ScalarType::F32, &[])
            }
            Element::F8E4M3 if x.arithmetic.features.widens_e4m3 => {
                let pair = x.convert_unsigned(ScalarType::I16).emit(Op::WidenE4m3, ScalarType::I32, &[]);
                pair.emit(Op::Extract(0), ScalarType::I16, &[]).emit(Op::Widen(Half::F16), ScalarType::F32, &[])
            }
            _ => self.decode(x.convert_unsigned(ScalarType::I32)),
        }
    }

    fn decode(self, bits: Lanes) -> Lanes {
        let sign = 1 << self.sign_bit();
        let size = bits & (sign - 1);
        let normal = ((size << self.shift()) + self.rebias()).to_float();
        let finite =
            size.lt(1 << self.fraction_bits).select(size.convert(ScalarType::F32) * self.least_subnormal(), normal);
        let value = if self.element == Element::F4E2M1 {
            finite
        } else if self.nan == sign {
            bits.equals(sign).select(f64::NAN, finite)
        } else if self.nan == self.largest + 1 {
            size.equals(self.nan).select(f64::NAN, finite)
        } else {
            size.gt(self.largest).select(((size << self.shift()) | 0x7f80_0000).to_float(), finite)
        };
        value.times_sign_of((bits << (31 - self.sign_bit())).to_float())
    }

    fn narrow(self, x: Lanes) -> Lanes {
        let native = !x.arithmetic.features.basic_floats;
        match self.element {
            Element::BF16 => x.emit(Op::Narrow(Half::BF16), ScalarType::I16, &[]),
            Element::F16 if native => x.emit(Op::Narrow(Half::F16), ScalarType::I16, &[]),
            _ => self.encode(x).convert_unsigned(register_type(self.element)),
        }
    }

    /// Rounds to nearest even. Finite values saturate in 8 bits, and overflow to infinity in 16.
    fn encode(self, x: Lanes) -> Lanes {
        let (size, shift) = (x.abs(), self.shift());
        let bits = size.to_bits();
        let normal = (bits + ((bits >> shift) & 1) + ((1 << (shift - 1)) - 1 - self.rebias())) >> shift;
        // Beside this number, an `f32` has the spacing of the format's subnormals, so the addition rounds.
        let anchor = (self.least_subnormal() * f64::from(1 << 23)).like(x);
        let subnormal = (size + anchor).to_bits() - anchor.to_bits();
        let ceiling = self.largest + i64::from(self.element.bytes() > 1);
        let code = bits.lt(self.rebias() + (1 << 23)).select(subnormal, normal.at_most(ceiling));
        let keeps_infinity = self.element == Element::F8E5M2;
        let code = if keeps_infinity { size.equals(f64::INFINITY).select(self.largest + 1, code) } else { code };
        let sign = 1 << self.sign_bit();
        let signed = code | ((x.to_bits() >> (31 - self.sign_bit())) & sign);
        let finite = if self.nan == sign { code.equals(0).select(0, signed) } else { signed };
        x.differs(x).select(self.nan, finite)
    }
}
