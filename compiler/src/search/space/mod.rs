//! The schedules worth trying for a contraction, given some items: listed, planned and ranked.
//!
//! Tiles are many, so a rough estimate picks the promising ones first. Only those are planned, with each pipeline.

mod bases;
mod boxes;
mod neighbours;
mod pipelines;
mod sketches;
mod variety;

use super::cost::{Correction, Cost};
use crate::contraction::Contraction;
use crate::layout::DIMS;
use crate::layout::Dim::{M, N};
use crate::plan::PlanError;
use crate::plan::gpu::Plan;
use crate::plan::product::Product;
use crate::schedule::{Schedule, Transport};
use crate::setting::Setting;
use itertools::Itertools;
use neighbours::neighbours;
use std::collections::HashSet;
use variety::varied;

/// How hard a search looks.
#[derive(Clone, Copy, PartialEq)]
struct Breadth {
    /// How many tiles of each kind are planned, and by what factor their rough estimate may miss the best plan's.
    tiles: usize,
    slack: f64,
    /// How many kinds get so many. The less promising ones get one tile each.
    kinds: usize,
    /// From how many kinds of kernel it climbs, each time from the best plan of that kind.
    starts: usize,
    /// How many neighbours with other tiles have their own neighbours looked at too.
    detours: usize,
    /// The factor by which each step of a climb must promise to be faster. A smaller gain is as likely the model's error.
    gain: f64,
}

const CHOOSING: Breadth = Breadth { tiles: 12, slack: 1.15, kinds: usize::MAX, starts: 1, detours: 0, gain: 1.025 };
const TUNING: Breadth = Breadth { tiles: 40, slack: 1.6, ..CHOOSING };
/// Several sums share the registers and the ring, so fewer tiles fit, and a better one often needs other waves too.
const FUSING: Breadth = Breadth { tiles: 16, kinds: 5, starts: 2, detours: 3, ..CHOOSING };
/// For such a kernel while it is only being weighed.
const WEIGHING: Breadth = Breadth { tiles: 8, kinds: 4, ..CHOOSING };
/// A kernel that decodes has few tiles to choose from, and the rough estimate tells them apart badly.
const DECODING: Breadth = Breadth { tiles: 16, slack: 1.6, starts: 3, detours: 2, gain: 1.003, ..CHOOSING };
/// The `gain` where the estimates are corrected.
const CORRECTED_GAIN: f64 = 1.005;
/// The most steps of a climb, and the factor by which its start may miss the best plan.
const MOST_CLIMBS: usize = 4;
const START_SLACK: f64 = 1.4;
/// The candidates that are put in a varied order; no budget reaches the others.
const VARIED_CANDIDATES: usize = 300;
/// How much better the estimate of a kernel that may spill must be, since what a spill costs is hard to foresee.
const SPILL_HANDICAP: f64 = 1.2;

/// A contraction whose schedule is being searched for.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    /// What it is scheduled for.
    pub setting: &'a Setting,
    /// The contraction.
    pub contraction: &'a Contraction,
    /// The items that every candidate obeys.
    pub given: &'a Schedule,
    /// The position in the workspace of the first temporary that it may add.
    pub first_temporary: usize,
    /// Whether it may add launches of its own accord.
    pub may_add_launches: bool,
    /// Whether a kernel of several reductions gets only a quick look.
    pub is_quick: bool,
}

/// A legal candidate.
pub struct Estimated {
    /// Its plan.
    pub plan: Plan,
    /// The cost model's time, which can be compared with those of other contractions.
    pub seconds: f64,
    /// That time with its correction and handicap, which only ranks the candidates of one contraction.
    rank: f64,
    is_corrected: bool,
}

/// A schedule, and its plan or the reason why it has none.
pub type Outcome = (Schedule, Result<Estimated, PlanError>);

impl<'a> Search<'a> {
    /// A search that may add launches.
    pub fn new(
        setting: &'a Setting,
        contraction: &'a Contraction,
        given: &'a Schedule,
        first_temporary: usize,
    ) -> Search<'a> {
        Search { setting, contraction, given, first_temporary, may_add_launches: true, is_quick: false }
    }

    /// The plan that ranks first, and its estimate.
    pub fn choose(self) -> Result<(Plan, f64), PlanError> {
        self.choice().1.map(|chosen| (chosen.plan, chosen.seconds))
    }

    /// The candidates for the tuner: the compiler's choice, then promising ones of all kinds, and the refused last.
    pub fn candidates(self) -> Vec<Outcome> {
        let describe =
            |outcome: &Outcome| (preference(outcome), outcome.1.iter().flat_map(|it| traits(&it.plan)).collect());
        let chosen = self.choice();
        let others = self.rank(TUNING).into_iter().filter(|(schedule, _)| *schedule != chosen.0).collect();
        [chosen].into_iter().chain(varied(others, VARIED_CANDIDATES, describe)).collect()
    }

    /// The legal candidates that are one step from `plan`, in the order of their ranks.
    pub fn neighbours(self, plan: &Plan) -> Vec<Outcome> {
        let planned = neighbours(plan).into_iter().map(|schedule| self.plan(schedule));
        let legal = planned
            .filter(|(schedule, outcome)| outcome.is_ok() && *schedule != plan.schedule && schedule.obeys(self.given));
        legal.unique_by(|(schedule, _)| schedule.clone()).sorted_by(by_preference).collect()
    }

    fn choice(self) -> Outcome {
        let fused = if self.is_quick { WEIGHING } else { FUSING };
        self.rank(if self.contraction.reduction_count() > 1 { fused } else { CHOOSING }).swap_remove(0)
    }

    /// The best candidate that is one step from `plan`, or two by way of a detour.
    fn best_nearby(self, plan: &Plan, detours: usize) -> Option<Outcome> {
        let near = self.neighbours(plan);
        let others = near.iter().flat_map(|(_, outcome)| outcome).map(|other| &other.plan);
        let retiled = others.filter(|other| other.schedule.tile != plan.schedule.tile);
        let size = |other: &&Plan| (other.tiling().size(M), other.tiling().size(N));
        let far = retiled.unique_by(size).take(detours).filter_map(|other| self.neighbours(other).into_iter().next());
        let far = far.collect_vec();
        near.into_iter().take(1).chain(far).min_by(by_preference)
    }

    fn plan(self, schedule: Schedule) -> Outcome {
        match Plan::new(self.setting, self.contraction, &schedule, self.first_temporary) {
            Ok(plan) if !self.may_add_launches && !plan.helpers.temporaries.is_empty() => {
                let items = [
                    ("method", schedule.method.is_some()),
                    ("repack", !schedule.repack.is_empty()),
                    ("stream_k", schedule.stream_k == Some(true)),
                ];
                let item = items.into_iter().find(|(_, is_given)| *is_given).map_or("split_k", |(item, _)| item);
                (schedule, Err(PlanError::refused(item, "it needs a workspace, and this launch may have none")))
            }
            Ok(plan) => (plan.schedule.clone(), Ok(Estimated::of(plan))),
            Err(error) => (schedule, Err(error)),
        }
    }

    fn rank(self, breadth: Breadth) -> Vec<Outcome> {
        if self.is_complete() {
            return vec![self.plan(self.given.clone())];
        }
        let bases = match self.bases() {
            Ok(bases) => bases,
            Err(error) => return vec![(self.given.clone(), Err(error))],
        };
        let decodes = bases.iter().any(|(_, base)| !base.decode.is_empty());
        let breadth = if decodes && breadth == CHOOSING { DECODING } else { breadth };
        let mut kinds: Vec<_> = bases.iter().map(|(kind, base)| (*kind, self.sketches(*kind, base))).collect();
        kinds.retain(|(_, sketches)| !sketches.is_empty());
        kinds.sort_by(|a, b| a.1[0].seconds.total_cmp(&b.1[0].seconds));
        let (mut outcomes, mut seen, mut best) = (Vec::new(), HashSet::new(), f64::INFINITY);
        for (place, (kind, sketches)) in kinds.into_iter().enumerate() {
            let (mut legal, most) = (0, if place < breadth.kinds { breadth.tiles } else { 1 });
            for sketch in sketches {
                // Each kind gets a chance, since the rough estimate knows nothing of instructions or copies.
                if legal == most || (legal > 0 && sketch.seconds > best * breadth.slack) {
                    continue;
                }
                let planned =
                    self.pipelines(kind, &sketch).into_iter().map(|schedule| self.plan(schedule)).collect_vec();
                let estimates =
                    planned.iter().filter_map(|(_, outcome)| Some(outcome.as_ref().ok()?.seconds)).collect_vec();
                legal += usize::from(!estimates.is_empty());
                best = estimates.into_iter().fold(best, f64::min);
                outcomes.extend(planned.into_iter().filter(|(schedule, _)| seen.insert(schedule.clone())));
            }
        }
        if best == f64::INFINITY {
            // The given items may describe a kernel of no kind that the search lists.
            let as_given = self.plan(self.given.clone());
            if outcomes.is_empty() || (as_given.1.is_ok() && self.is_tiled()) {
                outcomes.push(as_given);
            }
        }
        outcomes.sort_by(by_preference);
        let limit = outcomes.first().map_or(0.0, preference) * START_SLACK;
        let starts = outcomes
            .iter()
            .filter(|outcome| preference(outcome) <= limit)
            .filter_map(|(_, outcome)| outcome.as_ref().ok());
        let kind = |it: &&Estimated| (it.plan.tiling().atom.map(|atom| atom.family), it.plan.uses(Transport::Direct));
        let climbed = starts.unique_by(kind).take(breadth.starts).flat_map(|start| self.climb(start, breadth));
        climbed.sorted_by(by_preference).merge_by(outcomes, |a, b| by_preference(a, b).is_le()).collect()
    }

    /// The ever better candidates on a way from `start`.
    fn climb(self, start: &Estimated, breadth: Breadth) -> Vec<Outcome> {
        let gain = if start.is_corrected { breadth.gain.min(CORRECTED_GAIN) } else { breadth.gain };
        let better = |from: &Estimated| {
            self.best_nearby(&from.plan, breadth.detours).filter(|next| preference(next) < from.rank / gain)
        };
        let mut way = Vec::from_iter(better(start));
        while let Some((_, Ok(last))) = way.last().filter(|_| way.len() < MOST_CLIMBS) {
            let Some(next) = better(last) else { break };
            way.push(next);
        }
        way
    }

    /// Whether the given items have a tile along every index.
    fn is_tiled(self) -> bool {
        let fused: usize = self.given.fuse.iter().map(|names| names.len().saturating_sub(1)).sum();
        self.given.tile.len() + fused >= self.contraction.indices.len()
    }

    /// Whether the given items are a printed schedule, in which an absent item is one that was not chosen.
    fn is_complete(self) -> bool {
        let given = self.given;
        let has_free_index = self.contraction.parallel > 0;
        self.is_tiled()
            && [given.stages, given.producers, given.persistent].iter().all(Option::is_some)
            && given.instruction.is_some()
            && given.store.is_some()
            && !given.load.is_empty()
            && !(given.order.is_empty() && has_free_index)
    }
}

impl Estimated {
    fn of(plan: Plan) -> Estimated {
        let correction = Correction::fitted_for(plan.nest.setting.target);
        let Cost { seconds, features, .. } = Cost::of(&plan, correction.is_some());
        let factor = correction.zip(features).map(|(correction, features)| correction.factor(&features));
        let rank = seconds * factor.unwrap_or(1.0) * spill_handicap(&plan);
        Estimated { plan, seconds, rank, is_corrected: factor.is_some() }
    }
}

/// How much slower a kernel counts because it may spill.
fn spill_handicap(plan: &Plan) -> f64 {
    let excess = f64::from(plan.resources.registers) / f64::from(plan.resources.register_limit);
    // Scales and decoding fill the registers within the loop, where each spill is paid for at every step.
    let is_busy = !plan.schedule.decode.is_empty() || plan.nest.products().any(Product::is_scaled);
    let growth = if is_busy { excess.max(1.0).powi(4) } else { 1.0 };
    if plan.resources.may_spill() { SPILL_HANDICAP * growth } else { 1.0 }
}

fn preference((_, outcome): &Outcome) -> f64 {
    outcome.as_ref().map_or(f64::INFINITY, |it| it.rank)
}

fn by_preference(a: &Outcome, b: &Outcome) -> std::cmp::Ordering {
    preference(a).total_cmp(&preference(b))
}

/// What tells kinds of kernel apart, for [`varied`].
fn traits(plan: &Plan) -> Vec<f64> {
    let (schedule, atom) = (&plan.schedule, plan.tiling().atom);
    let ways = schedule.split_k.map_or(1, |split| split.ways);
    let sizes = DIMS.map(|dim| plan.tiling().size(dim)).into_iter().chain([ways, plan.resources.blocks_per_unit]);
    let choices = [
        atom.is_some(),
        atom.is_some_and(|atom| atom.is_async()),
        schedule.rows.is_some(),
        plan.uses(Transport::Direct),
        plan.producers > 0,
        plan.stagings[0].is_some(),
        !schedule.repack.is_empty(),
        schedule.repack.len() > 1,
        !schedule.decode.is_empty(),
        schedule.method.is_some(),
    ];
    sizes.map(|size| f64::from(size).log2()).chain(choices.map(f64::from)).collect()
}
