//! Chooses the schedule of a GPU kernel: `space` lists those worth trying, and `cost` estimates their times.

pub mod cost;
pub(crate) mod space;
