//! Plans a contraction for a CPU: vectors, a register tile, cache blocks, packing, and tasks for the cores.

mod analysis;
mod blocking;
mod cost;
mod explain;
mod footprint;
mod given;
mod lookahead;
mod search;

use super::nest::Nest;
use super::rewrite::{Helpers, fusions};
use super::runs::Runs;
use super::{PlanError, prepare, require};
use crate::contraction::Contraction;
use crate::expression::{IndexId, Value};
use crate::layout::Dim;
use crate::schedule::{Schedule, SplitK, Transport};
use crate::setting::Setting;
use crate::target::Level;
use analysis::Analysis;
pub use blocking::{Blocking, Panels, Sweep};
pub use cost::Horizon;
use cost::Model;
use einsmith_runtime::{HostExpr, HostOp};
use given::Given;
use itertools::Itertools;
pub use lookahead::{Lookahead, Source, Stream};

/// The bytes of a cache line.
pub const CACHE_LINE: u32 = 64;
/// The schedules that the tuner is given.
const CANDIDATES: usize = 12;

/// Everything that lowering needs for one contraction. Orders list the innermost or fastest index first.
#[derive(Clone, Debug)]
pub struct CpuPlan {
    /// What the kernel computes.
    pub nest: Nest,
    /// How that is cut up.
    pub blocking: Blocking,
    /// How each side reaches the micro-kernel.
    pub operands: Vec<Feed>,
    /// For a statement with no reduction, how a tile is computed.
    pub sweep: Option<Sweep>,
    /// For a reduction, the accumulators in scratch memory.
    pub sums: Option<Panels>,
    /// Whether those are a whole tile's, kept between blocks, or one register tile's.
    pub keeps_sums: bool,
    /// The rows that are fetched together.
    pub strip: Vec<u32>,
    /// The free indices, as tasks advance along them.
    pub task_order: Vec<IndexId>,
    /// The row and batch indices, as a task walks them.
    pub row_order: Vec<IndexId>,
    /// The column indices, which it walks inside those.
    pub column_order: Vec<IndexId>,
    /// The reduced indices, as the micro-kernel walks them.
    pub reduced_order: Vec<IndexId>,
    /// The steps of the micro-kernel in one turn of its loop.
    pub unroll: u32,
    /// Whether whole register tiles go to the result without passing through scratch memory.
    pub stores_registers: bool,
    /// Whether whole vectors of the result pass the caches, where it starts at a line.
    pub streams_result: bool,
    /// What the micro-kernels prefetch for later ones.
    pub lookahead: Option<Lookahead>,
    /// Where the reduction is split, the index over its parts.
    pub part: Option<IndexId>,
    /// The launch that joins those parts and runs the epilogue.
    pub join: Option<Box<CpuPlan>>,
    schedule: Schedule,
    workspace: Vec<HostExpr>,
    seconds: f64,
}

/// How one side reaches the micro-kernel.
#[derive(Clone, Debug)]
pub struct Feed {
    /// Its value, as the pair takes it.
    pub value: Value,
    /// How it is packed, unless it is read where it lies.
    pub packing: Option<(Sweep, Panels)>,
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
    let fuse = if schedule.fuse.is_empty() { fusions(setting, contraction, schedule) } else { schedule.fuse.clone() };
    let kept = Schedule { fuse, multiple_of: schedule.multiple_of.clone(), ..Schedule::default() };
    let with_rows = |rows| prepare(setting, contraction, &Schedule { rows, ..kept.clone() }, 0).map(|(nest, _)| nest);
    let mut nests = vec![with_rows(schedule.rows.clone())?];
    if let (None, [_, second]) = (&schedule.rows, &nests[0].product.sides[..]) {
        // This is refused where the operands do not commute.
        nests.extend(with_rows(Some(second.name.clone())));
    }
    let (leaves_rows, mut found, mut searched, mut refusal) = (nests.len() == 2, Vec::new(), Vec::new(), None);
    for analysis in nests.into_iter().map(Analysis::new) {
        let given = Given::new(&analysis, schedule)?;
        match search::search(&analysis, &given, leaves_rows) {
            Ok(blockings) => found.extend(blockings.into_iter().map(|blocking| (searched.len(), blocking))),
            Err(error) => refusal = refusal.or(Some(error)),
        }
        searched.push((analysis, given));
    }
    if let Some(error) = refusal.filter(|_| found.is_empty()) {
        return Err(error);
    }
    found.sort_by(|(_, a), (_, b)| a.0.total_cmp(&b.0));
    Ok(found.into_iter().map(move |(nest, (cycles, blocking))| {
        let (analysis, given) = &searched[nest];
        let mut plan = CpuPlan::new(analysis, blocking, &given.order, cycles)?;
        plan.schedule = plan.spell(&kept, &given.order);
        plan.split(first_temporary)?;
        Ok(plan)
    }))
}

impl CpuPlan {
    fn new(analysis: &Analysis, blocking: Blocking, first: &[IndexId], cycles: f64) -> Result<CpuPlan, PlanError> {
        let (nest, setting) = (&analysis.nest, &analysis.nest.setting);
        let all = 0..nest.indices.len();
        let within = |groups: &'static [Dim]| all.clone().filter(|&index| groups.contains(&nest.product.groups[index]));
        let last_side = analysis.operands.len() - 1;
        // Loops follow the memory of the largest tensor that they read where it lies, or write.
        let follow = |sides: &[usize], groups| {
            let leads = sides.iter().map(|&side| nest.lead(side)).chain([&nest.result]);
            setting.memory_order(
                leads.max_by_key(|lead| setting.bytes(&lead.tensor) as u64).unwrap_or(&nest.result),
                within(groups),
            )
        };
        let direct = (0..=last_side).filter(|&side| !blocking.packed[side]).collect_vec();
        let row_order = follow(&[0], &[Dim::M, Dim::Batch]);
        let column_order = follow(&direct.iter().copied().filter(|&side| side == 1).collect_vec(), &[Dim::N]);
        let walked = direct.iter().max_by_key(|&&side| setting.bytes(&nest.lead(side).tensor) as u64).unwrap_or(&0);
        let reduced_order = setting.memory_order(nest.lead(*walked), within(&[Dim::K]));
        let by_memory = follow(&[0, last_side], &[Dim::M, Dim::N, Dim::Batch]);
        let task_order = first.iter().chain(&by_memory).copied().unique().collect();

        let loops = [&reduced_order[..], &column_order, &row_order].concat();
        let strip = all.clone().map(|index| blocking.strip(analysis, index)).collect_vec();
        let cut = |size: u32, index: IndexId| u64::from(size).min(analysis.limits[index]) as u32;
        let feed = |(side, operand): (usize, &analysis::Operand)| {
            let packing = (analysis.reduces() && blocking.packed[side]).then(|| {
                let sweep = blocking.sweep(analysis, side, operand.order.clone());
                let order = loops.iter().copied().filter(|index| operand.order.contains(index)).collect_vec();
                let sizes = |index: IndexId| cut(if side == 0 { strip[index] } else { blocking.tile[index] }, index);
                let panels = blocking.panels(operand.value.element(), &order, sizes, (sweep.along, sweep.width));
                (sweep, panels)
            });
            Feed { value: operand.value.clone(), packing }
        };
        let keeps_sums = blocking.keeps_sums(analysis);
        let sums = analysis.reduces().then(|| {
            let is_kept = |index: IndexId| keeps_sums && !analysis.is_reduced(index);
            let sizes = |index| if is_kept(index) { cut(blocking.tile[index], index) } else { blocking.micro[index] };
            blocking.panels(nest.product.total(), &loops, sizes, (blocking.lanes, blocking.width))
        });
        let unroll = (96.0 / (f64::from(blocking.vectors(all.clone())) * analysis.term_weight)).clamp(1.0, 4.0) as u32;
        let lookahead = || Model::new(analysis).counts(&blocking).lookahead(&reduced_order, unroll);
        let plan = CpuPlan {
            operands: analysis.operands.iter().enumerate().map(feed).collect(),
            sweep: (!analysis.reduces())
                .then(|| blocking.sweep(analysis, 0, setting.memory_order(&nest.result, all.clone()))),
            unroll,
            stores_registers: blocking.stores_registers(analysis),
            streams_result: blocking.streams_result(analysis),
            lookahead: analysis.reduces().then(lookahead).flatten(),
            sums,
            keeps_sums,
            strip,
            task_order,
            row_order,
            column_order,
            reduced_order,
            part: None,
            join: None,
            schedule: Schedule::default(),
            workspace: Vec::new(),
            seconds: cycles / setting.target.speeds.clock,
            nest: nest.clone(),
            blocking,
        };
        let (bytes, limit) = (plan.scratch_bytes(), setting.target.limits.shared_per_block);
        require!(
            bytes <= limit.into(),
            "tile",
            "a task needs {bytes} bytes of scratch memory, and the limit is {limit}"
        );
        Ok(plan)
    }

    /// Gives each way of a split reduction its own tasks and sums.
    fn split(&mut self, first_temporary: usize) -> Result<(), PlanError> {
        if self.blocking.ways == 1 {
            return Ok(());
        }
        let mut helpers = Helpers { first_temporary, ..Helpers::default() };
        // Only the ways that get a block take part.
        let ways = (self.blocks() + self.share() - 1).apply(HostOp::Div, self.share());
        let part = helpers.split(&mut self.nest, ways, false, false);
        for sides in [&mut self.blocking.tile, &mut self.blocking.micro, &mut self.strip] {
            sides.push(1);
        }
        self.task_order.push(part);
        // That was decided for the real result. The parts have other strides, and are soon read again.
        self.streams_result = false;
        let whole = Schedule { split_k: Some(SplitK { ways: 1, ..SplitK::default() }), ..Schedule::default() };
        self.join = Some(Box::new(choose(&self.nest.setting, &helpers.after[0], &whole, 0)?));
        (self.part, self.workspace) = (Some(part), helpers.temporaries);
        Ok(())
    }

    /// Every choice, added to the items of `kept`.
    fn spell(&self, kept: &Schedule, order: &[IndexId]) -> Schedule {
        let (nest, blocking, sides) = (&self.nest, &self.blocking, &self.nest.product.sides);
        let name = |index: IndexId| nest.name(index).to_owned();
        let in_registers =
            (0..nest.indices.len()).filter(|&index| blocking.micro[index] > 1 || blocking.lanes == Some(index));
        let transport = |side: usize| if blocking.packed[side] { Transport::Registers } else { Transport::Direct };
        let reduces = self.sums.is_some();
        Schedule {
            tile: (0..nest.indices.len()).map(|index| (name(index), blocking.tile[index])).collect(),
            micro: in_registers.map(|index| (name(index), blocking.micro[index])).collect(),
            lanes: blocking.lanes.map(name),
            rows: (sides.len() == 2).then(|| sides[0].name.clone()),
            load: (0..sides.len())
                .filter(|_| reduces)
                .map(|side| (sides[side].name.clone(), transport(side)))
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

    /// The CPU level.
    pub fn level(&self) -> &'static Level {
        self.nest.setting.target.level().expect("only a CPU is planned for here")
    }

    /// The tiles along an index. An empty reduction has one block, so that its identity is stored.
    pub fn tiles(&self, index: IndexId) -> HostExpr {
        self.nest.tiles([index], &self.blocking.tile).apply(HostOp::Max, 1)
    }

    /// The blocks of the reduction.
    pub fn blocks(&self) -> HostExpr {
        self.reduced_order.iter().fold(HostExpr::Const(1), |product, &index| product * self.tiles(index))
    }

    /// The most blocks that one task takes.
    pub fn share(&self) -> HostExpr {
        self.blocks().div_ceil(self.blocking.ways.into())
    }

    /// Where a compensated sum has several blocks, the scratch memory for what its totals have rounded away.
    pub fn remainders(&self) -> Option<&Panels> {
        self.sums.as_ref().filter(|_| self.keeps_sums && self.nest.product.runs == Some(Runs::Compensated))
    }

    fn scratch_bytes(&self) -> u64 {
        let packed = self.operands.iter().filter_map(|feed| Some(&feed.packing.as_ref()?.1));
        packed.chain(&self.sums).chain(self.remainders()).map(Panels::bytes).fold(0, u64::saturating_add)
    }
}
