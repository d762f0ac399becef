//! A general kernel: an einsum with a fixed number of indices, which assumes nothing of their extents.

use crate::facts::Facts;
use crate::program::Einsum;
use crate::range::Range;
use crate::target::VECTOR_BYTES;
use einsmith_runtime::{ArgumentLayout, Element, Extent, HostExpr, Problem, Signature};
use itertools::Itertools;
use std::hash::{Hash, Hasher};
use std::ops;

/// The largest extent and stride. It keeps positions in 32 bits.
pub const LARGEST: i64 = 1 << 30;
/// The largest extent of a kernel that repacks. It keeps the copies' strides within what a tensor map can hold.
pub const LARGEST_REPACKED: i64 = 1 << 19;

/// The position of the result among a kernel's three tensors. A kernel of one operand has nothing at position 1.
pub const RESULT: usize = 2;

/// Which tensors an index moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// All. It also serves an index that an operand lacks, with a stride of 0.
    Batch,
    /// The first operand and the result.
    Row,
    /// The operands.
    Reduced,
    /// The second operand and the result.
    Column,
}

impl Group {
    pub fn moves(self, tensor: usize) -> bool {
        !matches!((self, tensor), (Group::Row, 1) | (Group::Column, 0) | (Group::Reduced, RESULT))
    }
}

/// One index of a general kernel.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub group: Group,
    /// Its side of the tile.
    pub tile: u32,
    /// The extent for which the rest of the schedule is chosen.
    pub guide: i64,
    /// The largest extent that it takes.
    pub largest: i64,
}

/// What a kernel's inner loop does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Outer products of rows and columns.
    Matrix,
    /// Sums that lie side by side, along a batch index.
    Across,
    /// Sums whose terms lie side by side.
    Dot,
    /// No sum: a copy, or a product of elements.
    Map,
}

impl Kind {
    /// The group whose first index runs along a vector, or across neighbouring threads.
    pub fn lanes(self) -> Group {
        match self {
            Kind::Matrix => Group::Column,
            Kind::Across | Kind::Map => Group::Batch,
            Kind::Dot => Group::Reduced,
        }
    }
}

/// The kernels of the tables, which say more of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    /// The usual one of its kind.
    Usual,
    /// For a product of contiguous matrices that is too small to give every unit a large tile.
    Medium,
    /// For a large product of matrices that are contiguous.
    Large,
    /// For few, long sums, which it splits.
    Long,
    /// For a copy between two tensors that are contiguous along different indices.
    Square,
    /// For work that lies along one long index.
    Line,
}

/// A class of sizes, and the kernel that suits it.
#[derive(Debug)]
pub struct Class {
    pub kind: Kind,
    pub name: Name,
    /// In the order of their groups, and in each the innermost first.
    pub slots: Vec<Slot>,
    /// The work-groups that share one tile's reduction.
    pub ways: u32,
    /// On a GPU, the threads along each index, if it uses no matrix instruction.
    pub threads: &'static [(&'static str, u32)],
    /// Where each group starts among the slots, and where the last ends.
    starts: [usize; 5],
}

impl Class {
    /// `sides` gives each group's indices, as their side of the tile and the extent that guides the schedule. Further
    /// indices bring a group to its number in `ranks`, and a tile has one value of each of those.
    pub fn new(kind: Kind, name: Name, sides: [&[(u32, i64)]; 4], ranks: [usize; 4]) -> Class {
        let (mut slots, mut starts) = (Vec::new(), [0; 5]);
        for group in [Group::Batch, Group::Row, Group::Reduced, Group::Column] {
            let all =
                sides[group as usize].iter().copied().chain(std::iter::repeat((1, 1))).take(ranks[group as usize]);
            // The steps of a reduction are counted together, in 32 bits.
            let tiles = if group == Group::Reduced {
                1 << (LARGEST.ilog2() as usize / ranks[group as usize].max(1))
            } else {
                LARGEST
            };
            slots.extend(all.map(|(tile, guide)| Slot {
                group,
                tile,
                guide,
                largest: LARGEST.min(tiles * i64::from(tile)),
            }));
            starts[group as usize + 1] = slots.len();
        }
        Class { kind, name, slots, ways: 1, threads: &[], starts }
    }

    /// This class, with each sum split `ways` ways.
    pub fn split(self, ways: u32) -> Class {
        Class { ways, ..self }
    }

    /// This class, with these `threads`.
    pub fn threads(self, threads: &'static [(&'static str, u32)]) -> Class {
        Class { threads, ..self }
    }

    /// The indices of `group`.
    pub fn indices(&self, group: Group) -> ops::Range<usize> {
        self.starts[group as usize]..self.starts[group as usize + 1]
    }

    /// The innermost index of `group`, which it has.
    pub fn inner(&self, group: Group) -> usize {
        self.starts[group as usize]
    }

    /// The name of each index, such as `m0`.
    pub fn names(&self) -> Vec<String> {
        let name = |(position, slot): (usize, &Slot)| {
            format!("{}{}", ["b", "m", "k", "n"][slot.group as usize], position - self.inner(slot.group))
        };
        self.slots.iter().enumerate().map(name).collect()
    }

    fn identity(&self) -> (Kind, Name, usize) {
        (self.kind, self.name, self.slots.len())
    }
}

impl PartialEq for Class {
    fn eq(&self, other: &Class) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Class {}

impl Hash for Class {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// What a kernel assumes of its tensors' strides and addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Contiguity {
    /// For each tensor, an index along which its stride is 1.
    pub unit: [Option<usize>; 3],
    /// Whether the tensors that have one are made of whole, aligned vectors along it.
    pub is_aligned: bool,
    /// Whether it first copies its operands so that they are.
    pub repacks: bool,
}

/// One index of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: i64,
    /// In each tensor; 0 in one that lacks it.
    pub strides: [i64; 3],
}

impl Axis {
    /// What stands in an index that a problem has no use for.
    pub const UNUSED: Axis = Axis { extent: 1, strides: [0; 3] };

    /// Whether a kernel may take the elements of `tensor` along it as neighbours.
    pub fn is_unit(&self, tensor: usize) -> bool {
        self.strides[tensor] == 1 || self.extent == 1
    }
}

/// All that decides a general kernel on one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub(super) class: &'static Class,
    pub(super) elements: [Option<Element>; 3],
    pub(super) contiguity: Contiguity,
    /// Whether its sums have no term.
    pub(super) is_empty: bool,
}

impl Form {
    /// The position and the type of each of its tensors.
    pub(super) fn tensors(&self) -> impl Iterator<Item = (usize, Element)> + Clone + use<> {
        self.elements.into_iter().enumerate().filter_map(|(tensor, element)| Some((tensor, element?)))
    }

    /// The index of each axis of `tensor`.
    fn axes(&self, tensor: usize) -> impl Iterator<Item = usize> + use<> {
        self.class.slots.iter().positions(move |slot| slot.group.moves(tensor))
    }

    /// Its einsum.
    pub fn signature(&self) -> Signature {
        let extents = self.class.names().into_iter().map(|name| Extent { name, formula: None }).collect();
        let tensors = self.tensors().map(|(tensor, element)| (element, self.axes(tensor).collect()));
        Einsum::declare(extents, tensors.collect())
    }

    /// What it says of extents, strides and addresses.
    pub(super) fn facts(&self) -> Facts {
        let (mut facts, largest) = (Facts::default(), if self.contiguity.repacks { LARGEST_REPACKED } else { LARGEST });
        for (index, slot) in self.class.slots.iter().enumerate() {
            let is_empty = self.is_empty && slot.group == Group::Reduced && index == self.class.inner(slot.group);
            facts.assume(
                HostExpr::Extent(index),
                if is_empty { Range::between(0, 0) } else { Range::between(1, largest.min(slot.largest)) },
            );
        }
        for (position, (tensor, element)) in self.tensors().enumerate() {
            let (unit, vector) = (self.contiguity.unit[tensor], VECTOR_BYTES / element.bytes());
            let whole = Range { min: vector.into(), max: LARGEST, multiple: vector.into() };
            let aligned = unit.filter(|_| self.contiguity.is_aligned);
            if let Some(index) = aligned {
                facts.assume(HostExpr::Alignment(position), Range { min: 1, max: 256, multiple: VECTOR_BYTES.into() });
                facts.assume(HostExpr::Extent(index), whole);
            }
            for (axis, index) in self.axes(tensor).enumerate() {
                let any = if aligned.is_some() { whole } else { Range::between(-LARGEST, LARGEST) };
                facts.assume(
                    HostExpr::Stride(position, axis),
                    if unit == Some(index) { Range::between(1, 1) } else { any },
                );
            }
        }
        facts
    }

    /// The dense problem for which its schedule is chosen.
    pub fn guide(&self) -> Problem {
        let (class, slots) = (self.class, &self.class.slots);
        let mut axes = slots.iter().map(|slot| Axis { extent: slot.guide, ..Axis::UNUSED }).collect_vec();
        for (tensor, _) in self.tensors() {
            let rank = |&index: &usize| {
                let group = slots[index].group;
                let is_outer = class.kind == Kind::Matrix && group == Group::Batch;
                let speed = (index - class.inner(group), group != class.kind.lanes(), group != Group::Reduced);
                (self.contiguity.unit[tensor] != Some(index), is_outer, speed)
            };
            self.axes(tensor).sorted_by_key(rank).fold(1, |stride, index| {
                axes[index].strides[tensor] = stride;
                stride * axes[index].extent
            });
        }
        self.problem(&axes, [256; 3])
    }

    /// The problem that has one of `axes` in each index.
    pub(super) fn problem(&self, axes: &[Axis], alignments: [u32; 3]) -> Problem {
        let layout = |(tensor, _): (usize, Element)| {
            let stride = |index: usize| match axes[index] {
                _ if self.contiguity.unit[tensor] == Some(index) => 1,
                // It is never stepped along, and every form admits this one.
                Axis { extent: 1, .. } => VECTOR_BYTES.into(),
                Axis { strides, .. } => strides[tensor],
            };
            ArgumentLayout::Tensor { strides: self.axes(tensor).map(stride).collect(), alignment: alignments[tensor] }
        };
        Problem {
            extents: axes.iter().map(|axis| axis.extent).collect(),
            arguments: self.tensors().map(layout).collect(),
        }
    }
}
