//! The library file: compiled contractions that run without the compiler.
//!
//! | bytes | content |
//! |---|---|
//! | 8 | `EINSMITH` |
//! | 4 | the format's version, little-endian |
//! | 32 | the BLAKE3 hash of the rest |
//! | the rest | a [`Body`], in postcard's encoding, compressed with Deflate |

mod earlier;

use crate::executable::wrong_target;
use crate::manifest::{Launch, Manifest};
use crate::{CallError, Device, Executable};
use miette::Diagnostic;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::{collections::HashMap, fs::File, sync::Arc};
use thiserror::Error;

const MAGIC: &[u8; 8] = b"EINSMITH";
const VERSION: u32 = 4;
/// The most bytes that a library may have, on disk or unpacked.
const LARGEST: usize = 1 << 30;

/// Contractions compiled for any number of targets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Library {
    manifests: Vec<Manifest>,
}

/// A library in which identical code is stored once.
#[derive(Serialize, Deserialize)]
struct Body<M = Manifest> {
    codes: Vec<Vec<u8>>,
    /// For each launch of the manifests, in order, its entry of `codes`.
    uses: Vec<usize>,
    /// The manifests, with every launch's code left empty.
    manifests: Vec<M>,
}

/// A library that cannot be read or written.
#[derive(Debug, Error, Diagnostic)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LibraryError {
    /// The bytes do not start as a library does.
    #[error("it is not an einsmith library")]
    #[diagnostic(code(library::foreign), help("`einsmith compile --emit library` makes one"))]
    Foreign,

    /// A later release wrote it.
    #[error("it has format version {0}, and this release reads versions 1 to {VERSION}")]
    #[diagnostic(code(library::version), help("upgrade einsmith, or compile the library again with this release"))]
    Version(u32),

    /// It is truncated or corrupt.
    #[error("it is damaged: {0}")]
    #[diagnostic(code(library::damaged), help("copy or compile the library again"))]
    Damaged(String),

    /// It is past the limit on its size.
    #[error("it is past the limit of {LARGEST} bytes")]
    #[diagnostic(code(library::too_large), help("split the contractions among several libraries"))]
    TooLarge,

    /// The system refused.
    #[error(transparent)]
    #[diagnostic(code(library::io))]
    Io(#[from] io::Error),

    /// One of the others, in a file.
    #[error("cannot {action} the library {}", path.display())]
    #[diagnostic(forward(source))]
    File { action: &'static str, path: PathBuf, source: Box<LibraryError> },
}

impl Library {
    /// A library of `manifests`, each one contraction for one target.
    #[doc(hidden)]
    pub fn new(manifests: Vec<Manifest>) -> Library {
        Library { manifests }
    }

    /// The contents.
    #[doc(hidden)]
    pub fn manifests(&self) -> &[Manifest] {
        &self.manifests
    }

    /// The names of the contractions, each once, in order.
    pub fn names(&self) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        self.manifests.iter().map(|manifest| &*manifest.signature.name).filter(|name| seen.insert(*name)).collect()
    }

    /// The contraction `name`, for the best target that `device` runs.
    ///
    /// # Safety
    /// The library came from the compiler. Its checksum finds damage, but not malice: trust it as a shared library.
    pub unsafe fn load(&self, device: &Arc<dyn Device>, name: &str) -> Result<Executable, CallError> {
        let named: Vec<_> = self.manifests.iter().filter(|manifest| manifest.signature.name == name).collect();
        if named.is_empty() {
            return Err(CallError::UnknownContraction { name: name.to_owned(), known: self.names().join(", ") });
        }
        let is_too_new = |manifest: &Manifest| {
            let mut launches = manifest.variants.iter().flat_map(|variant| &variant.launches);
            launches.any(|launch| !device.info().compiles(&launch.code))
        };
        let runnable = device.info().targets.iter().flat_map(|target| named.iter().find(|it| it.target == *target));
        let best = runnable.min_by_key(|manifest| is_too_new(manifest));
        let compiled: Vec<_> = named.iter().map(|manifest| &*manifest.target).collect();
        let manifest = best.ok_or_else(|| wrong_target(name, &compiled, &**device))?;
        // SAFETY: the caller vouches for the library.
        unsafe { Executable::new(device, Manifest::clone(manifest)) }
    }

    /// Reads a library file.
    pub fn read(path: impl AsRef<Path>) -> Result<Library, LibraryError> {
        let read = || {
            let mut bytes = vec![];
            let mut file = File::open(&path)?;
            (&mut file).take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes == MAGIC {
                if file.metadata()?.len() > LARGEST as u64 {
                    return Err(LibraryError::TooLarge);
                }
                file.take(LARGEST as u64).read_to_end(&mut bytes)?;
            }
            Library::from_bytes(&bytes)
        };
        read().map_err(|error| error.in_file("read", path.as_ref()))
    }

    /// Writes a library file. Any earlier file stays whole until this one is.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), LibraryError> {
        let path = path.as_ref();
        crate::replace_file(path, |file| file.write_all(&self.to_bytes()))
            .map_err(|error| LibraryError::Io(error).in_file("write", path))
    }

    /// Decodes the contents of a library file, such as `include_bytes!` gives.
    pub fn from_bytes(bytes: &[u8]) -> Result<Library, LibraryError> {
        let cut_short = || damaged("it ends inside its header");
        let rest = bytes.strip_prefix(MAGIC).ok_or(LibraryError::Foreign)?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let decode = match u32::from_le_bytes(*version) {
            1 => Body::decode::<earlier::Version1>,
            2 => Body::decode::<earlier::Version2>,
            3 => Body::decode::<earlier::Version3>,
            VERSION => Body::decode::<Manifest>,
            other => return Err(LibraryError::Version(other)),
        };
        let (hash, packed) = rest.split_first_chunk::<32>().ok_or_else(cut_short)?;
        if blake3::hash(packed) != *hash {
            return Err(damaged("its checksum does not match, so it was cut short or changed"));
        }
        let body = miniz_oxide::inflate::decompress_to_vec_with_limit(packed, LARGEST).map_err(|error| {
            if error.status == miniz_oxide::inflate::TINFLStatus::HasMoreOutput {
                LibraryError::TooLarge
            } else {
                damaged(error)
            }
        })?;
        decode(&body)?.into_library()
    }

    /// The contents of the library's file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = postcard::to_stdvec(&Body::of(self)).expect("postcard encodes any manifest");
        let packed = miniz_oxide::deflate::compress_to_vec(&body, 6);
        [MAGIC.as_slice(), &VERSION.to_le_bytes(), blake3::hash(&packed).as_bytes(), &packed].concat()
    }
}

impl Body {
    fn of(library: &Library) -> Body {
        let (mut manifests, mut codes, mut positions) = (library.manifests.clone(), vec![], HashMap::new());
        let intern = |launch: &mut Launch| {
            let code = std::mem::take(&mut launch.code);
            *positions.entry(blake3::hash(&code)).or_insert_with(|| {
                codes.push(code);
                codes.len() - 1
            })
        };
        let uses = launches(&mut manifests).map(intern).collect();
        Body { codes, uses, manifests }
    }

    /// Reads a body whose manifests are stored as `M`.
    fn decode<M: DeserializeOwned + Into<Manifest>>(bytes: &[u8]) -> Result<Body, LibraryError> {
        let Body::<M> { codes, uses, manifests } = postcard::from_bytes(bytes).map_err(damaged)?;
        Ok(Body { codes, uses, manifests: manifests.into_iter().map(Into::into).collect() })
    }

    fn into_library(mut self) -> Result<Library, LibraryError> {
        let (mut uses, mut total) = (self.uses.iter(), 0);
        for launch in launches(&mut self.manifests) {
            let code = uses.next().and_then(|&code| self.codes.get(code));
            let code = code.ok_or_else(|| damaged("a launch has no code"))?;
            total += code.len();
            if total > LARGEST {
                return Err(LibraryError::TooLarge);
            }
            launch.code.clone_from(code);
        }
        self.manifests.iter().try_for_each(Manifest::check).map_err(damaged)?;
        Ok(Library { manifests: self.manifests })
    }
}

fn launches(manifests: &mut [Manifest]) -> impl Iterator<Item = &mut Launch> {
    manifests.iter_mut().flat_map(|manifest| &mut manifest.variants).flat_map(|variant| &mut variant.launches)
}

fn damaged(reason: impl ToString) -> LibraryError {
    LibraryError::Damaged(reason.to_string())
}

impl LibraryError {
    fn in_file(self, action: &'static str, path: &Path) -> LibraryError {
        LibraryError::File { action, path: path.to_owned(), source: Box::new(self) }
    }
}
