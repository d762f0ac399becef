//! Help, exit statuses, pipes, and files as people save them.

use crate::sandbox::{PRODUCT, Sandbox, assert_mentions, field, texts};
use std::process::Stdio;

#[test]
fn the_example_in_each_commands_help_runs() {
    let sandbox = Sandbox::new();
    sandbox.copy_folder("examples");
    let help = sandbox.succeeds("--help");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.len() >= 9, "{help}");
    for command in commands {
        let help = sandbox.succeeds(&format!("{command} --help"));
        let example = help.lines().find(|line| line.starts_with(&format!("  einsmith {command}")));
        sandbox.shell(example.unwrap_or_else(|| panic!("no example in:\n{help}")));
    }
    sandbox.shell("source einsmith.bash; complete -p einsmith");
    assert!(sandbox.read("einsmith.bash").contains("--budget") && !sandbox.read("einsmith.bash").contains("worker"));
}

#[test]
fn wrong_usage_ends_with_status_2() {
    let sandbox = Sandbox::new();
    for arguments in [
        "",
        "rnu",
        "run",
        "run product.contraction --einsum 'i->'",
        "run product.contraction --size m",
        "run product.contraction --size m=-1",
        "run product.contraction --size 'm=1 n=2'",
        "run product.contraction --size m=1,m=2",
        "run product.contraction --dtype f16",
        "run product.contraction --threads 0",
        "compile product.contraction --emit asm",
        "compile product.contraction --target sm_80 --emit library",
        "bench product.contraction --filter '('",
        "tune product.contraction --shard 3/2",
        "tune product.contraction --budget nan",
    ] {
        assert!(!sandbox.ends_with(2, arguments).1.is_empty());
    }
}

#[test]
fn bad_input_is_named_with_a_way_out() {
    let sandbox = Sandbox::new();
    sandbox.write("two.contraction", format!("{PRODUCT}{}", PRODUCT.replace("product", "second")));
    sandbox.write("latin.contraction", b"#\n# Gr\xf6\xdfe\n");
    sandbox.write("empty.contraction", "# nothing\n");
    sandbox.write("typo.contraction", PRODUCT.replace("    sizes", "    schedule gfx942 { tile(z=2) }\n    sizes"));
    sandbox.write("rest.contraction", "contraction f(X: f32[n]) -> Y: f32[n] { Y[n] = X[n] % 10 }");
    sandbox.write("one.json", r#"[{"name": "sum", "einsum": "i->", "sizes": {"i": 8}}]"#);
    for (arguments, parts) in [
        ("check missing.contraction", &["cannot read missing.contraction", "No such file"][..]),
        ("check latin.contraction", &["latin.contraction", "line 2 is not UTF-8"]),
        ("run product.contraction --out c.csv", &["c.csv", ".npy"]),
        ("bench product.contraction --json .", &["cannot write .", "directory"]),
        ("compile product.contraction --target sm_80 gfx94 --emit library -o x", &["`gfx94`", "gfx942"]),
        ("run two.contraction", &["2 contractions", "FILE:NAME", "product, second"]),
        ("run two.contraction:third", &["`third`", "product, second"]),
        ("run empty.contraction", &["0 contractions"]),
        ("run product.contraction --size q=4", &["`q`", "m, k, n"]),
        ("run product.contraction --size m=4 --size m=5", &["2 problems"]),
        ("run product.contraction --stride A=1", &["A: f32[m, k]", "1 strides"]),
        ("run product.contraction --device cpu --stride C=0,1", &["overlaps itself"]),
        ("run product.contraction --device tpu", &["`tpu`", "cuda", "sim:TARGET"]),
        ("run product.contraction --device cuda:99", &["cuda:99"]),
        ("run product.contraction --device sim:sm_91", &["`sm_91`", "sm_90a"]),
        ("run product.contraction --device cpu --target sm_80", &["does not run", "sim:sm_80"]),
        ("run product.contraction --out nowhere/c.npy", &["cannot write nowhere/c.npy"]),
        ("run product.contraction --device cpu --size m=4000000,n=4000000,k=1", &["not enough memory", "available"]),
        ("bench --einsum 'i,i' --device cpu --size i=10_000_000_000_000", &["not enough memory", "80000.0 GB"]),
        ("run --einsum 'ij,jk->ik' --size i=2", &["`j`, `k`", "--size"]),
        ("check typo.contraction", &["no index called `z`", "typo.contraction:"]),
        ("check rest.contraction", &["`%` takes integers", "floor(x / y)"]),
        ("bench --workloads one.json --size ii=4", &["no extent called `ii`"]),
        ("bench product.contraction --filter nothing", &["--filter"]),
        ("bench --workloads product.contraction", &["not a list of workloads", "line 1"]),
    ] {
        assert_mentions(&sandbox.fails(arguments), parts);
    }
}

#[test]
fn a_refused_item_is_shown_where_it_was_written() {
    let sandbox = Sandbox::new();
    let on_the_command_line =
        sandbox.fails("explain product.contraction --target sm_80 --schedule 'stages(2) cluster(m=2)'");
    assert_mentions(&on_the_command_line, &["--schedule:1:11", "`cluster` cannot be obeyed", "set here"]);
    sandbox
        .write("scheduled.contraction", PRODUCT.replace("    sizes", "    schedule sm_80 { cluster(m=2) }\n    sizes"));
    let in_the_source = sandbox.fails("explain scheduled.contraction --target sm_80");
    assert_mentions(&in_the_source, &["scheduled.contraction:4:22", "set here"]);
    assert!(!in_the_source.contains('\x1b'), "only a terminal gets colour");
}

#[test]
fn sizes_and_sources_are_read_as_people_write_them() {
    let sandbox = Sandbox::new();
    let windows = format!("\u{feff}# Größe\r\n{}", PRODUCT.trim_end().replace("    ", "\t").replace('\n', "\r\n"));
    sandbox.write("my file.contraction", windows);
    for sizes in ["'m=1_0, n=3, k=2'", "m=10, n=3, k=2", "m=10 --size n=3,k=2,"] {
        let printed = sandbox.succeeds(&format!("run 'my file.contraction' --device cpu --check --size {sizes}"));
        assert_eq!(field(&printed, "problem:"), "product/m=10,k=2,n=3");
    }
}

#[test]
fn fmt_rewrites_only_when_asked_and_goes_on_past_a_bad_file() {
    let sandbox = Sandbox::new();
    let untidy = PRODUCT.replace(" = sum", "=sum");
    sandbox.write("untidy.contraction", &untidy);
    sandbox.write("broken.contraction", "contraction (");
    assert_mentions(&sandbox.ends_with(1, "fmt --check untidy.contraction").0, &["untidy.contraction"]);
    assert_eq!(sandbox.read("untidy.contraction"), untidy);
    assert_mentions(&sandbox.fails("fmt broken.contraction untidy.contraction"), &["broken.contraction:1:"]);
    assert_eq!(sandbox.read("untidy.contraction"), PRODUCT);
    assert_eq!(sandbox.read("broken.contraction"), "contraction (");
}

#[test]
fn a_closed_pipe_is_quiet_and_files_are_still_written() {
    let sandbox = Sandbox::new();
    for arguments in ["--help", "devices", "completions zsh", "run product.contraction --device cpu --out c.npy"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!(texts(output, 0, arguments).1, "");
    }
    assert!(sandbox.path("c.npy").exists());
}

#[test]
fn any_label_has_a_size_and_a_whole_number_may_be_written_as_a_float() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeeds("run --einsum 'αj,j->α' --size α=3,j=2.0 --device cpu --check");
    assert_mentions(field(&printed, "problem:"), &["=3,j=2"]);
    let workload = r#"[{"name": "w", "einsum": "αj->α", "sizes": {"α": 2.0, "j": 1e1}, "strides": {"A": [16.0, 1]}}]"#;
    sandbox.write("w.json", workload);
    sandbox.succeeds("tune --workloads w.json --device sim:simt32 --max-candidates 1 --tunings t.jsonl");
    assert_mentions(&sandbox.read("t.jsonl"), &[r#"{"j":10,"u03b1":2},"strides":{"A":[16,1]}"#]);
    sandbox.write("w.json", workload.replace("2.0", "2.5"));
    assert_mentions(&sandbox.fails("bench --workloads w.json"), &["`2.5` is not a whole number"]);
}

#[test]
fn a_workload_is_refused_for_a_field_that_would_be_meant_and_not_obeyed() {
    let sandbox = Sandbox::new();
    for (fields, part) in [
        (r#""einsum": "m->", "stride": {"A": [2]}"#, r#"slip for "strides""#),
        (r#""einsum": "m->", "DType": "f16""#, r#"slip for "dtype""#),
        (r#""program": "product.contraction", "dtype": "f16""#, "its own types"),
    ] {
        sandbox.write("w.json", format!(r#"[{{"name": "w", "sizes": {{"m": 2}}, {fields}}}]"#));
        assert_mentions(&sandbox.fails("bench --workloads w.json"), &["`w`", part]);
    }
}

#[test]
fn an_empty_variable_is_one_that_is_not_set() {
    let sandbox = Sandbox::new();
    let empty = "EINSMITH_THREADS= EINSMITH_CACHE= EINSMITH_CACHE_MB= XDG_CACHE_HOME= RUST_BACKTRACE=";
    let run = "einsmith tune product.contraction --device cpu --max-candidates 1";
    assert_eq!(sandbox.shell(&format!("HOME=$PWD {empty} {run} 2>&1 >/dev/null")), "");
    assert!(sandbox.path(".cache/einsmith/tunings.jsonl").exists());
}

#[test]
fn items_of_the_source_stay_beside_those_of_the_command_or_are_refused() {
    let sandbox = Sandbox::new();
    let block = "    schedule sm_80 { tile(m=24) threads(m=8) stagger(2) }\n    sizes";
    sandbox.write("scheduled.contraction", PRODUCT.replace("    sizes", block));
    let explain = "explain scheduled.contraction --target sm_80 --schedule";
    assert_mentions(&sandbox.succeeds(&format!("{explain} 'tile(m=16)'")), &["m=16", "threads(m=8", "stagger(2)"]);
    let clash = sandbox.fails(&format!("{explain} 'tile(m=3)'"));
    assert_mentions(&clash, &["--schedule can be obeyed alone", "`threads(m=8) stagger(2)` of scheduled.contraction"]);
}

#[test]
fn the_compiler_fuses_splits_and_repacks_whatever_items_are_given_short_of_all() {
    let sandbox = Sandbox::new();
    for (problem, items, chosen) in [
        ("'abk,nk->abn' --size a=63,b=65,n=4096,k=4096", "instruction(wgmma) stages(4) persistent(1)", "fuse("),
        ("'mk,nk->mn' --size m=64,n=64,k=1048576", "instruction(mma) stages(3) persistent(0)", "split_k("),
        ("'mk,nk->mn' --size m=4096,n=4096,k=4097", "instruction(wgmma) stages(4) persistent(1)", "repack("),
    ] {
        let explain = format!("explain --einsum {problem} --dtype bf16 --target sm_90a --schedule");
        let explained = sandbox.succeeds(&format!("{explain} '{items} store(direct)'"));
        let printed = field(&explained, "  schedule");
        assert_mentions(printed, &[chosen, "store(direct)"]);
        assert_eq!(field(&sandbox.succeeds(&format!("{explain} '{printed}'")), "  schedule"), printed);
    }
}
