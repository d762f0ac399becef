//! Register tiles, sweeps, and the layouts of scratch memory.

use crate::expression::IndexId;
use crate::target::DotInstruction;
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
    /// The dot product that the micro-kernel uses, if it does not take its terms one by one.
    pub dot: Option<Dot>,
}

/// How a product is given to a [`DotInstruction`]. Both operands are packed as words, with zeros past their end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    /// The instruction.
    pub instruction: &'static DotInstruction,
    /// The reduced index along a word. The register tile has the terms of one instruction along it.
    pub depth: IndexId,
    /// Whether the instruction takes the columns first.
    pub swaps: bool,
    /// Whether the rows' bytes have their top bit flipped, which moves them by 128 into the other signedness.
    /// Each sum then starts from minus what a row of flipped zeros would add to it.
    pub flips: bool,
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
    /// The lanes of the vectors in which a row is taken first, if one test finds all its reads contiguous and inside.
    pub whole_rows: Option<u32>,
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
        match self.dot {
            Some(dot) if dot.depth == index => self.micro[index],
            _ if self.lanes == Some(index) => self.width,
            _ => 1,
        }
    }

    /// How many values of `index` one packed word holds.
    pub fn word_along(&self, index: IndexId) -> u32 {
        self.dot.filter(|dot| dot.depth == index).map_or(1, |dot| dot.instruction.terms_of_a_word())
    }

    /// Whether the sums are held in tile registers.
    pub fn takes_tiles(&self) -> bool {
        self.dot.is_some_and(|dot| dot.instruction.takes_tiles())
    }

    /// How many vectors the register tile has along these indices together.
    pub fn vectors(&self, indices: impl IntoIterator<Item = IndexId>) -> u32 {
        indices.into_iter().map(|index| self.micro[index] / self.lanes_along(index)).fold(1, u32::saturating_mul)
    }
}
