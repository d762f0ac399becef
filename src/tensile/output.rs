//! The text of the files in `2_BenchmarkData` and `3_LibraryLogic`.

use super::Session;
use super::benchmark::{Benchmark, Solution, Winner};
use super::candidate::Numbered;
use super::library::{self, Best};
use super::log::gflops;
use super::problem::letter;
use super::solution::{self, quoted};
use itertools::Itertools;
use std::collections::HashMap;

const VERSION: &str = "- {MinimumRequiredVersion: 4.44.0}";

/// A row for each size and pass, and a column of GFLOP/s for each solution. No cell holds a user's text.
pub fn csv(benchmark: &Benchmark) -> String {
    let (sweep, globals) = (&benchmark.sweep, benchmark.sweep.globals);
    let words = |text: &'static str| text.split(' ').map(String::from);
    let sizes = (0..sweep.group.problem.index_count).map(|index| format!("Size{}", letter(index).to_uppercase()));
    let header = words("GFlops")
        .chain(sizes)
        .chain(words("LDD LDC LDA LDB WinnerFreq"))
        .chain(words("WinnerGFlops WinnerTimeUS WinnerIdx WinnerName").filter(|_| globals.csv_winner))
        .chain(words("TotalFlops WinnerPower WinnerTemperature"))
        .chain(benchmark.solutions.iter().map(|solution| solution.name.clone()));
    let passes = globals.passes as usize;
    let passes = if globals.csv_merge { vec![(0, passes)] } else { (0..passes).map(|pass| (pass, 1)).collect() };
    let rows = passes.into_iter().cartesian_product(0..sweep.cases.len()).map(|((first, count), case)| {
        let best =
            |solution: &Solution| solution.seconds[case].iter().copied().skip(first).take(count).reduce(f64::min);
        row(benchmark, case, &benchmark.solutions.iter().map(best).collect_vec())
    });
    std::iter::once(header.collect()).chain(rows).map(|cells| cells.join(", ") + "\n").collect()
}

/// einsmith reads no sensors, so the frequency, the power and the temperature are 0.
fn row(benchmark: &Benchmark, case: usize, times: &[Option<f64>]) -> Vec<String> {
    let (sweep, size) = (&benchmark.sweep, &benchmark.sweep.cases[case].size);
    let speed = |seconds: Option<f64>| seconds.map_or("-1".into(), |seconds| gflops(sweep, case, seconds));
    let numbers = std::iter::once(case as i64).chain(size.extents.iter().copied()).chain(size.leading_dimensions());
    let mut cells = numbers.chain([0]).map(|number| number.to_string()).collect_vec();
    if sweep.globals.csv_winner {
        let timed = times.iter().enumerate().filter_map(|(solution, seconds)| Some((solution, (*seconds)?)));
        cells.extend(match timed.min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((solution, seconds)) => {
                let name = benchmark.solutions[solution].name.clone();
                [speed(Some(seconds)), format!("{:.3}", seconds * 1e6), solution.to_string(), name]
            }
            None => ["-1", "-1", "-1", "none"].map(String::from),
        });
    }
    cells.extend([sweep.flops(&sweep.cases[case]).to_string(), "0".into(), "0".into()]);
    cells.extend(times.iter().copied().map(speed));
    cells
}

/// The sizes and the solutions of the CSV's rows and columns.
pub fn solutions(benchmark: &Benchmark) -> String {
    let (group, problem) = (benchmark.sweep.group, &benchmark.sweep.group.problem);
    let sizes = benchmark.sweep.cases.iter().flat_map(|case| case.size.gemms());
    let sizes = sizes.map(|size| format!("Exact: {}", solution::exact(problem, size)));
    let mut text = format!("{VERSION}\n- ProblemSizes:\n  {}\n", list(sizes, 2));
    for (index, solution) in benchmark.solutions.iter().enumerate() {
        let mut entries = solution.candidate.as_ref().map_or(Vec::new(), |it| solution::entries(group, it.ordinal));
        entries.extend(
            solution
                .candidate
                .iter()
                .map(|it| format!("EinsmithSchedule: {}", quoted(&it.candidate.schedule.to_string()))),
        );
        text += &format!("- {}\n", solution_map(benchmark, solution, index, entries, 2));
    }
    text
}

/// The logic file of groups that share a problem type: each size's winner, and only solutions that win.
pub fn logic(benchmarks: &[&Benchmark], schedule_name: &str, session: &Session) -> String {
    let problem = &benchmarks[0].sweep.group.problem;
    let winners = library::winners(benchmarks);
    let (mut known, mut solutions) = (HashMap::new(), Vec::new());
    let table = winners.iter().map(|&Best { benchmark, case, winner }| {
        let key = (benchmark.solutions[winner.solution].name.as_str(), winner.kernel.variant.schedule.as_str());
        let index = *known.entry(key).or_insert_with(|| {
            solutions.push(winning_solution(benchmark, winner, solutions.len()));
            solutions.len() - 1
        });
        let numbers = benchmark.sweep.cases[case].size.numbers(problem);
        format!("- {numbers:?}\n    - [{index}, {}]", gflops(&benchmark.sweep, case, winner.seconds))
    });
    let table = list(table, 2);
    let last = [problem.unrolled()].into_iter().chain(problem.tiled()).collect_vec();
    let order = (0..problem.index_count).filter(|index| !last.contains(index)).chain(last.clone()).collect_vec();
    let items = [
        quoted(schedule_name),
        quoted(session.destination.target.name),
        format!("[{}]", quoted(&session.device.info().model)),
        solution::problem_entries(problem).join("\n  "),
        list(solutions.into_iter(), 2),
        format!("{order:?}"),
        table,
        "null".into(),
    ];
    format!("{VERSION}\n{}\n", list(items.into_iter(), 0))
}

/// The compiler's own choice has no Tensile parameters, so it is given by the parameter `Schedule`.
fn winning_solution(benchmark: &Benchmark, winner: &Winner, index: usize) -> String {
    let (solution, schedule) = (&benchmark.solutions[winner.solution], quoted(&winner.kernel.variant.schedule));
    let entries = match &solution.candidate {
        Some(Numbered { ordinal, .. }) => {
            [solution::entries(benchmark.sweep.group, *ordinal), vec![format!("EinsmithSchedule: {schedule}")]].concat()
        }
        None => vec![format!("Schedule: {schedule}")],
    };
    solution_map(benchmark, solution, index, entries, 4)
}

fn solution_map(
    benchmark: &Benchmark,
    solution: &Solution,
    index: usize,
    mut entries: Vec<String>,
    indent: usize,
) -> String {
    entries.push(format!("ProblemType: {{{}}}", solution::problem_entries(&benchmark.sweep.group.problem).join(", ")));
    entries.extend([format!("SolutionIndex: {index}"), format!("SolutionNameMin: {}", solution.name)]);
    entries.join(&format!("\n{:indent$}", ""))
}

/// A block list whose first line is already indented.
fn list(items: impl Iterator<Item = String>, indent: usize) -> String {
    let text = items.map(|item| format!("- {item}")).join(&format!("\n{:indent$}", ""));
    if text.is_empty() { "[]".into() } else { text }
}
