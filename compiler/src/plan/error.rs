//! Why a schedule cannot be obeyed.

use itertools::Itertools;
use miette::Diagnostic;
use thiserror::Error;

/// A schedule that does not suit a contraction, a target or what is known of the call.
#[derive(Clone, Debug, PartialEq, Eq, Error, Diagnostic)]
#[error("`{item}` cannot be obeyed: {reason}")]
#[diagnostic(code(schedule::refused))]
pub struct PlanError {
    item: &'static str,
    reason: String,
    statement: Option<String>,
    least_workspace: Option<u64>,
    #[help]
    help: Option<String>,
}

impl PlanError {
    pub(crate) fn refused(item: &'static str, reason: impl Into<String>) -> PlanError {
        PlanError { item, reason: reason.into(), statement: None, least_workspace: None, help: None }
    }

    /// The refusal of a `cap` on the workspace, where the `least` that would do is more.
    pub(crate) fn too_little_memory(cap: u64, least: u64) -> PlanError {
        let reason = format!("the cap is {cap} bytes, and the least that would do is {least} bytes");
        PlanError { least_workspace: Some(least), ..PlanError::refused("max_workspace", reason) }.help(format!(
            "raise the cap to {}; `explain` with no cap lists what is stored. A tensor that no index can cut into \
             slices stays whole, as do those of a schedule's `repack` and `split_k`",
            crate::units::bytes(least as f64 * 1.005)
        ))
    }

    /// The least cap that would do, if this refuses a smaller one.
    pub(crate) fn least_workspace(&self) -> Option<u64> {
        self.least_workspace
    }

    /// The refusal of a cap for a product of many tensors, with a larger one that has been found to do.
    pub fn too_little_for_a_network(cap: u64, enough: u64) -> PlanError {
        let reason = format!("the cap is {cap} bytes, and of those tried, the least that would do is {enough} bytes");
        PlanError::refused("max_workspace", reason)
            .help("raise the cap; each partial product takes 256 bytes at least, and slices may not repeat over 10,000 times the work")
    }

    pub(crate) fn help(self, help: impl Into<String>) -> PlanError {
        PlanError { help: Some(help.into()), ..self }
    }

    pub(crate) fn in_statement(self, name: &str) -> PlanError {
        PlanError { statement: Some(name.to_owned()), ..self }
    }

    /// Says which statement is meant, where a program has several.
    pub(crate) fn among_others(self) -> PlanError {
        let name = self.statement().unwrap_or_default();
        let reason = format!("{}, in the statement for `{name}` (`for NAME {{ … }}` addresses another)", self.reason);
        PlanError { reason, ..self }
    }

    /// The name of the schedule item at fault, such as `tile`.
    pub fn item(&self) -> &'static str {
        self.item
    }

    /// The cause, with its numbers.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The result of the statement whose schedule it is.
    pub fn statement(&self) -> Option<&str> {
        self.statement.as_deref()
    }
}

/// The position of `name` among the `known` names of its `kind`.
pub(crate) fn find<'a>(
    item: &'static str,
    kind: &str,
    name: &str,
    mut known: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize, PlanError> {
    known.clone().position(|known| known == name).ok_or_else(|| {
        PlanError::refused(item, format!("there is no {kind} called `{name}`"))
            .help(format!("the choices are: {}", known.join(", ")))
    })
}

/// Returns a [`PlanError`] for `item`, with a formatted reason, unless `condition` holds.
macro_rules! require {
    ($condition:expr, $item:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::plan::PlanError::refused($item, format!($($reason)+)));
        }
    };
}
pub(crate) use require;
