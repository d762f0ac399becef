//! What a program should give, worked out on the host with no help from the split or from lowering.
//!
//! Each value comes with a bound on how far a correct kernel may be from it. The bound is carried through every
//! operation: it is 0 for integers and for sums of small whole numbers, and it covers both outcomes of a comparison
//! or a rounding that earlier errors could tip.

mod bits;
mod bounded;
mod chunks;
mod functions;
mod masks;
mod node;
mod partial;
mod plan;
mod product;
mod running;
mod sample;
mod spread;
mod step;
mod term;

use crate::program::Program;
use bounded::Bounded;
use einsmith_runtime::{Number, Problem};
use itertools::Itertools;
use miette::Diagnostic;
use plan::{Plan, Written};
use thiserror::Error;

/// The multiply-adds of [`Plan::cost`] that one thread does in a second, and the most seconds that a result may take.
const RATE: f64 = 5e8;
const MOST_SECONDS: f64 = 300.0;

/// Gives an element of an input, from the parameter's position and the element's offset.
///
/// The offset counts elements from the one whose coordinates are all 0, so negative strides make it negative.
pub type Inputs<'a> = &'a (dyn Fn(usize, i64) -> Number + Sync);

/// Which elements of each result to work out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every one.
    All,
    /// Every one if that takes about a second, and else an even sample with every corner, and every edge whole
    /// unless that takes several times as long.
    Sample,
    /// An even sample with every corner, of no more than about this many.
    AtMost(usize),
    /// Every combination of these coordinates, one list for each axis. Those outside the result are left out.
    Grid(Vec<Vec<i64>>),
}

/// The right values of some or all of a result's elements.
#[derive(Clone, Debug)]
pub struct Expected {
    name: String,
    parameter: usize,
    shape: Vec<i64>,
    strides: Vec<i64>,
    /// By position in row-major order, ascending.
    elements: Vec<(i64, Bounded)>,
}

/// A result that differs from the reference by more than rounding explains.
#[derive(Clone, Debug, PartialEq, Error, Diagnostic)]
#[error(
    "{tensor}{coordinates:?} is {actual}, but should be {expected}{}; {wrong} of the {checked} elements checked are wrong",
    if *bound == 0.0 { String::new() } else { format!(" within {bound:.2e}") }
)]
#[diagnostic(code(check::mismatch))]
pub struct Mismatch {
    /// The result's name.
    pub tensor: String,
    /// The first wrong element.
    pub coordinates: Vec<i64>,
    /// Its value in the result.
    pub actual: Number,
    /// Its value by the reference.
    pub expected: Number,
    /// The largest difference that is allowed there.
    pub bound: f64,
    /// How many elements are wrong.
    pub wrong: usize,
    /// How many were checked.
    pub checked: usize,
}

/// A problem that the host cannot work out.
#[derive(Clone, Debug, Error, Diagnostic)]
#[allow(missing_docs)]
pub enum TooLargeToCheck {
    /// It cannot hold the intermediate values, even in chunks.
    #[error("the reference evaluator needs {:.1} GB to check this problem, which the host does not have", bytes / 1e9)]
    #[diagnostic(code(check::memory), help("check the contraction on smaller sizes"))]
    Memory { bytes: f64 },
    /// Even the fewest elements of a result take too long.
    #[error(
        "the reference evaluator needs about {:.0} minutes on {threads} threads to check `{result}`, and its limit is {:.0}",
        (seconds / 60.0).ceil(),
        MOST_SECONDS / 60.0
    )]
    #[diagnostic(code(check::time), help("check the contraction on smaller sizes, or on a host with more cores"))]
    Time { result: String, seconds: f64, threads: usize },
}

/// Works out the elements that `coverage` chooses of each of `program`'s results. `problem` is one of its signature.
///
/// Where one result reads another, it reads the reference's own value, and never what a kernel stored.
pub fn evaluate(
    program: &Program,
    problem: &Problem,
    inputs: Inputs,
    coverage: Coverage,
) -> Result<Vec<Expected>, TooLargeToCheck> {
    let results = program.signature().result_positions();
    let written = Written::of(program);
    results.map(|result| evaluate_result(&written, problem, result, inputs, coverage.clone())).collect()
}

fn evaluate_result(
    written: &Written,
    problem: &Problem,
    result: usize,
    inputs: Inputs,
    coverage: Coverage,
) -> Result<Expected, TooLargeToCheck> {
    let signature = written.program.signature();
    let shape = problem.shape(signature, result);
    let mut elements = Vec::new();
    let cost = |grid: &[sample::Coordinates]| Plan::new(written, problem, result, grid).cost();
    let (grids, threads) = (sample::grids(&shape, coverage, &cost), rayon::current_num_threads());
    let seconds = grids.iter().map(|grid| cost(grid)).sum::<f64>() / RATE / threads as f64;
    if seconds > MOST_SECONDS {
        return Err(TooLargeToCheck::Time { result: signature.parameters[result].name.clone(), seconds, threads });
    }
    for grid in grids {
        let values = Plan::new(written, problem, result, &grid).run(inputs)?;
        let positions = grid.iter().zip(&shape).fold(vec![0], |outer, (axis, extent)| {
            let inner = |outer: i64| (0..axis.len()).map(move |place| outer * extent + axis.coordinate(place));
            outer.into_iter().flat_map(inner).collect()
        });
        elements.extend(positions.into_iter().zip(values));
    }
    elements.sort_by_key(|(position, _)| *position);
    elements.dedup_by_key(|(position, _)| *position);
    let strides = problem.strides(result).to_vec();
    Ok(Expected { name: signature.parameters[result].name.clone(), parameter: result, shape, strides, elements })
}

impl Expected {
    /// The result's position among the parameters.
    pub fn parameter(&self) -> usize {
        self.parameter
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// Whether it has every element of the result.
    pub fn is_complete(&self) -> bool {
        self.shape.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent as usize)) == self.len()
    }

    /// The error that is allowed, as a fraction of the size of the elements. Near 1 or above, a check shows little.
    pub fn tolerance(&self) -> f64 {
        let bounded = self.elements.iter().map(|(_, right)| (right.error, right.magnitude()));
        let finite = bounded.filter(|(error, size)| (error + size).is_finite());
        let (error, size) = finite.fold((0.0, 0.0), |sums, (error, size)| (sums.0 + error, sums.1 + size));
        if error == 0.0 { 0.0 } else { error / size }
    }

    /// The coordinates, the value and the error bound of each element, in row-major order.
    pub fn elements(&self) -> impl Iterator<Item = (Vec<i64>, Number, f64)> {
        self.elements.iter().map(|(position, right)| (self.coordinates(*position), right.value, right.error))
    }

    /// The offset of each element in the result, in the same order.
    pub fn offsets(&self) -> impl Iterator<Item = i64> {
        self.elements.iter().map(|(position, _)| {
            self.digits(*position).zip(self.strides.iter().rev()).map(|(coordinate, stride)| coordinate * stride).sum()
        })
    }

    /// Judges a result, of which `actual` gives the element at an offset.
    pub fn compare(&self, actual: impl Fn(i64) -> Number) -> Result<(), Box<Mismatch>> {
        let pairs = self.elements.iter().zip(self.offsets().map(actual));
        let mut wrong = pairs.filter(|((_, right), actual)| !right.admits(*actual));
        let Some(((position, right), actual)) = wrong.next() else { return Ok(()) };
        Err(Box::new(Mismatch {
            tensor: self.name.clone(),
            coordinates: self.coordinates(*position),
            actual,
            expected: right.value,
            bound: right.error,
            wrong: 1 + wrong.count(),
            checked: self.len(),
        }))
    }

    /// The coordinates of the element at `position`, last axis first.
    fn digits(&self, mut position: i64) -> impl Iterator<Item = i64> {
        self.shape.iter().rev().map(move |extent| {
            let coordinate = position % extent;
            position /= extent;
            coordinate
        })
    }

    fn coordinates(&self, position: i64) -> Vec<i64> {
        self.digits(position).collect_vec().into_iter().rev().collect()
    }
}
