//! Reads an array's description from its DLPack capsule.

use crate::error::type_error;
use einsmith_runtime::{Element, Order};
use pyo3::exceptions::PyValueError;
use pyo3::{ffi, prelude::*};
use smallvec::SmallVec;
use std::ffi::c_void;

#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct DlManagedTensorVersioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: DlTensor,
}

const READ_ONLY: u64 = 1;

/// The device that an array is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Cpu,
    Cuda(i32),
    Hip(i32),
}

impl Place {
    /// einsmith's name for the device.
    pub fn name(self) -> String {
        match self {
            Place::Cpu => "cpu".to_owned(),
            Place::Cuda(ordinal) => format!("cuda:{ordinal}"),
            Place::Hip(ordinal) => format!("hip:{ordinal}"),
        }
    }

    /// How many tables there are of what is kept for a device. Devices past that share them.
    pub const TABLES: usize = 32;

    /// The device's table. Forgetting a GPU's kernel waits for that GPU, which only a call on it knows to be safe.
    pub fn table(self) -> usize {
        self.ordinal().map_or(0, |ordinal| 1 + ordinal as usize % (Place::TABLES - 1))
    }

    /// The GPU's number.
    pub fn ordinal(self) -> Option<i32> {
        if let Place::Cuda(ordinal) | Place::Hip(ordinal) = self { Some(ordinal) } else { None }
    }
}

/// One for each axis. A small call would spend a good part of its time on allocating them.
type Numbers = SmallVec<[i64; 6]>;

/// A framework's array.
pub struct Array<'py> {
    /// It keeps the memory alive. It is never marked as used, so dropping it releases the array.
    pub capsule: Bound<'py, PyAny>,
    pub place: Place,
    pub element: Element,
    pub address: u64,
    pub shape: Numbers,
    pub strides: Numbers,
    pub is_read_only: bool,
}

impl<'py> Array<'py> {
    /// Reads what `framework` exported: a capsule, or a pair of one and the name of the type whose bits it holds.
    pub fn read(framework: &Bound<'py, PyAny>, exported: Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let (capsule, element) = match exported.cast::<pyo3::types::PyTuple>() {
            Ok(pair) => (pair.get_item(0)?, Some(crate::element_named(&pair.get_item(1)?.extract::<String>()?)?)),
            Err(_) => (exported, None),
        };
        let (tensor, flags) = open(&capsule)?;
        let element = element.map_or_else(|| tensor.element(), Ok)?;
        // SAFETY: DLPack gives `rank` extents, and as many strides unless the array is row-major.
        let list = |start: *const i64| (0..tensor.rank).map(move |axis| unsafe { *start.offset(axis as isize) });
        let (shape, bytes) = (list(tensor.shape).collect::<Numbers>(), i64::from(element.bytes()));
        // CuPy has divided negative strides as if they were unsigned, which this undoes.
        let signed = |stride: i64| stride.wrapping_mul(bytes) / bytes;
        let strides = match tensor.strides.is_null() {
            true => Order::RowMajor.strides(&shape).into(),
            false => list(tensor.strides).map(signed).collect(),
        };
        let (place, address) = (tensor.place(framework)?, tensor.data as u64 + tensor.byte_offset);
        Ok(Array { place, element, address, shape, strides, is_read_only: flags & READ_ONLY != 0, capsule })
    }
}

/// A capsule's tensor and flags.
fn open<'a>(capsule: &'a Bound<PyAny>) -> PyResult<(&'a DlTensor, u64)> {
    // SAFETY: DLPack fixes what a capsule of each name points to, for as long as the capsule lives.
    unsafe {
        let contents = |name: &std::ffi::CStr| {
            let is_named = ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0;
            is_named.then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        };
        if let Some(tensor) = contents(c"dltensor") {
            return Ok((&*tensor.cast(), 0));
        }
        match contents(c"dltensor_versioned").map(|managed| &*managed.cast::<DlManagedTensorVersioned>()) {
            Some(managed) if managed.version[0] == 1 => Ok((&managed.tensor, managed.flags)),
            _ => Err(type_error("the array was not exported by version 0 or 1 of DLPack".to_owned())),
        }
    }
}

impl DlTensor {
    fn place(&self, framework: &Bound<PyAny>) -> PyResult<Place> {
        match self.device_type {
            // The host's memory, plain or pinned for CUDA or for ROCm.
            1 | 3 | 11 => Ok(Place::Cpu),
            // Managed memory serves both sides, and the result must be where the framework computes.
            13 if framework.getattr("is_host_only")?.is_truthy()? => Ok(Place::Cpu),
            // CUDA's memory, plain or managed.
            2 | 13 => Ok(Place::Cuda(self.device_id)),
            10 => Ok(Place::Hip(self.device_id)),
            other => Err(PyValueError::new_err(format!("einsmith cannot run on DLPack's device type {other}"))),
        }
    }

    fn element(&self) -> PyResult<Element> {
        use Element::*;
        let family: &[Element] = match self.type_code {
            0 => &[I64, I32, I16, I8, I4],
            1 => &[U64, U32, U16, U8, U4],
            2 => &[F64, F32, F16],
            4 => &[BF16],
            5 => &[C128, C64],
            6 => &[Bool],
            10 => &[F8E4M3],
            11 => &[F8E4M3Fnuz],
            12 => &[F8E5M2],
            13 => &[F8E5M2Fnuz],
            14 => &[F8E8M0],
            17 => &[F4E2M1],
            _ => &[],
        };
        let Self { type_code, bits, lanes, .. } = *self;
        // A packed type comes in pairs, so that its shape counts bytes.
        let is_whole = |element: &Element| lanes == 1 + u16::from(element.is_packed());
        let found = family.iter().find(|element| element.bits() == u32::from(bits) && is_whole(element));
        let unknown =
            || type_error(format!("einsmith has no element for DLPack's type {type_code} of {lanes} x {bits} bits"));
        found.copied().ok_or_else(unknown)
    }
}
