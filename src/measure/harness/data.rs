//! The tensors of one problem, on the host.

use super::host::{Contents, HostTensor};
use crate::measure::tensor::{self, Dense, Placement};
use einsmith_compiler::program::Program;
use einsmith_compiler::reference::{self, Coverage, Expected, TooLargeToCheck};
use einsmith_runtime::{Element, Kind, Number, Problem, Signature};
use rayon::prelude::*;

/// Random tensors repeat after a prime number of elements just below this.
const PERIOD: usize = 1 << 18;
/// Elements that one thread draws from one seed.
const CHUNK: usize = 1 << 13;
/// Elements that are checked before a kernel is timed. Far apart, each costs a download.
const SAMPLE: usize = 1 << 12;

/// What each tensor of a problem holds before a call.
pub struct Data {
    pub program: Program,
    pub problem: Problem,
    /// One for each parameter; none for a scalar, or for the input that is in place.
    pub(super) tensors: Vec<Option<HostTensor>>,
    /// The input that is the very same view as the result.
    in_place: Option<usize>,
}

impl Data {
    /// Tensors that are [poisoned](HostTensor::poisoned), and then given to `prepare` with their positions.
    ///
    /// An input that is `in_place` has no memory of its own, and is read from the result's.
    pub fn new(
        program: &Program,
        problem: &Problem,
        in_place: Option<usize>,
        mut prepare: impl FnMut(usize, &mut HostTensor),
    ) -> Data {
        let signature = program.signature();
        let tensor = |position: usize| {
            signature.parameters[position].shape.as_ref().filter(|_| in_place != Some(position))?;
            let mut tensor = HostTensor::poisoned(signature, problem, position);
            prepare(position, &mut tensor);
            Some(tensor)
        };
        let tensors = (0..signature.parameters.len()).map(tensor).collect();
        Data { program: program.clone(), problem: problem.clone(), tensors, in_place }
    }

    /// Inputs of normal random floats, small integers, booleans that are seldom true, scales near 1 and 4-bit codes
    /// that are all equally likely. A tensor that steers the
    /// program has its [fill](Program::fill) instead.
    ///
    /// They repeat, so that a tensor of gigabytes is made in milliseconds. Each has its own prime period, so that no
    /// mistake in an index lands on an equal value.
    pub(crate) fn random(program: &Program, problem: &Problem, seed: u64) -> Data {
        let primes = (2..PERIOD).rev().filter(|number| (2..=number.isqrt()).all(|factor| number % factor != 0));
        let (mut data, mut seeds) = (Data::new(program, problem, None, |_, _| {}), fastrand::Rng::with_seed(seed));
        let inputs = data.tensors[..program.signature().inputs().len()].iter_mut();
        for (position, (input, period)) in inputs.zip(primes.cycle()).enumerate() {
            let (seed, Some(input)) = (seeds.u64(..), input) else { continue };
            let element = program.signature().parameters[position].element;
            input.contents = Contents::Repeated(match program.fill(problem, position) {
                Some(fill) => super::fill::bytes(input, element, &fill, problem, seed),
                None => random_bytes(element, period.min(input.span_len()), seed),
            });
        }
        data
    }

    /// Gives the input at `position` the values of `tensor`, which has its shape. Its padding is poisoned.
    ///
    /// Tells whether it holds them all, which it cannot if its strides put two different values in one place.
    #[must_use]
    pub(crate) fn set(&mut self, position: usize, tensor: Dense) -> bool {
        let input = self.tensors[position].as_mut().expect("only a tensor has a shape");
        let (from, to) = (tensor.placement(), input.placement());
        if (from.element, &from.strides) == (to.element, &to.strides) {
            input.contents = Contents::Repeated(tensor.bytes);
            return true;
        }
        let mut bytes = input.padding.repeat(input.span_len());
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
        input.contents = Contents::Repeated(bytes);
        is_whole
    }

    /// As [`Data::expected`], for few enough elements that checking them costs less than timing the kernel.
    pub(crate) fn expected_sample(&self) -> Result<Vec<Expected>, TooLargeToCheck> {
        self.expected(Coverage::AtMost(SAMPLE))
    }

    /// What the reference evaluator makes of these inputs, for each result.
    pub fn expected(&self, coverage: Coverage) -> Result<Vec<Expected>, TooLargeToCheck> {
        let read = |position: usize, offset: i64| self.tensor(position).initial(offset);
        reference::evaluate(&self.program, &self.problem, &read, coverage)
    }

    pub fn signature(&self) -> &Signature {
        self.program.signature()
    }

    /// The tensor of a parameter that is no scalar.
    pub fn tensor(&self, position: usize) -> &HostTensor {
        self.tensors[self.home(position)].as_ref().expect("the parameter is a tensor")
    }

    /// The parameters that have memory of their own.
    pub fn stored(&self) -> impl Iterator<Item = usize> {
        (0..self.tensors.len()).filter(|&position| self.tensors[position].is_some())
    }

    pub fn is_result(&self, position: usize) -> bool {
        self.signature().result_positions().contains(&position)
    }

    /// The parameter in whose memory that at `position` lies.
    pub(super) fn home(&self, position: usize) -> usize {
        if self.in_place == Some(position) { self.signature().result_position() } else { position }
    }

    pub(super) fn input_bytes(&self) -> usize {
        bytes(&self.tensors[..self.signature().inputs().len()])
    }

    pub(super) fn result_bytes(&self) -> usize {
        bytes(&self.tensors[self.signature().result_positions()])
    }
}

fn bytes(tensors: &[Option<HostTensor>]) -> usize {
    tensors.iter().flatten().map(HostTensor::allocation_bytes).fold(0, usize::saturating_add)
}

fn random_bytes(element: Element, count: usize, seed: u64) -> Vec<u8> {
    let size = element.bytes() as usize;
    let mut bytes = vec![0; count * size];
    bytes.par_chunks_mut(CHUNK * size).enumerate().for_each(|(chunk, bytes)| {
        let mut generator = fastrand::Rng::with_seed(seed ^ chunk as u64).fork();
        bytes.chunks_mut(size).for_each(|bytes| element.stored().write(random_value(element, &mut generator), bytes));
    });
    bytes
}

fn random_value(element: Element, generator: &mut fastrand::Rng) -> Number {
    let mut normal = || (-2.0 * (1.0 - generator.f64()).ln()).sqrt() * (std::f64::consts::TAU * generator.f64()).cos();
    match element.kind() {
        _ if element.is_packed() => Number::Integer(generator.u8(..).into()),
        _ if element == Element::F8E8M0 => Number::Float(normal().exp2()),
        Kind::Complex => Number::Complex(normal(), normal()),
        Kind::Float => Number::Float(normal()),
        Kind::Integer if element.is_unsigned() => Number::Integer((8.0 * normal()).abs().round() as i128),
        Kind::Integer => Number::Integer((8.0 * normal()).round() as i128),
        // With even odds, every `any` of a few dozen terms would be true.
        Kind::Bool => Number::Integer((generator.u8(..16) == 0).into()),
    }
}
