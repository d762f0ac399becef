//! The sweeps and scratch layouts that follow from a blocking.

use super::analysis::{Analysis, Contiguity, LIGHT, WIDEST};
use crate::expression::IndexId;
use crate::layout::Dim;
use crate::tile::cpu::{Blocking, CACHE_LINE, PanelStride, Panels, Sweep};
use einsmith_runtime::Element;

/// The bytes along its contiguous index that a strip of a large row operand aims at.
const STRIP_RUN: u32 = 512;

/// An epilogue that weighs less is written out for each accumulator: a division and a mask, but no function such as `exp`.
const STORED_FROM_REGISTERS: f64 = 3.0 * LIGHT;

/// The heaviest value that is computed two registers at a time.
const WIDENED: f64 = 4.0 * LIGHT;

/// `bytes`, or a line more where many such steps would fall into few of a cache's sets.
fn padded(bytes: u64) -> u64 {
    if bytes.is_multiple_of(1024) { bytes.saturating_add(CACHE_LINE.into()) } else { bytes }
}

impl Blocking {
    /// Whether the micro-kernel takes vectors from an operand, rather than broadcasting its elements.
    pub(super) fn gives_vectors(&self, analysis: &Analysis, position: usize) -> bool {
        self.width > 1 && self.lanes.is_some_and(|lanes| analysis.operands[position].order.contains(&lanes))
    }

    /// The extent along `index` of a strip: the rows that are fetched together.
    pub(super) fn strip(&self, analysis: &Analysis, index: IndexId) -> u32 {
        let (micro, tile, rows) = (self.micro[index], self.tile[index], &analysis.operands[0]);
        match analysis.nest.product().groups[index] {
            Dim::K | Dim::N => tile,
            _ if rows.order.first() != Some(&index) => micro.min(tile),
            _ => {
                let is_large = rows.bytes > f64::from(analysis.level.l2) / 2.0;
                let run = if is_large { STRIP_RUN } else { 2 * CACHE_LINE } / rows.value.element().bytes();
                tile.div_ceil((tile / run).max(1)).next_multiple_of(micro).min(tile)
            }
        }
    }

    /// Whether a task can meet several blocks of the reduction, and so needs a whole tile of accumulators.
    pub(super) fn keeps_sums(&self, analysis: &Analysis) -> bool {
        (0..self.tile.len()).any(|index| analysis.is_reduced(index) && analysis.limits[index] > self.tile[index].into())
    }

    /// Whether the epilogue is cheap enough to be written out for each accumulator of a whole register tile.
    pub(super) fn has_light_epilogue(&self, analysis: &Analysis) -> bool {
        let is_simple =
            |index| !analysis.is_reduced(index) && analysis.result_contiguity[index] == Contiguity::Together;
        analysis.epilogue_weight < STORED_FROM_REGISTERS && self.lanes.is_some_and(is_simple)
    }

    /// Whether whole register tiles are stored so. The totals of runs are in scratch memory.
    pub(super) fn stores_registers(&self, analysis: &Analysis) -> bool {
        self.has_light_epilogue(analysis) && analysis.nest.product().runs.is_none() && !self.takes_tiles()
    }

    /// Whether the result is too large to stay in any cache, and stores that follow each other fill whole lines of it if
    /// its first element starts one.
    pub(super) fn streams_result(&self, analysis: &Analysis) -> bool {
        let (nest, setting) = (&analysis.nest, &analysis.nest.setting);
        let (tensor, Some(lanes)) = (&nest.result().tensor, self.lanes) else { return false };
        let (line, contiguous) = (CACHE_LINE / tensor.element.bytes(), setting.contiguous_axis(nest.result(), lanes));
        let keeps_lines = |axis: usize| {
            Some(axis) == contiguous
                || setting.facts.value(&tensor.shape[axis]) == Some(1)
                || setting.facts.range(&tensor.strides[axis]).is_multiple_of(line)
        };
        let fills = |extent: u32| extent.is_multiple_of(line);
        let fills_lines = if analysis.reduces() {
            // The lines of a result that is updated in place are read anyway.
            let may_update = nest.epilogue().reads().iter().any(|access| access.tensor.shape == tensor.shape);
            self.stores_registers(analysis) && !may_update && fills(self.micro[lanes]) && fills(self.tile[lanes])
        } else {
            let has_long_rows = self.sweep_lanes(analysis, 0).1.is_none() && self.tile[lanes] >= 16 * line;
            self.tile[lanes].is_multiple_of(self.width) && (fills(self.width) || has_long_rows)
        };
        fills_lines
            && contiguous.is_some()
            && self.width * tensor.element.real().bytes() >= 16
            && setting.bytes(tensor) > setting.target.speeds.cache as f64
            && (0..tensor.shape.len()).all(keeps_lines)
    }

    /// The `along`, `across`, `width` and `step` of an operand's sweep.
    pub(super) fn sweep_lanes(
        &self,
        analysis: &Analysis,
        position: usize,
    ) -> (Option<IndexId>, Option<IndexId>, u32, u32) {
        let operand = &analysis.operands[position];
        let inner = operand.order.first().copied();
        let lanes = self.lanes.filter(|_| self.gives_vectors(analysis, position) || !analysis.reduces());
        // The rows of a tile register run along the depth.
        if let Some(lanes) = lanes.or(self.dot.filter(|_| self.takes_tiles()).map(|dot| dot.depth)) {
            let transposes = (2..=WIDEST).contains(&self.width)
                && operand.contiguity[lanes] == Contiguity::Apart
                && operand.weight + operand.reads <= LIGHT;
            let fills = |inner: usize| 4 * analysis.extents[inner].min(self.tile[inner].into()) > self.width.into();
            let across =
                inner.filter(|&inner| transposes && operand.contiguity[inner] == Contiguity::Together && fills(inner));
            return (Some(lanes), across, self.width, self.width);
        }
        match inner.filter(|&inner| operand.contiguity[inner] < Contiguity::Apart) {
            Some(inner)
                if self.micro[inner] == self.word_along(inner) && (analysis.is_reduced(inner) || position == 0) =>
            {
                let width = operand.sweep_width(analysis.width);
                (Some(inner), None, width, width)
            }
            Some(inner) if self.micro[inner] <= 16 => {
                (Some(inner), None, self.micro[inner].next_power_of_two(), self.micro[inner])
            }
            _ => (None, None, 1, 1),
        }
    }

    /// How an operand is packed, or a statement with no reduction computed.
    pub(super) fn sweep(&self, analysis: &Analysis, position: usize, order: Vec<IndexId>) -> Sweep {
        let (along, across, width, step) = self.sweep_lanes(analysis, position);
        let is_by_rows = !analysis.reduces() && across.is_none() && along == order.first().copied() && width > 1;
        let whole_rows = along.filter(|_| is_by_rows).and_then(|along| self.whole_rows(analysis, along));
        Sweep { order, along, across, width, step, whole_rows }
    }

    /// The [`Sweep::whole_rows`] of a statement with no reduction, where they would fill registers better or spare tests.
    fn whole_rows(&self, analysis: &Analysis, along: IndexId) -> Option<u32> {
        let (operand, result) = (&analysis.operands[0], analysis.nest.result());
        let reads = operand.value.reads();
        let is_plain = operand.contiguity[along] <= Contiguity::Likely
            && analysis.result_contiguity[along] == Contiguity::Together
            && operand.value.lookups().is_empty()
            && operand.reads <= LIGHT;
        let widest = reads.iter().chain([&result]).map(|access| access.tensor.element.bytes()).max()?;
        // Stores past the caches must be aligned to their size, and wait for memory anyway.
        let may_widen = operand.weight <= WIDENED && !self.streams_result(analysis);
        let room = analysis.extents[along].min(self.tile[along].into()) as u32;
        let wide = (2 * analysis.level.vector_bytes / widest).min(CACHE_LINE).min(1 << room.ilog2());
        let width = if may_widen { wide.max(self.width) } else { self.width };
        let gains = operand.contiguity[along] == Contiguity::Likely || (widest <= 2 && width > self.width);
        (is_plain && gains).then_some(width)
    }

    /// Lays out a box of `sizes`. `order` has its indices as the micro-kernel's loops do, innermost first, and
    /// vectors of `stored` lanes are stored `along` one of them.
    pub(super) fn panels(
        &self,
        element: Element,
        order: &[IndexId],
        sizes: impl Fn(IndexId) -> u32,
        (along, stored): (Option<IndexId>, u32),
    ) -> Panels {
        let mut bytes = u64::from(element.real().bytes());
        let mut axes: Vec<_> =
            order.iter().map(|&index| PanelStride { index, panel: self.micro[index], inner: 0, outer: 0 }).collect();
        let first = axes.iter_mut().find(|axis| Some(axis.index) == along).map(|axis| {
            // Where the register tile has no room for a vector, the whole of this edge of the box lies together.
            if axis.panel == 1 && stored > 1 {
                axis.panel = sizes(axis.index).next_multiple_of(stored);
            }
            axis.inner = bytes;
            bytes = padded(bytes * u64::from(axis.panel.next_multiple_of(stored)));
            axis.index
        });
        for axis in axes.iter_mut().filter(|axis| Some(axis.index) != first) {
            axis.inner = bytes;
            bytes = bytes.saturating_mul(axis.panel.into());
        }
        for axis in axes.iter_mut().filter(|axis| sizes(axis.index) > axis.panel) {
            axis.outer = if bytes >= 4096 { padded(bytes) } else { bytes };
            bytes = axis.outer.saturating_mul(sizes(axis.index).div_ceil(axis.panel).into());
        }
        let width = if along.is_some() && along == self.lanes { self.width } else { 1 };
        Panels { element, width, axes, plane: padded(bytes.min(1 << 60).next_multiple_of(CACHE_LINE.into())) }
    }
}
