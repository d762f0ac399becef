//! Data on which arithmetic is not exact, and on which a narrow sum, a flush or another order of factors shows.

use einsmith_runtime::{Element, Kind, Number};
use fastrand::Rng;

/// What makes the data of a case hard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hardship {
    /// Every term has one sign, so that roundings that lean one way add up.
    OneSign,
    /// The same, in a sum of tens of thousands of terms.
    LongSum,
    WideExponents,
    NearOverflow,
    NearUnderflow,
}

impl Hardship {
    pub const ALL: [Hardship; 5] = [
        Hardship::OneSign,
        Hardship::LongSum,
        Hardship::WideExponents,
        Hardship::NearOverflow,
        Hardship::NearUnderflow,
    ];

    /// An element of the first operand or, for `side` 1, of the second.
    pub fn draw(self, rng: &mut Rng, element: Element, side: usize) -> Number {
        match element.kind() {
            Kind::Bool => Number::Integer(rng.bool().into()),
            Kind::Integer => Number::Integer(self.integer(rng, element)),
            Kind::Float => Number::Float(self.float(rng, element, side)),
            Kind::Complex => {
                Number::Complex(self.float(rng, element.real(), side), self.float(rng, element.real(), side))
            }
        }
    }

    fn integer(self, rng: &mut Rng, element: Element) -> i128 {
        let bits = 8 * element.bytes() - u32::from(!element.is_unsigned());
        let (least, greatest) = (if element.is_unsigned() { 0 } else { -1 << bits }, (1 << bits) - 1);
        match self {
            Hardship::OneSign | Hardship::LongSum => rng.i128(greatest / 2..=greatest),
            Hardship::WideExponents => rng.i128(least..=greatest) >> rng.u32(..bits),
            Hardship::NearOverflow => greatest - rng.i128(0..4),
            Hardship::NearUnderflow => least + rng.i128(0..4),
        }
    }

    fn float(self, rng: &mut Rng, element: Element, side: usize) -> f64 {
        // The exponents of the least normal value and of the greatest.
        let (least, greatest) = match element {
            Element::F64 => (-1022, 1023),
            Element::F32 | Element::BF16 | Element::F8E8M0 => (-126, 127),
            Element::F8E4M3 | Element::F8E4M3Fnuz => (-6, 7),
            _ => (-14, 15),
        };
        // Where a sum has no more range than its factors, the second brings the products back inside it.
        let fills_range = greatest > 100;
        let exponent = match (self, fills_range, side) {
            (Hardship::OneSign | Hardship::LongSum, ..) => return rng.f64(),
            (Hardship::WideExponents, ..) => rng.i32((least - 3).max(-30)..greatest.min(30)),
            (Hardship::NearOverflow, true, 0) => greatest - 4,
            (Hardship::NearOverflow, true, _) => -10,
            (Hardship::NearOverflow, false, _) => greatest - rng.i32(1..3),
            (Hardship::NearUnderflow, true, 0) => least + rng.i32(-1..12),
            (Hardship::NearUnderflow, true, _) => 30,
            (Hardship::NearUnderflow, false, 0) => least + rng.i32(-3..1),
            (Hardship::NearUnderflow, false, _) => 2,
        };
        (1.0 + rng.f64())
            * 2f64.powi(exponent / 2)
            * 2f64.powi(exponent - exponent / 2)
            * if rng.bool() { 1.0 } else { -1.0 }
    }
}
