//! What the micro-kernels prefetch for the work after theirs.

use crate::expression::{Access, IndexId};

/// The streams of a plan, and when they tick.
#[derive(Clone, Debug)]
pub struct Lookahead {
    /// How many of the reduction's loops, innermost first, run whole between two ticks.
    pub depth: usize,
    /// How many iterations the next loop takes between two ticks, if there is one.
    pub iterations: u32,
    /// What is prefetched.
    pub streams: Vec<Stream>,
}

/// The memory that a stream is part of.
#[derive(Clone, Debug)]
pub enum Source {
    /// An input, or the result.
    Tensor(Access),
    /// This plane of the accumulators in scratch memory.
    Sums(usize),
}

/// A box of memory, as runs of neighbouring bytes.
#[derive(Clone, Debug)]
pub struct Stream {
    /// Its memory.
    pub source: Source,
    /// Where it starts.
    pub horizon: Horizon,
    /// The pieces along one run.
    pub segments: u32,
    /// The addresses that a piece has in each of its runs.
    pub samples: u32,
    /// The bytes from one of those to the next, at most a line.
    pub spacing: f64,
    /// The indices that lead from run to run, each with the side of a piece and the number of pieces.
    pub axes: Vec<(IndexId, u32, u32)>,
}

/// The part of a task that takes one box of a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Horizon {
    /// A strip of rows, in one block of the reduction.
    Strip,
    /// A block of the reduction.
    Block,
    /// A strip of rows, in the last block.
    LastStrip,
}

impl Stream {
    /// The ticks that it takes.
    pub fn pieces(&self) -> u32 {
        self.axes.iter().fold(self.segments, |pieces, (_, _, count)| pieces.saturating_mul(*count))
    }
}
