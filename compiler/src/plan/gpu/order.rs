//! Which work-group takes which tile, and which steps of its reduction.

use crate::expression::{IndexId, ReduceOp};
use crate::layout::Dim::{Batch, K, M, N};
use crate::plan::helpers::Helpers;
use crate::plan::nest::{Loop, Nest};
use crate::plan::{PlanError, require};
use crate::schedule::{Schedule, SplitK};
use crate::tile::{Cluster, Split, TileOrder};
use einsmith_runtime::{HostExpr, HostOp, Kind};
use itertools::Itertools;

const USUAL_BAND: u32 = 8;
const MOST_WAYS: u32 = 1 << 16;

/// The order that `schedule` asks for, over tiles of `tile`.
pub fn tile_order(
    nest: &Nest,
    schedule: &Schedule,
    tile: &[u32],
    split: Split,
    persistent: u32,
) -> Result<TileOrder, PlanError> {
    let (cluster, mut cluster_tile) = (cluster(nest, schedule)?, tile.to_vec());
    cluster.inspect(|cluster| cluster_tile[cluster.index] *= cluster.size);
    let first: Vec<IndexId> = schedule.order.iter().map(|name| nest.index("order", name)).try_collect()?;
    if let Some(&reduced) = first.iter().find(|&&index| nest.is_reduced(index)) {
        let reason = format!("`{}` is reduced, so work-groups do not advance along it", nest.name(reduced));
        return Err(PlanError::refused("order", reason));
    }
    let (usual, is_banded) = usual_order(nest, &cluster_tile);
    let band = schedule.band.unwrap_or(if is_banded && first.is_empty() { USUAL_BAND } else { 0 });
    let indices = first.into_iter().chain(usual).unique().filter(|&index| Some(index) != split.part()).collect();
    Ok(TileOrder {
        indices,
        band,
        folded: false,
        cluster,
        persistent,
        split,
        stagger: schedule.stagger.unwrap_or(0).max(1),
        cluster_tile,
    })
}

/// Splits the loops of `nest` as `given` says.
pub fn split(
    nest: &mut Nest,
    helpers: &mut Helpers,
    given: &Schedule,
    tile: &[u32],
    persistent: u32,
) -> Result<Split, PlanError> {
    let SplitK { ways, atomic, interleaved, adjacent } =
        given.split_k.unwrap_or(SplitK { ways: 1, ..SplitK::default() });
    require!((1..=MOST_WAYS).contains(&ways), "split_k", "a reduction is split from 1 to {MOST_WAYS} ways, not {ways}");
    let (ragged, has_norms) = (&nest.setting.ragged, nest.loops.iter().any(|each| !each.norms.is_empty()));
    require!(given.stream_k != Some(true) || ragged.is_empty(), "stream_k", "the steps of a tile depend on the data");
    let is_fixed = ragged.groups.is_none() && (ragged.is_empty() || !has_norms);
    require!(ways == 1 || is_fixed, "split_k", "where its parts would go depends on the data");
    let is_whole = ways == 1 && given.stream_k != Some(true);
    require!(is_whole || nest.assembled.is_none(), "method", "one work-group must have the whole of each sum");
    if given.stream_k == Some(true) {
        require!(nest.product().reduce.is_some(), "stream_k", "this statement has no reduction");
        require!(
            nest.loops.len() == 1,
            "stream_k",
            "this kernel has {} loops, and only one can be streamed",
            nest.loops.len()
        );
        require!(ways == 1 && given.cluster.is_empty(), "stream_k", "it does not combine with `split_k` or `cluster`");
        require!(persistent > 0, "stream_k", "it needs persistent work-groups");
        let (steps, groups) = (nest.tiles(nest.product().group(K), tile), HostExpr::Units * i64::from(persistent));
        let share =
            (nest.tiles(0..tile.len(), tile) + groups.clone() - 1).apply(HostOp::Div, groups).apply(HostOp::Max, 1);
        let part = helpers.split(nest, steps.clone().apply(HostOp::Div, share.clone()) + 2, false, true);
        return Ok(Split::Stream { part, steps, share });
    }
    if ways == 1 {
        return Ok(Split::None);
    }
    require!(nest.product().reduce.is_some(), "split_k", "this statement has no reduction");
    let are_sums = nest
        .loops
        .iter()
        .flat_map(Loop::reductions)
        .all(|product| product.reduce == Some(ReduceOp::Sum) && product.accumulator().kind() != Kind::Bool);
    require!(are_sums || !atomic, "split_k", "only a sum can be `atomic`");
    Ok(Split::Even { part: helpers.split(nest, i64::from(ways).into(), atomic, false), ways, interleaved, adjacent })
}

fn cluster(nest: &Nest, schedule: &Schedule) -> Result<Option<Cluster>, PlanError> {
    let sizes = nest.per_index("cluster", &schedule.cluster)?.into_iter().enumerate();
    let mut sizes = sizes.filter_map(|(index, size)| Some((index, size.filter(|&size| size > 1)?)));
    let Some((index, size)) = sizes.next() else { return Ok(None) };
    let target = nest.setting.target;
    require!(sizes.next().is_none(), "cluster", "a cluster lies along one index");
    require!(!nest.setting.ragged.follows(index), "cluster", "the steps of a tile change along `{}`", nest.name(index));
    require!(
        size <= target.limits.cluster,
        "cluster",
        "{} allows {} work-groups in a cluster, not {size}",
        target.name,
        target.limits.cluster
    );
    require!(
        [M, N].contains(&nest.product().groups[index]),
        "cluster",
        "work-groups along `{}` share no operand",
        nest.name(index)
    );
    Ok(Some(Cluster { index, size }))
}

/// The order in which neighbouring work-groups share the most, and whether it gains from bands.
///
/// When both operands are large, tiles go in bands across the rows and columns, so that both stay in the cache.
/// Otherwise they follow memory, so that what a tile leaves of a cache line is taken by the next.
fn usual_order(nest: &Nest, covered: &[u32]) -> (Vec<IndexId>, bool) {
    let setting = &nest.setting;
    let count = |index: IndexId| nest.extent(index).div_ceil(covered[index].into());
    let mut accesses =
        (0..nest.product().operands.len()).map(|side| nest.largest_read(side)).chain([nest.result()]).collect_vec();
    let largest = accesses.iter().map(|access| setting.bytes(&access.tensor)).fold(0.0, f64::max);
    let is_banded = nest.product().operands.len() == 2
        && accesses[..2].iter().all(|access| setting.bytes(&access.tensor) > setting.target.speeds.cache as f64 / 16.0);
    accesses.retain(|access| setting.bytes(&access.tensor) * 8.0 >= largest);
    let distance = |index: IndexId| {
        let steps = accesses.iter().filter_map(|access| setting.step(access, index));
        steps.min().map_or(0, |step| step.saturating_mul(covered[index].into()))
    };
    let mut order = nest.free().sorted_by_cached_key(|&index| (count(index) == 1, distance(index))).collect_vec();
    let longest = |dim| nest.product().group(dim).max_by_key(|&index| count(index)).filter(|&index| count(index) > 1);
    // The tiles of all groups are walked as those of one index, whose neighbours share a matrix.
    if let Some(groups) = &setting.ragged.groups {
        let columns = longest(if nest.product().groups[groups.rows] == M { N } else { M });
        order.sort_by_key(|&index| (index != groups.rows, Some(index) != columns));
        return (order, columns.is_some());
    }
    let (Some(rows), Some(columns), true) = (longest(M), longest(N), is_banded) else { return (order, false) };
    // A side that fits in one band goes first, so that neighbours ask for the same part of the long operand at once.
    let is_short = count(columns) < count(rows) && count(columns) <= USUAL_BAND.into();
    let (first, second) = if is_short { (columns, rows) } else { (rows, columns) };
    order.sort_by_key(|&index| (index != first, index != second, nest.product().groups[index] == Batch));
    (order, count(first) > USUAL_BAND.into())
}
