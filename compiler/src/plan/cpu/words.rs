//! The register tiles and the layouts that a dot product needs.

use super::analysis::Analysis;
use crate::expression::IndexId;
use crate::layout::Dim;
use crate::plan::{PlanError, require};
use crate::target::DotInstruction;
use crate::tile::cpu::{Blocking, Dot, Panels, Sweep};
use einsmith_runtime::Element;
use itertools::{Itertools, iproduct};

/// The most terms in a block. A longer loop would ask the host whether to stop, with sums in the tile registers.
const LONGEST_BLOCK: u32 = 1 << 16;
const SIDE: u32 = DotInstruction::TILE_SIDE;

/// The register tiles that tile registers can hold, from `unit`, which has one vector. `rows` and `columns` are orders
/// of their indices, the lanes first.
pub fn tile_shapes(unit: &Blocking, rows: &[IndexId], columns: &[IndexId]) -> Vec<Blocking> {
    let splits = |order: &[IndexId], count: u32| {
        let firsts = (0..=count.ilog2()).rev().map(|power| 1 << power).take(if order.len() > 1 { 6 } else { 1 });
        firsts.map(|first| order.iter().copied().zip([first, count / first]).collect_vec()).collect_vec()
    };
    let [rows, columns] =
        [(rows, SIDE), (columns, 1)].map(|(order, one)| [2 * one, one].map(|all| splits(order, all)).concat());
    let shape = |(rows, columns): (Vec<_>, Vec<_>)| {
        let mut shape = unit.clone();
        rows.into_iter().chain(columns).for_each(|(index, count): (IndexId, u32)| shape.micro[index] *= count);
        shape
    };
    iproduct!(rows, columns).map(shape).collect()
}

impl Blocking {
    /// How many tile registers the register tile has along the rows and along the columns.
    pub(super) fn tiles(&self, analysis: &Analysis) -> [u32; 2] {
        let vectors = |dim| self.vectors(analysis.nest.product().group(dim));
        [vectors(Dim::M) / SIDE, vectors(Dim::N)]
    }

    /// Refuses a register tile that its dot product cannot take.
    pub(super) fn check_dot(&self, analysis: &Analysis, dot: Dot) -> Result<(), PlanError> {
        let (nest, name, terms) = (&analysis.nest, dot.instruction.name, dot.instruction.terms());
        let mut others = nest.product().group(Dim::K).filter(|&index| index != dot.depth);
        let has_terms = self.micro[dot.depth] == terms && others.all(|index| self.micro[index] == 1);
        require!(has_terms, "micro", "{name} takes {terms} terms of one reduced index, which both operands have");
        let fills = self.lanes.is_some_and(|lanes| self.micro[lanes].is_multiple_of(self.width));
        require!(fills, "micro", "{name} takes whole vectors of {} lanes", self.width);
        if dot.instruction.takes_tiles() {
            let ([rows, columns], vectors) = (self.tiles(analysis), self.vectors(0..self.micro.len()));
            let is_whole = rows.saturating_mul(columns).saturating_mul(SIDE) == vectors;
            require!(is_whole, "micro", "{name} takes rows in multiples of {SIDE}, and one value of a batch index");
            let (needed, limit) = ((rows * columns).saturating_add(rows + columns), DotInstruction::TILES);
            require!(needed <= limit, "micro", "it needs {needed} tile registers, and there are {limit}");
        }
        Ok(())
    }

    /// The terms of a block, with those that pad it, over the most that a dot product may take at once.
    pub(super) fn length_over_limit(&self, analysis: &Analysis) -> f64 {
        let product = analysis.nest.product();
        let side = |index: IndexId| {
            analysis.limits[index].min(self.tile[index].into()).next_multiple_of(self.micro[index].into()) as f64
        };
        let limit = product.runs.map_or(LONGEST_BLOCK, |runs| runs.terms().min(LONGEST_BLOCK));
        if self.dot.is_some() { product.group(Dim::K).map(side).product::<f64>() / f64::from(limit) } else { 0.0 }
    }

    /// The blocking with this many `words` along the depth of its register tile.
    pub(super) fn in_words(&self, words: u32) -> Blocking {
        let mut blocking = self.clone();
        self.dot.inspect(|dot| blocking.micro[dot.depth] = words);
        blocking
    }

    /// As [`Blocking::panels`], for the words of the operand at `position`. Positions still count its elements.
    ///
    /// A tile register takes a run of words from each row, and one word from each of a run of columns.
    pub(super) fn word_panels(
        &self,
        position: usize,
        order: &[IndexId],
        sizes: impl Fn(IndexId) -> u32,
        sweep: &Sweep,
    ) -> Panels {
        let words = |index| sizes(index).next_multiple_of(self.lanes_along(index)).div_ceil(self.word_along(index));
        let blocking = self.in_words(if self.takes_tiles() && position == 0 { SIDE } else { 1 });
        let mut panels = blocking.panels(Element::I32, order, words, (sweep.along, sweep.width));
        for axis in &mut panels.axes {
            let terms = self.word_along(axis.index);
            (axis.panel, axis.inner) = (axis.panel * terms, axis.inner / u64::from(terms));
        }
        panels
    }
}
