//! From a kernel's counts to its time.
//!
//! A launch is bound by memory, by the last cache, or by its busiest unit. A unit is bound by its busiest pipe, or by
//! the waits of work-groups that are too few to hide each other's.

use super::profile::{LoopProfile, Multiplier, Profile};
use super::step::Step;
use super::traffic::Touched;
use super::{SCHEDULERS, SECTOR, Weights, blend};
use crate::tile::Pipeline;

/// How well the pipes of a unit overlap.
const PIPES: f64 = 8.0;
/// With fewer steps than this, a pipeline would hardly fill.
const FEW_STEPS: f64 = 4.0;

/// The cycles of one step or of one epilogue.
#[derive(Clone, Copy)]
struct Cycles {
    /// Those for which it keeps a unit busy.
    busy: f64,
    /// Those that it takes in a work-group that has a unit to itself and has its data.
    alone: f64,
}

/// An estimate, and the cycles that it is blended from.
pub(super) struct Bounds {
    pub seconds: f64,
    /// Those of the kernel, apart from its launch.
    pub cycles: f64,
    /// Those that memory needs, and the last cache.
    pub memory: f64,
    pub cache: f64,
    /// Those for which the busiest unit's pipes are busy, and those that its work-groups would take if each were alone.
    pub busy: f64,
    pub waiting: f64,
    /// Those of its epilogues.
    pub epilogues: f64,
    /// Those of one step of the main loop, in a work-group that is alone.
    pub step: f64,
}

impl Profile {
    /// The estimated time of the kernel and the launches around it.
    pub fn seconds(&self, w: &Weights) -> f64 {
        self.bounds(w).seconds
    }

    pub(super) fn bounds(&self, w: &Weights) -> Bounds {
        let (speeds, tiles) = (self.speeds, self.tiles.ceil().max(1.0));
        let together = self.resident.min(tiles);
        let (epilogue, memory) = (self.epilogue_cycles(w), self.memory(w, together));
        let loops = self.loops.iter().map(|each| (each, self.step_cycles(w, each, together))).collect::<Vec<_>>();
        let busy = tiles * (loops.iter().map(|(each, step)| each.steps * step.busy).sum::<f64>() + epilogue.busy);
        // Memory answers later the nearer it is to its limit.
        let latency = w.latency + w.loaded_latency * (memory / busy).min(1.0);
        let (first, each) = self.tile_cycles(w, &loops, epilogue.alone, latency);
        let waiting = (tiles / together).ceil() * each;
        let overlap = if self.decodes() { w.decoding_overlap } else { w.group_overlap };
        let unit = first + if together > 1.0 { blend(overlap, [busy, waiting]) } else { waiting };
        let requests = self.loops.iter().map(|each| each.steps * cache_cycles(w, each.step.distinct)).sum::<f64>()
            + self.store_cycles(w);
        let cache = self.tiles * requests * w.cache_sharing;
        let cycles = blend(w.memory_overlap, [unit, memory, cache]);
        let fixed = w.launch + w.pass * self.passes + w.cluster * f64::from(self.is_clustered);
        let around = (w.repacked * self.before + w.joined * self.after) / speeds.bandwidth;
        let (seconds, epilogues) =
            ((fixed + cycles) / speeds.clock + around, (tiles / together).ceil() * epilogue.alone);
        Bounds { seconds, cycles, memory, cache, busy, waiting, epilogues, step: loops[0].1.alone }
    }

    /// The cycles that memory needs.
    fn memory(&self, w: &Weights, together: f64) -> f64 {
        let (read, written, epilogue) = (self.read, self.written, &self.epilogue);
        let partial = (epilogue.touched.sectors * SECTOR / epilogue.bytes - 1.0).max(0.0);
        let decodes = f64::from(self.decodes());
        let reading = w.read * read.bytes
            + (w.read_run + w.decoded_run * decodes) * read.runs
            + w.read_joint_run * read.joint_runs
            + w.shared * self.shared
            + w.shared_apart * self.shared_apart;
        let writing = (w.write + w.partial_write * partial) * written.bytes
            + w.write_run * written.runs
            + w.write_joint_run * written.joint_runs;
        // Persistent work-groups drift apart, and so no longer share the pages that memory has open.
        let drift = f64::from(self.is_persistent) * (1.0 - together / self.tiles.ceil().max(1.0));
        let idle = w.unpipelined * f64::from(self.is_unpipelined())
            + w.thin_tma * f64::from(self.loops[0].step.tma_boxes > 0.0);
        // A unit that decodes cannot take up the speed that the idle ones leave in a last round.
        let rounds = (self.tiles / together).ceil();
        let spare = decodes * f64::from(rounds > 1.0) * (rounds * together / self.tiles - 1.0);
        (reading + writing) * (1.0 + w.drift * drift + w.last_round * spare + idle * f64::from(self.is_thin))
            / self.speeds.bandwidth
            * self.speeds.clock
    }

    fn decodes(&self) -> bool {
        self.loops[0].step.decode_instructions > 0.0
    }

    fn is_unpipelined(&self) -> bool {
        let main = &self.loops[0];
        let waits = main.step.direct_loads > 0.0 || (main.stages == Some(1.0) && main.pipeline == Pipeline::None);
        waits && self.multiplier != Multiplier::Scalar && main.steps >= FEW_STEPS
    }

    fn step_cycles(&self, w: &Weights, each: &LoopProfile, together: f64) -> Cycles {
        let (step, has_roles) = (&each.step, self.producer_waves > 0.0);
        let (math, issues) = match self.multiplier {
            Multiplier::Scalar => (w.scalar_math, 1.0),
            Multiplier::Fragments => (w.fragment_math, w.matrix_instruction),
            Multiplier::Async => (w.async_math, w.matrix_instruction),
        };
        let waves = self.waves * together;
        let math = step.math * math * (waves / SCHEDULERS).ceil() * SCHEDULERS / waves;
        let wavefronts = w.descriptor_wavefront * step.descriptor_wavefronts
            + w.read_wavefront * step.read_wavefronts
            + w.copy_wavefront * step.copy_wavefronts
            + w.direct_wavefront * step.direct_wavefronts;
        let own = w.step_instructions * self.waves
            + issues * step.math_instructions
            + step.promotion_instructions
            + step.norm_instructions
            + w.decode_instruction * step.decode_instructions
            + w.read_instruction * step.read_instructions
            + w.direct_load * step.direct_loads
            + w.direct_instruction * step.direct_instructions;
        let (copying, received) = (copy_instructions(w, step), cache_cycles(w, step.received));
        let issue = (own + copying) / SCHEDULERS;
        let beside =
            w.beside_cache * cache_cycles(w, step.requested) + w.beside_wavefront * wavefronts + w.beside_issue * issue;
        let decoded = step.decode_instructions / SCHEDULERS;
        let stalls = match self.multiplier {
            // Decoding hides behind a product only as far as the product is the longer.
            Multiplier::Async => {
                w.async_decode * decoded.min(math) + w.decoded_issue * step.decoded_slices * self.waves / SCHEDULERS
            }
            _ => w.fragment_decode * decoded,
        };
        let lone = w.lone_decode * decoded * f64::from(waves <= SCHEDULERS);
        let stalls = stalls + lone + w.decoded_step * f64::from(self.decodes()) * self.waves / SCHEDULERS;
        let busy = blend(PIPES, [math, wavefronts, received, issue, w.conversion * step.conversions]) + beside + stalls;

        let own_copies = copying * (1.0 + w.crowded_copier * step.copy_load.min(1.5).powi(2));
        let serial = (own + if has_roles { 0.0 } else { own_copies }) / self.waves * w.serial_instruction;
        let is_exposed = !each.pipeline.reads_ahead() && self.multiplier != Multiplier::Async;
        // With one slot, the stores of what was prefetched come between two barriers, and nothing hides them.
        let deposit = f64::from(each.pipeline == Pipeline::Registers) * (w.barrier + step.copy_wavefronts);
        let second = f64::from(each.pipeline == Pipeline::Interleaved && each.stages == Some(1.0)) * w.barrier;
        let barrier = if has_roles {
            step.fences * if self.multiplier == Multiplier::Async { w.async_fence } else { w.fence }
        } else {
            w.barrier + w.barrier_wavefront * wavefronts * f64::from(is_exposed) + deposit + second
        };
        let has_fragments = is_exposed && self.multiplier == Multiplier::Fragments;
        let reads = f64::from(has_fragments) * step.slices * w.read_latency * (SCHEDULERS / self.waves).min(1.0);
        let serial = serial
            + if self.multiplier == Multiplier::Async {
                w.async_step + w.async_slice * step.slices + w.async_norm * step.norms
            } else {
                w.step
            };
        let decoding = w.serial_decode * step.decode_instructions / self.waves + w.decoded_slice * step.decoded_slices;
        let serial = serial + decoding;
        // A scheduler with one sub-group has nothing to issue while that one waits.
        let gaps = if has_fragments && self.waves <= SCHEDULERS { w.lone_wave * math } else { 0.0 };
        let copies = step.async_copies + step.narrow_copies + step.register_copies;
        let interruptions = if has_roles { 0.0 } else { w.own_copy * copies * SCHEDULERS / self.waves };
        // A warpgroup that promotes short sums does not multiply meanwhile; only the others can.
        let promoting = step.promotions * w.drain + step.promotion_instructions / self.waves + decoding;
        let alternating = math * SCHEDULERS / self.waves + promoting;
        let drains = self.multiplier == Multiplier::Async && step.promotions > 0.0;
        let (serial, restart) = if drains { (serial.max(alternating), w.restart) } else { (serial, 0.0) };
        Cycles { busy, alone: blend(PIPES, [busy, serial]) + barrier + reads + gaps + interruptions + restart }
    }

    fn store_cycles(&self, w: &Weights) -> f64 {
        w.stored_line * self.epilogue.touched.lines + w.stored_sector * self.epilogue.touched.sectors
    }

    fn epilogue_cycles(&self, w: &Weights) -> Cycles {
        let (epilogue, speeds) = (&self.epilogue, self.speeds);
        let instructions = w.tile_instructions * (self.waves + self.producer_waves)
            + w.result_operation * epilogue.operations
            + w.join_instruction * epilogue.joins
            + w.direct_store * epilogue.direct_stores
            + w.staged_store * epilogue.staged_stores;
        let busy = blend(
            PIPES,
            [instructions / SCHEDULERS, self.store_cycles(w), w.staging_wavefront * epilogue.staging_wavefronts],
        );
        // Units tend to store at the same time, and then share memory's speed.
        let draining = epilogue.bytes * f64::from(speeds.units) * self.tiles.min(1.0) / speeds.bandwidth * speeds.clock;
        let alone = blend(PIPES, [busy, instructions / self.waves * w.serial_instruction]);
        Cycles {
            busy,
            alone: alone
                + w.epilogue_load * epilogue.loads / self.waves
                + w.subtile * epilogue.subtiles
                + w.shared_subtile * epilogue.shared_subtiles
                + w.draining * draining,
        }
    }

    /// The cycles of a work-group that has a unit to itself: those that it spends once, and those for each tile.
    fn tile_cycles(&self, w: &Weights, loops: &[(&LoopProfile, Cycles)], epilogue: f64, latency: f64) -> (f64, f64) {
        let loops = loops.iter().map(|(each, step)| self.loop_cycles(w, each, step.alone, latency)).collect::<Vec<_>>();
        let sum = |part: fn(&LoopCycles) -> f64| loops.iter().map(part).sum::<f64>();
        let (tile, first_trip) = (sum(|each| each.steps) + epilogue, loops[0].trip);
        match (self.producer_waves > 0.0, self.is_persistent) {
            // Producers run on from one loop into the next, and a persistent one into the next tile.
            (true, true) => (first_trip + w.role_start, blend(w.ring_overlap, [tile, sum(|each| each.ring)])),
            (true, false) => (0.0, first_trip + tile + w.role_start),
            (false, _) => (0.0, sum(|each| each.trip) + tile),
        }
    }

    fn loop_cycles(&self, w: &Weights, each: &LoopProfile, step: f64, latency: f64) -> LoopCycles {
        let (counts, has_roles) = (&each.step, self.producer_waves > 0.0);
        let step = step + if counts.direct_loads > 0.0 { latency } else { 0.0 };
        let Some(stages) = each.stages else { return LoopCycles { trip: 0.0, steps: each.steps * step, ring: 0.0 } };
        // Many copies leave a producer too few registers, and in the end need a loop.
        let pace = w.producer + w.crowded_producer * counts.copy_load.min(1.5).powi(2);
        let producing = w.producer_step
            + w.lesser_tile * counts.lesser_tiles
            + copy_instructions(w, counts) / self.producer_waves * pace;
        let filling = if has_roles { producing + tma_cycles(w, counts) } else { 0.0 };
        let latency = latency + w.cluster_latency * f64::from(self.is_clustered);
        let trip = latency + filling + cache_cycles(w, counts.received);
        // The cycles that a step takes because its slot must be freed, filled and read before the ring comes round.
        let ring = match (has_roles, stages > 1.0) {
            // A slot is freed a step late, or only a slice late where its operand is decoded.
            (true, true) if self.multiplier == Multiplier::Async && !self.decodes() => (trip + 2.0 * step) / stages,
            (false, false) if each.pipeline != Pipeline::None => trip,
            (true, _) | (_, false) => (trip + step) / stages,
            (false, true) => trip / (stages - 1.0),
        };
        // A copy through registers waits for its data, and in a loop it does so for each batch.
        let ring = if counts.register_copies > 0.0 { ring.max(trip * counts.copy_load.ceil()) } else { ring };
        let (primed, ahead) = (blend(w.ring_overlap, [step, filling]), stages.min(each.steps));
        let steps = ahead * primed + (each.steps - ahead) * blend(w.ring_overlap, [primed, ring]);
        LoopCycles { trip, steps, ring: each.steps * ring }
    }
}

/// The cycles of one loop in a work-group that has a unit to itself.
struct LoopCycles {
    /// From starting a fill to having it.
    trip: f64,
    /// Those of all steps.
    steps: f64,
    /// Those that all steps need to pass through the ring.
    ring: f64,
}

fn copy_instructions(w: &Weights, step: &Step) -> f64 {
    w.async_copy * step.async_copies
        + w.narrow_copy * step.narrow_copies
        + w.register_copy * step.register_copies
        + w.widening * step.widening
}

fn tma_cycles(w: &Weights, step: &Step) -> f64 {
    w.tma_box * step.tma_boxes
        + w.tma_row * step.tma_rows
        + w.tma_fill * step.tma_fills
        + w.tma_edge * step.tma_edges
        + w.tma_crossing * step.tma_crossings
}

/// The cycles that a unit's port to the last cache needs.
fn cache_cycles(w: &Weights, touched: Touched) -> f64 {
    w.loaded_sector * touched.sectors + w.loaded_line * touched.lines
}
