//! Calls that are encoded once and launched many times.

use crate::{Argument, Binding, Buffer, CallError, Prepared, Recording, Stream, Workspace};
use std::time::Duration;

/// A call whose launches are encoded. Launching it allocates no device memory, and a CUDA graph can capture it.
pub struct Call {
    binding: Binding,
    launches: Vec<Box<dyn Prepared>>,
    _owned: Option<Buffer>,
}

impl Binding {
    /// Checks `addresses` and encodes the launches. Without a `workspace`, the call allocates its own.
    pub fn prepare(&self, addresses: &[u64], workspace: Option<Workspace>) -> Result<Call, CallError> {
        let bytes = self.workspace_bytes();
        let owned = (workspace.is_none() && bytes > 0).then(|| Buffer::new(self.executable().device(), bytes));
        let owned = owned.transpose().map_err(|error| self.failure(error))?;
        let own = owned.as_ref().map(|buffer| Workspace { address: buffer.address(), bytes });
        let workspace = workspace.or(own).unwrap_or_default();
        Ok(Call { binding: self.clone(), launches: self.encode(addresses, workspace)?, _owned: owned })
    }

    /// As [`Binding::prepare`] at the addresses of `arguments`, which the device must be able to use.
    #[doc(hidden)]
    pub fn prepare_arguments(&self, arguments: &[Argument]) -> Result<Call, CallError> {
        let (signature, device) = (self.executable().signature(), self.executable().device());
        for (position, (parameter, argument)) in signature.parameters.iter().zip(arguments).enumerate() {
            if let Argument::Tensor(view) = argument {
                view.check_access(&parameter.name, &**device, signature.result_positions().contains(&position))?;
            }
        }
        self.prepare(&arguments.iter().map(Argument::address).collect::<Vec<_>>(), None)
    }

    /// Computes the results, and waits for them.
    ///
    /// # Safety
    /// `arguments` pose the problem that was bound.
    #[doc(hidden)]
    pub unsafe fn run(&self, arguments: &[Argument]) -> Result<(), CallError> {
        let call = self.prepare_arguments(arguments)?;
        // SAFETY: the views keep their memory borrowed until the wait ends, which happens after a failed launch too.
        let launched = unsafe { call.launch(Stream::default()) };
        launched.and(call.synchronize(Stream::default()))
    }
}

impl Call {
    /// The problem's variant, which tells the schedule and the workspace's size.
    pub fn binding(&self) -> &Binding {
        &self.binding
    }

    /// Queues the call on `stream`. The host and the simulator run it at once.
    ///
    /// # Safety
    /// `stream` belongs to the call's device. Until the work ends, the call's tensors and workspace stay valid,
    /// nothing else writes them, and nothing else reads its results. A call that has a workspace is therefore not
    /// running on two streams at once.
    pub unsafe fn launch(&self, stream: Stream) -> Result<(), CallError> {
        // SAFETY: the caller vouches for the memory.
        let launched = self.launches.iter().try_for_each(|launch| unsafe { launch.launch(stream) });
        launched.map_err(|error| self.binding.failure(error))
    }

    /// Waits for the work on `stream`, and blames this call's schedule for a failure.
    pub fn synchronize(&self, stream: Stream) -> Result<(), CallError> {
        self.binding.executable().device().synchronize(stream).map_err(|error| self.binding.failure(error))
    }
}

/// Times a series of calls on the device's own clock, free of the cost of launching them where the device can.
pub struct Timer<'a> {
    first: &'a Call,
    count: u32,
    recording: Box<dyn Recording + 'a>,
}

impl<'a> Timer<'a> {
    /// Records `calls`, which are on one device, to run in order. A call may occur several times.
    ///
    /// # Panics
    /// If there is no call, or they are on several devices.
    pub fn new(calls: impl IntoIterator<Item = &'a Call>) -> Result<Timer<'a>, CallError> {
        let calls: Vec<_> = calls.into_iter().collect();
        let first = *calls.first().expect("a timer needs a call");
        let device = |call: &'a Call| &call.binding.executable().device().info().id;
        assert!(calls.iter().all(|call| device(call) == device(first)), "a timer has one device");
        let launches = calls.iter().flat_map(|call| &call.launches).map(|launch| &**launch).collect();
        let recording = first.binding.executable().device().record(launches);
        let recording = recording.map_err(|error| first.binding.failure(error))?;
        Ok(Timer { first, count: calls.len() as u32, recording })
    }

    /// Runs the calls, waits, and gives the mean time of one.
    ///
    /// # Safety
    /// As [`Call::launch`], for each.
    pub unsafe fn replay(&mut self) -> Result<Duration, CallError> {
        // SAFETY: the caller vouches for the memory.
        let total = unsafe { self.recording.replay() }.map_err(|error| self.first.binding.failure(error))?;
        Ok(total / self.count)
    }
}
