//! What a contraction is scheduled for.

use crate::expression::ragged::{Ragged, RaggedRange};
use crate::expression::{Access, Index, IndexId, Subscript, Tensor};
use crate::facts::Facts;
use crate::range::Range;
use crate::target::{Target, VECTOR_BYTES};
use einsmith_runtime::{Extent, HostExpr, Problem, Signature};
use itertools::Itertools;
use std::sync::Arc;

/// The elements to a multiple of which a long row of a temporary is padded.
const ROW_GRANULE: i64 = 64;

/// A target, what the code may assume, and a typical call. Legality follows from `facts` alone; `problem` only ranks.
#[derive(Clone, Debug)]
pub struct Setting {
    /// The target.
    pub target: &'static Target,
    /// The units of the device.
    pub units: u32,
    /// The program's signature, which names its extents.
    pub signature: Arc<Signature>,
    /// What holds of every call.
    pub facts: Arc<Facts>,
    /// A typical call.
    pub problem: Arc<Problem>,
    /// The contraction's ragged indices.
    pub ragged: Arc<Ragged>,
}

/// The rows that a step through a lookup counts as moving: it goes anywhere.
const LOOKUP_STEP: u64 = 64;

impl Setting {
    /// A further extent, which no caller gives.
    pub fn add_extent(&mut self, name: String, range: Range, typical: i64) -> HostExpr {
        let extent = HostExpr::Extent(self.signature.extents.len());
        Arc::make_mut(&mut self.signature).extents.push(Extent { name, formula: None });
        Arc::make_mut(&mut self.problem).extents.push(typical);
        Arc::make_mut(&mut self.facts).assume(extent.clone(), range);
        extent
    }

    /// This setting for a launch that serves its contraction, and has indices of its own.
    pub fn for_helpers(&self) -> Setting {
        Setting { ragged: Arc::default(), ..self.clone() }
    }

    /// The bytes of its tensor that `access` typically reaches as `indices` vary. Of a table that is few.
    pub fn reached(&self, access: &Access, indices: &[Index]) -> f64 {
        let whole = self.bytes(&access.tensor);
        if !access.subscripts.iter().any(Subscript::looks_up) {
            return whole;
        }
        let used = indices.iter().enumerate().filter(|(index, _)| access.uses(*index)).map(|(_, index)| index);
        whole.min(self.volume(used) * f64::from(access.tensor.element.bytes()))
    }

    /// The typical number of tiles of `size` along `index`. A ragged one ends anywhere, so its last is half empty.
    pub fn tiles(&self, indices: &[Index], index: IndexId, size: u32) -> f64 {
        let (extent, size) = (self.typical(&indices[index].extent).max(1) as f64, f64::from(size));
        let Some(range) = self.ragged.range(index) else { return (extent / size).ceil() };
        ((extent + (size - 1.0) / 2.0) / size).min((self.typical(&range.whole) as f64 / size).ceil()).max(1.0)
    }

    /// The factor by which the ragged ones among `some` typically have more tiles than their extents say.
    pub fn raggedness(&self, indices: &[Index], some: impl IntoIterator<Item = IndexId>, tile: &[u32]) -> f64 {
        let plain =
            |index: IndexId| (self.typical(&indices[index].extent).max(1) as f64 / f64::from(tile[index])).ceil();
        let ragged = some.into_iter().filter(|&index| self.ragged.range(index).is_some());
        ragged.map(|index| self.tiles(indices, index, tile[index]) / plain(index)).product()
    }

    /// The share of the places of its reduced indices that their ranges typically take.
    pub fn share_in_ranges(&self) -> f64 {
        let ranges = self.ragged.ranges.iter().skip(self.ragged.groups.iter().len());
        let share = |range: &RaggedRange| self.typical(&range.count) as f64 / self.typical(&range.whole).max(1) as f64;
        ranges.unique_by(|range| (&range.lower, &range.upper)).map(share).product()
    }

    /// The value in the typical call.
    pub fn typical(&self, value: &HostExpr) -> i64 {
        value.evaluate(&self.problem, self.units).unwrap_or(i64::MAX)
    }

    /// The positions that `indices` span in the typical call, counting an empty one as 1.
    pub fn volume<'a>(&self, indices: impl IntoIterator<Item = &'a Index>) -> f64 {
        indices.into_iter().map(|index| self.typical(&index.extent).max(1) as f64).product()
    }

    /// The bytes of a tensor in the typical call.
    pub fn bytes(&self, tensor: &Tensor) -> f64 {
        let moving = tensor.shape.iter().zip(&tensor.strides).filter(|(_, stride)| self.typical(stride) != 0);
        moving.map(|(extent, _)| self.typical(extent) as f64).product::<f64>() * f64::from(tensor.element.bytes())
    }

    /// The room for a temporary's row of `extent`. A GPU's copies need whole lines, which an open extent cannot promise.
    pub fn row_room(&self, extent: &HostExpr) -> HostExpr {
        let is_whole = self.facts.range(extent).is_multiple_of(8) || self.typical(extent) < 4 * ROW_GRANULE;
        if is_whole || self.target.level().is_some() {
            extent.clone()
        } else {
            extent.clone().div_ceil(ROW_GRANULE) * ROW_GRANULE
        }
    }

    /// How many elements one step of `index` typically moves `access`; `None` if it does not move.
    pub fn step(&self, access: &Access, index: IndexId) -> Option<u64> {
        let tensor = &access.tensor;
        let axes = (0..tensor.shape.len()).filter(|&axis| access.subscripts[axis].uses(index));
        let moving = axes.filter(|&axis| self.typical(&tensor.shape[axis]) > 1);
        let rows = |axis: usize| if access.subscripts[axis].walks(index) { 1 } else { LOOKUP_STEP };
        // A CPU's loops and tiles follow memory, so there `X[64 * a + b]` must be seen to move less along `b`.
        let slope = |axis: usize| self.target.level().and_then(|_| self.slope(&access.subscripts[axis], index));
        let rows = |axis: usize| slope(axis).map_or(rows(axis), |slope| slope.abs().max(1.0) as u64);
        let steps = moving.map(|axis| self.typical(&tensor.strides[axis]).unsigned_abs().saturating_mul(rows(axis)));
        let step = steps.fold(0, u64::saturating_add);
        (step > 0).then_some(step)
    }

    /// How much most steps along `index` change `subscript` in the typical call, if by one amount.
    pub fn slope(&self, subscript: &Subscript, index: IndexId) -> Option<f64> {
        /// The fewest steps between two jumps of a quotient that leave most vectors without one.
        const SMOOTH: f64 = 32.0;
        let is_smooth = |slope: &f64, divisor| SMOOTH * slope.abs() <= self.typical(divisor) as f64;
        match subscript {
            _ if !subscript.uses(index) => Some(0.0),
            Subscript::Index(_) => Some(1.0),
            Subscript::Add(a, b) => Some(self.slope(a, index)? + self.slope(b, index)?),
            Subscript::Scale(a, factor) => Some(self.slope(a, index)? * self.typical(factor) as f64),
            Subscript::Div(a, divisor) => self.slope(a, index).filter(|it| is_smooth(it, divisor)).map(|_| 0.0),
            Subscript::Mod(a, divisor) => self.slope(a, index).filter(|it| is_smooth(it, divisor)),
            _ => None,
        }
    }

    /// `indices` in the memory order of `access`, contiguous first and those that do not move it last.
    pub fn memory_order(&self, access: &Access, indices: impl IntoIterator<Item = IndexId>) -> Vec<IndexId> {
        let mut indices: Vec<_> = indices.into_iter().collect();
        indices.sort_by_cached_key(|&index| self.step(access, index).unwrap_or(u64::MAX));
        indices
    }

    /// The axis of `access` along which `index` is known to walk consecutive elements.
    pub fn contiguous_axis(&self, access: &Access, index: IndexId) -> Option<usize> {
        let mut axes = (0..access.subscripts.len()).filter(|&axis| access.subscripts[axis].uses(index));
        let axis = axes.next().filter(|_| axes.next().is_none())?;
        let is_unit = self.facts.value(&access.tensor.strides[axis]) == Some(1);
        (is_unit && access.subscripts[axis] == Subscript::Index(index)).then_some(axis)
    }

    /// The most elements along `index` that are known to form aligned vectors, each wholly inside or outside.
    pub fn aligned_run(&self, access: &Access, index: IndexId) -> u32 {
        if let Some(range) = self.ragged.range(index).filter(|range| range.granule > 1) {
            let plain = access.map_subscripts(|subscript| match subscript {
                Subscript::Add(start, own)
                    if matches!(**start, Subscript::Start(..)) && **own == Subscript::Index(index) =>
                {
                    Subscript::Index(index)
                }
                other => other.clone(),
            });
            return num_integer::gcd(self.for_helpers().aligned_run(&plain, index), range.granule);
        }
        let Some(contiguous) = self.contiguous_axis(access, index) else { return 1 };
        let tensor = &access.tensor;
        let most = (self.facts.alignment(tensor).min(VECTOR_BYTES) / tensor.element.bytes()).max(1);
        let moving = (0..tensor.shape.len())
            .filter(|&axis| axis == contiguous || self.facts.value(&tensor.shape[axis]) != Some(1));
        let steps = moving.map(|axis| if axis == contiguous { &tensor.shape[axis] } else { &tensor.strides[axis] });
        steps.fold(most.into(), |run, step| num_integer::gcd(run, self.facts.range(step).multiple)) as u32
    }
}
