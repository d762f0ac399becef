//! Reading and writing whole files, so that a failure names the file and leaves the old one as it was.

use super::Error;
pub(crate) use einsmith_runtime::folder_of;
use einsmith_runtime::{behind_links, create_file, replace_file, standard_stream};
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The most bytes in a text file: far above any real one, and a quick end to a path such as `/dev/zero`.
const LARGEST_TEXT: u64 = 256 << 20;

/// The text of a file, without the byte-order mark that some editors add.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let read = || {
        let file = File::open(path)?;
        let mut bytes = vec![];
        if file.metadata()?.len() > LARGEST_TEXT
            || file.take(LARGEST_TEXT + 1).read_to_end(&mut bytes)? as u64 > LARGEST_TEXT
        {
            return Err(io::Error::other(format!(
                "it is past the limit of {} MiB for a text file",
                LARGEST_TEXT >> 20
            )));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
            io::Error::other(format!("line {line} is not UTF-8 text"))
        })?;
        Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
    };
    read().map_err(Error::reading(path))
}

/// Replaces the file at `path` in one step.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_with(path, |file| file.write_all(bytes))
}

/// Replaces the file at `path` in one step with what `fill` writes.
pub(crate) fn write_with(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<(), Error> {
    replace_file(path, fill).map_err(Error::writing(path))
}

/// Replaces the file at `path` with what `fill` makes of the old one, unless that is missing or empty. Processes that do
/// so at once wait for each other, and none loses what another added.
pub(crate) fn rewrite(
    path: &Path,
    fill: impl Fn(Option<&File>, &mut BufWriter<&File>) -> io::Result<()>,
) -> Result<(), Error> {
    if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
        return write_with(path, |new| fill(None, new));
    }
    loop {
        let written = match lock(path, File::options().read(true).write(true)) {
            Ok(old) => replace_file(path, |new| fill((old.metadata()?.len() > 0).then_some(&old), new)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => match create_file(path, |new| fill(None, new)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.exists() => continue,
                created => created,
            },
            Err(error) => Err(error),
        };
        return written.map_err(Error::writing(path));
    }
}

/// Opens the file at `path` once no other process has it locked, and locks it.
pub(crate) fn lock(path: &Path, options: &OpenOptions) -> io::Result<File> {
    loop {
        let file = options.open(path)?;
        file.lock()?;
        // The process before this one has replaced the file that this one waited for.
        if file.metadata()?.ino() == fs::metadata(path)?.ino() {
            return Ok(file);
        }
    }
}

/// Fails now, before long work, if `path` could not be written.
pub(crate) fn check_writable(path: &Path) -> Result<(), Error> {
    let make_file_in = |folder: &Path| fs::metadata(folder).and_then(|_| tempfile::tempfile_in(folder)).map(drop);
    let checked = match fs::metadata(path) {
        Ok(old) if old.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() || standard_stream(path).is_some() => Ok(()),
        // Renaming would replace it all the same.
        Ok(old) if old.permissions().readonly() => Err(io::Error::other("it is read-only")),
        _ => make_file_in(folder_of(&behind_links(path))),
    };
    checked.map_err(Error::writing(path))
}
