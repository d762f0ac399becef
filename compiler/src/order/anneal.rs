//! Improves an order of products by simulated annealing.
//!
//! A move turns `(a * b) * c` into `(a * c) * b`, which changes the cost of two products only.

use super::tree::{Tree, union};
use fastrand::Rng;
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
/// Where it starts under a limit. A cut can call for another order altogether.
const COLDNESS_AFTER_A_CUT: f64 = 0.8;
/// A partial product that is `r` times its limit counts as `r` to this power times dearer, for the slices that it will need.
const OVERSIZE: f64 = 0.5;

/// An order that costs at most as much as `tree`.
pub fn improve(mut tree: Tree) -> Tree {
    let (mut random, mut moves, mut sweeps) = (Rng::with_seed(0), 0.0, FIRST_SWEEPS);
    loop {
        moves += tree.moves_in(sweeps);
        if moves > tree.earned_moves(FREE_MOVES, tree.cost()) {
            return tree;
        }
        tree.anneal(sweeps, f64::INFINITY, &mut random);
        sweeps *= 2;
    }
}

impl Tree {
    /// The effort that a search may spend, with so many `free` moves for each product, on an order of so many `terms`.
    pub fn earned_moves(&self, free: f64, terms: f64) -> f64 {
        (free * self.factors.len() as f64 + terms / TERMS_FOR_A_MOVE).min(MOST_MOVES)
    }

    /// The effort of `sweeps`.
    pub fn moves_in(&self, sweeps: usize) -> f64 {
        let held: usize = self.indices[self.tensors()..].iter().map(Vec::len).sum();
        sweeps as f64 * (self.factors.len() as f64 + held as f64 / INDICES_IN_A_MOVE)
    }

    /// How many times dearer it counts for the slices that it will need, to keep within `limit` elements.
    pub fn oversize(&self, limit: f64) -> f64 {
        libm::pow((self.largest() / limit).max(1.0), OVERSIZE)
    }

    /// One round, which leaves the best order that it has met. Partial products should keep within `limit` elements.
    pub fn anneal(&mut self, sweeps: usize, limit: f64, random: &mut Rng) {
        let score = |tree: &Tree| tree.cost() * tree.oversize(limit);
        let (mut tree, mut least, mut marks) = (self.clone(), score(self), vec![0; self.extents.len()]);
        let first = if limit.is_finite() { COLDNESS_AFTER_A_CUT } else { COLDNESS[0] };
        for sweep in 0..sweeps {
            let coldness = first * libm::pow(COLDNESS[1] / first, sweep as f64 / sweeps as f64);
            (0..tree.factors.len()).for_each(|product| tree.try_move(product, limit, coldness, &mut marks, random));
            if score(&tree) < least {
                least = score(&tree);
                self.take_order_of(&tree);
            }
        }
    }

    /// Draws a move whose outer product is `outer`, and perhaps takes it. `marks` has a 0 for each index.
    fn try_move(&mut self, outer: usize, limit: f64, coldness: f64, marks: &mut [u8], random: &mut Rng) {
        const IN_A: u8 = 1;
        const IN_B: u8 = 2;
        const IN_WHOLE: u8 = 4;
        let (tensors, [mut ab, mut c]) = (self.tensors(), self.factors[outer]);
        if ab < tensors || (c >= tensors && random.bool()) {
            (ab, c) = (c, ab);
        }
        let Some(inner) = ab.checked_sub(tensors) else { return };
        let first = usize::from(random.bool());
        let [a, b] = [first, 1 - first].map(|side| self.factors[inner][side]);
        let [of_a, of_b, of_c, of_whole] = [a, b, c, tensors + outer].map(|node| &self.indices[node]);
        let marked = [(of_a, IN_A), (of_b, IN_B), (of_whole, IN_WHOLE)];
        marked.iter().for_each(|(own, mark)| own.iter().for_each(|&index| marks[index] |= mark));
        let (mut terms, mut size, old) = ([1.0, self.volume(of_b.iter().copied())], 1.0, self.sizes[inner]);
        for (own, counted) in [(of_a, 0), (of_c, IN_A)] {
            for &index in own {
                // Selecting a factor is several times quicker than a branch that cannot be foreseen.
                let (mark, only) = (marks[index], |factor: f64, is_taken: bool| [1.0, factor][usize::from(is_taken)]);
                let extent = only(self.extents[index], mark & counted == 0);
                terms[0] *= extent;
                terms[1] *= only(extent, mark & (IN_B | IN_WHOLE) == IN_WHOLE);
                size *= only(extent, mark & (IN_B | IN_WHOLE) != 0);
            }
        }
        let cost = |terms: f64, size: f64| terms + self.traffic * (size + self.sizes[outer]);
        let mut ratio = cost(terms[0] + terms[1], size) / cost(self.terms[inner] + self.terms[outer], old);
        if size.max(old) > limit {
            ratio *= libm::pow(size.max(limit) / old.max(limit), OVERSIZE);
        }
        let is_taken = ratio <= 1.0 || random.f64() < libm::exp(-coldness * libm::log(ratio));
        let of_ac = is_taken.then(|| union(of_a, of_c).filter(|&it| marks[it] & (IN_B | IN_WHOLE) != 0).collect_vec());
        marked.iter().for_each(|(own, _)| own.iter().for_each(|&index| marks[index] = 0));
        if let Some(of_ac) = of_ac {
            (self.factors[inner], self.factors[outer], self.indices[ab]) = ([a, c], [ab, b], of_ac);
            [self.terms[inner], self.terms[outer], self.sizes[inner]] = [terms[0], terms[1], size];
        }
    }
}
