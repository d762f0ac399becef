//! The inputs of one problem, on the host.

use super::ALIGNMENT;
use crate::measure::tensor::{self, Dense, Placement};
use einsmith_compiler::program::Program;
use einsmith_compiler::reference::{self, Coverage, Expected, TooLargeToCheck};
use einsmith_runtime::{Element, Kind, Number, Problem, Signature};
use rayon::prelude::*;
use std::ops::Range;

/// Random tensors repeat after a prime number of elements just below this.
const PERIOD: usize = 1 << 18;
/// Elements that one thread draws from one seed.
const CHUNK: usize = 1 << 13;
/// Elements that are checked before a kernel is timed. Far apart, each costs a download.
const SAMPLE: usize = 1 << 12;

/// Each input's memory, as bytes that repeat until it is full.
///
/// A random tensor of gigabytes is then made in milliseconds, and the device does the repeating. Each has its own prime
/// period, so that no mistake in an index lands on an equal value.
pub(crate) struct Data {
    pub(crate) program: Program,
    pub(crate) problem: Problem,
    /// For each input, the bytes from its lowest address on; none for a scalar or an empty tensor.
    pub(crate) patterns: Vec<Vec<u8>>,
}

impl Data {
    /// Normal random floats, small integers, and booleans that are seldom true.
    pub(crate) fn random(program: &Program, problem: &Problem, seed: u64) -> Data {
        let signature = program.signature();
        let primes = (2..PERIOD).rev().filter(|number| (2..=number.isqrt()).all(|factor| number % factor != 0));
        let mut seeds = fastrand::Rng::with_seed(seed);
        let pattern = |((position, input), period): ((usize, &einsmith_runtime::Parameter), usize)| {
            let span = span(signature, problem, position);
            random_bytes(input.element, period.min((span.end - span.start) as usize), seeds.u64(..))
        };
        let patterns = signature.inputs().iter().enumerate().zip(primes.cycle()).map(pattern).collect();
        Data { program: program.clone(), problem: problem.clone(), patterns }
    }

    /// Gives the input at `position` the values of `tensor`, which has its shape. Its padding is poisoned.
    ///
    /// Tells whether it holds them all, which it cannot if its strides put two different values in one place.
    #[must_use]
    pub(crate) fn set(&mut self, position: usize, tensor: Dense) -> bool {
        let (from, to) = (tensor.placement(), self.placement(position));
        if (from.element, &from.strides) == (to.element, &to.strides) {
            self.patterns[position] = tensor.bytes;
            return true;
        }
        let mut bytes = poison(to.element).repeat(self.bytes(position) / to.element.bytes() as usize);
        tensor::copy(&tensor.shape, (&from, &tensor.bytes), (&to, &mut bytes));
        let dense = |source: (&Placement, &[u8])| {
            let mut values = vec![0; tensor.bytes.len() / from.element.bytes() as usize * to.element.bytes() as usize];
            tensor::copy(
                &tensor.shape,
                source,
                (&Placement { element: to.element, ..tensor.placement() }, &mut values),
            );
            values
        };
        let is_whole = from.strides == to.strides || dense((&to, &bytes)) == dense((&from, &tensor.bytes));
        self.patterns[position] = bytes;
        is_whole
    }

    /// As [`Data::expected`], for few enough elements that checking them costs less than timing the kernel.
    pub(crate) fn expected_sample(&self) -> Result<Vec<Expected>, TooLargeToCheck> {
        self.expected(Coverage::AtMost(SAMPLE))
    }

    /// What the reference evaluator makes of these inputs, for each result.
    pub(crate) fn expected(&self, coverage: Coverage) -> Result<Vec<Expected>, TooLargeToCheck> {
        let placements: Vec<_> = (0..self.patterns.len()).map(|position| self.placement(position)).collect();
        let read = |position: usize, offset: i64| {
            let (Placement { element, origin, .. }, pattern) = (&placements[position], &self.patterns[position]);
            let start = (origin + offset) as usize * element.bytes() as usize;
            element.read(&pattern[if start < pattern.len() { start } else { start % pattern.len() }..])
        };
        reference::evaluate(&self.program, &self.problem, &read, coverage)
    }

    pub(crate) fn signature(&self) -> &Signature {
        self.program.signature()
    }

    /// Where the elements of a parameter lie in its memory.
    pub(crate) fn placement(&self, position: usize) -> Placement {
        let element = self.signature().parameters[position].element;
        Placement {
            element,
            origin: -span(self.signature(), &self.problem, position).start,
            strides: self.problem.strides(position).to_vec(),
        }
    }

    /// The size of a parameter's memory; 0 for a scalar.
    pub(crate) fn bytes(&self, position: usize) -> usize {
        let span = span(self.signature(), &self.problem, position);
        (span.end - span.start) as usize * self.signature().parameters[position].element.bytes() as usize
    }

    /// The size of all the inputs' memory.
    pub(super) fn input_bytes(&self) -> usize {
        (0..self.patterns.len()).fold(0, |sum, position| sum.saturating_add(self.bytes(position)))
    }
}

/// The offsets of a parameter's memory. It starts early enough for element 0 to be as aligned as an allocation.
fn span(signature: &Signature, problem: &Problem, position: usize) -> Range<i64> {
    let parameter = &signature.parameters[position];
    let span = parameter.shape.as_ref().map_or(0..0, |_| problem.span(signature, position));
    let step = ALIGNMENT as i64 / i64::from(parameter.element.bytes());
    if span.is_empty() { 0..0 } else { span.start.div_euclid(step) * step..span.end }
}

/// One element that a right result is unlikely to hold.
pub(super) fn poison(element: Element) -> Vec<u8> {
    let mut bytes = vec![0xa5; element.bytes() as usize];
    if element.kind() >= Kind::Float {
        element.write(Number::Complex(f64::NAN, f64::NAN), &mut bytes);
    }
    bytes
}

fn random_bytes(element: Element, count: usize, seed: u64) -> Vec<u8> {
    let size = element.bytes() as usize;
    let mut bytes = vec![0; count * size];
    bytes.par_chunks_mut(CHUNK * size).enumerate().for_each(|(chunk, bytes)| {
        let mut generator = fastrand::Rng::with_seed(seed ^ chunk as u64).fork();
        bytes.chunks_mut(size).for_each(|bytes| element.write(random_value(element, &mut generator), bytes));
    });
    bytes
}

fn random_value(element: Element, generator: &mut fastrand::Rng) -> Number {
    let mut normal = || (-2.0 * (1.0 - generator.f64()).ln()).sqrt() * (std::f64::consts::TAU * generator.f64()).cos();
    match element.kind() {
        Kind::Complex => Number::Complex(normal(), normal()),
        Kind::Float => Number::Float(normal()),
        Kind::Integer if element.is_unsigned() => Number::Integer((8.0 * normal()).abs().round() as i128),
        Kind::Integer => Number::Integer((8.0 * normal()).round() as i128),
        // With even odds, every `any` of a few dozen terms would be true.
        Kind::Bool => Number::Integer((generator.u8(..16) == 0).into()),
    }
}
