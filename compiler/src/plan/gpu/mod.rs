//! Turns a schedule into every layout and resource of a GPU kernel, or refuses it. After this, nothing can fail.

mod atoms;
mod buffers;
pub mod copies;
mod explain;
mod form;
pub mod loops;
pub mod operand;
mod order;
mod ragged_map;
pub mod registers;
pub mod resources;
pub mod slices;
pub mod staging;
pub mod stored;
pub mod tensor_map;
mod threads;
pub mod tiling;

use super::helpers::Helpers;
use super::nest::Nest;
use super::product::{Operand, Product, Runs};
use super::{PlanError, find, instruction, prepare, require};
use crate::contraction::Contraction;
use crate::expression::{Access, IndexId};
use crate::layout::Dim::{self, K, M, N};
use crate::layout::{DIMS, OPERAND_DIMS};
use crate::schedule::{Instruction, Named, Schedule, StorePath, Transport};
use crate::setting::Setting;
use crate::target::Family;
use crate::tile::{Pipeline, Split, Staging, TileOrder};
use itertools::Itertools;
use loops::{LoopPlan, PlannedLoop};
use operand::{OperandPlan, OperandRequest};
use resources::Resources;
use std::collections::HashMap;
use stored::{StoredRequest, StoredTile};
use tiling::Tiling;

/// The instruction of a schedule that names none.
const FMA: Instruction = Instruction { family: Family::Fma, shape: None };

/// Every choice for one GPU kernel. [`Plan::tile_form`] spells it out.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it computes.
    pub nest: Nest,
    /// The launches around it.
    pub helpers: Helpers,
    /// The choices for each loop of the nest.
    loops: Vec<LoopPlan>,
    /// How each result is stored, unless straight from registers.
    pub stagings: Vec<Option<Staging>>,
    /// Why TMA does not store the largest, where it might have.
    store_refusal: Option<String>,
    /// The slots of the ring in shared memory, which all loops use in turn.
    pub stages: u32,
    /// The threads that only load.
    pub producers: u32,
    /// The order of the work.
    pub order: TileOrder,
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
        let scalar = given.instruction.is_none().then(|| Schedule { instruction: Some(FMA), ..given.clone() });
        let given = scalar.as_ref().unwrap_or(given);
        let (mut nest, mut helpers) = prepare(setting, contraction, given, first_temporary)?;
        let mut tile = nest.per_index("tile", &given.tile)?.into_iter().map(|extent| extent.unwrap_or(1)).collect_vec();
        check_vectors(&nest, given)?;
        check_indices(&nest, given)?;
        let target = setting.target;
        require!(given.micro.is_empty(), "micro", "it describes a CPU's registers, and {} is a GPU", target.name);
        require!(given.lanes.is_none(), "lanes", "it describes a CPU's vectors, and {} is a GPU", target.name);
        let family = given.instruction.map(|instruction| instruction.family);
        let is_async = target.mma.iter().any(|atom| Some(atom.family) == family && atom.is_async());
        let has_producers = given.producers.map_or(is_async, |count| count > 0);
        let persistent = given.persistent.unwrap_or((has_producers || given.stream_k == Some(true)).into());
        let split = order::split(&mut nest, &mut helpers, given, &tile, persistent)?;
        tile.resize(nest.indices.len(), 1);

        let transports = transports(&nest, given, &tile)?;
        let is_direct = |operand: &Operand| transports.get(&operand.name) == Some(&Transport::Direct);
        let tilings = tiling::tilings(&nest, given, &tile, &is_direct)?;
        fit_runs(&mut nest, &tilings, &is_direct)?;
        let order = order::tile_order(&nest, given, &tile, split, persistent)?;
        tilings.iter().try_for_each(|tiling| resources::check_threads(&nest, tiling))?;
        let mut plan = Plan {
            loops: plan_loops(&nest, tilings, &order, given, &transports, has_producers)?,
            stagings: vec![None; nest.stores.len()],
            nest,
            helpers,
            store_refusal: None,
            stages: 1,
            producers: has_producers.into(),
            order,
            resources: Resources::default(),
            schedule: given.clone(),
        };
        let shared_bytes = plan.choose_buffers()?;
        plan.producers = plan.count_producers()?;
        let (resources, pipelines) = Resources::of(&plan, shared_bytes)?;
        plan.loops.iter_mut().zip(pipelines).for_each(|(each, pipeline)| each.pipeline = pipeline);
        plan.resources = resources;
        plan.schedule = plan.complete_schedule();
        Ok(plan)
    }

    /// Its loops, the costliest first.
    pub fn loops(&self) -> impl Iterator<Item = PlannedLoop<'_>> {
        self.nest.loops.iter().zip(&self.loops).map(|(source, plan)| PlannedLoop {
            nest: &self.nest,
            order: &self.order,
            source,
            plan,
        })
    }

    /// The tiling of the costliest loop. The others differ from it only along K.
    pub fn tiling(&self) -> &Tiling {
        &self.loops[0].tiling
    }

    /// Whether some operand goes through shared memory.
    pub fn has_ring(&self) -> bool {
        self.loops().any(PlannedLoop::has_ring)
    }

    /// Whether some operand takes this path.
    pub fn uses(&self, transport: Transport) -> bool {
        self.loops().any(|each| each.uses(transport))
    }

    /// Whether the shares of a split add with atomics.
    pub fn is_atomic(&self) -> bool {
        matches!(self.order.split, Split::Even { .. }) && self.schedule.split_k.is_some_and(|split| split.atomic)
    }

    /// How many instructions add to a short sum of `product` before it is promoted, where that is needed.
    pub fn promoted_after(&self, product: &Product) -> Option<u32> {
        instruction::promoted_after(&self.nest, product, self.tiling().atom?)
    }

    fn count_producers(&self) -> Result<u32, PlanError> {
        let target = self.nest.setting.target;
        if self.producers == 0 {
            let is_async = self.tiling().atom.is_some_and(|atom| atom.is_async());
            require!(!is_async, "producers", "an asynchronous instruction needs producers");
            return Ok(0);
        }
        require!(
            target.features.roles,
            "producers",
            "on {} all threads of a work-group run the same code",
            target.name
        );
        require!(self.has_ring(), "producers", "no operand goes through shared memory");
        let count = self.schedule.producers.unwrap_or(registers::ROLE_GRAIN);
        let (wave, consumers) = (target.wave, self.tiling().consumers());
        require!(
            count.is_multiple_of(wave) && consumers.is_multiple_of(wave),
            "producers",
            "{count} producers and {consumers} other threads are not both whole sub-groups of {wave}"
        );
        Ok(count)
    }

    fn complete_schedule(&self) -> Schedule {
        let (nest, tiling, order) = (&self.nest, self.tiling(), &self.order);
        let indices = || (0..nest.indices.len()).filter(|&index| Some(index) != order.split.part());
        let named = |index: IndexId, number: u32| (nest.name(index).to_owned(), number);
        let waves = DIMS.into_iter().filter(|&dim| [M, N].contains(&dim) || tiling.size(dim) / tiling.shape(dim) > 1);
        let waves = waves.filter(|&dim| dim != K || tiling.atoms[K] > 1);
        // No item may name the index that a split adds, and any other index of a group stands for all of it.
        let first = |dim: Dim| {
            let mut group = tiling.orders[dim].iter().copied().chain(nest.product().group(dim));
            group.find(|&index| Some(index) != order.split.part())
        };
        let divided = indices().filter(|&index| tiling.tile[index] > 1 && nest.product().groups[index] != Dim::Unused);
        let (threads, waves): (Named<u32>, Named<u32>) = match tiling.atom {
            None => (divided.map(|index| named(index, tiling.threads[index])).collect(), vec![]),
            Some(_) => (vec![], waves.filter_map(|dim| Some(named(first(dim)?, tiling.atoms[dim]))).collect()),
        };
        let store = match &self.stagings[0] {
            None => StorePath::Direct,
            Some(staging) if staging.tma.is_some() => StorePath::Tma,
            Some(_) => StorePath::Staged,
        };
        let family = tiling.atom.map_or(Family::Fma, |atom| atom.family);
        let operands = self.loops().flat_map(PlannedLoop::operands);
        Schedule {
            tile: indices().map(|index| named(index, tiling.tile[index])).collect(),
            threads,
            waves,
            instruction: Some(Instruction { family, shape: tiling.atom.map(|atom| atom.shape) }),
            stages: Some(self.stages),
            load: operands.map(|planned| (planned.operand.name.clone(), planned.plan.transport)).collect(),
            store: Some(store),
            producers: Some(self.producers),
            persistent: Some(order.persistent),
            order: order.indices.iter().map(|&index| nest.name(index).to_owned()).collect(),
            band: (order.band > 0).then_some(order.band),
            ..self.schedule.clone()
        }
    }
}

/// Keeps only the runs that a kernel with these tilings can take.
fn fit_runs(nest: &mut Nest, tilings: &[Tiling], is_direct: tiling::IsDirect) -> Result<(), PlanError> {
    for (each, tiling) in nest.loops.iter_mut().zip(tilings) {
        let has_ring = each.operands().iter().any(|(_, operand)| !is_direct(operand));
        for product in &mut each.products {
            match product.runs {
                // A ring would drain after every run.
                Some(Runs::Compensated) if tiling.atom.is_some() || has_ring => product.runs = None,
                Some(Runs::Widened { terms, .. }) => {
                    let step = tiling.terms_per_step();
                    require!(
                        step <= terms,
                        "tile",
                        "a step would add {step} terms to one sum, and {terms} may fill an `i32`"
                    );
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// The transport of each operand where it is given, or where it is direct because no two threads need the same element.
fn transports(nest: &Nest, given: &Schedule, tile: &[u32]) -> Result<HashMap<String, Transport>, PlanError> {
    let is_flat = |dim: Dim| nest.product().group(dim).all(|index| tile[index] == 1);
    let is_scalar = given.instruction.is_none_or(|instruction| instruction.family == Family::Fma);
    let wants_ring = given.stages.is_some_and(|stages| stages > 1) || given.producers.is_some_and(|count| count > 0);
    let is_direct = is_scalar && !wants_ring && (nest.product().operands.len() == 1 || is_flat(M) || is_flat(N));
    let operands = nest.operands();
    let direct = operands.iter().filter(|_| is_direct).map(|operand| (operand.name.clone(), Transport::Direct));
    let mut transports: HashMap<_, _> = direct.collect();
    for (name, transport) in &given.load {
        nest.operand("load", name)?;
        transports.insert(name.clone(), *transport);
    }
    let has_ring = operands.iter().any(|operand| transports.get(&operand.name) != Some(&Transport::Direct));
    require!(
        has_ring || given.stages.is_none_or(|stages| stages <= 1),
        "stages",
        "no operand goes through shared memory"
    );
    Ok(transports)
}

fn plan_loops(
    nest: &Nest,
    tilings: Vec<Tiling>,
    order: &TileOrder,
    given: &Schedule,
    transports: &HashMap<String, Transport>,
    has_producers: bool,
) -> Result<Vec<LoopPlan>, PlanError> {
    require!(
        order.cluster.is_none() || nest.product().operands.len() == 2,
        "cluster",
        "its work-groups would share no operand"
    );
    let plan_loop = |(each, mut tiling): (&super::nest::Loop, Tiling)| {
        let is_direct = |(_, operand): &(_, &Operand)| transports.get(&operand.name) == Some(&Transport::Direct);
        let together = slices::repeats_in_slice(nest, each, &mut tiling, each.operands().iter().any(is_direct))?;
        let plan_operand = |((position, operand), &feed): ((usize, &Operand), _)| {
            let sharers =
                order.cluster.filter(|cluster| each.product().groups[cluster.index] != OPERAND_DIMS[position]);
            let (peers, name, product) = (sharers.map_or(1, |cluster| cluster.size), &operand.name, each.product());
            let (transport, vector) = (transports.get(name).copied(), vector_limit(given, name));
            let request = OperandRequest {
                nest,
                product,
                tiling: &tiling,
                operand,
                position,
                feed,
                transport,
                vector,
                has_producers,
                peers,
            };
            let plan = OperandPlan::new(request)?;
            let why = plan.refusals.first().map_or("another copy is asked for", |(_, reason)| reason);
            require!(
                peers == 1 || plan.transport == Transport::Tma,
                "cluster",
                "only TMA can share `{name}`, and {why}"
            );
            Ok(plan)
        };
        let operands = each.operands().into_iter().zip(&tiling.feeds).map(plan_operand).try_collect()?;
        let mut plan = LoopPlan { tiling, operands, lesser: Vec::new(), together, pipeline: Pipeline::None };
        plan.lesser = lesser_tiles(PlannedLoop { nest, order, source: each, plan: &plan }, given);
        Ok(plan)
    };
    nest.loops.iter().zip(tilings).map(plan_loop).collect()
}

/// The tiles of what the scales and the decoded operands of a loop read, but for each operand's largest tensor.
fn lesser_tiles(each: PlannedLoop, given: &Schedule) -> Vec<StoredTile> {
    let (nest, tiling) = (each.nest, each.tiling());
    let decoded = each.operands().filter(|planned| planned.operand.is_decoded).collect_vec();
    let of_operands = decoded.iter().map(|planned| (&planned.operand.value, tiling.operand_layout(planned.position)));
    let scales = each.source.products.iter().flat_map(|product| &product.scales).filter(|_| each.has_ring());
    let values = of_operands.chain(scales.map(|scale| (scale, each.scale_layout()))).collect_vec();
    let reads = values.iter().flat_map(|(value, readers)| value.reads().into_iter().map(move |read| (read, readers)));
    let reads = reads.filter(|(read, _)| decoded.iter().all(|planned| nest.source(planned.operand) != *read));
    let tile = |(read, readers): (&Access, _)| {
        // Their rows are too short for TMA.
        let (transports, vector) = (&copies::LADDER[1..], vector_limit(given, &read.tensor.name));
        let request = StoredRequest {
            nest,
            read,
            tile: &tiling.tile,
            readers,
            transports,
            vector,
            has_producers: false,
            peers: 1,
        };
        StoredTile::new(request).expect("a copy through registers takes anything")
    };
    reads.unique_by(|(read, _)| *read).map(tile).collect()
}

/// The most elements of `tensor` that `schedule` lets one instruction move.
pub fn vector_limit(schedule: &Schedule, tensor: &str) -> u32 {
    schedule.vector.iter().find(|(name, _)| name == tensor).map_or(u32::MAX, |(_, most)| *most)
}

fn check_vectors(nest: &Nest, given: &Schedule) -> Result<(), PlanError> {
    let (parameters, operands) = (nest.setting.signature.parameters.iter(), nest.operands());
    let tensors = parameters
        .filter(|parameter| parameter.shape.is_some())
        .map(|parameter| &parameter.name)
        .chain(operands.iter().map(|operand| &operand.name))
        .chain(nest.stores.iter().map(|store| &store.to.tensor.name));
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
