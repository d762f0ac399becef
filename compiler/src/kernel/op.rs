//! Registers and the operations on them.

use super::{Expr, ParamId, ScalarType, Type};
use einsmith_runtime::Element;
use serde::{Deserialize, Serialize};

/// The position of a register in [`Kernel::regs`](super::Kernel::regs).
pub type RegId = usize;

/// An array of `len` mutable values in each thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Reg {
    pub name: String,
    pub ty: Type,
    pub len: u32,
}

/// One value of a [`Reg`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Slot {
    pub reg: RegId,
    pub index: u32,
}

/// An input of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operand {
    /// A register's current value.
    Slot(Slot),
    /// These low bits, in every lane.
    Const(Type, u64),
    /// An integer expression, wrapped to an integer type; as `Bool`, whether it is not 0.
    Expr(ScalarType, Expr),
    /// The low bits of an `Arg::Scalar`, or on a CPU of an `Arg::Pointer`.
    Param(ScalarType, ParamId),
}

/// A 16-bit float format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Half {
    F16,
    BF16,
}

/// An operation on pairs of 16-bit floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum PairOp {
    Add,
    Sub,
    Mul,
}

/// A comparison. On floats only `NotEqual` holds for NaN; on integers `Less` and `LessEqual` are signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    LessUnsigned,
    LessEqualUnsigned,
}

/// An operation. Its operands have the type of its result unless it says otherwise.
///
/// Integers wrap. Floats round to nearest even, keep subnormals, and are never fused or reordered by an emitter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Op {
    Move,
    Add,
    Sub,
    Mul,
    /// `a * b + c`, for floats with one rounding unless the target has only basic floats.
    MulAdd,
    /// Floats only.
    Div,
    /// Integers only, and the divisor is not 0.
    DivUnsigned,
    Neg,
    Abs,
    /// Signed on integers; on floats, passes NaN on.
    Min,
    /// As [`Op::Min`].
    Max,
    MinUnsigned,
    MaxUnsigned,
    /// Integers and `Bool`, as are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// The count is below the width, as for the other shifts.
    Shl,
    Shr,
    ShrUnsigned,
    /// Two operands of one type give a `Bool`.
    Compare(Comparison),
    /// A `Bool`, the value where it holds, and the value where it does not.
    Select,
    Sqrt,
    Floor,
    RoundEven,
    /// `2^x` in `F32` within 2 ulp; a subnormal result may be 0.
    Exp2,
    /// `1 / x` in `F32` within 1 ulp, where both are normal numbers.
    Reciprocal,
    /// Between any two types but to `Bool`, integers being signed. Float to integer truncates and saturates, and NaN
    /// gives 0. `Bool` gives 0 or 1.
    Convert,
    /// As [`Op::Convert`], integers being unsigned.
    ConvertUnsigned,
    /// The same bits as another type of the same size.
    Bitcast,
    /// `I16` bits to `F32`.
    Widen(Half),
    /// `F32` to `I16` bits; or two `F32` to an `I32`, the first in its low half.
    Narrow(Half),
    /// Two `I32` that each hold two 16-bit floats give a third: `add.bf16x2` and its like.
    Pair(PairOp, Half),
    /// An `I16` that holds two `f8e4m3` to an `I32` that holds them as `f16`.
    WidenE4m3,
    /// `(a & b) ^ c` in `I32`, as one instruction even where two of them are constants (`lop3`).
    AndXor,
    /// Of the eight bytes of two `I32`, those whose numbers are the four low hexadecimal digits of a third (`prmt`,
    /// `v_perm_b32`). Each digit is below 8.
    PickBytes,
    /// Narrow integers that fill the result, the first in its low bits.
    Pack,
    /// Of the parts of a wide integer that have the result's size, this one, counted from the low bits.
    Extract(u32),
    /// A scalar in every lane.
    Splat,
    /// As `Move`, but the value is computed before any later access to memory. This bounds the registers in use.
    Pin,
    /// A vector of these scalars, one for each lane.
    Join,
    /// This lane of a vector, as a scalar.
    Lane(u32),
    /// Lanes picked from two vectors.
    Permute(Permutation),
    /// A vector of sums, plus the products of the elements of these types that each `I32` lane of two vectors holds.
    /// It is one of the [`DotInstruction`](crate::target::DotInstruction)s of a CPU.
    Dot([Element; 2]),
}

/// One of the two vectors, 0 or 1, into which a permutation turns two others. The examples take `abcd` and `efgh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Permutation {
    /// Interleaves: `aebf`, `cgdh`.
    Zip(u32),
    /// Undoes that: `aceg`, `bdfh`.
    Unzip(u32),
    /// Trades the first's odd blocks of `block` lanes for the second's even ones: `aecg`, `bfdh`; or `abef`, `cdgh`.
    #[allow(missing_docs)]
    Exchange { block: u32, part: u32 },
    /// The first backwards: `dcba`.
    Reverse,
    /// Every second element, where the second vector starts with the first one's last: `acfh`.
    Alternate,
}

impl Permutation {
    /// Where `lane` of the result comes from, counting on from the first vector of `lanes` into the second.
    pub fn source(self, lane: u32, lanes: u32) -> u32 {
        match self {
            Permutation::Zip(part) => (part * lanes + lane) / 2 + (part * lanes + lane) % 2 * lanes,
            Permutation::Unzip(part) => 2 * lane + part,
            Permutation::Exchange { block, part } => (lane & !block) + part * block + lane / block % 2 * lanes,
            Permutation::Reverse => lanes - 1 - lane,
            Permutation::Alternate => 2 * lane + 2 * lane / lanes,
        }
    }
}

impl From<Slot> for Operand {
    fn from(slot: Slot) -> Operand {
        Operand::Slot(slot)
    }
}
