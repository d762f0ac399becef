//! What the micro-kernels prefetch for the work after theirs, so that waiting for memory overlaps with arithmetic.
//!
//! Each stream is a box of memory, cut into pieces of a few lines. The loop over the reduction ticks at even intervals,
//! and each tick asks for the next piece of each stream. Asking for many lines at once would stall the core.

use super::cost::{Counts, Demand};
use crate::expression::{Access, IndexId, Value};
use crate::layout::Dim;
use crate::tile::cpu::{CACHE_LINE, Horizon, Lookahead, Source, Stream};
use itertools::Itertools;

/// The lines that one tick aims at, over all streams.
const LINES_PER_TICK: f64 = 8.0;
/// The most lines of one stream in a tick.
const LARGEST_PIECE: f64 = 32.0;
/// The fewest and the most steps of the micro-kernel between ticks.
const INTERVALS: (f64, f64) = (4.0, 64.0);

impl Stream {
    /// A stream of runs of `bytes` along the `sizes` of some indices, that ends within `ticks`.
    fn new(source: Source, horizon: Horizon, bytes: f64, sizes: &[(IndexId, f64)], ticks: f64) -> Stream {
        // A run may start anywhere in a line, so its first and last byte are both asked for.
        let in_run = ((bytes - 1.0) / f64::from(CACHE_LINE)).ceil() + 1.0;
        let cut = |most: f64| {
            let segments = (in_run / most).ceil();
            let samples = (in_run / segments).ceil();
            let mut room = (most / in_run).floor().max(1.0);
            let axis = |&(index, size): &(IndexId, f64)| {
                let count = (size / room).ceil();
                room = (room / size).floor().max(1.0);
                (index, (size / count).ceil() as u32, count as u32)
            };
            let (axes, spacing) =
                (sizes.iter().map(axis).collect(), (bytes - 1.0) / (segments * samples - 1.0).max(1.0));
            Stream {
                source: source.clone(),
                horizon,
                segments: segments as u32,
                samples: samples as u32,
                spacing,
                axes,
            }
        };
        let mut finest_first = (2..LARGEST_PIECE as u32).map(|most| cut(most.into()));
        finest_first.find(|stream| f64::from(stream.pieces()) <= ticks).unwrap_or_else(|| cut(LARGEST_PIECE))
    }
}

impl Counts<'_> {
    /// The streams of the demands that are fetched ahead, for a micro-kernel whose loops have `reduced_order`.
    pub fn lookahead(&self, reduced_order: &[IndexId], unroll: u32) -> Option<Lookahead> {
        let demands = self.demands().into_iter().flatten().filter(|demand| demand.is_ahead).collect_vec();
        let sums = self.sums_ahead();
        if demands.is_empty() && sums.is_none() {
            return None;
        }
        let steps_in = |size: f64, index: IndexId| (size / f64::from(self.blocking.micro[index])).ceil();
        let steps =
            |horizon| (0..self.sizes.len()).map(|index| steps_in(self.size(horizon, index), index)).product::<f64>();
        let bytes_per_step = |demand: &Demand| {
            let runs = demand.footprint.runs(|index| self.size(demand.horizon, index));
            runs.count * (runs.bytes + f64::from(CACHE_LINE)) / steps(demand.horizon)
        };
        let rate = demands.iter().map(bytes_per_step).sum::<f64>() + sums.unwrap_or(0.0) / steps(Horizon::Strip);
        // One step on tile registers is as long as several on vectors.
        let fewest = if self.blocking.takes_tiles() { 1.0 } else { INTERVALS.0 };
        let wanted = (LINES_PER_TICK * f64::from(CACHE_LINE) / rate).clamp(fewest, INTERVALS.1);

        let trips = reduced_order.iter().map(|&index| steps_in(self.sizes[index], index)).collect_vec();
        let inside = |depth: usize| trips[..depth].iter().product::<f64>();
        let depth = (1..=trips.len()).take_while(|&depth| inside(depth) <= 1.5 * wanted).count();
        let granule = if inside(depth) == 1.0 { unroll } else { 1 };
        let iterations =
            trips.get(depth).map_or(1, |&all| even_iterations(all as u32, wanted / inside(depth), granule));
        let share = trips.get(depth).map_or(1.0, |all| (all / f64::from(iterations)).floor().max(1.0) / all);
        let ticks = |horizon| steps(horizon) / inside(depth) * share;

        let mut streams = Vec::new();
        for Demand { position, footprint, horizon, .. } in demands {
            let runs = footprint.runs(|index| self.size(horizon, index));
            let sizes = footprint.steps[runs.inner..].iter().map(|&(index, _)| (index, self.size(horizon, index)));
            let sizes = sizes.filter(|(_, size)| *size > 1.0).collect_vec();
            let stream = |access: &Access| {
                Stream::new(Source::Tensor(access.clone()), horizon, runs.bytes, &sizes, ticks(horizon))
            };
            streams.extend(self.alike(position).into_iter().map(stream));
        }
        let planes = self.analysis.nest.product().accumulator().parts();
        for (bytes, plane) in sums.into_iter().cartesian_product(0..planes as usize) {
            let bytes = bytes / f64::from(planes);
            streams.push(Stream::new(Source::Sums(plane), Horizon::Strip, bytes, &[], ticks(Horizon::Strip)));
        }
        Some(Lookahead { depth, iterations, streams })
    }

    /// The tensors of an operand, or else of the epilogue, that lie as its largest does and are always accessed.
    fn alike(&self, position: Option<usize>) -> Vec<&Access> {
        let nest = &self.analysis.nest;
        let (largest, value) = position.map_or((nest.result(), nest.epilogue()), |position| {
            (nest.largest_read(position), &nest.product().operands[position].value)
        });
        let optional =
            value.nodes().into_iter().filter(|node| matches!(node, Value::UnlessZero(..))).flat_map(Value::reads);
        let optional = optional.collect_vec();
        let steps = |access: &Access| {
            let step = |index| {
                nest.setting.step(access, index).map(|step| step.saturating_mul(access.tensor.element.bytes().into()))
            };
            (0..self.sizes.len()).map(step).collect_vec()
        };
        let others =
            value.reads().into_iter().filter(|access| !optional.contains(access) && steps(access) == steps(largest));
        [largest].into_iter().chain(others).unique().take(3).collect()
    }

    /// The bytes of a strip's accumulators, if a task keeps more of them than the second cache has room for.
    fn sums_ahead(&self) -> Option<f64> {
        let has_blocks = self.over(&self.tiles, |group| group == Dim::K) > f64::from(self.blocking.ways);
        let bytes = |horizon| {
            let free =
                self.analysis.nest.free().map(|index| self.size(horizon, index).max(self.blocking.micro[index].into()));
            let lanes = self
                .blocking
                .lanes
                .filter(|&index| self.analysis.is_reduced(index))
                .map_or(1, |index| self.blocking.micro[index]);
            free.product::<f64>() * f64::from(lanes * self.analysis.nest.product().accumulator().bytes())
        };
        let (strip, cache) = (bytes(Horizon::Strip), f64::from(self.analysis.level.l2));
        (has_blocks && bytes(Horizon::Block) > cache / 4.0 && strip < cache / 4.0).then_some(strip)
    }
}

/// A multiple of `granule` near `wanted`, and if possible one that divides `all`.
fn even_iterations(all: u32, wanted: f64, granule: u32) -> u32 {
    let nearest = ((wanted / f64::from(granule)).round() as u32).max(1);
    let near = (nearest.div_ceil(2)..=nearest * 3 / 2).sorted_by_key(|count| count.abs_diff(nearest));
    near.map(|count| count * granule).find(|iterations| all.is_multiple_of(*iterations)).unwrap_or(nearest * granule)
}
