//! Reads each slice of the operands while the one before it is multiplied, so that no product waits for shared memory.

use super::order::Steps;
use super::registers::slot;
use super::{At, Lowering};
use crate::kernel::{Op, Operand};
use crate::tile::{Loop, Slices, TileId, TileStmt};
use itertools::Itertools;

/// The registers of the tiles that one slice has read.
pub type Read = Vec<(TileId, Vec<Operand>)>;

/// The statements of a slice, taken apart.
pub struct ReadAhead<'a, 'b> {
    lowering: &'a Lowering<'b>,
    reads: &'a [TileStmt],
    products: &'a [TileStmt],
    /// The tiles that pass from the reads to the products.
    held: Vec<TileId>,
}

impl<'a, 'b> ReadAhead<'a, 'b> {
    pub fn new(lowering: &'a Lowering<'b>, slices: &'a Slices) -> Self {
        let (reads, products) = slices.body.split_at(slices.reads());
        let used = products.iter().flat_map(TileStmt::inputs).collect_vec();
        let held = reads.iter().flat_map(TileStmt::outputs).filter(|tile| used.contains(tile)).collect();
        ReadAhead { lowering, reads, products, held }
    }

    pub fn read(&self, at: &At<'b>, slice: u32) -> Read {
        self.lowering.statements(self.reads, &mut At { slice: self.lowering.b.int(slice), ..at.clone() });
        self.held.iter().map(|&tile| (tile, self.lowering.registers.words(tile))).collect()
    }

    pub fn multiply(&self, at: &At<'b>, slice: u32, read: &Read) {
        read.iter().for_each(|(tile, words)| self.lowering.registers.define_words(*tile, words.clone()));
        self.lowering.statements(self.products, &mut At { slice: self.lowering.b.int(slice), ..at.clone() });
    }

    /// Registers for a slice like `read`. The first of a step needs them, since the step before reads it.
    pub fn registers_for(&self, read: &Read) -> Read {
        read.iter().map(|(tile, words)| (*tile, self.lowering.registers.own_registers(*tile, words))).collect()
    }

    /// Puts `read` into those registers.
    pub fn keep(&self, registers: &Read, read: Read) {
        for ((_, own), (_, words)) in registers.iter().zip(read) {
            own.iter().zip(words).for_each(|(&to, from)| self.lowering.b.assign(slot(to), Op::Move, &[from]));
        }
    }
}

impl<'b> Lowering<'b> {
    /// The consumers' part of a loop with [`Pipeline::Slices`](crate::tile::Pipeline::Slices).
    pub(super) fn loop_reading_ahead(&self, this: &Loop, steps: &Steps<'_, 'b>) {
        let (slices, ring) = this.slices().expect("the verifier has seen the form of the loop");
        let (b, ahead, last) = (self.b, ReadAhead::new(self, slices), slices.count - 1);
        let open = |step| {
            let mut at = steps.place(step);
            self.await_full(ring, &mut at);
            ahead.read(&at, 0)
        };
        b.when(steps.count.ge(1), || {
            let opening = open(b.int(0));
            let first = ahead.registers_for(&opening);
            ahead.keep(&first, opening);
            steps.repeat(|step| {
                let (at, mut current) = (self.at_cursor(ring, steps.place(step)), first.clone());
                for slice in 0..last {
                    let next = ahead.read(&at, slice + 1);
                    ahead.multiply(&at, slice, &std::mem::replace(&mut current, next));
                }
                self.release(ring, &at);
                b.when((step + 1).lt(steps.count), || ahead.keep(&first, open(step + 1)));
                ahead.multiply(&at, last, &current);
            });
        });
    }
}
