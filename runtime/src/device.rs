//! What CUDA, HIP, the host and the simulator have in common.

use miette::Diagnostic;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{any::Any, sync::Arc};
use thiserror::Error;

/// Memory and a way to run kernels on it.
///
/// # Safety
/// Only einsmith's own crates implement it. Safe calls trust a device's name and the addresses that it gives.
pub unsafe trait Device: Send + Sync {
    /// What the device is.
    fn info(&self) -> &DeviceInfo;

    /// The address, a multiple of 256, of `bytes` of new memory.
    #[doc(hidden)]
    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError>;

    /// The bytes that could be allocated now, or all of the device's where it does not tell.
    fn free_bytes(&self) -> u64 {
        self.info().memory
    }

    /// Gives memory back, after the work queued so far on any stream.
    ///
    /// # Safety
    /// `address` came from [`Device::allocate`] and nothing uses it afterwards.
    #[doc(hidden)]
    unsafe fn free(&self, address: u64);

    /// Copies to the device.
    ///
    /// # Safety
    /// `address` starts `bytes.len()` bytes of this device's memory.
    #[doc(hidden)]
    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<(), DeviceError>;

    /// Copies from the device, after the work queued so far.
    ///
    /// # Safety
    /// `address` starts `bytes.len()` bytes of this device's memory.
    #[doc(hidden)]
    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<(), DeviceError>;

    /// Loads the kernel `entry` of `code`.
    ///
    /// # Safety
    /// `code` came from the compiler, for this device's target.
    #[doc(hidden)]
    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError>;

    /// Encodes a launch once, so that repeating it is cheap.
    #[doc(hidden)]
    fn prepare(&self, module: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError>;

    /// Calls `work` once for each number below `workers`. The host does so on several threads, each of which then runs
    /// its own launches alone.
    #[doc(hidden)]
    fn share(&self, workers: u64, work: &(dyn Fn(u64) -> Result<(), DeviceError> + Sync)) -> Result<(), DeviceError> {
        (0..workers).try_for_each(work)
    }

    /// Waits for the work queued on `stream`.
    fn synchronize(&self, stream: Stream) -> Result<(), DeviceError>;

    /// Whether launches on `stream` go into a graph, and do not run.
    #[doc(hidden)]
    fn is_capturing(&self, _stream: Stream) -> bool {
        false
    }

    /// Whether kernels can use the process's own memory, as well as what [`Device::allocate`] gives.
    fn uses_host_memory(&self) -> bool {
        false
    }

    /// Copies within the device, after the work queued so far.
    ///
    /// # Safety
    /// `to` and `from` each start `bytes` of this device's memory, and the two do not overlap.
    #[doc(hidden)]
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), DeviceError> {
        let mut staged = vec![0; bytes];
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.download(from, &mut staged).and_then(|()| self.upload(to, &staged)) }
    }

    /// Records `launches` to be timed together: as a graph between events on CUDA, between events on HIP, and by the
    /// wall clock elsewhere.
    #[doc(hidden)]
    fn record<'a>(&'a self, launches: Vec<&'a dyn Prepared>) -> Result<Box<dyn Recording + 'a>, DeviceError> {
        Ok(Box::new(WallClock(launches)))
    }
}

/// Launches that are ready to be timed.
pub trait Recording {
    /// Runs them all, waits, and gives the time that they took together.
    ///
    /// # Safety
    /// As [`Prepared::launch`], for each.
    unsafe fn replay(&mut self) -> Result<Duration, DeviceError>;
}

/// Times launches that end before they return.
struct WallClock<'a>(Vec<&'a dyn Prepared>);

impl Recording for WallClock<'_> {
    unsafe fn replay(&mut self) -> Result<Duration, DeviceError> {
        let start = Instant::now();
        // SAFETY: the caller vouches for each launch.
        self.0.iter().try_for_each(|launch| unsafe { launch.launch(Stream::default()) })?;
        Ok(start.elapsed())
    }
}

/// A loaded kernel, in the form of the device that loaded it.
pub type Module = Arc<dyn Any + Send + Sync>;

/// Keeps a loaded kernel for good once a graph has it, since nothing tells when the graph is gone.
#[derive(Default)]
pub(crate) struct Keeper(AtomicBool);

impl Keeper {
    /// Called before each launch of `kernel`, with the question whether that is captured.
    pub fn keep_if<T>(&self, kernel: &Arc<T>, is_captured: impl FnOnce() -> bool) {
        if !self.0.load(Ordering::Relaxed) && is_captured() && !self.0.swap(true, Ordering::Relaxed) {
            std::mem::forget(Arc::clone(kernel));
        }
    }
}

/// A launch that is ready to be queued.
pub trait Prepared: Send + Sync {
    /// Queues the launch; the host and the simulator run it at once.
    ///
    /// # Safety
    /// The memory that its arguments name stays valid, and free of other writers, until it ends.
    unsafe fn launch(&self, stream: Stream) -> Result<(), DeviceError>;
}

/// A CUDA or HIP stream handle. The default value is the default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(pub(crate) usize);

impl Stream {
    /// The stream with this `CUstream` or `hipStream_t`.
    ///
    /// # Safety
    /// `handle` is 0, or a stream that outlives every use of the value and belongs to the device that it is used with.
    pub unsafe fn from_raw(handle: usize) -> Stream {
        Stream(handle)
    }
}

/// Facts about a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The name that selects it, such as `cuda:0` or `sim:gfx942`.
    pub id: String,
    /// The product's name.
    pub model: String,
    /// The targets whose code it runs, best first.
    pub targets: Vec<String>,
    /// Multiprocessors, compute units or worker threads.
    pub units: u32,
    /// Its memory in bytes.
    pub memory: u64,
    /// The driver's version, where there is a driver.
    pub driver: Option<String>,
    /// What its driver says of its speed.
    #[doc(hidden)]
    pub rating: Rating,
}

/// The figures of a GPU that its driver reports. Each is 0 where that gives none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rating {
    /// The highest clock of its units.
    pub clock_kilohertz: u32,
    /// The highest clock of its memory. How many bits a wire moves in one cycle depends on the kind of memory.
    pub memory_kilohertz: u32,
    /// The width of its memory's bus.
    pub bus_bits: u32,
    /// The size of its L2 cache.
    pub cache_bytes: u32,
}

impl Rating {
    /// The rating that `ask` gives for these four attributes, which are in the order of the fields.
    pub(crate) fn of<A>(attributes: [A; 4], ask: impl Fn(A) -> Result<i32, DeviceError>) -> Rating {
        let [clock_kilohertz, memory_kilohertz, bus_bits, cache_bytes] =
            attributes.map(|attribute| ask(attribute).map_or(0, |value| value.max(0) as u32));
        Rating { clock_kilohertz, memory_kilohertz, bus_bits, cache_bytes }
    }
}

impl DeviceInfo {
    /// The error for an allocation of `needed` bytes where `available` are free.
    pub(crate) fn out_of_memory(&self, needed: usize, available: u64) -> DeviceError {
        DeviceError::OutOfMemory { device: self.id.clone(), needed: needed as u64, available }
    }

    /// The error for a launch that was meant for another kind of device.
    pub(crate) fn foreign_module(&self) -> DeviceError {
        DeviceError::Unavailable { device: self.id.clone(), reason: "the kernel is for another device".to_owned() }
    }
}

/// A [`Launch`](crate::manifest::Launch) with every expression evaluated.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ResolvedLaunch {
    pub grid: u32,
    pub block: u32,
    pub cluster: u32,
    pub shared_bytes: u32,
    pub overlaps_previous: bool,
    pub args: Vec<LaunchArg>,
}

/// An [`Arg`](crate::manifest::Arg) with its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LaunchArg {
    /// A pointer, and the addresses of its tensor from the lowest to one past the highest.
    Pointer(u64, std::ops::Range<u64>),
    /// An integer or the bits of a scalar.
    Word(u64),
    /// A descriptor for the tensor memory accelerator (TMA).
    TensorMap(Box<ResolvedTensorMap>),
}

/// A [`TensorMapSpec`](crate::manifest::TensorMapSpec) with every expression evaluated.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ResolvedTensorMap {
    pub address: u64,
    pub element_bytes: u32,
    /// Whether they are `f32`, which a store may add.
    pub is_single: bool,
    pub extents: Vec<u64>,
    pub strides: Vec<u64>,
    pub sides: Vec<u32>,
    pub swizzle: u32,
}

/// A failure of a device or its driver.
#[derive(Debug, Error, Diagnostic)]
#[non_exhaustive]
pub enum DeviceError {
    /// The simulator saw a kernel do something that is not allowed.
    #[error("{0}")]
    #[diagnostic(code(device::fault))]
    Fault(String),

    /// No device has this name.
    #[error("there is no device called `{0}`")]
    #[diagnostic(
        code(device::unknown),
        help("devices are called `cuda`, `cuda:N`, `hip`, `hip:N`, `cpu` and, with the compiler, `sim:TARGET`")
    )]
    Unknown(String),

    /// The device's driver or the device itself is missing.
    #[error("cannot use `{device}`: {reason}")]
    #[diagnostic(code(device::unavailable), help("`einsmith devices` lists the devices of this machine"))]
    Unavailable {
        /// The name that was asked for.
        device: String,
        /// What is missing.
        reason: String,
    },

    /// A GPU's driver is installed, and does not start.
    #[error("cannot use `{device}`: {reason}")]
    #[diagnostic(code(device::broken), help("mend the driver, or name another device, as in `--device cpu`"))]
    Broken {
        /// The name that was asked for.
        device: String,
        /// The driver's error, or the loader's.
        reason: String,
    },

    /// A call to the driver failed.
    #[error("{call} failed with {status}")]
    #[diagnostic(code(device::driver))]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// The driver's name for the error.
        status: String,
    },

    /// The device refused a kernel's code.
    #[error("cannot load the kernel `{entry}`: {reason}")]
    #[diagnostic(code(device::load))]
    Load {
        /// The kernel's symbol.
        entry: String,
        /// The error, with the driver's log if it kept one.
        reason: String,
    },

    /// An allocation does not fit.
    #[error("not enough memory on {device}: {needed} bytes are needed, and {available} are available")]
    #[diagnostic(code(device::out_of_memory), help("that is {:.1} GB against {:.1}: use smaller sizes or narrower types", *needed as f64 / 1e9, *available as f64 / 1e9))]
    OutOfMemory {
        /// The device's name.
        device: String,
        /// The bytes asked for.
        needed: u64,
        /// The bytes that are free, or all the device's bytes where it does not tell.
        available: u64,
    },

    /// The host asked for the call to stop.
    #[error("the call was interrupted")]
    #[diagnostic(code(device::interrupted))]
    #[doc(hidden)]
    Interrupted,

    /// A launch has more work-groups than the device can start.
    #[error("the launch needs {grid} work-groups, but the device starts at most {limit}")]
    #[diagnostic(code(device::grid), help("use larger tiles, or split the problem"))]
    Grid {
        /// The work-groups asked for.
        grid: i64,
        /// The most that the device takes.
        limit: u32,
    },

    /// A copy does not fit its buffer.
    #[error("cannot copy {given} bytes to or from a buffer of {buffer}")]
    #[diagnostic(code(device::length))]
    Length {
        /// The buffer's size in bytes.
        buffer: usize,
        /// The other side's size in bytes.
        given: usize,
    },
}
