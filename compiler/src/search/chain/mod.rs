//! Chooses the schedule of a chain: from each of a few seeds, it steps to a neighbour while the estimate falls.

mod cost;
mod seeds;

use crate::expression::IndexId;
use crate::plan::PlanError;
use crate::plan::chain::graph::Graph;
use crate::plan::chain::{Chain, ChainPlan};
use crate::schedule::{Instruction, Named, Schedule, SplitK};
use crate::target::Family;
use crate::tile::TileStmt;
use itertools::{Itertools, iproduct};
use std::collections::HashMap;

/// The most points that one climb plans, on matrix instructions and on scalar ones, which are quicker to plan.
const MATRIX_EFFORT: usize = 24;
const SCALAR_EFFORT: usize = 160;
/// The factor by which a family's best seed may miss the best plan, and still be climbed from.
const SLACK: f64 = 3.0;
/// The factor by which each step must promise to be faster.
const LEAST_GAIN: f64 = 1.015;
/// How much better the estimate of a kernel that may spill must be.
const SPILL_HANDICAP: f64 = 1.6;
/// The most parts of a split loop that the search tries.
const MOST_WAYS: u32 = 2048;
/// The bytes that those parts may always take.
const SMALL_PARTS: f64 = 32e6;

/// The choices that the search makes itself. The planner makes the rest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Point {
    family: Family,
    tile: Vec<u32>,
    /// The threads along each index, or the warps or warpgroups.
    counts: Vec<u32>,
    /// The index that `waves` names even if it has only one.
    lead: Option<IndexId>,
    producers: Option<u32>,
    stages: Option<u32>,
}

/// A plan and its estimated seconds.
pub type Estimated = (ChainPlan, f64);

/// A chain whose schedule is being searched for.
pub struct ChainSearch<'a> {
    chain: Chain,
    /// The items that every candidate obeys.
    given: &'a Schedule,
    /// Whether it may split a loop of its own accord.
    may_split: bool,
    tried: HashMap<Point, f64>,
    found: Vec<Estimated>,
    refusal: Option<PlanError>,
}

fn preference((plan, seconds): &Estimated) -> f64 {
    seconds * if plan.may_spill() { SPILL_HANDICAP } else { 1.0 }
}

/// Whether the parts that `split` stores take little memory, beside the tensors of the `whole` kernel or in themselves.
fn has_small_parts(split: &ChainPlan, whole: &ChainPlan) -> bool {
    let setting = &whole.graph().setting;
    let tensors = whole.graph().accesses().into_iter().map(|access| &access.tensor).unique_by(|tensor| tensor.storage);
    let parts: f64 = split.parts().map(|tensor| setting.bytes(tensor)).sum();
    parts <= SMALL_PARTS.max(tensors.map(|tensor| setting.bytes(tensor)).sum::<f64>() / 4.0)
}

impl<'a> ChainSearch<'a> {
    /// A search for `graph`, whose temporaries follow the first `first_temporary` of the workspace.
    pub fn new(graph: Graph, given: &'a Schedule, first_temporary: usize, may_split: bool) -> ChainSearch<'a> {
        let chain = Chain::new(graph, first_temporary);
        ChainSearch { chain, given, may_split, tried: HashMap::new(), found: Vec::new(), refusal: None }
    }

    /// The plan with the best estimate.
    pub fn choose(self) -> Result<Estimated, PlanError> {
        Ok(self.candidates()?.swap_remove(0))
    }

    /// Every plan that the search meets, the best first.
    pub fn candidates(mut self) -> Result<Vec<Estimated>, PlanError> {
        let (given, graph) = (self.given, &self.chain.graph);
        let is_printed = given.tile.len() >= graph.indices.len()
            && [given.stages, given.producers, given.persistent].iter().all(Option::is_some)
            && given.instruction.is_some()
            && given.store.is_some();
        if is_printed {
            return Ok(vec![self.estimate(given)?]);
        }
        let atoms = graph.live().into_iter().flat_map(|id| graph.atoms(graph.node(id)));
        let atoms =
            atoms.sorted_by_key(|atom| (std::cmp::Reverse(atom.rate), atom.shape)).unique_by(|atom| atom.family);
        let matrix = atoms.filter(|_| given.threads.is_empty()).map(|atom| (atom.family, seeds::matrix(graph, atom)));
        let scalar = given.waves.is_empty().then(|| (Family::Fma, seeds::scalar(graph)));
        let mut families = matrix.chain(scalar).collect_vec();
        families.retain(|(family, _)| given.instruction.is_none_or(|instruction| instruction.family == *family));
        let mut best = f64::INFINITY;
        for (family, seeds) in families {
            if self.least_seconds(family) > best {
                continue;
            }
            let seeds = seeds.into_iter().map(|seed| (self.visit(&seed), seed)).sorted_by(|a, b| a.0.total_cmp(&b.0));
            for (seconds, seed) in seeds.take(if family == Family::Fma { 2 } else { 1 }) {
                if seconds.is_finite() && seconds < best * SLACK {
                    best = best.min(self.climb(seed));
                }
            }
        }
        if self.found.is_empty()
            && given.waves.is_empty()
            && given.instruction.is_none_or(|it| it.family == Family::Fma)
        {
            self.climb(seeds::cube(&self.chain.graph));
        }
        if self.found.is_empty() {
            return match self.refusal.take() {
                Some(refusal) => Err(refusal),
                None => Ok(vec![self.estimate(given)?]),
            };
        }
        Ok(self.ranked())
    }

    /// The plans that are one step from `plan`, the best first.
    pub fn neighbours(mut self, plan: &ChainPlan) -> Vec<Estimated> {
        let (schedule, graph) = (&plan.schedule, &self.chain.graph);
        let numbers = |named: &Named<u32>| {
            graph.per_index("", named).unwrap_or_default().into_iter().map(|it| it.unwrap_or(1)).collect()
        };
        let family = schedule.instruction.map_or(Family::Fma, |instruction| instruction.family);
        let point = Point {
            family,
            tile: numbers(&schedule.tile),
            counts: numbers(if family == Family::Fma { &schedule.threads } else { &schedule.waves }),
            lead: schedule.waves.first().and_then(|(name, _)| graph.index("", name).ok()),
            producers: schedule.producers,
            stages: None,
        };
        self.moves(&point).iter().for_each(|near| _ = self.visit(near));
        let Schedule { stages, persistent, split_k, .. } = *schedule;
        let ways = split_k.map_or(1, |split| split.ways);
        let split = |ways: u32| Schedule {
            split_k: (ways > 1).then_some(SplitK { ways, ..split_k.unwrap_or_default() }),
            store: None,
            ..schedule.clone()
        };
        let others = [
            Schedule { stages: stages.map(|stages| stages + 1), ..schedule.clone() },
            Schedule { stages: stages.map(|stages| stages - 1), ..schedule.clone() },
            Schedule { persistent: persistent.map(|count| (count == 0).into()), ..schedule.clone() },
            split(ways * 2),
            split(ways / 2),
        ];
        let others =
            others.iter().filter(|other| other.obeys(self.given)).filter_map(|other| self.estimate(other).ok());
        self.found.extend(others.collect_vec());
        self.found.retain(|(other, _)| other.schedule != *schedule);
        self.ranked()
    }

    fn ranked(self) -> Vec<Estimated> {
        let found = self.found.into_iter().sorted_by(|a, b| preference(a).total_cmp(&preference(b)));
        found.unique_by(|(plan, _)| plan.schedule.clone()).collect()
    }

    fn estimate(&self, schedule: &Schedule) -> Result<Estimated, PlanError> {
        let plan = self.chain.plan(schedule)?;
        let seconds = cost::seconds(&plan);
        Ok((plan, seconds))
    }

    /// The time that the terms alone would take on `family`.
    fn least_seconds(&self, family: Family) -> f64 {
        let graph = &self.chain.graph;
        let speeds = graph.setting.target.speeds;
        let cycles = graph.live().into_iter().map(|id| graph.node(id)).map(|node| {
            let scalar = if node.term.element().real().bytes() == 8 { speeds.f64_rate } else { speeds.f32_rate };
            let rates = graph.atoms(node).into_iter().filter(|atom| atom.family == family).map(|atom| atom.rate);
            let terms: f64 = (node.indices | node.over).iter().map(|index| graph.extent(index) as f64).product();
            terms / f64::from(rates.max().unwrap_or(scalar))
        });
        cycles.sum::<f64>() / f64::from(graph.setting.units) / speeds.clock
    }

    /// The schedule of `point`, with the given items in place of its own.
    fn schedule(&self, point: &Point) -> Schedule {
        let (graph, given) = (&self.chain.graph, self.given);
        let named = |numbers: &[u32], given: &Named<u32>, is_kept: &dyn Fn(IndexId) -> bool| {
            let own = (0..numbers.len())
                .filter(|&index| is_kept(index) && given.iter().all(|(name, _)| name != graph.name(index)));
            given.iter().cloned().chain(own.map(|index| (graph.name(index).to_owned(), numbers[index]))).collect_vec()
        };
        let counts = |given: &Named<u32>| {
            named(&point.counts, given, &|index| {
                given.is_empty() && (point.counts[index] > 1 || point.lead == Some(index))
            })
        };
        let is_scalar = point.family == Family::Fma;
        Schedule {
            tile: named(&point.tile, &given.tile, &|_| true),
            threads: if is_scalar { counts(&given.threads) } else { Vec::new() },
            waves: if is_scalar { Vec::new() } else { counts(&given.waves) },
            instruction: given.instruction.or(Some(Instruction { family: point.family, shape: None })),
            producers: given.producers.or(point.producers),
            stages: given.stages.or(point.stages),
            ..given.clone()
        }
    }

    /// Plans `point`, whole and split, and returns how well it does.
    fn visit(&mut self, point: &Point) -> f64 {
        if let Some(known) = self.tried.get(point) {
            return *known;
        }
        let (schedule, first) = (self.schedule(point), self.found.len());
        match self.estimate(&schedule) {
            Ok(whole) => {
                let splits = self
                    .splits(&whole.0)
                    .into_iter()
                    .map(|split| Schedule { split_k: Some(split), ..schedule.clone() });
                let splits = splits.map_while(|schedule| self.estimate(&schedule).ok());
                let splits = splits.filter(|(split, _)| has_small_parts(split, &whole.0)).collect_vec();
                self.found.extend([whole].into_iter().chain(splits));
            }
            Err(refusal) => _ = self.refusal.get_or_insert(refusal),
        }
        let best = self.found[first..].iter().map(preference).fold(f64::INFINITY, f64::min);
        self.tried.insert(point.clone(), best);
        best
    }

    /// The ways to split the outer loop of `plan` that would fill the units better.
    fn splits(&self, plan: &ChainPlan) -> Vec<SplitK> {
        let (form, setting) = (&plan.form, &self.chain.graph.setting);
        let outer = form.outer_loops().next();
        let Some(outer) = outer.filter(|_| self.may_split && self.given.split_k.is_none()) else { return Vec::new() };
        let steps = crate::plan::chain::order::typical_steps(setting, form, outer)[0];
        let (items, units) =
            (setting.typical(&form.order.items(&form.indices)).max(1) as f64, f64::from(setting.units));
        let resident = units * f64::from(form.threads.blocks_per_unit);
        // Starting and ending a part costs about as much as a step or two.
        let (late, rounds) = if setting.ragged.has_uneven_tiles() { (3.0, 32.0) } else { (0.0, 8.0) };
        let time =
            |ways: u32| ((items * f64::from(ways) / resident).ceil() + late) * ((steps / f64::from(ways)).ceil() + 1.5);
        let most = MOST_WAYS.min(steps as u32).min((rounds * resident / items) as u32);
        let best = |from: u32| {
            (from..=most).min_by(|&a, &b| time(a).total_cmp(&time(b))).filter(|&ways| time(ways) < 0.97 * time(1))
        };
        // More parts side by side leave fewer tiles in the cache at once.
        let has_inner_loop = outer.body.iter().any(|stmt| matches!(stmt, TileStmt::Loop(_)));
        let ways = [best(2), best(6).filter(|_| has_inner_loop)].into_iter().flatten().dedup();
        ways.map(|ways| SplitK { ways, adjacent: has_inner_loop, ..SplitK::default() }).collect()
    }

    /// Steps from `point` while that gains, and returns how well the last does.
    fn climb(&mut self, mut point: Point) -> f64 {
        let limit = self.tried.len() + if point.family == Family::Fma { SCALAR_EFFORT } else { MATRIX_EFFORT };
        loop {
            let (here, mut best) = (self.visit(&point), None);
            for near in self.moves(&point) {
                let seconds = if self.tried.len() < limit { self.visit(&near) } else { f64::INFINITY };
                if seconds < best.as_ref().map_or(here / LEAST_GAIN, |(seconds, _)| *seconds) {
                    best = Some((seconds, near));
                }
            }
            let Some((_, next)) = best else { return here };
            point = next;
        }
    }

    /// The points that are one step from `point`.
    fn moves(&self, point: &Point) -> Vec<Point> {
        let (graph, is_scalar) = (&self.chain.graph, point.family == Family::Fma);
        let used = graph.parallel() | graph.reduced();
        let open =
            used.iter().filter(|&index| graph.extent(index) > 1 && (is_scalar || point.tile[index] > 1)).collect_vec();
        let change = |changes: &[(IndexId, u32, u32)]| {
            let mut near = point.clone();
            changes.iter().for_each(|&(index, tile, count)| (near.tile[index], near.counts[index]) = (tile, count));
            let is_sound = |&(index, tile, count): &(IndexId, u32, u32)| {
                let is_needed = tile <= point.tile[index] || u64::from(point.tile[index]) < graph.extent(index);
                tile > 0 && count > 0 && is_needed && (!is_scalar || tile.is_multiple_of(count))
            };
            changes.iter().all(is_sound).then_some(near)
        };
        let at = |index: IndexId| (point.tile[index], point.counts[index]);
        let mut near = Vec::new();
        if !is_scalar {
            let has_roles = graph.setting.target.features.roles && point.family != Family::Wgmma;
            near.extend(
                has_roles
                    .then(|| Point { producers: Some(128 - point.producers.unwrap_or(0).min(128)), ..point.clone() }),
            );
        }
        if point.family != Family::Wgmma && point.producers.is_none_or(|count| count == 0) {
            near.extend([1, 3].map(|stages| Point { stages: Some(stages), ..point.clone() }));
        }
        for &index in &open {
            let (tile, count) = at(index);
            let mut own = vec![(tile * 2, count), (tile / 2, count)];
            if is_scalar {
                let whole = graph
                    .extent(index)
                    .min(1 << 17)
                    .next_multiple_of(u64::from(count) * if tile > 8 * count { 8 } else { 1 });
                own.extend([
                    (tile * 2, count * 2),
                    (tile / 2, count / 2),
                    (tile, count * 2),
                    (tile, count / 2),
                    (whole as u32, count),
                ]);
            } else if count > 1 {
                own.extend([(tile * 2, count * 2), (tile / 2, count / 2)]);
            } else if tile.is_multiple_of(64) {
                own.extend([(tile + 64, 1), (tile + 32, 1), (tile - 32, 1)]);
            }
            near.extend(own.into_iter().filter_map(|(tile, count)| change(&[(index, tile, count)])));
        }
        for (&from, &to) in
            iproduct!(&open, &open).filter(|(from, to)| is_scalar && from != to && point.counts[**from] > 1)
        {
            let ((tile, count), (other, more)) = (at(from), at(to));
            let grown = if other.is_multiple_of(more * 2) { other } else { other * 2 };
            let shrunk = if u64::from(tile) >= graph.extent(from) { tile } else { tile / 2 };
            near.extend(change(&[(from, shrunk, count / 2), (to, grown, more * 2)]));
        }
        near
    }
}
