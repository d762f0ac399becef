//! What a call costs the host. The tests that measure time are ignored, since they need a quiet machine and a
//! release build: `scripts/gpu.sh test latency --include-ignored --nocapture --test-threads=1` runs them.

use crate::support::devices;
use cudarc::driver::sys;
use einsmith::Compiler;
use einsmith::runtime::{Binding, Buffer, Call, Device, Element, Stream, Timer};
use half::bf16;
use itertools::Itertools;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

const SIDE: usize = 64;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Counts each thread's allocations.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each function is the system's.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.realloc(address, layout, size) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        unsafe { System.dealloc(address, layout) }
    }
}

fn real_devices() -> impl Iterator<Item = Arc<dyn Device>> {
    devices().into_iter().filter(|device| !device.is_simulated()).map(|device| device.open())
}

/// From the source file to a loaded product of two squares.
fn bind_product(device: &Arc<dyn Device>, cache: Option<&Path>, side: usize) -> Binding {
    let kernel = Compiler::new(Arc::clone(device)).with_cache(cache).load("examples/matmul.contraction").unwrap();
    let (mut problem, shape) = (kernel.signature().problem(), [side as i64; 2]);
    kernel.bind(&problem.shape("A", &shape).unwrap().shape("B", &shape).unwrap().build().unwrap()).unwrap()
}

/// A call that multiplies two squares of ones, and its tensors.
fn prepare_product(device: &Arc<dyn Device>) -> (Call, [Buffer; 3]) {
    let buffers = [(); 3].map(|()| Buffer::from_slice(device, &[bf16::ONE; SIDE * SIDE]).unwrap());
    (bind_product(device, None, SIDE).prepare(&buffers.each_ref().map(Buffer::address), None).unwrap(), buffers)
}

fn median(samples: impl Iterator<Item = Duration>) -> Duration {
    let mut samples: Vec<_> = samples.collect();
    samples.sort();
    samples[samples.len() / 2]
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// On CUDA, a [`Timer`] captures its calls in a graph.
#[test]
fn a_prepared_call_can_be_captured_and_allocates_nothing() {
    for device in real_devices() {
        let (call, [_a, _b, result]) = prepare_product(&device);
        let mut timer = Timer::new([&call, &call]).unwrap();
        assert_eq!(result.to_vec::<bf16>().unwrap(), [bf16::ONE; SIDE * SIDE], "capturing runs nothing");
        // SAFETY: the buffers outlive the replay, which waits.
        assert!(unsafe { timer.replay() }.unwrap() > Duration::ZERO);
        assert_eq!(result.to_vec::<bf16>().unwrap(), [bf16::from(SIDE as u8); SIDE * SIDE]);

        let before = ALLOCATIONS.get();
        // SAFETY: the buffers outlive the wait.
        (0..10).for_each(|_| unsafe { call.launch(Stream::default()) }.unwrap());
        call.synchronize(Stream::default()).unwrap();
        assert_eq!(ALLOCATIONS.get(), before);
    }
}

#[test]
#[ignore = "it measures time"]
fn a_cached_kernel_is_ready_in_under_10_ms() {
    for device in real_devices() {
        device.synchronize(Stream::default()).unwrap();
        let (cache, mut kept) = (tempfile::tempdir().unwrap(), vec![]);
        let mut load = || time(|| kept.push(bind_product(&device, Some(cache.path()), 4096)));
        let (cold, cached) = (load(), median((0..9).map(|_| load())));
        println!("{}: from source to a loaded kernel in {cold:.1?}, or {cached:.2?} if cached", device.info().id);
        assert!(cold < Duration::from_secs(1) && cached < Duration::from_millis(10));
    }
}

/// Each time covers the search for a schedule, LLVM and the driver. Set `CUDA_CACHE_DISABLE=1`, or the driver remembers.
#[test]
#[ignore = "it measures time"]
fn a_workload_compiles_in_under_1_s_as_a_rule_and_3_s_at_worst() {
    #[derive(serde::Deserialize)]
    struct Workload {
        name: String,
        einsum: String,
        dtype: Element,
        sizes: BTreeMap<char, i64>,
    }
    let workloads: Vec<Workload> = serde_json::from_slice(&std::fs::read("bench/workloads.json").unwrap()).unwrap();
    for device in real_devices() {
        device.synchronize(Stream::default()).unwrap();
        let compiler = Compiler::new(Arc::clone(&device)).with_cache(None);
        let compile = |Workload { einsum, dtype, sizes, .. }: &Workload| {
            let shape = |labels: &str| labels.chars().map(|label| sizes[&label]).collect::<Vec<_>>();
            let (a, b) = einsum.split([',', '-']).map(shape).next_tuple().unwrap();
            let kernel = compiler.einsum(einsum, &[(*dtype, &a), (*dtype, &b)], None).unwrap();
            let mut problem = kernel.signature().problem();
            kernel.bind(&problem.shape("A", &a).unwrap().shape("B", &b).unwrap().build().unwrap()).unwrap();
        };
        let times =
            workloads.iter().map(|workload| (time(|| compile(workload)), &workload.name)).sorted().collect_vec();
        let ((usual, _), (worst, name)) = (times[times.len() / 2], times[times.len() - 1]);
        println!("{}: the median workload compiles in {usual:.2?}, and {name} in {worst:.2?}", device.info().id);
        assert!(usual < Duration::from_secs(1) && worst < Duration::from_secs(3));
    }
}

/// The driver's own is the launch of an empty kernel with no arguments, in a context that is already current.
#[test]
#[ignore = "it measures time, on an NVIDIA GPU"]
fn a_prepared_launch_costs_under_2_us_more_than_the_drivers_own() {
    const BATCH: u32 = 100;
    let device = einsmith::open_device(Some("cuda")).unwrap();
    let (call, _buffers) = prepare_product(&device);
    let empty = c".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry empty() { ret; }";
    let (mut context, mut module, mut function) = (null_mut(), null_mut(), null_mut());
    // SAFETY: the driver is started, each handle is made before its use, and the buffers outlive the waits.
    let (ours, drivers): (Vec<_>, Vec<_>) = unsafe {
        sys::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
        sys::cuCtxSetCurrent(context).result().unwrap();
        sys::cuModuleLoadData(&mut module, empty.as_ptr().cast()).result().unwrap();
        sys::cuModuleGetFunction(&mut function, module, c"empty".as_ptr()).result().unwrap();
        let bare = || sys::cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, null_mut(), null_mut(), null_mut());
        let each = |launch: &dyn Fn()| {
            let taken = time(|| (0..BATCH).for_each(|_| launch()));
            call.synchronize(Stream::default()).unwrap();
            taken / BATCH
        };
        let both = |_| (each(&|| call.launch(Stream::default()).unwrap()), each(&|| bare().result().unwrap()));
        (0..51).map(both).unzip()
    };
    let (ours, drivers) = (median(ours.into_iter()), median(drivers.into_iter()));
    println!("a launch takes {ours:.2?}, and the driver's own {drivers:.2?}");
    assert!(ours < drivers + Duration::from_micros(2));
}
