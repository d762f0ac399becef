//! The general kernels of a CPU. A loop costs little, so their tiles span several indices of each group.

use super::form::Group::{Batch, Column, Reduced, Row};
use super::form::Kind::{Across, Dot, Map, Matrix};
use super::form::Name::{Large, Square, Usual};
use super::form::{Axis, Class, Contiguity, Form, Group, RESULT};
use super::table::{self, Table, Types, pieces};
use crate::schedule::Transport::{Direct, Registers};
use crate::schedule::{Schedule, SplitK};
use crate::target::{Level, Target};
use einsmith_grammar::limits::RANK;
use einsmith_runtime::fork;
use std::sync::LazyLock;

static CLASSES: LazyLock<Vec<Class>> = LazyLock::new(|| {
    let (long, none) = (1 << 20, &[][..]);
    let map = |rank| {
        Class::new(Map, Usual, [&[(2048, 32), (64, 2), (16, 2), (8, 2), (4, 2)], none, none, none], [rank, 0, 0, 0])
    };
    vec![
        // Two vectors of columns, which are contiguous in the result. It packs the second operand as it lies, or transposed.
        Class::new(Matrix, Large, [none, &[(96, 16), (4, 2)], &[(192, 16), (4, 2)], &[(128, 32)]], [2, 2, 2, 1]),
        // One vector of columns, with any strides.
        Class::new(
            Matrix,
            Usual,
            [none, &[(48, 16), (12, 2)], &[(64, 16), (12, 2), (4, 2)], &[(32, 16)]],
            [3, 2, 3, 1],
        ),
        Class::new(Across, Usual, [&[(512, 32), (8, 2)], none, &[(64, 16), (16, 2), (16, 2)], none], [5, 0, 3, 0]),
        Class::new(Dot, Usual, [&[(32, 8), (4, 2)], none, &[(long, 64), (long, 2)], none], [5, 0, 2, 0]),
        Class::new(Map, Square, [&[(128, 32), (128, 32), (4, 2)], none, none, none], [6, 0, 0, 0]),
        map(10),
        map(24),
        map(RANK),
    ]
});

/// The cycles that the host spends on a launch, and that a task takes to find its tile.
const LAUNCH: f64 = 1500.0;
const TASK: f64 = 100.0;
/// The cycles to wake the pool and to wait for it.
const WAKING: f64 = 25e3;

pub struct Cpu {
    pub target: &'static Target,
    pub level: &'static Level,
    pub units: u32,
}

impl Cpu {
    fn width(&self, types: Types) -> i64 {
        (self.level.vector_bytes / types.widest.max(4)).into()
    }

    /// The seconds of a launch whose `tasks` take `cycles` together, beside moving `bytes`.
    fn launch(&self, tasks: f64, cycles: f64, bytes: f64) -> f64 {
        let cycles = cycles + bytes / if bytes > self.level.l2.into() { 8.0 } else { 64.0 };
        let shared = cycles * pieces(tasks.min(1e9) as i64, self.units) / tasks.min(1e9) + WAKING;
        (LAUNCH + cycles.min(shared)) / self.target.speeds.clock
    }
}

impl Table for Cpu {
    fn classes(&self) -> &'static [Class] {
        fork::force(&CLASSES).as_slice()
    }

    fn grain(&self, class: &Class, types: Types, group: Group) -> i64 {
        match group {
            Column if class.name == Large => 2 * self.width(types),
            Row => i64::from(if self.level.registers >= 32 { 8 } else { 6 } / types.parts),
            _ if group == class.kind.lanes() => self.width(types),
            _ => 1,
        }
    }

    fn scatter(&self, class: &Class, group: Group) -> f64 {
        if group == class.kind.lanes() { 1.0 } else { 0.05 }
    }

    fn contiguity(&self, form: &Form, types: Types, axes: &[Axis], _: [u32; 3]) -> Option<Contiguity> {
        let unit = |tensor, indices: &[usize]| indices.iter().copied().find(|&index| axes[index].is_unit(tensor));
        let unit = match form.class.name {
            Large => {
                let [columns, reduced] = [Column, Reduced].map(|group| form.class.inner(group));
                [None, Some(unit(1, &[columns, reduced])?), Some(unit(RESULT, &[columns])?)]
            }
            // Short sides would gain too little for one more kernel.
            Square if axes[0].extent.min(axes[1].extent) <= 2 * self.width(types) || form.elements[1].is_some() => {
                return None;
            }
            Square => [Some(unit(0, &[1])?), None, Some(unit(RESULT, &[0])?)],
            _ => [None; 3],
        };
        Some(Contiguity { unit, ..Contiguity::default() })
    }

    fn seconds(&self, form: &Form, types: Types, axes: &[Axis], bytes: f64) -> f64 {
        let (class, width, parts) = (form.class, self.width(types), f64::from(types.parts));
        let lanes = &axes[class.inner(class.kind.lanes())];
        let access = |tensor: usize| match lanes.strides[tensor] {
            0 | 1 => parts,
            // Each lane then waits for a line of its own.
            stride if stride.abs() >= width && bytes > self.level.l2.into() => 3.0 * parts * width as f64,
            _ => parts * width as f64,
        };
        let reading = access(0) + if form.elements[1].is_some() { access(1) } else { 0.0 };
        let [tiles, values] = table::tiles(class, axes);
        // The register tiles or the steps of a group, and how many of them its innermost loop has.
        let count = |group: Group| {
            let extent = axes[class.inner(group)].extent.max(1);
            let inner = pieces(extent, self.grain(class, types, group));
            (values[group as usize] / extent as f64 * inner, inner)
        };
        let (blocks, tasks) =
            (tiles[Reduced as usize], tiles[Batch as usize] * tiles[Row as usize] * tiles[Column as usize]);
        let (steps, run) = if class.kind == Map { (1.0, 1.0) } else { count(Reduced) };
        let (batches, loops) = (count(Batch).0, 6.0 * steps / run);
        let work = match class.kind {
            Matrix => {
                let vectors = if class.name == Large { 2.0 } else { 1.0 };
                let cells = self.grain(class, types, Row) as f64 * vectors;
                let (step, storing) = (0.6 * cells * parts * parts + 1.0, cells * (access(RESULT) + 4.0 / vectors));
                let packing = 2.0 + if class.name == Large { access(1).min(4.0) } else { access(1) };
                let multiplying = count(Row).0 * (steps * step + loops + blocks * (30.0 + cells) + storing);
                batches * count(Column).0 * (multiplying + tiles[Row as usize] * steps * vectors * packing)
            }
            // Their sums are compensated, so each run of the innermost loop ends in a carry.
            Across => batches * (steps * (3.0 + reading) + 4.0 * loops + 40.0 * blocks + access(RESULT)),
            Dot => batches * (steps * (3.0 + reading) + 4.0 * loops + 60.0),
            Map if class.name == Square => batches * 6.0 * parts,
            Map => batches * (4.0 + reading + access(RESULT)),
        };
        self.launch(tasks, work + TASK * tasks, bytes)
    }

    fn floor(&self, types: Types, terms: f64, bytes: f64) -> f64 {
        let vectors = terms * f64::from(types.parts.pow(2)) / self.width(types) as f64;
        self.launch(self.units.into(), 0.7 * vectors + bytes / 16.0, bytes)
    }

    fn schedule(&self, form: &Form) -> Schedule {
        let (class, names, types) = (form.class, form.class.names(), Types::of(form.elements));
        let grain = |group| (names[class.inner(group)].clone(), self.grain(class, types, group) as u32);
        // A narrow row operand is widened once, as it is packed, and not for each vector of columns.
        let rows = if form.elements[0].is_some_and(|element| element.bytes() < 4) { Registers } else { Direct };
        let (micro, load) = match class.kind {
            Matrix => (vec![grain(Row), grain(Column)], vec![rows, Registers]),
            Across | Dot => (vec![grain(class.kind.lanes())], vec![Direct; form.tensors().count() - 1]),
            Map => (vec![], vec![]),
        };
        Schedule {
            tile: table::tile(class),
            lanes: Some(grain(class.kind.lanes()).0),
            rows: (class.kind == Matrix).then(|| "A".to_owned()),
            split_k: (class.kind != Map).then_some(SplitK { ways: class.ways, ..SplitK::default() }),
            load: ["A", "B"].map(str::to_owned).into_iter().zip(load).collect(),
            micro,
            ..Schedule::default()
        }
    }
}
