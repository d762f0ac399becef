//! The cuts that divide a network into tasks.

use super::slice::{FREE_MOVES, SHARES, SWEEPS};
use super::tasks::{self, Work};
use super::tree::Tree;
use super::{Cut, Graph, Order, Pair, Room};
use fastrand::Rng;

/// The share of the usual effort that each search gets. All workers wait for it.
const EFFORT: f64 = 0.3;

impl Graph {
    /// Cuts that divide the work of `steps` into tasks, and the order of one task if that can fit `room`.
    pub fn in_tasks(&self, steps: &[Pair], room: Room, is_fixed: bool) -> (Vec<Cut>, Option<Order>) {
        let mut start = Tree::new(self, steps);
        let sizes = self.whole.iter().map(|own| self.volume(own.iter().copied()));
        let (terms, whole) = (start.cost(), self.work(&start).total(&self.extents, &self.extents));
        let (wanted, sweeps) = (tasks::count(terms + sizes.sum::<f64>()), if is_fixed { 0 } else { SWEEPS });
        let (mut random, mut moves) = (Rng::with_seed(0), 0.0);
        let (mut least, mut best) = (f64::INFINITY, (start.steps(), self.extents.clone()));
        // An order that has been annealed for some cuts shows which would have been better.
        while least.is_infinite()
            || (!is_fixed && wanted >= 2.0 && moves < EFFORT * start.earned_moves(FREE_MOVES, terms))
        {
            let (mut tree, mut sides) = (start.clone(), self.extents.clone());
            let total = loop {
                tree.resize(&sides);
                tree.anneal(sweeps, room.elements() / SHARES[0], &mut random);
                moves += tree.moves_in(2 * SWEEPS).max(1.0) + FREE_MOVES / tree.tensors() as f64;
                let work = self.work(&tree);
                let cost = |sides: &[i64]| work.total(&self.extents, sides);
                if !tasks::cut(&self.extents, &mut sides, work.candidates(&self.extents), wanted, whole, cost) {
                    break cost(&sides);
                }
            };
            let score = (total / Cut::slices(&Cut::all(&self.extents, &sides)).min(wanted)).min(f64::MAX);
            if score < least {
                (least, best, start) = (score, (tree.steps(), sides), tree);
            }
        }
        (Cut::all(&self.extents, &best.1), self.with(&best.1).fitted(&best.0, room, is_fixed, EFFORT))
    }

    fn work(&self, tree: &Tree) -> Work {
        let mut work = Work::default();
        work.loops.extend((0..tree.factors.len()).map(|product| (tree.looped(product).collect(), 1.0)));
        self.whole.iter().chain(&tree.indices[tree.tensors()..]).for_each(|own| work.moves(own.clone()));
        work.sends(self.kept.clone());
        work
    }
}
