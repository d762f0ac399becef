//! What a worker is asked and what it answers. Each message is its length and then postcard's encoding of it.

use super::method::Method;
use einsmith_runtime::manifest::Variant;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};

/// One for each method of [`Worker`](super::Worker), which says what it does and gives.
///
/// A `job` is what [`Job::encode`](crate::api::job::Job::encode) gives.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) enum Request<M: Method> {
    OpenDevice,
    Compile { job: Vec<u8>, schedule: String },
    Preload(Variant),
    Anticipate { job: Vec<u8>, method: M },
    Begin { job: Vec<u8>, method: M },
    Measure { variant: Variant, options: M::Options },
    Compare(Vec<Finalist>),
}

/// A kernel whose result was right, and that is to be timed with care.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Finalist {
    pub(crate) variant: Variant,
    /// The time of a single launch.
    pub(crate) rough: f64,
}

/// Why a request has no answer.
#[derive(Serialize, Deserialize)]
pub(super) struct Refusal {
    pub(super) reason: String,
    /// Whether the process is of no more use. After a fault on a GPU, only a new one gets a working context.
    pub(super) is_fatal: bool,
}

pub(super) fn send(pipe: &mut impl Write, message: &[u8]) -> io::Result<()> {
    pipe.write_all(&[&(message.len() as u64).to_le_bytes(), message].concat())?;
    pipe.flush()
}

pub(super) fn receive(pipe: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut length, mut message) = ([0; 8], vec![]);
    pipe.read_exact(&mut length)?;
    pipe.take(u64::from_le_bytes(length)).read_to_end(&mut message)?;
    Ok(message)
}
