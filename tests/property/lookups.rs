//! Random lookups, segments and conditions under random schedules, against the reference.
//!
//! The simulator checks every access, so no value of an integer tensor may lead a kernel out of bounds.

use super::looked_up::{self, Hazard};
use super::{chains, command, jobs, one_in, require_all, require_quotas, rng_for, without_panic};
use crate::support::{TestDevice, Trial, all_devices, in_parallel, least_workspace};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::{Cap, ProgramPlan};
use fastrand::Rng;
use itertools::Itertools;
use std::collections::BTreeSet;

const USUAL_CASES: u64 = 5;
const CHANGES: usize = 6;

/// What a case can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Shape {
    Data(Hazard),
    /// A line of `explain` with this topic.
    Note(&'static str),
    MatrixInstruction,
    SharpCheck,
}

/// Each shape, with how many of a hundred cases must have it.
const QUOTAS: [(Shape, usize); 10] = [
    (Shape::Data(Hazard::Outside), 25),
    (Shape::Data(Hazard::Repeated), 15),
    (Shape::Data(Hazard::UnsortedEnds), 2),
    (Shape::Note("condition"), 25),
    (Shape::Note("mask"), 10),
    (Shape::Note("groups"), 8),
    (Shape::Note("first"), 8),
    (Shape::Note("online"), 8),
    (Shape::MatrixInstruction, 10),
    (Shape::SharpCheck, 50),
];

/// The compiler's choice, or a plan some changes away from it, or one with the least workspace.
fn draw_plan(rng: &mut Rng, trial: &mut Trial) -> Result<ProgramPlan, String> {
    if one_in(rng, 8) {
        trial.cap = Some(Cap::Given(0));
        let refusal = trial.plan(&Schedules::default()).err();
        trial.cap = refusal.map(|refusal| Cap::Given(least_workspace(&refusal)));
    }
    let mut plan = trial.plan(&Schedules::default()).map_err(|error| error.to_string())?;
    let include = format!("include({})", plan.statement_names().join(", "));
    let wishes = ["instruction(wgmma)", "instruction(mma)", "instruction(mfma)", "instruction(wmma)", ""];
    let wishes = wishes.into_iter().skip(rng.usize(..3) * rng.usize(..3));
    let wishes = wishes.flat_map(|wish| [format!("{include} {wish}"), wish.to_owned()]);
    plan = wishes.into_iter().find_map(|items| trial.plan(&items.parse().unwrap()).ok()).unwrap_or(plan);
    for _ in 0..if one_in(rng, 3) { 0 } else { CHANGES } {
        let mut schedules = plan.schedules();
        let Some((_, schedule)) = rng.choice(schedules.0.iter_mut()) else { break };
        *schedule = chains::changed(rng, schedule.clone());
        plan = trial.plan(&schedules).unwrap_or(plan);
    }
    let again = trial.plan(&plan.schedules()).map_err(|error| format!("its own schedule: {error}"))?;
    assert_eq!(again.tile_ir(), plan.tile_ir(), "{}", plan.schedules());
    Ok(plan)
}

fn run(device: &TestDevice, seed: u64) -> Result<BTreeSet<Shape>, String> {
    let (mut rng, command) = (rng_for(device, seed), command(device, seed));
    let drawn = looked_up::draw(&mut rng, seed, !seed.is_multiple_of(3) && !device.target.mma.is_empty());
    let attempt = without_panic(|| {
        let mut trial = Trial::new(&drawn.case, device)?;
        if device.is_cpu() && one_in(&mut rng, 3) {
            trial.expect_larger(64);
        }
        let plan = draw_plan(&mut rng, &mut trial)?;
        let notes = plan.explanation().kernels.into_iter().flat_map(|kernel| kernel.notes).collect_vec();
        let is_noted =
            |shape: &Shape| matches!(shape, Shape::Note(wanted) if notes.iter().any(|(topic, _)| topic == wanted));
        let mut shapes = BTreeSet::from_iter(QUOTAS.map(|(shape, _)| shape).into_iter().filter(is_noted));
        shapes.extend(drawn.hazards.iter().copied().map(Shape::Data));
        shapes.extend(plan.uses_matrix_instruction().then_some(Shape::MatrixInstruction));
        shapes.extend(trial.run(plan)?.is_sharp.then_some(Shape::SharpCheck));
        Ok(shapes)
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main random_lookups\n{problem}\n{}", drawn.case))
}

#[test]
fn random_lookups_match_the_reference() {
    let devices = all_devices();
    let shapes = require_all(in_parallel(&jobs(&devices, USUAL_CASES), |&(device, seed)| run(device, seed)));
    // Too few cases to judge a share by have no quota, and nor has one device, which may lack an instruction.
    require_quotas(&shapes, if shapes.len() >= 100 && devices.len() > 1 { &QUOTAS } else { &[] });
}
