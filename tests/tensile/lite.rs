//! The files of TensileLite, hipBLASLt's dialect, give their own problem or a refusal that names the dialect.

use super::GEMM;
use crate::sandbox::{Sandbox, assert_mentions, texts};
use crate::support::outside;
use serde_json::Value;

fn describe(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    serde_json::from_str(&sandbox.succeeds(&format!("tensile {file} --describe"))).unwrap()
}

/// A logic file with one size, and these entries in its problem type.
fn logic(architecture: &str, problem: &str) -> String {
    let table = "[[[16, 16, 32], [0, 1.0]]]";
    format!("[{{}}, mine, {architecture}, [], {{{problem}}}, [{{DepthU: 8}}], [2, 0, 1], {table}, null]")
}

#[test]
fn type_numbers_follow_the_dialect() {
    let sandbox = Sandbox::new();
    let import = |architecture, problem: &str, status| {
        sandbox.write("logic.yaml", logic(architecture, problem));
        sandbox.ends_with(status, "import logic.yaml --target cpu")
    };
    let (lite, eleven) = ("UseBias: 0, DestDataType: 0", "DataType: 11");
    assert_mentions(&import("gfx942", &format!("{eleven}, DestDataType: 0"), 0).0, &["A: f8e5m2fnuz"]);
    assert_mentions(&import("gfx942", &format!("{eleven}, {lite}"), 0).0, &["A: f8e4m3fnuz"]);
    assert_mentions(&import("gfx942", &format!("DataType: 13, {lite}"), 0).0, &["A: f8e4m3fnuz", "B: f8e5m2fnuz"]);
    assert_mentions(
        &import("gfx942", &format!("DataType: 0, F32XdlMathOp: 10, {lite}"), 0).0,
        &["precision tf32, fast"],
    );
    assert_mentions(&import("gfx950", "DataType: F8N, DestDataType: S", 0).0, &["A: f8e4m3fnuz"]);
    for (architecture, data) in [("gfx1201", eleven), ("gfx942", "DataType: 9"), ("gfx950", "DataType: 15")] {
        assert_mentions(&import(architecture, &format!("{data}, {lite}"), 1).1, &["TensileLite", "logic.yaml:1"]);
    }
}

#[test]
fn whatever_is_added_to_the_product_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let additions = ["UseBias: 1", "Activation: True", "ActivationType: relu", "UseScaleAB: Scalar", "DataTypeA: h"];
    for addition in additions {
        sandbox.write("lite.yaml", GEMM.replace("DataType: s", &format!("DataType: s, {addition}")));
        let words = ["TensileLite", addition.split(':').next().unwrap()];
        assert_mentions(describe(&sandbox, "lite.yaml")[0]["refused"].as_str().unwrap(), &words);
        assert_mentions(&sandbox.fails("import lite.yaml"), &words);
        assert_mentions(&sandbox.ends_with(1, "tensile lite.yaml out --device cpu").1, &words);
    }
}

#[test]
fn an_unknown_key_of_a_logic_files_problem_type_is_an_error() {
    let sandbox = Sandbox::new();
    for (known, dialect) in [("UseBeta: True", "ProblemType"), ("UseBias: 0", "TensileLite")] {
        sandbox.write("logic.yaml", logic("gfx942", &format!("DataType: 0, {known}, UseResidual: True")));
        assert_mentions(&sandbox.fails("import logic.yaml"), &["`UseResidual`", dialect]);
    }
}

#[test]
fn hipblaslts_files_are_refused_unless_they_are_plain_products() {
    let Some(folder) = outside("tensile/lite") else { return };
    let (sandbox, mut counts) = (Sandbox::new(), [0, 0]);
    for entry in ["configs", "logic"].into_iter().flat_map(|name| std::fs::read_dir(folder.join(name)).unwrap()) {
        let path = entry.unwrap().path();
        let output = sandbox.command(&format!("tensile {path:?} --describe")).output().unwrap();
        if !output.status.success() {
            assert_mentions(&texts(output, 1, "--describe").1, &["TensileLite"]);
            continue;
        }
        let groups: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let refusals = Vec::from_iter(groups.iter().filter_map(|group| group["refused"].as_str()));
        assert!(refusals.iter().all(|refusal| refusal.contains("TensileLite")), "{path:?}: {refusals:?}");
        let text = std::fs::read_to_string(&path).unwrap();
        let adds = regex_lite::Regex::new(r"(?m)^[- ]*(UseBias|Activation|Sparse|GroupedGemm): *(1|[Tt]rue)").unwrap();
        assert!(!adds.is_match(&text) || !refusals.is_empty(), "{path:?}");
        counts[usize::from(refusals.is_empty())] += 1;
    }
    assert!(counts[0] > 45 && counts[1] > 5, "{counts:?}");
    let mixed = folder.join("logic/aquavanjaram_Cijk_Ailk_Bjlk_B8F8BS_BH_BiasSB_HAS_SAB_SAV_UserArgs.yaml");
    assert_eq!(describe(&sandbox, &format!("{mixed:?}"))[0]["data_type"], "B8F8");
    let plain = folder.join("logic/aquavanjaram_Cijk_Ailk_Bjlk_DB_UserArgs.yaml");
    let log = sandbox.succeeds(&format!("tensile {plain:?} out --device cpu --max-sizes 1"));
    assert_mentions(&log, &["Cijk_Ailk_Bjlk_DB", "PASSED"]);
}
