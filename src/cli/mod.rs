//! The `einsmith` command.

mod arguments;
mod bench;
mod claims;
mod compile;
mod options;
mod output;
mod result_files;
mod run;
mod signals;
mod sources;
mod tensile;
mod tune;
mod values;

use crate::api::cache::{self, Cache};
use crate::api::error::contain;
use crate::api::job::STACK_BYTES;
use crate::api::{Error, device};
use crate::measure::worker::{self, Launcher, RandomInputs};
use crate::tensile::Client;
use arguments::{Command, CommandLine};
use clap::{CommandFactory, Parser};
use einsmith_runtime::{Device, DeviceInfo};
use output::say;
use std::ffi::OsString;
use std::sync::Arc;
use std::{panic, thread};

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// How the command was started.
struct Invocation {
    launcher: Vec<OsString>,
    arguments: Vec<OsString>,
    threads: Option<usize>,
}

/// Runs the `einsmith` command on `arguments`, which begin with the subcommand, and gives its exit status.
///
/// `launcher` is the program, with any first arguments, that runs this command again: worker processes and Slurm
/// jobs are started so. The command sets the process's panic hook, signal handlers and thread pool, and is meant to be
/// all that it does.
///
/// # Panics
/// If `launcher` is empty.
pub fn run_command_line(launcher: Vec<OsString>, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    assert!(!launcher.is_empty(), "the launcher names a program");
    let arguments = values::rejoin_lists(arguments.into_iter().map(Into::into));
    let line = match CommandLine::try_parse_from([&"einsmith".into()].into_iter().chain(&arguments)) {
        Ok(line) => line,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { WRONG_USAGE } else { SUCCESS };
        }
    };
    let invocation = Invocation { launcher, arguments, threads: line.threads.and_then(|threads| threads.0) };
    // Wrapping would split the paths and schedules that people copy from a message.
    let _ = miette::set_hook(Box::new(|_| Box::new(miette::MietteHandlerOpts::new().wrap_lines(false).build())));
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value.is_empty()) {
        panic::set_hook(Box::new(|panic| {
            panic.location().into_iter().for_each(|at| output::note(format!("a bug at {at}")))
        }));
    }
    if let Err(error) = signals::clean_up_on_signals() {
        output::complain(miette::miette!("cannot watch for signals: {error}"));
        return FAILURE;
    }
    let _ = rayon::ThreadPoolBuilder::new()
        .num_threads(invocation.threads.unwrap_or(0))
        .stack_size(STACK_BYTES)
        .build_global();
    let command = move || match contain(|| invocation.dispatch(line.command)) {
        Ok(true) => SUCCESS,
        Ok(false) => FAILURE,
        Err(report) => {
            let is_wrong_usage = matches!(report.downcast_ref(), Some(Error::NoTypeParameter(_)));
            output::complain(report);
            if is_wrong_usage { WRONG_USAGE } else { FAILURE }
        }
    };
    let running = thread::Builder::new().stack_size(STACK_BYTES).spawn(command);
    running.ok().and_then(|running| running.join().ok()).unwrap_or(FAILURE)
}

impl Invocation {
    /// Whether all went well. What did not has been reported.
    fn dispatch(&self, command: Command) -> miette::Result<bool> {
        match command {
            Command::Check { files } => return sources::check(&files),
            Command::Fmt { check, files } => return sources::format(&files, check),
            Command::Grad(options) => sources::gradient(options)?,
            Command::Bench(options) => return bench::bench(&options, self),
            Command::Tune(options) => return tune::tune(&options, self),
            Command::Tensile(options) => return tensile::tensile(&options, self),
            Command::Import(options) => tensile::import(&options)?,
            Command::Run(options) => run::run(&options, self)?,
            Command::Compile(options) => compile::compile(&options)?,
            Command::Explain(options) => compile::explain(&options, self)?,
            Command::Lsp { .. } => crate::lsp::serve()?,
            Command::Devices => self.list_devices()?,
            Command::Cache { clear } => show_cache(clear)?,
            Command::Completions { shell } => output::write(&completions(shell))?,
            Command::Worker { device, tensile: false } => {
                worker::serve::<RandomInputs>(self.open_device(Some(&device))?)
            }
            Command::Worker { device, tensile: true } => worker::serve::<Client>(self.open_device(Some(&device))?),
        }
        Ok(true)
    }

    fn open_device(&self, name: Option<&str>) -> Result<Arc<dyn Device>, crate::api::Error> {
        device::open_with_threads(name, self.threads)
    }

    fn workers_for(&self, device: &DeviceInfo) -> Launcher {
        Launcher { words: self.launcher.clone(), device: device.clone(), threads: self.threads }
    }

    fn list_devices(&self) -> Result<(), crate::api::Error> {
        for name in einsmith_runtime::device_names() {
            let device = match self.open_device(Some(&name)) {
                Ok(device) => device,
                Err(error) => {
                    say(format!("{name:<12}{error}"))?;
                    continue;
                }
            };
            let info = device.info();
            let driver = info.driver.as_ref().map(|driver| format!(", driver {driver}")).unwrap_or_default();
            let (gibibytes, targets) = (info.memory as f64 / f64::from(1 << 30), info.targets.join(" "));
            say(format!(
                "{:<12}{}, {} units, {gibibytes:.1} GiB{driver}; runs {targets}",
                info.id, info.model, info.units
            ))?;
        }
        say(format!("{:<12}the simulator, for any GPU target", "sim:TARGET"))?;
        say(format!("\ntargets: {}", device::target_names()))
    }
}

fn show_cache(clear: bool) -> miette::Result<()> {
    let cache = Cache::of_user();
    say(format!("folder:   {}", cache.folder().ok_or(options::OptionError::NoCache)?.display()))?;
    for kind in [cache::KERNELS, cache::TRIALS] {
        if clear {
            cache.clear(kind)?;
        }
        let (files, bytes) = cache.size(kind);
        let [used, limit] = [bytes, cache.limit()].map(|bytes| bytes as f64 / 1e6);
        say(format!("{:<10}{files} files, {used:.1} MB of at most {limit} MB", format!("{kind}:")))?;
    }
    Ok(())
}

/// The generator would offer hidden commands too.
fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let (all, mut script) = (CommandLine::command(), vec![]);
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
    let mut command =
        clap::Command::new("einsmith").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments()).subcommands(shown);
    clap_complete::generate(shell, &mut command, "einsmith", &mut script);
    script
}
