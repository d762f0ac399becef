//! What `explain` says of a plan: as data for programs, and as text for people.

use super::{Floor, ProgramPlan};
use crate::llvm::MachineCode;
use crate::slices::{CutExplanation, RunExplanation};
use crate::target::Backend;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use std::fmt;

/// What was chosen for a program, and what it comes to in the typical call.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// The launches of one call, with those that repack an operand or join a split reduction, over all slices.
    pub launches: usize,
    /// The temporary memory of one call.
    pub workspace_bytes: u64,
    /// Two for each term of a reduction, and eight for a complex one. What slices compute again counts again.
    pub operations: u128,
    /// The bytes of each argument and result, once.
    pub bytes: u128,
    /// The longer of the times that memory and arithmetic need.
    pub floor_seconds: f64,
    /// The cost model's time.
    pub estimate_seconds: f64,
    /// The complete schedule, as `--schedule` takes it.
    pub schedule: String,
    /// Each kernel that has a schedule.
    pub kernels: Vec<KernelExplanation>,
    /// Each run of kernels that repeats over slices.
    pub sliced: Vec<RunExplanation>,
}

/// What was chosen for one kernel.
#[derive(Clone, Debug, Serialize)]
pub struct KernelExplanation {
    /// The statements that it computes, in the order of the source. It is named after the last.
    pub statements: Vec<String>,
    /// What it computes, as source.
    pub formula: String,
    /// Its launch and those that serve it, over all slices.
    pub launches: usize,
    /// Its complete schedule.
    pub schedule: String,
    /// The cost model's time.
    pub estimate_seconds: f64,
    /// Why it does not compute other statements that it reads, by their names.
    pub not_fused: IndexMap<String, String>,
    /// The other choices in words, each under a topic.
    pub notes: Vec<(String, String)>,
    /// What its own launch compiles to, on an AMD GPU and if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_code: Option<MachineCode>,
}

impl ProgramPlan {
    /// What was chosen for each kernel and why, with the workspace and the floor.
    pub fn explanation(&self) -> Explanation {
        let name = |statement: usize| self.unfused[statement].name.clone();
        let kernel = |(number, unit): (usize, &super::Unit)| {
            let (launches, position) = (&self.launches, self.launches.position(number));
            let (plan, contraction) = (&launches.plans[position], &unit.fused.contraction);
            let signature = &launches.sliced.kernels[position].setting.signature;
            let own = || launches.sliced.kernels.iter().positions(|kernel| kernel.origin == number);
            let count = |at: usize| launches.plans[at].launches().saturating_mul(launches.repetitions(at).0 as usize);
            let is_read = |statement: usize| contraction.reads().any(|read| read.tensor.name == name(statement));
            let refusals = self
                .division
                .refusals
                .iter()
                .filter(|((statement, last), _)| *last == unit.fused.statements[0] && is_read(*statement));
            KernelExplanation {
                statements: unit.fused.statements.iter().sorted().map(|&statement| name(statement)).collect(),
                formula: contraction.describe(signature),
                launches: own().map(count).fold(0, usize::saturating_add),
                schedule: self.schedule(number).1.to_string(),
                estimate_seconds: own().map(|at| launches.seconds(at, launches.plans[at].estimate())).sum(),
                not_fused: refusals.map(|((statement, _), why)| (name(*statement), why.clone())).collect(),
                notes: plan.explain(),
                machine_code: None,
            }
        };
        let (kernels, floor) = (self.division.units.iter().enumerate().map(kernel).collect_vec(), self.floor());
        let again = self.launches.sliced.kernels.iter().filter(|kernel| kernel.times > 1.0).map(|kernel| {
            let statements = &self.division.units[kernel.origin].fused.statements;
            let own = statements.iter().map(|&statement| self.unfused[statement].clone()).collect_vec();
            (kernel.times - 1.0) * Floor::of(&self.setting, &own, |_| None).operations
        });
        Explanation {
            launches: kernels.iter().map(|kernel| kernel.launches).fold(0, usize::saturating_add),
            workspace_bytes: self.workspace_bytes(),
            operations: (floor.operations + again.sum::<f64>()) as u128,
            bytes: floor.bytes as u128,
            floor_seconds: floor.seconds,
            estimate_seconds: self.estimate(),
            schedule: self.schedules().to_string(),
            kernels,
            sliced: self.launches.sliced.runs.clone(),
        }
    }

    /// As [`ProgramPlan::explanation`], with what the machine code shows where that is final. This runs LLVM.
    pub fn explanation_with_code(&self) -> Explanation {
        let mut explanation = self.explanation();
        let kernels = explanation.kernels.iter_mut().enumerate();
        for (unit, kernel) in kernels.filter(|_| self.setting.target.backend == Backend::Amdgpu) {
            match self.plan_of(unit).machine_code(self.setting.target) {
                Ok(code) => {
                    // They take the place of the planner's estimates.
                    kernel.notes.retain(|(topic, _)| !matches!(&**topic, "registers" | "occupancy"));
                    kernel.notes.extend(code.explain());
                    kernel.machine_code = Some(code);
                }
                Err(error) => kernel.notes.push(("no code".to_owned(), error.to_string())),
            }
        }
        explanation
    }

    /// The [`ProgramPlan::explanation`] as text.
    pub fn explain(&self) -> String {
        self.explanation().to_string()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for KernelExplanation { statements, formula, schedule, not_fused, notes, .. } in &self.kernels {
            let fused = (statements.len() > 1).then(|| ("fused".to_owned(), statements.join(", ")));
            let apart = not_fused.iter().map(|(name, why)| ("not fused".to_owned(), format!("{name}: {why}")));
            let rows = fused
                .into_iter()
                .chain(apart)
                .chain([("schedule".to_owned(), schedule.clone())])
                .chain(notes.iter().cloned());
            writeln!(f, "{formula}\n  {}\n", table(rows).replace('\n', "\n  "))?;
        }
        let (megabytes, gigaflop) = (self.bytes as f64 / 1e6, self.operations as f64 / 1e9);
        let totals = [
            ("launches", self.launches.to_string()),
            ("workspace", format!("{} bytes", self.workspace_bytes)),
            ("floor", format!("{:.1} us, for {megabytes:.3} MB and {gigaflop:.3} GFLOP", self.floor_seconds * 1e6)),
            ("estimate", format!("{:.1} us", self.estimate_seconds * 1e6)),
        ];
        let rows = self.sliced.iter().map(|run| ("sliced", run.to_string())).chain(totals);
        writeln!(f, "{}", table(rows.map(|(topic, text)| (topic.to_owned(), text))))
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
fn table(rows: impl IntoIterator<Item = (String, String)>) -> String {
    const COLUMN: usize = 15;
    let row = |(topic, text): (String, String)| {
        format!("{:COLUMN$}{}", topic + " ", text.lines().join(&format!("\n{:COLUMN$}", "")))
    };
    rows.into_iter().map(row).join("\n")
}
