//! The tensors that a kernel reads and writes, as far as that does not depend on the tile.

use super::{LINE, SECTOR};
use crate::contraction::Contraction;
use crate::expression::{Access, IndexId, Value};
use crate::plan::grain::grain;
use crate::plan::nest::Nest;
use crate::plan::product::Product;
use crate::setting::Setting;
use itertools::Itertools;
use num_integer::gcd;

/// The traffic of a nest's tensors.
pub struct Traffic<'a> {
    pub(super) nest: &'a Nest,
    /// For each loop, the source of each distinct operand.
    pub(super) operands: Vec<Vec<Footprint<'a>>>,
    pub(super) results: Vec<Footprint<'a>>,
}

/// One tensor.
pub struct Footprint<'a> {
    nest: &'a Nest,
    pub access: &'a Access,
    /// The indices in its memory order.
    pub order: Vec<IndexId>,
    pub bytes: f64,
    /// The indices that its tile spans.
    spanned: Vec<IndexId>,
    /// For each index, the positions of a tile that have one element.
    grains: Vec<u64>,
}

/// The pieces of global memory that some accesses touch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Touched {
    pub sectors: f64,
    pub lines: f64,
}

impl Touched {
    /// Adds a `share` of `other`.
    pub fn add(&mut self, other: Touched, share: f64) {
        self.sectors += other.sectors * share;
        self.lines += other.lines * share;
    }
}

impl<'a> Traffic<'a> {
    /// The traffic of `nest`.
    pub fn of(nest: &'a Nest) -> Traffic<'a> {
        let footprint = |access: &'a Access, spanned, is_decoded: bool| {
            let read = is_decoded.then(|| Value::Read(access.clone()));
            let grain = |index| read.as_ref().map_or(1, |read| grain(&nest.setting.facts, read, index));
            let grains = (0..nest.indices.len()).map(grain).collect();
            let (order, bytes) =
                (nest.setting.memory_order(access, 0..nest.indices.len()), nest.setting.reached(access, &nest.indices));
            Footprint { nest, access, order, bytes, spanned, grains }
        };
        let operands = nest.loops.iter().map(|each| {
            let operands = each.operands().into_iter();
            operands
                .map(|(position, operand)| {
                    footprint(nest.source(operand), each.product().spanned(position).collect(), operand.is_decoded)
                })
                .collect()
        });
        let results = nest.stores.iter().map(|store| footprint(&store.to, nest.free().collect(), false)).collect();
        Traffic { nest, operands: operands.collect(), results }
    }

    /// The operands, and then the results.
    pub(super) fn tensors(&self) -> impl Iterator<Item = &Footprint<'a>> {
        self.operands.iter().flatten().chain(&self.results)
    }

    /// Each tensor's bytes, and the bytes of it that are contiguous in a tile.
    pub fn runs(&self, tile: impl Fn(IndexId) -> u32) -> impl Iterator<Item = (f64, f64)> {
        self.tensors().map(move |tensor| (tensor.bytes, tensor.run(&tile)))
    }

    /// The tiles that cover `indices`.
    pub fn count(&self, tile: &[u32], indices: impl Iterator<Item = IndexId>) -> f64 {
        indices.map(|index| self.nest.setting.tiles(&self.nest.indices, index, tile[index])).product()
    }
}

impl Footprint<'_> {
    /// The elements that so many `positions` along `index` have.
    fn elements(&self, index: IndexId, positions: u64) -> u64 {
        if self.grains[index] == 0 { 1 } else { positions.div_ceil(self.grains[index]) }
    }

    /// The bytes from one position along `index` to the next, or 0 if it lacks that.
    pub(super) fn stride(&self, index: IndexId) -> f64 {
        self.nest.setting.step(self.access, index).unwrap_or(0) as f64 * f64::from(self.access.tensor.element.bytes())
    }

    /// Its bytes that are contiguous in a tile.
    pub fn run(&self, tile: impl Fn(IndexId) -> u32) -> f64 {
        let mut run = 1;
        for &index in &self.order {
            if self.nest.setting.step(self.access, index) != Some(run) {
                break;
            }
            run *= self.elements(index, self.nest.extent(index).min(tile(index).into()));
        }
        (run * u64::from(self.access.tensor.element.bytes())) as f64
    }

    /// The bytes of one tile of it.
    pub fn tile_bytes(&self, tile: &[u32]) -> f64 {
        self.spanned.iter().map(|&index| self.elements(index, tile[index].into()) as f64).product::<f64>()
            * f64::from(self.access.tensor.element.bytes())
    }

    /// The share of its tiles' positions that lie inside the problem.
    pub fn used(&self, tile: &[u32]) -> f64 {
        let used = |&index: &IndexId| {
            self.nest.extent(index) as f64 / self.nest.extent(index).next_multiple_of(tile[index].into()) as f64
        };
        self.spanned.iter().map(used).product()
    }

    /// What `bytes` of it touch in runs of `run`, which start wherever its strides and `tile` put them.
    pub(super) fn touched(&self, tile: &[u32], bytes: f64, run: f64) -> Touched {
        let (nest, element, whole) =
            (self.nest, u64::from(self.access.tensor.element.bytes()), self.run(|index| tile[index]) as u64);
        let strides = self.order.iter().filter_map(|&index| {
            let step = nest.setting.step(self.access, index)?.saturating_mul(element);
            if step >= whole {
                Some(step)
            } else {
                (nest.extent(index) > tile[index].into()).then(|| step * self.elements(index, tile[index].into()))
            }
        });
        let alignment = strides.fold(LINE as u64, gcd) as f64;
        let pieces = |size: f64| {
            let grain = alignment.min(size);
            bytes / run * (((run / grain).ceil() - 1.0) * grain / size + 1.0)
        };
        Touched { sectors: pieces(SECTOR), lines: pieces(LINE) }
    }
}

/// The positions of `tile` in one group of `product`.
pub(super) fn size(product: &Product, tile: &[u32], dim: crate::layout::Dim) -> f64 {
    product.group(dim).map(|index| f64::from(tile[index])).product()
}

/// The bytes of all the tensors of `contraction`.
pub(super) fn moved_bytes(setting: &Setting, contraction: &Contraction) -> f64 {
    let reads = match &contraction.shortcut {
        Some(shortcut) => shortcut.reads().into_iter().unique_by(|read| read.tensor.storage).collect_vec(),
        None => contraction.reads().collect(),
    };
    reads.into_iter().chain(contraction.writes()).map(|access| setting.reached(access, &contraction.indices)).sum()
}
