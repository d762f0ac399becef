//! Chooses the schedule of a GPU kernel: `space` lists those worth trying, and `cost` estimates their times.

pub mod cost;
mod space;

pub(crate) use space::{Outcome, Search};
