//! Moves between registers and shared memory.

use super::memory::{Cell, Memory};
use super::{At, Lowering};
use crate::kernel::{Op, Operand, ScalarType, Stmt, SyncOp};
use crate::layout::Dim::Slice;
use crate::lower::arithmetic::memory_type;
use crate::target::TRANSPOSED_BYTES;
use crate::tile::{MoveWith, TileId, TileStmt};
use itertools::Itertools;

impl<'b> Lowering<'b> {
    pub(super) fn move_tile(&self, to: TileId, from: TileId, with: MoveWith, at: &At<'b>) {
        match (self.tile(to).registers(), self.tile(from).registers(), with) {
            (Some(layout), Some(source), _) => {
                let registers = layout.renaming_from(source).expect("the move is free");
                let slice = if layout.fragment.size(Slice) == 1 { Some(0) } else { at.slice.value() };
                let own = slice.and_then(|slice| registers.chunks(layout.registers() as usize).nth(slice as usize));
                let values = own.expect("the slice is a constant").iter().map(|&reg| self.registers.read(from, reg));
                self.registers.define(to, &values.collect_vec());
            }
            (Some(_), None, MoveWith::Matrices { transposed }) => self.load_matrices(to, from, transposed, at),
            (Some(_), None, MoveWith::Transposing) => self.load_transposed(to, from, at),
            (Some(_), None, _) => self.load_elements(to, from, with == MoveWith::Parts, at),
            (None, ..) => self.share(to, from, at),
        }
    }

    fn load_elements(&self, to: TileId, from: TileId, in_parts: bool, at: &At<'b>) {
        let (layout, tile, element) = (self.layout(to), self.shared_tile(from, at), self.tile(to).element);
        let address = |reg| self.shared_address(tile, &self.coordinates(layout, self.own(reg, at)));
        let cells =
            (0..layout.registers()).map(|reg| Cell { address: address(reg), mask: self.b.int(1) }).collect_vec();
        let memory = Memory::shared(self.b, element);
        let loaded = if in_parts { memory.in_parts() } else { memory }.load(&cells);
        self.registers.define(to, &loaded.iter().map(|parts| self.math.from_memory(element, parts)).collect_vec());
    }

    fn load_matrices(&self, to: TileId, from: TileId, transposed: bool, at: &At<'b>) {
        let (b, layout, tile) = (self.b, self.layout(to), self.shared_tile(from, at));
        let (packed, scalar) = (self.registers.per_word(to), memory_type(self.tile(to).element));
        let count = layout.registers() / packed;
        let together = num_integer::gcd(count, 4);
        let load = |word: u32| {
            let to = b.reg("", ScalarType::I32, together);
            let local =
                self.coordinates(layout, self.matrix_row(self.own(word * packed, at), packed, together, transposed));
            b.push(Stmt::LoadMatrices { to: to.clone(), row: self.shared_address(tile, &local), transposed });
            to.into_iter().map(Operand::from)
        };
        let words = (0..count).step_by(together as usize).flat_map(load).collect_vec();
        let typed = |word| if scalar.is_float() { b.compute(Op::Bitcast, scalar, &[word]) } else { word };
        self.registers.define_words(to, words.into_iter().map(typed).collect());
    }

    fn load_transposed(&self, to: TileId, from: TileId, at: &At<'b>) {
        let (b, layout, tile) = (self.b, self.layout(to), self.shared_tile(from, at));
        let element = self.tile(to).element.bytes();
        let depth = TRANSPOSED_BYTES / element;
        let load = |reg: u32| {
            let to = b.reg("", ScalarType::I32, TRANSPOSED_BYTES / 4);
            let local = self.coordinates(layout, self.transposed_piece(self.own(reg, at), depth));
            b.push(Stmt::LoadTransposed { to: to.clone(), piece: self.shared_address(tile, &local), element });
            to.into_iter().map(Operand::from)
        };
        self.registers.define_words(to, (0..layout.registers()).step_by(depth as usize).flat_map(load).collect());
    }

    /// Writes a tile to shared memory, for all consumers to read.
    fn share(&self, to: TileId, from: TileId, at: &At<'b>) {
        let (layout, tile, statements) = (self.layout(from), self.shared_tile(to, at), self.form.statements());
        if at.repeats || statements.iter().filter(|stmt| stmt.outputs().contains(&to)).count() > 1 {
            self.meet();
        }
        let cell = |reg| {
            let local = self.coordinates(layout, self.own(reg, at));
            Cell {
                address: self.shared_address(tile, &local),
                mask: self.is_first_holder(layout) & self.within_tile(&local),
            }
        };
        let values = self.registers.all(from).into_iter().map(|value| self.math.to_memory(value)).collect_vec();
        Memory::shared(self.b, tile.layout.element).store(&(0..layout.registers()).map(cell).collect_vec(), &values);
        if statements.iter().any(|stmt| matches!(stmt, TileStmt::Mma(_)) && stmt.inputs().contains(&to)) {
            self.b.sync(SyncOp::ProxyFence);
        }
        self.meet();
    }
}
