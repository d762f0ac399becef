//! Describes a tile to TMA, or says why TMA cannot take it.

use super::ragged_map::{MOST_DIMENSIONS, RaggedMap};
use crate::expression::{Access, IndexId, Subscript};
use crate::plan::nest::Nest;
use crate::target::VECTOR_BYTES;
use crate::tile::{BOX_ALIGNMENT, Extents, SharedLayout, TensorCopy};
use einsmith_runtime::Element;
use einsmith_runtime::manifest::TensorMapSpec;
use itertools::Itertools;
use num_integer::gcd;

/// The most elements along a side of a box.
pub const LONGEST_SIDE: u32 = 256;
/// The rows of zeros that one more box must spare. Every tile pays for the box, and only those at the edge gain.
const BOX_ROWS: f64 = 4.0;
const LARGEST_STRIDE: i64 = (1 << 40) - 1;

/// Whether TMA keeps to a limit of `vector` elements in an access, or why not.
pub fn obeys(vector: u32, element: Element) -> Result<(), String> {
    if vector >= VECTOR_BYTES / element.bytes() {
        return Ok(());
    }
    Err(format!("`vector` allows {vector} at once, and TMA moves {} bytes", VECTOR_BYTES))
}

/// The copy between `access` and `tile`, which has panels or rows of `inner` and `outer`, by `peers` together.
/// `covered` is the extent of the tile that all such copies cover.
pub fn boxes(
    nest: &Nest,
    access: &Access,
    tile: &SharedLayout,
    [inner, outer]: [&[(IndexId, u32)]; 2],
    covered: &[u32],
    peers: u32,
    is_stored: bool,
) -> Result<TensorCopy, String> {
    let (tensor, facts) = (&access.tensor, &nest.setting.facts);
    let (first, width) = (inner[0].0, inner[0].1.min(tile.pitch / tile.element.bytes()));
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
    let page = page(nest, access, last.0);
    let fewest = last.1.div_ceil(page.map_or(LONGEST_SIDE, |page| gcd(page, last.1).min(LONGEST_SIDE)) * peers);
    let is_one_box = |pieces: u32| pieces * peers == 1 && tile.swizzle == 0;
    let divides = |pieces: &u32| {
        last.1.is_multiple_of(pieces * peers)
            && page.is_none_or(|page| page.is_multiple_of(last.1 / pieces / peers))
            && (is_one_box(*pieces) || (rows * tile.pitch).is_multiple_of(pieces * peers * BOX_ALIGNMENT))
    };
    if !divides(&fewest) {
        return Err(format!(
            "the {rows} rows of `{}` do not make {} equal boxes of a multiple of {BOX_ALIGNMENT} bytes",
            tensor.name,
            fewest * peers
        ));
    }
    // Smaller boxes fit the edge more closely, which spares a load the filling of the rows beyond it.
    let is_loaded_across = !is_stored && !nest.is_reduced(last.0);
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
    let mut ragged = None;
    for (index, _) in
        inner.iter().chain(outer).copied().filter(|&(index, side)| side > 1 || (is_stored && covered[index] > 1))
    {
        if !(nest.is_reduced(index) || is_stored) || access.subscripts.contains(&Subscript::Index(index)) {
            continue;
        }
        let can_end =
            nest.setting.ragged.range(index).is_some() || (page.is_some() && sides[sides.len() - 1].0 == index);
        match sides.iter().position(|side| side.0 == index) {
            Some(dimension @ 1..) if can_end && ragged.is_none() => ragged = Some(dimension),
            _ => return Err(format!("a box of `{}` would not stop at the end of `{}`", tensor.name, nest.name(index))),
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
    // A ragged end takes two more dimensions, one of which can also stand for the axes that a box does not span.
    let spare = if ragged.is_some() { axes.len() - sides.len() } else { 0 };
    let dimensions = axes.len() + 2 * usize::from(ragged.is_some()) - spare;
    if dimensions > MOST_DIMENSIONS {
        return Err(format!("`{}` needs {dimensions} dimensions, and the limit is {MOST_DIMENSIONS}", tensor.name));
    }

    let stride = |&axis: &usize| match facts.value(&tensor.shape[axis]) {
        Some(1) => i64::from(VECTOR_BYTES).into(),
        _ => tensor.strides[axis].clone() * i64::from(tensor.element.bytes()),
    };
    let mut spec = TensorMapSpec {
        storage: tensor.storage,
        element: tensor.element,
        extents: axes.iter().map(|&axis| tensor.shape[axis].clone()).collect(),
        strides: axes[1..].iter().map(stride).collect(),
        sides: (0..axes.len()).map(|dimension| sides.get(dimension).map_or(1, |(_, side)| *side)).collect(),
        swizzle: tile.swizzle,
    };
    spec.sides[0] = tile.pitch / tile.element.bytes();
    check_ranges(nest, &tensor.name, &spec)?;
    let starts = steps.iter().map(|&(index, step, end)| (0..end).step_by(step as usize).map(move |at| (index, at)));
    let mut subscripts = axes.iter().map(|&axis| access.subscripts[axis].clone()).collect();
    if let Some(dimension) = ragged {
        RaggedMap { nest, spec: &mut spec, subscripts: &mut subscripts }.end_anywhere(&sides, dimension).ok_or_else(
            || {
                format!(
                    "a box of `{}` cannot be made to stop at the end of `{}`",
                    tensor.name,
                    nest.name(sides[dimension].0)
                )
            },
        )?;
    }
    // TMA has no element of 16 bytes, so it takes the two parts.
    if spec.element == Element::C128 {
        (spec.element, spec.sides[0]) = (Element::F64, 2 * spec.sides[0]);
        (spec.extents[0], subscripts[0]) = (spec.extents[0].clone() * 2, subscripts[0].clone().times(2));
        check_ranges(nest, &tensor.name, &spec)?;
    }
    let (boxes, stops_at) = (starts.multi_cartesian_product().collect(), ragged.map(|dimension| sides[dimension].0));
    Ok(TensorCopy { spec, subscripts, extents: sides, boxes, slice, stops_at })
}

/// The length of a page, if `access` has `index` once as a remainder by that, and otherwise only looks its quotient up.
fn page(nest: &Nest, access: &Access, index: IndexId) -> Option<u32> {
    let starts_whole = nest.setting.ragged.range(index).is_none_or(|range| range.lower.is_empty());
    let walking = access.subscripts.iter().filter(|subscript| subscript.walks(index)).exactly_one().ok()?;
    let Subscript::Mod(place, length) = walking else { return None };
    let is_own = match &**place {
        Subscript::Add(start, own) => matches!(**start, Subscript::Start(..)) && **own == Subscript::Index(index),
        own => *own == Subscript::Index(index),
    };
    let quotient = Subscript::Div(place.clone(), length.clone());
    let others = access.map_subscripts(|it| {
        it.rewrite(&|part| (*part == quotient || part == walking).then(|| Subscript::constant(0)))
    });
    let is_paged = starts_whole && is_own && !others.uses(index) && access.subscripts.iter().any(Subscript::looks_up);
    nest.setting.facts.value(length).filter(|_| is_paged)?.try_into().ok().filter(|&length| length > 0)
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
        None if page(nest, access, index).is_some_and(|page| page.is_multiple_of(side)) => {
            Ok(access.subscripts.iter().position(|subscript| subscript.walks(index)).unwrap_or(0))
        }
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
