//! Which work-group takes which tile of a chain, and how many steps a mask leaves it.

use super::graph::span_of;
use super::layouts::{Frame, Memory};
use crate::expression::{IndexId, Linear, tile_count};
use crate::plan::{PlanError, require};
use crate::schedule::Schedule;
use crate::setting::Setting;
use crate::tile::{Loop, TileKernel};
use itertools::Itertools;

/// The places along a tile's indices at which the steps of a masked loop are counted.
const SAMPLES: u32 = 8;
const BAND_ACROSS_GROUPS: u32 = 16;

/// The parallel indices, fastest first: those that `given` names, and then so that neighbours share the most.
/// Those that have one tile come last, since only the first can be folded. The band comes with them.
pub fn parallel_order(
    frame: &Frame,
    memory: &Memory,
    given: &Schedule,
    part: Option<IndexId>,
) -> Result<(Vec<IndexId>, u32), PlanError> {
    let (graph, parallel) = (frame.graph, frame.graph.parallel());
    let first: Vec<IndexId> = given.order.iter().map(|name| graph.index("order", name)).try_collect()?;
    for &index in &first {
        let name = graph.name(index);
        require!(parallel.contains(index) && Some(index) != part, "order", "work-groups do not advance along `{name}`");
    }
    let accesses = graph.accesses();
    let shared = |index: IndexId| {
        let lacking = accesses.iter().filter(|access| !span_of(access).contains(index));
        lacking.map(|access| graph.setting.bytes(&access.tensor)).sum::<f64>() as u64
    };
    let usual = memory.order.iter().copied().filter(|&index| parallel.contains(index) && Some(index) != part);
    let has_one_tile = |index: IndexId| graph.extent(index) <= frame.tile[index].into();
    // The tiles of groups are short, so neighbours in memory should be read together, as the heads of a token are.
    let groups = graph.setting.ragged.groups.as_ref().filter(|_| first.is_empty());
    let across = groups.and_then(|groups| {
        let nearest = usual.clone().find(|&index| !has_one_tile(index) && index != groups.index)?;
        (nearest != groups.rows).then_some([nearest, groups.rows])
    });
    let band = given.band.unwrap_or(if across.is_some() { BAND_ACROSS_GROUPS } else { 0 });
    let usual = usual.sorted_by_cached_key(|&index| (has_one_tile(index), std::cmp::Reverse(shared(index))));
    Ok((first.into_iter().chain(across.into_iter().flatten()).chain(usual).unique().collect(), band))
}

/// The steps of `steps` in the typical call, for a tile that lies the fraction `place` of the way along other indices.
fn steps_at(setting: &Setting, form: &TileKernel, steps: &Loop, place: f64) -> f64 {
    let extent = |index: IndexId| setting.typical(&form.indices[index].extent) as f64;
    let tiles = |index: IndexId| (extent(index) / f64::from(form.tile[index])).ceil();
    let (&[own], false) = (&steps.over[..], steps.within.is_always()) else {
        return steps.over.iter().map(|&it| tiles(it)).product();
    };
    let solve = |linear: &Linear| {
        let term = |&(index, factor): &(IndexId, i64)| {
            let tile = (place * tiles(index)).floor().min(tiles(index) - 1.0);
            factor as f64 * (tile + f64::from(factor > 0)).mul_add(form.tile[index].into(), -f64::from(factor > 0))
        };
        let rest = linear.terms.iter().filter(|(index, _)| *index != own).map(term).sum::<f64>()
            + setting.typical(&linear.fixed) as f64;
        match linear.factor(own) {
            0 => [0.0, if rest >= 0.0 { extent(own) } else { 0.0 }],
            factor @ 1.. => [(-rest / factor as f64).max(0.0), extent(own)],
            factor => [0.0, (rest / -factor as f64 + 1.0).min(extent(own))],
        }
    };
    let common = |parts: Vec<[f64; 2]>| {
        parts.into_iter().fold([0.0, extent(own)], |all: [f64; 2], it| [all[0].max(it[0]), all[1].min(it[1])])
    };
    // Stretches that lie apart are only counted, so they may as well lie end to end.
    let apart = |parts: Vec<[f64; 2]>| {
        [0.0, parts.iter().map(|[start, end]| (end - start).max(0.0)).sum::<f64>().min(extent(own))]
    };
    let [start, end] = steps.within.fold(&solve, &common, &apart).map(|bound| bound / f64::from(form.tile[own]));
    (end.ceil() - start.floor()).max(0.0)
}

/// The mean and the greatest number of steps that a tile takes of `steps` in the typical call.
pub fn typical_steps(setting: &Setting, form: &TileKernel, steps: &Loop) -> [f64; 2] {
    let samples = if steps.within.is_always() { 1 } else { SAMPLES };
    let places = (0..samples).map(|sample| (f64::from(sample) + 0.5) / f64::from(samples));
    let counts = places.map(|place| steps_at(setting, form, steps, place)).collect_vec();
    [counts.iter().sum::<f64>() / f64::from(samples), counts.into_iter().fold(0.0, f64::max)]
}

/// The share of the steps of `steps` that a mask leaves to be taken in the typical call.
pub fn share_of_steps(setting: &Setting, form: &TileKernel, steps: &Loop) -> f64 {
    let all = setting.typical(&tile_count(&form.indices, steps.over.iter().copied(), &form.tile));
    typical_steps(setting, form, steps)[0] / all.max(1) as f64
}

/// Whether the work of a tile grows or shrinks steadily along the first index of the order.
fn is_triangular(setting: &Setting, form: &TileKernel) -> bool {
    let is_triangular = |steps: &Loop| {
        let [first, middle, last] = [0.0, 0.5, 1.0].map(|place| steps_at(setting, form, steps, place));
        form.order.indices.first().is_some_and(|index| steps.within.indices().contains(index))
            && (last - first).abs() > 0.5 * middle
            && (first + last - 2.0 * middle).abs() < 0.5 * middle + 1.0
    };
    form.outer_loops().any(is_triangular)
}

/// Folds the order of `form` if it is triangular, and its tiles are enough to pair.
pub fn fold(setting: &Setting, form: &mut TileKernel) {
    let resident = i64::from(setting.units * form.threads.blocks_per_unit);
    form.order.folded =
        is_triangular(setting, form) && 2 * setting.typical(&form.order.items(&form.indices)) > 3 * resident;
}
