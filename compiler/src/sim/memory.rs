//! Global and shared memory, with the checks on each access.

use super::access::Kind;
use super::clock::PREVIOUS_LAUNCH;
use super::fault::{Fault, Outcome, ensure};
use super::race::{Actor, Shadow};
use crate::kernel::{Buffer, Kernel, ParamId, SharedBuffer, Stmt, SyncOp};
use einsmith_runtime::{LaunchArg, ResolvedLaunch};
use std::collections::BTreeMap;
use std::ops::Range;

/// What fills memory and registers that hold nothing. It is a NaN in most float types.
pub const POISON: u8 = 0xff;

/// Bytes, and which of them have been written.
pub struct Bytes {
    pub data: Vec<u8>,
    pub written: Vec<bool>,
}

impl Bytes {
    pub fn new(len: usize) -> Bytes {
        Bytes { data: vec![POISON; len], written: vec![false; len] }
    }

    fn access(&mut self, range: Range<usize>, shadow: Option<&mut Shadow>, actor: &Actor) -> Outcome<&mut [u8]> {
        shadow.map_or(Ok(()), |shadow| shadow.access(range.clone(), actor))?;
        let written = &mut self.written[range.clone()];
        if actor.access.kind.is_read() || actor.access.kind == Kind::Atomic {
            ensure!(!written.contains(&false), "a read of memory that nothing has written");
        } else {
            written.fill(true);
        }
        Ok(&mut self.data[range])
    }
}

/// The device's allocations, by address.
pub type Heap = BTreeMap<u64, Bytes>;

/// Global memory as one launch sees it.
pub struct Global<'a> {
    kernel: &'a Kernel,
    pub args: &'a [LaunchArg],
    allocations: Vec<(u64, &'a mut Bytes, Shadow)>,
    /// For each argument, the allocation that it points into.
    homes: Vec<Option<usize>>,
    /// For each argument, whether the kernel may write what it reaches. No other memory needs a history.
    contended: Vec<bool>,
    must_await: bool,
}

impl<'a> Global<'a> {
    pub fn new(heap: &'a mut Heap, kernel: &'a Kernel, launch: &'a ResolvedLaunch) -> Global<'a> {
        let allocations: Vec<_> = heap.iter_mut().map(|(start, bytes)| (*start, bytes, Shadow::default())).collect();
        let spans: Vec<_> = launch.args.iter().map(span).collect();
        let (mut written, mut must_await) = (vec![false; spans.len()], launch.overlaps_previous);
        Stmt::walk(&kernel.body, &mut |stmt| match stmt {
            Stmt::Store { to, .. } | Stmt::AtomicAdd { to, .. } if let Buffer::Global(param) = to.buffer => {
                written[param] = true
            }
            Stmt::TensorStore { map, .. } => written[*map] = true,
            _ => must_await |= matches!(stmt, Stmt::Sync(SyncOp::AwaitPreviousLaunch)),
        });
        let is_contended = |span: &Range<u64>| {
            spans
                .iter()
                .zip(&written)
                .any(|(other, written)| *written && other.start < span.end && span.start < other.end)
        };
        let homes = spans.iter().map(|span| allocations.iter().rposition(|(start, ..)| *start <= span.start)).collect();
        let contended = spans.iter().map(is_contended).collect();
        Global { kernel, args: &launch.args, allocations, homes, contended, must_await }
    }

    /// The `len` bytes at `offset` from a pointer, aligned to their size.
    pub fn tensor(&mut self, param: ParamId, offset: i64, len: usize, actor: &Actor) -> Outcome<&mut [u8]> {
        let name = &self.kernel.params[param].name;
        let LaunchArg::Pointer(origin, bounds) = &self.args[param] else {
            return Err(Fault::new(format!("argument `{name}` is no pointer")));
        };
        let address = origin.wrapping_add_signed(offset);
        ensure!(
            bounds.start <= address && address.saturating_add(len as u64) <= bounds.end,
            "{len} bytes at offset {offset} are outside `{name}`, which has {:?}",
            bounds.start.wrapping_sub(*origin) as i64..bounds.end.wrapping_sub(*origin) as i64
        );
        ensure!(address & (len as u64 - 1) == 0, "{len} bytes at offset {offset} of `{name}` are misaligned");
        self.bytes(param, address, len, actor).map_err(|fault| fault.at(format_args!("offset {offset} of `{name}`")))
    }

    /// The `len` bytes at `address`, reached through the argument `param`.
    pub fn bytes(&mut self, param: ParamId, address: u64, len: usize, actor: &Actor) -> Outcome<&mut [u8]> {
        let is_ready = !self.must_await || actor.knowledge.all.knows(PREVIOUS_LAUNCH);
        ensure!(is_ready, "global memory is used before the previous launch has been awaited");
        let outside = || Fault::new("an access outside the simulator's allocations");
        let (start, bytes, shadow) = &mut self.allocations[self.homes[param].ok_or_else(outside)?];
        let first = address.checked_sub(*start).ok_or_else(outside)? as usize;
        if first.saturating_add(len) > bytes.data.len() {
            return Err(outside());
        }
        bytes.access(first..first + len, self.contended[param].then_some(shadow), actor)
    }
}

/// The addresses that an argument reaches.
fn span(arg: &LaunchArg) -> Range<u64> {
    match arg {
        LaunchArg::Pointer(_, bounds) => bounds.clone(),
        LaunchArg::Word(_) => 0..0,
        LaunchArg::TensorMap(map) => {
            let strides = std::iter::once(map.element_bytes.into()).chain(map.strides.iter().copied());
            let steps = map.extents.iter().zip(strides).map(|(extent, stride)| (extent - 1).saturating_mul(stride));
            map.address..steps.fold(map.address + u64::from(map.element_bytes), u64::saturating_add)
        }
    }
}

/// One work-group's shared memory.
pub struct Shared<'a> {
    buffers: &'a [SharedBuffer],
    bytes: Bytes,
    shadow: Shadow,
}

impl<'a> Shared<'a> {
    pub fn new(kernel: &'a Kernel) -> Shared<'a> {
        Shared { buffers: &kernel.shared, bytes: Bytes::new(kernel.shared_bytes() as usize), shadow: Shadow::default() }
    }

    fn buffer(&self, buffer: Buffer) -> &'a SharedBuffer {
        let Buffer::Shared(id) = buffer else { unreachable!("the verifier checks each address's kind of memory") };
        &self.buffers[id]
    }

    /// The address of `len` bytes at `offset` in a buffer, which must be a multiple of `align`.
    pub fn locate(&self, buffer: Buffer, offset: i64, len: usize, align: usize) -> Outcome<usize> {
        let SharedBuffer { name, bytes, offset: start, .. } = self.buffer(buffer);
        let fits = (0..=i64::from(*bytes) - len as i64).contains(&offset);
        ensure!(fits, "{len} bytes at offset {offset} are outside `{name}`, which has {bytes}");
        let address = *start as usize + offset as usize;
        ensure!(address & (align - 1) == 0, "offset {offset} of `{name}` is misaligned: it needs {align} bytes");
        Ok(address)
    }

    /// The `len` bytes at `offset` in a buffer, aligned to their size.
    pub fn aligned(&mut self, buffer: Buffer, offset: i64, len: usize, actor: &Actor) -> Outcome<&mut [u8]> {
        let address = self.locate(buffer, offset, len, len)?;
        self.at(buffer, address, len, actor)
    }

    /// Up to 16 bytes that would be at `address` of `buffer` but for a swizzle over `span` bytes, which may be 0.
    ///
    /// The hardware numbers the 16-byte units within the span, and XORs that with the address over 128.
    pub fn swizzled(
        &mut self,
        buffer: Buffer,
        address: usize,
        span: u32,
        len: usize,
        actor: &Actor,
    ) -> Outcome<&mut [u8]> {
        let address = address ^ (address >> 3 & (span as usize).saturating_sub(16));
        self.locate(buffer, address as i64 - i64::from(self.buffer(buffer).offset), len, 16)?;
        self.at(buffer, address, len, actor)
    }

    fn at(&mut self, buffer: Buffer, address: usize, len: usize, actor: &Actor) -> Outcome<&mut [u8]> {
        let SharedBuffer { name, offset, .. } = self.buffer(buffer);
        let bytes = self.bytes.access(address..address + len, Some(&mut self.shadow), actor);
        bytes.map_err(|fault| fault.at(format_args!("offset {} of `{name}`", address - *offset as usize)))
    }
}

/// The number in up to 8 bytes.
pub fn read_bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

/// Fills up to 8 bytes with the low bits of a number.
pub fn write_bits(bytes: &mut [u8], bits: u64) {
    bytes.iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, part)| *byte = part);
}
