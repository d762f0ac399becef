//! One problem's tensors on a device, where kernels are run, checked and timed.
//!
//! `run`, `bench`, `tune`, `tensile` and the tests all go through it. Each brings its own [`Data`], and an oracle to
//! compare the results with.

mod check;
mod data;
mod fill;
mod host;
mod memory;
mod timing;

use crate::api::Error;
use crate::api::device::is_simulator;
pub use data::Data;
use einsmith_compiler::reference::{Expected, Mismatch};
use einsmith_runtime::{Argument, Binding, Buffer, Call, Device, DeviceError, DeviceInfo, Stream, View, Workspace};
pub use host::{Contents, HostTensor};
use itertools::Itertools;
pub use memory::Memory;
use memory::pitch;
use std::sync::Arc;
use std::time::Instant;
pub(crate) use timing::{Batches, Effort, Timing};

/// Rotating through inputs of this size leaves nothing in the caches of today's devices.
pub(crate) const ROTATED_MEGABYTES: u32 = 150;
/// The most copies of the inputs, and launches in a replay.
const MOST_LAUNCHES: usize = 1024;
const ALIGNMENT: usize = 256;

/// Copies of a problem's inputs, and room for its results.
pub struct Harness {
    device: Arc<dyn Device>,
    data: Arc<Data>,
    /// For each of the data's tensors. An input's holds its copies one after another.
    memories: Vec<Option<Memory>>,
    copies: usize,
}

/// Calls of one kernel, each on its own copy of the inputs.
struct Calls {
    calls: Vec<Call>,
    _workspace: Buffer,
}

impl Harness {
    /// Uploads `data`, with as many copies of the inputs as it takes to fill `rotated_megabytes`.
    pub(crate) fn new(device: &Arc<dyn Device>, data: &Arc<Data>, rotated_megabytes: u32) -> Result<Harness, Error> {
        let wanted = if is_simulator(device.info()) { 0 } else { rotated_megabytes as usize * 1_000_000 };
        let copies = wanted.div_ceil(data.input_bytes().max(1)).clamp(1, MOST_LAUNCHES);
        Harness::with_memory(device, data, copies, |bytes| Memory::allocate(device, bytes))
    }

    /// Uploads `data`, with `copies` of the inputs, to what `allocate` gives for each tensor's number of bytes.
    pub fn with_memory(
        device: &Arc<dyn Device>,
        data: &Arc<Data>,
        copies: usize,
        allocate: impl Fn(usize) -> Result<Memory, DeviceError>,
    ) -> Result<Harness, Error> {
        Harness::check_room(device.info(), data, copies)?;
        let memory = |(position, tensor): (usize, &Option<HostTensor>)| {
            let more = if data.is_result(position) { 0 } else { copies - 1 };
            tensor.as_ref().map(|tensor| allocate(tensor.allocation_bytes() + more * pitch(tensor))).transpose()
        };
        let memories = data.tensors.iter().enumerate().map(memory).try_collect()?;
        let harness = Harness { device: Arc::clone(device), data: Arc::clone(data), memories, copies };
        harness.restore()?;
        Ok(harness)
    }

    /// Refuses a problem that is too large for the device, with what its tensors need together.
    pub(crate) fn check_room(device: &DeviceInfo, data: &Data, copies: usize) -> Result<(), DeviceError> {
        let needed = data.input_bytes().saturating_mul(copies).saturating_add(data.result_bytes()) as u64;
        if needed > device.memory {
            return Err(DeviceError::OutOfMemory { device: device.id.clone(), needed, available: device.memory });
        }
        Ok(())
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    /// Uploads every tensor again, since a kernel that failed may have overwritten any of them.
    pub fn restore(&self) -> Result<(), Error> {
        self.upload(self.data.stored())
    }

    /// Resets the results, so that what the kernel leaves out shows, and runs it once. Gives the host's seconds.
    pub fn run(&self, kernel: &Binding) -> Result<f64, Error> {
        self.upload(self.data.signature().result_positions())?;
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
            Err(mismatch) => self.restore().map(|()| Err(mismatch)),
        }
    }

    /// The arguments of a call on the first copy.
    pub fn arguments(&self) -> Vec<Argument<'_>> {
        let argument = |position| match self.data.problem.scalar(position) {
            Some(value) => value.into(),
            None => {
                let HostTensor { element, shape, strides, .. } = self.data.tensor(position);
                // SAFETY: the memory holds every element, is writable, and is borrowed for as long as the view.
                unsafe { View::from_raw(*element, self.address(position, 0), shape, strides) }.into()
            }
        };
        (0..self.memories.len()).map(argument).collect()
    }

    fn upload(&self, positions: impl Iterator<Item = usize>) -> Result<(), Error> {
        Ok(positions.map(|position| self.tensor(position)).try_for_each(|(tensor, memory)| memory.fill(tensor))?)
    }

    fn calls(&self, kernel: &Binding, copies: usize) -> Result<Calls, Error> {
        let buffer = Buffer::new(&self.device, kernel.workspace_bytes())?;
        let workspace = Workspace { address: buffer.address(), bytes: buffer.len() };
        let call = |copy| {
            let addresses = (0..self.memories.len()).map(|position| self.address(position, copy));
            kernel.prepare(&addresses.collect_vec(), Some(workspace))
        };
        Ok(Calls { calls: (0..copies).map(call).try_collect()?, _workspace: buffer })
    }

    /// The address of element 0 of a parameter in one of the copies; 0 for a scalar.
    fn address(&self, position: usize, copy: usize) -> u64 {
        if self.data.problem.scalar(position).is_some() {
            return 0;
        }
        let (tensor, memory) = self.tensor(position);
        let copy = if self.data.is_result(self.data.home(position)) { 0 } else { copy };
        memory.address() + (tensor.origin() + copy * pitch(tensor)) as u64
    }

    fn tensor(&self, position: usize) -> (&HostTensor, &Memory) {
        (self.data.tensor(position), self.memories[self.data.home(position)].as_ref().expect("a tensor has memory"))
    }
}
