//! The memory that the partial products of an order take.

use super::{Graph, Order, Run};
use einsmith_runtime::manifest::Temporary;
use einsmith_runtime::workspace::{ALIGNMENT, Layout};
use einsmith_runtime::{HostExpr, Problem};
use itertools::Itertools;
use std::ops::Range;

/// Totals of `f32` sums are kept in `f64` up to this many elements, so that their error does not grow with the slices.
pub const MOST_WIDENED: f64 = 65_536.0;

/// A cap on partial products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Room {
    /// The most bytes at a time.
    pub bytes: u64,
    /// The bytes of one element.
    pub element: u32,
}

impl Room {
    /// The elements that it holds.
    pub fn elements(self) -> f64 {
        self.bytes as f64 / f64::from(self.element)
    }
}

/// The bytes that so many `elements` keep others from using.
pub fn taken(elements: f64, element: u32) -> f64 {
    (elements * f64::from(element) / ALIGNMENT as f64).ceil() * ALIGNMENT as f64
}

impl Order {
    /// The elements of each temporary, and the steps during which it is needed.
    fn temporaries(&self, graph: &Graph) -> Vec<(f64, Range<usize>)> {
        let (tensors, indices) = (graph.tensors.len(), graph.indices(&self.steps));
        let size = |step: usize| graph.volume(indices[tensors + step].iter().copied());
        let mut all = (0..self.steps.len()).map(|step| (size(step), step..step + 1)).collect_vec();
        let read = |step: usize| self.steps[step].into_iter().filter_map(|node| node.checked_sub(tensors));
        (0..self.steps.len()).for_each(|step| read(step).for_each(|factor| all[factor].1.end = step + 1));
        // The last product is the result.
        all.last_mut().into_iter().for_each(|(size, _)| *size = 0.0);
        for Run { steps, cuts } in &self.runs {
            let has = |step: usize, index: usize| indices[tensors + step].binary_search(&index).is_ok();
            let part = |step: usize| {
                let own = cuts.iter().filter(|cut| has(step, cut.index));
                own.fold(size(step), |size, cut| size / cut.extent as f64 * cut.step as f64)
            };
            let last = steps.end - 1;
            (steps.start..last).for_each(|step| all[step].0 = part(step));
            steps.clone().flat_map(read).filter(|&it| it < steps.start).for_each(|it| all[it].1.end = steps.end);
            all[last].1.start = steps.start;
            if cuts.iter().any(|cut| !has(last, cut.index)) {
                let total = part(last) * if part(last) <= MOST_WIDENED { 2.0 } else { 1.0 };
                all.extend([(total, steps.clone()), (part(last), last..steps.end)]);
            }
        }
        all
    }

    /// The bytes that are in use at each step.
    pub fn held(&self, graph: &Graph, element: u32) -> Vec<f64> {
        let mut changes = vec![0i128; self.steps.len() + 1];
        for (elements, live) in self.temporaries(graph) {
            let bytes = i128::from(taken(elements, element) as u64);
            changes[live.start] += bytes;
            changes[live.end] -= bytes;
        }
        let add = |held: &mut i128, change: &i128| {
            *held += change;
            Some(*held as f64)
        };
        changes[..self.steps.len()].iter().scan(0, add).collect()
    }

    /// The workspace that holds its temporaries, or `u64::MAX`.
    pub fn bytes(&self, graph: &Graph, element: u32) -> u64 {
        let temporary = |(elements, live): (f64, _)| Temporary {
            bytes: HostExpr::Const((elements * f64::from(element)).round() as i64),
            live,
            is_local: false,
        };
        let (all, nothing) = (self.temporaries(graph), Problem { extents: vec![], arguments: vec![] });
        let layout = Layout::of(&all.into_iter().map(temporary).collect_vec(), &[], |it| it.evaluate(&nothing, 0));
        layout.map_or(u64::MAX, |layout| layout.bytes)
    }

    /// Whether that workspace is within `room`.
    pub fn fits(&self, graph: &Graph, room: Room) -> bool {
        // Laying it out takes the square of the steps, and seldom decides.
        let total: f64 = self.temporaries(graph).into_iter().map(|(size, _)| taken(size, room.element)).sum();
        let may_fit = |held: f64| held < room.bytes as f64 + ALIGNMENT as f64;
        total <= room.bytes as f64
            || (self.held(graph, room.element).into_iter().all(may_fit)
                && self.bytes(graph, room.element) <= room.bytes)
    }
}
