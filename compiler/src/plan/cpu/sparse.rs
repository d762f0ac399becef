//! Gathers, and sums over short ragged rows. They wait for memory and for branches, which the cost model does not count.

use super::analysis::{Analysis, Contiguity, contiguity};
use super::given::{Given, LARGEST_TILE};
use crate::expression::{Access, IndexId};
use crate::layout::Dim;
use crate::plan::product::Runs;
use crate::tile::cpu::{Blocking, Sparsity};
use itertools::Itertools;

/// The registers that the sums of a row take, at the most.
const MOST_SUMS: u32 = 8;
/// The terms that are worth the call of a task, and the fewest tasks that should be left for each thread.
const TERMS_OF_A_TASK: f64 = 16384.0;
const TASKS_OF_A_THREAD: f64 = 64.0;
/// The host cannot stop a task between its tiles, so they are few.
const MOST_TILES_OF_A_TASK: f64 = 64.0;

fn gathers(access: &Access, index: IndexId) -> bool {
    access.subscripts.iter().any(|subscript| subscript.looks_up() && subscript.uses(index) && !subscript.walks(index))
}

/// The ragged index of a sum that gathers its terms, and uses each once.
fn sparse_index(analysis: &Analysis) -> Option<IndexId> {
    let nest = &analysis.nest;
    let index = nest.product().group(Dim::K).exactly_one().ok()?;
    let is_thin = nest.volume(Dim::M).min(nest.volume(Dim::N)) <= 1.0;
    let is_gathered = analysis.operands.iter().flat_map(|it| it.value.reads()).any(|read| gathers(read, index));
    (is_thin && is_gathered && !nest.setting.ragged.range(index)?.followed.is_empty()).then_some(index)
}

/// Has such a sum take its terms where they lie, in one pass for as much of its row as the registers hold.
pub fn prefer_one_pass(analysis: &Analysis, given: &mut Given) {
    let (nest, Some(index)) = (&analysis.nest, sparse_index(analysis)) else { return };
    if given.lanes.is_some() || given.micro.is_some() || given.packed.contains(&Some(true)) {
        return;
    }
    let room = |index: IndexId| analysis.extents[index].min(given.tile[index].unwrap_or(LARGEST_TILE).into()) as u32;
    let (columns, mut micro) = (nest.innermost(nest.result()).filter(|&it| room(it) > 1), vec![1; nest.indices.len()]);
    if let Some(columns) = columns {
        let width = room(columns).next_power_of_two().min(analysis.width);
        let (vectors, most) = (room(columns).div_ceil(width), MOST_SUMS / nest.product().accumulator().parts());
        micro[columns] = vectors.div_ceil(vectors.div_ceil(most)) * width;
    }
    (given.lanes, given.micro, given.packed) = (columns.or(Some(index)), Some(micro), [Some(false); 2]);
    given.tile[index].get_or_insert(LARGEST_TILE);
}

pub fn sparsity(analysis: &Analysis, blocking: &Blocking) -> Sparsity {
    let (nest, setting) = (&analysis.nest, &analysis.nest.setting);
    let volume = |indices: Vec<IndexId>| indices.into_iter().map(|it| analysis.extents[it] as f64).product::<f64>();
    let tiles = setting.typical(&nest.tiles(nest.free(), &blocking.tile)).max(1) as f64;
    let wanted = TERMS_OF_A_TASK * tiles / volume((0..nest.indices.len()).collect());
    let together =
        wanted.min(tiles / TASKS_OF_A_THREAD / f64::from(setting.units)).clamp(1.0, MOST_TILES_OF_A_TASK) as u32;

    let cache = setting.target.level().map_or(0, |level| level.l2);
    let direct =
        analysis.operands.iter().zip(blocking.packed).filter(|(_, is_packed)| !(*is_packed && analysis.reduces()));
    let reads = direct.flat_map(|(operand, _)| operand.value.reads()).filter(|read| {
        let is_of_rows = blocking.lanes.is_some_and(|lanes| contiguity(setting, read, lanes) == Contiguity::Together);
        is_of_rows && setting.bytes(&read.tensor) > f64::from(cache)
    });
    let ahead = reads.filter_map(|read| {
        let walked = (0..nest.indices.len()).filter(|&index| analysis.is_reduced(index) || !analysis.reduces());
        Some((read.clone(), walked.rev().find(|&index| gathers(read, index))?))
    });
    let is_compensated = nest.product().runs == Some(Runs::Compensated);
    Sparsity {
        tiles_of_a_task: if setting.ragged.has_uneven_tiles() { together } else { 1 },
        ahead: ahead.unique().collect(),
        short: sparse_index(analysis).filter(|_| is_compensated && !blocking.keeps_sums(analysis)),
    }
}
