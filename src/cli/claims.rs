//! The files that a command reads and writes, so that it writes over none that it needs or has just written.

use crate::api::files;
use einsmith_runtime::{behind_links, standard_stream};
use miette::Diagnostic;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The files that a command has said that it uses. Inputs come first.
#[derive(Default)]
pub(super) struct Claims(Vec<Claim>);

struct Claim {
    /// What it is to the command, such as "the program".
    role: String,
    path: PathBuf,
    identity: Identity,
}

/// What all names of one file have in common, whatever links lie between.
#[derive(PartialEq)]
enum Identity {
    Inode(u64, u64),
    /// The one path without links of a file that is yet to be made.
    Planned(PathBuf),
}

#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("{writer} would overwrite {}, which is {role}{}", path.display(), alias.as_deref().unwrap_or_default())]
#[diagnostic(code(options::overwrite), help("write to another file"))]
pub(super) struct Overwrite {
    writer: String,
    path: PathBuf,
    role: String,
    /// The file's other name, in brackets.
    alias: Option<String>,
}

impl Claims {
    pub(super) fn read(&mut self, role: &str, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        let claim = |path: &Path| Some(Claim { role: role.into(), path: path.into(), identity: Identity::of(path)? });
        self.0.extend(paths.into_iter().filter_map(|path| claim(path.as_ref())));
    }

    /// Refuses a path that leads to a file that is claimed. `writer` is what would write it, such as an option.
    pub(super) fn check(
        &self,
        writer: &str,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<(), Overwrite> {
        for path in paths {
            let (path, identity) = (path.as_ref(), Identity::of(path.as_ref()));
            if let Some(other) = self.0.iter().find(|other| Some(&other.identity) == identity.as_ref()) {
                let alias = (other.path != path).then(|| format!(" ({})", other.path.display()));
                return Err(Overwrite { writer: writer.into(), path: path.into(), role: other.role.clone(), alias });
            }
        }
        Ok(())
    }

    /// Checks and claims outputs. It also fails now, before long work, if a file could not be written.
    pub(super) fn replace(
        &mut self,
        writer: &str,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> miette::Result<()> {
        for path in paths {
            self.check(writer, [&path])?;
            files::check_writable(path.as_ref())?;
            // Any number of outputs can follow each other on one stream.
            self.read(&format!("the output of {writer}"), standard_stream(path.as_ref()).is_none().then_some(&path));
        }
        Ok(())
    }
}

impl Identity {
    /// None for a pipe or a device, which writing does not replace.
    fn of(path: &Path) -> Option<Identity> {
        if let Ok(file) = fs::metadata(path) {
            return file.is_file().then(|| Identity::Inode(file.dev(), file.ino()));
        }
        let path = std::path::absolute(behind_links(path)).ok()?;
        let resolve = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
        path.ancestors().find_map(resolve).map(Identity::Planned)
    }
}
