//! No default kernel for the benchmarks uses scratch memory on any AMD GPU.
//!
//! `EINSMITH_TEST_CASES=5` compiles each for all five targets.

use super::amd_barriers::amd_targets;
use super::example::Example;
use crate::support::{in_parallel, outside, setting};
use einsmith_compiler::program::{Source, check};
use einsmith_compiler::{Code, llvm};
use itertools::{Itertools, iproduct};
use serde_json::Value;

/// The contractions of the outside suite of whole programs, each at the sizes of one of its cases.
const PROGRAMS: [(&str, &str); 24] = [
    ("attention", "b = 2, h = 16, i = 8192, j = 8192, d = 128, e = 128"),
    ("attention", "b = 8, h = 32, i = 2048, j = 2048, d = 64, e = 64"),
    ("causal", "b = 2, h = 16, i = 8192, j = 8192, d = 128, e = 128"),
    ("causal", "b = 16, h = 16, i = 1024, j = 1024, d = 128, e = 128"),
    ("windowed", "b = 2, h = 16, i = 8192, j = 8192, d = 128, e = 128"),
    ("decode", "b = 32, h = 8, g = 4, j = 4096, d = 128, e = 128"),
    ("decode", "b = 1, h = 8, g = 4, j = 32768, d = 128, e = 128"),
    ("softmax", "r = 32768, c = 4096"),
    ("softmax", "r = 1024, c = 128256"),
    ("layer_norm", "r = 32768, c = 4096"),
    ("rms_linear", "t = 16, d = 4096, n = 6144"),
    ("swiglu", "t = 16, d = 4096, h = 14336"),
    ("swiglu", "t = 4096, d = 4096, h = 14336"),
    ("lora", "t = 4096, d = 4096, n = 4096, r = 16"),
    ("narrow_mlp", "t = 1048576, d = 128, h = 512, o = 128"),
    ("log_partition", "t = 8192, d = 2048, v = 128256"),
    ("nearest", "p = 500000, c = 2048, d = 128"),
    ("kernel_sum", "i = 20000, j = 20000, d = 3"),
    ("triples", "i = 12, j = 12, k = 12, l = 12, a = 72, b = 72, c = 72, d = 72"),
    ("laplacian", "e = 65536, i = 8, j = 8, k = 8, l = 8"),
    ("interpolate", "e = 65536, i = 6, j = 6, k = 6, p = 8"),
    ("int8_weights", "t = 16, d = 8192, n = 28672"),
    ("int8_weights", "t = 2048, d = 8192, n = 28672"),
    ("block_scaled", "t = 4096, n = 7168, d = 2048, g = 16, u = 56"),
];

/// Compiles each example for so many of the targets, which take turns. All of them take minutes.
fn require_no_scratch(examples: &[Example], usual: u64) {
    let (count, targets) = (setting("EINSMITH_TEST_CASES").unwrap_or(usual) as usize, amd_targets());
    let jobs = iproduct!(examples.iter().enumerate(), 0..count.min(targets.len()));
    let jobs = jobs.map(|((number, example), turn)| (example, targets[(number + 2 * turn) % targets.len()]));
    let faults = in_parallel(&jobs.collect_vec(), |&(example, target)| {
        let plan = example.default_plan(target);
        let used =
            plan.variant(Code::Native).unwrap().launches.into_iter().map(|it| llvm::resources(&it.code).unwrap());
        let describe = |used| format!("{} on {}: {used}\n  {}", example.name, target.name, plan.schedules());
        used.filter(|used| used.scratch_bytes > 0).map(describe).collect_vec()
    });
    assert!(faults.concat().is_empty(), "{}", faults.concat().join("\n"));
}

#[test]
fn no_workload_spills() {
    let workloads: Vec<Value> =
        serde_json::from_str(&std::fs::read_to_string("bench/workloads.json").unwrap()).unwrap();
    let example = |workload: &Value| {
        let [name, einsum, element] = ["name", "einsum", "dtype"].map(|key| workload[key].as_str().unwrap());
        let (inputs, result) = einsum.split_once("->").unwrap();
        let axes = |letters: &str| letters.chars().join(", ");
        let inputs = inputs.split(',').enumerate().map(|(number, letters)| (format!("T{number}"), axes(letters)));
        let parameters = inputs.clone().map(|(name, axes)| format!("{name}: {element}[{axes}]")).join(", ");
        let term = inputs.map(|(name, axes)| format!("{name}[{axes}]")).join(" * ");
        let sizes = workload["sizes"].as_object().unwrap();
        let summed = sizes.keys().filter(|index| !result.contains(*index)).join(", ");
        let value = if summed.is_empty() { term } else { format!("sum[{summed}]({term})") };
        let (sizes, result) = (sizes.iter().map(|(index, size)| format!("{index} = {size}")).join(", "), axes(result));
        let source = format!(
            "contraction f({parameters}) -> R: {element}[{result}] {{ R[{result}] = {value}  sizes {{ {sizes} }} }}"
        );
        Example { name: name.to_owned(), ..Example::of(&source) }
    };
    assert_eq!(workloads.len(), 108);
    require_no_scratch(&workloads.iter().map(example).collect_vec(), 1);
}

#[test]
fn no_whole_program_spills() {
    let Some(path) = outside("programs/programs.contraction") else { return };
    let text = std::fs::read_to_string(path).unwrap();
    let names = check(&Source::new("programs", &text)).unwrap().into_iter().map(|it| it.signature().name.clone());
    assert_eq!(names.sorted().collect_vec(), PROGRAMS.iter().map(|(name, _)| *name).sorted().dedup().collect_vec());
    let example = |(name, sizes): (&str, &str)| {
        let from = &text[text.find(&format!("\ncontraction {name}(")).unwrap()..];
        let source = format!("{}\n    sizes {{ {sizes} }}\n}}", &from[..from.find("\n}").unwrap()]);
        Example { name: format!("{name} at {sizes}"), ..Example::of(&source) }
    };
    require_no_scratch(&PROGRAMS.map(example), 2);
}
