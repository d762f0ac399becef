//! The general kernels of a GPU. A tile has one value of all but the innermost index of each group.

use super::form::Group::{Batch, Column, Reduced, Row};
use super::form::{Axis, Class, Contiguity, Form, Group, Kind, RESULT, Slot};
use super::table::{self, Table, over, slot};
use crate::schedule::{Schedule, SplitK};
use crate::target::{Target, VECTOR_BYTES};
use einsmith_grammar::limits::RANK;
use einsmith_runtime::Element;

/// A further reduced index.
const MORE: Slot = slot(Reduced, 1, 1);

const SMALL: Class = Class {
    name: "small",
    kind: Kind::Matrix,
    slots: &[slot(Row, 32, 384), slot(Reduced, 32, 256), MORE, MORE, slot(Column, 32, 384)],
    outer: 4,
    ways: 1,
};
/// The compiler chooses its tile. It has so few indices that the tensor memory accelerator can load it.
const LARGE: Class = Class {
    name: "large",
    slots: &[slot(Row, 128, 4096), slot(Reduced, 32, 2048), slot(Column, 128, 4096)],
    outer: 1,
    ..SMALL
};
/// Few tiles, and a long sum.
const LONG: Class = Class {
    name: "long",
    slots: &[slot(Row, 32, 64), slot(Reduced, 32, 16384), MORE, slot(Column, 32, 64)],
    outer: 2,
    ways: 32,
    ..SMALL
};
const ACROSS: Class = Class {
    name: "across",
    kind: Kind::Across,
    slots: &[slot(Batch, 32, 1024), slot(Batch, 4, 64), slot(Reduced, 8, 16), MORE, MORE],
    outer: 3,
    ways: 1,
};
const LONG_ACROSS: Class =
    Class { name: "long across", slots: &[slot(Batch, 128, 4096), slot(Reduced, 32, 4096), MORE], ways: 32, ..ACROSS };
const DOT: Class = Class {
    name: "dot",
    kind: Kind::Dot,
    slots: &[slot(Batch, 4, 4096), slot(Reduced, 256, 2048), MORE, MORE],
    ..ACROSS
};
const LONG_DOT: Class =
    Class { name: "long dot", slots: &[slot(Batch, 1, 2), slot(Reduced, 2048, 1 << 21), MORE], ways: 256, ..DOT };
const LINE: Class = Class { name: "line", kind: Kind::Map, slots: &[slot(Batch, 1024, 1 << 20)], ..ACROSS };
const SQUARE: Class = Class { name: "square", slots: &[slot(Batch, 32, 1024), slot(Batch, 32, 1024)], ..LINE };
const BOX: Class = Class {
    name: "box",
    slots: &[slot(Batch, 8, 64), slot(Batch, 8, 64), slot(Batch, 4, 16), slot(Batch, 2, 16)],
    outer: 6,
    ..LINE
};
const CLASSES: &[Class] = &[
    SMALL,
    LARGE,
    LONG,
    ACROSS,
    LONG_ACROSS,
    DOT,
    LONG_DOT,
    LINE,
    SQUARE,
    BOX,
    Class { outer: 20, ..BOX },
    Class { outer: RANK - 4, ..BOX },
];

const LAUNCH_SECONDS: f64 = 2.5e-6;
/// The work-groups of one launch that every device starts, whatever their size.
const MOST_GROUPS: f64 = (1 << 22) as f64;
/// The bytes that one access to memory fetches at least, and those that a unit gets in a cycle.
const SECTOR: f64 = 32.0;
const BYTES_PER_CYCLE: f64 = 40.0;
/// The cycles that a work-group waits at its start and end, and in each step, and how many on a unit wait together.
const WAITS: [f64; 2] = [1500.0, 400.0];
const RESIDENT: f64 = 6.0;

pub struct Gpu {
    pub target: &'static Target,
    pub units: u32,
}

impl Gpu {
    /// The terms that a unit sums in a cycle.
    fn rate(&self, form: &Form) -> f64 {
        let ((bytes, parts), speeds) = (table::widest(form), self.target.speeds);
        let is_narrow = form.elements[..RESULT].iter().flatten().all(|element| element.bytes() < 4);
        let scalar = f64::from(if bytes == 8 { speeds.f64_rate } else { speeds.f32_rate }) / f64::from(parts * parts);
        let share = if form.class.name == LARGE.name { 0.8 } else { 0.4 };
        match form.class.kind {
            Kind::Matrix if is_narrow => share * scalar * if form.contiguity.is_aligned { 24.0 } else { 6.0 },
            Kind::Matrix if bytes == 8 => share * scalar * 2.0,
            Kind::Matrix => share * scalar,
            _ => scalar / 16.0,
        }
    }
}

impl Table for Gpu {
    fn classes(&self) -> &'static [Class] {
        CLASSES
    }

    fn grain(&self, form: &Form, group: Group) -> i64 {
        form.class.slots().find(|slot| slot.group == group).map_or(1, |slot| slot.tile.into())
    }

    fn scatter(&self, _: &Form, _: Group) -> f64 {
        0.7
    }

    fn contiguity(&self, form: &Form, axes: &[Axis], alignments: [u32; 3]) -> Option<Contiguity> {
        let class = form.class;
        let mut unit = [None; 3];
        for (tensor, _) in form.tensors() {
            let is_fast = |index: usize, slot: Slot| match tensor {
                RESULT => slot.group != Row && index == class.inner(slot.group),
                _ => index == class.inner(slot.group) || class.name == SQUARE.name,
            };
            let fast = class
                .slots()
                .enumerate()
                .filter(|&(index, slot)| slot.tile > 1 && slot.group.moves(tensor) && is_fast(index, slot));
            unit[tensor] = fast.map(|(index, _)| index).find(|&index| axes[index].strides[tensor] == 1);
        }
        // A sum's one result gains nothing, and a form for each mixture of the others would make too many.
        if class.kind != Kind::Matrix && class.kind != Kind::Map {
            unit[RESULT] = None;
        }
        let matters = |tensor: &usize| *tensor != RESULT || matches!(class.kind, Kind::Matrix | Kind::Map);
        if class.name == BOX.name || form.tensors().any(|(tensor, _)| matters(&tensor) && unit[tensor].is_none()) {
            return (class.name != LARGE.name).then(Contiguity::default);
        }
        let is_whole = |(tensor, element): (usize, Element)| {
            let (Some(along), vector) = (unit[tensor], i64::from(VECTOR_BYTES / element.bytes())) else { return true };
            let steps = class
                .slots()
                .zip(axes)
                .enumerate()
                .filter(|(_, (slot, axis))| slot.group.moves(tensor) && axis.extent > 1);
            let mut steps =
                steps.map(|(index, (_, axis))| if index == along { axis.extent } else { axis.strides[tensor] });
            alignments[tensor] >= VECTOR_BYTES && steps.all(|step| step > 0 && step % vector == 0)
        };
        // Wide elements gain little from vectors, and one kernel then serves odd and even extents.
        let gains = class.name == LARGE.name || form.tensors().any(|(_, element)| element.bytes() < 8);
        Some(Contiguity { unit, is_aligned: gains && form.tensors().all(is_whole) })
    }

    fn seconds(&self, form: &Form, axes: &[Axis]) -> f64 {
        let (class, speeds, units) = (form.class, self.target.speeds, f64::from(self.units));
        let ([tiles, steps], ways) = (table::tiles(form, axes), f64::from(class.ways));
        let (groups, steps) = (tiles * ways, (steps / ways).ceil());
        if groups > MOST_GROUPS {
            return f64::INFINITY;
        }
        let moving = |(tensor, element): (usize, Element)| {
            let side = |slot: Slot, axis: &Axis| match axis.strides[tensor] {
                0 => 1.0,
                _ => axis.extent.min(slot.tile.into()) as f64,
            };
            let along = class.slots().zip(axes).find(|(_, axis)| axis.strides[tensor] == 1);
            let is_followed =
                form.contiguity.unit[tensor].is_some() || axes[class.inner(class.kind.lanes())].is_unit(tensor);
            let run = along.filter(|_| is_followed).map_or(1.0, |(slot, axis)| side(slot, axis));
            let least = if form.contiguity.is_aligned { 1 } else { 4 };
            over(form, axes, side) * (SECTOR / run).max(element.bytes().max(least).into()) / BYTES_PER_CYCLE
        };
        let [loading, storing] = [false, true].map(|is_result| {
            form.tensors().filter(|(tensor, _)| (*tensor == RESULT) == is_result).map(moving).sum::<f64>()
        });
        let step = loading.max(over(form, axes, |slot, _| slot.tile.into()) / self.rate(form));
        let busy = (groups / units).ceil() * (steps * step + storing + 30.0 * axes.len() as f64);
        let waiting = (groups / units / RESIDENT).ceil() * (WAITS[0] + steps * WAITS[1]);
        let joining = if class.ways > 1 { LAUNCH_SECONDS } else { 0.0 };
        LAUNCH_SECONDS + joining + (busy.hypot(waiting) / speeds.clock).max(table::bytes(form, axes) / speeds.bandwidth)
    }

    fn launch_seconds(&self) -> f64 {
        LAUNCH_SECONDS
    }

    fn schedule(&self, form: &Form) -> Schedule {
        let class = form.class;
        let mut tile = table::tile(form);
        tile.retain(|(_, side)| class.name != LARGE.name || *side == 1);
        let split_k = (class.kind != Kind::Map).then_some(SplitK { ways: class.ways, ..SplitK::default() });
        Schedule { tile, split_k, stream_k: split_k.map(|_| false), ..Schedule::default() }
    }
}
