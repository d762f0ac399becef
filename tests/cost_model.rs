//! Fits the cost model's weights to the log of a tuning run, which `EINSMITH_TEST_LOG` names.
//!
//! What matters is the order of each workload's fast candidates. So a sample counts for more if it is fast or is thought
//! to be, and most of an error that all of a workload's samples share is forgiven.

use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{Source, check};
use einsmith_compiler::search::cost::{Profile, Weights};
use einsmith_compiler::target::Target;
use einsmith_compiler::{CompileRequest, plan};
use itertools::Itertools;
use rayon::prelude::*;
use serde::Deserialize;
use std::collections::BTreeMap;

const ROUNDS: usize = 12;
const FORGIVEN: f64 = 0.75;
/// Errors in the logarithm of a time that are larger than this count linearly, not by their square.
const OUTLIER: f64 = 0.08;
/// What it costs to move a weight by a factor of e, which holds those that the log says little about.
const INERTIA: f64 = 0.02;

/// A line of `tune --log`.
#[derive(Deserialize)]
struct Line {
    workload: String,
    contraction: String,
    sizes: BTreeMap<String, i64>,
    #[serde(default)]
    strides: BTreeMap<String, Vec<i64>>,
    target: String,
    units: u32,
    schedule: String,
    seconds: Option<f64>,
}

struct Sample {
    profile: Profile,
    seconds: f64,
    schedule: String,
}

impl Line {
    /// The workload and the sample, if it was timed and is still legal.
    fn sample(self) -> Option<(String, Sample)> {
        let program = check(&Source::new("log", &*self.contraction)).unwrap().remove(0);
        let mut problem = program.signature().problem();
        self.sizes.iter().for_each(|(name, size)| _ = problem.size(name, *size).unwrap());
        self.strides.iter().for_each(|(name, strides)| _ = problem.strides(name, strides).unwrap());
        let (problem, schedules) = (&problem.build().unwrap(), &self.schedule.parse().unwrap());
        let (target, facts) = (Target::named(&self.target)?, Facts::of(program.signature(), problem, &[]));
        let plan =
            plan(&CompileRequest { program: &program, target, problem, facts, schedules, units: self.units }).ok()?;
        Some((self.workload, Sample { profile: plan.profile()?, seconds: self.seconds?, schedule: self.schedule }))
    }
}

fn least(times: impl Iterator<Item = f64>) -> f64 {
    times.fold(f64::INFINITY, f64::min)
}

/// How much each sample of a workload counts. They add up to 1.
fn importance(samples: &[Sample], weights: &Weights) -> Vec<f64> {
    let estimates = samples.iter().map(|sample| sample.profile.seconds(weights)).collect_vec();
    let (fastest, favourite) = (least(samples.iter().map(|sample| sample.seconds)), least(estimates.iter().copied()));
    let count = |(sample, estimate): (&Sample, f64)| {
        (fastest / sample.seconds).powi(4).max((favourite / estimate).powi(6)) + 0.08
    };
    let counts = samples.iter().zip(estimates).map(count).collect_vec();
    counts.iter().map(|count| count / counts.iter().sum::<f64>()).collect()
}

/// The weights in use, each times the exponential of its `shift`.
fn shifted(shifts: &[f64]) -> Weights {
    let mut weights = Weights::FITTED;
    weights.each().into_iter().zip(shifts).for_each(|((_, weight), shift)| *weight *= shift.exp());
    weights
}

/// The numbers whose squares add up to the loss.
fn residuals(workloads: &[Vec<Sample>], importances: &[Vec<f64>], shifts: &[f64]) -> Vec<f64> {
    let weights = shifted(shifts);
    let of_workload = |(samples, importance): (&Vec<Sample>, &Vec<f64>)| {
        let errors =
            samples.iter().map(|sample| (sample.profile.seconds(&weights) / sample.seconds).ln()).collect_vec();
        let shared = FORGIVEN * dot(&errors, importance);
        let soften = |error: f64| (2.0 * OUTLIER * (error.hypot(OUTLIER) - OUTLIER)).sqrt().copysign(error);
        errors.iter().zip(importance).map(|(error, share)| soften(error - shared) * share.sqrt()).collect_vec()
    };
    workloads.iter().zip(importances).flat_map(of_workload).chain(shifts.iter().map(|shift| INERTIA * shift)).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// One damped Gauss-Newton step, solved by sweeps over the coordinates.
fn improve(shifts: Vec<f64>, residuals: impl Fn(&[f64]) -> Vec<f64> + Sync) -> Vec<f64> {
    const NUDGE: f64 = 1e-4;
    let (count, now) = (shifts.len(), residuals(&shifts));
    let slope = |moved: usize| {
        let nudged = (0..count).map(|place| shifts[place] + NUDGE * f64::from(place == moved)).collect_vec();
        residuals(&nudged).iter().zip(&now).map(|(after, before)| (after - before) / NUDGE).collect_vec()
    };
    let slopes: Vec<_> = (0..count).into_par_iter().map(slope).collect();
    let curvature = slopes.iter().map(|a| slopes.iter().map(|b| dot(a, b)).collect_vec()).collect_vec();
    let gradient = slopes.iter().map(|slope| dot(slope, &now)).collect_vec();
    let damped = |damping: f64| {
        let mut step = vec![0.0; count];
        for place in (0..count).cycle().take(2000 * count) {
            let excess = gradient[place] + dot(&curvature[place], &step) + damping * step[place];
            step[place] -= excess / (curvature[place][place] + damping);
        }
        shifts.iter().zip(step).map(|(shift, step)| shift + step).collect_vec()
    };
    let loss = |shifts: &Vec<f64>| residuals(shifts).iter().map(|residual| residual * residual).sum::<f64>().to_bits();
    [1e-3, 1e-2, 1e-1, 1.0].map(damped).into_iter().chain([shifts.clone()]).min_by_key(loss).unwrap()
}

/// The sample with the best estimate, and the fastest.
fn favourite_and_fastest<'a>(samples: &'a [Sample], weights: &Weights) -> [&'a Sample; 2] {
    let first = |time: &dyn Fn(&Sample) -> f64| samples.iter().min_by_key(|sample| time(sample).to_bits()).unwrap();
    [first(&|sample| sample.profile.seconds(weights)), first(&|sample| sample.seconds)]
}

/// The geometric mean of how much slower each workload's favourite is than its fastest.
fn regret(workloads: &[Vec<Sample>], weights: &Weights) -> f64 {
    let pairs = workloads.iter().map(|samples| favourite_and_fastest(samples, weights));
    (pairs.map(|[favourite, fastest]| (favourite.seconds / fastest.seconds).ln()).sum::<f64>() / workloads.len() as f64)
        .exp()
}

#[test]
#[ignore = "needs the log of a tuning run on a GPU"]
fn fit() {
    let text = std::fs::read_to_string(std::env::var("EINSMITH_TEST_LOG").expect("EINSMITH_TEST_LOG")).unwrap();
    let samples: Vec<_> =
        text.par_lines().filter_map(|line| serde_json::from_str::<Line>(line).unwrap().sample()).collect();
    let grouped = BTreeMap::from_iter(samples.into_iter().into_group_map());
    let (names, workloads): (Vec<_>, Vec<_>) = grouped.into_iter().unzip();
    let mut shifts = vec![0.0; shifted(&[]).each().len()];
    for _ in 0..ROUNDS {
        let importances = workloads.iter().map(|samples| importance(samples, &shifted(&shifts))).collect_vec();
        shifts = improve(shifts, |shifts| residuals(&workloads, &importances, shifts));
    }
    let mut fitted = shifted(&shifts);
    for (name, samples) in names.iter().zip(&workloads) {
        let pair @ [favourite, fastest] = favourite_and_fastest(samples, &fitted);
        println!("{name}: the favourite takes {:.2} of the fastest's time", favourite.seconds / fastest.seconds);
        for Sample { profile, seconds, schedule } in pair {
            println!("  {:.1} us, estimated {:.1}: {schedule}", seconds * 1e6, profile.seconds(&fitted) * 1e6);
        }
    }
    let (before, after) = (regret(&workloads, &Weights::FITTED), regret(&workloads, &fitted));
    println!("the favourites take {before:.3} of the fastest's times, and {after:.3} with these weights:");
    fitted.each().into_iter().for_each(|(name, weight)| println!("    {name} = {weight:.4},"));
    assert!(after < 1.15, "the model does not fit this log");
}
