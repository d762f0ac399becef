//! Grows the trees that correct the cost model, by gradient boosting.
//!
//! The loss has two parts. One is each sample's error in the logarithm of its time, less the error that all of its
//! workload share. The other is the cross-entropy between the samples that are estimated to be the fastest and those that are.

use crate::fit::{Sample, importance};
use einsmith_compiler::search::cost::{LEAF_UNIT, Node, Tree};
use itertools::{Itertools, iproduct, izip};
use rayon::prelude::*;

const TREES: usize = 500;
const DEPTH: u32 = 6;
/// The share of its best step that a tree takes.
const RATE: f64 = 0.1;
/// The share of the features that a tree may test.
const FEATURE_SHARE: f64 = 0.15;
/// A feature's thresholds divide its samples into so many equal parts, and its distinct values too.
const QUANTILES: usize = 32;
/// How many workloads' worth of samples a leaf needs to take half of its step.
const DAMPING: f64 = 1.2;
/// The least fall in the loss for which a node is split.
const LEAST_GAIN: f64 = 1e-5;
/// Larger errors count linearly.
const OUTLIER: f64 = 0.05;
/// A sample's share in being the fastest goes with its time to minus this power.
const SHARPNESS: f64 = 40.0;
/// What the cross-entropy counts for, beside the errors.
const RANKING: f64 = 2.0;

/// The loss's first and second derivative by a sample's estimate, or their sums over samples.
#[derive(Clone, Copy, Default)]
struct Slope(f64, f64);

impl Slope {
    fn plus(self, other: Slope) -> Slope {
        Slope(self.0 + other.0, self.1 + other.1)
    }

    fn step(self) -> f64 {
        -self.0 / (self.1 + DAMPING)
    }

    /// Twice the fall in the loss under that step.
    fn gain(self) -> f64 {
        -self.0 * self.step()
    }
}

/// One feature of all samples.
struct Column {
    feature: u16,
    thresholds: Vec<f32>,
    /// For each sample, the thresholds that it is not under.
    bins: Vec<u8>,
}

impl Column {
    fn new(feature: usize, rows: &[&[f32]]) -> Column {
        // Three digits keep the file short. Cutting off the rest leaves a value on its side of its own threshold.
        let short = |value: f32| {
            let unit = 10f64.powf(f64::from(value).log10().floor() - 2.0);
            if value > 0.0 { ((f64::from(value) / unit).floor() * unit) as f32 } else { 0.0 }
        };
        let sorted = rows.iter().map(|row| short(row[feature])).sorted_by(f32::total_cmp).collect_vec();
        // Those of the distinct values also set a rare kind of kernel apart.
        let distinct = sorted.iter().copied().dedup().collect_vec();
        let quantiles =
            iproduct!([&sorted, &distinct], 1..QUANTILES).map(|(it, place)| it[place * it.len() / QUANTILES]);
        let thresholds = quantiles.sorted_by(f32::total_cmp).dedup().collect_vec();
        let bins = rows.iter().map(|row| thresholds.partition_point(|&it| it <= row[feature]) as u8).collect();
        Column { feature: feature as u16, thresholds, bins }
    }

    /// The gain of the best split of `rows`, and the number of its threshold.
    fn best_split(&self, rows: &[usize], slopes: &[Slope], whole: Slope) -> (f64, usize) {
        let mut sums = [Slope::default(); 2 * QUANTILES];
        for &row in rows {
            let sum = &mut sums[usize::from(self.bins[row])];
            *sum = sum.plus(slopes[row]);
        }
        let (mut under, mut best) = (Slope::default(), (0.0, 0));
        for (place, &sum) in sums[..self.thresholds.len()].iter().enumerate() {
            under = under.plus(sum);
            let gain = under.gain() + Slope(whole.0 - under.0, whole.1 - under.1).gain() - whole.gain();
            best = if gain > best.0 { (gain, place) } else { best };
        }
        best
    }
}

/// Appends to `tree` the node for `rows`, and those under it.
fn grow(tree: &mut Tree, rows: &[usize], columns: &[&Column], slopes: &[Slope], depth: u32) {
    let (whole, at) = (rows.iter().map(|&row| slopes[row]).fold(Slope::default(), Slope::plus), tree.0.len());
    tree.0.push(Node::Leaf((RATE * whole.step() / LEAF_UNIT).round() as i16));
    if depth == DEPTH {
        return;
    }
    let splits = columns.par_iter().map(|column| (column.best_split(rows, slopes, whole), column));
    let best = splits.max_by(|a, b| a.0.0.total_cmp(&b.0.0)).filter(|((gain, _), _)| *gain > LEAST_GAIN);
    let Some(((_, place), column)) = best else { return };
    let (under, over): (Vec<_>, Vec<_>) = rows.iter().partition(|&&row| usize::from(column.bins[row]) <= place);
    grow(tree, &under, columns, slopes, depth + 1);
    let (threshold, otherwise) = (column.thresholds[place], tree.0.len() as u16);
    tree.0[at] = Node::Test { feature: column.feature, threshold, otherwise };
    grow(tree, &over, columns, slopes, depth + 1);
}

/// The slope for each of a workload's `samples`, whose estimates have the logarithms of `factors` added.
fn slopes(samples: &[Sample], factors: &[f64]) -> Vec<Slope> {
    let estimates = samples.iter().zip(factors).map(|(sample, log)| sample.cost.seconds * log.exp()).collect_vec();
    let times = samples.iter().map(|sample| sample.seconds).collect_vec();
    let errors = estimates.iter().zip(&times).map(|(estimate, time)| (estimate / time).ln()).collect_vec();
    let counts = importance(samples, &estimates);
    let shared: f64 = errors.iter().zip(&counts).map(|(error, count)| error * count).sum();
    let shares = |times: &[f64]| {
        let powers = times.iter().map(|time| (times[0] / time).powf(SHARPNESS)).collect_vec();
        let sum: f64 = powers.iter().sum();
        powers.into_iter().map(move |power| power / sum)
    };
    let slope = |(error, count, estimated, timed): (f64, f64, f64, f64)| {
        let miss = (error - shared) / ((error - shared) / OUTLIER).hypot(1.0);
        Slope(count * miss + RANKING * (timed - estimated) / SHARPNESS, count + RANKING * (timed + estimated) / 2.0)
    };
    izip!(errors, counts, shares(&estimates), shares(&times)).map(slope).collect()
}

/// The trees for `workloads`, all of whose samples have features.
pub fn boost(workloads: &[&[Sample]]) -> Vec<Tree> {
    let rows = workloads.iter().copied().flatten().map(Sample::features).collect_vec();
    let columns: Vec<_> = (0..rows[0].len()).into_par_iter().map(|feature| Column::new(feature, &rows)).collect();
    let (all, mut random) = ((0..rows.len()).collect_vec(), fastrand::Rng::with_seed(0));
    let mut factors = workloads.iter().map(|samples| vec![0.0; samples.len()]).collect_vec();
    let next = |_| {
        let slopes: Vec<_> = workloads.par_iter().zip(&factors).flat_map_iter(|(it, own)| slopes(it, own)).collect();
        let open = columns.iter().filter(|_| random.f64() < FEATURE_SHARE).collect_vec();
        let mut tree = Tree::default();
        grow(&mut tree, &all, &open, &slopes, 0);
        factors.iter_mut().flatten().zip(&rows).for_each(|(factor, row)| *factor += tree.leaf(row));
        tree
    };
    (0..TREES).map(next).collect()
}
