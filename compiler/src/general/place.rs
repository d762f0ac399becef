//! Puts the axes of one product into the indices of a general kernel, with copies around it where they pay.

use super::form::{Axis, Class, Contiguity, Form, Group, Kind, LARGEST, RESULT};
use super::table::Table;
use einsmith_runtime::{Element, Kind as NumberKind};
use itertools::Itertools;

/// A product of a matrix and a vector that has more terms than this is compensated, as only the vector kernels are.
const LONGEST_UNCOMPENSATED: f64 = crate::plan::LONG_PRODUCT[0];

/// One or two operands and a result. A stride of 0 in the result marks an axis that is summed.
#[derive(Clone)]
pub struct Product {
    pub elements: [Option<Element>; 3],
    pub alignments: [u32; 3],
    pub axes: Vec<Axis>,
}

/// One launch of a general kernel.
pub struct Placement {
    pub form: Form,
    /// One for each of its indices.
    pub axes: Vec<Axis>,
    pub alignments: [u32; 3],
    /// Whether the kernel takes the second operand first.
    pub is_swapped: bool,
    pub seconds: f64,
}

/// The launches of one product.
pub struct Route {
    /// For each tensor that the main launch finds in the workspace: the copy to there or from there, and its bytes.
    pub copies: [Option<(Placement, i64)>; 3],
    pub main: Placement,
}

impl Route {
    pub fn seconds(&self) -> f64 {
        self.main.seconds + self.copies.iter().flatten().map(|(copy, _)| copy.seconds).sum::<f64>()
    }
}

impl Axis {
    /// Its group in a matrix product.
    fn group(&self) -> Group {
        match self.strides {
            [_, _, 0] => Group::Reduced,
            [_, 0, _] => Group::Row,
            [0, _, _] => Group::Column,
            _ => Group::Batch,
        }
    }

    fn shortest_stride(&self) -> i64 {
        self.strides.iter().map(|stride| stride.abs()).filter(|&stride| stride > 0).min().unwrap_or(i64::MAX)
    }
}

impl Product {
    /// The quickest way to compute it, or `None` if no general kernel takes such extents or strides.
    pub fn route(mut self, table: &dyn Table) -> Option<Route> {
        self.merge();
        let mut best = self.place(table).map(|main| Route { copies: [None, None, None], main });
        let seconds = |best: &Option<Route>| best.as_ref().map_or(f64::INFINITY, Route::seconds);
        let is_copy = self.elements[1].is_none() && self.axes.iter().all(|axis| axis.group() != Group::Reduced);
        let least =
            |tensor: usize| table.launch_seconds() * if self.elements[tensor].is_some() { 1.5 } else { f64::INFINITY };
        for copied in [&[1][..], &[0], &[RESULT], &[0, 1], &[1, RESULT], &[0, RESULT], &[0, 1, RESULT]] {
            let spare = seconds(&best) - copied.iter().copied().map(least).sum::<f64>();
            if !is_copy && spare > 2.0 * table.launch_seconds() {
                best = self.through_copies(table, copied, seconds(&best)).or(best);
            }
        }
        best
    }

    /// The route on which the tensors `copied` are dense and in the others' order, if it takes under `limit`.
    fn through_copies(&self, table: &dyn Table, copied: &[usize], limit: f64) -> Option<Route> {
        let size = |&tensor: &usize| self.moving(tensor).map(|axis| axis.extent as f64).product::<f64>() as u64;
        let leaders = (0..3).sorted_by_key(|tensor| (copied.contains(tensor), u64::MAX - size(tensor))).collect_vec();
        let mut packed = self.clone();
        // Within a group, axes keep the order that they have in the largest tensor that stays.
        packed.axes.sort_by_key(|axis| {
            let group =
                [Group::Column, Group::Reduced, Group::Row, Group::Batch].iter().position(|it| *it == axis.group());
            let leader = leaders.iter().map(|&tensor| axis.strides[tensor].abs()).find(|&stride| stride != 0);
            (group, axis.strides.map(|stride| stride != 0), leader)
        });
        let (mut copies, mut seconds) = ([None, None, None], 0.0);
        for &tensor in copied {
            let (element, mut size, mut axes) = (self.elements[tensor]?, 1i64, Vec::new());
            for axis in packed.axes.iter_mut().filter(|axis| axis.strides[tensor] != 0) {
                let own = std::mem::replace(&mut axis.strides[tensor], size);
                let strides = if tensor == RESULT { [size, 0, own] } else { [own, 0, size] };
                axes.push(Axis { extent: axis.extent, strides });
                size = size.checked_mul(axis.extent)?;
            }
            let own = std::mem::replace(&mut packed.alignments[tensor], 256);
            let alignments = if tensor == RESULT { [256, 0, own] } else { [own, 0, 256] };
            let mut copy = Product { elements: [Some(element), None, Some(element)], alignments, axes };
            copy.merge();
            let copy = copy.place(table)?;
            seconds += copy.seconds;
            (seconds + table.launch_seconds() < limit).then_some(())?;
            copies[tensor] = Some((copy, size.checked_mul(element.bytes().into())?));
        }
        packed.merge();
        Some(Route { copies, main: packed.place(table)? }).filter(|route| route.seconds() < limit)
    }

    fn moving(&self, tensor: usize) -> impl Iterator<Item = &Axis> {
        self.axes.iter().filter(move |axis| axis.strides[tensor] != 0)
    }

    /// Joins the axes that continue each other in every tensor, and leaves them in the order of their strides.
    fn merge(&mut self) {
        let continues = |inner: &Axis, outer: &Axis| {
            let mut strides = inner.strides.iter().zip(outer.strides);
            inner.extent.saturating_mul(outer.extent) <= LARGEST
                && strides.all(|(short, long)| short.checked_mul(inner.extent) == Some(long))
        };
        self.axes.sort_by_key(Axis::shortest_stride);
        for outer in (1..self.axes.len()).rev() {
            if let Some(inner) = (0..outer).find(|&inner| continues(&self.axes[inner], &self.axes[outer])) {
                self.axes[inner].extent *= self.axes.remove(outer).extent;
            }
        }
    }

    /// The quickest single launch.
    fn place(&self, table: &dyn Table) -> Option<Placement> {
        let is_within =
            |axis: &Axis| axis.extent <= LARGEST && axis.strides.iter().all(|stride| stride.abs() <= LARGEST);
        self.axes.iter().all(is_within).then_some(())?;
        let volume = |group| {
            self.axes.iter().filter(|axis| axis.group() == group).map(|axis| axis.extent as f64).product::<f64>()
        };
        let (terms, side) = (volume(Group::Reduced), volume(Group::Row).min(volume(Group::Column)));
        let is_float = self.elements[RESULT].is_some_and(|element| element.kind() >= NumberKind::Float);
        let suits = |class: &&Class| match class.kind {
            Kind::Matrix => {
                self.elements[1].is_some() && !(is_float && side == 1.0 && terms > LONGEST_UNCOMPENSATED) && terms > 0.0
            }
            Kind::Across => terms != 1.0,
            Kind::Dot => terms > 1.0,
            Kind::Map => terms == 1.0,
        };
        let mut best: Option<Placement> = None;
        for class in table.classes().iter().filter(suits) {
            // A higher rank is the last resort.
            if class.outer > 10 && best.is_some() {
                break;
            }
            for is_swapped in [false, true].into_iter().take(if class.kind == Kind::Matrix { 2 } else { 1 }) {
                let limit = best.as_ref().map_or(f64::INFINITY, |best| best.seconds);
                best = self.place_in(table, class, is_swapped).filter(|new| new.seconds < limit).or(best);
            }
        }
        best
    }

    fn place_in(&self, table: &dyn Table, class: &'static Class, is_swapped: bool) -> Option<Placement> {
        fn turned<T>([a, b, c]: [T; 3], is_swapped: bool) -> [T; 3] {
            if is_swapped { [b, a, c] } else { [a, b, c] }
        }
        let (elements, alignments) = (turned(self.elements, is_swapped), turned(self.alignments, is_swapped));
        let is_empty = self.axes.iter().any(|axis| axis.extent == 0);
        let mut form = Form { class, elements, contiguity: Contiguity::default(), is_empty };
        let mut left =
            self.axes.iter().map(|axis| Axis { strides: turned(axis.strides, is_swapped), ..*axis }).collect_vec();
        let slots = class.slots().collect_vec();
        let mut axes = vec![Axis::UNUSED; slots.len()];
        // Batch indices come last, since they take the rows and the columns that are left.
        for group in [Group::Column, Group::Row, Group::Reduced, Group::Batch] {
            let fits = |axis: &Axis| axis.group() == group || (group == Group::Batch && axis.group() != Group::Reduced);
            for (depth, index) in slots.iter().positions(|slot| slot.group == group).enumerate() {
                let mut candidates = left.iter().positions(fits);
                let chosen = if depth == 0 {
                    let (grain, scatter) = (table.grain(&form, group), table.scatter(&form, group));
                    let cost = |&at: &usize| {
                        let Axis { extent, strides } = left[at];
                        let scattered = strides.iter().filter(|stride| !matches!(stride, 0 | 1)).count();
                        let padded = (extent + grain - 1) / grain * grain + 2;
                        padded as f64 / extent as f64 * (1.0 + scatter * scattered as f64)
                    };
                    candidates.min_by(|a, b| cost(a).total_cmp(&cost(b)))
                } else {
                    candidates.next()
                };
                let Some(chosen) = chosen else { break };
                axes[index] = left.remove(chosen);
            }
        }
        left.is_empty().then_some(())?;
        form.contiguity = table.contiguity(&form, &axes, alignments)?;
        Some(Placement { seconds: table.seconds(&form, &axes), form, axes, alignments, is_swapped })
    }
}
