//! How much of a tile at the edge lies outside its tensor. The copy engine is slow to fill that with zeros.

use crate::expression::{IndexId, Subscript};
use crate::layout::Dim::K;
use crate::plan::gpu::Plan;
use crate::plan::gpu::tensor_map::{TensorCopy, past_extent};
use crate::setting::Setting;
use itertools::Itertools;

/// The most positions along one index that are looked at, and the most in all.
const SAMPLES: (u64, usize) = (16, 256);

/// The share of what the boxes of `copy` cover that is inside the tensor or is loaded in place of what is not.
pub fn loaded(plan: &Plan, copy: &TensorCopy) -> f64 {
    let (nest, tile) = (&plan.nest, &plan.tiling.tile);
    let covered = |index: IndexId| nest.extent(index).next_multiple_of(tile[index].into()) as f64;
    let reduced = nest.product.group(K).map(|index| nest.extent(index) as f64 / covered(index));
    excesses(plan, &copy.sides).map(|(index, outside)| 1.0 - outside / covered(index)).chain(reduced).product()
}

/// The share of the rows of `side` that lie outside, in the worse of the first tile and the last.
pub fn empty_rows(plan: &Plan, side: usize, copy: &TensorCopy) -> f64 {
    let peers = |index| copy.slice.filter(|slice| slice.0 == index).map_or(1, |_| plan.walk.cluster_size());
    let last: f64 = excesses(plan, &copy.sides[1..])
        .map(|(index, outside)| 1.0 - outside / f64::from(plan.tiling.tile[index] / peers(index)))
        .product();
    let padded = plan.nest.lead(side).subscripts.iter().filter(|subscript| !matches!(subscript, Subscript::Index(_)));
    1.0 - last.min(padded.map(|subscript| inside_at_first(plan, subscript)).product())
}

/// How far the last box reaches past the extent of each index that is not reduced.
fn excesses(plan: &Plan, sides: &[(IndexId, u32)]) -> impl Iterator<Item = (IndexId, f64)> {
    let free = sides.iter().filter(|(index, _)| plan.nest.product.groups[*index] != K);
    free.map(|&(index, side)| (index, past_extent(&plan.nest, index, side).into()))
}

/// The share of the values of `subscript` in the first tile that are not negative, over the whole reduction.
fn inside_at_first(plan: &Plan, subscript: &Subscript) -> f64 {
    let (nest, indices) = (&plan.nest, subscript.indices());
    let span = |&index: &usize| match nest.product.groups[index] {
        K => 0..nest.extent(index).min(SAMPLES.0),
        _ => 0..u64::from(plan.tiling.tile[index]).min(SAMPLES.0),
    };
    let points = indices.iter().map(span).multi_cartesian_product().take(SAMPLES.1).collect_vec();
    let is_inside = |point: &&Vec<u64>| {
        let at = |index| indices.iter().position(|&own| own == index).map_or(0.0, |place| point[place] as f64);
        value(&nest.setting, subscript, &at) >= 0.0
    };
    points.iter().filter(is_inside).count() as f64 / points.len().max(1) as f64
}

fn value(setting: &Setting, subscript: &Subscript, at: &dyn Fn(usize) -> f64) -> f64 {
    match subscript {
        Subscript::Index(index) => at(*index),
        Subscript::Fixed(fixed) => setting.typical(fixed) as f64,
        Subscript::Add(a, b) => value(setting, a, at) + value(setting, b, at),
        Subscript::Scale(a, factor) => value(setting, a, at) * setting.typical(factor) as f64,
        Subscript::Div(a, divisor) => value(setting, a, at).div_euclid(*divisor as f64),
        Subscript::Mod(a, divisor) => value(setting, a, at).rem_euclid(*divisor as f64),
    }
}
