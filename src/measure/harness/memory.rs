//! A tensor's memory on a device, and all copying to and from it.

use super::ALIGNMENT;
use super::host::{Contents, HostTensor};
use einsmith_runtime::{Buffer, Device, DeviceError};
use std::ops::Range;
use std::sync::Arc;

/// About the most bytes that the host makes for one upload.
const UPLOAD_BYTES: usize = 1 << 20;

/// Bytes that a device's kernels can use.
pub struct Memory {
    device: Arc<dyn Device>,
    address: u64,
    len: usize,
    _owner: Box<dyn Send + Sync>,
}

impl Memory {
    /// The device's own memory.
    pub fn allocate(device: &Arc<dyn Device>, len: usize) -> Result<Memory, DeviceError> {
        let buffer = Buffer::new(device, len)?;
        Ok(Memory { device: Arc::clone(device), address: buffer.address(), len, _owner: Box::new(buffer) })
    }

    /// Memory that was mapped in some other way, such as between pages that fault.
    ///
    /// # Safety
    /// For as long as `owner` lives, `device` may read and write `len` bytes at `address`, and nothing else does.
    pub unsafe fn from_raw(
        device: &Arc<dyn Device>,
        address: u64,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Memory {
        Memory { device: Arc::clone(device), address, len, _owner: Box::new(owner) }
    }

    pub(super) fn address(&self) -> u64 {
        self.address
    }

    /// Writes `tensor` with its guard bands, and copies of it at its [`pitch`] for as many as there is room for.
    pub(super) fn fill(&self, tensor: &HostTensor) -> Result<(), DeviceError> {
        let start = tensor.span_start();
        match &tensor.contents {
            Contents::Repeated(pattern) => self.fill_with(pattern, start..start + tensor.span_bytes())?,
            Contents::Computed(compute) => {
                let (count, step) = (tensor.span_len(), UPLOAD_BYTES / tensor.bytes(1));
                for first in (0..count).step_by(step) {
                    self.upload(start + tensor.bytes(first), &compute(first..count.min(first + step)))?;
                }
            }
        }
        tensor.guards().into_iter().try_for_each(|guard| self.fill_with(&tensor.padding, guard))?;
        self.repeat(pitch(tensor), 0..self.len)
    }

    pub(super) fn download(&self, range: Range<usize>) -> Result<Vec<u8>, DeviceError> {
        let mut bytes = vec![0; range.len()];
        if !range.is_empty() {
            // SAFETY: the bytes lie in the memory.
            unsafe { self.device.download(self.address_of(range), &mut bytes) }?;
        }
        Ok(bytes)
    }

    fn upload(&self, start: usize, bytes: &[u8]) -> Result<(), DeviceError> {
        // SAFETY: the bytes lie in the memory.
        unsafe { self.device.upload(self.address_of(start..start + bytes.len()), bytes) }
    }

    /// Repeats `pattern` through `range`.
    fn fill_with(&self, pattern: &[u8], range: Range<usize>) -> Result<(), DeviceError> {
        if range.is_empty() {
            return Ok(());
        }
        let times = range.len().min(UPLOAD_BYTES).div_ceil(pattern.len());
        let repeated = (times > 1).then(|| pattern.repeat(times));
        let first = repeated.as_deref().unwrap_or(pattern);
        self.upload(range.start, &first[..first.len().min(range.len())])?;
        self.repeat(first.len(), range)
    }

    /// Repeats the first `period` bytes of `range` through the rest, doubling them with each copy.
    fn repeat(&self, period: usize, range: Range<usize>) -> Result<(), DeviceError> {
        let (mut filled, length, start) = (period, range.len(), self.address_of(range));
        while 0 < filled && filled < length {
            // SAFETY: both ranges lie in the memory, and the first ends where the second starts, or before.
            unsafe { self.device.copy(start + filled as u64, start, filled.min(length - filled)) }?;
            filled *= 2;
        }
        Ok(())
    }

    fn address_of(&self, range: Range<usize>) -> u64 {
        assert!(range.end <= self.len, "the bytes {range:?} lie outside a tensor's memory of {}", self.len);
        self.address + range.start as u64
    }
}

/// The distance between the copies of an input.
pub(super) fn pitch(tensor: &HostTensor) -> usize {
    tensor.allocation_bytes().next_multiple_of(ALIGNMENT)
}
