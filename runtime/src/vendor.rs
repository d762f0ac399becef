//! Finding a GPU vendor's library, and telling a machine with no GPU from one whose GPU does not start.

use crate::DeviceError;
use libloading::os::unix::{Library, RTLD_LAZY};
use std::error::Error;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Why a vendor's library offers no GPU.
pub enum NoGpu {
    /// There is no driver, or it has no device.
    Absent(String),
    /// What is installed cannot run einsmith's kernels.
    Unsuitable(String),
    /// The driver is there, and fails.
    Broken(String),
}

impl NoGpu {
    /// How many devices to list. A driver that offers none for a reason gets one, whose opening gives that reason.
    pub fn listed(&self) -> u32 {
        u32::from(!matches!(self, NoGpu::Absent(_)))
    }

    pub fn opening(self, device: &str) -> DeviceError {
        let device = device.to_owned();
        match self {
            NoGpu::Absent(reason) | NoGpu::Unsuitable(reason) => DeviceError::Unavailable { device, reason },
            NoGpu::Broken(reason) => DeviceError::Broken { device, reason },
        }
    }
}

/// Loads the library called `name`, if there is one.
///
/// # Safety
/// Its initialisers run.
pub unsafe fn load(name: &str) -> Result<Option<Library>, NoGpu> {
    // SAFETY: the caller vouches for it.
    let reason = match unsafe { Library::new(name) } {
        Ok(library) => return Ok(Some(library)),
        Err(error) => error.source().unwrap_or(&error).to_string(),
    };
    // The loader repeats a name that it did not find. Otherwise it gives the file's path, or the name of what that needs.
    let was_found = match name.starts_with('/') {
        true => Path::new(name).exists(),
        false => !reason.contains(name) || reason.contains(&format!("/{name}")),
    };
    if was_found { Err(NoGpu::Broken(format!("{name} cannot be loaded: {reason}"))) } else { Ok(None) }
}

/// The library of this process whose file's name starts with `stem`. A wheel may have put any version or hash after that.
pub fn already_loaded(stem: &str) -> Option<Library> {
    unsafe extern "C" fn list(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description whose name ends in NUL, and the vector that it was given.
        unsafe {
            let path = OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes());
            (*paths.cast::<Vec<PathBuf>>()).push(path.into());
        }
        0
    }
    let mut paths: Vec<PathBuf> = vec![];
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(list), (&raw mut paths).cast()) };
    let is_named = |path: &&PathBuf| path.file_name().is_some_and(|name| name.as_bytes().starts_with(stem.as_bytes()));
    // SAFETY: nothing is loaded, so no initialiser runs.
    unsafe { Library::open(Some(paths.iter().find(is_named)?), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}
