//! Estimates the time of a blocking, in cycles. Memory that is fetched ahead overlaps with the micro-kernels, and
//! packing and all other memory add to them.
//!
//! The figures are those of a server's core with two vector units. Only the order of the estimates matters.

use super::analysis::{Analysis, Contiguity, WIDEST};
use super::footprint::Footprint;
use crate::expression::IndexId;
use crate::layout::Dim;
use crate::tile::cpu::{Blocking, Dot, Horizon};

/// Bytes of accumulators that a task may keep between blocks.
pub const MOST_SUMS: f64 = (4 << 20) as f64;
/// The runs of memory that a core's prefetchers follow at once.
const STREAMS: f64 = 16.0;
/// Addresses this far apart share a set of the first cache.
const PAGE: f64 = 4096.0;
/// Cycles to wake the pool and to wait for it.
const WAKING: f64 = 25e3;
/// The fewest cycles of work that give a prefetch time to arrive.
const LATENCY: f64 = 300.0;
/// The share of the shorter of arithmetic and overlapping memory traffic that still shows.
const INTERFERENCE: f64 = 0.25;
/// How much longer memory takes while the second cache is busy all the time: both wait in the same few buffers.
const CONTENTION: f64 = 0.3;

/// The cycles until the sums of a product of two tile registers are ready.
const TILE_LATENCY: f64 = 52.0;

/// Where data is when a loop comes to it.
#[derive(Clone, Copy, PartialEq)]
struct Tier {
    bytes_per_cycle: f64,
    /// What it costs to start a run of neighbouring bytes, in bytes.
    start: f64,
}

const FIRST_CACHE: Tier = Tier { bytes_per_cycle: 1e3, start: 0.0 };
const SECOND_CACHE: Tier = Tier { bytes_per_cycle: 32.0, start: 32.0 };
const LAST_CACHE: Tier = Tier { bytes_per_cycle: 6.0, start: 160.0 };
const MEMORY: Tier = Tier { bytes_per_cycle: 3.5, start: 384.0 };

/// What a task wants from memory of an operand, or else of the result.
pub struct Demand<'a> {
    pub position: Option<usize>,
    pub footprint: &'a Footprint,
    pub horizon: Horizon,
    /// Whether each box is prefetched while the one before it is used.
    pub is_ahead: bool,
}

/// The estimator for one nest.
pub struct Model<'a> {
    analysis: &'a Analysis,
    operands: Vec<Footprint>,
    result: Footprint,
}

/// The counts that follow from a blocking, for the typical call.
pub struct Counts<'a> {
    model: &'a Model<'a>,
    pub analysis: &'a Analysis,
    pub blocking: &'a Blocking,
    /// The tile along each index, cut to the extent.
    pub sizes: Vec<f64>,
    /// As `sizes`, for a strip.
    strip: Vec<f64>,
    pub tiles: Vec<f64>,
    /// The register tiles along each index.
    steps: Vec<f64>,
}

impl<'a> Model<'a> {
    pub fn new(analysis: &'a Analysis) -> Model<'a> {
        let (nest, operands) = (&analysis.nest, analysis.operands.iter().enumerate());
        let operands = operands
            .map(|(position, operand)| Footprint::new(analysis, nest.largest_read(position), &operand.value))
            .collect();
        Model { analysis, operands, result: Footprint::new(analysis, nest.result(), nest.epilogue()) }
    }

    pub fn counts(&'a self, blocking: &'a Blocking) -> Counts<'a> {
        let each = |count: fn(u64, u64, u64) -> u64| -> Vec<f64> {
            let each = self.analysis.extents.iter().zip(&blocking.tile).zip(&blocking.micro);
            each.map(|((extent, tile), micro)| count(*extent, (*tile).into(), (*micro).into()) as f64).collect()
        };
        let sizes = each(|extent, tile, _| extent.min(tile));
        Counts {
            model: self,
            analysis: self.analysis,
            blocking,
            strip: (0..)
                .zip(&sizes)
                .map(|(index, size)| size.min(blocking.strip(self.analysis, index).into()))
                .collect(),
            sizes,
            tiles: each(|extent, tile, _| extent.div_ceil(tile)),
            steps: each(|extent, tile, micro| extent / tile * tile.div_ceil(micro) + (extent % tile).div_ceil(micro)),
        }
    }

    /// The cycles of the micro-kernels alone, with all their operands at hand.
    pub fn arithmetic(&self, blocking: &Blocking) -> f64 {
        let counts = self.counts(blocking);
        counts.steps.iter().product::<f64>() * counts.issue() + counts.calls() * (20.0 + counts.cells())
    }

    /// The cycles from the call to its end.
    pub fn cycles(&self, blocking: &Blocking) -> f64 {
        let (counts, setting) = (self.counts(blocking), &self.analysis.nest.setting);
        let blocks = counts.over(&counts.tiles, |group| group == Dim::K);
        let ways = (blocks / (blocks / f64::from(blocking.ways)).ceil()).ceil();
        let tasks = counts.over(&counts.tiles, |group| group != Dim::K) * ways;
        let work = if self.analysis.reduces() { counts.reduction(ways) } else { counts.elementwise() };
        let (task, units) = (work / tasks + 40.0, f64::from(setting.units));
        let shared = if tasks > 1.0 && units > 1.0 { WAKING + task / 8.0 } else { 0.0 };
        let results = counts.over(&counts.steps, |group| group != Dim::K) * counts.cells() * f64::from(blocking.width);
        let join = if blocking.ways > 1 { 2e3 + ways * results / 2.0 } else { 0.0 };
        ((tasks / units).ceil() * task + shared + join) * blocking.length_over_limit(self.analysis).max(1.0)
    }
}

impl Counts<'_> {
    pub fn over(&self, numbers: &[f64], wanted: impl Fn(Dim) -> bool) -> f64 {
        let groups = numbers.iter().zip(&self.analysis.nest.product().groups);
        groups.filter(|(_, group)| wanted(**group)).map(|(number, _)| number).product()
    }

    fn tier(&self, bytes: f64) -> Tier {
        let (level, machine) = (self.analysis.level, self.analysis.nest.setting.target.speeds);
        match bytes {
            _ if bytes <= 0.6 * f64::from(level.l1) => FIRST_CACHE,
            _ if bytes <= 0.6 * f64::from(level.l2) => SECOND_CACHE,
            _ if bytes <= 0.5 * machine.cache as f64 => LAST_CACHE,
            _ => MEMORY,
        }
    }

    /// The registers of accumulators.
    fn cells(&self) -> f64 {
        f64::from(self.blocking.vectors(0..self.sizes.len()) * self.analysis.nest.product().accumulator().parts())
    }

    fn calls(&self) -> f64 {
        self.over(&self.steps, |group| group != Dim::K) * self.over(&self.tiles, |group| group == Dim::K)
    }

    /// The values that one step of the micro-kernel takes from an operand.
    fn taken(&self, position: usize) -> f64 {
        self.blocking.vectors(self.analysis.operands[position].order.iter().copied()).into()
    }

    /// The cycles to read or write one vector.
    fn access(&self, lie: Contiguity, width: u32) -> f64 {
        match lie {
            Contiguity::Same => 0.5,
            Contiguity::Together => 0.8,
            Contiguity::Likely => 2.0,
            Contiguity::Apart => 1.2 * f64::from(width),
        }
    }

    /// The cycles of one step of the micro-kernel, with its operands at hand.
    fn issue(&self) -> f64 {
        let (analysis, blocking) = (self.analysis, self.blocking);
        if blocking.takes_tiles() {
            let [rows, columns] = blocking.tiles(analysis);
            return (f64::from(rows * columns) * analysis.term_weight / 2.0).max(TILE_LATENCY);
        }
        let parts = f64::from(analysis.nest.product().pair_type.parts());
        let (mut loading, mut computing) =
            (0.0, f64::from(blocking.vectors(0..self.sizes.len())) * analysis.term_weight / 2.0);
        for (position, operand) in analysis.operands.iter().enumerate() {
            let taken = self.taken(position);
            let lie = blocking
                .lanes
                .filter(|_| blocking.width > 1)
                .map_or(Contiguity::Same, |lanes| operand.contiguity[lanes]);
            if blocking.packed[position] {
                loading += taken * parts / 2.0;
            } else {
                loading += taken * parts * operand.reads * self.access(lie, blocking.width);
                // The lanes of a gathered vector are also put together, one after another.
                loading += if lie == Contiguity::Apart { taken * parts * f64::from(blocking.width) } else { 0.0 };
                computing +=
                    taken * (operand.weight / 2.0 + if lie == Contiguity::Same { 0.0 } else { 2.0 * (parts - 1.0) });
            }
        }
        computing.max(loading).max(4.2 * parts) + 0.15 * loading
    }

    fn reduction(&self, ways: f64) -> f64 {
        let (analysis, blocking) = (self.analysis, self.blocking);
        let (all_steps, calls) = (self.steps.iter().product::<f64>(), self.calls());
        let resident = self.resident();
        let streaming: f64 = (0..analysis.operands.len()).map(|position| self.streaming(position, resident)).sum();
        let (mut hidden, mut exposed) = (0.0, 0.0);
        for demand in self.demands().into_iter().flatten() {
            let (cycles, shown) = self.moving(&demand, ways);
            hidden += cycles * (1.0 - shown);
            exposed += cycles * shown
                + demand
                    .position
                    .filter(|&position| blocking.packed[position])
                    .map_or(0.0, |position| self.packing(position));
        }
        let issue = self.issue();
        let step = issue.max(streaming) + 0.04 * streaming;
        let inner_trips = (0..self.sizes.len())
            .filter(|&index| analysis.is_reduced(index))
            .map(|index| self.steps[index] / self.tiles[index]);
        let loops = 6.0 * all_steps / inner_trips.fold(1.0, f64::max);

        let outputs = self.over(&self.steps, |group| group != Dim::K);
        let cell_bytes =
            self.cells() * f64::from(blocking.width * analysis.nest.product().accumulator().real().bytes());
        let sums = cell_bytes * outputs / self.over(&self.tiles, |group| group != Dim::K);
        let keeping = (calls - outputs * ways) * (self.cells() + cell_bytes / SECOND_CACHE.bytes_per_cycle);
        if sums + resident > analysis.level.l2.into() {
            hidden += (calls - outputs * ways) * cell_bytes / LAST_CACHE.bytes_per_cycle;
        }
        let excess = if blocking.keeps_sums(analysis) { (sums / MOST_SUMS).max(1.0) } else { 1.0 };
        let kernels =
            all_steps * step + loops + calls * (20.0 + self.cells()) + keeping + ways * outputs * self.finishing();
        hidden *= 1.0 + CONTENTION * (all_steps * streaming + keeping) / kernels;
        let work = kernels.max(hidden) + INTERFERENCE * kernels.min(hidden) + exposed;
        work * excess * (resident / MOST_SUMS).max(1.0)
    }

    /// The extent along `index` of what a task works on within `horizon`.
    pub fn size(&self, horizon: Horizon, index: IndexId) -> f64 {
        if horizon == Horizon::Block { self.sizes[index] } else { self.strip[index] }
    }

    /// The result and the operands, with those fetched ahead that come from afar and that the second cache has room for.
    pub fn demands(&self) -> [Option<Demand<'_>>; 3] {
        let (analysis, cache) = (self.analysis, f64::from(self.analysis.level.l2));
        let (mut room, all) = (0.9 * cache - self.resident(), 0..self.sizes.len());
        let cycles = self.steps.iter().product::<f64>() * self.issue();
        let has_strips = all
            .clone()
            .any(|index| analysis.nest.product().groups[index] == Dim::M && self.strip[index] < self.sizes[index]);
        [Some(0), None, Some(1)].map(|position| {
            let footprint = position.map_or(Some(&self.model.result), |position| self.model.operands.get(position))?;
            let horizon = match position {
                None => Horizon::LastStrip,
                Some(1) if has_strips || self.blocking.packed[1] => Horizon::Block,
                Some(_) => Horizon::Strip,
            };
            let (boxes, sizes) = (self.boxes(horizon), |index| self.size(horizon, index));
            let is_worthwhile = footprint.is_forward
                && footprint.bytes > cache / 2.0
                && boxes >= 2.0 * f64::from(analysis.nest.setting.units)
                && cycles >= boxes * LATENCY
                && footprint.runs(sizes).bytes >= 32.0;
            let needed = if is_worthwhile { footprint.room(sizes) } else { f64::INFINITY };
            let is_ahead = needed <= room;
            room -= if is_ahead { needed } else { 0.0 };
            Some(Demand { position, footprint, horizon, is_ahead })
        })
    }

    /// How many times the whole call reaches `horizon`.
    fn boxes(&self, horizon: Horizon) -> f64 {
        (0..self.sizes.len())
            .map(|index| self.tiles[index] * (self.sizes[index] / self.size(horizon, index)).ceil())
            .product()
    }

    /// The cycles that the memory of `demand` takes, and the share of them that nothing overlaps.
    fn moving(&self, demand: &Demand, ways: f64) -> (f64, f64) {
        let (footprint, passes) =
            (demand.footprint, demand.position.map_or(1.4 * ways, |position| self.passes(position)));
        let tile_run = footprint.runs(|index| self.sizes[index]).bytes;
        if demand.is_ahead {
            // A prefetch does not wait to recognise a run. A thread's first box is asked for by nobody.
            let run = 2.0 * footprint.runs(|index| self.size(demand.horizon, index)).bytes;
            let first = f64::from(self.analysis.nest.setting.units) / self.boxes(demand.horizon);
            return (self.traffic(footprint, passes, run), first);
        }
        let Some(position) = demand.position else {
            let micro_run = footprint.runs(|index| self.sizes[index].min(self.blocking.micro[index].into())).bytes;
            return (
                self.traffic(footprint, 0.8 * passes, tile_run) + self.traffic(footprint, 0.2 * passes, micro_run),
                1.0,
            );
        };
        // A scan of bytes has no time to fetch a line again that its neighbours in the same set have pushed out.
        let aliases = self.blocking.width > WIDEST && footprint.steps.iter().any(|(_, step)| step % PAGE == 0.0);
        match footprint.runs(|index| self.fetched(position, index)) {
            runs if runs.count > if aliases { STREAMS / 4.0 } else { STREAMS } => {
                (self.traffic(footprint, passes, runs.bytes), 1.0)
            }
            _ => (self.traffic(footprint, passes, tile_run), if self.blocking.packed[position] { 1.0 } else { 0.7 }),
        }
    }

    /// Whether the micro-kernels take an operand from a cache, not straight from its tensor.
    fn is_held(&self, position: usize) -> bool {
        self.blocking.packed[position]
            || self.over(&self.steps, |group| group == [Dim::N, Dim::M][position]) > self.passes(position)
    }

    /// The bytes of both operands that must stay in a cache for their reuse.
    fn resident(&self) -> f64 {
        let held = |position: usize| {
            let sizes = |index: IndexId| self.size([Horizon::Strip, Horizon::Block][position], index);
            let whole = |&index: &IndexId| sizes(index).max(self.blocking.micro[index].into());
            let operand = &self.analysis.operands[position];
            match self.blocking.packed[position] {
                true => operand.order.iter().map(whole).product::<f64>() * self.element_bytes(position),
                false => self.model.operands[position].room(sizes) * operand.reads,
            }
        };
        (0..self.analysis.operands.len()).filter(|&position| self.is_held(position)).map(held).sum()
    }

    /// The cycles that one step waits for an operand to come from the cache that holds it.
    fn streaming(&self, position: usize, resident: f64) -> f64 {
        let trips = (0..self.sizes.len())
            .filter(|&index| self.analysis.is_reduced(index))
            .map(|index| self.steps[index] / self.tiles[index]);
        // A register tile's rows are used again after one panel of the columns has passed.
        let panels = trips.product::<f64>()
            * (0..self.analysis.operands.len()).map(|position| self.step_bytes(position)).sum::<f64>();
        let between_uses = match (self.is_held(position), position) {
            (false, _) => self.analysis.level.l1.into(),
            // Only blocks too short to be worth loading their sums would leave the rows of tile registers in the first cache.
            (true, 0) if !self.blocking.takes_tiles() => panels,
            (true, _) if self.blocking.takes_tiles() => resident.max(self.analysis.level.l1.into()),
            (true, _) => resident,
        };
        self.step_bytes(position) / self.tier(between_uses).bytes_per_cycle * self.conflicts(position)
    }

    /// How often each element of an operand is fetched from its tensor.
    fn passes(&self, position: usize) -> f64 {
        let order = &self.analysis.operands[position].order;
        (0..self.tiles.len()).filter(|index| !order.contains(index)).map(|index| self.tiles[index]).product()
    }

    /// The extent along `index` of what is fetched of an operand at once.
    fn fetched(&self, position: usize, index: IndexId) -> f64 {
        match (position, self.blocking.packed[position]) {
            _ if self.analysis.is_reduced(index) => self.sizes[index],
            (0, true) => self.strip[index],
            (_, true) => self.sizes[index],
            (_, false) => self.sizes[index].min(self.blocking.micro[index].into()),
        }
    }

    fn element_bytes(&self, position: usize) -> f64 {
        let (operand, footprint) = (&self.analysis.operands[position], &self.model.operands[position]);
        if self.blocking.packed[position] {
            operand.value.element().bytes().into()
        } else {
            footprint.element_bytes * operand.reads
        }
    }

    fn step_bytes(&self, position: usize) -> f64 {
        let lanes = if self.blocking.gives_vectors(self.analysis, position) { self.blocking.width } else { 1 };
        let terms = self.blocking.dot.map_or(1, |dot| dot.instruction.terms());
        self.taken(position) * f64::from(lanes * terms) * self.element_bytes(position)
    }

    /// How much more of a cache an operand takes where it lies than packed: parts of lines, and few of the sets.
    fn conflicts(&self, position: usize) -> f64 {
        let footprint = &self.model.operands[position];
        let runs = footprint.runs(|index| self.fetched(position, index));
        if self.blocking.packed[position] || runs.count <= STREAMS {
            return 1.0;
        }
        let aliases = |&(index, step): &(IndexId, f64)| self.fetched(position, index) > STREAMS && step % 1024.0 == 0.0;
        (1.0 + 64.0 / runs.bytes) * if footprint.steps.iter().any(aliases) { 3.0 } else { 1.2 }
    }

    /// The cycles to move `passes` times over a footprint, in runs of `run` bytes.
    fn traffic(&self, footprint: &Footprint, passes: f64, run: f64) -> f64 {
        let tier = self.tier(footprint.bytes.max(self.analysis.level.l1.into()));
        passes * footprint.bytes * (1.0 + tier.start / run) / tier.bytes_per_cycle
    }

    /// The cycles of an operand's sweeps, apart from waiting for memory.
    fn packing(&self, position: usize) -> f64 {
        let operand = &self.analysis.operands[position];
        let (along, across, width, step) = self.blocking.sweep_lanes(self.analysis, position);
        let vectors = |&index: &IndexId| {
            let (extent, size) = (self.analysis.extents[index] as f64, self.fetched(position, index));
            let word = self.blocking.word_along(index);
            if [along, across].contains(&Some(index)) {
                let steps = extent / size * (size / f64::from(step * word)).ceil();
                if across == Some(index) { steps * f64::from(step) } else { steps }
            } else {
                (extent / f64::from(word)).ceil()
            }
        };
        let lie = across.or(along).map_or(Contiguity::Same, |index| operand.contiguity[index]);
        let shuffling = if across.is_some() { f64::from(width.ilog2()) } else { 0.0 };
        // A vector of words is read at once only where its terms are neighbours.
        let is_whole = |dot: &Dot| across.or(along) == Some(dot.depth) && lie < Contiguity::Apart;
        let terms = self.blocking.dot.map_or(1.0, |dot| dot.instruction.terms_of_a_word().into());
        let reads = if self.blocking.dot.as_ref().is_some_and(is_whole) { 1.0 } else { terms };
        let vector = (2.5 + shuffling + reads * operand.reads * self.access(lie, width))
            * f64::from(operand.value.element().parts());
        let vectors = operand.order.iter().map(vectors).product::<f64>();
        self.passes(position) * vectors * (vector + terms * operand.weight / 2.0)
    }

    /// The cycles of the epilogue of one register tile.
    fn finishing(&self) -> f64 {
        let (analysis, blocking) = (self.analysis, self.blocking);
        let Some(lanes) = blocking.lanes else { return 0.0 };
        let vector = match analysis.is_reduced(lanes) {
            true => 3.0 + 2.0 * f64::from(blocking.width.ilog2()),
            false if blocking.stores_registers(analysis) => 0.5,
            false => 3.0 + self.access(analysis.result_contiguity[lanes], blocking.width) + self.scattering(lanes),
        };
        self.cells() * (vector + analysis.epilogue_weight / 2.0)
    }

    /// The cycles that the lanes of a vector wait for lines of a large result, where each has its own.
    fn scattering(&self, lanes: IndexId) -> f64 {
        let (analysis, result) = (self.analysis, &self.model.result);
        if analysis.result_contiguity[lanes] != Contiguity::Apart || result.bytes < analysis.level.l1.into() {
            return 0.0;
        }
        let run = result.runs(|index| self.sizes[index].min(self.blocking.micro[index].into())).bytes;
        f64::from(self.blocking.width) * (3.0 + 12.0 * (result.element_bytes / run))
    }

    fn elementwise(&self) -> f64 {
        let (source, result) = (&self.model.operands[0], &self.model.result);
        let lie = self.blocking.lanes.map_or(Contiguity::Same, |lanes| self.analysis.result_contiguity[lanes]);
        let [source_run, result_run] =
            [source, result].map(|footprint| footprint.runs(|index| self.sizes[index]).bytes);
        let held = self.sizes.iter().product::<f64>() * (source.element_bytes + result.element_bytes);
        let crosses = source.steps.first().map(|step| step.0) != result.steps.first().map(|step| step.0);
        let spill = if crosses { (2.0 * held / f64::from(self.analysis.level.l2)).max(1.0) } else { 1.0 };
        let passes = if source.bytes > self.analysis.level.l2.into() { self.passes(0) } else { 1.0 };
        let storing = self.steps.iter().product::<f64>() * self.access(lie, self.blocking.width);
        (self.packing(0) + storing + self.traffic(source, passes, source_run) + self.traffic(result, 1.5, result_run))
            * spill
    }
}
