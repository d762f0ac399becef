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

/// A run whose results matched the reference.
pub struct Outcome {
    pub plan: ProgramPlan,
    /// The elements of each result in turn, in row-major order.
    pub values: Vec<Number>,
    /// Whether the reference's bounds are small beside the elements, so that matching it means something.
    pub is_sharp: bool,
}

impl Outcome {
    /// The real parts of the values.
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
    /// The input whose memory the result is in.
    in_place: Option<usize>,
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
        let is_input = |position| position < signature.inputs().len();
        let in_place = case.in_place.as_ref().map(|input| signature.parameter(input).unwrap());
        let mut rng = Rng::with_seed(case.seed);
        let tensors = signature.parameters.iter().enumerate().map(|(position, parameter)| {
            parameter.shape.as_ref().filter(|_| position != signature.result_position() || in_place.is_none())?;
            let usual = if rng.u8(..4) == 0 { Placement::After(0) } else { Placement::AtEnd };
            let placement = case.offsets.get(&parameter.name).map_or(usual, |offset| Placement::After(*offset));
            let (shape, strides) = (problem.shape(signature, position), problem.strides(position).to_vec());
            let mut tensor = Tensor::new(&device, parameter.element, shape, strides, placement);
            let usual = is_input(position).then(|| small_integers(parameter.element));
            case.fillers.get(&parameter.name).or(usual.as_ref()).inspect(|filler| tensor.fill(filler, &mut rng));
            Some(tensor)
        });
        let tensors = tensors.collect();
        let mut trial = Trial { case, on, device, program, problem, typical: None, tensors, in_place };
        trial.problem = trial.program.signature().problem_of(&trial.arguments()).map_err(describe)?;
        Ok(trial)
    }

    /// The parameter whose memory `parameter` is in.
    fn home(&self, parameter: usize) -> usize {
        self.in_place.filter(|_| parameter == self.program.signature().result_position()).unwrap_or(parameter)
    }

    fn tensor(&self, parameter: usize) -> Option<&Tensor> {
        self.tensors[self.home(parameter)].as_ref()
    }

    /// One for each parameter, the results last.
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

    /// Each result's memory after a call that wrote nothing else.
    pub fn execute(&mut self, variant: Variant) -> Result<Vec<Vec<u8>>, String> {
        self.load(variant)?.run(&self.arguments()).map_err(describe)?;
        self.download(true)
    }

    /// Each result's memory, if all other memory is as it was, and the results too unless they `may_be_written`.
    pub fn download(&self, may_be_written: bool) -> Result<Vec<Vec<u8>>, String> {
        let (signature, mut results) = (self.program.signature(), Vec::new());
        for (position, (tensor, parameter)) in self.tensors.iter().zip(&signature.parameters).enumerate() {
            let Some(tensor) = tensor else { continue };
            let is_result = signature.result_positions().any(|result| self.home(result) == position);
            let memory = tensor.download(may_be_written && is_result);
            let memory = memory.map_err(|problem| format!("{problem} of `{}`", parameter.name))?;
            results.extend(is_result.then_some(memory));
        }
        Ok(results)
    }

    fn compare(&self, memories: &[Vec<u8>]) -> Result<(Vec<Number>, bool), String> {
        let tensor = |parameter| self.tensor(parameter).expect("only tensors are read");
        let input = |parameter, offset| tensor(parameter).initial(offset);
        let all = reference::evaluate(&self.program, &self.problem, &input, Coverage::All).map_err(describe)?;
        let (mut values, mut is_sharp) = (Vec::new(), true);
        for (expected, memory) in all.iter().zip_eq(memories) {
            let result = tensor(expected.parameter());
            expected.compare(|offset| result.read(memory, offset)).map_err(describe)?;
            for (at, wanted, _) in expected.elements().filter(|_| !self.case.is_approximate) {
                let (wanted, found) = (result.element.round(wanted), result.read(memory, result.offset(&at)));
                if wanted != found && wanted.to_string() != found.to_string() {
                    let name = &self.program.signature().parameters[expected.parameter()].name;
                    return Err(format!("{name}{at:?} is {found}, and should be exactly {wanted}"));
                }
            }
            result.for_each(|_, offset| values.push(result.read(memory, offset)));
            let bounded = expected.elements().filter(|(.., bound)| bound.is_finite()).count();
            is_sharp &= 2 * bounded >= expected.len() && expected.tolerance() < 0.1;
        }
        Ok((values, is_sharp))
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
