//! A [`Case`] set up on one device, for any number of schedules.

use super::case::Filler;
use super::memory::{self, Placement};
use super::{Case, TestDevice};
use einsmith::harness::{Data, Harness};
use einsmith_compiler::PlanError;
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::problem::Scalar;
use einsmith_compiler::program::{Program, Source, check};
use einsmith_compiler::reference::Coverage;
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::{Cap, CompileRequest, ProgramPlan};
use einsmith_runtime::manifest::{Manifest, Variant};
use einsmith_runtime::{Argument, Binding, Device, Element, Executable, HostExpr, Kind, Number, Problem};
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
    pub cap: Option<Cap>,
    /// The call that guides the schedule, where that is another than `problem`.
    typical: Option<Problem>,
    harness: Harness,
}

/// An error with its causes.
fn describe(error: impl Error) -> String {
    std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).join(": ")
}

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case, on: &'a TestDevice) -> Result<Trial<'a>, String> {
        Trial::on(case, on, on.open())
    }

    /// As [`Trial::new`], on a `device` that `on` has opened.
    pub fn on(case: &'a Case, on: &'a TestDevice, device: Arc<dyn Device>) -> Result<Trial<'a>, String> {
        let is_meant = |it: &Program| case.contraction.as_ref().is_none_or(|name| *name == it.signature().name);
        let programs = check(&Source::new("case", &case.source)).map_err(describe)?;
        let program = programs.into_iter().find(is_meant).ok_or("the source lacks the contraction")?;
        let signature = program.signature();
        let mut problem = pose(case, &program).map_err(describe)?;
        let in_place = case.in_place.as_ref().map(|input| signature.parameter(input).unwrap());
        if let Some(input) = in_place {
            problem.arguments[signature.result_position()] = problem.arguments[input].clone();
        }
        let (mut rng, inputs) = (Rng::with_seed(case.seed), signature.inputs().len());
        let data = Data::new(&program, &problem, in_place, |position, tensor| {
            // A result that is in place starts as its input.
            let position = in_place.filter(|_| position >= inputs).unwrap_or(position);
            let name = &signature.parameters[position].name;
            let usual = if rng.u8(..4) == 0 { Placement::After(0) } else { Placement::AtEnd };
            memory::surround(
                tensor,
                &*device,
                case.offsets.get(name).map_or(usual, |offset| Placement::After(*offset)),
            );
            let usual = (position < inputs).then(|| small_integers(signature.parameters[position].element));
            case.fillers.get(name).or(usual.as_ref()).inspect(|filler| memory::fill(tensor, filler, &mut rng));
        });
        let harness = Harness::with_memory(&device, &Arc::new(data), 1, |len| memory::allocate(&device, len));
        let harness = harness.map_err(describe)?;
        let problem = signature.problem_of(&harness.arguments()).map_err(describe)?;
        Ok(Trial { case, on, device, program, problem, cap: None, typical: None, harness })
    }

    /// One for each parameter, the results last.
    pub fn arguments(&self) -> Vec<Argument<'_>> {
        self.harness.arguments()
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
            cap: self.cap,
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

    /// Plans under `cap`, or under the one that its refusal names, and gives that too. The plan must obey it.
    pub fn plan_within(&mut self, schedules: &Schedules, mut cap: u64) -> Result<(ProgramPlan, u64), String> {
        self.cap = Some(Cap::Given(cap));
        let plan = self.plan(schedules).or_else(|refusal| {
            cap = least_workspace(&refusal);
            self.cap = Some(Cap::Given(cap));
            self.plan(schedules).map_err(|error| error.to_string())
        })?;
        assert!(plan.workspace_bytes() <= cap, "{} bytes", plan.workspace_bytes());
        Ok((plan, cap))
    }

    /// Compiles a plan, runs it and compares with the reference.
    pub fn run(&mut self, plan: ProgramPlan) -> Result<Outcome, String> {
        match self.on.compile(&plan).map_err(describe).and_then(|variant| self.check(variant)) {
            Ok((values, is_sharp)) => Ok(Outcome { plan, values, is_sharp }),
            Err(problem) => Err(format!("{problem}\nschedule: {}", plan.schedules())),
        }
    }

    /// Runs compiled code and compares with the reference. It gives the values and the sharpness of an [`Outcome`].
    pub fn check(&mut self, variant: Variant) -> Result<(Vec<Number>, bool), String> {
        self.execute(variant).and_then(|memory| self.compare(&memory))
    }

    /// Runs a binding of its problem, and compares with the reference.
    pub fn check_binding(&mut self, binding: &Binding) -> Result<(), String> {
        self.harness.restore().and_then(|()| self.harness.run(binding)).map_err(describe)?;
        self.compare(&self.download(true)?)
            .map(drop)
            .map_err(|problem| format!("{problem}\nschedule: {}", binding.schedule()))
    }

    /// Has `call` compute the results from the arguments, and compares with the reference.
    pub fn check_call(&mut self, call: impl FnOnce(&[Argument]) -> Result<(), String>) -> Result<(), String> {
        self.harness.restore().map_err(describe)?;
        call(&self.arguments())?;
        self.compare(&self.download(true)?).map(drop)
    }

    /// Makes compiled code callable, and puts the case's data in place.
    pub fn load(&mut self, variant: Variant) -> Result<Executable, String> {
        self.harness.restore().map_err(describe)?;
        let (target, signature) = (self.on.loaded_target().name.to_owned(), self.program.signature().clone());
        // SAFETY: the variant came from the compiler, or else is simulated.
        unsafe {
            Executable::new(&self.device, Manifest { target, signature, variants: vec![variant], definition: [0; 32] })
        }
        .map_err(describe)
    }

    /// Each result's span after a call that wrote nothing else.
    pub fn execute(&mut self, variant: Variant) -> Result<Vec<Vec<u8>>, String> {
        let kernel = self.load(variant)?.bind(&self.problem).map_err(describe)?;
        self.harness.run(&kernel).map_err(describe)?;
        self.download(true)
    }

    /// Each result's span, if all other memory is as it was, and the results too unless they `may_be_written`.
    pub fn download(&self, may_be_written: bool) -> Result<Vec<Vec<u8>>, String> {
        let (data, mut results) = (self.harness.data(), Vec::new());
        for position in data.stored() {
            let (span, is_result) = (self.harness.download(position).map_err(describe)?, data.is_result(position));
            let in_guards = self.harness.stray_write(position).map_err(describe)?;
            let in_span = memory::stray_write(data.tensor(position), &span, may_be_written && is_result);
            if let Some(distance) = in_guards.or(in_span) {
                let name = &data.signature().parameters[position].name;
                return Err(format!("a stray write {distance} bytes from element 0 of `{name}`"));
            }
            results.extend(is_result.then_some(span));
        }
        Ok(results)
    }

    fn compare(&self, spans: &[Vec<u8>]) -> Result<(Vec<Number>, bool), String> {
        let data = self.harness.data();
        let all = data.expected(Coverage::All).map_err(describe)?;
        self.harness.check(&all).map_err(describe)?.map_err(describe)?;
        let (mut values, mut is_sharp) = (Vec::new(), true);
        for (expected, span) in all.iter().zip_eq(spans) {
            let result = data.tensor(expected.parameter());
            let read = |offset| result.element.read(&span[result.locate(offset)]);
            let elements = expected.elements().zip(expected.offsets());
            for ((at, wanted, _), offset) in elements.filter(|_| !self.case.is_approximate) {
                let (wanted, found) = (result.element.round(wanted), read(offset));
                if wanted != found && wanted.to_string() != found.to_string() {
                    let name = &data.signature().parameters[expected.parameter()].name;
                    return Err(format!("{name}{at:?} is {found}, and should be exactly {wanted}"));
                }
            }
            memory::for_each_element(result, |_, offset| values.push(read(offset)));
            let bounded = expected.elements().filter(|(.., bound)| bound.is_finite()).count();
            is_sharp &= 2 * bounded >= expected.len() && expected.tolerance() < 0.1;
        }
        Ok((values, is_sharp))
    }
}

fn pose(case: &Case, program: &Program) -> Result<Problem, einsmith_runtime::CallError> {
    let mut named = program.sizes().first().filter(|_| case.sizes.is_empty()).cloned().unwrap_or_default();
    named.scalars.extend(case.scalars.iter().map(|(name, value)| (name.clone(), Scalar(*value))));
    named.strides.extend(case.strides.clone());
    let mut problem = named.builder(program.signature())?;
    for (name, size) in &case.sizes {
        problem.size(name, *size)?;
    }
    for (name, shape) in &case.shapes {
        problem.shape(name, shape)?;
    }
    problem.build()
}

/// Values that every type holds, and whose products and long sums are exact. A packed tensor has every code.
fn small_integers(element: Element) -> Filler {
    Arc::new(move |_, rng| match element.kind() {
        _ if element.is_packed() => Number::Integer(rng.u8(..).into()),
        _ if !element.has_zero() => Number::Float(2f64.powi(rng.i32(-1..=2))),
        Kind::Bool => Number::Integer(rng.bool().into()),
        Kind::Complex => Number::Complex(rng.i8(-3..=3).into(), rng.i8(-3..=3).into()),
        _ if element.is_unsigned() => Number::Integer(rng.i128(0..=5)),
        _ => Number::Integer(rng.i128(-3..=3)),
    })
}

/// The least that would do, as the refusal of a cap on the workspace gives it.
pub fn least_workspace(refusal: &PlanError) -> u64 {
    let least = refusal.reason().rsplit(' ').nth(1).and_then(|bytes| bytes.parse().ok());
    least.unwrap_or_else(|| panic!("{refusal}"))
}
