//! How results pass through shared memory, so that they leave in the result's own order.

use super::copies::{swizzle_span, thread_copy};
use super::operand::{fragment_access, rows_of_matrix};
use super::tensor_map;
use super::tiling::Tiling;
use crate::contraction::Store;
use crate::expression::{Access, BinaryOp, Subscript, Value};
use crate::layout::Dim::{self, Batch, Index, K, M, N};
use crate::layout::PerDim;
use crate::plan::nest::Nest;
use crate::schedule::StorePath;
use crate::target::VECTOR_BYTES;
use crate::tile::{Extents, SharedLayout, Staging};
use einsmith_runtime::Element;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;

/// A result that is to be staged.
#[derive(Clone, Copy)]
pub struct StagingRequest<'a> {
    /// The kernel.
    pub nest: &'a Nest,
    /// Who holds its accumulators.
    pub tiling: &'a Tiling,
    /// The result.
    pub result: &'a Access,
    /// What a cluster covers along each index.
    pub cluster_tile: &'a [u32],
    /// The most elements in one access.
    pub vector: u32,
}

impl StagingRequest<'_> {
    /// The ways to stage along `path`, with the largest subtiles first, or why there is none.
    pub fn options(self, path: StorePath) -> Result<Vec<Staging>, String> {
        let tiling = self.tiling;
        if path == StorePath::Tma {
            tensor_map::obeys(self.vector, self.result.tensor.element)?;
        }
        let part = |dim: Dim| tiling.shape(dim) * tiling.repeats[dim];
        let per_atom = tiling.atom.is_some()
            && tiling.atoms[K] == 1
            && [M, N, Batch].iter().all(|&dim| box_of(tiling, dim, part(dim)).is_some());
        let whole = PerDim([M, N, K, Batch].map(|dim| if per_atom { part(dim) } else { tiling.size(dim) }));
        // A subtile is a range of every thread's registers, so it holds whole runs of the threads' columns.
        let grain = match tiling.atom {
            Some(_) if !per_atom => whole[N],
            Some(atom) if tiling.interleave[N] == 1 => atom.acc.layout.thread_span(N),
            Some(_) => tiling.shape(N) * tiling.interleave[N],
            None => tiling.atoms[N] * tiling.interleave[N],
        };
        let threads = if per_atom { tiling.atom_threads() } else { tiling.consumers() };
        let counts = (1..=16).filter(|subtiles| whole[N].is_multiple_of(subtiles * grain));
        let staged = counts.filter_map(|subtiles| {
            let subtile = PerDim([whole[M], whole[N] / subtiles, 1, whole[Batch]]);
            let [Some(rows), Some(columns), Some(batch)] = [M, N, Batch].map(|dim| box_of(tiling, dim, subtile[dim]))
            else {
                return None;
            };
            let staging = self.padded(threads, subtile, subtiles, [&rows[..], &columns, &batch].concat());
            Some(if path == StorePath::Tma { self.swizzled(staging, [rows, columns]) } else { Ok(staging) })
        });
        let (options, refusals): (Vec<_>, Vec<_>) = staged.partition_result();
        if options.is_empty() { Err(refusals.into_iter().next().unwrap_or_default()) } else { Ok(options) }
    }

    fn padded(self, threads: u32, subtile: PerDim<u32>, subtiles: u32, extents: Extents) -> Staging {
        let StagingRequest { nest, tiling, result, .. } = self;
        let (element, target, mut sizes) = (result.tensor.element, nest.setting.target, vec![1; tiling.tile.len()]);
        extents.iter().for_each(|&(index, extent)| sizes[index] = extent);
        let copy = thread_copy(nest, result, extents.iter().map(|(index, _)| *index), &sizes, self.vector);
        let inner = copy.extents.first().copied();
        let has_matrices = target.features.matrix_store
            && tiling.atom.is_some_and(|_| element.bytes() == 2 && tiling.atoms[K] == 1)
            && tiling.interleave[M] * tiling.interleave[N] == 1
            && !nest.free().any(|index| tiling.overhangs(index))
            && inner.is_some_and(|(_, extent)| extent.is_multiple_of(8));
        let leading = tiling.leading_dim(nest, result, element).filter(|&dim| has_matrices && dim != Batch);
        let access = match leading {
            Some(dim) => rows_of_matrix(tiling, if dim == M { N } else { M }),
            None => fragment_access(
                tiling,
                &tiling.accumulator_layout(),
                inner.map(|(index, _)| index),
                element,
                target.wave,
            ),
        };
        let layout = SharedLayout::padded(
            element,
            &copy.extents,
            copy.vector * element.bytes(),
            &[&access],
            target.limits.banks,
        );
        let (groups, matrices) = (tiling.consumers() / threads, leading.map(|dim| dim == M));
        Staging { threads, groups, subtile, subtiles, buffers: 1, layout, matrices, copy, tma: None, adds: false }
    }

    fn swizzled(self, staging: Staging, [rows, columns]: [Extents; 2]) -> Result<Staging, String> {
        let StagingRequest { nest, tiling, result, .. } = self;
        let (element, name) = (result.tensor.element, &result.tensor.name);
        if !nest.setting.target.features.tma {
            return Err("the target has no TMA".to_owned());
        }
        if tiling.atom.is_none() || staging.subtile[Batch] > 1 || nest.free().any(|index| tiling.overhangs(index)) {
            return Err("TMA stores only whole tiles of a matrix instruction, one batch element at a time".to_owned());
        }
        let (inner, outer) = match tiling.leading_dim(nest, result, element) {
            Some(M) => (rows, columns),
            Some(N) => (columns, rows),
            _ => return Err(format!("neither the rows nor the columns are contiguous in `{name}`")),
        };
        // TMA clips in units of 16 bytes, so it would overwrite what follows a row that ends inside one.
        // After a row of a temporary, that is padding if the next row starts a unit.
        let is_padded = matches!(result.tensor.storage, Storage::Workspace(_))
            && result.subscripts.last() == Some(&Subscript::Index(inner[0].0))
            && result
                .tensor
                .strides
                .iter()
                .rev()
                .nth(1)
                .is_some_and(|row| nest.setting.facts.range(row).is_multiple_of(VECTOR_BYTES / element.bytes()));
        let ends_whole = is_padded || nest.setting.aligned_run(result, inner[0].0) * element.bytes() == VECTOR_BYTES;
        let Some(span) = swizzle_span(inner[0].1, element).filter(|_| ends_whole && element.bytes() < VECTOR_BYTES)
        else {
            return Err(format!(
                "the rows of `{name}` are not known to be aligned multiples of 16 bytes, 32 in a tile"
            ));
        };
        let layout = SharedLayout::panels(element, &inner, &outer, span);
        let tma = Some(tensor_map::boxes(nest, result, &layout, [&inner, &outer], self.cluster_tile, 1, true)?);
        Ok(Staging { buffers: staging.subtiles.min(2), layout, tma, ..staging })
    }
}

/// What `store` adds to a total of its own, if TMA can do the adding, so that no thread waits to read that total.
///
/// TMA flushes subnormals. Products of `f16` have none, and those of `bf16` may lose them.
pub fn addend<'a>(nest: &Nest, store: &'a Store, staging: Option<&Staging>) -> Option<&'a Value> {
    let Value::Binary(BinaryOp::Add, total, addend) = &store.value else { return None };
    let is_own = matches!(&**total, Value::Read(read) if *read == store.to && read.tensor.element == Element::F32);
    let mut operands = nest.loops.iter().flat_map(|each| &each.products).flat_map(|product| &product.operands);
    (is_own && staging?.tma.is_some() && operands.all(|operand| operand.value.element().bytes() <= 2)).then_some(addend)
}

/// The extents, least significant first, of any aligned range of `count` positions along `dim`, if those form a box.
fn box_of(tiling: &Tiling, dim: Dim, count: u32) -> Option<Extents> {
    if count == tiling.size(dim) {
        return Some(tiling.orders[dim].iter().map(|&index| (index, tiling.tile[index])).collect());
    }
    if tiling.orders[dim].iter().any(|&index| tiling.overhangs(index)) {
        return None;
    }
    let mut extents: Extents = tiling.orders[dim].iter().map(|&index| (index, 1)).collect();
    for (digit, weight) in tiling.groups.digits().filter(|(digit, weight)| digit.from == dim && *weight < count) {
        let taken = (count / weight).min(digit.size);
        if !count.is_multiple_of(weight) || !digit.size.is_multiple_of(taken) {
            return None;
        }
        extents.iter_mut().filter(|(index, _)| digit.to == Some(Index(*index))).for_each(|(_, side)| *side *= taken);
    }
    Some(extents)
}

/// One store of a sub-group straight from its accumulators.
pub struct DirectStore {
    /// The bytes that it writes.
    pub bytes: f64,
    /// The sectors of 32 bytes that it touches.
    pub sectors: f64,
    /// The lines of 128 bytes that it touches.
    pub lines: f64,
}

impl DirectStore {
    /// The first such store of a tile of `result`.
    pub fn of(nest: &Nest, tiling: &Tiling, result: &Access) -> DirectStore {
        let setting = &nest.setting;
        let (element, inner) = (result.tensor.element, nest.innermost(result));
        let access = fragment_access(tiling, &tiling.accumulator_layout(), inner, element, setting.target.wave);
        let bytes = access.bytes.min(inner.map_or(1, |index| setting.aligned_run(result, index)) * element.bytes());
        let steps = (0..nest.indices.len()).map(|index| setting.step(result, index).unwrap_or(0)).collect_vec();
        let offset = |at: &Vec<u32>| {
            at.iter().zip(&steps).map(|(&at, step)| u64::from(at) * step).sum::<u64>() * u64::from(element.bytes())
        };
        let offsets = access.coordinates.iter().map(offset).sorted().collect_vec();
        let pieces = |size: u64| offsets.iter().map(|offset| offset / size).dedup().count() as f64;
        DirectStore { bytes: pieces(1) * f64::from(bytes), sectors: pieces(32), lines: pieces(128) }
    }

    /// The share of its sectors that it fills.
    pub fn efficiency(&self) -> f64 {
        self.bytes / (self.sectors * 32.0)
    }
}
