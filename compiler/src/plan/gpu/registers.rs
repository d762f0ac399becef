//! What a matrix instruction asks of a thread's registers, before there is a plan.

use crate::layout::Dim::Reg;
use crate::plan::instruction::{held_as, promotes};
use crate::plan::nest::Nest;
use crate::target::{Backend, MmaAtom, Target};
use einsmith_runtime::Element;

/// Threads change their number of registers in groups of this many.
pub const ROLE_GRAIN: u32 = 128;
/// Registers for addresses, counters and masks.
pub const BOOKKEEPING: u32 = 32;
/// Those that a thread which copies needs for ragged ranges.
pub const RAGGED_COPIES: u32 = 28;
/// The registers of a producer that only starts TMA.
pub const LEAN_PRODUCER: u32 = 40;
/// Registers that the assembler needs beside the sums of one asynchronous instruction.
const ASYNC_OVERHEAD: u32 = 26;
/// The assembler refuses a matrix instruction on `f64` in a kernel that starts with fewer registers.
const FEWEST_FOR_F64: u32 = 64;

/// The registers for the place of each copied vector that is looked up.
pub fn looked_up_vector(target: &Target) -> u32 {
    if target.backend == Backend::Amdgpu { 8 } else { 2 }
}

/// The registers that one value of type `element` takes.
pub fn words(element: Element) -> u32 {
    element.bytes().div_ceil(4)
}

/// The registers for `sums` results in each accumulator, with those of the runs and short sums that lead to them.
pub fn sum_registers(nest: &Nest, atom: Option<&MmaAtom>, sums: u32) -> u32 {
    let totals = nest.accumulators().map(|product| words(held_as(atom, product.total())));
    let runs = nest.products().filter(|product| product.runs.is_some()).map(|product| words(product.accumulator()));
    let short = atom.filter(|atom| promotes(nest, atom)).map_or(0, |atom| atom.acc.layout.size(Reg));
    sums.saturating_mul(totals.chain(runs).sum()).saturating_add(short)
}

/// About the most registers of sums that each thread can hold, where `count` of `atom` lie side by side.
pub fn most_sum_registers(nest: &Nest, atom: &MmaAtom, count: u32) -> u32 {
    let limits = nest.setting.target.limits;
    let producers = if atom.is_async() { ROLE_GRAIN * LEAN_PRODUCER } else { 0 };
    let share = (limits.registers_per_unit - producers) / count.saturating_mul(atom.threads).max(1);
    share.min(limits.registers_per_thread).saturating_sub(BOOKKEEPING)
}

/// The registers that a launch must give each thread for `atom` to assemble, however many its role takes later.
pub fn least_launch_registers(atom: &MmaAtom) -> u32 {
    match atom.acc.element {
        _ if atom.is_async() => atom.acc.layout.size(Reg) + ASYNC_OVERHEAD,
        Element::F64 => FEWEST_FOR_F64,
        _ => 0,
    }
}
