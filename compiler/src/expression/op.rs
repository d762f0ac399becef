//! The operations of the language.

use einsmith_runtime::{Element, Kind, Number};

/// A function of one value. `Abs`, `Real` and `Imag` of a complex value are real; the others keep the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum UnaryOp {
    Neg,
    Not,
    Abs,
    Exp,
    /// `2^x` of an `f32`, as the hardware has it: a subnormal result may be 0. No source has it.
    Exp2,
    Log,
    Log1p,
    Expm1,
    Sin,
    Cos,
    /// Of a float: -1, 0, 1 or NaN.
    Sign,
    Sqrt,
    Erf,
    Tanh,
    /// To the nearest whole number, ties to even.
    Round,
    Floor,
    Sigmoid,
    Relu,
    Gelu,
    /// `Gelu` of an `f32`, with only the digits that matter once it is rounded to 16 bits or fewer.
    CoarseGelu,
    Silu,
    Conj,
    Real,
    Imag,
    /// A whole power; a negative one needs a float or complex value.
    Power(i32),
    /// The value of this 4-bit type whose code is the low four bits of an `i32`. It is how a packed tensor is read, and
    /// the checker puts it directly under a cast. No source has it.
    Nibble(Element),
}

/// A function of two values of one type. Comparisons give `bool`; `Min` and `Max` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    /// Of two real floats, as C's `pow`.
    Pow,
    /// Of integers, as are the next five. It rounds down, and is 0 where the divisor is.
    FloorDiv,
    /// The remainder of that division: it has the divisor's sign, and is 0 where the divisor is.
    Mod,
    BitAnd,
    BitOr,
    /// A count that is negative, or not below the width, shifts every bit out.
    Shl,
    /// As `Shl`. It keeps the sign.
    Shr,
    Min,
    Max,
    And,
    Or,
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

impl BinaryOp {
    /// Whether its operands may change places.
    pub fn commutes(self) -> bool {
        use BinaryOp::{Add, And, BitAnd, BitOr, Equal, Max, Min, Mul, NotEqual, Or};
        matches!(self, Add | Mul | Min | Max | And | Or | BitAnd | BitOr | Equal | NotEqual)
    }
}

/// How the terms of a reduction combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Prod,
    Max,
    Min,
    Any,
    All,
}

impl ReduceOp {
    /// The outcome, as `element`, of a reduction over nothing.
    pub fn identity(self, element: Element) -> Number {
        let bits = if element == Element::Bool { 1 } else { element.bits() };
        match (self, element.kind()) {
            (ReduceOp::Sum | ReduceOp::Any, _) => Number::Integer(0),
            (ReduceOp::Prod | ReduceOp::All, _) => Number::Integer(1),
            (ReduceOp::Max, Kind::Float | Kind::Complex) => Number::Float(f64::NEG_INFINITY),
            (ReduceOp::Min, Kind::Float | Kind::Complex) => Number::Float(f64::INFINITY),
            (ReduceOp::Max, _) => Number::Integer(if element.is_unsigned() { 0 } else { -(1 << (bits - 1)) }),
            (ReduceOp::Min, _) => Number::Integer((1 << (bits - u32::from(!element.is_unsigned()))) - 1),
        }
    }

    /// The operation that joins two partial results.
    pub fn combine(self) -> BinaryOp {
        match self {
            ReduceOp::Sum => BinaryOp::Add,
            ReduceOp::Prod => BinaryOp::Mul,
            ReduceOp::Max => BinaryOp::Max,
            ReduceOp::Min => BinaryOp::Min,
            ReduceOp::Any => BinaryOp::Or,
            ReduceOp::All => BinaryOp::And,
        }
    }
}

impl std::fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
