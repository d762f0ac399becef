//! An [`Explanation`] as text: first what a user can act on, and then the choices for each kernel.

use super::explain::{Bound, Explanation, KernelExplanation, Stored};
use crate::slices::{CutExplanation, RunExplanation};
use crate::units::{bytes, count, operations, seconds};
use itertools::Itertools;
use std::fmt;

/// The most stored tensors that the summary lists.
const MOST_STORED: usize = 8;

impl Explanation {
    /// The topics of the summary, each with what is said of it.
    fn summary(&self) -> Vec<(&str, String)> {
        let (kernels, launches) = (count(self.kernels.len(), "kernel", "kernels"), self.launches);
        let launches =
            (launches != self.kernels.len()).then(|| format!(" and {}", count(launches, "launch", "launches")));
        let estimate = format!("{}, in {kernels}{}", seconds(self.estimate_seconds), launches.unwrap_or_default());
        let floor = format!("{}, the roofline of this target", seconds(self.floor_seconds));
        let mut rows = vec![("estimate", estimate), ("floor", floor), ("bound by", self.describe_bound())];
        let slowest = (1..).zip(&self.kernels).max_by(|a, b| a.1.estimate_seconds.total_cmp(&b.1.estimate_seconds));
        rows.extend(slowest.filter(|_| self.kernels.len() > 1).map(|(number, kernel)| {
            ("slowest", format!("kernel {number}, which computes {}: {}", kernel.name(), self.share(kernel)))
        }));
        rows.extend((!self.fused.is_empty()).then(|| ("fused", format!("{}: never stored", self.fused.join(", ")))));
        let stored = self.stored.iter().sorted_by_key(|stored| std::cmp::Reverse(stored.bytes)).take(MOST_STORED);
        let more = self.stored.len().checked_sub(MOST_STORED + 1).map(|rest| format!("and {} smaller", rest + 1));
        let stored = stored.map(Stored::to_string).chain(more).join("\n");
        rows.extend((!stored.is_empty()).then_some(("stored", stored)));
        let copies = |kernel: &KernelExplanation| kernel.notes.iter().any(|(topic, _)| topic == "first");
        let copying = (1..).zip(&self.kernels).filter(|(_, kernel)| copies(kernel)).map(|(number, _)| number);
        let copying =
            copying.map(|number| format!("an operand of kernel {number}, to a form that loads faster")).join("\n");
        rows.extend((!copying.is_empty()).then_some(("copied", copying)));
        rows.extend(self.sliced.iter().map(|run| ("sliced", run.to_string())));
        rows.push((
            "workspace",
            if self.workspace_bytes == 0 { "none".into() } else { bytes(self.workspace_bytes as f64) },
        ));
        let advice = self.advice.iter().map(|advice| match advice.estimate_seconds {
            Some(time) => format!("- {}: about {}", advice.change, seconds(time)),
            None => format!("- {}", advice.change),
        });
        rows.extend((!self.advice.is_empty()).then(|| ("to go faster", advice.format("\n").to_string())));
        rows
    }

    /// The limit that decides, and then the others.
    fn describe_bound(&self) -> String {
        let (work, traffic) = (operations(self.operations as f64), bytes(self.traffic_bytes as f64));
        let of_stored = if self.traffic_bytes > self.bytes { ", with the stored tensors," } else { "" };
        let limits = [
            (Bound::Launches, self.launch_seconds, format!("starting {}", count(self.launches, "kernel", "kernels"))),
            (Bound::Arithmetic, self.arithmetic_seconds, format!("{work} at the peak rate")),
            (Bound::Memory, self.memory_seconds, format!("{traffic}{of_stored} at the full bandwidth")),
        ];
        let limits = limits.into_iter().filter(|(bound, time, _)| *bound == self.bound || *time > 0.0);
        let lines = limits.sorted_by(|a, b| b.1.total_cmp(&a.1)).map(|(bound, time, work)| {
            format!("{}{bound}: {} for {work}", if bound == self.bound { "" } else { "not by " }, seconds(time))
        });
        lines.format("\n").to_string()
    }

    fn share(&self, kernel: &KernelExplanation) -> String {
        let percent = 100.0 * kernel.estimate_seconds / self.estimate_seconds.max(f64::MIN_POSITIVE);
        format!("{}, or {percent:.0}% of the time", seconds(kernel.estimate_seconds))
    }
}

impl KernelExplanation {
    fn name(&self) -> &str {
        self.statements.last().map_or("", String::as_str)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", table(self.summary()))?;
        for (number, kernel @ KernelExplanation { statements, formula, not_fused, notes, .. }) in
            (1..).zip(&self.kernels)
        {
            let fused = (statements.len() > 1).then(|| ("fused", statements.join(", ")));
            let apart = not_fused.iter().map(|(name, why)| ("not fused", format!("{name}: {why}")));
            let notes = notes.iter().map(|(topic, text)| (topic.as_str(), text.clone()));
            let rows = fused.into_iter().chain(apart).chain([("schedule", kernel.schedule.clone())]).chain(notes);
            let share = if self.kernels.len() > 1 { format!(": {}", self.share(kernel)) } else { String::new() };
            writeln!(f, "\nKernel {number} of {}{share}", self.kernels.len())?;
            writeln!(f, "{formula}\n  {}", table(rows).replace('\n', "\n  "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Bound::Arithmetic => "arithmetic",
            Bound::Memory => "memory",
            Bound::Launches => "launch overhead",
        })
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}[{}], {}", self.name, self.element, self.shape.iter().format(", "), bytes(self.bytes as f64))?;
        self.reason.iter().try_for_each(|reason| write!(f, ", because {reason}"))
    }
}

impl fmt::Display for RunExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = |CutExplanation { index, extent, step, is_reduced }: &CutExplanation| {
            format!("{index} by {step} of {extent}{}", if *is_reduced { " (reduced)" } else { "" })
        };
        let (kernels, cuts) = (self.kernels.join(", "), self.cuts.iter().map(cut).join(", "));
        write!(f, "{kernels}: {} slices, along {cuts}", self.slices)?;
        if self.workers > 1 {
            write!(f, "\n{} threads each take whole slices", self.workers)?;
        }
        self.trimmed.iter().try_for_each(|index| write!(f, "\neach takes only the part of {index} that is not masked"))
    }
}

/// Topics in one column, and what is said of them in a second.
fn table<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    const COLUMN: usize = 15;
    let row = |(topic, text): (&str, String)| {
        format!("{:COLUMN$}{}", format!("{topic} "), text.lines().join(&format!("\n{:COLUMN$}", "")))
    };
    rows.into_iter().map(row).join("\n")
}
