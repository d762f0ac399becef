//! Why something could not be compiled or run.

use einsmith_compiler::PlanError;
use einsmith_compiler::order::PathError;
use einsmith_compiler::program::{DeriveError, SourceError};
use einsmith_compiler::reference::TooLargeToCheck;
use einsmith_compiler::{CompileError, ProgramPlan};
use einsmith_runtime::{CallError, DeviceError, LibraryError};
use itertools::Itertools;
use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme, LabeledSpan, NamedSource, SourceCode, SourceSpan};
use std::fmt::{self, Display};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, iter};

/// Any failure. Render it with [`miette`] to see its place in the source and the way out.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// A source text, an einsum string or a schedule is not valid.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Source(#[from] SourceError),

    /// A gradient cannot be derived.
    #[error(transparent)]
    #[diagnostic(transparent)]
    #[doc(hidden)]
    Derive(#[from] DeriveError),

    /// The path of an einsum is not valid.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Path(#[from] PathError),

    /// An einsum is given both a path and schedule items.
    #[error("an einsum with a path cannot obey schedule items")]
    #[diagnostic(code(path::schedule), help("each of its products is a problem of its own, and can be tuned as one"))]
    PathWithSchedule,

    /// A schedule item, or the cap on the workspace, cannot be obeyed.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Schedule(#[from] ScheduleError),

    /// Code generation failed.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Compile(#[from] CompileError),

    /// The arguments do not fit the contraction, or the call failed on the device.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Call(#[from] CallError),

    /// A device is missing, or has failed.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Device(#[from] DeviceError),

    /// A kernel library cannot be read or written.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Library(#[from] LibraryError),

    /// A problem is too large for the reference evaluator.
    #[error(transparent)]
    #[diagnostic(transparent)]
    #[doc(hidden)]
    Check(#[from] TooLargeToCheck),

    /// No target has this name.
    #[error("there is no target called `{name}`")]
    #[diagnostic(
        code(target::unknown),
        help("the targets are {known}; an H100 is sm_90a, an A100 sm_80, and an MI300 gfx942")
    )]
    UnknownTarget { name: String, known: String },

    /// A device cannot run the target that was asked for.
    #[error("{device} does not run code for {target}")]
    #[diagnostic(code(target::not_run), help("it runs {runs}; `--device sim:{target}` simulates a GPU target"))]
    TargetNotRun { device: String, target: String, runs: String },

    /// A source has no contraction of this name.
    #[error("{file} has no contraction called `{name}`")]
    #[diagnostic(code(source::unknown_contraction), help("it has: {known}"))]
    UnknownContraction { file: String, name: String, known: String },

    /// A type is given for contractions that leave none open.
    #[error("a type is given, but `{0}` declares its own types")]
    #[diagnostic(
        code(source::no_type_parameter),
        help("`--dtype` is for `--einsum`, or for a type parameter such as `<T>`")
    )]
    NoTypeParameter(String),

    /// A type is given under a name that no type parameter has.
    #[error("there is no type parameter called `{name}`")]
    #[diagnostic(code(source::unknown_type_parameter), help("there are: {known}"))]
    UnknownTypeParameter { name: String, known: String },

    /// One contraction is needed, and a source has none or several.
    #[error("{file} holds {count} contractions, but one is needed")]
    #[diagnostic(code(source::which_contraction), help("name one, as in FILE:NAME; it has: {known}"))]
    WhichContraction { file: String, count: usize, known: String },

    /// Two contractions of a library have one name.
    #[error("two contractions are called `{0}`")]
    #[diagnostic(code(library::duplicate), help("a library finds them by name, so rename one"))]
    DuplicateContraction(String),

    /// Something is asked of a library's contraction that needs its source.
    #[error("`{0}` is from a kernel library, which holds no source")]
    #[diagnostic(
        code(library::no_source),
        help(
            "it can only be called on plain arrays: for gradients, tracing, `explain`, a cap or an executor, load its source"
        )
    )]
    NoSource(String),

    /// A line of a tuning file is not valid.
    #[error("line {line} of the tuning file {} is not valid: {reason}", path.display())]
    #[diagnostic(code(tunings::invalid), help("mend or delete that line, or name another file with `--tunings`"))]
    Tunings { path: PathBuf, line: usize, reason: String },

    /// A file cannot be read or written.
    #[error("cannot {action} {}", path.display())]
    #[diagnostic(code(file))]
    File { action: &'static str, path: PathBuf, source: io::Error },

    /// A bug in einsmith.
    #[error("internal error: {0}")]
    #[diagnostic(code(internal), help("this is a bug in einsmith; another schedule may avoid it"))]
    Internal(String),
}

/// A schedule item that cannot be obeyed, with the place where it was written.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("{cause}")]
#[diagnostic(code(schedule::refused))]
pub struct ScheduleError {
    cause: Box<PlanError>,
    #[source_code]
    text: Option<Arc<NamedSource<String>>>,
    #[label("set here")]
    span: Option<SourceSpan>,
    #[help]
    help: Option<String>,
}

impl ScheduleError {
    pub(crate) fn new(cause: PlanError, place: Option<(NamedSource<String>, SourceSpan)>) -> ScheduleError {
        let help = Diagnostic::help(&cause).map(|help| help.to_string());
        let (text, span) = place.unzip();
        ScheduleError { cause: Box::new(cause), text: text.map(Arc::new), span, help }
    }

    /// Replaces the way out.
    pub(crate) fn advise(self, help: String) -> ScheduleError {
        ScheduleError { help: Some(help), ..self }
    }

    /// The name of the item, such as `tile`.
    pub fn item(&self) -> &str {
        self.cause.item()
    }
}

impl Error {
    /// The whole diagnostic as plain text: its causes, its place in the source, and the way out.
    pub fn render(&self) -> String {
        render(self)
    }

    /// As [`Error::render`], with another way out or none, for a caller whose options are not the command's.
    pub fn render_with_help(&self, help: Option<&str>) -> String {
        render(&WithHelp { error: self, help })
    }

    /// Whether it refuses a cap on the workspace.
    pub(crate) fn is_of_the_cap(&self) -> bool {
        matches!(self, Error::Schedule(error) if error.item() == "max_workspace")
    }

    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Error {
        move |source| Error::File { action: "read", path: path.to_owned(), source }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Error {
        move |source| Error::File { action: "write", path: path.to_owned(), source }
    }
}

fn render(error: &dyn Diagnostic) -> String {
    let mut text = String::new();
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor()).with_wrap_lines(false);
    handler.render_report(&mut text, error).map_or_else(|_| one_line(error), |()| text)
}

/// `error` in all but its way out.
#[derive(Debug)]
struct WithHelp<'a> {
    error: &'a Error,
    help: Option<&'a str>,
}

impl Display for WithHelp<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self.error, formatter)
    }
}

impl std::error::Error for WithHelp<'_> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

impl Diagnostic for WithHelp<'_> {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        self.error.code()
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(self.help?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.error.source_code()
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.error.labels()
    }
}

/// Turns a panic in `work` into an error, so that a bug costs one kernel and not the program around it.
pub(crate) fn contain<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::Internal(message.unwrap_or("a panic").to_owned()).into())
    })
}

/// As [`contain`], for work on `plan`, whose schedule the error then names.
pub(crate) fn contain_for<T>(plan: &ProgramPlan, work: impl FnOnce() -> Result<T, CompileError>) -> Result<T, Error> {
    contain(|| Ok(work()?)).map_err(|error| match error {
        Error::Internal(message) => Error::Internal(format!("{message}, with the schedule `{}`", plan.schedules())),
        other => other,
    })
}

/// An error and its causes, on one line.
pub(crate) fn one_line(error: &dyn std::error::Error) -> String {
    iter::successors(Some(error), |error| error.source()).join(": ").split_whitespace().join(" ")
}
