//! Improves an order of products by simulated annealing.
//!
//! An order is a binary tree. A move turns `(a * b) * c` into `(a * c) * b`, which changes the cost of two products only.
//! The effort is counted in moves, not in time, and the numbers are seeded. So every machine finds the same order.

use crate::expression::IndexId;
use itertools::Itertools;

/// The moves for each product that any network gets. They take about as long as planning it for a general kernel.
const FREE_MOVES: f64 = 250.0;
/// The terms of the best order so far that earn one more move. A move takes about as long as a tenth of them on a CPU.
const TERMS_FOR_A_MOVE: f64 = 20_000.0;
/// About two seconds' worth.
const MOST_MOVES: f64 = 1e7;
/// So many indices of a product make its move take twice as long.
const INDICES_IN_A_MOVE: f64 = 32.0;
/// The sweeps over all products in the first round. Each round has twice as many as the one before.
const FIRST_SWEEPS: usize = 25;
/// A move that makes its two products `r` times dearer is taken with a chance of `r^-b`. In a round, `b` rises through this range.
const COLDNESS: [f64; 2] = [2.0, 40.0];

/// The tensors, and after them the products, of which the last is the whole.
#[derive(Clone)]
struct Tree<'a> {
    /// The indices of each, in order.
    indices: Vec<Vec<IndexId>>,
    /// The factors of each product.
    factors: Vec<[usize; 2]>,
    /// The terms that each product sums.
    terms: Vec<f64>,
    extents: &'a [f64],
}

/// An order that costs at most as much as `steps`. `indices` has those of the tensors, and then those of each step's product.
pub fn improve(steps: Vec<[usize; 2]>, indices: Vec<Vec<IndexId>>, extents: &[f64]) -> Vec<[usize; 2]> {
    let mut best = Tree { indices, factors: steps, terms: Vec::new(), extents };
    best.terms = best.factors.iter().map(|&[a, b]| best.terms_of(&best.indices[a], &best.indices[b])).collect();
    let (products, mut random) = (best.factors.len() as f64, fastrand::Rng::with_seed(0));
    let (mut moves, mut sweeps) = (0.0, FIRST_SWEEPS);
    loop {
        let held: usize = best.indices[best.tensors()..].iter().map(Vec::len).sum();
        moves += sweeps as f64 * (products + held as f64 / INDICES_IN_A_MOVE);
        if moves > (FREE_MOVES * products + best.cost() / TERMS_FOR_A_MOVE).min(MOST_MOVES) {
            return best.steps();
        }
        let mut tree = best.clone();
        for sweep in 0..sweeps {
            let coldness = COLDNESS[0] * libm::pow(COLDNESS[1] / COLDNESS[0], sweep as f64 / sweeps as f64);
            (0..tree.factors.len()).for_each(|product| tree.try_move(product, coldness, &mut random));
            if tree.cost() < best.cost() {
                best.clone_from(&tree);
            }
        }
        sweeps *= 2;
    }
}

fn union<'a>(a: &'a [IndexId], b: &'a [IndexId]) -> impl Iterator<Item = IndexId> + 'a {
    a.iter().merge(b).dedup().copied()
}

impl Tree<'_> {
    fn tensors(&self) -> usize {
        self.factors.len() + 1
    }

    fn cost(&self) -> f64 {
        self.terms.iter().sum()
    }

    fn terms_of(&self, a: &[IndexId], b: &[IndexId]) -> f64 {
        union(a, b).map(|index| self.extents[index]).product()
    }

    /// Draws a move whose outer product is `outer`, and perhaps takes it.
    fn try_move(&mut self, outer: usize, coldness: f64, random: &mut fastrand::Rng) {
        let (tensors, [mut ab, mut c]) = (self.tensors(), self.factors[outer]);
        if ab < tensors || (c >= tensors && random.bool()) {
            (ab, c) = (c, ab);
        }
        let Some(inner) = ab.checked_sub(tensors) else { return };
        let first = usize::from(random.bool());
        let [a, b] = [first, 1 - first].map(|side| self.factors[inner][side]);
        let [of_a, of_b, of_c, of_whole] = [a, b, c, tensors + outer].map(|node| &self.indices[node]);
        let is_needed = |index: &IndexId| [of_b, of_whole].iter().any(|later| later.binary_search(index).is_ok());
        let of_ac = union(of_a, of_c).filter(is_needed).collect_vec();
        let terms = [self.terms_of(of_a, of_c), self.terms_of(&of_ac, of_b)];
        let ratio = (terms[0] + terms[1]) / (self.terms[inner] + self.terms[outer]);
        if ratio <= 1.0 || random.f64() < libm::pow(ratio, -coldness) {
            (self.factors[inner], self.factors[outer], self.indices[ab]) = ([a, c], [ab, b], of_ac);
            [self.terms[inner], self.terms[outer]] = terms;
        }
    }

    /// The products depth first, so that few temporaries wait at a time. Each takes the next position.
    fn steps(&self) -> Vec<[usize; 2]> {
        let (tensors, mut pending, mut reversed) = (self.tensors(), vec![self.indices.len() - 1], Vec::new());
        while let Some(node) = pending.pop() {
            if let Some(product) = node.checked_sub(tensors) {
                reversed.push(product);
                pending.extend(self.factors[product]);
            }
        }
        let mut positions = (0..self.indices.len()).collect_vec();
        let step = |(position, product): (usize, usize)| {
            positions[tensors + product] = position;
            self.factors[product].map(|node| positions[node])
        };
        (tensors..).zip(reversed.into_iter().rev()).map(step).collect()
    }
}
