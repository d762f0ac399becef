//! A variant's launches, evaluated for one problem and waiting for addresses.

use crate::manifest::{Arg, Launch, Storage, TensorMapSpec, Variant};
use crate::problem_builder::check_address;
use crate::strided::Footprint;
use crate::{
    ArgumentLayout, CallError, DeviceError, Executable, HostExpr, LaunchArg, Module, Prepared, Problem, ResolvedLaunch,
    ResolvedTensorMap, Signature, Stream,
};
use std::{ops::Range, sync::Arc};

/// Each temporary starts at a multiple of this, and so must the workspace.
const WORKSPACE_ALIGNMENT: u32 = 256;
/// The most work-groups of one launch, on any device.
const LARGEST_GRID: u32 = i32::MAX as u32;

/// One problem, with its variant chosen and loaded, that can be called at any addresses. Clones are cheap.
///
/// `addresses` has an entry for each parameter, that of element 0 of a tensor and anything for a scalar. Each must be
/// as aligned as the variant needs, which is never more than the problem says.
#[derive(Clone)]
pub struct Binding(Arc<Bound>);

/// The caller's scratch memory for one call at a time, on the call's device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workspace {
    /// Its start, a multiple of 256.
    pub address: u64,
    /// Its size, at least [`Binding::workspace_bytes`].
    pub bytes: usize,
}

struct Bound {
    executable: Executable,
    /// `None` when every result is empty, and there is nothing to do.
    variant: Option<usize>,
    /// For each parameter that is a tensor with elements, its bytes and the alignment that it needs.
    tensors: Vec<Option<(Footprint, u32)>>,
    /// Where each temporary lies in the workspace.
    temporaries: Vec<Range<u64>>,
    steps: Vec<Step>,
}

/// A launch whose addresses are all 0, and the memory that each of its arguments stands for.
struct Step {
    module: Module,
    launch: ResolvedLaunch,
    storages: Vec<Option<Storage>>,
}

impl Binding {
    pub(crate) fn new(executable: Executable, variant: Option<usize>, problem: &Problem) -> Result<Binding, CallError> {
        let mut bound = Bound { executable, variant, tensors: vec![], temporaries: vec![], steps: vec![] };
        let Some(position) = variant else { return Ok(Binding(Arc::new(bound))) };
        let (executable, signature) = (&bound.executable, bound.executable.signature());
        let (variant, units) = (&executable.manifest().variants[position], executable.device().info().units);
        let resolver = Resolver { signature, problem: least_aligned(signature, variant, problem, units), units };
        bound.tensors = resolver.tensors()?;
        bound.temporaries = resolver.temporaries(variant)?;
        for (launch, module) in variant.launches.iter().zip(executable.modules(position)?) {
            let grid = resolver.natural(&launch.grid)?;
            if grid > LARGEST_GRID.into() {
                let error = DeviceError::Grid { grid: grid as i64, limit: LARGEST_GRID };
                return Err(executable.failure(Some(position), error));
            } else if grid > 0 {
                bound.steps.push(resolver.step(launch, module, grid as u32)?);
            }
        }
        Ok(Binding(Arc::new(bound)))
    }

    /// The schedule of the chosen variant, in source syntax; empty if every result is.
    pub fn schedule(&self) -> &str {
        self.0.variant.map_or("", |variant| &self.0.executable.manifest().variants[variant].schedule)
    }

    /// The scratch memory that a call needs.
    pub fn workspace_bytes(&self) -> usize {
        self.0.temporaries.last().map_or(0, |last| last.end as usize)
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
        self.0.executable.failure(self.0.variant, error)
    }

    pub(super) fn encode(&self, addresses: &[u64], workspace: Workspace) -> Result<Vec<Box<dyn Prepared>>, CallError> {
        self.check_tensors(addresses)?;
        self.check_workspace(addresses, workspace)?;
        let encode = |step: &Step| {
            let mut launch = step.launch.clone();
            for (arg, storage) in launch.args.iter_mut().zip(&step.storages) {
                let Some(storage) = *storage else { continue };
                let (address, range) = self.locate(storage, addresses, workspace.address);
                match arg {
                    LaunchArg::TensorMap(map) => map.address = address,
                    _ => *arg = LaunchArg::Pointer(address, range),
                }
            }
            self.executable().device().prepare(&step.module, &launch).map_err(|error| self.failure(error))
        };
        self.0.steps.iter().map(encode).collect()
    }

    /// The address of element 0 of `storage`, and all its addresses.
    fn locate(&self, storage: Storage, addresses: &[u64], workspace: u64) -> (u64, Range<u64>) {
        match storage {
            Storage::Parameter(position) => match &self.0.tensors[position] {
                Some((footprint, _)) => (addresses[position], footprint.at(addresses[position])),
                None => (0, 0..0),
            },
            Storage::Workspace(temporary) => {
                let Range { start, end } = self.0.temporaries[temporary];
                (workspace + start, workspace + start..workspace + end)
            }
        }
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
        check_address(workspace.address, WORKSPACE_ALIGNMENT, written)?;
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

/// Evaluates the parts of a variant for one problem.
struct Resolver<'a> {
    signature: &'a Signature,
    problem: Problem,
    units: u32,
}

impl Resolver<'_> {
    fn overflow(&self) -> CallError {
        CallError::Overflow(format!("a launch of `{}`", self.signature.name))
    }

    fn integer(&self, expr: &HostExpr) -> Result<i64, CallError> {
        expr.evaluate(&self.problem, self.units).ok_or_else(|| self.overflow())
    }

    fn natural(&self, expr: &HostExpr) -> Result<u64, CallError> {
        self.integer(expr)?.try_into().map_err(|_| self.overflow())
    }

    fn tensors(&self) -> Result<Vec<Option<(Footprint, u32)>>, CallError> {
        let tensor = |(position, argument): (usize, &ArgumentLayout)| {
            let ArgumentLayout::Tensor { strides, alignment } = argument else { return Ok(None) };
            let (parameter, shape) =
                (&self.signature.parameters[position], self.problem.shape(self.signature, position));
            let footprint = Footprint::new(parameter.element.bytes(), &shape, strides);
            if self.signature.result_positions().contains(&position) && footprint.overlaps_itself() {
                return Err(CallError::SelfOverlap { name: parameter.name.clone(), shape, strides: strides.clone() });
            }
            Ok((!footprint.is_empty()).then_some((footprint, *alignment)))
        };
        self.problem.arguments.iter().enumerate().map(tensor).collect()
    }

    fn temporaries(&self, variant: &Variant) -> Result<Vec<Range<u64>>, CallError> {
        let mut end = 0u64;
        let place = |bytes| {
            let start = end.next_multiple_of(WORKSPACE_ALIGNMENT.into());
            end =
                start.checked_add(self.natural(bytes)?).filter(|&end| end < 1 << 62).ok_or_else(|| self.overflow())?;
            Ok(start..end)
        };
        variant.workspace.iter().map(place).collect()
    }

    fn step(&self, launch: &Launch, module: &Module, grid: u32) -> Result<Step, CallError> {
        let &Launch { block, cluster, shared_bytes, overlaps_previous, .. } = launch;
        let args = launch.args.iter().map(|arg| self.arg(arg)).collect::<Result<_, _>>()?;
        Ok(Step {
            module: Arc::clone(module),
            storages: launch.args.iter().map(Arg::storage).collect(),
            launch: ResolvedLaunch { grid, block, cluster, shared_bytes, overlaps_previous, args },
        })
    }

    fn arg(&self, arg: &Arg) -> Result<LaunchArg, CallError> {
        Ok(match arg {
            Arg::Pointer(_) => LaunchArg::Pointer(0, 0..0),
            Arg::Int(value) => LaunchArg::Word(self.integer(value)? as u64),
            Arg::TensorMap(spec) => LaunchArg::TensorMap(self.tensor_map(spec)?),
            &Arg::Scalar(position, part) => {
                let value = self.problem.scalar(position).ok_or_else(|| self.overflow())?;
                let value = if part == 0 { value } else { value.imaginary().into() };
                LaunchArg::Word(self.signature.parameters[position].element.real().encode(value) as u64)
            }
        })
    }

    fn tensor_map(&self, spec: &TensorMapSpec) -> Result<ResolvedTensorMap, CallError> {
        let naturals = |values: &[HostExpr]| values.iter().map(|value| self.natural(value)).collect::<Result<_, _>>();
        Ok(ResolvedTensorMap {
            address: 0,
            element_bytes: spec.element.bytes(),
            extents: naturals(&spec.extents)?,
            strides: naturals(&spec.strides)?,
            sides: spec.sides.clone(),
            swizzle: spec.swizzle,
        })
    }
}
