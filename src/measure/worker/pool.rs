//! Workers that compile for the threads of rayon's pool.

use super::{CompileFailure, Launcher, Worker};
use crate::api::job::{CompiledCandidate, Job};
use einsmith_runtime::manifest::Variant;
use rayon::prelude::*;
use std::sync::{Mutex, MutexGuard};

/// Starting a process that preloads kernels takes about as long as loading this many.
const KERNELS_PER_LOADER: usize = 6;

/// A worker for each thread. Only those that are used have a process.
pub(crate) struct Pool {
    workers: Vec<Mutex<Worker>>,
    most_loaders: usize,
}

impl Pool {
    pub(crate) fn new(launcher: &Launcher) -> Pool {
        let workers = (0..rayon::current_num_threads()).map(|_| Mutex::new(launcher.worker())).collect();
        Pool { workers, most_loaders: launcher.most_loaders() }
    }

    /// As [`Worker::compile`].
    pub(crate) fn compile(&self, job: &Job, schedule: &str, limit: f64) -> Result<CompiledCandidate, CompileFailure> {
        self.one_of(self.workers.len()).compile(job, schedule, limit)
    }

    /// As [`Worker::preload`], if that pays for so many `kernels`. A failure comes up again when the kernel is loaded.
    pub(crate) fn preload(&self, variant: &Variant, kernels: usize) {
        let loaders = self.most_loaders.min(kernels / KERNELS_PER_LOADER).min(self.workers.len());
        if loaders > 1 {
            let _ = self.one_of(loaders).preload(variant);
        }
    }

    /// This thread's worker among the first `count`.
    fn one_of(&self, count: usize) -> MutexGuard<'_, Worker> {
        let worker = &self.workers[rayon::current_thread_index().unwrap_or(0) % count];
        worker.lock().expect("no thread panics with a worker")
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Each takes a while to let go of the GPU.
        self.workers.par_drain(..).for_each(drop);
    }
}
