//! Why a call is refused.

use crate::{DeviceError, Element, Number};
use miette::Diagnostic;
use thiserror::Error;

/// A call that does not fit its contraction, or that failed on the device.
///
/// Nothing has been written unless the error is [`CallError::Failed`].
#[derive(Debug, Error, Diagnostic)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum CallError {
    /// A size, scalar or tensor was given under a name that the signature lacks.
    #[error("`{contraction}` has no {kind} called `{name}`")]
    #[diagnostic(code(call::unknown_name), help("it has: {known}"))]
    UnknownName { contraction: String, kind: &'static str, name: String, known: String },

    /// A library has no contraction of this name.
    #[error("the library has no contraction called `{name}`")]
    #[diagnostic(code(call::unknown_contraction), help("it has: {known}"))]
    UnknownContraction { name: String, known: String },

    /// There are too many arguments, or too few.
    #[error("{given} arguments were given, but {expected} are needed")]
    #[diagnostic(code(call::count), help("the contraction is `{signature}`"))]
    Count { expected: usize, given: usize, signature: String },

    /// An argument has the wrong type or rank, or is a scalar in place of a tensor or the reverse.
    #[error("`{declaration}` was given {given}")]
    #[diagnostic(code(call::argument))]
    Argument { declaration: String, given: String },

    /// An array of integers wider than a byte has gaps along the axis that is packed.
    #[error("`{declaration}` was given an array of {element} whose last axis has the stride {stride}")]
    #[diagnostic(
        code(call::packed_stride),
        help("4-bit elements are packed along the last axis, so make that contiguous")
    )]
    PackedStride { declaration: String, element: Element, stride: i64 },

    /// The last axis of a packed tensor ends inside a byte.
    #[error("{extent}, but the last axis of `{declaration}` needs an even extent")]
    #[diagnostic(code(call::packed_extent), help("each byte holds two elements of that axis"))]
    PackedExtent { extent: String, declaration: String },

    /// A scalar's type cannot hold its value.
    #[error("the scalar `{name}` has type {element}, which cannot hold {value}")]
    #[diagnostic(code(call::scalar))]
    Scalar { name: String, element: Element, value: Number },

    /// Nothing gives these extents.
    #[error("no size is given for {names}")]
    #[diagnostic(code(call::missing_size), help("give each a value, as in `--size {example}`"))]
    MissingSize { names: String, example: String },

    /// Two extents that must be equal differ.
    #[error("{first}, but {second}")]
    #[diagnostic(code(call::extent_mismatch), help("{reason}"))]
    ExtentMismatch { first: String, second: String, reason: String },

    /// An extent is negative or past the limit.
    #[error("{0}, but an extent must be from 0 to 2^48")]
    #[diagnostic(code(call::extent_range))]
    ExtentRange(String),

    /// The integer arithmetic on indices is past its limit.
    #[error(
        "with these sizes and scalars, a subscript of `{0}` or a part of one is past the limit of 2^60, or divides by a number that is not positive"
    )]
    #[diagnostic(code(call::subscript_range))]
    SubscriptRange(String),

    /// A read under `max`, `min` or `all` leaves its tensor, and has no `else`.
    #[error("{cause}, and it has no `else`")]
    #[diagnostic(code(call::outside), help("{help}"))]
    Outside { cause: String, help: String },

    /// The bounds of a slice leave their axis, or are out of order.
    #[error("the slice `{place}` takes {taken} of axis {axis}, whose extent is {extent}")]
    #[diagnostic(code(call::slice), help("a slice lies inside its tensor, and does not end before it starts"))]
    Slice { place: String, taken: String, axis: usize, extent: i64 },

    /// A tensor is past the limit on its size.
    #[error("`{name}`, with shape {shape:?} and strides {strides:?}, is past the limit of 2^48 elements")]
    #[diagnostic(code(call::too_large))]
    TooLarge { name: String, shape: Vec<i64>, strides: Vec<i64> },

    /// A view reaches outside its memory.
    #[error("shape {shape:?} with strides {strides:?} from element {offset} does not fit in {available} elements")]
    #[diagnostic(code(call::out_of_bounds))]
    OutOfBounds { offset: i64, shape: Vec<i64>, strides: Vec<i64>, available: u64 },

    /// An address is null, or less aligned than its elements or than the problem that was bound.
    #[error("{name} is at address {address:#x}, but must be at a multiple of {needed} other than 0")]
    #[diagnostic(code(call::address))]
    Address { name: String, address: u64, needed: u32 },

    /// A tensor is in another device's memory.
    #[error("`{name}` is in {memory} memory, but the kernel runs on {device}")]
    #[diagnostic(code(call::memory), help("copy it into a `Buffer` of that device"))]
    WrongMemory { name: String, memory: String, device: String },

    /// The result was borrowed for reading.
    #[error("the result `{0}` is a read-only view")]
    #[diagnostic(code(call::read_only), help("make it with `view_mut` or `of_slice_mut`"))]
    ReadOnly(String),

    /// Two of a result's elements share an address.
    #[error("the result `{name}`, with shape {shape:?} and strides {strides:?}, overlaps itself")]
    #[diagnostic(code(call::self_overlap), help("give each of its elements an address of its own"))]
    SelfOverlap { name: String, shape: Vec<i64>, strides: Vec<i64> },

    /// A result or the workspace shares memory with another argument.
    #[error("{written} overlaps `{other}`")]
    #[diagnostic(
        code(call::overlap),
        help(
            "a contraction's only result may be the very same view as an input that is read only at the result's own indices; nothing else that is written may share memory"
        )
    )]
    Overlap { written: String, other: String },

    /// The caller's workspace is too small.
    #[error("the call needs a workspace of {needed} bytes, but was given {given}")]
    #[diagnostic(code(call::workspace))]
    Workspace { needed: usize, given: usize },

    /// The compiled code needs more workspace than its cap allows.
    #[error("`{contraction}` needs a workspace of {needed} bytes at {sizes}, and its cap is {cap}")]
    #[diagnostic(code(call::max_workspace), help("compile it again with these sizes and that `--max-workspace`"))]
    MaxWorkspace { contraction: String, sizes: String, needed: u64, cap: u64 },

    /// The code is for another kind of device.
    #[error("`{contraction}` was compiled for {compiled}, but {device} runs {runs}")]
    #[diagnostic(code(call::target), help("compile it again with one of those as a `--target`"))]
    Target { contraction: String, compiled: String, device: String, runs: String },

    /// No guard admits the call.
    #[error("none of the {variants} variants of `{contraction}` accepts these strides and addresses at {sizes}")]
    #[diagnostic(code(call::no_variant), help("`einsmith compile --emit library` adds a variant for every call"))]
    NoVariant { contraction: String, variants: usize, sizes: String },

    /// The arithmetic of a formula or of a launch overflows.
    #[error("{0} cannot be computed: these sizes and scalars are too large, or make a divisor less than 1")]
    #[diagnostic(code(call::overflow))]
    Overflow(String),

    /// A manifest refers to something that it does not have.
    #[error("the manifest of `{contraction}` is not valid: {reason}")]
    #[diagnostic(code(call::manifest))]
    Manifest { contraction: String, reason: &'static str },

    /// The device could not load or run the chosen variant.
    #[error("`{contraction}` failed on {device} with the schedule `{schedule}`")]
    #[diagnostic(code(call::failed))]
    Failed {
        contraction: String,
        device: String,
        schedule: String,
        #[source]
        source: Box<DeviceError>,
    },

    /// The device failed outside any variant.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Device(#[from] DeviceError),
}

impl CallError {
    /// The device's error, if the fault was not in the arguments.
    pub fn device_error(&self) -> Option<&DeviceError> {
        match self {
            CallError::Failed { source, .. } => Some(source),
            CallError::Device(error) => Some(error),
            _ => None,
        }
    }
}
