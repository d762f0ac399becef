//! The HIP device, against a stand-in for the library and against the real one on a machine with no AMD GPU.

mod cuda;

use crate::sandbox::{Sandbox, assert_mentions, field, repository, texts};
use crate::support::{Lack, skip};
use einsmith_compiler::target::{Backend, Target};
use std::path::Path;

/// A scratch folder whose commands load `hip_stand_in.c` as HIP.
struct StandIn {
    sandbox: Sandbox,
    target: &'static str,
    /// The function that fails.
    fails: &'static str,
}

impl StandIn {
    fn new(compiler_options: &str) -> StandIn {
        let sandbox = Sandbox::new();
        sandbox.copy_folder("examples");
        std::fs::copy(repository("tests/runtime/hip_stand_in.c"), sandbox.path("hip.c")).unwrap();
        // This name is tried first, so it wins over any library that is installed.
        sandbox.shell(&format!("cc -shared -fPIC -Wall -Werror {compiler_options} hip.c -o libamdhip64.so.7"));
        StandIn { sandbox, target: "gfx942", fails: "" }
    }

    /// The output and the errors of a command that ends with `status`, leaks nothing and selects no other GPU.
    #[track_caller]
    fn ends_with(&self, status: i32, arguments: &str) -> (String, String) {
        let mut command = self.sandbox.command(arguments);
        command.env("LD_LIBRARY_PATH", self.sandbox.path("")).env("CUDA_VISIBLE_DEVICES", "");
        command.env("STAND_IN_TARGET", self.target).env("STAND_IN_FAILS", self.fails);
        let (printed, errors) = texts(command.output().unwrap(), status, arguments);
        assert_mentions(&errors, &[" 0 handles left, GPU 0 selected"]);
        (printed, errors)
    }
}

#[test]
fn both_layouts_of_the_properties_give_the_target() {
    for compiler_options in ["", "-DHIP_6"] {
        let (printed, _) = StandIn::new(compiler_options).ends_with(0, "devices");
        assert_mentions(&printed, &["hip:0", "Stand-in 1, 105 units, 4.0 GiB, driver HIP 6.3; runs gfx942\n"]);
    }
}

/// Explains a copy, whose floor is that of its bytes.
const EXPLAIN_A_COPY: &str = "explain --einsum 'i->i' --size i=100000000 --json";

/// The GB/s of the floor in what [`EXPLAIN_A_COPY`] prints.
fn floor_rate(printed: &str) -> f64 {
    let report: serde_json::Value = serde_json::from_str(printed).unwrap();
    (report["bytes"].as_f64().unwrap() / report["floor_seconds"].as_f64().unwrap() / 1e9).round()
}

#[test]
fn the_floor_follows_the_memory_of_the_card() {
    let hip = StandIn::new("-DHIP_6");
    let rate = |device: &str| floor_rate(&hip.ends_with(0, &format!("{EXPLAIN_A_COPY} --device {device}")).0);
    assert_eq!([rate("hip:0"), rate("hip:1")], [4300.0, 2150.0]);
}

#[test]
fn each_launch_agrees_with_the_metadata_of_its_code_object() {
    // Scalars, a workspace between two launches, an odd number of threads, and several statements.
    let calls = [
        ("examples/gemm.contraction --size m=20,n=9,k=16 --schedule 'instruction(fma) tile(m=8, n=3, k=4)'", 1),
        ("product.contraction --schedule 'split_k(2) tile(m=16, n=16, k=4)'", 2),
        ("product.contraction --schedule 'tile(m=5, n=3, k=4) threads(m=5, n=3)'", 1),
        ("examples/kmeans_distances.contraction --size p=16,c=16,d=4 --schedule 'keep(norm, D_1)'", 3),
        ("examples/matmul.contraction --size m=32,n=32,k=16", 1),
    ];
    let targets = Target::all().iter().filter(|target| target.backend == Backend::Amdgpu);
    let mut hip = StandIn::new("-DHIP_6");
    for (target, (arguments, launches)) in targets.zip(calls.into_iter().cycle()) {
        hip.target = target.name;
        let (printed, _) = hip.ends_with(0, &format!("run --device hip:1 {arguments}"));
        // The stand-in's events count a millisecond for each launch between them.
        assert_eq!(field(&printed, "time:"), format!("{launches}000 us"));
        assert_mentions(&printed, &[&format!("hip:1 (Stand-in 1), target {}", target.name)]);
    }
}

#[test]
fn a_failure_is_reported_by_name_and_leaks_nothing() {
    let mut hip = StandIn::new("-DHIP_6");
    for (function, expected) in [
        ("hipMalloc", &["not enough memory on hip:0", "12345"][..]),
        ("hipModuleLoadData", &["hipModuleLoadData failed with hipErrorInvalidImage", "tile("]),
        ("hipModuleLaunchKernel", &["hipModuleLaunchKernel failed with hipErrorLaunchFailure", "tile("]),
    ] {
        hip.fails = function;
        assert_mentions(&hip.ends_with(1, "run product.contraction --device hip").1, expected);
    }
    assert_mentions(&hip.ends_with(1, "run product.contraction --device hip:2").1, &["the number of AMD GPUs is 2"]);
}

#[test]
fn a_gpu_with_no_target_is_named_and_is_not_the_default() {
    let hip = StandIn { target: "gfx1036", ..StandIn::new("-DHIP_6") };
    assert_mentions(&hip.ends_with(1, "run product.contraction --device hip").1, &["is a gfx1036", "gfx1100"]);
    assert_mentions(&hip.ends_with(0, "run product.contraction --check").0, &["device:   cpu"]);
    assert_mentions(&hip.ends_with(0, "run product.contraction").1, &["warning: einsmith runs on the CPU", "gfx1036"]);
}

#[test]
fn a_library_that_does_not_start_is_an_error() {
    let hip = StandIn { fails: "hipGetDeviceCount", ..StandIn::new("-DHIP_6") };
    assert_mentions(&hip.ends_with(1, "run product.contraction").1, &["hipGetDeviceCount failed", "--device cpu"]);
}

#[test]
fn the_library_that_the_process_has_loaded_is_used_and_no_second_one() {
    let hip = StandIn::new("-DHIP_6");
    hip.sandbox.shell("mkdir torch; sed -i 's/Stand-in %d/Bundled %d/' hip.c");
    for name in ["libamdhip64.so.6", "libamdhip64.so", "libamdhip64-1f2e3d4c.so.8"] {
        hip.sandbox.shell(&format!("cc -shared -fPIC -Wl,-soname,{name} hip.c -o torch/{name}"));
        let run = format!("LD_LIBRARY_PATH=. LD_PRELOAD=torch/{name} STAND_IN_TARGET=gfx942 einsmith devices 2>errors");
        assert_mentions(&hip.sandbox.shell(&run), &["Bundled 1"]);
        let errors = hip.sandbox.read("errors");
        assert_eq!(errors.matches("handles left").count(), 1, "each library that was loaded reports once");
    }
}

#[test]
fn the_real_library_says_that_there_is_no_gpu() {
    if Path::new("/dev/kfd").exists() {
        return skip(Lack::Machine, "this machine has an AMD GPU");
    }
    let sandbox = Sandbox::new();
    let message = sandbox.fails("run product.contraction --device hip");
    if !sandbox.shell("/sbin/ldconfig -p").contains("libamdhip64.so") {
        assert_mentions(&message, &["cannot use `hip:0`"]);
        return skip(Lack::Package, "libamdhip64 is not installed");
    }
    assert_mentions(&message, &["cannot use `hip:0`: HIP finds no AMD GPU (hipErrorNoDevice)"]);
    assert!(!sandbox.succeeds("devices").contains("hip:"));
}
