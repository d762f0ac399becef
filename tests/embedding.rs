//! The Rust interface.

use crate::sandbox::PRODUCT;
use einsmith::runtime::{Buffer, CallError, Element, Library, Stream, View, Workspace};
use einsmith::{Compiler, Error, Kernel, LibraryBuilder, open_device};
use std::thread;
use std::time::Duration;

pub fn compiler(device: &str) -> Compiler {
    Compiler::new(open_device(Some(device)).unwrap()).with_cache(None)
}

pub fn product(compiler: &Compiler) -> Kernel {
    compiler.compile("product", PRODUCT).unwrap().remove(0)
}

/// Calls a kernel of [`PRODUCT`] on small whole numbers, and compares exactly.
pub fn check_product(kernel: &Kernel, [m, n, k]: [i64; 3]) {
    let a: Vec<f32> = (0..m * k).map(|at| (at % 7 - 3) as f32).collect();
    let b: Vec<f32> = (0..k * n).map(|at| (at % 5 - 2) as f32).collect();
    let mut c = vec![f32::NAN; (m * n) as usize];
    let views = [View::of_slice(&a, &[m, k]), View::of_slice(&b, &[k, n]), View::of_slice_mut(&mut c, &[m, n])];
    kernel.run(&views.map(|view| view.unwrap().into())).unwrap();
    let element = |at: i64| (0..k).map(|step| a[(at / n * k + step) as usize] * b[(step * n + at % n) as usize]).sum();
    assert_eq!(c, (0..m * n).map(element).collect::<Vec<f32>>(), "at {m} x {n} x {k}");
}

#[test]
fn token_counts_up_to_4096_through_one_layer_compile_at_most_12_kernels() {
    let linear = compiler("sim:sm_90a").load("examples/linear.contraction").unwrap();
    let mut counts: Vec<i64> = (1..=4096).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut counts[1..]);
    for tokens in counts {
        let mut problem = linear.signature().problem();
        problem.size("m", tokens).unwrap().size("n", 4096).unwrap().size("k", 4096).unwrap();
        assert!(!linear.bind(&problem.build().unwrap()).unwrap().schedule().is_empty());
    }
    assert!(linear.variant_count() <= 12, "{} kernels", linear.variant_count());
}

#[test]
fn sixteen_threads_compile_and_call_at_once() {
    let kernel = product(&compiler("cpu"));
    thread::scope(|scope| {
        for number in 0..16 {
            let kernel = kernel.clone();
            scope.spawn(move || {
                (0..40).for_each(|call| check_product(&kernel, [(number * 7 + call) % 40, 8, 4 + 4 * (number % 2)]))
            });
        }
    });
    let compiled = kernel.variant_count();
    (0..40).for_each(|m| check_product(&kernel, [m, 8, 4]));
    assert_eq!(kernel.variant_count(), compiled);
}

#[test]
fn a_tuned_problem_gets_its_schedule_even_when_another_variant_would_serve() {
    let compiler = compiler("sim:simt32").with_tunings("tests/fixtures/version-1.tunings.jsonl").unwrap();
    let kernel = product(&compiler);
    let schedule = |m| {
        let problem = kernel.signature().problem().size("m", m)?.size("n", 20)?.size("k", 12)?.build()?;
        Ok::<_, Error>(kernel.bind(&problem)?.schedule().to_owned())
    };
    (100..=128).for_each(|m| drop(schedule(m).unwrap()));
    assert_eq!(kernel.variant_count(), 4, "three exact ones, and a general one");
    assert!(schedule(96).unwrap().starts_with("tile(m=20, n=10, k=20)"));
    assert_eq!(kernel.variant_count(), 5);
}

#[test]
fn a_schedule_that_suits_a_call_serves_it_whatever_came_before() {
    let kernel = product(&compiler("cpu").with_schedule("multiple_of(m=3)").unwrap());
    (1..=8).for_each(|count| check_product(&kernel, [3 * count, 8, 4]));
}

#[test]
fn bound_shapes_that_differ_in_several_extents_each_get_their_own_code() {
    let kernel = product(&compiler("cpu"));
    let problem = |m| kernel.signature().problem().size("m", m)?.size("n", m + 1)?.size("k", 3)?.build();
    (1..=6).for_each(|m| drop(kernel.bind(&problem(m).unwrap()).unwrap()));
    assert_eq!(kernel.variant_count(), 6);
}

/// Calls a kernel of [`PRODUCT`] at 24 x 20 x 12, with the rows of `A` `stride` apart, and compares exactly.
fn check_strided_product(kernel: &Kernel, stride: i64) {
    let first = 23 * -stride.min(0);
    let a: Vec<f32> = (0..23 * stride.abs() + 12).map(|at| (at % 7) as f32).collect();
    let [a_there, b, mut c] =
        [&a[..], &[1.0; 12 * 20], &[0.0; 24 * 20]].map(|data| Buffer::from_slice(kernel.device(), data).unwrap());
    let views = [
        a_there.view(Element::F32, first, &[24, 12], &[stride, 1]),
        b.view(Element::F32, 0, &[12, 20], &[20, 1]),
        c.view_mut(Element::F32, 0, &[24, 20], &[20, 1]),
    ];
    kernel.run(&views.map(|view| view.unwrap().into())).unwrap();
    let element = |at: i64| a[(first + at / 20 * stride) as usize..][..12].iter().sum();
    assert_eq!(c.to_vec::<f32>().unwrap(), (0..24 * 20).map(element).collect::<Vec<f32>>(), "at stride {stride}");
}

#[test]
fn a_stride_that_keeps_changing_soon_stops_compiling() {
    let tuned = compiler("sim:simt32").with_tunings("tests/fixtures/version-1.tunings.jsonl").unwrap();
    for compiler in [compiler("cpu"), compiler("sim:sm_90a"), tuned] {
        let kernel = product(&compiler);
        (2..40).for_each(|length| check_strided_product(&kernel, 12 * length));
        (-30..30).for_each(|stride| check_strided_product(&kernel, 2 * stride + 1));
        assert_eq!(kernel.variant_count(), 3, "an exact one, one for positive strides and one for any");
    }
}

/// Whether `check` holds in a forked process, within a minute.
fn holds_in_a_child(check: impl FnOnce() + std::panic::UnwindSafe) -> bool {
    let mut status = 0;
    // SAFETY: the child runs only `check`, and then ends without returning.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(std::panic::catch_unwind(check).is_err().into());
        }
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

#[test]
fn a_child_makes_the_call_that_its_parent_was_making() {
    for (device, milliseconds) in [("cpu", 5), ("cpu", 60), ("sim:sm_80", 5), ("sim:sm_80", 200)] {
        let kernel = std::panic::AssertUnwindSafe(product(&compiler(device)));
        thread::scope(|scope| {
            scope.spawn(|| (0..20).for_each(|_| check_strided_product(&kernel, 12)));
            thread::sleep(Duration::from_millis(milliseconds));
            assert!(holds_in_a_child(|| check_strided_product(&kernel, 12)), "on {device}");
        });
    }
}

#[test]
fn a_child_builds_a_library_after_its_parent_has() {
    let build = || drop(LibraryBuilder::new().source("p", PRODUCT).unwrap().target("simt32").unwrap().build().unwrap());
    build();
    assert!(holds_in_a_child(build));
}

#[test]
fn a_sum_of_several_laps_between_polls_takes_each_term_once() {
    let count = 9_000_001;
    let terms: Vec<i32> = (0..count as i32).collect();
    for schedule in ["tile(i=16777216) load(A=direct) micro(i=1)", "tile(i=64)"] {
        let compiler = compiler("cpu").with_schedule(&format!("{schedule} split_k(1)")).unwrap();
        let sum = compiler.einsum("i->", &[(Element::I32, &[count])], Some(Element::I64)).unwrap();
        let mut total = [0i64];
        let views = [View::of_slice(&terms, &[count]), View::of_slice_mut(&mut total, &[])];
        let arguments = views.map(|view| view.unwrap().into());
        sum.run(&arguments).unwrap();
        let stages = sum.stages(&sum.signature().problem_of(&arguments).unwrap()).unwrap();
        assert!(stages.llvm_ir().unwrap().contains("einsmith.poll"), "{schedule}");
        assert_eq!(total, [count * (count - 1) / 2], "{schedule}");
    }
}

#[test]
fn several_results_come_last_from_a_kernel_and_from_a_library() {
    const MARGINS: &str = "contraction margins(A: i32[m, n]) -> (rows: i32[m], columns: i32[n]) {
        columns[n] = sum[m](A[m, n]) + 1
        rows[m] = sum[n](A[m, n] * columns[n]) + 1
    }";
    let kernel = compiler("cpu").compile("margins", MARGINS).unwrap().remove(0);
    let library = LibraryBuilder::new().source("margins", MARGINS).unwrap().target("cpu").unwrap().build().unwrap();
    // SAFETY: the library has just come from the compiler.
    let loaded = unsafe { Library::from_bytes(&library.to_bytes()).unwrap().load(kernel.device(), "margins") }.unwrap();
    assert_eq!(loaded.signature(), kernel.signature());
    let cases: [(&[i32], &[i32], &[i32]); 4] =
        [(&[], &[], &[]), (&[], &[], &[1, 1, 1]), (&[1, 2, 3, 4, 5, 6], &[53, 125], &[6, 8, 10]), (&[], &[1, 1], &[])];
    for ((a, rows, columns), is_compiled) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        let (m, n) = (rows.len() as i64, columns.len() as i64);
        let (mut first, mut second) = (vec![-1; rows.len()], vec![-1; columns.len()]);
        let views =
            [View::of_slice(a, &[m, n]), View::of_slice_mut(&mut first, &[m]), View::of_slice_mut(&mut second, &[n])];
        let arguments = views.map(|view| view.unwrap().into());
        if is_compiled {
            kernel.run(&arguments).unwrap()
        } else {
            loaded.run(&arguments).unwrap()
        }
        assert_eq!((&first[..], &second[..]), (rows, columns));
    }
    let mut columns = [0];
    let views = [View::of_slice(&[1], &[1, 1]), View::of_slice(&[0], &[1]), View::of_slice_mut(&mut columns, &[1])];
    let refusal = loaded.run(&views.map(|view| view.unwrap().into()));
    assert!(matches!(refusal, Err(CallError::ReadOnly(name)) if name == "rows"));
}

#[test]
fn a_binding_takes_the_callers_stream_and_workspace() {
    let compiler = compiler("sim:simt32").with_schedule("split_k(2) tile(i=32)").unwrap();
    let sum = compiler.einsum("i->", &[(Element::F32, &[300])], None).unwrap();
    let binding = sum.bind(&sum.signature().problem().size("i", 300).unwrap().build().unwrap()).unwrap();
    let (x, y) = (Buffer::from_slice(sum.device(), &[0.5f32; 300]).unwrap(), Buffer::new(sum.device(), 4).unwrap());
    let scratch = Buffer::new(sum.device(), binding.workspace_bytes()).unwrap();
    assert!(!scratch.is_empty());
    let workspace = Workspace { address: scratch.address(), bytes: scratch.len() };
    // SAFETY: the buffers outlive the launch, which the simulator runs at once.
    unsafe { binding.launch(&[x.address(), y.address()], workspace, Stream::default()) }.unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap(), [150.0]);
}

#[test]
fn errors_are_typed_and_stages_are_text() {
    assert!(matches!(compiler("cpu").compile("bad", "contraction"), Err(Error::Source(_))));
    assert!(matches!(open_device(Some("sim:nothing")), Err(Error::UnknownTarget { .. })));
    let kernel = product(&compiler("sim:sm_80"));
    assert!(matches!(kernel.run(&[]), Err(Error::Call(CallError::Count { expected: 3, .. }))));

    let problem = kernel.signature().problem().shape("A", &[64, 64]).unwrap().size("n", 64).unwrap().build().unwrap();
    let stages = kernel.stages(&problem).unwrap();
    assert_eq!(stages.schedule(), kernel.bind(&problem).unwrap().schedule());
    assert!(stages.llvm_ir().unwrap().contains("nvptx64") && stages.assembly().unwrap().contains(".target sm_80"));
    let refused = product(&compiler("sim:sm_80").with_schedule("cluster(m=2)").unwrap()).bind(&problem);
    assert!(matches!(refused, Err(Error::Schedule(error)) if error.item() == "cluster"));
}

#[test]
fn a_library_ends_in_a_general_variant_whatever_the_source_schedules() {
    let scheduled = PRODUCT.replace("    sizes", "    schedule simt32 { tile(m=6) multiple_of(k=4) }\n    sizes");
    let library =
        LibraryBuilder::new().source("product", &scheduled).unwrap().target("simt32").unwrap().build().unwrap();
    let variants = &library.manifests()[0].variants;
    assert!(variants[0].schedule.contains("multiple_of(k=4)"));
    assert!(variants.last().unwrap().guard.is_empty());
}
