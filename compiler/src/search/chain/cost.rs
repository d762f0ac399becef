//! Estimates the time of a chain's kernel from its tile form.
//!
//! Each list of statements keeps the pipes of a unit busy for some cycles, and takes one work-group some cycles from
//! start to end. The work-groups that share a unit hide each other's waits, so the greatest of those decides.

use crate::expression::{Access, BinaryOp, IndexId, UnaryOp, Value};
use crate::layout::Dim::{Reg, Thread};
use crate::plan::chain::ChainPlan;
use crate::plan::chain::order::{share_of_steps, typical_steps};
use crate::search::cost::{LINE, SCHEDULERS, SECTOR, blend};
use crate::setting::Setting;
use crate::target::TRANSPOSED_BYTES;
use crate::tile::{
    Load, Loop, Mma, MmaOperand, MoveWith, Pipeline, RegisterLayout, RingId, Split, StorePath, TileId, TileKernel,
    TileStmt, Transfer,
};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;

/// Cycles, as an H100 has them: for a launch, for a load from memory and from the last cache, for threads to meet, and
/// for an asynchronous product to start and to drain.
const LAUNCH: f64 = 3500.0;
const MEMORY_LATENCY: f64 = 1100.0;
const CACHE_LATENCY: f64 = 350.0;
const BARRIER: f64 = 40.0;
const DRAIN: f64 = 120.0;
/// The instructions with which a thread takes a step, and finds its tile.
const STEP_INSTRUCTIONS: f64 = 12.0;
const TILE_INSTRUCTIONS: f64 = 60.0;
/// The bytes a cycle between a unit and the last cache.
const PORT: f64 = 36.0;
/// The exponentials and reciprocals a cycle in one unit.
const SPECIAL_RATE: f64 = 16.0;
/// How much longer a sub-group takes over its instructions when no other fills its gaps.
const ALONE: f64 = 1.5;
/// The share of memory's speed that a kernel gets.
const MEMORY_EFFICIENCY: f64 = 0.92;
/// The sub-groups of a unit whose loads keep memory busy, and the share of its speed that a lone one loses.
const BUSY_WAVES: f64 = 16.0;
const LOST_TO_PAUSES: f64 = 0.2;
/// A product that reads shared memory in place takes at least this many times as long as those reads.
const READS_IN_PLACE: f64 = 1.6;
/// The cycles of products that a cycle of other instructions costs, since a busy card is limited by its power.
const POWER: f64 = 0.1;
/// How much longer a loop takes that could run in turns, if it has too few registers for that.
const WITHOUT_TURNS: f64 = 1.07;
/// How well the pipes overlap.
const OVERLAP: f64 = 5.0;

/// The cycles for which one work-group keeps each pipe busy, and those that it waits.
#[derive(Clone, Copy, Default)]
struct Work {
    matrix: f64,
    issue: f64,
    special: f64,
    /// Shared memory and the first cache.
    near: f64,
    port: f64,
    waits: f64,
    /// The cycles of the loops inside, which are already blended.
    inner: f64,
}

struct Model<'a> {
    setting: &'a Setting,
    form: &'a TileKernel,
    /// The work-groups that run on a unit at once.
    together: f64,
}

/// The estimated time of `plan` and of the launch that joins its parts.
pub fn seconds(plan: &ChainPlan) -> f64 {
    let (setting, form) = (&plan.graph().setting, &plan.form);
    let (speeds, units) = (setting.target.speeds, f64::from(setting.units));
    let items = (setting.typical(&form.order.items(&form.indices)) as f64).max(1.0);
    let together = f64::from(form.threads.blocks_per_unit).min((items / units).ceil());
    let model = Model { setting, form, together };
    let tile = model.cycles(&form.body, 1.0, None) * if form.order.folded { 2.0 } else { 1.0 };
    // Work-groups that are not persistent start as others end, so the last of them are spread over the units.
    let rounds = match form.order.persistent {
        0 => ((items / units).ceil() / together).max(1.0),
        _ => (items / units / together).ceil(),
    };
    let uneven = form.outer_loops().map(|steps| typical_steps(setting, form, steps));
    let tail = uneven.filter(|_| !form.order.folded).map(|[mean, most]| most / mean.max(1.0) - 1.0).fold(0.0, f64::max);
    let bytes = model.traffic(plan, (units * together).min(items));
    let memory = bytes / (speeds.bandwidth * model.memory_efficiency()) * speeds.clock;
    let start = if form.threads.producers > 0 { MEMORY_LATENCY } else { 0.0 };
    let join = plan.join().map_or(0.0, |_| {
        let parts: f64 = plan.parts().map(|tensor| setting.bytes(tensor)).sum();
        LAUNCH + 2.0 * parts / speeds.bandwidth * speeds.clock
    });
    // Where the data gives the lengths, the unit with the most work is last by about so many tiles.
    let late = match (setting.ragged.has_uneven_tiles(), form.order.persistent) {
        (false, _) => 0.0,
        (true, 0) => 1.0,
        (true, _) => rounds.sqrt(),
    };
    let last = late * tile.max(memory / rounds / 2.0);
    (LAUNCH + start + blend(OVERLAP, [(rounds + tail) * tile, memory]) + last + join) / speeds.clock
}

/// The instructions that compute one element of `value`, and how many of those are special functions.
fn instructions(value: &Value, slow: f64) -> [f64; 2] {
    let own = |node: &Value| {
        let is_wide = node.element().real() == Element::F64;
        let (count, special) = match node {
            Value::Bracket(_) | Value::Local(..) | Value::Read(_) | Value::Const(..) | Value::Scalar(..) => (0.0, 0.0),
            Value::Cast(to, _) if to.kind() == Kind::Float && to.bytes() == 2 => (0.5, 0.0),
            Value::Unary(UnaryOp::Neg | UnaryOp::Abs, _) => (0.0, 0.0),
            Value::Unary(UnaryOp::Exp2, a) => (f64::from(!matches!(**a, Value::Binary(BinaryOp::Add, ..))), 1.0),
            Value::Binary(BinaryOp::Min | BinaryOp::Max, ..) => (1.5, 0.0),
            _ => {
                let count = node.weight() - node.operands().into_iter().map(Value::weight).sum::<f64>();
                if count > 8.0 { (count * if is_wide { 1.0 } else { 0.7 }, 1.0) } else { (count, 0.0) }
            }
        };
        [count * if is_wide { slow } else { 1.0 }, special]
    };
    value.nodes().into_iter().map(own).fold([0.0; 2], |all, own| [all[0] + own[0], all[1] + own[1]])
}

impl Model<'_> {
    fn waves(&self) -> f64 {
        f64::from(self.form.threads.consumers.div_ceil(self.form.target.wave))
    }

    /// The share of memory's speed that the kernel gets. Unlike TMA, a sub-group pauses between its loads.
    fn memory_efficiency(&self) -> f64 {
        let form = self.form;
        let loaders = match form.threads.producers {
            0 => self.waves() * self.together,
            _ if form.all_loads().any(|load| matches!(load.by, Transfer::Tma(_))) => BUSY_WAVES,
            producers => f64::from(producers / form.target.wave) * self.together,
        };
        MEMORY_EFFICIENCY * (1.0 - LOST_TO_PAUSES * (1.0 - loaders / BUSY_WAVES).max(0.0))
    }

    fn layout(&self, tile: TileId) -> Option<&RegisterLayout> {
        self.form.tiles[&tile].registers()
    }

    /// The cycles for which one instruction of every thread keeps the schedulers busy.
    fn per_instruction(&self) -> f64 {
        self.waves() * f64::from(self.form.target.wave) / f64::from(self.form.target.speeds.f32_rate)
    }

    /// The cycles in which each of the work-groups of a unit runs `body` once. It is a step of `pipeline`, if given.
    fn cycles(&self, body: &[TileStmt], times: f64, pipeline: Option<Pipeline>) -> f64 {
        let (mut work, is_top) = (Work::default(), pipeline.is_none());
        work.issue += self.per_instruction() * if is_top { TILE_INSTRUCTIONS } else { STEP_INSTRUCTIONS };
        let mut loads_wait: f64 = 0.0;
        body.iter().for_each(|stmt| self.count(stmt, 1.0, is_top, &mut work, &mut loads_wait));
        let filled =
            body.iter().filter_map(|stmt| if let TileStmt::Fill { ring, .. } = stmt { Some(*ring) } else { None });
        let has_producers = self.form.threads.producers > 0;
        // A slot comes round again only after it has been filled, so few slots bound the pace.
        let pace = |(ring, fills): (RingId, usize)| match (has_producers, pipeline) {
            (true, None) if self.form.order.persistent > 0 && self.form.slots(ring) > 1 => [0.0, 0.0],
            (true, Some(_)) if self.form.slots(ring) > 1 => {
                [MEMORY_LATENCY * fills as f64 / f64::from(self.form.slots(ring) - 1), 0.0]
            }
            (_, Some(Pipeline::Registers)) => [MEMORY_LATENCY, BARRIER],
            (_, Some(Pipeline::Slots | Pipeline::SlotsAndSlices)) => {
                [MEMORY_LATENCY / f64::from(self.form.slots(ring) - 1), 0.0]
            }
            _ => [0.0, MEMORY_LATENCY],
        };
        let [ring, exposed] = filled
            .counts()
            .into_iter()
            .map(pace)
            .fold([0.0, 0.0], |all: [f64; 2], own| [all[0].max(own[0]), all[1].max(own[1])]);
        let sharers = (self.waves() / SCHEDULERS).ceil();
        let (crowded, even) =
            (SCHEDULERS / self.waves(), (self.waves() * self.together / SCHEDULERS).ceil() * SCHEDULERS / self.waves());
        let computing = (ALONE * work.issue).max(work.special) + work.matrix;
        // Without producers the sub-groups of a work-group keep meeting, so they all do the same thing at once.
        let lockstep = if has_producers || work.waits == 0.0 { 1.0 } else { sharers.powf(0.6) };
        let hidden = if pipeline == Some(Pipeline::Turns) { DRAIN + BARRIER } else { 0.0 };
        let alone = computing * crowded * lockstep + 0.3 * work.near + work.waits - hidden + loads_wait + exposed;
        let [matrix, issue, special] = [work.matrix, work.issue, work.special].map(|cycles| cycles * even);
        let busy = [
            matrix + POWER * issue.min(matrix),
            issue * 1.1,
            special,
            work.near * self.together,
            work.port * self.together,
            alone,
            ring,
        ];
        times * (blend(OVERLAP, busy) + work.inner)
    }

    /// Adds to `work` what `stmt` takes when it runs `times`. `loads_wait` is the longest wait for a direct load.
    fn count(&self, stmt: &TileStmt, times: f64, is_top: bool, work: &mut Work, loads_wait: &mut f64) {
        let form = self.form;
        let held = |tile: &TileId| self.layout(*tile).map_or(0.0, |layout| f64::from(layout.registers()));
        let (speeds, each) = (form.target.speeds, times * self.per_instruction());
        let slow = f64::from(speeds.f32_rate) / f64::from(speeds.f64_rate);
        let compute = |work: &mut Work, value: &Value, count: f64| {
            let [all, special] = instructions(value, slow);
            work.issue += each * count * all;
            work.special += times * count * special * f64::from(form.threads.consumers) / SPECIAL_RATE;
        };
        match stmt {
            TileStmt::Loop(steps) => {
                let ways = if is_top { f64::from(form.order.split.ways()) } else { 1.0 };
                let count = typical_steps(self.setting, form, steps)[0] / ways;
                let lacks_turns = steps.ends().is_some() && steps.pipeline != Pipeline::Turns;
                work.inner += if lacks_turns { WITHOUT_TURNS } else { 1.0 }
                    * self.cycles(
                        &steps.body,
                        if steps.within.is_always() { count.ceil() } else { count },
                        Some(steps.pipeline),
                    );
                work.waits +=
                    if matches!(steps.pipeline, Pipeline::None | Pipeline::Turns) { 0.0 } else { MEMORY_LATENCY };
            }
            TileStmt::Slices(slices) => {
                slices
                    .body
                    .iter()
                    .for_each(|stmt| self.count(stmt, times * f64::from(slices.count), is_top, work, loads_wait));
            }
            TileStmt::Fill { loads, .. } => loads.iter().for_each(|load| self.copy(load, work)),
            TileStmt::Await(_) => work.waits += BARRIER,
            TileStmt::Release(_) | TileStmt::Mask(_) => work.issue += 4.0 * each,
            TileStmt::Move { to, from, with } => {
                let Some((own, shared)) = [(to, from), (from, to)]
                    .into_iter()
                    .find_map(|(own, other)| Some((*own, form.tiles[other].shared()?)))
                else {
                    return;
                };
                let (layout, bytes) =
                    (self.layout(own).expect("a move has one end in registers"), shared.element.bytes());
                let inner = shared
                    .layout
                    .digits()
                    .find(|(digit, _)| digit.stride == 1)
                    .and_then(|(digit, _)| digit.from.index());
                let access = layout.bank_access(inner, shared.element, form.tile.len(), form.target.wave);
                let (width, conflicts) = match with {
                    MoveWith::Matrices { .. } => (16.0, 1.0),
                    MoveWith::Transposing => (TRANSPOSED_BYTES.into(), 1.0),
                    _ => {
                        let distinct =
                            access.coordinates.iter().unique().count() as f64 / access.coordinates.len() as f64;
                        (
                            f64::from(access.bytes),
                            f64::from(shared.conflicts(&access, form.target.limits.banks)) * distinct.max(0.5),
                        )
                    }
                };
                let count = held(&own) * f64::from(bytes) / width;
                work.issue += each * count;
                work.near += times * count * width.max(4.0) * f64::from(form.threads.consumers) / LINE * conflicts;
                work.waits += if own == *from { 2.0 * BARRIER } else { 0.0 };
            }
            TileStmt::Map { to, value } => {
                compute(work, value, held(to));
                let layout = self.layout(*to).expect("a map writes registers");
                value.reads().into_iter().for_each(|access| self.access(access, layout, times, work, Some(loads_wait)));
            }
            TileStmt::Fold { into, op, term } => {
                let first = self.layout(term.locals()[0]).expect("a term is of tiles in registers");
                let own = self.layout(*into).expect("accumulators are in registers");
                let count = held(into)
                    * f64::from(first.registers() / first.reduced(&first.dims_beyond(own), None).registers());
                let is_fused = matches!(term, Value::Binary(BinaryOp::Mul, ..) | Value::Unary(UnaryOp::Power(2), _));
                let joined = Value::zero(term.element()).binary(op.combine(), term.clone());
                // A conversion is shared by all the terms that take its element.
                let bare =
                    term.rewrite(&mut |part| matches!(part, Value::Cast(..)).then(|| Value::zero(part.element())));
                compute(work, if is_fused { &bare } else { &joined }, count);
                let converted = term.nodes().into_iter().filter(|part| is_fused && matches!(part, Value::Cast(..)));
                work.issue += each * converted.flat_map(Value::locals).map(|tile| held(&tile)).sum::<f64>();
            }
            TileStmt::Mma(mma) => self.multiply(mma, times, work),
            TileStmt::Reduce { to, from, .. } => {
                let (Some(own), Some(source)) = (self.layout(*to), self.layout(*from)) else { return };
                let joining = source.joining(own, form.threads.consumers, form.target.wave);
                let rounds: f64 = joining.shuffled.iter().map(|digit| f64::from(digit.size.ilog2())).sum();
                let parts = f64::from(joining.exchanged_parts());
                work.issue += each * (1.5 * (held(from) - held(to)) + held(to) * (3.0 * rounds + 2.0 * parts));
                work.near += times * self.waves() * held(to) * (rounds + parts);
                work.waits += 25.0 * rounds + if parts > 0.0 { 2.0 * BARRIER } else { 0.0 };
            }
            TileStmt::SumAgain { tile, .. } => work.issue += each * held(tile),
            TileStmt::Carry { run, .. } => work.issue += 5.0 * each * held(run),
            TileStmt::Store(store) => {
                let count = f64::from(store.layout.registers());
                compute(work, &store.value, count);
                store
                    .value
                    .reads()
                    .into_iter()
                    .for_each(|access| self.access(access, &store.layout, times, work, Some(loads_wait)));
                if matches!(store.path, StorePath::Staged(_)) {
                    let bytes = self.footprint(&store.to);
                    (work.near, work.port, work.waits) =
                        (work.near + 2.0 * bytes / LINE, work.port + bytes / PORT, work.waits + 4.0 * BARRIER);
                } else {
                    self.access(&store.to, &store.layout, times, work, None);
                }
            }
        }
    }

    fn multiply(&self, mma: &Mma, times: f64, work: &mut Work) {
        let (atom, issuers) = (mma.atom, f64::from(self.form.threads.consumers / mma.atom.threads));
        let count = times * issuers * f64::from(mma.repeats.0.iter().product::<u32>());
        let [m, n, k] = atom.shape.map(f64::from);
        work.issue += count * f64::from(atom.threads) / f64::from(self.form.target.speeds.f32_rate);
        let shared =
            mma.operands.iter().zip([m, n]).filter(|(operand, _)| matches!(operand, MmaOperand::Shared { .. }));
        let reads = count * shared.map(|(_, side)| side * k).sum::<f64>() * f64::from(atom.a.element.bytes()) / LINE;
        work.near += reads;
        work.matrix += (count * m * n * k / f64::from(atom.rate)).max(reads * READS_IN_PLACE);
        work.waits += f64::from(atom.is_async() && (mma.overwrites || !atom.a.is_shared())) * DRAIN;
    }

    /// The bytes of one tile of `access`.
    fn footprint(&self, access: &Access) -> f64 {
        let extent = |index: IndexId| {
            f64::from(self.form.tile[index]).min(self.setting.typical(&self.form.indices[index].extent) as f64)
        };
        let indices = (0..self.form.tile.len()).filter(|&index| access.uses(index));
        indices.map(extent).product::<f64>() * f64::from(access.tensor.element.bytes())
    }

    /// As [`Model::footprint`], in whole sectors.
    fn fetched(&self, access: &Access) -> f64 {
        let mut run = 1;
        for index in self.setting.memory_order(access, (0..self.form.tile.len()).filter(|&index| access.uses(index))) {
            if self.setting.step(access, index) == Some(run) {
                run *= u64::from(self.form.tile[index])
                    .min(self.setting.typical(&self.form.indices[index].extent).max(1) as u64);
            }
        }
        let bytes = run as f64 * f64::from(access.tensor.element.bytes());
        self.footprint(access) * (bytes / SECTOR).ceil() * SECTOR / bytes
    }

    fn copy(&self, load: &Load, work: &mut Work) {
        let bytes = f64::from(self.form.tiles[&load.to].shared().map_or(0, |layout| layout.filled_bytes()));
        work.port += load.value.reads().into_iter().map(|access| self.fetched(access)).sum::<f64>() / PORT;
        work.near += bytes / LINE;
        let (copy, each) = match &load.by {
            Transfer::Tma(_) => return,
            Transfer::Async(copy) => (copy, 4.0),
            Transfer::Registers(copy) => (copy, 6.0 + f64::from(copy.vector) * instructions(&load.value, 1.0)[0]),
        };
        let vectors = bytes / f64::from(copy.vector * self.form.tiles[&load.to].element.bytes());
        work.issue += vectors * each / f64::from(self.form.target.speeds.f32_rate);
        work.near += vectors / 8.0;
        // Producers wait for what passes through their registers, and have no other work to hide that behind.
        let waits = self.form.threads.producers > 0 && matches!(load.by, Transfer::Registers(_));
        work.waits += f64::from(waits) * MEMORY_LATENCY / 2.0;
    }

    /// Counts the loads or stores of `access` by threads that hold it in `layout`. A load is given `loads_wait`.
    fn access(
        &self,
        access: &Access,
        layout: &RegisterLayout,
        times: f64,
        work: &mut Work,
        loads_wait: Option<&mut f64>,
    ) {
        let (setting, form, bytes) = (self.setting, self.form, f64::from(access.tensor.element.bytes()));
        let unused = layout
            .dims()
            .into_iter()
            .filter(|&dim| !layout.indices_along(&[dim]).into_iter().any(|index| access.uses(index)));
        let own = layout.reduced(&unused.collect_vec(), None);
        let steps =
            (0..form.tile.len()).map(|index| setting.step(access, index).unwrap_or(0) as f64 * bytes).collect_vec();
        let vector = (0..form.tile.len())
            .map(|index| num_integer::gcd(own.run_along(index), setting.aligned_run(access, index)))
            .max();
        let width = f64::from(vector.unwrap_or(1)) * bytes;
        let offset = |thread| {
            own.coordinates(&[(Thread, thread)], 0..form.tile.len())
                .iter()
                .zip(&steps)
                .map(|(&at, step)| f64::from(at) * step)
                .sum::<f64>() as u64
        };
        let offsets = (0..form.target.wave.min(form.threads.consumers)).map(offset).sorted().collect_vec();
        let pieces = |size: f64| offsets.iter().map(|offset| offset / size as u64).dedup().count() as f64;
        let count = times * f64::from(own.fragment.size(Reg)) * bytes / width;
        work.issue += count * self.per_instruction() * 1.5;
        work.near += count * self.waves() * pieces(LINE).max(width.max(4.0) * offsets.len() as f64 / LINE);
        let Some(loads_wait) = loads_wait else {
            work.port += count * self.waves() * pieces(SECTOR) * SECTOR / PORT;
            return;
        };
        let is_small = setting.bytes(&access.tensor) < f64::from(form.target.limits.shared_per_unit) / 4.0;
        work.port += f64::from(!is_small) * self.fetched(access) / PORT * times
            / f64::from(own.fragment.size(crate::layout::Dim::Slice));
        let is_cached = setting.bytes(&access.tensor) < form.target.speeds.cache as f64 / 4.0;
        let latency = if is_small {
            BARRIER
        } else if is_cached {
            CACHE_LATENCY
        } else {
            MEMORY_LATENCY
        };
        *loads_wait = loads_wait.max(latency);
    }

    /// The bytes that pass between memory and the last cache, where `running` work-groups run at once.
    fn traffic(&self, plan: &ChainPlan, running: f64) -> f64 {
        let (setting, form) = (self.setting, self.form);
        let tiles = |index: IndexId| {
            (setting.typical(&form.indices[index].extent) as f64 / f64::from(form.tile[index])).ceil().max(1.0)
        };
        let (ways, adjacent) =
            (f64::from(form.order.split.ways()), matches!(form.order.split, Split::Even { adjacent: true, .. }));
        // The tiles along each parallel index that run at once.
        let mut left = if adjacent { (running / ways).max(1.0) } else { running };
        let at_once = form.order.indices.iter().map(|&index| {
            let count = tiles(index).min(left);
            left /= count;
            (index, count)
        });
        let (at_once, room) = (at_once.collect_vec(), setting.target.speeds.cache as f64 / 3.0);
        let outer = form.outer_loops().collect_vec();
        let moved = |access: &Access| {
            // Under a mask, the tiles that run at once reach only a part of what the loop walks.
            let reach = |steps: &&&Loop| {
                let masked = at_once.iter().filter(|(index, _)| steps.within.indices().contains(index));
                let spread = masked.map(|&(index, count)| count / tiles(index)).product::<f64>();
                (share_of_steps(setting, form, steps) + spread).min(1.0)
            };
            let walks = |steps: &&&Loop| steps.over.iter().any(|&index| access.uses(index));
            let reach = outer.iter().filter(walks).map(|steps| reach(&steps)).reduce(f64::max).unwrap_or(1.0);
            let whole = setting.reached(access, &form.indices);
            let bytes = whole * reach;
            let in_use = at_once
                .iter()
                .filter(|(index, _)| access.uses(*index))
                .fold(bytes, |bytes, &(index, count)| bytes * count / tiles(index));
            if in_use <= room {
                return whole;
            }
            let reads = |stmt: &&TileStmt| match stmt {
                TileStmt::Fill { loads, .. } => loads.iter().any(|load| load.value.reads().contains(&access)),
                TileStmt::Map { value, .. } | TileStmt::Store(crate::tile::Store { value, .. }) => {
                    value.reads().contains(&access)
                }
                _ => false,
            };
            let readers =
                outer.iter().filter(|steps| steps.body.iter().flat_map(TileStmt::walk).any(|stmt| reads(&stmt)));
            let passes = readers.map(|steps| {
                steps
                    .over
                    .iter()
                    .filter(|&&index| !access.uses(index))
                    .map(|&index| tiles(index).sqrt())
                    .product::<f64>()
            });
            let lacking = at_once.iter().filter(|(index, _)| !access.uses(*index));
            let rounds: f64 = lacking.map(|&(index, count)| tiles(index) / count).product();
            (bytes * passes.sum::<f64>().max(1.0) * rounds).max(whole)
        };
        plan.graph().accesses().into_iter().unique_by(|access| access.tensor.storage).map(moved).sum()
    }
}
