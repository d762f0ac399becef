//! From a work-group's number to its tiles, and to the steps of their loops.

use super::{At, Lowering};
use crate::expression::{Condition, Index, IndexId, tile_count};
use crate::kernel::Int;
use crate::lower::ragged::TileAt;
use crate::tile::{Cluster, Loop, Split, TileStmt};

/// A work-group's share of each loop of a tile.
#[derive(Clone, Copy)]
pub struct Share<'b> {
    /// Its first step and its number of steps, where they are streamed.
    streamed: Option<[Int<'b>; 2]>,
    /// How many steps late it starts, wrapping round.
    rotation: Int<'b>,
}

/// The steps that a work-group takes of one loop.
#[derive(Clone)]
pub struct Steps<'a, 'b> {
    lowering: &'a Lowering<'b>,
    over: &'a [IndexId],
    /// Where steps between the first and the last may be left out too, the condition for taking one.
    sparse: Option<&'a Condition>,
    /// Where the loop stands.
    pub at: &'a At<'b>,
    /// How many they are.
    pub count: Int<'b>,
    /// Step `s` is step `first + stride * ((skipped + s + rotation) % whole)` of the loop.
    skipped: Int<'b>,
    whole: Int<'b>,
    first: Int<'b>,
    stride: u32,
    rotation: Int<'b>,
}

impl<'b> Lowering<'b> {
    /// The work-group's number.
    fn block(&self) -> Int<'b> {
        let grid = self.b.kernel().grid.clone();
        self.b.block_id(self.form.facts.range(&grid).max)
    }

    /// The work-group's number in its cluster.
    pub(super) fn rank(&self) -> Int<'b> {
        self.block() % self.form.order.cluster_size()
    }

    fn name(&self, index: IndexId) -> &'b str {
        &self.form.indices[index].name
    }

    /// The indices as the order walks them.
    fn walked(&self) -> Vec<Index> {
        let (groups, indices) = (self.form.ragged.groups.as_ref(), &self.form.indices);
        groups.map_or_else(|| indices.clone(), |groups| groups.laid_end_to_end(indices, groups.padded.clone()))
    }

    /// Finds the range of each ragged index that `is_due`, for the tile at `origin`.
    pub(super) fn find_ranges(&self, origin: &[Int<'b>], is_due: impl Fn(IndexId) -> bool) {
        let tile = TileAt { indices: &self.form.indices, origin, extents: &self.form.tile };
        let ranges = self.form.ragged.ranges.iter().filter(|range| is_due(range.index));
        ranges.for_each(|range| self.evaluator.addressing.find_range(range, tile));
    }

    /// Appends what `write` appends, once for each tile of this work-group.
    pub(super) fn for_each_tile(&self, write: impl FnOnce(At<'b>)) {
        let (b, form, addressing, grid) = (self.b, self.form, self.evaluator.addressing, self.form.grid());
        let cluster = self.block() / form.order.cluster_size();
        form.ragged.groups.iter().for_each(|it| addressing.count_tiles(it, &form.indices, form.order.covered(it.rows)));
        let items = addressing.named("tiles", &form.order.items(&self.walked()));
        let start = |origin, tile: Int<'b>, streamed| {
            let share = Some(Share { streamed, rotation: b.bind("rotation", tile % form.order.stagger) });
            let slots = vec![b.int(0); form.rings.len()];
            At {
                origin,
                laps: slots.clone(),
                slots,
                slice: b.int(0),
                share,
                repeats: grid.repeats || form.order.folded,
            }
        };
        if let Split::Stream { part, steps, share } = &form.order.split {
            let (total, share) = (addressing.named("steps", steps), addressing.named("share", share));
            let (begin, length) = (b.bind("start", cluster * share), total.max(1));
            let end = b.bind("end", (begin + share).min(items * total));
            return b.repeat("tile", [begin / length, (end + length - 1) / length, b.int(1)], |tile| {
                let base = b.bind("base", tile * total);
                let first = b.bind_within("first", (begin - base).max(0), 0, total.range().max);
                let count = b.bind_within("count", ((end - base).min(total) - first).max(0), 0, total.range().max);
                let mut origin = self.tile_origin(tile);
                let most = addressing.host(&form.indices[*part].extent).range().max;
                origin[*part] = b.bind_within(self.name(*part), cluster - base / share, 0, most - 1);
                b.when(count.ge(1), || write(start(origin, tile, Some([first, count]))));
            });
        }
        let one = |item: Int<'b>| {
            let item = self.spread_over_chiplets(item, items);
            let Split::Even { part, ways, adjacent, .. } = form.order.split else {
                return self.unfold(start(self.tile_origin(item), item, None), write);
            };
            let tiles = (items / ways).max(1);
            let (tile, number) = if adjacent { (item / ways, item % ways) } else { (item % tiles, item / tiles) };
            let mut origin = self.tile_origin(tile);
            origin[part] = b.bind_within(self.name(part), number, 0, i64::from(ways) - 1);
            self.unfold(start(origin, tile, None), write);
        };
        if grid.repeats {
            b.repeat("tile", [cluster, items, addressing.named("clusters", &grid.clusters).max(1)], one)
        } else {
            one(cluster)
        }
    }

    /// Appends what `write` appends for the tile `at` a place, and in a folded order first for its mirror image.
    fn unfold(&self, mut at: At<'b>, write: impl FnOnce(At<'b>)) {
        let Some(&index) = self.form.order.indices.first().filter(|_| self.form.order.folded) else { return write(at) };
        let (b, near, last) = (self.b, at.origin[index], (self.tiles_along(index) - 1) * self.form.tile[index]);
        let far = last - near;
        b.repeat("end", [b.int(0), near.lt(far) + 1, b.int(1)], |end| {
            at.origin[index] = b.bind_within(self.name(index), end.lt(1).select(far, near), 0, last.range().max);
            write(at);
        });
    }

    /// Dies take work-groups in turn, so each is given a range of neighbouring tiles, which share its cache.
    fn spread_over_chiplets(&self, item: Int<'b>, items: Int<'b>) -> Int<'b> {
        let chiplets = self.form.target.speeds.chiplets;
        if chiplets == 1 {
            return item;
        }
        let each = items / chiplets;
        let spread = item.lt(each * chiplets).select(item % chiplets * each + item / chiplets, item);
        self.b.bind_within("item", spread, 0, items.range().max - 1)
    }

    /// The steps of a loop that stands `at` a place.
    pub(super) fn steps<'a>(&'a self, Loop { over, within, .. }: &'a Loop, at: &'a At<'b>) -> Steps<'a, 'b> {
        let (b, form) = (self.b, self.form);
        let steps = tile_count(&form.indices, over.iter().copied(), &form.tile);
        let ([start, total], is_exact) = match over[..] {
            [index] if !within.is_always() => (self.steps_within(within, index, at), within.is_convex()),
            _ => ([b.int(0), self.evaluator.addressing.named("steps", &steps)], within.is_always()),
        };
        let (first, stride, count) = match (at.share, &form.order.split) {
            (Some(Share { streamed: Some([first, count]), .. }), _) => (first, 1, count),
            (Some(_), &Split::Even { part, ways, interleaved, .. }) => {
                let (part, longest) = (at.origin[part], form.facts.range(&steps.div_ceil(ways.into())).max);
                let (first, stride, count) = if interleaved {
                    (part, ways, (total - part + (ways - 1)) / ways)
                } else {
                    let first = b.bind("first", part * total / ways);
                    (first, 1, (part + 1) * total / ways - first)
                };
                (first, stride, b.bind_within("count", count, 0, longest))
            }
            _ => (b.int(0), 1, total),
        };
        let rotation = at.share.map_or(b.int(0), |share| share.rotation);
        let (first, sparse) = (start + first, (!is_exact).then_some(within));
        Steps { lowering: self, over, sparse, at, count, skipped: b.int(0), whole: count, first, stride, rotation }
    }

    fn tiles_along(&self, index: IndexId) -> Int<'b> {
        self.tiles_among(&self.form.indices, index)
    }

    fn tiles_among(&self, indices: &[Index], index: IndexId) -> Int<'b> {
        let count = tile_count(indices, [index], &self.form.order.cluster_tile);
        // A launch with work has no count of 0, but the ranges do not know that.
        self.evaluator.addressing.named(&format!("{}_tiles", self.name(index)), &count).max(1)
    }

    /// The digits of `number`, least significant first.
    fn digits(&self, mut number: Int<'b>, radices: &[Int<'b>]) -> Vec<Int<'b>> {
        let last = radices.iter().rposition(|radix| radix.value() != Some(1));
        let digit = |(place, &radix): (usize, &Int<'b>)| {
            let digit = if Some(place) == last { number } else { number % radix };
            number = if Some(place) == last { self.b.int(0) } else { number / radix };
            digit
        };
        radices.iter().enumerate().map(digit).collect()
    }

    fn tile_origin(&self, tile: Int<'b>) -> Vec<Int<'b>> {
        let (b, order, extents) = (self.b, &self.form.order, &self.form.tile);
        let (walked, groups) = (self.walked(), self.form.ragged.groups.as_ref());
        let mut counts: Vec<_> = order.indices.iter().map(|&index| self.tiles_among(&walked, index)).collect();
        counts.first_mut().filter(|_| order.folded).into_iter().for_each(|count| *count = (*count + 1) / 2);
        let digits = match counts[..] {
            [rows, columns, ..] if order.band > 0 => {
                let outer = self.digits(tile, &[&[b.bind("plane", rows * columns)], &counts[2..]].concat());
                let width = b.bind("band", columns * order.band);
                let (top, within) = (b.bind("top", outer[0] / width * order.band), b.bind("within", outer[0] % width));
                let height = match rows.range().is_multiple_of(order.band) {
                    true => b.int(order.band),
                    false => b.bind_within("height", (rows - top).min(order.band), 1, order.band.into()),
                };
                [&[top + within % height, within / height], &outer[1..]].concat()
            }
            _ => self.digits(tile, &counts),
        };
        let mut origin = vec![b.int(0); extents.len()];
        for ((&index, mut digit), count) in order.indices.iter().zip(digits).zip(counts) {
            match groups {
                Some(groups) if groups.index == index => continue,
                Some(groups) if groups.rows == index => {
                    [origin[groups.index], digit] = self.evaluator.addressing.find_group(groups, digit);
                }
                _ => {}
            }
            let (size, rank) = match order.cluster {
                Some(Cluster { index: clustered, size }) if clustered == index => (size, self.rank()),
                _ => (1, b.int(0)),
            };
            let last = (count.range().max * i64::from(size) - 1).saturating_mul(extents[index].into());
            origin[index] = b.bind_within(self.name(index), (digit * size + rank) * extents[index], 0, last);
        }
        self.find_ranges(&origin, |index| order.indices.contains(&index));
        origin
    }
}

impl<'a, 'b> Steps<'a, 'b> {
    /// At most `most` of these steps, from the one numbered `first`.
    pub fn part(&self, first: Int<'b>, most: u32) -> Steps<'a, 'b> {
        let count = self.lowering.b.bind_within("run_steps", (self.count - first).min(most), 1, most.into());
        Steps { skipped: first, count, ..self.clone() }
    }

    /// Appends a loop over them.
    pub fn repeat(&self, write: impl FnOnce(Int<'b>)) {
        let b = self.lowering.b;
        b.repeat("step", [b.int(0), self.count, b.int(1)], write);
    }

    /// Whether a step is taken only after a look at its place.
    pub fn is_sparse(&self) -> bool {
        self.sparse.is_some()
    }

    /// Appends `body` for the step `at` a place, unless that is left out.
    pub fn take(&self, body: &[TileStmt], mut at: At<'b>) {
        let lowering = self.lowering;
        lowering.b.when(self.sparse.map_or(lowering.b.int(1), |within| lowering.may_hold(within, &at)), || {
            lowering.statements(body, &mut at);
            lowering.finish_products();
        });
    }

    /// Where the statements of `step` run.
    pub fn place(&self, step: Int<'b>) -> At<'b> {
        let (lowering, mut step) = (self.lowering, self.skipped + step);
        if self.rotation.value() != Some(0) {
            step = (step + self.rotation) % self.whole.max(1);
        }
        let counts: Vec<_> = self.over.iter().map(|&index| lowering.tiles_along(index)).collect();
        let mut at = At { share: None, repeats: true, ..self.at.clone() };
        let digits = lowering.digits(self.first + step * self.stride, &counts);
        for ((&index, digit), count) in self.over.iter().zip(digits).zip(counts) {
            // The clamp changes nothing but the range, which lets masks go where the tile divides the extent.
            at.origin[index] = digit.min(count.range().max - 1) * lowering.form.tile[index];
        }
        at
    }
}
