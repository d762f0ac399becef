//! Warnings, which reach the standard error of the command or of a program that embeds einsmith.

use std::fmt::Display;
use std::io::{self, Write};

/// Says that something is wrong, though the work goes on.
pub(crate) fn warn(line: impl Display) {
    let _stderr_has_a_lock = einsmith_runtime::fork::postpone();
    let _ = writeln!(io::stderr(), "warning: {line}");
}
