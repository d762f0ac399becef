//! The CPU levels. A work-group is a task of one thread, and its shared memory is that task's scratch space.

use super::{Backend, Features, KIB, Limits, MIB, Speeds, Target};

/// What a CPU level has beyond the fields of its [`Target`]. Caches are the smallest that are common at the level.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    name: &'static str,
    /// LLVM's triple.
    pub triple: &'static str,
    /// LLVM's name for the processor.
    pub processor: &'static str,
    /// The constraint for a vector register in inline assembly.
    pub register_class: char,
    /// The size of a vector register.
    pub vector_bytes: u32,
    /// How many vector registers there are.
    pub registers: u32,
    /// Bytes in a core's first data cache.
    pub l1: u32,
    /// Bytes in a core's second cache.
    pub l2: u32,
    /// Whether a store of some of a vector's lanes is as quick as a whole one.
    pub lane_masks: bool,
    basic_floats: bool,
}

const BASELINE: Level = Level {
    name: "x86-64",
    triple: "x86_64-unknown-linux-gnu",
    processor: "x86-64",
    register_class: 'x',
    vector_bytes: 16,
    registers: 16,
    l1: 32 * KIB,
    l2: 256 * KIB,
    lane_masks: false,
    basic_floats: true,
};
const AVX2: Level = Level {
    name: "x86-64-v3",
    processor: "x86-64-v3",
    vector_bytes: 32,
    l2: 512 * KIB,
    basic_floats: false,
    ..BASELINE
};
const AVX512: Level = Level {
    name: "x86-64-v4",
    processor: "x86-64-v4",
    register_class: 'v',
    vector_bytes: 64,
    registers: 32,
    l2: 1024 * KIB,
    lane_masks: true,
    ..AVX2
};
const NEON: Level = Level {
    name: "aarch64",
    triple: "aarch64-unknown-linux-gnu",
    processor: "generic",
    register_class: 'w',
    vector_bytes: 16,
    registers: 32,
    ..AVX2
};
const LEVELS: &[Level] = &[BASELINE, AVX2, AVX512, NEON];

pub(super) fn targets() -> Vec<Target> {
    LEVELS.iter().map(target).collect()
}

fn target(level: &Level) -> Target {
    let (scratch, registers) = (256 << 20, level.registers * level.vector_bytes / 4);
    let limits = Limits {
        threads_per_block: 1,
        threads_per_unit: 1,
        shared_per_block: scratch,
        shared_per_unit: scratch,
        shared_overhead: 0,
        registers_per_thread: registers,
        registers_per_unit: registers,
        cluster: 1,
        banks: 1,
        first_readers: 1,
    };
    let f32_rate = level.vector_bytes / 4 * if level.basic_floats { 1 } else { 2 };
    let speeds = Speeds {
        units: 16,
        chiplets: 1,
        clock: 3e9,
        bandwidth: 1.2e11,
        cache: 32 * MIB,
        f32_rate,
        f64_rate: f32_rate / 2,
    };
    let features = Features { basic_floats: level.basic_floats, ..Features::default() };
    Target {
        name: level.name,
        backend: Backend::Host,
        wave: 1,
        limits,
        features,
        mma: Vec::new(),
        mma_from_registers: Vec::new(),
        speeds,
    }
}

impl Target {
    /// Its level, if it is a CPU.
    pub fn level(&self) -> Option<&'static Level> {
        LEVELS.iter().find(|level| level.name == self.name)
    }
}
