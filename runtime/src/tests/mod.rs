//! Tests of the whole crate, on a device that only records its launches.

mod calls;
mod libraries;
mod problems;

use crate::manifest::{Arg, Condition, Launch, Manifest, Storage, Temporary, Variant};
use crate::*;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// `gemm(alpha: f32, A: f32[m, k], B: f32[k, n] column_major, C: f32[m, n]) -> D: f32[m, n]`, where `D` may be `C`.
fn gemm() -> Signature {
    let parameter = |name: &str, shape: Option<[usize; 2]>| Parameter {
        name: name.to_owned(),
        element: Element::F32,
        shape: shape.map(Vec::from),
        order: if name == "B" { Order::ColumnMajor } else { Order::RowMajor },
        may_be_result: name == "C",
    };
    let [m, n, k] = [0, 1, 2];
    let shapes = [("alpha", None), ("A", Some([m, k])), ("B", Some([k, n])), ("C", Some([m, n])), ("D", Some([m, n]))];
    Signature {
        name: "gemm".to_owned(),
        extents: ["m", "n", "k"].map(|name| Extent { name: name.to_owned(), formula: None }).to_vec(),
        parameters: shapes.map(|(name, shape)| parameter(name, shape)).to_vec(),
        result_count: 1,
        equalities: vec![],
        subscript_bounds: vec![],
        ..Signature::default()
    }
}

/// A variant for an aligned `A` and an even `k`, which has two temporaries, and then a general one.
fn manifest() -> Manifest {
    let (m, k) = (HostExpr::Extent(0), HostExpr::Extent(2));
    let launch = |grid: HostExpr, storage| Launch {
        code: b"code".to_vec(),
        entry: "kernel".to_owned(),
        grid,
        block: 64,
        cluster: 1,
        shared_bytes: 0,
        overlaps_previous: false,
        args: vec![Arg::Scalar(0, 0), Arg::Pointer(Storage::Parameter(1)), Arg::Pointer(storage), Arg::Int(k.clone())],
    };
    let fast = Variant {
        guard: vec![Condition::MultipleOf(HostExpr::Alignment(1), 16), Condition::MultipleOf(k.clone(), 2)],
        schedule: "tile(m=8)".to_owned(),
        workspace: [100.into(), m.clone() * 4].map(|bytes| Temporary { bytes, live: 0..2, is_local: false }).to_vec(),
        launches: vec![launch(k.clone(), Storage::Workspace(1)), launch(m.clone().div_ceil(8), Storage::Parameter(4))],
        ..Variant::default()
    };
    let launches = vec![launch(m, Storage::Parameter(4))];
    let general = Variant { schedule: "tile(m=1)".to_owned(), launches, ..Variant::default() };
    Manifest { target: "recorder".to_owned(), signature: gemm(), variants: vec![fast, general], definition: [0; 32] }
}

/// A device with addresses but no memory.
struct Recorder {
    info: DeviceInfo,
    next_address: AtomicU64,
    launched: Arc<Mutex<Vec<Arc<ResolvedLaunch>>>>,
}

impl Recorder {
    fn new() -> Arc<Recorder> {
        let (id, targets) = ("recorder:0".to_owned(), vec!["better".to_owned(), "recorder".to_owned()]);
        let info = DeviceInfo {
            id,
            model: String::new(),
            targets,
            units: 4,
            memory: 1 << 30,
            driver: None,
            rating: Default::default(),
        };
        Arc::new(Recorder { info, next_address: (1 << 60).into(), launched: Arc::default() })
    }

    fn device(self: &Arc<Self>) -> Arc<dyn Device> {
        self.clone()
    }

    fn executable(self: &Arc<Self>, manifest: Manifest) -> Executable {
        // SAFETY: the device runs nothing.
        unsafe { Executable::new(&self.device(), manifest) }.unwrap()
    }

    /// The launches since the last call.
    fn take(&self) -> Vec<Arc<ResolvedLaunch>> {
        self.launched.lock().unwrap().drain(..).collect()
    }
}

// SAFETY: it runs nothing, so no address is used.
unsafe impl Device for Recorder {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        Ok(self.next_address.fetch_add(bytes.next_multiple_of(256) as u64, Ordering::Relaxed))
    }

    unsafe fn free(&self, _: u64) {}

    unsafe fn upload(&self, _: u64, _: &[u8]) -> Result<(), DeviceError> {
        Ok(())
    }

    unsafe fn download(&self, _: u64, _: &mut [u8]) -> Result<(), DeviceError> {
        Ok(())
    }

    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError> {
        let refusal = || DeviceError::Load { entry: entry.to_owned(), reason: "bad code".to_owned() };
        if code == b"code" { Ok(Arc::new(())) } else { Err(refusal()) }
    }

    fn prepare(&self, _: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError> {
        Ok(Box::new(Recorded(Arc::new(launch.clone()), self.launched.clone())))
    }

    fn synchronize(&self, _: Stream) -> Result<(), DeviceError> {
        Ok(())
    }
}

struct Recorded(Arc<ResolvedLaunch>, Arc<Mutex<Vec<Arc<ResolvedLaunch>>>>);

impl Prepared for Recorded {
    unsafe fn launch(&self, _: Stream) -> Result<(), DeviceError> {
        self.1.lock().unwrap().push(self.0.clone());
        Ok(())
    }
}

/// An `f32` tensor that is never read.
fn tensor(address: u64, shape: &[i64], strides: &[i64]) -> Argument<'static> {
    // SAFETY: the device runs nothing.
    unsafe { View::from_raw(Element::F32, address, shape, strides) }.into()
}

const A: u64 = 1 << 50;
const B: u64 = 2 << 50;
const C: u64 = 3 << 50;
const D: u64 = 4 << 50;

/// Dense arguments of [`gemm`] at the addresses above.
fn arguments(m: i64, n: i64, k: i64) -> Vec<Argument<'static>> {
    let dense = |address, shape: [i64; 2]| tensor(address, &shape, &Order::RowMajor.strides(&shape));
    vec![2.0.into(), dense(A, [m, k]), dense(B, [k, n]), dense(C, [m, n]), dense(D, [m, n])]
}

/// The message of the error in `result`, with those of its causes.
fn message<T, E: std::error::Error>(result: Result<T, E>) -> String {
    let error = result.err().expect("an error");
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
