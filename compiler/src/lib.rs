//! Checks, schedules, lowers and simulates einsmith contractions.
//!
//! | Stage | From | To |
//! |---|---|---|
//! | [`program::check`] | source text | a typed `Program` |
//! | [`contraction`] | a program | loop trees: one for each reduction, and then as many in one as are fused |
//! | `slices` | loop trees | the same, with runs of them cut into slices where memory asks for that |
//! | `ragged` | a loop tree | the same, with conditions as ranges of indices and lookups as groups |
//! | [`search`] and `plan` | a loop tree, a target and facts | a schedule, and from that a kernel in [`tile`] form |
//! | [`lower`] | tile form | thread form: a [`kernel::Kernel`] |
//! | [`llvm::emit`] or [`sim::encode`] | thread form | code |
//!
//! [`plan()`] runs the second to the fourth, and the [`ProgramPlan`] that it gives runs the rest.

mod compile;
pub mod contraction;
pub mod expression;
pub mod facts;
pub mod general;
pub mod kernel;
pub mod layout;
pub mod llvm;
pub mod lower;
pub mod network;
pub mod order;
mod plan;
pub mod program;
mod ragged;
pub mod range;
pub mod reference;
pub mod schedule;
pub mod search;
pub mod setting;
pub mod sim;
mod slices;
pub mod target;
pub mod tile;
mod units;
mod verdict;

pub use compile::{
    Advice, Bound, Candidate, Cap, Code, CompileError, CompileRequest, Explanation, Floor, KernelExplanation,
    ProgramPlan, Stored, Work, candidates, costliest, launch, neighbours, plan,
};
pub use plan::PlanError;
pub use slices::{CutExplanation, RunExplanation};
