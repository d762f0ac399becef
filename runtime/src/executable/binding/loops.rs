//! Bindings that repeat for each slice of a composition's tensors.

use super::{Binding, Stage};
use crate::manifest::Storage;
use crate::workspace::{Layout, Place};
use crate::{CallError, DeviceError, Prepared, Stream, interrupt, progress};
use std::ops::Range;
use std::sync::Arc;

pub struct Loop {
    pub slices: Range<u64>,
    /// The bytes by which each slice moves the start of a tensor.
    pub advances: Vec<(Storage, i64)>,
    pub body: Vec<Stage>,
}

/// A [`Loop`] at one call's addresses. Each slice is encoded when its turn comes, since there may be millions.
pub struct PreparedLoop {
    pub whole: Binding,
    pub repeated: Arc<Loop>,
    pub parameters: Vec<(u64, Range<u64>)>,
    pub layout: Arc<Layout>,
    pub workspace: u64,
}

impl Prepared for PreparedLoop {
    unsafe fn launch(&self, stream: Stream) -> Result<(), DeviceError> {
        let (mut launches, is_innermost) = (Vec::new(), Stage::slices(&self.repeated.body) == 0);
        for slice in self.repeated.slices.clone() {
            let (mut parameters, mut layout) = (self.parameters.clone(), self.layout.clone());
            for &(storage, bytes) in &self.repeated.advances {
                let start = match storage {
                    Storage::Parameter(position) => &mut parameters[position].0,
                    Storage::Workspace(temporary) => {
                        let Place { bytes, .. } = &mut Arc::make_mut(&mut layout).places[temporary];
                        &mut bytes.start
                    }
                    Storage::Window(_) => unreachable!("a composition has no windows"),
                };
                *start = start.wrapping_add_signed(bytes * slice as i64);
            }
            let encoded =
                self.whole.encode_stages(&self.repeated.body, &parameters, &layout, self.workspace, &mut launches);
            encoded.map_err(CallError::into_fault)?;
            // SAFETY: the caller vouches for the memory.
            launches.drain(..).try_for_each(|launch| unsafe { launch.launch(stream) })?;
            progress::set(progress::slices() + u64::from(is_innermost));
            if interrupt::is_requested() {
                return Err(DeviceError::Interrupted);
            }
        }
        Ok(())
    }
}
