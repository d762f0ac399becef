//! The order in which a product of many tensors is contracted, and where it is cut into slices.
//!
//! | Module | Says |
//! |---|---|
//! | `greedy`, `anneal` | which order is cheap |
//! | `path` | which order the user has asked for |
//! | `memory` | what an order holds at each step |
//! | `slice` | how an order comes to fit a cap |
//! | `tasks`, `spread` | how work is divided between machines |
//!
//! Effort is counted in moves, not in time, and random numbers are seeded. So every machine finds the same order.

mod anneal;
mod greedy;
mod memory;
mod path;
mod slice;
mod spread;
pub mod tasks;
mod tree;

pub use greedy::{EXHAUSTIVE, scales};
use itertools::Itertools;
pub use memory::{MOST_WIDENED, Room};
pub use path::{Path, PathError};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Range;
use tree::Tree;

/// Two factors. Their product takes the next position after the tensors and the earlier products.
pub type Pair = [usize; 2];

/// Which tensors of a sum of products share which indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Graph {
    /// The indices of each tensor, sorted.
    whole: Vec<Vec<usize>>,
    /// The same without those that one tensor alone has, which are summed before anything else.
    tensors: Vec<Vec<usize>>,
    /// The indices of the result, sorted.
    kept: Vec<usize>,
    extents: Vec<i64>,
    /// The terms that a search counts for each element of a product, which is written and then read.
    traffic: u8,
}

/// Products of two factors each, some runs of which repeat for each slice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The products.
    pub steps: Vec<Pair>,
    /// In the order of their steps.
    pub runs: Vec<Run>,
}

/// Steps that repeat for each slice. Only the product of the last is read later.
///
/// That product gets a part from each slice along an index that it has. Along any other, the slices are added up: a
/// product is linear in each factor, so it does not matter which step has summed the index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Entries of [`Order::steps`].
    pub steps: Range<usize>,
    /// The indices that are cut.
    pub cuts: Vec<Cut>,
}

/// An index of which each slice takes a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// Its number.
    pub index: usize,
    /// All of its values.
    pub extent: i64,
    /// Those of one slice. The last slice may have fewer.
    pub step: i64,
}

impl Cut {
    /// The indices whose entry of `steps` is less than their extent.
    pub fn all(extents: &[i64], steps: &[i64]) -> Vec<Cut> {
        let cuts = extents.iter().zip(steps).enumerate().map(|(index, (&extent, &step))| Cut { index, extent, step });
        cuts.filter(|cut| cut.step < cut.extent).collect()
    }

    /// The slices along it.
    pub fn count(self) -> i64 {
        (self.extent + self.step - 1) / self.step
    }

    /// The slices along all of `cuts`.
    pub fn slices(cuts: &[Cut]) -> f64 {
        cuts.iter().map(|cut| cut.count() as f64).product()
    }
}

impl Graph {
    /// The product of `tensors`, summed over each index that is not `kept`.
    pub fn new<I: IntoIterator<Item = usize>>(
        tensors: impl IntoIterator<Item = I>,
        kept: impl IntoIterator<Item = usize>,
        extents: &[i64],
    ) -> Graph {
        let whole = tensors.into_iter().map(|own| own.into_iter().sorted().dedup().collect_vec()).collect_vec();
        let holders = whole.iter().flatten().copied().counts();
        let kept = kept.into_iter().filter(|index| holders.contains_key(index)).sorted().dedup().collect_vec();
        let is_shared = |index: &usize| holders[index] > 1 || kept.binary_search(index).is_ok();
        let tensors = whole.iter().map(|own| own.iter().copied().filter(is_shared).collect()).collect();
        Graph { whole, tensors, kept, extents: extents.iter().map(|&extent| extent.max(1)).collect(), traffic: 0 }
    }

    /// The same tensors with other `extents`.
    pub fn with(&self, extents: &[i64]) -> Graph {
        Graph { extents: extents.to_vec(), ..self.clone() }
    }

    /// A cheap order. The search takes about a tenth as long as the products will on one core, and at most two seconds.
    pub fn search(&self) -> Vec<Pair> {
        let steps = greedy::steps(self);
        if self.tensors.len() <= EXHAUSTIVE { steps } else { anneal::improve(Tree::new(self, &steps)).steps() }
    }

    /// The indices of each tensor, and then those of the product of each of `steps`.
    pub fn indices(&self, steps: &[Pair]) -> Vec<Vec<usize>> {
        let (mut indices, mut holders) = (self.tensors.clone(), self.tensors.iter().flatten().copied().counts());
        self.kept.iter().for_each(|&index| *holders.entry(index).or_default() += 1);
        for &[a, b] in steps {
            let mut product = indices[a].iter().merge(&indices[b]).copied().dedup_with_count().collect_vec();
            product.retain(|&(count, index)| {
                let left = holders.entry(index).or_default();
                *left -= count - 1;
                *left > 1
            });
            indices.push(product.into_iter().map(|(_, index)| index).collect());
        }
        indices
    }

    fn volume(&self, indices: impl IntoIterator<Item = usize>) -> f64 {
        indices.into_iter().map(|index| self.extents[index] as f64).product()
    }
}

impl Order {
    /// `steps`, with no slices.
    pub fn whole(steps: Vec<Pair>) -> Order {
        Order { steps, runs: Vec::new() }
    }

    /// The terms that each step sums, in all of its slices together.
    pub fn terms(&self, graph: &Graph) -> Vec<f64> {
        let indices = graph.indices(&self.steps);
        self.turns(graph, |step| tree::union(&indices[self.steps[step][0]], &indices[self.steps[step][1]]))
    }

    /// The elements that each step writes, in all of its slices together.
    fn elements(&self, graph: &Graph) -> Vec<f64> {
        let indices = graph.indices(&self.steps);
        self.turns(graph, |step| indices[graph.tensors.len() + step].iter().copied())
    }

    /// The turns of a loop over some indices of each step, which repeats along each cut that it lacks.
    fn turns<I: Iterator<Item = usize>>(&self, graph: &Graph, looped: impl Fn(usize) -> I) -> Vec<f64> {
        let mut turns = (0..self.steps.len()).map(|step| graph.volume(looped(step))).collect_vec();
        for Run { steps, cuts } in &self.runs {
            let counts: HashMap<_, _> = cuts.iter().map(|cut| (cut.index, cut.count() as f64)).collect();
            for step in steps.clone() {
                turns[step] *= Cut::slices(cuts) / looped(step).filter_map(|it| counts.get(&it)).product::<f64>();
            }
        }
        turns
    }
}

#[cfg(test)]
mod tests;
