//! The good shapes for one group's side of a tile: those that waste little and have long runs in every tensor.

use crate::expression::IndexId;
use crate::layout::Dim;
use crate::plan::decode;
use crate::plan::nest::Nest;
use crate::plan::product::Product;
use crate::search::cost::{Traffic, run_quality};
use itertools::Itertools;
use std::collections::BTreeMap;

/// The shapes of one size that are kept while a group's indices are added one by one.
const KEPT_PER_SIZE: usize = 2;

/// The tile's extents along the indices of one group.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The extent along every index of the nest, 1 outside the group.
    pub tile: Vec<u32>,
    /// The positions in the group.
    pub size: u32,
    /// Higher is better.
    merit: f64,
}

/// Which sizes a group may have.
#[derive(Clone, Copy, Debug)]
pub struct SizeRule {
    /// The most positions.
    pub most: u32,
    /// The instruction takes positions in multiples of this.
    pub unit: u32,
    /// Whether it takes nothing else, or pads to the next multiple.
    pub exact: bool,
    /// How many sizes are offered between one power of two and the next.
    pub per_octave: u32,
    /// The first index of the group must have a multiple of this, if it is not 1.
    pub grain: u32,
}

/// What a schedule fixes of one index's extent.
#[derive(Clone, Copy, Debug)]
pub enum Fixed {
    /// The extent.
    Exactly(u32),
    /// A number that divides it.
    MultipleOf(u32),
}

/// The best shape of `dim` in `product` for each range of sizes.
pub fn shapes(
    nest: &Nest,
    product: &Product,
    traffic: &Traffic,
    dim: Dim,
    sizes: SizeRule,
    fixed: &[Fixed],
) -> Vec<Shape> {
    let least = |index: IndexId| match fixed[index] {
        Fixed::Exactly(least) | Fixed::MultipleOf(least) => least,
    };
    let forced = product.group(dim).fold(1u32, |size, index| size.saturating_mul(least(index)));
    let most = sizes.most.max(forced).max(sizes.unit);
    let mut shapes = vec![Shape { tile: vec![1; nest.indices.len()], size: 1, merit: 0.0 }];
    for index in product.group(dim).sorted_by_cached_key(|&index| urgency(nest, product, index)) {
        let is_contiguous = product.operands.iter().any(|operand| nest.innermost(nest.source(operand)) == Some(index));
        let mut extents = match fixed[index] {
            Fixed::Exactly(extent) => vec![extent],
            Fixed::MultipleOf(step) => extents(
                nest.extent(index),
                most,
                sizes.unit.max(sizes.grain),
                step * if is_contiguous { sizes.grain } else { 1 },
            ),
        };
        if extents.iter().any(|&extent| decode::suits(nest, index, extent)) {
            extents.retain(|&extent| decode::suits(nest, index, extent));
        }
        let mut by_size: BTreeMap<u32, Vec<Shape>> = BTreeMap::new();
        for (shape, &extent) in shapes.iter().cartesian_product(&extents) {
            let size = shape.size.saturating_mul(extent);
            if size <= most || (shape.size == shapes[0].size && extent == extents[0]) {
                let mut tile = shape.tile.clone();
                tile[index] = extent;
                let merit = merit(nest, product, traffic, dim, &tile);
                by_size.entry(size).or_default().push(Shape { tile, size, merit });
            }
        }
        let best =
            |alike: Vec<Shape>| alike.into_iter().sorted_by(|a, b| b.merit.total_cmp(&a.merit)).take(KEPT_PER_SIZE);
        shapes = by_size.into_values().flat_map(best).collect();
    }
    if shapes.iter().any(|shape| shape.size.is_multiple_of(sizes.unit)) {
        shapes.retain(|shape| !sizes.exact || shape.size.is_multiple_of(sizes.unit));
    }
    let padded = |shape: &Shape| shape.size.next_multiple_of(sizes.unit.min(u32::MAX - shape.size).max(1));
    let worth = |shape: &Shape| {
        shape.merit * f64::from(shape.size) / f64::from(padded(shape))
            * if shape.size == padded(shape) { 1.02 } else { 1.0 }
    };
    let class = |shape: &Shape| (f64::from(padded(shape)).log2() * f64::from(sizes.per_octave) - 1e-9).ceil() as u32;
    let classes = shapes.into_iter().into_group_map_by(class).into_iter().sorted_by_key(|(class, _)| *class);
    classes.filter_map(|(_, alike)| alike.into_iter().max_by(|a, b| worth(a).total_cmp(&worth(b)))).collect()
}

/// Orders indices by how near they are to being contiguous in some tensor.
fn urgency(nest: &Nest, product: &Product, index: IndexId) -> u64 {
    let accesses = product.operands.iter().map(|operand| nest.source(operand)).chain([nest.result()]);
    accesses.filter_map(|access| nest.setting.step(access, index)).min().unwrap_or(u64::MAX)
}

/// The extents of a tile that are worth trying along an index of `extent`: multiples of `step` up to `most`.
pub fn extents(extent: u64, most: u32, unit: u32, step: u32) -> Vec<u32> {
    let covering =
        [1, 2, 4, 8, 16, unit].map(|multiple| extent.next_multiple_of(u64::from(num_integer::lcm(multiple, step))));
    let is_round = |tile: u32| {
        tile.is_power_of_two() || (tile <= 32 && tile.is_multiple_of(4)) || (tile <= 256 && tile.is_multiple_of(8))
    };
    let is_useful = |&tile: &u32| {
        let wide = u64::from(tile);
        covering.contains(&wide) || (wide < extent && (is_round(tile) || (tile <= 256 && extent.is_multiple_of(wide))))
    };
    let tiles: Vec<u32> = (step..=most.min(1 << 16)).step_by(step as usize).filter(is_useful).collect();
    if tiles.is_empty() { vec![step] } else { tiles }
}

/// The share of the tiles' area that is used, times the share of memory's speed that their runs get.
fn merit(nest: &Nest, product: &Product, traffic: &Traffic, dim: Dim, tile: &[u32]) -> f64 {
    let covered = |index: IndexId| nest.setting.tiles(&nest.indices, index, tile[index]) * f64::from(tile[index]);
    let used = |index: IndexId| nest.extent(index) as f64 / covered(index);
    // The other groups are taken to cover their short indices whole.
    let extent = |index: IndexId| if product.groups[index] == dim { tile[index] } else { 32 };
    let (bytes, slowed) = traffic
        .runs(extent)
        .fold((1.0, 1.0), |(all, slowed), (bytes, run)| (all + bytes, slowed + bytes / run_quality(run)));
    // Whole vectors and fragments are cheaper to address.
    let odd = product
        .group(dim)
        .filter(|&index| tile[index] > 1)
        .map(|index| 0.004 * f64::from(3 - tile[index].trailing_zeros().min(3)));
    product.group(dim).map(used).product::<f64>() * bytes / slowed * (1.0 - odd.sum::<f64>())
}

/// `shapes`, followed by each with its extents rounded up to powers of two, where that is new and allowed.
pub fn with_powers_of_two(mut shapes: Vec<Shape>, sizes: SizeRule, fixed: &[Fixed]) -> Vec<Shape> {
    let rounded = |shape: &Shape| {
        let tile = shape.tile.iter().map(|extent| extent.next_power_of_two()).collect_vec();
        let is_allowed = |index: usize| match fixed[index] {
            _ if tile[index] == shape.tile[index] => true,
            Fixed::Exactly(_) => false,
            Fixed::MultipleOf(least) => tile[index].is_multiple_of(least),
        };
        let size = tile.iter().fold(1, |size: u32, &extent| size.saturating_mul(extent));
        (size <= sizes.most && (0..tile.len()).all(is_allowed)).then_some(Shape { tile, size, ..*shape })
    };
    shapes.extend(shapes.iter().filter_map(rounded).collect_vec());
    shapes.into_iter().unique_by(|shape| shape.tile.clone()).collect()
}
