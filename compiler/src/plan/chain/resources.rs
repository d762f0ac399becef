//! What a chain's kernel takes of a unit: the depth of its rings, the staging of its results, and its registers.

use super::graph::span_of;
use super::reduction::{Arithmetic, Steps};
use super::registers::tile_registers;
use crate::plan::gpu::registers::{BOOKKEEPING, LEAN_PRODUCER, ROLE_GRAIN, least_launch_registers};
use crate::plan::gpu::resources::Resources;
use crate::plan::gpu::staging::{DirectStore, StagingRequest};
use crate::plan::gpu::vector_limit;
use crate::plan::{PlanError, require};
use crate::schedule::StorePath;
use crate::tile::{self, Pipeline, RingId, RoleRegisters, Staging, Store, TileKernel, TileStmt, Transfer};
use itertools::Itertools;

const DEEPEST: u32 = 64;
/// With producers, the slots that come before all other uses of shared memory, and the most that help.
const NEEDED_SLOTS: u32 = 4;
const USEFUL_SLOTS: u32 = 8;
/// The registers of a producer that only starts TMA, where three or more warpgroups need the rest.
const LEANEST_PRODUCER: u32 = 32;
/// The same where two need more than a lean producer leaves them. It is the least that a thread can have.
const BAREST_PRODUCER: u32 = 24;

/// A kernel whose buffers are being chosen.
struct Draft<'a> {
    form: &'a mut TileKernel,
    budget: u64,
}

impl Draft<'_> {
    fn fits(&self) -> bool {
        tile::allocate(self.form).bytes <= self.budget
    }

    /// Gives `ring` as many slots as fit, up to `most`.
    fn deepen(&mut self, ring: RingId, most: u32) {
        while self.form.slots(ring) < most {
            self.form.rings[ring.0 as usize].slots += 1;
            if !self.fits() {
                self.form.rings[ring.0 as usize].slots -= 1;
                return;
            }
        }
    }

    /// Gives the store numbered `number` the first of `options` that fits, and says whether one does.
    fn stage(&mut self, number: usize, options: Vec<Staging>) -> bool {
        let staged = options.into_iter().map(|staging| tile::StorePath::Staged(staging.into()));
        let position = staged.chain([tile::StorePath::Direct]).position(|path| {
            stores(&mut self.form.body).swap_remove(number).path = path;
            self.fits()
        });
        position.is_some() && matches!(stores(&mut self.form.body)[number].path, tile::StorePath::Staged(_))
    }
}

fn stores(body: &mut [TileStmt]) -> Vec<&mut Store> {
    let each = body.iter_mut().flat_map(|stmt| match stmt {
        TileStmt::Store(store) => vec![store],
        TileStmt::Loop(steps) => stores(&mut steps.body),
        _ => Vec::new(),
    });
    each.collect()
}

/// Divides shared memory between the ring `stream`, the staging of results, and the other rings.
pub fn choose_buffers(form: &mut TileKernel, steps: &Steps, stream: Option<RingId>) -> Result<(), PlanError> {
    let (given, limits, has_producers) = (steps.given, form.target.limits, form.threads.producers > 0);
    let share = (limits.shared_per_unit / form.order.persistent.max(1)).saturating_sub(limits.shared_overhead);
    let mut draft = Draft { form, budget: share.min(limits.shared_per_block).into() };
    if let Some(stages) = given.stages {
        require!((1..=DEEPEST).contains(&stages), "stages", "a pipeline has from 1 to {DEEPEST} stages, not {stages}");
        require!(!draft.form.rings.is_empty() || stages == 1, "stages", "no operand passes through shared memory");
        // At sizes that need no loop, a schedule that was made for longer rows has more stages than steps.
        let has_loop = draft.form.outer_loops().next().is_some();
        stream.inspect(|&ring| {
            if has_loop { draft.form.rings[ring.0 as usize].slots = stages } else { draft.deepen(ring, stages) }
        });
    }
    let (needed, budget) = (tile::allocate(draft.form).bytes, draft.budget);
    let item = if given.stages > Some(1) { "stages" } else { "tile" };
    require!(draft.fits(), item, "a work-group needs {needed} bytes of shared memory, and may have {budget}");
    let open = stream.filter(|_| given.stages.is_none());
    open.inspect(|&ring| draft.deepen(ring, if has_producers { NEEDED_SLOTS } else { 2 }));
    for (number, store) in
        stores(&mut draft.form.body).into_iter().map(|store| store.clone()).collect_vec().iter().enumerate()
    {
        let asked = given.store.filter(|path| number == 0 && *path != StorePath::Direct);
        let options = stagings(draft.form, steps, store);
        let why = options.as_ref().err().map_or("it does not fit in shared memory", String::as_str).to_owned();
        let is_staged = draft.stage(number, options.unwrap_or_default());
        require!(is_staged || asked.is_none(), "store", "{why}");
    }
    if has_producers && draft.form.order.persistent > 0 {
        // The next tile's operands can then be loaded while this one's are still in use.
        let rings = (0..draft.form.rings.len() as u32).map(RingId);
        rings.filter(|&ring| Some(ring) != stream).for_each(|ring| draft.deepen(ring, 2));
    }
    open.filter(|_| has_producers).inspect(|&ring| draft.deepen(ring, USEFUL_SLOTS));
    if let (Some(ring), false) = (stream, has_producers) {
        let slots = draft.form.slots(ring);
        run_ahead(&mut draft.form.body, ring, slots);
    }
    Ok(())
}

/// The ways to stage `store` that the schedule allows and that are worth having.
fn stagings(form: &TileKernel, steps: &Steps, store: &Store) -> Result<Vec<Staging>, String> {
    let is_whole = form.order.indices.iter().all(|&index| span_of(&store.to).contains(index));
    let holder = steps.steps.values().find_map(|step| match &step.arithmetic {
        Arithmetic::Matrix(matrix) if step.sums == store.layout && is_whole => Some(matrix),
        _ => None,
    });
    let matrix = holder.ok_or("only the accumulators of a matrix instruction are staged here")?;
    let (nest, tiling, result, vector) =
        (&matrix.nest, &matrix.tiling, &store.to, vector_limit(steps.given, &store.to.tensor.name));
    let request = StagingRequest { nest, tiling, result, cluster_tile: &form.tile, vector };
    let by_tma = || match form.threads.producers {
        0 => Err("TMA is used only in kernels that have producers".to_owned()),
        _ => request.options(StorePath::Tma),
    };
    match steps.given.store {
        Some(StorePath::Direct) => Ok(Vec::new()),
        Some(StorePath::Tma) => by_tma(),
        Some(StorePath::Staged) => request.options(StorePath::Staged),
        None if matrix.atom.is_async()
            && let Ok(options) = by_tma() =>
        {
            Ok(options)
        }
        None if DirectStore::of(nest, tiling, result).efficiency() < 0.7 => request.options(StorePath::Staged),
        None => Ok(Vec::new()),
    }
}

/// Lets the loops that fill `ring` load ahead, as far as its `slots` allow.
fn run_ahead(body: &mut [TileStmt], ring: RingId, slots: u32) {
    for stmt in body {
        let TileStmt::Loop(steps) = stmt else { continue };
        steps.pipeline = match steps.body.first() {
            Some(TileStmt::Fill { ring: own, .. }) if *own == ring && slots > 1 => Pipeline::Slots,
            Some(TileStmt::Fill { ring: own, loads })
                if *own == ring && loads.iter().all(|load| matches!(load.by, Transfer::Registers(_))) =>
            {
                Pipeline::Registers
            }
            _ => Pipeline::None,
        };
        run_ahead(&mut steps.body, ring, slots);
    }
}

/// Lets the loops of `form` whose steps start and end with products take turns, if they have the registers for that.
pub fn take_turns(form: &mut TileKernel, resources: &mut Resources) {
    let mut turned = form.clone();
    for stmt in &mut turned.body {
        if let TileStmt::Loop(steps) = stmt
            && steps.ends().is_some_and(|(_, ring)| form.slots(ring) > 1)
        {
            steps.pipeline = Pipeline::Turns;
        }
    }
    let registers = tile_registers(&turned).saturating_add(BOOKKEEPING);
    if registers <= resources.register_limit.max(resources.registers) {
        (*form, resources.registers) = (turned, registers);
    }
}

/// `registers`, and those for the reads that a code generator moves ahead of scalar arithmetic.
fn with_hoisted(form: &TileKernel, registers: u32) -> u32 {
    let statements = form.statements();
    let is_scalar = !statements.iter().any(|stmt| matches!(stmt, TileStmt::Mma(_)));
    let has_slices = statements.iter().any(|stmt| matches!(stmt, TileStmt::Slices(_)));
    let hoists = form.target.features.hoists_reads && is_scalar && has_slices;
    registers.saturating_add(if hoists { registers - BOOKKEEPING } else { 0 })
}

/// Sets the registers of the threads of `form`, and returns all that it uses.
pub fn choose_registers(form: &mut TileKernel) -> Result<Resources, PlanError> {
    let (target, tile::Threads { consumers, producers, .. }) = (form.target, form.threads);
    let (limits, threads, shared_bytes) = (target.limits, consumers + producers, tile::allocate(form).bytes as u32);
    let (statements, registers) = (form.statements(), tile_registers(form).saturating_add(BOOKKEEPING));
    let atoms = statements.iter().filter_map(|stmt| if let TileStmt::Mma(mma) = stmt { Some(mma.atom) } else { None });
    let least = atoms.map(least_launch_registers).max().unwrap_or(0);
    let by_shared = limits.shared_per_unit / (shared_bytes + limits.shared_overhead).max(1);
    let (resident, asked) =
        (by_shared.min(limits.threads_per_unit / threads.next_multiple_of(target.wave)), form.order.persistent);
    require!(asked <= resident, "persistent", "{resident} of these work-groups fit in a unit, not {asked}");
    let wanted = with_hoisted(form, registers);
    let roomy =
        (1..=resident.min(16)).rev().find(|&blocks| target.launch_registers(threads, blocks) >= wanted.max(least));
    let blocks_per_unit = if asked > 0 { asked } else { roomy.unwrap_or(1) };
    let launched = target.launch_registers(threads, blocks_per_unit);
    require!(
        least <= launched,
        "tile",
        "an instruction needs each thread to start with {least} registers, and it has {launched}"
    );
    let left_by = |producer: u32| {
        (launched + launched.saturating_sub(producer) * producers / consumers).min(limits.registers_per_thread) / 8 * 8
    };
    let producer = form.all_loads().map(|load| match load.by {
        Transfer::Registers(_) => 104,
        Transfer::Async(_) => 72,
        Transfer::Tma(_) if consumers > 2 * ROLE_GRAIN => LEANEST_PRODUCER,
        Transfer::Tma(_) if registers > left_by(LEAN_PRODUCER) && form.ragged.is_empty() => BAREST_PRODUCER,
        Transfer::Tma(_) => LEAN_PRODUCER,
    });
    let can_give =
        target.features.role_registers && [producers, consumers].iter().all(|count| count.is_multiple_of(ROLE_GRAIN));
    let role_registers = producer.max().filter(|&producer| producers > 0 && can_give && producer < launched);
    let role_registers = role_registers.map(|producer| RoleRegisters { producer, consumer: left_by(producer) });
    let role_registers = role_registers.filter(|each| each.consumer > launched);
    let register_limit = role_registers.map_or(launched, |each| each.consumer);
    if registers > register_limit + BOOKKEEPING {
        let reason =
            format!("each of {consumers} threads would need about {registers} registers, and may use {register_limit}");
        return Err(PlanError::refused("tile", reason).help("make the tile smaller, or give it more threads"));
    }
    form.threads = tile::Threads { consumers, producers, registers: role_registers, blocks_per_unit };
    Ok(Resources { threads, shared_bytes, registers: wanted, register_limit, blocks_per_unit, role_registers })
}
