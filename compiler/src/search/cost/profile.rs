//! What a kernel asks of the device, counted from its plan.
//!
//! Instructions are those of 32 threads, and a turn is a cycle of a unit's shared memory and first cache.

use super::reuse::Reuse;
use super::{LINE, SECTOR, Traffic, edges, rate, run_bytes};
use crate::contraction::Contraction;
use crate::expression::IndexId;
use crate::layout::Dim::{self, Batch, K, M, N, Reg};
use crate::plan::gpu::Plan;
use crate::plan::gpu::resources::{MOST_UNROLLED_VECTORS, repeats_loaded_together};
use crate::plan::gpu::staging::DirectStore;
use crate::plan::gpu::tiling::Feed;
use crate::plan::gpu::walk::Split;
use crate::plan::nest::SIDE_DIMS;
use crate::schedule::Transport;
use crate::setting::{Setting, VECTOR_BYTES};
use crate::target::Speeds;
use itertools::Itertools;
use num_integer::gcd;

const LANES: f64 = 32.0;
/// The share of a scalar kernel's reads of shared memory that are not broadcasts.
const DISTINCT_READS: f64 = 0.4;
/// The elements that a unit widens to 64 bits in a cycle.
const CONVERSIONS: f64 = 16.0;
/// Units come in groups of about this many, whose requests for one line of the last cache are served together.
const UNITS_IN_A_GROUP: f64 = 17.0;

/// What multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Engine {
    Scalar,
    Fragments,
    Queue,
}

/// The pieces of global memory that some accesses touch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Touched {
    pub sectors: f64,
    pub lines: f64,
}

/// One step of one work-group.
#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    /// Cycles of the multipliers.
    pub math: f64,
    pub math_instructions: f64,
    /// The short sums that each thread waits for and promotes, and the additions that all of them take.
    pub promotions: f64,
    pub promotion_instructions: f64,
    /// Cycles for widening operands.
    pub conversions: f64,
    /// The slices that each wait for their reads.
    pub slices: f64,
    pub descriptor_turns: f64,
    pub read_turns: f64,
    pub read_instructions: f64,
    pub copy_turns: f64,
    pub async_copies: f64,
    pub register_copies: f64,
    /// The asynchronous copies of less than a whole vector.
    pub narrow_copies: f64,
    /// The vectors that each thread copies, as a share of those that it can without a loop.
    pub copy_load: f64,
    pub direct_turns: f64,
    pub direct_loads: f64,
    /// Instructions that compute or unpack the elements of direct loads.
    pub direct_instructions: f64,
    /// The copy engine's boxes, their rows, and how many rows' worth lie outside the tensor or cross into another line.
    pub engine_boxes: f64,
    pub engine_rows: f64,
    pub engine_fills: f64,
    pub engine_crossings: f64,
    /// The rows outside the tensor that the unluckiest unit has, for each of its tiles.
    pub engine_edges: f64,
    /// What reaches the unit, and the part of that which it asks for itself.
    pub received: Touched,
    pub requested: Touched,
    /// The part of that for which no other unit of its group asks at the same time.
    pub distinct: Touched,
}

/// One tile's epilogue.
#[derive(Clone, Debug, Default)]
pub(super) struct Epilogue {
    pub operations: f64,
    /// Instructions that join the sums of threads.
    pub joins: f64,
    pub direct_stores: f64,
    pub staged_stores: f64,
    pub staging_turns: f64,
    pub pieces: f64,
    /// The pieces for which several sub-groups meet.
    pub shared_pieces: f64,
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

/// The counts for one kernel and the launches around it.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(super) speeds: Speeds,
    pub(super) engine: Engine,
    /// The tiles for each unit, on average, counting each share of a split.
    pub(super) tiles: f64,
    pub(super) steps: f64,
    /// The work-groups that share a unit.
    pub(super) resident: f64,
    pub(super) waves: f64,
    pub(super) producer_waves: f64,
    /// The slots of the ring, if there is one.
    pub(super) stages: Option<f64>,
    pub(super) is_persistent: bool,
    pub(super) is_clustered: bool,
    pub(super) reads_ahead: bool,
    pub(super) prefetches_in_registers: bool,
    pub(super) step: Step,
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
    pub(crate) fn of(plan: &Plan) -> Profile {
        let (nest, tiling, walk, setting) = (&plan.nest, &plan.tiling, &plan.walk, &plan.nest.setting);
        let (items, steps) = (setting.typical(&walk.items(nest)) as f64, setting.typical(&plan.steps()) as f64);
        let units = setting.typical(&walk.usable_units()).max(1) as f64;
        let tiles = items * f64::from(walk.cluster_size()) / units;
        let streams = matches!(walk.split, Split::Stream { .. }).then_some(f64::from(walk.persistent));
        let moved = |helpers: &[Contraction]| helpers.iter().map(|helper| moved_bytes(setting, helper)).sum();
        let traffic = Traffic::of(nest);
        let counter = Counter { plan, reuse: Reuse::of(plan, &traffic), traffic, tiles };
        let ((read, written), [shared, shared_apart]) = (counter.flows(), counter.shared());
        Profile {
            speeds: setting.target.speeds,
            engine: match tiling.atom {
                None => Engine::Scalar,
                Some(atom) if atom.reads_shared => Engine::Queue,
                Some(_) => Engine::Fragments,
            },
            tiles: streams.unwrap_or(tiles),
            steps: streams.map_or(steps, |streams| tiles * steps / streams),
            resident: plan.resources.blocks_per_unit.into(),
            waves: tiling.consumers().div_ceil(setting.target.wave).into(),
            producer_waves: (plan.producers / setting.target.wave).into(),
            stages: (plan.stage_bytes() > 0).then_some(plan.stages.into()),
            is_persistent: walk.persistent > 0,
            is_clustered: walk.cluster.is_some(),
            prefetches_in_registers: plan.prefetches_in_registers(),
            reads_ahead: plan.resources.reads_ahead,
            step: counter.step(),
            epilogue: counter.epilogue(),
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

/// The bytes of all the tensors of `contraction`.
pub fn moved_bytes(setting: &Setting, contraction: &Contraction) -> f64 {
    let body = contraction.reduction.iter().flat_map(|reduction| reduction.body.reads());
    let accesses = body.chain(contraction.epilogue.reads()).chain([&contraction.result]);
    accesses.map(|access| setting.bytes(&access.tensor)).sum()
}

struct Counter<'a> {
    plan: &'a Plan,
    traffic: Traffic<'a>,
    reuse: Reuse,
    /// The tiles for each unit.
    tiles: f64,
}

impl Counter<'_> {
    /// The contiguous bytes, in a box of `sides`, of a side's lead or, after the sides, of the result.
    fn run(&self, tensor: usize, sides: impl Fn(IndexId) -> u32) -> f64 {
        let (access, order, _) = &self.traffic.tensors[tensor];
        run_bytes(&self.plan.nest, access, order, sides)
    }

    fn tile_run(&self, tensor: usize) -> f64 {
        self.run(tensor, |index| self.plan.tiling.tile[index])
    }

    /// What `bytes` of a tensor touch in runs of `run`, which start wherever its strides and the tile put them.
    fn touched(&self, tensor: usize, bytes: f64, run: f64) -> Touched {
        let (nest, (access, order, _)) = (&self.plan.nest, &self.traffic.tensors[tensor]);
        let (element, whole) = (u64::from(access.tensor.element.bytes()), self.tile_run(tensor) as u64);
        let strides = order.iter().filter_map(|&index| {
            let (step, tile) =
                (nest.setting.step(access, index)?.saturating_mul(element), self.plan.tiling.tile[index]);
            if step >= whole { Some(step) } else { (nest.extent(index) > tile.into()).then(|| step * u64::from(tile)) }
        });
        let alignment = strides.fold(LINE as u64, gcd) as f64;
        let pieces = |size: f64| {
            let grain = alignment.min(size);
            bytes / run * (((run / grain).ceil() - 1.0) * grain / size + 1.0)
        };
        Touched { sectors: pieces(SECTOR), lines: pieces(LINE) }
    }

    /// The share of the tiles' positions in `dims` that lie inside the problem.
    fn used(&self, dims: [Dim; 3]) -> f64 {
        let (nest, tile) = (&self.plan.nest, &self.plan.tiling.tile);
        let used =
            |index| nest.extent(index) as f64 / nest.extent(index).next_multiple_of(u64::from(tile[index])) as f64;
        dims.into_iter().flat_map(|dim| nest.product.group(dim)).map(used).product()
    }

    /// The bytes that come from memory for several units: all of them, and those whose units are not neighbours.
    fn shared(&self) -> [f64; 2] {
        let (nest, walk) = (&self.plan.nest, &self.plan.walk);
        let walked = walk.order.iter().filter(|&&index| nest.extent(index) > walk.reach[index].into());
        let mut shared = [0.0; 2];
        for (side, times) in self.reuse.reads.iter().enumerate() {
            let (access, _, bytes) = &self.traffic.tensors[side];
            let Some(place) = walked.clone().position(|&index| nest.setting.step(access, index).is_none()) else {
                continue;
            };
            shared[0] += bytes * times;
            shared[1] += bytes * times * f64::from(place > 0);
        }
        shared
    }

    /// The share of a group's requests for `side` that differ, if work-groups are placed at random.
    fn distinct_share(&self, side: usize) -> f64 {
        let (nest, (access, ..)) = (&self.plan.nest, &self.traffic.tensors[side]);
        let moving = nest.free().filter(|&index| nest.setting.step(access, index).is_some());
        let along = |index: IndexId| f64::from(self.reuse.together[index]) / f64::from(self.plan.tiling.tile[index]);
        let tiles = moving.map(along).product::<f64>().max(1.0) * f64::from(self.plan.walk.split.ways());
        tiles * (1.0 - (1.0 - tiles.recip()).powf(UNITS_IN_A_GROUP)) / UNITS_IN_A_GROUP
    }

    /// The lines that a sub-group touches when each of its threads loads its first element of `side`.
    fn lines_of_a_load(&self, side: usize) -> f64 {
        let (nest, tiling, (access, order, _)) = (&self.plan.nest, &self.plan.tiling, &self.traffic.tensors[side]);
        let (layout, element) = (tiling.operand_layout(side), f64::from(access.tensor.element.bytes()));
        let steps: Vec<_> =
            order.iter().filter_map(|&index| Some((index, nest.setting.step(access, index)?))).collect();
        let line = |thread| {
            let at = tiling.coordinates(&layout, thread, 0);
            (steps.iter().map(|&(index, step)| f64::from(at[index]) * step as f64).sum::<f64>() * element / LINE) as u64
        };
        (0..tiling.consumers().min(LANES as u32)).map(line).unique().count() as f64
    }

    fn flows(&self) -> (Flow, Flow) {
        let (nest, reuse) = (&self.plan.nest, &self.reuse);
        let flow = |tensor: usize, times: f64| {
            let bytes = self.traffic.tensors[tensor].2 * times;
            let joint_runs = bytes / self.run(tensor, |index| reuse.together[index]);
            Flow { bytes, runs: bytes / self.tile_run(tensor), joint_runs }
        };
        let others = nest.product.epilogue.reads().into_iter().map(|access| nest.setting.bytes(&access.tensor));
        let mut read = Flow { bytes: others.sum(), ..Flow::default() };
        for side in reuse.reads.iter().enumerate().map(|(side, &times)| flow(side, times)) {
            read.bytes += side.bytes;
            read.runs += side.runs;
            read.joint_runs += side.joint_runs;
        }
        (read, flow(reuse.reads.len(), 1.0))
    }

    fn step(&self) -> Step {
        let (nest, tiling) = (&self.plan.nest, &self.plan.tiling);
        let (wave, threads) = (nest.setting.target.wave, tiling.consumers());
        let idle = f64::from(threads.next_multiple_of(wave)) / f64::from(threads);
        let terms = [M, N, K, Batch].map(|dim| f64::from(tiling.size(dim))).iter().product::<f64>() * idle;
        let math = terms / rate(nest, tiling.atom);
        let sum = tiling.accumulator(nest);
        let math_instructions = tiling.atom.map_or(math * super::SCHEDULERS, |atom| {
            let issues = terms / f64::from(atom.shape.iter().product::<u32>()) * f64::from(atom.threads) / LANES;
            issues * f64::from(sum.parts().pow(2))
        });
        let mut step = Step { math, math_instructions, slices: tiling.repeats[K].into(), ..Step::default() };
        if let Some(count) = self.plan.promoted_after() {
            let together = if tiling.feeds[0] == Feed::Descriptor { count } else { repeats_loaded_together(self.plan) };
            let sums = f64::from(tiling.repeats[K].div_ceil(together.min(count)));
            step.promotions = sums * f64::from(tiling.repeats[M] * tiling.repeats[N] * tiling.repeats[Batch]);
            step.promotion_instructions = sums * f64::from(tiling.accumulator_layout().size(Reg) * threads) / LANES;
        }
        for side in 0..self.plan.operands.len() {
            let touched = self.count_fetch(side, &mut step);
            self.count_reads(side, terms, touched, &mut step);
        }
        step
    }

    /// Counts the way of `side` from global memory.
    fn count_fetch(&self, side: usize, step: &mut Step) -> Touched {
        let (plan, operand) = (self.plan, &self.plan.operands[side]);
        let bytes = self.traffic.step_bytes(&plan.tiling.tile, side);
        let engine = operand.tensor_copy.as_ref();
        let run = engine.map_or(self.tile_run(side), |copy| copy.spec.swizzle.into());
        let used = engine.map_or_else(|| self.used([SIDE_DIMS[side], K, Batch]), |copy| edges::loaded(plan, copy));
        let touched = self.touched(side, bytes * used, run);
        let peers = f64::from(engine.and_then(|copy| copy.slice).map_or(1, |_| plan.walk.cluster_size()));
        // Requests on behalf of a cluster are not served together with others, so pairs can cost more than they save.
        let distinct = if peers > 1.0 { peers.recip() } else { self.distinct_share(side) };
        let shares = [(&mut step.received, 1.0), (&mut step.requested, peers.recip()), (&mut step.distinct, distinct)];
        for (sum, share) in shares {
            sum.sectors += touched.sectors * share;
            sum.lines += touched.lines * share;
        }
        if let Some(copy) = engine {
            let rows = bytes / run / peers;
            step.engine_boxes += copy.boxes.len() as f64;
            step.engine_rows += rows;
            step.engine_fills += rows * (1.0 - used);
            step.engine_edges += rows * edges::empty_rows(plan, side, copy) / self.tiles.ceil().max(1.0);
            step.engine_crossings += (touched.lines / peers - rows * used).max(0.0);
        }
        let vectors = bytes / f64::from(operand.run * plan.nest.lead(side).tensor.element.bytes());
        let (copies, copiers) =
            (vectors / LANES, if plan.producers > 0 { plan.producers } else { plan.tiling.consumers() });
        match operand.transport {
            Transport::Direct | Transport::Tma => return touched,
            Transport::Async if vectors * f64::from(VECTOR_BYTES) > bytes => step.narrow_copies += copies,
            Transport::Async => step.async_copies += copies,
            Transport::Registers => {
                step.register_copies += copies;
                step.copy_turns += bytes / LINE;
            }
        }
        step.copy_turns += copies.max(touched.lines);
        step.copy_load += vectors / f64::from(copiers * MOST_UNROLLED_VECTORS);
        touched
    }

    /// Counts the way of `side` to the instruction.
    fn count_reads(&self, side: usize, terms: f64, touched: Touched, step: &mut Step) {
        let (nest, tiling, operand) = (&self.plan.nest, &self.plan.tiling, &self.plan.operands[side]);
        let (element, threads) = (nest.lead(side).tensor.element, f64::from(tiling.consumers()));
        let elements = threads * f64::from(tiling.operand_layout(side).size(Reg));
        let bytes = elements * f64::from(element.bytes());
        if let Some(atom) = tiling.atom.filter(|atom| atom.reads_shared) {
            step.descriptor_turns += terms / f64::from(atom.shape[1 - side]) * f64::from(atom.a.element.bytes()) / LINE;
            return;
        }
        if tiling.atom.is_some_and(|atom| atom.a.element.bytes() > element.real().bytes()) {
            step.conversions += bytes / f64::from(element.real().bytes()) / CONVERSIONS;
        }
        if operand.transport == Transport::Direct {
            let loads = elements / f64::from(operand.run) / LANES;
            step.direct_loads += loads;
            step.direct_turns += touched.lines.max(loads * self.lines_of_a_load(side));
            step.direct_instructions += elements / LANES * nest.product.sides[side].value.nodes().len() as f64;
            return;
        }
        let width = if tiling.feeds[side] == Feed::Loads { operand.fragment_bytes } else { VECTOR_BYTES };
        let reads = bytes / f64::from(width) / LANES;
        let distinct = bytes * if tiling.atom.is_some() { 1.0 } else { DISTINCT_READS };
        step.read_instructions += reads;
        step.read_turns += (distinct / LINE).max(reads) * f64::from(operand.conflicts);
    }

    fn epilogue(&self) -> Epilogue {
        let (nest, tiling, result) = (&self.plan.nest, &self.plan.tiling, self.plan.operands.len());
        let results: f64 = [M, N, Batch].map(|dim| f64::from(tiling.size(dim))).iter().product();
        let (element, sharers) = (f64::from(nest.result.tensor.element.bytes()), f64::from(tiling.issuers[K]));
        let (held, used) = (results * element, self.used([M, N, Batch]));
        let counted = Epilogue {
            operations: results / LANES * (1.0 + nest.product.epilogue.nodes().len() as f64),
            joins: results / LANES * sharers * sharers.log2(),
            bytes: held * used,
            ..Epilogue::default()
        };
        let Some(staging) = &self.plan.staging else {
            let store = DirectStore::of(nest, tiling);
            let stores = held / store.bytes;
            let touched = Touched { sectors: stores * store.sectors * used, lines: stores * store.lines * used };
            return Epilogue {
                direct_stores: stores * f64::from(nest.setting.target.wave) / LANES,
                touched,
                ..counted
            };
        };
        let side = |index| staging.sides.iter().find(|side| side.0 == index).map_or(1, |side| side.1);
        let by_threads = f64::from(staging.tensor_copy.is_none());
        Epilogue {
            staged_stores: by_threads * results / f64::from(staging.run) / LANES,
            staging_turns: (1.0 + by_threads) * held / LINE,
            pieces: staging.pieces.into(),
            shared_pieces: f64::from(staging.team > tiling.issuer_threads()) * f64::from(staging.pieces),
            touched: self.touched(result, held * used, self.run(result, side)),
            ..counted
        }
    }
}
