//! The micro-kernel's steps with a dot product on vectors.

use super::{Block, Cell};
use crate::expression::UnaryOp;
use crate::kernel::{Op, Operand, ScalarType, Type};
use crate::layout::Dim;
use crate::lower::arithmetic::Val;
use crate::lower::cpu::Task;
use crate::lower::cpu::copy::Scratch;
use crate::lower::cpu::region::{Region, cuts};
use crate::lower::cpu::words::TOP_BITS;
use crate::tile::cpu::Dot;
use itertools::Itertools;

impl<'b> Task<'b> {
    /// `sum` plus the products of the terms in the words of `rows` and of `columns`.
    pub(super) fn dot(&self, dot: Dot, sum: Val, [rows, columns]: [Operand; 2]) -> Val {
        let [a, b] = if dot.swaps { [columns, rows] } else { [rows, columns] };
        sum.map(|sum| self.b.compute(Op::Dot(dot.instruction.operands), self.b.type_of(sum), &[sum, a, b]))
    }

    /// Where the rows are flipped, finds what the sums of the packed `columns` of `region` start from.
    pub fn find_starts(&self, columns: &Scratch<'b>, region: &Region<'b>) -> Option<Scratch<'b>> {
        let (loops, arithmetic, groups) = (self.loops, self.arithmetic(self.width()), &self.form.groups);
        let starts = Scratch { panels: loops.starts.as_ref()?, buffer: self.starts?, origin: region.start() };
        let (dot, micro) = (loops.blocking.dot?, &loops.blocking.micro);
        let zeros = Operand::Const(Type { scalar: ScalarType::I32, lanes: self.width() }, TOP_BITS);
        let order = starts.panels.axes.iter().map(|axis| axis.index).collect_vec();
        region.walk(&cuts(&order, micro), &|piece| {
            let mut cells = self.cells();
            cells
                .retain(|cell| cell.offsets.iter().zip(groups).all(|(offset, group)| *offset == 0 || *group != Dim::M));
            piece.walk(&cuts(&loops.reduced_order, micro), &|step| {
                for cell in &cells {
                    let words = self.fetch(columns, &self.position(&step.start(), cell), self.width());
                    self.set(cell.sum, self.dot(dot, cell.sum, [zeros, words.re]));
                }
            });
            for cell in &cells {
                let start = arithmetic.unary(UnaryOp::Neg, cell.sum);
                self.stash(&starts, &self.position(&piece.start(), cell), &start.parts());
            }
        });
        Some(starts)
    }

    /// Gives the `cells` of `region` what [`Task::find_starts`] has found, if anything.
    pub(super) fn start_sums(&self, block: &Block<'_, 'b>, region: &Region<'b>, cells: &[Cell]) {
        let Some(starts) = block.starts else { return };
        for cell in cells {
            self.set(cell.sum, self.fetch(starts, &self.position(&region.start(), cell), self.width()));
        }
    }
}
