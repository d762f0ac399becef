//! Tensors laid out so that stray accesses show.

use super::case::Filler;
use einsmith::harness::{Contents, HostTensor, Memory};
use einsmith_runtime::{Device, DeviceError, Kind, Number};
use fastrand::Rng;
use memmap2::MmapMut;
use std::sync::Arc;

/// The bytes of padding before and after a tensor on a device of its own.
const MARGIN: usize = 256;
/// A multiple of every page size.
const PAGE: usize = 1 << 16;

/// Where a tensor lies in its memory.
#[derive(Clone, Copy)]
pub enum Placement {
    /// This many elements past a multiple of 256 bytes. On the host, 0 is just after a page that faults.
    After(i64),
    /// On the host, just before a page that faults; elsewhere as `After(0)`.
    AtEnd,
}

/// Puts padding all around a tensor's elements, and in them: NaN, or another value that spoils a result.
pub fn surround(tensor: &mut HostTensor, device: &dyn Device, placement: Placement) {
    let (size, span) = (tensor.element.bytes() as usize, tensor.span_bytes());
    let (margin, unit) = if device.uses_host_memory() { (0, PAGE) } else { (MARGIN, size) };
    let lead = margin + if let Placement::After(elements) = placement { elements as usize * size } else { 0 };
    let len = (lead + span + margin).next_multiple_of(unit);
    let start = if let Placement::AtEnd = placement { len - margin - span } else { lead };
    let padding = match tensor.element.kind() {
        Kind::Float | Kind::Complex => Number::Complex(f64::NAN, f64::NAN),
        Kind::Integer | Kind::Bool => Number::Integer(0x5b),
    };
    (tensor.offset, tensor.guard_before, tensor.guard_after) = (0, start, len - start - span);
    tensor.padding = tensor.element.encode(padding).to_le_bytes()[..size].to_vec();
    tensor.contents = Contents::Repeated(tensor.padding.clone());
}

/// Gives a tensor its elements, and leaves padding in the gaps between them.
pub fn fill(tensor: &mut HostTensor, filler: &Filler, rng: &mut Rng) {
    let mut span = tensor.padding.repeat(tensor.span_len());
    for_each_element(tensor, |at, offset| tensor.element.write(filler(at, rng), &mut span[tensor.locate(offset)]));
    tensor.contents = Contents::Repeated(span);
}

/// Calls `visit` with the coordinates and the offset of each element, in row-major order.
pub fn for_each_element(tensor: &HostTensor, mut visit: impl FnMut(&[i64], i64)) {
    let mut at = vec![0; tensor.shape.len()];
    for _ in 0..tensor.shape.iter().product() {
        visit(&at, at.iter().zip(&tensor.strides).map(|(coordinate, stride)| coordinate * stride).sum());
        for (coordinate, extent) in at.iter_mut().zip(&tensor.shape).rev() {
            *coordinate = (*coordinate + 1) % extent;
            if *coordinate > 0 {
                break;
            }
        }
    }
}

/// The first byte of `span` that has changed, as its distance from element 0. A tensor's elements count for nothing
/// if they `may_be_written`.
pub fn stray_write(tensor: &HostTensor, span: &[u8], may_be_written: bool) -> Option<i64> {
    // A result never overlaps itself, so it has no gaps if it has as many elements as it spans.
    if may_be_written && tensor.shape.iter().product::<i64>() as usize == tensor.span_len() {
        return None;
    }
    let mut allowed = tensor.initial_span();
    if may_be_written {
        let allowed = allowed.to_mut();
        for_each_element(tensor, |_, at| allowed[tensor.locate(at)].copy_from_slice(&span[tensor.locate(at)]));
    }
    let intact = || allowed.iter().zip(span).take_while(|(allowed, found)| allowed == found).count();
    (*allowed != *span).then(|| intact() as i64 - tensor.locate(0).start as i64)
}

/// `len` bytes, which on the host lie between two pages that fault.
pub fn allocate(device: &Arc<dyn Device>, len: usize) -> Result<Memory, DeviceError> {
    if !device.uses_host_memory() {
        return Memory::allocate(device, len);
    }
    let mut map = MmapMut::map_anon(len + 2 * PAGE).unwrap();
    for start in [0, PAGE + len] {
        // SAFETY: the page is part of the mapping, and nothing is meant to touch it.
        assert_eq!(unsafe { libc::mprotect(map[start..].as_mut_ptr().cast(), PAGE, libc::PROT_NONE) }, 0);
    }
    // SAFETY: the device uses the host's memory, and nothing else holds the mapping.
    Ok(unsafe { Memory::from_raw(device, map.as_mut_ptr() as u64 + PAGE as u64, len, map) })
}
