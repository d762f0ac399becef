//! The tuning file.

use super::tunings;
use crate::sandbox::{PRODUCT, Sandbox, assert_mentions, field};
use std::fs;

/// As the first release wrote it. Every later one must read it unchanged.
const VERSION_1: &str = "tests/fixtures/version-1.tunings.jsonl";

fn with_fixture() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::copy(VERSION_1, sandbox.path("tunings.jsonl")).unwrap();
    sandbox
}

fn schedule(sandbox: &Sandbox, options: &str) -> String {
    let printed = sandbox.succeeds(&format!("run product.contraction --device sim:simt32 --check {options}"));
    field(&printed, "schedule:").to_owned()
}

#[test]
fn version_1_gives_the_nearest_tuned_size_that_is_legal() {
    let sandbox = with_fixture();
    for (options, tile) in [
        ("--size m=24", "tile(m=12,"),
        ("--size m=40", "tile(m=12,"),
        ("--size m=70", "tile(m=20,"),
        ("--size m=24,k=16", "tile(m=6,"),
        // The nearest assumes a multiple of 16.
        ("--size m=24,k=17", "tile(m=12,"),
        ("--size m=24 --schedule 'tile(m=20)'", "tile(m=20, n=10,"),
        ("--size m=24 --schedule 'tile(m=2)'", "tile(m=2,"),
    ] {
        assert_mentions(&schedule(&sandbox, &format!("--tunings tunings.jsonl {options}")), &[tile]);
    }
}

#[test]
fn a_schedule_that_looks_slow_is_taken_only_where_it_was_tuned() {
    let sandbox = with_fixture();
    sandbox.write("tunings.jsonl", sandbox.read("tunings.jsonl").replace("k=20)", "k=1)"));
    for (m, origin) in [(24, "the tuning file"), (40, "the compiler, since")] {
        let run = format!("run product.contraction --device sim:simt32 --tunings tunings.jsonl --size m={m}");
        let printed = sandbox.succeeds(&run);
        assert!(field(&printed, "from:").starts_with(origin), "{printed}");
        assert_eq!(field(&printed, "schedule:").starts_with("tile(m=12, n=10, k=1)"), m == 24);
    }
}

#[test]
fn a_library_gives_each_call_the_nearest_tuned_variant() {
    let sandbox = with_fixture();
    sandbox.succeeds(
        "compile product.contraction --target simt32 --tunings tunings.jsonl --emit library -o tuned.library",
    );
    for (m, tile) in [(24, "tile(m=12,"), (40, "tile(m=12,"), (70, "tile(m=20,"), (100, "tile(m=20,")] {
        assert_mentions(&schedule(&sandbox, &format!("--library tuned.library --size m={m}")), &[tile]);
    }
}

#[test]
fn merging_keeps_the_faster_whatever_the_order_or_the_line_ends() {
    let sandbox = with_fixture();
    let original = sandbox.read("tunings.jsonl");
    let faster = original.replace("\"microseconds\":2.5", "\"microseconds\":1.5").replace("tile(m=12,", "tile(m=24,");
    sandbox.write("faster.jsonl", format!("\u{feff}{}", faster.trim_end().replace('\n', "\r\n")));
    sandbox.succeeds("tune --tunings one.jsonl --merge tunings.jsonl faster.jsonl");
    sandbox.succeeds("tune --tunings other.jsonl --merge faster.jsonl tunings.jsonl");
    assert_eq!(sandbox.read("one.jsonl"), faster);
    assert_eq!(sandbox.read("other.jsonl"), faster);
    assert_eq!(tunings(&sandbox, "one.jsonl").len(), 3);
}

#[test]
fn a_damaged_file_is_refused_at_its_line_and_left_as_it_is() {
    let sandbox = with_fixture();
    let whole = sandbox.read("tunings.jsonl");
    for (damaged, parts) in [
        (whole[..whole.len() - 9].to_owned(), ["line 4", "EOF"]),
        (whole.replace("tile(m=12,", "tyle(m=12,"), ["line 2", "`tyle`"]),
        (whole.replace("\"version\":1", "\"version\":2"), ["line 1", "version 2"]),
        ("notes\n".to_owned(), ["line 1", "einsmith tunings"]),
    ] {
        sandbox.write("damaged.jsonl", &damaged);
        for command in ["run product.contraction", "tune product.contraction", "tune --merge tunings.jsonl"] {
            let message = sandbox.fails(&format!("{command} --tunings damaged.jsonl"));
            assert_mentions(&message, &["damaged.jsonl", parts[0], parts[1]]);
            assert_eq!(sandbox.read("damaged.jsonl"), damaged);
        }
    }
}

#[test]
fn a_search_under_given_items_keeps_its_winner_beside_the_free_one() {
    let sandbox = Sandbox::new();
    let problem = "product.contraction --device sim:simt32 --tunings tunings.jsonl";
    let givens = ["", "--schedule 'tile(k=1)'"];
    givens.iter().for_each(|given| drop(sandbox.succeeds(&format!("tune {problem} --max-candidates 2 {given}"))));
    for given in givens {
        let printed = sandbox.succeeds(&format!("run {problem} {given}"));
        assert_eq!(field(&printed, "from:"), "the tuning file");
        assert_eq!(field(&printed, "schedule:").split(')').next().unwrap().ends_with("k=1"), !given.is_empty());
    }
}

#[test]
fn a_default_file_that_cannot_be_read_costs_one_warning_and_is_left_as_it_is() {
    let sandbox = with_fixture();
    let whole = sandbox.read("tunings.jsonl");
    fs::create_dir(sandbox.path("cache")).unwrap();
    let later = whole.replace("\"version\":1", "\"version\":2");
    for damaged in [&whole.as_bytes()[..whole.len() - 9], later.as_bytes(), b"\xff\0\0"] {
        sandbox.write("cache/tunings.jsonl", damaged);
        for command in [
            "run product.contraction --device sim:simt32 --check",
            "explain product.contraction --target simt32",
            "bench product.contraction --device sim:simt32 --size m=2 --size m=3 --rotate 0",
            "compile product.contraction --target simt32 --emit library -o kernels",
        ] {
            let (printed, errors) = sandbox.ends_with(0, command);
            assert!(errors.lines().count() == 1 && !printed.contains("tuning file"), "{printed}{errors}");
            assert_mentions(&errors, &["warning:", "tunings.jsonl", "line"]);
        }
        assert_mentions(&sandbox.fails("tune product.contraction"), &["tunings.jsonl"]);
        let compiler = einsmith::Compiler::new(einsmith::open_device(Some("cpu")).unwrap());
        compiler.with_cache(Some(&sandbox.path("cache"))).compile("product", PRODUCT).unwrap();
        assert_eq!(fs::read(sandbox.path("cache/tunings.jsonl")).unwrap(), damaged);
    }
}

#[test]
fn a_schedule_that_no_longer_fits_stays_in_the_file_and_gives_way() {
    let sandbox = with_fixture();
    let [header, tuned, ..] = &sandbox.read("tunings.jsonl").lines().map(str::to_owned).collect::<Vec<_>>()[..] else {
        panic!()
    };
    // It is faster than any that fits, and its tile is past any number of registers.
    let unfit = tuned.replace("tile(m=12, n=10", "tile(m=1200, n=1000").replace(":2.5,", ":0.001,");
    let unfit = unfit.replace("order(n, m)\"}", "order(n, m)\",\"by\":\"hand\"}");
    sandbox.write("tunings.jsonl", format!("{header}\n{unfit}\n"));
    let problem = "product.contraction --device sim:simt32 --tunings tunings.jsonl";
    let origin = || field(&sandbox.succeeds(&format!("run {problem} --check")), "from:").to_owned();
    assert_eq!(origin(), "the compiler, since the tuned schedule does not fit");
    assert_eq!(schedule(&sandbox, "--tunings tunings.jsonl"), schedule(&sandbox, ""));
    sandbox.succeeds("compile product.contraction --target simt32 --tunings tunings.jsonl --emit library -o kernels");
    schedule(&sandbox, "--library kernels");

    fs::copy(sandbox.path("tunings.jsonl"), sandbox.path("old.jsonl")).unwrap();
    for rewrite in [format!("{problem} --max-candidates 2"), "--merge old.jsonl --tunings tunings.jsonl".into()] {
        sandbox.succeeds(&format!("tune {rewrite}"));
        assert_eq!(sandbox.read("tunings.jsonl").lines().nth(1), Some(&*unfit));
        assert_eq!((tunings(&sandbox, "tunings.jsonl").len(), &*origin()), (2, "the tuning file"));
    }
}

#[test]
fn a_tuning_for_avx512_serves_the_levels_that_add_dot_products() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("tune product.contraction --device cpu --max-candidates 1 --schedule 'tile(m=5)'");
    let tuned = sandbox.read("cache/tunings.jsonl");
    let level = format!("\"target\":{}", tunings(&sandbox, "cache/tunings.jsonl")[0]["target"]);
    sandbox.write("old.jsonl", tuned.replace(&level, "\"target\":\"x86-64-v4\""));
    for (target, is_taken) in [("x86-64-v4", true), ("x86-64-v4-amx", true), ("x86-64-v3", false)] {
        let explained = sandbox.succeeds(&format!("explain product.contraction --target {target} --tunings old.jsonl"));
        assert_eq!(explained.contains("tile(m=5,"), is_taken, "{explained}");
    }
}
