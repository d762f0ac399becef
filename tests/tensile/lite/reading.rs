//! What a file's keys mean, and what is refused.

use super::{config, describe};
use crate::sandbox::{Sandbox, assert_mentions};
use itertools::Itertools;

const SIZE: &str = "Exact: [16, 8, 2, 32]";

/// A logic file with one size, and these entries in its problem type.
fn logic(architecture: &str, problem: &str) -> String {
    let (table, solution) = ("[[[16, 16, 32], [0, 1.0]]]", "{DepthU: 8}");
    format!("[{{}}, mine, {architecture}, [], {{{problem}}}, [{solution}], [2, 0, 1], {table}, null]")
}

#[test]
fn type_numbers_follow_the_dialect_and_the_card() {
    let sandbox = Sandbox::new();
    let import = |architecture, problem: &str, status| {
        sandbox.write("logic.yaml", logic(architecture, &format!("DestDataType: 0, {problem}")));
        sandbox.ends_with(status, "import logic.yaml --target cpu")
    };
    let cases = [
        ("gfx942", "DataType: 11", "A: f8e5m2fnuz["),
        ("gfx942", "UseBias: 0, DataType: 11", "A: f8e4m3fnuz["),
        ("gfx942", "UseBias: 0, DataType: 13", "B: f8e5m2fnuz["),
        ("gfx942", "UseBias: 0, DataType: 0, F32XdlMathOp: 10", "precision tf32, fast"),
        ("gfx1201", "UseBias: 0, DataType: 11", "A: f8e4m3["),
        ("gfx950", "UseBias: 0, DataType: 11", "A: f8e4m3fnuz["),
        ("gfx950", "UseBias: 0, DataType: 18", "A: f8e5m2["),
        ("gfx950", "DataType: F8N", "A: f8e4m3fnuz["),
    ];
    for (architecture, problem, source) in cases {
        assert_mentions(&import(architecture, problem, 0).0, &[source]);
    }
    for unknown in ["UseBias: 0, DataType: 9", "UseBias: 0, DataType: 19"] {
        assert_mentions(&import("gfx942", unknown, 1).1, &["TensileLite", "logic.yaml:1"]);
    }
}

#[test]
fn a_configuration_says_which_format_its_f8_is_taken_for() {
    let sandbox = Sandbox::new();
    let cases = [
        ("", "F8", "f8e4m3fnuz", "FNUZ formats"),
        ("", "B8N", "f8e4m3", "OCP formats"),
        ("LibraryLogic: {ArchitectureName: gfx950}", "F8", "f8e4m3", "OCP formats"),
        ("TestParameters: {marks: [skip-gfx942]}", "F8", "f8e4m3", "OCP formats"),
        (
            "TestParameters: {marks: [skip-gfx942]}\nLibraryLogic: {ArchitectureName: gfx941}",
            "F8",
            "f8e4m3fnuz",
            "FNUZ",
        ),
    ];
    for (more, b, element, note) in cases {
        sandbox.write("f8.yaml", config(&format!("DataType: F8, DataTypeB: {b}, DestDataType: s"), SIZE, "") + more);
        let (described, notes) = sandbox.ends_with(0, "tensile f8.yaml --describe");
        assert_mentions(&described, &[&format!(r#""operand_types":["{element}","#)]);
        assert_mentions(&notes, &["f8.yaml:2", &format!("read as the {note}")]);
    }
}

#[test]
fn each_combination_of_the_final_parameters_is_a_group() {
    let sandbox = Sandbox::new();
    let choices = |problem: &str, stage| {
        sandbox.write("lite.yaml", config(&format!("DataType: h, ComputeDataType: s, {problem}"), SIZE, stage));
        let groups = describe(&sandbox, "lite.yaml");
        groups
            .iter()
            .map(|group| group["name"].as_str().unwrap().split_once("UserArgs").unwrap().1.to_owned())
            .join(" ")
    };
    let stage = "BiasTypeArgs: [h, b], FactorDimArgs: [1, 0], ActivationArgs: [[Enum: Tanh]], ICacheFlush: [True]";
    assert_eq!(choices("UseBias: 3, Activation: True", stage), "_H_N_tanh _B_N_tanh _H_M_tanh _B_M_tanh");
    assert_eq!(choices("UseBias: 1, ActivationType: all", stage), "_H _B");
    assert_eq!(choices("UseBias: 0, Activation: True, ActivationType: relu", stage), "_relu");
    assert_eq!(choices("UseBias: 2", ""), "_S _H");
    assert_eq!(choices("Activation: True, ActivationType: hipblaslt_all", ""), "_none _gelu _relu");
    assert_eq!(choices("Activation: True, Gradient: True", ""), "_none _dgelu");
}

#[test]
fn what_cannot_run_is_refused_with_its_cause_and_place() {
    let sandbox = Sandbox::new();
    let cases = [
        ("DataType: h, Sparse: 1", "", "structured sparsity"),
        ("DataType: h, SwizzleTensorA: True", "", "`SwizzleTensorA`"),
        ("DataType: h, MacDataTypeA: b", "", "`MacDataTypeA`"),
        ("DataType: h, StridedBatched: False", "", "pointer-array"),
        ("DataType: c, UseBias: 1", "", "GEMM of real numbers"),
        ("DataType: h, DataTypeA: i8", "", "both be floats"),
        ("DataType: h, UseBias: 1, UseScaleAlphaVec: 2", "", "same direction"),
        ("DataType: h, UseBias: 2, Gradient: True", "", "0 or 1"),
        ("DataType: h, DataTypeB: s, UseScaleAB: Vector", "", "wider than"),
        ("DataType: h, GroupedGemm: True, OutputAmaxD: True", "", "`OutputAmaxD`"),
        ("DataType: h, ActivationType: relu", "", "`Activation: True`"),
        ("DataType: d, Activation: True", "ActivationArgs: [[Enum: gelu]]", "`gelu` is not defined"),
        ("DataType: s, UseBias: 1", "BiasTypeArgs: [z]", "of type Z"),
    ];
    for (problem, stage, cause) in cases {
        sandbox.write("lite.yaml", config(problem, SIZE, stage));
        assert_mentions(describe(&sandbox, "lite.yaml")[0]["refused"].as_str().unwrap(), &["TensileLite", cause]);
        assert_mentions(&sandbox.fails("import lite.yaml"), &["TensileLite", "lite.yaml:"]);
    }
    assert_mentions(&sandbox.ends_with(1, "tensile lite.yaml out --device cpu").0, &["is refused", "of type Z"]);
}

#[test]
fn a_misspelling_that_would_change_the_problem_is_an_error() {
    let sandbox = Sandbox::new();
    let cases = [
        ("UseResidual: True", "", "`UseResidual`"),
        ("UseScaleAB: Skalar", "", "`Scalar`"),
        ("UseBias: 4", "", "from 0 to 3"),
        ("UseBias: 1, BiasSrc: C", "", "`C` is not a source"),
        ("UseBias: 1, SetConstStrideBias: [[0, 2]]", "", "only the batch's stride"),
        ("Activation: True", "ActivationArg: [[Enum: relu]]", "`ActivationArgs`"),
        ("Activation: True", "ActivationArgs: [[Enum: rellu]]", "`relu`"),
        ("Activation: True", "ActivationArgs: [[Enum: relu, Alpha: 2]]", "one activation"),
    ];
    for (problem, stage, cause) in cases {
        sandbox.write("lite.yaml", config(&format!("DataType: s, {problem}"), SIZE, stage));
        assert_mentions(&sandbox.fails("tensile lite.yaml --describe"), &["TensileLite", "lite.yaml:", cause]);
    }
    for (known, dialect) in [("UseBeta: True", "ProblemType"), ("UseBias: 0", "TensileLite")] {
        sandbox.write("logic.yaml", logic("gfx942", &format!("DataType: 0, {known}, UseResidual: True")));
        assert_mentions(&sandbox.fails("import logic.yaml"), &["`UseResidual`", dialect]);
    }
}

#[test]
fn a_key_that_has_no_effect_on_the_result_gets_a_note() {
    let sandbox = Sandbox::new();
    for key in ["UseE", "StochasticRounding"] {
        sandbox.write("lite.yaml", config(&format!("DataType: h, {key}: True"), SIZE, ""));
        let notes = sandbox.ends_with(0, "tensile lite.yaml --describe").1;
        assert_mentions(&notes, &["lite.yaml:2", &format!("`{key}` has no effect")]);
    }
}
