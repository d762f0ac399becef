//! What Tensile's client does with one size: its data, its validation and its timing. This runs in a worker process.

use super::data::{Values, complex, number};
use super::expected::{self, Results};
use super::globals::Globals;
use super::packing::Packing;
use super::problem::ProblemType;
use super::sizes::{Size, TENSORS};
use super::source::Lite;
use super::sweep::{Case, Sweep};
use super::tensors::{Gemm, Tensor};
use crate::api::Error;
use crate::api::job::Job;
use crate::measure::harness::{Batches, Contents, Data, Harness, HostTensor};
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
        Values::shared(self.globals.fill(tensor), element, 2 + tensor.min(2) as u64)
    }

    /// The GEMMs of a call, if the problem is TensileLite's.
    fn gemms(&self) -> Option<impl Iterator<Item = Gemm<'_>>> {
        let (problem, globals, additions) = (&*self.problem, &self.globals, self.problem.additions.as_ref()?);
        let sizes = self.size.gemms().iter().enumerate();
        Some(sizes.map(move |(member, size)| Gemm { problem, additions, size, globals, member }))
    }

    /// What the parameter `name` holds before a call.
    fn contents(&self, name: &str, parameter: &HostTensor) -> Contents {
        let packing = Packing::of(&self.size);
        let Some(tensor) = Tensor::named(name) else {
            return packing.list(name, &parameter.shape).expect("the source has no other parameters");
        };
        let Some((gemms, lite)) = self.gemms().zip(Lite::of(&self.problem, &[])) else {
            let which = tensor as usize;
            return self.values(which).contents(expected::first_axes(&self.problem, &self.size, which));
        };
        let mut memories = gemms.map(|gemm| gemm.memory(tensor)).collect_vec();
        if self.problem.is_grouped() {
            return packing.contents(lite.axes(tensor), parameter.shape.clone(), parameter.element, memories);
        }
        let memory = memories.remove(0);
        memory.values.contents(memory.first_axes)
    }

    /// Compares one result, adds to `remarks`, and returns how many of its samples are wrong.
    fn compare(&self, harness: &Harness, results: &Results, remarks: &mut Vec<String>) -> Result<usize, Error> {
        let (Results { name, member, element, extents, samples }, globals) = (results, &self.globals);
        let position = harness.data().signature().parameter(name).expect("the source has each result");
        let read = harness.fetch(position, samples.iter().map(|sample| sample.offset as i64))?;
        let mut wrong = 0;
        for sample in samples {
            let found = read(sample.offset as i64);
            let is_right = expected::is_close(complex(found), sample, *element, &self.problem);
            wrong += usize::from(!is_right);
            if (!is_right || globals.print_valids) && remarks.len() < globals.mismatches_to_print {
                let place = expected::coordinates(sample.ordinal, extents);
                let member = member.map_or(String::new(), |number| format!(" of GEMM {number}"));
                remarks.push(format!(
                    "{name}{place:?}{member} is {found} and should be {}",
                    number(sample.value, *element)
                ));
            }
        }
        Ok(wrong)
    }

    fn validate(&self, harness: &Harness, all: &[Results]) -> Result<Outcome, Error> {
        let (globals, signature) = (&self.globals, harness.data().signature());
        let (mut remarks, mut wrong, mut overran) = (Vec::new(), 0, false);
        for results in all {
            wrong += self.compare(harness, results, &mut remarks)?;
        }
        let count: usize = all.iter().map(|results| results.samples.len()).sum();
        remarks.extend((wrong > 0).then(|| format!("{wrong} of {count} results are wrong")));
        for position in signature.result_positions() {
            if harness.stray_write(position)?.is_some() {
                remarks.push(format!("the kernel wrote outside {}", signature.parameters[position].name));
                overran = true;
            }
        }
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

    type Oracle = Vec<Results>;
    /// A time to report in place of a measured one.
    type Options = Option<f64>;
    type Outcome = Outcome;

    fn data(&self, job: &Job) -> Data {
        let (globals, signature) = (&self.globals, job.program.signature());
        // None of several results may overlap an input.
        let in_place =
            signature.parameter("C").filter(|_| globals.c_equals_d && signature.result_positions().len() == 1);
        Data::new(&job.program, &job.problem, in_place, |position, tensor| {
            let name = &signature.parameters[position].name;
            let which = TENSORS.iter().position(|known| known == name);
            let (bytes, guard) = (tensor.element.bytes() as usize, if globals.bounds_check { GUARD } else { 0 });
            tensor.offset = which.map_or(0, |which| globals.offset(which)) as usize * bytes;
            (tensor.guard_before, tensor.guard_after, tensor.padding) = (guard, guard, vec![POISON; bytes]);
            tensor.contents = self.contents(name, tensor);
        })
    }

    fn oracle(&self, _: &Data) -> Result<Vec<Results>, Error> {
        let Client { problem, size, globals } = self;
        let Some(gemms) = self.gemms() else {
            let samples = expected::samples(problem, size, globals, &[0, 1, 2].map(|tensor| self.values(tensor)));
            let (element, extents) = (problem.dest.element(), size.extents[..problem.result_rank].to_vec());
            return Ok(vec![Results { name: "D", member: None, element, extents, samples }]);
        };
        let packing = Packing::of(size);
        let results = gemms.flat_map(|gemm| expected::lite::results(gemm).into_iter().map(move |it| (gemm.member, it)));
        Ok(results.map(|(member, it)| if problem.is_grouped() { packing.relocate(member, it) } else { it }).collect())
    }

    fn measure(
        &self,
        harness: &Harness,
        results: &Vec<Results>,
        kernel: &Binding,
        known: Option<f64>,
    ) -> Result<Outcome, Error> {
        let first = harness.run(kernel)?;
        let mut outcome = self.validate(harness, results)?;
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
