//! A device that runs the thread form of GPU kernels on the host, and stops at anything that a GPU may get wrong.
//!
//! `jit` compiles a kernel to a state machine for each thread, and `scheduler` runs one cluster of those at a time.
//! Every access passes through `memory`, for bounds, alignment and initialisation, and through `race`, which compares
//! it with earlier ones by the vector clocks of `clock`. The simulator sees only what the hardware would: statements,
//! descriptor bits and tensor maps, never the layouts that the compiler meant.

mod access;
mod atom;
mod clock;
mod effect;
mod fault;
mod jit;
mod memory;
mod queue;
mod race;
mod scheduler;
#[cfg(test)]
mod tests;

use crate::kernel::{Kernel, Node, verify};
use crate::target::{Backend, Target};
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::{Device, DeviceError, DeviceInfo, LaunchArg, Module, Prepared, ResolvedLaunch, Stream};
use fault::{Outcome, ensure};
use jit::Program;
use memory::{Bytes, Global, Heap};
use scheduler::{Cluster, check_assumption};
use std::sync::Arc;

/// Few, so that a persistent work-group walks several tiles of a small problem.
const UNITS: u32 = 4;
const MEMORY: u64 = 4 << 30;
/// Allocations start at multiples of this and never touch, so that no access can stray from one into the next.
const SPACING: u64 = 1 << 36;

/// The device `sim:TARGET`. Its addresses are its own, not the host's.
pub struct Simulator {
    target: &'static Target,
    info: DeviceInfo,
    heap: Arc<Mutex<Heap>>,
}

/// The code that a [`Simulator`] loads, for a kernel in thread form.
pub fn encode(kernel: &Kernel) -> Vec<u8> {
    postcard::to_stdvec(kernel).expect("the thread form can be serialised")
}

impl Simulator {
    /// A simulator of a GPU target, with nothing allocated.
    pub fn new(target: &'static Target) -> Simulator {
        let info = DeviceInfo {
            id: format!("sim:{}", target.name),
            model: format!("simulated {}", target.name),
            targets: vec![target.name.to_owned()],
            units: UNITS,
            memory: MEMORY,
            driver: None,
            rating: Default::default(),
        };
        Simulator { target, info, heap: Arc::default() }
    }

    /// Calls `visit` with the allocation that holds `len` bytes at `address`, and their range in it.
    fn with_bytes<T>(
        &self,
        address: u64,
        len: usize,
        visit: impl FnOnce(&mut Bytes, std::ops::Range<usize>) -> T,
    ) -> Result<T, DeviceError> {
        let (mut heap, first) = (self.heap.lock(), (address % SPACING) as usize);
        let bytes = heap.get_mut(&(address - first as u64)).filter(|bytes| first + len <= bytes.data.len());
        let outside = || DeviceError::Fault(format!("{len} bytes at {address:#x} are not the simulator's memory"));
        Ok(visit(bytes.ok_or_else(outside)?, first..first + len))
    }
}

fn room(heap: &Heap) -> u64 {
    MEMORY - heap.values().map(|bytes| bytes.data.len() as u64).sum::<u64>()
}

// SAFETY: its name is its own, and it gives out only memory that it has allocated.
unsafe impl Device for Simulator {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        let mut heap = self.heap.lock();
        let free = room(&heap);
        if bytes as u64 > free {
            return Err(DeviceError::OutOfMemory {
                device: self.info.id.clone(),
                needed: bytes as u64,
                available: free,
            });
        }
        let address = (1..).map(|slot| slot * SPACING).find(|address| !heap.contains_key(address)).unwrap_or_default();
        heap.insert(address, Bytes::new(bytes));
        Ok(address)
    }

    fn free_bytes(&self) -> u64 {
        room(&self.heap.lock())
    }

    unsafe fn free(&self, address: u64) {
        self.heap.lock().remove(&address);
    }

    unsafe fn upload(&self, address: u64, source: &[u8]) -> Result<(), DeviceError> {
        self.with_bytes(address, source.len(), |bytes, range| {
            bytes.data[range.clone()].copy_from_slice(source);
            bytes.written[range].fill(true);
        })
    }

    unsafe fn download(&self, address: u64, destination: &mut [u8]) -> Result<(), DeviceError> {
        self.with_bytes(address, destination.len(), |bytes, range| destination.copy_from_slice(&bytes.data[range]))
    }

    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError> {
        let compile = || {
            if self.target.backend == Backend::Host {
                return Err("the simulator runs only GPU targets".into());
            }
            let kernel: Kernel = postcard::from_bytes(code)
                .map_err(|_| "it is scalar code, which the simulator cannot run: use a real device, or the source")?;
            verify(&kernel, self.target)?;
            Program::compile(kernel)
        };
        match compile() {
            Ok(program) => Ok(Arc::new(program)),
            Err(error) => Err(DeviceError::Load { entry: entry.to_owned(), reason: error.to_string() }),
        }
    }

    fn prepare(&self, module: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError> {
        let foreign = |_| DeviceError::Fault("the kernel was loaded by another device".to_owned());
        let program: Arc<Program> = module.clone().downcast().map_err(foreign)?;
        check_launch(&program.kernel, launch)
            .map_err(|fault| DeviceError::Fault(fault.report(&program.kernel, None)))?;
        Ok(Box::new(Launch { program, launch: launch.clone(), heap: self.heap.clone() }))
    }

    fn synchronize(&self, _: Stream) -> Result<(), DeviceError> {
        Ok(())
    }
}

/// Checks that a launch is one that the kernel was written for.
fn check_launch(kernel: &Kernel, launch: &ResolvedLaunch) -> Outcome {
    let ResolvedLaunch { grid, block, cluster, shared_bytes, args, .. } = launch;
    ensure!(
        (*block, *cluster) == (kernel.threads, kernel.cluster),
        "launched as clusters of {cluster} x {block} threads"
    );
    ensure!(grid.is_multiple_of(*cluster), "{grid} work-groups are not whole clusters");
    ensure!(grid.checked_mul(*block).is_some(), "{grid} work-groups are too many to simulate");
    ensure!(*shared_bytes >= kernel.shared_bytes(), "launched with only {shared_bytes} bytes of shared memory");
    ensure!(args.len() == kernel.params.len(), "launched with {} arguments", args.len());
    for (arg, param) in args.iter().zip(&kernel.params) {
        if let LaunchArg::TensorMap(map) = arg {
            scheduler::tensor_copy::check_map(map)
                .map_err(|fault| fault.at(format_args!("argument `{}`", param.name)))?;
        }
    }
    kernel.exprs.ranges().try_for_each(|(node, range)| match *node {
        Node::BlockId if *grid > 0 => check_assumption("the last work-group", i64::from(*grid) - 1, range),
        Node::Param(param) if let LaunchArg::Word(value) = args[param] => {
            check_assumption(&format!("argument `{}`", kernel.params[param].name), value as i64, range)
        }
        _ => Ok(()),
    })
}

struct Launch {
    program: Arc<Program>,
    launch: ResolvedLaunch,
    heap: Arc<Mutex<Heap>>,
}

impl Prepared for Launch {
    unsafe fn launch(&self, _: Stream) -> Result<(), DeviceError> {
        let mut heap = self.heap.lock();
        let mut global = Global::new(&mut heap, &self.program.kernel, &self.launch);
        let mut first_blocks: Vec<_> = (0..self.launch.grid).step_by(self.launch.cluster as usize).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut first_blocks);
        let run = |frames, first_block| Cluster::new(&self.program, &mut global, first_block, frames).run();
        first_blocks.into_iter().try_fold(Vec::new(), run).map(drop).map_err(DeviceError::Fault)
    }
}
