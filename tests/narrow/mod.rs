//! Products that reach a matrix instruction though their factors are computed, scaled or split.

mod decoded;
mod methods;
mod scaled;

use crate::support::{Case, TestDevice, Trial, devices_or, setting};
use einsmith_compiler::ProgramPlan;
use fastrand::Rng;

/// A simulator for each family of matrix instructions, and one whose fastest sums more terms than a short run has.
fn devices() -> Vec<TestDevice> {
    devices_or(&["sim:sm_90a", "sim:sm_80", "sim:gfx942", "sim:gfx1100", "sim:gfx950"])
}

/// Checks `case` under the compiler's choice and a few more of the tuner's candidates, and returns their plans.
#[track_caller]
fn check_some_candidates(case: &Case, device: &TestDevice, seed: u64) -> Vec<ProgramPlan> {
    let fail = |problem: String| -> ! { panic!("on {}: {problem}\n{case}", device.name) };
    let mut trial = Trial::new(case, device).unwrap_or_else(|problem| fail(problem));
    let given = trial.given_schedules().unwrap();
    let mut candidates = einsmith_compiler::candidates(&trial.request(&given));
    candidates[0].estimate.as_ref().unwrap_or_else(|refusal| fail(refusal.to_string()));
    candidates.retain(|candidate| candidate.estimate.is_ok());
    Rng::with_seed(seed + setting("EINSMITH_TEST_SEED").unwrap_or(0)).shuffle(&mut candidates[1..]);
    let count = 1 + setting("EINSMITH_TEST_CASES").unwrap_or(1) as usize;
    let run = |candidate: &einsmith_compiler::Candidate| {
        let plan = trial.plan(&candidate.schedules).unwrap_or_else(|refusal| fail(refusal.to_string()));
        trial.run(plan).unwrap_or_else(|problem| fail(problem)).plan
    };
    candidates.iter().take(count).map(run).collect()
}

/// The items that ask `device` for its fastest family of instructions.
fn on_matrices(device: &TestDevice) -> String {
    format!("instruction({})", device.target.mma[0].family)
}
