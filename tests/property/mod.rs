//! Random contractions, views and schedules against the reference.
//!
//! The promise under test: whatever `plan` accepts compiles, verifies, runs without a fault and matches.
//! `EINSMITH_TEST_CASES` is the number of cases for each device, and `EINSMITH_TEST_SEED` is the first one's seed.

mod chained;
mod chains;
mod data;
mod fusion;
mod interleaved;
mod looked_up;
mod lookups;
mod networks;
mod program;
mod schedule;
mod shape;
mod slices;
mod specialize;
mod statements;
mod tasks;
mod view;

use crate::support::{TestDevice, Trial, all_devices, in_parallel, setting};
use data::Hardship;
use einsmith_compiler::ProgramPlan;
use einsmith_compiler::kernel::{Stmt, SyncOp};
use fastrand::Rng;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};

const USUAL_CASES: u64 = 24;
const HARD_CASES: u64 = 15;
/// How many more cases are planned, in search of those that take a path which too few have taken.
const SPARE_CASES: u64 = 200;
/// A target with TMA has several times the paths of the others, and gets that many more cases.
const TMA_FACTOR: u64 = 6;
const FAILURES_SHOWN: usize = 8;

/// A path of the compiler that enough cases must really take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Path {
    MatrixInstruction,
    AsyncCopy,
    TensorLoad,
    TensorStore,
    Cluster,
    StagedStore,
    Shuffle,
}

/// A case that matched the reference.
struct Passed {
    paths: BTreeSet<Path>,
    is_sharp: bool,
}

fn paths(plan: &ProgramPlan) -> BTreeSet<Path> {
    let mut paths = BTreeSet::from_iter(plan.uses_matrix_instruction().then_some(Path::MatrixInstruction));
    paths.extend(plan.schedules().to_string().contains("store(staged)").then_some(Path::StagedStore));
    for kernel in plan.kernels().unwrap() {
        Stmt::walk(&kernel.body, &mut |stmt| {
            paths.extend(match stmt {
                Stmt::CopyAsync { .. } => Some(Path::AsyncCopy),
                Stmt::TensorLoad { .. } => Some(Path::TensorLoad),
                Stmt::TensorStore { .. } => Some(Path::TensorStore),
                Stmt::Sync(SyncOp::Arrive { peer: Some(_), .. }) => Some(Path::Cluster),
                Stmt::Shuffle { .. } => Some(Path::Shuffle),
                _ => None,
            })
        });
    }
    paths
}

/// Devices get different cases from the same seeds, so that a run over all of them sees more.
fn rng_for(device: &TestDevice, seed: u64) -> Rng {
    Rng::with_seed(device.target.name.bytes().fold(seed, |hash, byte| hash.wrapping_mul(131) ^ u64::from(byte)))
}

/// The settings that select one case. A crash leaves no report, so with --nocapture they are printed as it starts.
fn command(device: &TestDevice, seed: u64) -> String {
    let command = format!("EINSMITH_TEST_DEVICE={} EINSMITH_TEST_SEED={seed} EINSMITH_TEST_CASES=1", device.name);
    if std::env::args().any(|argument| argument == "--nocapture") {
        eprintln!("{command}");
    }
    command
}

/// What `attempt` gives, with a panic as a failure.
fn without_panic<T>(attempt: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("a panic: {}", text.unwrap_or_default()))
    })
}

/// Runs the case of one seed, unless it does not take the path that is `wanted`. A failure gives a report.
fn run(
    device: &TestDevice,
    seed: u64,
    hardship: Option<Hardship>,
    wanted: Option<Path>,
) -> Result<Option<Passed>, String> {
    let (mut rng, command) = (rng_for(device, seed), command(device, seed));
    let drawn = program::draw(&mut rng, device.target, seed.is_multiple_of(3), hardship);
    let mut asked = String::new();
    let attempt = without_panic(|| {
        let mut trial = Trial::new(&drawn.case, device)?;
        // A CPU's plans for large calls differ in kind from those for small ones, and must serve them too.
        if device.is_cpu() && one_in(&mut rng, 3) {
            trial.expect_larger(1024);
        }
        let plan = schedule::draw(&mut rng, &trial, &drawn, device, &mut asked)?;
        let paths = if device.is_cpu() { BTreeSet::new() } else { paths(&plan) };
        if wanted.is_some_and(|path| !paths.contains(&path)) {
            return Ok(None);
        }
        Ok(Some(Passed { paths, is_sharp: trial.run(plan)?.is_sharp }))
    });
    let data = hardship.map_or("small integers".to_owned(), |hardship| format!("{hardship:?}"));
    let report = |problem| {
        format!(
            "{command} cargo test --test main property\n{problem}\ndata: {data}\nasked for: {asked}\n{}",
            drawn.case
        )
    };
    attempt.map_err(report)
}

/// The paths that a device's cases must take, each with how many cases in a hundred must.
fn quotas(device: &TestDevice) -> Vec<(Path, usize)> {
    let (target, features) = (device.target, device.target.features);
    let wanted = [
        (Path::MatrixInstruction, !target.mma.is_empty(), 25),
        (Path::AsyncCopy, features.async_copy, 2),
        (Path::TensorLoad, features.tma, 5),
        (Path::TensorStore, features.tma, 1),
        (Path::Cluster, target.limits.cluster > 1, 1),
        (Path::StagedStore, !device.is_cpu(), 2),
        (Path::Shuffle, !device.is_cpu(), 2),
    ];
    wanted.into_iter().filter(|(_, applies, _)| *applies).map(|(path, _, share)| (path, share)).collect()
}

/// Each device with each of its seeds, of which it usually has `usual`.
fn jobs(devices: &[TestDevice], usual: u64) -> Vec<(&TestDevice, u64)> {
    let first = setting("EINSMITH_TEST_SEED").unwrap_or(0);
    let seeds = |device: &TestDevice| {
        let usual = usual * if device.target.features.tma { TMA_FACTOR } else { 1 };
        first..first + setting("EINSMITH_TEST_CASES").unwrap_or(usual)
    };
    devices.iter().flat_map(|device| seeds(device).map(move |seed| (device, seed))).collect()
}

fn require_all<T>(results: Vec<Result<T, String>>) -> Vec<T> {
    let (passed, mut failures): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
    failures.sort_by_key(String::len);
    let (count, shown) = (failures.len(), failures.iter().take(FAILURES_SHOWN).format("\n\n"));
    assert!(count == 0, "{count} of {} cases failed. The shortest:\n\n{shown}", count + passed.len());
    passed
}

/// Prints how many `cases` have each shape, and requires each of the `quotas`, which are out of a hundred.
fn require_quotas<S: Copy + Debug + Hash + Ord>(cases: &[BTreeSet<S>], quotas: &[(S, usize)]) {
    let counts = cases.iter().flatten().counts();
    println!("{} cases passed; {:?}", cases.len(), counts.iter().sorted().format(" "));
    for (shape, share) in quotas {
        let found = counts.get(shape).copied().unwrap_or(0);
        assert!(100 * found >= share * cases.len(), "only {found} of {} cases have {shape:?}", cases.len());
    }
}

#[test]
fn random_contractions_match_the_reference() {
    let devices = all_devices();
    let jobs = jobs(&devices, USUAL_CASES);
    let passed = require_all(in_parallel(&jobs, |&(device, seed)| run(device, seed, None, None)));
    let reach_quotas = |device: &TestDevice| {
        let own = jobs.iter().zip(&passed).filter(|((of, _), _)| of.name == device.name).collect_vec();
        let mut counts = own.iter().flat_map(|(_, run)| run.iter().flat_map(|run| run.paths.clone())).counts();
        println!("{}: {} cases passed; {:?}", device.name, own.len(), counts.iter().sorted().format(" "));
        let next = own.last().map_or(0, |((_, seed), _)| seed + 1);
        // A few cases that reproduce a failure have no quota.
        for (path, share) in quotas(device).into_iter().filter(|_| own.len() >= USUAL_CASES as usize) {
            let (mut spare, found) = (next..next + SPARE_CASES, counts.entry(path).or_default());
            while *found < (own.len() * share).div_ceil(100) {
                let seed = spare.next().ok_or_else(|| format!("{}: only {found} cases took {path:?}", device.name))?;
                *found += usize::from(run(device, seed, None, Some(path))?.is_some());
            }
        }
        Ok(())
    };
    require_all(in_parallel(&devices, reach_quotas));
}

#[test]
fn random_contractions_match_the_reference_on_hard_data() {
    let devices = all_devices();
    let hardship = |seed: u64| Hardship::ALL[seed as usize % Hardship::ALL.len()];
    let jobs = jobs(&devices, HARD_CASES);
    let passed = require_all(in_parallel(&jobs, |&(device, seed)| run(device, seed, Some(hardship(seed)), None)));
    // A bound that admits anything would pass a wrong kernel too.
    let sharpness = jobs.iter().zip(passed.iter().flatten()).map(|((_, seed), run)| (hardship(*seed), run.is_sharp));
    for (hardship, runs) in sharpness.into_group_map() {
        let (sharp, all) = (runs.iter().filter(|&&is_sharp| is_sharp).count(), runs.len());
        println!("{hardship:?}: {sharp} of {all} cases have a sharp bound");
        assert!(2 * sharp >= all || all < HARD_CASES as usize, "{hardship:?}: only {sharp} of {all} bounds are sharp");
    }
}

/// One of `options`.
fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

/// A generator for the choice numbered `number`, which leaves the rest of a case as `rng` draws it.
fn aside(rng: &Rng, number: usize) -> Rng {
    Rng::with_seed(rng.get_seed() ^ (number as u64 + 1)).fork()
}

/// True once in `times`.
fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}
