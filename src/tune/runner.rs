//! Checking and timing a problem's candidates as they are compiled, and choosing the winner.

use super::queue::{FEWEST_CANDIDATES, Queue};
use super::search::{Search, Trial, Winner};
use super::{Built, Cores, Observer, Tuner};
use crate::api::job::Job;
use crate::api::{Error, device};
use crate::measure::worker::{Finalist, GENERAL_LIMIT, RandomInputs, Worker};
use itertools::Itertools;
use std::iter;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

const MOST_FINALISTS: usize = 4;
/// A candidate within this factor of the best is timed again beside it.
const CLOSE: f64 = 1.05;
/// One whose single launch is this many times slower than the best, past all doubt, is timed no further.
const HOPELESS: f64 = 1.1;
/// The seconds by which a short launch may be off, at least and at most, since warm caches help some kernels more.
const DOUBT: (f64, f64) = (5e-6, 60e-6);

/// Checks and times candidates through a worker of its own.
pub(super) struct Runner<'a> {
    tuner: &'a Tuner<'a>,
    cores: &'a Cores,
    worker: Worker,
    /// The current problem's fastest candidates, the best first.
    finalists: Vec<Timed>,
}

struct Timed {
    kernel: Finalist,
    seconds: f64,
    /// The host's seconds for checking and timing it.
    cost: f64,
}

impl<'a> Runner<'a> {
    pub(super) fn new(tuner: &'a Tuner<'a>, cores: &'a Cores) -> Runner<'a> {
        let mut worker = tuner.launcher.worker();
        // A failure comes up again with the first problem, and is reported there.
        let _ = worker.open_device();
        Runner { tuner, cores, worker, finalists: vec![] }
    }

    /// Brings `search` to its outcome with the candidates that are `built`. The `next` problem is prepared meanwhile.
    pub(super) fn search(
        &mut self,
        search: &mut Search,
        queue: &Queue,
        next: Option<&Job>,
        built: Receiver<Built>,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        self.finalists.clear();
        if let Err(reason) = self.worker.begin(&queue.job, RandomInputs, GENERAL_LIMIT) {
            queue.close();
            search.outcome = Some(Err(reason));
            return Ok(());
        }
        if let Some(next) = next.filter(|_| !self.times_host()) {
            let _ = self.worker.anticipate(next, RandomInputs);
        }
        let mut arrived = built.recv().ok();
        let seconds = search.start(self.tuner.budget);
        let end = Instant::now() + Duration::from_secs_f64(seconds);
        let deadline = end - Duration::from_secs_f64((seconds * 0.1).min(0.5));
        queue.end_at(deadline);

        let (cores, mut measured) = (self.cores, 0);
        while let Some(first) = arrived {
            let alone = self.times_host().then(|| cores.write());
            for candidate in iter::once(first).chain(built.try_iter()) {
                let trial = self.measure(queue, candidate);
                queue.report(&trial);
                search.add(trial.clone(), self.tuner.tunings)?;
                observer.tried(search, &trial)?;
                measured += 1;
                if self.patience(deadline, measured).is_none() {
                    break;
                }
            }
            drop(alone);
            arrived = self.patience(deadline, measured).and_then(|patience| built.recv_timeout(patience).ok());
        }
        queue.close();
        if let Some(reason) = queue.failure() {
            search.outcome = Some(Err(reason.to_owned()));
            return Ok(());
        }
        let winner = self.compare_finalists(end);
        search.finish(winner, self.tuner.budget, self.tuner.tunings)
    }

    /// How long to wait for another candidate, if at all.
    fn patience(&self, deadline: Instant, measured: usize) -> Option<Duration> {
        let cost = match self.finalists.first() {
            Some(best) => best.cost,
            None if measured < FEWEST_CANDIDATES => return Some(Duration::MAX),
            None => 0.0,
        };
        deadline.checked_duration_since(Instant::now() + Duration::from_secs_f64(cost))
    }

    fn measure(&mut self, queue: &Queue, Built { mut trial, variant }: Built) -> Trial {
        let best = self.finalists.first();
        let pace = best.map_or(f64::INFINITY, |best| best.kernel.rough.max(best.seconds));
        // The host's launches are all in doubt, since it has other work.
        let slow = HOPELESS * pace + if self.times_host() { pace / 2.0 } else { (pace / 3.0).clamp(DOUBT.0, DOUBT.1) };
        let usual = best.map_or(10.0 * trial.estimate.unwrap_or(0.0) + 0.1, |best| best.cost);
        let limit = self.tuner.launcher.hang_limit(usual);
        let measured = variant.and_then(|variant| {
            loop {
                self.worker.resume()?;
                let start = Instant::now();
                let measured = self.worker.measure(&variant, slow, limit);
                trial.measuring = start.elapsed().as_secs_f64();
                if self.worker.is_running() || !queue.forgives(&trial.schedule) {
                    return Ok((variant, measured??));
                }
            }
        });
        let (variant, measured) = match measured {
            Ok(measured) => measured,
            Err(reason) => return Trial { rejected: Some(reason), ..trial },
        };
        // The time that a simulation takes says nothing of the device that is simulated.
        let seconds = if self.simulates() { trial.estimate } else { measured.seconds };
        (trial.rough, trial.seconds) = (seconds.is_none(), seconds.or(Some(measured.rough)));
        let finalist =
            |seconds| Timed { kernel: Finalist { variant, rough: measured.rough }, seconds, cost: trial.measuring };
        self.finalists.extend(seconds.map(finalist));
        self.finalists.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        self.finalists.truncate(MOST_FINALISTS);
        trial
    }

    /// The fastest finalist, after those that are close have been timed with care for as long as `end` allows.
    fn compare_finalists(&mut self, end: Instant) -> Option<Winner> {
        let best = self.finalists.first()?;
        let affordable = end.saturating_duration_since(Instant::now()).as_secs_f64() / (3.0 * best.cost);
        let close = self.finalists.iter().take_while(|finalist| finalist.seconds < CLOSE * best.seconds);
        let kernels = close.take(affordable as usize).map(|it| it.kernel.clone()).collect_vec();
        let (mut times, limit) =
            (vec![best.seconds], self.tuner.launcher.hang_limit(MOST_FINALISTS as f64 * best.cost));
        if kernels.len() > 1 && !self.simulates() {
            let _alone = self.times_host().then(|| self.cores.write());
            times = self.worker.compare(kernels, limit).unwrap_or(times);
        }
        let (seconds, fastest) = times.into_iter().zip(&self.finalists).min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Winner { schedule: fastest.kernel.variant.schedule.clone(), seconds })
    }

    fn simulates(&self) -> bool {
        device::is_simulator(&self.tuner.launcher.device)
    }

    fn times_host(&self) -> bool {
        !self.simulates() && !device::is_gpu(&self.tuner.launcher.device)
    }
}
