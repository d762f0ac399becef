//! Tensors, indices and typed expressions: the words that programs, contractions and tile statements share.

pub mod integers;
mod value;

use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr};
use std::sync::Arc;
pub use value::{BinaryOp, ReduceOp, Subscript, UnaryOp, Value};

/// The position of an index among those of its statement, contraction or kernel.
pub type IndexId = usize;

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
