//! Chooses the schedule of a GPU kernel: `space` lists those worth trying, and `cost` estimates their times.
//! `chain` does both for a kernel whose reductions read each other.

mod chain;
pub mod cost;
mod space;

pub(crate) use chain::ChainSearch;
pub(crate) use space::{Outcome, Search};
