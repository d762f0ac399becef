//! Writing a file so that a failure, a signal or a loss of power leaves the old one as it was.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use tempfile::NamedTempFile;

/// What the name of a file starts with until it is whole.
pub const PARTIAL_PREFIX: &str = ".einsmith";
/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// The files that are being written. Only the command keeps the list: a program that embeds einsmith has its own use
/// for signals, and may fork while another thread holds the lock.
static PARTIAL: OnceLock<Mutex<Vec<PathBuf>>> = OnceLock::new();

/// Replaces the file at `path` in one step with what `fill` writes. It keeps its permissions and symbolic links to it.
pub fn replace_file(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    write_whole(path, true, fill)
}

/// As [`replace_file`], but it fails with [`io::ErrorKind::AlreadyExists`] if a file is at `path` by the end.
pub fn create_file(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    write_whole(path, false, fill)
}

fn write_whole(
    path: &Path,
    replaces: bool,
    fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        fill(&mut writer).and_then(|()| writer.flush())
    };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A pipe or a device must stay what it is.
        return fill(&File::create(path)?);
    }
    if let Some(stream) = standard_stream(path) {
        return fill(&stream);
    }
    let path = behind_links(path);
    let (_listed, partial) = start_in(folder_of(&path))?;
    if let Some(old) = old {
        partial.as_file().set_permissions(old.permissions())?;
    }
    fill(partial.as_file())?;
    partial.as_file().sync_all()?;
    match if replaces { partial.persist(&path) } else { partial.persist_noclobber(&path) } {
        // A mounted bucket can rename, but not on a condition.
        Err(failed) if !replaces && !path.exists() => failed.file.persist(&path),
        persisted => persisted,
    }?;
    Ok(())
}

/// The stream that a link such as `/dev/stdout` leads to. The shell may have opened it to append to a file.
pub fn standard_stream(path: &Path) -> Option<File> {
    let named = fs::metadata(path).ok().filter(|_| path.is_symlink())?;
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_named = |stream: &File| stream.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (named.dev(), named.ino()));
    streams.into_iter().flatten().map(File::from).find(is_named)
}

/// Where the file at `path` is or would be made, which differs if `path` is a symbolic link.
pub fn behind_links(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS).last().expect("there is the path itself")
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// From now on, keeps the list that [`remove_partial_files`] needs.
pub fn track_partial_files() {
    PARTIAL.get_or_init(Mutex::default);
}

/// Removes the files that are being written, for a process that is about to end. No other is started during `end`.
pub fn remove_partial_files(end: impl FnOnce()) {
    let list = partial_files();
    list.iter().flat_map(|list| list.iter()).for_each(|path| drop(fs::remove_file(path)));
    end();
}

fn partial_files() -> Option<MutexGuard<'static, Vec<PathBuf>>> {
    Some(PARTIAL.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Takes a file off the list when dropped.
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        partial_files().into_iter().for_each(|mut list| list.retain(|path| *path != self.0));
    }
}

fn start_in(folder: &Path) -> io::Result<(Listed, NamedTempFile)> {
    let list = partial_files();
    let usual = Permissions::from_mode(0o666);
    let partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).permissions(usual).tempfile_in(folder)?;
    let path = partial.path().to_owned();
    list.into_iter().for_each(|mut list| list.push(path.clone()));
    Ok((Listed(path), partial))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_keeps_its_permissions_and_survives_a_failure() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("shared");
        fs::write(&path, "old")?;
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        replace_file(&path, |file| file.write_all(b"new"))?;
        assert!(replace_file(&path, |file| file.write_all(b"half").and(Err(io::Error::other("full")))).is_err());
        assert_eq!(
            (fs::read_to_string(&path)?, fs::metadata(&path)?.permissions().mode() & 0o777),
            ("new".into(), 0o666)
        );
        assert_eq!(fs::read_dir(folder.path())?.count(), 1);
        Ok(())
    }
}
