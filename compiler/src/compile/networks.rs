//! Plans a program in which a product of many tensors is too large for the cap.
//!
//! The slicer takes the kernels as they are, and cuts no sum that a later kernel needs whole. Here the order of the
//! products and the cuts are chosen together, by `order`.

use super::workspace::{Cap, Planner};
use super::{CompileRequest, ProgramPlan, kernels};
use crate::contraction::split_within;
use crate::order::EXHAUSTIVE;
use crate::plan::PlanError;
use crate::schedule::{Schedule, Schedules};
use crate::slices::Slicer;
use itertools::Itertools;

/// How often the room for partial products shrinks, where padding or other tensors have taken the rest of the cap.
const ATTEMPTS: usize = 6;

/// What a search under one cap comes to.
enum Outcome {
    /// No product of many tensors passes the cap.
    Needless,
    Failed,
    Fits(Box<ProgramPlan>),
}

/// The plan for `request`. `plain` gives one that leaves the order of products as it is.
pub fn plan(
    request: &CompileRequest,
    plain: impl Fn(&CompileRequest) -> Result<ProgramPlan, PlanError>,
) -> Result<ProgramPlan, PlanError> {
    let Some(cap) = request.cap else { return plain(request) };
    let sliced = match within(request, cap.settled().bytes()) {
        Outcome::Needless => return plain(request),
        Outcome::Failed => None,
        Outcome::Fits(plan) => Some(*plan),
    };
    let uncapped = plain(&CompileRequest { cap: None, ..request.clone() });
    let uncapped_bytes = uncapped.as_ref().map_or(u64::MAX, ProgramPlan::workspace_bytes);
    let statements = uncapped.as_ref().ok().or(sliced.as_ref()).map_or(0, |plan| plan.unfused.len());
    let sliced = sliced.map(|plan| ProgramPlan { uncapped_bytes, ..plan });
    match sliced {
        _ if uncapped_bytes <= cap.bytes() => uncapped,
        // The slicer's own search takes too long for many kernels.
        Some(sliced) if statements > EXHAUSTIVE => Ok(sliced),
        Some(sliced) => Ok(plain(request).ok().filter(|it| it.is_within(cap, sliced.estimate())).unwrap_or(sliced)),
        None if statements <= EXHAUSTIVE => plain(request),
        None => {
            let larger = std::iter::successors(Some(cap.settled().bytes().max(128)), |bytes| bytes.checked_mul(2));
            let mut outcomes = larger.skip(1).take_while(|&it| it < uncapped_bytes).map(|it| (it, within(request, it)));
            match (outcomes.find(|(_, outcome)| !matches!(outcome, Outcome::Failed)), cap) {
                (Some((_, Outcome::Needless)), _) => plain(request),
                (Some((_, Outcome::Fits(plan))), Cap::Free(_)) => Ok(ProgramPlan { uncapped_bytes, ..*plan }),
                (_, Cap::Free(_)) => uncapped,
                (found, Cap::Given(bytes)) => {
                    Err(PlanError::too_little_for_a_network(bytes, found.map_or(uncapped_bytes, |it| it.0)))
                }
            }
        }
    }
}

impl ProgramPlan {
    fn is_within(&self, cap: Cap, seconds: f64) -> bool {
        self.workspace_bytes() <= cap.bytes() && self.estimate() <= seconds
    }
}

fn within(request: &CompileRequest, cap: u64) -> Outcome {
    let (setting, mut room) = (request.setting(), cap);
    for _ in 0..ATTEMPTS {
        let Some((sequence, runs)) = split_within(request.program, request.problem, room) else { break };
        let Some(runs) = runs else { return Outcome::Needless };
        // Fusion would make other kernels than those that the cuts were chosen for.
        let kept = Schedule { keep: runs.kept, ..Schedule::default() };
        let schedules = Schedules(request.schedules.0.iter().cloned().chain([(None, kept)]).collect());
        let Ok(division) = kernels::divide(&setting, &sequence, &schedules) else { break };
        let kernels = division.units.iter().map(|unit| unit.fused.contraction.closed()).collect_vec();
        let Some(sliced) = Slicer::new(&setting, &kernels, &division.temporaries).along(&runs.runs) else { break };
        let planner = Planner { setting: &setting, division: &division, least_gain: &|| 0.0 };
        let between = planner.bytes_between(&sliced);
        let plans = [Some(cap.saturating_sub(between)), Some(0)].into_iter().dedup().filter(|_| between <= cap);
        let mut plans = plans.filter_map(|most_added| planner.launches(sliced.clone(), most_added).ok());
        if let Some(launches) = plans.find(|launches| launches.workspace_bytes(&setting) <= cap) {
            let unfused = sequence.contractions;
            return Outcome::Fits(ProgramPlan { setting, unfused, division, launches, uncapped_bytes: 0 }.into());
        }
        room = (room as f64 * (cap as f64 / between as f64).min(1.0) * 0.95) as u64;
    }
    Outcome::Failed
}
