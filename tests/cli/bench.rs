//! `bench`, and the scripts that read what it writes.

use crate::sandbox::{Sandbox, assert_mentions, repository};
use crate::support::{Lack, skip};
use serde_json::{Value, json};
use std::path::Path;

const AWKWARD_NAME: &str = r#"=<b>&"$(touch x)'"#;

fn with_workloads() -> Sandbox {
    let sandbox = Sandbox::new();
    let workloads = json!([
        { "name": AWKWARD_NAME, "suite": "<a>", "einsum": "mk,nk->mn", "dtype": "f64", "sizes": { "m": 20, "n": 9, "k": 30 } },
        { "name": "refused", "suite": "b", "einsum": "i->", "sizes": { "i": 9 }, "schedule": "instruction(wgmma)" },
        { "name": "padded", "suite": "b", "program": "product.contraction:product", "sizes": { "m": 5, "n": 6, "k": 7 }, "strides": { "A": [16, 1] } },
    ]);
    sandbox.write("workloads.json", workloads.to_string());
    sandbox
}

fn parsed(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap()
}

#[test]
fn one_failing_workload_does_not_stop_the_others_and_names_stay_text() {
    let sandbox = with_workloads();
    let (table, _) =
        sandbox.ends_with(1, "bench --workloads workloads.json --device cpu --json out.json --plot out.svg");
    assert_mentions(
        &table,
        &["spread", "TFLOP/s", "GB/s", "of floor", "refused", "failed: `instruction`", "padded", "tile("],
    );

    let report = parsed(&sandbox, "out.json");
    let [first, refused, padded] = &report["benchmarks"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        (&first["name"], &refused["error_occurred"], &padded["name"]),
        (&json!(AWKWARD_NAME), &json!(true), &json!("padded"))
    );
    let seconds = first["real_time"].as_f64().unwrap() / 1e6;
    assert!((first["flops"].as_f64().unwrap() * seconds - 2.0 * 20.0 * 9.0 * 30.0).abs() < 1e-6, "{first}");
    let host =
        ["date", "host_name", "num_cpus", "mhz_per_cpu", "caches", "load_avg", "library_build_type", "gpu", "driver"];
    let git = ["GIT_BRANCH", "GIT_CLEAN_STATUS", "GIT_COMMIT_DATE", "GIT_COMMIT_DESCRIPTION", "GIT_COMMIT_HASH"];
    assert!(host.iter().chain(&git).all(|key| !report["context"][key].is_null()), "{report}");

    let titles =
        "import xml.etree.ElementTree as xml; print(*(t.text for t in xml.parse('out.svg').findall('.//{*}title')))";
    assert_mentions(&sandbox.shell(&format!("python3 -c \"{titles}\"")), &[AWKWARD_NAME, "<a>", "padded"]);
}

#[test]
fn several_schedules_are_timed_on_one_problem_with_rotated_inputs() {
    let sandbox = Sandbox::new();
    let schedules = "--schedule '' --schedule 'tile(m=12)'";
    sandbox.succeeds(&format!(
        "bench product.contraction --device cpu --size m=50,n=8,k=1000 --rotate 1 {schedules} --json out.json"
    ));
    let report = parsed(&sandbox, "out.json");
    let [chosen, given] = &report["benchmarks"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(chosen["name"], "product/m=50,k=1000,n=8/schedule:1");
    assert_mentions(given["label"].as_str().unwrap(), &["tile(m=12"]);
    assert_eq!(given["copies"], 5, "inputs of 232 kB fill 1 MB");
}

#[test]
fn google_benchmarks_own_script_compares_two_reports() {
    let script = "/usr/share/benchmark/compare.py";
    if !Path::new(script).exists() {
        return skip(Lack::Package, "libbenchmark-tools is not installed");
    }
    let sandbox = with_workloads();
    for report in ["old", "new"] {
        sandbox
            .succeeds(&format!("bench --workloads workloads.json --filter padded --device cpu --json {report}.json"));
    }
    sandbox.shell(&format!("python3 {script} --dump_to_json difference.json benchmarks old.json new.json"));
    let time = |report| parsed(&sandbox, report)["benchmarks"][0]["real_time"].as_f64().unwrap();
    let difference = &parsed(&sandbox, "difference.json")[0];
    assert_eq!(difference["name"], "padded");
    let change = difference["measurements"][0]["time"].as_f64().unwrap();
    assert!((change - (time("new.json") / time("old.json") - 1.0)).abs() < 1e-9);
}

#[test]
fn the_comparison_script_paces_bench_and_survives_a_failing_workload() {
    let sandbox = with_workloads();
    let script = repository("bench/compare.py");
    let options = "--no-torch --device cpu --workloads workloads.json --json out.json --rotate 0";
    let output = sandbox.program("python3").arg(script).args(options.split(' ')).output().unwrap();
    assert_mentions(&crate::sandbox::texts(output, 1, options).0, &[AWKWARD_NAME, "cannot be obeyed", "of floor"]);
    let report = parsed(&sandbox, "out.json");
    assert_eq!((&report["suites"]["b"]["cases"], &report["suites"]["b"]["failed"]), (&json!(2), &json!(1)));
    let padded = &report["cases"][2];
    let share = padded["floor"].as_f64().unwrap() / padded["einsmith"].as_f64().unwrap();
    assert!((report["suites"]["b"]["of_floor"].as_f64().unwrap() / share - 1.0).abs() < 1e-9);
}

#[test]
fn the_projects_workloads_are_valid() {
    let sandbox = Sandbox::new();
    sandbox.copy_folder("bench");
    for file in ["workloads", "features", "shapes", "unseen"] {
        // Every workload is read before the last of many shards finds that it has none.
        let printed = sandbox.succeeds(&format!("tune --workloads bench/{file}.json --device cpu --shard 1000/1000"));
        assert_mentions(&printed, &["0 of 0 problems"]);
    }
}
