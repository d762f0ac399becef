//! Which work-group takes which tile, and which steps of its loops.

use crate::expression::{Index, IndexId, tile_count};
use crate::facts::Facts;
use einsmith_runtime::{HostExpr, HostOp};

/// The most threads in one launch.
const LARGEST_LAUNCH: i64 = 1 << 31;

/// The order of a launch's work.
#[derive(Clone, Debug)]
pub struct TileOrder {
    /// The parallel indices, fastest first.
    pub indices: Vec<IndexId>,
    /// The tiles along the first index that are walked together across the second; 0 for all.
    pub band: u32,
    /// Whether the tiles along the first index are taken in pairs, one from each end. Where their work grows along it,
    /// as under a triangular mask, all pairs then take equally long.
    pub folded: bool,
    /// The work-groups that share their loads.
    pub cluster: Option<Cluster>,
    /// The work-groups per unit that each walk many tiles; 0 for one per tile.
    pub persistent: u32,
    /// The sharing of reductions.
    pub split: Split,
    /// The number of different steps at which loops start.
    pub stagger: u32,
    /// The extent along each index of what a cluster covers: the tile, where there is no cluster.
    pub cluster_tile: Vec<u32>,
}

/// `size` work-groups whose tiles are neighbours along `index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Cluster {
    pub index: IndexId,
    pub size: u32,
}

/// How work-groups share the steps of a tile's loops. `part` is the index that numbers the shares.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Split {
    /// Not at all.
    None,
    /// Split-K. `interleaved` shares take steps in turn, and `adjacent` ones are launched next to each other.
    Even { part: IndexId, ways: u32, interleaved: bool, adjacent: bool },
    /// Stream-K, for one loop: the `steps` of all tiles lie end to end, and each resident work-group takes `share` of them.
    Stream { part: IndexId, steps: HostExpr, share: HostExpr },
}

/// The size of a launch.
#[derive(Clone, Debug)]
pub struct Grid {
    /// Its clusters, or its work-groups where there is no cluster.
    pub clusters: HostExpr,
    /// Whether each of those may take several tiles.
    pub repeats: bool,
}

impl TileOrder {
    /// One work-group for each tile of `tile` along `indices`.
    pub fn plain(indices: Vec<IndexId>, tile: &[u32]) -> TileOrder {
        let cluster_tile = tile.to_vec();
        TileOrder {
            indices,
            band: 0,
            folded: false,
            cluster: None,
            persistent: 0,
            split: Split::None,
            stagger: 1,
            cluster_tile,
        }
    }

    /// The work-groups in a cluster.
    pub fn cluster_size(&self) -> u32 {
        self.cluster.map_or(1, |cluster| cluster.size)
    }

    /// The units that its clusters can fill at once. Each lies within one group of units, and those larger than a pair
    /// leave some of each group over. A persistent cluster that found no room would run after all the others.
    pub fn usable_units(&self) -> HostExpr {
        match i64::from(self.cluster_size()) {
            ..=2 => HostExpr::Units,
            // Of 132 units, a driver reports that clusters of 3 to 8 fill 117, 120, 110, 102, 105 and 120.
            size @ (3 | 6) => (HostExpr::Units * 20).apply(HostOp::Div, 20 + size),
            size => (HostExpr::Units * 20).apply(HostOp::Div, 18 + size),
        }
    }

    /// The positions along `index` of what a cluster takes at a time, counting a folded pair as one.
    pub fn covered(&self, index: IndexId) -> u32 {
        self.cluster_tile[index] << u32::from(self.folded && self.indices.first() == Some(&index))
    }

    /// The tiles that clusters take, counting each part of an even split, and a folded pair as one.
    pub fn items(&self, indices: &[Index]) -> HostExpr {
        let covered: Vec<_> = (0..self.cluster_tile.len()).map(|index| self.covered(index)).collect();
        tile_count(indices, self.indices.iter().copied(), &covered) * i64::from(self.split.ways())
    }

    /// The launch, for work-groups of `threads`.
    pub fn grid(&self, indices: &[Index], facts: &Facts, threads: u32) -> Grid {
        let (items, size) = (self.items(indices), i64::from(self.cluster_size()));
        let resident =
            (self.usable_units() * i64::from(self.persistent)).apply(HostOp::Div, size).apply(HostOp::Max, 1);
        let most = LARGEST_LAUNCH / i64::from(threads) / size - 1;
        let (clusters, repeats) = match self.split {
            Split::Stream { .. } => (resident, true),
            _ if self.persistent > 0 => (items.apply(HostOp::Min, resident), true),
            _ if facts.range(&items).max <= most => (items, false),
            _ => (items.apply(HostOp::Min, most), true),
        };
        Grid { clusters, repeats }
    }
}

impl Split {
    /// The index that numbers the shares.
    pub fn part(&self) -> Option<IndexId> {
        match self {
            Split::None => None,
            Split::Even { part, .. } | Split::Stream { part, .. } => Some(*part),
        }
    }

    /// The parts of an even split, and else 1.
    pub fn ways(&self) -> u32 {
        if let Split::Even { ways, .. } = self { *ways } else { 1 }
    }
}
