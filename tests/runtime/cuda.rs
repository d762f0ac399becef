//! The CUDA device, against stand-ins for the driver.

use super::{EXPLAIN_A_COPY, floor_rate};
use crate::sandbox::{Sandbox, assert_mentions, field, repository, texts};
use einsmith::runtime::{Buffer, Element, Stream, Timer};
use std::process::Command;

/// A scratch folder whose commands find `cuda_stand_in.c` under each of these names, built with those options.
struct StandIn(Sandbox);

impl StandIn {
    fn new(libraries: &[(&str, &str)]) -> StandIn {
        let sandbox = Sandbox::new();
        std::fs::copy(repository("tests/runtime/cuda_stand_in.c"), sandbox.path("cuda.c")).unwrap();
        for (name, options) in libraries {
            sandbox.shell(&format!("cc -shared -fPIC -Wall -Werror {options} cuda.c -o {name}"));
        }
        StandIn(sandbox)
    }

    #[track_caller]
    fn outcome(&self, mut command: Command, status: i32) -> (String, String) {
        command.env("LD_LIBRARY_PATH", self.0.path("")).env("HIP_VISIBLE_DEVICES", "-1");
        texts(command.output().unwrap(), status, &format!("{command:?}"))
    }

    #[track_caller]
    fn ends_with(&self, status: i32, arguments: &str) -> (String, String) {
        self.outcome(self.0.command(arguments), status)
    }
}

/// The stream that the stand-in says is being captured.
const CAPTURED_STREAM: usize = 0x200;
const RUN: &str = "run product.contraction";

#[test]
fn the_driver_comes_before_the_stub_for_linking() {
    let cuda = StandIn::new(&[("libcuda.so", "-DINIT_STATUS=34"), ("libcuda.so.1", "")]);
    assert_mentions(field(&cuda.ends_with(0, RUN).0, "device:"), &["cuda:0 (Stand-in H100), target sm_90a"]);
}

#[test]
fn a_driver_that_does_not_start_is_an_error_unless_another_device_is_named() {
    for (status, reason) in [(803, "SYSTEM_DRIVER_MISMATCH"), (12345, "error 12345"), (34, "stub")] {
        let cuda = StandIn::new(&[("libcuda.so.1", &format!("-DINIT_STATUS={status}"))]);
        cuda.0.copy_folder("examples");
        for command in
            [RUN, "bench product.contraction", "tune product.contraction", "tensile examples/sgemm.yaml results"]
        {
            assert_mentions(&cuda.ends_with(1, command).1, &["cuInit", reason, "--device cpu"]);
        }
        assert_mentions(&cuda.ends_with(0, "devices").0, &[reason, "\ncpu"]);
        assert_eq!(cuda.ends_with(0, &format!("{RUN} --device cpu")).1, "");
    }
    let cuda = StandIn::new(&[]);
    cuda.0.write("libcuda.so.1", "cut short");
    assert_mentions(&cuda.ends_with(1, RUN).1, &["libcuda.so.1 cannot be loaded"]);
}

#[test]
fn the_cpu_is_taken_in_silence_only_where_there_is_no_gpu() {
    let (printed, errors) = StandIn::new(&[("libcuda.so.1", "-DINIT_STATUS=100")]).ends_with(0, RUN);
    assert_eq!((&field(&printed, "device:")[..3], &*errors), ("cpu", ""));
    let (printed, errors) = StandIn::new(&[("libcuda.so.1", "-DVERSION=11080")]).ends_with(0, RUN);
    assert_mentions(&(printed + &errors), &["device:   cpu", "warning: einsmith runs on the CPU", "CUDA 11.8"]);
}

#[test]
fn a_driver_for_cuda_12_0_keeps_wgmma_and_gets_no_newer_instruction() {
    let cuda = StandIn::new(&[("libcuda.so.1", "-DVERSION=12000")]);
    let run = |[a, b, c]: [&str; 3], side: u32| {
        let signature = format!("(A: {a}[m, k], B: {b}[n, k]) -> C: {c}[m, n]");
        cuda.0.write("p.contraction", format!("contraction p{signature} {{ C[m, n] = sum[k](A[m, k] * B[n, k]) }}"));
        cuda.ends_with(0, &format!("run p.contraction --size m={side},n={side},k={side}")).0
    };
    for types in [["bf16", "bf16", "f32"], ["i8", "i8", "i32"], ["f8e4m3", "f8e4m3", "f32"]] {
        assert_mentions(&run(types, 2048), &["target sm_90a", "instruction(wgmma"]);
    }
    // These would take instructions of PTX 8.4, which the stand-in refuses to load.
    assert_mentions(&run(["u8", "i8", "i32"], 2048), &["target sm_90a", "instruction(mma"]);
    assert_mentions(&run(["f8e4m3", "f8e5m2", "f32"], 33), &["target sm_90a"]);

    cuda.0.write(
        "mixed.contraction",
        "contraction mixed(A: u8[m, k], B: i8[n, k]) -> C: i32[m, n] {
            C[m, n] = sum[k](A[m, k] * B[n, k])
            sizes { m = 128, n = 128, k = 128 }
            schedule sm_90a { instruction(wgmma) }
        }",
    );
    cuda.ends_with(0, "compile mixed.contraction --target sm_90a sm_80 --emit library -o mixed.library");
    assert_mentions(&cuda.ends_with(0, "run mixed.contraction --library mixed.library").0, &["target sm_80"]);
}

#[test]
fn an_h200_has_its_own_floor_and_kernels_and_takes_the_tunings_of_an_h100() {
    let cuda = StandIn::new(&[("libcuda.so.1", ""), ("h200.so", "-DH200")]);
    std::fs::copy(repository("bench/h100.tunings"), cuda.0.path("h100.tunings")).unwrap();
    let explain = |arguments: &str| cuda.ends_with(0, &format!("{EXPLAIN_A_COPY} {arguments}")).0;
    let tuned = || {
        let product = "explain --einsum 'mk,kn->mn' --dtype bf16 --size m=2048,n=2048,k=2048";
        cuda.ends_with(0, &format!("{product} --device cuda --tunings h100.tunings")).0
    };
    let kernels = || (cuda.ends_with(0, RUN), field(&cuda.ends_with(0, "cache").0, "kernels:").to_owned()).1;
    assert_eq!([floor_rate(&explain("--device cuda")), floor_rate(&explain("--target sm_90a"))], [3000.0; 2]);
    let (on_h100, cached) = (tuned(), kernels());
    assert_eq!(kernels(), cached);

    cuda.0.shell("mv h200.so libcuda.so.1");
    assert_eq!([floor_rate(&explain("--device cuda")), floor_rate(&explain("--target sm_90a"))], [4308.0, 3000.0]);
    assert_mentions(&tuned(), &["the tuning file", field(&on_h100, "  schedule")]);
    assert_ne!(kernels(), cached);
}

/// Starts this test again beside the stand-in, since the driver is loaded once for a process, and gives what that said.
/// There it gives `None`.
fn again_with_the_stand_in() -> Option<String> {
    const IS_INSIDE: &str = "EINSMITH_TEST_STAND_IN";
    std::env::var_os(IS_INSIDE).is_none().then(|| {
        let cuda = StandIn::new(&[("libcuda.so.1", "")]);
        let mut again = cuda.0.program(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap()]).env(IS_INSIDE, "1");
        cuda.outcome(again, 0).1
    })
}

#[test]
fn code_that_a_graph_holds_is_never_unloaded() {
    if let Some(said) = again_with_the_stand_in() {
        return assert_eq!(said.matches("unloaded").count(), 1, "{said}");
    }
    let device = einsmith::open_device(Some("cuda")).unwrap();
    let [from, to] = [(); 2].map(|()| Buffer::new(&device, 32).unwrap());
    for stream in [0x100, CAPTURED_STREAM] {
        let kernel = einsmith::Compiler::new(device.clone()).einsum("i->i", &[(Element::F32, &[8])], None).unwrap();
        let problem = kernel.signature().problem().shape("A", &[8]).unwrap().build().unwrap();
        let call = kernel.bind(&problem).unwrap().prepare(&[from.address(), to.address()], None).unwrap();
        // SAFETY: the stand-in takes any handle for a stream, and runs nothing.
        unsafe { call.launch(Stream::from_raw(stream)) }.unwrap();
        // A timer's graph borrows its code, and must not keep it.
        drop(Timer::new([&call]).unwrap());
    }
}

#[test]
fn memory_and_code_are_released_only_after_the_work_on_every_stream() {
    if let Some(said) = again_with_the_stand_in() {
        return assert_mentions(&said, &["freed when idle", "unloaded when idle"]);
    }
    let device = einsmith::open_device(Some("cuda")).unwrap();
    let kernel = einsmith::Compiler::new(device.clone()).einsum("i->i", &[(Element::F32, &[8])], None).unwrap();
    let problem = kernel.signature().problem().shape("A", &[8]).unwrap().build().unwrap();
    let [from, to, spare] = [(); 3].map(|()| Buffer::new(&device, 32).unwrap());
    let call = kernel.bind(&problem).unwrap().prepare(&[from.address(), to.address()], None).unwrap();
    // SAFETY: the stand-in takes any handle for a stream, and runs nothing.
    let launch = || unsafe { call.launch(Stream::from_raw(0x100)) }.unwrap();
    launch();
    drop(spare);
    launch();
    drop((kernel, call));
}
