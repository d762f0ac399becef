//! Sums of products of two factors, where nearly all of the reference's time goes.
//!
//! Each factor is worked out once for a block of rows and terms, and plain loops multiply the blocks.

use super::{NODE_COST, STRETCH, Space, Step, runs};
use crate::reference::bounded::{Bounded, underflow, unit};
use crate::reference::node::{Memory, Node};
use crate::reference::partial::{Nans, Partial, Row};
use einsmith_runtime::{Element, Kind, Number};
use itertools::iproduct;
use rayon::prelude::*;
use std::ops::Range;

/// Rows of each factor that one task multiplies.
const ROWS: usize = 64;
/// Terms that are worked out at a time.
const BLOCK: usize = 256;
/// The rounding of one addition in a short sum of products of 8-bit floats.
const SHORT_UNIT: f64 = 1.0 / 8192.0;

pub struct Sum {
    pub factors: [Node; 2],
    /// For each factor, the condition on indices that makes it exactly 0.
    pub masks: [Option<Node>; 2],
    /// Whether a kernel may multiply the running sum by an exponential at each step.
    pub is_rescaled: bool,
    /// Whether a kernel may take three real sums for a complex one.
    pub is_in_three: bool,
    /// The step's kept indices are those of both factors, then this many of the first alone and of the second alone.
    pub own_indices: [usize; 2],
    /// The accumulator's type; `bool` for an `any`.
    pub element: Element,
    /// The most terms that a kernel might add in a row, which can be more than this step has.
    pub length: f64,
    /// The most terms that may be added with the few bits of a short sum, if any may.
    pub short_length: Option<f64>,
    /// The type whose range it must stay in. A part of a sum that the source does not write has no limit of its own.
    pub range: Element,
}

impl Sum {
    /// The batch, and the rows of each factor.
    fn spaces(&self, kept: &Space) -> [Space; 3] {
        let (others, second) = kept.0.split_at(kept.0.len() - self.own_indices[1]);
        let (batch, first) = others.split_at(others.len() - self.own_indices[0]);
        [batch, first, second].map(|part| Space(part.to_vec()))
    }

    pub fn cost_per_term(&self, kept: &Space) -> f64 {
        let [_, first, second] = self.spaces(kept).map(|space| space.len().clamp(1, ROWS) as f64);
        let products = if self.element.kind() == Kind::Complex { 3.0 } else { 1.0 };
        products + NODE_COST / first + NODE_COST / second
    }

    /// What `finish` makes of the sum at each kept point.
    pub fn run<T: Clone + Send>(&self, step: &Step, memory: Memory, finish: impl Fn(Partial) -> T + Sync) -> Vec<T> {
        let mut values = vec![finish(Partial::default()); step.kept.len()];
        if values.is_empty() {
            return values;
        }
        let spaces = self.spaces(&step.kept);
        let [_, height, width] = spaces.each_ref().map(Space::len);
        values.par_chunks_mut(height * width).enumerate().for_each(|(batch, matrix)| {
            matrix.par_chunks_mut(ROWS * width).zip(runs(0..height, ROWS)).for_each(|(band, rows)| {
                let tile = |columns: Range<usize>| {
                    let tile = Tile { sum: self, step, memory, spaces: &spaces, batch, rows: [rows.clone(), columns] };
                    let stretches: Vec<_> =
                        runs(0..step.reduced.len(), STRETCH).into_par_iter().map(|terms| tile.sum(terms)).collect();
                    let join =
                        |a: Vec<Partial>, b: Vec<Partial>| a.into_iter().zip(b).map(|(a, b)| a.then(b)).collect();
                    (tile.rows[1].clone(), stretches.into_iter().reduce(join).unwrap_or_default())
                };
                for (columns, partials) in runs(0..width, ROWS).into_par_iter().map(tile).collect::<Vec<_>>() {
                    for ((row, column), partial) in iproduct!(0..rows.len(), columns).zip(partials) {
                        band[row * width + column] = finish(partial);
                    }
                }
            });
        });
        values
    }

    pub fn finish(&self, partial: Partial) -> Bounded {
        let error = match self.element.kind() {
            _ if partial.is_unknown => f64::INFINITY,
            Kind::Bool | Kind::Integer => partial.worst_inherited(),
            Kind::Float | Kind::Complex => partial.likely_inherited(),
        };
        let sum = match self.element.kind() {
            Kind::Bool => return Bounded::truth(partial.integer > 0, error > 0.0 && error >= partial.integer as f64),
            Kind::Integer => {
                return Bounded { value: self.element.round(Number::Integer(partial.integer.into())), error };
            }
            Kind::Float => Bounded::real(partial.value.re, error + self.rounding(partial), self.range),
            Kind::Complex => Bounded::complex(partial.value, error + self.rounding(partial), self.range),
        };
        // Where terms of both signs can overflow on the way, their order decides which infinity comes out, if any.
        let may_overflow =
            !partial.is_unbounded && Bounded::real(partial.magnitude, 0.0, self.range).magnitude().is_infinite();
        let has_one_sign = partial.magnitude.is_finite() && partial.value.re.abs() >= partial.magnitude * (1.0 - 1e-9);
        let is_unknown = partial.is_unknown
            || partial.nans.may_be_skipped()
            || (may_overflow && (sum.magnitude().is_finite() || !has_one_sign));
        Bounded { error: if is_unknown { f64::INFINITY } else { sum.error }, ..sum }
    }

    /// What the roundings of the additions may add, in whatever order a kernel takes them.
    ///
    /// The worst case, `length * unit * magnitude`, would hide a missing term from a few thousand terms on. Roundings
    /// that are independent grow only with the square root of the length. Those that all lean one way, as with constant
    /// data or hardware that truncates, grow with the length, but in proportion to the running sum.
    fn rounding(&self, partial: Partial) -> f64 {
        let (Partial { magnitude, peak, has_fraction, .. }, error) = (partial, partial.worst_inherited());
        // The third sum has terms of up to twice the size, and none of the three need cancel as the whole does.
        let (magnitude, peak) = if self.is_in_three { (4.0 * magnitude, magnitude) } else { (magnitude, peak) };
        let length = self.length * if self.element.kind() == Kind::Complex { 2.0 } else { 1.0 };
        let (unit, least) = (unit(self.element), underflow(self.element));
        let coarsest = if self.short_length.is_some() { SHORT_UNIT } else { unit };
        if !has_fraction && error == 0.0 && magnitude * coarsest <= 1.0 {
            return 0.0;
        }
        let likely = (4.0 + 2.0 * length.sqrt()) * (magnitude + error) + length * peak / 2.0;
        let short = self.short_length.map_or(0.0, |most| 4.0 * magnitude + length.min(most).max(64.0) * peak / 4.0);
        // A step's factor has a few roundings, which all the terms so far share.
        let likely = if self.is_rescaled { 2.0 * likely } else { likely };
        unit * likely + SHORT_UNIT * short + length * least
    }
}

/// Some rows of each factor, in one batch.
struct Tile<'a> {
    sum: &'a Sum,
    step: &'a Step,
    memory: Memory<'a>,
    spaces: &'a [Space; 3],
    batch: usize,
    rows: [Range<usize>; 2],
}

impl Tile<'_> {
    fn sum(&self, terms: Range<usize>) -> Vec<Partial> {
        let mut point = vec![0; self.step.indices];
        self.spaces[0].locate(self.batch, &mut point);
        let mut partials = vec![Partial::default(); self.rows[0].len() * self.rows[1].len()];
        let mut sides = self.rows.each_ref().map(|rows| rows.clone().map(|_| Row::default()).collect::<Vec<_>>());
        let mut factors = Vec::new();
        for block in runs(terms, BLOCK) {
            for (side, rows) in sides.iter_mut().enumerate() {
                for (row, place) in rows.iter_mut().zip(self.rows[side].clone()) {
                    self.spaces[side + 1].locate(place, &mut point);
                    factors.clear();
                    for term in block.clone() {
                        self.step.reduced.locate(term, &mut point);
                        factors.push(self.sum.factors[side].at(&point, self.memory));
                    }
                    row.fill(&factors, self.sum.element.kind());
                }
            }
            let [first, second] = [0, 1].map(|side| sides[side].iter().zip(self.rows[side].clone()));
            for (partial, ((a, row), (b, column))) in partials.iter_mut().zip(iproduct!(first, second)) {
                let mut next = a.times(b);
                if next.is_unbounded && self.sum.masks.iter().any(Option::is_some) {
                    self.spaces[1].locate(row, &mut point);
                    self.spaces[2].locate(column, &mut point);
                    next.nans = self.nans([a, b], block.clone(), &mut point);
                }
                *partial = partial.then(next);
            }
        }
        partials
    }

    /// Where the NaNs among `terms` lie, for the two `rows` at `point`.
    fn nans(&self, rows: [&Row; 2], terms: Range<usize>, point: &mut [i64]) -> Nans {
        terms.enumerate().fold(Nans::default(), |nans, (place, term)| {
            self.step.reduced.locate(term, point);
            let holds = |mask: &Node| !mask.at(point, self.memory).value.is_zero();
            let hides = self.sum.masks.each_ref().map(|mask| mask.as_ref().is_some_and(holds));
            let factors = rows.map(|row| row.real(place));
            let (is_nan, is_masked) = ((factors[0] * factors[1]).is_nan(), hides.contains(&true));
            let has_other_term = !(0..2).any(|side| hides[side] && factors[side].is_nan());
            nans.and(Nans { masked: is_nan && is_masked, unmasked: is_nan && !is_masked, has_other_term })
        })
    }
}
