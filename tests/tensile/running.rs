//! Runs that validate, and what they leave behind.

use super::GEMM;
use crate::sandbox::{Sandbox, assert_mentions};
use crate::support::{TestDevice, devices_or, outside};
use einsmith::runtime::Library;
use itertools::iproduct;

const RANDOM_DATA: &str =
    "--global-parameters DataInitTypeA=3 DataInitTypeB=3 DataInitTypeAlpha=2 NumElementsToValidate=1000";

/// Runs a file, and checks that the compiler's choice and, on a GPU, one of the file's candidates pass on each size.
#[track_caller]
fn validates(sandbox: &Sandbox, arguments: &str, device: &TestDevice) -> usize {
    let name = device.name.split('@').next().unwrap();
    let log = sandbox.succeeds(&format!("tensile --device {name} {arguments}"));
    let (passed, own) = (log.matches(",PASSED,").count(), log.matches(",einsmith,PASSED,").count());
    assert!(own > 0 && passed == if device.is_cpu() { own } else { 2 * own }, "{log}");
    assert_eq!(log.contains("do not apply on a CPU"), device.is_cpu());
    own
}

/// A configuration of one group with small tiles, which checks every result and the memory around them.
fn config(problem: &str, sizes: &str, globals: &str) -> String {
    format!(
        "GlobalParameters: {{NumElementsToValidate: -1, BoundsCheck: True, {globals}}}
BenchmarkProblems:
- - {{{problem}}}
  - ForkParameters: [ThreadTile: [[2, 1]], WorkGroup: [[4, 16, 1]], DepthU: [4]]
    BenchmarkFinalParameters: [ProblemSizes: [{sizes}]]
"
    )
}

#[test]
fn a_varied_sample_of_tensiles_files_validates() {
    let Some(folder) = outside("tensile") else { return };
    let sample = [
        "bugs__2sum_src_pgr1_smallsum",
        "dot__mixmad-nt",
        "emulation__float_complex__float_complex_hip_cc",
        "emulation__mfma__cgemm_asm_conjugate",
        "extended__global_split_u__hgemm_gsu_minkforgsu",
        "extended__mirror_dims__mirror_dims_2sum_mir_unroll_zp_unroll",
        "extended__multi_sum__3sum_gsu",
        "extended__tensor_contraction__swizzle2",
        "extended__use_initial_strides__test_strides",
        "extended__use_initial_strides_cd__test_use_initial_strides_cd_2",
        "extended__zeropad__test_zp_2sum_zpother",
        "pre_checkin__denorm__mfma__dgemm_denorm",
        "special__igemm__igemm_hpa_hip_lsu",
    ];
    for (device, name) in iproduct!(devices_or(&["sim:gfx942"]), sample) {
        let path = folder.join(format!("configs/tests__{name}.yaml"));
        validates(
            &Sandbox::new(),
            &format!("{path:?} out --max-candidates 1 --max-sizes 1 {RANDOM_DATA} PrintWinnersOnly=0 PrintLevel=1"),
            &device,
        );
    }
}

#[test]
fn a_result_whose_first_index_belongs_to_b_is_right_on_several_tiles() {
    let Some(folder) = outside("tensile") else { return };
    let (sandbox, path) = (Sandbox::new(), folder.join("configs/tests__bugs__swizzlec1.yaml"));
    for device in devices_or(&["sim:gfx942", "cpu"]) {
        assert_eq!(validates(&sandbox, &format!("{path:?} out {RANDOM_DATA}"), &device), 3);
    }
}

#[test]
fn features_that_the_sample_lacks_validate() {
    let contraction =
        "OperationType: TensorContraction, DataType: s, IndexAssignmentsA: [0, 2, 3], IndexAssignmentsB: [1, 2, 3]";
    let both_padded =
        format!("{contraction}, ZeroPadA: [[0, 2, -1, 1]], ZeroPadB: [[1, 2, 1, 2]], MirrorDimsB: [2, 3]");
    let padded_sizes = "Exact: {sizes: [9, 5, 3, 2], stridesA: [2, 1, 30], stridesB: [1, 1, 8], padStartA: [1]},
        Exact: {sizes: [9, 5, 2, 2], stridesA: [1, 3, 30], stridesB: [1, 1, 8], padStartA: [2]}";
    let convolution = |kind: &str, format: &str| {
        let settings = format!("TensorAFormat: {format}, Filter: 3x2, Stride: 2x1, PadStart: 1x0, PadEnd: 1x0");
        format!("OperationType: Convolution{kind}, DataType: s, ConvolutionConfig: [{settings}]")
    };
    let nothing_free = "OperationType: TensorContraction, DataType: s, AllowNoFreeDims: True,
        IndexAssignmentsA: [0, 1, 2], IndexAssignmentsB: [2, 0, 1]";
    let (image, plain) = ("Conv: {n: 2, c: 3, k: 4, h: 7, w: 5}", "Exact: [9, 5, 7, 11, 11, 12, 13]");
    let cases = [
        (&*both_padded, padded_sizes, ""),
        (&convolution("Forward", "NHWC"), image, ""),
        (&convolution("BackwardData", "CNHW"), image, ""),
        (&convolution("BackwardWeights", "NCHW"), image, ""),
        ("DataType: F8B8, DestDataType: H, ComputeDataType: S", plain, "DataInitTypeA: 11, DataInitTypeB: 10"),
        (nothing_free, "Exact: [9, 5, 3]", ""),
        ("DataType: h, HighPrecisionAccumulate: True", "Exact: [9, 5, 0], Exact: [0, 5, 3]", ""),
        ("DataType: s, F32XdlMathOp: X", plain, "CEqualD: True, BufferOffsetA: 3, BufferOffsetD: 1"),
        ("DataType: d", plain, "DataInitTypeAB: 12, DataInitTypeC: 4, DataInitTypeBeta: 0"),
        ("DataType: z, ComplexConjugateB: True", plain, "DataInitTypeAB: 4, DataInitTypeAlpha: 0, DataInitTypeBeta: 3"),
    ];
    let sandbox = Sandbox::new();
    for (device, (problem, sizes, globals)) in iproduct!(devices_or(&["sim:gfx942"]), cases) {
        sandbox.write("case.yaml", config(problem, sizes, globals));
        validates(&sandbox, "case.yaml out", &device);
    }
}

#[test]
fn a_sum_that_is_longer_than_the_period_of_the_data_validates() {
    let sandbox = Sandbox::new();
    sandbox.write("long.yaml", config("DataType: d, TransposeA: True", "Exact: [2, 3, 200000]", ""));
    assert_eq!(validates(&sandbox, "long.yaml out", &TestDevice::named("cpu")), 1);
}

#[test]
fn a_padded_convolution_stops_at_the_edge_of_its_input() {
    let problem = "OperationType: ConvolutionForward, DataType: s,
        ConvolutionConfig: [Filter: 3x3, Stride: 2x2, PadStart: 1x1, PadEnd: 1x1]";
    let sandbox = Sandbox::new();
    let sizes = "Conv: {n: 1, c: 1, k: 1, h: 5, w: 5}";
    sandbox.write(
        "conv.yaml",
        config(problem, sizes, "DataInitTypeAB: 1, DataInitTypeAlpha: 1, ValidationPrintValids: 1"),
    );
    let log = sandbox.succeeds("tensile conv.yaml out --device cpu");
    // The filter covers 2 x 2 ones at a corner and 3 x 2 at an edge.
    for (place, sum) in [("0, 0", 4), ("1, 0", 6), ("2, 0", 4), ("0, 1", 6)] {
        assert!(log.contains(&format!("D[{place}, 0, 0] is {sum}")), "{log}");
    }
}

#[test]
fn a_wrong_result_fails_the_run_and_wins_nothing() {
    // Twice the largest number overflows a sum in f32, whereas alpha brings the exact sum back into range.
    let fills = "DataInitTypeA: 18, DataInitTypeB: 2, DataInitTypeAlpha: 19, DataInitTypeBeta: 0";
    let sandbox = Sandbox::new();
    sandbox.write("overflow.yaml", config("DataType: s", "Exact: [3, 2, 4]", fills));
    let (log, _) = sandbox.ends_with(1, "tensile overflow.yaml out --device cpu");
    assert_mentions(&log, &[",FAILED,", "6 of 6 results are wrong", "clientExit=1 (ERROR)"]);
    assert!(!log.contains("Winner"));
    assert!(sandbox.read("out/2_BenchmarkData/Cij_Aik_Bjk_SB_00.csv").ends_with(", -1\n"));
    sandbox.succeeds("tensile overflow.yaml out --device cpu --global-parameters ExitOnFails=0");
}

#[test]
fn a_size_too_large_for_the_device_fails_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("large.yaml", config("DataType: s", "Exact: [1000000, 1000000, 1], Exact: [3, 2, 4]", ""));
    let (log, _) = sandbox.ends_with(1, "tensile large.yaml out --device sim:gfx942 --max-candidates 0");
    assert_mentions(&log, &["not enough memory", "Winner (3,2,4)"]);
}

#[test]
fn the_compilers_choice_is_the_tuned_schedule() {
    let sandbox = Sandbox::new();
    sandbox.write("gemm.yaml", GEMM);
    sandbox.write("gemm.contraction", sandbox.succeeds("import gemm.yaml --target sm_80"));
    let options = "--device sim:gfx942 --tunings tuned.jsonl";
    sandbox.succeeds(&format!("tune gemm.contraction {options} --schedule 'tile(i=7, j=9, k=5)' --budget 0"));
    let log = sandbox.succeeds(&format!("tensile gemm.yaml out {options} --max-candidates 0"));
    assert_mentions(&log, &["tile(i=7, j=9, k=5)"]);
}

#[test]
fn what_would_change_results_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let cases = [
        ("TransposeA", "StridedBatched: False, TransposeA", "pointer-array batches"),
        ("TransposeA", "Fp16AltImpl: True, TransposeA", "Fp16AltImpl"),
        ("TransposeA", "StochasticRounding: True, TransposeA", "StochasticRounding"),
        ("DepthU: [8]", "CustomKernelName: [mine]", "CustomKernelName"),
    ];
    for (old, new, name) in cases {
        sandbox.write("refused.yaml", GEMM.replace(old, new));
        for command in ["tensile refused.yaml out --device cpu", "import refused.yaml"] {
            assert_mentions(&sandbox.fails(command), &[name, "is not supported"]);
        }
    }
}

#[test]
fn every_candidate_of_a_large_fork_is_accounted_for() {
    let forks = "DepthU: [8]
        - WorkGroupMapping: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
        - VectorWidth: [1, 2]
        - LdsPadA: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
        - LdsPadB: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
        - PrefetchLocalRead: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
        - InnerUnroll: [1, 2, 4, 8]";
    let sandbox = Sandbox::new();
    sandbox.write("large.yaml", GEMM.replace("DepthU: [8]", forks));
    let run = |limit| {
        let globals = "PrintSolutionRejectionReason=True PinClocks=1";
        sandbox
            .ends_with(0, &format!("tensile large.yaml out --device sim:gfx942 {limit} --global-parameters {globals}"))
    };
    let (log, notes) = run("--max-candidates=2");
    assert_mentions(&notes, &["PinClocks is ignored"]);
    assert!(log.contains("2 / 320000; 319960 merged, 10 rejected, 28 left out by --max-candidates"), "{log}");
    assert!(log.contains("reject: 10 because VectorWidth does not divide ThreadTile"));
    assert_eq!(log.matches("LdsPadA").count(), 1);
    assert!(run("--budget=0").0.contains("0 / 320000; 319960 merged, 10 rejected, 30 left out by --budget"));
}

#[test]
fn results_lie_where_tensile_puts_them_and_can_be_used() {
    let (sandbox, name) = (Sandbox::new(), "Cij_Aki_Bkj_SB");
    let sizes = "[33, 20, 17]\n            - Exact: [64, 8, 32]";
    let asserts = "DepthU: [8]\n        - AssertSummationElementMultiple: [8]";
    let config = GEMM.replace("[33, 20, 17]", sizes).replace("DepthU: [8]", asserts);
    sandbox.write("gemm.yaml", format!("{config}LibraryLogic: {{ScheduleName: '=../a: \"b'}}\nLibraryClient:\n"));
    let log = sandbox.succeeds("tensile gemm.yaml out --device sim:gfx942");
    assert_mentions(&log, &["# Runs: 4 PASSED, 2 DID_NOT_SATISFY_ASSERTS"]);
    assert_eq!(log.matches("): PASSED").count(), 2, "{log}");

    let csv = sandbox.read(&format!("out/2_BenchmarkData/{name}_00.csv"));
    let rows: Vec<_> = csv.lines().collect();
    assert!(rows[0].starts_with("GFlops, SizeI, SizeJ, SizeK, LDD, LDC, LDA, LDB, WinnerFreq, TotalFlops, "), "{csv}");
    assert!(rows[0].contains(&format!("{name}_MT16x12x8_SN_TT1_3")));
    assert!(csv.chars().all(|c| c.is_ascii_alphanumeric() || ", _.-\n".contains(c)), "a cell is not plain: {csv}");
    assert!(rows[1].starts_with("0, 33, 20, 17, 33, 33, 17, 17, 0, 22440, ") && rows[1].ends_with(", -1, -1"), "{csv}");
    assert!(
        sandbox.read(&format!("out/2_BenchmarkData/{name}_00.yaml")).contains("Exact: [64, 8, 32, 64, 64, 32, 32]")
    );

    let logic = format!("out/3_LibraryLogic/____a___b_{name}.yaml");
    let source = sandbox.succeeds(&format!("import {logic} --target gfx942 --tunings tuned.jsonl"));
    assert_eq!((source.matches("sizes {").count(), sandbox.read("tuned.jsonl").lines().count()), (2, 3), "{source}");

    let library = "out/4_LibraryClient/TensileLibrary.einlib";
    assert_eq!(Library::read(sandbox.path(library)).unwrap().manifests()[0].signature.name, name);
    sandbox.write("gemm.contraction", source.replace("_00(", "("));
    sandbox
        .succeeds(&format!("run gemm.contraction --device sim:gfx942 --library {library} --size i=5,j=70,k=3 --check"));
}

#[test]
fn tensiles_logic_files_import_as_tuned_sizes() {
    let Some(folder) = outside("tensile") else { return };
    for (name, sizes) in [("navi31_Cijk_Alik_Bljk_SB", 2), ("vega20_Cijkl_Aijml_Bkml_SI", 5)] {
        let (sandbox, path) = (Sandbox::new(), folder.join(format!("logic/{name}.yaml")));
        let source = sandbox.succeeds(&format!("import {path:?} --target gfx942 --tunings tuned.jsonl"));
        assert!(source.contains(&format!("contraction {}_00(", name.split_once('_').unwrap().1)), "{source}");
        assert_eq!(
            (source.matches("sizes {").count(), sandbox.read("tuned.jsonl").lines().count()),
            (sizes, sizes + 1)
        );
    }
}
