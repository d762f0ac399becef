//! What a worker is asked and what it answers. Each message is its length and then postcard's encoding of it.

use crate::api::job::Job;
use einsmith_runtime::Problem;
use einsmith_runtime::manifest::Variant;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};

/// A problem, as another process needs it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subject {
    /// The source of its contraction alone.
    pub(super) text: String,
    pub(super) target: String,
    pub(super) problem: Problem,
}

impl From<&Job> for Subject {
    fn from(job: &Job) -> Subject {
        let (text, target) = (job.program.text().to_owned(), job.destination.target.name.to_owned());
        Subject { text, target, problem: job.problem.clone() }
    }
}

/// One for each method of [`Worker`](super::Worker), which says what it does and gives.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    OpenDevice,
    Compile(Subject, String),
    Preload(Variant),
    Anticipate(Subject),
    Begin(Subject),
    Measure(Variant, f64),
    Compare(Vec<(Variant, f64)>),
}

/// Why a request has no answer.
#[derive(Serialize, Deserialize)]
pub(super) struct Refusal {
    pub(super) reason: String,
    /// Whether the process is of no more use. After a fault on a GPU, only a new one gets a working context.
    pub(super) is_fatal: bool,
}

/// The time of a kernel whose result was right.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Measured {
    /// One launch, on warm caches.
    pub(crate) rough: f64,
    /// The median of several on rotated inputs, unless the kernel was too slow to be worth that.
    pub(crate) seconds: Option<f64>,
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
