//! Tensors, indices and typed expressions: the words that programs, contractions and tile statements share.

mod condition;
mod digits;
pub mod integers;
mod local;
mod lookup;
mod op;
mod precision;
mod print;
pub mod ragged;
mod subscript;
mod value;

pub use condition::{Condition, Linear};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr};
pub use op::{BinaryOp, ReduceOp, UnaryOp};
pub use precision::Precision;
pub use print::Printer;
use std::sync::Arc;
pub use subscript::{LARGEST_LOOKUP, Subscript};
pub use value::Value;

/// The position of an index among those of its statement, contraction or kernel.
pub type IndexId = usize;

/// The position of a local among those of its contraction or kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalId(pub u32);

/// An index and the number of values that it takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Index {
    /// Its name in the source and in schedules.
    pub name: String,
    /// It ranges over `0..extent`.
    pub extent: HostExpr,
}

/// The tiles of `tile` that cover some of `indices` together.
pub fn tile_count(indices: &[Index], covered: impl IntoIterator<Item = IndexId>, tile: &[u32]) -> HostExpr {
    let counts = covered.into_iter().map(|index| indices[index].extent.clone().div_ceil(tile[index].into()));
    counts.fold(HostExpr::Const(1), |product, count| product * count)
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

    /// The size of a temporary, with any padding of its rows.
    pub fn padded_bytes(&self) -> HostExpr {
        let elements = self.shape.first().zip(self.strides.first()).map(|(rows, step)| rows.clone() * step.clone());
        elements.unwrap_or(1.into()) * i64::from(self.element.bytes())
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

    /// Whether `index` occurs in a subscript.
    pub fn uses(&self, index: IndexId) -> bool {
        self.subscripts.iter().any(|subscript| subscript.uses(index))
    }

    /// Whether `index` occurs in a subscript outside its lookups.
    pub fn walks(&self, index: IndexId) -> bool {
        self.subscripts.iter().any(|subscript| subscript.walks(index))
    }

    /// The index of each subscript, if all are plain indices.
    pub fn plain_indices(&self) -> Option<Vec<IndexId>> {
        let index = |subscript: &Subscript| if let Subscript::Index(index) = subscript { Some(*index) } else { None };
        self.subscripts.iter().map(index).collect()
    }

    /// This access with each index replaced.
    pub fn substitute(&self, with: &impl Fn(IndexId) -> Subscript) -> Access {
        self.map_subscripts(|subscript| subscript.substitute(with))
    }

    /// This access with one axis, at `subscript`, for the axis `low` and the axis `high` that continues it in memory.
    pub fn with_axes_joined(&self, high: usize, low: usize, subscript: Subscript) -> Access {
        let (mut tensor, mut subscripts) = (Tensor::clone(&self.tensor), self.subscripts.clone());
        (tensor.shape[low], subscripts[low]) = (tensor.shape[high].clone() * tensor.shape[low].clone(), subscript);
        tensor.shape.remove(high);
        tensor.strides.remove(high);
        subscripts.remove(high);
        Access { tensor: tensor.into(), subscripts }
    }

    /// This access with what `change` makes of each subscript.
    pub fn map_subscripts(&self, change: impl FnMut(&Subscript) -> Subscript) -> Access {
        Access { tensor: self.tensor.clone(), subscripts: self.subscripts.iter().map(change).collect() }
    }
}
