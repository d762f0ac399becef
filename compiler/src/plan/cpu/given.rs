//! The items of a schedule that a CPU obeys, resolved against a nest, and the refusal of the others.

use super::analysis::{Analysis, WIDEST};
use crate::expression::IndexId;
use crate::layout::Dim;
use crate::plan::{PlanError, require};
use crate::schedule::{Schedule, Transport};
use crate::target::Family;

/// The largest side of a tile.
pub const LARGEST_TILE: u32 = 1 << 30;
/// The families of instructions that a CPU may have.
pub const FAMILIES: [Family; 3] = [Family::Fma, Family::Dot, Family::Amx];
/// The most accumulators of a register tile. Each is written out several times.
const MOST_ACCUMULATORS: u32 = 64;

/// What a schedule fixes.
#[derive(Clone, Debug)]
pub struct Given {
    pub lanes: Option<IndexId>,
    pub micro: Option<Vec<u32>>,
    pub tile: Vec<Option<u32>>,
    pub packed: [Option<bool>; 2],
    pub ways: Option<u32>,
    pub order: Vec<IndexId>,
}

/// Refuses the items that only a GPU has, unless they ask for what a CPU does anyway.
pub fn refuse_foreign_items(schedule: &Schedule) -> Result<(), PlanError> {
    let has_several = |counts: &[(String, u32)]| counts.iter().any(|(_, count)| *count != 1);
    let is_matrix = schedule.instruction.is_some_and(|given| !FAMILIES.contains(&given.family));
    let has_shape = schedule.instruction.is_some_and(|given| given.shape.is_some());
    let foreign = [
        ("threads", has_several(&schedule.threads), "a task on a CPU is one thread"),
        ("waves", has_several(&schedule.waves), "a task on a CPU is one thread"),
        ("producers", schedule.producers.is_some_and(|count| count > 0), "a task on a CPU is one thread"),
        ("cluster", has_several(&schedule.cluster), "tasks on a CPU share no loads"),
        ("instruction", is_matrix, "a CPU has only `fma`, `dot` and `amx`"),
        ("instruction", has_shape, "on a CPU the operands' types decide its shape"),
        ("stages", schedule.stages.is_some_and(|count| count != 1), "a CPU packs one block at a time"),
        ("decode", !schedule.decode.is_empty(), "on a CPU an operand is computed as it is packed"),
        ("method", schedule.method.is_some(), "a CPU takes every product as it is written"),
        ("repack", !schedule.repack.is_empty(), "on a CPU each task packs its own operands, as `load` says"),
        ("store", schedule.store.is_some(), "on a CPU the epilogue decides how results are stored"),
        ("vector", !schedule.vector.is_empty(), "on a CPU `micro` sets the width of vectors"),
        ("stream_k", schedule.stream_k == Some(true), "on a CPU only `split_k` shares a reduction"),
        ("persistent", schedule.persistent.is_some_and(|count| count > 0), "a CPU's threads take tasks as they end"),
        ("band", schedule.band.is_some_and(|count| count > 1), "tasks on a CPU follow `order` alone"),
        ("stagger", schedule.stagger.is_some_and(|count| count > 1), "tasks on a CPU start at their first block"),
    ];
    match foreign.into_iter().find(|(_, is_given, _)| *is_given) {
        Some((item, _, reason)) => Err(PlanError::refused(item, reason)
            .help("a CPU takes tile, micro, lanes, instruction, rows, load, split_k, order, fuse and multiple_of")),
        None => Ok(()),
    }
}

impl Given {
    pub fn new(analysis: &Analysis, schedule: &Schedule) -> Result<Given, PlanError> {
        let nest = &analysis.nest;
        let tile = nest.per_index("tile", &schedule.tile)?;
        require!(tile.iter().flatten().all(|&side| side <= LARGEST_TILE), "tile", "a side is at most {LARGEST_TILE}");
        let mut packed = [analysis.dot.map(|_| true); 2];
        for (name, transport) in &schedule.load {
            let is_packed = *transport == Transport::Registers;
            require!(
                is_packed || *transport == Transport::Direct,
                "load",
                "a CPU has `direct`, and `registers` to pack"
            );
            require!(analysis.reduces() || !is_packed, "load", "a statement with no reduction packs nothing");
            require!(is_packed || analysis.dot.is_none(), "load", "a dot product packs both operands");
            packed[nest.operand("load", name)?.1] = Some(is_packed);
        }
        if let Some(split) = schedule.split_k {
            require!(split.ways > 0, "split_k", "there must be at least 1 way");
            require!(split.ways == 1 || analysis.reduces(), "split_k", "this statement has no reduction");
            let is_plain = !(split.atomic || split.interleaved || split.adjacent);
            require!(is_plain, "split_k", "on a CPU each way takes one range, and a second launch adds them in order");
        }
        let order = schedule.order.iter().map(|name| nest.index("order", name)).collect::<Result<Vec<_>, _>>()?;
        if let Some(&reduced) = order.iter().find(|&&index| analysis.is_reduced(index)) {
            return Err(PlanError::refused("order", format!("`{}` is reduced inside a task", nest.name(reduced))));
        }
        let micro = nest.per_index("micro", &schedule.micro)?.into_iter().map(|side| side.unwrap_or(1)).collect();
        let lanes = schedule.lanes.as_ref().map(|name| nest.index("lanes", name)).transpose()?;
        let is_column = lanes.is_none_or(|index| nest.product().groups[index] == Dim::N);
        require!(is_column || analysis.dot.is_none(), "lanes", "a dot product has its lanes along the columns");
        Ok(Given {
            lanes,
            micro: (!schedule.micro.is_empty()).then_some(micro),
            tile,
            packed,
            ways: schedule.split_k.map(|split| split.ways),
            order,
        })
    }
}

/// Refuses a register tile of too many `vectors`.
pub fn check_accumulators(vectors: u32) -> Result<(), PlanError> {
    require!(vectors <= MOST_ACCUMULATORS, "micro", "it has {vectors} vectors, and the limit is {MOST_ACCUMULATORS}");
    Ok(())
}

/// The width of the vectors of a register tile that has them along `lanes`.
pub fn width_of(analysis: &Analysis, micro: &[u32], lanes: Option<IndexId>) -> Result<u32, PlanError> {
    let Some(lanes) = lanes else { return Ok(1) };
    let (name, side, whole) = (|index| analysis.nest.name(index), micro[lanes], analysis.width);
    let whole = if side.is_multiple_of(whole) { whole } else { whole.min(WIDEST) };
    let width = side.min(whole);
    let fills = width.is_power_of_two() && side.is_multiple_of(width);
    require!(fills, "micro", "`{}` lies along vectors of {whole} lanes, which {side} does not fill", name(lanes));
    let vectors = micro.iter().fold(1u32, |product, side| product.saturating_mul(*side)) / width;
    require!(analysis.reduces() || vectors == 1, "micro", "a statement with no reduction takes one vector at a time");
    check_accumulators(vectors)?;
    match (0..micro.len()).find(|&index| index != lanes && analysis.is_reduced(index) && micro[index] > 1) {
        Some(index) => {
            Err(PlanError::refused("micro", format!("`{}` is reduced and not along the lanes", name(index))))
        }
        None => Ok(width),
    }
}
