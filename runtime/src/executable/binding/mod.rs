//! A variant's launches, evaluated for one problem and waiting for addresses.

mod loops;

use super::resolve::{Addresses, Resolver, Step};
use super::slices::{PreparedSlices, Slices};
use crate::manifest::{Storage, Variant};
use crate::problem_builder::check_address;
use crate::strided::Footprint;
use crate::workspace::{self, Layout};
use crate::{ArgumentLayout, CallError, DeviceError, Executable, Prepared, Problem, Signature, Stream};
pub(super) use loops::Loop;
use loops::PreparedLoop;
use std::{ops::Range, sync::Arc};

/// One problem, with its variant chosen and loaded, that can be called at any addresses. Clones are cheap.
///
/// `addresses` has an entry for each parameter, that of element 0 of a tensor and anything for a scalar. Each must be
/// as aligned as the variant needs, which is never more than the problem says.
#[derive(Clone)]
pub struct Binding(pub(super) Arc<Bound>);

/// The caller's scratch memory for one call at a time, on the call's device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workspace {
    /// Its start, a multiple of 256.
    pub address: u64,
    /// Its size, at least [`Binding::workspace_bytes`].
    pub bytes: usize,
}

pub(super) struct Bound {
    pub executable: Executable,
    /// `None` when it launches nothing itself: every result is empty, or its stages are other bindings.
    pub variant: Option<usize>,
    /// For each parameter that is a tensor with elements, its bytes and the alignment that it needs.
    pub tensors: Vec<Option<(Footprint, u32)>>,
    pub layout: Arc<Layout>,
    pub stages: Vec<Stage>,
}

pub(super) enum Stage {
    Once(Step),
    Sliced(Arc<Slices>),
    /// Another binding, with the memory behind each of its parameters, and the temporary that is its workspace.
    Nested(Binding, Vec<Storage>, usize),
    Loop(Arc<Loop>),
}

impl Stage {
    /// The slices of `stages` that have no others inside.
    pub fn slices(stages: &[Stage]) -> u64 {
        let own = |stage: &Stage| match stage {
            Stage::Once(_) => 0,
            Stage::Sliced(slices) => slices.total,
            Stage::Nested(binding, ..) => binding.slices(),
            Stage::Loop(it) => (it.slices.end - it.slices.start).saturating_mul(Stage::slices(&it.body).max(1)),
        };
        stages.iter().map(own).fold(0, u64::saturating_add)
    }
}

impl Binding {
    pub(crate) fn new(executable: Executable, variant: Option<usize>, problem: &Problem) -> Result<Binding, CallError> {
        let mut bound = Bound { executable, variant, tensors: vec![], layout: Arc::default(), stages: vec![] };
        let Some(position) = variant else { return Ok(Binding(Arc::new(bound))) };
        let (executable, signature) = (&bound.executable, bound.executable.signature());
        let (variant, units) = (&executable.manifest().variants[position], executable.device().info().units);
        let problem = least_aligned(signature, variant, problem, units);
        let resolver = Resolver { signature, windows: &variant.windows, problem, units };
        bound.tensors = tensors(signature, &resolver.problem)?;
        bound.layout = variant.layout(&resolver.problem, units).ok_or_else(|| resolver.overflow())?.into();
        let blame =
            |error| if let CallError::Device(it) = error { executable.failure(Some(position), it) } else { error };
        for (number, (launch, module)) in variant.launches.iter().zip(executable.modules(position)?).enumerate() {
            let stage = match variant.repeats.iter().position(|repeat| repeat.launches.contains(&number)) {
                None => resolver.step(launch, module).map_err(blame)?.map(Stage::Once),
                Some(repeat) if variant.repeats[repeat].launches.start == number => {
                    Some(Stage::Sliced(Slices::new(executable, position, repeat, &resolver).map_err(blame)?.into()))
                }
                Some(_) => None,
            };
            bound.stages.extend(stage);
        }
        Ok(Binding(Arc::new(bound)))
    }

    /// The schedule of the chosen variant, in source syntax; empty if every result is.
    pub fn schedule(&self) -> &str {
        let Bound { executable, variant, .. } = &*self.main().0;
        variant.map_or("", |variant| &executable.manifest().variants[variant].schedule)
    }

    /// The binding whose variant writes the result.
    fn main(&self) -> &Binding {
        if let Some(Stage::Nested(last, ..)) = self.0.stages.last() { last } else { self }
    }

    /// The scratch memory that a call needs.
    pub fn workspace_bytes(&self) -> usize {
        self.0.layout.bytes as usize
    }

    /// The slices that a call is computed in, or 0.
    #[doc(hidden)]
    pub fn slices(&self) -> u64 {
        Stage::slices(&self.0.stages)
    }

    /// Queues one call on `stream`. It touches no device memory but that given, so a CUDA graph can capture it.
    ///
    /// # Safety
    /// As [`Call::launch`](super::Call::launch).
    pub unsafe fn launch(&self, addresses: &[u64], workspace: Workspace, stream: Stream) -> Result<(), CallError> {
        let launches = self.encode(addresses, workspace)?;
        // SAFETY: the caller vouches for the memory.
        launches.iter().try_for_each(|launch| unsafe { launch.launch(stream) }).map_err(|error| self.failure(error))
    }

    pub(crate) fn executable(&self) -> &Executable {
        &self.0.executable
    }

    pub(crate) fn failure(&self, error: DeviceError) -> CallError {
        self.main().executable().failure(self.main().0.variant, error)
    }

    pub(super) fn encode(&self, addresses: &[u64], workspace: Workspace) -> Result<Vec<Box<dyn Prepared>>, CallError> {
        self.check_tensors(addresses)?;
        self.check_workspace(addresses, workspace)?;
        let mut launches = Vec::with_capacity(self.0.stages.len());
        self.encode_checked(&mut addresses.iter().copied(), workspace.address, &mut launches).map(|()| launches)
    }

    fn encode_checked(
        &self,
        addresses: &mut dyn Iterator<Item = u64>,
        workspace: u64,
        launches: &mut Vec<Box<dyn Prepared>>,
    ) -> Result<(), CallError> {
        let locate = |(tensor, address): (&Option<(Footprint, u32)>, u64)| {
            tensor.as_ref().map_or((0, 0..0), |(footprint, _)| (address, footprint.at(address)))
        };
        let parameters = Vec::from_iter(self.0.tensors.iter().zip(addresses).map(locate));
        self.encode_stages(&self.0.stages, &parameters, &self.0.layout, workspace, launches)
    }

    fn encode_stages(
        &self,
        stages: &[Stage],
        parameters: &[(u64, Range<u64>)],
        layout: &Arc<Layout>,
        workspace: u64,
        launches: &mut Vec<Box<dyn Prepared>>,
    ) -> Result<(), CallError> {
        let addresses = Addresses { parameters, temporaries: &layout.places, workspace, worker: 0 };
        for stage in stages {
            match stage {
                Stage::Once(step) => launches
                    .push(step.prepare(&**self.executable().device(), &addresses).map_err(|it| self.failure(it))?),
                Stage::Sliced(slices) => {
                    let (slices, parameters, layout) = (slices.clone(), parameters.to_vec(), layout.clone());
                    launches.push(Box::new(PreparedSlices { slices, parameters, layout, workspace }));
                }
                Stage::Loop(repeated) => {
                    let (whole, repeated) = (self.clone(), repeated.clone());
                    let (parameters, layout) = (parameters.to_vec(), layout.clone());
                    launches.push(Box::new(PreparedLoop { whole, repeated, parameters, layout, workspace }));
                }
                Stage::Nested(binding, tensors, scratch) => {
                    let own = &mut tensors.iter().map(|&tensor| addresses.of(tensor).0);
                    binding.encode_checked(own, addresses.of(Storage::Workspace(*scratch)).0, launches)?;
                }
            }
        }
        Ok(())
    }

    /// The position, bytes and needed alignment of each tensor that has elements.
    fn tensors(&self) -> impl Iterator<Item = (usize, &Footprint, u32)> {
        let tensors = self.0.tensors.iter().enumerate();
        tensors.filter_map(|(position, tensor)| tensor.as_ref().map(|(bytes, needed)| (position, bytes, *needed)))
    }

    fn check_tensors(&self, addresses: &[u64]) -> Result<(), CallError> {
        let signature = self.executable().signature();
        let expected = signature.parameters.len();
        if addresses.len() != expected {
            return Err(CallError::Count { expected, given: addresses.len(), signature: signature.to_string() });
        }
        for (position, _, needed) in self.tensors() {
            check_address(addresses[position], needed, || format!("`{}`", signature.parameters[position].name))?;
        }
        // Results that overlap each other are reported first: a copy of an input mends every other overlap.
        self.check_apart(addresses, signature.result_positions())?;
        self.check_apart(addresses, 0..signature.result_position())
    }

    /// Refuses a result that shares memory with one of the parameters `others`.
    fn check_apart(&self, addresses: &[u64], others: Range<usize>) -> Result<(), CallError> {
        let signature = self.executable().signature();
        for (result, written, _) in self.tensors().filter(|(at, ..)| signature.result_positions().contains(at)) {
            for (position, footprint, _) in self.tensors().filter(|(at, ..)| others.contains(at) && *at != result) {
                let (other, address) = (&signature.parameters[position], addresses[position]);
                let is_in_place = other.may_be_result && address == addresses[result] && footprint.matches(written);
                if !is_in_place && written.overlaps(addresses[result], footprint, address) {
                    let written = format!("the result `{}`", signature.parameters[result].name);
                    return Err(CallError::Overlap { written, other: other.name.clone() });
                }
            }
        }
        Ok(())
    }

    fn check_workspace(&self, addresses: &[u64], workspace: Workspace) -> Result<(), CallError> {
        let needed = self.workspace_bytes();
        if needed == 0 {
            return Ok(());
        } else if workspace.bytes < needed {
            return Err(CallError::Workspace { needed, given: workspace.bytes });
        }
        let written = || "the workspace".to_owned();
        check_address(workspace.address, workspace::ALIGNMENT as u32, written)?;
        let scratch = Footprint::new(1, &[needed as i64], &[1]);
        match self.tensors().find(|&(at, tensor, _)| scratch.overlaps(workspace.address, tensor, addresses[at])) {
            Some((position, ..)) => {
                let other = self.executable().signature().parameters[position].name.clone();
                Err(CallError::Overlap { written: written(), other })
            }
            None => Ok(()),
        }
    }
}

/// `problem` with each alignment as low as the guard allows, so that its launches serve as many addresses as they can.
fn least_aligned(signature: &Signature, variant: &Variant, problem: &Problem, units: u32) -> Problem {
    let mut problem = problem.clone();
    for (position, parameter) in signature.parameters.iter().enumerate() {
        let Some(&ArgumentLayout::Tensor { alignment: given, .. }) = problem.arguments.get(position) else { continue };
        for shift in parameter.element.real().bytes().min(given).trailing_zeros()..=given.trailing_zeros().min(8) {
            if let ArgumentLayout::Tensor { alignment, .. } = &mut problem.arguments[position] {
                *alignment = 1 << shift;
            }
            if variant.accepts(&problem, units) {
                break;
            }
        }
    }
    problem
}

/// For each parameter that is a tensor with elements, its bytes and its alignment.
pub(super) fn tensors(signature: &Signature, problem: &Problem) -> Result<Vec<Option<(Footprint, u32)>>, CallError> {
    let tensor = |(position, argument): (usize, &ArgumentLayout)| {
        let ArgumentLayout::Tensor { strides, alignment } = argument else { return Ok(None) };
        let (parameter, shape) = (&signature.parameters[position], problem.stored_shape(signature, position));
        let footprint = Footprint::new(parameter.element.bytes(), &shape, strides);
        if signature.result_positions().contains(&position) && footprint.overlaps_itself() {
            return Err(CallError::SelfOverlap { name: parameter.name.clone(), shape, strides: strides.clone() });
        }
        Ok((!footprint.is_empty()).then_some((footprint, *alignment)))
    };
    problem.arguments.iter().enumerate().map(tensor).collect()
}
