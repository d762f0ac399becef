//! The worker's side: answers the requests on standard input.

use super::method::Method;
use super::protocol::{self, Finalist, Refusal, Request};
use crate::api::cache::encode;
use crate::api::error::{self, Error};
use crate::api::job::{CompiledCandidate, Job};
use crate::measure::harness::{Data, Effort, Harness};
use einsmith_runtime::manifest::Variant;
use einsmith_runtime::{Binding, Device, Executable, Stream};
use itertools::Itertools;
use serde::Serialize;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

/// The kernels that stay loaded, since a sweep runs each of a few hundred on many sizes.
const MOST_LOADED: usize = 512;

struct Server<M: Method> {
    device: Arc<dyn Device>,
    /// The problem that has begun.
    current: Option<Current<M>>,
    /// The problem that is to begin next.
    anticipated: Option<Anticipated<M>>,
    /// By a digest of the program and the variant.
    loaded: HashMap<blake3::Hash, Executable>,
}

/// A problem with its inputs and its right results.
struct Solved<M: Method> {
    job: Job,
    method: M,
    data: Arc<Data>,
    oracle: M::Oracle,
}

struct Current<M: Method> {
    solved: Solved<M>,
    harness: Harness,
}

struct Anticipated<M: Method> {
    /// The encoding of the job and the method.
    key: Vec<u8>,
    answer: Receiver<Result<Solved<M>, Error>>,
}

/// Answers requests until standard input ends, even in the middle of one.
pub(crate) fn serve<M: Method>(device: Arc<dyn Device>) -> ! {
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        let next = || postcard::from_bytes::<Request<M>>(&protocol::receive(&mut io::stdin()).ok()?).ok();
        std::iter::from_fn(next).for_each(|request| drop(sender.send(request)));
        leave()
    });
    let mut server = Server { device, current: None, anticipated: None, loaded: HashMap::new() };
    requests.into_iter().for_each(|request| server.answer(request));
    leave()
}

/// Ends the process without the destructors of LLVM and the driver, which another thread may be using.
fn leave() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(0) }
}

impl<M: Method> Server<M> {
    fn answer(&mut self, request: Request<M>) {
        match request {
            Request::OpenDevice => self.reply(|server| Ok(server.device.synchronize(Stream::default())?)),
            Request::Compile { job, schedule } => self.reply(|server| server.compile(&job, &schedule)),
            Request::Preload(variant) => self.reply(|server| server.preload(&variant)),
            Request::Anticipate { job, method } => {
                self.anticipate(job, method);
                self.reply(|_| Ok(()));
            }
            Request::Begin { job, method } => self.reply(|server| server.begin(&job, method)),
            Request::Measure { variant, options } => self.reply(|server| server.measure(variant, options)),
            Request::Compare(finalists) => self.reply(|server| server.compare(finalists)),
        }
    }

    fn reply<T: Serialize>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) {
        let reply = error::contain(|| work(self)).map_err(|error| {
            let is_fatal = self.device.synchronize(Stream::default()).is_err();
            Refusal { reason: error::one_line(&error), is_fatal }
        });
        protocol::send(&mut io::stdout(), &encode(&reply)).unwrap_or_else(|_| leave());
    }

    /// The kernel, or why the planner refuses its schedule.
    fn compile(&self, job: &[u8], schedule: &str) -> Result<Result<CompiledCandidate, String>, Error> {
        match Job::decode(job, self.device.info())?.compile_candidate(&schedule.parse()?) {
            Err(Error::Schedule(refusal)) => Ok(Err(refusal.to_string())),
            compiled => compiled.map(Ok),
        }
    }

    fn preload(&self, variant: &Variant) -> Result<(), Error> {
        for launch in &variant.launches {
            // SAFETY: the code is the compiler's, for this device.
            unsafe { self.device.load(&launch.code, &launch.entry) }?;
        }
        Ok(())
    }

    fn anticipate(&mut self, job: Vec<u8>, method: M) {
        let ((sender, answer), device) = (mpsc::channel(), Arc::clone(&self.device));
        self.anticipated = Some(Anticipated { key: encode(&(&job, &method)), answer });
        rayon::spawn(move || drop(sender.send(solve(&*device, &job, method))));
    }

    fn begin(&mut self, job: &[u8], method: M) -> Result<(), Error> {
        // The device may not have room for two problems.
        self.current = None;
        let anticipated = self.anticipated.take().filter(|next| next.key == encode(&(job, &method)));
        let solved = anticipated.and_then(|next| next.answer.recv().ok());
        let solved = solved.unwrap_or_else(|| solve(&*self.device, job, method))?;
        self.current =
            Some(Current { harness: Harness::new(&self.device, &solved.data, M::ROTATED_MEGABYTES)?, solved });
        Ok(())
    }

    fn measure(&mut self, variant: Variant, options: M::Options) -> Result<M::Outcome, Error> {
        let kernel = self.bind(variant)?;
        let Current { solved, harness } = self.current()?;
        solved.method.measure(harness, &solved.oracle, &kernel, options)
    }

    fn compare(&mut self, finalists: Vec<Finalist>) -> Result<Vec<f64>, Error> {
        let roughs = finalists.iter().map(|finalist| finalist.rough).collect_vec();
        let kernels: Vec<_> = finalists.into_iter().map(|finalist| self.bind(finalist.variant)).try_collect()?;
        let timings = self.current()?.harness.time(&kernels.iter().zip(roughs).collect_vec(), Effort::FULL)?;
        Ok(timings.iter().map(|timing| timing.seconds).collect())
    }

    fn bind(&mut self, variant: Variant) -> Result<Binding, Error> {
        let job = &self.current()?.solved.job;
        let key = blake3::hash(&encode(&(job.program.text(), &variant)));
        let executable = self.loaded.get(&key).cloned().map_or_else(|| job.load(&self.device, variant), Ok)?;
        let binding = executable.bind(&job.problem)?;
        if self.loaded.len() >= MOST_LOADED {
            self.loaded.clear();
        }
        self.loaded.insert(key, executable);
        Ok(binding)
    }

    fn current(&self) -> Result<&Current<M>, Error> {
        self.current.as_ref().ok_or_else(|| Error::Internal("no problem has begun".into()))
    }
}

fn solve<M: Method>(device: &dyn Device, job: &[u8], method: M) -> Result<Solved<M>, Error> {
    error::contain(|| {
        let job = Job::decode(job, device.info())?;
        let data = Arc::new(method.data(&job));
        // An oracle might take hours over a problem that cannot run anyway.
        Harness::check_room(device.info(), &data, 1)?;
        Ok(Solved { oracle: method.oracle(&data)?, job, method, data })
    })
}
