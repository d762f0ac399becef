//! Describes a tile to TMA, or says why TMA cannot take it.

use crate::expression::{Access, IndexId, Subscript};
use crate::plan::nest::Nest;
use crate::target::VECTOR_BYTES;
use crate::tile::{Extents, SharedLayout, TensorCopy};
use einsmith_runtime::manifest::TensorMapSpec;
use itertools::Itertools;

const MOST_DIMENSIONS: usize = 5;
/// A box starts at a multiple of this in shared memory. The swizzle follows the address, so it may start partway down.
const BOX_ALIGNMENT: u32 = 128;
const LONGEST_SIDE: u32 = 256;
/// The rows of zeros that one more box must spare. Every tile pays for the box, and only those at the edge gain.
const BOX_ROWS: f64 = 4.0;
const LARGEST_STRIDE: i64 = (1 << 40) - 1;

/// Whether TMA keeps to a limit of `vector` elements in an access, or why not.
pub fn obeys(vector: u32, element: einsmith_runtime::Element) -> Result<(), String> {
    if vector >= VECTOR_BYTES / element.bytes() {
        return Ok(());
    }
    Err(format!("`vector` allows {vector} at once, and TMA moves {} bytes", VECTOR_BYTES))
}

/// The copy between `access` and `tile`, which is [`SharedLayout::panels`] of `inner` and `outer`, by `peers` together.
/// `covered` is the extent of the tile that all such copies cover.
pub fn boxes(
    nest: &Nest,
    access: &Access,
    tile: &SharedLayout,
    [inner, outer]: [&[(IndexId, u32)]; 2],
    covered: &[u32],
    peers: u32,
) -> Result<TensorCopy, String> {
    let (tensor, facts) = (&access.tensor, &nest.setting.facts);
    let (first, width) = (inner[0].0, tile.swizzle / tile.element.bytes());
    if nest.setting.contiguous_axis(access, first).is_none() {
        return Err(format!("`{}` is not known to be contiguous along `{}`", tensor.name, nest.name(first)));
    }
    if facts.alignment(tensor) < VECTOR_BYTES {
        return Err(format!("the address of `{}` is not known to be a multiple of 16", tensor.name));
    }
    let mut sides: Extents =
        [(first, width)].into_iter().chain(outer.iter().copied()).filter(|(_, side)| *side > 1).collect();
    let mut steps = vec![(first, width, inner[0].1)];
    steps.extend(inner[1..].iter().map(|&(index, side)| (index, 1, side)));
    let rows: u32 = sides[1..].iter().map(|(_, side)| side).product();
    let last = sides.last_mut().expect("a box has its contiguous side");
    let fewest = last.1.div_ceil(LONGEST_SIDE * peers);
    let divides = |pieces: &u32| {
        last.1.is_multiple_of(pieces * peers) && (rows * tile.swizzle).is_multiple_of(pieces * peers * BOX_ALIGNMENT)
    };
    if !divides(&fewest) {
        return Err(format!(
            "the {rows} rows of `{}` do not make {} equal boxes of a multiple of {BOX_ALIGNMENT} bytes",
            tensor.name,
            fewest * peers
        ));
    }
    // Smaller boxes fit the edge more closely, which spares a load the filling of the rows beyond it.
    let is_loaded_across = nest.stores.iter().all(|store| store.to != *access) && !nest.is_reduced(last.0);
    let tiles: f64 = nest.free().map(|index| nest.extent(index).div_ceil(covered[index].into()) as f64).product();
    let cost = |pieces: u32| {
        let filled = f64::from(past_extent(nest, last.0, last.1 / pieces / peers) * rows / last.1);
        BOX_ROWS * f64::from(pieces) + filled / (tiles / f64::from(nest.setting.units)).ceil()
    };
    let finer = (fewest..=last.1).filter(|pieces| is_loaded_across && divides(pieces));
    let pieces = finer.min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(fewest);
    steps.push((last.0, last.1 / pieces, last.1));
    last.1 /= pieces * peers;
    let slice = (peers > 1).then_some(*last);

    let mut axes: Vec<usize> =
        sides.iter().map(|&(index, side)| walked_axis(nest, access, index, side)).try_collect()?;
    if !axes.iter().all_unique() {
        return Err(format!("two indices of the tile move along one axis of `{}`", tensor.name));
    }
    for &(index, _) in inner.iter().chain(outer).filter(|(_, side)| *side > 1) {
        let is_clipped = access.subscripts.contains(&Subscript::Index(index));
        if nest.is_reduced(index) && !is_clipped {
            return Err(format!("`{}` would not be zero past the end of `{}`", tensor.name, nest.name(index)));
        }
    }
    let is_needed = |axis: &usize| {
        facts.value(&tensor.shape[*axis]) != Some(1) || !matches!(access.subscripts[*axis], Subscript::Index(_))
    };
    let clips = |axis: &usize| matches!(access.subscripts[*axis], Subscript::Index(index) if covered[index] > 1);
    axes = axes
        .into_iter()
        .chain((0..tensor.shape.len()).rev().filter(|axis| is_needed(axis) || clips(axis)))
        .unique()
        .collect();
    if axes.len() > MOST_DIMENSIONS {
        return Err(format!("`{}` needs {} dimensions, and the limit is {MOST_DIMENSIONS}", tensor.name, axes.len()));
    }

    let stride = |&axis: &usize| match facts.value(&tensor.shape[axis]) {
        Some(1) => i64::from(VECTOR_BYTES).into(),
        _ => tensor.strides[axis].clone() * i64::from(tensor.element.bytes()),
    };
    let spec = TensorMapSpec {
        storage: tensor.storage,
        element: tensor.element,
        extents: axes.iter().map(|&axis| tensor.shape[axis].clone()).collect(),
        strides: axes[1..].iter().map(stride).collect(),
        sides: (0..axes.len()).map(|dimension| sides.get(dimension).map_or(1, |(_, side)| *side)).collect(),
        swizzle: tile.swizzle,
    };
    check_ranges(nest, &tensor.name, &spec)?;
    let starts = steps.iter().map(|&(index, step, end)| (0..end).step_by(step as usize).map(move |at| (index, at)));
    let subscripts = axes.iter().map(|&axis| access.subscripts[axis].clone()).collect();
    Ok(TensorCopy { spec, subscripts, extents: sides, boxes: starts.multi_cartesian_product().collect(), slice })
}

/// How far the last box of `side` along `index` reaches past the extent.
pub fn past_extent(nest: &Nest, index: IndexId, side: u32) -> u32 {
    (nest.extent(index).next_multiple_of(side.into()) - nest.extent(index)) as u32
}

/// The one axis along which a step of `index` is a step of one element.
fn walked_axis(nest: &Nest, access: &Access, index: IndexId, side: u32) -> Result<usize, String> {
    fn is_unit(subscript: &Subscript, index: IndexId) -> bool {
        match subscript {
            Subscript::Add(a, b) => is_unit(a, index) || is_unit(b, index),
            other => *other == Subscript::Index(index),
        }
    }
    let (tensor, name) = (&access.tensor.name, nest.name(index));
    let uses = access.subscripts.iter().flat_map(Subscript::indices).filter(|&used| used == index).count();
    match access.subscripts.iter().position(|subscript| is_unit(subscript, index)) {
        _ if side > LONGEST_SIDE => Err(format!("a box has at most {LONGEST_SIDE} along `{name}`, not {side}")),
        Some(axis) if uses == 1 => Ok(axis),
        _ => Err(format!("`{name}` does not walk one axis of `{tensor}` in steps of one")),
    }
}

fn check_ranges(nest: &Nest, tensor: &str, spec: &TensorMapSpec) -> Result<(), String> {
    let facts = &nest.setting.facts;
    // Half the range of a coordinate is left for boxes that start outside the tensor.
    if spec.extents.iter().map(|extent| facts.range(extent)).any(|range| range.min < 1 || range.max > 1 << 30) {
        return Err(format!("the extents of `{tensor}` are not known to be from 1 to 2^30"));
    }
    let mut strides = spec.strides.iter().map(|stride| facts.range(stride));
    if strides.any(|range| range.min < 1 || range.max > LARGEST_STRIDE || !range.is_multiple_of(VECTOR_BYTES)) {
        return Err(format!("the strides of `{tensor}` are not known to be positive multiples of 16 bytes"));
    }
    Ok(())
}
