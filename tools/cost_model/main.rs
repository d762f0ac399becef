//! Keeps the timings that the GPU cost model is fitted to, and fits it. docs/performance.md says how to use it.

mod fit;
mod timings;

use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{Source, check};
use einsmith_compiler::search::cost::Weights;
use einsmith_compiler::target::Target;
use einsmith_compiler::{CompileRequest, plan};
use fit::Sample;
use itertools::Itertools;
use rayon::prelude::*;
use std::error::Error;
use std::io::{Write, stdout};
use std::process::ExitCode;
use std::{env, fs};
use timings::{Series, Timings};

const USAGE: &str = "usage: cargo test --bench cost_model -- COMMAND, with paths from the repository's root
    add LOG...              adds the logs of `einsmith tune --log` to bench/timings.txt
    fit [CARD [WEIGHT...]]  prints weights that are fitted to the timings of the card whose name contains CARD;
                            if some weights are named, the others stay as they are";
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

fn refit(card: &str, free: &[&str]) -> Outcome {
    let known = Weights::FITTED.clone().each().into_iter().map(|(name, _)| name).collect_vec();
    if let Some(unknown) = free.iter().find(|name| !known.contains(name)) {
        return Err(format!("there is no weight `{unknown}`").into());
    }
    let timings: Timings = read(TIMINGS, str::parse)?;
    let chosen = timings.series().filter(|series| series.workload.device.contains(card)).collect_vec();
    if chosen.iter().map(|series| &series.workload.device).unique().count() != 1 {
        let cards = timings.series().map(|series| &series.workload.device).unique().join(", ");
        return Err(format!("a fit needs the timings of one card, and {TIMINGS} has those of [{cards}]").into());
    }
    let named = |series: &Series| samples(series).map_err(|error| format!("{}: {error}", series.workload.name));
    let planned: Vec<_> = chosen.par_iter().map(|series| named(series)).collect::<Result<_, _>>()?;
    let usable = chosen.iter().map(|series| &series.workload.name).zip(planned).filter(|(_, it)| !it.is_empty());
    let (names, workloads): (Vec<_>, Vec<_>) = usable.unzip();
    let used: usize = workloads.iter().map(Vec::len).sum();
    if used == 0 {
        return Err("none of the timings is of a GPU schedule that the planner accepts".into());
    }

    let mut fitted = fit::fit(&workloads, if free.is_empty() { &known } else { free });
    for (name, samples) in names.iter().zip(&workloads) {
        let pair @ [favourite, fastest] = fit::favourite_and_fastest(samples, &fitted);
        writeln!(
            stdout(),
            "{name}: the favourite takes {:.2} of the fastest's time",
            favourite.seconds / fastest.seconds
        )?;
        for Sample { profile, seconds, schedule } in pair {
            writeln!(
                stdout(),
                "  {:.1} us, estimated {:.1}: {schedule}",
                seconds * 1e6,
                profile.seconds(&fitted) * 1e6
            )?;
        }
    }
    let all: usize = chosen.iter().map(|series| series.microseconds.len()).sum();
    writeln!(stdout(), "{used} of {all} timings are of legal schedules that do not spill")?;
    let (before, after) = (fit::regret(&workloads, &Weights::FITTED), fit::regret(&workloads, &fitted));
    writeln!(stdout(), "the favourites take {before:.3} of the fastest's times, and {after:.3} with these weights:")?;
    fitted.each().into_iter().try_for_each(|(name, weight)| writeln!(stdout(), "    {name} = {weight:.4},"))?;
    if after < WORST_FIT { Ok(()) } else { Err("the model does not fit these timings".into()) }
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
        Some(Sample { profile: plan.profile()?, seconds: microseconds / 1e6, schedule: schedule.clone() })
    };
    Ok(microseconds.iter().filter_map(sample).collect())
}
