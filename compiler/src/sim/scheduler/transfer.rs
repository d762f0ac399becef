//! Loads, stores, copies and shuffles.

use super::Cluster;
use crate::kernel::{Buffer, Queue, ScalarType};
use crate::sim::access::Kind;
use crate::sim::effect::{Input, Place, Word};
use crate::sim::fault::{Outcome, ensure};
use crate::sim::memory::{read_bits, write_bits};
use crate::target::{TRANSPOSED_BYTES, TRANSPOSED_COLUMNS};
use itertools::Itertools;
use std::ops::Range;

/// The widest access of one thread.
const VECTOR: usize = 16;
/// The rows and the 16-bit columns of a matrix of `LoadMatrices`.
const SIDE: usize = 8;

impl Cluster<'_, '_> {
    fn holds(&self, mask: Input) -> bool {
        mask.holds(&self.threads[self.current].frame)
    }

    /// The memory of an access by the current thread, which is in `queue` or else complete at once.
    fn access(&mut self, place: Place, len: usize, kind: Kind, queue: Option<Queue>) -> Outcome<&mut [u8]> {
        let thread = &mut self.threads[self.current];
        let event = queue.map_or(thread.knowledge.now(), |queue| thread.queues.start(queue, &mut self.agents));
        let (actor, offset) = (thread.actor(kind, event, &self.numbers), place.offset.get(&thread.frame));
        let block = &mut self.blocks[thread.block];
        if queue.is_some() {
            block.must_outlive(actor.access);
        }
        match place.buffer {
            Buffer::Global(param) => self.global.tensor(param, offset, len, &actor),
            Buffer::Shared(_) => block.shared.aligned(place.buffer, offset, len, &actor),
        }
    }

    /// The bytes at `from`, or zeros if the mask does not hold.
    fn fetch(&mut self, from: Place, len: usize, mask: Input, queue: Option<Queue>) -> Outcome<[u8; VECTOR]> {
        let mut bytes = [0; VECTOR];
        if self.holds(mask) {
            bytes[..len].copy_from_slice(self.access(from, len, Kind::Read, queue)?);
        }
        Ok(bytes)
    }

    pub fn load(&mut self, to: &[Word], size: usize, from: Place, mask: Input) -> Outcome {
        let bits = u128::from_le_bytes(self.fetch(from, to.len() * size, mask, None)?);
        let frame = &mut self.threads[self.current].frame;
        to.iter().enumerate().for_each(|(position, word)| frame[*word] = (bits >> (8 * size * position)) as u64);
        Ok(())
    }

    pub fn store(&mut self, values: &[Input], size: usize, to: Place, mask: Input) -> Outcome {
        if self.holds(mask) {
            let (mut bytes, len, frame) = ([0; VECTOR], values.len() * size, &self.threads[self.current].frame);
            bytes.chunks_mut(size).zip(values).for_each(|(part, value)| write_bits(part, value.get(frame) as u64));
            self.access(to, len, Kind::Write, None)?.copy_from_slice(&bytes[..len]);
        }
        Ok(())
    }

    pub fn atomic_add(&mut self, scalar: ScalarType, value: Input, to: Place, mask: Input) -> Outcome {
        if self.holds(mask) {
            let added = value.get(&self.threads[self.current].frame) as u64;
            let bytes = self.access(to, scalar.bytes() as usize, Kind::Atomic, None)?;
            let sum = match (scalar, read_bits(bytes)) {
                (ScalarType::F32, old) => (f32::from_bits(old as u32) + f32::from_bits(added as u32)).to_bits().into(),
                (ScalarType::F64, old) => (f64::from_bits(old) + f64::from_bits(added)).to_bits(),
                (_, old) => old.wrapping_add(added),
            };
            write_bits(bytes, sum);
        }
        Ok(())
    }

    pub fn copy_async(&mut self, from: Place, to: Place, len: usize, mask: Input) -> Outcome {
        let bytes = self.fetch(from, len, mask, Some(Queue::Copies))?;
        self.access(to, len, Kind::Write, Some(Queue::Copies))?.copy_from_slice(&bytes[..len]);
        Ok(())
    }

    pub fn copy_wave(&mut self, wave: Range<usize>, from: Place, to: Place, mask: Input) -> Outcome {
        self.require_whole(&wave, self.program.kernel.wave)?;
        let agree = self.threads[wave.clone()].iter().map(|thread| to.offset.get(&thread.frame)).all_equal();
        ensure!(agree, "the threads of a sub-group disagree on where their copy goes");
        for (lane, id) in wave.enumerate() {
            self.current = id;
            let offset = Input { plus: to.offset.plus + (lane * VECTOR) as i64, ..to.offset };
            self.copy_async(from, Place { offset, ..to }, VECTOR, mask)?;
            // The hardware counts instructions, and has no groups of them.
            self.threads[id].queues.commit(Queue::Copies);
        }
        Ok(())
    }

    pub fn load_transposed(&mut self, wave: Range<usize>, to: &[Word], piece: Place, element: usize) -> Outcome {
        self.require_whole(&wave, self.program.kernel.wave)?;
        let columns = TRANSPOSED_COLUMNS as usize;
        for first in wave.step_by(columns) {
            let mut matrix = Vec::new();
            for id in first..first + columns {
                self.current = id;
                matrix.extend_from_slice(self.access(piece, TRANSPOSED_BYTES as usize, Kind::Read, None)?);
            }
            for (column, thread) in self.threads[first..][..columns].iter_mut().enumerate() {
                let own = matrix.chunks(element).skip(column).step_by(columns).flatten().copied().collect_vec();
                to.iter().zip(own.chunks(4)).for_each(|(word, bytes)| thread.frame[*word] = read_bits(bytes));
            }
        }
        Ok(())
    }

    /// Requires a run of threads not to be cut short by the end of the work-group.
    pub fn require_whole(&self, run: &Range<usize>, threads: u32) -> Outcome {
        ensure!(run.len() == threads as usize, "it needs {threads} threads, but the work-group has only {}", run.len());
        Ok(())
    }

    pub fn shuffle(&mut self, wave: Range<usize>, to: Word, value: Input, lane: Input) -> Outcome {
        self.require_whole(&wave, self.program.kernel.wave)?;
        let values: Vec<_> = self.threads[wave.clone()].iter().map(|thread| value.get(&thread.frame)).collect();
        for id in wave {
            self.current = id;
            let frame = &mut self.threads[id].frame;
            let lane = lane.get(frame);
            ensure!((0..values.len() as i64).contains(&lane), "the sub-group has no lane {lane}");
            frame[to] = values[lane as usize] as u64;
        }
        Ok(())
    }

    pub fn load_matrices(&mut self, wave: Range<usize>, to: &[Word], row: Place, transposed: bool) -> Outcome {
        self.require_whole(&wave, 32)?;
        for (matrix, word) in to.iter().enumerate() {
            let mut rows = [[0; VECTOR]; SIDE];
            for (number, bytes) in rows.iter_mut().enumerate() {
                self.current = wave.start + SIDE * matrix + number;
                bytes.copy_from_slice(self.access(row, VECTOR, Kind::Read, None)?);
            }
            for (lane, thread) in self.threads[wave.clone()].iter_mut().enumerate() {
                let [low, high] = held(lane, transposed).map(|(row, bytes)| read_bits(&rows[row][bytes]));
                thread.frame[*word] = high << 16 | low;
            }
        }
        Ok(())
    }

    pub fn store_matrices(&mut self, wave: Range<usize>, values: &[Input], row: Place, transposed: bool) -> Outcome {
        self.require_whole(&wave, 32)?;
        for (matrix, value) in values.iter().enumerate() {
            let mut rows = [[0; VECTOR]; SIDE];
            for (lane, thread) in self.threads[wave.clone()].iter().enumerate() {
                for ((row, bytes), shift) in held(lane, transposed).into_iter().zip([0, 16]) {
                    write_bits(&mut rows[row][bytes], value.get(&thread.frame) as u64 >> shift);
                }
            }
            for (number, bytes) in rows.iter().enumerate() {
                self.current = wave.start + SIDE * matrix + number;
                self.access(row, VECTOR, Kind::Write, None)?.copy_from_slice(bytes);
            }
        }
        Ok(())
    }
}

/// The row, and the bytes in it, of each of the two elements of a matrix that `lane` holds.
fn held(lane: usize, transposed: bool) -> [(usize, Range<usize>); 2] {
    [0, 1].map(|half| {
        let (line, along) = (lane / 4, lane % 4 * 2 + half);
        let (row, column) = if transposed { (along, line) } else { (line, along) };
        (row, 2 * column..2 * column + 2)
    })
}
