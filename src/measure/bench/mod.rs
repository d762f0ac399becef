//! Checking and timing workloads, and reporting on them.

pub(crate) mod json;
pub(crate) mod plot;
pub(crate) mod table;

use super::harness::{Data, Effort, Harness, Timing};
use super::worker::{Launcher, Pool};
use crate::api::cache::Cache;
use crate::api::error::{self, Error};
use crate::api::job::{Job, Summary};
use einsmith_compiler::reference::{Expected, TooLargeToCheck};
use einsmith_runtime::manifest::Variant;
use einsmith_runtime::{Binding, Device, Stream};
use itertools::Itertools;
use rayon::prelude::*;
use std::sync::Arc;

/// What became of one kernel on one workload.
pub(crate) struct Record {
    pub(crate) name: String,
    pub(crate) suite: String,
    pub(crate) outcome: Result<Measurement, Failure>,
}

/// The time of a kernel whose result was right.
pub(crate) struct Measurement {
    pub(crate) timing: Timing,
    pub(crate) summary: Summary,
    pub(crate) schedule: String,
}

/// Why a kernel has no time.
#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) message: String,
    /// Whether the device is of no more use to this process.
    pub(crate) device_failed: bool,
}

impl Measurement {
    pub(crate) fn teraflops(&self) -> f64 {
        self.summary.operations / self.timing.seconds / 1e12
    }

    pub(crate) fn share_of_floor(&self) -> f64 {
        self.summary.floor / self.timing.seconds
    }
}

/// A problem with all done that does not keep the device busy: its kernels loaded, and its result worked out.
pub(crate) struct Prepared {
    device: Arc<dyn Device>,
    data: Arc<Data>,
    /// None if the problem is too large for the device, since the reference evaluator might then take hours.
    expected: Option<Result<Vec<Expected>, TooLargeToCheck>>,
    pub(crate) kernels: Vec<Result<(Binding, Summary), Error>>,
}

impl Prepared {
    /// Prepares every problem, given as one job or more, on all cores.
    pub(crate) fn all(
        device: &Arc<dyn Device>,
        problems: &[Vec<Job>],
        cache: &Cache,
        launcher: &Launcher,
    ) -> Vec<Prepared> {
        let (pool, kernels) = (Pool::new(launcher), problems.iter().map(Vec::len).sum());
        let preload = |variant: &Variant| pool.preload(variant, kernels);
        problems.par_iter().with_max_len(1).map(|jobs| Prepared::new(device, jobs, cache, preload)).collect()
    }

    fn new(device: &Arc<dyn Device>, jobs: &[Job], cache: &Cache, preload: impl Fn(&Variant) + Sync) -> Prepared {
        let data = Arc::new(Data::random(&jobs[0].program, &jobs[0].problem, 0));
        let room = || Harness::check_room(device.info(), &data, 1);
        let load = |job: &Job| {
            room()?;
            let compiled = job.compile(cache)?;
            if !compiled.was_cached {
                preload(&compiled.variant);
            }
            Ok((job.load(device, compiled.variant)?.bind(&job.problem)?, compiled.summary))
        };
        let solve = || room().ok().map(|()| data.expected_sample());
        let (kernels, expected) = rayon::join(|| jobs.par_iter().map(load).collect(), solve);
        Prepared { device: Arc::clone(device), data, expected, kernels }
    }

    /// Checks each kernel, and then times those that are right, on the same data.
    pub(crate) fn measure(&self, rotated_megabytes: u32) -> Vec<Result<Measurement, Failure>> {
        let measured = error::contain(|| self.measure_on(&Harness::new(&self.device, &self.data, rotated_megabytes)?));
        measured.unwrap_or_else(|error| self.kernels.iter().map(|_| Err(self.failure(&error))).collect())
    }

    fn measure_on(&self, harness: &Harness) -> Result<Vec<Result<Measurement, Failure>>, Error> {
        let mut checked = vec![];
        for kernel in &self.kernels {
            checked.push(match kernel {
                Ok((binding, summary)) => self.check(harness, binding).map(|rough| (binding, rough, *summary)),
                Err(error) => Err(self.failure(error)),
            });
        }
        let right = checked.iter().flatten().map(|&(binding, rough, _)| (binding, rough)).collect_vec();
        let mut timings = harness.time(&right, Effort::FULL)?.into_iter();
        let mut measurement = |(binding, _, summary): (&Binding, f64, Summary)| {
            let timing = timings.next().expect("each right kernel was timed");
            Measurement { timing, summary, schedule: binding.schedule().to_owned() }
        };
        Ok(checked.into_iter().map(|kernel| kernel.map(&mut measurement)).collect())
    }

    /// The kernel's rough time, if its result is right.
    fn check(&self, harness: &Harness, kernel: &Binding) -> Result<f64, Failure> {
        let expected = self.expected.as_ref().expect("the harness had room");
        let expected = expected.as_ref().map_err(|error| self.failure(&error.clone().into()))?;
        harness.verify(kernel, expected).map_err(|error| self.failure(&error))?.map_err(|mismatch| {
            let message = format!("{}, with the schedule `{}`", error::one_line(&mismatch), kernel.schedule());
            Failure { message, device_failed: false }
        })
    }

    fn failure(&self, error: &Error) -> Failure {
        Failure { message: error::one_line(error), device_failed: self.device.synchronize(Stream::default()).is_err() }
    }
}

/// A number to about four significant digits.
pub(crate) fn figure(value: f64) -> String {
    let decimals = if value.is_normal() { (3.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.0$}", decimals as usize)
}
