//! A [`Case`] set up on one device, for any number of schedules.

use super::case::Filler;
use super::memory::{Placement, Tensor};
use super::{Case, TestDevice};
use einsmith_compiler::PlanError;
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{Program, Source, check};
use einsmith_compiler::reference::{self, Coverage};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::{CompileRequest, ProgramPlan};
use einsmith_runtime::manifest::{Manifest, Variant};
use einsmith_runtime::{Argument, Device, Element, Executable, HostExpr, Kind, Number, Problem};
use fastrand::Rng;
use itertools::Itertools;
use std::error::Error;
use std::sync::Arc;

/// A run whose result matched the reference.
pub struct Outcome {
    pub plan: ProgramPlan,
    /// The result's elements, in row-major order.
    pub values: Vec<Number>,
    /// Whether the reference's bounds are small beside the elements, so that matching it means something.
    pub is_sharp: bool,
}

impl Outcome {
    /// The real parts of the result.
    pub fn reals(&self) -> Vec<f64> {
        self.values.iter().map(|value| value.real()).collect()
    }
}

/// A checked program and its arguments.
pub struct Trial<'a> {
    case: &'a Case,
    on: &'a TestDevice,
    device: Arc<dyn Device>,
    pub program: Program,
    pub problem: Problem,
    /// The call that guides the schedule, where that is another than `problem`.
    typical: Option<Problem>,
    /// For each parameter, its memory; `None` for a scalar, and for a result that is in place.
    tensors: Vec<Option<Tensor>>,
    /// The parameter whose memory the result is in.
    written: usize,
}

/// An error with its causes.
fn describe(error: impl Error) -> String {
    std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).join(": ")
}

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case, on: &'a TestDevice) -> Result<Trial<'a>, String> {
        let program = check(&Source::new("case", &case.source)).map_err(describe)?.swap_remove(0);
        let (signature, device) = (program.signature(), on.open());
        let problem = pose(case, &program).map_err(describe)?;
        let result = signature.result_position();
        let written = case.in_place.as_ref().map_or(result, |input| signature.parameter(input).unwrap());
        let mut rng = Rng::with_seed(case.seed);
        let tensors = signature.parameters.iter().enumerate().map(|(position, parameter)| {
            parameter.shape.as_ref().filter(|_| position != result || written == result)?;
            let usual = if rng.u8(..4) == 0 { Placement::After(0) } else { Placement::AtEnd };
            let placement = case.offsets.get(&parameter.name).map_or(usual, |offset| Placement::After(*offset));
            let (shape, strides) = (problem.shape(signature, position), problem.strides(position).to_vec());
            let mut tensor = Tensor::new(&device, parameter.element, shape, strides, placement);
            let usual = (position != result).then(|| small_integers(parameter.element));
            case.fillers.get(&parameter.name).or(usual.as_ref()).inspect(|filler| tensor.fill(filler, &mut rng));
            Some(tensor)
        });
        let tensors = tensors.collect();
        let mut trial = Trial { case, on, device, program, problem, typical: None, tensors, written };
        trial.problem = trial.program.signature().problem_of(&trial.arguments()).map_err(describe)?;
        Ok(trial)
    }

    fn tensor(&self, parameter: usize) -> Option<&Tensor> {
        self.tensors[if parameter + 1 == self.tensors.len() { self.written } else { parameter }].as_ref()
    }

    /// One for each parameter, the result last.
    pub fn arguments(&self) -> Vec<Argument<'_>> {
        let argument = |position| match self.tensor(position) {
            Some(tensor) => tensor.view().into(),
            None => self.problem.scalar(position).unwrap().into(),
        };
        (0..self.tensors.len()).map(argument).collect()
    }

    /// The case's schedule, or else the source's.
    pub fn given_schedules(&self) -> Result<Schedules, String> {
        match self.case.schedule.as_str() {
            "" => Ok(self.program.schedules(self.on.target)),
            items => items.parse().map_err(describe),
        }
    }

    pub fn request<'r>(&'r self, schedules: &'r Schedules) -> CompileRequest<'r> {
        let signature = self.program.signature();
        let varying = Vec::from_iter(self.case.varying.iter().filter_map(|name| signature.extent(name)));
        let facts = if self.case.is_general { Facts::default() } else { Facts::of(signature, &self.problem, &varying) };
        let (program, target, units) = (&self.program, self.on.target, self.device.info().units);
        CompileRequest {
            program,
            target,
            problem: self.typical.as_ref().unwrap_or(&self.problem),
            facts,
            schedules,
            units,
        }
    }

    /// Makes plans expect each extent that the code does not assume to be `factor` times what it is.
    pub fn expect_larger(&mut self, factor: i64) {
        let (facts, mut typical) = (self.request(&Schedules::default()).facts, self.problem.clone());
        for (position, extent) in typical.extents.iter_mut().enumerate() {
            *extent *= if facts.value(&HostExpr::Extent(position)).is_some() { 1 } else { factor };
        }
        self.typical = Some(typical);
    }

    pub fn plan(&self, schedules: &Schedules) -> Result<ProgramPlan, PlanError> {
        einsmith_compiler::plan(&self.request(schedules))
    }

    /// Compiles a plan, runs it and compares with the reference.
    pub fn run(&mut self, plan: ProgramPlan) -> Result<Outcome, String> {
        let values = self.on.compile(&plan).map_err(describe).and_then(|variant| self.execute(variant));
        let checked = values.and_then(|memory| self.compare(&memory));
        match checked {
            Ok((values, is_sharp)) => Ok(Outcome { plan, values, is_sharp }),
            Err(problem) => Err(format!("{problem}\nschedule: {}", plan.schedules())),
        }
    }

    /// Makes compiled code callable, and puts the case's data in place.
    pub fn load(&mut self, variant: Variant) -> Result<Executable, String> {
        self.tensors.iter_mut().flatten().for_each(Tensor::upload);
        let (target, signature) = (self.on.target.name.to_owned(), self.program.signature().clone());
        // SAFETY: the variant came from the compiler, or else is simulated.
        unsafe {
            Executable::new(&self.device, Manifest { target, signature, variants: vec![variant], definition: [0; 32] })
        }
        .map_err(describe)
    }

    /// The result's memory after a call that wrote nothing else.
    pub fn execute(&mut self, variant: Variant) -> Result<Vec<u8>, String> {
        self.load(variant)?.run(&self.arguments()).map_err(describe)?;
        self.download(true)
    }

    /// The result's memory, if all other memory is as it was, and the result too unless it `may_be_written`.
    pub fn download(&self, may_be_written: bool) -> Result<Vec<u8>, String> {
        let mut result = Vec::new();
        for (position, (tensor, parameter)) in self.tensors.iter().zip(&self.program.signature().parameters).enumerate()
        {
            let Some(tensor) = tensor else { continue };
            let memory = tensor.download(may_be_written && position == self.written);
            let memory = memory.map_err(|problem| format!("{problem} of `{}`", parameter.name))?;
            if position == self.written {
                result = memory;
            }
        }
        Ok(result)
    }

    fn compare(&self, memory: &[u8]) -> Result<(Vec<Number>, bool), String> {
        let tensor = |parameter| self.tensor(parameter).expect("only tensors are read");
        let (input, result) = (|parameter, offset| tensor(parameter).initial(offset), tensor(self.written));
        let expected = reference::evaluate(&self.program, &self.problem, &input, Coverage::All).map_err(describe)?;
        expected.compare(|offset| result.read(memory, offset)).map_err(describe)?;
        for (at, wanted, _) in expected.elements().filter(|_| !self.case.is_approximate) {
            let (wanted, found) = (result.element.round(wanted), result.read(memory, result.offset(&at)));
            if wanted != found && wanted.to_string() != found.to_string() {
                return Err(format!("element {at:?} is {found}, and should be exactly {wanted}"));
            }
        }
        let mut values = Vec::new();
        result.for_each(|_, offset| values.push(result.read(memory, offset)));
        let bounded = expected.elements().filter(|(.., bound)| bound.is_finite()).count();
        Ok((values, 2 * bounded >= expected.len() && expected.tolerance() < 0.1))
    }
}

fn pose(case: &Case, program: &Program) -> Result<Problem, einsmith_runtime::CallError> {
    let mut problem = program.signature().problem();
    let block = program.sizes().first().filter(|_| case.sizes.is_empty());
    for (name, size) in block.iter().flat_map(|block| &block.extents).chain(&case.sizes) {
        problem.size(name, *size)?;
    }
    for (name, shape) in &case.shapes {
        problem.shape(name, shape)?;
    }
    for (name, value) in block.iter().flat_map(|block| &block.scalars).chain(&case.scalars) {
        problem.scalar(name, *value)?;
    }
    let listed = block.iter().flat_map(|block| &block.strides).map(|(name, strides)| (name, strides));
    for (name, strides) in listed.chain(&case.strides) {
        problem.strides(name, strides)?;
    }
    problem.build()
}

/// Values that every type holds, and whose products and long sums are exact.
fn small_integers(element: Element) -> Filler {
    Arc::new(move |_, rng| match element.kind() {
        Kind::Bool => Number::Integer(rng.bool().into()),
        Kind::Complex => Number::Complex(rng.i8(-3..=3).into(), rng.i8(-3..=3).into()),
        _ if element.is_unsigned() => Number::Integer(rng.i128(0..=5)),
        _ => Number::Integer(rng.i128(-3..=3)),
    })
}
