//! Sweeps in several processes.

use super::{problems, write_workloads};
use crate::sandbox::{Sandbox, repository, texts};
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
