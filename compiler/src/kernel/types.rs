//! The types of registers.

use serde::{Deserialize, Serialize};

/// What a register holds. Floats narrower than 32 bits are carried as integer bits; `Bool` never reaches memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum ScalarType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

/// A scalar, or on a CPU a vector. Operations work lane by lane unless they say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Type {
    pub scalar: ScalarType,
    pub lanes: u32,
}

impl ScalarType {
    /// The size in memory.
    pub fn bytes(self) -> u32 {
        match self {
            ScalarType::Bool | ScalarType::I8 => 1,
            ScalarType::I16 => 2,
            ScalarType::I32 | ScalarType::F32 => 4,
            ScalarType::I64 | ScalarType::F64 => 8,
        }
    }

    /// Whether it is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, ScalarType::F32 | ScalarType::F64)
    }

    /// The integer of 1, 2, 4 or 8 bytes.
    pub fn integer(bytes: u32) -> ScalarType {
        [ScalarType::I8, ScalarType::I16, ScalarType::I32, ScalarType::I64][bytes.ilog2() as usize]
    }
}

impl Type {
    /// The size in memory.
    pub fn bytes(self) -> u32 {
        self.scalar.bytes() * self.lanes
    }
}

impl From<ScalarType> for Type {
    fn from(scalar: ScalarType) -> Type {
        Type { scalar, lanes: 1 }
    }
}
