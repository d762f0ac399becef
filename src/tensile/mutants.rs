//! Shows that the oracle of TensileLite's problems catches a wrong translation.

use super::File;
use super::client::{Client, Outcome, Validation};
use super::sweep::Sweep;
use crate::api::device::Destination;
use crate::api::job::Job;
use crate::measure::harness::Harness;
use crate::measure::worker::Method;
use einsmith_compiler::program::{Source, check};
use einsmith_compiler::schedule::Schedules;
use std::sync::Arc;

const GLOBALS: &str = "NumElementsToValidate: -1, ValidationMaxToPrint: 1, DataInitTypeAB: 21, DataInitTypeC: 21,
    DataInitTypeE: 21, DataInitTypeBias: 21, DataInitTypeScaleA: 21, DataInitTypeScaleB: 21, DataInitTypeScaleC: 21,
    DataInitTypeScaleD: 21, DataInitTypeScaleAlphaVec: 21, DataInitValueActivationArgs: [0.25, 0.75]";

/// Requires that a problem passes as it is translated, and fails after each mutation: a text, what replaces it, and
/// the result that must then be wrong. The signature stays, so each mutant is called with the same data.
fn catches(problem: &str, sizes: &str, globals: &str, mutations: &[[&str; 3]]) {
    let text = format!(
        "GlobalParameters: {{{GLOBALS}, {globals}}}
ProblemType: {{Batched: True, ComputeDataType: s, {problem}}}
BenchmarkFinalParameters: [ProblemSizes: [{sizes}]]"
    );
    let (file, device) = (File::read("test.yaml", &text).unwrap(), crate::api::open_device(Some("cpu")).unwrap());
    let destination = Destination::of_device(device.info(), None).unwrap();
    let [group] = &file.config.groups[..] else { panic!("{problem} has several groups") };
    group.check_supported().unwrap();
    let sweep = Sweep::new(group, &file.config.globals, &destination, None).unwrap();
    let (case, source) = (&sweep.cases[0], sweep.translation.contraction("mutant", &[]));
    let run = |source: &str| -> Outcome {
        let program = check(&Source::new("mutant", source)).unwrap().remove(0);
        let (job, client) = (Job::new(&program, &destination, case.problem.clone()), Client::new(&sweep, case));
        let variant = job.compile_candidate(&Schedules::default()).unwrap().variant;
        let kernel = job.load(&device, variant).unwrap().bind(&job.problem).unwrap();
        let data = Arc::new(client.data(&job));
        let harness = Harness::new(&device, &data, 0).unwrap();
        client.measure(&harness, &client.oracle(&data).unwrap(), &kernel, Some(0.0)).unwrap()
    };
    let outcome = run(&source);
    assert_eq!(outcome.validation, Validation::Passed, "{source}{:?}", outcome.remarks);
    let (signature, body) = source.split_once('{').unwrap();
    for [right, wrong, result] in mutations {
        assert!(body.contains(right), "`{right}` is not in {source}");
        let outcome = run(&format!("{signature}{{{}", body.replace(right, wrong)));
        assert_eq!(outcome.validation, Validation::Failed, "`{wrong}` for `{right}` passes in {source}");
        assert!(outcome.remarks[0].starts_with(&format!("{result}[")), "`{wrong}`: {:?}", outcome.remarks);
    }
}

/// Square, so that a vector along the wrong index still has the right length.
const SQUARE: &str = "Exact: [6, 6, 2, 9]";

#[test]
fn each_step_of_a_forward_pass_is_checked() {
    let problem = "DataType: s, UseBias: 1, SetConstStrideBias: [[2, -1]], UseScaleAB: Vector, UseScaleCD: True,
        UseScaleAlphaVec: 1, Activation: True, ActivationType: gelu, UseE: True, OutputAmaxD: True";
    let mutations = [
        ["+ bias[i, k]", "", "D"],
        ["bias[i, k]", "bias[j, k]", "D"],
        ["bias[i, k]", "bias[i, 0]", "D"],
        ["scaleA[i] * scaleB[j]", "scaleA[j] * scaleB[i]", "D"],
        [" * scaleAlphaVec[i]", "", "D"],
        ["scaleC[]", "scaleD[]", "D"],
        // The GELU with `erf` is within 0.0005 of TensileLite's.
        ["x[i, j, k] * sigmoid(1.5957691216057308", "gelu(x[i, j, k]) + 0 * sigmoid(1", "D"],
        ["E[i, j, k] = x[i, j, k]", "E[i, j, k] = x[i, j, k] - bias[i, k]", "E"],
        ["abs(y[i, j, k])", "abs(y[i, j, k] * scaleD[])", "amaxD"],
    ];
    catches(problem, SQUARE, "", &mutations);
}

#[test]
fn an_activation_and_its_arguments_are_checked() {
    let mutations = [["tanh(", "sigmoid(", "D"], ["activationAlpha", "activationBeta", "D"]];
    catches("DataType: h, Activation: True, ActivationType: tanh", SQUARE, "", &mutations);
}

#[test]
fn a_wide_operand_is_scaled_before_it_is_narrowed() {
    let (problem, narrowed) =
        ("DataType: F8N, DataTypeA: h, DestDataType: s, UseScaleAB: Scalar", "A[i, l, k] * scaleA[])");
    let mutations = [[narrowed, "A[i, l, k]) * scaleA[]", "D"], ["f8e4m3fnuz(", "(", "D"], ["scaleB", "scaleA", "D"]];
    catches(problem, SQUARE, "", &mutations);
}

#[test]
fn an_i8_result_is_rounded_and_saturated() {
    let (bytes, long) = ("DataType: i8, DestDataType: i8, UseScaleAlphaVec: 1", "Exact: [6, 6, 2, 300]");
    catches(bytes, SQUARE, "DataInitTypeAB: 3, DataInitTypeC: 3", &[["round(", "(", "D"]]);
    let clamp = [["127)", "1000)", "D"]];
    catches("DataType: i8, DestDataType: i8, ComputeDataType: i, UseBias: 0", long, "DataInitTypeAB: 3", &clamp);
}

#[test]
fn gradients_are_checked() {
    let problem = "DataType: s, Gradient: True, UseBias: 1, Activation: True, ActivationType: dgelu";
    let mutations = [["E[i, j, k]", "x[i, j, k]", "D"], ["sum[j](z[i, j, k])", "sum[j](x[i, j, k])", "bias"]];
    catches(problem, SQUARE, "", &mutations);
    let problem = "DataType: s, Gradient: True, UseBias: 1, BiasSrc: B";
    catches(problem, SQUARE, "", &[["= sum[l](B[j, l, k])", "= sum[l](A[j, l, k])", "bias"]]);
}

#[test]
fn each_gemm_of_a_group_has_its_own_tensors_and_depth() {
    let sizes = "Exact: [5, 3, 1, 4], Exact: [7, 2, 2, 9], Exact: [5, 3, 1, 4]";
    let mutations = [
        ["A[i, l, segment(ends, j)]", "A[i, l, segment(ends, j) % 3]", "D"],
        ["bias[i, segment(ends, j)]", "bias[i, 1]", "D"],
        [" if l < depth[segment(ends, j)]", "", "D"],
    ];
    catches("DataType: s, UseBias: 1, GroupedGemm: True", sizes, "", &mutations);
}
