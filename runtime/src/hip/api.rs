//! The functions of the HIP library, which is loaded at run time.

use crate::DeviceError;
use crate::vendor::{self, NoGpu};
use libloading::os::unix::Library;
use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

/// The library's names, newest first. ROCm does not put its own folder on the search path.
const NAMES: [&str; 5] =
    ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so", "/opt/rocm/lib/libamdhip64.so"];

pub const OUT_OF_MEMORY: c_int = 2;
pub const NO_DEVICE: c_int = 100;
pub const CLOCK_RATE: c_int = 5;
pub const L2_CACHE_SIZE: c_int = 19;
pub const MEMORY_BUS_WIDTH: c_int = 59;
pub const MEMORY_CLOCK_RATE: c_int = 60;
pub const MULTIPROCESSOR_COUNT: c_int = 63;

/// A module, function, stream or event, or an address on the device.
pub type Handle = usize;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
            error_name: unsafe extern "C" fn(c_int) -> *const c_char,
            library: Library,
        }

        impl Api {
            /// # Safety
            /// `library` is HIP.
            unsafe fn resolve(library: Library) -> Result<Api, libloading::Error> {
                // SAFETY: the types are those of HIP's header.
                unsafe {
                    let error_name = *library.get("hipGetErrorName")?;
                    Ok(Api { $($name: *library.get(stringify!($name))?,)* error_name, library })
                }
            }
        }
    };
}

functions! {
    hipGetDeviceCount(*mut c_int);
    hipGetDevice(*mut c_int);
    hipSetDevice(c_int);
    hipRuntimeGetVersion(*mut c_int);
    hipDeviceGetName(*mut c_char, c_int, c_int);
    hipDeviceGetAttribute(*mut c_int, c_int, c_int);
    hipGetDeviceProperties(*mut c_void, c_int);
    hipMemGetInfo(*mut usize, *mut usize);
    hipMalloc(*mut Handle, usize);
    hipFree(Handle);
    hipMemcpyHtoD(Handle, *const u8, usize);
    hipMemcpyDtoH(*mut u8, Handle, usize);
    hipMemcpyDtoD(Handle, Handle, usize);
    hipModuleLoadData(*mut Handle, *const u8);
    hipModuleGetFunction(*mut Handle, Handle, *const c_char);
    hipModuleUnload(Handle);
    hipModuleLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut *mut c_void, *const usize);
    hipStreamSynchronize(Handle);
    hipStreamIsCapturing(Handle, *mut c_int);
    hipDeviceSynchronize();
    hipEventCreate(*mut Handle);
    hipEventDestroy(Handle);
    hipEventRecord(Handle, Handle);
    hipEventSynchronize(Handle);
    hipEventElapsedTime(*mut f32, Handle, Handle);
}

/// Calls a function of `api`, and turns its status into a `Result` that names the function.
macro_rules! hip {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}
pub(super) use hip;

impl Api {
    /// The library, which stays loaded, or why there is none.
    pub fn get() -> Result<&'static Api, NoGpu> {
        static API: OnceLock<Api> = OnceLock::new();
        if let Some(api) = API.get() {
            return Ok(api);
        }
        // A second runtime would not know the memory and the streams of a framework that brought its own.
        let loaded = vendor::already_loaded("libamdhip64").map(Ok);
        // SAFETY: a library of these names is HIP.
        let api = unsafe {
            let library = loaded.or_else(|| NAMES.into_iter().find_map(|name| vendor::load(name).transpose()));
            let absent = || NoGpu::Absent("the HIP library (libamdhip64.so) is not installed".to_owned());
            Api::resolve(library.ok_or_else(absent)??)
        };
        let api = api.map_err(|error| {
            NoGpu::Unsuitable(format!("the HIP library cannot be used: {}", error.source().unwrap_or(&error)))
        })?;
        Ok(API.get_or_init(|| api))
    }

    pub fn check(&self, call: &'static str, status: c_int) -> Result<(), DeviceError> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: HIP has a static name for every status, if only `hipErrorUnknown`.
        let name = unsafe { CStr::from_ptr((self.error_name)(status)) };
        Err(DeviceError::Driver { call, status: name.to_string_lossy().into_owned() })
    }

    /// The target of a device, such as `gfx942`.
    pub fn architecture(&self, ordinal: c_int) -> Result<String, DeviceError> {
        #[repr(C, align(8))]
        struct Properties([u8; 4096]);
        let mut properties = Properties([0; 4096]);
        // SAFETY: both functions have this type, and the structure that either fills is under 4096 bytes.
        let offset = unsafe {
            // HIP 6 laid the structure out anew, and gave the function that fills it another name.
            let (fill, offset) = match self.library.get("hipGetDevicePropertiesR0600") {
                Ok(newer) => (*newer, 1160),
                Err(_) => (self.hipGetDeviceProperties, 396),
            };
            self.check("hipGetDeviceProperties", fill((&raw mut properties).cast(), ordinal))?;
            offset
        };
        let name = properties.0[offset..].split(|byte| matches!(byte, 0 | b':')).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(name).into_owned())
    }
}
