//! A quick estimate for a tile that has not been planned, as if its pipeline were ideal.

use super::traffic::{Footprint, moved_bytes, size};
use super::{LANES, SCHEDULERS, SECTOR, Traffic, rate};
use crate::layout::Dim::{Batch, K, M, N};
use crate::plan::decode;
use crate::plan::helpers::Helpers;
use crate::plan::nest::Loop;
use crate::setting::Setting;
use crate::target::MmaAtom;

/// The time from one launch to the next when they do nothing.
const LAUNCH_SECONDS: f64 = 1e-6;
/// Cycles from asking memory for a tile to having it.
const LATENCY: f64 = 1200.0;
/// Bytes a cycle from the last cache to one unit.
const CACHE_BYTES: f64 = 56.0;
/// The bytes that memory moves in the time that it takes to start a new run.
const RUN_OVERHEAD: f64 = 10.0;
/// Cycles that a step and a tile cost whatever their size.
const STEP_OVERHEAD: f64 = 20.0;
const TILE_OVERHEAD: f64 = 100.0;

/// The time of two activities that overlap, but not perfectly.
fn overlap(a: f64, b: f64) -> f64 {
    (a.powi(4) + b.powi(4)).sqrt().sqrt()
}

/// The share of memory's speed that runs of `bytes` get.
pub fn run_quality(bytes: f64) -> f64 {
    (bytes / SECTOR).min(1.0).sqrt() * bytes / (bytes + RUN_OVERHEAD)
}

/// The time for a tile of `padded` rows and columns, for each number of `ways` to split its loops.
pub fn rough_seconds(traffic: &Traffic, tile: &[u32], padded: [f64; 2], atom: Option<&MmaAtom>) -> impl Fn(u32) -> f64 {
    let (nest, setting, speeds) = (traffic.nest, &traffic.nest.setting, traffic.nest.setting.target.speeds);
    let (units, results) = (f64::from(setting.units), padded[0] * padded[1] * size(nest.product(), tile, Batch));
    let fetched = |operand: &Footprint| operand.tile_bytes(tile) / (operand.run(|index| tile[index]) / SECTOR).min(1.0);
    // The steps of a loop, the bytes that each loads, and its cycles.
    let count = |(each, operands): (&Loop, &Vec<Footprint>)| {
        let (loaded, terms) = (operands.iter().map(fetched).sum::<f64>(), results * size(each.product(), tile, K));
        let math = each.products.iter().map(|product| terms / rate(nest, product, atom)).sum();
        let decoded =
            each.operands().into_iter().filter(|(_, operand)| operand.is_decoded).map(|(position, operand)| {
                terms / padded[1 - position] * decode::instructions(nest, each.product(), operand)
                    / (LANES * SCHEDULERS)
            });
        let math = decoded.fold(math, overlap);
        (traffic.count(tile, each.product().group(K)), loaded, overlap(math, loaded / CACHE_BYTES) + STEP_OVERHEAD)
    };
    let mut loops = nest.loops.iter().zip(&traffic.operands).map(count);
    let (steps, loaded, step) = loops.next().expect("a nest has a loop");
    let (tiles, other_loops) =
        (traffic.count(tile, nest.free()), loops.map(|(steps, _, step)| steps * step).sum::<f64>());

    // Operands that all overflow the cache are read again by each wave, whose tiles form about a square.
    let room = speeds.cache as f64 / 3.0 * traffic.count(tile, nest.product().group(Batch));
    let overflows =
        nest.product().operands.len() == 2 && traffic.operands[0].iter().all(|operand| operand.bytes > room);
    let again = if overflows { loaded * tiles * steps / units.sqrt() } else { 0.0 };
    let memory = traffic.runs(|index| tile[index]).map(|(bytes, run)| bytes / run_quality(run)).sum::<f64>().max(again);

    let stored: u32 = nest.stores.iter().map(|store| store.to.tensor.element.bytes()).sum();
    let epilogue = results * f64::from(stored) / CACHE_BYTES + TILE_OVERHEAD;
    let depth = (f64::from(setting.target.limits.shared_per_unit) / loaded).clamp(1.0, 16.0);
    let summed: u32 = nest.accumulators().map(|product| product.accumulator().bytes()).sum();
    let sums = nest.volume(M) * nest.volume(N) * nest.volume(Batch) * f64::from(summed);
    move |ways| {
        let ways = f64::from(ways);
        let steps = (steps / ways).ceil();
        let each = overlap(steps * step + other_loops / ways + epilogue, (steps - 1.0).max(0.0) * LATENCY / depth);
        let cycles = LATENCY + (tiles * ways / units).ceil().max(1.0) * each;
        let joining = if ways > 1.0 { pass_seconds(setting, 2.0 * sums * ways) } else { 0.0 };
        LAUNCH_SECONDS + overlap(cycles / speeds.clock, memory / speeds.bandwidth) + joining
    }
}

/// The time of a launch that only moves `bytes`.
fn pass_seconds(setting: &Setting, bytes: f64) -> f64 {
    LAUNCH_SECONDS + bytes / setting.target.speeds.bandwidth
}

/// The time of the launches around a kernel.
pub fn helper_seconds(setting: &Setting, helpers: &Helpers) -> f64 {
    helpers.before.iter().chain(&helpers.after).map(|helper| pass_seconds(setting, moved_bytes(setting, helper))).sum()
}
