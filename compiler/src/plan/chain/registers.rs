//! An estimate of the registers that a kernel in tile form needs, from the tiles that are alive at each statement.

use crate::expression::Access;
use crate::layout::Dim::Thread;
use crate::plan::gpu::registers::{RAGGED_COPIES, looked_up_vector};
use crate::target::Backend;
use crate::tile::{Loop, MOST_UNROLLED_VECTORS, Mma, Pipeline, Slices, TileId, TileKernel, TileStmt, Transfer};
use std::collections::BTreeSet;

/// About the most registers of a tile that wait between its loads and the one statement that takes them.
const STREAMED: u32 = 16;
/// The scalar registers that addresses and masks leave for data.
const MOST_UNIFORM: u32 = 16;

type Alive = BTreeSet<TileId>;

/// The most registers that a consumer's tiles and copies take at once.
pub fn tile_registers(form: &TileKernel) -> u32 {
    most(form, &form.body, &mut Alive::new())
}

/// Whether what all threads load alike, and keep through the loops, is too much for AMD's scalar registers.
pub fn overfills_scalar_registers(form: &TileKernel) -> bool {
    let uniform = form.body.iter().filter_map(|stmt| {
        let TileStmt::Map { to, value } = stmt else { return None };
        let (tile, is_load) = (&form.tiles[to], !value.reads().is_empty());
        let elements: u32 = tile.indices.iter().map(|&index| form.tile[index]).product();
        (is_load && tile.registers()?.registers() >= elements).then(|| words(form, *to))
    });
    form.target.backend == Backend::Amdgpu && uniform.sum::<u32>() > MOST_UNIFORM
}

fn words(form: &TileKernel, tile: TileId) -> u32 {
    let tile = &form.tiles[&tile];
    tile.registers().map_or(0, |layout| (layout.registers().saturating_mul(tile.element.bytes())).div_ceil(4))
}

/// The most for `body`. `alive` has the tiles that are read after it, and is left with those that are read from its start on.
fn most(form: &TileKernel, body: &[TileStmt], alive: &mut Alive) -> u32 {
    let total = |alive: &Alive| alive.iter().map(|&tile| words(form, tile)).fold(0, u32::saturating_add);
    let mut highest = total(alive);
    for (position, stmt) in body.iter().enumerate().rev() {
        if let TileStmt::Loop(Loop { body, .. }) | TileStmt::Slices(Slices { body, .. }) = stmt {
            let turned = if let TileStmt::Loop(steps) = stmt { in_turns(steps) } else { None };
            let body = turned.as_ref().unwrap_or(body);
            // What a step reads from outside is alive in all of it, which the second pass sees.
            let after = alive.clone();
            most(form, body, alive);
            alive.extend(after);
            let inside = most(form, body, &mut alive.clone());
            highest = highest.max(inside.saturating_add(ahead(form, stmt)));
            continue;
        }
        stmt.outputs().iter().for_each(|tile| _ = alive.remove(tile));
        let overwritten = if let TileStmt::Mma(Mma { acc, overwrites: true, .. }) = stmt { Some(*acc) } else { None };
        let is_read_later = |tile: &TileId| alive.contains(tile);
        let streamed = body[..position].last().and_then(|last| match (last, stmt) {
            (TileStmt::Move { to, from, .. }, TileStmt::Map { .. } | TileStmt::Store(_))
                if form.tiles[from].shared().is_some() =>
            {
                Some(*to)
            }
            (TileStmt::Map { to, value }, TileStmt::Fold { .. }) if value.reads().is_empty() && !is_read_later(to) => {
                Some(*to)
            }
            _ => None,
        });
        alive.extend(stmt.inputs());
        streamed.inspect(|tile| _ = alive.remove(tile));
        let reads = match stmt {
            TileStmt::Map { to, value } if !value.locals().is_empty() && !value.reads().is_empty() => {
                // Each element of a row or a column serves several of the tile.
                let is_whole = |read: &&Access| form.tiles[to].indices.iter().all(|&index| read.uses(index));
                if value.reads().iter().any(is_whole) { STREAMED } else { STREAMED / 2 }
            }
            TileStmt::Store(store) => STREAMED / 2 * store.value.reads().len().min(2) as u32,
            _ => 0,
        };
        highest = highest
            .max(total(alive).saturating_add(reads + streamed.map_or(0, |tile| words(form, tile).min(STREAMED))));
        overwritten.inspect(|tile| _ = alive.remove(tile));
    }
    highest
}

/// If `steps` is taken in turns, a step that also has the products which are in flight beside its first ones.
fn in_turns(steps: &Loop) -> Option<Vec<TileStmt>> {
    let ([first, between, last], _) = steps.ends().filter(|_| steps.pipeline == Pipeline::Turns)?;
    Some([first, last, between, last].concat())
}

/// The registers for what a loop or a run of slices loads before it needs it.
fn ahead(form: &TileKernel, stmt: &TileStmt) -> u32 {
    match stmt {
        TileStmt::Slices(slices) => {
            let reads = slices.body[..slices.reads()].iter().flat_map(TileStmt::outputs);
            let slice: u32 = reads.map(|tile| words(form, tile)).sum();
            if form.target.features.hoists_reads { slice * (slices.count - 1).min(2) } else { slice.min(STREAMED) }
        }
        TileStmt::Loop(Loop { body, pipeline, .. }) if form.threads.producers == 0 && *pipeline != Pipeline::None => {
            let Some(TileStmt::Fill { loads, .. }) = body.first() else { return 0 };
            let each = loads.iter().map(|load| {
                let (Transfer::Registers(copy) | Transfer::Async(copy)) = &load.by else { return 4 };
                let bytes = form.tiles[&load.to].element.bytes();
                let threads = copy.layout(bytes, form.threads.consumers).size(Thread);
                let vectors =
                    (copy.extents.iter().map(|(_, extent)| extent).product::<u32>() / copy.vector).div_ceil(threads);
                let held = if let Transfer::Registers(_) = load.by { (copy.vector * bytes).div_ceil(4) } else { 0 };
                let places = if load.value.lookups().is_empty() { 0 } else { looked_up_vector(form.target) };
                4 + vectors.min(MOST_UNROLLED_VECTORS) * (held + places)
            });
            // AMD's compiler keeps each address whole, in two registers.
            let ragged = if form.target.backend == Backend::Amdgpu { 2 * RAGGED_COPIES } else { RAGGED_COPIES };
            each.sum::<u32>() + if form.ragged.is_empty() { 0 } else { ragged }
        }
        _ => 0,
    }
}
