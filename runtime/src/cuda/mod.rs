//! NVIDIA GPUs, through the driver's library, which is loaded at run time.

mod api;
mod context;
mod graph;
mod kernel;

use crate::vendor::NoGpu;
use crate::{Device, DeviceError, DeviceInfo, Module, Prepared, Rating, Recording, ResolvedLaunch, Stream};
use api::cuda;
use context::Context;
use cudarc::driver::sys::{self, CUdevice_attribute};
use kernel::Kernel;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

/// The oldest driver, as 1000 * major + 10 * minor, that has every function called here.
const OLDEST_DRIVER: i32 = 12000;

/// The targets, best first: the name, the least compute capability, the oldest driver that compiles its version of
/// PTX, and the KiB of shared memory that its kernels may ask for. A name that ends in `a` suits one capability only.
const TARGETS: [(&str, i32, i32, i32); 6] = [
    ("sm_120a", 120, 12080, 99),
    ("sm_100a", 100, 12070, 227),
    ("sm_90a", 90, 12000, 227),
    ("sm_89", 89, 12040, 99),
    ("sm_80", 80, 12000, 163),
    ("sm_86", 86, 12000, 99),
];

fn targets(capability: i32, driver: i32, shared_bytes: i32) -> Vec<String> {
    let runs = |&(name, least, oldest, shared): &(&str, i32, i32, i32)| {
        let suits = if name.ends_with('a') { capability == least } else { capability >= least };
        suits && driver >= oldest && shared_bytes >= shared * 1024
    };
    TARGETS.into_iter().filter(runs).map(|(name, ..)| name.to_owned()).collect()
}

/// One NVIDIA GPU.
pub struct Cuda {
    device: sys::CUdevice,
    /// Made at first use, since it takes time and memory, and a GPU may admit one process only.
    context: OnceLock<Context>,
    info: DeviceInfo,
}

/// The driver's version and the number of GPUs, or why there are none.
fn start_driver() -> Result<(i32, u32), NoGpu> {
    api::start()?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: the driver only writes the two numbers.
    unsafe { cuda!(cuDriverGetVersion(&mut version)).and_then(|()| cuda!(cuDeviceGetCount(&mut count))) }
        .map_err(|error| NoGpu::Broken(error.to_string()))?;
    if version < OLDEST_DRIVER && count > 0 {
        let reason = format!("the driver supports {}, and {} is needed", release(version), release(OLDEST_DRIVER));
        return Err(NoGpu::Unsuitable(reason));
    }
    Ok((version, count as u32))
}

fn release(version: i32) -> String {
    format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
}

impl DeviceInfo {
    /// The newest PTX, times ten, that the driver compiles, if some kernels for the device's targets need a newer one.
    #[doc(hidden)]
    pub fn ptx_limit(&self) -> Option<u32> {
        let minor: u32 = self.driver.as_ref()?.strip_prefix("CUDA 12.")?.parse().ok()?;
        (minor < 4).then_some(80 + minor)
    }

    /// Whether the driver is new enough for `code`, which is for one of the device's targets.
    pub(crate) fn compiles(&self, code: &[u8]) -> bool {
        let version =
            |line: &[u8]| str::from_utf8(line.strip_prefix(b".version ")?).ok()?.replace('.', "").parse().ok();
        self.ptx_limit().is_none_or(|limit| code.split(|&byte| byte == b'\n').find_map(version) <= Some(limit))
    }
}

impl Cuda {
    /// The number of NVIDIA GPUs to list.
    pub fn count() -> u32 {
        start_driver().map_or_else(|none| none.listed(), |(_, count)| count)
    }

    /// Opens a GPU by the driver's numbering.
    pub fn open(ordinal: u32) -> Result<Cuda, DeviceError> {
        let id = format!("cuda:{ordinal}");
        let unavailable = |reason| DeviceError::Unavailable { device: id.clone(), reason };
        let (version, count) = start_driver().map_err(|none| none.opening(&id))?;
        if ordinal >= count {
            return Err(unavailable(format!("the number of NVIDIA GPUs is {count}")));
        }
        let (mut device, mut name, mut memory) = (0, [0u8; 256], 0);
        // SAFETY: the driver writes only the values that it is pointed to, and less than the whole of `name`.
        unsafe {
            cuda!(cuDeviceGet(&mut device, ordinal as i32))?;
            cuda!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            cuda!(cuDeviceTotalMem_v2(&mut memory, device))?;
        }
        let model = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the driver only writes the value.
            unsafe { cuda!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
        };
        use CUdevice_attribute::*;
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let targets = targets(major * 10 + minor, version, shared_bytes);
        if targets.is_empty() {
            return Err(unavailable(format!("the {model} has compute capability {major}.{minor}, and 8.0 is needed")));
        }
        let units = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
        let figures = [
            CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
            CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
            CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
            CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
        ];
        let (driver, rating) = (Some(release(version)), Rating::of(figures, attribute));
        let info = DeviceInfo { id, model, targets, units, memory: memory as u64, driver, rating };
        Ok(Cuda { device, context: OnceLock::new(), info })
    }

    fn context(&self) -> Result<Context, DeviceError> {
        if let Some(context) = self.context.get() {
            return Ok(*context);
        }
        Context::primary(self.device).map(|context| *self.context.get_or_init(|| context))
    }

    /// Does a copy and waits for it. The driver may return before one ends, and not every stream waits for it.
    fn finish(&self, copy: impl FnOnce() -> Result<(), DeviceError>) -> Result<(), DeviceError> {
        self.context()?.with(|| copy().and_then(|()| self.synchronize(Stream::default())))
    }
}

// SAFETY: its name is its own, and it gives out only memory that it has allocated.
unsafe impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        let (mut address, mut free, mut total) = (0, 0, 0);
        // SAFETY: the driver writes only the values that it is pointed to.
        self.context()?.with(|| unsafe {
            match api::cuMemAlloc_v2(&mut address, bytes.max(1)) {
                api::OUT_OF_MEMORY => {
                    cuda!(cuMemGetInfo_v2(&mut free, &mut total))?;
                    Err(self.info.out_of_memory(bytes, free as u64))
                }
                status => api::check("cuMemAlloc", status).map(|()| address),
            }
        })
    }

    fn free_bytes(&self) -> u64 {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes only the values that it is pointed to.
        let asked = self.context().and_then(|it| it.with(|| unsafe { cuda!(cuMemGetInfo_v2(&mut free, &mut total)) }));
        asked.map_or(self.info.memory, |()| free as u64)
    }

    unsafe fn free(&self, address: u64) {
        let Some(context) = self.context.get() else { return };
        // SAFETY: the caller gives up the allocation, and the work that uses it ends first.
        context.release_when_idle(|| unsafe { cuda!(cuMemFree_v2(address)) });
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the range.
        self.finish(|| unsafe { cuda!(cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len())) })
    }

    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the range.
        self.finish(|| unsafe { cuda!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, bytes.len())) })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for both ranges.
        self.finish(|| unsafe { cuda!(cuMemcpyDtoD_v2(to, from, bytes)) })
    }

    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError> {
        Ok(Arc::new(Kernel::load(self.context()?, code, entry)?))
    }

    fn prepare(&self, module: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError> {
        let kernel = Arc::clone(module).downcast::<Kernel>().map_err(|_| self.info.foreign_module())?;
        Ok(Box::new(kernel.prepare(launch)?))
    }

    fn synchronize(&self, stream: Stream) -> Result<(), DeviceError> {
        // SAFETY: whoever queued work on the stream vouched for it.
        self.context()?.with(|| unsafe { cuda!(cuStreamSynchronize(stream.0 as sys::CUstream)) })
    }

    fn is_capturing(&self, stream: Stream) -> bool {
        self.context().is_ok_and(|context| context.is_capturing(stream))
    }

    fn record<'a>(&'a self, launches: Vec<&'a dyn Prepared>) -> Result<Box<dyn Recording + 'a>, DeviceError> {
        Ok(Box::new(graph::Graph::capture(self.context()?, &launches)?))
    }
}

#[cfg(test)]
mod tests {
    use super::targets;

    #[test]
    fn each_gpu_gets_the_nearest_ptx_that_it_and_its_driver_take() {
        let (small, large) = (99 << 10, 227 << 10);
        assert_eq!(targets(90, 13000, large), ["sm_90a", "sm_89", "sm_80", "sm_86"]);
        assert_eq!(targets(90, 12020, large), ["sm_90a", "sm_80", "sm_86"]);
        assert_eq!(targets(80, 12040, 163 << 10), ["sm_80"]);
        assert_eq!(targets(86, 12040, small), ["sm_86"]);
        assert_eq!(targets(120, 12080, small), ["sm_120a", "sm_89", "sm_86"]);
        assert_eq!(targets(103, 13000, large)[0], "sm_89");
        assert!(targets(75, 13000, 64 << 10).is_empty());
    }
}
