//! AMD GPUs, through HIP.

mod api;

use crate::device::Keeper;
use crate::vendor::NoGpu;
use crate::{Device, DeviceError, DeviceInfo, LaunchArg, Module, Prepared, Rating, Recording, ResolvedLaunch, Stream};
use api::{Api, Handle, hip};
use std::ffi::{CStr, CString, c_int};
use std::{ptr, sync::Arc, time::Duration};

/// The GPUs that there is code for. A code object loads on no other.
const TARGETS: [&str; 5] = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"];

/// One AMD GPU.
pub struct Hip {
    gpu: Gpu,
    info: DeviceInfo,
}

/// What is needed to call HIP for one GPU.
#[derive(Clone, Copy)]
struct Gpu {
    api: &'static Api,
    ordinal: c_int,
}

impl Gpu {
    /// Whether `stream` is being captured. The default stream cannot be.
    fn is_capturing(self, stream: Stream) -> bool {
        let mut status = 0;
        // SAFETY: whoever named the stream vouched for it, and HIP only writes the status.
        let ask = |api: &Api| unsafe { hip!(api, hipStreamIsCapturing(stream.0, &mut status)) };
        stream != Stream::default() && self.with(ask).is_ok() && status != 0
    }

    /// Does `work` with this GPU selected, then selects the one that the thread had.
    fn with<T>(self, work: impl FnOnce(&Api) -> Result<T, DeviceError>) -> Result<T, DeviceError> {
        let mut current = 0;
        // SAFETY: HIP only writes the number.
        unsafe { hip!(self.api, hipGetDevice(&mut current)) }?;
        if current == self.ordinal {
            return work(self.api);
        }
        // SAFETY: HIP checks the number.
        let select = |ordinal| unsafe { hip!(self.api, hipSetDevice(ordinal)) };
        select(self.ordinal)?;
        let outcome = work(self.api);
        let restored = select(current);
        outcome.and_then(|value| restored.map(|()| value))
    }

    /// Destroys something on this GPU. That fails only when the GPU is lost, with all that it held.
    fn release(self, destroy: impl FnOnce(&Api) -> Result<(), DeviceError>) {
        self.with(destroy).ok();
    }
}

/// The library and the number of GPUs, or why there are none.
fn start_library() -> Result<(&'static Api, u32), NoGpu> {
    let (api, mut count) = (Api::get()?, 0);
    // SAFETY: HIP only writes the number.
    let status = unsafe { (api.hipGetDeviceCount)(&mut count) };
    match (status, api.check("hipGetDeviceCount", status)) {
        (_, Ok(())) => Ok((api, count as u32)),
        (api::NO_DEVICE, _) => Err(NoGpu::Absent("HIP finds no AMD GPU (hipErrorNoDevice)".to_owned())),
        (_, Err(error)) => Err(NoGpu::Broken(error.to_string())),
    }
}

impl Hip {
    /// The number of AMD GPUs to list.
    pub fn count() -> u32 {
        start_library().map_or_else(|none| none.listed(), |(_, count)| count)
    }

    /// Opens a GPU by HIP's numbering.
    pub fn open(ordinal: u32) -> Result<Hip, DeviceError> {
        let id = format!("hip:{ordinal}");
        let unavailable = |reason| DeviceError::Unavailable { device: id.clone(), reason };
        let (api, count) = start_library().map_err(|none| none.opening(&id))?;
        if ordinal >= count {
            return Err(unavailable(format!("the number of AMD GPUs is {count}")));
        }
        let gpu = Gpu { api, ordinal: ordinal as c_int };
        let (mut name, mut units, mut version, mut free, mut memory) = ([0u8; 256], 0, 0, 0, 0);
        // SAFETY: HIP writes only the values that it is pointed to, and less than the whole of `name`.
        gpu.with(|api| unsafe {
            hip!(api, hipDeviceGetName(name.as_mut_ptr().cast(), 255, gpu.ordinal))?;
            hip!(api, hipDeviceGetAttribute(&mut units, api::MULTIPROCESSOR_COUNT, gpu.ordinal))?;
            hip!(api, hipRuntimeGetVersion(&mut version))?;
            hip!(api, hipMemGetInfo(&mut free, &mut memory))
        })?;
        let model = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let target = api.architecture(gpu.ordinal)?;
        if !TARGETS.contains(&target.as_str()) {
            return Err(unavailable(format!("the {model} is a {target}, and the targets are {}", TARGETS.join(", "))));
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: HIP only writes the value.
            unsafe { hip!(api, hipDeviceGetAttribute(&mut value, attribute, gpu.ordinal)) }.map(|()| value)
        };
        let figures = [api::CLOCK_RATE, api::MEMORY_CLOCK_RATE, api::MEMORY_BUS_WIDTH, api::L2_CACHE_SIZE];
        let info = DeviceInfo {
            id,
            model,
            targets: vec![target],
            units: units as u32,
            memory: memory as u64,
            driver: Some(format!("HIP {}.{}", version / 10_000_000, version / 100_000 % 100)),
            rating: Rating::of(figures, attribute),
        };
        Ok(Hip { gpu, info })
    }
}

// SAFETY: its name is its own, and it gives out only memory that it has allocated.
unsafe impl Device for Hip {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        let (mut address, mut free, mut total) = (0, 0, 0);
        // SAFETY: HIP writes only the values that it is pointed to.
        self.gpu.with(|api| unsafe {
            let status = (api.hipMalloc)(&mut address, bytes.max(1));
            if status == api::OUT_OF_MEMORY {
                hip!(api, hipMemGetInfo(&mut free, &mut total))?;
                return Err(self.info.out_of_memory(bytes, free as u64));
            }
            api.check("hipMalloc", status).map(|()| address as u64)
        })
    }

    fn free_bytes(&self) -> u64 {
        let (mut free, mut total) = (0, 0);
        // SAFETY: HIP writes only the values that it is pointed to.
        let asked = self.gpu.with(|api| unsafe { hip!(api, hipMemGetInfo(&mut free, &mut total)) });
        asked.map_or(self.info.memory, |()| free as u64)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: the caller gives up the allocation, and by its manual `hipFree` "performs an implicit
        // hipDeviceSynchronize() call".
        self.gpu.release(|api| unsafe { hip!(api, hipFree(address as Handle)) });
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the range.
        self.gpu.with(|api| unsafe { hip!(api, hipMemcpyHtoD(address as Handle, bytes.as_ptr(), bytes.len())) })
    }

    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the range.
        self.gpu.with(|api| unsafe { hip!(api, hipMemcpyDtoH(bytes.as_mut_ptr(), address as Handle, bytes.len())) })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for both ranges.
        self.gpu.with(|api| unsafe { hip!(api, hipMemcpyDtoD(to as Handle, from as Handle, bytes)) })?;
        self.synchronize(Stream::default())
    }

    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError> {
        let refused = |reason: String| DeviceError::Load { entry: entry.to_owned(), reason };
        let name = CString::new(entry).map_err(|error| refused(error.to_string()))?;
        let (image, mut module) = (code.to_vec(), 0);
        // SAFETY: the caller vouches for the code object, which outlives the module.
        let loaded = self.gpu.with(|api| unsafe {
            hip!(api, hipModuleLoadData(&mut module, image.as_ptr()))?;
            let mut kernel = Kernel { gpu: self.gpu, module, function: 0, keeper: Keeper::default(), _image: image };
            hip!(api, hipModuleGetFunction(&mut kernel.function, module, name.as_ptr())).map(|()| kernel)
        });
        Ok(Arc::new(loaded.map_err(|error| refused(error.to_string()))?))
    }

    fn prepare(&self, module: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError> {
        let kernel = Arc::clone(module).downcast::<Kernel>().map_err(|_| self.info.foreign_module())?;
        // The hardware counts a launch in threads, in 32 bits.
        let limit = u32::MAX / launch.block.max(1);
        if launch.grid > limit {
            return Err(DeviceError::Grid { grid: launch.grid.into(), limit });
        }
        let word = |arg: &LaunchArg| match arg {
            LaunchArg::Pointer(word, _) | LaunchArg::Word(word) => Ok(*word),
            LaunchArg::TensorMap(_) => Err(self.info.foreign_module()),
        };
        let words = launch.args.iter().map(word).collect::<Result<_, _>>()?;
        Ok(Box::new(Launch { kernel, grid: launch.grid, block: launch.block, words }))
    }

    fn synchronize(&self, stream: Stream) -> Result<(), DeviceError> {
        // SAFETY: whoever queued work on the stream vouched for it.
        self.gpu.with(|api| unsafe { hip!(api, hipStreamSynchronize(stream.0)) })
    }

    fn is_capturing(&self, stream: Stream) -> bool {
        self.gpu.is_capturing(stream)
    }

    fn record<'a>(&'a self, launches: Vec<&'a dyn Prepared>) -> Result<Box<dyn Recording + 'a>, DeviceError> {
        let mut timed = BetweenEvents { gpu: self.gpu, launches, events: [0; 2] };
        // SAFETY: HIP only writes the handles.
        self.gpu
            .with(|api| timed.events.iter_mut().try_for_each(|event| unsafe { hip!(api, hipEventCreate(event)) }))?;
        Ok(Box::new(timed))
    }
}

/// A module, and the one function of it that is launched.
struct Kernel {
    gpu: Gpu,
    module: Handle,
    function: Handle,
    keeper: Keeper,
    /// HIP may read the code object for as long as the module is loaded.
    _image: Vec<u8>,
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: no launch refers to the module any more, and those that are queued end first.
        self.gpu
            .release(|api| unsafe { hip!(api, hipDeviceSynchronize()).and(hip!(api, hipModuleUnload(self.module))) });
    }
}

/// A launch. Every argument has 8 bytes, so `words` is the kernel's argument segment as it stands.
struct Launch {
    kernel: Arc<Kernel>,
    grid: u32,
    block: u32,
    words: Vec<u64>,
}

impl Prepared for Launch {
    unsafe fn launch(&self, stream: Stream) -> Result<(), DeviceError> {
        const BUFFER_POINTER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        const END: usize = 3;
        self.kernel.keeper.keep_if(&self.kernel, || self.kernel.gpu.is_capturing(stream));
        let bytes = size_of_val(self.words.as_slice());
        let extra = [BUFFER_POINTER, self.words.as_ptr() as usize, BUFFER_SIZE, &raw const bytes as usize, END];
        let (function, grid, block, params) = (self.kernel.function, self.grid, self.block, ptr::null_mut());
        // SAFETY: HIP copies the arguments before it returns, and the caller vouches for what they point to. The code
        // object declares all its shared memory, so none is added.
        self.kernel.gpu.with(|api| unsafe {
            hip!(api, hipModuleLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream.0, params, extra.as_ptr()))
        })
    }
}

/// Launches that are queued between two events.
struct BetweenEvents<'a> {
    gpu: Gpu,
    launches: Vec<&'a dyn Prepared>,
    /// 0 until they are made.
    events: [Handle; 2],
}

impl Recording for BetweenEvents<'_> {
    unsafe fn replay(&mut self) -> Result<Duration, DeviceError> {
        let ([start, end], stream, mut milliseconds) = (self.events, Stream::default(), 0.0);
        // SAFETY: the events are this recording's own, and the caller vouches for the launches.
        self.gpu.with(|api| unsafe {
            hip!(api, hipEventRecord(start, stream.0))?;
            self.launches.iter().try_for_each(|launch| launch.launch(stream))?;
            hip!(api, hipEventRecord(end, stream.0))?;
            hip!(api, hipEventSynchronize(end))?;
            hip!(api, hipEventElapsedTime(&mut milliseconds, start, end))
        })?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}

impl Drop for BetweenEvents<'_> {
    fn drop(&mut self) {
        for event in self.events.into_iter().filter(|&event| event != 0) {
            // SAFETY: the event is this recording's own.
            self.gpu.release(|api| unsafe { hip!(api, hipEventDestroy(event)) });
        }
    }
}
