//! Runs a group through worker processes: some compile its candidates in batches, and one tries each on every size.

use super::Session;
use super::benchmark::Benchmark;
use super::candidate::Numbered;
use super::client::{Client, Outcome, Validation};
use super::log::Log;
use super::rank::Ranking;
use super::sweep::{Case, Sweep};
use crate::api::device::is_simulator;
use crate::api::job::CompiledCandidate;
use crate::measure::worker::{COMPILE_LIMIT, CompileFailure, GENERAL_LIMIT, Pool, Worker};
use einsmith_compiler::schedule::Schedules;
use einsmith_runtime::Executable;
use einsmith_runtime::manifest::Variant;
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// About how many kernels are compiled, and held, at a time.
const BATCH: usize = 256;
/// Under a budget, about how many runs lie between two looks at the clock.
const RUNS_PER_LOOK: usize = 32;
/// The most seconds that a pass takes, unless a single launch is longer.
const LONGEST_PASS: f64 = 0.5;

/// The workers of a run.
pub struct Trials<'a> {
    session: &'a Session,
    log: &'a Log<'a>,
    builders: Pool,
    runner: Worker<Client>,
}

/// Sizes of one class share the kernel of a schedule.
#[derive(PartialEq, Eq, Hash)]
struct KernelKey {
    class: usize,
    schedules: Schedules,
}

/// A kernel, or what stands in the results for the lack of one.
type Compiled = Result<Arc<CompiledCandidate>, Outcome>;

impl<'a> Trials<'a> {
    pub fn new(session: &'a Session, log: &'a Log) -> Trials<'a> {
        // It comes first, since a GPU may admit one process only. A failure comes up again with the first size.
        let mut runner = session.launcher.worker();
        let _ = runner.open_device();
        Trials { session, log, builders: Pool::new(&session.launcher), runner }
    }

    /// Runs the compiler's choice, then the file's candidates from the most promising until a limit is reached.
    pub fn run<'s>(&mut self, sweep: Sweep<'s>, deadline: Option<Instant>) -> miette::Result<Benchmark<'s>> {
        let tunings = self.session.tunings.of(&sweep.program, sweep.destination);
        let choose =
            |case| sweep.job(case).tuned(&tunings).plan().map(|(plan, _)| (plan.schedules(), plan.floor().seconds));
        let (choices, floors): (Vec<_>, _) = sweep.cases.par_iter().map(choose).collect::<Result<_, _>>()?;
        let (mut ranking, mut benchmark) = (Ranking::new(&sweep), Benchmark::new(sweep, floors));

        let most = self.session.max_candidates.unwrap_or(usize::MAX);
        let planned = 1 + ranking.left().min(most);
        let batch = if deadline.is_some() { RUNS_PER_LOOK.div_ceil(choices.len().max(1)) } else { BATCH };
        let mut done = 0;
        while !benchmark.must_stop() {
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            let count = if is_late { 0 } else { batch.min(most - (benchmark.solutions.len() - 1)) };
            ranking.take(&benchmark.sweep, count).into_iter().for_each(|candidate| benchmark.add(Some(candidate)));
            let fresh = done..benchmark.solutions.len();
            if fresh.is_empty() {
                break;
            }
            done = fresh.end;
            self.run_batch(&mut benchmark, &choices, fresh, planned)?;
        }
        let limit = if done > most {
            "--max-candidates"
        } else if benchmark.must_stop() {
            "ExitOnFails"
        } else {
            "--budget"
        };
        self.log.ranking(&benchmark, &ranking, limit)?;
        Ok(benchmark)
    }

    /// Runs each size that has a winner on the variant that `library` chooses for it, and returns how many fail.
    pub fn rerun(&mut self, benchmark: &Benchmark, library: &Executable) -> miette::Result<usize> {
        let (sweep, mut failures) = (&benchmark.sweep, 0);
        for (case, winner) in sweep.cases.iter().zip(&benchmark.winners) {
            let Some(winner) = winner else { continue };
            let outcome = self.begin(sweep, case).and_then(|setup| {
                let variant = library.variant(&case.problem).ok_or("the library has no kernel for this size")?;
                self.measure(variant, Some(0.0), setup + winner.seconds)
            });
            let outcome = outcome.unwrap_or_else(Outcome::failed);
            failures += usize::from(outcome.validation == Validation::Failed);
            self.log.rerun(sweep, case, &outcome)?;
        }
        Ok(failures)
    }

    /// Tries `solutions` on every size, a few classes of sizes at a time. `choices` are the compiler's, by size.
    fn run_batch(
        &mut self,
        benchmark: &mut Benchmark,
        choices: &[Schedules],
        solutions: Range<usize>,
        planned: usize,
    ) -> miette::Result<()> {
        let classes = (0..choices.len()).into_group_map_by(|&case| benchmark.sweep.cases[case].class);
        let classes = classes.into_values().sorted().collect_vec();
        for classes in classes.chunks(BATCH.div_ceil(solutions.len())) {
            let cases = classes.iter().flatten().copied().sorted().collect_vec();
            let wanted = iproduct!(&cases, solutions.clone())
                .filter_map(|(&case, solution)| Some((key(benchmark, choices, solution, case)?, case)));
            let kernels = self.compile(&benchmark.sweep, wanted.collect());
            for case in cases {
                let mut setup = None;
                for solution in solutions.clone() {
                    let compiled = key(benchmark, choices, solution, case).map(|key| &kernels[&key]);
                    let outcome = match compiled {
                        None => Outcome::untimed(Validation::DidNotSatisfyAsserts, None),
                        Some(Err(outcome)) => outcome.clone(),
                        Some(Ok(kernel)) => {
                            let sweep = &benchmark.sweep;
                            // A size that is too large for the device fails alone.
                            let setup = setup.get_or_insert_with(|| self.begin(sweep, &sweep.cases[case])).clone();
                            setup
                                .and_then(|setup| self.try_kernel(sweep, kernel, setup))
                                .unwrap_or_else(Outcome::failed)
                        }
                    };
                    let kernel = compiled.and_then(|compiled| compiled.as_ref().ok());
                    let is_best = benchmark.record(solution, case, kernel, &outcome);
                    self.log.run(benchmark, [solution, planned], case, kernel.map(Arc::as_ref), &outcome, is_best)?;
                }
                if benchmark.must_stop() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Compiles each kernel on all cores, for the size that comes with it.
    fn compile(&self, sweep: &Sweep, wanted: HashMap<KernelKey, usize>) -> HashMap<KernelKey, Compiled> {
        let (builders, count) = (&self.builders, wanted.len());
        let compile = |(key, case): (KernelKey, usize)| {
            let schedules = key.schedules.to_string();
            // A file may ask for a far larger kernel than the tuner would.
            let compiled = match builders.compile(&sweep.job(&sweep.cases[case]), &schedules, GENERAL_LIMIT) {
                Ok(kernel) => {
                    builders.preload(&kernel.variant, count);
                    Ok(Arc::new(kernel))
                }
                Err(CompileFailure::Refused(reason)) => Err(Outcome::untimed(Validation::Invalid, Some(reason))),
                Err(CompileFailure::Failed(reason)) => Err(Outcome::failed(format!("{reason}, with {schedules}"))),
            };
            (key, compiled)
        };
        wanted.into_par_iter().map(compile).collect()
    }

    /// Puts a size on the device, and gives the seconds that this took. Resetting and checking D takes no longer.
    fn begin(&mut self, sweep: &Sweep, case: &Case) -> Result<f64, String> {
        let start = Instant::now();
        // No kernel runs yet, and the oracle takes as long as the file's `NumElementsToValidate` makes it.
        self.runner.begin(&sweep.job(case), Client::new(sweep, case), f64::INFINITY)?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn try_kernel(&mut self, sweep: &Sweep, kernel: &CompiledCandidate, setup: f64) -> Result<Outcome, String> {
        let known = is_simulator(&self.session.launcher.device).then_some(kernel.estimate);
        let usual = setup + f64::from(sweep.globals.passes) * LONGEST_PASS + 10.0 * kernel.estimate;
        self.measure(&kernel.variant, known, usual)
    }

    /// `usual` is the seconds that it should take, apart from loading the kernel.
    fn measure(&mut self, variant: &Variant, known: Option<f64>, usual: f64) -> Result<Outcome, String> {
        let launcher = &self.session.launcher;
        // Not every kernel is preloaded.
        let loading = if launcher.compiles_on_load() { COMPILE_LIMIT } else { 0.0 };
        self.runner.measure(variant, known, loading + launcher.hang_limit(usual))
    }
}

/// What a solution runs on a size, if it is for that size.
fn key(benchmark: &Benchmark, choices: &[Schedules], solution: usize, case: usize) -> Option<KernelKey> {
    let (sweep, size) = (&benchmark.sweep, &benchmark.sweep.cases[case]);
    let schedules = match &benchmark.solutions[solution].candidate {
        Some(Numbered { candidate, .. }) => sweep.admits(&candidate.conditions, size).then(|| candidate.schedules())?,
        None => choices[case].clone(),
    };
    Some(KernelKey { class: size.class, schedules })
}
