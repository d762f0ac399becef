//! The unit that is planned and lowered, and how a program is divided into such units.
//!
//! A [`Contraction`] is a small tree of loops, which runs once for each value of its parallel indices:
//!
//! ```text
//! for d {
//!     scale_sum = sum(X[t, d] ^ 2)
//!     Y_sum = sum(X[t, d] * W[n, d])
//! }
//! let scale = 1 / sqrt(scale_sum / len(d))
//! Y[t, n] = scale * Y_sum
//! ```
//!
//! [`split`] gives each reduction of a program a contraction of its own, and [`fusion`] then joins some of those.
//! Between them, [`repeat`] may give a large temporary a copy for each kernel that could keep it on the chip.

pub mod fusion;
mod print;
mod repeat;
mod split;
mod tree;

use crate::expression::Tensor;
pub use repeat::{Repeated, repeat};
pub use split::{LinearRun, LinearRuns, split, split_within};
use std::sync::Arc;
pub use tree::{Contraction, Item, Reduction, Store};

/// The contractions that compute a program, and the memory between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// In the order in which they run.
    pub contractions: Vec<Contraction>,
    /// The dense tensor in each entry of the workspace, from entry 0.
    pub temporaries: Vec<Arc<Tensor>>,
}
