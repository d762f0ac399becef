//! The tiles and splits that a rough estimate finds promising.

use super::Search;
use super::boxes::{Fixed, Shape, SizeRule, shapes, with_powers_of_two};
use super::variety::varied;
use crate::layout::Dim::{Batch, K, M, N};
use crate::plan::nest::Nest;
use crate::plan::product::{Operand, Product};
use crate::plan::{decode, prepare};
use crate::schedule::{Named, Schedule, SplitK};
use crate::search::cost::{self, Traffic};
use crate::target::MmaAtom;
use itertools::{Itertools, iproduct};

/// Of this many tiles of one kind, the first so many are put in a varied order.
const MOST_VARIED: usize = 2000;
const VARIED_TILES: usize = 40;
/// An interleaved loop needs a tile that all threads copy evenly, which the rough estimate cannot see. So this many tiles
/// whose sides are powers of two come early.
const REGULAR_TILES: usize = 6;
/// The results of four sub-groups that each have enough sums for such a loop.
const FEWEST_REGULAR_RESULTS: u32 = 128 * 128;
/// The most tiles of one kind that are tried in search of legal ones.
const MOST_ATTEMPTS: usize = 300;

/// The kinds of kernel, which want differently shaped tiles.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A matrix instruction of this atom's family.
    Matrix(&'static MmaAtom),
    /// Scalar products of operands in shared memory.
    Blocked,
    /// Scalar arithmetic on operands that stream from global memory.
    Streaming,
}

/// A schedule with a tile, and a rough estimate.
pub struct Sketch {
    pub schedule: Schedule,
    pub seconds: f64,
    pub steps: f64,
    /// Whether its tile is likely to suit an interleaved loop.
    pub is_regular: bool,
}

impl Search<'_> {
    /// The tiles and splits of `base`, the most promising first.
    pub(super) fn sketches(self, kind: Kind, base: &Schedule) -> Vec<Sketch> {
        let Ok((nest, helpers)) = prepare(self.setting, self.contraction, base, self.first_temporary) else {
            return Vec::new();
        };
        let (traffic, before) = (Traffic::of(&nest), cost::helper_seconds(self.setting, &helpers));
        let atom = if let Kind::Matrix(atom) = kind { Some(atom) } else { None };
        let sizes = kind.sizes(&nest);
        let fixed = self.fixed(&nest);
        let may_interleave = atom.is_some() && self.setting.target.features.keeps_order;
        let [rows, columns, depths, batches] = [0, 1, 2, 3].map(|place| {
            let shapes = shapes(&nest, nest.product(), &traffic, [M, N, K, Batch][place], sizes[place], &fixed);
            if may_interleave { with_powers_of_two(shapes, sizes[place], &fixed) } else { shapes }
        });
        let smallest = [&rows, &columns, &depths, &batches].map(|shapes| shapes[0].size);
        let other_loops = nest.loops[1..]
            .iter()
            .map(|each| shapes(&nest, each.product(), &traffic, K, sizes[2], &fixed))
            .collect_vec();
        let mut ranked = Vec::new();
        for (rows, columns, depth, batch) in iproduct!(&rows, &columns, &depths, &batches) {
            let parts: [&Shape; 4] = [rows, columns, depth, batch];
            let padded =
                [0, 1].map(|side| f64::from(parts[side].size.div_ceil(sizes[side].unit)) * f64::from(sizes[side].unit));
            if parts.map(|part| part.size) != smallest
                && !kind.suits(&nest, padded, depth.size.into(), batch.size.into())
            {
                continue;
            }
            // The other loops share the ring's slots, so their steps are as deep as fits in one.
            let others = other_loops
                .iter()
                .map(|depths| depths.iter().rfind(|other| other.size <= depth.size).unwrap_or(&depths[0]));
            let extent = |index| parts.into_iter().chain(others.clone()).map(|part| part.tile[index]).product();
            let tile = (0..nest.indices.len()).map(extent).collect_vec();
            let steps = traffic.count(&tile, nest.product().group(K));
            let seconds = cost::rough_seconds(&traffic, &tile, padded, atom);
            for ways in self.splits(&nest, traffic.count(&tile, nest.free()), steps) {
                ranked.push((before + seconds(ways), tile.clone(), ways, steps, parts.map(|part| part.size)));
            }
        }
        let is_regular = |[rows, columns, depth, _]: [u32; 4]| {
            atom.is_some_and(|atom| depth > atom.shape[2] && depth * atom.a.element.bytes() >= 64)
                && may_interleave
                && rows * columns >= FEWEST_REGULAR_RESULTS
                && [rows, columns, depth].into_iter().all(u32::is_power_of_two)
        };
        let sketch = |(seconds, tile, ways, steps, sizes): (f64, Vec<u32>, u32, f64, _)| {
            let tile =
                tile.into_iter().enumerate().map(|(index, extent)| (nest.name(index).to_owned(), extent)).collect();
            // Shares that take steps in turn read neighbouring memory at the same time.
            let split_k =
                base.split_k.or((ways > 1).then_some(SplitK { ways, interleaved: true, ..SplitK::default() }));
            Sketch {
                schedule: Schedule { tile, split_k, ..base.clone() },
                seconds,
                steps: (steps / f64::from(ways)).ceil(),
                is_regular: is_regular(sizes),
            }
        };
        let regular = ranked.iter().filter(|it| is_regular(it.4)).cloned();
        let regular = regular.k_smallest_by(REGULAR_TILES, |a, b| a.0.total_cmp(&b.0)).collect_vec();
        let promising = ranked.into_iter().k_smallest_by(MOST_VARIED, |a, b| a.0.total_cmp(&b.0)).collect();
        let mut ordered = varied(promising, VARIED_TILES, |&(seconds, _, ways, _, sizes)| {
            (seconds, sizes.into_iter().chain([ways]).map(|size| f64::from(size).log2()).collect())
        });
        ordered.splice(ordered.len().min(1)..ordered.len().min(1), regular);
        ordered.into_iter().take(MOST_ATTEMPTS).map(sketch).collect()
    }

    fn fixed(self, nest: &Nest) -> Vec<Fixed> {
        let given = |list: &Named<u32>, index| {
            list.iter().find(|(name, _)| name == nest.name(index)).map(|(_, number)| (*number).clamp(1, 1 << 20))
        };
        let fixed = |index| {
            given(&self.given.tile, index)
                .or((nest.pairs() == Some(index)).then_some(1))
                .map_or(Fixed::MultipleOf(given(&self.given.threads, index).unwrap_or(1)), Fixed::Exactly)
        };
        (0..nest.indices.len()).map(fixed).collect()
    }

    /// The numbers of ways to split that fill the device a whole number of times.
    fn splits(self, nest: &Nest, tiles: f64, steps: f64) -> Vec<u32> {
        if let Some(split) = self.given.split_k {
            return vec![split.ways.max(1)];
        }
        let units = f64::from(self.setting.units);
        let is_open = self.may_add_launches
            && self.given.stream_k != Some(true)
            && nest.product().reduce.is_some()
            && nest.assembled.is_none();
        let filling = [1.0, 2.0, 3.0, 4.0, 8.0].map(|times| (times * units / tiles).floor());
        let useful =
            filling.into_iter().filter(|&ways| is_open && ways >= 2.0 && steps >= 2.0 * ways && tiles < 2.0 * units);
        std::iter::once(1).chain(useful.map(|ways| ways as u32)).dedup().collect()
    }
}

impl Kind {
    /// The sizes of the rows, the columns, the reduction and the batch.
    fn sizes(self, nest: &Nest) -> [SizeRule; 4] {
        let bytes = nest.product().operands.iter().map(|side| side.value.element().bytes()).max().unwrap_or(1);
        let loose = |most, unit, per_octave| SizeRule { most, unit, exact: false, per_octave, grain: 1 };
        let exact = |most, unit, per_octave, grain| SizeRule { most, unit, exact: true, per_octave, grain };
        match self {
            Kind::Matrix(atom) if atom.has_shared_operand() => {
                let [m, _, k] = atom.shape;
                // A decoded operand needs a deep step for long rows.
                let depth = if atom.a.is_shared() { 8 * k } else { 512 };
                [exact(256, m, 4, 1), exact(256, 8, 12, 1), exact(depth, k, 1, k), loose(1, 1, 1)]
            }
            Kind::Matrix(atom) => {
                let ([m, n, k], depth) = (atom.shape, 512 / bytes.max(atom.a.element.bytes()));
                [loose(512, m, 3), loose(256, n, 3), exact(depth, k, 2, 1), loose(16, 1, 1)]
            }
            Kind::Blocked => [loose(512, 1, 2), loose(256, 1, 2), loose(32, 1, 1), loose(256, 1, 1)],
            Kind::Streaming => [loose(4096, 1, 1), loose(4096, 1, 1), loose(8192, 1, 1), loose(2048, 1, 1)],
        }
    }

    /// Whether a tile of this size is likely to fit, and to be worth a work-group.
    fn suits(self, nest: &Nest, [rows, columns]: [f64; 2], depth: f64, batch: f64) -> bool {
        let limits = nest.setting.target.limits;
        let operands = nest.loops[0].operands().into_iter();
        let bytes = |operand: &Operand| match operand.is_decoded {
            true => decode::stored_bytes(nest, operand),
            false => operand.value.element().bytes().into(),
        };
        let across = operands.map(|(position, operand)| [rows, columns][position] * bytes(operand));
        let (loaded, results) = (across.sum::<f64>() * depth * batch, rows * columns * batch);
        let held = |product: &Product| {
            let accumulator = product.accumulator();
            let widened =
                if let Kind::Matrix(atom) = self { atom.acc.element.bytes() / accumulator.real().bytes() } else { 1 };
            (accumulator.bytes() * widened).max(4)
        };
        let totals: u32 =
            nest.products().filter(|product| product.runs.is_some()).map(|product| product.total().bytes()).sum();
        let sums = results * f64::from(nest.accumulators().map(held).sum::<u32>());
        let is_overfull = results * f64::from(totals) + sums > 200e3;
        let interleaves = matches!(self, Kind::Matrix(_)) && nest.setting.target.features.keeps_order;
        let stages = if depth >= nest.volume(K) || interleaves { 1.0 } else { 2.0 };
        match self {
            _ if is_overfull => false,
            Kind::Matrix(atom) if atom.has_shared_operand() => {
                sums <= 160e3 && loaded * 3.0 <= limits.shared_per_block.into()
            }
            Kind::Matrix(_) if nest.products().any(Product::is_scaled) && sums > 66e3 => false,
            Kind::Matrix(_) if interleaves && nest.setting.target.features.wave_copy => {
                sums <= 263e3 && 2.0 * loaded <= limits.shared_per_block.into()
            }
            Kind::Matrix(_) => sums <= 132e3 && loaded * stages <= limits.shared_per_block.into(),
            Kind::Blocked => sums <= 66e3 && loaded * stages <= limits.shared_per_block.into(),
            Kind::Streaming => {
                sums <= 33e3 && loaded <= 33e3 && rows * columns * depth * batch <= 66e3 && rows.min(columns) <= 16.0
            }
        }
    }
}
