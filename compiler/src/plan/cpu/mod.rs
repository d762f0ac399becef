//! Plans a contraction for a CPU: vectors, a register tile, cache blocks, packing, and tasks for the cores.

mod analysis;
mod blocking;
mod cost;
mod dot;
mod explain;
mod footprint;
mod given;
mod lookahead;
mod search;
mod sparse;
mod words;

use super::flatten::fusions;
use super::helpers::Helpers;
use super::nest::Nest;
use super::product::Runs;
use super::{PlanError, prepare, require};
use crate::contraction::Contraction;
use crate::expression::IndexId;
use crate::layout::Dim;
use crate::schedule::{Instruction, Schedule, SplitK, Transport};
use crate::setting::Setting;
use crate::target::Family;
use crate::tile::cpu::{Blocking, Feed, TaskKernel, TaskLoops};
use analysis::Analysis;
use cost::Model;
use dot::Choice;
pub use dot::peak_rate;
use einsmith_runtime::{HostExpr, HostOp};
use given::Given;
use itertools::{Itertools, iproduct};
use std::collections::HashSet;

/// The schedules that the tuner is given.
const CANDIDATES: usize = 12;

/// Every choice for one contraction.
#[derive(Clone, Debug)]
pub struct CpuPlan {
    /// What the kernel computes.
    pub nest: Nest,
    /// How that is computed.
    pub loops: TaskLoops,
    /// The launch that joins those parts and runs the epilogue.
    pub join: Option<Box<CpuPlan>>,
    schedule: Schedule,
    workspace: Vec<HostExpr>,
    seconds: f64,
}

/// The best plan that obeys `schedule`. Its temporaries follow the first `first_temporary` of the workspace.
pub fn choose(
    setting: &Setting,
    contraction: &Contraction,
    schedule: &Schedule,
    first_temporary: usize,
) -> Result<CpuPlan, PlanError> {
    let mut plans = ranked(setting, contraction, schedule, first_temporary)?;
    plans.next().expect("a search that refuses nothing finds a blocking")
}

/// Plans that obey `schedule` and are worth timing, best estimate first.
pub fn candidates(
    setting: &Setting,
    contraction: &Contraction,
    schedule: &Schedule,
    first_temporary: usize,
) -> Result<Vec<CpuPlan>, PlanError> {
    ranked(setting, contraction, schedule, first_temporary)?.take(CANDIDATES).collect()
}

fn ranked(
    setting: &Setting,
    contraction: &Contraction,
    schedule: &Schedule,
    first_temporary: usize,
) -> Result<impl Iterator<Item = Result<CpuPlan, PlanError>>, PlanError> {
    given::refuse_foreign_items(schedule)?;
    let is_one_statement = contraction.writes().count() == 1 && contraction.reduction_count() <= 1;
    require!(is_one_statement, "include", "a CPU's kernel has one result, and one reduction at most");
    let fuse = if schedule.fuse.is_empty() { fusions(setting, contraction, schedule) } else { schedule.fuse.clone() };
    let kept = Schedule { fuse, multiple_of: schedule.multiple_of.clone(), ..Schedule::default() };
    let with_rows = |rows| prepare(setting, contraction, &Schedule { rows, ..kept.clone() }, 0).map(|(nest, _)| nest);
    let mut nests = vec![with_rows(schedule.rows.clone())?];
    if let (None, [_, second]) = (&schedule.rows, &nests[0].product().operands[..]) {
        // This is refused where the operands do not commute.
        nests.extend(with_rows(Some(second.name.clone())));
    }
    let (leaves_rows, mut found, mut searched, mut refusal) = (nests.len() == 2, Vec::new(), Vec::new(), None);
    let families = schedule.instruction.map_or(given::FAMILIES.to_vec(), |given| vec![given.family]);
    let has_choice = schedule.instruction.is_some() || Choice::of(&nests[0], Family::Dot).is_ok();
    for (family, nest) in iproduct!(families, &nests) {
        let search = || {
            let dot = (family != Family::Fma).then(|| Choice::of(nest, family)).transpose()?;
            let analysis = Analysis::new(nest.clone(), dot);
            let mut given = Given::new(&analysis, schedule)?;
            sparse::prefer_one_pass(&analysis, &mut given);
            Ok((search::search(&analysis, &given, leaves_rows)?, (analysis, given)))
        };
        match search() {
            Ok((blockings, basis)) => {
                found.extend(blockings.into_iter().map(|blocking| (searched.len(), blocking)));
                searched.push(basis);
            }
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    if let Some(error) = refusal.filter(|_| found.is_empty()) {
        return Err(error);
    }
    found.sort_by(|(_, a), (_, b)| a.0.total_cmp(&b.0));
    // The best of each instruction comes before the second best of any, so that the tuner times them all.
    let mut seen = HashSet::new();
    let (firsts, others): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|(_, (_, blocking))| seen.insert(blocking.dot.map(|dot| dot.instruction)));
    Ok(firsts.into_iter().chain(others).map(move |(nest, (cycles, blocking))| {
        let (analysis, given) = &searched[nest];
        let mut plan = CpuPlan::new(analysis, blocking, &given.order, cycles)?;
        let family = analysis.dot.map_or(Family::Fma, |dot| dot.instruction.family);
        let instruction = has_choice.then_some(Instruction { family, shape: None });
        plan.schedule = Schedule { instruction, ..plan.spell(&kept, &given.order) };
        plan.split(first_temporary)?;
        Ok(plan)
    }))
}

impl CpuPlan {
    fn new(analysis: &Analysis, blocking: Blocking, first: &[IndexId], cycles: f64) -> Result<CpuPlan, PlanError> {
        let (nest, setting) = (&analysis.nest, &analysis.nest.setting);
        let all = 0..nest.indices.len();
        let within =
            |groups: &'static [Dim]| all.clone().filter(|&index| groups.contains(&nest.product().groups[index]));
        let last = analysis.operands.len() - 1;
        // Loops follow the memory of the largest tensor that they read where it contiguity, or write.
        let follow = |positions: &[usize], groups| {
            let leads = positions.iter().map(|&position| nest.largest_read(position)).chain([nest.result()]);
            setting.memory_order(
                leads.max_by_key(|largest| setting.bytes(&largest.tensor) as u64).unwrap_or(nest.result()),
                within(groups),
            )
        };
        let direct = (0..=last).filter(|&position| !blocking.packed[position]).collect_vec();
        let row_order = follow(&[0], &[Dim::M, Dim::Batch]);
        let column_order = follow(&direct.iter().copied().filter(|&position| position == 1).collect_vec(), &[Dim::N]);
        let walked = direct
            .iter()
            .max_by_key(|&&position| setting.bytes(&nest.largest_read(position).tensor) as u64)
            .unwrap_or(&0);
        let mut reduced_order = setting.memory_order(nest.largest_read(*walked), within(&[Dim::K]));
        reduced_order.sort_by_key(|&index| blocking.word_along(index) == 1);
        let by_memory = follow(&[0, last], &[Dim::M, Dim::N, Dim::Batch]);
        let task_order = first.iter().chain(&by_memory).copied().unique().collect();

        let loops = [&reduced_order[..], &column_order, &row_order].concat();
        let strip = all.clone().map(|index| blocking.strip(analysis, index)).collect_vec();
        let cut = |size: u32, index: IndexId| u64::from(size).min(analysis.limits[index]) as u32;
        let feed = |(position, operand): (usize, &analysis::OperandUse)| {
            let packing = (analysis.reduces() && blocking.packed[position]).then(|| {
                let sweep = blocking.sweep(analysis, position, operand.order.clone());
                let order = loops.iter().copied().filter(|index| operand.order.contains(index)).collect_vec();
                let sizes =
                    |index: IndexId| cut(if position == 0 { strip[index] } else { blocking.tile[index] }, index);
                let panels = match blocking.dot {
                    Some(_) => blocking.word_panels(position, &order, sizes, &sweep),
                    None => blocking.panels(operand.value.element(), &order, sizes, (sweep.along, sweep.width)),
                };
                (sweep, panels)
            });
            Feed { name: nest.product().operands[position].name.clone(), value: operand.value.clone(), packing }
        };
        let keeps_sums = blocking.keeps_sums(analysis);
        let accumulators = |element, order: &[IndexId], is_whole_tile: bool| {
            let blocking = blocking.in_words(1);
            let is_kept = |index: IndexId| is_whole_tile && !analysis.is_reduced(index);
            let sizes = |index| if is_kept(index) { cut(blocking.tile[index], index) } else { blocking.micro[index] };
            blocking.panels(element, order, sizes, (blocking.lanes, blocking.width))
        };
        let (product, of_columns) = (nest.product(), column_order.iter().copied().chain(within(&[Dim::Batch])));
        let sums = analysis.reduces().then(|| accumulators(product.total(), &loops, keeps_sums));
        let flips = blocking.dot.is_some_and(|dot| dot.flips);
        let starts = flips.then(|| accumulators(product.accumulator(), &of_columns.collect_vec(), true));
        let is_staged = blocking.takes_tiles() && product.runs.is_some();
        let staging = is_staged.then(|| accumulators(product.accumulator(), &loops, false));
        let unroll = (96.0 / (f64::from(blocking.vectors(all.clone())) * analysis.term_weight)).clamp(1.0, 4.0) as u32;
        let lookahead = || Model::new(analysis).counts(&blocking).lookahead(&reduced_order, unroll);
        let sparsity = sparse::sparsity(analysis, &blocking);
        let loops = TaskLoops {
            operands: analysis.operands.iter().enumerate().map(feed).collect(),
            sweep: (!analysis.reduces())
                .then(|| blocking.sweep(analysis, 0, setting.memory_order(nest.result(), all.clone()))),
            unroll,
            stores_registers: blocking.stores_registers(analysis)
                || (sparsity.short.is_some() && blocking.has_light_epilogue(analysis)),
            streams_result: blocking.streams_result(analysis),
            lookahead: (analysis.reduces() && sparsity.ahead.is_empty() && sparsity.short.is_none())
                .then(lookahead)
                .flatten(),
            sparsity,
            sums,
            keeps_sums,
            starts,
            staging,
            keeps_remainders: keeps_sums && nest.product().runs == Some(Runs::Compensated),
            strip,
            task_order,
            row_order,
            column_order,
            reduced_order,
            result_order: setting.memory_order(nest.result(), nest.free()),
            part: None,
            blocking,
        };
        let (bytes, limit) = (loops.scratch_bytes(), setting.target.limits.shared_per_block);
        require!(
            bytes <= limit.into(),
            "tile",
            "a task needs {bytes} bytes of scratch memory, and the limit is {limit}"
        );
        let seconds = cycles / setting.target.speeds.clock;
        Ok(CpuPlan {
            nest: nest.clone(),
            loops,
            join: None,
            schedule: Schedule::default(),
            workspace: Vec::new(),
            seconds,
        })
    }

    /// Gives each way of a split reduction its own tasks and sums.
    fn split(&mut self, first_temporary: usize) -> Result<(), PlanError> {
        if self.loops.blocking.ways == 1 {
            return Ok(());
        }
        let mut helpers = Helpers { first_temporary, ..Helpers::default() };
        // Only the ways that get a block take part.
        let share = self.loops.share(&self.nest.indices);
        let ways = (self.loops.blocks(&self.nest.indices) + share.clone() - 1).apply(HostOp::Div, share);
        let part = helpers.split(&mut self.nest, ways, false, false);
        for extents in [&mut self.loops.blocking.tile, &mut self.loops.blocking.micro, &mut self.loops.strip] {
            extents.push(1);
        }
        self.loops.task_order.push(part);
        self.loops.result_order = self.nest.setting.memory_order(self.nest.result(), self.nest.free());
        // That was decided for the real result. The parts have other strides, and are soon read again.
        self.loops.streams_result = false;
        let whole = Schedule { split_k: Some(SplitK { ways: 1, ..SplitK::default() }), ..Schedule::default() };
        self.join = Some(Box::new(choose(&self.nest.setting, &helpers.after[0], &whole, 0)?));
        (self.loops.part, self.workspace) = (Some(part), helpers.temporaries);
        Ok(())
    }

    /// Every choice, added to the items of `kept`.
    fn spell(&self, kept: &Schedule, order: &[IndexId]) -> Schedule {
        let (nest, blocking, operands) = (&self.nest, &self.loops.blocking, &self.nest.product().operands);
        let name = |index: IndexId| nest.name(index).to_owned();
        let in_registers =
            (0..nest.indices.len()).filter(|&index| blocking.micro[index] > 1 || blocking.lanes == Some(index));
        let transport =
            |position: usize| if blocking.packed[position] { Transport::Registers } else { Transport::Direct };
        let reduces = self.loops.sums.is_some();
        Schedule {
            tile: (0..nest.indices.len()).map(|index| (name(index), blocking.tile[index])).collect(),
            micro: in_registers.map(|index| (name(index), blocking.micro[index])).collect(),
            lanes: blocking.lanes.map(name),
            rows: (operands.len() == 2).then(|| operands[0].name.clone()),
            load: (0..operands.len())
                .filter(|_| reduces)
                .map(|position| (operands[position].name.clone(), transport(position)))
                .collect(),
            split_k: reduces.then_some(SplitK { ways: blocking.ways, ..SplitK::default() }),
            order: order.iter().copied().map(name).collect(),
            ..kept.clone()
        }
    }

    /// The complete schedule.
    pub fn schedule(&self) -> Schedule {
        self.schedule.clone()
    }

    /// The expected seconds of the typical call.
    pub fn estimate(&self) -> f64 {
        self.seconds
    }

    /// The bytes of each temporary.
    pub fn workspace(&self) -> Vec<HostExpr> {
        self.workspace.clone()
    }

    /// Its kernels in tile form, in the order of their launches.
    pub fn tile_forms(&self, name: &str) -> Vec<TaskKernel> {
        let (nest, product) = (&self.nest, self.nest.product());
        let kernel = TaskKernel {
            name: name.to_owned(),
            target: nest.setting.target,
            signature: nest.setting.signature.clone(),
            facts: nest.setting.facts.clone(),
            indices: nest.indices.clone(),
            ragged: nest.setting.ragged.clone(),
            groups: product.groups.clone(),
            reduce: product.reduce,
            pair: product.pair,
            term: product.term.clone(),
            run: product.runs.map(Runs::terms),
            local: product.into,
            epilogue: nest.epilogue().clone(),
            result: nest.result().clone(),
            loops: self.loops.clone(),
        };
        std::iter::once(kernel)
            .chain(self.join.iter().flat_map(|join| join.tile_forms(&format!("{name}_join"))))
            .collect()
    }
}
