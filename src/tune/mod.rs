//! The tuner. Worker processes on all cores compile a problem's candidates, and one more checks and times them.
//!
//! The compilers move on to the next problem as soon as they have done all that can be timed of this one, so that
//! neither the device nor the cores wait between problems.

mod queue;
mod runner;
mod search;
pub(crate) mod slurm;

use crate::api::job::{CompiledCandidate, STACK_BYTES};
use crate::api::{Error, device};
use crate::measure::worker::{COMPILE_LIMIT, Launcher, Worker};
use einsmith_runtime::manifest::Variant;
use queue::Queue;
use runner::Runner;
pub(crate) use search::{Budget, Search, Trial};
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::Instant;

/// The candidates of this many later problems are listed while one is timed.
const LISTED_AHEAD: usize = 3;

/// How to tune.
pub(crate) struct Tuner<'a> {
    pub(crate) launcher: Launcher,
    pub(crate) budget: Budget,
    pub(crate) tunings: &'a Path,
}

/// What follows the tuner's progress.
pub(crate) trait Observer {
    fn tried(&mut self, search: &Search, trial: &Trial) -> Result<(), Error>;
    /// The search has its outcome.
    fn finished(&mut self, search: &Search) -> Result<(), Error>;
}

/// A candidate with its code, or why it has none.
struct Built {
    trial: Trial,
    variant: Result<Variant, String>,
}

/// Shared by all that keeps the host busy, and held alone while the host itself is timed.
type Cores = Arc<RwLock<()>>;

impl Tuner<'_> {
    /// Brings every search to its outcome. Work that is still under way then ends with the process.
    pub(crate) fn tune(&self, searches: &mut [Search], observer: &mut dyn Observer) -> Result<(), Error> {
        let (done, open): (Vec<_>, Vec<_>) = searches.iter_mut().partition(|search| search.outcome.is_some());
        for search in done {
            search.record_outcome(self.tunings)?;
            observer.finished(search)?;
        }
        if open.is_empty() {
            return Ok(());
        }
        let (builders, cores) = (self.builders(), Cores::default());
        let queues: Vec<_> =
            open.iter().map(|search| Arc::new(Queue::new(search, self.budget, 2 * builders))).collect();
        let list = |queue: &Arc<Queue>| {
            let (queue, cores) = (Arc::clone(queue), Arc::clone(&cores));
            spawn(move || cores.read().map(|_shared| queue.list()).ok());
        };
        queues.iter().take(LISTED_AHEAD).for_each(list);

        // It comes first, since a GPU may admit one process only.
        let mut runner = Runner::new(self, &cores);
        let (outboxes, inboxes): (Vec<_>, Vec<_>) = queues.iter().map(|_| mpsc::channel()).unzip();
        for number in 0..builders {
            let work: Vec<_> = queues.iter().cloned().zip(outboxes.clone()).collect();
            let preloads = number < self.launcher.most_loaders();
            let builder = Builder { worker: self.launcher.worker(), preloads, cores: Arc::clone(&cores) };
            spawn(move || builder.build_all(work));
        }
        drop(outboxes);
        for (position, (search, built)) in open.into_iter().zip(inboxes).enumerate() {
            queues.get(position + LISTED_AHEAD).into_iter().for_each(list);
            runner.search(
                search,
                &queues[position],
                queues.get(position + 1).map(|next| &next.job),
                built,
                observer,
            )?;
            observer.finished(search)?;
        }
        Ok(())
    }

    /// How many processes compile. The one that launches a GPU's kernels must not wait for a core.
    fn builders(&self) -> usize {
        let cores = self.launcher.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        (cores - usize::from(device::is_gpu(&self.launcher.device))).clamp(1, self.budget.candidates)
    }
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(work).expect("a thread starts");
}

/// Compiles candidates, one at a time.
struct Builder {
    worker: Worker,
    preloads: bool,
    cores: Cores,
}

impl Builder {
    fn build_all(mut self, work: Vec<(Arc<Queue>, Sender<Built>)>) {
        self.preloads = self.preloads && self.worker.open_device().is_ok();
        for (queue, outbox) in work {
            while let Some(schedule) = queue.take() {
                let mut built = self.build(&queue, schedule.clone());
                if built.variant.is_err() && !self.worker.is_running() && queue.forgives(&schedule) {
                    built = self.build(&queue, schedule);
                }
                let _ = outbox.send(built);
            }
        }
    }

    fn build(&mut self, queue: &Queue, schedule: String) -> Built {
        let (_shared, start) = (self.cores.read(), Instant::now());
        let mut trial = Trial { schedule, ..Trial::default() };
        let compiled = self.worker.compile(&queue.job, &trial.schedule, COMPILE_LIMIT);
        let variant =
            compiled.map_err(|failure| failure.to_string()).and_then(|CompiledCandidate { variant, estimate }| {
                trial.estimate = Some(estimate);
                if self.preloads { self.worker.preload(&variant).map(|()| variant) } else { Ok(variant) }
            });
        Built { trial: Trial { compiling: start.elapsed().as_secs_f64(), ..trial }, variant }
    }
}
