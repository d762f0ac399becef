//! hipBLASLt's own test configurations and logic files.

use super::{RANDOM_DATA, describe};
use crate::sandbox::{Sandbox, assert_mentions};
use crate::support::{devices_or, outside};
use itertools::Itertools;
use serde_json::Value;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted().collect()
}

#[test]
fn only_sparsity_and_custom_kernels_are_refused() {
    let Some(folder) = outside("tensile/lite/configs") else { return };
    let (sandbox, mut whole) = (Sandbox::new(), 0);
    for path in files(&folder) {
        let (text, groups) = (fs::read_to_string(&path).unwrap(), describe(&sandbox, &format!("{path:?}")));
        let refusals = groups.iter().filter_map(|group| group["refused"].as_str()).collect_vec();
        let cause = ["Sparse", "CustomKernels"].into_iter().find(|key| text.contains(&format!(" {key}:")));
        assert_eq!(refusals.len(), cause.map_or(0, |_| groups.len()), "{path:?}: {refusals:?}");
        refusals.iter().for_each(|refusal| assert_mentions(refusal, &["TensileLite", cause.unwrap()]));
        whole += usize::from(refusals.is_empty());
    }
    assert_eq!(whole, 60);
}

/// The entries of a file's `BenchmarkProblems`, each as a file with the other sections, and with `fork` in place of
/// its candidates, which take long to rank.
fn problems(text: &str, fork: &str) -> Vec<String> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let lines = text.lines().map(|line| line.split('#').next().unwrap().trim_end()).filter(|line| !line.is_empty());
    let (mut rest, mut problems, mut section, mut skipped) = (String::new(), Vec::<String>::new(), "", None);
    for line in lines {
        let (key, is_item) = (line.trim().split(':').next().unwrap(), line.trim().starts_with('-'));
        if skipped.is_some_and(|depth| indent(line) > depth || indent(line) == depth && is_item) {
            continue;
        }
        skipped = ["ForkParameters", "CustomKernels"].contains(&key).then(|| indent(line));
        section = if indent(line) == 0 && !is_item { key } else { section };
        if section != "BenchmarkProblems" {
            rest += &format!("{line}\n");
        } else if key != section && key != "CustomKernels" {
            if problems.first().is_none_or(|first| is_item && indent(line) == indent(first)) {
                problems.push(String::new());
            }
            let line = if skipped.is_some() { &format!("{:1$}{key}: {fork}", "", indent(line)) } else { line };
            *problems.last_mut().unwrap() += &format!("{line}\n");
        }
    }
    problems.into_iter().map(|problem| format!("{rest}BenchmarkProblems:\n{problem}")).collect()
}

/// All that decides a group's source.
fn meaning(group: &Value) -> String {
    let others = ["name", "num_sizes", "first_size", "last_size", "fork_permutations", "refused"];
    let entries = group.as_object().unwrap().iter().filter(|(key, _)| !others.contains(&key.as_str()));
    entries.map(|(_, value)| value).join(" ")
}

/// Each distinct problem runs once, and the devices take turns. `scripts/tensile_suite.py` runs the candidates too.
#[test]
fn every_dense_or_grouped_problem_validates() {
    let Some(folder) = outside("tensile/lite/configs") else { return };
    let (sandbox, devices) = (Sandbox::new(), devices_or(&["cpu", "sim:gfx942", "sim:gfx1201"]));
    sandbox.write("dense.yaml", "- Exact: [19, 7, 2, 37]");
    sandbox.write("grouped.yaml", "- Exact: [19, 7, 2, 37]\n- Exact: [8, 9, 1, 40]");
    let (mut devices, mut validated) = (devices.iter().cycle(), HashSet::new());
    for path in files(&folder) {
        let all = describe(&sandbox, &format!("{path:?}"));
        let is_sparse = |group: &&Value| group["refused"].as_str().is_some_and(|why| why.contains("Sparse"));
        let mut wanted: HashSet<_> = all.iter().filter(|group| !is_sparse(group)).map(meaning).collect();
        wanted.retain(|meaning| !validated.contains(meaning));
        // A parameter may be all that marks a file as TensileLite's.
        let fork = if all[0].get("name").is_some() { "[VectorWidthA: [1]]" } else { "[]" };
        let mut problems = problems(&fs::read_to_string(&path).unwrap(), fork).into_iter();
        while !wanted.is_empty() {
            sandbox.write("problem.yaml", problems.next().unwrap_or_else(|| panic!("{path:?} lacks {wanted:?}")));
            let groups = describe(&sandbox, "problem.yaml");
            if groups.iter().filter(|group| wanted.remove(&meaning(group))).count() == 0 {
                continue;
            }
            let sizes = if groups[0]["grouped"] == true { "grouped.yaml" } else { "dense.yaml" };
            let device = devices.next().unwrap().name.split('@').next().unwrap();
            let options = format!("--device {device} --sizes {sizes} --max-candidates 0 {RANDOM_DATA}");
            let log = sandbox.succeeds(&format!("tensile problem.yaml out {options}"));
            assert_eq!(log.matches(",einsmith,PASSED,").count(), groups.len(), "{path:?}: {log}");
            validated.extend(groups.iter().map(meaning));
        }
    }
    assert!(validated.len() > 200, "{}", validated.len());
}

#[test]
fn the_logic_files_import_with_their_types_and_epilogues() {
    let Some(folder) = outside("tensile/lite/logic") else { return };
    let (bias, vector, relu) = ("+ bias[i]", "* scaleAlphaVec[i]", "select(x[i, j, k] > 0, x[i, j, k], 0)");
    let mixed = ["A: f8e5m2fnuz[i, l, k]", "B: f8e4m3fnuz[j, l, k]", "D: bf16[", "bias: f32[i]", "bias: bf16[i]"];
    let mixed = [&mixed[..], &["alpha * scaleA[] * scaleB[] * sum", bias, vector, relu]].concat();
    let plain = ["A: f64[i, l, k]", "= alpha * sum[l](A[i, l, k] * B[j, l, k]) + beta * C[i, j, k]\n"];
    // The last has no table of sizes.
    let cases: [(&str, [usize; 2], &[&str]); 4] = [
        ("Ailk_Bjlk_B8F8BS_BH_BiasSB_HAS_SAB_SAV", [6, 6], &mixed),
        ("Ailk_Bjlk_DB", [1, 1], &plain),
        ("Ailk_Bjlk_SB_Bias_Aux_HA_SAV", [3, 3], &["E: f32[i, j, k]", "E[i, j, k] = x[i, j, k]", bias, vector, relu]),
        ("Alik_Bljk_BBS_BH_Bias_HAS_SAV", [6, 0], &["A: bf16[l, i, k]", "bias: bf16[i]", bias, vector, "0.044715"]),
    ];
    for (name, [contractions, tunings], parts) in cases {
        let (sandbox, path) = (Sandbox::new(), folder.join(format!("aquavanjaram_Cijk_{name}_UserArgs.yaml")));
        let source = sandbox.succeeds(&format!("import {path:?} --target gfx942 --max-sizes 1 --tunings tuned.jsonl"));
        assert_mentions(&source, parts);
        assert_eq!(source.matches("\ncontraction ").count(), contractions, "{source}");
        assert_eq!(sandbox.read("tuned.jsonl").lines().count(), 1 + tunings);
        sandbox.write("logic.contraction", &source);
        sandbox.succeeds("check logic.contraction");
    }
}
