//! Which dot product can compute a product.

use crate::expression::IndexId;
use crate::layout::Dim;
use crate::plan::nest::Nest;
use crate::plan::product::{Operand, Runs};
use crate::plan::{PlanError, require};
use crate::target::{DotInstruction, Family};
use crate::tile::cpu::Dot;
use einsmith_runtime::{Element, Kind};
use itertools::iproduct;

/// An instruction that holds both operands of a product exactly. [`Dot`] explains the fields.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub instruction: &'static DotInstruction,
    swaps: bool,
    flips: bool,
}

impl Choice {
    /// The fastest instruction of `family` for `nest`.
    pub fn of(nest: &Nest, family: Family) -> Result<Choice, PlanError> {
        let (product, target) = (nest.product(), nest.setting.target);
        let rows = target.level().into_iter().flat_map(|level| level.dots).filter(|row| row.family == family);
        require!(rows.clone().next().is_some(), "instruction", "{} has no `{family}`", target.name);
        let is_plain = product.is_sum_of_products() && product.runs != Some(Runs::Compensated);
        // An index that only the epilogue has counts as a column, but has no place in the packed words.
        let owns = |(operand, dim): (&Operand, Dim)| {
            let indices = operand.value.indices();
            product.group(dim).next().is_some() && product.group(dim).all(|index| indices.contains(&index))
        };
        let is_outer = product.operands.iter().zip([Dim::M, Dim::N]).all(owns) && depths(nest).next().is_some();
        require!(is_plain && is_outer, "instruction", "`{family}` needs a sum of products with rows and columns");
        let (given, sums) = ([0, 1].map(|position| product.operands[position].value.element()), product.accumulator());
        let holds = |choice: &Choice| {
            let is_float = |element: Element| element.kind() == Kind::Float;
            let suits_sums = sums.bytes() == 4 && is_float(sums) == is_float(choice.instruction.operands[0]);
            let may_flip = !choice.instruction.takes_tiles() && choice.instruction.terms_of_a_word() == 4;
            suits_sums && (may_flip || !choice.flips) && (0..2).all(|at| choice.element(at).holds(given[at]))
        };
        let choices = iproduct!(rows, [false, true], [false, true]);
        // A tile's rows and columns are laid out differently, so they cannot change places.
        let mut choices = choices
            .map(|(instruction, flips, swaps)| Choice { instruction, swaps, flips })
            .filter(|choice| !(choice.swaps && choice.instruction.takes_tiles()));
        choices.find(holds).ok_or_else(|| {
            let [a, b] = given;
            PlanError::refused("instruction", format!("no `{family}` of {} sums {a} times {b} in {sums}", target.name))
        })
    }

    /// The type to which the operand at `position` is cast, before any flip.
    pub fn element(self, position: usize) -> Element {
        match self.instruction.operands[position ^ usize::from(self.swaps)] {
            Element::U8 if self.flips && position == 0 => Element::I8,
            Element::I8 if self.flips && position == 0 => Element::U8,
            element => element,
        }
    }

    pub fn along(self, depth: IndexId) -> Dot {
        Dot { instruction: self.instruction, depth, swaps: self.swaps, flips: self.flips }
    }
}

/// The terms a cycle that one core gets through on its fastest dot product for `nest`, or 0 if it has none.
pub fn peak_rate(nest: &Nest) -> f64 {
    let choices = [Family::Dot, Family::Amx].into_iter().filter_map(|family| Choice::of(nest, family).ok());
    let rate = |Choice { instruction, .. }| {
        let rows = if instruction.takes_tiles() { DotInstruction::TILE_SIDE } else { 1 };
        nest.setting.target.speeds.f32_rate * rows * instruction.terms() / instruction.cost
    };
    choices.map(rate).max().unwrap_or(0).into()
}

/// The indices that can lie along a word.
pub fn depths(nest: &Nest) -> impl Iterator<Item = IndexId> {
    let product = nest.product();
    product.group(Dim::K).filter(|index| product.operands.iter().all(|it| it.value.indices().contains(index)))
}
