//! The order in which a product of many tensors is contracted.
//!
//! A greedy search shrinks a large network, omeco's exhaustive one finishes it, and annealing improves the whole.
//! omeco's own greedy search is not used: it breaks ties by the order of a hash map, and results must repeat. Its annealing
//! cannot start from another order, nor fit its effort to the cost that it finds.

use super::{Indices, anneal};
use crate::expression::IndexId;
use itertools::Itertools;
use omeco::exhaustive::{ExhaustiveSearch, optimize_exhaustive};
use omeco::{EinCode, NestedEinsum};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// The most tensors that are searched exhaustively, which takes about 3^n steps.
const EXHAUSTIVE: usize = 9;
/// Of the tensors that share one index, how many the greedy search pairs with a new one.
const NEIGHBOURS: usize = 8;

/// Pairs to multiply, in order. The product of each takes the next position after `tensors` and earlier products.
pub fn steps(tensors: &[Indices], reduced: &Indices, extents: &[f64]) -> Vec<[usize; 2]> {
    let network = Network::contracted(tensors, reduced, extents);
    if tensors.len() <= EXHAUSTIVE {
        return network.steps;
    }
    anneal::improve(network.steps, network.tensors.into_iter().map(Vec::from_iter).collect(), extents)
}

struct Network<'a> {
    tensors: Vec<Indices>,
    live: BTreeSet<usize>,
    /// The live tensors that have each reduced index.
    holders: BTreeMap<IndexId, BTreeSet<usize>>,
    extents: &'a [f64],
    steps: Vec<[usize; 2]>,
}

impl<'a> Network<'a> {
    fn new(tensors: &[Indices], reduced: &Indices, extents: &'a [f64]) -> Network<'a> {
        let holders = reduced.iter().map(|&index| (index, BTreeSet::new())).collect();
        let mut network = Network { tensors: Vec::new(), live: BTreeSet::new(), holders, extents, steps: Vec::new() };
        tensors.iter().for_each(|tensor| _ = network.add(tensor.clone()));
        // An index of one tensor alone can be summed before anything else.
        for tensor in &mut network.tensors {
            tensor.retain(|index| network.holders.get(index).is_none_or(|holders| holders.len() > 1));
        }
        network
    }

    /// The network after the greedy search and the exhaustive one.
    fn contracted(tensors: &[Indices], reduced: &Indices, extents: &'a [f64]) -> Network<'a> {
        let mut network = Network::new(tensors, reduced, extents);
        network.shrink_to(EXHAUSTIVE);
        if network.live.len() > 2 {
            network.finish_exhaustively();
        }
        network.shrink_to(1);
        network
    }

    fn add(&mut self, tensor: Indices) -> usize {
        let position = self.tensors.len();
        for index in &tensor {
            self.holders.entry(*index).and_modify(|holders| _ = holders.insert(position));
        }
        self.live.insert(position);
        self.tensors.push(tensor);
        position
    }

    fn product(&self, pair: [usize; 2]) -> Indices {
        let is_needed = |index: &IndexId| {
            self.holders.get(index).is_none_or(|holders| holders.iter().any(|holder| !pair.contains(holder)))
        };
        self.tensors[pair[0]].union(&self.tensors[pair[1]]).copied().filter(is_needed).collect()
    }

    fn multiply(&mut self, pair: [usize; 2]) -> usize {
        let product = self.product(pair);
        for position in pair {
            self.live.remove(&position);
            for index in &self.tensors[position] {
                self.holders.entry(*index).and_modify(|holders| _ = holders.remove(&position));
            }
        }
        self.steps.push(pair);
        self.add(product)
    }

    fn volume(&self, tensor: &Indices) -> f64 {
        tensor.iter().map(|&index| self.extents[index]).product()
    }

    /// The pairs of `position` and a neighbour, each with the growth in memory that multiplying them brings.
    fn candidates(&self, position: usize) -> Vec<Reverse<(i128, [usize; 2])>> {
        let neighbours = (self.tensors[position].iter().filter_map(|index| self.holders.get(index)))
            .flat_map(|holders| holders.range(..position).rev().take(NEIGHBOURS));
        let growth = |pair: [usize; 2]| {
            let [a, b] = pair.map(|position| self.volume(&self.tensors[position]));
            (self.volume(&self.product(pair)) - a - b) as i128
        };
        neighbours.unique().map(|&other| Reverse((growth([other, position]), [other, position]))).collect()
    }

    fn shrink_to(&mut self, count: usize) {
        let mut queue: BinaryHeap<_> = self.live.iter().flat_map(|&position| self.candidates(position)).collect();
        while self.live.len() > count {
            let pair = match queue.pop() {
                Some(Reverse((_, pair))) if pair.iter().all(|position| self.live.contains(position)) => pair,
                Some(_) => continue,
                None => {
                    let volume = |position: &&usize| self.volume(&self.tensors[**position]) as i128;
                    let smallest: Vec<_> = self.live.iter().k_smallest_by_key(2, volume).sorted().collect();
                    [*smallest[0], *smallest[1]]
                }
            };
            let product = self.multiply(pair);
            queue.extend(self.candidates(product));
        }
    }

    /// Does nothing to a network with more indices or a higher cost than omeco can count.
    fn finish_exhaustively(&mut self) {
        let live: Vec<usize> = self.live.iter().copied().collect();
        let inputs = live.iter().map(|&position| self.tensors[position].iter().copied().collect()).collect();
        let indices: Indices = live.iter().flat_map(|&position| &self.tensors[position]).copied().collect();
        let output = indices.iter().copied().filter(|index| !self.holders.contains_key(index)).collect();
        let extents = indices.iter().map(|&index| (index, self.extents[index] as usize)).collect();
        if let Ok(tree) = optimize_exhaustive(&EinCode::new(inputs, output), &extents, &ExhaustiveSearch::default()) {
            self.follow(&tree, &live);
        }
    }

    fn follow(&mut self, tree: &NestedEinsum<IndexId>, leaves: &[usize]) -> usize {
        match tree {
            NestedEinsum::Leaf { tensor_index } => leaves[*tensor_index],
            NestedEinsum::Node { args, .. } => {
                let parts: Vec<usize> = args.iter().map(|part| self.follow(part, leaves)).collect();
                parts[1..].iter().fold(parts[0], |a, &b| self.multiply([a, b]))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::iproduct;

    /// The terms that the order for `tensors` sums. It must use each tensor and each product once.
    fn terms(tensors: &[Indices], reduced: &Indices, extents: &[f64]) -> f64 {
        let mut network = Network::new(tensors, reduced, extents);
        let mut multiply = |[a, b]: [usize; 2]| {
            assert!(a != b && network.live.contains(&a) && network.live.contains(&b));
            let terms = network.volume(&(&network.tensors[a] | &network.tensors[b]));
            network.multiply([a, b]);
            terms
        };
        let terms = steps(tensors, reduced, extents).into_iter().map(&mut multiply).sum();
        assert_eq!(network.live.len(), 1);
        terms
    }

    fn lattice(side: usize) -> Vec<Indices> {
        let bond = |row: usize, column: usize, is_down: bool| 2 * (row * side + column) + usize::from(is_down);
        let site = |(row, column): (usize, usize)| {
            let across = (column.saturating_sub(1)..(column + 1).min(side - 1)).map(|from| bond(row, from, false));
            let down = (row.saturating_sub(1)..(row + 1).min(side - 1)).map(|from| bond(from, column, true));
            across.chain(down).collect()
        };
        iproduct!(0..side, 0..side).map(site).collect()
    }

    #[test]
    fn a_lattice_costs_less_than_under_a_randomised_greedy_search() {
        let (tensors, bonds, extents) = (lattice(10), (0..200).collect(), [4.0; 200]);
        // opt_einsum's `random-greedy-128` finds 22 GFLOP at best.
        let terms = terms(&tensors, &bonds, &extents);
        assert!(2.0 * terms < 22e9, "{terms}");
        assert_eq!(steps(&tensors, &bonds, &extents), steps(&tensors, &bonds, &extents));
    }

    #[test]
    fn annealing_never_makes_an_order_dearer() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..40 {
            let extents = (0..random.usize(4..30)).map(|_| f64::from(random.u8(1..4))).collect_vec();
            let tensor =
                |random: &mut fastrand::Rng| (0..random.u8(..4)).map(|_| random.usize(..extents.len())).collect();
            let tensors: Vec<Indices> = (0..random.u8(10..40)).map(|_| tensor(&mut random)).collect();
            let reduced = (random.usize(..4)..extents.len()).collect();
            let greedy = Network::contracted(&tensors, &reduced, &extents);
            let cost = |&[a, b]: &[usize; 2]| greedy.volume(&(&greedy.tensors[a] | &greedy.tensors[b]));
            assert!(terms(&tensors, &reduced, &extents) <= greedy.steps.iter().map(cost).sum(), "{tensors:?}");
        }
    }
}
