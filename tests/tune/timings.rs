//! The timings that `tools/cost_model` keeps of what `tune --log` writes.

#[path = "../../tools/cost_model/timings.rs"]
mod file;

use crate::sandbox::{Sandbox, assert_mentions};
use file::Timings;

#[test]
fn a_log_is_kept_once_with_its_problem_and_its_card() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("tune product.contraction --device cpu --budget 60 --max-candidates 3 --log log.jsonl");
    let (log, mut timings) = (sandbox.read("log.jsonl"), Timings::default());
    assert_eq!([timings.add_log(&log), timings.add_log(&log)], [Ok(3), Ok(3)]);

    let read: Timings = timings.to_string().parse().unwrap();
    let [series] = read.series().collect::<Vec<_>>()[..] else { panic!("{timings}") };
    assert_eq!((series.workload.problem.sizes["k"], series.microseconds.len()), (12, 3));
    for line in sandbox.json_lines("log.jsonl") {
        let kept = series.microseconds[line["schedule"].as_str().unwrap()];
        assert!((kept - line["seconds"].as_f64().unwrap() * 1e6).abs() <= 1e-3, "{kept}: {line}");
        assert_eq!(line["device"], series.workload.device);
    }
    assert_mentions(&timings.add_log(&log.replace(&series.workload.device, "simulator")).unwrap_err(), &["line 1"]);
}

#[test]
fn a_later_run_sets_the_scale_and_its_times_are_averaged_with_the_earlier() {
    let log = |trials: &[(&str, f64, bool)]| {
        let line = |&(schedule, microseconds, rough): &(&str, f64, bool)| {
            let problem = r#""workload":"w","device":"card","target":"sm_80","units":1,"contraction":"","sizes":{}"#;
            format!("{{{problem},\"schedule\":\"{schedule}\",\"seconds\":{microseconds}e-6,\"rough\":{rough}}}\n")
        };
        trials.iter().map(line).collect::<String>()
    };
    let mut timings = Timings::default();
    timings.add_log(&log(&["a", "b", "c", "d", "e"].map(|schedule| (schedule, 10.0, false)))).unwrap();
    let later = [("a", 20.0, false), ("b", 20.0, false), ("c", 30.0, false), ("d", 90.0, true), ("f", 7.0, true)];
    timings.add_log(&log(&later)).unwrap();
    let times = timings.series().flat_map(|series| series.microseconds.values().copied()).collect::<Vec<_>>();
    assert_eq!(times, [20.0, 20.0, 25.0, 20.0, 20.0, 7.0]);
}

#[test]
fn the_repositorys_timings_are_as_the_tool_writes_them() {
    let text = std::fs::read_to_string("bench/timings.txt").unwrap();
    assert!(text.parse::<Timings>().unwrap().to_string() == text);
    assert_mentions(&"1.5 tile(m=8)".parse::<Timings>().err().unwrap(), &["line 1", "under a problem"]);
}
