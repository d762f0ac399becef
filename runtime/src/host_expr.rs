//! Integer arithmetic over a call's extents, strides and scalars, evaluated on the host before a launch.

use serde::{Deserialize, Deserializer, Serialize, de};
use std::cell::Cell;

/// An integer that is known once a call's arguments are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum HostExpr {
    /// A constant.
    Const(i64),
    /// An entry of [`Signature::extents`](crate::Signature::extents).
    Extent(usize),
    /// The stride, in elements, of a parameter (first) along one of its axes (second).
    Stride(usize, usize),
    /// The largest power of two, up to 256, that divides a tensor parameter's address.
    Alignment(usize),
    /// The value of an integer scalar parameter.
    Scalar(usize),
    /// The device's multiprocessors, compute units or worker threads.
    Units,
    /// An operation on two others.
    Binary(
        HostOp,
        #[serde(deserialize_with = "operand")] Box<HostExpr>,
        #[serde(deserialize_with = "operand")] Box<HostExpr>,
    ),
}

/// Reads an operand, and refuses nesting that would overflow the stack.
fn operand<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<HostExpr>, D::Error> {
    const DEEPEST: u32 = 1000;
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
    let depth = DEPTH.get();
    if depth == DEEPEST {
        return Err(de::Error::custom(format!("an expression is nested past the limit of {DEEPEST}")));
    }
    DEPTH.set(depth + 1);
    let operand = Box::deserialize(deserializer);
    DEPTH.set(depth);
    operand
}

/// An operation of a [`HostExpr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum HostOp {
    Add,
    Sub,
    Mul,
    /// Rounds down; the divisor is positive.
    Div,
    /// The remainder of [`HostOp::Div`], never negative.
    Mod,
    Min,
    Max,
}

impl HostOp {
    /// The result, or `None` on overflow or a divisor that is not positive.
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            HostOp::Add => a.checked_add(b),
            HostOp::Sub => a.checked_sub(b),
            HostOp::Mul => a.checked_mul(b),
            HostOp::Div => (b > 0).then(|| a.div_euclid(b)),
            HostOp::Mod => (b > 0).then(|| a.rem_euclid(b)),
            HostOp::Min => Some(a.min(b)),
            HostOp::Max => Some(a.max(b)),
        }
    }
}

impl HostExpr {
    /// `op(self, other)`, with constants folded and identities dropped.
    pub fn apply(self, op: HostOp, other: impl Into<HostExpr>) -> HostExpr {
        use HostExpr::Const;
        match (op, self, other.into()) {
            (_, Const(a), Const(b)) if let Some(value) = op.apply(a, b) => Const(value),
            (HostOp::Add | HostOp::Sub, same, Const(0))
            | (HostOp::Add, Const(0), same)
            | (HostOp::Mul | HostOp::Div, same, Const(1))
            | (HostOp::Mul, Const(1), same) => same,
            (HostOp::Mul, Const(0), _) | (HostOp::Mul, _, Const(0)) => Const(0),
            (_, a, b) => HostExpr::Binary(op, Box::new(a), Box::new(b)),
        }
    }

    /// `self / divisor`, rounded up.
    pub fn div_ceil(self, divisor: i64) -> HostExpr {
        (self + (divisor - 1)).apply(HostOp::Div, divisor)
    }
}

impl From<i64> for HostExpr {
    fn from(value: i64) -> HostExpr {
        HostExpr::Const(value)
    }
}

macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl<T: Into<HostExpr>> std::ops::$name<T> for HostExpr {
            type Output = HostExpr;
            fn $method(self, other: T) -> HostExpr {
                self.apply(HostOp::$name, other)
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
