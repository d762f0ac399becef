//! How much of a tile at the edge lies outside its tensor. TMA is slow to fill that with zeros.

use crate::expression::{Access, IndexId, Subscript};
use crate::layout::Dim::K;
use crate::plan::gpu::loops::PlannedLoop;
use crate::plan::gpu::tensor_map::past_extent;
use crate::setting::Setting;
use crate::tile::TensorCopy;
use itertools::Itertools;

/// The most positions along one index that are looked at, and the most in all.
const SAMPLES: (u64, usize) = (16, 256);

/// The share of what the boxes of `copy` cover that is inside the tensor or is loaded in place of what is not.
pub fn loaded(each: PlannedLoop, copy: &TensorCopy) -> f64 {
    let (nest, tile) = (each.nest, &each.tiling().tile);
    let covered = |index: IndexId| nest.extent(index).next_multiple_of(tile[index].into()) as f64;
    let reduced = each.source.product().group(K).map(|index| nest.extent(index) as f64 / covered(index));
    excesses(each, &copy.extents).map(|(index, outside)| 1.0 - outside / covered(index)).chain(reduced).product()
}

/// The share of the rows of `source` that lie outside, in the worse of the first tile and the last.
pub fn empty_rows(each: PlannedLoop, source: &Access, copy: &TensorCopy) -> f64 {
    let peers = |index| copy.slice.filter(|slice| slice.0 == index).map_or(1, |_| each.order.cluster_size());
    let last: f64 = excesses(each, &copy.extents[1..])
        .map(|(index, outside)| 1.0 - outside / f64::from(each.tiling().tile[index] / peers(index)))
        .product();
    let padded = source.subscripts.iter().filter(|subscript| !matches!(subscript, Subscript::Index(_)));
    1.0 - last.min(padded.map(|subscript| inside_at_first(each, subscript)).product())
}

/// How far the last box reaches past the extent of each index that is not reduced.
fn excesses(each: PlannedLoop, sides: &[(IndexId, u32)]) -> impl Iterator<Item = (IndexId, f64)> {
    let free = sides.iter().filter(move |(index, _)| !each.nest.is_reduced(*index));
    free.map(move |&(index, side)| (index, past_extent(each.nest, index, side).into()))
}

/// The share of the values of `subscript` in the first tile that are not negative, over the whole reduction.
fn inside_at_first(each: PlannedLoop, subscript: &Subscript) -> f64 {
    let (nest, indices) = (each.nest, subscript.indices());
    let span = |&index: &usize| match each.source.product().groups[index] {
        K => 0..nest.extent(index).min(SAMPLES.0),
        _ => 0..u64::from(each.tiling().tile[index]).min(SAMPLES.0),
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
        Subscript::Div(a, divisor) => value(setting, a, at).div_euclid(setting.typical(divisor).max(1) as f64),
        Subscript::Mod(a, divisor) => value(setting, a, at).rem_euclid(setting.typical(divisor).max(1) as f64),
        Subscript::Extreme(..) | Subscript::Start(..) | Subscript::Lookup(_) | Subscript::Segment(..) => 0.0,
    }
}
