//! The filling of one table.

mod sum;

use super::bounded::Bounded;
use super::node::{Coordinate, Memory, Node, Table};
use super::partial::Partial;
use super::sample::Coordinates;
use crate::expression::{IndexId, ReduceOp};
use einsmith_runtime::{Element, Number};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;
pub use sum::Sum;

/// What working out one [`Node`] costs, and what storing one value does, in multiply-adds.
pub const NODE_COST: f64 = 16.0;
const ENTRY_COST: f64 = 200.0;
/// Terms that one task reduces.
pub const STRETCH: usize = 1 << 16;

/// Some indices, each with the values that it takes; the last varies fastest.
#[derive(Clone, Default)]
pub struct Space(pub Vec<(IndexId, Coordinates)>);

impl Space {
    pub fn len(&self) -> usize {
        self.0.iter().fold(1, |count, (_, axis)| count.saturating_mul(axis.len()))
    }

    /// Sets its indices in `point` to their values at the point numbered `place`.
    #[inline]
    pub fn locate(&self, mut place: usize, point: &mut [i64]) {
        let Some(((outermost, first), others)) = self.0.split_first() else { return };
        for (index, axis) in others.iter().rev() {
            point[*index] = axis.coordinate(place % axis.len());
            place /= axis.len();
        }
        point[*outermost] = first.coordinate(place);
    }
}

/// `table[kept] = work over reduced`.
#[derive(Clone)]
pub struct Step {
    pub kept: Space,
    pub reduced: Space,
    /// How many indices its statement has.
    pub indices: usize,
    pub work: Arc<Work>,
}

pub enum Work {
    /// The value at each point, with nothing reduced.
    Map(Node),
    /// Any reduction but a sum, term by term.
    Fold(ReduceOp, Element, Node),
    Sum(Box<Sum>),
}

/// A step's outcome at each kept point, after some of its terms.
pub enum Progress {
    Values(Vec<Bounded>),
    Sums(Vec<Partial>),
}

impl Step {
    pub fn cost(&self) -> f64 {
        let entries = self.kept.len() as f64;
        let per_term = match &*self.work {
            Work::Sum(sum) => sum.cost_per_term(&self.kept),
            Work::Map(_) | Work::Fold(..) => 3.0 * NODE_COST,
        };
        entries * (ENTRY_COST + self.reduced.len() as f64 * per_term)
    }

    pub fn run(&self, memory: Memory) -> Table {
        let values = match &*self.work {
            Work::Sum(sum) => sum.run(self, memory, |partial| sum.finish(partial)),
            Work::Map(node) => self.each(|point| node.at(point, memory)),
            Work::Fold(op, element, node) => self.each(|point| {
                let join = |a: Bounded, b: Bounded| a.binary(op.combine(), b, *element);
                let stretch = |terms: Range<usize>| {
                    let mut point = point.to_vec();
                    terms.fold(identity(*op, *element), |so_far, place| {
                        self.reduced.locate(place, &mut point);
                        join(so_far, node.at(&point, memory))
                    })
                };
                runs(0..self.reduced.len(), STRETCH)
                    .into_par_iter()
                    .map(stretch)
                    .reduce(|| identity(*op, *element), join)
            }),
        };
        self.table(values)
    }

    pub fn table(&self, values: Vec<Bounded>) -> Table {
        Table { axes: self.kept.0.iter().map(|(_, axis)| axis.clone()).collect(), values }
    }

    /// Each table that it reads, with the subscripts.
    pub fn tables(&self) -> Vec<(usize, &[Coordinate])> {
        match &*self.work {
            Work::Map(node) | Work::Fold(_, _, node) => node.tables(),
            Work::Sum(sum) => sum.factors.iter().flat_map(Node::tables).collect(),
        }
    }

    /// Takes its terms after those that gave `earlier`.
    pub fn advance(&self, earlier: Option<Progress>, memory: Memory) -> Progress {
        let own = match &*self.work {
            Work::Sum(sum) => Progress::Sums(sum.run(self, memory, |partial| partial)),
            _ => Progress::Values(self.run(memory).values),
        };
        match (earlier, own, &*self.work) {
            (Some(Progress::Sums(a)), Progress::Sums(b), _) => {
                Progress::Sums(a.into_iter().zip(b).map(|(a, b)| a.then(b)).collect())
            }
            (Some(Progress::Values(a)), Progress::Values(b), Work::Fold(op, element, _)) => {
                Progress::Values(a.into_iter().zip(b).map(|(a, b)| a.binary(op.combine(), b, *element)).collect())
            }
            (_, own, _) => own,
        }
    }

    /// The values that `progress` comes to after the last term.
    pub fn finish(&self, progress: Progress) -> Vec<Bounded> {
        match (progress, &*self.work) {
            (Progress::Sums(sums), Work::Sum(sum)) => sums.into_iter().map(|partial| sum.finish(partial)).collect(),
            (Progress::Sums(_), _) => unreachable!("only a sum has partial sums"),
            (Progress::Values(values), _) => values,
        }
    }

    fn each(&self, value: impl Fn(&[i64]) -> Bounded + Sync) -> Vec<Bounded> {
        let at = |point: &mut Vec<i64>, place: usize| {
            self.kept.locate(place, point);
            value(point)
        };
        (0..self.kept.len()).into_par_iter().map_init(|| vec![0; self.indices], at).collect()
    }
}

/// `range` in pieces of at most `length`.
pub fn runs(range: Range<usize>, length: usize) -> Vec<Range<usize>> {
    range.clone().step_by(length).map(|start| start..range.end.min(start + length)).collect()
}

/// The outcome of a reduction with no terms.
pub fn identity(op: ReduceOp, element: Element) -> Bounded {
    let number = match op {
        ReduceOp::Sum | ReduceOp::Any => Number::Integer(0),
        ReduceOp::Prod | ReduceOp::All => Number::Integer(1),
        // An integer type saturates these to its ends.
        ReduceOp::Max => Number::Float(f64::NEG_INFINITY),
        ReduceOp::Min => Number::Float(f64::INFINITY),
    };
    Bounded::exact(element.round(number))
}
