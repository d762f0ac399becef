//! Worker processes that die or hang in the middle of a sweep.

use crate::sandbox::{Sandbox, assert_mentions};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

/// The compiler's choice and two candidates. Each prints far more than a pipe holds, so a run that is not read waits.
const VERBOSE: &str = r#"
GlobalParameters: {NumElementsToValidate: -1, ValidationPrintValids: True, ValidationMaxToPrint: -1}
BenchmarkProblems:
- - {DataType: s}
  - ForkParameters: [Schedule: ["tile(k=2)", "tile(k=4)"]]
    BenchmarkFinalParameters: [ProblemSizes: [Exact: [128, 128, 4]]]
"#;

/// Stops the workers between the first kernel and the second, as a hang would, and then runs `then` on their ids.
fn costs_one_candidate(then: &str, reason: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("verbose.yaml", VERBOSE);
    let mut run = sandbox
        .command("tensile verbose.yaml out --device cpu")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut output, mut log) = (BufReader::new(run.stdout.take().unwrap()), String::new());
    while !log.contains(",PASSED,") {
        assert!(output.read_line(&mut log).unwrap() > 0, "{log}");
    }
    let workers = sandbox.shell(&format!("pgrep --delimiter ' ' --parent {}", run.id()));
    sandbox.shell(&format!("kill -STOP {workers}"));
    // Once the last of the first kernel's results is out, the run turns to the second.
    while !log.ends_with('\n') || !log.lines().next_back().unwrap().starts_with("# D[127, 127]") {
        assert!(output.read_line(&mut log).unwrap() > 0);
    }
    thread::sleep(Duration::from_secs(1));
    sandbox.shell(&format!("{then} {workers}"));
    output.read_to_string(&mut log).unwrap();
    let log: Vec<_> = log.lines().filter(|line| !line.starts_with("# D[")).collect();
    assert_mentions(&log.join("\n"), &["# Runs: 2 PASSED, 1 FAILED", reason, "# Winner (128,128,4)"]);
    assert_eq!(run.wait().unwrap().code(), Some(1));
    assert!(sandbox.path("out/4_LibraryClient/TensileLibrary.einlib").exists());
}

#[test]
fn a_worker_that_dies_costs_one_candidate() {
    costs_one_candidate("kill -KILL", "the worker process ended with signal: 9");
}

#[test]
fn a_worker_that_hangs_costs_one_candidate() {
    costs_one_candidate("true", "it did not end within");
}
