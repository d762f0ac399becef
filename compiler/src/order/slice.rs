//! Makes an order fit a cap, by cutting indices and by changing the order to suit the cuts.
//!
//! Each cut shrinks the partial products that have its index, and makes those that lack it repeat. So the search takes
//! the cut that repeats least, anneals the order of one slice, and goes on until it fits. It then undoes a few cuts and
//! tries again, for as long as the work earns.

use super::memory::taken;
use super::tasks::{self, finer};
use super::tree::Tree;
use super::{Cut, Graph, Order, Pair, Room, Run};
use fastrand::Rng;
use itertools::Itertools;

/// The moves for each product that any search gets.
pub const FREE_MOVES: f64 = 12_000.0;
/// The sweeps after each cut, and the effort of the rest of a cut in sweeps.
pub const SWEEPS: usize = 60;
const BOOKKEEPING: usize = 8;
/// What a launch costs, and at least each element that it reads or writes, in terms summed.
const LAUNCH: f64 = 1024.0;
const ELEMENT: f64 = 1.0;
/// A product holds two or three large tensors, so each may take one part in so many of the room.
pub const SHARES: [f64; 2] = [2.05, 3.05];
/// Products that no cut changes are computed before the slices, within one part in so many of the room.
const HOISTED: f64 = 8.0;
/// A partial product within one part in so many of the room may be stored whole, between two runs with their own cuts.
const BETWEEN_RUNS: [f64; 2] = [4.0, 16.0];
/// Searching for such runs gets this share of the effort, and none if one run repeats under so many times the work.
const EFFORT_OF_SEVERAL: f64 = 0.15;
const GOOD_ENOUGH: f64 = 1.005;
/// Slices are given up once they take so many times the terms of the whole, and more than about a minute.
const HOPELESS: [f64; 2] = [1e4, 1e12];

/// What a search is for.
#[derive(Clone, Copy)]
pub struct Goal {
    pub room: Room,
    /// Whether the order is the user's, and only cuts are to be chosen.
    pub is_fixed: bool,
    /// Its share of the effort that the work earns.
    pub effort: f64,
}

/// An order with one run, while it is searched for.
#[derive(Clone)]
struct Slicing<'a> {
    graph: &'a Graph,
    goal: Goal,
    /// The order of one slice.
    tree: Tree,
    /// The values of each index in a slice.
    steps: Vec<i64>,
}

impl Graph {
    /// `steps` if they fit `room`, and else a cheap order in slices that does. `None` if there is none of any use.
    ///
    /// If the order `is_fixed`, each product keeps its factors.
    pub fn within(&self, steps: &[Pair], room: Room, is_fixed: bool) -> Option<Order> {
        self.fitted(steps, room, is_fixed, 1.0)
    }

    /// As [`Graph::within`], with a share of the `effort`.
    pub(super) fn fitted(&self, steps: &[Pair], room: Room, is_fixed: bool, effort: f64) -> Option<Order> {
        let (whole, goal) = (Order::whole(steps.to_vec()), Goal { room, is_fixed, effort });
        if whole.fits(self, room) {
            return Some(whole);
        }
        let (tree, one) = (Tree::new(self, steps), self.in_one_run(steps, goal));
        let may_gain = one.as_ref().is_none_or(|one| self.cost(one) > GOOD_ENOUGH * tree.cost());
        let goal = Goal { effort: effort * EFFORT_OF_SEVERAL, ..goal };
        let several = BETWEEN_RUNS.iter().filter(|_| may_gain).filter_map(|share| self.in_runs(&tree, goal, *share));
        let found = one.into_iter().chain(several);
        found.map(|order| (self.cost(&order), order)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, order)| order)
    }

    fn cost(&self, order: &Order) -> f64 {
        let launches = order.runs.iter().map(|run| Cut::slices(&run.cuts) * run.steps.len() as f64);
        let [terms, elements] = [order.terms(self), order.elements(self)].map(|steps| steps.iter().sum::<f64>());
        terms + f64::from(self.traffic) * elements + LAUNCH * launches.sum::<f64>()
    }

    pub(super) fn in_one_run(&self, steps: &[Pair], goal: Goal) -> Option<Order> {
        let mut start = Slicing { graph: self, goal, tree: Tree::new(self, steps), steps: self.extents.clone() };
        let most = (HOPELESS[0] * start.tree.cost()).max(HOPELESS[1]);
        let (mut random, mut moves) = (Rng::with_seed(0), 0.0);
        start.descend(most, &mut moves, &mut random)?;
        let (mut least, mut best) = (self.cost(&start.order()), start);
        while moves < goal.effort * best.tree.earned_moves(FREE_MOVES, least) && best.steps != self.extents {
            let mut other = best.clone();
            for _ in 0..random.usize(1..6) {
                let cut = random.choice(other.cuts());
                cut.into_iter().for_each(|cut| other.set(cut.index, cut.extent));
            }
            if other.descend(most, &mut moves, &mut random).is_some() && self.cost(&other.order()) <= least {
                (least, best) = (self.cost(&other.order()), other);
            }
        }
        Some(best.order())
    }

    /// Slices each stretch of large products by itself. A product is large if it passes one part in `share` of the room.
    fn in_runs(&self, tree: &Tree, goal: Goal, share: f64) -> Option<Order> {
        let (tensors, last, factors) = (tree.tensors(), tree.factors.len() - 1, tree.thrifty_factors());
        let bytes = |product: usize| if product == last { 0.0 } else { taken(tree.sizes[product], goal.room.element) };
        let is_large = |product: usize| bytes(product) * share > goal.room.bytes as f64;
        let (mut order, mut positions, mut held) = (Order::default(), (0..=tree.root()).collect_vec(), 0.0);
        for end in tree.below(tree.root(), |product| Some(factors[product])).into_iter().filter(|&it| !is_large(it)) {
            let stretch = tree.below(tensors + end, |it| (it == end || is_large(it)).then_some(factors[it]));
            let is_leaf = |node: &usize| node.checked_sub(tensors).is_none_or(|product| !is_large(product));
            let leaves = stretch.iter().flat_map(|&product| tree.factors[product]).filter(is_leaf).collect_vec();
            held += bytes(end);
            let room = Room { bytes: goal.room.bytes.checked_sub(held as u64)?, ..goal.room };
            let nodes = leaves.iter().copied().chain(stretch.iter().map(|product| tensors + product));
            let own: std::collections::HashMap<_, _> = nodes.zip(0..).collect();
            let mut inner = Order::whole(stretch.iter().map(|&it| tree.factors[it].map(|node| own[&node])).collect());
            if stretch.len() > 1 {
                let indices = leaves.iter().map(|&leaf| tree.indices[leaf].clone());
                let kept = tree.indices[tensors + end].clone();
                let graph = Graph { traffic: self.traffic, ..Graph::new(indices, kept, &self.extents) };
                if !inner.fits(&graph, room) {
                    inner = graph.in_one_run(&inner.steps, Goal { room, ..goal })?;
                }
            }
            let first = order.steps.len();
            let position = |node: usize| match leaves.get(node) {
                Some(&leaf) => positions[leaf],
                None => tensors + first + node - leaves.len(),
            };
            order.steps.extend(inner.steps.iter().map(|pair| pair.map(position)));
            let moved = |run: Run| Run { steps: first + run.steps.start..first + run.steps.end, ..run };
            order.runs.extend(inner.runs.into_iter().map(moved));
            positions[tensors + end] = tensors + order.steps.len() - 1;
            held -= leaves.iter().filter_map(|leaf| leaf.checked_sub(tensors)).map(bytes).sum::<f64>();
        }
        order.fits(self, goal.room).then_some(order)
    }
}

impl Slicing<'_> {
    fn cuts(&self) -> Vec<Cut> {
        Cut::all(&self.graph.extents, &self.steps)
    }

    fn set(&mut self, index: usize, step: i64) {
        self.steps[index] = step;
        self.tree.resize(&self.steps);
    }

    fn fits(&self) -> bool {
        self.tree.largest() <= self.goal.room.elements() && self.order().fits(self.graph, self.goal.room)
    }

    /// Cuts until it fits, and then undoes the cuts that later ones have made needless. `None` past the `most` terms.
    fn descend(&mut self, most: f64, moves: &mut f64, random: &mut Rng) -> Option<()> {
        let limit = self.goal.room.elements() / SHARES[random.usize(..SHARES.len())];
        let sweeps = if self.goal.is_fixed { 0 } else { SWEEPS };
        loop {
            *moves += self.tree.moves_in(sweeps + BOOKKEEPING);
            self.tree.anneal(sweeps, limit, random);
            if self.fits() {
                break;
            }
            let (index, step) = self.next_cut(limit, random)?;
            self.set(index, step);
            (Cut::slices(&self.cuts()) * (self.tree.cost() + LAUNCH) <= most).then_some(())?;
        }
        for Cut { index, extent, step } in self.cuts() {
            *moves += self.tree.moves_in(BOOKKEEPING / 2);
            let coarser =
                std::iter::successors(Some(extent), |&it| finer(extent, it, true)).take_while(|&it| it > step);
            let mut fitting = step;
            for wider in coarser.collect_vec().into_iter().rev().filter(|it| extent % it == 0 || extent % step != 0) {
                self.set(index, wider);
                if !self.fits() {
                    break;
                }
                fitting = wider;
            }
            self.set(index, fitting);
        }
        Some(())
    }

    /// The index and the step that shrink the partial products over `limit` most, for the work that they repeat.
    fn next_cut(&self, limit: f64, random: &mut Rng) -> Option<(usize, i64)> {
        let (tree, extents) = (&self.tree, &self.graph.extents);
        let limit = limit.min(tree.largest() / 2.0);
        let (mut gains, mut spared, mut total) = (vec![0.0; extents.len()], vec![0.0; extents.len()], 0.0);
        // The result takes no room, but a total of its slices does.
        let has_total = self.cuts().iter().any(|cut| !self.graph.kept.contains(&cut.index));
        for (product, &size) in tree.sizes.iter().enumerate() {
            let own = &tree.indices[tree.tensors() + product];
            let size = if product + 1 < tree.sizes.len() || has_total { size } else { 1.0 };
            own.iter().for_each(|&index| gains[index] += libm::log2(size / limit).max(0.0));
            tree.looped(product).for_each(|index| spared[index] += tree.terms[product]);
            total += LAUNCH + tree.terms[product];
        }
        for own in &tree.indices {
            let moving = ELEMENT.max(tree.traffic) * tree.volume(own.iter().copied());
            own.iter().for_each(|&index| spared[index] += moving);
            total += moving;
        }
        let may_be_ragged = tasks::may_be_ragged(&self.cuts());
        let candidate = |index: usize| {
            let step = finer(extents[index], self.steps[index], may_be_ragged)?;
            let times = self.steps[index] as f64 / step as f64;
            let loss = libm::log(1.0 + (times - 1.0) * (1.0 - spared[index] / total)) / libm::log(times);
            Some((loss / gains[index] * (1.0 + random.f64()), index, step))
        };
        let candidates = (0..extents.len()).filter(|&index| gains[index] > 0.0).filter_map(candidate);
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index, step)| (index, step))
    }

    fn order(&self) -> Order {
        let (tree, cuts) = (&self.tree, self.cuts());
        if cuts.is_empty() {
            return Order::whole(tree.steps());
        }
        let (tensors, factors) = (tree.tensors(), tree.thrifty_factors());
        let is_cut = |own: &Vec<usize>| own.iter().any(|&index| self.steps[index] < self.graph.extents[index]);
        let (mut varies, mut costs) = (tree.indices.iter().map(is_cut).collect_vec(), vec![0.0; tree.indices.len()]);
        let mut constants = Vec::new();
        for product in tree.below(tree.root(), |product| Some(factors[product])) {
            let [a, b] = factors[product];
            varies[tensors + product] = varies[a] || varies[b];
            costs[tensors + product] = costs[a] + costs[b] + tree.terms[product] + LAUNCH;
            constants.extend([a, b].into_iter().filter(|&it| it >= tensors && !varies[it] && (varies[a] || varies[b])));
        }
        let bytes = |node: usize| taken(tree.sizes[node - tensors], self.goal.room.element);
        constants.sort_by(|&a, &b| (costs[b] / bytes(b)).total_cmp(&(costs[a] / bytes(a))));
        let (mut products, mut is_done, mut left) = (Vec::new(), vec![false; tensors], self.goal.room.bytes as f64);
        for node in constants {
            if bytes(node) * HOISTED <= left {
                left -= bytes(node) * HOISTED;
                products.extend(tree.below(node, |product| Some(factors[product])));
                is_done[node - tensors] = true;
            }
        }
        let run = Run { steps: products.len()..tree.factors.len(), cuts };
        products.extend(tree.below(tree.root(), |product| (!is_done[product]).then_some(factors[product])));
        Order { steps: tree.in_sequence(&products), runs: vec![run] }
    }
}
