//! Whether a 16-bit float holds a computed value exactly. A 4-bit weight times a power of two has at most four binary
//! digits, so it can reach a 16-bit matrix instruction with no rounding.

use super::integers::whole_numbers;
use super::{BinaryOp, UnaryOp, Value};
use einsmith_runtime::{Element, NarrowFloat};

/// What is known of the finite numbers that a value can be.
#[derive(Clone, Copy)]
struct Digits {
    /// The most bits from the first 1 to the last.
    count: u32,
    largest: f64,
    /// Each is a multiple of this.
    grain: f64,
}

impl Digits {
    fn of_type(element: Element) -> Option<Digits> {
        match element {
            Element::F8E8M0 => Some(Digits { count: 1, largest: 2f64.powi(127), grain: 2f64.powi(-127) }),
            Element::F4E2M1 => Some(Digits { count: 2, largest: 6.0, grain: 0.5 }),
            _ => NarrowFloat::of(element).map(|format| Digits {
                count: format.fraction_bits as u32 + 1,
                largest: element.decode(format.largest.into()).real(),
                grain: element.decode(1).real(),
            }),
        }
    }

    fn of(value: &Value) -> Option<Digits> {
        let is_single = value.element() == Element::F32;
        match value {
            Value::Const(_, number) if is_single => Some(Digits::of_single(number.real() as f32)),
            _ if let Some(whole) = whole_numbers(value) => {
                let largest = whole.magnitude().max(2);
                Some(Digits { count: (largest - 1).ilog2() + 1, largest: largest as f64, grain: 1.0 })
            }
            Value::Cast(to, inner) if to.holds(inner.element()) => Digits::of(inner),
            Value::Bracket(a) | Value::Stored(a) | Value::Unary(UnaryOp::Neg | UnaryOp::Abs, a) if is_single => {
                Digits::of(a)
            }
            Value::Binary(BinaryOp::Mul, a, b) if is_single => Some(Digits::of(a)?.times(Digits::of(b)?)),
            Value::Select(_, a, b) if is_single => Some(Digits::of(a)?.or(Digits::of(b)?)),
            _ => Digits::of_type(value.element()),
        }
    }

    fn of_single(number: f32) -> Digits {
        if !number.is_finite() || number == 0.0 {
            return Digits { count: 1, largest: 0.0, grain: 1.0 };
        }
        let bits = f64::from(number).to_bits();
        let count = f64::MANTISSA_DIGITS - (bits | 1 << 52).trailing_zeros();
        let leading = f64::from_bits(bits & f64::INFINITY.to_bits());
        Digits { count, largest: number.abs().into(), grain: leading / 2f64.powi(count as i32 - 1) }
    }

    fn times(self, other: Digits) -> Digits {
        let is_shift = self.count == 1 || other.count == 1;
        let count = self.count + other.count - u32::from(is_shift);
        Digits { count, largest: self.largest * other.largest, grain: self.grain * other.grain }
    }

    fn or(self, other: Digits) -> Digits {
        let (largest, grain) = (self.largest.max(other.largest), self.grain.min(other.grain));
        Digits { count: self.count.max(other.count), largest, grain }
    }
}

impl Value {
    /// Whether `half`, which is `f16` or `bf16`, holds every number that this can be.
    ///
    /// `bf16` overflows where `f32` does, and a product may take its subnormals for 0, so only its digits count.
    pub fn is_exact_in(&self, half: Element) -> bool {
        Digits::of(self).zip(Digits::of_type(half)).is_some_and(|(own, room)| {
            own.count <= room.count
                && (half == Element::BF16 || (own.largest <= room.largest && own.grain >= room.grain))
        })
    }
}
