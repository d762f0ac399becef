//! Random programs of several statements under a random cap, against the reference and the uncapped plan.

use super::{command, jobs, one_in, require_all, require_quotas, rng_for, statements, without_panic};
use crate::support::{TestDevice, Trial, all_devices, in_parallel};
use einsmith_compiler::schedule::Schedules;
use itertools::Itertools;
use std::collections::BTreeSet;

const USUAL_CASES: u64 = 2;

/// What a sliced plan can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Shape {
    Sliced,
    SeveralCuts,
    ShortLastSlice,
}

/// Each shape, with how many of a hundred cases must have it.
const QUOTAS: [(Shape, usize); 3] = [(Shape::Sliced, 50), (Shape::SeveralCuts, 5), (Shape::ShortLastSlice, 4)];

fn run(device: &TestDevice, seed: u64) -> Result<BTreeSet<Shape>, String> {
    let mut rng = rng_for(device, seed);
    let (drawn, is_exact) = statements::draw(&mut rng, device.target, seed.is_multiple_of(2));
    let (case, command, mut asked) = (drawn.case, command(device, seed), String::new());
    let attempt = without_panic(|| {
        let mut trial = Trial::new(&case, device)?;
        // Fusion would leave few temporaries.
        let mut names = trial.plan(&Schedules::default()).map_err(|error| error.to_string())?.statement_names();
        names.retain(|_| !one_in(&mut rng, 3));
        asked = if names.is_empty() { String::new() } else { format!("keep({})", names.iter().format(", ")) };
        let schedules = asked.parse().unwrap();
        let whole = trial.plan(&schedules).map_err(|error| error.to_string())?;
        let cap = whole.workspace_bytes() / rng.u64(2..8);
        asked += &format!(" under {cap} bytes, or the least");
        let (plan, _) = trial.plan_within(&schedules, cap)?;
        let again = trial.plan(&plan.schedules()).map_err(|error| format!("its own schedule: {error}"))?;
        assert_eq!(again.tile_ir(), plan.tile_ir());
        let (runs, sliced) = (plan.explanation().sliced, trial.run(plan)?);
        assert!(
            !is_exact || runs.is_empty() || sliced.values == trial.run(whole)?.values,
            "the slices give other values"
        );
        let found = [
            (Shape::Sliced, !runs.is_empty()),
            (Shape::SeveralCuts, runs.iter().any(|run| run.cuts.len() > 1)),
            (Shape::ShortLastSlice, runs.iter().flat_map(|run| &run.cuts).any(|cut| cut.extent % cut.step != 0)),
        ];
        Ok(found.into_iter().filter_map(|(shape, is_found)| is_found.then_some(shape)).collect())
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main slices\n{problem}\nasked for: {asked}\n{case}"))
}

#[test]
fn random_programs_match_the_reference_sliced_and_whole() {
    let devices = all_devices();
    let shapes = require_all(in_parallel(&jobs(&devices, USUAL_CASES), |&(device, seed)| run(device, seed)));
    // Too few cases to judge a share by have no quota.
    require_quotas(&shapes, if shapes.len() >= 30 { &QUOTAS } else { &[] });
}
