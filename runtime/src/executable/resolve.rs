//! A manifest's launches with their expressions evaluated, and then with their addresses.

use crate::manifest::{Arg, Launch, Storage, TensorMapSpec, Window};
use crate::workspace::Place;
use crate::{
    CallError, Device, DeviceError, HostExpr, LaunchArg, Module, Prepared, Problem, ResolvedLaunch, ResolvedTensorMap,
    Signature,
};
use std::{ops::Range, sync::Arc};

/// The most work-groups of one launch, on any device.
const LARGEST_GRID: u32 = i32::MAX as u32;

/// A launch whose addresses are all 0, and each argument that is one, with the memory that it stands for and an offset in that.
pub struct Step {
    module: Module,
    launch: ResolvedLaunch,
    storages: Vec<(usize, (Storage, i64))>,
}

/// Where one call's tensors and temporaries are.
pub struct Addresses<'a> {
    /// The address of element 0 of each parameter, and all its addresses.
    pub parameters: &'a [(u64, Range<u64>)],
    pub temporaries: &'a [Place],
    pub workspace: u64,
    /// Whose copies of a repeat's own temporaries are meant.
    pub worker: u64,
}

impl Addresses<'_> {
    /// The address of element 0 of a parameter or a temporary, and all its addresses.
    pub fn of(&self, storage: Storage) -> (u64, Range<u64>) {
        match storage {
            Storage::Parameter(position) => self.parameters[position].clone(),
            Storage::Workspace(temporary) => {
                let Place { bytes, pitch } = &self.temporaries[temporary];
                let base = self.workspace + self.worker * pitch;
                (base + bytes.start, base + bytes.start..base + bytes.end)
            }
            Storage::Window(_) => unreachable!("a window opens on a parameter or a temporary"),
        }
    }
}

impl Step {
    pub fn prepare(&self, device: &dyn Device, addresses: &Addresses) -> Result<Box<dyn Prepared>, DeviceError> {
        let mut launch = self.launch.clone();
        for &(position, (storage, offset)) in &self.storages {
            let (arg, (start, range)) = (&mut launch.args[position], addresses.of(storage));
            match arg {
                LaunchArg::TensorMap(map) => map.address = start.wrapping_add_signed(offset),
                _ => *arg = LaunchArg::Pointer(start.wrapping_add_signed(offset), range),
            }
        }
        device.prepare(&self.module, &launch)
    }
}

/// Evaluates the parts of a variant for one problem, or for one slice of it.
pub struct Resolver<'a> {
    pub signature: &'a Signature,
    pub windows: &'a [Window],
    pub problem: Problem,
    pub units: u32,
}

impl Resolver<'_> {
    pub fn overflow(&self) -> CallError {
        CallError::Overflow(format!("a launch of `{}`", self.signature.name))
    }

    pub fn integer(&self, expr: &HostExpr) -> Result<i64, CallError> {
        expr.evaluate(&self.problem, self.units).ok_or_else(|| self.overflow())
    }

    pub fn natural(&self, expr: &HostExpr) -> Result<u64, CallError> {
        self.integer(expr)?.try_into().map_err(|_| self.overflow())
    }

    /// `None` if the launch has no work-group.
    pub fn step(&self, launch: &Launch, module: &Module) -> Result<Option<Step>, CallError> {
        let grid = match self.natural(&launch.grid)? {
            0 => return Ok(None),
            grid if grid > LARGEST_GRID.into() => {
                return Err(DeviceError::Grid { grid: grid as i64, limit: LARGEST_GRID }.into());
            }
            grid => grid as u32,
        };
        let &Launch { block, cluster, shared_bytes, overlaps_previous, .. } = launch;
        let args = launch.args.iter().map(|arg| self.arg(arg)).collect::<Result<_, _>>()?;
        let locate = |storage| match storage {
            Storage::Window(window) => Ok((self.windows[window].on, self.integer(&self.windows[window].offset)?)),
            whole => Ok((whole, 0)),
        };
        let storages =
            launch.args.iter().enumerate().filter_map(|(at, arg)| Some(locate(arg.storage()?).map(|it| (at, it))));
        Ok(Some(Step {
            module: Arc::clone(module),
            storages: storages.collect::<Result<_, CallError>>()?,
            launch: ResolvedLaunch { grid, block, cluster, shared_bytes, overlaps_previous, args },
        }))
    }

    fn arg(&self, arg: &Arg) -> Result<LaunchArg, CallError> {
        Ok(match arg {
            Arg::Pointer(_) => LaunchArg::Pointer(0, 0..0),
            Arg::Int(value) => LaunchArg::Word(self.integer(value)? as u64),
            Arg::TensorMap(spec) => LaunchArg::TensorMap(self.tensor_map(spec)?.into()),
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
            is_single: spec.element == crate::Element::F32,
            extents: naturals(&spec.extents)?,
            strides: naturals(&spec.strides)?,
            sides: spec.sides.clone(),
            swizzle: spec.swizzle,
        })
    }
}
