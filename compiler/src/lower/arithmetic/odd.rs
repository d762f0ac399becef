//! Short ways for a CPU's vectors to an `f32` that rounds to a 16-bit float as the number itself would.

use super::lanes::Lanes;
use crate::kernel::{Comparison, ScalarType};
use einsmith_runtime::Element;

/// `x` with its low `bits` cleared, and the next one set if any of those was.
fn sticky(x: Lanes, bits: u32) -> Lanes {
    let low = (1i64 << bits) - 1;
    (x | ((x & low) + low)) & !low
}

/// That `f32` for `x`, if there is such a way. Each keeps two bits more than `to` has, so its conversion is exact.
pub(super) fn quickly(x: Lanes, from: Element, to: Element) -> Option<Lanes> {
    // An integer of more than `digits` bits loses as many as its type has beyond those.
    let shortened = |digits: u32| {
        let positive = if from.is_unsigned() { x } else { x + (1i64 << (digits - 1)) };
        positive.compare(Comparison::LessUnsigned, 1i64 << digits).select(x, sticky(x, 8 * from.bytes() - digits))
    };
    let double = match (from, to) {
        _ if x.arithmetic.lanes == 1 => return None,
        (Element::I32, Element::BF16) => return Some(shortened(24).convert(ScalarType::F32)),
        (Element::U32, Element::BF16) => return Some(shortened(24).convert_unsigned(ScalarType::F32)),
        (Element::I64, Element::BF16) => shortened(53).convert(ScalarType::F64),
        (Element::U64, Element::BF16) => shortened(53).convert_unsigned(ScalarType::F64),
        (Element::F64, Element::BF16 | Element::F16) => x,
        _ => return None,
    };
    Some(sticky(double.to_bits(), 40).to_float().convert(ScalarType::F32))
}
