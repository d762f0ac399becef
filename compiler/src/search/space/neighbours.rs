//! The schedules that are one step from a plan's, for a search that climbs from the best that it has.

use super::boxes::extents;
use crate::layout::Dim::{K, M, N};
use crate::plan::decode;
use crate::plan::gpu::Plan;
use crate::plan::gpu::registers::ROLE_GRAIN;
use crate::schedule::{Instruction, Named, Schedule, SplitK, StorePath, Transport};
use itertools::{Itertools, iproduct};

/// Variations of the schedule of `plan`, legal or not. What a change makes obsolete is left for the planner to choose.
pub fn neighbours(plan: &Plan) -> Vec<Schedule> {
    let kinds = [tiles, waves, pipelines, splits, walks];
    kinds.into_iter().flat_map(|kind| kind(plan)).filter(|schedule| *schedule != plan.schedule).unique().collect()
}

/// `list` with one number doubled or halved, and with one doubled and another halved. `may_double` takes a place.
fn rescaled(list: &Named<u32>, may_double: impl Fn(&usize) -> bool) -> Vec<Named<u32>> {
    let places = || (0..list.len()).map(Some).chain([None]);
    let doubles = |place: &Option<usize>| place.as_ref().is_none_or(&may_double);
    let halves = |place: &Option<usize>| place.is_none_or(|place| list[place].1.is_multiple_of(2));
    let rescale = |(doubled, halved): (Option<usize>, Option<usize>)| {
        let mut list = list.clone();
        doubled.inspect(|&place| list[place].1 *= 2);
        halved.inspect(|&place| list[place].1 /= 2);
        list
    };
    iproduct!(places().filter(doubles), places().filter(halves))
        .filter(|(doubled, halved)| doubled != halved)
        .map(rescale)
        .collect()
}

fn tiles(plan: &Plan) -> Vec<Schedule> {
    let (nest, base) = (&plan.nest, &plan.schedule);
    let mut tiles = Vec::new();
    let useful = |index: usize| match nest.extent(index) {
        1 => vec![1],
        extent => extents(extent, 2 * base.tile[index].1, 8, 1)
            .into_iter()
            .filter(|&it| decode::suits(nest, index, it))
            .collect(),
    };
    let useful = (0..base.tile.len()).map(useful).collect_vec();
    for (index, useful) in useful.iter().enumerate() {
        let place = useful.partition_point(|&extent| extent < base.tile[index].1);
        for &extent in useful.iter().skip(place.saturating_sub(2)).take(5) {
            let mut tile = base.tile.clone();
            tile[index].1 = extent;
            tiles.push(tile);
        }
    }
    let is_useful = |tile: &Named<u32>| {
        (0..tile.len()).all(|index| tile[index] == base.tile[index] || useful[index].contains(&tile[index].1))
    };
    tiles.extend(
        rescaled(&base.tile, |&index| useful[index].contains(&(2 * base.tile[index].1))).into_iter().filter(is_useful),
    );
    let instruction = base.instruction.map(|instruction| Instruction { shape: None, ..instruction });
    let open = Schedule { instruction, threads: vec![], waves: vec![], ..base.clone() };
    // A ring that producers fill is as deep as fits, and that follows from the tile.
    let stages = base.stages.filter(|_| plan.producers == 0);
    tiles.into_iter().map(|tile| Schedule { tile, stages, ..open.clone() }).collect()
}

fn waves(plan: &Plan) -> Vec<Schedule> {
    let (base, tiling) = (&plan.schedule, plan.tiling());
    let Some(atom) = tiling.atom else {
        let (nest, wave) = (&plan.nest, plan.nest.setting.target.wave);
        // Only whole sub-groups join their sums by shuffles.
        let joins_well = |(name, count): &(String, u32)| {
            *count <= wave
                || count.is_multiple_of(wave)
                || nest.product().group(K).all(|index| nest.name(index) != name)
        };
        let grids = rescaled(&base.threads, |_| true).into_iter().filter(|threads| threads.iter().all(joins_well));
        return grids.map(|threads| Schedule { threads, ..base.clone() }).collect();
    };
    let shaped = |shape| Some(Instruction { family: atom.family, shape });
    let mut waves = base.waves.clone();
    let sharers = tiling.orders[K].first().filter(|_| tiling.atoms[K] == 1 && !atom.has_shared_operand());
    waves.extend(sharers.map(|&index| (plan.nest.name(index).to_owned(), 1)));
    let grids = rescaled(&waves, |_| true).into_iter().map(|waves| Schedule {
        waves,
        instruction: shaped(None),
        ..base.clone()
    });
    let [m, n, k] = atom.shape;
    let depths = [k / 2, k * 2].map(|k| Schedule { instruction: shaped(Some([m, n, k])), ..base.clone() });
    grids.chain(depths).collect()
}

fn pipelines(plan: &Plan) -> Vec<Schedule> {
    let base = &plan.schedule;
    let mut schedules = Vec::new();
    let depths = [plan.stages - 1, plan.stages + 1, plan.stages / 2, plan.stages * 2];
    schedules.extend(depths.map(|stages| Schedule { stages: Some(stages), ..base.clone() }));
    // More than two that decode measure slower than their estimates, unless their tiles are uneven.
    let most = if base.decode.is_empty() || !plan.nest.setting.ragged.is_empty() { 4 } else { 2 };
    let loaders = [(0, 0..1), (ROLE_GRAIN, 0..most + 1), (2 * ROLE_GRAIN, 1..2)];
    for (producers, persistent) in loaders.into_iter().flat_map(|(count, each)| each.map(move |each| (count, each))) {
        let (producers, persistent) = (Some(producers), Some(persistent));
        schedules.push(Schedule { producers, persistent, stages: None, load: vec![], ..base.clone() });
    }
    let load = base.load.iter().map(|(name, _)| (name.clone(), Transport::Tma)).collect();
    let by_tma = Schedule { producers: Some(ROLE_GRAIN), persistent: Some(1), stages: None, load, ..base.clone() };
    schedules.extend((plan.nest.setting.target.features.tma && !plan.uses(Transport::Tma)).then_some(by_tma));
    let paths = [StorePath::Direct, StorePath::Staged, StorePath::Tma];
    schedules.extend(paths.map(|path| Schedule { store: Some(path), ..base.clone() }));
    for (side, transport) in iproduct!(0..base.load.len(), [Transport::Async, Transport::Registers, Transport::Direct])
    {
        let mut schedule = base.clone();
        schedule.load[side].1 = transport;
        schedules.extend((base.load[side].1 != Transport::Tma).then_some(schedule));
    }
    schedules
}

fn splits(plan: &Plan) -> Vec<Schedule> {
    let base = &plan.schedule;
    let how = base.split_k.unwrap_or(SplitK { ways: 1, ..SplitK::default() });
    let ways = [how.ways / 2, how.ways - 1, how.ways + 1, how.ways * 2].map(|ways| SplitK { ways, ..how });
    let orders = [SplitK { interleaved: !how.interleaved, ..how }, SplitK { adjacent: !how.adjacent, ..how }];
    let split = |how: SplitK| Schedule { split_k: (how.ways > 1).then_some(how), ..base.clone() };
    ways.into_iter().chain(orders).map(split).collect()
}

fn walks(plan: &Plan) -> Vec<Schedule> {
    let (nest, base, order) = (&plan.nest, &plan.schedule, &plan.order);
    let count = |index: usize| nest.extent(index).div_ceil(order.cluster_tile[index].into());
    let walked = order.indices.iter().take_while(|&&index| count(index) > 1).count();
    let mut schedules = vec![Schedule { cluster: vec![], ..base.clone() }];
    let sharers = order.indices[..walked].iter().filter(|&&index| [M, N].contains(&nest.product().groups[index]));
    for &index in sharers {
        // Beyond pairs and fours, a cluster pays where it covers a short side, so that the long operand is loaded once.
        let tiles = nest.extent(index).div_ceil(plan.tiling().tile[index].into());
        let clustered = |size| Schedule { cluster: vec![(nest.name(index).to_owned(), size as u32)], ..base.clone() };
        schedules.extend([2, 4].into_iter().chain((tiles == 3).then_some(tiles)).map(clustered));
    }
    for place in 1..walked {
        let mut schedule = base.clone();
        schedule.order[..=place].rotate_right(1);
        schedules.push(schedule);
    }
    let bands = [4, 8, 16].into_iter().filter(|&band| walked > 1 && count(order.indices[0]) > band.into());
    schedules.extend(bands.map(Some).chain([None]).map(|band| Schedule { band, ..base.clone() }));
    schedules
}
