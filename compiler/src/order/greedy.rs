//! A first order: a greedy search shrinks a large network, and omeco's exhaustive one finishes it.
//!
//! omeco's own greedy search is not used: it breaks ties by the order of a hash map, and results must repeat. Its annealing
//! cannot start from another order, nor fit its effort to the cost that it finds.

use super::{Graph, Pair};
use itertools::Itertools;
use omeco::exhaustive::{ExhaustiveSearch, optimize_exhaustive};
use omeco::{EinCode, NestedEinsum};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// The most tensors that are searched exhaustively, which takes about 3^n steps.
pub const EXHAUSTIVE: usize = 9;
/// Of the tensors that share one index, how many the greedy search pairs with a new one.
const NEIGHBOURS: usize = 8;

type Indices = BTreeSet<usize>;

pub fn steps(graph: &Graph) -> Vec<Pair> {
    let mut contracting = Contracting::new(graph);
    contracting.shrink_to(EXHAUSTIVE);
    if contracting.live.len() > 2 {
        contracting.finish_exhaustively();
    }
    contracting.shrink_to(1);
    contracting.steps
}

/// Pairs of a host and a *scale*, which is multiplied into the host as that is loaded. The host keeps its position.
///
/// Each tensor joins the smallest one that has all its indices, until only two are left.
pub fn scales(tensors: &[Indices], extents: &[i64]) -> Vec<Pair> {
    let volume = |own: &Indices| own.iter().map(|&index| extents[index].max(1) as f64).product::<f64>();
    let volumes = tensors.iter().map(volume).collect_vec();
    let by_size =
        |&a: &usize, &b: &usize| volumes[a].total_cmp(&volumes[b]).then(tensors[a].len().cmp(&tensors[b].len()));
    let smallest_first = (0..tensors.len()).rev().sorted_by(by_size).collect_vec();
    let with_host = |(rank, &scale): (usize, &usize)| {
        let host = smallest_first[rank + 1..].iter().find(|&&host| tensors[host].is_superset(&tensors[scale]));
        host.map(|&host| [host, scale])
    };
    smallest_first.iter().enumerate().filter_map(with_host).take(tensors.len().saturating_sub(2)).collect()
}

/// A network of which some products have been taken.
pub struct Contracting<'a> {
    tensors: Vec<Indices>,
    live: BTreeSet<usize>,
    /// The live tensors that have each reduced index.
    holders: BTreeMap<usize, BTreeSet<usize>>,
    extents: &'a [i64],
    pub steps: Vec<Pair>,
}

impl<'a> Contracting<'a> {
    pub fn new(graph: &'a Graph) -> Contracting<'a> {
        let reduced = graph.tensors.iter().flatten().filter(|index| graph.kept.binary_search(index).is_err());
        let (holders, extents) = (reduced.map(|&index| (index, BTreeSet::new())).collect(), &graph.extents);
        let mut all = Contracting { tensors: Vec::new(), live: BTreeSet::new(), holders, extents, steps: Vec::new() };
        graph.tensors.iter().for_each(|tensor| _ = all.add(tensor.iter().copied().collect()));
        all
    }

    /// The network of some live tensors, which keeps the indices that others need.
    pub fn part(&self, positions: &[usize]) -> Graph {
        let (tensors, inside) = (positions.iter().map(|&it| &self.tensors[it]), positions.iter().copied().collect());
        let is_needed = |index: &&usize| self.holders.get(index).is_none_or(|all| !all.is_subset(&inside));
        Graph::new(tensors.clone().cloned(), tensors.flatten().unique().filter(is_needed).copied(), self.extents)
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

    fn product(&self, pair: Pair) -> Indices {
        let is_needed = |index: &usize| {
            self.holders.get(index).is_none_or(|holders| holders.iter().any(|holder| !pair.contains(holder)))
        };
        self.tensors[pair[0]].union(&self.tensors[pair[1]]).copied().filter(is_needed).collect()
    }

    pub fn multiply(&mut self, pair: Pair) -> usize {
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
        tensor.iter().map(|&index| self.extents[index] as f64).product()
    }

    /// The pairs of `position` and a neighbour, each with the growth in memory that multiplying them brings.
    fn candidates(&self, position: usize) -> Vec<Reverse<(i128, Pair)>> {
        let neighbours = (self.tensors[position].iter().filter_map(|index| self.holders.get(index)))
            .flat_map(|holders| holders.range(..position).rev().take(NEIGHBOURS));
        let growth = |pair: Pair| {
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

    fn follow(&mut self, tree: &NestedEinsum<usize>, leaves: &[usize]) -> usize {
        match tree {
            NestedEinsum::Leaf { tensor_index } => leaves[*tensor_index],
            NestedEinsum::Node { args, .. } => {
                let parts: Vec<usize> = args.iter().map(|part| self.follow(part, leaves)).collect();
                parts[1..].iter().fold(parts[0], |a, &b| self.multiply([a, b]))
            }
        }
    }
}
