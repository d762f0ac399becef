//! AMD's buffer loads, copies into LDS and transposing reads, for the model that runs emitted IR.
//!
//! They are written from AMD's descriptions, and share nothing with the simulator's.

use super::amd_model::{Frame, RESULT};
use itertools::Itertools;
use std::collections::VecDeque;

const LOAD: &str = "llvm.amdgcn.raw.ptr.buffer.load.";
const COPY: &str = "llvm.amdgcn.raw.ptr.buffer.load.lds";

/// What one wave has in flight, and the buffers that it has described.
#[derive(Default)]
pub struct WaveMemory {
    /// The start and the length of each. A resource is a position here.
    buffers: Vec<[u64; 2]>,
    /// Where each unfinished copy goes, and its bytes. A copy arrives as late as the waits allow.
    copies: VecDeque<(*mut u8, Vec<u8>)>,
}

fn number(frame: &Frame, argument: usize, bytes: usize) -> u64 {
    frame[argument][..bytes].iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
}

// SAFETY (each `unsafe` block below): the caller of `launch` vouches for the memory that the kernel addresses.
impl WaveMemory {
    /// Answers a call of one lane, if it is one of these.
    pub fn serve_lane(&mut self, name: &str, frame: &mut Frame) -> bool {
        let result = if name.starts_with("llvm.amdgcn.make.buffer.rsrc") {
            assert_eq!(number(frame, 1, 2), 0, "a buffer of plain bytes has no stride");
            self.buffers.push([number(frame, 0, 8), u32::try_from(number(frame, 2, 8)).unwrap().into()]);
            (self.buffers.len() - 1).to_le_bytes().to_vec()
        } else if let Some(ty) = name.strip_prefix(LOAD).filter(|_| name != COPY) {
            let bits = ty.split(char::is_alphabetic).filter_map(|count| count.parse::<u64>().ok()).product::<u64>();
            self.load(frame, 1, bits / 8)
        } else if name == "llvm.amdgcn.perm" {
            let bytes = [&frame[1][..4], &frame[0][..4]].concat();
            frame[2][..4].iter().map(|&choice| bytes[usize::from(choice)]).collect()
        } else {
            return false;
        };
        frame[RESULT][..result.len()].copy_from_slice(&result);
        true
    }

    /// Answers a call of a whole wave, if it is one of these.
    pub fn serve_wave(&mut self, name: &str, lanes: &mut [&mut Frame]) -> bool {
        match name {
            COPY => {
                let to = lanes.iter().map(|frame| number(frame, 1, 8)).all_equal_value().expect("M0 is a scalar");
                assert!(lanes.len() == 64 && lanes.iter().all(|frame| number(frame, 5, 4) == 0));
                let bytes = lanes.iter().flat_map(|frame| self.load(frame, 3, number(frame, 2, 4))).collect_vec();
                // Until it arrives, neither the old bytes nor the new can be relied on.
                unsafe { (to as *mut u8).write_bytes(0xff, bytes.len()) };
                self.copies.push_back((to as *mut u8, bytes));
            }
            "llvm.amdgcn.s.waitcnt" => {
                let counts = number(lanes[0], 0, 4) as usize;
                let finished = self.copies.len().saturating_sub(counts >> 14 << 4 | counts & 15);
                for (to, bytes) in self.copies.drain(..finished) {
                    unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) };
                }
            }
            "llvm.amdgcn.ds.read.tr16.b64.v4i16" => transpose(lanes, 2, |lane, n| (lane & !15 | lane >> 2 & 3) + 4 * n),
            "llvm.amdgcn.ds.read.tr8.b64.v2i32" => transpose(lanes, 1, |lane, n| (lane & !15 | lane >> 3 & 1) + 2 * n),
            _ => return false,
        }
        true
    }

    /// Whether every copy has been waited for.
    pub fn is_idle(&self) -> bool {
        self.copies.is_empty()
    }

    /// The `bytes` at the offset that is argument number `offset`. Each word that ends past the buffer is 0.
    fn load(&self, frame: &Frame, offset: usize, bytes: u64) -> Vec<u8> {
        assert_eq!(number(frame, offset + 1, 4), 0, "generations differ in how they check a scalar offset");
        let ([start, length], offset) = (self.buffers[number(frame, 0, 8) as usize], number(frame, offset, 4));
        let is_inside = |byte: u64| offset + (byte / 4 * 4 + 4).min(bytes) <= length;
        (0..bytes)
            .map(|byte| if is_inside(byte) { unsafe { *((start + offset + byte) as *const u8) } } else { 0 })
            .collect()
    }
}

/// Each lane reads 8 bytes. Element `n` of a lane's result comes from the lane that `source` gives.
fn transpose(lanes: &mut [&mut Frame], element: usize, source: fn(usize, usize) -> usize) {
    let addresses = lanes.iter().map(|frame| number(frame, 0, 8)).collect_vec();
    assert!(lanes.len() == 64 && addresses.iter().all(|address| address % 8 == 0), "it needs all lanes, aligned");
    let read = addresses.into_iter().map(|address| unsafe { *(address as *const [u8; 8]) }).collect_vec();
    for (lane, frame) in lanes.iter_mut().enumerate() {
        for (n, bytes) in frame[RESULT][..8].chunks_mut(element).enumerate() {
            bytes.copy_from_slice(&read[source(lane, n)][lane * element % 8..][..element]);
        }
    }
}
