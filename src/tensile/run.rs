//! A whole run: every group, then the logic files and the library, each where Tensile puts it.

use super::benchmark::Benchmark;
use super::config::Group;
use super::log::Log;
use super::sweep::Sweep;
use super::trials::Trials;
use super::{File, Session, import, library, output};
use crate::api::{Error, files};
use einsmith_runtime::{Executable, Library};
use itertools::Itertools;
use std::path::Path;
use std::time::Instant;

const LIBRARY: &str = "4_LibraryClient/TensileLibrary.einlib";

/// Runs `file` and writes the results under `folder`. A group that cannot run is reported, and the others go on.
/// Returns whether the run counts as a success.
pub fn run(file: &File, session: &Session, folder: &Path) -> miette::Result<bool> {
    let (start, config, report) = (Instant::now(), &file.config, session.report);
    std::fs::create_dir_all(folder).map_err(Error::writing(folder))?;
    let log = Log { device: session.device.info(), globals: &config.globals, print: session.print };
    log.start(config, session)?;
    let mut trials = Trials::new(session, &log);
    let (mut benchmarks, mut refusals, mut all_ran) = (Vec::new(), Vec::new(), true);
    for (position, group) in config.groups.iter().enumerate() {
        if let Err(refusal) = group.check_supported() {
            log.comment(format!("Group {} is refused: {refusal}", group.name))?;
            refusals.push(refusal);
            continue;
        }
        // Each group has an even share of what the groups before it left.
        let groups_left = (config.groups.len() - position) as u32;
        let deadline =
            session.budget.map(|budget| Instant::now() + budget.saturating_sub(start.elapsed()) / groups_left);
        match run_group(file, group, session, deadline, folder, &log, &mut trials) {
            Ok(benchmark) => benchmarks.push(benchmark),
            Err(error) => {
                log.exit(1)?;
                report(error.wrap_err(format!("cannot run {}", group.name)));
                all_ran = false;
            }
        }
        if benchmarks.last().is_some_and(Benchmark::must_stop) {
            return Ok(false);
        }
    }
    let failures = benchmarks.iter().map(Benchmark::failures).sum::<usize>()
        + finish(file, &benchmarks, session, folder, &mut trials)?;
    refusals.iter().unique_by(ToString::to_string).for_each(|refusal| report(file.locate(refusal.clone())));
    if failures > 0 {
        report(miette::miette!(code = "tensile::failed", "{failures} runs failed; the log has each under FAILED"));
    }
    Ok(all_ran && refusals.is_empty() && (failures == 0 || config.globals.exit_on_fails == 0))
}

fn run_group<'a>(
    file: &'a File,
    group: &'a Group,
    session: &'a Session,
    deadline: Option<Instant>,
    folder: &Path,
    log: &Log,
    trials: &mut Trials,
) -> miette::Result<Benchmark<'a>> {
    let globals = &file.config.globals;
    let sweep = Sweep::new(group, globals, &session.destination, session.max_sizes)?;
    let source = import::formatted(&sweep, Vec::new())?;
    write(folder, &format!("1_BenchmarkProblems/{0}/00_Final/{0}.contraction", group.name), source.as_bytes())?;
    log.group(&sweep)?;
    let benchmark = trials.run(sweep, deadline)?;
    let stem = format!("2_BenchmarkData/{}{}", group.name, if globals.csv_winner { "_CSVWinner" } else { "" });
    write(folder, &format!("{stem}.csv"), output::csv(&benchmark).as_bytes())?;
    write(folder, &format!("{stem}.yaml"), output::solutions(&benchmark).as_bytes())?;
    Ok(benchmark)
}

/// Writes the logic files and the library, and returns how many of the library's reruns fail.
fn finish(
    file: &File,
    benchmarks: &[Benchmark],
    session: &Session,
    folder: &Path,
    trials: &mut Trials,
) -> miette::Result<usize> {
    let (mut manifests, mut failures) = (Vec::new(), 0);
    for Contraction { name, members, .. } in by_contraction(benchmarks) {
        if let Some(logic) = &file.config.logic {
            let prefix = logic.schedule_name.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "_");
            let text = output::logic(&members, &logic.schedule_name, session);
            write(folder, &format!("3_LibraryLogic/{prefix}_{name}.yaml"), text.as_bytes())?;
        }
        let Some(manifest) = library::manifest(&name, &members)? else { continue };
        if file.config.client {
            // SAFETY: the compiler made every variant.
            let executable = unsafe { Executable::new(&session.device, manifest.clone()) }?;
            for benchmark in members {
                failures += trials.rerun(benchmark, &executable)?;
            }
        }
        manifests.push(manifest);
    }
    if !manifests.is_empty() {
        write(folder, LIBRARY, &Library::new(manifests).to_bytes())?;
    }
    Ok(failures)
}

/// The groups that translate to one source text.
struct Contraction<'a> {
    name: String,
    text: String,
    members: Vec<&'a Benchmark<'a>>,
}

/// The groups of each contraction, under its problem's name. Where two contractions share that, the later one takes
/// its first group's name.
fn by_contraction<'a>(benchmarks: &'a [Benchmark<'a>]) -> Vec<Contraction<'a>> {
    let mut found: Vec<Contraction> = Vec::new();
    for benchmark in benchmarks {
        let group = benchmark.sweep.group;
        let name = format!("{}{}", group.problem.name(), group.problem.name_of_choice());
        let text = benchmark.sweep.translation.contraction(&name, &[]);
        if let Some(same) = found.iter_mut().find(|other| other.text == text) {
            same.members.push(benchmark);
        } else {
            let name = if found.iter().any(|other| other.name == name) { group.name.clone() } else { name };
            found.push(Contraction { name, text, members: vec![benchmark] });
        }
    }
    found
}

fn write(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    let path = folder.join(name);
    std::fs::create_dir_all(files::folder_of(&path)).map_err(Error::writing(&path))?;
    files::write(&path, bytes)
}
