//! What the tests that run kernels share: the devices, and a [`Case`] that is checked against the reference.

mod amd_memory;
mod amd_model;
pub mod amd_tables;
mod case;
mod cpu_model;
mod devices;
mod emulator;
mod memory;
mod skip;
mod trial;

pub use case::Case;
pub use devices::{TestDevice, all_devices, devices, devices_at_each_level, devices_or};
pub use skip::{Lack, outside, skip};
pub use trial::{Outcome, Trial, least_workspace};

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The environment variable `name`, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

/// The number in the environment variable `name`, if it is set.
pub fn setting(name: &str) -> Option<u64> {
    variable(name).map(|text| text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a number")))
}

/// `work` of each job, in the order of the jobs, on all cores. The test harness captures what it prints.
pub fn in_parallel<Job: Sync, Done: Send>(jobs: &[Job], work: impl Fn(&Job) -> Done + Sync) -> Vec<Done> {
    let (next, cores) = (AtomicUsize::new(0), std::thread::available_parallelism().map_or(1, usize::from));
    let take = || {
        let place = next.fetch_add(1, Ordering::Relaxed);
        jobs.get(place).map(|job| (place, work(job)))
    };
    let done: BTreeMap<usize, Done> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(|| Vec::from_iter(std::iter::from_fn(take)))).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    done.into_values().collect()
}
