//! The output of each stage of the compiler.

use super::Error;
use super::error::contain_for;
use super::job::{Job, Origin};
use einsmith_compiler::program::problem::describe;
use einsmith_compiler::{Explanation, ProgramPlan};
use itertools::Itertools;
use serde::Serialize;

/// One problem on its way from a schedule to machine code.
///
/// The texts are for people and for snapshots. They are the same from run to run, and may change between releases.
pub struct Stages {
    plan: ProgramPlan,
    origin: Origin,
    job: Job,
}

impl Stages {
    pub(crate) fn of(job: &Job) -> Result<Stages, Error> {
        let (plan, origin) = job.plan()?;
        Ok(Stages { plan, origin, job: job.clone() })
    }

    /// The complete schedule, in source syntax.
    pub fn schedule(&self) -> String {
        self.plan.schedules().to_string()
    }

    /// What bounds the time, what is fused and what would be faster; and then what was chosen for each kernel, and why.
    pub fn explanation(&self) -> String {
        let Job { program, problem, destination, .. } = &self.job;
        let origin = match self.origin {
            Origin::Compiler | Origin::Given => String::new(),
            origin => format!(", with the schedule from {origin}"),
        };
        let (problem, explanation) =
            (describe(program.signature(), problem), self.job.explain(&self.plan, self.origin));
        format!("{problem} on {}{origin}\n\n{explanation}", destination.target.name)
    }

    /// The same as a JSON object, with the fields that docs/explain.md lists.
    pub fn explanation_json(&self) -> String {
        #[derive(Serialize)]
        struct Report<'a> {
            target: &'a str,
            schedule_from: String,
            #[serde(flatten)]
            explanation: Explanation,
        }
        let (target, schedule_from) = (self.job.destination.target.name, self.origin.to_string());
        let report = Report { target, schedule_from, explanation: self.job.explain(&self.plan, self.origin) };
        serde_json::to_string_pretty(&report).expect("its keys are strings")
    }

    /// The kernel IR, on tiles.
    pub fn tile_ir(&self) -> Result<String, Error> {
        contain_for(&self.plan, || Ok(self.plan.tile_ir()))
    }

    /// The kernel IR, on threads: what LLVM and the simulator are given.
    pub fn thread_ir(&self) -> Result<String, Error> {
        contain_for(&self.plan, || Ok(self.plan.kernels()?.iter().join("\n")))
    }

    /// The LLVM IR.
    pub fn llvm_ir(&self) -> Result<String, Error> {
        contain_for(&self.plan, || self.plan.llvm_ir())
    }

    /// PTX or assembly.
    pub fn assembly(&self) -> Result<String, Error> {
        contain_for(&self.plan, || self.plan.assembly())
    }

    /// What the device loads for each launch, in order: PTX, an AMD code object or a host object.
    pub fn objects(&self) -> Result<Vec<Vec<u8>>, Error> {
        contain_for(&self.plan, || {
            Ok(self.plan.variant(self.job.destination.code)?.launches.into_iter().map(|launch| launch.code).collect())
        })
    }
}
