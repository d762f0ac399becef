//! Keeping a folder of the cache small: entries of other builds go, and then those that were used longest ago.

use einsmith_runtime::PARTIAL_PREFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A file takes at least a block of the disk.
const BLOCK: u64 = 4096;
/// A partial file of this age was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

/// A file that einsmith put in the folder.
pub(super) struct Entry {
    pub(super) path: PathBuf,
    pub(super) bytes: u64,
    used: SystemTime,
    /// Whether this build can read it.
    is_own: bool,
}

/// What a file of this length counts for.
pub(super) fn on_disk(length: u64) -> u64 {
    length.max(1).next_multiple_of(BLOCK)
}

/// The entries of `folder`, of which those of this build start with `prefix`.
///
/// Files with other names are not listed, since the cache may have been moved to a folder that holds someone's work.
pub(super) fn entries(folder: &Path, prefix: &str) -> Vec<Entry> {
    let entry = |file: fs::DirEntry| {
        let (name, facts) = (file.file_name().into_string().ok()?, file.metadata().ok()?);
        let used = facts.modified().ok()?;
        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (build, key) = name.split_once('-').unwrap_or(("", &name));
        let is_entry = is_hex(build) && is_hex(key) && key.len() == 2 * blake3::OUT_LEN;
        let is_abandoned = name.starts_with(PARTIAL_PREFIX) && used.elapsed().is_ok_and(|age| age > ABANDONED);
        let (bytes, is_own) = (on_disk(facts.len()), name.starts_with(prefix));
        (facts.is_file() && (is_entry || is_abandoned)).then(|| Entry { path: file.path(), bytes, used, is_own })
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(entry).collect()
}

/// Removes all but this build's entries that were used last and together take at most `most` bytes.
pub(super) fn trim(mut entries: Vec<Entry>, most: u64) {
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
    let mut total = 0;
    for entry in entries {
        total += if entry.is_own { entry.bytes } else { 0 };
        if !entry.is_own || total > most {
            // Another process may have been first, or the folder may be read-only.
            let _ = fs::remove_file(entry.path);
        }
    }
}
