//! The units that are planned and lowered, and how a program is divided into them.

mod print;
mod split;

use crate::expression::{Access, Index, Precision, ReduceOp, Tensor, Value};
pub use split::split;
use std::sync::Arc;

/// The contractions that compute a program, and the memory between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// In the order in which they run. One writes each result, and later ones may read it.
    pub contractions: Vec<Contraction>,
    /// The dense tensor in each entry of the workspace, from entry 0.
    pub temporaries: Vec<Arc<Tensor>>,
}

/// `result[free] = epilogue(reduce[reduced](body))`: the unit that is scheduled and lowered.
#[derive(Clone, Debug, PartialEq)]
pub struct Contraction {
    /// Every index, with distinct names: the result's in order, then the reduced ones.
    pub indices: Vec<Index>,
    /// Its subscripts are the plain indices `0..rank`. Its tensor's name is what `schedule … for NAME` addresses.
    pub result: Access,
    /// The reduction, if there is one.
    pub reduction: Option<Reduction>,
    /// The value stored, already of the result's type. It holds no [`Value::Reduce`] and no reduced index.
    pub epilogue: Value,
    /// What it may lose for speed.
    pub precision: Precision,
}

/// The one reduction of a [`Contraction`], over every index that is not the result's.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduction {
    /// How terms combine.
    pub op: ReduceOp,
    /// One term, in the type of the accumulator. It holds no [`Value::Reduce`].
    pub body: Value,
}
