//! A file as `.contraction` source, with its sizes and the best of its candidates.

use super::File;
use super::candidate::{Candidate, Numbered};
use super::config::Group;
use super::rank::Ranking;
use super::source::sizes_block;
use super::sweep::{Case, Sweep};
use crate::api::device::Destination;
use crate::api::tunings::Tuning;
use einsmith_compiler::ProgramPlan;
use einsmith_compiler::program::Source;
use itertools::Itertools;
use rayon::prelude::*;
use std::collections::HashMap;

/// The most `sizes` blocks in a contraction, which keeps source readable and within the language's limits.
const MOST_SIZES: usize = 2000;
/// How many candidates are shown for each target: one as the schedule, the others as comments.
const SHOWN: usize = 4;

/// One contraction for each group, with a `schedule` block for each of `targets` that a candidate fits.
pub fn import(file: &File, targets: &[Destination], max_sizes: Option<usize>) -> miette::Result<String> {
    let contraction = |group: &Group| {
        let sweeps: Vec<_> = targets.iter().map(|target| sweep(file, group, target, max_sizes)).try_collect()?;
        formatted(&sweeps[0], sweeps.iter().flat_map(schedule_blocks).collect())
    };
    file.config.groups.iter().map(contraction).process_results(|mut contractions| contractions.join("\n"))
}

/// The rows of a logic file's table as tunings of the contractions that [`import`] gives.
pub fn tunings(file: &File, targets: &[Destination], max_sizes: Option<usize>) -> miette::Result<Vec<Tuning>> {
    let groups = &file.config.groups;
    if groups.first().is_none_or(|group| group.winners.is_none()) {
        let help = "`einsmith tensile` runs a configuration that has `LibraryLogic:` and writes one";
        miette::bail!(code = "tensile::not_logic", help = help, "only a logic file has tuned sizes");
    }
    let mut tunings = Vec::new();
    for (group, target) in groups.iter().cartesian_product(targets) {
        let sweep = sweep(file, group, target, max_sizes)?;
        tunings.extend(
            tuned(&sweep)
                .into_iter()
                .map(|(case, plan)| Tuning::new(&sweep.program, target, &case.problem, plan.schedules(), None)),
        );
    }
    Ok(tunings)
}

fn sweep<'a>(
    file: &'a File,
    group: &'a Group,
    target: &'a Destination,
    max_sizes: Option<usize>,
) -> miette::Result<Sweep<'a>> {
    group.check_supported().map_err(|refusal| file.locate(refusal))?;
    Sweep::new(group, &file.config.globals, target, max_sizes)
}

/// The source of a group, with `schedules` after its sizes.
pub fn formatted(sweep: &Sweep, schedules: Vec<String>) -> miette::Result<String> {
    let (group, translation) = (sweep.group, &sweep.translation);
    let calls = sweep.cases.iter().map(|case| translation.call(&case.size, sweep.globals));
    let mut blocks =
        calls.map(|call| sizes_block(&call, sweep.program.signature(), &group.problem)).unique().collect_vec();
    let hidden = blocks.drain(MOST_SIZES.min(blocks.len())..).count();
    blocks.extend((hidden > 0).then(|| format!("# {hidden} more sizes are left out.")));
    blocks.extend(schedules);
    let mut text = format!(
        "# Tensile's {} {}, each tensor fastest index first.\n",
        group.problem.operation,
        group.problem.einsum()
    );
    if group.problem.is_grouped() {
        text += "# Each batch of each GEMM is a segment of the columns, and rows are padded to the tallest.\n";
    }
    if !group.fork.ignored.is_empty() {
        let lines = group.fork.ignored.iter().chunks(4).into_iter().map(|mut names| names.join(", ")).join(",\n# ");
        text += &format!("# These parameters have no effect:\n# {lines}.\n");
    }
    text += &translation.contraction(&group.name, &blocks);
    Ok(einsmith_grammar::format(&Source::new(format!("{}.contraction", group.name), text))?)
}

/// A logic file's sizes, each with the schedule that it records as the best, where the target accepts that.
fn tuned<'a>(sweep: &'a Sweep) -> Vec<(&'a Case, ProgramPlan)> {
    let (group, Some(winners)) = (sweep.group, &sweep.group.winners) else { return Vec::new() };
    let winners: HashMap<_, _> = group.sizes.iter(&group.problem).zip(winners).collect();
    let tuned = |case: &'a Case| {
        let schedules = lenient(sweep.candidate(*winners[&case.size.gemms()[0]]).ok()?).schedules();
        Some((case, sweep.job(case).plan_candidate(&schedules).ok()?))
    };
    sweep.cases.par_iter().filter_map(tuned).collect()
}

/// The candidate without its demands on sizes, which the compiler finds out for itself in a call.
fn lenient(mut candidate: Candidate) -> Candidate {
    candidate.schedule.multiple_of.clear();
    candidate
}

fn schedule_blocks(sweep: &Sweep) -> Vec<String> {
    let (target, mut ranking) = (sweep.destination.target.name, Ranking::new(sweep));
    let candidates = ranking.take(sweep, SHOWN).into_iter().map(|Numbered { candidate, .. }| {
        let is_for_all = sweep.cases.iter().all(|case| sweep.admits(&candidate.conditions, case));
        if is_for_all { candidate } else { lenient(candidate) }.schedule
    });
    let mut lines = candidates.unique().map(|schedule| format!("schedule {target} {{ {schedule} }}"));
    let Some(best) = lines.next() else {
        let reason =
            ranking.rejections.iter().max_by_key(|(_, count)| **count).map_or("there is none", |(reason, _)| reason);
        return vec![format!("\n# No candidate fits {target}: {reason}.")];
    };
    let heading =
        format!("\n# By the cost model, the best of {} candidates on {target}.", sweep.group.fork.permutations);
    let tuned = tuned(sweep)
        .into_iter()
        .take(MOST_SIZES)
        .map(|(case, plan)| format!("# Tuned for {:?}: {}", case.size.extents, plan.schedules()));
    let others = if sweep.group.winners.is_some() {
        tuned.collect_vec()
    } else {
        lines.map(|line| format!("# {line}")).collect()
    };
    [vec![heading, best], others].concat()
}
