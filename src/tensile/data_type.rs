//! Tensile's element types.

use einsmith_runtime::Element;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A row of Tensile's table of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType {
    /// How names of problems spell it.
    pub letter: &'static str,
    names: &'static [&'static str],
    /// The element of A and of B, which differ for two of the 8-bit types.
    pub elements: [Element; 2],
    /// Elements in one of Tensile's: 4 for `4xi8`.
    pub packed: i64,
}

const fn plain(letter: &'static str, names: &'static [&'static str], element: Element) -> DataType {
    DataType { letter, names, elements: [element; 2], packed: 1 }
}

const F8: Element = Element::F8E4M3Fnuz;
const B8: Element = Element::F8E5M2Fnuz;

/// In the order of the numbers that logic files use.
const TYPES: [DataType; 14] = [
    DataType::SINGLE,
    plain("D", &["double"], Element::F64),
    plain("C", &["complexSingle", "ComplexFloat"], Element::C64),
    plain("Z", &["complexDouble"], Element::C128),
    plain("H", &["half"], Element::F16),
    DataType { letter: "4xi8", names: &["int8x4"], elements: [Element::I8; 2], packed: 4 },
    plain("I", &["int32"], Element::I32),
    plain("B", &["bfloat16"], Element::BF16),
    plain("I8", &["int8"], Element::I8),
    DataType::XFLOAT,
    plain("F8", &["float8"], F8),
    plain("B8", &["bfloat8"], B8),
    DataType { letter: "F8B8", names: &["float8Bfloat8"], elements: [F8, B8], packed: 1 },
    DataType { letter: "B8F8", names: &["bfloat8Float8"], elements: [B8, F8], packed: 1 },
];

impl DataType {
    pub const SINGLE: DataType = plain("S", &["single", "float"], Element::F32);
    /// `f32` in memory, of which products keep 10 bits of fraction.
    pub const XFLOAT: DataType = plain("X", &["xfloat32"], Element::F32);

    /// The type with this number in Tensile's logic files.
    pub fn numbered(number: i64) -> Option<DataType> {
        TYPES.get(usize::try_from(number).ok()?).copied()
    }

    /// The type with this letter or name, in either case.
    pub fn named(text: &str) -> Option<DataType> {
        TYPES.into_iter().find(|row| row.own_spellings().any(|name| name.eq_ignore_ascii_case(text)))
    }

    /// Every letter and name.
    pub fn spellings() -> impl Iterator<Item = &'static str> {
        TYPES.into_iter().flat_map(DataType::own_spellings)
    }

    fn own_spellings(self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.letter).chain(self.names.iter().copied())
    }

    /// Its number in logic files.
    pub fn number(self) -> usize {
        TYPES.iter().take_while(|row| **row != self).count()
    }

    pub fn element(self) -> Element {
        self.elements[0]
    }

    pub fn bytes(self) -> i64 {
        i64::from(self.element().bytes()) * self.packed
    }
}

/// As its number.
impl Serialize for DataType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.number() as i64)
    }
}

impl<'de> Deserialize<'de> for DataType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        DataType::numbered(i64::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("no type has this number"))
    }
}
