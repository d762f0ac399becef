//! Runs one group: compiles its candidates in batches, tries each on every size, and keeps the winners.

use super::candidate::Candidate;
use super::data::Data;
use super::log::Log;
use super::rank::Ranking;
use super::subject::{Case, Subject};
use super::trial::{self, Outcome, Trial, Validation};
use super::{Session, solution};
use crate::api::device::is_simulator;
use crate::api::error::{Error, one_line};
use einsmith_compiler::schedule::Schedules;
use einsmith_runtime::Executable;
use einsmith_runtime::manifest::Variant;
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

/// About how many kernels are compiled, and held, at a time.
const BATCH: usize = 256;
/// Under a budget, about how many runs lie between two looks at the clock.
const RUNS_PER_LOOK: usize = 32;
/// The name of the compiler's own choice among the solutions.
const OWN_CHOICE: &str = "einsmith";

/// A column of the results: one of the file's candidates, or the compiler's choice for each size.
pub struct Entrant {
    pub name: String,
    pub candidate: Option<(u64, Candidate)>,
    /// For each size, the time in each pass; empty where it failed or was skipped.
    pub seconds: Vec<Vec<f64>>,
}

/// A compiled schedule.
#[derive(Clone)]
pub struct Kernel {
    pub executable: Executable,
    estimate: f64,
}

impl Kernel {
    pub fn variant(&self) -> &Variant {
        &self.executable.manifest().variants[0]
    }
}

/// The fastest valid kernel on one size.
#[derive(Clone)]
pub struct Winner {
    pub entrant: usize,
    pub seconds: f64,
    pub kernel: Kernel,
}

pub struct Benchmark<'a> {
    pub subject: Subject<'a>,
    pub entrants: Vec<Entrant>,
    /// By size.
    pub winners: Vec<Option<Winner>>,
    /// By size, the least time that the device could take.
    pub floors: Vec<f64>,
    /// How many runs came to each end.
    pub tally: BTreeMap<Validation, usize>,
    /// By size, the compiler's own choice.
    choices: Vec<Schedules>,
    data: [Data; 4],
}

impl<'a> Benchmark<'a> {
    /// Runs the compiler's choice, then the file's candidates from the most promising until a limit is reached.
    pub fn run(subject: Subject<'a>, session: &Session, deadline: Option<Instant>, log: &Log) -> miette::Result<Self> {
        let tunings = session.tunings.of(&subject.program, subject.destination);
        let choose = |case| subject.choose(case, &tunings).map(|plan| (plan.schedules(), plan.floor().seconds));
        let (choices, floors) = subject.cases.par_iter().map(choose).collect::<Result<_, _>>()?;
        let (winners, data) = (vec![None; subject.cases.len()], trial::data(&subject));
        let mut ranking = Ranking::new(&subject);
        let mut benchmark =
            Benchmark { subject, entrants: Vec::new(), winners, floors, tally: BTreeMap::new(), choices, data };

        let most = session.max_candidates.unwrap_or(usize::MAX);
        let planned = 1 + ranking.left().min(most);
        let batch = if deadline.is_some() { RUNS_PER_LOOK.div_ceil(benchmark.floors.len().max(1)) } else { BATCH };
        benchmark.enter(None);
        let mut done = 0;
        while !benchmark.must_stop() {
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            let count = if is_late { 0 } else { batch.min(most - (benchmark.entrants.len() - 1)) };
            ranking.take(&benchmark.subject, count).into_iter().for_each(|candidate| benchmark.enter(Some(candidate)));
            if done == benchmark.entrants.len() {
                break;
            }
            benchmark.run_batch(done, planned, session, log)?;
            done = benchmark.entrants.len();
        }
        let limit = if done > most {
            "--max-candidates"
        } else if benchmark.must_stop() {
            "ExitOnFails"
        } else {
            "--budget"
        };
        log.ranking(&benchmark, &ranking, limit)?;
        Ok(benchmark)
    }

    pub fn failures(&self) -> usize {
        self.tally.get(&Validation::Failed).copied().unwrap_or(0)
    }

    pub fn must_stop(&self) -> bool {
        self.failures() > 0 && self.subject.globals.exit_on_fails == 2
    }

    fn enter(&mut self, candidate: Option<(u64, Candidate)>) {
        let name =
            candidate.as_ref().map_or(OWN_CHOICE.into(), |(ordinal, _)| solution::name(self.subject.group, *ordinal));
        self.entrants.push(Entrant { name, candidate, seconds: vec![Vec::new(); self.subject.cases.len()] });
    }

    /// What an entrant runs on a size, if it is for that size.
    fn schedules(&self, entrant: usize, case: usize) -> Option<Schedules> {
        match &self.entrants[entrant].candidate {
            Some((_, it)) => self.subject.admits(&it.conditions, &self.subject.cases[case]).then(|| it.schedules()),
            None => Some(self.choices[case].clone()),
        }
    }

    /// Tries the entrants from `first` on every size, a few classes of sizes at a time.
    fn run_batch(&mut self, first: usize, planned: usize, session: &Session, log: &Log) -> miette::Result<()> {
        let entrants = first..self.entrants.len();
        let classes = (0..self.floors.len()).into_group_map_by(|&case| self.subject.cases[case].class);
        let classes = classes.into_values().sorted().collect_vec();
        for classes in classes.chunks(BATCH.div_ceil(entrants.len())) {
            let cases = classes.iter().flatten().copied().sorted().collect_vec();
            let key = |this: &Self, entrant, case: usize| {
                Some((this.subject.cases[case].class, this.schedules(entrant, case)?))
            };
            let wanted = iproduct!(&cases, entrants.clone())
                .filter_map(|(&case, entrant)| Some((key(self, entrant, case)?, case)));
            let compile = |(key, case): ((usize, Schedules), usize)| {
                let kernel = compile(&self.subject, &self.subject.cases[case], &key.1, session);
                (key, kernel)
            };
            let kernels: HashMap<_, _> = wanted.collect::<HashMap<_, _>>().into_par_iter().map(compile).collect();
            for case in cases {
                let kernels = entrants.clone().map(|entrant| kernels.get(&key(self, entrant, case)?)).collect_vec();
                for (entrant, outcome) in entrants.clone().zip(self.try_all(case, &kernels, session)) {
                    let kernel = kernels[entrant - first].and_then(|kernel| kernel.as_ref().ok());
                    let is_best = self.record(entrant, case, kernel, &outcome);
                    log.run(self, [entrant, planned], case, kernel, &outcome, is_best)?;
                }
                if self.must_stop() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn try_all(&self, case: usize, kernels: &[Option<&Compiled>], session: &Session) -> Vec<Outcome> {
        let trial = LazyCell::new(|| Trial::new(&session.device, &self.subject, &self.subject.cases[case], &self.data));
        let outcome = |kernel: &Option<&Compiled>| match kernel {
            None => Outcome::untimed(Validation::DidNotSatisfyAsserts, None),
            Some(Err((validation, reason))) => Outcome::untimed(*validation, Some(reason.clone())),
            Some(Ok(kernel)) => match &*trial {
                Ok(trial) => {
                    trial.run(&kernel.executable, is_simulator(session.device.info()).then_some(kernel.estimate))
                }
                // A size that is too large for the device fails alone.
                Err(error) => Outcome::untimed(Validation::Failed, Some(one_line(error))),
            },
        };
        kernels.iter().map(outcome).collect()
    }

    /// Notes an outcome, and says whether it is the best so far on its size.
    fn record(&mut self, entrant: usize, case: usize, kernel: Option<&Kernel>, outcome: &Outcome) -> bool {
        *self.tally.entry(outcome.validation).or_default() += 1;
        self.entrants[entrant].seconds[case].clone_from(&outcome.seconds);
        let Some((kernel, seconds)) = kernel.zip(outcome.seconds.iter().copied().reduce(f64::min)) else {
            return false;
        };
        let is_best = self.winners[case].as_ref().is_none_or(|winner| seconds < winner.seconds);
        if is_best {
            self.winners[case] = Some(Winner { entrant, seconds, kernel: kernel.clone() });
        }
        is_best
    }

    /// Runs each size that has a winner on the variant that `library` chooses for it, and returns how many fail.
    pub fn rerun(&self, library: &Executable, session: &Session, log: &Log) -> miette::Result<usize> {
        let mut failures = 0;
        for (case, _) in self.subject.cases.iter().zip(&self.winners).filter(|(_, winner)| winner.is_some()) {
            let outcome = Trial::new(&session.device, &self.subject, case, &self.data)?.run(library, Some(0.0));
            failures += usize::from(outcome.validation == Validation::Failed);
            log.rerun(&self.subject, case, &outcome)?;
        }
        Ok(failures)
    }
}

/// A kernel, or the verdict on its schedule and the reason.
type Compiled = Result<Kernel, (Validation, String)>;

fn compile(subject: &Subject, case: &Case, schedules: &Schedules, session: &Session) -> Compiled {
    let failed = |error: &dyn std::error::Error| (Validation::Failed, format!("{}, with {schedules}", one_line(error)));
    let plan = subject.plan(case, schedules).map_err(|error| match error {
        Error::Schedule(refusal) => (Validation::Invalid, refusal.to_string()),
        bug => failed(&bug),
    })?;
    let manifest = subject.manifest(vec![subject.compile(&plan).map_err(|error| failed(&error))?]);
    // SAFETY: the compiler has just made the manifest.
    let executable = unsafe { Executable::new(&session.device, manifest) }.map_err(|error| failed(&error))?;
    // This loads the code, which on a GPU is a second compilation, while all cores are still at work.
    executable.bind(&case.problem).map_err(|error| failed(&error))?;
    Ok(Kernel { executable, estimate: plan.estimate() })
}
