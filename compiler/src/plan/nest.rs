//! The loop nest that one kernel runs: a factored contraction, with names resolved to indices and sides.

use super::PlanError;
use super::product::Product;
use super::runs::{self, Runs};
use crate::contraction::Contraction;
use crate::expression::{Access, Index, IndexId, Precision};
use crate::layout::Dim;
use crate::schedule::Named;
use crate::setting::Setting;
use einsmith_runtime::HostExpr;
use itertools::Itertools;

/// The groups of indices, in the order of [`PerDim`].
pub const DIMS: [Dim; 4] = [Dim::M, Dim::N, Dim::K, Dim::Batch];
/// The group that each side has to itself.
pub const SIDE_DIMS: [Dim; 2] = [Dim::M, Dim::N];

/// One value for each group of indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerDim<T>(pub [T; 4]);

fn place(dim: Dim) -> usize {
    DIMS.iter().position(|group| *group == dim).expect("only groups of indices index a PerDim")
}

impl<T> std::ops::Index<Dim> for PerDim<T> {
    type Output = T;
    fn index(&self, dim: Dim) -> &T {
        &self.0[place(dim)]
    }
}

impl<T> std::ops::IndexMut<Dim> for PerDim<T> {
    fn index_mut(&mut self, dim: Dim) -> &mut T {
        &mut self.0[place(dim)]
    }
}

/// What one kernel computes.
#[derive(Clone, Debug)]
pub struct Nest {
    /// What it is scheduled for.
    pub setting: Setting,
    /// Its indices.
    pub indices: Vec<Index>,
    /// Where its results go.
    pub result: Access,
    /// How they are computed.
    pub product: Product,
    /// What it may lose for speed.
    pub precision: Precision,
}

impl Nest {
    /// The nest of `contraction`. With `swapped`, the body's second factor has the rows.
    pub fn new(setting: &Setting, contraction: &Contraction, swapped: bool) -> Nest {
        let mut nest = Nest {
            setting: setting.clone(),
            indices: contraction.indices.clone(),
            result: contraction.result.clone(),
            product: runs::product(contraction, &setting.facts, swapped),
            precision: contraction.precision,
        };
        if runs::is_long_float_sum(&nest) {
            nest.product.runs = Some(Runs::Compensated);
        }
        nest
    }

    /// The name of an index.
    pub fn name(&self, index: IndexId) -> &str {
        &self.indices[index].name
    }

    /// The index that `item` calls `name`.
    pub fn index(&self, item: &'static str, name: &str) -> Result<IndexId, PlanError> {
        find(item, "index", name, self.indices.iter().map(|index| index.name.as_str()))
    }

    /// The side that `item` calls `name`.
    pub fn side(&self, item: &'static str, name: &str) -> Result<usize, PlanError> {
        find(item, "operand", name, self.product.sides.iter().map(|side| side.name.as_str()))
    }

    /// The number that `item` gives each index, if any.
    pub fn per_index(&self, item: &'static str, given: &Named<u32>) -> Result<Vec<Option<u32>>, PlanError> {
        let mut numbers = vec![None; self.indices.len()];
        for (name, number) in given {
            super::require!(*number > 0, item, "`{name}` is 0, and must be at least 1");
            numbers[self.index(item, name)?] = Some(*number);
        }
        Ok(numbers)
    }

    /// The extent of an index in the typical call, and at least 1.
    pub fn extent(&self, index: IndexId) -> u64 {
        self.setting.typical(&self.indices[index].extent).max(1) as u64
    }

    /// The typical number of positions in a group.
    pub fn volume(&self, dim: Dim) -> f64 {
        self.product.group(dim).map(|index| self.extent(index) as f64).product()
    }

    /// The tiles of `tile` that cover the indices together.
    pub fn tiles(&self, indices: impl IntoIterator<Item = IndexId>, tile: &[u32]) -> HostExpr {
        let counts = indices.into_iter().map(|index| self.indices[index].extent.clone().div_ceil(tile[index].into()));
        counts.fold(HostExpr::Const(1), |product, count| product * count)
    }

    /// The indices that are not reduced.
    pub fn free(&self) -> impl Iterator<Item = IndexId> {
        (0..self.indices.len()).filter(|&index| self.product.groups[index] != Dim::K)
    }

    /// The indices that a side's tile spans, whether or not it depends on them.
    pub fn spanned(&self, side: usize) -> impl Iterator<Item = IndexId> {
        (0..self.indices.len()).filter(move |&index| self.product.groups[index] != SIDE_DIMS[1 - side])
    }

    /// The largest tensor that a side reads, whose memory order its copies follow; the result if it reads none.
    pub fn lead(&self, side: usize) -> &Access {
        let reads = self.product.sides[side].value.reads().into_iter().rev();
        reads.max_by_key(|access| self.setting.bytes(&access.tensor) as u64).unwrap_or(&self.result)
    }

    /// The side whose lead is the largest.
    pub fn larger_side(&self) -> usize {
        let sides = (0..self.product.sides.len()).rev();
        sides.max_by_key(|&side| self.setting.bytes(&self.lead(side).tensor) as u64).unwrap_or(0)
    }

    /// The index along which `access` typically moves least.
    pub fn innermost(&self, access: &Access) -> Option<IndexId> {
        let steps = (0..self.indices.len()).filter_map(|index| Some((self.setting.step(access, index)?, index)));
        steps.min().map(|(_, index)| index)
    }
}

/// The position of `name` among the `known` names of its `kind`.
pub fn find<'a>(
    item: &'static str,
    kind: &str,
    name: &str,
    mut known: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize, PlanError> {
    known.clone().position(|known| known == name).ok_or_else(|| {
        PlanError::refused(item, format!("there is no {kind} called `{name}`"))
            .help(format!("the choices are: {}", known.join(", ")))
    })
}
