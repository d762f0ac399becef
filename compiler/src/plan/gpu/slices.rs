//! How a step is cut along K into slices, whose operands a thread holds one at a time.

use super::tiling::{Feed, Tiling};
use crate::layout::Dim::{Batch, K, M};
use crate::plan::grain::grain_in_tile;
use crate::plan::instruction::promotes;
use crate::plan::nest::{Loop, Nest};
use crate::plan::product::Product;
use crate::plan::{PlanError, require};
use num_integer::gcd;

/// The fragments of an asynchronous product that a thread computes while as many others are multiplied.
const OVERLAPPED_FRAGMENTS: u32 = 4;
/// The most elements of operands that a thread holds so that a scale is applied less often.
const ELEMENTS_FOR_A_SCALE: u32 = 96;

/// The fewest bytes a thread with which a read of shared memory uses all banks.
pub const NARROWEST_FULL_READ: u32 = 8;

/// The repeats along K in one slice. With `is_direct`, some operand comes straight from global memory.
pub fn repeats_in_slice(nest: &Nest, each: &Loop, tiling: &mut Tiling, is_direct: bool) -> Result<u32, PlanError> {
    let (run, unit) = (scale_run(nest, each, tiling), tiling.shape(K) * tiling.atoms[K]);
    require!(
        run.is_multiple_of(unit),
        "tile",
        "in this tile the scales change every {run} terms, and the instructions sum {unit} together"
    );
    let most = run / unit;
    tiling.interleave[K] = gcd(tiling.interleave[K], most);
    // Loads from global memory are all started before the first is needed, and descriptors load nothing.
    if is_direct || tiling.feeds.iter().all(|&feed| feed == Feed::Descriptor) {
        return Ok(most);
    }
    // Only a step of two slices can be read ahead, which is worth narrower reads.
    let narrowest = each.operands().into_iter().map(|(_, operand)| operand.value.element().bytes()).min().unwrap_or(1);
    let half_read = tiling.interleave[K] / 2 * tiling.run(K) * narrowest;
    let is_one_slice = tiling.atom.is_some() && tiling.interleave[K] == tiling.repeats[K];
    if nest.setting.target.features.keeps_order && is_one_slice && half_read >= NARROWEST_FULL_READ {
        tiling.interleave[K] /= 2;
    }
    let least = tiling.interleave[K];
    let divisors = |limit: u32| {
        (least..=limit.min(most)).rev().filter(|&count| most.is_multiple_of(count) && count.is_multiple_of(least))
    };
    let held = each.operands().into_iter().zip(&tiling.feeds).filter(|(_, feed)| **feed != Feed::Descriptor);
    let is_scaled = each.products.iter().any(Product::is_scaled);
    let chosen = match tiling.atom {
        Some(atom) if atom.is_async() => {
            let room = OVERLAPPED_FRAGMENTS / (held.count() as u32 * tiling.repeats[M] * tiling.repeats[Batch]).max(1);
            let is_even = |count: &u32| (tiling.repeats[K] / count).is_multiple_of(2);
            if promotes(nest, atom) { divisors(2 * room).next() } else { divisors(room).find(is_even) }
        }
        _ if is_scaled => {
            let elements: u32 = held.map(|((position, _), _)| tiling.operand_elements(position)).sum();
            divisors(ELEMENTS_FOR_A_SCALE * tiling.repeats[K] / elements).next()
        }
        _ => None,
    };
    Ok(chosen.unwrap_or(least))
}

/// The positions of a step over which no scale of `each` changes.
fn scale_run(nest: &Nest, each: &Loop, tiling: &Tiling) -> u32 {
    let (scales, mut run) = (each.products.iter().flat_map(|product| &product.scales), 1);
    for &index in &tiling.orders[K] {
        let grain = |extent, scale| grain_in_tile(&nest.setting.facts, scale, index, extent);
        let own = scales.clone().fold(tiling.tile[index], grain);
        if own < tiling.tile[index] {
            return run * own;
        }
        run *= own;
    }
    tiling.size(K)
}
