//! Finds the range of each ragged index for one tile. Whatever the bounds are, the range lies inside the index.

use super::address::Addressing;
use super::variable::Variable;
use crate::expression::ragged::{Groups, RaggedRange};
use crate::expression::{Index, IndexId, Subscript};
use crate::kernel::Int;
use itertools::Itertools;

/// A work-group's tile.
#[derive(Clone, Copy)]
pub struct TileAt<'a, 'b> {
    pub indices: &'a [Index],
    pub origin: &'a [Int<'b>],
    pub extents: &'a [u32],
}

/// Whether `bound` has its extremes where `index` does.
fn is_monotonic(bound: &Subscript, index: IndexId) -> bool {
    let is_steady = |part: &Subscript| {
        matches!(part, Subscript::Index(_) | Subscript::Add(..) | Subscript::Scale(..) | Subscript::Div(..))
    };
    bound.parts().into_iter().filter(|part| part.uses(index)).all(is_steady)
        && bound.indices().into_iter().filter(|&own| own == index).count() == 1
}

impl<'b> Addressing<'b> {
    /// Defines the extents of `range`.
    pub fn find_range(&self, range: &RaggedRange, tile: TileAt<'_, 'b>) {
        let (b, whole, granule) = (self.b, self.host(&range.whole), range.granule);
        let lower = range.lower.iter().map(|bound| self.widest(bound, whole, tile, Int::min));
        let upper = range.upper.iter().map(|bound| self.widest(bound, whole, tile, Int::max));
        let start = b.bind("start", lower.fold(b.int(0), Int::max)) / granule * granule;
        let end = upper
            .reduce(Int::min)
            .map_or(whole, |end| ((b.bind("end", end) + (granule - 1)) / granule * granule).min(whole));
        let count = (end - start).max(0);
        let Some(unmasked) = &range.unmasked else {
            self.define(&range.start, start);
            return self.define(&range.count, count);
        };
        self.define(unmasked, count);
        self.define(&range.start, count.lt(1).select(0, start));
        self.define(&range.count, count.max(whole.min(granule)));
    }

    /// The value of `bound` within `0..=whole` that `pick` prefers among all places of `tile`.
    fn widest(
        &self,
        bound: &Subscript,
        whole: Int<'b>,
        tile: TileAt<'_, 'b>,
        pick: fn(Int<'b>, Int<'b>) -> Int<'b>,
    ) -> Int<'b> {
        let b = self.b;
        let spread = bound.indices().into_iter().filter(|&index| tile.extents[index] > 1).unique().collect_vec();
        let value = |offsets: &[Int<'b>]| {
            let mut at = tile.origin.to_vec();
            for (&index, &offset) in spread.iter().zip(offsets) {
                at[index] = (at[index] + offset).min(self.host(&tile.indices[index].extent) - 1).max(0);
            }
            self.subscript(bound, &at).min(whole).max(0)
        };
        if let [index] = spread[..]
            && !is_monotonic(bound, index)
        {
            let widest = Variable::new(b, "widest", value(&[b.int(0)]), whole.range().max);
            // LLVM recurses through every search that it has unrolled, until its stack ends.
            let searches = bound.parts().into_iter().any(|part| matches!(part, Subscript::Segment(..)));
            b.repeat_unrolled("row", b.int(tile.extents[index]), if searches { 1 } else { 8 }, |row| {
                widest.set(pick(widest.get(), value(&[row])))
            });
            return widest.get();
        }
        let corners = spread.iter().map(|&index| [0, tile.extents[index] - 1].map(|offset| b.int(offset)));
        corners.multi_cartesian_product().map(|corner| value(&corner)).reduce(pick).unwrap_or_else(|| value(&[]))
    }

    /// Defines the extents of `groups` that hold for every tile, each of which covers so many `rows`.
    pub fn count_tiles(&self, groups: &Groups, indices: &[Index], rows: u32) {
        let most = self.facts.range(&groups.total).max;
        self.define(&indices[groups.index].extent, self.host(&groups.count));
        self.define(&groups.padded, self.entry(&groups.tiles, self.host(&groups.count) - 1, most) * rows);
    }

    /// The group that has the tile numbered `tile` among those of all groups, and that tile's number in it.
    pub fn find_group(&self, groups: &Groups, tile: Int<'b>) -> [Int<'b>; 2] {
        let (b, most) = (self.b, self.facts.range(&groups.total).max);
        let group =
            b.bind_uniform("group", self.segment(&groups.tiles, tile), 0, self.facts.range(&groups.count).max - 1);
        [group, b.bind_uniform("own_tile", tile - self.entry(&groups.tiles, group - 1, most), 0, (most - 1).max(0))]
    }
}
