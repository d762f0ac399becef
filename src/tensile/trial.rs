//! The tensors of one size on a device, and the validation and timing of kernels on them.

use super::data::{Data, PERIOD, complex, number};
use super::expected::{self, Sample};
use super::sizes::TENSORS;
use super::subject::{Case, Subject};
use crate::api::error::one_line;
use einsmith_runtime::{Buffer, Call, CallError, Device, DeviceError, Executable, Stream, Timer};
use itertools::Itertools;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The bytes before and after each tensor that `BoundsCheck` poisons.
const GUARD: usize = 4096;
/// As a float of any width but 8 bits, a NaN.
const POISON: u8 = 0xff;
/// Results this close together in memory are downloaded in one piece.
const DOWNLOAD_BYTES: usize = 256 << 10;
/// Repeats of a measurement stop once they have taken this long.
const LONG_ENOUGH: Duration = Duration::from_millis(250);

/// A recording is slow the first time, and a device that has been idle is slow for a little longer.
const FEWEST_REPLAYS: u32 = 5;

/// The contents of A, B, C and D.
pub fn data(subject: &Subject) -> [Data; 4] {
    let (problem, fills) = (&subject.group.problem, subject.globals.fills());
    std::array::from_fn(|tensor| {
        let element = problem.data.elements.get(tensor).copied().unwrap_or(problem.dest.element());
        // C and D share a seed, for they are one tensor when a run is in place.
        Data::new(fills[tensor], element, 2 + tensor.min(2) as u64)
    })
}

/// A tensor in its buffer, which holds its `BufferOffset`, a guard, its `count` elements and another guard.
struct Tensor<'a> {
    device: &'a Arc<dyn Device>,
    data: &'a Data,
    axes: [(i64, i64); 2],
    count: usize,
    guard: usize,
    address: u64,
    _buffer: Buffer,
}

impl<'a> Tensor<'a> {
    fn new(
        device: &'a Arc<dyn Device>,
        subject: &Subject,
        case: &Case,
        tensor: usize,
        data: &'a Data,
    ) -> Result<Self, DeviceError> {
        let signature = subject.program.signature();
        let count = signature.parameter(TENSORS[tensor]).map_or(0, |at| case.problem.span(signature, at).end as usize);
        let (bytes, guard) = (data.element.bytes() as usize, if subject.globals.bounds_check { GUARD } else { 0 });
        let start = subject.globals.offset(tensor) as usize * bytes + guard;
        let buffer = Buffer::new(device, start + count * bytes + guard)?;
        let (axes, address) =
            (expected::first_axes(&subject.group.problem, &case.size, tensor), buffer.address() + start as u64);
        Ok(Tensor { device, data, axes, count, guard, address, _buffer: buffer })
    }

    fn bytes(&self, elements: usize) -> usize {
        elements * self.data.element.bytes() as usize
    }

    fn guards(&self) -> impl Iterator<Item = u64> {
        let guards = [self.address - self.guard as u64, self.address + self.bytes(self.count) as u64];
        guards.into_iter().filter(|_| self.guard > 0)
    }

    /// Writes the data and the guards. Data that repeat are uploaded once and then doubled on the device.
    fn fill(&self) -> Result<(), DeviceError> {
        let mut filled = 0;
        while filled < self.count {
            let to = self.address + self.bytes(filled) as u64;
            let is_copy = filled > 0 && self.data.repeats();
            let count = if is_copy { filled } else { PERIOD }.min(self.count - filled);
            if is_copy {
                // SAFETY: both ranges lie in the tensor, and the first ends where the second starts at the latest.
                unsafe { self.device.copy(to, self.address, self.bytes(count)) }?;
            } else {
                let bytes = self.data.encoded(filled..filled + count, &self.axes);
                // SAFETY: the range lies in the tensor.
                unsafe { self.device.upload(to, &bytes) }?;
            }
            filled += count;
        }
        // SAFETY: the buffer has room for both guards.
        self.guards().try_for_each(|address| unsafe { self.device.upload(address, &[POISON; GUARD]) })
    }

    fn guards_are_whole(&self) -> Result<bool, DeviceError> {
        self.guards().try_fold(true, |are_whole, address| {
            let mut bytes = [0; GUARD];
            // SAFETY: the buffer has room for both guards.
            unsafe { self.device.download(address, &mut bytes) }?;
            Ok(are_whole && bytes == [POISON; GUARD])
        })
    }
}

/// What became of one kernel on one size.
pub struct Outcome {
    pub validation: Validation,
    /// The time of one call in each pass; none if the kernel failed.
    pub seconds: Vec<f64>,
    /// Mismatches and errors, for the log.
    pub remarks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
}

pub struct Trial<'a> {
    subject: &'a Subject<'a>,
    case: &'a Case,
    result: Tensor<'a>,
    _inputs: Vec<Tensor<'a>>,
    /// One for each parameter of the contraction.
    addresses: Vec<u64>,
    samples: Vec<Sample>,
}

impl<'a> Trial<'a> {
    pub fn new(
        device: &'a Arc<dyn Device>,
        subject: &'a Subject,
        case: &'a Case,
        data: &'a [Data; 4],
    ) -> Result<Self, DeviceError> {
        let tensor = |tensor: usize| Tensor::new(device, subject, case, tensor, &data[tensor]);
        let result = tensor(3)?;
        let inputs: Vec<_> = (0..if subject.globals.c_equals_d { 2 } else { 3 }).map(tensor).try_collect()?;
        inputs.iter().try_for_each(Tensor::fill)?;
        let address =
            |name: &str| Some(inputs.get(TENSORS.iter().position(|it| *it == name)?).unwrap_or(&result).address);
        let parameters = &subject.program.signature().parameters;
        let addresses = parameters.iter().map(|parameter| address(&parameter.name).unwrap_or(0)).collect();
        let samples = expected::samples(&subject.group.problem, &case.size, subject.globals, data);
        Ok(Trial { subject, case, result, _inputs: inputs, addresses, samples })
    }

    /// Validates `executable` and, if it passes, times it. A `known` time is reported in place of a measured one.
    pub fn run(&self, executable: &Executable, known: Option<f64>) -> Outcome {
        let attempt = || {
            let call = executable.bind(&self.case.problem)?.prepare(&self.addresses, None)?;
            self.result.fill()?;
            self.result.device.synchronize(Stream::default())?;
            let start = Instant::now();
            // SAFETY: the tensors outlive the wait, which happens after a failed launch too.
            unsafe { call.launch(Stream::default()) }.and(call.synchronize(Stream::default()))?;
            let first = start.elapsed();
            let mut outcome = self.validate()?;
            if outcome.validation != Validation::Failed {
                let pass = |_| known.map_or_else(|| self.time(&call, first), Ok);
                outcome.seconds = (0..self.subject.globals.passes).map(pass).try_collect()?;
            }
            Ok(outcome)
        };
        attempt().unwrap_or_else(|error: CallError| Outcome::untimed(Validation::Failed, Some(one_line(&error))))
    }

    fn validate(&self) -> Result<Outcome, DeviceError> {
        let (globals, result, element) = (self.subject.globals, &self.result, self.result.data.element);
        let extents = &self.case.size.extents[..self.subject.group.problem.result_rank];
        let (mut remarks, mut wrong) = (Vec::new(), 0);
        let block = |sample: &Sample| result.bytes(sample.offset) / DOWNLOAD_BYTES;
        for samples in self.samples.chunk_by(|a, b| block(a) == block(b)) {
            let (first, last) = (samples[0].offset, samples[samples.len() - 1].offset);
            let mut bytes = vec![0; result.bytes(last + 1 - first)];
            // SAFETY: the samples are elements of the result.
            unsafe { result.device.download(result.address + result.bytes(first) as u64, &mut bytes) }?;
            for sample in samples {
                let found = element.read(&bytes[result.bytes(sample.offset - first)..]);
                let is_right = expected::is_close(complex(found), sample.value, &self.subject.group.problem);
                wrong += usize::from(!is_right);
                if (!is_right || globals.print_valids) && remarks.len() < globals.mismatches_to_print {
                    let (place, expected) =
                        (expected::coordinates(sample.ordinal, extents), number(sample.value, element));
                    remarks.push(format!("D{place:?} is {found} and should be {expected}"));
                }
            }
        }
        remarks.extend((wrong > 0).then(|| format!("{wrong} of {} results are wrong", self.samples.len())));
        let overran = !result.guards_are_whole()?;
        remarks.extend(overran.then(|| "the kernel wrote outside D".into()));
        let validation = match globals.elements_to_validate {
            _ if wrong > 0 || overran => Validation::Failed,
            Some(0) => Validation::NoCheck,
            _ => Validation::Passed,
        };
        Ok(Outcome { validation, seconds: Vec::new(), remarks })
    }

    /// The shortest mean time of `SyncsPerBenchmark` batches of `EnqueuesPerSync` calls. One call took `first`.
    fn time(&self, call: &Call, first: Duration) -> Result<f64, CallError> {
        if first > LONG_ENOUGH {
            return Ok(first.as_secs_f64());
        }
        let globals = self.subject.globals;
        let enqueues = globals.enqueues.min(LONG_ENOUGH.div_duration_f64(first) as u32).max(1);
        let mut timer = Timer::new(std::iter::repeat_n(call, enqueues as usize))?;
        let (start, mut best) = (Instant::now(), Duration::MAX);
        for _ in 0..(globals.warmups.div_ceil(enqueues) + globals.syncs).max(FEWEST_REPLAYS) {
            // SAFETY: the tensors outlive the replay, which waits.
            best = best.min(unsafe { timer.replay() }?);
            if start.elapsed() > LONG_ENOUGH {
                break;
            }
        }
        Ok(best.as_secs_f64())
    }
}
