//! The choice of elements to check.
//!
//! A sample is a grid, a few coordinates along each axis, because its elements then share their rows of the operands
//! and of every `let`. The edges along one axis are one more grid: all of that axis, and both ends of the others.

use super::Coverage;
use itertools::Itertools;
use std::ops::Range;

/// The work that a sample may take, in the multiply-adds of [`Plan::cost`](super::Plan::cost).
const BUDGET: f64 = 1e9;
/// The work that the edges may take besides, as a multiple of that.
const EDGES: f64 = 3.0;
/// How many grids make up a sample when one cannot have both ends of every axis.
const ROUNDS: usize = 4;

/// The coordinates that are needed along an axis.
#[derive(Clone, Debug, PartialEq)]
pub enum Coordinates {
    /// All of an extent.
    All(i64),
    /// Consecutive ones.
    Run(Range<i64>),
    /// These, in ascending order.
    Some(Vec<i64>),
}

impl Coordinates {
    fn of(coordinates: impl IntoIterator<Item = i64>) -> Coordinates {
        Coordinates::Some(coordinates.into_iter().sorted().dedup().collect())
    }

    pub fn len(&self) -> usize {
        match self {
            Coordinates::All(extent) => *extent as usize,
            Coordinates::Run(run) => (run.end - run.start) as usize,
            Coordinates::Some(coordinates) => coordinates.len(),
        }
    }

    #[inline]
    pub fn coordinate(&self, place: usize) -> i64 {
        match self {
            Coordinates::All(_) => place as i64,
            Coordinates::Run(run) => run.start + place as i64,
            Coordinates::Some(coordinates) => coordinates[place],
        }
    }

    /// Those at `places`.
    pub fn part(&self, places: Range<usize>) -> Coordinates {
        match self {
            _ if places.len() == self.len() => self.clone(),
            Coordinates::Some(coordinates) => Coordinates::Some(coordinates[places].to_vec()),
            _ => Coordinates::Run(self.coordinate(places.start)..self.coordinate(places.end)),
        }
    }

    /// Where `coordinate`, which is one of them, comes.
    #[inline]
    pub fn place(&self, coordinate: i64) -> usize {
        match self {
            Coordinates::All(_) => coordinate as usize,
            Coordinates::Run(run) => (coordinate - run.start) as usize,
            Coordinates::Some(coordinates) => coordinates.partition_point(|other| *other < coordinate),
        }
    }

    pub fn union(&self, other: &Coordinates) -> Coordinates {
        match (self, other) {
            (all @ Coordinates::All(_), _) | (_, all @ Coordinates::All(_)) => all.clone(),
            _ if self == other => self.clone(),
            _ => Coordinates::of(
                [self, other].into_iter().flat_map(|it| (0..it.len()).map(|place| it.coordinate(place))),
            ),
        }
    }
}

/// The grids that cover a result of `shape`, where `cost` gives the work of one.
pub fn grids(shape: &[i64], coverage: Coverage, cost: &dyn Fn(&[Coordinates]) -> f64) -> Vec<Vec<Coordinates>> {
    let most = match coverage {
        _ if shape.contains(&0) => return Vec::new(),
        Coverage::All => return vec![grid(shape, shape, 0)],
        Coverage::Grid(lists) => {
            let inside = |axis: usize| (0..shape[axis], lists.get(axis).cloned().unwrap_or_default());
            let axis =
                |(range, list): (Range<i64>, Vec<i64>)| Coordinates::of(list.into_iter().filter(|c| range.contains(c)));
            return vec![(0..shape.len()).map(inside).map(axis).collect()];
        }
        Coverage::Sample => f64::INFINITY,
        Coverage::AtMost(most) => most as f64,
    };
    // Work that even one element needs is no reason to check fewer.
    let budget = BUDGET + 2.0 * cost(&grid(shape, &vec![1; shape.len()], 0));
    let shrink = |mut counts: Vec<i64>, round: usize, share: f64| {
        let turn = round * shape.len() / ROUNDS;
        while let Some(axis) = (0..shape.len()).max_by_key(|&axis| (counts[axis], (axis + turn) % shape.len())) {
            let elements: f64 = counts.iter().map(|&count| count as f64).product();
            let may_fit = elements <= share * most.min(BUDGET);
            if counts[axis] == 1 || (may_fit && cost(&grid(shape, &counts, round)) <= share * budget) {
                break;
            }
            counts[axis] = (counts[axis] + 1) / 2;
        }
        counts
    };
    let counts = shrink(shape.to_vec(), 0, 1.0);
    let corners = shape.iter().map(|&extent| extent.min(2)).collect_vec();
    if counts.iter().zip(&corners).any(|(count, ends)| count < ends) {
        let round = |round| grid(shape, &shrink(shape.to_vec(), round, 1.0 / ROUNDS as f64), round);
        return (0..ROUNDS).map(round).collect();
    }
    let thinned = (0..shape.len()).filter(|&axis| counts[axis] < shape[axis] && most.is_infinite()).collect_vec();
    let edges = thinned.iter().filter_map(|&axis| {
        let mut along = corners.clone();
        along[axis] = shape[axis];
        Some(shrink(along, 0, EDGES / thinned.len() as f64)).filter(|along| along[axis] > counts[axis])
    });
    edges.chain([counts.clone()]).map(|counts| grid(shape, &counts, 0)).collect()
}

/// `counts` coordinates along each axis: both ends, and one at random from each equal stretch between them.
fn grid(shape: &[i64], counts: &[i64], round: usize) -> Vec<Coordinates> {
    let mut random = fastrand::Rng::with_seed(round as u64);
    let axis = |(&extent, &count): (&i64, &i64)| match count {
        _ if count == extent => Coordinates::All(extent),
        1 => Coordinates::of([[0, extent - 1].get(round).copied().unwrap_or_else(|| random.i64(0..extent))]),
        _ => {
            let start =
                |stretch: i64| 1 + (i128::from(stretch) * i128::from(extent - 2) / i128::from(count - 2)) as i64;
            Coordinates::of(
                (0..count - 2).map(|stretch| random.i64(start(stretch)..start(stretch + 1))).chain([0, extent - 1]),
            )
        }
    };
    shape.iter().zip(counts).map(axis).collect()
}
