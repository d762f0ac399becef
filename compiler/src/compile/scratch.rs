//! Keeps a default schedule for an AMD GPU from spilling.
//!
//! Planning only estimates registers. LLVM's allocation is final on these targets, so a kernel that may be short of them
//! is compiled to see, and gives way to the best candidate that does not spill.

use super::statement::{self, StatementPlan};
use crate::llvm::MachineCode;
use crate::plan::gpu::Plan;
use crate::plan::gpu::loops::PlannedOperand;
use crate::search::Search;
use crate::target::{Backend, Target};
use crate::tile::Pipeline;
use itertools::Itertools;

/// A kernel that is estimated at less than this share of its registers is not compiled.
const SAFE_SHARE: f64 = 0.4;
/// Each further candidate must be estimated at this share of the last one's registers, or less.
const PROGRESS: f64 = 0.95;
/// A candidate that is estimated at more than this many times the time is worse than a spill.
const SLOWEST: f64 = 2.0;
const MOST_ATTEMPTS: usize = 8;

/// `chosen`, or if that spills the best result of `search` that does not. If all that are fast enough do, `chosen` too.
pub fn avoid(chosen: StatementPlan, search: Search) -> StatementPlan {
    let target = search.setting.target;
    let spills = |plan: &StatementPlan| spills(plan, target);
    if target.backend != Backend::Amdgpu || chosen.schedule() == *search.given || !spills(&chosen) {
        return chosen;
    }
    let legal = statement::candidates(search).into_iter().filter_map(|(schedule, it)| Some((schedule, it.ok()?)));
    let plans =
        legal.filter(|(_, seconds)| *seconds <= SLOWEST * chosen.estimate()).sorted_by(|a, b| a.1.total_cmp(&b.1));
    let plans = plans.filter_map(|(schedule, _)| StatementPlan::choose(Search { given: &schedule, ..search }).ok());
    let mut most = PROGRESS * pressure(&chosen);
    let is_leaner = |plan: &StatementPlan| {
        let is_leaner = pressure(plan) <= most;
        most = if is_leaner { PROGRESS * pressure(plan) } else { most };
        is_leaner
    };
    plans.filter(is_leaner).take(MOST_ATTEMPTS).find(|plan| !spills(plan)).unwrap_or(chosen)
}

fn spills(plan: &StatementPlan, target: &Target) -> bool {
    let loops = || plan.on_gpu().into_iter().flat_map(Plan::loops);
    // An interleaved loop has no time to spare for moves to the accumulator registers, which are LLVM's first resort.
    let is_tight = loops().any(|each| each.plan.pipeline == Pipeline::Interleaved);
    // The comparisons in an operand's arithmetic fill the scalar registers, which no estimate counts.
    let computes = loops().any(|each| {
        let Some(atom) = each.tiling().atom else { return false };
        let is_ready = |it: PlannedOperand| {
            it.operand.plain().is_some_and(|read| read.tensor.element.real() == atom.operand(it.position).element)
        };
        !each.operands().all(is_ready)
    });
    let has_spilt = |code: MachineCode| {
        let moves = code.main_loop.map_or(0, |counts| counts.accumulator_moves);
        code.scratch_bytes > 0 || (is_tight && moves > 0) || (computes && code.scalar_spills > 0)
    };
    (computes || pressure(plan) >= SAFE_SHARE) && plan.machine_code(target).is_ok_and(has_spilt)
}

/// The estimate of a thread's registers, as a share of the most that it can have.
fn pressure(plan: &StatementPlan) -> f64 {
    let (resources, target) = match plan.own() {
        StatementPlan::Chain { launches, .. } => (launches[0].resources, launches[0].form.target),
        own => own.on_gpu().map(|plan| (plan.resources, plan.nest.setting.target)).expect("the target is a GPU"),
    };
    f64::from(resources.registers) / f64::from(target.launch_registers(resources.threads, 1))
}
