//! Checks, schedules, lowers and simulates einsmith contractions.
//!
//! | Stage | From | To |
//! |---|---|---|
//! | [`program::check`] | source text | a typed `Program` |
//! | [`plan`] | a program, a target and facts | contractions, each with every layout and choice |
//! | `tile`, `vectorize`, `pipeline`, `allocate` | a plan | a kernel in tile form |
//! | `distribute` | tile form | thread form |
//! | [`llvm::emit`] or [`sim::encode`] | thread form | code |

mod compile;
pub mod contraction;
pub mod expression;
pub mod facts;
pub mod kernel;
pub mod layout;
pub mod llvm;
pub mod lower;
mod plan;
pub mod program;
pub mod range;
pub mod reference;
pub mod schedule;
pub mod search;
pub mod setting;
pub mod sim;
pub mod target;

pub use compile::{
    Candidate, Code, CompileError, CompileRequest, Floor, ProgramPlan, candidates, costliest, neighbours, plan,
};
pub use plan::PlanError;
