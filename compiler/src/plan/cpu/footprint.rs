//! How a box of a tensor's elements lies in memory, in the typical call.

use super::analysis::Analysis;
use crate::expression::{Access, IndexId, Value};

/// Addresses this far apart share a set of the second cache.
const WAY_BYTES: u64 = 64 << 10;
/// A gap of at most this many bytes does not end a run: no line is skipped.
const GAP: f64 = 48.0;

/// The tensors of an operand or of the epilogue, taken to lie as the largest does.
pub struct Footprint {
    /// The indices that move it and their steps in bytes, shortest first.
    pub steps: Vec<(IndexId, f64)>,
    pub element_bytes: f64,
    /// The size of all the tensors.
    pub bytes: f64,
    /// Whether each step leads to higher addresses.
    pub is_forward: bool,
}

/// A box as runs of neighbouring bytes.
#[derive(Clone, Copy)]
pub struct Runs {
    /// The length of one.
    pub bytes: f64,
    pub count: f64,
    /// How many of the footprint's steps stay inside a run.
    pub inner: usize,
}

impl Footprint {
    pub fn new(analysis: &Analysis, largest: &Access, others: &Value) -> Footprint {
        let (setting, element_bytes) = (&analysis.nest.setting, f64::from(largest.tensor.element.bytes()));
        let order =
            setting.memory_order(largest, (0..analysis.extents.len()).filter(|&index| analysis.extents[index] > 1));
        let steps =
            order.into_iter().filter_map(|index| Some((index, setting.step(largest, index)? as f64 * element_bytes)));
        let others = others.reads().into_iter().filter(|access| *access != largest);
        Footprint {
            steps: steps.collect(),
            element_bytes,
            bytes: others.chain([largest]).map(|access| setting.bytes(&access.tensor)).sum(),
            is_forward: largest.tensor.strides.iter().all(|stride| setting.typical(stride) >= 0),
        }
    }

    /// The runs of a box of `sizes`.
    pub fn runs(&self, sizes: impl Fn(IndexId) -> f64) -> Runs {
        let one = Runs { bytes: self.element_bytes, count: 1.0, inner: 0 };
        self.steps.iter().fold(one, |runs, &(index, step)| match sizes(index) {
            size if step <= runs.bytes + GAP => {
                Runs { bytes: runs.bytes + step * (size - 1.0), inner: runs.inner + 1, ..runs }
            }
            size => Runs { count: runs.count * size, ..runs },
        })
    }

    /// The size of a cache that can hold a box of `sizes`. Steps of large powers of two leave most sets empty.
    pub fn room(&self, sizes: impl Fn(IndexId) -> f64) -> f64 {
        let runs = self.runs(&sizes);
        let (mut places, mut most) = (1.0, 1.0f64);
        for &(index, step) in self.steps[runs.inner..].iter().filter(|(index, _)| sizes(*index) > 1.0) {
            let period = (WAY_BYTES >> (step as u64).trailing_zeros().min(WAY_BYTES.ilog2())) as f64;
            (places, most) = (places * sizes(index).min(period), most.max(period));
        }
        (runs.count * runs.bytes.max(64.0)).max(runs.count / most.min(places) * WAY_BYTES as f64)
    }
}
