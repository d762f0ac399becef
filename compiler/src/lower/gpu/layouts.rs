//! Layouts as integer expressions: from a thread and a register to coordinates, and from those to shared memory.

use super::evaluate::Point;
use super::{At, Lowering};
use crate::expression::IndexId;
use crate::kernel::{Address, Buffer, Int};
use crate::layout::Dim::{self, Index, Offset, Reg, Slice, Thread, Unused};
use crate::layout::{DIMS, Layout, PerDim};
use crate::target::{TRANSPOSED_COLUMNS, VECTOR_BYTES};
use crate::tile::{Owner, RegisterLayout, SharedLayout, ThreadDigit, TileId};

/// The inputs of a layout in registers: a thread, one of its registers, and a slice.
#[derive(Clone, Copy)]
pub struct Holder<'b> {
    pub thread: Int<'b>,
    pub reg: Int<'b>,
    pub slice: Int<'b>,
}

/// One copy of a tile in shared memory.
#[derive(Clone, Copy)]
pub struct SharedTile<'a, 'b> {
    pub layout: &'a SharedLayout,
    pub buffer: Buffer,
    /// The bytes from the buffer's start to this copy.
    pub start: Int<'b>,
}

impl<'b> Holder<'b> {
    fn input(self, dim: Dim) -> Option<Int<'b>> {
        match dim {
            Thread => Some(self.thread),
            Reg => Some(self.reg),
            Slice => Some(self.slice),
            _ => None,
        }
    }
}

impl<'b> Lowering<'b> {
    /// This thread's register `reg`, in the current slice.
    pub(super) fn own(&self, reg: u32, at: &At<'b>) -> Holder<'b> {
        Holder { thread: self.thread, reg: self.b.int(reg), slice: at.slice }
    }

    /// The number of the sub-group's first thread, as a uniform value.
    pub(super) fn first_of_wave(&self) -> Int<'b> {
        self.wave * self.wave_size()
    }

    /// The output `to` of `layout`, where `input` gives each input that is not 0.
    fn apply(&self, layout: &Layout, input: impl Fn(Dim) -> Option<Int<'b>>, to: Dim) -> Int<'b> {
        let digits = layout.digits().filter(|(digit, _)| digit.to == Some(to));
        self.b.sum(
            digits.filter_map(|(digit, weight)| Some((input(digit.from)? / weight % digit.size, digit.stride.into()))),
        )
    }

    /// The position along each group of what `holder` has of `layout`.
    pub(super) fn positions(&self, layout: &RegisterLayout, holder: Holder<'b>) -> PerDim<Int<'b>> {
        PerDim(DIMS.map(|dim| self.apply(&layout.fragment, |from| holder.input(from), dim)))
    }

    /// The coordinates in the tile, along each index, of a position.
    pub(super) fn grouped(&self, layout: &RegisterLayout, positions: PerDim<Int<'b>>) -> Vec<Int<'b>> {
        let coordinate = |index| self.apply(&layout.groups, |dim| Some(positions[dim]), Index(index));
        (0..self.form.tile.len()).map(coordinate).collect()
    }

    /// The coordinates that `layout` gives straight to what `holder` has.
    pub(super) fn ungrouped(&self, layout: &Layout, holder: Holder<'b>) -> Vec<Int<'b>> {
        (0..self.form.tile.len()).map(|index| self.apply(layout, |from| holder.input(from), Index(index))).collect()
    }

    /// The coordinates in the tile of what `holder` has of `layout`.
    pub(super) fn coordinates(&self, layout: &RegisterLayout, holder: Holder<'b>) -> Vec<Int<'b>> {
        let grouped = self.grouped(layout, self.positions(layout, holder));
        grouped.into_iter().zip(self.ungrouped(&layout.fragment, holder)).map(|(a, b)| a + b).collect()
    }

    /// The number that these digits of this thread's number make, the least significant first.
    pub(super) fn number(&self, digits: &[ThreadDigit]) -> Int<'b> {
        digits
            .iter()
            .rfold(self.b.int(0), |number, digit| number * digit.size + self.thread / digit.weight % digit.size)
    }

    /// The condition that this thread is the first of those that hold its elements of `layout`.
    pub(super) fn is_first_holder(&self, layout: &RegisterLayout) -> Int<'b> {
        let copies = layout.thread_digits(|to| matches!(to, None | Some(Unused)));
        self.number(&copies).lt(1) & self.thread.lt(layout.fragment.size(Thread))
    }

    /// The condition that `local` is inside a box of `extents`.
    pub(super) fn within(&self, extents: impl IntoIterator<Item = (IndexId, u32)>, local: &[Int<'b>]) -> Int<'b> {
        self.b.all(extents.into_iter().map(|(index, extent)| local[index].lt(extent)))
    }

    /// The condition that `local` is inside the tile.
    pub(super) fn within_tile(&self, local: &[Int<'b>]) -> Int<'b> {
        self.within(self.form.tile.iter().copied().enumerate(), local)
    }

    /// The point at `local` in the tile that starts at `origin`.
    pub(super) fn point(&self, origin: &[Int<'b>], local: &[Int<'b>], live: Int<'b>) -> Point<'b> {
        let (form, at) =
            (self.form, origin.iter().zip(local).map(|(&start, &local)| start + local).collect::<Vec<_>>());
        let inside = |index: usize| {
            // A work-group starts inside the problem, so an index that its tile does not spread over stays there.
            if form.order.cluster_tile[index] == 1 {
                return local[index].lt(1);
            }
            local[index].lt(form.tile[index])
                & at[index].lt(self.evaluator.addressing.host(&form.indices[index].extent))
        };
        Point { inside: (0..at.len()).map(inside).collect(), at, live }
    }

    /// The condition that `point` is inside the tile and the problem along `indices`.
    pub(super) fn inside(&self, point: &Point<'b>, indices: &[IndexId]) -> Int<'b> {
        self.b.all(indices.iter().map(|&index| point.inside[index]))
    }

    /// The copy of `tile` that is current `at` a place.
    pub(super) fn shared_tile(&self, tile: TileId, at: &At<'b>) -> SharedTile<'b, 'b> {
        let position = self.memory.position(Owner::Tile(tile)).expect("the tile is in shared memory");
        let slot = self.tile(tile).ring().map_or(self.b.int(0), |ring| at.slot(ring));
        let layout = self.tile(tile).shared().expect("the tile is in shared memory");
        SharedTile {
            layout,
            buffer: Buffer::Shared(position),
            start: slot * self.memory.places[position].stride as i64,
        }
    }

    /// The offset in bytes of `local` in `layout`, before the swizzle.
    fn plain_offset(&self, layout: &SharedLayout, local: &[Int<'b>]) -> Int<'b> {
        // Reading past the tile's edge gives its last element again, for a result that is never stored.
        let coordinate = |from| match from {
            Index(index) => Some(local[index].min(layout.layout.size(from) - 1)),
            _ => None,
        };
        self.apply(&layout.layout, coordinate, Offset) * layout.element.bytes()
    }

    /// The address of `local` in `tile` for TMA and for descriptors, which apply the swizzle themselves.
    pub(super) fn unswizzled_address(&self, tile: SharedTile<'_, 'b>, local: &[Int<'b>]) -> Address {
        (tile.start + self.plain_offset(tile.layout, local)).into_buffer(tile.buffer)
    }

    /// The address of `local` in `tile`.
    pub(super) fn shared_address(&self, tile: SharedTile<'_, 'b>, local: &[Int<'b>]) -> Address {
        (tile.start + swizzled(tile.layout, self.plain_offset(tile.layout, local))).into_buffer(tile.buffer)
    }

    /// The coordinates of the element that lies `offset` bytes into `layout`, which has no padding.
    pub(super) fn element_at(&self, layout: &SharedLayout, offset: Int<'b>) -> Vec<Int<'b>> {
        let place = swizzled(layout, offset) / layout.element.bytes();
        let coordinate = |index| {
            let digits = layout.layout.digits().filter(|(digit, _)| digit.from == Index(index));
            self.b.sum(digits.map(|(digit, weight)| (place / digit.stride % digit.size, weight.into())))
        };
        (0..self.form.tile.len()).map(coordinate).collect()
    }

    /// Who holds the start of the piece that this thread names, when its sub-group reads columns of `depth` elements
    /// into the registers from that of `first`.
    pub(super) fn transposed_piece(&self, first: Holder<'b>, depth: u32) -> Holder<'b> {
        let (group, lane) = (self.thread / TRANSPOSED_COLUMNS, self.thread % TRANSPOSED_COLUMNS);
        let pieces = TRANSPOSED_COLUMNS / depth;
        Holder { thread: group * TRANSPOSED_COLUMNS + lane % pieces * depth, reg: first.reg + lane / pieces, ..first }
    }

    /// Who holds the start of the row that this thread names, when its sub-group moves `count` 8 x 8 matrices: the
    /// words, of `packed` elements each, from the register of `first`.
    pub(super) fn matrix_row(&self, first: Holder<'b>, packed: u32, count: u32, transposed: bool) -> Holder<'b> {
        let (row, matrix) = (self.thread % 8, self.thread / 8 % count);
        let (lane, element) = if transposed { (row / 2, row % 2) } else { (row * 4, self.b.int(0)) };
        Holder { thread: self.thread / 32 * 32 + lane, reg: first.reg + matrix * packed + element, ..first }
    }
}

/// Where the swizzle of `layout` puts the byte at `offset`. It is its own inverse.
fn swizzled<'b>(layout: &SharedLayout, offset: Int<'b>) -> Int<'b> {
    let (swizzle, parts) = (layout.swizzle, layout.swizzle / VECTOR_BYTES);
    if swizzle == 0 {
        return offset;
    }
    let part = (offset / VECTOR_BYTES % parts) ^ (offset / layout.line % parts);
    offset / swizzle * swizzle + part * VECTOR_BYTES + offset % VECTOR_BYTES
}
