//! Random programs of several statements, fused under random schedules, against the reference and the unfused sequence.

use super::{command, jobs, one_in, require_all, rng_for, schedule, statements, without_panic};
use crate::support::{TestDevice, Trial, all_devices, in_parallel};
use einsmith_compiler::ProgramPlan;
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::tile::{Loop, TileStmt};
use fastrand::Rng;
use itertools::Itertools;
use std::collections::BTreeSet;

const USUAL_CASES: u64 = 10;

/// What a fused kernel can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Shape {
    SeveralStatements,
    SeveralProductsInALoop,
    SeveralLoops,
    NormBesideAProduct,
    SeveralStores,
    SplitWithSeveralSums,
}

/// Each shape, with how many of a hundred cases on GPUs must have it.
const QUOTAS: [(Shape, usize); 6] = [
    (Shape::SeveralStatements, 60),
    (Shape::SeveralProductsInALoop, 3),
    (Shape::SeveralLoops, 5),
    (Shape::NormBesideAProduct, 3),
    (Shape::SeveralStores, 15),
    (Shape::SplitWithSeveralSums, 2),
];

fn shapes(plan: &ProgramPlan) -> BTreeSet<Shape> {
    let is_fused = plan.explanation().kernels.iter().any(|kernel| kernel.statements.len() > 1);
    let mut shapes = BTreeSet::from_iter(is_fused.then_some(Shape::SeveralStatements));
    for kernel in plan.tile_kernels() {
        let loops = kernel.body.iter().filter(|stmt| matches!(stmt, TileStmt::Loop(Loop { .. }))).collect_vec();
        let most = |is_counted: fn(&TileStmt) -> bool| {
            loops.iter().map(|each| each.walk().into_iter().filter(|stmt| is_counted(stmt)).count()).max().unwrap_or(0)
        };
        let products = most(|stmt| matches!(stmt, TileStmt::Mma(_)));
        let sums = most(|stmt| matches!(stmt, TileStmt::Mma(_) | TileStmt::Fold { .. }));
        let stores = kernel.body.iter().filter(|stmt| matches!(stmt, TileStmt::Store(_))).count();
        let found = [
            (Shape::SeveralProductsInALoop, products > 1),
            (Shape::SeveralLoops, loops.len() > 1),
            (Shape::NormBesideAProduct, products > 0 && sums > products),
            (Shape::SeveralStores, stores > 1),
            (Shape::SplitWithSeveralSums, kernel.order.split.part().is_some() && (sums > 1 || loops.len() > 1)),
        ];
        shapes.extend(found.into_iter().filter(|(_, is_found)| *is_found).map(|(shape, _)| shape));
    }
    shapes
}

/// An `include` that asks for as much as the rules allow in the costliest statement's kernel, whatever it costs.
fn include_most(rng: &mut Rng, trial: &Trial, names: &[String]) -> String {
    let item = |names: &[&String]| {
        if names.is_empty() { String::new() } else { format!("include({})", names.iter().format(", ")) }
    };
    let (mut included, mut left) = (Vec::new(), names.iter().rev().collect_vec());
    left.retain(|_| !one_in(rng, 10));
    let is_legal = |names: &[&String]| trial.plan(&item(names).parse().unwrap()).is_ok();
    while let Some(next) = left.iter().position(|name| is_legal(&[&included[..], &[*name]].concat())) {
        included.push(left.remove(next));
    }
    item(&included)
}

fn run(device: &TestDevice, seed: u64) -> Result<BTreeSet<Shape>, String> {
    let mut rng = rng_for(device, seed);
    let (mut drawn, is_exact) = statements::draw(&mut rng, device.target, seed.is_multiple_of(2));
    let (case, command, mut asked) = (drawn.case.clone(), command(device, seed), String::new());
    let attempt = without_panic(|| {
        let mut trial = Trial::new(&case, device)?;
        let chosen = trial.plan(&Schedules::default()).map_err(|error| error.to_string())?;
        let names = chosen.statement_names();
        // The rest of the cases leave fusion to the cost model.
        drawn.fusion = match rng.u8(..4) {
            0 => String::new(),
            1 => include_most(&mut rng, &trial, &names),
            _ => schedule::fusion_of(&chosen.schedules()),
        };
        let plan = schedule::draw(&mut rng, &trial, &drawn, device, &mut asked)?;
        let (shapes, fused) = (shapes(&plan), trial.run(plan)?);
        let apart = trial.plan(&format!("keep({})", names.iter().format(", ")).parse().unwrap());
        let apart =
            trial.run(apart.map_err(|error| error.to_string())?).map_err(|problem| format!("unfused: {problem}"))?;
        assert_eq!(apart.plan.explanation().kernels.len(), names.len());
        assert!(!is_exact || fused.values == apart.values, "the fused kernels give other values");
        Ok(shapes)
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main fusion\n{problem}\nasked for: {asked}\n{case}"))
}

#[test]
fn random_programs_match_the_reference_fused_and_unfused() {
    let devices = all_devices();
    let jobs = jobs(&devices, USUAL_CASES);
    let shapes = require_all(in_parallel(&jobs, |&(device, seed)| run(device, seed)));
    let on_gpus =
        jobs.iter().zip(shapes).filter(|((device, _), _)| !device.is_cpu()).map(|(_, shapes)| shapes).collect_vec();
    let counts = on_gpus.iter().flatten().counts();
    println!("{} cases passed on GPUs; {:?}", on_gpus.len(), counts.iter().sorted().format(" "));
    // Too few cases to judge a share by have no quota.
    for (shape, share) in QUOTAS.into_iter().filter(|_| on_gpus.len() >= 100) {
        let found = counts.get(&shape).copied().unwrap_or(0);
        assert!(100 * found >= share * on_gpus.len(), "only {found} of {} cases have {shape:?}", on_gpus.len());
    }
}
