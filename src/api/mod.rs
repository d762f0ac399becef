//! The Rust API, and what stands behind it: sources, the kernel cache, tuning files and kernel libraries.

pub(crate) mod cache;
mod compiler;
pub(crate) mod device;
pub(crate) mod error;
pub(crate) mod files;
pub(crate) mod generic;
pub(crate) mod job;
mod kernel;
pub(crate) mod library;
pub(crate) mod source;
mod stages;
mod statistics;
pub(crate) mod tunings;
pub(crate) mod warning;

pub use compiler::Compiler;
pub use device::{open_device, open_with_threads};
pub use error::{Error, ScheduleError};
pub use kernel::{Choice, Kernel, Occasion, ProductOrder, Recent, Specialize, Tasks, Worker};
pub use library::LibraryBuilder;
pub use stages::Stages;
pub use statistics::{Statistics, statistics};
