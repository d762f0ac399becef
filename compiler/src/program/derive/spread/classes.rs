//! Indices of several statements that are one, because a `let` is read along one where it was written along another.

use crate::expression::{IndexId, Subscript, Value};
use crate::program::derive::draft::Draft;
use einsmith_runtime::Problem;
use itertools::Itertools;
use std::collections::HashSet;

pub struct Classes {
    /// The class of each index, which has the number of one of them. One that cannot be cut is a class of its own.
    pub of: Vec<usize>,
    pub can_cut: Vec<bool>,
    /// The extent of each index in the call.
    pub extents: Vec<i64>,
}

impl Classes {
    pub fn of(draft: &Draft, problem: &Problem) -> Classes {
        let (mut of, mut broken) = ((0..draft.indices.len()).collect_vec(), Vec::new());
        for access in draft.steps.iter().flat_map(|step| step.value.accesses()) {
            let written = draft.step_of(access.tensor.storage).into_iter().flat_map(|step| &step.left);
            for (&written, read) in written.zip(&access.subscripts) {
                let &Subscript::Index(read) = read else {
                    broken.push(written);
                    continue;
                };
                let (kept, joined) = (of[written], of[read]);
                of.iter_mut().filter(|class| **class == joined).for_each(|class| *class = kept);
            }
            // A slice could start inside a byte, or inside the integer that the tensor is passed as.
            if let (true, Some(&Subscript::Index(last))) = (access.tensor.element.is_packed(), access.subscripts.last())
            {
                broken.push(last);
            }
        }
        let mut together =
            |indices: Vec<IndexId>| broken.extend(indices.into_iter().unique().duplicates_by(|&it| of[it]));
        for step in &draft.steps {
            together(step.left.clone());
            for node in step.value.nodes() {
                if let Value::Reduce(_, bound, term) = node {
                    together(term.indices().into_iter().chain(bound.iter().copied()).collect());
                }
            }
        }
        let broken: HashSet<_> = broken.into_iter().map(|index| of[index]).collect();
        let steps = draft.steps.iter().flat_map(|step| step.left.iter().copied().chain(step.value.indices()));
        let used: HashSet<_> = steps.map(|index| of[index]).collect();
        let can_cut = of.iter().map(|class| used.contains(class) && !broken.contains(class)).collect_vec();
        let of = (0..of.len()).map(|index| if can_cut[index] { of[index] } else { index }).collect();
        let extents = draft.indices.iter().map(|index| index.extent.evaluate(problem, 0).unwrap_or(1).max(1));
        Classes { of, can_cut, extents: extents.collect() }
    }

    pub fn of_each(&self, indices: impl IntoIterator<Item = IndexId>) -> Vec<usize> {
        indices.into_iter().map(|index| self.of[index]).collect()
    }
}
