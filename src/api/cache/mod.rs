//! Compiled kernels on disk, one file to a key.
//!
//! A file appears in one step and holds a checksum of its key and contents, so any number of processes may share the
//! folder, and a damaged entry is only a miss. A folder that cannot be written is still read.

mod trim;

use super::warning::warn;
use super::{Error, files};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::env;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;

/// The folder of compiled code.
pub(crate) const KERNELS: &str = "kernels";
/// The folder of the tuner's journals.
pub(crate) const TRIALS: &str = "trials";
/// The most megabytes in each of those folders: some thousands of kernels.
const USUAL_LIMIT: f64 = 256.0;
const LIMIT_VARIABLE: &str = "EINSMITH_CACHE_MB";
/// Trimming leaves one part in so many of the limit free, so that it need not be done for each entry.
const SPARE: u64 = 8;

/// The version and the sources of this compiler.
const BUILD: &str = env!("EINSMITH_BUILD");

/// A digest of this build of the compiler and of all else that decides an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub(crate) struct Key([u8; 32]);

impl Key {
    pub(crate) fn of(parts: &impl Serialize) -> Key {
        Key(blake3::hash(&encode(&(BUILD, parts))).into())
    }
}

/// The cache folder, or none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cache {
    folder: Option<PathBuf>,
    /// The bytes of kernels that may still be written before the folder is trimmed.
    room: Arc<AtomicU64>,
}

impl Cache {
    pub(crate) fn new(folder: Option<PathBuf>) -> Cache {
        Cache { folder, room: Arc::default() }
    }

    /// `EINSMITH_CACHE`, or else `einsmith` in the user's cache folder.
    pub(crate) fn of_user() -> Cache {
        let moved = env::var_os("EINSMITH_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Cache::new(moved.or_else(|| Some(directories::BaseDirs::new()?.cache_dir().join("einsmith"))))
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The tuning file that is used when none is named.
    pub(crate) fn tunings(&self) -> Option<PathBuf> {
        Some(self.folder()?.join("tunings.jsonl"))
    }

    /// The file of `key` among the entries of one `kind`.
    pub(crate) fn path(&self, kind: &str, key: Key) -> Option<PathBuf> {
        Some(self.folder()?.join(kind).join(own_prefix() + blake3::Hash::from(key.0).to_hex().as_str()))
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        let (mut file, mut bytes) = (File::open(self.path(KERNELS, key)?).ok()?, vec![]);
        file.read_to_end(&mut bytes).ok()?;
        // Trimming goes by this time, which a reader that does not own the file cannot set.
        let _ = file.set_modified(SystemTime::now());
        let (checksum, contents) = bytes.split_first_chunk()?;
        (blake3::keyed_hash(&key.0, contents) == *checksum).then(|| postcard::from_bytes(contents).ok())?
    }

    pub(crate) fn put(&self, key: Key, value: &impl Serialize) {
        let Some(path) = self.path(KERNELS, key) else { return };
        let contents = encode(value);
        let bytes = [blake3::keyed_hash(&key.0, &contents).as_bytes(), &contents[..]].concat();
        // The caller has its kernel either way.
        if fs::create_dir_all(files::folder_of(&path)).is_ok() {
            let _ = files::write(&path, &bytes);
        }
        let take = |room: u64| room.checked_sub(trim::on_disk(bytes.len() as u64));
        if self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            self.room.store(self.limit() / SPARE, Ordering::Relaxed);
            self.trim(KERNELS);
        }
    }

    /// The most bytes in the entries of each kind.
    pub(crate) fn limit(&self) -> u64 {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let text = env::var(LIMIT_VARIABLE).unwrap_or_default();
        let given = text.trim().parse().ok().filter(|megabytes| *megabytes >= 0.0);
        if given.is_none() && !text.trim().is_empty() && !HAS_WARNED.swap(true, Ordering::Relaxed) {
            warn(format!("{LIMIT_VARIABLE}={text} is not a number of megabytes, so the limit is {USUAL_LIMIT}"));
        }
        (given.unwrap_or(USUAL_LIMIT) * 1e6) as u64
    }

    /// Removes the entries of other builds, and then the least recently used until there is room to spare.
    pub(crate) fn trim(&self, kind: &str) {
        trim::trim(self.entries(kind), self.limit() - self.limit() / SPARE);
    }

    /// The number of entries of one `kind`, and their bytes.
    pub(crate) fn size(&self, kind: &str) -> (usize, u64) {
        let entries = self.entries(kind);
        (entries.len(), entries.iter().map(|entry| entry.bytes).sum())
    }

    pub(crate) fn clear(&self, kind: &str) -> Result<(), Error> {
        self.entries(kind).into_iter().try_for_each(|entry| match fs::remove_file(&entry.path) {
            Err(source) if source.kind() != ErrorKind::NotFound => {
                Err(Error::File { action: "remove", path: entry.path, source })
            }
            _ => Ok(()),
        })
    }

    fn entries(&self, kind: &str) -> Vec<trim::Entry> {
        self.folder().map_or(vec![], |folder| trim::entries(&folder.join(kind), &own_prefix()))
    }
}

/// What the names of this build's entries start with.
fn own_prefix() -> String {
    format!("{}-", &blake3::hash(BUILD.as_bytes()).to_hex()[..16])
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data encodes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_misplaced_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(Some(folder.path().into()));
        let (key, other) = (Key::of(&1), Key::of(&2));
        cache.put(key, &"kernel");
        assert_eq!(cache.get::<String>(key).as_deref(), Some("kernel"));

        let path = cache.path(KERNELS, key).unwrap();
        let whole = fs::read(&path).unwrap();
        fs::write(cache.path(KERNELS, other).unwrap(), &whole).unwrap();
        assert_eq!(cache.get::<String>(other), None);
        for position in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            for damaged in [&flipped[..], &whole[..position]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.get::<String>(key), None);
            }
        }
    }
}
