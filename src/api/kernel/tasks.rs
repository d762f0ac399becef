//! A call as tasks that other processes run. Whoever uses this sends them, and combines what they give.

use super::einsums::first_within;
use super::policy::Specialize;
use super::{Body, Kernel};
use crate::api::error;
use crate::api::{Error, cache};
use einsmith_compiler::Cap;
use einsmith_compiler::expression::{Precision, ReduceOp};
use einsmith_compiler::network::Network;
use einsmith_compiler::order::{Cut, Order};
use einsmith_compiler::program::{Einsum, Feed, Procedure, Round, Spread, Total};
use einsmith_runtime::{Argument, Element, Kind, Problem, Signature, View, interrupt};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The workspace of a task when no cap is given. What a worker has free must not decide, or its bits would follow that.
pub(super) const TASK_WORKSPACE: u64 = 2 << 30;

/// All of a call but its tensors.
#[derive(Serialize, Deserialize)]
pub struct Tasks {
    pub(in crate::api) spread: Spread,
    /// For an einsum, what takes the place of the task's source.
    pub(in crate::api) einsum: Option<Stepped>,
    pub(super) max_workspace: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::api) struct Stepped {
    pub(in crate::api) signature: Signature,
    pub(in crate::api) precision: Precision,
    pub(super) order: Order,
}

impl Kernel {
    /// The tasks that compute `problem`, which has no empty extent. They depend on its extents alone.
    #[doc(hidden)]
    pub fn tasks(&self, problem: &Problem) -> Result<Tasks, Error> {
        let (einsums, path, precision) = match &self.shared.body {
            Body::Einsum { einsums, path, precision, .. } => (einsums, path.as_ref(), *precision),
            Body::Library => return Err(Error::NoSource(self.signature().name.clone())),
            Body::Source(variants) => {
                let (program, problem) = (variants.program().clone(), problem.clone());
                let spread =
                    error::contain(|| Ok::<_, Error>(interrupt::abandonable(move || program.spread(&problem))??))?;
                return Ok(Tasks::of_source(spread, self.max_workspace));
            }
        };
        let network = Network::written(self.signature(), problem);
        // This settles on `TASK_WORKSPACE`, and gives way where that cannot be met.
        let cap = self.max_workspace.map_or(Cap::Free(2 * TASK_WORKSPACE), Cap::Given);
        let attempt = |bytes| Ok(einsums.in_tasks(&network.graph(), path, network.room(bytes))?.map(|it| (it, bytes)));
        let ((cuts, order), bytes) = first_within(cap, attempt)?;
        let (spread, signature) = of_einsum(self.signature(), problem, cuts, network.partial_type(false));
        Ok(Tasks { spread, einsum: Some(Stepped { signature, precision, order }), max_workspace: Some(bytes) })
    }
}

/// An einsum's tasks along `cuts`, and their signature. Parts that are added up have the type `wide`.
fn of_einsum(whole: &Signature, problem: &Problem, cuts: Vec<Cut>, wide: Element) -> (Spread, Signature) {
    let axes = |position: usize| {
        let extents = whole.parameters[position].shape.iter().flatten();
        extents.map(|&extent| cuts.iter().position(|cut| cut.index == extent)).collect_vec()
    };
    let (last, result, mut signature) = (whole.result_position(), whole.result().element, whole.clone());
    let reduced = (0..cuts.len()).filter(|&cut| !axes(last).contains(&Some(cut))).collect_vec();
    let element = if reduced.is_empty() { result } else { wide };
    signature.parameters[last].element = element;
    let reduction = if element.kind() == Kind::Bool { ReduceOp::Any } else { ReduceOp::Sum }.to_string();
    let total = Total { element, shape: problem.shape(whole, last), axes: axes(last), reduced, reduction };
    let extents = whole.result().shape.iter().flatten().map(|&extent| whole.extents[extent].clone()).collect_vec();
    let copy = [element, result].map(|element| (element, (0..extents.len()).collect_vec()));
    let text = Einsum::source(&Einsum::declare(extents, copy.into())).text.to_string();
    let task = Procedure { text: String::new(), feeds: (0..last).map(|it| Feed::Input(it, axes(it))).collect() };
    let finish = Procedure { text, feeds: vec![Feed::Input(last, Vec::new())] };
    (Spread { rounds: vec![Round { cuts, task, totals: vec![total] }], finish }, signature)
}

impl Tasks {
    /// The build of einsmith, which a worker must share.
    pub const BUILD: &str = env!("EINSMITH_BUILD");

    /// Those of a contraction from source, each within `max_workspace`.
    pub fn of_source(spread: Spread, max_workspace: Option<u64>) -> Tasks {
        Tasks { spread, einsum: None, max_workspace }
    }

    /// What [`Compiler::worker`](crate::Compiler::worker) takes.
    pub fn encode(&self) -> Vec<u8> {
        cache::encode(self)
    }

    /// The numbers of the tasks of each round, and what they come to.
    pub fn rounds(&self) -> Vec<(Range<u64>, &[Total])> {
        let mut end = 0;
        let numbers = |round: &Round| {
            end..{
                end += Cut::slices(&round.cuts) as u64;
                end
            }
        };
        self.spread.rounds.iter().map(numbers).zip(self.spread.rounds.iter().map(|it| &*it.totals)).collect()
    }

    /// Whether they need the input at `position`. The totals count on from the call's inputs.
    pub fn reads(&self, position: usize) -> bool {
        let mut feeds = self.spread.rounds.iter().flat_map(|round| &round.task.feeds);
        feeds.any(|feed| matches!(feed, Feed::Input(own, _) if *own == position))
    }

    /// The round of `task`, and the positions that it takes along each cut of that.
    pub fn locate(&self, task: u64) -> (usize, Vec<Range<i64>>) {
        let rounds = self.rounds();
        let round = rounds.partition_point(|(tasks, _)| tasks.end <= task);
        let mut task = task - rounds[round].0.start;
        let slice = |cut: &Cut| {
            let start = (task % cut.count() as u64) as i64 * cut.step;
            task /= cut.count() as u64;
            start..cut.extent.min(start + cut.step)
        };
        (round, self.spread.rounds[round].cuts.iter().rev().map(slice).collect_vec().into_iter().rev().collect())
    }

    /// Computes the results with the `kernel` of the finish.
    pub(in crate::api) fn finish(
        &self,
        kernel: Kernel,
        arguments: &[Argument],
        totals: &[Argument],
    ) -> Result<(), Error> {
        let (feeds, kernel) = (&self.spread.finish.feeds, kernel.with_specialize(Specialize::Always));
        let kernel = self
            .max_workspace
            .filter(|_| self.einsum.is_none())
            .map_or(kernel.clone(), |it| kernel.with_max_workspace(it));
        let (inputs, results) = arguments.split_at(arguments.len() - kernel.signature().results().len());
        let all = [inputs, totals].concat();
        let inputs = feeds.iter().map(|feed| argument(feed, &all, &[], totals[0].address()));
        kernel.run(&inputs.chain(results.iter().cloned()).collect_vec())
    }
}

/// The argument for `feed` in the task that has these `slices`. `spare` is the address of some byte that is not written.
pub(super) fn argument<'a>(feed: &Feed, inputs: &[Argument<'a>], slices: &[Range<i64>], spare: u64) -> Argument<'a> {
    // SAFETY: it has one byte, which is never read.
    let length = |length: i64| unsafe { View::from_raw(Element::U8, spare, &[length], &[0]) }.into();
    match *feed {
        Feed::Input(position, ref axes) => {
            let Argument::Tensor(whole) = &inputs[position] else { return inputs[position].clone() };
            let (mut shape, mut address) = (whole.shape().to_vec(), whole.address());
            for (axis, slice) in axes.iter().enumerate().filter_map(|(axis, cut)| Some((axis, &slices[(*cut)?]))) {
                shape[axis] = slice.end - slice.start;
                address = address
                    .wrapping_add_signed(slice.start * whole.strides()[axis] * i64::from(whole.element().bytes()));
            }
            // SAFETY: it is a part of a view.
            unsafe { View::from_raw(whole.element(), address, &shape, whole.strides()) }.into()
        }
        Feed::Start(cut) => slices[cut].start.into(),
        Feed::Length(extent) => length(extent),
        Feed::SliceLength(cut) => length(slices[cut].end - slices[cut].start),
    }
}
