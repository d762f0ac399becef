//! `tune`, and what other commands make of its file.

mod faults;
mod file;
mod sweep;
mod timings;

use crate::sandbox::{Sandbox, assert_mentions, field};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The tunings of a file, without its header.
fn tunings(sandbox: &Sandbox, name: &str) -> Vec<Value> {
    sandbox.json_lines(name).split_off(1)
}

/// What each tuning of a file is for.
fn problems(sandbox: &Sandbox, name: &str) -> BTreeSet<String> {
    tunings(sandbox, name)
        .iter()
        .map(|it| json!([it["contraction"], it["target"], it["device"], it["sizes"]]).to_string())
        .collect()
}

/// Writes `workloads.json`, with `count` small products.
fn write_workloads(sandbox: &Sandbox, count: usize) {
    let workload =
        |n| json!({ "name": format!("w{n}"), "einsum": "mk,kn->mn", "sizes": { "m": 8, "n": 4 + n, "k": 4 } });
    sandbox.write("workloads.json", Value::from_iter((0..count).map(workload)).to_string());
}

#[test]
fn the_winner_is_kept_and_used_by_later_commands() {
    let sandbox = Sandbox::new();
    let printed =
        sandbox.succeeds("tune product.contraction --device cpu --budget 60 --max-candidates 4 --log log.jsonl");
    assert_mentions(&printed, &["4 candidates tried", "1 of 1 problems"]);
    let log = sandbox.json_lines("log.jsonl");
    assert!(
        log.len() == 4 && log.iter().all(|trial| trial["seconds"].is_f64() && trial["estimate"].is_f64()),
        "{log:?}"
    );
    let [tuning] = &tunings(&sandbox, "cache/tunings.jsonl")[..] else { panic!() };
    assert!(log.iter().any(|trial| trial["schedule"] == tuning["schedule"]));

    let run = sandbox.succeeds("run product.contraction --device cpu --check");
    assert_eq!(
        (field(&run, "schedule:"), field(&run, "from:")),
        (tuning["schedule"].as_str().unwrap(), "the tuning file")
    );
    assert_mentions(&sandbox.succeeds("explain product.contraction --target cpu"), &["from the tuning file"]);
}

#[test]
fn a_second_run_goes_on_where_the_first_stopped() {
    let sandbox = Sandbox::new();
    let tune = |more: &str| {
        sandbox.succeeds(&format!("tune product.contraction --device sim:simt32 --budget 60 --log log.jsonl {more}"))
    };
    let tried =
        || sandbox.json_lines("log.jsonl").iter().map(|trial| trial["schedule"].to_string()).collect::<Vec<_>>();
    tune("--max-candidates 3");
    assert_mentions(&tune("--max-candidates 3"), &["by an earlier run"]);
    assert_eq!(tried().len(), 3);
    assert_mentions(&tune("--max-candidates 5"), &["5 candidates tried"]);
    assert_eq!((tried().len(), BTreeSet::from_iter(tried()).len()), (6, 5), "only the winner is timed again");
    assert_mentions(&tune("--max-candidates 2 --restart"), &["2 candidates tried"]);
}

#[test]
fn candidates_obey_the_items_given_and_the_rejected_have_reasons() {
    let sandbox = Sandbox::new();
    let problem = "product.contraction --device sim:simt32 --size m=128,n=128,k=256";
    let given = "tile(m=128, n=128, k=64)";
    let printed =
        sandbox.succeeds(&format!("tune {problem} --schedule '{given}' --max-candidates 2 --log log.jsonl --rejected"));
    assert!(sandbox.json_lines("log.jsonl").iter().all(|trial| trial["schedule"].as_str().unwrap().contains(given)));
    let schedule = field(&printed, "  rejected");
    let reason = printed.lines().skip_while(|line| !line.ends_with(schedule)).nth(1).unwrap().trim();
    assert_mentions(&sandbox.fails(&format!("explain {problem} --schedule '{schedule}'")), &[reason]);
}
