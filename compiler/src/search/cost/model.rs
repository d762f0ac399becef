//! From a kernel's counts to its time.
//!
//! A launch is bound by memory, by the last cache, or by its busiest unit. A unit is bound by its busiest pipe, or by
//! the waits of work-groups that are too few to hide each other's.

use super::profile::{Engine, Profile, Touched};
use super::{SCHEDULERS, SECTOR, Weights, blend};

/// How well the pipes of a unit overlap.
const PIPES: f64 = 8.0;

/// The cycles of one step or of one epilogue.
#[derive(Clone, Copy)]
struct Cycles {
    /// Those for which it keeps a unit busy.
    busy: f64,
    /// Those that it takes in a work-group that has a unit to itself and has its data.
    alone: f64,
}

impl Profile {
    /// The estimated time of the kernel and the launches around it.
    pub fn seconds(&self, w: &Weights) -> f64 {
        let (speeds, tiles) = (self.speeds, self.tiles.ceil().max(1.0));
        let together = self.resident.min(tiles);
        let (step, epilogue, memory) =
            (self.step_cycles(w, together), self.epilogue_cycles(w), self.memory(w, together));
        let busy = tiles * (self.steps * step.busy + epilogue.busy);
        // Memory answers later the nearer it is to its limit.
        let latency = w.latency + w.loaded_latency * (memory / busy).min(1.0);
        let (first, each) = self.tile_cycles(w, step.alone, epilogue.alone, latency);
        let waiting = (tiles / together).ceil() * each;
        let unit = first + if together > 1.0 { blend(w.group_overlap, [busy, waiting]) } else { waiting };
        let requests = self.steps * cache_cycles(w, self.step.distinct) + self.store_cycles(w);
        let cycles = blend(w.memory_overlap, [unit, memory, self.tiles * requests * w.cache_sharing]);
        let fixed = w.launch + w.pass * self.passes + w.cluster * f64::from(self.is_clustered);
        (fixed + cycles) / speeds.clock + (w.repacked * self.before + w.joined * self.after) / speeds.bandwidth
    }

    /// The cycles that memory needs.
    fn memory(&self, w: &Weights, together: f64) -> f64 {
        let (read, written, epilogue) = (self.read, self.written, &self.epilogue);
        let partial = (epilogue.touched.sectors * SECTOR / epilogue.bytes - 1.0).max(0.0);
        let reading = w.read * read.bytes
            + w.read_run * read.runs
            + w.read_joint_run * read.joint_runs
            + w.shared * self.shared
            + w.shared_apart * self.shared_apart;
        let writing = (w.write + w.partial_write * partial) * written.bytes
            + w.write_run * written.runs
            + w.write_joint_run * written.joint_runs;
        // Persistent work-groups drift apart, and so no longer share the pages that memory has open.
        let drift = f64::from(self.is_persistent) * (1.0 - together / self.tiles.ceil().max(1.0));
        (reading + writing) * (1.0 + w.drift * drift) / self.speeds.bandwidth * self.speeds.clock
    }

    fn copy_instructions(&self, w: &Weights) -> f64 {
        let step = &self.step;
        w.async_copy * step.async_copies + w.narrow_copy * step.narrow_copies + w.register_copy * step.register_copies
    }

    fn step_cycles(&self, w: &Weights, together: f64) -> Cycles {
        let (step, has_roles) = (&self.step, self.producer_waves > 0.0);
        let (math, issues) = match self.engine {
            Engine::Scalar => (w.scalar_math, 1.0),
            Engine::Fragments => (w.fragment_math, w.matrix_instruction),
            Engine::Queue => (w.queue_math, w.matrix_instruction),
        };
        let waves = self.waves * together;
        let math = step.math * math * (waves / SCHEDULERS).ceil() * SCHEDULERS / waves;
        let turns = w.descriptor_turn * step.descriptor_turns
            + w.read_turn * step.read_turns
            + w.copy_turn * step.copy_turns
            + w.direct_turn * step.direct_turns;
        let own = w.step_instructions * self.waves
            + issues * step.math_instructions
            + step.promotion_instructions
            + w.read_instruction * step.read_instructions
            + w.direct_load * step.direct_loads
            + w.direct_instruction * step.direct_instructions;
        let (copying, received) = (self.copy_instructions(w), cache_cycles(w, step.received));
        let issue = (own + copying) / SCHEDULERS;
        let beside = w.beside_cache * cache_cycles(w, step.requested) + w.beside_turn * turns + w.beside_issue * issue;
        let busy = blend(PIPES, [math, turns, received, issue, w.conversion * step.conversions]) + beside;

        let own_copies = copying * (1.0 + w.crowded_copier * step.copy_load.min(1.5).powi(2));
        let serial = (own + if has_roles { 0.0 } else { own_copies }) / self.waves * w.serial_instruction;
        let is_exposed = !self.reads_ahead && self.engine != Engine::Queue;
        // With one slot, the stores of what was prefetched come between two barriers, and nothing hides them.
        let deposit =
            f64::from(self.prefetches_in_registers && self.stages == Some(1.0)) * (w.barrier + step.copy_turns);
        let barrier =
            if has_roles { 0.0 } else { w.barrier + w.barrier_turn * turns * f64::from(is_exposed) + deposit };
        let has_fragments = is_exposed && self.engine == Engine::Fragments;
        let reads = f64::from(has_fragments) * step.slices * w.read_latency * (SCHEDULERS / self.waves).min(1.0);
        let serial =
            serial + if self.engine == Engine::Queue { w.queue_step + w.queue_slice * step.slices } else { w.step };
        // A scheduler with one sub-group has nothing to issue while that one waits.
        let gaps = if has_fragments && self.waves <= SCHEDULERS { w.lone_wave * math } else { 0.0 };
        let copies = step.async_copies + step.narrow_copies + step.register_copies;
        let interruptions = if has_roles { 0.0 } else { w.own_copy * copies * SCHEDULERS / self.waves };
        // An issuer that promotes short sums does not multiply meanwhile; only the other issuers can.
        let promoting = step.promotions * w.drain + step.promotion_instructions / self.waves;
        let in_turn = math * SCHEDULERS / self.waves + promoting;
        let drains = self.engine == Engine::Queue && step.promotions > 0.0;
        let (serial, restart) = if drains { (serial.max(in_turn), w.restart) } else { (serial, 0.0) };
        Cycles { busy, alone: blend(PIPES, [busy, serial]) + barrier + reads + gaps + interruptions + restart }
    }

    fn engine_cycles(&self, w: &Weights) -> f64 {
        let step = &self.step;
        w.engine_box * step.engine_boxes
            + w.engine_row * step.engine_rows
            + w.engine_fill * step.engine_fills
            + w.engine_edge * step.engine_edges
            + w.engine_crossing * step.engine_crossings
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
        let busy =
            blend(PIPES, [instructions / SCHEDULERS, self.store_cycles(w), w.staging_turn * epilogue.staging_turns]);
        // Units tend to store at the same time, and then share memory's speed.
        let draining = epilogue.bytes * f64::from(speeds.units) * self.tiles.min(1.0) / speeds.bandwidth * speeds.clock;
        let alone = blend(PIPES, [busy, instructions / self.waves * w.serial_instruction]);
        Cycles {
            busy,
            alone: alone + w.piece * epilogue.pieces + w.shared_piece * epilogue.shared_pieces + w.draining * draining,
        }
    }

    /// The cycles of a work-group that has a unit to itself: those that it spends once, and those for each tile.
    fn tile_cycles(&self, w: &Weights, step: f64, epilogue: f64, latency: f64) -> (f64, f64) {
        let step = step + if self.step.direct_loads > 0.0 { latency } else { 0.0 };
        let Some(stages) = self.stages else { return (0.0, self.steps * step + epilogue) };
        let has_roles = self.producer_waves > 0.0;
        // Many copies leave a producer too few registers, and in the end need a loop.
        let pace = w.producer + w.crowded_producer * self.step.copy_load.min(1.5).powi(2);
        let producing = w.producer_step + self.copy_instructions(w) / self.producer_waves * pace;
        let filling = if has_roles { producing + self.engine_cycles(w) } else { 0.0 };
        let latency = latency + w.cluster_latency * f64::from(self.is_clustered);
        let trip = latency + filling + cache_cycles(w, self.step.received);
        // The cycles that a step takes because its slot must be freed, filled and read before the ring comes round.
        let ring = match (has_roles, stages > 1.0) {
            (true, true) if self.engine == Engine::Queue => (trip + 2.0 * step) / stages,
            (false, false) if self.prefetches_in_registers => trip,
            (true, _) | (_, false) => (trip + step) / stages,
            (false, true) => trip / (stages - 1.0),
        };
        // A copy through registers waits for its data, and in a loop it does so for each batch.
        let ring = if self.step.register_copies > 0.0 { ring.max(trip * self.step.copy_load.ceil()) } else { ring };
        let (primed, ahead) = (blend(w.ring_overlap, [step, filling]), stages.min(self.steps));
        let tile = ahead * primed + (self.steps - ahead) * blend(w.ring_overlap, [primed, ring]) + epilogue;
        if has_roles && self.is_persistent {
            (trip + w.role_start, blend(w.ring_overlap, [tile, self.steps * ring]))
        } else {
            (0.0, trip + tile + if has_roles { w.role_start } else { 0.0 })
        }
    }
}

/// The cycles that a unit's port to the last cache needs.
fn cache_cycles(w: &Weights, touched: Touched) -> f64 {
    w.loaded_sector * touched.sectors + w.loaded_line * touched.lines
}
