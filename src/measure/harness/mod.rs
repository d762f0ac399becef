//! One problem's tensors on a device, where kernels are run, checked and timed.

mod data;
mod timing;

use super::tensor::{self, Dense};
use crate::api::Error;
pub(crate) use data::Data;
use einsmith_compiler::reference::{Expected, Mismatch};
use einsmith_runtime::{Binding, Buffer, Call, Device, DeviceError, DeviceInfo, Element, Order, Stream, Workspace};
use itertools::Itertools;
use std::sync::Arc;
use std::time::Instant;
pub(crate) use timing::{Effort, Timing};

/// Inputs of this size, taken in turn, leave nothing in the caches of today's devices.
pub(crate) const ROTATED_MEGABYTES: u32 = 150;
/// The most copies of the inputs, and launches in a replay.
const MOST_LAUNCHES: usize = 1024;
const ALIGNMENT: usize = 256;
/// Downloading this many bytes costs as much as starting another download.
const NEGLIGIBLE_BYTES: usize = 32 << 10;

/// Copies of a problem's inputs, and room for its results.
pub(crate) struct Harness<'a> {
    device: Arc<dyn Device>,
    data: &'a Data,
    /// One for each parameter. An input's holds its copies one after another.
    buffers: Vec<Buffer>,
    copies: usize,
}

/// Calls of one kernel, each on its own copy of the inputs.
struct Calls {
    calls: Vec<Call>,
    _workspace: Buffer,
}

impl<'a> Harness<'a> {
    /// Uploads `data`, as many times as it takes to fill `rotated_megabytes`.
    pub(crate) fn new(device: &Arc<dyn Device>, data: &'a Data, rotated_megabytes: u32) -> Result<Harness<'a>, Error> {
        let inputs = data.patterns.len();
        let wanted =
            if crate::api::device::is_simulator(device.info()) { 0 } else { rotated_megabytes as usize * 1_000_000 };
        let copies = wanted.div_ceil(data.input_bytes().max(1)).clamp(1, MOST_LAUNCHES);
        Harness::check_room(device.info(), data, copies)?;
        let size =
            |position| data.bytes(position) + if position < inputs { pitch(data, position) * (copies - 1) } else { 0 };
        let buffers =
            (0..data.signature().parameters.len()).map(|position| Buffer::new(device, size(position))).try_collect()?;
        let harness = Harness { device: Arc::clone(device), data, buffers, copies };
        harness.upload_inputs()?;
        Ok(harness)
    }

    /// Refuses a problem that is too large for the device, with what its tensors need together.
    pub(crate) fn check_room(device: &DeviceInfo, data: &Data, copies: usize) -> Result<(), DeviceError> {
        let results = data.signature().result_positions().map(|result| data.bytes(result));
        let needed = results.fold(data.input_bytes().saturating_mul(copies), usize::saturating_add) as u64;
        if needed > device.memory {
            return Err(DeviceError::OutOfMemory { device: device.id.clone(), needed, available: device.memory });
        }
        Ok(())
    }

    /// Restores the inputs, which a kernel that gave a wrong result may also have overwritten.
    fn upload_inputs(&self) -> Result<(), Error> {
        for (position, pattern) in self.data.patterns.iter().enumerate() {
            let buffer = &self.buffers[position];
            self.fill(buffer, pattern, self.data.bytes(position))?;
            self.repeat(buffer, pitch(self.data, position), buffer.len())?;
        }
        Ok(())
    }

    /// Poisons the results, so that what the kernel leaves out shows, and runs it once. Gives the host's seconds.
    pub(crate) fn run(&self, kernel: &Binding) -> Result<f64, Error> {
        for position in self.data.signature().result_positions() {
            let result = &self.buffers[position];
            let poison = data::poison(self.data.signature().parameters[position].element);
            self.fill(result, &poison.repeat(result.len().min(1 << 20) / poison.len()), result.len())?;
        }
        let calls = self.calls(kernel, 1)?;
        self.device.synchronize(Stream::default())?;
        let start = Instant::now();
        // SAFETY: the harness owns the tensors and `calls` the workspace, and both outlive the wait.
        let launched = unsafe { calls.calls[0].launch(Stream::default()) };
        launched.and(calls.calls[0].synchronize(Stream::default()))?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// Runs a kernel and gives its rough time if its results are right. The inputs are whole afterwards either way.
    pub(crate) fn verify(&self, kernel: &Binding, expected: &[Expected]) -> Result<Result<f64, Box<Mismatch>>, Error> {
        let first = self.run(kernel)?;
        match self.check(expected)? {
            Ok(()) => self.rough_time(kernel, first).map(Ok),
            Err(mismatch) => self.upload_inputs().map(|()| Err(mismatch)),
        }
    }

    /// Compares each result with what is `expected` of it, up to the first that is wrong.
    pub(crate) fn check(&self, expected: &[Expected]) -> Result<Result<(), Box<Mismatch>>, Error> {
        expected.iter().map(|expected| self.check_result(expected)).collect()
    }

    /// Downloads little more than the elements that `expected` covers.
    fn check_result(&self, expected: &Expected) -> Result<Result<(), Box<Mismatch>>, Error> {
        let (placement, buffer) = (self.data.placement(expected.parameter()), &self.buffers[expected.parameter()]);
        let size = placement.element.bytes() as usize;
        let byte_of = |offset: i64| (placement.origin + offset) as usize * size;
        let elements = expected.offsets().map(byte_of).sorted_unstable().map(|start| start..start + size);
        let runs =
            elements.coalesce(|a, b| if b.start < a.end + NEGLIGIBLE_BYTES { Ok(a.start..b.end) } else { Err((a, b)) });
        let runs: Vec<_> = runs
            .map(|run| self.download(buffer, run.start, run.len()).map(|bytes| (run.start, bytes)))
            .try_collect()?;
        Ok(expected.compare(|offset| {
            let byte = byte_of(offset);
            let (start, bytes) = &runs[runs.partition_point(|(start, _)| *start <= byte) - 1];
            placement.element.read(&bytes[byte - start..])
        }))
    }

    /// The whole of the result at `position`, in this type and order.
    pub(crate) fn result(&self, position: usize, element: Element, order: Order) -> Result<Dense, Error> {
        let buffer = &self.buffers[position];
        let (from, bytes) = (self.data.placement(position), self.download(buffer, 0, buffer.len())?);
        let mut dense =
            Dense { element, shape: self.data.problem.shape(self.data.signature(), position), order, bytes };
        let to = dense.placement();
        if (from.element, &from.strides) != (to.element, &to.strides) && !dense.bytes.is_empty() {
            let mut bytes = vec![0; dense.shape.iter().product::<i64>() as usize * element.bytes() as usize];
            tensor::copy(&dense.shape, (&from, &dense.bytes), (&to, &mut bytes));
            dense.bytes = bytes;
        }
        Ok(dense)
    }

    fn calls(&self, kernel: &Binding, copies: usize) -> Result<Calls, Error> {
        let buffer = Buffer::new(&self.device, kernel.workspace_bytes())?;
        let workspace = Workspace { address: buffer.address(), bytes: buffer.len() };
        let firsts_and_pitches = self.buffers.iter().enumerate().map(|(position, buffer)| {
            let placement = self.data.placement(position);
            let pitch = if position < self.data.patterns.len() { pitch(self.data, position) } else { 0 };
            (buffer.address() + placement.origin as u64 * u64::from(placement.element.bytes()), pitch as u64)
        });
        let tensors = firsts_and_pitches.collect_vec();
        let call = |copy| {
            kernel.prepare(&tensors.iter().map(|(first, pitch)| first + copy * pitch).collect_vec(), Some(workspace))
        };
        Ok(Calls { calls: (0..copies as u64).map(call).try_collect()?, _workspace: buffer })
    }

    fn download(&self, result: &Buffer, start: usize, length: usize) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = vec![0; length];
        assert!(start + length <= result.len(), "the elements lie in the result");
        // SAFETY: the bytes lie in the buffer.
        unsafe { self.device.download(result.address() + start as u64, &mut bytes) }?;
        Ok(bytes)
    }

    /// Repeats `pattern` through the first `length` bytes of `buffer`.
    fn fill(&self, buffer: &Buffer, pattern: &[u8], length: usize) -> Result<(), DeviceError> {
        let length = length.min(buffer.len());
        if length == 0 {
            return Ok(());
        }
        // SAFETY: the bytes lie in the buffer.
        unsafe { self.device.upload(buffer.address(), &pattern[..pattern.len().min(length)]) }?;
        self.repeat(buffer, pattern.len(), length)
    }

    /// Repeats the first `period` bytes of `buffer` through the first `length`, doubling them with each copy.
    fn repeat(&self, buffer: &Buffer, period: usize, length: usize) -> Result<(), DeviceError> {
        let (mut filled, length) = (period, length.min(buffer.len()));
        while 0 < filled && filled < length {
            // SAFETY: both ranges lie in the buffer, and the first ends where the second starts, or before.
            unsafe {
                self.device.copy(buffer.address() + filled as u64, buffer.address(), filled.min(length - filled))
            }?;
            filled *= 2;
        }
        Ok(())
    }
}

/// The distance between the copies of an input.
fn pitch(data: &Data, position: usize) -> usize {
    data.bytes(position).next_multiple_of(ALIGNMENT)
}
