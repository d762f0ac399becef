//! The schedules worth trying for a contraction, given some items: listed, planned and ranked.
//!
//! Tiles are many, so a rough estimate picks the promising ones first. Only those are planned, with each pipeline.

mod bases;
mod boxes;
mod neighbours;
mod pipelines;
mod sketches;
mod variety;

use super::cost::{Profile, Weights};
use crate::contraction::Contraction;
use crate::plan::PlanError;
use crate::plan::gpu::Plan;
use crate::plan::nest::DIMS;
use crate::schedule::{Schedule, Transport};
use crate::setting::Setting;
use itertools::Itertools;
use neighbours::neighbours;
use std::collections::HashSet;
use variety::varied;

/// How many tiles of each kind are planned, and by what factor their rough estimate may miss the best plan's.
#[derive(Clone, Copy)]
struct Breadth {
    tiles: usize,
    slack: f64,
}

const CHOOSING: Breadth = Breadth { tiles: 12, slack: 1.15 };
const TUNING: Breadth = Breadth { tiles: 40, slack: 1.6 };
/// The best plan gives way to a neighbour this often, if that promises to be faster by this factor.
const MOST_CLIMBS: usize = 4;
const LEAST_GAIN: f64 = 1.025;
/// The candidates that are put in a varied order; no budget reaches the others.
const VARIED_CANDIDATES: usize = 300;
/// How much better the estimate of a kernel that may spill must be, since what a spill costs is hard to foresee.
const SPILL_HANDICAP: f64 = 1.2;

/// A contraction whose schedule is being searched for.
#[derive(Clone, Copy)]
pub struct Space<'a> {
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
}

/// A schedule, and its plan with its estimated time or the reason why it has none.
pub type Outcome = (Schedule, Result<(Plan, f64), PlanError>);

impl Space<'_> {
    /// The plan with the best estimate, and that estimate.
    pub fn choose(self) -> Result<(Plan, f64), PlanError> {
        self.rank(CHOOSING).swap_remove(0).1
    }

    /// The candidates for the tuner: the compiler's choice, then promising ones of all kinds, and the refused last.
    pub fn candidates(self) -> Vec<Outcome> {
        let describe =
            |outcome: &Outcome| (preference(outcome), outcome.1.iter().flat_map(|(plan, _)| traits(plan)).collect());
        let chosen = self.rank(CHOOSING).swap_remove(0);
        let others = self.rank(TUNING).into_iter().filter(|(schedule, _)| *schedule != chosen.0).collect();
        [chosen].into_iter().chain(varied(others, VARIED_CANDIDATES, describe)).collect()
    }

    /// The legal candidates that are one step from `plan`, the best estimate first.
    pub fn neighbours(self, plan: &Plan) -> Vec<Outcome> {
        let planned = neighbours(plan).into_iter().map(|schedule| self.plan(schedule));
        let legal = planned
            .filter(|(schedule, outcome)| outcome.is_ok() && *schedule != plan.schedule && schedule.obeys(self.given));
        legal.unique_by(|(schedule, _)| schedule.clone()).sorted_by(by_preference).collect()
    }

    fn plan(self, schedule: Schedule) -> Outcome {
        match Plan::new(self.setting, self.contraction, &schedule, self.first_temporary) {
            Ok(plan) if !self.may_add_launches && !plan.helpers.temporaries.is_empty() => {
                (schedule, Err(PlanError::refused("split_k", "a launch that serves another gets none of its own")))
            }
            Ok(plan) => {
                let seconds = Profile::of(&plan).seconds(&Weights::FITTED);
                (plan.schedule.clone(), Ok((plan, seconds)))
            }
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
        let mut kinds: Vec<_> = bases.iter().map(|(kind, base)| (*kind, self.sketches(*kind, base))).collect();
        kinds.retain(|(_, sketches)| !sketches.is_empty());
        kinds.sort_by(|a, b| a.1[0].seconds.total_cmp(&b.1[0].seconds));
        let (mut outcomes, mut seen, mut best) = (Vec::new(), HashSet::new(), f64::INFINITY);
        for (kind, sketches) in kinds {
            let mut legal = 0;
            for sketch in sketches {
                // Each kind gets a chance, since the rough estimate knows nothing of instructions or copies.
                if legal == breadth.tiles || (legal > 0 && sketch.seconds > best * breadth.slack) {
                    continue;
                }
                let planned =
                    self.pipelines(kind, &sketch).into_iter().map(|schedule| self.plan(schedule)).collect_vec();
                let estimates = planned.iter().filter_map(|(_, outcome)| Some(outcome.as_ref().ok()?.1)).collect_vec();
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
        for _ in 0..MOST_CLIMBS {
            let Some((_, Ok((plan, _)))) = outcomes.first() else { break };
            let next = self.neighbours(plan).into_iter().next();
            let is_gain = |next: &Outcome| preference(next) < preference(&outcomes[0]) / LEAST_GAIN;
            let Some(next) = next.filter(is_gain) else { break };
            outcomes.insert(0, next);
        }
        outcomes
    }

    /// Whether the given items have a tile along every index.
    fn is_tiled(self) -> bool {
        let fused: usize = self.given.fuse.iter().map(|names| names.len().saturating_sub(1)).sum();
        self.given.tile.len() + fused >= self.contraction.indices.len()
    }

    /// Whether the given items are a printed schedule, in which an absent item is one that was not chosen.
    fn is_complete(self) -> bool {
        let given = self.given;
        let has_free_index = self.contraction.result.subscripts.iter().any(|it| !it.indices().is_empty());
        self.is_tiled()
            && [given.stages, given.producers, given.persistent].iter().all(Option::is_some)
            && given.instruction.is_some()
            && given.store.is_some()
            && !given.load.is_empty()
            && !(given.order.is_empty() && has_free_index)
    }
}

/// The estimate, with the handicap of a kernel that may spill.
fn preference((_, outcome): &Outcome) -> f64 {
    let Ok((plan, seconds)) = outcome else { return f64::INFINITY };
    seconds * if plan.resources.may_spill() { SPILL_HANDICAP } else { 1.0 }
}

fn by_preference(a: &Outcome, b: &Outcome) -> std::cmp::Ordering {
    preference(a).total_cmp(&preference(b))
}

/// What tells kinds of kernel apart, for [`varied`].
fn traits(plan: &Plan) -> Vec<f64> {
    let (schedule, atom) = (&plan.schedule, plan.tiling.atom);
    let ways = schedule.split_k.map_or(1, |split| split.ways);
    let sizes = DIMS.map(|dim| plan.tiling.size(dim)).into_iter().chain([ways, plan.resources.blocks_per_unit]);
    let choices = [
        atom.is_some(),
        atom.is_some_and(|atom| atom.reads_shared),
        schedule.rows.is_some(),
        plan.uses(Transport::Direct),
        plan.producers > 0,
        plan.staging.is_some(),
        !schedule.repack.is_empty(),
        schedule.repack.len() > 1,
    ];
    sizes.map(|size| f64::from(size).log2()).chain(choices.map(f64::from)).collect()
}
