//! What this process has compiled.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(super) static COMPILED: AtomicU64 = AtomicU64::new(0);
pub(super) static CACHED: AtomicU64 = AtomicU64::new(0);

/// Counts of kernels since the process started. One that takes several launches counts once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Those that were compiled.
    pub compiled: u64,
    /// Those that were read from the cache folder instead.
    pub cached: u64,
}

/// The counts so far, over all compilers and threads.
pub fn statistics() -> Statistics {
    Statistics { compiled: COMPILED.load(Relaxed), cached: CACHED.load(Relaxed) }
}
