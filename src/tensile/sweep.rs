//! A group made ready for the compiler: its checked source, and a problem for each of its sizes.

use super::candidate::{Candidate, Rejection};
use super::conditions::{self, Condition};
use super::config::Group;
use super::globals::Globals;
use super::problem::letter;
use super::sizes::{Size, TENSORS};
use super::source::Translation;
use crate::api::device::Destination;
use crate::api::job::Job;
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{NamedProblem, Program, Source, check};
use einsmith_compiler::schedule::{Schedule, Schedules};
use einsmith_runtime::{ArgumentLayout, CallError, Problem, Signature};
use itertools::Itertools;
use std::collections::HashMap;

pub struct Sweep<'a> {
    pub group: &'a Group,
    pub globals: &'a Globals,
    pub translation: Translation<'a>,
    pub program: Program,
    pub destination: &'a Destination,
    pub cases: Vec<Case>,
    /// What kernels may assume. Sizes that agree on all of it share their kernels.
    classes: Vec<Facts>,
    /// Whether some matrix instruction of the target computes the problem. It is found only if a candidate names one.
    has_matrix: bool,
}

/// One size.
pub struct Case {
    pub size: Size,
    pub problem: Problem,
    pub class: usize,
}

impl<'a> Sweep<'a> {
    pub fn new(
        group: &'a Group,
        globals: &'a Globals,
        destination: &'a Destination,
        max_sizes: Option<usize>,
    ) -> miette::Result<Sweep<'a>> {
        let sizes = group.calls(max_sizes, globals.sort_problems);
        let translation = Translation::new(group, &sizes);
        let source = Source::new(format!("{}.contraction", group.name), translation.contraction(&group.name, &[]));
        let program = check(&source)?.remove(0);
        let signature = program.signature();
        let problems: Vec<_> =
            sizes.iter().map(|size| pose(signature, &translation.call(size, globals), globals)).try_collect()?;

        let differs = |&extent: &usize| !problems.iter().map(|problem| problem.extents[extent]).all_equal();
        let varying = (0..signature.extents.len()).filter(differs).collect_vec();
        let (mut classes, mut numbers) = (Vec::new(), HashMap::new());
        let cases = sizes.into_iter().zip(problems).map(|(size, problem)| {
            let class = *numbers.entry(Facts::of(signature, &problem, &varying)).or_insert_with_key(|facts| {
                classes.push(facts.clone());
                classes.len() - 1
            });
            Case { size, problem, class }
        });
        let cases = cases.collect();
        let mut sweep = Sweep { group, globals, translation, program, destination, cases, classes, has_matrix: false };
        if let Some(case) = sweep.cases.first().filter(|_| group.fork.mapped().contains("MatrixInstruction")) {
            // Only matrix instructions have waves.
            let waves = vec![(letter(group.problem.unrolled()).into(), 1)];
            let schedules = Schedules(vec![(None, Schedule { waves, ..Schedule::default() })]);
            sweep.has_matrix = sweep.job(case).plan_candidate(&schedules).is_ok();
        }
        Ok(sweep)
    }

    pub fn candidate(&self, ordinal: u64) -> Result<Candidate, Rejection> {
        let parameters = self.group.fork.candidate(ordinal);
        Candidate::derive(&self.group.problem, &parameters, self.destination.target, self.has_matrix)
    }

    pub fn admits(&self, conditions: &[Condition], case: &Case) -> bool {
        conditions::hold(conditions, &self.group.problem, &case.size, self.globals)
    }

    pub fn flops(&self, case: &Case) -> f64 {
        case.size.flops(&self.group.problem)
    }

    /// The largest size that `conditions` admit.
    pub fn largest(&self, conditions: &[Condition]) -> Option<&Case> {
        let admitted = self.cases.iter().filter(|case| self.admits(conditions, case));
        admitted.max_by(|a, b| self.flops(a).total_cmp(&self.flops(b)))
    }

    /// The kernel of a size and of the others of its class.
    pub fn job(&self, case: &Case) -> Job {
        Job::new(&self.program, self.destination, case.problem.clone()).assuming(self.classes[case.class].clone())
    }
}

/// The problem of a call whose tensors start at their `BufferOffset`s.
fn pose(signature: &Signature, call: &NamedProblem, globals: &Globals) -> Result<Problem, CallError> {
    let mut problem = call.problem(signature)?;
    for (tensor, name) in TENSORS.into_iter().enumerate() {
        let Some(position) = signature.parameter(name) else { continue };
        let bytes = globals.offset(tensor) * i64::from(signature.parameters[position].element.bytes());
        if let ArgumentLayout::Tensor { alignment, .. } = &mut problem.arguments[position] {
            *alignment = 1 << bytes.trailing_zeros().min(alignment.trailing_zeros());
        }
    }
    Ok(problem)
}
