//! What one step of a loop asks of a unit.

use super::reuse::Reuse;
use super::traffic::{Footprint, Touched};
use super::{LANES, LINE, SCHEDULERS, SECTOR, edges, rate};
use crate::expression::IndexId;
use crate::layout::Dim::{Batch, K, M, N, Thread};
use crate::plan::decode;
use crate::plan::gpu::Plan;
use crate::plan::gpu::loops::{PlannedLoop, PlannedOperand};
use crate::plan::gpu::slices::NARROWEST_FULL_READ;
use crate::plan::gpu::stored::StoredTile;
use crate::plan::gpu::tiling::Feed;
use crate::plan::nest::Norm;
use crate::schedule::Transport;
use crate::target::VECTOR_BYTES;
use crate::tile::{MOST_UNROLLED_VECTORS, Pipeline};
use einsmith_runtime::Kind;
use itertools::Itertools;

/// The share of a scalar kernel's reads of shared memory that are not broadcasts.
const DISTINCT_READS: f64 = 0.4;
/// The elements that a unit widens to 64 bits in a cycle.
const CONVERSIONS: f64 = 16.0;
/// Units come in groups of about this many, whose requests for one line of the last cache are served together.
const UNITS_IN_A_GROUP: f64 = 17.0;
const RAGGED_LOAD_INSTRUCTIONS: f64 = 16.0;
/// The factors of [`slowdown`], none of them measured. Counting issue slots gives the first two: for products that stand
/// idle beside a group of accesses, and for reads that use half the banks or fewer.
const UNINTERLEAVED: f64 = 1.4;
const NARROW_READS: f64 = 1.2;
/// AMD advises the small shape, which takes less power and so runs at a higher clock.
const LARGE_SHAPE: f64 = 1.1;

/// One step of one work-group.
#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    /// Cycles of the multipliers.
    pub math: f64,
    pub math_instructions: f64,
    /// The short sums that each thread waits for and promotes, and the additions that all of them take.
    pub promotions: f64,
    pub promotion_instructions: f64,
    /// The norms beside the products, and their instructions.
    pub norms: f64,
    pub norm_instructions: f64,
    /// The instructions that compute decoded operands, and the slices in which they do so.
    pub decode_instructions: f64,
    pub decoded_slices: f64,
    /// The tiles of scales and the like that threads copy.
    pub lesser_tiles: f64,
    /// The fences of threads that have read what TMA loaded.
    pub fences: f64,
    /// Cycles for widening operands.
    pub conversions: f64,
    /// The slices that each wait for their reads.
    pub slices: f64,
    pub descriptor_wavefronts: f64,
    pub read_wavefronts: f64,
    pub read_instructions: f64,
    pub copy_wavefronts: f64,
    pub async_copies: f64,
    pub register_copies: f64,
    /// The instructions with which those widen an operand that is stored in fewer bytes.
    pub widening: f64,
    /// The asynchronous copies of less than a whole vector.
    pub narrow_copies: f64,
    /// The vectors that each thread copies, as a share of those that it can without a loop.
    pub copy_load: f64,
    pub direct_wavefronts: f64,
    pub direct_loads: f64,
    /// Instructions that compute or unpack the elements of direct loads.
    pub direct_instructions: f64,
    /// TMA's boxes, their rows, and how many rows' worth lie outside the tensor or cross into another line.
    pub tma_boxes: f64,
    pub tma_rows: f64,
    pub tma_fills: f64,
    pub tma_crossings: f64,
    /// The rows outside the tensor that the unluckiest unit has, for each of its tiles.
    pub tma_edges: f64,
    /// What reaches the unit, and the part of that which it asks for itself.
    pub received: Touched,
    pub requested: Touched,
    /// The part of that for which no other unit of its group asks at the same time.
    pub distinct: Touched,
}

impl Step {
    /// A step of `each`, whose operands come from `sources`, where each unit has so many `tiles`.
    pub fn of(plan: &Plan, each: PlannedLoop, sources: &[Footprint], reuse: &Reuse, tiles: f64) -> Step {
        let (nest, tiling) = (&plan.nest, each.tiling());
        let (wave, threads) = (nest.setting.target.wave, tiling.consumers());
        let idle = f64::from(threads.next_multiple_of(wave)) / f64::from(threads);
        let terms = [M, N, K, Batch].map(|dim| f64::from(tiling.size(dim))).iter().product::<f64>() * idle;
        let mut counter = Counter {
            plan,
            each,
            reuse,
            tiles,
            terms,
            step: Step { slices: tiling.repeats[K].into(), ..Step::default() },
        };
        counter.count_products();
        for (planned, source) in each.operands().zip(sources) {
            let touched = counter.count_fetch(planned, source);
            counter.count_reads(planned, source, touched);
        }
        each.plan.lesser.iter().for_each(|tile| counter.count_lesser(tile));
        each.source.norms.iter().for_each(|norm| counter.count_norm(norm));
        counter.step
    }
}

/// How much longer than at their peak rate a loop's matrix instructions take, where no later assembler orders them.
fn slowdown(each: PlannedLoop) -> f64 {
    let Some(atom) = each.tiling().atom.filter(|_| each.nest.setting.target.features.keeps_order) else { return 1.0 };
    let grouped = if each.plan.pipeline == Pipeline::Interleaved { 1.0 } else { UNINTERLEAVED };
    let is_narrow = |planned: PlannedOperand| planned.plan.fragment_bytes < NARROWEST_FULL_READ;
    let narrow = if each.operands().any(is_narrow) { NARROW_READS } else { 1.0 };
    grouped * narrow * if atom.shape[0] > 16 { LARGE_SHAPE } else { 1.0 }
}

struct Counter<'a> {
    plan: &'a Plan,
    each: PlannedLoop<'a>,
    reuse: &'a Reuse,
    /// The tiles for each unit.
    tiles: f64,
    /// The terms of one product, with those of idle threads.
    terms: f64,
    step: Step,
}

impl Counter<'_> {
    fn count_products(&mut self) {
        let (step, tiling) = (&mut self.step, self.each.tiling());
        for product in &self.each.source.products {
            let math = self.terms / rate(&self.plan.nest, product, tiling.atom);
            step.math += math * slowdown(self.each);
            step.math_instructions += tiling.atom.map_or(math * SCHEDULERS, |atom| {
                let issues =
                    self.terms / f64::from(atom.shape.iter().product::<u32>()) * f64::from(atom.threads) / LANES;
                issues * f64::from(product.total().parts().pow(2))
            });
            if let Some(count) = self.plan.promoted_after(product) {
                let sums = f64::from(tiling.repeats[K].div_ceil(self.each.repeats_loaded_together().min(count)));
                step.promotions += sums * f64::from(tiling.repeats[M] * tiling.repeats[N] * tiling.repeats[Batch]);
                step.promotion_instructions += sums * f64::from(tiling.accumulators() * tiling.consumers()) / LANES;
            }
        }
    }

    fn count_lesser(&mut self, tile: &StoredTile) {
        let (step, bytes) = (&mut self.step, f64::from(tile.shared.filled_bytes()));
        let row = f64::from(tile.copy.extents.first().map_or(1, |(_, extent)| *extent) * tile.shared.element.bytes());
        let row = if tile.copy.vector > 1 { row } else { tile.shared.element.bytes().into() };
        let touched = Touched { sectors: bytes / row.min(SECTOR), lines: bytes / row.min(LINE) };
        step.lesser_tiles += 1.0;
        step.narrow_copies += f64::from(tile.vectors()) / LANES;
        step.received.add(touched, 1.0);
    }

    fn count_norm(&mut self, norm: &Norm) {
        let (each, value) = (self.each, &norm.operand().value);
        let elements = f64::from(each.elements_of(norm)) * f64::from(each.tiling().consumers()) / LANES;
        self.step.norms += 1.0;
        self.step.norm_instructions += elements * (norm.product.term.weight() + value.weight()).max(1.0);
        let vectors = elements * f64::from(value.element().bytes()) / f64::from(VECTOR_BYTES);
        match each.shared_with(norm) {
            Some(planned) if planned.plan.feed != Feed::Descriptor => {}
            Some(_) => {
                self.step.read_instructions += vectors;
                self.step.read_wavefronts += vectors * LANES * f64::from(VECTOR_BYTES) / LINE;
            }
            None => self.step.direct_loads += vectors * value.reads().len() as f64,
        }
    }

    /// The share of a group's requests for `source` that differ, if work-groups are placed at random.
    fn distinct_share(&self, source: &Footprint) -> f64 {
        let nest = &self.plan.nest;
        let moving = nest.free().filter(|&index| nest.setting.step(source.access, index).is_some());
        let along = |index: IndexId| f64::from(self.reuse.together[index]) / f64::from(self.each.tiling().tile[index]);
        let tiles = moving.map(along).product::<f64>().max(1.0) * f64::from(self.plan.order.split.ways());
        tiles * (1.0 - (1.0 - tiles.recip()).powf(UNITS_IN_A_GROUP)) / UNITS_IN_A_GROUP
    }

    /// The lines that a sub-group touches when each of its threads loads its first element of an operand.
    fn lines_of_a_load(&self, position: usize, source: &Footprint) -> f64 {
        let (setting, tiling) = (&self.plan.nest.setting, self.each.tiling());
        let (layout, element) = (tiling.operand_layout(position), f64::from(source.access.tensor.element.bytes()));
        let (indices, steps): (Vec<_>, Vec<_>) =
            source.order.iter().filter_map(|&index| Some((index, setting.step(source.access, index)?))).unzip();
        let line = |thread| {
            let at = layout.coordinates(&[(Thread, thread)], indices.iter().copied());
            (at.into_iter().zip(&steps).map(|(at, &step)| f64::from(at) * step as f64).sum::<f64>() * element / LINE)
                as u64
        };
        (0..tiling.consumers().min(LANES as u32)).map(line).unique().count() as f64
    }

    /// Counts the way of an operand from global memory.
    fn count_fetch(
        &mut self,
        PlannedOperand { position, operand, plan: path }: PlannedOperand,
        source: &Footprint,
    ) -> Touched {
        let (plan, each, tile, tma) = (self.plan, self.each, &self.each.tiling().tile, path.tma.as_ref());
        let bytes = tma.map_or(source.tile_bytes(tile), |copy| copy.bytes(plan.order.cluster_size()).into());
        let run = tma.map_or(source.run(|index| tile[index]), |copy| copy.pitch().into());
        let used = tma.map_or_else(|| source.used(tile), |copy| edges::loaded(each, copy));
        let touched = source.touched(tile, bytes * used, run);
        let peers = f64::from(tma.and_then(|copy| copy.slice).map_or(1, |_| plan.order.cluster_size()));
        // Requests on behalf of a cluster are not served together with others, so pairs can cost more than they save.
        let (distinct, step) = (if peers > 1.0 { peers.recip() } else { self.distinct_share(source) }, &mut self.step);
        step.received.add(touched, 1.0);
        step.requested.add(touched, peers.recip());
        step.distinct.add(touched, distinct);
        if let Some(copy) = tma {
            let rows = bytes / run / peers;
            step.tma_boxes += copy.boxes.len() as f64;
            step.tma_rows += rows;
            step.tma_fills += rows * (1.0 - used);
            step.tma_edges += rows * edges::empty_rows(each, source.access, copy) / self.tiles.ceil().max(1.0);
            step.tma_crossings += (touched.lines / peers - rows * used).max(0.0);
        }
        let vectors = bytes / f64::from(path.copy.vector * source.access.tensor.element.bytes());
        let (copies, copiers) =
            (vectors / LANES, if plan.producers > 0 { plan.producers } else { each.tiling().consumers() });
        match path.transport {
            Transport::Direct | Transport::Tma => return touched,
            Transport::Async if vectors * f64::from(VECTOR_BYTES) > bytes => step.narrow_copies += copies,
            Transport::Async => step.async_copies += copies,
            Transport::Registers => {
                step.register_copies += copies;
                let (product, stored) = (each.source.product(), source.access.tensor.element);
                if !operand.is_decoded && stored.bytes() == 1 && operand.value.element().bytes() > 1 {
                    let elements: f64 = product.spanned(position).map(|index| f64::from(tile[index])).product();
                    step.widening += elements / LANES * decode::instructions(&plan.nest, product, operand);
                }
                if path.copy.transposition.is_some() {
                    // One instruction picks a word's halves, and two its bytes. Each narrower store is one more.
                    let (element, words) = (operand.value.element().bytes(), bytes / 4.0 / LANES);
                    let stores = words * 4.0 / f64::from(path.copy.depth() * element);
                    step.widening += words * f64::from(2 / element) + 2.0 * (stores - words / 4.0);
                }
                step.copy_wavefronts += bytes / LINE;
            }
        }
        step.copy_wavefronts += copies.max(touched.lines);
        step.copy_load += vectors / f64::from(copiers * MOST_UNROLLED_VECTORS);
        touched
    }

    /// Counts the way of an operand to the instruction.
    fn count_reads(
        &mut self,
        PlannedOperand { position, operand, plan: path }: PlannedOperand,
        source: &Footprint,
        touched: Touched,
    ) {
        let (tiling, element) = (self.each.tiling(), source.access.tensor.element);
        let elements = f64::from(tiling.consumers()) * f64::from(tiling.operand_elements(position));
        let bytes = elements * f64::from(element.bytes());
        if let Some(atom) = tiling.atom.filter(|_| path.feed == Feed::Descriptor) {
            let users =
                self.each.source.products.iter().filter(|product| product.operands[position].name == operand.name);
            let once = self.terms / f64::from(atom.shape[1 - position]) * f64::from(atom.a.element.bytes()) / LINE;
            self.step.descriptor_wavefronts += once * users.count() as f64;
            return;
        }
        self.step.fences = self.step.fences.max(path.tma.is_some().into());
        if path.feed == Feed::Decoded {
            let each = decode::instructions(&self.plan.nest, self.each.source.product(), operand);
            self.step.decode_instructions += elements / LANES * each;
            self.step.decoded_slices = self.each.slices().into();
            // Each read serves two elements.
            self.step.read_wavefronts += elements / LANES / 2.0 * f64::from(path.conflicts);
            return;
        }
        if tiling.atom.is_some_and(|atom| atom.a.element.bytes() > element.real().bytes()) {
            self.step.conversions += bytes / f64::from(element.real().bytes()) / CONVERSIONS;
        }
        let product = self.each.source.product();
        if tiling.atom.is_none()
            && element.bytes() == 1
            && product.is_outer()
            && product.pair_type.kind() == Kind::Float
        {
            self.step.conversions += 2.0 * elements / CONVERSIONS;
        }
        if path.transport == Transport::Direct {
            let loads = elements / f64::from(path.copy.vector) / LANES;
            self.step.direct_loads += loads;
            // A ragged loop masks every load, and a gather works out each address.
            let is_ragged = self.plan.nest.setting.ragged.has_uneven_tiles();
            self.step.direct_instructions += loads * if is_ragged { RAGGED_LOAD_INSTRUCTIONS } else { 0.0 };
            self.step.direct_wavefronts += touched.lines.max(loads * self.lines_of_a_load(position, source));
            self.step.direct_instructions += elements / LANES * operand.value.nodes().len() as f64;
            return;
        }
        let width = if let Feed::Matrices { .. } = path.feed { VECTOR_BYTES } else { path.fragment_bytes };
        let reads = bytes / f64::from(width) / LANES;
        let distinct = bytes * if tiling.atom.is_some() { 1.0 } else { DISTINCT_READS };
        self.step.read_instructions += reads;
        self.step.read_wavefronts += (distinct / LINE).max(reads) * f64::from(path.conflicts);
    }
}
