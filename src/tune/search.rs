//! The state of one problem's tuning, which a journal in the cache folder keeps across runs.

use crate::api::cache::{self, Cache, Key};
use crate::api::job::Job;
use crate::api::tunings::{self, Tuning, Tunings};
use crate::api::{Error, files};
use einsmith_compiler::program::NamedProblem;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// How much to spend on each problem.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Budget {
    pub(crate) seconds: f64,
    pub(crate) candidates: usize,
}

/// What became of one candidate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(crate) schedule: String,
    /// The cost model's seconds.
    pub(crate) estimate: Option<f64>,
    /// Its time, if its result was right.
    pub(crate) seconds: Option<f64>,
    /// Whether it was so slow that it was timed by a single launch.
    pub(crate) rough: bool,
    /// Why it has no time.
    pub(crate) rejected: Option<String>,
    /// The host's seconds for compiling it.
    pub(crate) compiling: f64,
    /// The host's seconds for checking and timing it.
    pub(crate) measuring: f64,
}

/// The best schedule for a problem.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Winner {
    pub(crate) schedule: String,
    pub(crate) seconds: f64,
}

/// A line of the journal.
#[derive(Serialize, Deserialize)]
enum Entry {
    Tried {
        trial: Trial,
        /// The seconds spent on the problem when the trial ended.
        spent: f64,
    },
    Finished {
        budget: Budget,
        winner: Winner,
    },
}

/// One problem to tune.
pub(crate) struct Search {
    pub(crate) name: String,
    pub(crate) job: Job,
    /// Every trial, those of earlier runs too.
    pub(crate) trials: Vec<Trial>,
    /// The winner or the reason that there is none, once the search is over.
    pub(crate) outcome: Option<Result<Winner, String>>,
    /// Whether an earlier run had already finished it.
    pub(crate) was_finished: bool,
    /// The schedule that the tuning file had for it.
    incumbent: Option<String>,
    journal: Option<PathBuf>,
    spent_before: f64,
    started: Option<Instant>,
}

impl Search {
    pub(crate) fn new(name: String, job: Job, tunings: &Tunings, cache: &Cache) -> Search {
        let (problem, destination) = (NamedProblem::of(job.program.signature(), &job.problem), &job.destination);
        let tunings = tunings.of(&job.program, destination);
        let tuned = tunings::by_distance(&tunings, &problem, &job.given().to_string())
            .take_while(|tuning| tuning.problem == problem);
        let incumbent = tuned.map(|tuning| &tuning.schedule).find(|tuned| job.admits(tuned) && job.fits(tuned));
        let incumbent = incumbent.map(ToString::to_string);
        let device = (destination.target.name, &destination.model, destination.units);
        let limits = (job.given().to_string(), job.cap);
        let journal = cache.path(cache::TRIALS, Key::of(&(job.program.definition(), device, &job.problem, limits)));
        let (trials, outcome, started) = (vec![], None, None);
        Search { name, job, trials, outcome, was_finished: false, incumbent, journal, spent_before: 0.0, started }
    }

    /// Takes up where earlier runs stopped. A line that a killed run left unfinished is passed over.
    pub(crate) fn resume(&mut self, budget: Budget) {
        let text = self.journal.as_ref().and_then(|path| files::read_text(path).ok()).unwrap_or_default();
        for entry in text.lines().flat_map(serde_json::from_str) {
            match entry {
                Entry::Tried { trial, spent } => {
                    self.trials.push(trial);
                    self.spent_before = self.spent_before.max(spent);
                }
                Entry::Finished { budget: done, winner }
                    if done.seconds >= budget.seconds && done.candidates >= budget.candidates =>
                {
                    (self.outcome, self.was_finished) = (Some(Ok(winner)), true);
                }
                Entry::Finished { .. } => {}
            }
        }
    }

    /// Forgets what earlier runs tried.
    pub(crate) fn restart(&self) {
        let _ = self.journal.as_ref().map(fs::remove_file);
    }

    /// Starts its clock, and gives the seconds that are left of `budget`.
    pub(super) fn start(&mut self, budget: Budget) -> f64 {
        self.started = Some(Instant::now());
        (budget.seconds - self.spent_before).max(0.0)
    }

    pub(crate) fn spent(&self) -> f64 {
        self.spent_before + self.started.map_or(0.0, |started| started.elapsed().as_secs_f64())
    }

    /// The schedules that have been tried.
    pub(crate) fn tried(&self) -> HashSet<String> {
        self.trials.iter().map(|trial| trial.schedule.clone()).collect()
    }

    /// The time of the compiler's own choice, which need not be the candidate with the best estimate.
    pub(crate) fn untuned_seconds(&self) -> Option<f64> {
        let chosen = self.job.plan_as_given().ok()?.schedules().to_string();
        self.trials.iter().find(|trial| trial.schedule == chosen)?.seconds
    }

    /// The fastest candidate so far.
    fn best(&self) -> Option<Winner> {
        let timed = self.trials.iter().filter_map(|trial| Some((trial, trial.seconds?)));
        let (trial, seconds) =
            timed.filter(|(trial, _)| !self.is_rejected(&trial.schedule)).min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Winner { schedule: trial.schedule.clone(), seconds })
    }

    fn is_rejected(&self, schedule: &str) -> bool {
        self.trials.iter().any(|trial| trial.rejected.is_some() && trial.schedule == schedule)
    }

    /// The winners of earlier runs.
    pub(super) fn contenders(&self) -> Vec<String> {
        let winners = self.incumbent.iter().cloned().chain(self.best().map(|best| best.schedule));
        winners.unique().filter(|schedule| !self.is_rejected(schedule)).collect()
    }

    /// Keeps a trial. A new best reaches the tuning file before the journal says that it need not be tried again.
    pub(super) fn add(&mut self, trial: Trial, tunings: &Path) -> Result<(), Error> {
        let before = self.best().map_or(f64::INFINITY, |best| best.seconds);
        self.trials.push(trial.clone());
        if let Some(seconds) = trial.seconds.filter(|&seconds| seconds < before) {
            self.record(&Winner { schedule: trial.schedule.clone(), seconds }, tunings)?;
        }
        self.append(&Entry::Tried { trial, spent: self.spent() });
        Ok(())
    }

    /// Ends the search with `winner`, or else with the fastest candidate so far.
    pub(super) fn finish(&mut self, winner: Option<Winner>, budget: Budget, tunings: &Path) -> Result<(), Error> {
        let Some(winner) = winner.or_else(|| self.best()) else {
            let reason = self.trials.iter().find_map(|trial| trial.rejected.as_deref()).unwrap_or("none is legal");
            self.outcome = Some(Err(format!("no candidate ran correctly: {reason}")));
            return Ok(());
        };
        self.record(&winner, tunings)?;
        self.append(&Entry::Finished { budget, winner: winner.clone() });
        self.outcome = Some(Ok(winner));
        Ok(())
    }

    /// Writes the winner of an earlier run to the tuning file, which may be another one this time.
    pub(super) fn record_outcome(&self, tunings: &Path) -> Result<(), Error> {
        self.outcome.iter().flatten().try_for_each(|winner| self.record(winner, tunings))
    }

    /// Writes `winner` to the tuning file. An entry whose schedule it has just beaten goes, whatever time that claims.
    fn record(&self, winner: &Winner, tunings: &Path) -> Result<(), Error> {
        let Job { program, destination, problem, .. } = &self.job;
        let mut tuning = Tuning::new(program, destination, problem, winner.schedule.parse()?, Some(winner.seconds));
        tuning.given = self.job.given().to_string();
        let is_beaten = |old: &Tuning| !self.was_finished && self.tried().contains(&old.schedule.to_string());
        Tunings::update(tunings, |tunings| tunings.insert(tuning, is_beaten)).map(drop)
    }

    /// Without a cache folder to write in, a run cannot be resumed, but it still runs.
    fn append(&self, entry: &Entry) {
        let Some(path) = &self.journal else { return };
        let line = format!("\n{}", serde_json::to_string(entry).expect("plain data encodes"));
        let file = fs::create_dir_all(files::folder_of(path))
            .and_then(|()| File::options().append(true).create(true).open(path));
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }
}
