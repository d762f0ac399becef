//! Timing kernels: the median of replays whose launches rotate through copies of the inputs, or the fastest batch.

use super::{Harness, MOST_LAUNCHES};
use crate::api::Error;
use crate::api::device::is_simulator;
use einsmith_runtime::{Binding, Timer};
use itertools::Itertools;
use std::thread;
use std::time::{Duration, Instant};

/// A launch this long hides the host's costs, and is not worth repeating for a rough time or in batches.
const LONG_LAUNCH: f64 = 0.25;
/// A launch this short is easily disturbed, so its rough time is the better of two.
const SHORT_LAUNCH: f64 = 1e-3;
const SHORTEST_PAUSE: f64 = 1e-3;
/// A recording is slow the first time, and a device that has been idle is slow for a little longer.
const FEWEST_BATCHES: u32 = 5;

/// How much time to spend on a measurement.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// Launches are repeated until a replay takes this many seconds, which hides the cost of starting it.
    shortest_replay: f64,
    /// Fewer copies are used if a replay would take longer. Such a kernel does not wait for its inputs.
    longest_replay: f64,
    /// There are fewer replays, but at least three, if together they would take longer.
    all_replays: f64,
    most_replays: usize,
}

impl Effort {
    /// For a figure that is reported.
    pub(crate) const FULL: Effort =
        Effort { shortest_replay: 2e-3, longest_replay: 0.05, all_replays: 0.06, most_replays: 11 };
    /// For ranking many candidates.
    pub(crate) const QUICK: Effort =
        Effort { shortest_replay: 5e-4, longest_replay: 2e-3, all_replays: 0.0, most_replays: 3 };
}

/// A kernel's time, and how it was found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// The median for one whole contraction.
    pub(crate) seconds: f64,
    /// The range of the middle half of the replays, as a share of the median.
    pub(crate) spread: f64,
    /// The copies of the inputs that the launches rotated through.
    pub(crate) copies: usize,
    /// The launches in a replay.
    pub(crate) launches: usize,
    pub(crate) replays: usize,
}

impl Timing {
    pub(crate) fn of_one_launch(seconds: f64) -> Timing {
        Timing { seconds, spread: 0.0, copies: 1, launches: 1, replays: 1 }
    }
}

/// Launches that are timed in batches, on warm caches.
#[derive(Clone, Copy)]
pub(crate) struct Batches {
    /// The launches in a batch, unless that would take long.
    pub(crate) launches: u32,
    /// The batches that are timed.
    pub(crate) count: u32,
    /// Launches that add to those batches.
    pub(crate) warmups: u32,
}

impl Harness {
    /// The mean seconds of a launch in the fastest of `batches`, given the host's seconds for the first launch.
    pub(crate) fn fastest_batch(&self, kernel: &Binding, first: f64, batches: Batches) -> Result<f64, Error> {
        if first > LONG_LAUNCH {
            return Ok(first);
        }
        let (calls, launches) = (self.calls(kernel, 1)?, batches.launches.min((LONG_LAUNCH / first) as u32).max(1));
        let mut timer = Timer::new(std::iter::repeat_n(&calls.calls[0], launches as usize))?;
        let (start, mut best) = (Instant::now(), f64::INFINITY);
        for _ in 0..(batches.warmups.div_ceil(launches) + batches.count).max(FEWEST_BATCHES) {
            best = best.min(replay(&mut timer)?);
            if start.elapsed().as_secs_f64() > LONG_LAUNCH {
                break;
            }
        }
        Ok(best)
    }

    /// The seconds of one launch on warm caches, given the host's seconds for the first, which [`Harness::run`] made.
    pub(crate) fn rough_time(&self, kernel: &Binding, first: f64) -> Result<f64, Error> {
        if first > LONG_LAUNCH || is_simulator(self.device.info()) {
            return Ok(first);
        }
        let calls = self.calls(kernel, 1)?;
        let mut timer = Timer::new(&calls.calls)?;
        let second = replay(&mut timer)?;
        Ok(if second < SHORT_LAUNCH { second.min(replay(&mut timer)?) } else { second })
    }

    /// Times `kernels`, each with its rough time. Their replays are interleaved, so that a drifting clock favours none.
    pub(crate) fn time(&self, kernels: &[(&Binding, f64)], effort: Effort) -> Result<Vec<Timing>, Error> {
        if is_simulator(self.device.info()) {
            return Ok(kernels.iter().map(|&(_, rough)| Timing::of_one_launch(rough)).collect());
        }
        let copies = |rough: f64| ((effort.longest_replay / rough).ceil() as usize).clamp(1, self.copies);
        let calls: Vec<_> = kernels.iter().map(|&(kernel, rough)| self.calls(kernel, copies(rough))).try_collect()?;
        let mut runs = vec![];
        for (calls, &(_, rough)) in calls.iter().zip(kernels) {
            let (copies, mut timer) = (calls.calls.len(), Timer::new(&calls.calls)?);
            let seconds = if rough > LONG_LAUNCH { rough } else { replay(&mut timer)? };
            let rounds =
                ((effort.shortest_replay / (seconds * copies as f64)).ceil() as usize).clamp(1, MOST_LAUNCHES / copies);
            let launches = copies * rounds;
            if rounds > 1 {
                timer = Timer::new(calls.calls.iter().cycle().take(launches))?;
                replay(&mut timer)?;
            }
            let replays =
                ((effort.all_replays / (seconds * launches as f64)) as usize).clamp(3, effort.most_replays) | 1;
            runs.push((timer, Timing { copies, launches, replays, ..Timing::of_one_launch(seconds) }, vec![]));
        }
        for round in 0..=effort.most_replays {
            for (timer, timing, samples) in runs.iter_mut().filter(|(_, timing, _)| round < timing.replays) {
                // A GPU that is held at full power slows down.
                if !self.device.uses_host_memory() {
                    thread::sleep(Duration::from_secs_f64(
                        (timing.seconds * timing.launches as f64).max(SHORTEST_PAUSE),
                    ));
                }
                samples.push(replay(timer)?);
            }
        }
        Ok(runs.into_iter().map(|(_, timing, samples)| summarise(timing, samples)).collect())
    }
}

/// The mean seconds of a launch. An empty problem takes a nanosecond, so that every rate is finite.
fn replay(timer: &mut Timer) -> Result<f64, Error> {
    // SAFETY: every timer here is made of a harness's calls, whose memory outlives it, and a replay waits for them.
    Ok(unsafe { timer.replay() }?.as_secs_f64().max(1e-9))
}

fn summarise(timing: Timing, mut samples: Vec<f64>) -> Timing {
    samples.sort_by(f64::total_cmp);
    let (seconds, quarter) = (samples[samples.len() / 2], samples.len() / 4);
    Timing { seconds, spread: (samples[samples.len() - 1 - quarter] - samples[quarter]) / seconds, ..timing }
}
