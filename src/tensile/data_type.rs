//! The element types of Tensile and TensileLite.

use einsmith_runtime::Element;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A row of Tensile's table of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    pair(letter, names, [element; 2])
}

const fn pair(letter: &'static str, names: &'static [&'static str], elements: [Element; 2]) -> DataType {
    DataType { letter, names, elements, packed: 1 }
}

const F8: Element = Element::F8E4M3Fnuz;
const B8: Element = Element::F8E5M2Fnuz;
const OCP_F8: Element = Element::F8E4M3;
const OCP_B8: Element = Element::F8E5M2;

/// Where in [`TYPES`] the four 8-bit floats start: Tensile's, TensileLite's later names for those, and the OCP ones.
const EIGHT_BIT: usize = 10;
const NAMED_FNUZ: usize = 14;
const OCP: usize = 18;
/// The number of `I64`, which TensileLite has put before `X`.
const INSERTED: usize = 9;

/// Tensile's come first, in the order of the numbers that its logic files use.
const TYPES: [DataType; 22] = [
    DataType::SINGLE,
    plain("D", &["double"], Element::F64),
    plain("C", &["complexSingle", "ComplexFloat"], Element::C64),
    plain("Z", &["complexDouble"], Element::C128),
    plain("H", &["half"], Element::F16),
    DataType { letter: "4xi8", names: &["int8x4"], elements: [Element::I8; 2], packed: 4 },
    DataType::INTEGER,
    plain("B", &["bfloat16"], Element::BF16),
    plain("I8", &["int8"], Element::I8),
    DataType::XFLOAT,
    plain("F8", &["float8"], F8),
    plain("B8", &["bfloat8"], B8),
    pair("F8B8", &["float8Bfloat8"], [F8, B8]),
    pair("B8F8", &["bfloat8Float8"], [B8, F8]),
    plain("F8N", &["float8_fnuz"], F8),
    plain("B8N", &["bfloat8_fnuz"], B8),
    pair("F8B8N", &["float8Bfloat8_fnuz"], [F8, B8]),
    pair("B8F8N", &["bfloat8Float8_fnuz"], [B8, F8]),
    plain("F8", &[], OCP_F8),
    plain("B8", &[], OCP_B8),
    pair("F8B8", &[], [OCP_F8, OCP_B8]),
    pair("B8F8", &[], [OCP_B8, OCP_F8]),
];

impl DataType {
    pub const SINGLE: DataType = plain("S", &["single", "float"], Element::F32);
    pub const INTEGER: DataType = plain("I", &["int32"], Element::I32);
    /// `f32` in memory, of which products keep 10 bits of fraction.
    pub const XFLOAT: DataType = plain("X", &["xfloat32"], Element::F32);

    /// The type with this number in Tensile's logic files.
    pub fn numbered(number: i64) -> Option<DataType> {
        TYPES[..NAMED_FNUZ].get(usize::try_from(number).ok()?).copied()
    }

    /// The type with this number in TensileLite's, where the OCP formats follow the FNUZ ones.
    pub fn numbered_in_lite(number: i64) -> Option<DataType> {
        match usize::try_from(number).ok()? {
            number @ ..INSERTED => Some(TYPES[number]),
            INSERTED => None,
            number @ ..=NAMED_FNUZ => Some(TYPES[number - 1]),
            number => TYPES[OCP..].get(number - NAMED_FNUZ - 1).copied(),
        }
    }

    /// How a logic file of Tensile or of TensileLite says the type, whatever card the file is for.
    pub fn written(self, in_lite: bool) -> String {
        match (self.position(), in_lite) {
            (position @ OCP.., _) => (position - OCP + NAMED_FNUZ + 1).to_string(),
            (position @ NAMED_FNUZ.., false) => (position - NAMED_FNUZ + EIGHT_BIT).to_string(),
            (position @ EIGHT_BIT..NAMED_FNUZ, true) => TYPES[position - EIGHT_BIT + NAMED_FNUZ].letter.into(),
            (_, true) => self.letter.into(),
            (position, false) => position.to_string(),
        }
    }

    /// The OCP format of an 8-bit float whose name has two meanings. Any other type stays.
    pub fn as_ocp(self) -> DataType {
        match self.position() {
            position @ EIGHT_BIT..NAMED_FNUZ => TYPES[position - EIGHT_BIT + OCP],
            _ => self,
        }
    }

    pub fn is_ocp(self) -> bool {
        self.position() >= OCP
    }

    pub fn is_tensiles(self) -> bool {
        self.position() < NAMED_FNUZ
    }

    /// Whether `text` is one of the names that say FNUZ.
    pub fn names_fnuz(text: &str) -> bool {
        DataType::named(text).is_some_and(|found| !found.is_tensiles())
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

    /// Its row in the table.
    pub fn position(self) -> usize {
        TYPES.iter().take_while(|row| **row != self).count()
    }

    pub fn element(self) -> Element {
        self.elements[0]
    }

    pub fn bytes(self) -> i64 {
        i64::from(self.element().bytes()) * self.packed
    }
}

/// As its position.
impl Serialize for DataType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.position().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for DataType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        TYPES.get(usize::deserialize(deserializer)?).copied().ok_or_else(|| de::Error::custom("there is no such type"))
    }
}
