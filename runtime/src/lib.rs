//! Loads and launches einsmith kernels. This crate links no LLVM and knows nothing of tiles or indices.
//!
//! What these pages show is kept in every later release, which may add fields to structs. Hidden items serve the
//! compiler, and may change.

mod buffer;
mod c_header;
mod cpu;
mod cuda;
mod device;
mod element;
mod error;
mod executable;
#[doc(hidden)]
pub mod fork;
mod hip;
mod host_expr;
#[doc(hidden)]
pub mod interrupt;
mod library;
#[doc(hidden)]
pub mod manifest;
mod number;
mod open;
mod problem;
mod problem_builder;
#[doc(hidden)]
pub mod progress;
mod replace;
mod signature;
mod strided;
#[cfg(test)]
mod tests;
mod vendor;
mod view;
#[doc(hidden)]
pub mod workspace;

pub use buffer::Buffer;
pub use cpu::Cpu;
pub use device::{Device, DeviceError, DeviceInfo, Stream};
pub use element::{Element, Kind, Number};
pub use error::CallError;
pub use executable::{Binding, Call, Executable, Workspace};
pub use library::{Library, LibraryError};
pub use number::HostElement;
pub use open::{default_device, device_names, open_device};
pub use problem::Problem;
pub use problem_builder::ProblemBuilder;
pub use signature::{Extent, Order, Parameter, Signature};
pub use view::{Argument, View};
#[doc(hidden)]
pub use {
    c_header::c_header,
    cpu::POLL_SYMBOL,
    device::{LaunchArg, Module, Prepared, Rating, Recording, ResolvedLaunch, ResolvedTensorMap},
    executable::{Composition, Timer},
    host_expr::{HostExpr, HostOp},
    number::NarrowFloat,
    problem::ArgumentLayout,
    replace::{
        PARTIAL_PREFIX, behind_links, create_file, folder_of, remove_partial_files, replace_file, standard_stream,
        track_partial_files,
    },
    signature::{Equality, InputWindow, LARGEST_SUBSCRIPT, SliceBounds, SubscriptRange},
    strided::LARGEST as LARGEST_EXTENT,
};
