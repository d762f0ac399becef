//! What a kernel takes of a unit: its threads, and an estimate of its registers.

use super::Plan;
use super::loops::{PlannedLoop, PlannedOperand};
use super::registers::{
    BOOKKEEPING, LEAN_PRODUCER, RAGGED_COPIES, ROLE_GRAIN, least_launch_registers, looked_up_vector, sum_registers,
    words,
};
use super::tiling::{Feed, Tiling};
use crate::expression::{Access, Value};
use crate::layout::Dim::{Batch, K, M, N, Reg};
use crate::layout::OPERAND_DIMS;
use crate::plan::instruction::{held_as, promotes};
use crate::plan::nest::{Nest, Norm};
use crate::plan::product::Product;
use crate::plan::{PlanError, require};
use crate::schedule::Transport;
use crate::target::{Backend, Target};
use crate::tile::{MOST_UNROLLED_VECTORS, Pipeline, RoleRegisters, direct_batch};

/// Registers beyond those for the loop over tiles and the ring's barriers, in a kernel with producers.
const ROLE_MARGIN: u32 = 16;
/// With fewer registers of sums than this, enough sub-groups share a unit to hide each other's reads.
const FEWEST_TO_READ_AHEAD: u32 = 64;
/// About the most elements of an operand that the assembler leaves waiting for a norm while it multiplies.
const MOST_KEPT_BY_A_NORM: u32 = 12;
/// A margin, in fragments of sums, for the scaled products that the assembler starts before it finishes the first.
const SCALED_MARGIN: u32 = 28;
/// The registers for an element that is decoded by itself, over the slices whose work the compiler mixes.
const UNPAIRED_ELEMENT: u32 = 8;
/// The registers that any instruction can name. Where there are more, only loads, stores and products reach those.
const NAMED_REGISTERS: u32 = 256;
/// With more registers of sums than this, LLVM moves them between those two files at every step.
const MOST_SUMS_IN_PLACE: u32 = 128;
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
    /// An estimate of the registers that a consumer needs.
    pub registers: u32,
    /// The registers that a consumer may have.
    pub register_limit: u32,
    /// The work-groups that fit in a unit.
    pub blocks_per_unit: u32,
    /// The registers of each role, where producers give some to consumers.
    pub role_registers: Option<RoleRegisters>,
}

impl Resources {
    /// The resources of `plan`, which are within the target's, and the pipeline that they allow each loop.
    pub fn of(plan: &Plan, shared_bytes: u32) -> Result<(Resources, Vec<Pipeline>), PlanError> {
        let (target, tiling) = (plan.nest.setting.target, plan.tiling());
        let (limits, consumers) = (target.limits, tiling.consumers());
        let (threads, most) = (consumers.saturating_add(plan.producers), limits.threads_per_block);
        require!(
            threads <= most,
            "producers",
            "a work-group would have {threads} threads, and {} allows {most}",
            target.name
        );
        let held = sum_registers(&plan.nest, tiling.atom, tiling.accumulators())
            + plan.loops().map(norm_registers).sum::<u32>();
        let operands = plan.loops().map(operand_registers).max().unwrap_or(0);
        require!(
            operands <= MOST_OPERAND_REGISTERS,
            "tile",
            "a thread would load {operands} registers of operands at once"
        );
        let in_one_slice = |each: PlannedLoop| {
            held + operand_registers(each)
                + scale_registers(each)
                + computing_registers(each)
                + copy_registers(plan, each)
                + BOOKKEEPING
        };
        let interleaved = |each: PlannedLoop| {
            let registers = held + interleaved_registers(each);
            let has_room = registers <= target.launch_registers(threads, plan.order.persistent.max(1))
                && registers - held <= NAMED_REGISTERS;
            let suits = (FEWEST_TO_READ_AHEAD..=MOST_SUMS_IN_PLACE).contains(&held)
                && (plan.stages > 1 || !each.uses(Transport::Async));
            (has_room && suits && each.can_interleave()).then_some(registers)
        };
        let in_loop = |each: PlannedLoop| interleaved(each).unwrap_or_else(|| in_one_slice(each));
        let registers = plan.loops().map(in_loop).max().unwrap_or(0);

        let by_shared = limits.shared_per_unit / (shared_bytes + limits.shared_overhead).max(1);
        let resident = by_shared.min(limits.threads_per_unit / threads.next_multiple_of(target.wave));
        let asked = plan.order.persistent;
        require!(asked <= resident, "persistent", "{resident} of these work-groups fit in a unit, not {asked}");
        let needed = registers.max(tiling.atom.map_or(0, least_launch_registers));
        let roomy = (1..=resident.min(8)).rev().find(|&blocks| target.launch_registers(threads, blocks) >= needed);
        let blocks_per_unit = if asked > 0 { asked } else { roomy.unwrap_or(1) };
        let launched = target.launch_registers(threads, blocks_per_unit);
        if let Some(atom) = tiling.atom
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
        let register_limit = role_registers.map_or(launched, |each| each.consumer);
        if held + BOOKKEEPING > register_limit {
            let reason = format!(
                "each of {consumers} threads would hold {held} registers of sums, and may use {register_limit} in all"
            );
            return Err(PlanError::refused("tile", reason).help("make the tile smaller, or give it more threads"));
        }
        let pipeline = |each: PlannedLoop| {
            let has_room = in_loop(each) + operand_registers(each) <= register_limit;
            // Beside producers that copy by themselves, reading ahead measures slower.
            let is_all_tma = each.operands().all(|planned| planned.plan.tma.is_some());
            let asynchronous = tiling.atom.filter(|atom| atom.is_async());
            let is_worth = match asynchronous {
                Some(atom) => {
                    !promotes(&plan.nest, atom) && each.slices().is_multiple_of(2) && each.source.norms.is_empty()
                }
                None => held >= FEWEST_TO_READ_AHEAD && (plan.producers == 0 || is_all_tma),
            };
            let has_room = has_room && is_worth;
            let is_one_run_of_slices = each.is_one_run_of_slices();
            match plan.stages {
                _ if !each.has_ring() => Pipeline::None,
                _ if interleaved(each).is_some() => Pipeline::Interleaved,
                2.. if plan.producers > 0 && has_room && is_one_run_of_slices => {
                    asynchronous.map_or(Pipeline::Slices, |_| Pipeline::Overlapped)
                }
                _ if plan.producers > 0 => Pipeline::None,
                1 if each.can_prefetch_in_registers() => Pipeline::Registers,
                1 => Pipeline::None,
                _ if has_room && is_one_run_of_slices => Pipeline::SlotsAndSlices,
                _ => Pipeline::Slots,
            }
        };
        let with_read_ahead = |each| match pipeline(each) {
            Pipeline::Interleaved => in_loop(each),
            Pipeline::Overlapped => in_loop(each) + operand_registers(each) / 2,
            Pipeline::None if role_registers.is_some() => in_loop(each) - spared_registers(each),
            pipeline => in_loop(each) + if pipeline.reads_ahead() { operand_registers(each) } else { 0 },
        };
        let in_steps = plan.loops().map(with_read_ahead).max().unwrap_or(0) + coordinate_registers(plan);
        // A kernel that promotes has no products in flight between steps, and so less to remember.
        let saved = plan
            .promoted_after(plan.nest.product())
            .filter(|_| role_registers.is_some())
            .map_or(0, |_| ROLE_MARGIN / 2);
        let registers = (in_steps - saved).max(sums_at_the_end(plan) + epilogue_registers(plan) + BOOKKEEPING);
        let hoisted = plan.loops().map(|each| hoisted_registers(each, pipeline(each))).max().unwrap_or(0);
        // Where work-groups could be fewer, the code generator takes more registers instead of spilling.
        let overflows = hoisted > 0 && registers + hoisted > target.launch_registers(threads, 1);
        let registers = registers + if overflows { hoisted } else { 0 };
        let resources = Resources { threads, shared_bytes, registers, register_limit, blocks_per_unit, role_registers };
        Ok((resources, plan.loops().map(pipeline).collect()))
    }

    /// Lines of a topic and what is to be said of it.
    pub fn explain(&self, target: &Target) -> [(String, String); 3] {
        let unit = if target.backend == Backend::Amdgpu { "compute unit" } else { "SM" };
        let lines = [
            ("registers", format!("about {} a thread, of {} allowed", self.registers, self.register_limit)),
            ("shared memory", format!("{:.1} KiB", self.shared_bytes as f64 / 1024.0)),
            ("occupancy", format!("{} for each {unit}", blocks(self.blocks_per_unit, target))),
        ];
        lines.map(|(topic, text)| (topic.to_owned(), text))
    }

    /// Whether the registers may not be enough.
    pub fn may_spill(&self) -> bool {
        self.registers + if self.role_registers.is_some() { ROLE_MARGIN } else { 0 } > self.register_limit
    }
}

/// So many work-groups, in the word of the target's maker.
pub fn blocks(number: impl std::fmt::Display, target: &Target) -> String {
    match target.backend {
        Backend::Amdgpu => crate::units::count(number, "work-group", "work-groups"),
        _ => crate::units::count(number, "thread block", "thread blocks"),
    }
}

/// Refuses a tiling that is far too large, before anything is enumerated over it.
pub fn check_threads(nest: &Nest, tiling: &Tiling) -> Result<(), PlanError> {
    let target = nest.setting.target;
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

fn sums_at_the_end(plan: &Plan) -> u32 {
    let each = plan.nest.accumulators().map(|product| words(held_as(plan.tiling().atom, product.total())));
    plan.tiling().accumulators() * each.sum::<u32>()
}

/// The accumulators of a loop's norms, and the operands that they keep alive beside the products'.
fn norm_registers(each: PlannedLoop) -> u32 {
    let registers = |norm: &Norm| {
        let layout = each.own_layout(norm).unwrap_or_else(|| each.tiling().operand_layout(norm.position));
        let kept = (layout.registers() / each.slices()).min(MOST_KEPT_BY_A_NORM);
        (layout.reduced(&each.reduced_dims(), None).registers() + kept) * words(norm.product.accumulator())
    };
    each.source.norms.iter().map(registers).sum()
}

/// The registers of an interleaved loop beside its sums: two slices, and each vector's offset and data in flight.
fn interleaved_registers(each: PlannedLoop) -> u32 {
    let copy = |planned: PlannedOperand| {
        let words = |read: &Access| 1 + (planned.plan.copy.vector * read.tensor.element.bytes()).div_ceil(4);
        let words = match planned.plan.transport {
            Transport::Async => 1,
            _ => planned.operand.value.reads().into_iter().map(words).sum(),
        };
        let transposing = planned.plan.copy.transposition.map_or(0, |it| it.depth);
        vectors(each, planned, each.tiling().consumers()).saturating_mul(words).saturating_add(transposing)
    };
    // Its order is ours, so little is computed early: mostly the addresses in shared memory.
    each.operands().map(copy).fold(2 * operand_registers(each) + BOOKKEEPING / 2, u32::saturating_add)
}

/// The registers for reads that are moved ahead in a loop of many slices, or of several reductions.
fn hoisted_registers(each: PlannedLoop, pipeline: Pipeline) -> u32 {
    let is_in_order = pipeline.reads_ahead() && each.source.norms.is_empty();
    let slices = match each.slices().min(each.slices_unrolled()) {
        _ if !each.nest.setting.target.features.hoists_reads || is_in_order => 0,
        many @ 5.. if each.tiling().atom.is_some() => many,
        _ if each.source.reductions().count() > 1 => (each.slices() - 1).min(2),
        _ => 0,
    };
    slices * operand_registers(each)
}

/// The registers that the assembler does without, when it must, in a loop that only reads fragments and multiplies
/// them. It reads the larger operand in halves, and has no products in flight between steps.
fn spared_registers(each: PlannedLoop) -> u32 {
    let is_bare = each.tiling().atom.is_some_and(|atom| !atom.is_async())
        && each.operands().all(|planned| planned.plan.tma.is_some())
        && each.source.reductions().count() == 1
        && computing_registers(each) == 0;
    if is_bare { fragment_registers(each).max().unwrap_or(0) / 2 + ROLE_MARGIN / 2 } else { 0 }
}

/// The registers of each operand that is loaded into them.
fn fragment_registers(each: PlannedLoop) -> impl Iterator<Item = u32> {
    let tiling = each.tiling();
    let loaded = each.operands().filter(|planned| planned.plan.feed != Feed::Descriptor);
    loaded.map(move |PlannedOperand { position, operand, plan }| {
        let is_direct = plan.transport == Transport::Direct && tiling.atom.is_some();
        let (elements, stored) = (tiling.operand_elements(position) / tiling.repeats[K], operand.value.element());
        // Scalar operands from shared memory are widened together, and the narrowest fills a register.
        let scalar = if each.uses(Transport::Direct) { 1 } else { each.source.product().pair_type.bytes().max(4) };
        let bytes = stored.bytes().max(tiling.atom.map_or(scalar, |atom| atom.a.element.bytes() * stored.parts()));
        let registers = elements.saturating_mul(each.repeats_loaded_together() * bytes) / 4;
        match tiling.atom {
            Some(atom) if atom.is_async() && !promotes(each.nest, atom) => 2 * registers,
            // Each element has its own place to work out.
            _ if is_direct && operand.value.reads().len() > 1 && !operand.value.lookups().is_empty() => {
                let places = operand.value.lookups().len() as u32 * looked_up_vector(each.nest.setting.target);
                registers.saturating_mul(1 + 2 * places)
            }
            _ => registers,
        }
    })
}

fn operand_registers(each: PlannedLoop) -> u32 {
    let own = |norm: &Norm| {
        Some(each.own_layout(norm)?.registers().saturating_mul(norm.operand().value.element().bytes()) / 4)
    };
    fragment_registers(each).chain(each.source.norms.iter().filter_map(own)).fold(0, u32::saturating_add)
}

fn scale_registers(each: PlannedLoop) -> u32 {
    let scales = each.source.products.iter().flat_map(|product| each.scales(product));
    scales.map(|scale| [M, N, Batch].map(|dim| each.elements_along(&scale, dim)).iter().product::<u32>()).sum()
}

/// Those in which fragments are decoded, or short sums wait for their scales, while earlier ones are multiplied.
fn computing_registers(each: PlannedLoop) -> u32 {
    let Some(atom) = each.tiling().atom.filter(|atom| !atom.is_async()) else { return 0 };
    let decoding = |PlannedOperand { position, .. }| {
        let elements = each.tiling().operand_elements(position) / each.slices();
        match each.nest.setting.target.features.half_pairs {
            // Each fragment of columns is half as large as one of rows, and has scales and addresses of its own.
            true => elements * position as u32 / 2,
            false => elements.saturating_mul(UNPAIRED_ELEMENT),
        }
    };
    let decoded =
        each.operands().filter(|planned| planned.operand.is_decoded).map(decoding).fold(0, u32::saturating_add);
    let is_scaled = each.source.products.iter().any(Product::is_scaled);
    // Short sums do not wait for each other, so the reads of all the slices move ahead.
    let ahead = (each.slices().min(each.slices_unrolled()) - 1).saturating_mul(operand_registers(each));
    let scaled = ahead.saturating_add(SCALED_MARGIN * atom.acc.layout.size(Reg).min(4));
    decoded.saturating_add(if is_scaled { scaled } else { 0 })
}

/// The registers for tensors as large as the result that an epilogue reads, two batches at a time.
fn epilogue_registers(plan: &Plan) -> u32 {
    let (nest, sums) = (&plan.nest, plan.tiling().accumulators());
    let is_whole = |access: &&Access| nest.free().all(|index| access.uses(index));
    let each = nest.stores.iter().zip(&plan.stagings).map(|(store, staging)| {
        let batch = staging.as_ref().map_or(direct_batch(store.to.tensor.element), |staging| sums / staging.subtiles);
        let bytes = store.value.reads().into_iter().filter(is_whole).map(|access| access.tensor.element.bytes());
        bytes.sum::<u32>().saturating_mul(sums.min(2 * batch)) / 4
    });
    each.max().unwrap_or(0)
}

/// The registers for the indices that an epilogue takes as values, which may be worked out before the first step.
fn coordinate_registers(plan: &Plan) -> u32 {
    let is_index = |node: &Value| matches!(node, Value::Integer(_, subscript) if !subscript.indices().is_empty());
    let takes_indices = plan.nest.stores.iter().flat_map(|store| store.value.nodes()).any(is_index);
    if takes_indices { plan.tiling().accumulators() / 4 } else { 0 }
}

/// The registers that consumers spend on copies, when there are no producers to do them.
fn copy_registers(plan: &Plan, each: PlannedLoop) -> u32 {
    let copied = each.operands().filter(|planned| planned.plan.shared.is_some() && plan.producers == 0);
    let registers = copied.map(|planned| {
        let vectors = vectors(each, planned, each.tiling().consumers());
        let words = (planned.plan.copy.vector * plan.nest.source(planned.operand).tensor.element.bytes()).div_ceil(4);
        let is_held = planned.plan.transport == Transport::Registers && vectors <= MOST_UNROLLED_VECTORS;
        let looks_up = !planned.operand.value.lookups().is_empty();
        6 + u32::from(is_held) * vectors * words
            + u32::from(looks_up) * vectors.min(MOST_UNROLLED_VECTORS) * looked_up_vector(plan.nest.setting.target)
    });
    let lesser = each.plan.lesser.iter().filter(|_| plan.producers == 0);
    let lesser = lesser.map(|tile| 4 + tile.vectors().div_ceil(each.tiling().consumers()).min(MOST_UNROLLED_VECTORS));
    let registers: u32 = registers.chain(lesser).sum();
    registers + if registers > 0 && !plan.nest.setting.ragged.is_empty() { RAGGED_COPIES } else { 0 }
}

/// The vectors of one step of an operand that each of `threads` copies.
fn vectors(each: PlannedLoop, planned: PlannedOperand, threads: u32) -> u32 {
    let elements: u32 = [OPERAND_DIMS[planned.position], K, Batch].iter().map(|&dim| each.tiling().size(dim)).product();
    let stored = planned.plan.copy.extents.iter().map(|(_, extent)| extent).product();
    (if planned.operand.is_decoded { stored } else { elements } / planned.plan.copy.vector).div_ceil(threads)
}

fn role_registers(plan: &Plan, launched: u32) -> Option<RoleRegisters> {
    let (target, producers, consumers) = (plan.nest.setting.target, plan.producers, plan.tiling().consumers());
    let is_possible = target.features.role_registers
        && producers > 0
        && producers.is_multiple_of(ROLE_GRAIN)
        && consumers.is_multiple_of(ROLE_GRAIN);
    let started = |each: PlannedLoop| {
        let copied = each.operands().filter(|planned| planned.plan.transport == Transport::Async);
        copied.map(|planned| vectors(each, planned, producers.max(1))).sum::<u32>()
    };
    // The assembler works out the address of each asynchronous copy while the slot is still awaited.
    let addresses = 2 * plan.loops().map(started).max().unwrap_or(0).min(MOST_UNROLLED_VECTORS);
    let copies = |transport| plan.loops().flat_map(PlannedLoop::operands).any(|it| it.plan.transport == transport);
    let lesser = plan.loops().flat_map(|each| &each.plan.lesser).map(|tile| tile.vectors().div_ceil(producers.max(1)));
    let producer = match (copies(Transport::Registers), copies(Transport::Async), lesser.sum::<u32>()) {
        (true, ..) | (.., 9..) => 104,
        (_, true, lesser) => (24 + addresses + 4 * lesser).next_multiple_of(8).max(56),
        (.., 3..) => 56,
        _ => LEAN_PRODUCER,
    };
    let spare = launched.checked_sub(producer).filter(|_| is_possible)? * producers;
    let consumer = (launched + spare / consumers).min(target.limits.registers_per_thread) / 8 * 8;
    (consumer > launched).then_some(RoleRegisters { producer, consumer })
}
