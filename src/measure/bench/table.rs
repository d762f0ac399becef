//! Results as a table for people.

use super::{Record, figure};
use itertools::Itertools;

/// Formats rows one by one, as results arrive.
pub(crate) struct Table {
    name_width: usize,
}

impl Table {
    pub(crate) fn for_names<'a>(names: impl Iterator<Item = &'a str>) -> Table {
        Table { name_width: names.map(|name| name.chars().count()).fold("workload".len(), usize::max) }
    }

    pub(crate) fn heading(&self) -> String {
        self.line("workload", ["time", "spread", "TFLOP/s", "GB/s", "of floor"].map(String::from), "schedule")
    }

    pub(crate) fn row(&self, record: &Record) -> String {
        let measurement = match &record.outcome {
            Ok(measurement) => measurement,
            Err(failure) => return format!("{:1$}  failed: {2}", record.name, self.name_width, failure.message),
        };
        let timing = &measurement.timing;
        let cells = [
            duration(timing.seconds),
            format!("{:.1}%", timing.spread * 100.0),
            figure(measurement.teraflops()),
            figure(measurement.summary.bytes / timing.seconds / 1e9),
            format!("{:.2}", measurement.share_of_floor()),
        ];
        self.line(&record.name, cells, &measurement.schedule)
    }

    fn line(&self, name: &str, cells: [String; 5], schedule: &str) -> String {
        let cells = cells.iter().map(|cell| format!(" {cell:>9}")).join("");
        format!("{name:0$}{cells}  {schedule}", self.name_width)
    }
}

/// A line for each suite, with the geometric mean of its shares of the floor.
pub(crate) fn suite_means(records: &[Record]) -> Vec<String> {
    let suites = records.iter().map(|record| &record.suite).filter(|suite| !suite.is_empty()).unique();
    let mean = |suite: &String| {
        let measured = records.iter().filter(|record| record.suite == *suite).flat_map(|record| &record.outcome);
        let logarithms = measured.map(|measurement| measurement.share_of_floor().ln()).collect_vec();
        let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
        let count = logarithms.len();
        (count > 0).then(|| format!("{suite}: {mean:.3} of the floor, as a geometric mean of {count}"))
    };
    suites.filter_map(mean).collect()
}

/// A time, in the unit that suits it.
pub(crate) fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-6 => format!("{:.0} ns", seconds * 1e9),
        ..1e-2 => format!("{} us", figure(seconds * 1e6)),
        ..10.0 => format!("{} ms", figure(seconds * 1e3)),
        _ => format!("{} s", figure(seconds)),
    }
}
