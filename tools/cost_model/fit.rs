//! Fits the cost model's weights to timings.
//!
//! What matters is the order of each workload's fast candidates. So a sample counts for more if it is fast or is thought
//! to be, and most of an error that all of a workload's samples share is forgiven. The time that the favourites lose to
//! the fastest sample is a loss of its own.

use einsmith_compiler::search::cost::{Cost, Weights};
use itertools::Itertools;
use rayon::prelude::*;

const ROUNDS: usize = 12;
const FORGIVEN: f64 = 0.75;
/// Errors in the logarithm of a time that are larger than this count linearly, not by their square.
const OUTLIER: f64 = 0.08;
/// What it costs to move a weight by a factor of e, which holds those that the timings say little about.
const INERTIA: f64 = 0.25;
/// A sample is as much a favourite as the best estimate over its own, to this power.
const SHARPNESS: i32 = 60;
/// What the favourites' lost time counts for, beside the errors.
const REGRET: f64 = 6.0;

/// A kernel that was timed.
pub struct Sample {
    pub cost: Cost,
    pub seconds: f64,
    pub schedule: String,
}

impl Sample {
    /// The estimate under `weights`.
    pub fn estimate(&self, weights: &Weights) -> f64 {
        self.cost.profile.seconds(weights)
    }

    /// Its features; none if the correction does not apply to it.
    pub fn features(&self) -> &[f32] {
        self.cost.features.as_deref().unwrap_or_default()
    }
}

fn least(times: impl Iterator<Item = f64>) -> f64 {
    times.fold(f64::INFINITY, f64::min)
}

/// How much each sample of a workload counts. They add up to 1.
pub fn importance(samples: &[Sample], estimates: &[f64]) -> Vec<f64> {
    let (fastest, favourite) = (least(samples.iter().map(|sample| sample.seconds)), least(estimates.iter().copied()));
    let count = |(sample, estimate): (&Sample, &f64)| {
        (fastest / sample.seconds).powi(4).max((favourite / estimate).powi(6)) + 0.08
    };
    let counts = samples.iter().zip(estimates).map(count).collect_vec();
    let sum: f64 = counts.iter().sum();
    counts.iter().map(|count| count / sum).collect()
}

/// The weights in use, with each of the `free` ones times the exponential of its `shift`.
fn shifted(free: &[&str], shifts: &[f64]) -> Weights {
    let mut weights = Weights::FITTED;
    let moved = weights.each().into_iter().filter(|(name, _)| free.contains(name));
    moved.zip(shifts).for_each(|((_, weight), shift)| *weight *= shift.exp());
    weights
}

/// The numbers whose squares add up to the loss.
fn residuals(workloads: &[Vec<Sample>], importances: &[Vec<f64>], free: &[&str], shifts: &[f64]) -> Vec<f64> {
    let weights = shifted(free, shifts);
    let of_workload = |(samples, importance): (&Vec<Sample>, &Vec<f64>)| {
        let errors = samples.iter().map(|sample| (sample.estimate(&weights) / sample.seconds).ln()).collect_vec();
        let shared = FORGIVEN * dot(&errors, importance);
        let soften = |error: f64| (2.0 * OUTLIER * (error.hypot(OUTLIER) - OUTLIER)).sqrt().copysign(error);
        let misses = errors.iter().zip(importance).map(|(error, share)| soften(error - shared) * share.sqrt());
        misses.chain([REGRET * smooth_regret(samples, &errors)]).collect_vec()
    };
    workloads.iter().zip(importances).flat_map(of_workload).chain(shifts.iter().map(|shift| INERTIA * shift)).collect()
}

/// The logarithm of how much slower the favourites are than the fastest sample, where estimates have these `errors`.
fn smooth_regret(samples: &[Sample], errors: &[f64]) -> f64 {
    let estimates = samples.iter().zip(errors).map(|(sample, error)| sample.seconds * error.exp()).collect_vec();
    let (fastest, best) = (least(samples.iter().map(|sample| sample.seconds)), least(estimates.iter().copied()));
    let shares = estimates.iter().map(|estimate| (best / estimate).powi(SHARPNESS)).collect_vec();
    let lost = samples.iter().map(|sample| (sample.seconds / fastest).ln()).collect_vec();
    dot(&shares, &lost) / shares.iter().sum::<f64>()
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
pub fn favourite_and_fastest(samples: &[Sample], estimate: impl Fn(&Sample) -> f64) -> [&Sample; 2] {
    let first = |time: &dyn Fn(&Sample) -> f64| samples.iter().min_by_key(|sample| time(sample).to_bits()).unwrap();
    [first(&estimate), first(&|sample| sample.seconds)]
}

/// The geometric mean of how much slower each workload's favourite is than its fastest.
pub fn regret(workloads: &[impl AsRef<[Sample]>], estimate: impl Fn(&Sample) -> f64) -> f64 {
    let pairs = workloads.iter().map(|samples| favourite_and_fastest(samples.as_ref(), &estimate));
    (pairs.map(|[favourite, fastest]| (favourite.seconds / fastest.seconds).ln()).sum::<f64>() / workloads.len() as f64)
        .exp()
}

/// The weights that best order each workload's samples, from those in use. Only the `free` ones change.
pub fn fit(workloads: &[Vec<Sample>], free: &[&str]) -> Weights {
    let mut shifts = vec![0.0; free.len()];
    for _ in 0..ROUNDS {
        let weights = shifted(free, &shifts);
        let estimates = |samples: &[Sample]| samples.iter().map(|sample| sample.estimate(&weights)).collect_vec();
        let importances = workloads.iter().map(|samples| importance(samples, &estimates(samples))).collect_vec();
        shifts = improve(shifts, |shifts| residuals(workloads, &importances, free, shifts));
    }
    shifted(free, &shifts)
}
