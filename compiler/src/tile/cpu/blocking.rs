//! Register tiles, sweeps, and the layouts of scratch memory.

use crate::expression::IndexId;
use einsmith_runtime::Element;

/// How a nest is cut up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blocking {
    /// The index along the lanes of a vector; `None` only where there is no index.
    pub lanes: Option<IndexId>,
    /// The lanes of a vector, a power of two that divides the register tile along that index.
    pub width: u32,
    /// The register tile.
    pub micro: Vec<u32>,
    /// A task's tile along the free indices, and a block of the reduction along the others.
    pub tile: Vec<u32>,
    /// Whether each operand is copied to scratch memory.
    pub packed: [bool; 2],
    /// The most tasks that share one tile's reduction.
    pub ways: u32,
}

/// The order in which a region is computed and stored, a vector at a time.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// The indices, innermost first.
    pub order: Vec<IndexId>,
    /// The index along which vectors are stored.
    pub along: Option<IndexId>,
    /// Another index, along which they are computed before they are transposed.
    pub across: Option<IndexId>,
    /// The lanes of a vector.
    pub width: u32,
    /// How many of those are used.
    pub step: u32,
}

/// A box of values in scratch memory, in the order that the micro-kernel meets them. Complex parts lie in two planes.
#[derive(Clone, Debug)]
pub struct Panels {
    /// The type of the values.
    pub element: Element,
    /// The lanes that the micro-kernel loads at once; 1 if it broadcasts.
    pub width: u32,
    /// How each index moves.
    pub axes: Vec<PanelStride>,
    /// The bytes of one plane.
    pub plane: u64,
}

/// Position `p` of `index` lies `p % panel * inner + p / panel * outer` bytes on.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct PanelStride {
    pub index: IndexId,
    pub panel: u32,
    pub inner: u64,
    pub outer: u64,
}

impl Panels {
    /// The number of planes.
    pub fn parts(&self) -> u64 {
        self.element.parts().into()
    }

    /// Their size.
    pub fn bytes(&self) -> u64 {
        self.plane.saturating_mul(self.parts())
    }
}

impl Blocking {
    /// How many values of `index` one vector holds.
    pub fn lanes_along(&self, index: IndexId) -> u32 {
        if self.lanes == Some(index) { self.width } else { 1 }
    }

    /// How many vectors the register tile has along these indices together.
    pub fn vectors(&self, indices: impl IntoIterator<Item = IndexId>) -> u32 {
        indices.into_iter().map(|index| self.micro[index] / self.lanes_along(index)).fold(1, u32::saturating_mul)
    }
}
