//! The tensor memory accelerator (TMA), with the restrictions that the driver and the hardware put on it.

use super::Cluster;
use crate::kernel::{ParamId, Queue};
use crate::sim::access::Kind;
use crate::sim::clock::Event;
use crate::sim::effect::{Input, Place};
use crate::sim::fault::{Fault, Outcome, ensure};
use einsmith_runtime::{LaunchArg, ResolvedTensorMap};

/// TMA moves, and swizzles, units of this many bytes.
const UNIT: usize = 16;
/// What the address of a box in shared memory is a multiple of.
const BOX_ALIGNMENT: usize = 128;

/// Checks a map as the driver does when it encodes one.
pub fn check_map(map: &ResolvedTensorMap) -> Outcome {
    let ResolvedTensorMap { address, element_bytes, extents, strides, sides, swizzle, .. } = map;
    let rank = extents.len();
    ensure!((1..=5).contains(&rank) && sides.len() == rank && strides.len() + 1 == rank, "a map has rank 1 to 5");
    ensure!(matches!(element_bytes, 1 | 2 | 4 | 8), "a map cannot have elements of {element_bytes} bytes");
    ensure!(address.is_multiple_of(UNIT as u64), "a map's address is not a multiple of {UNIT}");
    ensure!(extents.iter().all(|extent| (1..=1 << 32).contains(extent)), "a map cannot have extents {extents:?}");
    let is_stride = |stride: &u64| stride.is_multiple_of(UNIT as u64) && *stride < 1 << 40;
    ensure!(strides.iter().all(is_stride), "a map cannot have strides of {strides:?} bytes");
    ensure!(sides.iter().all(|side| (1..=256).contains(side)), "a box cannot have sides {sides:?}");
    let row = sides[0] * element_bytes;
    ensure!(row.is_multiple_of(UNIT as u32), "a box cannot have rows of {row} bytes");
    ensure!(matches!(swizzle, 0 | 32 | 64 | 128), "there is no swizzle of {swizzle} bytes");
    // The driver also takes shorter rows, but where the hardware then puts them is not documented.
    ensure!(*swizzle == 0 || row == *swizzle, "a box's rows of {row} bytes do not fill its swizzle of {swizzle}");
    Ok(())
}

/// One 16-byte unit of a box: where it is in global memory, and how many of its first bytes are inside the tensor.
#[derive(Clone, Copy)]
struct Unit {
    address: u64,
    inside: usize,
}

/// The units of the box at `origin`, in the order that they have in shared memory before the swizzle.
fn units(map: &ResolvedTensorMap, origin: &[i64]) -> Outcome<Vec<Unit>> {
    ensure!(origin.iter().all(|start| i32::try_from(*start).is_ok()), "the origin {origin:?} needs more than 32 bits");
    let element = i64::from(map.element_bytes);
    let (first, row_bytes) = (origin[0] * element, map.extents[0] as i64 * element);
    ensure!(first % UNIT as i64 == 0, "a box starts {first} bytes into a row, which is no multiple of {UNIT}");
    let mut units = Vec::from_iter((first..first + i64::from(map.sides[0]) * element).step_by(UNIT).map(|offset| {
        let inside = if offset < 0 { 0 } else { (row_bytes - offset).clamp(0, UNIT as i64) };
        Unit { address: map.address.wrapping_add_signed(offset), inside: inside as usize }
    }));
    for (axis, stride) in (1..).zip(&map.strides) {
        let layers = (origin[axis]..origin[axis] + i64::from(map.sides[axis])).flat_map(|coordinate| {
            let is_inside = (0..map.extents[axis] as i64).contains(&coordinate);
            units.iter().map(move |unit| Unit {
                address: unit.address.wrapping_add(stride.wrapping_mul(coordinate as u64)),
                inside: if is_inside { unit.inside } else { 0 },
            })
        });
        units = layers.collect();
    }
    Ok(units)
}

/// Adds the `f32`s of `from` to those of `to`, taking each subnormal as 0.
fn add_floats(to: &mut [u8], from: &[u8]) {
    let flushed = |value: f32| if value.is_subnormal() { 0f32.copysign(value) } else { value };
    for (to, from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        *to = flushed(flushed(f32::from_le_bytes(*to)) + flushed(f32::from_le_bytes(*from))).to_le_bytes();
    }
}

/// A box that is about to be copied.
struct Transfer {
    units: Vec<Unit>,
    /// Its address in shared memory.
    start: usize,
    swizzle: u32,
}

impl Cluster<'_, '_> {
    fn transfer(&self, map: ParamId, origin: &[Input], staging: Place) -> Outcome<Transfer> {
        let LaunchArg::TensorMap(map) = &self.global.args[map] else {
            return Err(Fault::new("the argument is no tensor map"));
        };
        ensure!(map.extents.len() == origin.len(), "the map has rank {}", map.extents.len());
        let thread = &self.threads[self.current];
        let units = units(map, &Vec::from_iter(origin.iter().map(|start| start.get(&thread.frame))))?;
        let (offset, shared) = (staging.offset.get(&thread.frame), &self.blocks[thread.block].shared);
        let start = shared.locate(staging.buffer, offset, units.len() * UNIT, BOX_ALIGNMENT)?;
        Ok(Transfer { units, start, swizzle: map.swizzle })
    }

    pub fn tensor_load(
        &mut self,
        map: ParamId,
        origin: &[Input],
        to: Place,
        barrier: Place,
        multicast: u16,
    ) -> Outcome {
        let Transfer { units, start, swizzle } = self.transfer(map, origin, to)?;
        let thread = &self.threads[self.current];
        let receivers = match u64::from(multicast) {
            0 => 1 << thread.block,
            mask => mask,
        };
        ensure!(receivers >> self.blocks.len() == 0, "the mask {receivers:#b} names work-groups outside the cluster");
        for receiver in (0..self.blocks.len()).filter(|block| receivers >> block & 1 == 1) {
            let position = self.find_barrier(receiver, barrier, true)?;
            let block = &mut self.blocks[receiver];
            let done = block.barriers[position].phase_end;
            let [reader, writer] =
                [Kind::AsyncRead, Kind::AsyncWrite].map(|kind| thread.actor(kind, done, &self.numbers));
            for (unit, address) in units.iter().zip((start..).step_by(UNIT)) {
                let bytes = block.shared.swizzled(to.buffer, address, swizzle, UNIT, &writer)?;
                bytes.fill(0);
                if unit.inside > 0 {
                    bytes[..unit.inside].copy_from_slice(self.global.bytes(map, unit.address, unit.inside, &reader)?);
                }
            }
            block.must_outlive(writer.access);
            block.barriers[position].complete_bytes(units.len() * UNIT, &mut self.ready);
        }
        Ok(())
    }

    pub fn tensor_store(&mut self, map: ParamId, origin: &[Input], from: Place, adds: bool) -> Outcome {
        let Transfer { units, start, swizzle } = self.transfer(map, origin, from)?;
        let thread = &mut self.threads[self.current];
        ensure!(origin.iter().all(|start| start.get(&thread.frame) >= 0), "a store cannot have a negative origin");
        let read = thread.queues.start(Queue::TensorStores, &mut self.agents);
        let reader = thread.actor(Kind::AsyncRead, read, &self.numbers);
        // No wait shows that the result has reached global memory: only the end of the launch does.
        let writer = thread.actor(Kind::AsyncWrite, Event { time: u32::MAX, ..read }, &self.numbers);
        let block = &mut self.blocks[thread.block];
        for (unit, address) in units.iter().zip((start..).step_by(UNIT)).filter(|(unit, _)| unit.inside > 0) {
            let bytes = block.shared.swizzled(from.buffer, address, swizzle, unit.inside, &reader)?;
            let to = self.global.bytes(map, unit.address, unit.inside, &writer)?;
            if adds { add_floats(to, bytes) } else { to.copy_from_slice(bytes) }
        }
        block.must_outlive(reader.access);
        Ok(())
    }
}
