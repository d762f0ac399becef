//! The plan of one loop: its operands' paths, and how a step is taken.

use super::copies::{fits_a_window, thread_copy};
use super::operand::OperandPlan;
use super::stored::StoredTile;
use super::tiling::{Feed, Tiling};
use crate::expression::{BinaryOp, Value};
use crate::layout::Dim::{self, Batch, K, M, N};
use crate::layout::{DIMS, Layout};
use crate::plan::grain::grain_in_tile;
use crate::plan::instruction::held_as;
use crate::plan::nest::{Loop, Nest, Norm};
use crate::plan::product::{Operand, Product};
use crate::schedule::Transport;
use crate::tile::{MOST_UNROLLED_VECTORS, Pipeline, RegisterLayout, TileOrder};
use einsmith_runtime::HostExpr;
use itertools::Itertools;

/// The most instructions of one step that are written out without a loop; compile time grows faster than they do.
const MOST_UNROLLED: u32 = 1024;

/// The choices for one loop.
#[derive(Clone, Debug)]
pub struct LoopPlan {
    /// Who multiplies what.
    pub tiling: Tiling,
    /// How each distinct operand is loaded.
    pub operands: Vec<OperandPlan>,
    /// The other tiles of the ring: those of scales, and of the lesser tensors of decoded operands.
    pub lesser: Vec<StoredTile>,
    /// The repeats along K in one slice.
    pub together: u32,
    /// How the loads run ahead, where there are no producers.
    pub pipeline: Pipeline,
}

/// A loop together with its plan.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct PlannedLoop<'a> {
    pub nest: &'a Nest,
    pub order: &'a TileOrder,
    pub source: &'a Loop,
    pub plan: &'a LoopPlan,
}

/// An operand together with its plan.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct PlannedOperand<'a> {
    /// 0 if it has the rows, and 1 if the columns.
    pub position: usize,
    pub operand: &'a Operand,
    pub plan: &'a OperandPlan,
}

impl<'a> PlannedLoop<'a> {
    /// Who multiplies what.
    pub fn tiling(self) -> &'a Tiling {
        &self.plan.tiling
    }

    /// Its distinct operands.
    pub fn operands(self) -> impl Iterator<Item = PlannedOperand<'a>> {
        let both = self.source.operands().into_iter().zip(&self.plan.operands);
        both.map(|((position, operand), plan)| PlannedOperand { position, operand, plan })
    }

    /// Whether some tensor takes this path.
    pub fn uses(self, transport: Transport) -> bool {
        self.plan.operands.iter().any(|operand| operand.transport == transport)
            || self.plan.lesser.iter().any(|tile| tile.transport == transport)
    }

    /// Whether some operand goes through the ring.
    pub fn has_ring(self) -> bool {
        self.plan.operands.iter().any(|operand| operand.shared.is_some())
    }

    /// The steps of the longest share of it.
    pub fn steps(self) -> HostExpr {
        self.nest.tiles(self.source.product().group(K), &self.tiling().tile).div_ceil(self.order.split.ways().into())
    }

    /// Whether, with no producers, a ring of one slot still has the next step's loads in flight during the products.
    pub fn can_prefetch_in_registers(self) -> bool {
        self.uses(Transport::Registers)
            && !self.uses(Transport::Async)
            && self.nest.setting.facts.range(&self.steps()).max > 1
    }

    /// Whether its step is a straight list of plain copies, reads and matrix instructions, which can be interleaved.
    pub fn can_interleave(self) -> bool {
        let (nest, tiling) = (self.nest, self.tiling());
        let looks_up = |node: &Value| matches!(node, Value::Integer(_, subscript) if subscript.looks_up());
        let is_straight = |PlannedOperand { operand, plan, .. }| {
            let (value, threads) = (&operand.value, tiling.consumers());
            let widest = value.reads().into_iter().map(|read| read.tensor.element.bytes()).max();
            let elements: u32 = plan.copy.extents.iter().map(|(_, extent)| extent).product();
            let is_held = widest.is_some_and(|bytes| plan.copy.is_even(bytes, threads))
                && (elements / plan.copy.vector) as usize * value.reads().len()
                    <= (threads * MOST_UNROLLED_VECTORS) as usize;
            let decides = value.nodes().into_iter().any(|node| matches!(node, Value::UnlessZero(..)));
            // After a load that a branch may skip, a wait for an earlier one would wait for all.
            let has_windows =
                value.reads().into_iter().all(|read| fits_a_window(&nest.setting, read, &plan.copy.extents));
            let is_plain = !operand.is_decoded && !decides && has_windows && !value.nodes().into_iter().any(looks_up);
            plan.transport == Transport::Async || (plan.transport == Transport::Registers && is_held && is_plain)
        };
        nest.setting.target.features.keeps_order
            && tiling.atom.is_some()
            && self.plan.lesser.is_empty()
            && self.is_one_run_of_slices()
            && nest.setting.facts.range(&self.steps()).max > 2
            && self.operands().all(is_straight)
    }

    /// Whether a step is nothing but several slices, all written out.
    pub fn is_one_run_of_slices(self) -> bool {
        (2..=self.slices_unrolled()).contains(&self.slices())
            && self.source.norms.iter().all(|norm| self.shared_with(norm).is_some())
    }

    /// The steps in a run, where a sum is taken in runs.
    pub fn steps_per_run(self) -> Option<u32> {
        let terms = self.source.products.iter().filter_map(|product| Some(product.runs?.terms())).min()?;
        Some((terms / self.tiling().terms_per_step()).max(1))
    }

    /// The repeats along K whose operands a thread loads together.
    pub fn repeats_loaded_together(self) -> u32 {
        self.plan.together
    }

    /// Who holds which element of a scale in each slice.
    pub fn scale_layout(self) -> RegisterLayout {
        let tiling = self.tiling();
        tiling.accumulator_layout().for_each_slice(self.slices(), tiling.size(K) / self.slices(), &tiling.groups)
    }

    /// The scales of `product` as at most two. Those that differ from column to column are apart from the others, so
    /// that no thread holds one for each of its accumulators.
    pub fn scales(self, product: &Product) -> Vec<Value> {
        let (rows, columns): (Vec<_>, Vec<_>) =
            product.scales.iter().partition(|scale| self.elements_along(scale, N) <= 4);
        let joined = |scales: Vec<&Value>| scales.into_iter().cloned().reduce(|a, b| a.binary(BinaryOp::Mul, b));
        [rows, columns].into_iter().filter_map(joined).collect()
    }

    /// About how many different elements of `scale` a thread needs along `dim`.
    pub fn elements_along(self, scale: &Value, dim: Dim) -> u32 {
        let (tiling, others) = (self.tiling(), DIMS.into_iter().filter(|&other| other != dim).collect_vec());
        let runs =
            |index| tiling.tile[index] / grain_in_tile(&self.nest.setting.facts, scale, index, tiling.tile[index]);
        let in_tile: u32 = self.source.product().group(dim).map(runs).product();
        in_tile.min(tiling.accumulator_layout().reduced(&others, None).registers())
    }

    /// The slices of a step, each of which has the repeats that are loaded together.
    pub fn slices(self) -> u32 {
        self.tiling().repeats[K] / self.repeats_loaded_together()
    }

    /// The most slices that are written out without a loop.
    pub fn slices_unrolled(self) -> u32 {
        let (tiling, products) = (self.tiling(), self.source.products.iter());
        let real_products: u32 = products.map(|product| held_as(tiling.atom, product.total()).parts().pow(2)).sum();
        let instructions =
            self.repeats_loaded_together() * tiling.repeats[M] * tiling.repeats[N] * tiling.repeats[Batch];
        (MOST_UNROLLED / (real_products * if tiling.atom.is_some() { 4 } else { 1 }) / instructions).max(1)
    }

    /// The operand of the products that `norm` reduces, if there is one.
    pub fn shared_with(self, norm: &Norm) -> Option<PlannedOperand<'a>> {
        self.operands().find(|planned| planned.operand.name == norm.operand().name)
    }

    /// Who holds a step of the operand of `norm`, unless it takes the registers that feed the products.
    pub fn own_layout(self, norm: &Norm) -> Option<RegisterLayout> {
        let (tiling, spanned) = (self.tiling(), norm.product.spanned(norm.position));
        let copy = match self.shared_with(norm) {
            Some(planned) if planned.plan.feed != Feed::Descriptor => return None,
            Some(planned) => planned.plan.copy.clone(),
            None => thread_copy(self.nest, self.nest.source(norm.operand()), spanned, &tiling.tile, u32::MAX),
        };
        Some(RegisterLayout::new(
            copy.layout(norm.operand().value.element().bytes(), tiling.consumers()),
            &Layout::default(),
        ))
    }

    /// What its reduced indices are in any layout: K, or themselves.
    pub fn reduced_dims(self) -> Vec<Dim> {
        self.source.product().group(K).map(Dim::Index).chain([K]).collect()
    }

    /// The elements of a step that each thread takes for `norm`.
    pub fn elements_of(self, norm: &Norm) -> u32 {
        self.own_layout(norm).map_or(self.tiling().operand_elements(norm.position), |layout| layout.registers())
    }
}
