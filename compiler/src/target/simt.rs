//! Plain GPUs with no matrix instruction, which exist only in the simulator.

use super::{Backend, Features, KIB, Limits, MIB, Speeds, Target};

pub(super) fn targets() -> Vec<Target> {
    [("simt32", 32), ("simt64", 64), ("simt128", 128)].map(|(name, wave)| plain(name, wave)).into()
}

fn plain(name: &'static str, wave: u32) -> Target {
    Target {
        name,
        backend: Backend::Simulated,
        wave,
        limits: Limits {
            threads_per_block: 1024,
            threads_per_unit: 2048,
            shared_per_block: 64 * KIB,
            shared_per_unit: 128 * KIB,
            shared_overhead: 0,
            registers_per_thread: 255,
            registers_per_unit: 64 * KIB,
            cluster: 1,
            banks: 32,
            first_readers: 0xff,
        },
        features: Features::default(),
        mma: Vec::new(),
        mma_from_registers: Vec::new(),
        speeds: Speeds {
            units: 16,
            chiplets: 1,
            clock: 1.5e9,
            bandwidth: 0.4e12,
            cache: 4 * MIB,
            f32_rate: 128,
            f64_rate: 64,
        },
    }
}
