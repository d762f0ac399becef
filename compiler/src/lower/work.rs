//! From a work-group's number to its tiles and to the steps of their reductions.

use super::address::Addressing;
use crate::expression::IndexId;
use crate::kernel::Int;
use crate::layout::Dim::K;
use crate::plan::gpu::Plan;
use crate::plan::gpu::walk::{Split, stream_share};

/// One tile, and a work-group's share of its reduction.
pub struct Work<'b> {
    /// Where the tile starts along each index; 0 along the reduced ones.
    pub origin: Vec<Int<'b>>,
    /// The number of steps in the share.
    pub steps: Int<'b>,
    /// Step `s` of the share is step `first + stride * ((s + rotation) % steps)` of the reduction.
    first: Int<'b>,
    stride: u32,
    rotation: Int<'b>,
}

/// Writes the arithmetic of a plan's walk.
#[derive(Clone, Copy)]
pub struct Walker<'b> {
    /// The kernel and its call.
    pub addressing: Addressing<'b>,
    /// The plan.
    pub plan: &'b Plan,
}

impl<'b> Walker<'b> {
    /// The work-group's number.
    fn block(self) -> Int<'b> {
        let grid = self.addressing.b.kernel().grid.clone();
        self.addressing.b.block_id(self.plan.nest.setting.facts.range(&grid).max)
    }

    /// The work-group's number in its cluster.
    pub fn rank(self) -> Int<'b> {
        self.block() % self.plan.walk.cluster_size()
    }

    /// Appends what `write` appends, once for each tile of this work-group.
    pub fn for_each(self, write: impl FnOnce(Work<'b>)) {
        let (Plan { nest, walk, resources, .. }, b) = (self.plan, self.addressing.b);
        let (clusters, loops) = walk.clusters(nest, resources.threads);
        let (cluster, items) = (self.block() / walk.cluster_size(), self.addressing.named("tiles", &walk.items(nest)));
        let total = self.addressing.named("steps", &walk.steps(nest));
        if let Split::Stream { part } = walk.split {
            let share = self.addressing.named("share", &stream_share(nest, &walk.reach, walk.persistent));
            let (start, length) = (b.bind("start", cluster * share), total.max(1));
            let end = b.bind("end", (start + share).min(items * total));
            return b.repeat("tile", [start / length, (end + length - 1) / length, b.int(1)], |tile| {
                let base = b.bind("base", tile * total);
                let first = b.bind_within("first", (start - base).max(0), 0, total.range().max);
                let steps = b.bind_within("count", ((end - base).min(total) - first).max(0), 0, total.range().max);
                let mut origin = self.tile_origin(tile);
                let most = self.addressing.host(&nest.indices[part].extent).range().max;
                origin[part] = b.bind_within(nest.name(part), cluster - base / share, 0, most - 1);
                b.when(steps.ge(1), || write(self.work(origin, tile, first, 1, steps)));
            });
        }
        let one = |item: Int<'b>| write(self.share(self.spread_over_chiplets(item, items), items, total));
        if loops {
            b.repeat("tile", [cluster, items, self.addressing.named("clusters", &clusters).max(1)], one)
        } else {
            one(cluster)
        }
    }

    /// Dies take work-groups in turn, so each is given a range of neighbouring tiles, which share its cache.
    fn spread_over_chiplets(self, item: Int<'b>, items: Int<'b>) -> Int<'b> {
        let chiplets = self.plan.nest.setting.target.speeds.chiplets;
        if chiplets == 1 {
            return item;
        }
        let each = items / chiplets;
        let spread = item.lt(each * chiplets).select(item % chiplets * each + item / chiplets, item);
        self.addressing.b.bind_within("item", spread, 0, items.range().max - 1)
    }

    fn share(self, item: Int<'b>, items: Int<'b>, total: Int<'b>) -> Work<'b> {
        let b = self.addressing.b;
        let Split::Even { part: index, how } = self.plan.walk.split else {
            return self.work(self.tile_origin(item), item, b.int(0), 1, total);
        };
        let tiles = (items / how.ways).max(1);
        let (tile, part) = if how.adjacent { (item / how.ways, item % how.ways) } else { (item % tiles, item / tiles) };
        let mut origin = self.tile_origin(tile);
        let part = b.bind_within(self.plan.nest.name(index), part, 0, i64::from(how.ways) - 1);
        origin[index] = part;
        let longest = self.addressing.setting.facts.range(&self.plan.steps()).max;
        let (first, stride, steps) = if how.interleaved {
            (part, how.ways, (total - part + (how.ways - 1)) / how.ways)
        } else {
            let first = b.bind("first", part * total / how.ways);
            (first, 1, (part + 1) * total / how.ways - first)
        };
        self.work(origin, tile, first, stride, b.bind_within("count", steps, 0, longest))
    }

    fn work(self, origin: Vec<Int<'b>>, tile: Int<'b>, first: Int<'b>, stride: u32, steps: Int<'b>) -> Work<'b> {
        let rotation = self.addressing.b.bind("rotation", tile % self.plan.walk.stagger);
        Work { origin, steps, first, stride, rotation }
    }

    fn count(self, index: IndexId) -> Int<'b> {
        let Plan { nest, walk, .. } = self.plan;
        // A launch with work has no count of 0, but the ranges do not know that.
        self.addressing.named(&format!("{}_tiles", nest.name(index)), &nest.tiles([index], &walk.reach)).max(1)
    }

    /// The digits of `number`, least significant first.
    fn digits(self, mut number: Int<'b>, radices: &[Int<'b>]) -> Vec<Int<'b>> {
        let last = radices.iter().rposition(|radix| radix.value() != Some(1));
        let digit = |(place, &radix): (usize, &Int<'b>)| {
            let digit = if Some(place) == last { number } else { number % radix };
            number = if Some(place) == last { self.addressing.b.int(0) } else { number / radix };
            digit
        };
        radices.iter().enumerate().map(digit).collect()
    }

    fn tile_origin(self, tile: Int<'b>) -> Vec<Int<'b>> {
        let (Plan { nest, walk, tiling, .. }, b) = (self.plan, self.addressing.b);
        let counts: Vec<_> = walk.order.iter().map(|&index| self.count(index)).collect();
        let digits = match counts[..] {
            [rows, columns, ..] if walk.band > 0 => {
                let outer = self.digits(tile, &[&[b.bind("plane", rows * columns)], &counts[2..]].concat());
                let width = b.bind("band", columns * walk.band);
                let (top, within) = (b.bind("top", outer[0] / width * walk.band), b.bind("within", outer[0] % width));
                let height = match rows.range().is_multiple_of(walk.band) {
                    true => b.int(walk.band),
                    false => b.bind_within("height", (rows - top).min(walk.band), 1, walk.band.into()),
                };
                [&[top + within % height, within / height], &outer[1..]].concat()
            }
            _ => self.digits(tile, &counts),
        };
        let mut origin = vec![b.int(0); nest.indices.len()];
        for ((&index, digit), count) in walk.order.iter().zip(digits).zip(counts) {
            let is_clustered = walk.cluster.is_some_and(|(clustered, _)| clustered == index);
            let (size, rank) = if is_clustered { (walk.cluster_size(), self.rank()) } else { (1, b.int(0)) };
            let last = (count.range().max * i64::from(size) - 1).saturating_mul(tiling.tile[index].into());
            origin[index] = b.bind_within(nest.name(index), (digit * size + rank) * tiling.tile[index], 0, last);
        }
        origin
    }

    /// Where the tile of `work` starts along each index at the step `step` of its share.
    pub fn origin_at(self, work: &Work<'b>, step: Int<'b>) -> Vec<Int<'b>> {
        let Plan { nest, tiling, .. } = self.plan;
        let turn = if work.rotation.value() == Some(0) { step } else { (step + work.rotation) % work.steps.max(1) };
        // Steps follow the larger operand's memory, so that the next takes what this one leaves of a cache line.
        let order = nest.setting.memory_order(nest.lead(nest.larger_side()), nest.product.group(K));
        let counts: Vec<_> = order.iter().map(|&index| self.count(index)).collect();
        let mut origin = work.origin.clone();
        for ((index, digit), count) in
            order.into_iter().zip(self.digits(work.first + turn * work.stride, &counts)).zip(counts)
        {
            // The clamp changes nothing but the range, which lets masks go where the tile divides the extent.
            origin[index] = digit.min(count.range().max - 1) * tiling.tile[index];
        }
        origin
    }
}
