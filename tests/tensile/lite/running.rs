//! What TensileLite defines and hipBLASLt's sample lacks, and what a run leaves behind.

use super::{RANDOM_DATA, config, describe};
use crate::sandbox::{Sandbox, assert_mentions};
use crate::support::devices_or;
use einsmith::runtime::Library;
use itertools::{Itertools, iproduct};

const PADDED: &str = "Exact: [19, 7, 2, 37, 21, 22, 40, 41]";

#[test]
fn every_activation_validates() {
    let names = "abs clamp clippedrelu exp geluscaling leakyrelu sigmoid silu swish tanh drelu".split(' ');
    let stage = format!("ActivationArgs: [{}]", names.clone().map(|name| format!("[Enum: {name}]")).join(", "));
    let sandbox = Sandbox::new();
    sandbox.write("all.yaml", config("DataType: s, Activation: True", "Exact: [9, 7, 1, 3]", &stage));
    let arguments = "'DataInitValueActivationArgs=[0.25, 1.5]'";
    let log = sandbox.succeeds(&format!("tensile all.yaml out --device cpu {RANDOM_DATA} {arguments}"));
    assert_eq!(log.matches(",einsmith,PASSED,").count(), names.count(), "{log}");
}

#[test]
fn features_that_the_sample_lacks_validate_with_a_candidate() {
    let ragged =
        "Exact: [19, 5, 2, 37, 21, 22, 40, 41], Exact: [3, 0, 1, 4], Exact: [2, 20, 1, 0], Exact: [70, 1, 3, 5]";
    let cases = [
        ("DataType: s, UseBias: 2, UseScaleAlphaVec: 2, SetConstStrideBias: [[2, 11]], Batched: True", PADDED, ""),
        ("DataType: s, UseBias: 1, UseBeta: False, UseScaleCD: True, Batched: False", "Exact: [9, 5, 3]", ""),
        ("DataType: s, Activation: True, ActivationType: silu, UseE: True, DataTypeE: b", PADDED, ""),
        ("DataType: s, Gradient: True, UseBias: 1, UseScaleCD: True, SetConstStrideBias: [[2, 23]]", PADDED, ""),
        (
            "DataType: i8, DestDataType: i, ComputeDataType: s, Activation: True",
            PADDED,
            "ActivationArgs: [[Enum: gelu]]",
        ),
        (
            "DataType: s, GroupedGemm: True, UseScaleAB: Vector, UseBias: 2, Activation: 1, UseE: 1",
            ragged,
            "ActivationArgs: [[Enum: relu]]",
        ),
    ];
    let sandbox = Sandbox::new();
    for (device, (problem, sizes, stage)) in iproduct!(devices_or(&["sim:gfx942"]), cases) {
        sandbox.write("case.yaml", config(problem, sizes, stage));
        let name = device.name.split('@').next().unwrap();
        let log = sandbox.succeeds(&format!("tensile case.yaml out --device {name} {RANDOM_DATA}"));
        assert_eq!(log.matches(",PASSED,").count(), if device.is_cpu() { 1 } else { 2 }, "{log}");
    }
}

#[test]
fn a_groups_sizes_are_one_call_that_counts_only_their_own_work() {
    let sandbox = Sandbox::new();
    let sizes = "Exact: [4, 3, 2, 5], Exact: [2, 1, 1, 7], Exact: [9, 9, 9, 9]";
    sandbox.write("grouped.yaml", config("DataType: s, GroupedGemm: True", sizes, ""));
    let log = sandbox.succeeds("tensile grouped.yaml out --device cpu --max-sizes 2 --global-parameters CEqualD=1");
    assert_mentions(&log, &["2 of 3 sizes", "one call: (4,3,2,5), (2,1,1,7)", "\"(4,7,1,7)\",einsmith,PASSED"]);
    let csv = sandbox.read("out/2_BenchmarkData/Cijk_Ailk_Bjlk_SB_GG_UserArgs_00.csv");
    assert_mentions(&csv, &[&format!(", {}, ", 2 * (4 * 3 * 2 * 5 + 2 * 7))]);
    sandbox
        .write("tall.yaml", config("DataType: s, GroupedGemm: True", "Exact: [64, 1, 1, 8], Exact: [8, 9, 1, 8]", ""));
    assert_mentions(&sandbox.succeeds("import tall.yaml --target cpu"), &["select(l < rowDepth[i, segment(ends, j)]"]);
    sandbox.write("grouped.contraction", sandbox.succeeds("import grouped.yaml --target cpu --max-sizes 2"));
    sandbox.succeeds("run grouped.contraction --device cpu --check");
}

#[test]
fn the_logic_files_of_a_run_give_its_problems_again() {
    let problem = "DataType: F8, DataTypeA: h, DestDataType: B8, ComputeDataType: s, UseScaleAB: Scalar, UseBias: 3,
        UseScaleAlphaVec: 3, SetConstStrideBias: [[2, -1]], Activation: True, UseE: True, DataTypeE: h, OutputAmaxD: 1";
    let stage = "BiasTypeArgs: [b], FactorDimArgs: [1], ActivationArgs: [[Enum: none], [Enum: leakyrelu]]";
    let sandbox = Sandbox::new();
    sandbox.write("lite.yaml", config(problem, "Exact: [9, 5, 2, 3]", stage) + "LibraryLogic:\nLibraryClient:\n");
    // The card's own 8-bit floats are OCP, and the file's are not.
    let log = sandbox.succeeds("tensile lite.yaml out --device sim:gfx1201 --max-candidates 0");
    assert_eq!(log.matches("): PASSED").count(), 2, "{log}");
    let library = Library::read(sandbox.path("out/4_LibraryClient/TensileLibrary.einlib")).unwrap();
    assert_eq!(library.manifests().len(), 2);

    let definition = |source: &str| source.split_once('(').unwrap().1.split_once("sizes").unwrap().0.replace(' ', "");
    let imported = sandbox.succeeds("import lite.yaml --target cpu");
    let groups = describe(&sandbox, "lite.yaml").into_iter().zip(imported.split("contraction ").skip(1));
    for ((group, source), manifest) in groups.zip(library.manifests()) {
        let name = group["name"].as_str().unwrap();
        assert_eq!(manifest.signature.name, name);
        let again = sandbox.succeeds(&format!("import out/3_LibraryLogic/Tensile_{name}.yaml --target cpu"));
        assert_eq!(again.matches("contraction ").count(), 1);
        assert_eq!(definition(&again), definition(source));
    }
}
