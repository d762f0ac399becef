//! What Tensile's client does with one size: its data, its validation and its timing. This runs in a worker process.

use super::data::{Values, complex, number};
use super::expected::{self, Sample};
use super::globals::Globals;
use super::problem::ProblemType;
use super::sizes::{Size, TENSORS};
use super::sweep::{Case, Sweep};
use crate::api::Error;
use crate::api::job::Job;
use crate::measure::harness::{Batches, Data, Harness};
use crate::measure::worker::Method;
use einsmith_runtime::Binding;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The bytes before and after each tensor that `BoundsCheck` poisons.
const GUARD: usize = 4096;
/// As a float of any width but 8 bits, a NaN.
const POISON: u8 = 0xff;

/// One size, in Tensile's own terms.
#[derive(Serialize, Deserialize)]
pub(crate) struct Client {
    problem: Arc<ProblemType>,
    size: Size,
    globals: Globals,
}

/// What became of one kernel on one size.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub validation: Validation,
    /// The time of one call in each pass; none if the kernel failed.
    pub seconds: Vec<f64>,
    /// Mismatches and errors, for the log.
    pub remarks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Validation {
    Passed,
    Failed,
    NoCheck,
    DidNotSatisfyAsserts,
    /// The compiler refuses the schedule at this size.
    Invalid,
}

impl Outcome {
    pub fn untimed(validation: Validation, remark: Option<String>) -> Outcome {
        Outcome { validation, seconds: Vec::new(), remarks: remark.into_iter().collect() }
    }

    pub fn failed(reason: String) -> Outcome {
        Outcome::untimed(Validation::Failed, Some(reason))
    }
}

impl Client {
    pub(super) fn new(sweep: &Sweep, case: &Case) -> Client {
        Client { problem: Arc::clone(&sweep.group.problem), size: case.size.clone(), globals: sweep.globals.clone() }
    }

    /// What A, B, C or D holds.
    fn values(&self, tensor: usize) -> Arc<Values> {
        let element = self.problem.data.elements.get(tensor).copied().unwrap_or(self.problem.dest.element());
        // C and D share a seed, for they are one tensor when a run is in place.
        Values::shared(self.globals.fills()[tensor], element, 2 + tensor.min(2) as u64)
    }

    fn validate(&self, harness: &Harness, samples: &[Sample]) -> Result<Outcome, Error> {
        let Client { problem, size, globals } = self;
        let result = harness.data().signature().result_position();
        let read = harness.fetch(result, samples.iter().map(|sample| sample.offset as i64))?;
        let (mut remarks, mut wrong) = (Vec::new(), 0);
        for sample in samples {
            let found = read(sample.offset as i64);
            let is_right = expected::is_close(complex(found), sample.value, problem);
            wrong += usize::from(!is_right);
            if (!is_right || globals.print_valids) && remarks.len() < globals.mismatches_to_print {
                let place = expected::coordinates(sample.ordinal, &size.extents[..problem.result_rank]);
                let expected = number(sample.value, problem.dest.element());
                remarks.push(format!("D{place:?} is {found} and should be {expected}"));
            }
        }
        remarks.extend((wrong > 0).then(|| format!("{wrong} of {} results are wrong", samples.len())));
        let overran = harness.stray_write(result)?.is_some();
        remarks.extend(overran.then(|| "the kernel wrote outside D".into()));
        let validation = match globals.elements_to_validate {
            _ if wrong > 0 || overran => Validation::Failed,
            Some(0) => Validation::NoCheck,
            _ => Validation::Passed,
        };
        Ok(Outcome { validation, seconds: Vec::new(), remarks })
    }
}

impl Method for Client {
    const FLAGS: &[&str] = &["--tensile"];
    const ROTATED_MEGABYTES: u32 = 0;

    type Oracle = Vec<Sample>;
    /// A time to report in place of a measured one.
    type Options = Option<f64>;
    type Outcome = Outcome;

    fn data(&self, job: &Job) -> Data {
        let (globals, signature) = (&self.globals, job.program.signature());
        let in_place = signature.parameter("C").filter(|_| globals.c_equals_d);
        Data::new(&job.program, &job.problem, in_place, |position, tensor| {
            let name = &signature.parameters[position].name;
            let which = TENSORS.iter().position(|known| known == name).expect("the source has Tensile's tensors");
            let (bytes, guard) = (tensor.element.bytes() as usize, if globals.bounds_check { GUARD } else { 0 });
            tensor.offset = globals.offset(which) as usize * bytes;
            (tensor.guard_before, tensor.guard_after, tensor.padding) = (guard, guard, vec![POISON; bytes]);
            tensor.contents = self.values(which).contents(expected::first_axes(&self.problem, &self.size, which));
        })
    }

    fn oracle(&self, _: &Data) -> Result<Vec<Sample>, Error> {
        Ok(expected::samples(&self.problem, &self.size, &self.globals, &[0, 1, 2].map(|tensor| self.values(tensor))))
    }

    fn measure(
        &self,
        harness: &Harness,
        samples: &Vec<Sample>,
        kernel: &Binding,
        known: Option<f64>,
    ) -> Result<Outcome, Error> {
        let first = harness.run(kernel)?;
        let mut outcome = self.validate(harness, samples)?;
        if outcome.validation == Validation::Failed {
            return harness.restore().map(|()| outcome);
        }
        let Globals { passes, enqueues, syncs, warmups, .. } = self.globals;
        let batches = Batches { launches: enqueues, count: syncs, warmups };
        let pass = |_| known.map_or_else(|| harness.fastest_batch(kernel, first, batches), Ok);
        outcome.seconds = (0..passes).map(pass).try_collect()?;
        Ok(outcome)
    }
}
