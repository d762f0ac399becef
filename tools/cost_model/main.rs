//! Keeps the timings that the GPU cost model is fitted to, and fits it. docs/internals/cost-model.md says how.

mod boost;
mod fit;
mod timings;

use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{Source, check};
use einsmith_compiler::search::cost::{Correction, Weights};
use einsmith_compiler::target::Target;
use einsmith_compiler::{CompileRequest, plan};
use fit::Sample;
use itertools::{Either, Itertools};
use rayon::prelude::*;
use std::error::Error;
use std::io::{Write, stdout};
use std::process::ExitCode;
use std::{env, fs};
use timings::{Series, Timings};

const USAGE: &str = "usage: cargo test --bench cost_model -- COMMAND, with paths from the repository's root
    add LOG...              adds the logs of `einsmith tune --log` to bench/timings.txt
    fit [CARD [WEIGHT...]]  prints weights that are fitted to the timings of the card whose name contains CARD;
                            if some weights are named, the others stay as they are
    correct CARD            grows the trees that correct the weights in use, and writes them into the compiler's source
    validate CARD           says how well such trees rank the schedules of problems that they have not seen";
const CORRECTION: &str = "compiler/src/search/cost/correction.txt";
/// `validate` holds out one of so many problems at a time.
const FOLDS: usize = 4;
const TIMINGS: &str = "bench/timings.txt";
/// If the favourites take more than this of the fastest's times, the model lacks a count.
const WORST_FIT: f64 = 1.15;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> ExitCode {
    // `cargo bench` adds an option of its own.
    let arguments = env::args().skip(1).filter(|argument| argument != "--bench").collect_vec();
    let outcome = match &arguments.iter().map(String::as_str).collect_vec()[..] {
        ["add", logs @ ..] if !logs.is_empty() => add(logs),
        ["fit"] => refit("", &[]),
        ["fit", card, names @ ..] => refit(card, names),
        ["correct", card] => correct(card),
        ["validate", card] => validate(card),
        _ => Err(USAGE.into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn read<T>(path: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Outcome<T> {
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    Ok(parse(&text).map_err(|error| format!("{path}, {error}"))?)
}

fn add(logs: &[&str]) -> Outcome {
    let mut timings: Timings = read(TIMINGS, str::parse)?;
    let added: usize = logs.iter().map(|log| read(log, |text| timings.add_log(text))).sum::<Outcome<_>>()?;
    einsmith_runtime::replace_file(TIMINGS.as_ref(), |file| write!(file, "{timings}"))?;
    let total: usize = timings.series().map(|series| series.microseconds.len()).sum();
    writeln!(stdout(), "took {added} timings; {TIMINGS} has {total}, of {} problems", timings.series().count())?;
    Ok(())
}

/// A problem's name and target, and those of its timings that the model can be fitted to.
struct Timed {
    name: String,
    target: String,
    samples: Vec<Sample>,
}

/// The problems that were timed on the card whose name contains `card`.
fn timed_on(card: &str) -> Outcome<Vec<Timed>> {
    let timings: Timings = read(TIMINGS, str::parse)?;
    let chosen = timings.series().filter(|series| series.workload.device.contains(card)).collect_vec();
    if chosen.iter().map(|series| &series.workload.device).unique().count() != 1 {
        let cards = timings.series().map(|series| &series.workload.device).unique().join(", ");
        return Err(format!("a fit needs the timings of one card, and {TIMINGS} has those of [{cards}]").into());
    }
    let plan = |series: &&Series| {
        let (name, target) = (series.workload.name.clone(), series.workload.target.clone());
        let samples = samples(series).map_err(|error| format!("{name}: {error}"))?;
        Ok(Timed { name, target, samples })
    };
    let mut timed: Vec<_> = chosen.par_iter().map(plan).collect::<Outcome<_>>()?;
    timed.retain(|problem| !problem.samples.is_empty());
    let used: usize = timed.iter().map(|problem| problem.samples.len()).sum();
    if used == 0 {
        return Err("none of the timings is of a GPU schedule that the planner accepts".into());
    }
    let all: usize = chosen.iter().map(|series| series.microseconds.len()).sum();
    writeln!(stdout(), "{used} of {all} timings are of legal schedules that do not spill")?;
    Ok(timed)
}

/// Shows a problem's favourite under `estimate`, beside its fastest.
fn compare(name: &str, samples: &[Sample], estimate: impl Fn(&Sample) -> f64) -> Outcome {
    let pair @ [favourite, fastest] = fit::favourite_and_fastest(samples, &estimate);
    writeln!(stdout(), "{name}: the favourite takes {:.2} of the fastest's time", favourite.seconds / fastest.seconds)?;
    for sample in pair {
        let (time, estimate) = (sample.seconds * 1e6, estimate(sample) * 1e6);
        writeln!(stdout(), "  {time:.1} us, estimated {estimate:.1}: {}", sample.schedule)?;
    }
    Ok(())
}

fn refit(card: &str, free: &[&str]) -> Outcome {
    let known = Weights::FITTED.clone().each().into_iter().map(|(name, _)| name).collect_vec();
    if let Some(unknown) = free.iter().find(|name| !known.contains(name)) {
        return Err(format!("there is no weight `{unknown}`").into());
    }
    let (names, workloads): (Vec<_>, Vec<_>) = timed_on(card)?.into_iter().map(|it| (it.name, it.samples)).unzip();
    let mut fitted = fit::fit(&workloads, if free.is_empty() { &known } else { free });
    for (name, samples) in names.iter().zip(&workloads) {
        compare(name, samples, |sample| sample.estimate(&fitted))?;
    }
    let [before, after] = [&Weights::FITTED, &fitted].map(|it| fit::regret(&workloads, |sample| sample.estimate(it)));
    writeln!(stdout(), "the favourites take {before:.3} of the fastest's times, and {after:.3} with these weights:")?;
    fitted.each().into_iter().try_for_each(|(name, weight)| writeln!(stdout(), "    {name} = {weight:.4},"))?;
    if after < WORST_FIT { Ok(()) } else { Err("the model does not fit these timings".into()) }
}

/// The problems of `card` that a correction is grown on, and their target.
fn correctable(card: &str) -> Outcome<(Vec<Timed>, String)> {
    let mut timed = timed_on(card)?;
    let commonest = timed.iter().counts_by(|problem| problem.target.clone()).into_iter().max_by_key(|it| it.1);
    let target = commonest.unwrap_or_default().0;
    timed.iter_mut().for_each(|problem| problem.samples.retain(|sample| sample.cost.features.is_some()));
    timed.retain(|problem| problem.target == target && !problem.samples.is_empty());
    if timed.len() < FOLDS {
        return Err(format!("a correction needs {FOLDS} problems of one product each").into());
    }
    Ok((timed, target))
}

fn corrected(correction: &Correction) -> impl Fn(&Sample) -> f64 {
    |sample| sample.cost.seconds * correction.factor(sample.features())
}

fn correct(card: &str) -> Outcome {
    let (timed, target) = correctable(card)?;
    let workloads = timed.iter().map(|problem| &problem.samples[..]).collect_vec();
    let correction = Correction { target, trees: boost::boost(&workloads) };
    timed.iter().try_for_each(|problem| compare(&problem.name, &problem.samples, corrected(&correction)))?;
    let (before, after) =
        (fit::regret(&workloads, |it| it.cost.seconds), fit::regret(&workloads, corrected(&correction)));
    einsmith_runtime::replace_file(CORRECTION.as_ref(), |file| write!(file, "{correction}"))?;
    Ok(writeln!(stdout(), "the favourites take {before:.3} of the fastest's times, and {after:.3} with {CORRECTION}")?)
}

fn validate(card: &str) -> Outcome {
    let (timed, target) = correctable(card)?;
    let workloads = timed.iter().map(|problem| &problem.samples[..]).collect_vec();
    let held_out = |fold: usize| {
        let (held, seen): (Vec<_>, Vec<_>) = workloads.iter().enumerate().partition_map(|(place, &samples)| {
            if place % FOLDS == fold { Either::Left(samples) } else { Either::Right(samples) }
        });
        let correction = Correction { target: target.clone(), trees: boost::boost(&seen) };
        fit::regret(&held, corrected(&correction)).powf(held.len() as f64 / workloads.len() as f64)
    };
    let (before, after) = (fit::regret(&workloads, |it| it.cost.seconds), (0..FOLDS).map(held_out).product::<f64>());
    let report = format!("the favourites take {before:.3} of the fastest's times, and {after:.3} with a correction");
    Ok(writeln!(stdout(), "{report} that has not seen their problem")?)
}

/// The timings whose schedules are still legal, with what the cost model counts of each.
fn samples(Series { workload, microseconds }: &Series) -> Outcome<Vec<Sample>> {
    let program = &check(&Source::new(TIMINGS, &*workload.contraction))?.pop().ok_or("it has no contraction")?;
    let problem = &workload.problem.problem(program.signature())?;
    let target = Target::named(&workload.target).ok_or_else(|| format!("there is no target {}", workload.target))?;
    let sample = |(schedule, microseconds): (&String, &f64)| {
        let (schedules, facts) = (&schedule.parse().ok()?, Facts::of(program.signature(), problem, &[]));
        let plan =
            plan(&CompileRequest { program, target, problem, facts, schedules, units: workload.units, cap: None })
                .ok()?;
        Some(Sample { cost: plan.cost()?, seconds: microseconds / 1e6, schedule: schedule.clone() })
    };
    Ok(microseconds.iter().filter_map(sample).collect())
}
