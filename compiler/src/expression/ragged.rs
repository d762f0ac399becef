//! Ragged indices, whose range a kernel works out for each tile, and the tables that earlier launches make for that.
//!
//! In `sum[j if j < length[b]](X[b, j])`, the index `j` gets an extent of its own, `j_count`, and is read as
//! `X[b, j_start + j]`. Planning treats those two like any other extents, with a range and a typical value. Only
//! lowering knows that they are not arguments.

use super::{Index, IndexId, Subscript, Tensor};
use einsmith_runtime::{HostExpr, HostOp};
use std::sync::Arc;

/// The ragged indices of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Ragged {
    /// The range of each. That of the rows of `groups` comes first.
    pub ranges: Vec<RaggedRange>,
    /// The groups into which a parallel index falls, if one does.
    pub groups: Option<Groups>,
}

/// The part `start..start + count` of an index.
#[derive(Clone, Debug)]
pub struct RaggedRange {
    /// The index, which counts from the start.
    pub index: IndexId,
    /// Its extent in the source.
    pub whole: HostExpr,
    /// It starts at the greatest of `lower`, and ends before the least of `upper`. Where a bound changes within a
    /// tile, the widest counts.
    pub lower: Vec<Subscript>,
    /// See `lower`.
    pub upper: Vec<Subscript>,
    /// The range is widened to multiples of this, which keeps vectors whole.
    pub granule: u32,
    /// The indices that must have a tile of 1, so that the bounds are exact.
    pub followed: Vec<IndexId>,
    /// The extent that stands for the start.
    pub start: HostExpr,
    /// The one that stands for the count.
    pub count: HostExpr,
    /// If given, an empty range keeps one masked position, and this extent counts those that are not masked.
    pub unmasked: Option<HostExpr>,
}

/// A parallel index in consecutive groups, each of which has tiles of its own.
#[derive(Clone, Debug)]
pub struct Groups {
    /// The index that numbers the groups. Its extent is only there to be typical.
    pub index: IndexId,
    /// The ragged index of the rows of a group.
    pub rows: IndexId,
    /// How many groups there are.
    pub count: HostExpr,
    /// The rows of all groups together.
    pub total: HostExpr,
    /// Where the group numbered by index 0 ends, as the caller's data has it.
    pub end: Subscript,
    /// The table of where each group starts, and the last ends. It never falls, whatever that data is.
    pub starts: Arc<Tensor>,
    /// The table of the running totals of the groups' tiles.
    pub tiles: Arc<Tensor>,
    /// The extent that stands for the rows of all those tiles.
    pub padded: HostExpr,
}

/// A stable sort of the points of some indices by an integer key.
#[derive(Clone, Debug)]
pub struct Sort {
    /// The indices. Points are numbered in row-major order.
    pub indices: Vec<Index>,
    /// The digits of the key, the most significant first, each with its extent. A point with a digit outside that
    /// comes after all others.
    pub key: Vec<(Subscript, HostExpr)>,
    /// The numbers of the points, in the order of their keys.
    pub order: Arc<Tensor>,
    /// For each key, for the points outside and for the end: where in `order` they start.
    pub starts: Arc<Tensor>,
    /// On a GPU, the passes of the radix sort.
    pub passes: u32,
    /// On a GPU: the counts of each work-group's digits; and with several passes another order and two lists of keys.
    pub scratch: Vec<Arc<Tensor>>,
}

impl Ragged {
    /// The range of `index`, if it is ragged.
    pub fn range(&self, index: IndexId) -> Option<&RaggedRange> {
        self.ranges.iter().find(|range| range.index == index)
    }

    /// Whether no index is ragged.
    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Whether some loop has another length in each tile.
    pub fn has_uneven_tiles(&self) -> bool {
        let mut loops = self.ranges.iter().skip(self.groups.iter().len());
        loops.any(|range| range.lower.iter().chain(&range.upper).any(|bound| !bound.indices().is_empty()))
    }

    /// Whether a tile's place along `index` changes some range.
    pub fn follows(&self, index: IndexId) -> bool {
        self.ranges.iter().flat_map(|range| range.lower.iter().chain(&range.upper)).any(|bound| bound.uses(index))
    }
}

impl RaggedRange {
    /// A number that is positive if the range has a place. A launch that does not find the range can work it out too.
    pub fn length(&self) -> Subscript {
        let whole = Subscript::Fixed(self.whole.clone());
        if self.unmasked.is_some() {
            return whole;
        }
        let start = self.lower.iter().cloned().fold(Subscript::constant(0), |a, b| a.extreme(HostOp::Max, b));
        self.upper.iter().cloned().fold(whole, |a, b| a.extreme(HostOp::Min, b)).plus(start.times(-1))
    }
}

impl Groups {
    /// `indices` with the tiles of all groups as those of one index that has `rows`.
    pub fn laid_end_to_end(&self, indices: &[Index], rows: HostExpr) -> Vec<Index> {
        let mut indices = indices.to_vec();
        (indices[self.index].extent, indices[self.rows].extent) = (1.into(), rows);
        indices
    }

    /// The most rows that tiles of `covered` can have together. Each group that has a row may end in a partial tile.
    pub fn most_padded(&self, covered: u32) -> HostExpr {
        let tiles = self.total.clone().apply(HostOp::Div, i64::from(covered));
        (tiles + self.count.clone().apply(HostOp::Min, self.total.clone())) * i64::from(covered)
    }
}

impl Sort {
    /// The bits of the key that one pass sorts by. A work-group has a thread for each value of those.
    pub const DIGIT_BITS: u32 = 8;

    /// How many points it sorts.
    pub fn points(&self) -> HostExpr {
        self.indices.iter().fold(1.into(), |all: HostExpr, index| all * index.extent.clone())
    }

    /// How many keys there are, which is also the key of the points outside.
    pub fn keys(&self) -> HostExpr {
        self.key.iter().fold(1.into(), |all: HostExpr, (_, extent)| all * extent.clone())
    }

    /// 1 if a call's keys need the pass numbered `pass`, and else 0. Short keys need only the last ones.
    pub fn needs(&self, pass: u32) -> HostExpr {
        match self.passes - 1 - pass {
            0 => 1.into(),
            later => self.keys().apply(HostOp::Div, 1i64 << (later * Sort::DIGIT_BITS)).apply(HostOp::Min, 1),
        }
    }

    /// The work-groups of a pass. Each adds up the counts of all, so they are few unless each has much to do.
    pub fn work_groups(points: HostExpr) -> HostExpr {
        let most = points.clone().apply(HostOp::Div, 4096).apply(HostOp::Min, 1024).apply(HostOp::Max, 128);
        points.div_ceil(1 << Sort::DIGIT_BITS).apply(HostOp::Min, most).apply(HostOp::Max, 1)
    }

    /// Its tables.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Tensor>> {
        [&self.order, &self.starts].into_iter().chain(&self.scratch)
    }
}
