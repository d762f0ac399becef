//! The file of timings that the cost model is fitted to.
//!
//! A line of JSON names a problem and a card. Each line after it has a time in microseconds, and a complete schedule.

use einsmith_compiler::program::NamedProblem;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

const PREAMBLE: &str = "# Kernel times in microseconds, under the problem and the card that they were taken on.
# tools/cost_model writes this file, and fits the cost model to it: see docs/performance.md.";

/// A problem on a card, with all that is needed to plan it again. The fields are those of `tune --log`.
#[derive(Serialize, Deserialize)]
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
}

impl Timings {
    pub fn series(&self) -> impl Iterator<Item = &Series> {
        self.0.values()
    }

    /// Adds the timed candidates of a log, each in place of an earlier time of its schedule, and counts them.
    pub fn add_log(&mut self, log: &str) -> Result<usize, String> {
        let mut count = 0;
        for (number, line) in (1..).zip(log.lines()) {
            let LogLine { workload, schedule, seconds } =
                serde_json::from_str(line).map_err(|error| format!("line {number}: {error}"))?;
            if workload.device == "simulator" {
                return Err(format!("line {number}: the simulator's times are the cost model's own"));
            }
            if let Some(seconds) = seconds {
                // No card's clock is finer than a nanosecond.
                self.entry(workload).microseconds.insert(schedule, (seconds * 1e9).round().max(1.0) / 1e3);
                count += 1;
            }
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
