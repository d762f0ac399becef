use super::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[test]
fn the_first_variant_whose_guard_holds_is_launched() -> Result<(), CallError> {
    let device = Recorder::new();
    let executable = device.executable(manifest());
    executable.run(&arguments(20, 3, 6))?;
    let launches = device.take();
    assert_eq!(launches.iter().map(|launch| launch.grid).collect::<Vec<_>>(), [6, 3]);
    let second_temporary = (1 << 60) + 256;
    let expected = [
        LaunchArg::Word(2f32.to_bits().into()),
        LaunchArg::Pointer(A, A..A + 20 * 6 * 4),
        LaunchArg::Pointer(second_temporary, second_temporary..second_temporary + 80),
        LaunchArg::Word(6),
    ];
    assert_eq!(launches[0].args, expected);

    let mut misaligned = arguments(20, 3, 6);
    misaligned[1] = tensor(A + 4, &[20, 6], &[6, 1]);
    for arguments in [arguments(20, 3, 5), misaligned] {
        assert_eq!(executable.prepare(&arguments)?.binding().schedule(), "tile(m=1)");
    }
    Ok(())
}

#[test]
fn an_empty_result_launches_nothing_but_an_empty_reduction_runs() -> Result<(), CallError> {
    let device = Recorder::new();
    let executable = device.executable(manifest());
    executable.run(&arguments(20, 0, 6))?;
    assert!(device.take().is_empty());
    executable.run(&arguments(20, 3, 0))?;
    assert_eq!(device.take().iter().map(|launch| launch.grid).collect::<Vec<_>>(), [3]);
    Ok(())
}

#[test]
fn only_harmless_overlaps_with_the_result_are_accepted() {
    let device = Recorder::new();
    let executable = device.executable(manifest());
    let cases = [
        (3, tensor(D, &[4, 4], &[8, 1]), None),
        (3, tensor(D + 16, &[4, 4], &[8, 1]), None),
        (3, tensor(D + 12, &[4, 4], &[8, 1]), Some("the result `D` overlaps `C`")),
        (3, tensor(D, &[4, 4], &[1, 8]), Some("the result `D` overlaps `C`")),
        (1, tensor(D, &[4, 4], &[8, 1]), Some("the result `D` overlaps `A`")),
        (1, tensor(B, &[4, 4], &[0, -1]), None),
        (4, tensor(D, &[4, 4], &[3, 1]), Some("the result `D`, with shape [4, 4] and strides [3, 1], overlaps itself")),
        (4, tensor(D, &[4, 4], &[1, 0]), Some("the result `D`, with shape [4, 4] and strides [1, 0], overlaps itself")),
        (4, tensor(D, &[4, 4], &[-4, 5]), None),
    ];
    for (position, argument, refusal) in cases {
        let mut arguments = arguments(4, 4, 4);
        arguments[4] = tensor(D, &[4, 4], &[8, 1]);
        arguments[position] = argument;
        assert_eq!(executable.run(&arguments).err().map(|error| error.to_string()).as_deref(), refusal);
        assert_eq!(device.take().is_empty(), refusal.is_some());
    }
}

#[test]
fn several_results_share_memory_with_nothing() {
    let mut manifest = manifest();
    manifest.signature.result_count = 2;
    manifest.signature.parameters[3].may_be_result = false;
    let device = Recorder::new();
    let executable = device.executable(manifest);
    let square = |address| tensor(address, &[4, 4], &[8, 1]);
    let cases = [
        ([square(A), square(D + 16), square(D)], None),
        ([square(A), square(D), square(D)], Some("the result `C` overlaps `D`")),
        ([square(D), square(D + 12), square(D)], Some("the result `C` overlaps `D`")),
        ([square(C), square(C), square(D)], Some("the result `C` overlaps `A`")),
        ([square(D), square(C), square(D)], Some("the result `D` overlaps `A`")),
        (
            [square(A), tensor(C, &[4, 4], &[1, 0]), square(D)],
            Some("the result `C`, with shape [4, 4] and strides [1, 0], overlaps itself"),
        ),
    ];
    for ([a, c, d], refusal) in cases {
        let outcome = executable.run(&[2.0.into(), a, square(B), c, d]);
        assert_eq!(outcome.err().map(|error| error.to_string()).as_deref(), refusal);
        assert_eq!(device.take().is_empty(), refusal.is_some());
    }
}

#[test]
fn new_addresses_are_checked_as_the_first_were() -> Result<(), CallError> {
    let device = Recorder::new();
    let binding = device.executable(manifest()).prepare(&arguments(20, 3, 6))?.binding().clone();
    let call = binding.prepare(&[0, A + 16, B + 4, C, D + 4], None)?;
    assert!(message(binding.prepare(&[0, A + 8, B, C, D], None)).contains("must be at a multiple of 16"));
    assert_eq!(message(binding.prepare(&[0, A, D, C, D], None)), "the result `D` overlaps `B`");
    // SAFETY: the device runs nothing.
    unsafe { call.launch(Stream::default()) }?;
    assert_eq!(device.take()[1].args[2], LaunchArg::Pointer(D + 4, D + 4..D + 4 + 240));
    Ok(())
}

#[test]
fn the_callers_workspace_must_be_large_aligned_and_apart() -> Result<(), CallError> {
    let binding = Recorder::new().executable(manifest()).bind(&gemm().problem_of(&arguments(20, 3, 6))?)?;
    let prepare = |address, bytes| binding.prepare(&[0, A, B, C, D], Some(Workspace { address, bytes }));
    assert_eq!(binding.workspace_bytes(), 336);
    prepare(512, 336)?;
    assert_eq!(message(prepare(512, 335)), "the call needs a workspace of 336 bytes, but was given 335");
    assert!(message(prepare(128, 336)).contains("must be at a multiple of 256"));
    assert_eq!(message(prepare(B - 256, 336)), "the workspace overlaps `B`");
    Ok(())
}

#[test]
fn a_failure_names_the_schedule_and_the_numbers() {
    let device = Recorder::new();
    let run = |manifest, m, k| message(device.executable(manifest).run(&arguments(m, 1, k)));
    assert_eq!(
        run(manifest(), 1 << 31, 1),
        "`gemm` failed on recorder:0 with the schedule `tile(m=1)`: \
         the launch needs 2147483648 work-groups, but the device starts at most 2147483647"
    );
    assert!(run(manifest(), 1 << 30, 2).ends_with("4294967396 bytes are needed, and 1073741824 are available"));
    let mut broken = manifest();
    broken.variants.pop();
    broken.variants[0].launches[1].code.clear();
    assert!(run(broken.clone(), 4, 2).ends_with("`tile(m=8)`: cannot load the kernel `kernel`: bad code"));
    assert!(run(broken, 4, 3).ends_with("accepts these strides and addresses at m=4,n=1,k=3"));
    assert!(device.take().is_empty());
}

#[test]
fn a_view_must_be_the_devices_own_and_the_result_writable() -> Result<(), CallError> {
    let device = Recorder::new();
    let (executable, buffer) = (device.executable(manifest()), Buffer::new(&device.device(), 16)?);
    let mut arguments = arguments(2, 2, 2);
    arguments[4] = buffer.view(Element::F32, 0, &[2, 2], &[2, 1])?.into();
    assert_eq!(message(executable.run(&arguments)), "the result `D` is a read-only view");
    arguments[1] = View::of_slice(&[0f32; 4], &[2, 2])?.into();
    assert_eq!(message(executable.run(&arguments)), "`A` is in host memory, but the kernel runs on recorder:0");
    assert!(buffer.view(Element::F32, 1, &[2, 2], &[-2, 1]).is_err());
    assert!(buffer.view(Element::F32, 0, &[i64::MAX, 2], &[i64::MAX, 1]).is_err());
    Ok(())
}

#[test]
fn a_timer_runs_every_call_on_each_replay() -> Result<(), CallError> {
    let device = Recorder::new();
    let call = device.executable(manifest()).prepare(&arguments(20, 3, 5))?;
    let mut timer = Timer::new([&call; 3])?;
    assert!(device.take().is_empty());
    // SAFETY: the device runs nothing.
    unsafe { timer.replay().and(timer.replay()) }?;
    assert_eq!(device.take().len(), 6);
    Ok(())
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_prepared_launch_allocates_nothing() -> Result<(), CallError> {
    let device = Recorder::new();
    let call = device.executable(manifest()).prepare(&arguments(20, 3, 6))?;
    device.launched.lock().unwrap().reserve(200);
    let before = ALLOCATIONS.get();
    // SAFETY: the device runs nothing.
    (0..100).try_for_each(|_| unsafe { call.launch(Stream::default()) })?;
    assert_eq!((ALLOCATIONS.get() - before, device.take().len()), (0, 200));
    Ok(())
}

#[test]
fn a_missing_device_says_what_is_missing() {
    assert_eq!(message(open_device("cuda:x")), "there is no device called `cuda:x`");
    for name in ["cuda:99", "hip:99"] {
        assert!(message(open_device(name)).starts_with(&format!("cannot use `{name}`: ")));
    }
    assert_eq!(device_names().last().unwrap(), "cpu");
}
