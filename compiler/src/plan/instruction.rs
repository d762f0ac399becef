//! Which matrix instructions can compute a nest's products, and in which types they hold their sums.

use super::grain::grain;
use super::nest::Nest;
use super::product::Product;
use crate::expression::Precision;
use crate::layout::Dim::K;
use crate::layout::OPERAND_DIMS;
use crate::schedule::Method;
use crate::target::MmaAtom;
use einsmith_runtime::{Element, Kind};
use itertools::{Itertools, iproduct};
use std::collections::BTreeMap;

/// So many products of bytes sum to a number that an `f32` holds exactly.
const LONGEST_SCALED_SUM: u32 = 256;

/// The matrix instructions that compute every product of `nest` with no loss of precision, or why there is none.
pub fn eligible(nest: &Nest) -> Result<Vec<&'static MmaAtom>, String> {
    let (first, target) = (nest.product(), nest.setting.target);
    if !nest.products().all(Product::is_sum_of_products) {
        return Err("matrix instructions compute only a sum of products of two operands".into());
    }
    if let Some(position) = (0..2).find(|&position| first.group(OPERAND_DIMS[position]).next().is_none()) {
        return Err(format!("`{}` has no index of its own in the result", first.operands[position].name));
    }
    let is_decoded = |position: usize| nest.products().any(|product| product.operands[position].is_decoded);
    let mut atoms = target.mma.iter().filter(|atom| !(atom.b.is_shared() && is_decoded(1))).collect_vec();
    if is_decoded(0) {
        atoms.retain(|atom| !atom.a.is_shared());
        atoms.splice(..0, target.mma_from_registers.iter().filter(|_| !is_decoded(1)));
    }
    for product in nest.products() {
        let (sum, inputs) = (product.accumulator(), [0, 1].map(|position| product.operands[position].value.element()));
        atoms.retain(|atom| {
            let sums_alike =
                matches!((atom.acc.element, sum.real()), (Element::I32, Element::U32) | (Element::F64, Element::F32));
            // A scale turns a run's sum into an `f32`.
            let sums_alike = if product.is_scaled() { atom.acc.element == Element::I32 } else { sums_alike };
            (atom.acc.element == sum.real() || sums_alike)
                && atom.a.element.holds(inputs[0].real())
                && atom.b.element.holds(inputs[1].real())
                && (nest.precision.tf32 || !atom.tf32)
                // Only a source with an 8-bit float has asked for short sums.
                && !(atom.short_sum.is_some() && inputs.iter().all(|input| input.is_packed()))
                && (nest.precision.fast || !inputs.iter().any(|&input| would_flush(atom, input)))
                // Only in registers are the real and imaginary parts apart.
                && !(atom.has_shared_operand() && sum.kind() == Kind::Complex)
        });
        if atoms.is_empty() {
            return Err(format!(
                "{} has no matrix instruction that sums {} times {} in {sum}",
                target.name, inputs[0], inputs[1]
            ));
        }
    }
    // Of a family, only the narrowest inputs are worth having: wider ones are slower and need a conversion.
    let width = |atom: &MmaAtom| atom.a.element.bytes() + atom.b.element.bytes();
    let mut narrowest = BTreeMap::new();
    for atom in &atoms {
        let least = narrowest.entry(atom.family as u8).or_insert(u32::MAX);
        *least = width(atom).min(*least);
    }
    atoms.retain(|atom| width(atom) == narrowest[&(atom.family as u8)]);
    // No scale may change within one instruction's terms.
    let grains = |product: &Product| {
        let along = iproduct!(&product.scales, product.group(K).collect_vec());
        along.map(|(scale, index)| grain(&nest.setting.facts, scale, index)).collect_vec()
    };
    let run = nest.products().flat_map(grains).filter(|&grain| grain > 1).min().unwrap_or(u64::MAX);
    if atoms.iter().any(|atom| u64::from(atom.shape[2]) <= run) {
        atoms.retain(|atom| u64::from(atom.shape[2]) <= run);
    }
    Ok(atoms)
}

/// The type in which `atom`, or else scalar arithmetic, holds sums of type `wanted`.
pub fn held_as(atom: Option<&MmaAtom>, wanted: Element) -> Element {
    match atom.map(|atom| atom.acc.element) {
        Some(Element::F64) if wanted.kind() == Kind::Complex => Element::C128,
        Some(Element::F64) => Element::F64,
        _ => wanted,
    }
}

/// Whether `atom` takes values of `input` for 0 that are large enough to matter beside the range of `f32`.
pub fn would_flush(atom: &MmaAtom, input: Element) -> bool {
    let least_normal = half::f16::MIN_POSITIVE.to_f64();
    let has_less = input.kind() == Kind::Float && input.decode(1).real() < least_normal;
    atom.flushes && atom.a.element == Element::F16 && has_less
}

/// How many of its instructions may add to one short sum of `product`, if that needs such sums. Each starts from 0, in
/// registers of its own, and is then promoted: scaled, and added to the accumulators.
///
/// An instruction on 8-bit floats sums with few bits. All of them truncate, which the pieces of an `f32` cannot afford.
pub fn promoted_after(nest: &Nest, product: &Product, atom: &MmaAtom) -> Option<u32> {
    let is_short = (atom.short_sum.is_some() && !nest.precision.fast) || nest.method == Some(Method::Split);
    let terms = if is_short { Precision::SHORT_SUM } else { LONGEST_SCALED_SUM };
    (is_short || product.is_scaled()).then_some((terms / atom.shape[2]).max(1))
}

/// Whether any product of `nest` is promoted on `atom`.
pub fn promotes(nest: &Nest, atom: &MmaAtom) -> bool {
    nest.products().any(|product| promoted_after(nest, product, atom).is_some())
}
