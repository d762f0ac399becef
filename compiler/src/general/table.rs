//! What a kind of target says of its general kernels.

use super::form::{Axis, Class, Contiguity, Form, Group, Slot};
use crate::schedule::Schedule;
use einsmith_runtime::Element;

/// The general kernels of one device, and a rough model of their times. It runs for each new shape, so it must be quick.
pub trait Table {
    /// Its classes. The last are copies that differ only in their rank, the highest last.
    fn classes(&self) -> &'static [Class];

    /// How many values of the innermost index of `group` cost as much as one does.
    fn grain(&self, form: &Form, group: Group) -> i64;

    /// How much longer a tensor that is not contiguous along that index makes the kernel.
    fn scatter(&self, form: &Form, group: Group) -> f64;

    /// What the kernel for `axes` assumes, or `None` if the class has none for their strides.
    fn contiguity(&self, form: &Form, axes: &[Axis], alignments: [u32; 3]) -> Option<Contiguity>;

    /// The seconds that the kernel takes, with its launch.
    fn seconds(&self, form: &Form, axes: &[Axis]) -> f64;

    /// The seconds of a launch that does nothing.
    fn launch_seconds(&self) -> f64;

    /// The items that the model counts on. The compiler chooses the rest.
    fn schedule(&self, form: &Form) -> Schedule;
}

pub const fn slot(group: Group, tile: u32, guide: i64) -> Slot {
    Slot { group, tile, guide }
}

/// How many pieces of `size` cover `extent`.
pub fn pieces(extent: i64, size: impl Into<i64>) -> f64 {
    (extent as f64 / size.into() as f64).ceil()
}

/// The product of what `count` gives for each index of `form`.
pub fn over(form: &Form, axes: &[Axis], count: impl Fn(Slot, &Axis) -> f64) -> f64 {
    form.class.slots().zip(axes).map(|(slot, axis)| count(slot, axis)).product()
}

/// The tiles of the result, and the steps of the reduction in each.
pub fn tiles(form: &Form, axes: &[Axis]) -> [f64; 2] {
    let along = |is_reduced: bool| {
        over(form, axes, |slot, axis| {
            if (slot.group == Group::Reduced) == is_reduced { pieces(axis.extent, slot.tile) } else { 1.0 }
        })
    };
    [along(false), along(true)]
}

/// The bytes of every tensor, once.
pub fn bytes(form: &Form, axes: &[Axis]) -> f64 {
    let size = |(tensor, element): (usize, Element)| {
        let moving = axes.iter().filter(|axis| axis.strides[tensor] != 0);
        moving.map(|axis| axis.extent as f64).product::<f64>() * f64::from(element.bytes())
    };
    form.tensors().map(size).sum()
}

/// The bytes of the widest real number in its tensors, and the parts of a term.
pub fn widest(form: &Form) -> (u32, u32) {
    form.tensors().fold((1, 1), |(bytes, parts), (_, it)| (bytes.max(it.real().bytes()), parts.max(it.parts())))
}

/// The class's whole tile, by name.
pub fn tile(form: &Form) -> Vec<(String, u32)> {
    form.class.names().into_iter().zip(form.class.slots().map(|slot| slot.tile)).collect()
}
