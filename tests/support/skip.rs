//! Tests that cannot run here. The harness counts each as passed, so they are reported past it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::sync::Mutex;

/// Names the file that gathers skips for `scripts/skips.sh`.
const LIST: &str = "EINSMITH_TEST_SKIPS";

static SKIPPED: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());

/// What a test lacks, which decides whether CI may skip it.
#[derive(Clone, Copy)]
pub enum Lack {
    /// A GPU, or another trait of the machine that nothing can install.
    Machine,
    /// The outside files under `EINSMITH_SHARED`.
    Files,
    /// Something that `scripts/setup.sh all` installs.
    Package,
}

/// Reports that the running test, or a part of it, is skipped.
pub fn skip(lack: Lack, reason: &str) {
    let (test, reason) = (std::thread::current().name().unwrap_or("a test").to_owned(), reason.trim());
    let mut skipped = SKIPPED.lock().unwrap();
    if skipped.is_empty() {
        // SAFETY: the function takes nothing, and uses only statics that are never dropped.
        unsafe { libc::atexit(summarise) };
    }
    if !skipped.insert((test.clone(), reason.to_owned())) {
        return;
    }
    // The harness hides what `eprintln!` writes, and not this.
    stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
    if let Some(path) = std::env::var_os(LIST) {
        let kind = match lack {
            Lack::Machine => "machine",
            Lack::Files => "files",
            Lack::Package => "package",
        };
        let mut list = File::options().append(true).create(true).open(path).unwrap();
        list.write_all(format!("{kind}\t{test}\t{reason}\n").as_bytes()).unwrap();
    }
}

/// Follows the harness's own summary.
extern "C" fn summarise() {
    let tests = BTreeSet::from_iter(SKIPPED.lock().unwrap().iter().map(|(test, _)| test.clone()));
    eprintln!("SKIPPED, wholly or in part, though counted as passed: {}\n", tests.len());
}

/// The outside file or folder `name` under `EINSMITH_SHARED`. Without it, the running test is skipped.
pub fn outside(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("EINSMITH_SHARED").and_then(|root| PathBuf::from(root).join(name).canonicalize().ok());
    if path.is_none() {
        skip(Lack::Files, &format!("EINSMITH_SHARED names no folder that has {name}"));
    }
    path
}
