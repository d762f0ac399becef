//! What every copy between a tensor and shared memory can do, whatever its tile is for.

use crate::expression::Access;
use crate::plan::nest::Nest;
use crate::tile::{Extents, SWIZZLE_SPANS, ThreadCopy};
use einsmith_runtime::Element;
use num_integer::gcd;

/// The narrowest asynchronous copy, in bytes.
pub const NARROWEST_ASYNC: u32 = 4;

/// How threads copy the tile of `source` that spans `indices`, at most `vector` elements at a time.
pub fn thread_copy(
    nest: &Nest,
    source: &Access,
    indices: impl Iterator<Item = usize>,
    tile: &[u32],
    vector: u32,
) -> ThreadCopy {
    let order = nest.setting.memory_order(source, indices).into_iter();
    let extents: Extents = order.map(|index| (index, tile[index])).filter(|(_, extent)| *extent > 1).collect();
    let widest = extents.first().map_or(1, |&(index, extent)| gcd(nest.setting.aligned_run(source, index), extent));
    ThreadCopy { extents, vector: widest.min(1 << vector.ilog2()) }
}

/// The widest swizzle whose rows divide so many `elements`.
pub fn swizzle_span(elements: u32, element: Element) -> Option<u32> {
    SWIZZLE_SPANS.into_iter().find(|span| (elements * element.bytes()).is_multiple_of(*span))
}
