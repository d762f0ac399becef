//! Bounds the memory between kernels: a run of them repeats over slices of indices that their temporaries share.
//!
//! ```text
//! S[i, j] = sum[d](Q[i, d] * K[j, d])            for each 128 of i:
//! top[i] = max[j](S[i, j])               ->          the same three kernels, on 128 rows of S
//! Z[i] = sum[j](exp(S[i, j] - top[i]))
//! ```
//!
//! A kernel of a run is an ordinary [`Contraction`]. A slice's start and size are further extents of its [`Setting`], and
//! its part of a tensor is a [`Window`], so nothing that plans or lowers it knows of slices.
//!
//! | Module | Says |
//! |---|---|
//! | `group` | along which indices some kernels can be cut together |
//! | `trim` | which part of another index a mask leaves to each slice |
//! | `cost` | which steps along those cuts are worth their time |
//! | `choose` | which kernels form runs, under a cap or for a CPU's caches |
//! | `given` | which kernels form the runs that came with the order of a product |
//! | `rewrite` | what the kernels then are |

mod choose;
mod cost;
mod given;
mod group;
mod linear;
mod rewrite;
mod trim;

use crate::contraction::Contraction;
use crate::setting::Setting;
pub use choose::Slicer;
pub use cost::total_type;
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::{Repeat, Temporary, Window};
use einsmith_runtime::workspace::Layout;
use serde::Serialize;

/// A program's kernels as they are launched. Lifetimes and repeats count those of `kernels`.
#[derive(Clone, Debug, Default)]
pub struct Sliced {
    /// In order.
    pub kernels: Vec<SlicedKernel>,
    /// The tensors between them, from entry 0 of the workspace.
    pub temporaries: Vec<Temporary>,
    /// The parts of tensors that slices take.
    pub windows: Vec<Window>,
    /// The runs.
    pub repeats: Vec<Repeat>,
    /// What `explain` says of each run.
    pub runs: Vec<RunExplanation>,
}

/// One kernel, whole or for one slice.
#[derive(Clone, Debug)]
pub struct SlicedKernel {
    /// What it computes.
    pub contraction: Contraction,
    /// What it is scheduled for.
    pub setting: Setting,
    /// Each size of a slice, with the most that it can be in a call.
    pub rooms: Vec<(HostExpr, HostExpr)>,
    /// The position of the unsliced kernel that it comes from.
    pub origin: usize,
    /// What it does for that one.
    pub role: Role,
    /// How often each of its terms is computed in the typical call, since it lacks some of the indices that are cut.
    pub times: f64,
}

/// The part that a kernel plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is not sliced.
    Whole,
    /// It runs for each slice of the run with this number.
    Slice(usize),
    /// It clears the totals of a reduction that is cut, before the run.
    Start,
    /// It computes the results from those totals, after the run.
    Finish,
}

/// A run of kernels that repeats for each slice, in the typical call.
#[derive(Clone, Debug, Serialize)]
pub struct RunExplanation {
    /// The kernels' names.
    pub kernels: Vec<String>,
    /// How often they run.
    pub slices: u64,
    /// How many slices run at once, each on one thread of a CPU. With 1, each launch has the whole device.
    pub workers: u32,
    /// The indices that are cut.
    pub cuts: Vec<CutExplanation>,
    /// An index of which each slice takes only the part that a mask leaves.
    pub trimmed: Option<String>,
}

/// An index that a run is cut along.
#[derive(Clone, Debug, Serialize)]
pub struct CutExplanation {
    /// Its name in the first kernel that has it.
    pub index: String,
    /// All of its values.
    pub extent: i64,
    /// Those of one slice.
    pub step: i64,
    /// Whether some kernel reduces it, and so adds up the slices' parts.
    pub is_reduced: bool,
}

/// The bytes of `temporaries` together in the typical call, or `u64::MAX`.
pub fn workspace_bytes(setting: &Setting, temporaries: &[Temporary], repeats: &[Repeat]) -> u64 {
    let layout = Layout::of(temporaries, repeats, |value| value.evaluate(&setting.problem, setting.units));
    layout.map_or(u64::MAX, |layout| layout.bytes)
}
