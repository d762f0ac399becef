//! The micro-kernel on tile registers. Its sums reach the epilogue through scratch memory.
//!
//! Each panel holds a register tile's rows one after another, and its columns too, however many indices they have.

use super::Block;
use crate::expression::IndexId;
use crate::kernel::{Address, Int, Stmt, TileOp};
use crate::layout::Dim;
use crate::lower::cpu::Task;
use crate::lower::cpu::copy::Scratch;
use crate::lower::cpu::region::{Cut, Region};
use crate::target::DotInstruction;
use crate::tile::cpu::Dot;
use einsmith_runtime::Number;
use itertools::{Itertools, iproduct};

const SIDE: u32 = DotInstruction::TILE_SIDE;
/// The bytes in a row of a tile register.
const ROW: u32 = 4 * SIDE;

impl<'b> Task<'b> {
    /// As [`Task::micro_kernel`], with accumulators that lie at `own` unless the block keeps them.
    pub(super) fn tile_kernel(&self, dot: Dot, block: &Block<'_, 'b>, region: &Region<'b>, own: &Scratch<'b>) {
        let (b, [rows, columns], sums) = (self.b, self.tile_counts(), block.sums.unwrap_or(own));
        let staging = self.loops.staging.as_ref().zip(self.staging);
        let staging = staging.map(|(panels, buffer)| Scratch { panels, buffer, origin: own.origin.clone() });
        let each = |op: &dyn Fn(u32, Address, u32) -> TileOp| {
            for (row, column) in iproduct!(0..rows, 0..columns) {
                let at =
                    self.past(staging.as_ref().unwrap_or(sums), &own.origin, (row * SIDE * columns + column) * ROW);
                b.push(Stmt::Tiles(op(row * columns + column, at, columns * ROW)));
            }
        };
        b.branch(
            if staging.is_some() { b.int(1) } else { block.is_first },
            || each(&|tile, _, _| TileOp::Zero { tile }),
            || each(&|tile, from, stride| TileOp::Load { tile, from, stride, streams: false }),
        );
        self.reduce(block, region, 1, &|step| self.multiply_tiles(dot, block, step));
        each(&|tile, to, stride| TileOp::Store { tile, to, stride });
        if let Some(staging) = &staging {
            self.carry_run(staging, sums, region, block.is_first);
        }
        b.when(block.is_last, || self.finish_in_a_loop(sums, region));
    }

    /// The tile registers of sums along the rows and along the columns.
    fn tile_counts(&self) -> [u32; 2] {
        let vectors = |dim| self.loops.blocking.vectors(self.form.groups.iter().positions(|group| *group == dim));
        [vectors(Dim::M) / SIDE, vectors(Dim::N)]
    }

    /// The address `bytes` past the element at `at`.
    fn past(&self, scratch: &Scratch<'b>, at: &[Int<'b>], bytes: u32) -> Address {
        (self.b.wrap(self.addresses(scratch, at)[0].offset) + bytes).into_buffer(scratch.buffer)
    }

    /// Each operand is loaded just before its first product, since a load waits for the last product that read its register.
    /// The rows are used again with the next columns, so only they are kept in the first cache.
    fn multiply_tiles(&self, dot: Dot, block: &Block<'_, 'b>, step: &Region<'b>) {
        let ([rows, columns], push) = (self.tile_counts(), |op| self.b.push(Stmt::Tiles(op)));
        let [left, right] = block.packed.map(|packed| packed.expect("a dot product packs both operands"));
        let (start, operands) = (step.start(), dot.instruction.operands);
        for (row, column) in iproduct!(0..rows, 0..columns) {
            let (a, b) = (rows * columns + row, rows * columns + rows + column);
            if column == 0 {
                let from = self.past(left, &start, row * SIDE * ROW);
                push(TileOp::Load { tile: a, from, stride: ROW, streams: false });
            }
            if row == 0 {
                let from = self.past(right, &start, column * ROW);
                push(TileOp::Load { tile: b, from, stride: columns * ROW, streams: true });
            }
            push(TileOp::Multiply { sums: row * columns + column, a, b, operands });
        }
    }

    /// Adds the sums of one block, which is one run, to their wider totals.
    fn carry_run(&self, run: &Scratch<'b>, totals: &Scratch<'b>, region: &Region<'b>, is_first: Int<'b>) {
        let (width, arithmetic) = (self.width(), self.arithmetic(self.width()));
        let cut = |&index: &IndexId| Cut::new(index, self.loops.blocking.lanes_along(index));
        let order = self.loops.column_order.iter().chain(&self.loops.row_order);
        region.walk(&order.map(cut).collect_vec(), &|piece| {
            let at = self.free_start(&piece.start());
            let earlier = self.variable("total", arithmetic.constant(totals.panels.element, Number::Integer(0)));
            self.b.when(is_first.equals(0), || self.set(earlier, self.fetch(totals, &at, width)));
            let [total, _] = arithmetic.carry(earlier, self.fetch(run, &at, width));
            self.stash(totals, &at, &total.parts());
        });
    }
}
