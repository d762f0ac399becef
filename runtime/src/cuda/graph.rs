//! Timing that leaves out the host: launches captured in a graph between two events.
//!
//! The events are part of the graph, so a host that is slow to start it adds nothing to the time.

use super::api::{self, cuda};
use super::context::Context;
use crate::{DeviceError, Prepared, Recording, Stream};
use cudarc::driver::sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL;
use cudarc::driver::sys::{self, CUstream_flags, CUstreamCaptureMode};
use std::{ptr::null_mut, time::Duration};

/// Each handle is null until it is made.
pub struct Graph {
    context: Context,
    /// Used only to capture, which the default stream cannot.
    stream: sys::CUstream,
    graph: sys::CUgraph,
    instance: sys::CUgraphExec,
    events: [sys::CUevent; 2],
}

impl Graph {
    pub fn capture(context: Context, launches: &[&dyn Prepared]) -> Result<Graph, DeviceError> {
        let mut new =
            Graph { context, stream: null_mut(), graph: null_mut(), instance: null_mut(), events: [null_mut(); 2] };
        // SAFETY: each handle is made before its use, and a launch on a capturing stream runs nothing.
        context.capturing(|| unsafe {
            new.events.iter_mut().try_for_each(|event| cuda!(cuEventCreate(event, 0)))?;
            cuda!(cuStreamCreate(&mut new.stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            cuda!(cuStreamBeginCapture_v2(new.stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let (stream, [start, end]) = (new.stream, new.events);
            // Without the flag, a captured event only orders the graph's nodes and has no time.
            let record = |event| cuda!(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL as u32));
            let captured = record(start)
                .and_then(|()| launches.iter().try_for_each(|launch| launch.launch(Stream(stream as usize))))
                .and_then(|()| record(end));
            captured.and(cuda!(cuStreamEndCapture(new.stream, &mut new.graph)))?;
            cuda!(cuGraphInstantiateWithFlags(&mut new.instance, new.graph, 0))?;
            cuda!(cuGraphUpload(new.instance, null_mut()))
        })?;
        Ok(new)
    }
}

impl Recording for Graph {
    unsafe fn replay(&mut self) -> Result<Duration, DeviceError> {
        let ([start, end], mut milliseconds) = (self.events, 0.0);
        // SAFETY: the handles are this graph's own, and the caller vouches for the launches.
        self.context.with(|| unsafe {
            cuda!(cuGraphLaunch(self.instance, null_mut()))?;
            cuda!(cuStreamSynchronize(null_mut()))?;
            cuda!(cuEventElapsedTime(&mut milliseconds, start, end))
        })?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        /// Destroys `handle` if it was made.
        unsafe fn destroy<T>(handle: *mut T, destroy: unsafe fn(*mut T) -> api::Status) {
            if !handle.is_null() {
                // SAFETY: the caller owns the handle.
                unsafe { destroy(handle) };
            }
        }
        // SAFETY: the handles are this graph's own, and every replay has ended.
        self.context.release(|| unsafe {
            destroy(self.instance, api::cuGraphExecDestroy);
            destroy(self.graph, api::cuGraphDestroy);
            destroy(self.stream, api::cuStreamDestroy_v2);
            self.events.iter().for_each(|&event| destroy(event, api::cuEventDestroy_v2));
            Ok(())
        });
    }
}
