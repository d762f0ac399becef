//! Puts the axes of one product into the indices of a general kernel, with copies around it where they pay.

use super::form::{Axis, Class, Contiguity, Form, Group, Kind, LARGEST, Name, RESULT};
use super::table::{Table, Types, pieces};
use einsmith_runtime::{Element, Kind as NumberKind};
use smallvec::{SmallVec, smallvec};

/// A product of a matrix and a vector that has more terms than this is compensated, as only the vector kernels are.
const LONGEST_UNCOMPENSATED: f64 = crate::plan::LONG_PRODUCT[0];

/// Copies are not looked into unless they might save this share of the time. Looking takes time too.
const LEAST_GAIN: f64 = 0.25;
/// A product with this many rows and columns is left to the matrix kernels.
const SHORTEST_MATRIX: f64 = 16.0;
/// The most indices of a kernel that is no last resort.
const USUAL_RANK: usize = 12;

pub type Axes = SmallVec<[Axis; USUAL_RANK]>;

/// One or two operands and a result. A stride of 0 in the result marks an axis that is summed.
pub struct Product {
    pub elements: [Option<Element>; 3],
    pub alignments: [u32; 3],
    pub axes: Axes,
}

/// One launch of a general kernel.
pub struct Placement {
    pub form: Form,
    /// One for each of its indices.
    pub axes: Axes,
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
        let mut best = self.place(table, f64::INFINITY).map(|main| Route { copies: [None, None, None], main });
        if self.elements[1].is_none() && self.axes.iter().all(|axis| axis.group() != Group::Reduced) {
            return best;
        }
        let (types, sizes) = (Types::of(self.elements), self.bytes());
        let least = table.floor(types, self.axes.iter().map(|axis| axis.extent as f64).product(), sizes.iter().sum());
        let copying = sizes.map(|bytes| table.floor(types, 0.0, 2.0 * bytes));
        for copied in [&[1][..], &[0], &[RESULT], &[0, 1], &[1, RESULT], &[0, RESULT], &[0, 1, RESULT]] {
            let limit = best.as_ref().map_or(f64::INFINITY, Route::seconds);
            let copying: f64 = copied.iter().map(|&tensor| copying[tensor]).sum();
            if least + copying < (1.0 - LEAST_GAIN) * limit
                && let Some(route) = self.through_copies(table, copied, limit - copying)
                && route.seconds() < limit
            {
                best = Some(route);
            }
        }
        best
    }

    /// The route on which the tensors `copied` are dense and in the others' order, if its main launch takes under `limit`.
    fn through_copies(&self, table: &dyn Table, copied: &[usize], limit: f64) -> Option<Route> {
        let (sizes, mut leaders, mut order) = (self.bytes(), [0, 1, RESULT], self.axes.clone());
        leaders.sort_by_key(|tensor| (copied.contains(tensor), u64::MAX - sizes[*tensor] as u64));
        // Within a group, axes keep the order that they have in the largest tensor that stays.
        order.sort_by_key(|axis| {
            let leader = leaders.iter().map(|&tensor| axis.strides[tensor].abs()).find(|&stride| stride != 0);
            ([3, 2, 1, 0][axis.group() as usize], axis.strides.map(|stride| stride != 0), leader)
        });
        let (mut packed, mut bytes) = (Product { axes: order.clone(), ..*self }, [0; 3]);
        for &tensor in copied {
            let mut size = 1i64;
            for axis in packed.axes.iter_mut().filter(|axis| axis.strides[tensor] != 0) {
                (axis.strides[tensor], size) = (size, size.checked_mul(axis.extent)?);
            }
            (bytes[tensor], packed.alignments[tensor]) =
                (size.checked_mul(self.elements[tensor]?.bytes().into())?, 256);
        }
        let dense = packed.axes.clone();
        packed.merge();
        let mut route = Route { copies: [None, None, None], main: packed.place(table, limit)? };
        for &tensor in copied {
            let axis = |(own, dense): (&Axis, &Axis)| Axis {
                extent: own.extent,
                strides: ends(tensor, own.strides[tensor], dense.strides[tensor], 0),
            };
            let mut copy = Product {
                elements: [self.elements[tensor], None, self.elements[tensor]],
                alignments: ends(tensor, self.alignments[tensor], 256, 0),
                axes: order.iter().zip(&dense).filter(|(own, _)| own.strides[tensor] != 0).map(axis).collect(),
            };
            copy.merge();
            route.copies[tensor] = Some((copy.place(table, f64::INFINITY)?, bytes[tensor]));
        }
        Some(route)
    }

    /// The bytes of each tensor.
    fn bytes(&self) -> [f64; 3] {
        let mut bytes = self.elements.map(|element| element.map_or(0.0, |element| element.bytes().into()));
        for axis in &self.axes {
            (0..3).filter(|&tensor| axis.strides[tensor] != 0).for_each(|tensor| bytes[tensor] *= axis.extent as f64);
        }
        bytes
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

    /// The quickest single launch, if it takes under `limit`.
    fn place(&self, table: &dyn Table, mut limit: f64) -> Option<Placement> {
        let mut volumes = [1.0; 4];
        for axis in &self.axes {
            (axis.extent <= LARGEST && axis.strides.iter().all(|stride| stride.abs() <= LARGEST)).then_some(())?;
            volumes[axis.group() as usize] *= axis.extent as f64;
        }
        let [_, rows, terms, columns] = volumes;
        let is_float = self.elements[RESULT].is_some_and(|element| element.kind() >= NumberKind::Float);
        let is_compensated = is_float && rows.min(columns) == 1.0 && terms > LONGEST_UNCOMPENSATED;
        let (types, bytes, mut best) = (Types::of(self.elements), self.bytes().iter().sum(), None);
        for class in table.classes() {
            let suits = match class.kind {
                _ if best.is_some() && class.slots.len() > USUAL_RANK => false,
                Kind::Matrix => self.elements[1].is_some() && terms > 0.0 && !is_compensated,
                _ if best.is_some() && rows.min(columns) >= SHORTEST_MATRIX => false,
                Kind::Across => terms != 1.0,
                Kind::Dot => terms > 1.0,
                Kind::Map => terms == 1.0,
            };
            for is_swapped in [false, true] {
                if suits
                    && (class.kind == Kind::Matrix || !is_swapped)
                    && let Some(mut new) = self.place_in(table, class, types, is_swapped)
                {
                    new.seconds = table.seconds(&new.form, types, &new.axes, bytes);
                    if new.seconds < limit {
                        (limit, best) = (new.seconds, Some(new));
                    }
                }
            }
        }
        best
    }

    /// Its axes in the indices of `class`, if they fit. The time is left to the caller.
    fn place_in(&self, table: &dyn Table, class: &'static Class, types: Types, is_swapped: bool) -> Option<Placement> {
        fn turned<T>([a, b, c]: [T; 3], is_swapped: bool) -> [T; 3] {
            if is_swapped { [b, a, c] } else { [a, b, c] }
        }
        (self.axes.len() <= class.slots.len()).then_some(())?;
        let (mut left, mut axes): (Axes, Axes) = (self.axes.clone(), smallvec![Axis::UNUSED; class.slots.len()]);
        left.iter_mut().for_each(|axis| axis.strides = turned(axis.strides, is_swapped));
        // Batch indices come last, since they take the rows and the columns that are left.
        for group in [Group::Column, Group::Row, Group::Reduced, Group::Batch] {
            let fits = |axis: &Axis| axis.group() == group || (group == Group::Batch && axis.group() != Group::Reduced);
            for index in class.indices(group) {
                let Some(mut chosen) = left.iter().position(fits) else { break };
                if index == class.inner(group) {
                    let (grain, scatter) = (table.grain(class, types, group), table.scatter(class, group));
                    let cost = |Axis { extent, strides }: Axis| {
                        let scattered = strides.into_iter().filter(|stride| !matches!(stride, 0 | 1)).count();
                        let padded = (pieces(extent, grain) * grain as f64 + 2.0) / extent as f64;
                        // A square is written along its first side, however short that is.
                        (
                            class.name == Name::Square && strides[RESULT] != 1,
                            padded * (1.0 + scatter * scattered as f64),
                        )
                    };
                    for other in chosen + 1..left.len() {
                        if fits(&left[other]) && cost(left[other]) < cost(left[chosen]) {
                            chosen = other;
                        }
                    }
                }
                axes[index] = Some(left.remove(chosen)).filter(|axis| axis.extent <= class.slots[index].largest)?;
            }
        }
        left.is_empty().then_some(())?;
        let (elements, alignments) = (turned(self.elements, is_swapped), turned(self.alignments, is_swapped));
        let is_empty = self.axes.iter().any(|axis| axis.extent == 0);
        let mut form = Form { class, elements, contiguity: Contiguity::default(), is_empty };
        form.contiguity = table.contiguity(&form, types, &axes, alignments)?;
        Some(Placement { form, axes, alignments, is_swapped, seconds: 0.0 })
    }
}

/// What the copy of `tensor` has for its three tensors, given that of the tensor itself and of its dense form.
fn ends<T>(tensor: usize, own: T, dense: T, none: T) -> [T; 3] {
    if tensor == RESULT { [dense, none, own] } else { [own, none, dense] }
}
