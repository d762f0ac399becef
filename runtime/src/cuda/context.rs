//! The context in which the driver is called.

use super::api::cuda;
use crate::{DeviceError, Stream};
use cudarc::driver::sys::{self, CUcontext};
use std::cell::Cell;
use std::ptr;
use std::sync::{PoisonError, RwLock};

/// Held alone while einsmith captures a graph, which a wait for the whole context in any thread would invalidate.
static CAPTURE: RwLock<()> = RwLock::new(());

thread_local! {
    /// Whether this thread captures a graph of einsmith's own, which borrows its kernels.
    static IS_OWN_CAPTURE: Cell<bool> = const { Cell::new(false) };
}

/// A device's primary context: the one that the CUDA runtime, and so every framework, uses.
///
/// It is never released, so kernels and buffers need not keep their device alive.
#[derive(Clone, Copy)]
pub struct Context(CUcontext);

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn primary(device: sys::CUdevice) -> Result<Context, DeviceError> {
        let mut context = ptr::null_mut();
        // SAFETY: the driver only writes the handle.
        unsafe { cuda!(cuDevicePrimaryCtxRetain(&mut context, device)) }.map(|()| Context(context))
    }

    /// Does `work` in this context, then gives the thread back the one that it had.
    pub fn with<T>(self, work: impl FnOnce() -> Result<T, DeviceError>) -> Result<T, DeviceError> {
        let mut current = ptr::null_mut();
        // SAFETY: the driver only writes the handle.
        unsafe { cuda!(cuCtxGetCurrent(&mut current)) }?;
        if current == self.0 {
            return work();
        }
        // SAFETY: the context is never released.
        unsafe { cuda!(cuCtxPushCurrent_v2(self.0)) }?;
        let outcome = work();
        // SAFETY: this undoes the push.
        let popped = unsafe { cuda!(cuCtxPopCurrent_v2(&mut current)) };
        outcome.and_then(|value| popped.map(|()| value))
    }

    /// Destroys something in this context. That fails only when the context is broken or gone, with all that it held.
    pub fn release(self, destroy: impl FnOnce() -> Result<(), DeviceError>) {
        self.with(destroy).ok();
    }

    /// Destroys something that work on any stream may still use, after that work. If the wait fails, the thing is kept.
    ///
    /// The driver's manual says of `cuMemFree` only that it "may perform implicit synchronization", and nothing of the
    /// kind for `cuModuleUnload`. The streams that were used may be gone by now, so the wait is for the whole context.
    pub fn release_when_idle(self, destroy: impl FnOnce() -> Result<(), DeviceError>) {
        let _no_capture = CAPTURE.read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: it only waits.
        self.release(|| unsafe { cuda!(cuCtxSynchronize()) }.and_then(|()| destroy()));
    }

    /// As [`Context::with`], for `work` that captures a stream.
    pub fn capturing(self, work: impl FnOnce() -> Result<(), DeviceError>) -> Result<(), DeviceError> {
        let _alone = CAPTURE.write().unwrap_or_else(PoisonError::into_inner);
        IS_OWN_CAPTURE.set(true);
        let outcome = self.with(work);
        IS_OWN_CAPTURE.set(false);
        outcome
    }

    /// Whether the host program is capturing `stream`. The default stream cannot be captured.
    pub fn is_capturing(self, stream: Stream) -> bool {
        let mut status = 0;
        // SAFETY: whoever named the stream vouched for it, and the driver only writes the status.
        let ask = || unsafe { cuda!(cuStreamIsCapturing(stream.0 as sys::CUstream, &mut status)) };
        stream != Stream::default() && !IS_OWN_CAPTURE.get() && self.with(ask).is_ok() && status != 0
    }
}
