//! NumPy's rule for the type of a result.

use einsmith_runtime::{Element, Kind};

/// The smallest type that holds every one of `operands`.
pub fn result_type(operands: impl Iterator<Item = Element> + Clone) -> Element {
    use Element::*;
    let standard = [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, C64];
    let own = operands.clone().find(|&element| operands.clone().all(|other| other == element));
    own.or_else(|| standard.into_iter().find(|&wide| operands.clone().all(|narrow| holds(wide, narrow))))
        .unwrap_or(C128)
}

/// Whether NumPy calls the cast from `narrow` to `wide` safe.
pub fn holds(wide: Element, narrow: Element) -> bool {
    let is_last_resort = wide.real() == Element::F64 && narrow.kind() == Kind::Integer;
    is_last_resort || wide.holds(narrow)
}
