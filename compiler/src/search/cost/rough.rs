//! A quick estimate for a tile that has not been planned, as if its pipeline were ideal.

use super::profile::moved_bytes;
use super::{SECTOR, rate, run_bytes};
use crate::expression::{Access, IndexId};
use crate::layout::Dim::{self, Batch, K, M, N};
use crate::plan::nest::{Nest, SIDE_DIMS};
use crate::plan::rewrite::Helpers;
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

/// The traffic of a nest's tensors, as far as it does not depend on the tile.
pub struct Traffic<'a> {
    nest: &'a Nest,
    /// Each side's lead and then the result, with its memory order and its bytes.
    pub(super) tensors: Vec<(&'a Access, Vec<IndexId>, f64)>,
}

impl<'a> Traffic<'a> {
    /// The traffic of `nest`.
    pub fn of(nest: &'a Nest) -> Traffic<'a> {
        let accesses = (0..nest.product.sides.len()).map(|side| nest.lead(side)).chain([&nest.result]);
        let describe = |access| {
            (access, nest.setting.memory_order(access, 0..nest.indices.len()), nest.setting.bytes(&access.tensor))
        };
        Traffic { nest, tensors: accesses.map(describe).collect() }
    }

    /// Each tensor's bytes, and the bytes of it that are contiguous in a tile.
    pub fn runs(&self, tile: impl Fn(IndexId) -> u32) -> impl Iterator<Item = (f64, f64)> {
        self.tensors.iter().map(move |(access, order, bytes)| (*bytes, run_bytes(self.nest, access, order, &tile)))
    }

    fn size(&self, tile: &[u32], dim: Dim) -> f64 {
        self.nest.product.group(dim).map(|index| f64::from(tile[index])).product()
    }

    /// The tiles that cover `indices`.
    pub fn count(&self, tile: &[u32], indices: impl Iterator<Item = IndexId>) -> f64 {
        indices.map(|index| self.nest.extent(index).div_ceil(tile[index].into()) as f64).product()
    }

    /// The bytes of one step of `side`.
    pub(super) fn step_bytes(&self, tile: &[u32], side: usize) -> f64 {
        let elements = self.size(tile, SIDE_DIMS[side]) * self.size(tile, K) * self.size(tile, Batch);
        elements * f64::from(self.tensors[side].0.tensor.element.bytes())
    }

    /// The time for a tile of `padded` rows and columns, for each number of `ways` to split its reduction.
    pub fn rough_seconds(&self, tile: &[u32], padded: [f64; 2], atom: Option<&MmaAtom>) -> impl Fn(u32) -> f64 {
        let (nest, setting, speeds) = (self.nest, &self.nest.setting, self.nest.setting.target.speeds);
        let (units, results) = (f64::from(setting.units), padded[0] * padded[1] * self.size(tile, Batch));
        let (tiles, steps) = (self.count(tile, nest.free()), self.count(tile, nest.product.group(K)));
        let runs: Vec<_> = self.runs(|index| tile[index]).collect();
        let sides = &runs[..runs.len() - 1];
        let fetched = |(side, (_, run)): (usize, &(f64, f64))| self.step_bytes(tile, side) / (run / SECTOR).min(1.0);
        let loaded: f64 = sides.iter().enumerate().map(fetched).sum();

        // Operands that both overflow the cache are read again by each wave, whose tiles form about a square.
        let room = speeds.cache as f64 / 3.0 * self.count(tile, nest.product.group(Batch));
        let overflows = sides.len() == 2 && sides.iter().all(|(bytes, _)| *bytes > room);
        let again = if overflows { loaded * tiles * steps / units.sqrt() } else { 0.0 };
        let memory = runs.iter().map(|(bytes, run)| bytes / run_quality(*run)).sum::<f64>().max(again);

        let step = overlap(results * self.size(tile, K) / rate(nest, atom), loaded / CACHE_BYTES) + STEP_OVERHEAD;
        let epilogue = results * f64::from(nest.result.tensor.element.bytes()) / CACHE_BYTES + TILE_OVERHEAD;
        let depth = (f64::from(setting.target.limits.shared_per_unit) / loaded).clamp(1.0, 16.0);
        let sums = nest.volume(M) * nest.volume(N) * nest.volume(Batch) * f64::from(nest.product.accumulator().bytes());
        move |ways| {
            let ways = f64::from(ways);
            let steps = (steps / ways).ceil();
            let each = overlap(steps * step + epilogue, (steps - 1.0).max(0.0) * LATENCY / depth);
            let cycles = LATENCY + (tiles * ways / units).ceil().max(1.0) * each;
            let joining = if ways > 1.0 { pass_seconds(setting, 2.0 * sums * ways) } else { 0.0 };
            LAUNCH_SECONDS + overlap(cycles / speeds.clock, memory / speeds.bandwidth) + joining
        }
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
