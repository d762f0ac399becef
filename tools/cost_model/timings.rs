//! The file of timings that the cost model is fitted to.
//!
//! A line of JSON names a problem and a card. Each line after it has a time in microseconds, and a complete schedule.

use einsmith_compiler::program::NamedProblem;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

const PREAMBLE: &str = "# Kernel times in microseconds, under the problem and the card that they were taken on.
# tools/cost_model writes this file, and fits the cost model to it: see docs/internals/cost-model.md.";

/// A problem on a card, with all that is needed to plan it again. The fields are those of `tune --log`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    #[serde(rename = "workload")]
    pub name: String,
    pub device: String,
    pub target: String,
    pub units: u32,
    pub contraction: String,
    #[serde(flatten)]
    pub problem: NamedProblem,
}

/// The times of one workload.
pub struct Series {
    pub workload: Workload,
    /// By schedule.
    pub microseconds: BTreeMap<String, f64>,
}

/// Each series under its line of JSON, so that the file's order does not depend on that of the runs.
#[derive(Default)]
pub struct Timings(BTreeMap<String, Series>);

/// A line of `tune --log`.
#[derive(Deserialize)]
struct LogLine {
    #[serde(flatten)]
    workload: Workload,
    schedule: String,
    seconds: Option<f64>,
    /// Whether it was timed by a single launch.
    rough: bool,
}

impl Series {
    /// Adds the times of one `run`. A schedule that is timed again gets the mean of its old time and its new one.
    ///
    /// Cards differ by as much as good schedules do, so the old times are first scaled to agree with the run's.
    fn add(&mut self, run: &[LogLine]) {
        let careful = run.iter().filter(|line| !line.rough);
        let ratios = careful.filter_map(|line| Some(line.seconds? * 1e6 / self.microseconds.get(&line.schedule)?));
        let ratios = ratios.sorted_by(f64::total_cmp).collect_vec();
        let scale = ratios.get(ratios.len() / 2).copied().unwrap_or(1.0);
        self.microseconds.values_mut().for_each(|time| *time *= scale);
        for (line, new) in run.iter().filter_map(|line| Some((line, line.seconds? * 1e6))) {
            let time = self.microseconds.entry(line.schedule.clone()).or_insert(new);
            *time = if line.rough { *time } else { (*time + new) / 2.0 };
        }
        // No card's clock is finer than a nanosecond.
        self.microseconds.values_mut().for_each(|time| *time = (*time * 1e3).round().max(1.0) / 1e3);
    }
}

impl Timings {
    pub fn series(&self) -> impl Iterator<Item = &Series> {
        self.0.values()
    }

    /// Adds the timed candidates of a log, and counts them.
    pub fn add_log(&mut self, log: &str) -> Result<usize, String> {
        let parse = |(number, line)| match serde_json::from_str::<LogLine>(line) {
            Ok(line) if line.workload.device == "simulator" => {
                Err(format!("line {number}: the simulator's times are the cost model's own"))
            }
            parsed => parsed.map_err(|error| format!("line {number}: {error}")),
        };
        let lines: Vec<_> = (1..).zip(log.lines()).map(parse).try_collect()?;
        let timed = lines.into_iter().filter(|line| line.seconds.is_some()).collect_vec();
        let count = timed.len();
        for (_, run) in &timed.into_iter().chunk_by(|line| line.workload.clone()) {
            let run = run.collect_vec();
            self.entry(run[0].workload.clone()).add(&run);
        }
        Ok(count)
    }

    fn entry(&mut self, workload: Workload) -> &mut Series {
        let heading = serde_json::to_string(&workload).expect("plain data encodes");
        self.0.entry(heading).or_insert(Series { workload, microseconds: BTreeMap::new() })
    }
}

impl FromStr for Timings {
    type Err = String;

    fn from_str(text: &str) -> Result<Timings, String> {
        let (mut timings, mut current) = (Timings::default(), None);
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            if line.starts_with('{') {
                let workload = serde_json::from_str(line).map_err(|error| format!("line {number}: {error}"))?;
                current = Some(timings.entry(workload));
                continue;
            }
            let timing = line.split_once(' ').and_then(|(time, schedule)| {
                Some((schedule, time.parse::<f64>().ok().filter(|time| time.is_finite() && *time > 0.0)?))
            });
            let (series, (schedule, time)) = (current.as_mut().zip(timing))
                .ok_or_else(|| format!("line {number}: expected a time and a schedule, under a problem"))?;
            series.microseconds.insert(schedule.to_owned(), time);
        }
        Ok(timings)
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{PREAMBLE}")?;
        for (heading, series) in &self.0 {
            writeln!(f, "\n{heading}")?;
            series.microseconds.iter().try_for_each(|(schedule, time)| writeln!(f, "{time} {schedule}"))?;
        }
        Ok(())
    }
}
