//! Processes that compile and run kernels, so that a crash or a hang costs one kernel and nothing else.

mod method;
mod pool;
mod protocol;
mod serve;

use crate::api::cache::encode;
use crate::api::device::{is_gpu, is_simulator};
use crate::api::job::{CompiledCandidate, Job};
use einsmith_runtime::DeviceInfo;
use einsmith_runtime::manifest::Variant;
pub(crate) use method::{Method, RandomInputs};
pub(crate) use pool::Pool;
pub(crate) use protocol::Finalist;
use protocol::{Refusal, Request};
use serde::de::DeserializeOwned;
pub(crate) use serve::serve;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

/// Seconds after which compiling or loading one kernel counts as hung.
pub(crate) const COMPILE_LIMIT: f64 = 60.0;
/// Seconds after which work of unknown length counts as hung.
pub(crate) const GENERAL_LIMIT: f64 = 600.0;
/// Each process that loads kernels takes some hundred megabytes of a GPU, so there is one at most for this much.
const MEMORY_PER_LOADER: u64 = 4 << 30;

/// How workers are started.
#[derive(Clone)]
pub(crate) struct Launcher {
    /// The words that start einsmith.
    pub(crate) words: Vec<OsString>,
    pub(crate) device: DeviceInfo,
    pub(crate) threads: Option<usize>,
}

impl Launcher {
    /// Whether the device's driver compiles each kernel that it loads.
    pub(crate) fn compiles_on_load(&self) -> bool {
        self.device.id.starts_with("cuda")
    }

    /// How many workers may [preload](Worker::preload) kernels.
    pub(crate) fn most_loaders(&self) -> usize {
        if self.compiles_on_load() { (self.device.memory / MEMORY_PER_LOADER) as usize } else { 0 }
    }

    /// The seconds after which a measurement that should take `usual` counts as hung. Other programs can hold up the
    /// host.
    pub(crate) fn hang_limit(&self, usual: f64) -> f64 {
        match is_gpu(&self.device) {
            true => 2.0 + 20.0 * usual,
            false if is_simulator(&self.device) => GENERAL_LIMIT,
            false => 30.0 + 20.0 * usual,
        }
    }

    /// A worker, whose process starts with its first request.
    pub(crate) fn worker<M: Method>(&self) -> Worker<M> {
        Worker { launcher: self.clone(), process: None, problem: None, method: PhantomData }
    }
}

/// A process that does one thing at a time. If it dies or hangs, that request fails and the next starts another.
///
/// Each `limit` is the seconds after which a request counts as hung.
pub(crate) struct Worker<M = RandomInputs> {
    launcher: Launcher,
    process: Option<Process>,
    problem: Option<Begun>,
    method: PhantomData<M>,
}

/// The request that began the current problem, which a new process needs too.
#[derive(Clone)]
struct Begun {
    request: Vec<u8>,
    limit: f64,
}

/// It is killed on drop, and ends by itself when this process does.
struct Process {
    child: Child,
    requests: Sender<Vec<u8>>,
    replies: Receiver<Vec<u8>>,
}

/// Why a schedule has no kernel.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CompileFailure {
    /// The planner's reason.
    #[error("{0}")]
    Refused(String),
    /// A bug, a crash or a hang.
    #[error("{0}")]
    Failed(String),
}

impl<M: Method> Worker<M> {
    /// Whether the process that took the last request is still there.
    pub(crate) fn is_running(&mut self) -> bool {
        self.process.take_if(|process| !matches!(process.child.try_wait(), Ok(None)));
        self.process.is_some()
    }

    /// Spends now the time that the first use of the device takes.
    pub(crate) fn open_device(&mut self) -> Result<(), String> {
        self.ask(&Request::OpenDevice, COMPILE_LIMIT)
    }

    /// The kernel of `job` with this schedule, whatever items and tunings the job has.
    pub(crate) fn compile(
        &mut self,
        job: &Job,
        schedule: &str,
        limit: f64,
    ) -> Result<CompiledCandidate, CompileFailure> {
        let reply = self.ask(&Request::Compile { job: job.encode(), schedule: schedule.to_owned() }, limit);
        reply.map_err(CompileFailure::Failed).and_then(|planned: Result<_, _>| planned.map_err(CompileFailure::Refused))
    }

    /// Has the driver compile `variant` into its cache on disk, where other processes find it.
    ///
    /// Processes do this side by side, and without holding up the launches of the one that takes the times.
    pub(crate) fn preload(&mut self, variant: &Variant) -> Result<(), String> {
        self.ask(&Request::Preload(variant.clone()), COMPILE_LIMIT)
    }

    /// Starts working out the result of the problem that will begin next.
    pub(crate) fn anticipate(&mut self, job: &Job, method: M) -> Result<(), String> {
        self.resume()?;
        self.ask(&Request::Anticipate { job: job.encode(), method }, COMPILE_LIMIT)
    }

    /// Puts a problem's inputs on the device, for the requests that follow.
    pub(crate) fn begin(&mut self, job: &Job, method: M, limit: f64) -> Result<(), String> {
        let request = encode(&Request::Begin { job: job.encode(), method });
        self.problem = Some(Begun { request: request.clone(), limit });
        self.exchange(request, limit)
    }

    /// Gives the current problem to a new process if the last one is gone.
    pub(crate) fn resume(&mut self) -> Result<(), String> {
        let is_gone = !self.is_running();
        let Some(Begun { request, limit }) = self.problem.as_ref().filter(|_| is_gone).cloned() else { return Ok(()) };
        // A process that lacks the problem must not pass for one that has it.
        self.exchange(request, limit).inspect_err(|_| self.process = None)
    }

    /// Checks a kernel's results on the current problem, and times it.
    pub(crate) fn measure(&mut self, variant: &Variant, options: M::Options, limit: f64) -> Result<M::Outcome, String> {
        self.resume()?;
        self.ask(&Request::Measure { variant: variant.clone(), options }, limit)
    }

    /// The careful times of kernels whose runs are interleaved.
    pub(crate) fn compare(&mut self, finalists: Vec<Finalist>, limit: f64) -> Result<Vec<f64>, String> {
        self.resume()?;
        self.ask(&Request::Compare(finalists), limit)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request<M>, limit: f64) -> Result<T, String> {
        self.exchange(encode(request), limit)
    }

    fn exchange<T: DeserializeOwned>(&mut self, request: Vec<u8>, limit: f64) -> Result<T, String> {
        // One that was killed while it was idle is no fault of this request.
        let running = if self.is_running() { self.process.take() } else { None };
        let start =
            || Process::start(&self.launcher, M::FLAGS).map_err(|error| format!("cannot start a worker: {error}"));
        let mut process = running.map_or_else(start, Ok)?;
        // A process that has died is found out by the end of its replies.
        let _ = process.requests.send(request);
        let patience = Duration::try_from_secs_f64(limit).unwrap_or(Duration::MAX);
        let reply = process.replies.recv_timeout(patience).map_err(|error| match error {
            RecvTimeoutError::Timeout => format!("it did not end within {limit:.1} s"),
            RecvTimeoutError::Disconnected => {
                let status = process.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
                format!("the worker process ended with {status}")
            }
        })?;
        let reply: Result<T, Refusal> =
            postcard::from_bytes(&reply).map_err(|error| format!("the worker's reply is damaged: {error}"))?;
        if !reply.as_ref().is_err_and(|refusal| refusal.is_fatal) {
            self.process = Some(process);
        }
        reply.map_err(|refusal| refusal.reason)
    }
}

impl Process {
    fn start(launcher: &Launcher, flags: &[&str]) -> io::Result<Process> {
        let mut command = Command::new(&launcher.words[0]);
        command.args(&launcher.words[1..]).args(["worker", &launcher.device.id]).args(flags);
        command.args(launcher.threads.map(|threads| format!("--threads={threads}")));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut input, mut output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let ((requests, inbox), (outbox, replies)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        thread::spawn(move || {
            let exchange = |request: Vec<u8>| {
                protocol::send(&mut input, &request).ok()?;
                outbox.send(protocol::receive(&mut output).ok()?).ok()
            };
            inbox.into_iter().try_for_each(exchange)
        });
        Ok(Process { child, requests, replies })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A worker whose process runs `script`.
    fn scripted(script: &str) -> Worker {
        let device = crate::api::open_device(Some("sim:simt32")).unwrap().info().clone();
        Launcher { words: ["sh", "-c", script].map(OsString::from).into(), device, threads: None }.worker()
    }

    #[test]
    fn a_hang_or_a_crash_fails_one_request_and_the_next_gets_a_new_process() {
        let folder = tempfile::tempdir().unwrap();
        // The first two processes fail as they are told. The third replies `Ok(())`, which is one byte of 0.
        let mut worker = scripted(&format!(
            r"cd '{}'; rm hang 2>/dev/null && exec sleep 600; rm crash 2>/dev/null && kill -KILL $$
              printf '\1\0\0\0\0\0\0\0\0'; exec cat >/dev/null",
            folder.path().display()
        ));
        let hang = folder.path().join("hang");
        std::fs::write(&hang, "").unwrap();
        assert_eq!(worker.ask::<()>(&Request::OpenDevice, 0.1), Err("it did not end within 0.1 s".into()));
        let _ = std::fs::remove_file(hang);
        std::fs::write(folder.path().join("crash"), "").unwrap();
        assert_eq!(worker.open_device(), Err("the worker process ended with signal: 9 (SIGKILL)".into()));
        assert!(!worker.is_running());
        assert_eq!(worker.open_device(), Ok(()));
        assert!(worker.is_running());
    }
}
