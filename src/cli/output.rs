//! Standard output and standard error. Neither panics when its reader has gone.

use crate::api::Error;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Writes to standard output. A closed pipe is no error, so that the command still writes its files.
pub(super) fn write(bytes: &[u8]) -> Result<(), Error> {
    let mut output = io::stdout().lock();
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written.map_err(Error::writing(Path::new("standard output"))),
    }
}

/// Writes a line to standard output.
pub(super) fn say(line: impl Display) -> Result<(), Error> {
    write(format!("{line}\n").as_bytes())
}

/// Whether nothing reads standard output any more.
pub(super) fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// Writes a remark to standard error.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "note: {line}");
}

/// Writes a diagnostic to standard error.
pub(super) fn complain(report: impl Into<miette::Report>) {
    let _ = writeln!(io::stderr(), "{:?}", report.into());
}
