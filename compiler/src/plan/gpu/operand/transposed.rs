//! The layouts of a narrow operand that is not contiguous along K, where there is no load of 8 x 8 matrices.
//!
//! A fragment is a run along K. Either the copy transposes the tile, or the loads that read it do. Both layouts are dense,
//! and spread each access over the banks by a swizzle and by the order of their rows.

use super::OperandRequest;
use crate::expression::IndexId;
use crate::layout::Dim::{Index, K, Reg, Thread};
use crate::layout::OPERAND_DIMS;
use crate::plan::gpu::copies::swizzle_span;
use crate::target::{TRANSPOSED_BYTES, TRANSPOSED_COLUMNS, VECTOR_BYTES};
use crate::tile::{BankAccess, Extents, SharedLayout, ThreadCopy, Transposition};
use einsmith_runtime::Element;
use itertools::{Itertools, iproduct};
use std::cmp::Reverse;

/// The vectors that make a cache line.
const VECTORS_IN_A_LINE: u32 = 8;

/// Rows along the first of `extents`, in swizzled panels if their length allows that.
fn dense(element: Element, extents: &Extents) -> SharedLayout {
    let (inner, outer) = (extents[0], &extents[1..]);
    match swizzle_span(inner.1, element) {
        Some(span) => SharedLayout::panels(element, &[inner], outer, span),
        None => SharedLayout { pitch: 0, ..SharedLayout::rows(element, inner, outer, inner.1 * element.bytes()) },
    }
}

/// The layout that `copy` fills by transposing, and that copy.
///
/// The rows of one instruction are neighbours. Neighbouring elements of a vector belong to different instructions.
pub fn by_copy(request: OperandRequest, copy: &ThreadCopy) -> (SharedLayout, ThreadCopy) {
    let OperandRequest { nest, tiling, operand, position, .. } = request;
    let (element, own, target) = (operand.value.element(), OPERAND_DIMS[position], nest.setting.target);
    let (row, index) = (tiling.orders[own][0], tiling.orders[K][0]);
    let extents = copy.extents.iter().copied().sorted_by_key(|&(it, _)| (it != index, it != row)).collect();
    let layout = dense(element, &extents);
    let layout = layout.with_digits_swapped(row, [1, tiling.interleave[own], tiling.shape(own)]);

    let depths = [VECTOR_BYTES, 8, 4].map(|bytes| bytes / element.bytes());
    let depths = depths.into_iter().filter(|&depth| tiling.tile[index].is_multiple_of(depth));
    let neighbours = (0..=VECTORS_IN_A_LINE.ilog2()).map(|power| VECTORS_IN_A_LINE >> power);
    let transposing = |(depth, neighbours)| ThreadCopy {
        extents: with_second(copy, index),
        transposition: Some(Transposition { index, depth, neighbours }),
        vector: copy.vector,
    };
    let cost = |copy: &ThreadCopy| {
        let spread = copy.layout(nest.source(operand).tensor.element.bytes(), tiling.consumers());
        let first = |thread| (0..tiling.tile.len()).map(|it| spread.apply(&[(Thread, thread)], Index(it))).collect();
        let coordinates = (0..target.wave.min(spread.size(Thread))).map(first).collect();
        let stores = BankAccess { coordinates, bytes: copy.depth() * element.bytes() };
        (
            spread.size(Reg),
            Reverse(spread.size(Thread)),
            Reverse(copy.depth()),
            layout.conflicts(&stores, target.limits.banks),
        )
    };
    let best = iproduct!(depths, neighbours).map(transposing).min_by_key(cost).expect("the feed's rows fill words");
    (layout, best)
}

/// What a sub-group touches in its first transposing load.
pub fn first_load(OperandRequest { nest, tiling, operand, position, .. }: OperandRequest) -> BankAccess {
    let (layout, depth) = (tiling.operand_layout(position), TRANSPOSED_BYTES / operand.value.element().bytes());
    let piece = |thread: u32| {
        let (lane, pieces) = (thread % TRANSPOSED_COLUMNS, TRANSPOSED_COLUMNS / depth);
        layout
            .coordinates(&[(Thread, thread - lane + lane % pieces * depth), (Reg, lane / pieces)], 0..tiling.tile.len())
    };
    BankAccess { coordinates: (0..nest.setting.target.wave).map(piece).collect(), bytes: TRANSPOSED_BYTES }
}

/// The layout, in the order of `copy`, that suits transposing loads like `access` best.
///
/// The rows that two groups of 16 threads read together can be made neighbours.
pub fn by_loads(request: OperandRequest, copy: &ThreadCopy, access: &BankAccess) -> SharedLayout {
    let OperandRequest { nest, tiling, operand, .. } = request;
    let (element, index, banks) = (operand.value.element(), tiling.orders[K][0], nest.setting.target.limits.banks);
    let (depth, run) = (TRANSPOSED_BYTES / element.bytes(), tiling.run(K) * tiling.interleave[K]);
    let layouts = iproduct!(dense(element, &with_second(copy, index)).with_each_line(banks), [1, 2]);
    let layouts = layouts.map(|(layout, groups)| layout.with_digits_swapped(index, [depth, run / depth, groups]));
    layouts.min_by_key(|layout| layout.conflicts(access, banks)).expect("there is a line")
}

/// The extents of `copy`, with `index` straight after the contiguous one.
fn with_second(copy: &ThreadCopy, index: IndexId) -> Extents {
    let mut extents = copy.extents.clone();
    extents[1..].sort_by_key(|&(it, _)| it != index);
    extents
}
