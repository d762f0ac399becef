//! How tiles move between global and shared memory.

use super::{Extents, SharedLayout};
use crate::expression::{IndexId, Subscript};
use crate::layout::Dim::{Index, Reg, Thread};
use crate::layout::{Layout, PerDim};
use einsmith_runtime::Element;
use einsmith_runtime::manifest::TensorMapSpec;
use num_integer::gcd;

/// The most vectors that a thread copies without a loop, and so the most that it holds while it multiplies.
pub const MOST_UNROLLED_VECTORS: u32 = 32;

/// How many results of type `element` a thread computes together when it stores them directly.
pub fn direct_batch(element: Element) -> u32 {
    128 / element.bytes().max(4)
}

/// What copies a tile.
#[derive(Clone, Debug)]
pub enum Transfer {
    /// The tensor memory accelerator (`cp.async.bulk.tensor`), which one thread starts.
    Tma(TensorCopy),
    /// Each thread starts copies that pass its registers by (`cp.async`). Loads only.
    ///
    /// Where a target copies by whole sub-groups, the threads take the tile's vectors in the order of shared memory.
    Async(ThreadCopy),
    /// Each thread loads and stores.
    Registers(ThreadCopy),
}

/// A box that threads copy: neighbours take neighbouring vectors, in the order of global memory.
#[derive(Clone, Debug)]
pub struct ThreadCopy {
    /// Its extents in elements, contiguous first. An element may have a [grain](SharedLayout::grain) of coordinates.
    pub extents: Extents,
    /// The elements along the first of those that a thread copies at once.
    pub vector: u32,
    /// If shared memory is contiguous along another index: how threads transpose what they load.
    pub transposition: Option<Transposition>,
}

/// Each thread loads a block of several vectors, and stores its columns.
#[derive(Clone, Copy, Debug)]
pub struct Transposition {
    /// The index along which a column lies.
    pub index: IndexId,
    /// The elements of a column.
    pub depth: u32,
    /// The most consecutive threads that take neighbouring vectors. The next ones go along `index`, to other banks.
    pub neighbours: u32,
}

/// The TMA boxes that fill or drain a tile.
#[derive(Clone, Debug)]
pub struct TensorCopy {
    /// The tensor map.
    pub spec: TensorMapSpec,
    /// The subscript of each of its dimensions.
    pub subscripts: Vec<Subscript>,
    /// The extents of a box, the contiguous one first. The map's rows are longer where that pads the tile.
    pub extents: Extents,
    /// Where in the tile each box starts.
    pub boxes: Vec<Extents>,
    /// If the work-groups of a cluster each load a slice of every box for all: its index, and its extent.
    pub slice: Option<(IndexId, u32)>,
    /// The index at whose end the boxes are made to stop, though the tensor goes on.
    pub stops_at: Option<IndexId>,
}

impl TensorCopy {
    /// The bytes from one row of a box to the next.
    pub fn pitch(&self) -> u32 {
        self.spec.sides[0] * self.spec.element.bytes()
    }

    /// The bytes that reach each work-group of a cluster of `size`.
    pub fn bytes(&self, size: u32) -> u32 {
        let boxes = self.boxes.len() as u32 * self.slice.map_or(1, |_| size);
        boxes * self.spec.sides.iter().product::<u32>() * self.spec.element.bytes()
    }
}

/// How results pass through shared memory, so that they leave in the order of their tensor.
///
/// Groups of threads each pass their part of the tile through buffers of their own, a subtile of some columns at a time.
#[derive(Clone, Debug)]
pub struct Staging {
    /// The threads of a group: those that issue one instruction, or all consumers.
    pub threads: u32,
    /// The number of groups.
    pub groups: u32,
    /// The positions along M, N and the batch in one subtile.
    pub subtile: PerDim<u32>,
    /// The subtiles of a group's part.
    pub subtiles: u32,
    /// The buffers that a group uses in turn.
    pub buffers: u32,
    /// The layout of a buffer.
    pub layout: SharedLayout,
    /// Whether sub-groups write it as 8 x 8 matrices (`stmatrix`), and then whether transposed.
    pub matrices: Option<bool>,
    /// A subtile's extents, and how threads would copy it out.
    pub copy: ThreadCopy,
    /// The boxes, if TMA copies it out instead.
    pub tma: Option<TensorCopy>,
    /// Whether TMA adds it to what the tensor holds.
    pub adds: bool,
}

impl Transfer {
    /// Whether it leaves zeros wherever `other` does, which copies the same tile for another product.
    pub fn serves(&self, other: &Transfer) -> bool {
        match (self, other) {
            (Transfer::Tma(own), Transfer::Tma(other)) => other.stops_at.is_none_or(|it| own.stops_at == Some(it)),
            (Transfer::Async(own) | Transfer::Registers(own), Transfer::Async(other) | Transfer::Registers(other)) => {
                own.extents[0].0 == other.extents[0].0 && own.vector <= other.vector
            }
            (Transfer::Tma(_), _) => false,
            (_, Transfer::Tma(_)) => true,
        }
    }
}

impl Staging {
    /// The shared memory of all groups.
    pub fn bytes(&self) -> u32 {
        self.layout.bytes.saturating_mul(self.buffers * self.groups)
    }
}

impl ThreadCopy {
    /// A copy that stores each vector as it was loaded.
    pub fn new(extents: Extents, vector: u32) -> ThreadCopy {
        ThreadCopy { extents, vector, transposition: None }
    }

    /// The vectors that a thread stores together.
    pub fn depth(&self) -> u32 {
        self.transposition.map_or(1, |it| it.depth)
    }

    /// Whether each of `threads` takes the same number of elements, so that no store needs a mask.
    pub fn is_even(&self, element_bytes: u32, threads: u32) -> bool {
        let (layout, elements) = (self.layout(element_bytes, threads), self.extents.iter().map(|(_, extent)| extent));
        layout.size(Thread) == threads && threads * layout.size(Reg) == elements.product::<u32>()
    }

    /// Which of up to `threads` takes which element. They form a box inside the tile's, so that each thread's vectors
    /// are a constant distance apart, and all its addresses come from one base.
    pub fn layout(&self, element_bytes: u32, threads: u32) -> Layout {
        let ThreadCopy { extents, vector, transposition } = self;
        let is_deep = |level: usize| transposition.is_some_and(|it| it.index == extents[level].0);
        let unit = |level: usize| {
            if level == 0 {
                *vector
            } else if is_deep(level) {
                self.depth()
            } else {
                1
            }
        };
        let units: Vec<u32> = extents.iter().enumerate().map(|(level, (_, extent))| extent / unit(level)).collect();
        let cost = |counts: &Vec<u32>| {
            let rounds: f64 =
                units.iter().zip(counts).map(|(units, count)| f64::from(units.div_ceil(*count))).product();
            let is_ragged = units.iter().zip(counts).any(|(units, count)| units % count != 0);
            let row_bytes = f64::from(counts.first().map_or(1, |count| count * vector * element_bytes).min(128));
            (rounds * (1.0 + 96.0 / row_bytes) * if is_ragged { 1.1 } else { 1.0 }).to_bits()
        };
        let counts = arrangements(&units, threads, 0).into_iter().min_by_key(cost).unwrap_or_default();
        let levels = || extents.iter().enumerate().map(|(level, &(index, _))| (level, Index(index)));
        let first = |level: usize| match transposition {
            Some(it) if level == 0 => gcd(counts[0], it.neighbours),
            _ => counts[level],
        };
        Layout::default()
            .with(Thread, levels().map(|(level, index)| (first(level), index, unit(level))))
            .with(
                Thread,
                levels().map(|(level, index)| (counts[level] / first(level), index, unit(level) * first(level))),
            )
            .with(Reg, levels().map(|(level, index)| (unit(level), index, 1)))
            .with(
                Reg,
                levels()
                    .map(|(level, index)| (units[level].div_ceil(counts[level]), index, unit(level) * counts[level])),
            )
    }
}

/// Thread counts for the levels from `level` on, within `room`, the largest first. Outer levels take what is left.
fn arrangements(units: &[u32], room: u32, level: usize) -> Vec<Vec<u32>> {
    let Some(&here) = units.get(level) else { return vec![Vec::new()] };
    let most = here.min(room);
    let counts = (1..=most).rev().filter(|&count| count == most || here % count == 0);
    let counts = counts.take(if level < 3 { usize::MAX } else { 1 });
    let with = |count: u32| {
        arrangements(units, room / count, level + 1).into_iter().map(move |rest| [vec![count], rest].concat())
    };
    counts.flat_map(with).collect()
}
