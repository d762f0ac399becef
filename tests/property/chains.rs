//! Random chains under random schedules, against the reference.

use super::{chained, command, jobs, one_in, pick, require_all, require_quotas, rng_for, without_panic};
use crate::support::{TestDevice, Trial, all_devices, in_parallel};
use einsmith_compiler::ProgramPlan;
use einsmith_compiler::schedule::{Schedule, Schedules, SplitK, StorePath, Transport};
use einsmith_compiler::tile::{MmaOperand, TileStmt};
use fastrand::Rng;
use itertools::Itertools;
use std::collections::BTreeSet;

const USUAL_CASES: u64 = 10;
const CHANGES: usize = 10;

/// What the kernel of a chain can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Shape {
    OneKernel,
    RunningMaximum,
    StepsLeftOut,
    NestedLoops,
    Split,
    TwoMatrixProducts,
    AsynchronousFromRegisters,
    Exchange,
    SharpCheck,
}

/// Each shape, with how many of a hundred cases must have it.
const QUOTAS: [(Shape, usize); 9] = [
    (Shape::OneKernel, 80),
    (Shape::RunningMaximum, 15),
    (Shape::StepsLeftOut, 5),
    (Shape::NestedLoops, 5),
    (Shape::Split, 8),
    (Shape::TwoMatrixProducts, 8),
    (Shape::AsynchronousFromRegisters, 1),
    (Shape::Exchange, 3),
    (Shape::SharpCheck, 70),
];

fn shapes(plan: &ProgramPlan) -> BTreeSet<Shape> {
    let (explanation, kernel) = (plan.explanation(), plan.tile_kernels().swap_remove(0));
    let statements = kernel.statements();
    let loops = statements
        .iter()
        .filter_map(|stmt| if let TileStmt::Loop(steps) = stmt { Some(steps) } else { None })
        .collect_vec();
    let products =
        statements.iter().filter_map(|stmt| if let TileStmt::Mma(mma) = stmt { Some(mma) } else { None }).collect_vec();
    let has_note = |wanted: &str| explanation.kernels[0].notes.iter().any(|(topic, _)| topic == wanted);
    let found = [
        (Shape::OneKernel, explanation.kernels.len() == 1),
        (Shape::RunningMaximum, has_note("online")),
        (Shape::StepsLeftOut, loops.iter().any(|steps| !steps.within.is_always())),
        (Shape::NestedLoops, loops.iter().any(|steps| steps.body.iter().any(|stmt| matches!(stmt, TileStmt::Loop(_))))),
        (Shape::Split, kernel.order.split.part().is_some()),
        (Shape::TwoMatrixProducts, products.len() > 1),
        (
            Shape::AsynchronousFromRegisters,
            products.iter().any(|mma| mma.atom.is_async() && matches!(mma.operands[0], MmaOperand::Registers { .. })),
        ),
        (Shape::Exchange, has_note("exchange")),
    ];
    found.into_iter().filter(|(_, is_found)| *is_found).map(|(shape, _)| shape).collect()
}

/// `schedule` with one item changed, and with those left open that follow from it.
pub(super) fn changed(rng: &mut Rng, mut schedule: Schedule) -> Schedule {
    let scale = |rng: &mut Rng, numbers: &mut [(String, u32)]| {
        let Some((_, number)) = rng.choice(numbers.iter_mut().filter(|(_, number)| *number > 1).collect_vec()) else {
            return;
        };
        *number = pick(rng, &[*number / 2, *number / 2, *number / 4, 16, *number * 2]).max(1);
    };
    match rng.u8(..12) {
        0..4 => scale(rng, &mut schedule.tile),
        4 => scale(rng, if schedule.threads.is_empty() { &mut schedule.waves } else { &mut schedule.threads }),
        5 => schedule.stages = Some(rng.u32(1..=4)),
        6 => schedule.persistent = Some(rng.u32(..2)),
        7 => {
            schedule.split_k =
                Some(SplitK { ways: rng.u32(1..=4), atomic: false, interleaved: rng.bool(), adjacent: rng.bool() })
        }
        8 => schedule.store = Some(pick(rng, &[StorePath::Direct, StorePath::Staged, StorePath::Tma])),
        9 => (schedule.producers, schedule.load) = (Some(pick(rng, &[0, 32, 128])), Vec::new()),
        _ => {
            let transport = pick(rng, &[Transport::Direct, Transport::Registers, Transport::Async, Transport::Tma]);
            rng.choice(schedule.load.iter_mut()).into_iter().for_each(|(_, own)| *own = transport);
        }
    }
    schedule
}

/// A plan that has as many statements in one kernel as can be, some changes away from the compiler's choice.
fn draw_plan(rng: &mut Rng, trial: &Trial, device: &TestDevice, matrix: bool) -> Result<ProgramPlan, String> {
    let chosen = trial.plan(&Schedules::default()).map_err(|error| error.to_string())?;
    let include = format!("include({})", chosen.statement_names().join(", "));
    let families = device.target.mma.iter().map(|atom| atom.family).unique().filter(|_| matrix).collect_vec();
    let family = families.first().filter(|_| !one_in(rng, 4)).or(families.last());
    let asked = family.map(|family| format!("{include} instruction({family})")).into_iter().chain([include.clone()]);
    let Some(mut plan) = asked.into_iter().find_map(|items| trial.plan(&items.parse().unwrap()).ok()) else {
        return Ok(chosen);
    };
    for _ in 0..if one_in(rng, 6) { 0 } else { CHANGES } {
        let mut schedules = plan.schedules();
        schedules.0[0].1 = changed(rng, schedules.0[0].1.clone());
        plan = trial.plan(&schedules).unwrap_or(plan);
    }
    let again = trial.plan(&plan.schedules()).map_err(|error| format!("its own schedule: {error}"))?;
    assert_eq!(again.tile_ir(), plan.tile_ir(), "{}", plan.schedules());
    Ok(plan)
}

fn run(device: &TestDevice, seed: u64) -> Result<BTreeSet<Shape>, String> {
    let (mut rng, command, matrix) = (rng_for(device, seed), command(device, seed), !seed.is_multiple_of(3));
    let case = chained::draw(&mut rng, matrix && !device.target.mma.is_empty());
    let attempt = without_panic(|| {
        let mut trial = Trial::new(&case, device)?;
        let plan = draw_plan(&mut rng, &trial, device, matrix)?;
        let mut shapes = shapes(&plan);
        shapes.extend(trial.run(plan)?.is_sharp.then_some(Shape::SharpCheck));
        Ok(shapes)
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main random_chains\n{problem}\n{case}"))
}

#[test]
fn random_chains_match_the_reference() {
    let devices = all_devices().into_iter().filter(|device| !device.is_cpu()).collect_vec();
    let shapes = require_all(in_parallel(&jobs(&devices, USUAL_CASES), |&(device, seed)| run(device, seed)));
    // Too few cases to judge a share by have no quota, and nor has one device, which may lack an instruction.
    require_quotas(&shapes, if shapes.len() >= 100 && devices.len() > 1 { &QUOTAS } else { &[] });
}
