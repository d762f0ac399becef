//! Element types, and their values on the host.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The type of a tensor's elements or of a scalar, named as in the language.
///
/// The 4-bit types are [packed](Element::is_packed). Stored files number the types, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Element {
    F64,
    F32,
    F16,
    BF16,
    F8E4M3,
    F8E5M2,
    F8E4M3Fnuz,
    F8E5M2Fnuz,
    C64,
    C128,
    I64,
    U64,
    I32,
    U32,
    I16,
    U16,
    I8,
    U8,
    Bool,
    F8E8M0,
    I4,
    U4,
    F4E2M1,
}

/// The family of an [`Element`], in the order of promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Kind {
    Bool,
    Integer,
    Float,
    Complex,
}

/// A value of any element type, held exactly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    /// An integer, or a `bool` as 0 or 1.
    Integer(i128),
    /// A real number.
    Float(f64),
    /// The real and the imaginary part.
    Complex(f64, f64),
}

impl Element {
    /// Every element type.
    #[doc(hidden)]
    pub const ALL: [Element; 23] = {
        use Element::*;
        [
            F64, F32, F16, BF16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, C64, C128, I64, U64, I32, U32, I16, U16, I8,
            U8, Bool, F8E8M0, I4, U4, F4E2M1,
        ]
    };

    /// The types that a result or a scalar may have: all but the packed ones.
    #[doc(hidden)]
    pub const UNPACKED: [Element; 20] = *Element::ALL.first_chunk().unwrap();

    /// The size of one element in memory. For a packed type, it is that of the byte that holds two.
    pub fn bytes(self) -> u32 {
        use Element::*;
        match self {
            C128 => 16,
            F64 | C64 | I64 | U64 => 8,
            F32 | I32 | U32 => 4,
            F16 | BF16 | I16 | U16 => 2,
            F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz | F8E8M0 | I8 | U8 | Bool | I4 | U4 | F4E2M1 => 1,
        }
    }

    /// The width of one element.
    pub fn bits(self) -> u32 {
        if self.is_packed() { 4 } else { 8 * self.bytes() }
    }

    /// Whether a byte holds two elements, which are neighbours along the last axis, the first in its low bits.
    ///
    /// The shape and the strides of a [`View`](crate::View) of such a type count those bytes.
    pub fn is_packed(self) -> bool {
        matches!(self, Element::I4 | Element::U4 | Element::F4E2M1)
    }

    /// The type that memory is addressed in: `u8` for a packed type, and else the type itself.
    #[doc(hidden)]
    pub fn stored(self) -> Element {
        if self.is_packed() { Element::U8 } else { self }
    }

    /// Whether an array of `given` may be passed for a tensor of this type, which then reads the same bits as its own.
    pub fn is_passed_as(self, given: Element) -> bool {
        match self {
            _ if self == given => true,
            Element::F8E8M0 => given == Element::U8,
            _ => self.is_packed() && given.kind() == Kind::Integer && !given.is_packed(),
        }
    }

    /// Whether 0 is one of its values. For `f8e8m0` it is not, so bits of 0 cannot pad a sum.
    #[doc(hidden)]
    pub fn has_zero(self) -> bool {
        self != Element::F8E8M0
    }

    /// The type's family.
    pub fn kind(self) -> Kind {
        use Element::*;
        match self {
            C64 | C128 => Kind::Complex,
            F64 | F32 | F16 | BF16 | F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz | F8E8M0 | F4E2M1 => Kind::Float,
            I64 | U64 | I32 | U32 | I16 | U16 | I8 | U8 | I4 | U4 => Kind::Integer,
            Bool => Kind::Bool,
        }
    }

    /// Whether it is `bool`, or an integer type with no negative values.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Element::U64 | Element::U32 | Element::U16 | Element::U8 | Element::U4 | Element::Bool)
    }

    /// The type of one part of a complex type; any other type is its own.
    pub fn real(self) -> Element {
        match self {
            Element::C64 => Element::F32,
            Element::C128 => Element::F64,
            other => other,
        }
    }

    /// The real numbers in one element: 2 for a complex type, and else 1.
    pub fn parts(self) -> u32 {
        self.bytes() / self.real().bytes()
    }

    /// Whether every value of `other` is also a value of this type.
    pub fn holds(self, other: Element) -> bool {
        use Element::*;
        let (own_bits, other_bits) = (self.real().bits(), other.real().bits());
        match (self.kind(), other.kind()) {
            _ if self == other => true,
            _ if self == F8E8M0 => false,
            // These lack the range, the fourth digit and the negative zero, in that order.
            _ if matches!(
                (self, other),
                (F16, F8E8M0) | (F8E5M2 | F8E5M2Fnuz, U4) | (F8E4M3Fnuz | F8E5M2Fnuz, F4E2M1)
            ) =>
            {
                false
            }
            (_, Kind::Bool) => true,
            (Kind::Integer, Kind::Integer) => own_bits > other_bits && (other.is_unsigned() || !self.is_unsigned()),
            (Kind::Complex, Kind::Float) => own_bits >= other_bits,
            (own_kind, other_kind) => own_kind >= other_kind && own_bits > other_bits,
        }
    }

    /// The type that the language calls `name`.
    pub fn from_name(name: &str) -> Option<Element> {
        Element::ALL.into_iter().find(|element| element.to_string() == name)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
