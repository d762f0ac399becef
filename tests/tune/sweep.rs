//! Sweeps in several processes.

use super::{problems, write_workloads};
use crate::sandbox::{Sandbox, assert_mentions, repository, texts};
use crate::support::{Lack, skip};
use std::process::Stdio;

const TUNE: &str = "tune --workloads workloads.json --device sim:simt32 --max-candidates 1";

#[test]
fn shards_that_are_merged_or_share_one_file_tune_what_one_run_does() {
    let sandbox = Sandbox::new();
    write_workloads(&sandbox, 9);
    let start = |shard| {
        sandbox
            .command(&format!("{TUNE} --shard {shard}/8 --tunings shared.jsonl"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for process in (0..8).map(start).collect::<Vec<_>>() {
        texts(process.wait_with_output().unwrap(), 0, TUNE);
    }
    sandbox.succeeds(&format!("{TUNE} --tunings whole.jsonl --restart"));
    for shard in 1..=2 {
        sandbox.succeeds(&format!("{TUNE} --shard {shard}/2 --tunings shard{shard}.jsonl"));
    }
    sandbox.succeeds("tune --merge shard1.jsonl shard2.jsonl --tunings merged.jsonl");

    let whole = problems(&sandbox, "whole.jsonl");
    assert_eq!(
        [&whole, &problems(&sandbox, "shard1.jsonl"), &problems(&sandbox, "shard2.jsonl")].map(|set| set.len()),
        [9, 5, 4]
    );
    assert_eq!(problems(&sandbox, "shared.jsonl"), whole);
    assert_eq!(problems(&sandbox, "merged.jsonl"), whole);
}

/// Stands in for `sbatch`: it runs each job at once, and with `--wait` ends as the job did.
const SBATCH: &str = r#"#!/bin/bash
echo 7
for script; do :; done
if [[ $* == *--array=1-2* ]]; then
    for task in $TASKS; do SLURM_ARRAY_TASK_ID=$task sh "$script"; done
    exit 0
fi
sh "$script" || [[ $* != *--wait* ]]
"#;

#[test]
fn waiting_for_a_sweep_fails_with_the_errors_of_its_shards() {
    let sandbox = Sandbox::new();
    write_workloads(&sandbox, 2);
    sandbox.write("sbatch", SBATCH);
    let sweep = |tasks: &str, tune: &str| {
        let run = format!("PATH=$PWD:$PATH TASKS='{tasks}' einsmith {tune} --slurm 2 --wait --tunings t.jsonl");
        sandbox.shell(&format!("chmod +x sbatch; {run} 2>&1 || echo status $?"))
    };
    let all_failed = sweep("1 2", &TUNE.replace("sim:simt32", "cuda:99"));
    assert_mentions(&all_failed, &["status 1", "shard 1 failed", "shard 2 failed", "cannot use `cuda:99`"]);

    let one_never_ran = sweep("1", TUNE);
    assert_mentions(&one_never_ran, &["status 1", "shard 2 failed"]);
    assert!(!one_never_ran.contains("shard 1 failed") && problems(&sandbox, "t.jsonl").len() == 1, "{one_never_ran}");
    assert!(!sweep("1 2", TUNE).contains("status"));
}

#[test]
fn a_slurm_sweep_tunes_what_one_run_does_and_paths_stay_text() {
    let sandbox = Sandbox::new();
    write_workloads(&sandbox, 3);
    let awkward = r#"it's "$(touch ran)" %j/`touch ran`.jsonl"#;
    let mut slurm = sandbox.program(repository("tests/tune/with-slurm.sh"));
    slurm.args(["timeout", "120", "einsmith"]).args(TUNE.split(' ')).args([
        "--slurm",
        "2",
        "--wait",
        "--sbatch=--time=5",
        "--tunings",
        awkward,
    ]);
    let output = slurm.output().unwrap();
    if output.status.code() == Some(77) {
        let reason = String::from_utf8_lossy(&output.stderr);
        return skip(if reason.contains("not installed") { Lack::Package } else { Lack::Machine }, &reason);
    }
    texts(output, 0, "tune --slurm 2");
    sandbox.succeeds(&format!("{TUNE} --tunings whole.jsonl --restart"));
    assert_eq!(problems(&sandbox, awkward), problems(&sandbox, "whole.jsonl"));
    assert_eq!(problems(&sandbox, awkward).len(), 3);
    assert!(!sandbox.path("ran").exists());
}
