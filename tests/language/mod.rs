//! The language, claim by claim, against answers that were worked out by hand.

mod arithmetic;
mod bits;
mod brackets;
mod calls;
mod chains;
mod conditions;
mod diagnostics;
mod editors;
mod einsum;
mod errors;
mod explain;
mod expressions;
mod format;
mod functions;
mod fusion;
mod generic;
mod indices;
mod integers;
mod limits;
mod long_sums;
mod lookups;
mod memory;
mod packed;
mod padding;
mod reductions;
mod reference;
mod results;
mod running_maximum;
mod schedules;
mod slices;
mod statements;
mod views;

use crate::support::{Case, TestDevice};
use einsmith_compiler::program::{ErrorKind, Program, Source, check};
use einsmith_compiler::target::Target;
use einsmith_compiler::{CompileRequest, ProgramPlan, facts::Facts, plan};
use einsmith_runtime::Number;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// The CPU and one simulator, since what differs between GPU targets is no part of the language.
fn devices() -> Vec<TestDevice> {
    let mut devices = crate::support::devices();
    let simulator = devices.iter().find(|device| device.is_simulated()).map(|device| device.name.clone());
    devices.retain(|device| !device.is_simulated() || Some(&device.name) == simulator.as_ref());
    devices
}

fn source(signature: &str, body: &str) -> String {
    format!("contraction f{signature} {{\n    {body}\n}}\n")
}

fn case(signature: &str, body: &str) -> Case {
    Case::new(source(signature, body))
}

#[track_caller]
fn program(text: &str) -> Program {
    let programs = check(&Source::new("test", text));
    programs.unwrap_or_else(|error| panic!("{}", einsmith::Error::from(error).render())).swap_remove(0)
}

#[track_caller]
fn refusal(signature: &str, body: &str) -> ErrorKind {
    check(&Source::new("test", source(signature, body))).map(drop).expect_err(body).kind()
}

/// The plan of the last contraction of `text` on `target`, for a call that need not be small enough to make.
#[track_caller]
fn planned(text: &str, target: &str, sizes: &[(&str, i64)]) -> ProgramPlan {
    let programs = check(&Source::new("test", text));
    let program = &programs.unwrap_or_else(|error| panic!("{}", einsmith::Error::from(error).render())).pop().unwrap();
    let mut problem = program.signature().problem();
    sizes.iter().for_each(|(name, size)| _ = problem.size(name, *size).unwrap());
    let (problem, target, schedules) = (&problem.build().unwrap(), Target::named(target).unwrap(), &Default::default());
    let facts = Facts::of(program.signature(), problem, &[]);
    plan(&CompileRequest { program, target, problem, facts, schedules, units: target.speeds.units, cap: None }).unwrap()
}

fn numbers<N: Into<Number> + Copy>(values: &[N]) -> Vec<Number> {
    values.iter().map(|&value| value.into()).collect()
}

/// Whether two numbers are equal or both NaN. An integer equals a float of its value.
fn same(a: Number, b: Number) -> bool {
    let equal = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
    match (a, b) {
        (Number::Integer(a), Number::Integer(b)) => a == b,
        _ => equal(a.real(), b.real()) && equal(a.imaginary(), b.imaginary()),
    }
}

/// Cases whose data and answer are written out.
trait Literal: Sized {
    /// Gives a tensor's shape, and its elements in row-major order.
    fn tensor<N: Into<Number> + Copy>(self, name: &str, shape: &[i64], values: &[N]) -> Self;

    fn vector<N: Into<Number> + Copy>(self, name: &str, values: &[N]) -> Self {
        self.tensor(name, &[values.len() as i64], values)
    }

    /// Requires these results, one after another in row-major order, of each device. The reference must allow them.
    #[track_caller]
    fn gives<N: Into<Number> + Copy>(&self, expected: &[N]);
}

impl Literal for Case {
    fn tensor<N: Into<Number> + Copy>(self, name: &str, shape: &[i64], values: &[N]) -> Case {
        assert_eq!(shape.iter().product::<i64>(), values.len() as i64);
        let (extents, values) = (shape.to_vec(), numbers(values));
        let place = move |at: &[i64]| at.iter().zip(&extents).fold(0, |place, (at, extent)| place * extent + at);
        self.shape(name, shape).fill(name, move |at| values[place(at) as usize])
    }

    fn gives<N: Into<Number> + Copy>(&self, expected: &[N]) {
        let expected = numbers(expected);
        for device in devices() {
            let found = self.clone().approximate().check(&device).values;
            let is_right = found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| same(*a, *b));
            assert!(is_right, "on {}: {found:?} should be {expected:?}\n{self}", device.name);
        }
    }
}

/// `Y[i] = expression`, from a vector `X` of one type to a vector of another.
fn map<N: Into<Number> + Copy>(from: &str, values: &[N], expression: &str, to: &str) -> Case {
    case(&format!("(X: {from}[i]) -> Y: {to}[i]"), &format!("Y[i] = {expression}")).vector("X", values)
}
