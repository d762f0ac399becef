//! What can be wrong with a tensor file.

use einsmith_runtime::Element;
use miette::Diagnostic;
use std::io;

/// What is wrong with the contents of a tensor file.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub(super) enum Fault {
    #[error("it is not a whole {0} file: {1}")]
    Malformed(&'static str, String),
    #[error("it is truncated: {element} data of shape {shape:?} takes {expected} bytes, but it has {found}")]
    Truncated { element: Element, shape: Vec<i64>, expected: usize, found: usize },
    #[error("its shape {0:?} is too large for this machine's memory")]
    TooLarge(Vec<u64>),
    #[error("it holds values of type {0}, but floats, complex numbers, integers or booleans are expected")]
    Type(String),
    #[error("its 4-bit tensor of shape {0:?} has rows that end inside a byte")]
    OddRows(Vec<u64>),
    #[error("it has no tensor `{wanted}`; name one as FILE:KEY from [{present}]")]
    Key { wanted: String, present: String },
    #[error("the format has no type for {0}; write a .npy file")]
    Unwritable(Element),
    #[error("its extension should be .npy, .npz or .safetensors")]
    Extension,
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, fault)
    }
}

pub(super) fn malformed<E: ToString>(format: &'static str) -> impl Fn(E) -> Fault {
    move |cause| Fault::Malformed(format, cause.to_string())
}
