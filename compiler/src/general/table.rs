//! What a kind of target says of its general kernels.

use super::form::{Axis, Class, Contiguity, Form, Group, RESULT};
use crate::facts::Facts;
use crate::schedule::Schedule;
use einsmith_runtime::Element;

/// The general kernels of one device, and a rough model of their times. It runs for each new shape, so it must be quick.
pub trait Table {
    /// Its classes. One with more indices than any other of its kind is the last resort, and comes after them.
    fn classes(&self) -> &'static [Class];

    /// How many values of the innermost index of `group` cost as much as one does.
    fn grain(&self, class: &Class, types: Types, group: Group) -> i64;

    /// How much longer each tensor that is not contiguous along that index makes the kernel.
    fn scatter(&self, class: &Class, group: Group) -> f64;

    /// What the kernel for `axes` assumes, or `None` if its class has none for their strides.
    fn contiguity(&self, form: &Form, types: Types, axes: &[Axis], alignments: [u32; 3]) -> Option<Contiguity>;

    /// The seconds that the kernel takes with its launch, where its tensors have `bytes` together.
    fn seconds(&self, form: &Form, types: Types, axes: &[Axis], bytes: f64) -> f64;

    /// The least seconds of a launch that sums so many `terms` and moves so many `bytes`.
    fn floor(&self, types: Types, terms: f64, bytes: f64) -> f64;

    /// What the code of `form` assumes.
    fn facts(&self, form: &Form) -> Facts {
        form.facts()
    }

    /// The items that the model counts on. The compiler chooses the rest.
    fn schedule(&self, form: &Form) -> Schedule;
}

/// What the models need to know of a kernel's types.
#[derive(Clone, Copy)]
pub struct Types {
    /// The bytes of the widest real number in its tensors.
    pub widest: u32,
    /// The parts of a term: 2 if it is complex.
    pub parts: u32,
    /// Whether each operand has less than 32 bits.
    pub is_narrow: bool,
}

impl Types {
    pub fn of(elements: [Option<Element>; 3]) -> Types {
        let most = |measure: fn(Element) -> u32| elements.into_iter().flatten().map(measure).max().unwrap_or(1);
        Types {
            widest: most(|element| element.real().bytes()),
            parts: most(Element::parts),
            is_narrow: elements[..RESULT].iter().flatten().all(|element| element.bytes() < 4),
        }
    }
}

/// How many pieces of `size` cover `extent`.
pub fn pieces(extent: i64, size: impl Into<i64>) -> f64 {
    let size = size.into();
    if extent <= size { extent.min(1) as f64 } else { (extent as u32).div_ceil(size as u32).into() }
}

/// For each group, the tiles along its indices together, and their values.
pub fn tiles(class: &Class, axes: &[Axis]) -> [[f64; 4]; 2] {
    let (mut tiles, mut values) = ([1.0; 4], [1.0; 4]);
    for (slot, axis) in class.slots.iter().zip(axes) {
        if axis.extent != 1 {
            tiles[slot.group as usize] *= pieces(axis.extent, slot.tile);
            values[slot.group as usize] *= axis.extent as f64;
        }
    }
    [tiles, values]
}

/// The class's whole tile, by name.
pub fn tile(class: &Class) -> Vec<(String, u32)> {
    class.names().into_iter().zip(class.slots.iter().map(|slot| slot.tile)).collect()
}
