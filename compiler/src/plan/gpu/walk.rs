//! Which work-group takes which tile, and which steps of its reduction.

use crate::expression::IndexId;
use crate::layout::Dim::{K, M, N};
use crate::plan::nest::Nest;
use crate::plan::{PlanError, require};
use crate::schedule::{Schedule, SplitK};
use einsmith_runtime::{HostExpr, HostOp};
use itertools::Itertools;

/// The most threads in one launch.
const LARGEST_LAUNCH: i64 = 1 << 31;
const USUAL_BAND: u32 = 8;

/// How a tile's reduction is shared between work-groups. `part` is the index that numbers the shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Split {
    /// Not at all.
    None,
    /// In a fixed number of parts.
    Even { part: IndexId, how: SplitK },
    /// The steps of all tiles, laid end to end, are shared evenly between the resident work-groups.
    Stream { part: IndexId },
}

/// The order of a launch's work.
#[derive(Clone, Debug)]
pub struct Walk {
    /// The indices that tell tiles apart, fastest first.
    pub order: Vec<IndexId>,
    /// The tiles along the first index that are walked together across the second; 0 for all.
    pub band: u32,
    /// The index along which work-groups form clusters, and their number.
    pub cluster: Option<(IndexId, u32)>,
    /// The work-groups per unit that each walk many tiles; 0 for one per tile.
    pub persistent: u32,
    /// The sharing of reductions.
    pub split: Split,
    /// The number of different steps at which reductions start.
    pub stagger: u32,
    /// The extent along each index of what a cluster covers.
    pub reach: Vec<u32>,
}

impl Walk {
    /// The walk that `schedule` asks for, over tiles of `tile`.
    pub fn new(
        nest: &Nest,
        schedule: &Schedule,
        tile: &[u32],
        split: Split,
        persistent: u32,
    ) -> Result<Walk, PlanError> {
        let cluster = cluster(nest, schedule)?;
        let mut reach = tile.to_vec();
        if let Some((index, size)) = cluster {
            reach[index] *= size;
        }
        let mut order: Vec<IndexId> = schedule.order.iter().map(|name| nest.index("order", name)).try_collect()?;
        if let Some(&reduced) = order.iter().find(|&&index| nest.product.groups[index] == K) {
            return Err(PlanError::refused(
                "order",
                format!("`{}` is reduced, so work-groups do not advance along it", nest.name(reduced)),
            ));
        }
        let (usual, is_banded) = usual_order(nest, &reach);
        let band = schedule.band.unwrap_or(if is_banded && order.is_empty() { USUAL_BAND } else { 0 });
        order = order.into_iter().chain(usual).unique().filter(|&index| Some(index) != split.part()).collect();
        let stagger = schedule.stagger.unwrap_or(0).max(1);
        Ok(Walk { order, band, cluster, persistent, split, stagger, reach })
    }

    /// The work-groups in a cluster.
    pub fn cluster_size(&self) -> u32 {
        self.cluster.map_or(1, |(_, size)| size)
    }

    /// The units that its clusters can fill at once. Each lies within one group of units, and those larger than a pair
    /// leave some of each group over. A persistent cluster that found no room would run after all the others.
    pub fn usable_units(&self) -> HostExpr {
        match i64::from(self.cluster_size()) {
            ..=2 => HostExpr::Units,
            size => (HostExpr::Units * 20).apply(HostOp::Div, 18 + size.max(4)),
        }
    }

    /// The tiles that clusters take, counting each part of an even split.
    pub fn items(&self, nest: &Nest) -> HostExpr {
        nest.tiles(self.order.iter().copied(), &self.reach) * i64::from(self.split.ways())
    }

    /// The steps of a whole reduction.
    pub fn steps(&self, nest: &Nest) -> HostExpr {
        nest.tiles(nest.product.group(K), &self.reach)
    }

    /// The clusters that are launched, and whether each has to loop over items.
    pub fn clusters(&self, nest: &Nest, threads: u32) -> (HostExpr, bool) {
        let (items, size) = (self.items(nest), i64::from(self.cluster_size()));
        let resident =
            (self.usable_units() * i64::from(self.persistent)).apply(HostOp::Div, size).apply(HostOp::Max, 1);
        let most = LARGEST_LAUNCH / i64::from(threads) / size - 1;
        match self.split {
            Split::Stream { .. } => (resident, true),
            _ if self.persistent > 0 => (items.apply(HostOp::Min, resident), true),
            _ if nest.setting.facts.range(&items).max <= most => (items, false),
            _ => (items.apply(HostOp::Min, most), true),
        }
    }
}

impl Split {
    /// The index that numbers the shares.
    pub fn part(self) -> Option<IndexId> {
        match self {
            Split::None => None,
            Split::Even { part, .. } | Split::Stream { part } => Some(part),
        }
    }

    /// The parts of an even split, and else 1.
    pub fn ways(self) -> u32 {
        if let Split::Even { how, .. } = self { how.ways } else { 1 }
    }

    /// Whether the shares add with atomics.
    pub fn is_atomic(self) -> bool {
        matches!(self, Split::Even { how: SplitK { atomic: true, .. }, .. })
    }
}

/// The steps that each of `persistent` work-groups per unit takes when all tiles' steps are shared evenly.
pub fn stream_share(nest: &Nest, tile: &[u32], persistent: u32) -> HostExpr {
    let (total, groups) = (nest.tiles(0..tile.len(), tile), HostExpr::Units * i64::from(persistent));
    (total + groups.clone() - 1).apply(HostOp::Div, groups).apply(HostOp::Max, 1)
}

fn cluster(nest: &Nest, schedule: &Schedule) -> Result<Option<(IndexId, u32)>, PlanError> {
    let sizes = nest.per_index("cluster", &schedule.cluster)?.into_iter().enumerate();
    let mut sizes = sizes.filter_map(|(index, size)| Some((index, size.filter(|&size| size > 1)?)));
    let Some((index, size)) = sizes.next() else { return Ok(None) };
    let target = nest.setting.target;
    require!(sizes.next().is_none(), "cluster", "a cluster lies along one index");
    require!(
        size <= target.limits.cluster,
        "cluster",
        "{} allows {} work-groups in a cluster, not {size}",
        target.name,
        target.limits.cluster
    );
    require!(
        [M, N].contains(&nest.product.groups[index]),
        "cluster",
        "work-groups along `{}` share no operand",
        nest.name(index)
    );
    Ok(Some((index, size)))
}

/// The order in which neighbouring work-groups share the most, and whether it gains from bands.
///
/// When both operands are large, tiles go in bands across the rows and columns, so that both stay in the cache.
/// Otherwise they follow memory, so that what a tile leaves of a cache line is taken by the next.
fn usual_order(nest: &Nest, reach: &[u32]) -> (Vec<IndexId>, bool) {
    let setting = &nest.setting;
    let count = |index: IndexId| nest.extent(index).div_ceil(reach[index].into());
    let mut accesses = (0..nest.product.sides.len()).map(|side| nest.lead(side)).chain([&nest.result]).collect_vec();
    let largest = accesses.iter().map(|access| setting.bytes(&access.tensor)).fold(0.0, f64::max);
    let is_banded = nest.product.sides.len() == 2
        && accesses[..2].iter().all(|access| setting.bytes(&access.tensor) > setting.target.speeds.cache as f64 / 16.0);
    accesses.retain(|access| setting.bytes(&access.tensor) * 8.0 >= largest);
    let distance = |index: IndexId| {
        let steps = accesses.iter().filter_map(|access| setting.step(access, index));
        steps.min().map_or(0, |step| step.saturating_mul(reach[index].into()))
    };
    let mut order = nest.free().sorted_by_cached_key(|&index| (count(index) == 1, distance(index))).collect_vec();
    let longest = |dim| nest.product.group(dim).max_by_key(|&index| count(index)).filter(|&index| count(index) > 1);
    let (Some(rows), Some(columns), true) = (longest(M), longest(N), is_banded) else { return (order, false) };
    // A side that fits in one band goes first, so that neighbours ask for the same part of the long operand at once.
    let is_short = count(columns) < count(rows) && count(columns) <= USUAL_BAND.into();
    let (first, second) = if is_short { (columns, rows) } else { (rows, columns) };
    order.sort_by_key(|&index| {
        (index != first, index != second, nest.product.groups[index] == crate::layout::Dim::Batch)
    });
    (order, count(first) > USUAL_BAND.into())
}
