//! `tune`.

use super::Invocation;
use super::arguments::Tune;
use super::options::OptionError;
use super::output::{complain, note, say};
use super::values::Shard;
use crate::api::cache::{self, Cache};
use crate::api::job::Job;
use crate::api::tunings::Tunings;
use crate::api::{Error, device};
use crate::measure::bench::table::duration;
use crate::measure::workload::Workload;
use crate::tune::slurm::{self, JobArray};
use crate::tune::{Budget, Observer, Search, Trial, Tuner};
use einsmith_compiler::Cap;
use einsmith_compiler::program::NamedProblem;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use serde::Serialize;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// The progress bar's steps for one problem.
const STEPS: u64 = 100;

pub(super) fn tune(options: &Tune, invocation: &Invocation) -> miette::Result<bool> {
    let cache = Cache::of_user();
    let path = options.problem.tunings_path(&cache).ok_or(OptionError::NoTuningFile)?;
    if !options.merge.is_empty() {
        let others: Vec<_> = options.merge.iter().map(|other| Tunings::read(other)).try_collect()?;
        let merged = Tunings::update(&path, |tunings| others.into_iter().for_each(|other| tunings.merge(other)))?;
        say(format!("{} holds {} tuned problems", path.display(), merged.len()))?;
        return Ok(true);
    }
    let (workloads, mut claims) = options.workloads.workloads(&options.program, &options.problem)?;
    claims.check("`--tunings`", [&path])?;
    claims.read_tunings(Some(&path));
    claims.check("`--log`", &options.log)?;
    let known = Tunings::read_if_present(Some(&path))?;
    let slurm = &options.slurm;
    let task = slurm.slurm_task.zip(slurm.slurm_folder.as_ref());
    let (shard, path) = match (slurm.slurm, task) {
        (Some(count), Some((index, folder))) => (Some(Shard { index, count }), slurm::shard_file(folder, index)),
        (Some(shards), None) => return submit(options, invocation, shards, &path),
        (None, _) => (options.shard, path),
    };
    // A file that cannot be written fails now, and a shard with nothing to do still leaves one to merge.
    Tunings::update(&path, |_| {})?;
    let own =
        workloads.into_iter().enumerate().filter(|(position, _)| shard.is_none_or(|shard| shard.holds(*position)));
    let all_tuned = search(options, invocation, own.map(|(_, workload)| workload).collect(), &known, &path)?;
    if let Some((index, folder)) = task.filter(|_| all_tuned) {
        slurm::mark_done(folder, index)?;
    }
    Ok(all_tuned)
}

fn submit(options: &Tune, invocation: &Invocation, shards: u32, tunings: &Path) -> miette::Result<bool> {
    options.schedule.parse()?;
    let (Invocation { launcher, arguments, .. }, wait) = (invocation, options.slurm.wait);
    let jobs = JobArray { launcher, arguments, shards, tunings, options: &options.slurm.sbatch, wait }.submit()?;
    say(format!(
        "job array {} tunes {shards} shards, and job {} merges them into {}",
        jobs.array,
        jobs.merge,
        tunings.display()
    ))?;
    say(format!("their scripts and logs are in {}", jobs.folder.display()))?;
    let all_ran = jobs.failures.is_empty();
    jobs.failures.into_iter().for_each(complain);
    Ok(all_ran)
}

fn search(
    options: &Tune,
    invocation: &Invocation,
    workloads: Vec<Workload>,
    known: &Tunings,
    path: &Path,
) -> miette::Result<bool> {
    let (schedule, cache) = (options.schedule.parse()?, Cache::of_user());
    let device = invocation.open_device(options.device.device.as_deref())?.info().clone();
    let budget = Budget { seconds: options.budget, candidates: options.max_candidates.unwrap_or(u32::MAX) as usize };
    cache.trim(cache::TRIALS);
    let mut searches = vec![];
    for workload in workloads {
        let job = workload.job(&device, options.device.target.as_deref(), schedule.as_ref())?;
        // Only the workers may open a GPU, so this process cannot ask what is free.
        let job = job.capped(Some(options.problem.max_workspace.map_or(Cap::Free(device.memory), Cap::Given)));
        if !job.given().to_string().is_empty() || options.problem.max_workspace.is_some() {
            job.plan()?;
        }
        let mut search = Search::new(workload.name, job, known, &cache);
        if options.restart {
            search.restart()
        } else {
            search.resume(budget)
        }
        searches.push(search);
    }
    if device::is_simulator(&device) {
        note("the simulator checks each candidate, but ranks them by the cost model's estimate");
    }
    say(format!("device: {} ({})", device.id, device.model))?;
    let mut progress = Progress::new(options, searches.len())?;
    let tuner = Tuner { launcher: invocation.workers_for(&device), budget, tunings: path };
    tuner.tune(&mut searches, &mut progress)?;
    progress.bar.finish_and_clear();
    let tuned = searches.iter().filter(|search| matches!(search.outcome, Some(Ok(_)))).count();
    say(format!("{tuned} of {} problems are tuned, in {}", searches.len(), path.display()))?;
    Ok(tuned == searches.len())
}

/// Shows and logs what the tuner finds.
struct Progress<'a> {
    options: &'a Tune,
    bar: ProgressBar,
    finished: u64,
    log: Option<(File, &'a PathBuf)>,
}

/// A line of `--log`, with all that is needed to plan its candidate again.
#[derive(Serialize)]
struct LogLine<'a> {
    workload: &'a str,
    contraction: String,
    #[serde(flatten)]
    problem: NamedProblem,
    target: &'a str,
    /// The card's model.
    device: Option<&'a str>,
    units: u32,
    #[serde(flatten)]
    trial: &'a Trial,
}

impl<'a> Progress<'a> {
    fn new(options: &'a Tune, problems: usize) -> Result<Progress<'a>, Error> {
        let style = ProgressStyle::with_template("{bar:24} {elapsed} {wide_msg}").expect("the template is valid");
        let open = |path: &'a PathBuf| {
            File::options().append(true).create(true).open(path).map(|file| (file, path)).map_err(Error::writing(path))
        };
        let log = options.log.as_ref().map(open).transpose()?;
        Ok(Progress { options, bar: ProgressBar::new(problems as u64 * STEPS).with_style(style), finished: 0, log })
    }
}

impl Observer for Progress<'_> {
    fn tried(&mut self, search: &Search, trial: &Trial) -> Result<(), Error> {
        let share = (search.spent() / self.options.budget).min(1.0);
        self.bar.set_position(self.finished * STEPS + (share * STEPS as f64) as u64);
        self.bar.set_message(format!("{}: {} candidates", search.name, search.trials.len()));
        let Some((file, path)) = &mut self.log else { return Ok(()) };
        let Job { program, destination, problem, .. } = &search.job;
        let (problem, units) = (NamedProblem::of(program.signature(), problem), destination.units);
        let (workload, contraction, target) = (&*search.name, program.definition(), destination.target.name);
        let device = destination.model.as_deref();
        let line = serde_json::json!(LogLine { workload, contraction, problem, target, device, units, trial });
        file.write_all(format!("{line}\n").as_bytes()).map_err(Error::writing(path))
    }

    fn finished(&mut self, search: &Search) -> Result<(), Error> {
        self.finished += 1;
        self.bar.set_position(self.finished * STEPS);
        let mut lines = vec![summary(search)];
        if self.options.rejected {
            let failed =
                search.trials.iter().filter_map(|trial| Some((trial.schedule.clone(), trial.rejected.clone()?)));
            let refused = search
                .job
                .candidates()?
                .into_iter()
                .filter_map(|it| Some((it.schedules.to_string(), it.estimate.err()?.to_string())));
            lines
                .extend(failed.chain(refused).map(|(schedule, reason)| format!("  rejected {schedule}\n    {reason}")));
        }
        self.bar.suspend(|| lines.into_iter().try_for_each(say))
    }
}

fn summary(search: &Search) -> String {
    let winner = match search.outcome.as_ref().expect("it has finished") {
        Ok(winner) => winner,
        Err(reason) => return format!("{}: failed: {reason}", search.name),
    };
    let rejected = search.trials.iter().filter(|trial| trial.rejected.is_some()).count();
    let first_choice = search.untuned_seconds().map(|seconds| format!(" ({} untuned)", duration(seconds)));
    let tried = search.tried().len();
    let plural = if tried == 1 { "" } else { "s" };
    let earlier = if search.was_finished { " by an earlier run (`--restart` tunes it again)" } else { "" };
    format!(
        "{}: {}{}; {tried} candidate{plural} tried in {:.1} s{earlier}, {rejected} rejected\n  {}",
        search.name,
        duration(winner.seconds),
        first_choice.unwrap_or_default(),
        search.spent(),
        winner.schedule
    )
}
