//! Divides work into tasks. Only the work decides, and never the workers, so that any number of them give the same bits.

use super::Cut;
use itertools::Itertools;

/// The terms of a call that is not divided. A thousand times as many make ten tasks, each a hundred times as long.
const UNDIVIDED: f64 = 1e5;
const MOST_TASKS: f64 = 16_384.0;
/// One cut may make so many times the tasks that are wanted.
pub const MOST_OVER_WANTED: f64 = 4.0;
/// So many times the tasks are worth so many times the work, to this power.
const MOST_REPEATING: f64 = 0.6;
/// The terms that take as long as reading or writing an element, and as sending one to the caller.
pub(super) const MOVING: u8 = 4;
const SENDING: f64 = 100.0;
/// The caller receives alone, and keeps about so many workers waiting.
const WAITING: f64 = 8.0;
/// Cuts are looked for among the indices of this many loops, the longest.
const LONGEST_LOOPS: usize = 8;
/// A step over this may leave a short last slice. Each such cut doubles the shapes that need kernels.
const SHORTEST_RAGGED: i64 = 16;
const MOST_RAGGED: usize = 3;

/// The tasks that a call of so many `terms` should have.
pub fn count(terms: f64) -> f64 {
    libm::cbrt(terms / UNDIVIDED).clamp(1.0, MOST_TASKS)
}

pub(super) fn may_be_ragged(cuts: &[Cut]) -> bool {
    cuts.iter().filter(|cut| cut.extent % cut.step != 0).count() < MOST_RAGGED
}

/// The next step after `step` for slices along `extent`: a divisor from about half of it down, if one is near.
pub(super) fn finer(extent: i64, step: i64, may_be_ragged: bool) -> Option<i64> {
    let count = (extent + step - 1) / step;
    let fewest = if extent % step == 0 { 2 * count } else { count + (count + 1) / 2 };
    let even = (fewest..=(3 * count).min(fewest + 4096)).find(|count| extent % count == 0).map(|count| extent / count);
    let uneven = (step > SHORTEST_RAGGED && (may_be_ragged || extent % step != 0)).then_some((step + 1) / 2);
    let far = || (2..=step.min(1 << 20)).map(|part| step / part).find(|it| extent % it == 0).unwrap_or(1);
    (step > 1).then(|| even.or(uneven).unwrap_or_else(far))
}

/// Loops, each with its indices and the terms that one turn is worth.
#[derive(Clone, Default)]
pub struct Work {
    /// In any order.
    pub loops: Vec<(Vec<usize>, f64)>,
}

impl Work {
    /// Adds the reading or writing of a tensor.
    pub fn moves(&mut self, indices: Vec<usize>) {
        self.loops.push((indices, MOVING.into()));
    }

    /// Adds a tensor that goes to the caller.
    pub fn sends(&mut self, indices: Vec<usize>) {
        self.loops.push((indices, SENDING * WAITING));
    }

    /// The terms of all tasks together. A loop is repeated along each cut that it lacks.
    pub fn total(&self, extents: &[i64], steps: &[i64]) -> f64 {
        let cut = |index: usize| Cut { index, extent: extents[index], step: steps[index] };
        let mean = |&index: &usize| extents[index] as f64 / cut(index).count() as f64;
        let each = self.loops.iter().map(|(indices, weight)| weight * indices.iter().map(mean).product::<f64>());
        each.sum::<f64>() * Cut::slices(&Cut::all(extents, steps))
    }

    /// The indices that are worth cutting.
    pub fn candidates(&self, extents: &[i64]) -> Vec<usize> {
        let length = |(indices, weight): &(Vec<usize>, f64)| {
            weight * indices.iter().map(|&index| extents[index] as f64).product::<f64>()
        };
        let longest = self.loops.iter().sorted_by(|a, b| length(b).total_cmp(&length(a))).take(LONGEST_LOOPS);
        longest.flat_map(|(indices, _)| indices).copied().sorted().dedup().collect()
    }
}

/// How good a division with these `steps` is, whose tasks have a `total` of so many terms. Less is better.
///
/// The first cuts of a network can repeat most of its work, and only later ones pay. So a search goes on to the tasks
/// that are `wanted`, and takes the best division on its way.
pub fn score(extents: &[i64], steps: &[i64], wanted: f64, total: f64) -> f64 {
    total.min(f64::MAX) / libm::pow(Cut::slices(&Cut::all(extents, steps)).min(wanted), MOST_REPEATING)
}

/// Makes one of `steps` finer, at the least `cost` for the tasks that it adds, unless there are as many as are `wanted`.
pub fn cut(
    extents: &[i64],
    steps: &mut [i64],
    candidates: &[usize],
    wanted: f64,
    cost: impl Fn(&[i64]) -> f64,
) -> bool {
    let (cuts, before) = (Cut::all(extents, steps), cost(steps));
    let candidate = |&index: &usize| {
        let mut next = steps.to_vec();
        next[index] = finer(extents[index], steps[index], may_be_ragged(&cuts))?;
        let tasks = Cut::slices(&Cut::all(extents, &next));
        let loss = libm::log(cost(&next) / before) / libm::log(tasks / Cut::slices(&cuts));
        (tasks <= MOST_OVER_WANTED * wanted).then_some((loss, index, next[index]))
    };
    let candidates = candidates.iter().filter(|_| Cut::slices(&cuts) < wanted.floor()).filter_map(candidate);
    let best = candidates.min_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, index, step)| steps[index] = step).is_some()
}
