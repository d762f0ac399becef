//! How results pass through shared memory, so that they leave in the result's own order.

use super::operand::{fragment_touch, rows_of_matrix};
use super::shared::{SWIZZLE_SPANS, SharedTile, Sides};
use super::tensor_map::TensorCopy;
use super::tiling::Tiling;
use crate::layout::Dim::{self, Axis, Batch, K, M, N};
use crate::plan::nest::{Nest, PerDim};
use crate::schedule::StorePath;
use crate::setting::VECTOR_BYTES;
use itertools::Itertools;
use num_integer::gcd;

/// Teams of threads each pass their part of the tile through a buffer of their own, some columns at a time.
#[derive(Clone, Debug)]
pub struct Staging {
    /// The threads of a team: one issuer, or all that multiply.
    pub team: u32,
    /// The number of teams.
    pub teams: u32,
    /// The positions along each group in one piece.
    pub piece: PerDim<u32>,
    /// The pieces of a team's part.
    pub pieces: u32,
    /// The buffers that a team uses in turn.
    pub buffers: u32,
    /// The extents of a piece, in the result's memory order.
    pub sides: Sides,
    /// The layout of a buffer.
    pub tile: SharedTile,
    /// The elements that a thread copies out at once.
    pub run: u32,
    /// Whether sub-groups store 8 x 8 matrices, and then whether transposed.
    pub matrices: Option<bool>,
    /// The boxes, if the copy engine drains the buffer.
    pub tensor_copy: Option<TensorCopy>,
}

impl Staging {
    /// The shared memory of all teams.
    pub fn bytes(&self) -> u32 {
        self.tile.bytes.saturating_mul(self.buffers * self.teams)
    }

    /// The ways to stage along `path`, with the largest pieces first, or why there is none.
    pub fn options(
        nest: &Nest,
        tiling: &Tiling,
        reach: &[u32],
        path: StorePath,
        vector: u32,
    ) -> Result<Vec<Staging>, String> {
        if path == StorePath::Tma {
            TensorCopy::obeys(vector, nest.result.tensor.element)?;
        }
        let part = |dim: Dim| tiling.shape(dim) * tiling.repeats[dim];
        let per_issuer = tiling.atom.is_some()
            && tiling.issuers[K] == 1
            && [M, N, Batch].iter().all(|&dim| box_of(tiling, dim, part(dim)).is_some());
        let whole = PerDim([M, N, K, Batch].map(|dim| if per_issuer { part(dim) } else { tiling.size(dim) }));
        // A piece is a range of every thread's registers, so it holds whole runs of the threads' columns.
        let grain = match tiling.atom {
            Some(_) if !per_issuer => whole[N],
            Some(atom) if atom.reads_shared => 8,
            Some(_) => tiling.shape(N) * tiling.interleave[N],
            None => tiling.issuers[N] * tiling.interleave[N],
        };
        let team = if per_issuer { tiling.issuer_threads() } else { tiling.consumers() };
        let counts = (1..=16).filter(|pieces| whole[N].is_multiple_of(pieces * grain));
        let staged = counts.filter_map(|pieces| {
            let piece = PerDim([whole[M], whole[N] / pieces, 1, whole[Batch]]);
            let sides = [M, N, Batch].map(|dim| box_of(tiling, dim, piece[dim]));
            let [Some(rows), Some(columns), Some(batch)] = sides else { return None };
            let staging =
                Staging::padded(nest, tiling, team, piece, pieces, [&rows[..], &columns, &batch].concat(), vector);
            Some(if path == StorePath::Tma {
                staging.swizzled(nest, tiling, reach, [rows, columns])
            } else {
                Ok(staging)
            })
        });
        let (options, refusals): (Vec<_>, Vec<_>) = staged.partition_result();
        if options.is_empty() { Err(refusals.into_iter().next().unwrap_or_default()) } else { Ok(options) }
    }

    fn padded(
        nest: &Nest,
        tiling: &Tiling,
        team: u32,
        piece: PerDim<u32>,
        pieces: u32,
        mut sides: Sides,
        vector: u32,
    ) -> Staging {
        let (result, target) = (&nest.result, nest.setting.target);
        let element = result.tensor.element;
        sides.retain(|(_, side)| *side > 1);
        sides.sort_by_cached_key(|&(index, _)| nest.setting.step(result, index).unwrap_or(u64::MAX));
        let inner = sides.first().copied();
        let run = inner
            .map_or(1, |(index, side)| gcd(nest.setting.aligned_run(result, index), side).min(1 << vector.ilog2()));
        let has_matrices = target.features.matrix_store
            && tiling.atom.is_some_and(|_| element.bytes() == 2 && tiling.issuers[K] == 1)
            && tiling.interleave[M] * tiling.interleave[N] == 1
            && !nest.free().any(|index| tiling.overhangs(index))
            && inner.is_some_and(|(_, side)| side.is_multiple_of(8));
        let leading = tiling.leading_dim(nest, result, element).filter(|&dim| has_matrices && dim != Batch);
        let touch = match leading {
            Some(dim) => rows_of_matrix(tiling, if dim == M { N } else { M }),
            None => fragment_touch(
                tiling,
                &tiling.accumulator_layout(),
                inner.map(|(index, _)| index),
                element,
                target.wave,
            ),
        };
        let tile = SharedTile::padded(element, &sides, run * element.bytes(), &touch, target.limits.banks);
        let (teams, matrices) = (tiling.consumers() / team, leading.map(|dim| dim == M));
        Staging { team, teams, piece, pieces, buffers: 1, sides, tile, run, matrices, tensor_copy: None }
    }

    fn swizzled(
        self,
        nest: &Nest,
        tiling: &Tiling,
        reach: &[u32],
        [rows, columns]: [Sides; 2],
    ) -> Result<Staging, String> {
        let (result, setting) = (&nest.result, &nest.setting);
        let (element, name) = (result.tensor.element, &result.tensor.name);
        if !setting.target.features.tensor_copy {
            return Err("the target has no tensor copy engine".to_owned());
        }
        if tiling.atom.is_none() || self.piece[Batch] > 1 || nest.free().any(|index| tiling.overhangs(index)) {
            return Err("the copy engine stores only whole tiles of a matrix instruction, one batch element at a time"
                .to_owned());
        }
        let (inner, outer) = match tiling.leading_dim(nest, result, element) {
            Some(M) => (rows, columns),
            Some(N) => (columns, rows),
            _ => return Err(format!("neither the rows nor the columns are contiguous in `{name}`")),
        };
        let span = SWIZZLE_SPANS.into_iter().find(|span| (inner[0].1 * element.bytes()).is_multiple_of(*span));
        // The engine clips in units of 16 bytes, so it would overwrite what follows a row that ends inside one.
        let ends_whole = setting.aligned_run(result, inner[0].0) * element.bytes() == VECTOR_BYTES;
        let Some(span) = span.filter(|_| ends_whole && element.bytes() < VECTOR_BYTES) else {
            return Err(format!(
                "the rows of `{name}` are not known to be aligned multiples of 16 bytes, 32 in a tile"
            ));
        };
        let tile = SharedTile::panels(element, &inner, &outer, span);
        let tensor_copy = Some(TensorCopy::new(nest, result, &tile, [&inner, &outer], reach, 1)?);
        Ok(Staging { buffers: self.pieces.min(2), tile, tensor_copy, ..self })
    }
}

/// The extents, least significant first, of any aligned range of `count` positions along `dim`, if those form a box.
fn box_of(tiling: &Tiling, dim: Dim, count: u32) -> Option<Sides> {
    if count == tiling.size(dim) {
        return Some(tiling.orders[dim].iter().map(|&index| (index, tiling.tile[index])).collect());
    }
    if tiling.orders[dim].iter().any(|&index| tiling.overhangs(index)) {
        return None;
    }
    let mut sides: Sides = tiling.orders[dim].iter().map(|&index| (index, 1)).collect();
    for (digit, weight) in tiling.groups.digits().filter(|(digit, weight)| digit.from == dim && *weight < count) {
        let taken = (count / weight).min(digit.size);
        if !count.is_multiple_of(weight) || !digit.size.is_multiple_of(taken) {
            return None;
        }
        sides.iter_mut().filter(|(index, _)| digit.to == Some(Axis(*index))).for_each(|(_, side)| *side *= taken);
    }
    Some(sides)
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
    /// The first such store of a tile.
    pub fn of(nest: &Nest, tiling: &Tiling) -> DirectStore {
        let (result, setting) = (&nest.result, &nest.setting);
        let (element, inner) = (result.tensor.element, nest.innermost(result));
        let touch = fragment_touch(tiling, &tiling.accumulator_layout(), inner, element, setting.target.wave);
        let bytes = touch.bytes.min(inner.map_or(1, |index| setting.aligned_run(result, index)) * element.bytes());
        let steps = (0..nest.indices.len()).map(|index| setting.step(result, index).unwrap_or(0)).collect_vec();
        let offset = |at: &Vec<u32>| {
            at.iter().zip(&steps).map(|(&at, step)| u64::from(at) * step).sum::<u64>() * u64::from(element.bytes())
        };
        let offsets = touch.coordinates.iter().map(offset).sorted().collect_vec();
        let pieces = |size: u64| offsets.iter().map(|offset| offset / size).dedup().count() as f64;
        DirectStore { bytes: pieces(1) * f64::from(bytes), sectors: pieces(32), lines: pieces(128) }
    }

    /// The share of its sectors that it fills.
    pub fn efficiency(&self) -> f64 {
        self.bytes / (self.sectors * 32.0)
    }
}
