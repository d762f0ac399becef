//! The kernel cache on disk.

use crate::sandbox::{PRODUCT, Sandbox, assert_mentions, field, texts};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;

const RUN: &str = "run product.contraction --device cpu --check";

/// The entries that hold code, which are the large ones, each with its inode: a rewritten entry has a new one.
fn kernels(sandbox: &Sandbox) -> BTreeMap<PathBuf, u64> {
    let entries = fs::read_dir(sandbox.path("cache/kernels")).unwrap().map(Result::unwrap);
    let entries = entries.map(|entry| (entry.path(), entry.metadata().unwrap()));
    entries.filter(|(_, file)| file.len() > 256).map(|(path, file)| (path, file.ino())).collect()
}

#[test]
fn code_is_compiled_again_only_when_something_that_decides_it_changes() {
    let sandbox = Sandbox::new();
    let run = "run product.contraction --device sim:simt32 --check";
    let fixed = "--schedule 'tile(m=8, n=4, k=4) threads(m=8, n=4)'";
    let first = sandbox.succeeds(&format!("{run} {fixed}"));
    let compiled = kernels(&sandbox);
    assert_eq!(compiled.len(), 1);

    sandbox.write("product.contraction", format!("# A new comment.\n{PRODUCT}"));
    sandbox.succeeds(&format!("{run} {fixed}"));
    sandbox.succeeds(&format!("{run} --size m=37 --schedule '{}'", crate::sandbox::field(&first, "schedule:")));
    assert_eq!(kernels(&sandbox), compiled);

    sandbox.succeeds(&format!("{run} {fixed} --size k=5"));
    sandbox.write("product.contraction", PRODUCT.replace("] * B", "] + B"));
    sandbox.succeeds(&format!("{run} {fixed}"));
    assert_eq!(kernels(&sandbox).len(), 3);
}

#[test]
fn processes_share_it_and_a_damaged_entry_is_rebuilt() {
    let sandbox = Sandbox::new();
    let processes = [(); 4].map(|()| sandbox.command(RUN).stdout(Stdio::piped()).spawn().unwrap());
    for process in processes {
        texts(process.wait_with_output().unwrap(), 0, RUN);
    }
    let (path, _) = kernels(&sandbox).pop_first().unwrap();
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 0x40;
    for damaged in [&flipped[..], &whole[..whole.len() / 2]] {
        fs::write(&path, damaged).unwrap();
        sandbox.succeeds(RUN);
        assert_eq!(fs::read(&path).unwrap(), whole);
    }
}

#[test]
fn a_cache_that_cannot_be_written_does_not_stop_a_run() {
    let sandbox = Sandbox::new();
    sandbox.write("cache", "a file, in which no folder can be made");
    assert_eq!(sandbox.ends_with(0, RUN).1, "");
}

#[test]
fn a_new_kernel_drops_those_of_other_builds_and_nothing_else() {
    let sandbox = Sandbox::new();
    let key = "0f".repeat(32);
    let stale = [key.clone(), format!("0123456789abcdef-{key}"), ".einsmithOld".into()];
    let kept = ["mine.cu", "abc", ".einsmithNew"];
    sandbox.shell(&format!(
        "mkdir -p cache/kernels; cd cache/kernels; touch {} {}; touch -d yesterday .einsmithOld",
        stale.join(" "),
        kept.join(" ")
    ));
    sandbox.succeeds(RUN);
    let exists = |name: &str| sandbox.path("cache/kernels").join(name).exists();
    assert!(!stale.iter().any(|name| exists(name)) && kept.into_iter().all(exists));
    assert_eq!(kernels(&sandbox).len(), 1);

    sandbox.write("cache/tunings.jsonl", "");
    assert_mentions(field(&sandbox.succeeds("cache"), "kernels:"), &["2 files", "256 MB"]);
    assert_mentions(field(&sandbox.succeeds("cache --clear"), "kernels:"), &["0 files"]);
    assert!(
        kernels(&sandbox).is_empty() && kept.into_iter().all(exists) && sandbox.path("cache/tunings.jsonl").exists()
    );
}

#[test]
fn past_its_limit_the_kernels_that_were_used_longest_ago_go() {
    let sandbox = Sandbox::new();
    let run = |k: u32| {
        let arguments = format!("run product.contraction --device cpu --size k={k}");
        texts(sandbox.command(&arguments).env("EINSMITH_CACHE_MB", "0.08").output().unwrap(), 0, &arguments);
    };
    run(1);
    let favourite = kernels(&sandbox).pop_first().unwrap().0;
    // A second name keeps the inode from being given to a new file.
    fs::hard_link(&favourite, sandbox.path("favourite")).unwrap();
    for k in 2..16 {
        run(k);
        run(1);
        assert!(fs::read_dir(sandbox.path("cache/kernels")).unwrap().count() * 4096 <= 80_000);
    }
    let left = kernels(&sandbox);
    assert!((2..15).contains(&left.len()) && fs::metadata(favourite).unwrap().nlink() == 2, "{left:?}");
}
