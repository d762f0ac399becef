//! What a kernel asks of the device, counted from its plan.
//!
//! Instructions are those of 32 threads, and a wavefront is one cycle of a unit's shared memory and first cache.

use super::reuse::Reuse;
use super::step::Step;
use super::traffic::{Footprint, Touched, moved_bytes};
use super::{LANES, LINE, Traffic};
use crate::contraction::Contraction;
use crate::expression::{IndexId, Tensor, Value};
use crate::layout::Dim::{Batch, K, M, N};
use crate::plan::gpu::Plan;
use crate::plan::gpu::staging::{DirectStore, addend};
use crate::plan::nest::Loop;
use crate::target::Speeds;
use crate::tile::{Pipeline, Split};
use itertools::Itertools;

/// The most rows or columns of a thin product.
const THIN: f64 = 16.0;

/// What multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Multiplier {
    Scalar,
    Fragments,
    /// An instruction that runs on beside its threads.
    Async,
}

/// The registers that each thread's share of an epilogue's rows and columns may take before they cost time.
const FREE_VECTOR_WORDS: u32 = 136;

/// One tile's epilogue, with all its stores.
#[derive(Clone, Debug, Default)]
pub(super) struct Epilogue {
    pub operations: f64,
    /// Instructions that join the sums of threads.
    pub joins: f64,
    /// Those that load tensors as large as the result.
    pub loads: f64,
    pub direct_stores: f64,
    pub staged_stores: f64,
    pub staging_wavefronts: f64,
    pub subtiles: f64,
    /// The pieces for which several sub-groups meet.
    pub shared_subtiles: f64,
    pub bytes: f64,
    pub touched: Touched,
}

/// Traffic with memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flow {
    pub bytes: f64,
    /// The contiguous runs that tiles take, and those that the tiles which run together take.
    pub runs: f64,
    pub joint_runs: f64,
}

/// One loop of a tile.
#[derive(Clone, Debug)]
pub(super) struct LoopProfile {
    pub steps: f64,
    pub step: Step,
    /// The slots of the ring, if it uses that.
    pub stages: Option<f64>,
    pub pipeline: Pipeline,
}

/// The counts for one kernel and the launches around it.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(super) speeds: Speeds,
    pub(super) multiplier: Multiplier,
    /// The tiles for each unit, on average, counting each share of a split.
    pub(super) tiles: f64,
    /// The work-groups that share a unit.
    pub(super) resident: f64,
    pub(super) waves: f64,
    pub(super) producer_waves: f64,
    pub(super) is_persistent: bool,
    pub(super) is_clustered: bool,
    /// Whether it has few rows or few columns.
    pub(super) is_thin: bool,
    pub(super) loops: Vec<LoopProfile>,
    pub(super) epilogue: Epilogue,
    pub(super) read: Flow,
    pub(super) written: Flow,
    /// The bytes read that several units ask for, and those of them whose units are not neighbours.
    pub(super) shared: f64,
    pub(super) shared_apart: f64,
    /// The other launches, and the bytes that those before and those after this one move.
    pub(super) passes: f64,
    pub(super) before: f64,
    pub(super) after: f64,
}

impl Profile {
    pub(super) fn of(plan: &Plan, traffic: &Traffic, reuse: &Reuse) -> Profile {
        let (nest, tiling, order, setting) = (&plan.nest, plan.tiling(), &plan.order, &plan.nest.setting);
        let (items, units) =
            (setting.typical(&order.items(&nest.indices)) as f64, setting.typical(&order.usable_units()).max(1) as f64);
        let items = items * setting.raggedness(&nest.indices, nest.free(), &order.cluster_tile);
        let tiles = items * f64::from(order.cluster_size()) / units;
        let streams = matches!(order.split, Split::Stream { .. }).then_some(f64::from(order.persistent));
        let moved = |helpers: &[Contraction]| helpers.iter().map(|helper| moved_bytes(setting, helper)).sum();
        let loops = plan.loops().zip(&traffic.operands).map(|(each, sources)| {
            let reduced = each.source.product().group(K);
            let steps =
                setting.typical(&each.steps()) as f64 * setting.raggedness(&nest.indices, reduced, &tiling.tile);
            LoopProfile {
                steps: streams.map_or(steps, |streams| tiles * steps / streams),
                step: Step::of(plan, each, sources, reuse, tiles),
                stages: each.has_ring().then_some(plan.stages.into()),
                pipeline: each.plan.pipeline,
            }
        });
        let ((read, written), [shared, shared_apart]) = (flows(plan, traffic, reuse), shared(plan, traffic, reuse));
        Profile {
            speeds: setting.target.speeds,
            multiplier: match tiling.atom {
                None => Multiplier::Scalar,
                Some(atom) if atom.is_async() => Multiplier::Async,
                Some(_) => Multiplier::Fragments,
            },
            tiles: streams.unwrap_or(tiles),
            resident: resident(plan).into(),
            waves: tiling.consumers().div_ceil(setting.target.wave).into(),
            producer_waves: (plan.producers / setting.target.wave).into(),
            is_persistent: order.persistent > 0,
            is_clustered: order.cluster.is_some(),
            is_thin: nest.volume(M).min(nest.volume(N)) <= THIN,
            loops: loops.collect(),
            epilogue: epilogue(plan, traffic),
            read,
            written,
            shared,
            shared_apart,
            passes: (plan.helpers.before.len() + plan.helpers.after.len()) as f64,
            before: moved(&plan.helpers.before),
            after: moved(&plan.helpers.after),
        }
    }
}

/// The work-groups that share a unit. Those of ragged rows are small, so more fit than the plan asks for.
fn resident(plan: &Plan) -> u32 {
    const MOST_RESIDENT: u32 = 32;
    let (setting, resources) = (&plan.nest.setting, &plan.resources);
    if !setting.ragged.has_uneven_tiles() || plan.order.persistent > 0 || plan.loops().any(|each| each.has_ring()) {
        return resources.blocks_per_unit;
    }
    let (target, threads) = (setting.target, resources.threads.next_multiple_of(setting.target.wave));
    let most = MOST_RESIDENT.min(target.limits.threads_per_unit / threads);
    let fits = |&blocks: &u32| target.launch_registers(threads, blocks) >= resources.registers;
    (1..=most).rev().find(fits).unwrap_or(1).max(resources.blocks_per_unit)
}

/// The bytes that come from memory for several units: all of them, and those whose units are not neighbours.
fn shared(plan: &Plan, traffic: &Traffic, reuse: &Reuse) -> [f64; 2] {
    let (nest, order) = (&plan.nest, &plan.order);
    let walked = order.indices.iter().filter(|&&index| nest.extent(index) > order.cluster_tile[index].into());
    let mut shared = [0.0; 2];
    for (source, times) in traffic.tensors().zip(&reuse.reads) {
        let Some(place) = walked.clone().position(|&index| nest.setting.step(source.access, index).is_none()) else {
            continue;
        };
        shared[0] += source.bytes * times;
        shared[1] += source.bytes * times * f64::from(place > 0);
    }
    shared
}

/// What is read, and what is written.
fn flows(plan: &Plan, traffic: &Traffic, reuse: &Reuse) -> (Flow, Flow) {
    let add = |flow: Flow, (tensor, times): (&Footprint, &f64)| {
        let bytes = tensor.bytes * times;
        let runs = flow.runs + bytes / tensor.run(|index| plan.tiling().tile[index]);
        Flow {
            bytes: flow.bytes + bytes,
            runs,
            joint_runs: flow.joint_runs + bytes / tensor.run(|index| reuse.together[index]),
        }
    };
    // Each tensor comes from memory for its first reader, and from a cache for the rest.
    let nest = &plan.nest;
    let operands = nest.loops.iter().flat_map(Loop::reductions).flat_map(|product| &product.operands);
    let values = operands.map(|operand| &operand.value).chain(nest.stores.iter().map(|store| &store.value));
    let is_counted = |tensor: &Tensor| traffic.tensors().any(|source| source.access.tensor.storage == tensor.storage);
    let others = values.flat_map(Value::reads).map(|access| &access.tensor).unique_by(|tensor| tensor.storage);
    let bytes = others.filter(|tensor| !is_counted(tensor)).map(|tensor| nest.setting.bytes(tensor)).sum();
    let sources = traffic.tensors().zip(&reuse.reads).unique_by(|(source, _)| source.access);
    (
        sources.fold(Flow { bytes, ..Flow::default() }, add),
        traffic.results.iter().zip([1.0].iter().cycle()).fold(Flow::default(), add),
    )
}

fn epilogue(plan: &Plan, traffic: &Traffic) -> Epilogue {
    let (nest, tiling) = (&plan.nest, plan.tiling());
    let (results, sharers) =
        ([M, N, Batch].map(|dim| f64::from(tiling.size(dim))).iter().product::<f64>(), f64::from(tiling.atoms[K]));
    let mut all = Epilogue {
        joins: results / LANES * sharers * sharers.log2() * nest.accumulators().count() as f64,
        ..Epilogue::default()
    };
    // A norm passes through shared memory to the threads that need it, as a subtile of results would.
    all.shared_subtiles = nest.loops.iter().map(|each| each.norms.len() as f64).sum();
    for ((store, staging), result) in nest.stores.iter().zip(&plan.stagings).zip(&traffic.results) {
        all.operations += results / LANES * (1.0 + store.value.nodes().len() as f64);
        let value = addend(nest, store, staging.as_ref()).unwrap_or(&store.value);
        for read in value.reads().into_iter().unique().filter(|read| nest.free().all(|index| read.uses(index))) {
            let one = DirectStore::of(nest, tiling, read).bytes;
            all.loads += results * f64::from(read.tensor.element.bytes()) / one;
        }
        // A few vectors, such as a bias and a scale, cost next to nothing. More of them no longer fit in registers.
        let (layout, mut words) = (tiling.accumulator_layout(), 0);
        for read in store.value.reads().into_iter().unique().filter(|read| !nest.free().all(|index| read.uses(index))) {
            let unused = layout
                .dims()
                .into_iter()
                .filter(|&dim| !layout.indices_along(&[dim]).into_iter().any(|it| read.uses(it)));
            words += layout.reduced(&unused.collect_vec(), None).registers() * read.tensor.element.bytes().div_ceil(4);
        }
        all.loads += f64::from(words.saturating_sub(FREE_VECTOR_WORDS)) * f64::from(tiling.atom_threads()) / LANES;
        if nest.free().any(|index| !store.to.uses(index) && tiling.tile[index] > 1) {
            continue;
        }
        let (held, used) = (results * f64::from(store.to.tensor.element.bytes()), result.used(&tiling.tile));
        let touched = if let Some(staging) = staging {
            let extent = |index: IndexId| staging.copy.extents.iter().find(|own| own.0 == index).map_or(1, |own| own.1);
            let by_threads = f64::from(staging.tma.is_none());
            all.staged_stores += by_threads * results / f64::from(staging.copy.vector) / LANES;
            all.staging_wavefronts += (1.0 + by_threads) * held / LINE;
            all.subtiles += f64::from(staging.subtiles);
            all.shared_subtiles += f64::from(staging.threads > tiling.atom_threads()) * f64::from(staging.subtiles);
            result.touched(&tiling.tile, held * used, result.run(extent))
        } else {
            let one = DirectStore::of(nest, tiling, &store.to);
            let stores = held / one.bytes;
            all.direct_stores += stores * f64::from(nest.setting.target.wave) / LANES;
            Touched { sectors: stores * one.sectors * used, lines: stores * one.lines * used }
        };
        all.bytes += held * used;
        all.touched.add(touched, 1.0);
    }
    all
}
