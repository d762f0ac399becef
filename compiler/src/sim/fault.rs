//! What went wrong, and how it is told.

use super::access::{Access, Kind};
use crate::kernel::{Kernel, Printer, Stmt};

/// Something that a thread may not do. The scheduler adds which thread and statement that was.
pub struct Fault {
    problem: String,
    earlier: Option<Access>,
}

pub type Outcome<T = ()> = Result<T, Box<Fault>>;

/// Returns a [`Fault`] with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($problem:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::sim::fault::Fault::new(format!($($problem)*)));
        }
    };
}
pub(super) use ensure;

impl Fault {
    #[cold]
    pub fn new(problem: impl Into<String>) -> Box<Fault> {
        Box::new(Fault { problem: problem.into(), earlier: None })
    }

    /// A fault that also involves an earlier access.
    #[cold]
    pub fn between(problem: &str, earlier: Access) -> Box<Fault> {
        Box::new(Fault { problem: problem.to_owned(), earlier: Some(earlier) })
    }

    /// This fault, with the memory that it concerns.
    #[cold]
    pub fn at(mut self: Box<Fault>, place: impl std::fmt::Display) -> Box<Fault> {
        self.problem = format!("{}, at {place}", self.problem);
        self
    }

    /// The report, given the thread of the launch and the statement at fault, if there is just one.
    pub fn report(&self, kernel: &Kernel, culprit: Option<(u32, u32)>) -> String {
        let reporter = Reporter::new(kernel);
        let mut lines = vec![format!("kernel `{}`: {}", kernel.name, self.problem)];
        lines.extend(culprit.map(|(thread, statement)| format!("  now: {}", reporter.threads(thread, 1, statement))));
        lines.extend(self.earlier.map(|earlier| {
            let action = match earlier.kind {
                Kind::Read | Kind::AsyncRead => "read",
                Kind::Write | Kind::AsyncWrite | Kind::Atomic => "write",
                Kind::BarrierInit => "set-up",
                Kind::BarrierUse => "arrival",
            };
            format!("  earlier {action}: {}", reporter.threads(earlier.thread, 1, earlier.statement))
        }));
        lines.join("\n")
    }
}

/// Spells threads and statements.
pub struct Reporter<'k> {
    printer: Printer<'k>,
    statements: Vec<&'k Stmt>,
}

impl<'k> Reporter<'k> {
    pub fn new(kernel: &'k Kernel) -> Reporter<'k> {
        let mut statements = Vec::new();
        Stmt::walk(&kernel.body, &mut |stmt| statements.push(stmt));
        Reporter { printer: Printer::new(kernel), statements }
    }

    /// `count` consecutive threads of one work-group, the first being `first` in the launch, and their statement.
    pub fn threads(&self, first: u32, count: u32, statement: u32) -> String {
        let per_block = self.printer.kernel.threads;
        let (block, thread) = (first / per_block, first % per_block);
        let who = if count == 1 { format!("thread {thread}") } else { format!("threads {thread}..{}", thread + count) };
        let (before, stmt) = (&self.statements[..statement as usize], self.statements[statement as usize]);
        let roles = before.iter().rev().find_map(|stmt| if let Stmt::Roles(roles) = stmt { Some(roles) } else { None });
        let role = roles.into_iter().flatten().find(|role| role.threads.contains(&thread));
        let role = role.map(|role| format!(" ({})", role.name)).unwrap_or_default();
        format!("{who}{role} of work-group {block}, in `{}`", self.printer.statement(stmt))
    }
}
