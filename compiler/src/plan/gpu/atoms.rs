//! Which shape of a matrix instruction runs a tile, and how many warps or warpgroups issue it side by side.

use super::registers::{ROLE_GRAIN, least_launch_registers, most_sum_registers, sum_registers};
use crate::layout::Dim::{self, Batch, K, M, N};
use crate::layout::PerDim;
use crate::plan::instruction::{eligible, promotes};
use crate::plan::nest::Nest;
use crate::plan::{PlanError, decode, require};
use crate::schedule::Instruction;
use crate::target::MmaAtom;
use itertools::{Itertools, iproduct};

/// The accumulator registers past which a thread has too few left for operands and addresses.
const COMFORTABLE_ACCUMULATORS: u32 = 128;

/// The atom of `instruction`, and how many lie side by side along each group, for a tile of `sizes` positions.
pub fn arrange(
    nest: &Nest,
    instruction: Instruction,
    sizes: PerDim<u32>,
    given: PerDim<Option<u32>>,
) -> Result<(&'static MmaAtom, PerDim<u32>), PlanError> {
    let refuse = |reason| PlanError::refused("instruction", reason).help("`instruction(fma)` computes anything");
    let mut atoms = eligible(nest).map_err(refuse)?;
    let offered = atoms.iter().map(|atom| atom.family).dedup().collect_vec();
    atoms.retain(|atom| instruction.admits(atom));
    let Some(&first) = atoms.first() else {
        let (target, offered) = (nest.setting.target.name, offered.iter().unique().format(", "));
        return Err(refuse(format!("for these types {target} has no such instruction, only shapes of {offered}")));
    };
    let depth = atoms.iter().map(|atom| atom.shape[2]).min().unwrap_or(1) * given[K].unwrap_or(1);
    require!(
        sizes[K].is_multiple_of(depth),
        "tile",
        "{} needs a multiple of {depth} along the reduction, not {}",
        first.family,
        sizes[K]
    );
    if first.has_shared_operand() {
        require!(
            sizes[Batch] == 1 && given[K].unwrap_or(1) == 1,
            "tile",
            "{} takes one batch element and one range of the reduction at a time",
            first.family
        );
    }

    let most = (nest.setting.target.limits.threads_per_block / first.threads).max(1);
    let counts = |dim: Dim, unit: u32| match given[dim] {
        Some(count) => vec![count],
        None => (1..=most.min(16).min(sizes[dim].div_ceil(unit))).collect(),
    };
    let narrowest = atoms.iter().map(|atom| atom.shape[1]).min().unwrap_or(1);
    let grids = iproduct!(counts(M, first.shape[0].min(16)), counts(N, narrowest), counts(Batch, 1));
    let grids = grids.map(|(m, n, batch)| PerDim([m, n, given[K].unwrap_or(1), batch]));
    let is_given = given.0.iter().any(Option::is_some);
    let grids = grids.filter(|grid| is_given || grid.0.iter().product::<u32>() <= most / 2).collect_vec();
    let options =
        iproduct!(grids, &atoms).filter_map(|(grid, &atom)| Some((burden(nest, atom, sizes, grid)?, atom, grid)));
    options.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, atom, grid)| (atom, grid)).ok_or_else(|| {
        let (rows, columns, [m, ..]) = (sizes[M], sizes[N], first.shape);
        let reason = format!("{rows} rows and {columns} columns do not divide among the waves of {}", first.family);
        PlanError::refused("tile", reason).help(format!("each takes a multiple of {m} rows and of {narrowest} columns"))
    })
}

/// A relative cost of running a tile on a `grid` of `atom`; `None` if they cannot.
fn burden(nest: &Nest, atom: &MmaAtom, sizes: PerDim<u32>, grid: PerDim<u32>) -> Option<f64> {
    let [m, n, k] = atom.shape;
    let (rows, columns) =
        (sizes[M].div_ceil(grid[M].checked_mul(m)?) * m, sizes[N].div_ceil(grid[N].checked_mul(n)?) * n);
    let batch = sizes[Batch].div_ceil(grid[Batch]);
    let is_exact = rows * grid[M] == sizes[M] && columns * grid[N] == sizes[N];
    if !sizes[K].is_multiple_of(k * grid[K]) || (atom.has_shared_operand() && !is_exact) {
        return None;
    }
    let count = grid.0.iter().map(|&count| f64::from(count)).product::<f64>();
    let (rows, columns, batch) = (f64::from(rows), f64::from(columns), f64::from(batch));
    let parts = f64::from(nest.product().accumulator().parts());
    let sums = rows * columns * batch / f64::from(atom.threads);
    let accumulators = sums * parts * nest.accumulators().count() as f64 * f64::from(atom.acc.element.bytes() / 4);
    let held = sum_registers(nest, Some(atom), sums as u32);

    // A unit has four schedulers, and needs two sub-groups on each to hide one's loads behind the other's products.
    let waves = count * f64::from(atom.threads / nest.setting.target.wave);
    let balance = (waves / 4.0).ceil() * 4.0 / waves;
    let hiding =
        1.0 + 0.03 * (8.0 - waves).max(0.0) * f64::from(u8::from(accumulators > 32.0)) + 0.01 * (waves - 8.0).max(0.0);
    let multiplying = count * batch * rows * columns * parts * parts / f64::from(atom.rate) * balance * hiding;
    let reads = if atom.has_shared_operand() {
        rows * columns * (1.0 / f64::from(m) + 1.0 / f64::from(n))
    } else {
        rows + columns
    };
    let reading = count * batch * reads * parts * f64::from(atom.a.element.bytes()) / 128.0;
    let decoded = nest.loops[0].operands().into_iter().filter(|(_, operand)| operand.is_decoded);
    let each = |(position, operand): (usize, _)| {
        [rows, columns][position] * decode::instructions(nest, nest.product(), operand)
    };
    let reading = reading + count * batch * decoded.map(each).sum::<f64>() / 128.0;
    let crowding = (accumulators / f64::from(COMFORTABLE_ACCUMULATORS)).max(1.0).powi(2);
    // An instruction that is too wide for so many threads is a last resort, which `Resources` refuses with the reason.
    let threads = (count as u32).saturating_mul(atom.threads).min(1 << 16) + ROLE_GRAIN;
    let is_overfull = f64::from(held) > accumulators && held > most_sum_registers(nest, atom, count as u32);
    let is_misfit = is_overfull || least_launch_registers(atom) > nest.setting.target.launch_registers(threads, 1);
    let misfit = if is_misfit { 1e3 } else { 1.0 };
    // A warpgroup waits while it promotes, so the tensor cores idle unless there is another.
    let is_alone = atom.is_async() && promotes(nest, atom) && count < 2.0;
    let multiplying = multiplying * if is_alone { 1.5 } else { 1.0 };
    // Among equals: a small shape, which vendors advise, and a depth of about 64 bytes, past which operands spill.
    let depth = f64::from(k * atom.a.element.bytes()) * parts;
    let taste = 1.0
        + 1e-3 * (depth / 64.0).log2().abs()
        + if atom.has_shared_operand() { 0.0 } else { 1e-6 * f64::from(m * n) };
    // A step of one instruction cannot be read ahead.
    let shallow = if nest.setting.target.features.keeps_order && sizes[K] == k * grid[K] { 1.2 } else { 1.0 };
    Some((multiplying + 0.3 * reading) * crowding * misfit * taste * shallow)
}
