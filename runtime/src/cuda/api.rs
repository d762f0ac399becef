//! The functions of the driver's library, which is loaded at run time.
//!
//! Only the types are `cudarc`'s. Its loader tries `libcuda.so` first, which is often the toolkit's stub for linking.

use crate::DeviceError;
use crate::vendor::{self, NoGpu};
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUevent, CUfunction, CUfunction_attribute, CUgraph, CUgraphExec,
    CUjit_option, CUlaunchConfig, CUmodule, CUstream, CUstreamCaptureMode, CUtensorMap, CUtensorMapDataType,
    CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use libloading::os::unix::Library;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

/// A `CUresult`. It is no enum, since a newer driver has more of them.
pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
const STUB_LIBRARY: Status = 34;
const NO_DEVICE: Status = 100;
const NOT_FOUND: Status = 500;

/// The name under which every driver installs itself.
const DRIVER: &str = "libcuda.so.1";
/// The name for the linker.
const LINK_NAME: &str = "libcuda.so";

/// The library, which stays loaded, and the name that it was found by.
static LIBRARY: OnceLock<(Library, &str)> = OnceLock::new();

/// Loads and initialises the driver. Every other function here comes after this one.
pub fn start() -> Result<(), NoGpu> {
    if LIBRARY.get().is_none() {
        // SAFETY: a library of these names is the driver or its stub.
        let load = |name| unsafe { vendor::load(name) }.map(|found| found.map(|library| (library, name))).transpose();
        let absent = || NoGpu::Absent(format!("the NVIDIA driver ({DRIVER}) is not installed"));
        let _ = LIBRARY.set([DRIVER, LINK_NAME].into_iter().find_map(load).ok_or_else(absent)??);
    }
    // SAFETY: the library is loaded.
    let status = unsafe { cuInit(0) };
    let failure = || format!("cuInit failed with {}", describe(status));
    match (status, LIBRARY.get().map(|(_, name)| *name)) {
        (SUCCESS, _) => Ok(()),
        (NO_DEVICE, _) => Err(NoGpu::Absent(failure())),
        (STUB_LIBRARY, Some(LINK_NAME)) => Err(NoGpu::Unsuitable(format!(
            "{LINK_NAME} is the toolkit's stub for linking, and the NVIDIA driver ({DRIVER}) is not installed"
        ))),
        (STUB_LIBRARY, _) => {
            Err(NoGpu::Broken(format!("{}: the first {DRIVER} on the library path is a stub for linking", failure())))
        }
        _ => Err(NoGpu::Broken(failure())),
    }
}

/// Each is looked up at its first call, since a driver that is too old lacks some and must still tell its version.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub unsafe fn $name($($parameter: $type),*) -> Status {
            static FUNCTION: OnceLock<Option<unsafe extern "C" fn($($type),*) -> Status>> = OnceLock::new();
            // SAFETY: the types are those of `cuda.h`, and the caller vouches for the arguments.
            unsafe {
                let find = || Some(*LIBRARY.get()?.0.get(stringify!($name)).ok()?);
                FUNCTION.get_or_init(find).map_or(NOT_FOUND, |function| function($($parameter),*))
            }
        }
    )*};
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(status: Status, text: *mut *const c_char);
    cuGetErrorString(status: Status, text: *mut *const c_char);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxSynchronize();
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemcpyHtoD_v2(to: u64, from: *const c_void, bytes: usize);
    cuMemcpyDtoH_v2(to: *mut c_void, from: u64, bytes: usize);
    cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize);
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: u32, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuTensorMapEncodeTiled(
        map: *mut CUtensorMap, element: CUtensorMapDataType, rank: u32, address: *mut c_void, extents: *const u64,
        strides: *const u64, sides: *const u32, steps: *const u32, interleave: CUtensorMapInterleave,
        swizzle: CUtensorMapSwizzle, promotion: CUtensorMapL2promotion, fill: CUtensorMapFloatOOBfill
    );
    cuLaunchKernelEx(
        config: *const CUlaunchConfig, function: CUfunction, params: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuStreamCreate(stream: *mut CUstream, flags: u32);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_int);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuEventCreate(event: *mut CUevent, flags: u32);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecordWithFlags(event: CUevent, stream: CUstream, flags: u32);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuGraphInstantiateWithFlags(instance: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphUpload(instance: CUgraphExec, stream: CUstream);
    cuGraphLaunch(instance: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(instance: CUgraphExec);
    cuGraphDestroy(graph: CUgraph);
}

/// Calls a function of the driver, and turns its status into a `Result` that names the function.
macro_rules! cuda {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::api::check(stringify!($function), $crate::cuda::api::$function($($argument),*))
    };
}
pub(super) use cuda;

pub fn check(call: &'static str, status: Status) -> Result<(), DeviceError> {
    if status == SUCCESS { Ok(()) } else { Err(DeviceError::Driver { call, status: describe(status) }) }
}

/// The driver's name for `status`, and its explanation.
pub fn describe(status: Status) -> String {
    let text = |get: unsafe fn(Status, *mut *const c_char) -> Status| {
        let mut text = ptr::null();
        // SAFETY: the driver gives a static string, or null.
        unsafe {
            get(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    let name = text(cuGetErrorName).unwrap_or_else(|| format!("error {status}").into());
    text(cuGetErrorString).map_or_else(|| name.to_string(), |meaning| format!("{name} ({meaning})"))
}
