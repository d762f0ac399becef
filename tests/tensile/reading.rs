//! What files mean, and what is said of those that are wrong.

use super::GEMM;
use crate::sandbox::{Sandbox, assert_mentions};
use crate::support::outside;
use serde_json::Value;

#[test]
fn describe_agrees_with_tensile_on_every_file() {
    let Some(folder) = outside("tensile") else { return };
    let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let (files, sandbox) = (expected.as_object().unwrap(), Sandbox::new());
    assert_eq!(files.len(), 120);
    let mut refused = 0;
    for (name, groups) in files {
        let described = sandbox.succeeds(&format!("tensile {:?} --describe", folder.join("configs").join(name)));
        let mut groups = groups.clone();
        for group in groups.as_array_mut().unwrap() {
            let hidden = ["problem", "group", "operation", "name", "tensile_refuses"];
            group.as_object_mut().unwrap().retain(|key, _| !hidden.contains(&key.as_str()));
        }
        let mut described: Vec<serde_json::Map<_, _>> = serde_json::from_str(&described).unwrap();
        refused += usize::from(described.iter_mut().filter_map(|group| group.remove("refused")).count() > 0);
        assert_eq!(Value::from(described), groups, "{name}");
    }
    assert_eq!(refused, 5);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let meaning = |text: &str| {
        sandbox.write("my file.yaml", text);
        [sandbox.succeeds("tensile 'my file.yaml' --describe"), sandbox.succeeds("import 'my file.yaml'")]
    };
    let clean = meaning(GEMM);
    let windows = format!("\u{feff}# Größen\n{}", GEMM.trim_end()).replace('\n', "\r\n");
    for text in [windows, GEMM.replace("True", "true").replace("False", "0"), GEMM.replace("DepthU: ", "DepthU:\t")] {
        assert_eq!(meaning(&text), clean, "{text}");
    }
}

#[test]
fn a_number_or_a_truth_value_in_quotes_means_the_same() {
    let sandbox = Sandbox::new();
    let imported = |text: &str| {
        sandbox.write("gemm.yaml", text);
        sandbox.succeeds("import gemm.yaml --target gfx942")
    };
    let quoted = ["-1", "True", "False", "8", "33"]
        .iter()
        .fold(GEMM.into(), |text: String, scalar| text.replace(scalar, &format!("\"{scalar}\"")));
    assert_eq!(imported(&quoted), imported(GEMM));
    sandbox.write("batches.yaml", "ProblemType: {DataType: s, Batched: 'True', StridedBatched: 'False'}");
    assert_mentions(&sandbox.fails("import batches.yaml"), &["pointer-array batches"]);
}

#[test]
fn a_convolution_in_groups_is_refused_and_described_as_that() {
    let sandbox = Sandbox::new();
    for (count, g) in [(2, 1), (1, 2)] {
        let problem =
            format!("OperationType: ConvolutionForward, DataType: s, ConvolutionConfig: [GroupCount: {count}]");
        let sizes = format!("ProblemSizes: [Conv: {{n: 1, c: 4, k: 4, h: 5, w: 5, g: {g}}}]");
        sandbox.write("conv.yaml", format!("ProblemType: {{{problem}}}\nBenchmarkFinalParameters: [{sizes}]"));
        assert_mentions(&sandbox.fails("import conv.yaml"), &["several groups", "conv.yaml:"]);
        assert_mentions(&sandbox.succeeds("tensile conv.yaml --describe"), &[r#""refused":"a convolution in several"#]);
    }
}

#[test]
fn a_misspelt_key_gets_its_line_and_the_nearest_name() {
    let sandbox = Sandbox::new();
    let typos = [
        ("ThreadTile", "TheadTile", false),
        ("DataType", "DataTyp", false),
        ("BenchmarkProblems", "BenchmarkProblem", false),
        ("ProblemSizes", "ProblemSize", false),
        ("Exact", "Exakt", false),
        ("TransposeA", "TranposeA", false),
        ("NumElementsToValidate", "NumToValidateElements", true),
        ("NumElementsToValidate", "NumElementToValidate", true),
        ("ForkParameters", "ForkParameter", true),
    ];
    for (right, wrong, goes_on) in typos {
        let line = 1 + GEMM.lines().position(|line| line.contains(right)).unwrap();
        sandbox.write("typo.yaml", GEMM.replacen(right, wrong, 1).replace('\n', "\r\n"));
        let (_, message) = sandbox.ends_with(i32::from(!goes_on), "tensile typo.yaml --describe");
        assert_mentions(
            &message,
            &[&format!("typo.yaml:{line}:"), &format!("`{wrong}`"), &format!("nearest name is `{right}`")],
        );
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    let cases = [
        ("[33, 20, 17]", "[33, 20]", "expected 3 extents"),
        ("[33, 20, 17]", "[33, -1, 17]", "a whole number from 0"),
        ("Exact: [33, 20, 17]", "Range: [[8, 0, 64], 0, 0]", "never ends"),
        (
            "Exact: [33, 20, 17]",
            "Range: [[1, 1, 100000000000], [1, 1, 100000], 0]",
            "number of sizes is over the limit",
        ),
        ("[[16, 4, 1]]", "[16, 4, 1]", "a list of 3 numbers for WorkGroup"),
        ("DepthU: [8]", "DepthU:", "`DepthU` needs a list of values"),
        ("DataType: s", "DataType: q", "`q` is not a data type"),
        ("GEMM", "TensorContraction, IndexAssignmentsA: [0, 2, 3]", "index 3 is summed, so it must be in both"),
        ("\n  NumElements", "\n\tNumElements", "not tabs"),
        ("[33, 20, 17]", "[33, 20, 17", "not valid YAML"),
    ];
    for (right, wrong, cause) in cases {
        sandbox.write("bad.yaml", GEMM.replace(right, wrong));
        assert_mentions(&sandbox.fails("tensile bad.yaml --describe"), &[cause, "bad.yaml:"]);
    }
}

#[test]
fn a_few_lines_that_stand_for_too_much_are_refused() {
    let sandbox = Sandbox::new();
    let tenfold = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, vec![format!("*a{n}"); 10].join(", "));
    let aliases = format!("a0: &a0 x\n{}", (0..20).map(tenfold).collect::<String>());
    let groups = format!("BenchmarkProblems: [[{{DataType: s}}{}]]", ", ~".repeat(100_000));
    for (text, limit) in [(aliases, "aliases expanded, is over the limit"), (groups, "groups is over the limit")] {
        sandbox.write("large.yaml", text);
        let message = sandbox.fails("tensile large.yaml --describe");
        assert_mentions(&message, &[limit, "large.yaml:"]);
        assert!(message.len() < 2000, "the message has {} bytes", message.len());
    }
}

#[test]
fn sizes_expand_as_in_tensile() {
    let sandbox = Sandbox::new();
    let ends = |sizes: &str| {
        sandbox.write("sizes.yaml", format!("- {sizes}"));
        sandbox.write("one problem.yaml", "ProblemType: {DataType: s, Batched: True, TransposeB: False}");
        let text = sandbox.succeeds("tensile 'one problem.yaml' --sizes sizes.yaml --describe");
        let group = &serde_json::from_str::<Value>(&text).unwrap()[0];
        format!("{} {} {}", group["num_sizes"], group["first_size"], group["last_size"])
    };
    assert_eq!(ends("Range: [[1, 2], [5, 5, 10], [1]]"), "4 [1,5,1,1,1,1,1,1] [2,10,1,2,2,2,2,2]");
    assert_eq!(
        ends("Range: [[16, 16, 16, 128], [9, 3], [1], 0, [64]]"),
        "4 [16,9,1,16,64,16,16,16] [112,9,1,112,112,112,112,112]"
    );
    assert_eq!(
        ends("Exact: {sizes: [8, 4, 2, 3], stridesA: [-1, 10, 100]}"),
        "1 [8,4,2,3,8,8,10,3] [8,4,2,3,8,8,10,3]"
    );
}

#[test]
fn imported_source_has_the_sizes_and_the_schedule_and_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("gemm.yaml", GEMM.replace("[[2, 2], [1, 3]]", "[[1, 3]]").replace("17]", "17, 40, 40, 24, 24]"));
    let source = sandbox.succeeds("import gemm.yaml --target gfx942");
    let statement = "D[i, j] = alpha * sum[k](A[k, i] * B[k, j]) + beta * C[i, j]";
    assert_mentions(&source, &[statement, "precision fast", "strides A = [1, 24]", "KernelLanguage"]);
    sandbox.write("gemm.contraction", &source);
    sandbox.succeeds("fmt --check gemm.contraction");
    let ran = sandbox.succeeds("run gemm.contraction --device sim:gfx942 --check");
    assert_mentions(&ran, &["tile(i=16, j=12, k=8) threads(i=16, j=4, k=1)"]);
}
