//! Owned device memory.

use crate::view::{Owner, Region};
use crate::{CallError, Device, DeviceError, Element, HostElement, View};
use std::{marker::PhantomData, sync::Arc};

/// Bytes on a device, starting at a multiple of 256, that are freed on drop. On a GPU, that waits for all its work.
pub struct Buffer {
    device: Arc<dyn Device>,
    address: u64,
    len: usize,
}

impl Buffer {
    /// Allocates `bytes`, which hold nothing in particular.
    pub fn new(device: &Arc<dyn Device>, bytes: usize) -> Result<Buffer, DeviceError> {
        let info = device.info();
        if bytes as u64 > info.memory {
            return Err(info.out_of_memory(bytes, info.memory));
        }
        Ok(Buffer { device: Arc::clone(device), address: device.allocate(bytes.max(1))?, len: bytes })
    }

    /// Allocates a copy of `data`.
    pub fn from_slice<T: HostElement>(device: &Arc<dyn Device>, data: &[T]) -> Result<Buffer, DeviceError> {
        let mut buffer = Buffer::new(device, size_of_val(data))?;
        buffer.upload(data)?;
        Ok(buffer)
    }

    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Replaces the whole contents with `data`.
    pub fn upload<T: HostElement>(&mut self, data: &[T]) -> Result<(), DeviceError> {
        if size_of_val(data) != self.len {
            return Err(DeviceError::Length { buffer: self.len, given: size_of_val(data) });
        }
        // SAFETY: a `HostElement` has no padding, and both sides have `self.len` bytes.
        unsafe { self.device.upload(self.address, std::slice::from_raw_parts(data.as_ptr().cast(), self.len)) }
    }

    /// The contents, after the work queued so far. As `u8`, they are the raw bytes.
    pub fn to_vec<T: HostElement>(&self) -> Result<Vec<T>, DeviceError> {
        let count = self.len / size_of::<T>();
        let mut data = Vec::<T>::with_capacity(count);
        // SAFETY: the vector has room for the bytes, which are zeroed before they are borrowed. The buffer has at
        // least as many. Any bits are a `HostElement`, except for `bool`, whose bytes are made 0 or 1.
        unsafe {
            data.as_mut_ptr().write_bytes(0, count);
            let bytes = std::slice::from_raw_parts_mut(data.as_mut_ptr().cast::<u8>(), count * size_of::<T>());
            self.device.download(self.address, bytes)?;
            if T::ELEMENT == Element::Bool {
                bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
            }
            data.set_len(count);
        }
        Ok(data)
    }

    /// A read-only view whose element 0 lies `offset` elements into the buffer.
    pub fn view(&self, element: Element, offset: i64, shape: &[i64], strides: &[i64]) -> Result<View<'_>, CallError> {
        self.region(false).view(element, self.address, offset, shape, strides)
    }

    /// As [`Buffer::view`], but writable.
    pub fn view_mut(
        &mut self,
        element: Element,
        offset: i64,
        shape: &[i64],
        strides: &[i64],
    ) -> Result<View<'_>, CallError> {
        self.region(true).view(element, self.address, offset, shape, strides)
    }

    fn region(&self, writable: bool) -> Region<'_> {
        let owner = Owner::Device(&self.device.info().id);
        Region { addresses: self.address..self.address + self.len as u64, owner, writable, borrow: PhantomData }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the buffer owns the allocation, and no view of it is left.
        unsafe { self.device.free(self.address) }
    }
}
