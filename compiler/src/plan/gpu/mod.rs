//! Turns a schedule into every layout and resource of its kernel, or refuses it. After this, nothing can fail.

mod explain;
pub mod instruction;
mod operand;
pub mod resources;
pub mod shared;
pub mod staging;
pub mod tensor_map;
mod threads;
pub mod tiling;
pub mod walk;

use super::nest::{DIMS, Nest, SIDE_DIMS, find};
use super::prepare;
use super::rewrite::Helpers;
use super::runs::Runs;
use super::{PlanError, require};
use crate::contraction::Contraction;
use crate::expression::{IndexId, ReduceOp};
use crate::layout::Dim::{self, K, M, N};
use crate::schedule::{Instruction, Named, Schedule, SplitK, StorePath, Transport};
use crate::setting::Setting;
use crate::target::Family;
use einsmith_runtime::{HostExpr, HostOp, Kind};
use operand::{OperandPlan, Wish};
use resources::Resources;
use staging::{DirectStore, Staging};
use tiling::Tiling;
use walk::{Split, Walk, stream_share};

/// Deeper pipelines hide no more latency.
const DEEPEST_USEFUL: u32 = 10;
const DEEPEST: u32 = 64;
const MOST_WAYS: u32 = 1 << 16;

/// All that lowering needs to know of one GPU kernel.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it computes.
    pub nest: Nest,
    /// The launches around it.
    pub helpers: Helpers,
    /// Who multiplies what.
    pub tiling: Tiling,
    /// How each side is loaded.
    pub operands: Vec<OperandPlan>,
    /// How results are stored, unless straight from the accumulators.
    pub staging: Option<Staging>,
    /// Why the copy engine does not store them, where it might have.
    pub store_refusal: Option<String>,
    /// The slots of the ring in shared memory.
    pub stages: u32,
    /// The threads that only load.
    pub producers: u32,
    /// The order of the work.
    pub walk: Walk,
    /// What it uses of a unit.
    pub resources: Resources,
    /// The schedule with nothing left out.
    pub schedule: Schedule,
}

impl Plan {
    /// Plans `contraction` under `given`, in which an index with no tile has a tile of 1.
    pub fn new(
        setting: &Setting,
        contraction: &Contraction,
        given: &Schedule,
        first_temporary: usize,
    ) -> Result<Plan, PlanError> {
        let (mut nest, mut helpers) = prepare(setting, contraction, given, first_temporary)?;
        let mut tile: Vec<u32> =
            nest.per_index("tile", &given.tile)?.into_iter().map(|extent| extent.unwrap_or(1)).collect();
        check_vectors(&nest, given)?;
        check_indices(&nest, given)?;
        require!(
            given.micro.is_empty(),
            "micro",
            "it describes a CPU's registers, and {} is a GPU",
            setting.target.name
        );
        require!(given.lanes.is_none(), "lanes", "it describes a CPU's vectors, and {} is a GPU", setting.target.name);
        let reads_shared = given.instruction.is_some_and(|instruction| {
            setting.target.mma.iter().any(|atom| atom.family == instruction.family && atom.reads_shared)
        });
        let has_producers = given.producers.map_or(reads_shared, |count| count > 0);
        let is_streamed = given.stream_k == Some(true);
        let persistent = given.persistent.unwrap_or((has_producers || is_streamed).into());
        let split = split(&mut nest, &mut helpers, given, &tile, persistent)?;
        tile.resize(nest.indices.len(), 1);

        let transports = transports(&nest, given, &tile)?;
        let direct: Vec<_> = transports.iter().map(|transport| *transport == Some(Transport::Direct)).collect();
        let tiling = Tiling::new(&nest, given, tile, &direct)?;
        fit_runs(&mut nest, &tiling, &direct)?;
        let walk = Walk::new(&nest, given, &tiling.tile, split, persistent)?;
        let operands = operands(&nest, &tiling, &walk, given, &transports, has_producers)?;
        let mut plan = Plan {
            nest,
            helpers,
            tiling,
            operands,
            staging: None,
            store_refusal: None,
            stages: 1,
            producers: has_producers.into(),
            walk,
            resources: Resources::default(),
            schedule: given.clone(),
        };
        resources::check_threads(&plan)?;
        plan.choose_buffers()?;
        plan.producers = plan.count_producers()?;
        plan.resources = Resources::of(&plan)?;
        plan.schedule = plan.complete_schedule();
        Ok(plan)
    }

    /// The most elements of `tensor` that one instruction may move.
    pub fn vector_limit(&self, tensor: &str) -> u32 {
        vector_limit(&self.schedule, tensor)
    }

    /// The bytes of one slot of the ring.
    pub fn stage_bytes(&self) -> u32 {
        self.operands.iter().filter_map(|operand| operand.shared.as_ref()).map(|tile| tile.bytes).sum()
    }

    /// Whether some side takes this path.
    pub fn uses(&self, transport: Transport) -> bool {
        self.operands.iter().any(|operand| operand.transport == transport)
    }

    /// Whether a ring of one slot still has the next step's loads in flight during the products.
    pub fn prefetches_in_registers(&self) -> bool {
        let has_next = self.nest.setting.facts.range(&self.steps()).max > 1;
        self.producers == 0 && self.uses(Transport::Registers) && !self.uses(Transport::Async) && has_next
    }

    /// The steps in a run, where the sum is taken in runs.
    pub fn steps_per_run(&self) -> Option<u32> {
        self.nest.product.runs.map(|runs| (runs.terms() / self.tiling.terms_per_step()).max(1))
    }

    /// How many instructions add to a short sum before it is promoted, where that is needed.
    pub fn promoted_after(&self) -> Option<u32> {
        instruction::promoted_after(&self.nest, self.tiling.atom?)
    }

    /// The steps of the longest share of a reduction.
    pub fn steps(&self) -> HostExpr {
        self.walk.steps(&self.nest).div_ceil(self.walk.split.ways().into())
    }

    /// Shares the shared memory between the ring, which comes first, and the staging of results.
    fn choose_buffers(&mut self) -> Result<(), PlanError> {
        let (options, is_optional) = self.staging_options()?;
        let budget = resources::shared_budget(self);
        let fits = |stages, staging: Option<&Staging>| resources::shared_bytes(self, stages, staging) <= budget.into();
        let smallest = options.iter().min_by_key(|staging| staging.bytes());
        let steps = self.nest.setting.facts.range(&self.steps()).max.clamp(1, DEEPEST.into()) as u32;
        let wanted = match self.schedule.stages {
            Some(stages) => stages..=stages,
            None if self.stage_bytes() == 0 => 1..=1,
            None if self.producers > 0 => 1..=DEEPEST_USEFUL,
            None => 1..=steps.min(if self.uses(Transport::Async) { 3 } else { 2 }),
        };
        require!(
            (1..=DEEPEST).contains(wanted.start()),
            "stages",
            "a pipeline has from 1 to {DEEPEST} stages, not {}",
            wanted.start()
        );
        let deepest = |staging| wanted.clone().rev().find(|&stages| fits(stages, staging));
        let (with, without) = (deepest(smallest), deepest(None).filter(|_| is_optional));
        let Some(stages) = with.filter(|&stages| stages > 1).or(without).or(with) else {
            let staging = smallest.filter(|_| !is_optional);
            let needed = resources::shared_bytes(self, *wanted.start(), staging);
            let fitting = (1..*wanted.start()).rev().find(|&stages| fits(stages, staging));
            let reason = format!("a work-group needs {needed} bytes of shared memory, and may have {budget}");
            return Err(match fitting {
                Some(stages) => PlanError::refused("stages", reason).help(format!("`stages({stages})` would fit")),
                None => PlanError::refused("tile", reason).help("make the tile smaller"),
            });
        };
        // Staging beyond the ring's own size would take memory that a second work-group could use.
        let ring = resources::shared_bytes(self, stages, smallest);
        let is_free =
            |staging: &Staging| self.producers > 0 || resources::shared_bytes(self, stages, Some(staging)) <= ring;
        let staging = options.iter().find(|staging| fits(stages, Some(staging)) && is_free(staging)).cloned();
        (self.stages, self.staging) = (stages, staging);
        Ok(())
    }

    /// The ways to stage results that the schedule allows, and whether a direct store would also do.
    fn staging_options(&mut self) -> Result<(Vec<Staging>, bool), PlanError> {
        let (nest, tiling) = (&self.nest, &self.tiling);
        let vector = vector_limit(&self.schedule, &nest.result.tensor.name);
        let options = |path| Staging::options(nest, tiling, &self.walk.reach, path, vector);
        match self.schedule.store {
            Some(StorePath::Direct) => return Ok((Vec::new(), true)),
            Some(_) if self.walk.split.is_atomic() => {
                return Err(PlanError::refused("store", "atomic sums are stored directly"));
            }
            Some(StorePath::Tma) if self.producers == 0 => {
                return Err(PlanError::refused("store", "the copy engine is used only in kernels that have producers"));
            }
            Some(path) => return Ok((options(path).map_err(|reason| PlanError::refused("store", reason))?, false)),
            None if self.walk.split.is_atomic() => return Ok((Vec::new(), true)),
            None => {}
        }
        if tiling.atom.is_some_and(|atom| atom.reads_shared) {
            match options(StorePath::Tma) {
                Ok(options) => return Ok((options, true)),
                Err(reason) => self.store_refusal = Some(reason),
            }
        }
        let read = nest.setting.bytes(&nest.lead(nest.larger_side()).tensor);
        let matters = nest.setting.bytes(&nest.result.tensor) * 32.0 > read;
        let is_scattered = matters && DirectStore::of(nest, tiling).efficiency() < 0.7;
        Ok((if is_scattered { options(StorePath::Staged).unwrap_or_default() } else { Vec::new() }, true))
    }

    fn count_producers(&self) -> Result<u32, PlanError> {
        let target = self.nest.setting.target;
        let reads_shared = self.tiling.atom.filter(|atom| atom.reads_shared);
        if self.producers == 0 {
            require!(reads_shared.is_none(), "producers", "an instruction that reads shared memory needs producers");
            return Ok(0);
        }
        require!(
            target.features.roles,
            "producers",
            "on {} all threads of a work-group run the same code",
            target.name
        );
        require!(self.stage_bytes() > 0, "producers", "no operand goes through shared memory");
        let count = self.schedule.producers.unwrap_or(resources::ROLE_GRAIN);
        let (wave, consumers) = (target.wave, self.tiling.consumers());
        require!(
            count.is_multiple_of(wave) && consumers.is_multiple_of(wave),
            "producers",
            "{count} producers and {consumers} other threads are not both whole sub-groups of {wave}"
        );
        Ok(count)
    }

    fn complete_schedule(&self) -> Schedule {
        let (nest, tiling, walk) = (&self.nest, &self.tiling, &self.walk);
        let indices = || (0..nest.indices.len()).filter(|&index| Some(index) != walk.split.part());
        let named = |index: IndexId, number: u32| (nest.name(index).to_owned(), number);
        let waves = DIMS.into_iter().filter(|&dim| [M, N].contains(&dim) || tiling.size(dim) / tiling.shape(dim) > 1);
        let waves = waves.filter(|&dim| dim != K || tiling.issuers[K] > 1);
        // No item may name the index that a split adds, and any other index of a group stands for all of it.
        let first = |dim: Dim| {
            let mut group = tiling.orders[dim].iter().copied().chain(nest.product.group(dim));
            group.find(|&index| Some(index) != walk.split.part())
        };
        let sides = nest.product.sides.iter().zip(&self.operands);
        let (threads, waves): (Named<u32>, Named<u32>) = match tiling.atom {
            None => (
                indices()
                    .filter(|&index| tiling.tile[index] > 1)
                    .map(|index| named(index, tiling.threads[index]))
                    .collect(),
                vec![],
            ),
            Some(_) => (vec![], waves.filter_map(|dim| Some(named(first(dim)?, tiling.issuers[dim]))).collect()),
        };
        let store = match &self.staging {
            None => StorePath::Direct,
            Some(staging) if staging.tensor_copy.is_some() => StorePath::Tma,
            Some(_) => StorePath::Staged,
        };
        let family = tiling.atom.map_or(Family::Fma, |atom| atom.family);
        Schedule {
            tile: indices().map(|index| named(index, tiling.tile[index])).collect(),
            threads,
            waves,
            instruction: Some(Instruction { family, shape: tiling.atom.map(|atom| atom.shape) }),
            rows: self.schedule.rows.clone(),
            stages: Some(self.stages),
            load: sides.map(|(side, operand)| (side.name.clone(), operand.transport)).collect(),
            store: Some(store),
            producers: Some(self.producers),
            persistent: Some(walk.persistent),
            order: walk.order.iter().map(|&index| nest.name(index).to_owned()).collect(),
            band: (walk.band > 0).then_some(walk.band),
            ..self.schedule.clone()
        }
    }
}

fn split(
    nest: &mut Nest,
    helpers: &mut Helpers,
    given: &Schedule,
    tile: &[u32],
    persistent: u32,
) -> Result<Split, PlanError> {
    let how = given.split_k.unwrap_or(SplitK { ways: 1, ..SplitK::default() });
    require!(
        (1..=MOST_WAYS).contains(&how.ways),
        "split_k",
        "a reduction is split from 1 to {MOST_WAYS} ways, not {}",
        how.ways
    );
    if given.stream_k == Some(true) {
        require!(nest.product.reduce.is_some(), "stream_k", "this statement has no reduction");
        require!(
            how.ways == 1 && given.cluster.is_empty(),
            "stream_k",
            "it does not combine with `split_k` or `cluster`"
        );
        require!(persistent > 0, "stream_k", "it needs persistent work-groups");
        let steps = nest.tiles(nest.product.group(K), tile);
        let ways = steps.apply(HostOp::Div, stream_share(nest, tile, persistent)) + 2;
        return Ok(Split::Stream { part: helpers.split(nest, ways, false, true) });
    }
    if how.ways == 1 {
        return Ok(Split::None);
    }
    require!(nest.product.reduce.is_some(), "split_k", "this statement has no reduction");
    let is_sum = nest.product.reduce == Some(ReduceOp::Sum) && nest.product.accumulator().kind() != Kind::Bool;
    require!(is_sum || !how.atomic, "split_k", "only a sum can be `atomic`");
    Ok(Split::Even { part: helpers.split(nest, i64::from(how.ways).into(), how.atomic, false), how })
}

/// Keeps only the runs that a kernel with this tiling can take.
fn fit_runs(nest: &mut Nest, tiling: &Tiling, direct: &[bool]) -> Result<(), PlanError> {
    match nest.product.runs {
        // A ring would drain after every run.
        Some(Runs::Compensated) if tiling.atom.is_some() || direct.contains(&false) => nest.product.runs = None,
        Some(Runs::Widened { terms, .. }) => {
            let each = tiling.terms_per_step();
            require!(each <= terms, "tile", "a step would add {each} terms to one sum, and {terms} may fill an `i32`");
        }
        _ => {}
    }
    Ok(())
}

/// The transport of each side where it is given, or where it is direct because no two threads need the same element.
fn transports(nest: &Nest, given: &Schedule, tile: &[u32]) -> Result<Vec<Option<Transport>>, PlanError> {
    let is_flat = |dim: Dim| nest.product.group(dim).all(|index| tile[index] == 1);
    let is_scalar = given.instruction.is_none_or(|instruction| instruction.family == Family::Fma);
    let wants_ring = given.stages.is_some_and(|stages| stages > 1) || given.producers.is_some_and(|count| count > 0);
    let is_direct = is_scalar && !wants_ring && (nest.product.sides.len() == 1 || is_flat(M) || is_flat(N));
    let mut transports = vec![is_direct.then_some(Transport::Direct); nest.product.sides.len()];
    for (name, transport) in &given.load {
        transports[nest.side("load", name)?] = Some(*transport);
    }
    let has_ring = transports.iter().any(|transport| *transport != Some(Transport::Direct));
    require!(
        has_ring || given.stages.is_none_or(|stages| stages <= 1),
        "stages",
        "no operand goes through shared memory"
    );
    Ok(transports)
}

fn operands(
    nest: &Nest,
    tiling: &Tiling,
    walk: &Walk,
    given: &Schedule,
    transports: &[Option<Transport>],
    has_producers: bool,
) -> Result<Vec<OperandPlan>, PlanError> {
    let plan_side = |side: usize| {
        let shared_along = walk.cluster.filter(|&(index, _)| nest.product.groups[index] != SIDE_DIMS[side]);
        let (peers, name) = (shared_along.map_or(1, |(_, size)| size), &nest.product.sides[side].name);
        let wish = Wish { transport: transports[side], vector: vector_limit(given, name), has_producers, peers };
        let operand = OperandPlan::new(nest, tiling, side, wish)?;
        let why = operand.refusals.first().map_or("another copy is asked for", |(_, reason)| reason);
        require!(
            peers == 1 || operand.transport == Transport::Tma,
            "cluster",
            "only the copy engine can share `{name}`, and {why}"
        );
        Ok(operand)
    };
    require!(walk.cluster.is_none() || transports.len() == 2, "cluster", "its work-groups would share no operand");
    (0..transports.len()).map(plan_side).collect()
}

fn vector_limit(schedule: &Schedule, tensor: &str) -> u32 {
    schedule.vector.iter().find(|(name, _)| name == tensor).map_or(u32::MAX, |(_, most)| *most)
}

fn check_vectors(nest: &Nest, given: &Schedule) -> Result<(), PlanError> {
    let (parameters, sides) = (nest.setting.signature.parameters.iter(), nest.product.sides.iter());
    let tensors = parameters
        .filter(|parameter| parameter.shape.is_some())
        .map(|parameter| &parameter.name)
        .chain(sides.map(|side| &side.name))
        .chain([&nest.result.tensor.name]);
    for (name, most) in &given.vector {
        find("vector", "tensor", name, tensors.clone().map(String::as_str))?;
        require!(*most > 0, "vector", "`{name}` is 0, and must be at least 1");
    }
    Ok(())
}

/// Resolves the indices that are otherwise looked up after a split has added its own, which no item may name.
fn check_indices(nest: &Nest, given: &Schedule) -> Result<(), PlanError> {
    for (item, counts) in [("threads", &given.threads), ("waves", &given.waves), ("cluster", &given.cluster)] {
        nest.per_index(item, counts)?;
    }
    given.order.iter().try_for_each(|name| nest.index("order", name).map(drop))
}
