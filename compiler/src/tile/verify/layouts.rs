//! The checks of layouts.

use super::{Check, Verifier, require};
use crate::expression::{IndexId, Value};
use crate::layout::Dim::{self, Batch, Index, K, M, N, Partial, Reg, Thread, Unused};
use crate::layout::{Layout, OPERAND_DIMS};
use crate::target::Fragment;
use crate::tile::{Home, Mma, MmaOperand, RegisterLayout, Tile, TileId};
use itertools::iproduct;

impl<'k> Verifier<'k> {
    pub(super) fn declaration(self, id: TileId, tile: &Tile) -> Check {
        let is_named_once = self.kernel.tiles.range(..id).all(|(_, other)| other.name != tile.name);
        require!(is_named_once, "the name is taken");
        match &tile.home {
            Home::Registers(layout) => self.covers(layout, &tile.indices),
            Home::Shared { layout, ring } => {
                require!(layout.element == tile.element, "its layout is for {}", layout.element);
                require!(ring.is_none_or(|ring| (ring.0 as usize) < self.kernel.rings.len()), "it has no such ring");
                self.spans(&tile.indices, |index| layout.layout.size(Index(index)))
            }
        }
    }

    /// Checks that `span` reaches the tile's extent along `indices`, and is 1 along the others.
    fn spans(self, indices: &[IndexId], span: impl Fn(IndexId) -> u32) -> Check {
        for (index, &extent) in self.kernel.tile.iter().enumerate() {
            let (name, span) = (&self.kernel.indices[index].name, span(index));
            let wanted = if indices.contains(&index) { extent } else { 1 };
            let fits = span == wanted || (span > wanted && indices.contains(&index));
            require!(fits, "the layout spans {span} along `{name}`, not {wanted}");
        }
        Ok(())
    }

    pub(super) fn covers(self, layout: &RegisterLayout, indices: &[IndexId]) -> Check {
        let threads = layout.fragment.size(Thread);
        require!(threads <= self.kernel.threads.consumers, "the layout needs {threads} threads");
        for dim in layout.dims() {
            let along = layout.indices_along(&[dim]);
            let positions: u32 = along.iter().map(|&index| self.kernel.tile[index]).product();
            let is_whole = layout.fragment.counts_through(dim)
                && layout.fragment.span(dim) >= positions
                && along.iter().all(|&index| layout.groups.counts_through(Index(index)));
            require!(is_whole, "the layout does not hold each element once along {dim:?}");
        }
        self.spans(indices, |index| layout.span(index))
    }

    pub(super) fn in_registers(self, id: TileId) -> Result<&'k RegisterLayout, String> {
        let tile = self.tile(id)?;
        tile.registers().ok_or_else(|| format!("`{}` is not in registers", tile.name))
    }

    /// The layout of a tile in which every thread holds finished elements.
    pub(super) fn finished(self, id: TileId) -> Result<&'k RegisterLayout, String> {
        let (layout, name) = (self.in_registers(id)?, &self.tile(id)?.name);
        require!(layout.fragment.span(Partial) == 1, "`{name}` holds partial results");
        Ok(layout)
    }

    /// Checks that each thread of `layout` has what `value` takes from tiles.
    pub(super) fn broadcasts(self, value: &Value, layout: &RegisterLayout) -> Check {
        for id in value.locals() {
            let source = self.finished(id)?;
            let [idle, also_idle] = [source, layout].map(|layout| layout.thread_digits(|to| to == Some(Unused)));
            let is_held = layout.broadcast_from(source).is_some()
                && idle.iter().all(|digit| also_idle.contains(digit))
                && source.fragment.size(Thread) >= layout.fragment.size(Thread);
            require!(is_held, "other threads hold the elements of `{}` that are needed", self.tile(id)?.name);
        }
        Ok(())
    }

    /// Checks that the threads of `acc` have a part of their own wherever those of `operand` differ along `reduced`.
    pub(super) fn keeps_parts(
        self,
        acc: &RegisterLayout,
        operand: &RegisterLayout,
        reduced: &[Dim],
        first: u32,
    ) -> Check {
        let mut sharers = operand.thread_digits(|to| to.is_some_and(|to| reduced.contains(&to)));
        sharers.retain(|digit| digit.weight >= first);
        require!(
            sharers == acc.thread_digits(|to| to == Some(Partial)),
            "the accumulators are not shared as the terms are"
        );
        Ok(())
    }

    /// Checks that the instructions of `mma` multiply the elements that belong together.
    pub(super) fn product_layouts(self, mma: &Mma) -> Check {
        let (atom, repeats) = (mma.atom, mma.repeats);
        let layout = |position: usize| match &mma.operands[position] {
            MmaOperand::Registers { tile, .. } => self.finished(*tile),
            MmaOperand::Shared { starts, .. } => Ok(starts),
        };
        let matrices = [
            Matrix { layout: layout(0)?, fragment: &atom.a, dims: [M, Batch, K] },
            Matrix { layout: layout(1)?, fragment: &atom.b, dims: [N, Batch, K] },
            Matrix { layout: self.in_registers(mma.acc)?, fragment: &atom.acc, dims: [N, M, Batch] },
        ];
        for matrix in &matrices {
            let wanted = matrix.fragment.layout.size(Reg) * matrix.dims.map(|dim| repeats[dim]).iter().product::<u32>();
            let (registers, threads) = (matrix.layout.registers(), matrix.layout.fragment.size(Thread));
            require!(registers == wanted, "a thread holds {registers} elements of a matrix, not {wanted}");
            require!(threads == self.kernel.threads.consumers, "{threads} threads hold a matrix, and all issue");
        }
        let first_threads = || (0..self.kernel.threads.consumers).step_by(atom.threads as usize);
        for (first, second, dim) in [(0, 2, M), (1, 2, N), (0, 1, K), (0, 2, Batch), (1, 2, Batch)] {
            let [first, second] = [&matrices[first], &matrices[second]];
            let starts_agree = iproduct!(first_threads(), 0..repeats[dim]).all(|(thread, repeat)| {
                first.start(dim, thread, repeat, mma) == second.start(dim, thread, repeat, mma)
            });
            let groups =
                |matrix: &Matrix| matrix.layout.groups.map_digits(|digit| (digit.from == dim).then_some(digit));
            let is_shared = first.fragment.is_shared() || second.fragment.is_shared();
            let agrees = starts_agree
                && (is_shared || (first.positions(dim) == second.positions(dim) && groups(first) == groups(second)));
            require!(agrees, "the matrices disagree along {dim:?}");
        }
        self.keeps_parts(matrices[2].layout, matrices[0].layout, &[K], atom.threads)?;
        let acc = self.tile(mma.acc)?;
        for (operand, dim) in mma.operands.iter().zip(OPERAND_DIMS) {
            let (tile, kept) = (self.tile(operand.tile())?, matrices[2].layout.indices_along(&[dim, Batch]));
            require!(
                kept.iter().all(|index| tile.indices.contains(index)),
                "`{}` lacks an index along {dim:?}",
                tile.name
            );
            let mut summed = tile.indices.iter().filter(|index| !acc.indices.contains(index));
            require!(
                summed.all(|index| tile.zero_past.contains(index) || tile.neutral_past.contains(index)),
                "`{}` need not be zero past its end",
                tile.name
            );
        }
        Ok(())
    }
}

/// One of the three matrices of a product.
struct Matrix<'a> {
    layout: &'a RegisterLayout,
    fragment: &'a Fragment,
    /// The groups along which its registers repeat, fastest first.
    dims: [Dim; 3],
}

impl Matrix<'_> {
    /// Where along `dim` the instruction starts that the threads from `thread` on issue for `repeat`.
    fn start(&self, dim: Dim, thread: u32, repeat: u32, mma: &Mma) -> u32 {
        let faster: u32 =
            self.dims.iter().take_while(|&&faster| faster != dim).map(|&faster| mma.repeats[faster]).product();
        self.layout.fragment.apply(&[(Thread, thread), (Reg, repeat * faster * self.fragment.layout.size(Reg))], dim)
    }

    /// Each position along `dim` of the first instruction, with the one in the tile that it stands for.
    fn positions(&self, dim: Dim) -> std::collections::BTreeSet<[u32; 2]> {
        let own: &Layout = &self.fragment.layout;
        let places =
            iproduct!(0..own.size(Thread), 0..own.size(Reg)).map(|(thread, reg)| [(Thread, thread), (Reg, reg)]);
        places.map(|place| [own, &self.layout.fragment].map(|layout| layout.apply(&place, dim))).collect()
    }
}
