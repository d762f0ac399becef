//! Plans a chain on a GPU: reductions that read each other's outcomes on the chip.
//!
//! | Module | Decides |
//! |---|---|
//! | `graph`, `online`, `weights`, `exponentials`, `masks` | What is computed: which sums follow a running maximum, and which steps a mask leaves out |
//! | `layouts`, `reduction` | Who holds each operand and each accumulator |
//! | `form` | Where each value is computed, and so the loops |
//! | `split`, `order` | Which work-group takes which tile and which steps |
//! | `resources`, `registers` | Shared memory and registers |

mod explain;
mod exponentials;
mod form;
pub mod graph;
pub mod indices;
pub mod layouts;
mod masks;
mod online;
pub mod order;
pub mod reduction;
mod registers;
mod resources;
mod split;
mod weights;

use super::gpu::registers::ROLE_GRAIN;
use super::gpu::resources::Resources;
use super::{PlanError, find, require};
use crate::expression::{Access, IndexId, Tensor, Value};
use crate::schedule::{Instruction, Named, Schedule, SplitK, StorePath};
use crate::target::Family;
use crate::tile::{self, Split, Threads, TileKernel, TileOrder, TileStmt};
use einsmith_runtime::HostExpr;
use graph::Graph;
use indices::IndexSet;
use itertools::Itertools;
use layouts::{Frame, Memory};
use reduction::matrix::MatrixChoice;
use reduction::{Arithmetic, Steps};
use split::Join;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

const LARGEST_TILE: u32 = 1 << 17;
const MOST_WAYS: u32 = 1 << 16;
/// The registers with which a thread remembers the other tile of a folded pair.
const FOLD_REGISTERS: u32 = 4;

/// A chain that is to be planned under many schedules.
pub struct Chain {
    /// As it was written.
    pub graph: Graph,
    /// The position in the workspace of the first temporary that it may add.
    first_temporary: usize,
    /// What it becomes with loops over some indices and a split of some ways.
    prepared: RefCell<HashMap<(IndexSet, u32), Arc<Prepared>>>,
}

/// What a chain computes once its loops are known.
#[derive(Debug)]
struct Prepared {
    graph: Graph,
    looped: IndexSet,
    memory: Memory,
    /// The parts of its values that are needed in several places.
    repeated: Vec<Value>,
    join: Option<Join>,
}

/// Every choice for the kernel of a chain.
#[derive(Clone, Debug)]
pub struct ChainPlan {
    prepared: Arc<Prepared>,
    /// The kernel, which has no name yet.
    pub form: TileKernel,
    /// What it uses of a unit.
    pub resources: Resources,
    /// The schedule with nothing left out.
    pub schedule: Schedule,
}

impl Chain {
    pub fn new(mut graph: Graph, first_temporary: usize) -> Chain {
        graph.separate_conditions();
        Chain { graph, first_temporary, prepared: RefCell::default() }
    }

    fn prepare(&self, looped: IndexSet, ways: u32) -> Result<Arc<Prepared>, PlanError> {
        if let Some(known) = self.prepared.borrow().get(&(looped, ways)) {
            return Ok(known.clone());
        }
        let mut graph = self.graph.clone();
        graph.run_online(looped);
        graph.coarsen_exponentials();
        let order = Memory::of(&graph).order;
        let join = (ways > 1).then(|| graph.split(ways, looped, &order, self.first_temporary)).transpose()?;
        let prepared = Arc::new(Prepared {
            looped,
            memory: Memory::of(&graph),
            repeated: form::repeated(graph.values()),
            graph,
            join,
        });
        self.prepared.borrow_mut().insert((looped, ways), prepared.clone());
        Ok(prepared)
    }

    /// Plans it under `given`, in which an index with no tile has a tile of 1.
    pub fn plan(&self, given: &Schedule) -> Result<ChainPlan, PlanError> {
        self.check_items(given)?;
        let numbers = |item, named| self.graph.per_index(item, named);
        let ones = |numbers: Vec<Option<u32>>, count: usize| {
            numbers.into_iter().pad_using(count, |_| None).map(|it| it.unwrap_or(1)).collect_vec()
        };
        let (tile, split) =
            (numbers("tile", &given.tile)?, given.split_k.unwrap_or(SplitK { ways: 1, ..SplitK::default() }));
        let prepared = self.prepare(self.graph.looped(&ones(tile.clone(), 0)), split.ways)?;
        let (graph, setting, part) =
            (&prepared.graph, &prepared.graph.setting, prepared.join.as_ref().map(|join| join.part));
        let (tile, target) = (ones(tile, graph.indices.len()), setting.target);
        let instruction = given.instruction.unwrap_or(Instruction { family: Family::Fma, shape: None });
        let (mut waves, atom) =
            (numbers("waves", &given.waves)?, target.mma.iter().find(|atom| atom.family == instruction.family));
        waves.resize(tile.len(), None);
        let producers =
            given.producers.unwrap_or(if atom.is_some_and(|atom| atom.is_async()) { ROLE_GRAIN } else { 0 });
        let (frame, choice) = if instruction.family == Family::Fma {
            require!(given.waves.is_empty(), "waves", "fma is issued by single threads, which `threads` arranges");
            (Frame::scalar(graph, tile, ones(numbers("threads", &given.threads)?, graph.indices.len()))?, None)
        } else {
            let family = instruction.family;
            let atom =
                atom.ok_or_else(|| PlanError::refused("instruction", format!("{} has no {family}", target.name)))?;
            require!(
                given.threads.is_empty(),
                "threads",
                "{family} is issued by groups of threads, which `waves` arranges"
            );
            require!(producers > 0 || !atom.is_async(), "producers", "an asynchronous instruction needs producers");
            let threads = waves.iter().flatten().fold(atom.threads, |threads, &count| threads.saturating_mul(count));
            (Frame::new(graph, tile, threads), Some(MatrixChoice { instruction, waves, has_producers: producers > 0 }))
        };
        let (consumers, most) = (frame.threads, target.limits.threads_per_block);
        require!(consumers.saturating_add(producers) <= most, "waves", "a work-group may have {most} threads");
        let are_waves = [producers, consumers].iter().all(|count| count.is_multiple_of(target.wave));
        require!(
            producers == 0 || (target.features.roles && are_waves),
            "producers",
            "{} cannot have {producers} of them here",
            target.name
        );

        let steps = Steps::new(&frame, &prepared.memory, given, choice.as_ref())?;
        let has_matrix = steps.steps.values().any(|step| matches!(step.arithmetic, Arithmetic::Matrix(_)));
        require!(
            has_matrix || choice.is_none(),
            "instruction",
            "{} computes none of these reductions",
            instruction.family
        );
        let body = form::write(&steps, &prepared.repeated, producers > 0)?;
        require!(producers == 0 || !body.rings.is_empty(), "producers", "no operand goes through shared memory");
        let loops = body.statements.iter().filter(|stmt| matches!(stmt, TileStmt::Loop(_))).count();
        require!(part.is_none() || loops == 1, "split_k", "this kernel has {loops} outer loops");
        let SplitK { ways, interleaved, adjacent, .. } = split;
        let (indices, band) = order::parallel_order(&frame, &prepared.memory, given, part)?;
        let order = TileOrder {
            // Work-groups that start as others end even out tiles of unknown lengths.
            persistent: given.persistent.unwrap_or((producers > 0 && !setting.ragged.has_uneven_tiles()).into()),
            band,
            split: part.map_or(Split::None, |part| Split::Even { part, ways, interleaved, adjacent }),
            ..TileOrder::plain(indices, &frame.tile)
        };
        let mut form = TileKernel {
            name: String::new(),
            target,
            signature: setting.signature.clone(),
            facts: setting.facts.clone(),
            indices: graph.indices.clone(),
            ragged: setting.ragged.clone(),
            tile: frame.tile.clone(),
            order,
            threads: Threads { consumers, producers, registers: None, blocks_per_unit: 1 },
            vector_limits: given.vector.clone(),
            tiles: body.tiles,
            rings: body.rings,
            body: body.statements,
        };
        resources::choose_buffers(&mut form, &steps, body.stream)?;
        let mut resources = resources::choose_registers(&mut form)?;
        (producers > 0).then(|| resources::take_turns(&mut form, &mut resources));
        order::fold(setting, &mut form);
        resources.registers += if form.order.folded { FOLD_REGISTERS } else { 0 };
        let schedule = Schedule {
            instruction: Some(instruction),
            stages: given.stages.or(Some(body.stream.map_or(1, |ring| form.slots(ring)))),
            ..self.complete(&form, &steps)
        };
        Ok(ChainPlan { prepared: prepared.clone(), form, resources, schedule })
    }

    /// Refuses the items that mean nothing for a chain, and those that are out of range.
    fn check_items(&self, given: &Schedule) -> Result<(), PlanError> {
        let others = [
            ("fuse", !given.fuse.is_empty()),
            ("micro", !given.micro.is_empty()),
            ("lanes", given.lanes.is_some()),
            ("rows", given.rows.is_some()),
            ("cluster", !given.cluster.is_empty()),
            ("split_k", given.split_k.is_some_and(|split| split.atomic)),
            ("stream_k", given.stream_k == Some(true)),
            ("repack", !given.repack.is_empty()),
            ("decode", !given.decode.is_empty()),
            ("method", given.method.is_some()),
            ("stagger", given.stagger.is_some_and(|steps| steps > 1)),
            ("multiple_of", !given.multiple_of.is_empty()),
        ];
        if let Some((item, _)) = others.into_iter().find(|(_, is_given)| *is_given) {
            return Err(PlanError::refused(item, "a kernel whose reductions read each other does not take it"));
        }
        let ways = given.split_k.map_or(1, |split| split.ways);
        require!(
            (1..=MOST_WAYS).contains(&ways),
            "split_k",
            "a reduction is split from 1 to {MOST_WAYS} ways, not {ways}"
        );
        for (name, extent) in &given.tile {
            require!(*extent <= LARGEST_TILE, "tile", "`{name}` is {extent}, and the limit is {LARGEST_TILE}");
        }
        let parameters = self.graph.setting.signature.parameters.iter().filter(|parameter| parameter.shape.is_some());
        for (name, most) in &given.vector {
            find("vector", "tensor", name, parameters.clone().map(|parameter| parameter.name.as_str()))?;
            require!(*most > 0, "vector", "`{name}` is 0, and must be at least 1");
        }
        Ok(())
    }

    /// The schedule of `steps` with the choices that `form` has made.
    fn complete(&self, form: &TileKernel, steps: &Steps) -> Schedule {
        let name = |index: IndexId| self.graph.name(index).to_owned();
        let tile: Named<u32> = (0..self.graph.indices.len()).map(|index| (name(index), form.tile[index])).collect();
        let operands = steps.steps.values().flat_map(|step| &step.operands);
        let store = form.statements().into_iter().find_map(|stmt| match stmt {
            TileStmt::Store(tile::Store { path: tile::StorePath::Staged(staging), .. }) => {
                Some(if staging.tma.is_some() { StorePath::Tma } else { StorePath::Staged })
            }
            TileStmt::Store(_) => Some(StorePath::Direct),
            _ => None,
        });
        Schedule {
            tile,
            load: operands.filter_map(|operand| Some((operand.name.clone()?, operand.transport()))).collect(),
            store,
            producers: Some(form.threads.producers),
            persistent: Some(form.order.persistent),
            band: steps.given.band.or((form.order.band > 0).then_some(form.order.band)),
            order: form.order.indices.iter().map(|&index| name(index)).collect(),
            ..steps.given.clone()
        }
    }
}

impl ChainPlan {
    /// What it computes.
    pub fn graph(&self) -> &Graph {
        &self.prepared.graph
    }

    /// What the launch computes that joins the parts of a split loop.
    pub fn join(&self) -> Option<&Graph> {
        self.prepared.join.as_ref().map(|join| &join.graph)
    }

    /// Whether its registers may not be enough.
    pub fn may_spill(&self) -> bool {
        self.resources.registers > self.resources.register_limit || registers::overfills_scalar_registers(&self.form)
    }

    /// The share of its terms that it computes. A mask spares it the rest.
    pub fn share_of_terms(&self) -> f64 {
        let masked = |steps: &tile::Loop| match steps.within.is_always() {
            true => 1.0,
            false => order::share_of_steps(&self.graph().setting, &self.form, steps),
        };
        self.form.outer_loops().map(masked).reduce(f64::max).unwrap_or(1.0)
    }

    /// The tensors in which it leaves the parts of a split loop.
    pub fn parts(&self) -> impl Iterator<Item = &Arc<Tensor>> {
        let is_part = |to: &&Access| self.prepared.join.as_ref().is_some_and(|join| to.uses(join.part));
        self.graph().stores.iter().map(|store| &store.to).filter(is_part).map(|to| &to.tensor)
    }

    /// The bytes of each temporary that it adds to the workspace.
    pub fn temporaries(&self) -> Vec<HostExpr> {
        self.parts().sorted_by_key(|tensor| tensor.storage).map(|tensor| tensor.dense_bytes()).collect()
    }
}
