//! What a kernel takes of a unit: threads, registers and shared memory.

use super::Plan;
use super::instruction::sum_registers;
use super::staging::Staging;
use super::tiling::{Feed, Tiling};
use crate::expression::{Access, Value};
use crate::layout::Dim::{Batch, K, M, N, Reg};
use crate::plan::nest::{Nest, SIDE_DIMS};
use crate::plan::{PlanError, require};
use crate::schedule::Transport;
use crate::target::MmaAtom;
use einsmith_runtime::Element;
use num_integer::gcd;

/// Threads change their number of registers in groups of this many.
pub const ROLE_GRAIN: u32 = 128;
/// The bytes of a barrier in shared memory.
pub const BARRIER_BYTES: u32 = 8;
/// Registers for addresses, counters and masks.
const BOOKKEEPING: u32 = 32;
/// Registers beyond those for the walk over tiles and the ring's barriers, in a kernel with roles.
const ROLE_MARGIN: u32 = 16;
/// The registers of a producer that only starts the copy engine.
const LEAN_PRODUCER: u32 = 40;
/// Registers that the assembler needs beside the sums of one instruction that reads shared memory.
const QUEUED_OVERHEAD: u32 = 26;
/// The assembler refuses a matrix instruction on `f64` in a kernel that starts with fewer registers.
const FEWEST_FOR_F64: u32 = 64;
/// The most vectors that a thread copies without a loop, and so the most that it holds while it multiplies.
pub const MOST_UNROLLED_VECTORS: u32 = 32;
/// The most instructions of one step that are written out without a loop; compile time grows faster than they do.
const MOST_UNROLLED: u32 = 1024;
/// With fewer registers of sums than this, enough sub-groups share a unit to hide each other's reads.
const FEWEST_TO_READ_AHEAD: u32 = 64;
/// The most operand registers that a thread may load at once; beyond the target's, they spill.
const MOST_OPERAND_REGISTERS: u32 = 1024;
/// More elements than any unit holds, and few enough that their bytes are counted in 32 bits.
const LARGEST_OPERAND_TILE: u64 = 1 << 24;

/// A work-group's share of a unit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    /// Its threads.
    pub threads: u32,
    /// Its shared memory in bytes.
    pub shared_bytes: u32,
    /// An estimate of the registers that a multiplying thread needs.
    pub registers: u32,
    /// The registers that such a thread may have.
    pub register_limit: u32,
    /// The work-groups that fit in a unit.
    pub blocks_per_unit: u32,
    /// The registers of producers and of the others, where the first give some to the second.
    pub role_registers: Option<[u32; 2]>,
    /// Whether a thread holds two slices of operands: it reads the next while it multiplies one.
    pub reads_ahead: bool,
}

impl Resources {
    /// The resources of `plan`, which are within the target's.
    pub fn of(plan: &Plan) -> Result<Resources, PlanError> {
        let (target, consumers) = (plan.nest.setting.target, plan.tiling.consumers());
        let (limits, threads) = (target.limits, consumers.saturating_add(plan.producers));
        let most = limits.threads_per_block;
        require!(
            threads <= most,
            "producers",
            "a work-group would have {threads} threads, and {} allows {most}",
            target.name
        );
        let shared_bytes = shared_bytes(plan, plan.stages, plan.staging.as_ref()) as u32;
        let (held, operands) = (accumulator_registers(plan), operand_registers(plan));
        require!(
            operands <= MOST_OPERAND_REGISTERS,
            "tile",
            "a thread would load {operands} registers of operands at once"
        );
        let registers = held + operands + copy_registers(plan) + BOOKKEEPING;

        let by_shared = limits.shared_per_unit / (shared_bytes + limits.shared_overhead).max(1);
        let resident = by_shared.min(limits.threads_per_unit / threads.next_multiple_of(target.wave));
        let asked = plan.walk.persistent;
        require!(asked <= resident, "persistent", "{resident} of these work-groups fit in a unit, not {asked}");
        let needed = registers.max(plan.tiling.atom.map_or(0, least_launch_registers));
        let roomy = (1..=resident.min(8)).rev().find(|&blocks| target.launch_registers(threads, blocks) >= needed);
        let blocks_per_unit = if asked > 0 { asked } else { roomy.unwrap_or(1) };
        let launched = target.launch_registers(threads, blocks_per_unit);
        if let Some(atom) = plan.tiling.atom
            && least_launch_registers(atom) > launched
        {
            let reason = format!(
                "{} on {} columns needs each thread to start with {} registers, and {} threads in a unit get {launched}",
                atom.family,
                atom.shape[1],
                least_launch_registers(atom),
                threads * blocks_per_unit
            );
            return Err(PlanError::refused("instruction", reason).help("use a narrower instruction, or fewer threads"));
        }
        let role_registers = role_registers(plan, launched).filter(|_| registers + ROLE_MARGIN > launched);
        let register_limit = role_registers.map_or(launched, |[_, consumer]| consumer);
        if held + BOOKKEEPING > register_limit {
            let reason = format!(
                "each of {consumers} threads would hold {held} registers of sums, and may use {register_limit} in all"
            );
            return Err(PlanError::refused("tile", reason).help("make the tile smaller, or give it more threads"));
        }
        let is_skewed = plan.producers == 0 && plan.stages > 1 && !plan.uses(Transport::Direct);
        let reads_ahead = is_skewed
            && (2..=slices_unrolled(plan)).contains(&slices(plan))
            && held >= FEWEST_TO_READ_AHEAD
            && registers + operands <= register_limit;
        let in_steps = registers + coordinate_registers(plan) + if reads_ahead { operands } else { 0 };
        // A kernel that promotes has no products in flight between steps, and so less to remember.
        let saved = plan.promoted_after().filter(|_| role_registers.is_some()).map_or(0, |_| ROLE_MARGIN / 2);
        let registers = (in_steps - saved).max(sums_at_the_end(plan) + epilogue_registers(plan) + BOOKKEEPING);
        Ok(Resources { threads, shared_bytes, registers, register_limit, blocks_per_unit, role_registers, reads_ahead })
    }

    /// Whether the registers may not be enough.
    pub fn may_spill(&self) -> bool {
        self.registers + if self.role_registers.is_some() { ROLE_MARGIN } else { 0 } > self.register_limit
    }
}

/// Refuses a tiling that is far too large, before anything is enumerated over it.
pub fn check_threads(plan: &Plan) -> Result<(), PlanError> {
    let (target, tiling) = (plan.nest.setting.target, &plan.tiling);
    let (threads, most) = (tiling.consumers(), target.limits.threads_per_block);
    let item = if tiling.atom.is_some() { "waves" } else { "threads" };
    require!(threads <= most, item, "a work-group would have {threads} threads, and {} allows {most}", target.name);
    let sums = [M, N, Batch].map(|dim| u64::from(tiling.size(dim))).iter().product::<u64>();
    let room = target.limits.registers_per_unit;
    if sums > room.into() {
        let reason = format!("its {sums} results do not fit in the {room} registers of a unit");
        return Err(PlanError::refused("tile", reason).help("make the tile smaller"));
    }
    let operand = sums.saturating_mul(tiling.size(K).into()) / u64::from(tiling.size(M).min(tiling.size(N)));
    if operand > LARGEST_OPERAND_TILE {
        let reason = format!("a step's {operand} elements of one operand fit in neither shared memory nor registers");
        return Err(PlanError::refused("tile", reason).help("make the tile smaller"));
    }
    Ok(())
}

/// The shared memory that a work-group may have.
pub fn shared_budget(plan: &Plan) -> u32 {
    let limits = plan.nest.setting.target.limits;
    let share = (limits.shared_per_unit / plan.walk.persistent.max(1)).saturating_sub(limits.shared_overhead);
    share.min(limits.shared_per_block)
}

/// The shared memory of `plan` with `stages` and `staging`. Without producers, the epilogue reuses the ring.
pub fn shared_bytes(plan: &Plan, stages: u32, staging: Option<&Staging>) -> u64 {
    let ring = u64::from(plan.stage_bytes()) * u64::from(stages);
    let epilogue = u64::from(staging.map_or(0, Staging::bytes)) + u64::from(exchange_bytes(plan));
    if plan.producers > 0 { ring + epilogue + u64::from(2 * BARRIER_BYTES * stages) } else { ring.max(epilogue) }
}

/// Of the issuers that share a sum, how many join theirs by shuffles, and how many such groups meet in shared memory.
pub fn sharers(tiling: &Tiling, wave: u32) -> [u32; 2] {
    let weight = tiling.thread_weight(K);
    let can_shuffle = wave.is_multiple_of(weight) && tiling.consumers().is_multiple_of(wave);
    let shuffled = if can_shuffle { gcd(tiling.issuers[K], wave / weight) } else { 1 };
    [shuffled, tiling.issuers[K] / shuffled]
}

/// The shared memory through which threads join their parts of a sum.
pub fn exchange_bytes(plan: &Plan) -> u32 {
    let tiling = &plan.tiling;
    let [_, groups] = sharers(tiling, plan.nest.setting.target.wave);
    let sums = tiling.accumulator_layout().size(Reg) * (tiling.consumers() / tiling.issuers[K]);
    ((groups - 1) * tiling.accumulator(&plan.nest).bytes()).saturating_mul(sums).min(1 << 30).next_multiple_of(16)
}

/// The repeats along K whose operands a thread loads together.
pub fn repeats_loaded_together(plan: &Plan) -> u32 {
    // Loads from global memory are all started before the first is needed.
    if plan.uses(Transport::Direct) { plan.tiling.repeats[K] } else { plan.tiling.interleave[K] }
}

/// The slices of a step, each of which has the repeats that are loaded together.
pub fn slices(plan: &Plan) -> u32 {
    plan.tiling.repeats[K] / repeats_loaded_together(plan)
}

/// The most slices that are written out without a loop.
pub fn slices_unrolled(plan: &Plan) -> u32 {
    let (tiling, sum) = (&plan.tiling, plan.tiling.accumulator(&plan.nest));
    let weight = sum.parts().pow(2) * if tiling.atom.is_some() { 4 } else { 1 };
    let instructions = repeats_loaded_together(plan) * tiling.repeats[M] * tiling.repeats[N] * tiling.repeats[Batch];
    (MOST_UNROLLED / weight / instructions).max(1)
}

fn accumulator_registers(plan: &Plan) -> u32 {
    let tiling = &plan.tiling;
    sum_registers(&plan.nest, tiling.atom, tiling.accumulator_layout().size(Reg), tiling.accumulator(&plan.nest))
}

fn sums_at_the_end(plan: &Plan) -> u32 {
    plan.tiling.accumulator_layout().size(Reg) * plan.tiling.accumulator(&plan.nest).bytes().div_ceil(4)
}

/// About the most registers of sums that each thread of so many `issuers` of `atom` can hold.
pub fn most_sum_registers(nest: &Nest, atom: &MmaAtom, issuers: u32) -> u32 {
    let limits = nest.setting.target.limits;
    let producers = if atom.reads_shared { ROLE_GRAIN * LEAN_PRODUCER } else { 0 };
    let share = (limits.registers_per_unit - producers) / issuers.saturating_mul(atom.threads).max(1);
    share.min(limits.registers_per_thread).saturating_sub(BOOKKEEPING)
}

fn operand_registers(plan: &Plan) -> u32 {
    let tiling = &plan.tiling;
    let loaded = (0..plan.operands.len()).filter(|&side| tiling.feeds[side] != Feed::Descriptor);
    let registers = loaded.map(|side| {
        let elements = tiling.operand_layout(side).size(Reg) / tiling.repeats[K];
        let stored = plan.nest.product.sides[side].value.element();
        // Scalar operands from shared memory are widened together, and the narrowest fills a register.
        let scalar = if plan.uses(Transport::Direct) { 1 } else { plan.nest.product.pair_type.bytes().max(4) };
        let bytes = stored.bytes().max(tiling.atom.map_or(scalar, |atom| atom.a.element.bytes() * stored.parts()));
        elements.saturating_mul(repeats_loaded_together(plan) * bytes) / 4
    });
    registers.fold(0, u32::saturating_add)
}

/// The registers for tensors as large as the result that the epilogue reads, two batches at a time.
fn epilogue_registers(plan: &Plan) -> u32 {
    let (nest, sums) = (&plan.nest, plan.tiling.accumulator_layout().size(Reg));
    let batch = plan.staging.as_ref().map_or(direct_batch(nest.result.tensor.element), |staging| sums / staging.pieces);
    let is_whole = |access: &&Access| nest.free().all(|index| access.subscripts.iter().any(|axis| axis.uses(index)));
    let bytes = nest.product.epilogue.reads().into_iter().filter(is_whole).map(|access| access.tensor.element.bytes());
    bytes.sum::<u32>().saturating_mul(sums.min(2 * batch)) / 4
}

/// The registers for the indices that the epilogue takes as values, which may be worked out before the first step.
fn coordinate_registers(plan: &Plan) -> u32 {
    let is_index = |node: &&Value| matches!(node, Value::Integer(_, subscript) if !subscript.indices().is_empty());
    let sums = plan.tiling.accumulator_layout().size(Reg);
    if plan.nest.product.epilogue.nodes().iter().any(is_index) { sums / 4 } else { 0 }
}

/// How many results of type `element` are computed together when they are stored directly.
pub fn direct_batch(element: Element) -> u32 {
    128 / element.bytes().max(4)
}

/// The registers that multiplying threads spend on copies, when there are no producers to do them.
fn copy_registers(plan: &Plan) -> u32 {
    let copied =
        plan.operands.iter().enumerate().filter(|(_, operand)| operand.shared.is_some() && plan.producers == 0);
    let registers = copied.map(|(side, operand)| {
        let vectors = vectors(plan, side, plan.tiling.consumers());
        let words = (operand.run * plan.nest.lead(side).tensor.element.bytes()).div_ceil(4);
        let is_held = operand.transport == Transport::Registers && vectors <= MOST_UNROLLED_VECTORS;
        6 + if is_held { vectors * words } else { 0 }
    });
    registers.sum()
}

/// The vectors of one step of `side` that each of `threads` copies.
fn vectors(plan: &Plan, side: usize, threads: u32) -> u32 {
    let elements: u32 = [SIDE_DIMS[side], K, Batch].iter().map(|&dim| plan.tiling.size(dim)).product();
    (elements / plan.operands[side].run).div_ceil(threads)
}

/// The registers that a launch must give each thread for `atom` to assemble, however many its role takes later.
pub fn least_launch_registers(atom: &MmaAtom) -> u32 {
    match atom.acc.element {
        _ if atom.reads_shared => atom.acc.layout.size(Reg) + QUEUED_OVERHEAD,
        Element::F64 => FEWEST_FOR_F64,
        _ => 0,
    }
}

fn role_registers(plan: &Plan, launched: u32) -> Option<[u32; 2]> {
    let (target, producers, consumers) = (plan.nest.setting.target, plan.producers, plan.tiling.consumers());
    let is_possible = target.features.role_registers
        && producers > 0
        && producers.is_multiple_of(ROLE_GRAIN)
        && consumers.is_multiple_of(ROLE_GRAIN);
    let started = (0..plan.operands.len()).filter(|&side| plan.operands[side].transport == Transport::Async);
    // The assembler works out the address of each asynchronous copy while the slot is still awaited.
    let addresses =
        2 * started.map(|side| vectors(plan, side, producers.max(1))).sum::<u32>().min(MOST_UNROLLED_VECTORS);
    let producer = match (plan.uses(Transport::Registers), plan.uses(Transport::Async)) {
        (true, _) => 104,
        (_, true) => (24 + addresses).next_multiple_of(8).max(56),
        _ => LEAN_PRODUCER,
    };
    let spare = launched.checked_sub(producer).filter(|_| is_possible)? * producers;
    let consumer = (launched + spare / consumers).min(target.limits.registers_per_thread) / 8 * 8;
    (consumer > launched).then_some([producer, consumer])
}
