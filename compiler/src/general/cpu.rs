//! The general kernels of a CPU. A loop costs little, so their tiles span several indices of each group.

use super::form::Group::{Batch, Column, Reduced, Row};
use super::form::{Axis, Class, Contiguity, Form, Group, Kind, RESULT};
use super::table::{self, Table, over, pieces, slot};
use crate::schedule::Transport::{Direct, Registers};
use crate::schedule::{Schedule, SplitK};
use crate::target::{Level, Target};
use einsmith_grammar::limits::RANK;

/// Two vectors of columns. It needs contiguous vectors, which it takes from the second operand as they lie or transposed.
const WIDE: Class = Class {
    name: "wide",
    kind: Kind::Matrix,
    slots: &[slot(Row, 96, 16), slot(Row, 4, 2), slot(Reduced, 192, 16), slot(Reduced, 4, 2), slot(Column, 128, 32)],
    outer: 2,
    ways: 1,
};
/// One vector of columns, with any strides.
const NARROW: Class = Class {
    name: "narrow",
    slots: &[
        slot(Row, 48, 16),
        slot(Row, 12, 2),
        slot(Reduced, 64, 16),
        slot(Reduced, 12, 2),
        slot(Reduced, 4, 2),
        slot(Column, 32, 16),
    ],
    outer: 3,
    ..WIDE
};
const ACROSS: Class = Class {
    name: "across",
    kind: Kind::Across,
    slots: &[
        slot(Batch, 512, 32),
        slot(Batch, 8, 2),
        slot(Reduced, 64, 16),
        slot(Reduced, 16, 2),
        slot(Reduced, 16, 2),
    ],
    outer: 3,
    ways: 1,
};
const DOT: Class = Class {
    name: "dot",
    kind: Kind::Dot,
    slots: &[slot(Batch, 32, 8), slot(Batch, 4, 2), slot(Reduced, 1 << 20, 64), slot(Reduced, 1 << 20, 2)],
    ..ACROSS
};
/// A copy that turns squares of vectors.
const TRANSPOSE: Class = Class {
    name: "transpose",
    kind: Kind::Map,
    slots: &[slot(Batch, 128, 32), slot(Batch, 128, 32), slot(Batch, 4, 2)],
    ..ACROSS
};
const MAP: Class = Class {
    name: "map",
    slots: &[slot(Batch, 2048, 32), slot(Batch, 64, 2), slot(Batch, 16, 2), slot(Batch, 8, 2), slot(Batch, 4, 2)],
    outer: 5,
    ..TRANSPOSE
};
const CLASSES: &[Class] =
    &[WIDE, NARROW, ACROSS, DOT, TRANSPOSE, MAP, Class { outer: 20, ..MAP }, Class { outer: RANK - 5, ..MAP }];

/// The cycles that the host spends on a launch, and that a task takes to find its tile.
const LAUNCH: f64 = 1000.0;
const TASK: f64 = 100.0;
/// The cycles to wake the pool and to wait for it.
const WAKING: f64 = 25e3;

pub struct Cpu {
    pub target: &'static Target,
    pub level: &'static Level,
    pub units: u32,
}

impl Cpu {
    fn width(&self, form: &Form) -> i64 {
        (self.level.vector_bytes / table::widest(form).0.max(4)).into()
    }
}

impl Table for Cpu {
    fn classes(&self) -> &'static [Class] {
        CLASSES
    }

    fn grain(&self, form: &Form, group: Group) -> i64 {
        let (class, parts) = (form.class, i64::from(table::widest(form).1));
        match group {
            _ if group == class.kind.lanes() => self.width(form) * if class.name == WIDE.name { 2 } else { 1 },
            Row => (if self.level.registers >= 32 { 8 } else { 6 }) / parts,
            Batch if class.name == TRANSPOSE.name => self.width(form),
            _ => 1,
        }
    }

    fn scatter(&self, form: &Form, group: Group) -> f64 {
        if group == form.class.kind.lanes() { 1.0 } else { 0.05 }
    }

    fn contiguity(&self, form: &Form, axes: &[Axis], _: [u32; 3]) -> Option<Contiguity> {
        let class = form.class;
        let unit = |tensor, indices: &[usize]| indices.iter().copied().find(|&index| axes[index].is_unit(tensor));
        let unit = if class.name == WIDE.name {
            let [columns, reduced] = [Column, Reduced].map(|group| class.inner(group));
            [None, Some(unit(1, &[columns, reduced])?), Some(unit(RESULT, &[columns])?)]
        } else if class.name == TRANSPOSE.name {
            // Short sides would gain too little for one more kernel.
            let is_long = axes[0].extent.min(axes[1].extent) > self.width(form) * 2 && form.elements[1].is_none();
            [Some(unit(0, &[1]).filter(|_| is_long)?), None, Some(unit(RESULT, &[0])?)]
        } else {
            [None; 3]
        };
        Some(Contiguity { unit, is_aligned: false })
    }

    fn seconds(&self, form: &Form, axes: &[Axis]) -> f64 {
        let (class, width, parts) = (form.class, self.width(form), f64::from(table::widest(form).1));
        let lanes = &axes[class.inner(class.kind.lanes())];
        let access = |tensor: usize| parts * if matches!(lanes.strides[tensor], 0 | 1) { 1.0 } else { width as f64 };
        let reading: f64 =
            form.tensors().filter(|(tensor, _)| *tensor != RESULT).map(|(tensor, _)| access(tensor)).sum();
        let mut counts = [1.0; 2];
        for (index, (slot, axis)) in class.slots().zip(axes).enumerate() {
            let is_inner = index == class.inner(slot.group);
            let grain = if is_inner { self.grain(form, slot.group) } else { 1 };
            counts[usize::from(slot.group == Reduced)] *= pieces(axis.extent, grain);
        }
        let ([registers, steps], [tasks, blocks]) = (counts, table::tiles(form, axes));
        let loops = || 6.0 * steps / pieces(axes[class.inner(Reduced)].extent.max(1), self.grain(form, Reduced));
        let work = match class.kind {
            Kind::Matrix => {
                let vectors = (self.grain(form, Column) / width) as f64;
                let cells = self.grain(form, Row) as f64 * vectors;
                let packed = over(form, axes, |slot, axis| match slot.group {
                    Row => pieces(axis.extent, slot.tile),
                    Column => pieces(axis.extent, width),
                    Batch | Reduced => axis.extent as f64,
                });
                let (step, storing) = (0.6 * cells * parts * parts + 1.0, cells * (access(RESULT) + 4.0 / vectors));
                let packing = 2.0 + if form.contiguity.unit[1].is_some() { access(1).min(4.0) } else { access(1) };
                registers * (steps * step + loops() + blocks * (30.0 + cells) + storing) + packed * packing
            }
            Kind::Across => registers * (steps * (3.0 + reading) + loops() + 40.0 * blocks + access(RESULT)),
            Kind::Dot => registers * (steps * (3.0 + reading) + 2.0 * loops() + 60.0),
            Kind::Map if class.name == TRANSPOSE.name => registers * 6.0 * parts,
            Kind::Map => registers * (4.0 + reading + access(RESULT)),
        };
        let bytes = table::bytes(form, axes);
        let cycles = work + TASK * tasks + bytes / if bytes > self.level.l2.into() { 8.0 } else { 64.0 };
        let shared = cycles * (tasks / f64::from(self.units)).ceil() / tasks + WAKING;
        (LAUNCH + cycles.min(shared)) / self.target.speeds.clock
    }

    fn launch_seconds(&self) -> f64 {
        LAUNCH / self.target.speeds.clock
    }

    fn schedule(&self, form: &Form) -> Schedule {
        let (class, names) = (form.class, form.class.names());
        let grain = |group| (names[class.inner(group)].clone(), self.grain(form, group) as u32);
        let micro = match class.kind {
            Kind::Matrix => vec![grain(Row), grain(Column)],
            Kind::Across | Kind::Dot => vec![grain(class.kind.lanes())],
            Kind::Map => vec![],
        };
        // A narrow row operand is widened once, as it is packed, and not for each vector of columns.
        let is_narrow = form.elements[0].is_some_and(|element| element.bytes() < 4);
        let load = match class.kind {
            Kind::Matrix => vec![if is_narrow { Registers } else { Direct }, Registers],
            Kind::Across | Kind::Dot => vec![Direct; 2],
            Kind::Map => vec![],
        };
        Schedule {
            tile: table::tile(form),
            lanes: Some(grain(class.kind.lanes()).0),
            rows: (class.kind == Kind::Matrix).then(|| "A".to_owned()),
            split_k: (class.kind != Kind::Map).then_some(SplitK { ways: class.ways, ..SplitK::default() }),
            load: load
                .into_iter()
                .zip(["A", "B"])
                .take(form.tensors().count() - 1)
                .map(|(how, name)| (name.to_owned(), how))
                .collect(),
            micro,
            ..Schedule::default()
        }
    }
}
