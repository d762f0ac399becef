//! What a program means, apart from any target.
//!
//! A checked [`Program`] keeps its statements as they were written, and the reference evaluator reads those.
//! For lowering, it is split into [`Contraction`]s, each with at most one reduction.

mod check;
mod einsum;
pub mod integers;
mod print;
mod program;
pub mod reference;
mod split;
mod value;

pub use check::check;
pub use einsmith_grammar::{ErrorKind, Source, SourceError};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr};
pub use einsum::{Einsum, EinsumOperand};
pub use program::{Program, Sequence, Sizes};
use std::sync::Arc;
pub use value::{BinaryOp, ReduceOp, Subscript, UnaryOp, Value};

/// The position of an index in [`Contraction::indices`].
pub type IndexId = usize;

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

/// The words of a `precision` statement. Each allows a loss, and never requires it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Precision {
    /// `f32` products may round their inputs to 10 bits of fraction.
    pub tf32: bool,
    /// Instructions may be used as they are built, with short sums and flushed subnormals.
    pub fast: bool,
}

impl Precision {
    /// The most products of 8-bit floats that are summed with fewer bits than `f32` has, unless `fast` is said.
    pub const SHORT_SUM: u32 = 128;
}

/// The one reduction of a [`Contraction`], over every index that is not the result's.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduction {
    /// How terms combine.
    pub op: ReduceOp,
    /// One term, in the type of the accumulator. It holds no [`Value::Reduce`].
    pub body: Value,
}

/// An index and the number of values that it takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Index {
    /// Its name in the source and in schedules.
    pub name: String,
    /// It ranges over `0..extent`.
    pub extent: HostExpr,
}

/// A strided view of a parameter or a temporary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    /// Its name in the source and in schedules.
    pub name: String,
    /// The type of its elements.
    pub element: Element,
    /// The memory behind it.
    pub storage: Storage,
    /// The extent of each axis.
    pub shape: Vec<HostExpr>,
    /// The step along each axis, in elements.
    pub strides: Vec<HostExpr>,
}

impl Tensor {
    /// A dense, row-major tensor in entry `position` of the workspace.
    pub fn temporary(name: String, element: Element, position: usize, shape: Vec<HostExpr>) -> Tensor {
        let mut strides = vec![HostExpr::Const(1); shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].clone() * shape[axis].clone();
        }
        Tensor { name, element, storage: Storage::Workspace(position), shape, strides }
    }

    /// The size of its elements together.
    pub fn dense_bytes(&self) -> HostExpr {
        self.shape.iter().fold(i64::from(self.element.bytes()).into(), |bytes, extent| bytes * extent.clone())
    }
}

/// One element of a tensor, as a function of the indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The tensor.
    pub tensor: Arc<Tensor>,
    /// One for each axis. A plain index has the axis's extent; any other subscript may leave it, and then reads 0.
    pub subscripts: Vec<Subscript>,
}

impl Access {
    /// `tensor` at plain `indices`.
    pub fn plain(tensor: Arc<Tensor>, indices: impl IntoIterator<Item = IndexId>) -> Access {
        Access { tensor, subscripts: indices.into_iter().map(Subscript::Index).collect() }
    }
}
