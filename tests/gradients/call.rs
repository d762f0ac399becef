//! A program with its data, as the reference evaluator runs it, and the laws that its derivatives obey.

use crate::support::{Case, TestDevice};
use einsmith_compiler::program::{Program, Source, check};
use einsmith_compiler::reference::{Coverage, evaluate};
use einsmith_runtime::{Kind, Number, Parameter, Problem};
use fastrand::Rng;
use itertools::Itertools;
use num_complex::Complex64;

/// The step of a central difference, and the error that it may have beside the size of its terms.
const STEP: f64 = 1e-6;
const DIFFERENCE_ERROR: f64 = 2e-6;
const ROUNDING_ERROR: f64 = 1e-10;

/// The elements of a tensor in its declared order, or a scalar alone.
pub type Values = Vec<Complex64>;

#[derive(Clone)]
pub struct Call {
    pub program: Program,
    pub sizes: Vec<(String, i64)>,
    pub inputs: Vec<Values>,
}

pub fn checked(text: &str) -> Result<Program, String> {
    let render = |error| format!("{}\n{text}", einsmith::Error::from(error).render());
    check(&Source::new("test", text)).map(|mut all| all.pop().unwrap()).map_err(render)
}

pub fn derived<T>(outcome: Result<T, einsmith_compiler::program::DeriveError>) -> Result<T, String> {
    outcome.map_err(|error| einsmith::Error::from(error).render())
}

fn floats(parameters: &[Parameter]) -> Vec<usize> {
    parameters.iter().positions(|it| it.shape.is_some() && it.element.kind() >= Kind::Float).collect()
}

fn number(parameter: &Parameter, value: Complex64) -> Number {
    parameter.element.round(match parameter.element.kind() {
        Kind::Complex => Number::Complex(value.re, value.im),
        _ => Number::Float(value.re),
    })
}

/// Floats lie between -1 and 1, and integers from -1 to 4, so that some lookups leave their axis.
fn draw(rng: &mut Rng, parameter: &Parameter, count: usize) -> Values {
    let mut one = || match parameter.element.kind() {
        Kind::Bool => f64::from(rng.u8(..2)),
        Kind::Integer => f64::from(rng.i8(-1..5)),
        _ => 2.0 * rng.f64() - 1.0,
    };
    let is_complex = parameter.element.kind() == Kind::Complex;
    (0..count).map(|_| Complex64::new(one(), if is_complex { one() } else { 0.0 })).collect()
}

/// The real inner product of two lists of tensors, and the sum of its terms' sizes.
fn dot<'a>(a: impl IntoIterator<Item = &'a Values>, b: impl IntoIterator<Item = &'a Values>) -> (f64, f64) {
    let terms = a.into_iter().flatten().zip_eq(b.into_iter().flatten()).map(|(a, b)| a.conj() * b);
    terms.fold((0.0, 0.0), |(sum, size), term| (sum + term.re, size + term.norm()))
}

fn require_near(what: &str, found: f64, right: f64, bound: f64) -> Result<(), String> {
    if (found - right).abs() <= bound { Ok(()) } else { Err(format!("{what} is {found}, and should be {right}")) }
}

fn require_same(what: &str, found: &[Values], right: &[Values]) -> Result<(), String> {
    let largest = right.iter().flatten().map(|it| it.norm()).fold(1.0, f64::max);
    let mut pairs = found.iter().flatten().zip_eq(right.iter().flatten());
    pairs.try_for_each(|(a, b)| require_near(what, (a - b).norm(), 0.0, ROUNDING_ERROR * largest))
}

impl Call {
    /// The last contraction of `text` on random data. `sizes` has its extents and any scalars that matter.
    pub fn new(text: &str, sizes: &[(&str, i64)], rng: &mut Rng) -> Result<Call, String> {
        let (program, sizes) =
            (checked(text)?, sizes.iter().map(|(name, size)| (name.to_string(), *size)).collect_vec());
        let scalar = |it: &Parameter| match sizes.iter().find(|(name, _)| *name == it.name && it.shape.is_none()) {
            Some(&(_, value)) => vec![Complex64::from(value as f64)],
            None => draw(rng, it, 1),
        };
        let inputs = program.signature().inputs().iter().map(scalar).collect();
        let mut call = Call { program, sizes, inputs };
        let problem = call.problem()?;
        for (position, input) in
            call.program.signature().inputs().iter().enumerate().filter(|(_, it)| it.shape.is_some())
        {
            call.inputs[position] =
                draw(rng, input, problem.shape(call.program.signature(), position).iter().product::<i64>() as usize);
            if input.name.ends_with("ends") {
                call.inputs[position].sort_by(|a, b| a.re.total_cmp(&b.re));
            }
        }
        Ok(call)
    }

    pub fn with(mut self, input: &str, values: &[f64]) -> Call {
        self.inputs[self.program.signature().parameter(input).unwrap()] = values.iter().map(|&it| it.into()).collect();
        self
    }

    fn problem(&self) -> Result<Problem, String> {
        let signature = self.program.signature();
        let mut builder = signature.problem();
        for (name, size) in self.sizes.iter().filter(|(name, _)| signature.extent(name).is_some()) {
            builder.size(name, *size).map_err(|error| error.to_string())?;
        }
        for (scalar, value) in signature.inputs().iter().zip(&self.inputs).filter(|(it, _)| it.shape.is_none()) {
            builder.scalar(&scalar.name, number(scalar, value[0])).map_err(|error| error.to_string())?;
        }
        builder.build().map_err(|error| format!("{error}\n{}", self.program.text()))
    }

    /// Its results, by the reference.
    pub fn results(&self) -> Result<Vec<Values>, String> {
        let inputs = self.program.signature().inputs();
        let element = |input: usize, offset: i64| number(&inputs[input], self.inputs[input][offset as usize]);
        let results =
            evaluate(&self.program, &self.problem()?, &element, Coverage::All).map_err(|it| it.to_string())?;
        let values = |result: &einsmith_compiler::reference::Expected| {
            let by_offset = result.offsets().zip(result.elements()).sorted_by_key(|(offset, _)| *offset);
            by_offset.map(|(_, (_, it, _))| Complex64::new(it.real(), it.imaginary())).collect()
        };
        Ok(results.iter().map(values).collect())
    }

    /// The real parts of its results on `device`, which must match the reference.
    pub fn run_on(&self, device: &TestDevice) -> Result<Vec<f64>, String> {
        let case = self.case()?;
        case.run(device)
            .map(|outcome| outcome.reals())
            .map_err(|problem| format!("on {}: {problem}\n{case}", device.name))
    }

    pub fn case(&self) -> Result<Case, String> {
        let (signature, problem) = (self.program.signature(), self.problem()?);
        let sizes = self.sizes.iter().filter(|(name, _)| signature.extent(name).is_some());
        let mut case = Case::new(self.program.text()).contraction(&signature.name).approximate();
        case = case.sizes(&sizes.map(|(name, size)| (name.as_str(), *size)).collect_vec());
        for (position, (input, values)) in signature.inputs().iter().cloned().zip(self.inputs.clone()).enumerate() {
            let (name, strides) =
                (input.name.clone(), input.shape.as_ref().map(|_| problem.strides(position).to_vec()));
            case = match strides {
                None => case.scalar(&name, number(&input, values[0])),
                Some(strides) => case.fill(&name, move |at| {
                    number(
                        &input,
                        values[at.iter().zip(&strides).map(|(at, stride)| at * stride).sum::<i64>() as usize],
                    )
                }),
            };
        }
        Ok(case)
    }

    fn of(&self, text: &str, inputs: impl IntoIterator<Item = Values>) -> Result<Call, String> {
        Ok(Call { program: checked(text)?, sizes: self.sizes.clone(), inputs: inputs.into_iter().collect() })
    }

    /// The call of what `einsmith grad` prints, given these gradients of the float results.
    pub fn gradient(&self, given: &[Values]) -> Result<Call, String> {
        self.of(&derived(self.program.gradient_source(&[]))?, self.inputs.iter().chain(given).cloned())
    }

    /// The gradients as a framework gets them: from a forward pass that keeps values, and a backward pass that reads them.
    pub fn trained(&self, given: &[Values]) -> Result<Call, String> {
        let (wrt, seeded) = (floats(self.program.signature().inputs()), floats(self.program.signature().results()));
        let kept = derived(self.program.keeping(&wrt, &self.problem()?.extents))?;
        let forward = kept.map_or(Ok(self.clone()), |text| self.of(&text, self.inputs.clone()))?;
        let (results, backward) = (forward.results()?, derived(forward.program.gradient(&wrt, &seeded))?);
        let inputs =
            backward.inputs.iter().map(|&it| &self.inputs[it]).chain(backward.results.iter().map(|&it| &results[it]));
        self.of(&backward.text, inputs.chain(given).cloned())
    }

    /// Holds all that is derived from it to finite differences, and gives the call of its gradient.
    pub fn check_derivatives(&self, rng: &mut Rng) -> Result<Call, String> {
        let (signature, results) = (self.program.signature(), self.results()?);
        let (wrt, seeded) = (floats(signature.inputs()), floats(signature.results()));
        let given = seeded.iter().map(|&it| draw(rng, &signature.results()[it], results[it].len())).collect_vec();
        let directions = wrt.iter().map(|&it| draw(rng, &signature.inputs()[it], self.inputs[it].len())).collect_vec();
        let gradient = self.gradient(&given)?;
        let (gradients, within) =
            (gradient.results()?, |call: &Call, error| format!("{error}\n{}", call.program.text()));
        for ((&input, direction), own) in wrt.iter().zip(&directions).zip(&gradients) {
            let loss = |step: f64| {
                let mut moved = self.clone();
                moved.inputs[input].iter_mut().zip(direction).for_each(|(it, by)| *it += by * step);
                moved.results().map(|results| dot(&given, seeded.iter().map(|&it| &results[it])))
            };
            let ((above, size), (below, _), (slope, steepness)) = (loss(STEP)?, loss(-STEP)?, dot([own], [direction]));
            let what = format!("the slope along `{}`", signature.inputs()[input].name);
            let bound = DIFFERENCE_ERROR * (1.0 + steepness.min(1e6) + 1e-2 * size);
            require_near(&what, slope, (above - below) / (2.0 * STEP), bound).map_err(|it| within(&gradient, it))?;
        }

        let trained = self.trained(&given)?;
        require_same("a gradient from kept values", &trained.results()?, &gradients)
            .map_err(|it| within(&trained, it))?;

        let tangent = self.of(&derived(self.program.tangent(&wrt))?, self.inputs.iter().chain(&directions).cloned())?;
        let ((forward, size), (reverse, steepness)) = (dot(&given, &tangent.results()?), dot(&gradients, &directions));
        let bound = ROUNDING_ERROR * (1.0 + size + steepness);
        require_near("the tangent", forward, reverse, bound).map_err(|it| within(&tangent, it))?;
        Ok(gradient)
    }

    /// Requires its batched form to give what two calls do, and its scalars to be as good as tensors.
    pub fn check_forms(&self, rng: &mut Rng) -> Result<(), String> {
        let (inputs, results) = (self.program.signature().inputs(), self.results()?);
        let scalars = inputs
            .iter()
            .positions(|it| it.shape.is_none() && (it.element.kind() >= Kind::Float || it.name == "shift"));
        let lifted = self.of(&derived(self.program.with_tensors_for(&scalars.collect_vec()))?, self.inputs.clone())?;
        let within = |call: &Call, error| format!("{error}\n{}", call.program.text());
        require_same("a result with tensors for scalars", &lifted.results()?, &results)
            .map_err(|it| within(&lifted, it))?;

        let parameters = &lifted.program.signature().parameters;
        if parameters.iter().any(|it| it.order == einsmith_runtime::Order::ColumnMajor) {
            return Ok(());
        }
        let tensors = parameters[..inputs.len()].iter().positions(|it| it.shape.is_some());
        let (positions, mut other) = (tensors.filter(|_| rng.bool()).collect_vec(), lifted.clone());
        for &position in &positions {
            match parameters[position].element.kind() {
                Kind::Integer if parameters[position].name.ends_with("ends") => {
                    other.inputs[position].iter_mut().for_each(|it| *it += 1.0)
                }
                _ => other.inputs[position].reverse(),
            }
        }
        let stacked = |(at, own): (usize, &Values)| {
            [&own[..], if positions.contains(&at) { &other.inputs[at] } else { &[] }].concat()
        };
        let mut batched =
            self.of(&derived(lifted.program.batched(&positions))?, self.inputs.iter().enumerate().map(stacked))?;
        batched.sizes.push(("batch0".to_owned(), 2));
        let both = results.into_iter().zip(other.results()?).map(|(a, b)| [a, b].concat()).collect_vec();
        if both.iter().flatten().all(|it| it.is_finite()) {
            require_same("a batched result", &batched.results()?, &both).map_err(|it| within(&batched, it))?;
        }
        Ok(())
    }
}
