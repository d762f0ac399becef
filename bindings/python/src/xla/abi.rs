//! What einsmith uses of XLA's foreign function interface, `xla/ffi/api/c_api.h`, with safe ways to read it.
//!
//! Within a major version XLA only appends fields, so each structure here ends with the last one that is needed.

use einsmith_runtime::Element;
use std::ffi::{CString, c_char, c_int, c_void};
use std::{ptr, slice};

/// The newest minor version that these declarations were compared with.
const MINOR_VERSION: c_int = 4;
const METADATA_EXTENSION: c_int = 1;
const EXECUTE_STAGE: c_int = 3;
const STRING_ATTRIBUTE: c_int = 4;
/// Lets XLA put the call's launches into a CUDA graph.
const COMMAND_BUFFER_COMPATIBLE: u32 = 1;

/// An error that XLA has made, and frees when a handler returns it. Null means success.
pub type Status = *mut c_void;

#[repr(i32)]
#[derive(Clone, Copy)]
pub enum Code {
    InvalidArgument = 3,
    Internal = 13,
}

/// How nearly every structure starts.
#[repr(C)]
struct Header {
    size: usize,
    extension: *const Extension,
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *const Extension,
}

#[repr(C)]
struct MetadataExtension {
    base: Extension,
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Version,
    traits: u32,
}

#[repr(C)]
struct Version {
    header: Header,
    major: c_int,
    minor: c_int,
}

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    create_error: unsafe extern "C" fn(*mut NewError) -> Status,
    _errors_and_handlers: [*const c_void; 3],
    stream: Ask<usize>,
    _states_memory_threads_and_futures: [*const c_void; 12],
    device_ordinal: Ask<i32>,
}

#[repr(C)]
struct NewError {
    header: Header,
    message: *const c_char,
    code: Code,
}

type Ask<T> = unsafe extern "C" fn(*mut Question<T>) -> Status;

#[repr(C)]
struct Question<T> {
    header: Header,
    context: *mut c_void,
    answer: T,
}

/// One operand or result. It is dense and row-major, since the lowering asks for that.
#[repr(C)]
pub struct Buffer {
    header: Header,
    element: c_int,
    data: *mut c_void,
    rank: i64,
    shape: *const i64,
}

#[repr(C)]
struct Buffers {
    header: Header,
    count: i64,
    kinds: *const c_int,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Bytes {
    start: *const u8,
    len: usize,
}

#[repr(C)]
struct Attributes {
    header: Header,
    count: i64,
    kinds: *const c_int,
    names: *const *const Bytes,
    values: *const *const c_void,
}

/// One call of a handler. Only XLA makes one, and all that it points to lasts until the handler returns.
#[repr(C)]
pub struct Frame {
    header: Header,
    api: *const Api,
    context: *mut c_void,
    stage: c_int,
    operands: Buffers,
    results: Buffers,
    attributes: Attributes,
}

impl Header {
    fn of<T>() -> Header {
        Header { size: size_of::<T>(), extension: ptr::null() }
    }
}

/// # Safety
/// `start` points to `count` values that outlive the slice. With none, it may be null.
unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

impl Frame {
    /// Describes the handler if that is all that XLA asks, as it does on registering one, and says whether it was.
    pub fn answer_metadata(&self) -> bool {
        let extension = self.header.extension;
        // SAFETY: an extension's kind says which structure it starts, and the metadata is there to be written.
        unsafe {
            if extension.as_ref().is_none_or(|extension| extension.kind != METADATA_EXTENSION) {
                return false;
            }
            let metadata = (*extension.cast::<MetadataExtension>()).metadata;
            // XLA refuses a version that is newer than its own.
            let minor = self.api().version.minor.min(MINOR_VERSION);
            (*metadata).version = Version { header: Header::of::<Version>(), major: 0, minor };
            (*metadata).traits = COMMAND_BUFFER_COMPATIBLE;
        }
        true
    }

    /// Whether the work is due. In an earlier stage the buffers have their addresses, but not their contents.
    pub fn is_executing(&self) -> bool {
        self.stage == EXECUTE_STAGE
    }

    /// The operands, and then the results.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        // SAFETY: XLA has no other kind of operand or result.
        let each = |all: &Buffers| unsafe { list(all.buffers, all.count as usize).iter().map(|&buffer| &*buffer) };
        each(&self.operands).chain(each(&self.results))
    }

    /// The name and the value of each attribute that is a string.
    pub fn strings(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let Attributes { count, kinds, names, values, .. } = self.attributes;
        // SAFETY: each list has `count` entries, and the kind says what a value points to.
        (0..count as usize).filter_map(move |at| unsafe {
            let bytes = |bytes: *const Bytes| list((*bytes).start, (*bytes).len);
            (*kinds.add(at) == STRING_ATTRIBUTE).then(|| (bytes(*names.add(at)), bytes((*values.add(at)).cast())))
        })
    }

    /// The driver's handle of the stream on which a GPU's work must be queued.
    pub fn stream(&self) -> Result<usize, Status> {
        self.ask(self.api().stream)
    }

    /// The number of the GPU.
    pub fn device_ordinal(&self) -> Result<i32, Status> {
        self.ask(self.api().device_ordinal)
    }

    pub fn error(&self, code: Code, message: &str) -> Status {
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let mut new = NewError { header: Header::of::<NewError>(), message: message.as_ptr(), code };
        // SAFETY: XLA copies the message.
        unsafe { (self.api().create_error)(&mut new) }
    }

    fn api(&self) -> &Api {
        // SAFETY: every frame has one.
        unsafe { &*self.api }
    }

    fn ask<T: Default>(&self, ask: Ask<T>) -> Result<T, Status> {
        let mut question =
            Question { header: Header::of::<Question<T>>(), context: self.context, answer: T::default() };
        // SAFETY: XLA only writes the answer.
        let status = unsafe { ask(&mut question) };
        if status.is_null() { Ok(question.answer) } else { Err(status) }
    }
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.data as u64
    }

    pub fn shape(&self) -> &[i64] {
        // SAFETY: XLA gives `rank` extents.
        unsafe { list(self.shape, self.rank as usize) }
    }

    pub fn element(&self) -> Option<Element> {
        use Element::*;
        Some(match self.element {
            1 => Bool,
            2 => I8,
            3 => I16,
            4 => I32,
            5 => I64,
            6 => U8,
            7 => U16,
            8 => U32,
            9 => U64,
            10 => F16,
            11 => F32,
            12 => F64,
            15 => C64,
            16 => BF16,
            18 => C128,
            19 => F8E5M2,
            20 => F8E4M3,
            24 => F8E5M2Fnuz,
            25 => F8E4M3Fnuz,
            33 => F8E8M0,
            _ => return None,
        })
    }
}
