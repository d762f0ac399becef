//! `compile` and `explain`.

use crate::sandbox::{PRODUCT, Sandbox, assert_mentions, field};
use crate::support::devices;
use einsmith::runtime::Library;
use std::fs;

#[test]
fn each_stage_goes_to_standard_output_or_to_a_file() {
    let sandbox = Sandbox::new();
    for (target, emit, part) in [
        ("sm_80", "ir", "kernel"),
        ("simt64", "thread-ir", "kernel"),
        ("gfx942", "llvm", "amdgcn"),
        ("x86-64-v3", "asm", "vfmadd"),
        ("sm_90a", "object", ".target sm_90a"),
    ] {
        let command = format!("compile --emit {emit} --target {target} product.contraction");
        let printed = sandbox.succeeds(&command);
        assert_mentions(&printed, &[part]);
        assert_eq!(sandbox.succeeds(&format!("{command} -o output")), "");
        assert_eq!(sandbox.read("output"), printed);
    }
    sandbox.succeeds("compile --einsum 'mk,kn' --target gfx942 --emit object -o any-size.hsaco");
    assert!(fs::read(sandbox.path("any-size.hsaco")).unwrap().starts_with(b"\x7fELF"));
}

#[test]
fn explain_shows_the_schedule_that_run_takes() {
    let sandbox = Sandbox::new();
    let run = sandbox.succeeds("run product.contraction --device sim:gfx942");
    let explained = sandbox.succeeds("explain product.contraction --device sim:gfx942");
    assert_mentions(&explained, &["product/m=24,k=12,n=20 on gfx942", field(&run, "schedule:"), "floor"]);
}

#[test]
fn explain_gives_its_numbers_as_json() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "two.contraction",
        "contraction two(A: f32[m, k], B: f32[k, n]) -> C: f32[m, n] {
            let sums[m, n] = sum[k](A[m, k] * B[k, n])
            C[m, n] = relu(sums[m, n])
        }",
    );
    let explain = |items: &str| -> serde_json::Value {
        let command =
            format!("explain two.contraction --json --target sm_80 --size m=64,n=32,k=8 --schedule '{items}'");
        serde_json::from_str(&sandbox.succeeds(&command)).unwrap()
    };
    let numbers =
        |items| ["launches", "workspace_bytes", "operations"].map(|key| explain(items)[key].as_u64().unwrap());
    assert_eq!([numbers("stages(1)"), numbers("keep(sums)")], [[1, 0, 32768], [2, 8192, 32768]]);
    let fused = explain("stages(1)");
    assert_eq!(fused["kernels"][0]["statements"], serde_json::json!(["sums", "C"]));
    assert_eq!(explain(fused["schedule"].as_str().unwrap())["kernels"], fused["kernels"]);
}

/// The library is as the first release wrote it. Every later one must run it unchanged.
#[test]
fn a_library_of_version_1_runs() {
    let sandbox = Sandbox::new();
    sandbox.copy_folder("tests/fixtures");
    let library = "tests/fixtures/version-1.library";
    let whole = Library::read(library).unwrap();
    assert_eq!((whole.names(), whole.manifests().len()), (vec!["matmul", "blend"], 8));
    for device in devices().iter().filter(|device| !device.is_simulated()) {
        let run = format!("--library {library} --device {} --check", device.open().info().id);
        for problem in ["matmul", "matmul --size m=33,n=7,k=50 --stride B=1,51", "blend --size n=1001 --set gain=-2"] {
            sandbox.succeeds(&format!("run tests/fixtures/version-1.contraction:{problem} {run}"));
        }
    }
}

#[test]
fn a_library_refuses_only_the_calls_in_which_a_maximum_leaves_its_tensor() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "pool.contraction",
        "contraction pool(X: f32[n]) -> Y: f32[p] where w = 3 { Y[p] = max[w](X[2*p + w]) }",
    );
    sandbox.succeeds("compile pool.contraction --target cpu --emit asm");
    sandbox.succeeds("compile pool.contraction --target cpu --emit library -o pool.library");
    let library = Library::read(sandbox.path("pool.library")).unwrap();
    let call = |n| library.manifests()[0].signature.problem().size("n", n)?.size("p", 4)?.build();
    assert!(call(9).is_ok());
    assert_mentions(&call(8).unwrap_err().to_string(), &["X[2*p + w]", "position 8", "`else`"]);
}

#[test]
fn a_library_is_right_at_sizes_and_strides_that_it_was_not_made_for() {
    let sandbox = Sandbox::new();
    sandbox.write("dot.contraction", "contraction dot(x: f64[n], y: f64[n]) -> z: f64[] { z[] = sum[n](x[n] * y[n]) }");
    sandbox.succeeds("compile product.contraction dot.contraction --target cpu simt32 --emit library -o both.library --header both.h");
    assert_mentions(&sandbox.read("both.h"), &["product", "dot"]);
    sandbox.succeeds("compile --einsum 't->' --target simt32 --emit library -o t.library --header t.h");
    sandbox.shell(&format!(
        "cc -fsyntax-only -x c -I '{}' t.h",
        crate::sandbox::repository("bindings/c/include").display()
    ));
    let library = Library::read(sandbox.path("both.library")).unwrap();
    assert_eq!(library.manifests().len(), 4);
    assert!(library.manifests().iter().all(|manifest| manifest.variants.last().unwrap().guard.is_empty()));

    let cached = || fs::read_dir(sandbox.path("cache/kernels")).unwrap().count();
    let before = cached();
    for device in ["cpu", "sim:simt32"] {
        let run = format!("--library both.library --device {device} --check");
        for problem in
            ["", "--size m=32,n=48,k=16", "--size m=7,n=1,k=33", "--stride A=-1,30 --stride B=0,2 --stride C=2,64"]
        {
            sandbox.succeeds(&format!("run product.contraction {run} {problem}"));
        }
        sandbox.succeeds(&format!("run dot.contraction {run} --size n=1001"));
    }
    assert_eq!(cached(), before, "running a library compiles nothing");

    assert_mentions(
        &sandbox.fails("run product.contraction --library both.library --device sim:gfx942"),
        &["simt32", "gfx942"],
    );
    sandbox.write("other.contraction", PRODUCT.replace("f32", "f64"));
    assert_mentions(
        &sandbox.fails("run other.contraction --library both.library --device cpu"),
        &["A: f32[m, k]", "A: f64[m, k]"],
    );
    let whole = fs::read(sandbox.path("both.library")).unwrap();
    sandbox.write("cut.library", &whole[..whole.len() - 1]);
    assert_mentions(&sandbox.fails("run product.contraction --library cut.library --device cpu"), &["cut.library"]);
}

#[test]
fn a_stale_library_is_noticed_and_the_simulator_refuses_machine_code() {
    let sandbox = Sandbox::new();
    let source = "contraction next(x: f32[n]) -> y: f32[n] { y[n] = x[n] + 1  sizes { n = 9 } }";
    sandbox.write("next.contraction", source);
    sandbox.succeeds("compile next.contraction --target cpu sm_80 --emit library -o next.library");
    let run = "run next.contraction --library next.library --device";
    assert_mentions(&sandbox.fails(&format!("{run} sim:sm_80")), &["the simulator cannot run"]);
    sandbox.write("next.contraction", source.replace("n = 9", "n = 5").replace(" + ", "+"));
    assert_eq!(sandbox.ends_with(0, &format!("{run} cpu --check")).1, "");
    sandbox.write("next.contraction", source.replace('+', "-"));
    assert_mentions(&sandbox.ends_with(0, &format!("{run} cpu")).1, &["another definition of `next`"]);
}
