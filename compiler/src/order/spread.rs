//! The cuts that divide a network into tasks.

use super::slice::{FREE_MOVES, Goal, SHARES, SWEEPS};
use super::tasks::{self, Work};
use super::tree::Tree;
use super::{Cut, Graph, Order, Pair, Room};
use fastrand::Rng;

/// The share of the usual effort that each search gets. All workers wait for it.
const EFFORT: f64 = 0.3;
/// For n tasks, the first cuts are those that would shrink the memory n to this power times.
const SHRINKING: f64 = 0.75;
/// Each element of a product is written and then read. Cuts make products thin, so that this is much of a task's time.
const TRAFFIC: u8 = 2 * tasks::MOVING;

impl Graph {
    /// Cuts that divide the work of `steps` into tasks, and the order of one task if that can fit `room`.
    pub fn in_tasks(&self, steps: &[Pair], room: Room, is_fixed: bool) -> (Vec<Cut>, Option<Order>) {
        let graph = Graph { traffic: TRAFFIC, ..self.clone() };
        let (mut start, limit) = (Tree::new(&graph, steps), room.elements() / SHARES[0]);
        let sizes = self.whole.iter().map(|own| self.volume(own.iter().copied()));
        let (terms, sweeps) = (start.terms.iter().sum::<f64>(), if is_fixed { 0 } else { SWEEPS });
        let (wanted, most) = (tasks::count(terms + sizes.sum::<f64>()), EFFORT * start.earned_moves(FREE_MOVES, terms));
        let (mut random, mut moves) = (Rng::with_seed(0), 0.0);
        let (mut least, mut best) = (f64::INFINITY, (start.steps(), self.extents.clone()));
        let mut first = graph.first_cuts(steps, Goal { room, is_fixed, effort: EFFORT }, wanted);
        // An order that has been annealed for some cuts shows which would have been better.
        for round in 0.. {
            if round >= 2 && (is_fixed || wanted < 2.0 || moves >= most) {
                break;
            }
            let (mut tree, mut sides) = first.take().unwrap_or_else(|| (start.clone(), self.extents.clone()));
            loop {
                tree.resize(&sides);
                tree.anneal(sweeps, limit, &mut random);
                moves += tree.moves_in(2 * SWEEPS) + FREE_MOVES / tree.tensors() as f64;
                let work = self.work(&tree);
                let cost = |sides: &[i64]| work.total(&self.extents, sides);
                let score = tasks::score(&self.extents, &sides, wanted, cost(&sides) * tree.oversize(limit));
                if score < least {
                    (least, best, start) = (score, (tree.steps(), sides.clone()), tree.clone());
                }
                if !tasks::cut(&self.extents, &mut sides, &work.candidates(&self.extents), wanted, cost) {
                    break;
                }
            }
        }
        (Cut::all(&self.extents, &best.1), graph.with(&best.1).fitted(&best.0, room, is_fixed, EFFORT))
    }

    /// An order and the sides of a task to start from. The cuts that spare memory find the indices that all large products share.
    fn first_cuts(&self, steps: &[Pair], goal: Goal, wanted: f64) -> Option<(Tree, Vec<i64>)> {
        let bytes = Order::whole(steps.to_vec()).bytes(self, goal.room.element) as f64 / libm::pow(wanted, SHRINKING);
        let room = Room { bytes: goal.room.bytes.min(bytes as u64), ..goal.room };
        let order = (wanted >= 2.0 && steps.len() > 1).then(|| self.in_one_run(steps, Goal { room, ..goal }))??;
        let (mut sides, mut tasks) = (self.extents.clone(), 1.0);
        for cut in order.runs.iter().flat_map(|run| &run.cuts) {
            if tasks < wanted && tasks * cut.count() as f64 <= tasks::MOST_OVER_WANTED * wanted {
                (sides[cut.index], tasks) = (cut.step, tasks * cut.count() as f64);
            }
        }
        Some((Tree::new(self, &order.steps), sides))
    }

    fn work(&self, tree: &Tree) -> Work {
        let mut work = Work::default();
        work.loops.extend((0..tree.factors.len()).map(|product| (tree.looped(product).collect(), 1.0)));
        self.whole.iter().for_each(|own| work.moves(own.clone()));
        work.loops.extend(tree.indices[tree.tensors()..].iter().map(|own| (own.clone(), tree.traffic)));
        work.sends(self.kept.clone());
        work
    }
}
