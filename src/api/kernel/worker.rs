//! Runs the tasks of one call. Its code depends on the tasks and on the device, and on nothing that has run before.

use super::einsums::{Einsums, Request, Stepwise};
use super::policy::{Occasion, Specialize};
use super::tasks::{Stepped, TASK_WORKSPACE, Tasks, argument};
use super::{Body, Kernel};
use crate::api::Error;
use crate::api::tunings::Tunings;
use einsmith_compiler::expression::Precision;
use einsmith_compiler::network::Network;
use einsmith_compiler::order::{Cut, Order, Room};
use einsmith_compiler::program::{Feed, Procedure, Round, Total};
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::{Argument, ArgumentLayout, Binding, Buffer, Problem, Stream, Workspace};
use itertools::Itertools;
use std::collections::HashMap;
use std::sync::Arc;

/// The workers among which the tasks are taken to be shared, in judging whether a product earns its own kernel.
const USUAL_WORKERS: u64 = 4;

/// What runs tasks on one device, from any thread.
pub struct Worker {
    tasks: Tasks,
    /// That of each round.
    kernels: Vec<Kernel>,
    /// The launches of an einsum's tasks, by their extents.
    bindings: Mutex<HashMap<Vec<i64>, Binding>>,
    /// Those that no task has now. A new one costs the system a fault for each page.
    workspaces: Mutex<Vec<Buffer>>,
}

impl Worker {
    /// The worker of `tasks`, whose rounds run these `kernels`.
    pub(in crate::api) fn new(tasks: Tasks, kernels: Vec<Kernel>) -> Worker {
        Worker {
            tasks,
            kernels: kernels.iter().map(|kernel| kernel.with_specialize(Specialize::Always)).collect(),
            bindings: Mutex::default(),
            workspaces: Mutex::default(),
        }
    }

    /// The bytes of each part that `task` gives, dense and row-major.
    ///
    /// # Safety
    /// `inputs` are the call's and then the totals of earlier rounds, in the memory of this worker's device. Those that
    /// the tasks do not read may be anything.
    pub unsafe fn run(&self, task: u64, inputs: &[Argument]) -> Result<Vec<Vec<u8>>, Error> {
        let (round, slices) = self.tasks.locate(task);
        let (Round { cuts, task: Procedure { feeds, .. }, totals }, kernel) =
            (&self.tasks.spread.rounds[round], &self.kernels[round]);
        let (device, spare) = (kernel.device(), Buffer::new(kernel.device(), 1)?);
        let shape = |total: &Total| {
            let side =
                |(&extent, cut): (&i64, &Option<usize>)| cut.map_or(extent, |it| slices[it].end - slices[it].start);
            total.shape.iter().zip(&total.axes).map(side).collect_vec()
        };
        let bytes = |total: &Total| shape(total).iter().product::<i64>() as usize * total.element.bytes() as usize;
        let mut parts: Vec<_> = totals.iter().map(|total| Buffer::new(device, bytes(total))).try_collect()?;
        let mut arguments = feeds.iter().map(|feed| argument(feed, inputs, &slices, spare.address())).collect_vec();
        for (part, total) in parts.iter_mut().zip(totals) {
            let shape = shape(total);
            let strides = einsmith_runtime::Order::RowMajor.strides(&shape);
            arguments.push(part.view_mut(total.element, 0, &shape, &strides)?.into());
        }
        // The code must not depend on which task a worker meets first. So it is chosen for the last, whose
        // starts are the largest.
        let mut problem = kernel.signature().problem_of(&arguments)?;
        let mut typical = problem.arguments.clone();
        for ((feed, own), typical) in feeds.iter().zip(&mut problem.arguments).zip(&mut typical) {
            match (feed, own) {
                (Feed::Input(position, axes), ArgumentLayout::Tensor { strides, alignment }) => {
                    *alignment = least_alignment(&inputs[*position], axes, cuts);
                    *typical = ArgumentLayout::Tensor { strides: strides.clone(), alignment: *alignment };
                }
                (&Feed::Start(cut), _) => {
                    *typical = ArgumentLayout::Scalar(((cuts[cut].count() - 1) * cuts[cut].step).into())
                }
                _ => {}
            }
        }
        let binding = self.bind(kernel, &problem, Problem { extents: problem.extents.clone(), arguments: typical })?;
        let bytes = binding.workspace_bytes();
        let idle = self.workspaces.lock().pop().filter(|it| it.len() >= bytes);
        let buffer = idle.map_or_else(|| Buffer::new(device, bytes), Ok)?;
        let (addresses, workspace) =
            (arguments.iter().map(Argument::address), Workspace { address: buffer.address(), bytes });
        // SAFETY: the arguments pose that problem, or a better aligned one, and outlive the wait.
        let launched = unsafe { binding.launch(&addresses.collect_vec(), workspace, Stream::default()) };
        launched.and(device.synchronize(Stream::default()).map_err(Into::into))?;
        self.workspaces.lock().push(buffer);
        Ok(parts.iter().map(Buffer::to_vec).try_collect()?)
    }

    fn bind(&self, kernel: &Kernel, problem: &Problem, typical: Problem) -> Result<Binding, Error> {
        let capped = kernel.with_max_workspace(self.tasks.max_workspace.unwrap_or(TASK_WORKSPACE));
        let (Some(Stepped { order, precision, .. }), Body::Einsum { einsums, .. }) =
            (&self.tasks.einsum, &capped.shared.body)
        else {
            let bind = |kernel: &Kernel| kernel.bind_once(&typical).and_then(|_| kernel.bind_once(problem));
            return match bind(&capped) {
                Err(error) if error.is_of_the_cap() && self.tasks.max_workspace.is_none() => bind(kernel),
                bound => bound,
            };
        };
        if let Some(known) = self.bindings.lock().get(&problem.extents) {
            return Ok(known.clone());
        }
        let binding = self.bind_steps(einsums, &capped, problem, order, *precision)?;
        Ok(self.bindings.lock().entry(problem.extents.clone()).or_insert(binding).clone())
    }

    fn bind_steps(
        &self,
        einsums: &Einsums,
        kernel: &Kernel,
        problem: &Problem,
        given: &Order,
        precision: Precision,
    ) -> Result<Binding, Error> {
        let network = &Network::written(kernel.signature(), problem);
        let order = &|room: Option<Room>| {
            Ok(match room {
                None => Some(Order::whole(given.steps.clone())),
                Some(room) if Some(room.bytes) == kernel.max_workspace => Some(given.clone()),
                Some(room) => network.graph().within(&given.steps, room, true),
            }
            .map(Arc::new))
        };
        let (shell, policy, tunings) =
            (&kernel.shared.shell, kernel.policy(Occasion::Call), &Arc::new(Tunings::default()));
        let request = Request { shell, problem, policy, tunings, precision, path: None, written: &|| kernel.written() };
        let calls = (Cut::slices(&self.tasks.spread.rounds[0].cuts) as u64).div_ceil(USUAL_WORKERS);
        Ok(Stepwise { einsums, request, network, order, calls }.bind()?.0)
    }
}

/// The alignment that every slice of `input` has.
fn least_alignment(input: &Argument, axes: &[Option<usize>], cuts: &[Cut]) -> u32 {
    let Argument::Tensor(view) = input else { return 1 };
    let advance =
        |(cut, stride): (&Option<usize>, &i64)| Some(cuts[(*cut)?].step * stride * i64::from(view.element().bytes()));
    let advances = axes.iter().zip(view.strides()).filter_map(advance);
    1 << advances.fold(view.address() | 16, |bits, advance| bits | advance as u64).trailing_zeros()
}
