//! Element types, and their values on the host.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The type of a tensor's elements or of a scalar, named as in the language.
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
    pub const ALL: [Element; 19] = {
        use Element::*;
        [
            F64, F32, F16, BF16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, C64, C128, I64, U64, I32, U32, I16, U16, I8,
            U8, Bool,
        ]
    };

    /// The size of one element in memory.
    pub fn bytes(self) -> u32 {
        use Element::*;
        match self {
            C128 => 16,
            F64 | C64 | I64 | U64 => 8,
            F32 | I32 | U32 => 4,
            F16 | BF16 | I16 | U16 => 2,
            F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz | I8 | U8 | Bool => 1,
        }
    }

    /// The type's family.
    pub fn kind(self) -> Kind {
        use Element::*;
        match self {
            C64 | C128 => Kind::Complex,
            F64 | F32 | F16 | BF16 | F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz => Kind::Float,
            I64 | U64 | I32 | U32 | I16 | U16 | I8 | U8 => Kind::Integer,
            Bool => Kind::Bool,
        }
    }

    /// Whether the type has no negative values.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Element::U64 | Element::U32 | Element::U16 | Element::U8 | Element::Bool)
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
        let (own_bytes, other_bytes) = (self.real().bytes(), other.real().bytes());
        match (self.kind(), other.kind()) {
            _ if self == other => true,
            (_, Kind::Bool) => true,
            (Kind::Integer, Kind::Integer) => own_bytes > other_bytes && (other.is_unsigned() || !self.is_unsigned()),
            (Kind::Complex, Kind::Float) => own_bytes >= other_bytes,
            (own_kind, other_kind) => own_kind >= other_kind && own_bytes > other_bytes,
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
