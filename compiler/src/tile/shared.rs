//! The layouts of tiles in shared memory.

use crate::expression::IndexId;
use crate::layout::Dim::{Index, Offset};
use crate::layout::Layout;
use crate::target::Limits;
use crate::target::VECTOR_BYTES;
use einsmith_runtime::Element;
use itertools::Itertools;
use num_integer::gcd;

/// An index and the extent of a box along it.
pub type Extents = Vec<(IndexId, u32)>;

/// The spans of the swizzles that TMA and `wgmma` know, widest first.
pub const SWIZZLE_SPANS: [u32; 3] = [128, 64, 32];
/// The bytes whose parts those swizzles permute alike.
const LINE: u32 = 128;
/// A swizzle repeats after this many rows.
pub const SWIZZLE_ROWS: u32 = 8;
/// A TMA box starts at a multiple of this. The swizzle follows the address, so a box may start partway down its pattern.
pub const BOX_ALIGNMENT: u32 = 128;

/// A box of elements in shared memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedLayout {
    /// The type stored.
    pub element: Element,
    /// From coordinates to an offset in elements, before the swizzle.
    pub layout: Layout,
    /// If not 0, rows of this many bytes have their 16-byte parts permuted by the number of their line.
    pub swizzle: u32,
    /// The bytes of such a line: 128, as TMA and `wgmma` have it, or those of all banks.
    pub line: u32,
    /// If not 0, it consists of rows that are this many bytes apart, as TMA writes them.
    pub pitch: u32,
    /// The size, a multiple of the alignment.
    pub bytes: u32,
}

/// What the threads of a sub-group touch in one instruction.
pub struct BankAccess {
    /// For each thread, the coordinate along each index.
    pub coordinates: Vec<Vec<u32>>,
    /// The bytes that each moves.
    pub bytes: u32,
}

impl BankAccess {
    /// The part of a read that the banks serve first, where that is not simply the first threads.
    pub fn read_first(self, limits: &Limits) -> BankAccess {
        if self.bytes < VECTOR_BYTES {
            return self;
        }
        let threads =
            (0..u32::BITS).zip(self.coordinates).filter(|(thread, _)| limits.first_readers >> thread & 1 == 1);
        BankAccess { coordinates: threads.map(|(_, at)| at).collect(), ..self }
    }
}

impl SharedLayout {
    /// The bytes of its elements, without padding.
    pub fn filled_bytes(&self) -> u32 {
        self.layout.digits().filter_map(|(digit, _)| digit.to.map(|_| digit.size)).product::<u32>()
            * self.element.bytes()
    }

    /// How many consecutive coordinates along `index` have one element, as two 4-bit weights have one byte.
    pub fn grain(&self, index: IndexId) -> u32 {
        let digits = self.layout.digits().map(|(digit, _)| digit);
        digits.filter(|digit| digit.from == Index(index) && digit.to.is_none()).map(|digit| digit.size).product()
    }

    /// This layout with each element standing for the `grains` of coordinates.
    pub fn with_grains(self, grains: &[(IndexId, u32)]) -> SharedLayout {
        let runs = grains.iter().fold(Layout::default(), |runs, &(index, grain)| runs.replicated(Index(index), grain));
        SharedLayout { layout: runs.below(&self.layout), ..self }
    }

    /// This layout with each line that suits so many `banks`.
    pub fn with_each_line(self, banks: u32) -> impl Iterator<Item = SharedLayout> + Clone {
        [LINE, 4 * banks].into_iter().dedup().map(move |line| SharedLayout { line, ..self.clone() })
    }

    /// How many vectors each of `threads` copies, if whole sub-groups of `wave` can fill it from start to end.
    pub fn rounds(&self, threads: u32, wave: u32) -> Option<u32> {
        let (bytes, round) = (self.filled_bytes(), threads * VECTOR_BYTES);
        let is_dense = self.layout.counts_through(Offset) && self.layout.digits().all(|(digit, _)| digit.to.is_some());
        (is_dense && threads.is_multiple_of(wave) && bytes.is_multiple_of(round)).then_some(bytes / round)
    }

    /// This layout with its rows along `index` in another order. Of the digits `[low, middle, high]` of a coordinate, the
    /// last two change places, as far as they divide its extent.
    pub fn with_digits_swapped(self, index: IndexId, [low, middle, high]: [u32; 3]) -> SharedLayout {
        let layout = self.layout.digits().fold(Layout::default(), |layout, (digit, _)| {
            let (size, stride) = (digit.size, digit.stride);
            if digit.from != Index(index) {
                return layout.with(digit.from, [(size, Offset, stride)]);
            }
            let low = gcd(low, size);
            let middle = gcd(middle, size / low);
            let high = gcd(high, size / (low * middle));
            let block = low * middle * high;
            let digits = [(low, 1), (middle, low * high), (high, low), (size / block, block)];
            layout.with(digit.from, digits.map(|(size, rows)| (size, Offset, rows * stride)))
        });
        SharedLayout { layout, ..self }
    }

    /// The alignment that it needs.
    pub fn align(&self) -> u32 {
        match (self.swizzle, self.pitch) {
            (1.., _) => 1024,
            (0, 1..) => BOX_ALIGNMENT,
            (0, 0) => VECTOR_BYTES,
        }
    }

    /// `extents`, contiguous first, with the least padding that keeps `run` bytes aligned and spreads each of `accesses`
    /// over the banks.
    pub fn padded(
        element: Element,
        extents: &[(IndexId, u32)],
        run: u32,
        accesses: &[&BankAccess],
        banks: u32,
    ) -> SharedLayout {
        let size = u64::from(element.bytes());
        let unit = u64::from(accesses.iter().fold(run, |unit, access| unit.max(access.bytes))).max(size);
        let threads = |access: &&BankAccess| access.coordinates.len().min((banks * 4 / access.bytes.max(4)) as usize);
        let addresses = accesses.iter().map(|access| vec![0; threads(access)]).collect_vec();
        let (mut layout, mut addresses, mut end) = (Layout::default(), addresses, size);
        for (level, &(index, extent)) in extents.iter().filter(|(_, extent)| *extent > 1).enumerate() {
            let placed = |stride: u64| {
                let each = |(access, addresses): (&&BankAccess, &Vec<u64>)| {
                    let coordinates = access.coordinates.iter().map(|at| u64::from(at[index].min(extent - 1)));
                    addresses.iter().zip(coordinates).map(|(address, at)| address + at * stride).collect_vec()
                };
                accesses.iter().zip(&addresses).map(each).collect_vec()
            };
            let least = if level == 0 { size } else { end.next_multiple_of(unit) };
            // Padding that would double the tile costs more than the conflicts that it saves.
            let paddings =
                (0..u64::from(banks * 4).min(least)).step_by(unit as usize).take(if level == 0 { 1 } else { 16 });
            let mut best = (u32::MAX, least);
            for stride in paddings.map(|padding| least + padding) {
                let cycles = placed(stride).into_iter().zip(accesses);
                let cycles = cycles.map(|(placed, access)| conflicts(&placed, access.bytes.into(), banks));
                best = best.min((cycles.sum(), stride));
                if best.0 as usize <= accesses.len() {
                    break;
                }
            }
            let (_, stride) = best;
            addresses = placed(stride);
            layout = layout.with(Index(index), [(extent, Offset, (stride / size).min(1 << 24) as u32)]);
            end = (stride * u64::from(extent)).min(1 << 26);
        }
        SharedLayout {
            element,
            layout,
            swizzle: 0,
            line: LINE,
            pitch: 0,
            bytes: (end as u32).next_multiple_of(VECTOR_BYTES),
        }
    }

    /// Swizzled panels, each `span` bytes of the first of `inner` by all of `outer`, one after another along `inner`.
    pub fn panels(element: Element, inner: &[(IndexId, u32)], outer: &[(IndexId, u32)], span: u32) -> SharedLayout {
        let width = span / element.bytes();
        let (first, extent) = inner[0];
        let stacked = [outer, &[(first, extent / width)], &inner[1..]].concat();
        let rows = SharedLayout::rows(element, (first, width), &stacked, span);
        SharedLayout { swizzle: span, bytes: rows.bytes.next_multiple_of(1024), ..rows }
    }

    /// Rows along `inner` that are `pitch` bytes apart, and not swizzled.
    pub fn rows(element: Element, inner: (IndexId, u32), outer: &[(IndexId, u32)], pitch: u32) -> SharedLayout {
        let mut layout = Layout::default().with(Index(inner.0), [(inner.1, Offset, 1)]);
        let mut stride = pitch / element.bytes();
        for &(index, extent) in outer {
            layout = layout.with(Index(index), [(extent, Offset, stride)]);
            stride = stride.saturating_mul(extent).min(1 << 22);
        }
        let bytes = (stride * element.bytes()).next_multiple_of(BOX_ALIGNMENT);
        SharedLayout { element, layout, swizzle: 0, line: LINE, pitch, bytes }
    }

    /// The cycles that the banks take to serve the first threads of `access`.
    pub fn conflicts(&self, access: &BankAccess, banks: u32) -> u32 {
        let threads = access.coordinates.iter().take((banks * 4 / access.bytes.max(4)) as usize);
        let address = |at: &Vec<u32>| {
            let inputs: Vec<_> = at.iter().enumerate().map(|(index, &coordinate)| (Index(index), coordinate)).collect();
            let plain = self.layout.apply(&inputs, Offset) * self.element.bytes();
            u64::from(plain ^ (plain / self.line % (self.swizzle / VECTOR_BYTES).max(1) * VECTOR_BYTES))
        };
        conflicts(&threads.map(address).collect::<Vec<_>>(), access.bytes.into(), banks)
    }
}

/// The most distinct pieces of `unit` bytes, among those at `addresses`, that share their banks.
fn conflicts(addresses: &[u64], unit: u64, banks: u32) -> u32 {
    let unit = unit.max(4);
    let mut pieces: Vec<u64> = addresses.iter().map(|address| address / unit).collect();
    pieces.sort_unstable();
    pieces.dedup();
    let (mut load, groups) = ([0; 64], u64::from(banks) * 4 / unit);
    pieces.iter().for_each(|piece| load[(piece % groups) as usize] += 1);
    load.into_iter().max().unwrap_or(1)
}
