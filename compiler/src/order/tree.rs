//! An order as a binary tree, which says what is multiplied with what, but not when.

use super::{Graph, Pair};
use itertools::Itertools;

/// Its *nodes* are the tensors, and after them the products, of which the last is the whole.
#[derive(Clone)]
pub struct Tree {
    /// The indices of each node, sorted.
    pub indices: Vec<Vec<usize>>,
    /// The factors of each product.
    pub factors: Vec<Pair>,
    /// The terms that each product sums, and its elements.
    pub terms: Vec<f64>,
    pub sizes: Vec<f64>,
    /// The values of each index, in one slice.
    pub extents: Vec<f64>,
    /// The terms that each element of a product counts for.
    pub traffic: f64,
}

pub fn union<'a>(a: &'a [usize], b: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    a.iter().merge(b).dedup().copied()
}

impl Tree {
    pub fn new(graph: &Graph, steps: &[Pair]) -> Tree {
        let (indices, factors, traffic) = (graph.indices(steps), steps.to_vec(), graph.traffic.into());
        let mut tree = Tree { indices, factors, terms: Vec::new(), sizes: Vec::new(), extents: Vec::new(), traffic };
        tree.resize(&graph.extents);
        tree
    }

    pub fn resize(&mut self, extents: &[i64]) {
        self.extents = extents.iter().map(|&extent| extent as f64).collect();
        self.terms = (0..self.factors.len()).map(|product| self.volume(self.looped(product))).collect();
        self.sizes = self.indices[self.tensors()..].iter().map(|own| self.volume(own.iter().copied())).collect();
    }

    /// Becomes `other`, which has the same tensors and extents, with no allocation for most nodes.
    pub fn take_order_of(&mut self, other: &Tree) {
        let tensors = self.tensors();
        self.indices[tensors..].clone_from_slice(&other.indices[tensors..]);
        self.factors.clone_from(&other.factors);
        self.terms.clone_from(&other.terms);
        self.sizes.clone_from(&other.sizes);
    }

    pub fn tensors(&self) -> usize {
        self.factors.len() + 1
    }

    pub fn root(&self) -> usize {
        self.indices.len() - 1
    }

    /// The indices of the two factors of `product`.
    pub fn looped(&self, product: usize) -> impl Iterator<Item = usize> {
        let [a, b] = self.factors[product];
        union(&self.indices[a], &self.indices[b])
    }

    pub fn volume(&self, indices: impl Iterator<Item = usize>) -> f64 {
        indices.map(|index| self.extents[index]).product()
    }

    /// Its terms, and those that its traffic counts for.
    pub fn cost(&self) -> f64 {
        self.terms.iter().sum::<f64>() + self.traffic * self.sizes.iter().sum::<f64>()
    }

    /// The elements of the largest partial product.
    pub fn largest(&self) -> f64 {
        self.sizes.iter().rev().skip(1).fold(1.0, |most, &size| size.max(most))
    }

    /// The products under `root`, depth first. `factors` gives those of a product in the order in which they are computed.
    pub fn below(&self, root: usize, factors: impl Fn(usize) -> Option<Pair>) -> Vec<usize> {
        let (mut pending, mut found) = (vec![root], Vec::new());
        while let Some(node) = pending.pop() {
            if let Some((product, pair)) = node.checked_sub(self.tensors()).and_then(|it| Some((it, factors(it)?))) {
                found.push(product);
                pending.extend(pair);
            }
        }
        found.reverse();
        found
    }

    /// The factors of each product, with the one first that should not be computed while the other waits.
    pub fn thrifty_factors(&self) -> Vec<Pair> {
        let (mut factors, mut peaks) = (self.factors.clone(), vec![0.0; self.indices.len()]);
        let size = |node: usize| node.checked_sub(self.tensors()).map_or(0.0, |product| self.sizes[product]);
        for product in self.below(self.root(), |product| Some(self.factors[product])) {
            let peak = |[a, b]: Pair| f64::max(peaks[a], size(a) + peaks[b]);
            let [a, b] = factors[product];
            factors[product] = if peak([b, a]) < peak([a, b]) { [b, a] } else { [a, b] };
            peaks[self.tensors() + product] = peak(factors[product]).max(size(a) + size(b) + self.sizes[product]);
        }
        factors
    }

    /// The products, so that few elements wait at a time.
    pub fn steps(&self) -> Vec<Pair> {
        let factors = self.thrifty_factors();
        self.in_sequence(&self.below(self.root(), |product| Some(factors[product])))
    }

    /// The steps that compute all `products` in that order.
    pub fn in_sequence(&self, products: &[usize]) -> Vec<Pair> {
        let mut positions = (0..self.indices.len()).collect_vec();
        let step = |(position, &product): (usize, &usize)| {
            positions[self.tensors() + product] = position;
            let [a, b] = self.factors[product].map(|node| positions[node]);
            [a.min(b), a.max(b)]
        };
        (self.tensors()..).zip(products).map(step).collect()
    }
}
