//! Writes out the kernels of each run, and the lives of the temporaries.

mod slice;

use super::cost::{Choice, WAYS_PER_WORKER, total_type};
use super::group::Group;
use super::trim::Trim;
use super::{CutExplanation, Role, RunExplanation, Sliced, SlicedKernel};
use crate::contraction::{Contraction, Reduction, Store};
use crate::expression::{Access, Index, LocalId, ReduceOp, Tensor, Value};
use crate::setting::Setting;
use einsmith_runtime::manifest::{Repeat, Storage, Temporary, Window};
use einsmith_runtime::{HostExpr, HostOp};
use itertools::Itertools;
use slice::Slice;
use std::sync::Arc;

/// Builds a [`Sliced`] in the order of its kernels.
pub struct Writer<'a> {
    setting: &'a Setting,
    kernels: &'a [Contraction],
    sliced: Sliced,
}

/// A kernel whose reduction is cut, as three.
struct Totalled {
    start: Contraction,
    /// It adds its part to the totals. They are `totals`, but for an axis over the ways.
    add: Contraction,
    finish: Contraction,
    totals: Storage,
    /// The bytes of one way's totals.
    pitch: HostExpr,
}

impl<'a> Writer<'a> {
    pub fn new(setting: &'a Setting, kernels: &'a [Contraction], stored: &[Arc<Tensor>]) -> Writer<'a> {
        let temporaries =
            stored.iter().map(|tensor| Temporary { bytes: tensor.padded_bytes(), live: 0..0, is_local: false });
        let windows = setting.signature.windows.iter().map(Window::from).collect();
        Writer { setting, kernels, sliced: Sliced { temporaries: temporaries.collect(), windows, ..Sliced::default() } }
    }

    pub fn whole(&mut self, origin: usize) {
        self.push(self.kernels[origin].clone(), origin, Role::Whole);
    }

    fn push(&mut self, contraction: Contraction, origin: usize, role: Role) {
        let (setting, rooms) = (self.setting.clone(), Vec::new());
        self.sliced.kernels.push(SlicedKernel { contraction, setting, rooms, origin, role, times: 1.0 });
    }

    pub fn run(&mut self, group: &Group, trim: Option<&Trim>, choice: &Choice) {
        let trim = trim.filter(|trim| choice.steps[trim.class].is_none());
        let (mut slice, setting) = (Slice::new(group, trim, choice), self.setting);
        let slices = slice.counts.iter().fold(HostExpr::Const(1), |product, count| product * count.clone());
        let cut = || group.classes.iter().zip(&choice.steps).filter_map(|(class, step)| Some((class, (*step)?)));
        let is_totalled = |member: usize| cut().any(|(class, _)| group.adds_up(member, class));
        let ways = match choice.workers {
            1 => 1.into(),
            workers if (0..group.members.len()).any(is_totalled) => {
                setting.typical(&slices).clamp(1, WAYS_PER_WORKER * i64::from(workers)).into()
            }
            _ => slices.clone(),
        };
        for &storage in &group.locals {
            let (Storage::Workspace(position), bytes) = (storage, slice.local_bytes(storage)) else { continue };
            self.sliced.temporaries[position] = Temporary { bytes, live: 0..0, is_local: true };
        }
        let totalled = group.kernels().map(|(member, it)| is_totalled(member).then(|| self.totalled(it, &ways)));
        let totalled = totalled.collect_vec();
        let around = || totalled.iter().zip(&group.members).filter_map(|(it, origin)| Some((it.as_ref()?, *origin)));
        around().for_each(|(totalled, origin)| self.push(totalled.start.clone(), origin, Role::Start));
        around().for_each(|(totalled, _)| slice.add_totals(totalled.totals, totalled.pitch.clone()));
        let member = |(member, whole): (usize, &Contraction)| {
            slice.kernel(member, totalled[member].as_ref().map_or(whole, |it| &it.add), &mut self.sliced.windows)
        };
        let (contractions, first) = (group.kernels().map(member).collect_vec(), self.sliced.kernels.len());
        for (member, (contraction, &origin)) in contractions.into_iter().zip(&group.members).enumerate() {
            let lacking = cut().filter(|(class, _)| class.indices[member].is_none());
            let times =
                lacking.map(|(it, step)| (setting.typical(&it.index.extent) as f64 / step as f64).ceil()).product();
            let (setting, rooms, role) = (slice.setting.clone(), slice.rooms(), Role::Slice(self.sliced.repeats.len()));
            self.sliced.kernels.push(SlicedKernel { contraction, setting, rooms, origin, role, times });
        }
        let launches = first..self.sliced.kernels.len();
        around().for_each(|(totalled, origin)| self.push(totalled.finish.clone(), origin, Role::Finish));

        let cuts = cut().map(|(class, step)| {
            let (index, extent) = (class.index.name.clone(), setting.typical(&class.index.extent));
            CutExplanation { index, extent, step, is_reduced: class.is_reduced }
        });
        self.sliced.runs.push(RunExplanation {
            kernels: group.kernels().map(|(_, kernel)| kernel.name.clone()).collect(),
            slices: setting.typical(&slices) as u64,
            workers: choice.workers,
            cuts: cuts.collect(),
            trimmed: trim.map(|trim| group.classes[trim.class].index.name.clone()),
        });
        let workers = match choice.workers {
            1 => 1.into(),
            // A library may meet more threads than it was compiled for, and gives each its slice.
            _ => HostExpr::Units.apply(HostOp::Min, ways.clone()),
        };
        self.sliced.repeats.push(Repeat { launches, counts: slice.counts, values: slice.values, ways, workers });
    }

    fn totalled(&mut self, kernel: &Contraction, ways: &HostExpr) -> Totalled {
        let (reduction, parallel) = (kernel.reductions().remove(0), &kernel.indices[..kernel.parallel]);
        let (own, op, precision) = (reduction.term.element(), reduction.op, kernel.precision);
        let element = if op == ReduceOp::Sum { total_type(own, self.setting.volume(parallel)) } else { own };
        let (name, position) = (format!("{}_total", kernel.name), self.sliced.temporaries.len());
        let shape = parallel.iter().map(|index| index.extent.clone()).collect_vec();
        let one = Tensor::temporary(name.clone(), element, position, shape.clone());
        let all = Arc::new(Tensor::temporary(name, element, position, [&[ways.clone()][..], &shape].concat()));
        self.sliced.temporaries.push(Temporary { bytes: all.dense_bytes(), live: 0..0, is_local: false });

        let (totals, pitch, way) = (one.storage, one.dense_bytes(), parallel.len());
        let (one, all) = (Access::plain(one.into(), 0..way), Access::plain(all, [way].into_iter().chain(0..way)));
        let names = std::iter::successors(Some("way".to_owned()), |name| Some(format!("{name}_")));
        let name = names.into_iter().find(|name| parallel.iter().all(|index| index.name != *name)).unwrap_or_default();
        let indices = [parallel, &[Index { name, extent: ways.clone() }]].concat();
        let (locals, into) = (kernel.locals.clone(), reduction.into);
        let new = |indices, parallel, reductions: &[Reduction], stores| Contraction {
            name: kernel.name.clone(),
            ..Contraction::new(indices, parallel, locals.clone(), reductions, stores, precision)
        };
        let clear = Store { to: all.clone(), value: Value::Const(element, element.round(op.identity(element))) };
        let sum = Value::Read(one.clone()).binary(op.combine(), Value::Local(own, into).cast(element));
        let join = Reduction { into, op, over: vec![way], term: Value::Read(all) };
        let stores =
            kernel.stores().into_iter().map(|store| Store { value: with_total(&store.value, into, &join), ..store });
        Totalled {
            start: new(indices.clone(), way + 1, &[], vec![clear]),
            add: new(kernel.indices.clone(), way, &[reduction], vec![Store { to: one, value: sum }]),
            finish: new(indices, way, std::slice::from_ref(&join), stores.collect()),
            totals,
            pitch,
        }
    }

    /// Gives each temporary the life from the first kernel that uses it to the last.
    pub fn finish(self) -> Sliced {
        let mut sliced = self.sliced;
        for (position, kernel) in sliced.kernels.iter().enumerate() {
            for access in kernel.contraction.reads().chain(kernel.contraction.writes()) {
                let whole = match access.tensor.storage {
                    Storage::Window(window) => sliced.windows[window].on,
                    whole => whole,
                };
                let Storage::Workspace(temporary) = whole else { continue };
                let Temporary { live, is_local, .. } = &mut sliced.temporaries[temporary];
                let own = match kernel.role {
                    Role::Slice(run) if !*is_local => sliced.repeats[run].launches.clone(),
                    _ => position..position + 1,
                };
                *live = if live.end == 0 { own } else { live.start.min(own.start)..live.end.max(own.end) };
            }
        }
        sliced
    }
}

/// `value` with the outcome of `join` in place of the accumulator `into`.
fn with_total(value: &Value, into: LocalId, join: &Reduction) -> Value {
    value.rewrite(&mut |node| match node {
        Value::Local(own, local) if *local == into => Some(Value::Local(join.term.element(), into).cast(*own)),
        _ => None,
    })
}
