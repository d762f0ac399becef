//! Loaded PTX, and its launches.

use super::api::{self, cuda, describe};
use super::context::Context;
use crate::device::Keeper;
use crate::{DeviceError, LaunchArg, Prepared, ResolvedLaunch, ResolvedTensorMap, Stream};
use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option};
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{mem, ptr};

/// The dynamic shared memory that a kernel gets without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
/// The most dimensions of a tensor map.
const MAP_RANK: usize = 5;

/// A module, and the one function of it that is launched.
pub struct Kernel {
    context: Context,
    module: sys::CUmodule,
    function: sys::CUfunction,
    allowed_shared_bytes: AtomicU32,
    keeper: Keeper,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// Has the driver compile `ptx`.
    pub fn load(context: Context, ptx: &[u8], entry: &str) -> Result<Kernel, DeviceError> {
        let refused = |reason: String| DeviceError::Load { entry: entry.to_owned(), reason };
        let name = CString::new(entry).map_err(|error| refused(error.to_string()))?;
        let (text, mut log) = ([ptx, &[0]].concat(), vec![0u8; 16 << 10]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let (mut module, function) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the text and the name end in NUL, and the log has more room than the driver is told.
        context.with(|| unsafe {
            let status = api::cuModuleLoadDataEx(
                &mut module,
                text.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            );
            if status != api::SUCCESS {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                return Err(refused(format!("{}\n{log}", describe(status)).trim_end().to_owned()));
            }
            let (allowed_shared_bytes, keeper) = (DEFAULT_SHARED_BYTES.into(), Keeper::default());
            let mut kernel = Kernel { context, module, function, allowed_shared_bytes, keeper };
            cuda!(cuModuleGetFunction(&mut kernel.function, module, name.as_ptr()))
                .map_err(|error| refused(error.to_string()))?;
            Ok(kernel)
        })
    }

    pub fn prepare(self: Arc<Self>, launch: &ResolvedLaunch) -> Result<Launch, DeviceError> {
        self.allow_shared_bytes(launch.shared_bytes)?;
        let (mut words, mut maps) = (Vec::with_capacity(launch.args.len()), vec![]);
        for arg in &launch.args {
            match arg {
                LaunchArg::Pointer(word, _) | LaunchArg::Word(word) => words.push(*word),
                LaunchArg::TensorMap(map) => maps.push(self.context.with(|| TensorMap::encode(map))?),
            }
        }
        let (mut next_word, mut next_map) = (words.iter(), maps.iter());
        let point_to = |arg: &LaunchArg| match arg {
            LaunchArg::TensorMap(_) => next_map.next().map(|map| ptr::from_ref(map).cast::<c_void>()),
            _ => next_word.next().map(|word| ptr::from_ref(word).cast()),
        };
        let params = launch.args.iter().filter_map(point_to).collect();
        let &ResolvedLaunch { grid, block, shared_bytes, overlaps_previous, .. } = launch;
        Ok(Launch { kernel: self, grid, block, shared_bytes, overlaps_previous, params, _values: (words, maps) })
    }

    fn allow_shared_bytes(&self, bytes: u32) -> Result<(), DeviceError> {
        if bytes > self.allowed_shared_bytes.load(Ordering::Acquire) {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            self.context.with(|| unsafe { cuda!(cuFuncSetAttribute(self.function, limit, bytes as i32)) })?;
            self.allowed_shared_bytes.fetch_max(bytes, Ordering::Release);
        }
        Ok(())
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: no launch refers to the module any more, and those that are queued end first.
        self.context.release_when_idle(|| unsafe { cuda!(cuModuleUnload(self.module)) });
    }
}

/// The driver's descriptor, at the alignment that CUDA 13 declares for it.
#[repr(C, align(128))]
struct TensorMap(sys::CUtensorMap);

impl TensorMap {
    /// The strides are in the order of the box in shared memory, and need not ascend. The driver's manual says that each
    /// "must be a multiple of 16 and less than 2^40", which the planner ensures. Its example, in which each includes the
    /// one before, has no such "must", and NVIDIA's CUTLASS asserts only those two conditions.
    fn encode(map: &ResolvedTensorMap) -> Result<TensorMap, DeviceError> {
        use sys::{CUtensorMapDataType::*, CUtensorMapSwizzle::*};
        let refused =
            |why: String| DeviceError::Driver { call: "cuTensorMapEncodeTiled", status: format!("{why} for {map:?}") };
        let element = match map.element_bytes {
            1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            4 if map.is_single => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            4 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            8 => CU_TENSOR_MAP_DATA_TYPE_UINT64,
            _ => return Err(refused("no such element".to_owned())),
        };
        let swizzle = match map.swizzle {
            0 => CU_TENSOR_MAP_SWIZZLE_NONE,
            32 => CU_TENSOR_MAP_SWIZZLE_32B,
            64 => CU_TENSOR_MAP_SWIZZLE_64B,
            128 => CU_TENSOR_MAP_SWIZZLE_128B,
            _ => return Err(refused("no such swizzle".to_owned())),
        };
        let mut encoded = TensorMap(sys::CUtensorMap { opaque: [0; 16] });
        // SAFETY: each array has the most dimensions that the driver reads; it refuses a higher rank.
        let status = unsafe {
            api::cuTensorMapEncodeTiled(
                &mut encoded.0,
                element,
                map.extents.len() as u32,
                map.address as *mut c_void,
                padded(&map.extents).as_ptr(),
                padded(&map.strides).as_ptr(),
                padded(&map.sides).as_ptr(),
                [1; MAP_RANK].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                // A box's rows have at most 128 bytes, and memory reaches its full speed only on runs of 256.
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        };
        if !is_surely_large(map) {
            encoded.0.opaque[1] &= !LARGE_TENSOR;
        }
        if status == api::SUCCESS { Ok(encoded) } else { Err(refused(describe(status))) }
    }
}

/// The bit of a descriptor's second word that lets TMA touch the first 128 KiB of its tensor, whatever a box covers. The
/// driver sets it by the extents, even if they overlap. NVIDIA's release notes say to clear it then.
const LARGE_TENSOR: u64 = 1 << 21;

/// Whether the elements of `map` are all apart, and span 128 KiB.
fn is_surely_large(map: &ResolvedTensorMap) -> bool {
    let mut outer: Vec<_> = map.strides.iter().zip(&map.extents[1..]).filter(|(_, extent)| **extent > 1).collect();
    outer.sort();
    let widen = |span: u64, (stride, extent): (&u64, &u64)| {
        span.checked_add(stride.checked_mul(extent - 1)?).filter(|_| *stride >= span)
    };
    outer
        .into_iter()
        .try_fold(map.extents[0] * u64::from(map.element_bytes), widen)
        .is_some_and(|span| span >= 128 << 10)
}

fn padded<T: Copy + Default>(values: &[T]) -> [T; MAP_RANK] {
    std::array::from_fn(|dimension| values.get(dimension).copied().unwrap_or_default())
}

/// A launch with its arguments laid out for the driver. The PTX itself declares the size of its clusters.
pub struct Launch {
    kernel: Arc<Kernel>,
    grid: u32,
    block: u32,
    shared_bytes: u32,
    overlaps_previous: bool,
    /// Points to each argument in `_values`.
    params: Vec<*const c_void>,
    _values: (Vec<u64>, Vec<TensorMap>),
}

// SAFETY: the pointers lead into the launch's own vectors, which never change.
unsafe impl Send for Launch {}
// SAFETY: as above.
unsafe impl Sync for Launch {}

impl Prepared for Launch {
    unsafe fn launch(&self, stream: Stream) -> Result<(), DeviceError> {
        self.kernel.keeper.keep_if(&self.kernel, || self.kernel.context.is_capturing(stream));
        // SAFETY: all zeros is an attribute that the driver ignores.
        let mut overlap: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
        overlap.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: self.grid,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.block,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: stream.0 as sys::CUstream,
            attrs: &mut overlap,
            numAttrs: self.overlaps_previous.into(),
        };
        let (function, params) = (self.kernel.function, self.params.as_ptr().cast_mut().cast());
        // SAFETY: the driver copies the arguments before it returns, and the caller vouches for what they point to.
        self.kernel.context.with(|| unsafe { cuda!(cuLaunchKernelEx(&config, function, params, ptr::null_mut())) })
    }
}
