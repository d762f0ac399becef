//! What a run prints: Tensile's line for each kernel and size, and comments that start with `#`.

use super::Session;
use super::benchmark::Benchmark;
use super::client::{Outcome, Validation};
use super::config::Config;
use super::expected::{MOST_VALIDATED, lite};
use super::globals::Globals;
use super::problem::letter;
use super::rank::Ranking;
use super::sizes::Size;
use super::sweep::{Case, Sweep};
use crate::api::Error;
use crate::api::device::is_simulator;
use crate::api::job::CompiledCandidate;
use einsmith_compiler::target::Backend;
use einsmith_runtime::DeviceInfo;
use itertools::Itertools;

const COLUMNS: &str = "run,problem-progress,solution-progress,operation,problem-sizes,solution,validation,time-us,\
    gflops,of-floor,schedule";
/// How many reasons are given, unasked, when no candidate fits.
const MAIN_REASONS: usize = 5;
/// The operations that take the simulator minutes.
const SLOW_TO_SIMULATE: f64 = 1e11;

pub struct Log<'a> {
    pub device: &'a DeviceInfo,
    pub globals: &'a Globals,
    pub print: fn(String) -> Result<(), Error>,
}

impl Log<'_> {
    pub fn comment(&self, text: impl AsRef<str>) -> Result<(), Error> {
        text.as_ref().lines().try_for_each(|line| (self.print)(format!("# {line}")))
    }

    /// Says once what becomes of each parameter in the file.
    pub fn start(&self, config: &Config, session: &Session) -> Result<(), Error> {
        let info = self.device;
        self.comment(format!("Device: {} ({}), target {}", info.id, info.model, session.destination.target.name))?;
        if is_simulator(info) {
            self.comment("Times on the simulator are the cost model's estimates")?;
        }
        let forks = || config.groups.iter().map(|group| &group.fork);
        let mapped = forks().flat_map(|fork| fork.mapped()).sorted().dedup().join(", ");
        let ignored = forks().flat_map(|fork| &fork.ignored).sorted().dedup().join(", ");
        let is_cpu = session.destination.target.backend == Backend::Host;
        let heading = if is_cpu { "GPU parameters that do not apply on a CPU" } else { "Parameters that are obeyed" };
        let lists = [(heading, mapped), ("Parameters that have no effect", ignored)];
        lists
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .try_for_each(|(heading, names)| self.comment(format!("{heading}: {names}")))
    }

    pub fn group(&self, sweep: &Sweep) -> Result<(), Error> {
        let (group, rank) = (sweep.group, sweep.group.problem.result_rank);
        let sizes = || sweep.cases.iter().flat_map(|case| case.size.gemms());
        let (kept, all) = (sizes().count(), group.sizes.count());
        self.comment(format!("Group {}: {}, {kept} of {all} sizes", group.name, group.problem.einsum()))?;
        if let [Case { size, .. }] = &sweep.cases[..]
            && size.members.len() > 1
        {
            self.comment(format!("They are one call: {}", size.members.iter().map(extents).join(", ")))?;
        }
        let wanted = self.globals.elements_to_validate.unwrap_or(u64::MAX);
        let results = |size: &Size| size.extents[..rank].iter().product::<i64>() as u64;
        let most =
            |size: &Size| group.problem.additions.as_ref().map_or(MOST_VALIDATED, |_| lite::most_validated(size));
        if let Some(most) = sizes().filter(|size| results(size).min(wanted) / 2 >= most(size)).map(most).min() {
            self.comment(format!("About {most} results are validated for each of the largest sizes"))?;
        }
        if is_simulator(self.device) && sweep.cases.iter().any(|case| sweep.flops(case) > SLOW_TO_SIMULATE) {
            self.comment("The largest sizes may be too slow to simulate; --max-sizes and --sizes choose others")?;
        }
        (self.print)(COLUMNS.to_owned())
    }

    /// `solution` is its number and how many are planned.
    pub fn run(
        &self,
        benchmark: &Benchmark,
        [solution, planned]: [usize; 2],
        case: usize,
        kernel: Option<&CompiledCandidate>,
        outcome: &Outcome,
        is_best: bool,
    ) -> Result<(), Error> {
        let is_wanted = self.globals.print_level > 0 && (is_best || !self.globals.print_winners_only);
        if !is_wanted && outcome.validation != Validation::Failed {
            return Ok(());
        }
        let (sweep, name) = (&benchmark.sweep, &benchmark.solutions[solution].name);
        let progress = format!("{case}/{},{solution}/{}", sweep.cases.len() - 1, planned - 1);
        let (operation, extents) = (operation(sweep), extents(&sweep.cases[case].size));
        let common = format!("{progress},{operation},\"{extents}\",{name},{}", word(outcome.validation));
        let schedule = kernel.map_or("", |kernel| &kernel.variant.schedule);
        if outcome.seconds.is_empty() {
            (self.print)(format!("0,{common},-1,-1,-1,\"{schedule}\""))?;
        }
        for (pass, seconds) in outcome.seconds.iter().enumerate() {
            let (gflops, of_floor) = (gflops(sweep, case, *seconds), benchmark.floors[case] / seconds);
            (self.print)(format!("{pass},{common},{:.3},{gflops},{of_floor:.3},\"{schedule}\"", seconds * 1e6))?;
        }
        outcome.remarks.iter().try_for_each(|remark| self.comment(remark))
    }

    /// Accounts for every candidate of the file, and names the winners.
    pub fn ranking(&self, benchmark: &Benchmark, ranking: &Ranking, limit: &str) -> Result<(), Error> {
        let (kept, forked) = (benchmark.solutions.len() - 1, benchmark.sweep.group.fork.permutations);
        let (merged, rejected) = (forked - u128::from(ranking.distinct), ranking.rejections.values().sum::<u64>());
        let left = ranking.distinct - rejected - kept as u64;
        let left = if left > 0 { format!(", {left} left out by {limit}") } else { String::new() };
        self.comment(format!("Actual Solutions: {kept} / {forked}; {merged} merged, {rejected} rejected{left}"))?;
        let none_fits = kept == 0 && left.is_empty();
        if benchmark.sweep.cases.is_empty() {
            self.comment("Nothing ran, since the group has no sizes; give some with --sizes")?;
        } else if none_fits {
            self.comment("None of the file's candidates fits, so only einsmith's own choice ran")?;
        }
        let shown = if self.globals.print_rejections { usize::MAX } else { usize::from(none_fits) * MAIN_REASONS };
        for (reason, count) in
            ranking.rejections.iter().sorted_by_key(|(_, count)| std::cmp::Reverse(**count)).take(shown)
        {
            self.comment(format!("reject: {count} because {reason}"))?;
        }
        for (case, winner) in benchmark.winners.iter().enumerate() {
            let Some(winner) = winner else { continue };
            self.comment(format!(
                "Winner {}: {}, {:.3} us, {:.3} of the floor: {}",
                extents(&benchmark.sweep.cases[case].size),
                benchmark.solutions[winner.solution].name,
                winner.seconds * 1e6,
                benchmark.floors[case] / winner.seconds,
                winner.kernel.variant.schedule
            ))?;
        }
        let mut tally = benchmark.tally.iter().map(|(validation, count)| format!("{count} {}", word(*validation)));
        self.comment(format!("Runs: {}", tally.join(", ")))?;
        self.exit(benchmark.failures())
    }

    pub fn rerun(&self, sweep: &Sweep, case: &Case, outcome: &Outcome) -> Result<(), Error> {
        self.comment(format!("Library {} {}: {}", sweep.group.name, extents(&case.size), word(outcome.validation)))?;
        outcome.remarks.iter().try_for_each(|remark| self.comment(remark))
    }

    pub fn exit(&self, failures: usize) -> Result<(), Error> {
        (self.print)(format!("clientExit={failures} ({})", if failures == 0 { "PASS" } else { "ERROR" }))
    }
}

/// The speed of a run, in digits that every reader of CSV or YAML takes for a number.
pub fn gflops(sweep: &Sweep, case: usize, seconds: f64) -> String {
    format!("{:.3}", sweep.flops(&sweep.cases[case]) / seconds.max(1e-9) / 1e9)
}

fn extents(size: &Size) -> String {
    format!("({})", size.extents.iter().join(","))
}

/// Such as `Contraction_l_Ailk_Bljk_Cijk_Dijk`.
fn operation(sweep: &Sweep) -> String {
    let problem = &sweep.group.problem;
    let [a, b, c, d] = problem.tensor_indices().map(|indices| indices.into_iter().map(letter).join(""));
    format!("Contraction_{}_A{a}_B{b}_C{c}_D{d}", problem.summed().map(letter).join(""))
}

fn word(validation: Validation) -> &'static str {
    match validation {
        Validation::Passed => "PASSED",
        Validation::Failed => "FAILED",
        Validation::NoCheck => "NO_CHECK",
        Validation::DidNotSatisfyAsserts => "DID_NOT_SATISFY_ASSERTS",
        Validation::Invalid => "INVALID",
    }
}
