//! The worker's side: answers the requests on standard input.

use super::protocol::{self, Measured, Refusal, Request, Subject};
use crate::api::cache::encode;
use crate::api::device::Destination;
use crate::api::error::{self, Error};
use crate::api::job::Job;
use crate::api::source;
use crate::measure::harness::{Data, Effort, Harness, ROTATED_MEGABYTES};
use einsmith_compiler::program::Source;
use einsmith_compiler::program::check;
use einsmith_compiler::reference::{Expected, Mismatch};
use einsmith_runtime::manifest::Variant;
use einsmith_runtime::{Binding, Device, Stream};
use itertools::Itertools;
use serde::Serialize;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

struct Server {
    device: Arc<dyn Device>,
    requests: Receiver<Request>,
    /// The problem that is to begin next, and where its answer will arrive.
    anticipated: Option<(Subject, Receiver<Result<Solved, Error>>)>,
}

/// A problem with its inputs and its right result.
struct Solved {
    job: Job,
    data: Data,
    expected: Vec<Expected>,
}

/// The problem that has begun, on the device.
struct Stand<'a> {
    device: Arc<dyn Device>,
    solved: &'a Solved,
    harness: Harness<'a>,
}

/// Why a request fails.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Error(#[from] Error),
    #[error(transparent)]
    Mismatch(#[from] Box<Mismatch>),
    #[error("no problem has begun")]
    NoProblem,
}

/// Answers requests until standard input ends, even in the middle of one.
pub(crate) fn serve(device: Arc<dyn Device>) -> ! {
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        let next = || postcard::from_bytes::<Request>(&protocol::receive(&mut io::stdin()).ok()?).ok();
        std::iter::from_fn(next).for_each(|request| drop(sender.send(request)));
        leave()
    });
    let mut server = Server { device, requests, anticipated: None };
    let mut subject = server.answer_until_begin(None);
    loop {
        let device = Arc::clone(&server.device);
        let next = error::contain(|| {
            let solved = server.solved(&subject)?;
            let stand =
                Stand { harness: Harness::new(&device, &solved.data, ROTATED_MEGABYTES)?, device, solved: &solved };
            server.reply(|| Ok(()));
            Ok(server.answer_until_begin(Some(&stand)))
        });
        subject = next.unwrap_or_else(|failure| {
            server.reply::<()>(|| Err(failure));
            server.answer_until_begin(None)
        });
    }
}

/// Ends the process without the destructors of LLVM and the driver, which another thread may be using.
fn leave() -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(0) }
}

impl Server {
    /// Gives the problem that is to begin, and leaves the reply to that request to the caller.
    fn answer_until_begin(&mut self, stand: Option<&Stand>) -> Subject {
        let (device, stand) = (&Arc::clone(&self.device), || stand.ok_or(Failure::NoProblem));
        loop {
            match self.requests.recv().unwrap_or_else(|_| leave()) {
                Request::Begin(subject) => return subject,
                Request::OpenDevice => self.reply(|| Ok(device.synchronize(Stream::default()).map_err(Error::from)?)),
                Request::Compile(subject, schedule) => self.reply(|| Ok(compile(&subject.job(device)?, &schedule)?)),
                Request::Preload(variant) => self.reply(|| Ok(preload(device, &variant)?)),
                Request::Measure(variant, slow) => self.reply(|| stand()?.measure(variant, slow)),
                Request::Compare(kernels) => self.reply(|| Ok(stand()?.compare(kernels)?)),
                Request::Anticipate(subject) => {
                    let ((sender, answer), device) = (mpsc::channel(), Arc::clone(device));
                    self.anticipated = Some((subject.clone(), answer));
                    rayon::spawn(move || drop(sender.send(subject.solve(&device))));
                    self.reply(|| Ok(()));
                }
            }
        }
    }

    fn solved(&mut self, subject: &Subject) -> Result<Solved, Error> {
        let anticipated = self.anticipated.take().filter(|(other, _)| other == subject);
        anticipated.and_then(|(_, answer)| answer.recv().ok()).unwrap_or_else(|| subject.solve(&self.device))
    }

    fn reply<T: Serialize>(&self, work: impl FnOnce() -> Result<T, Failure>) {
        let reply = error::contain(work).map_err(|failure| {
            let is_fatal = self.device.synchronize(Stream::default()).is_err();
            Refusal { reason: error::one_line(&failure), is_fatal }
        });
        protocol::send(&mut io::stdout(), &encode(&reply)).unwrap_or_else(|_| leave());
    }
}

impl Subject {
    fn job(&self, device: &Arc<dyn Device>) -> Result<Job, Error> {
        let source = Source::new("the request", &*self.text);
        let program = source::choose(&source.name, check(&source)?, None)?;
        Ok(Job::new(&program, &Destination::of_device(device.info(), Some(&self.target))?, self.problem.clone()))
    }

    fn solve(&self, device: &Arc<dyn Device>) -> Result<Solved, Error> {
        error::contain(|| {
            let job = self.job(device)?;
            let data = Data::random(&job.program, &job.problem, 0);
            Harness::check_room(device.info(), &data, 1)?;
            Ok(Solved { expected: data.expected_sample()?, job, data })
        })
    }
}

fn compile(job: &Job, schedule: &str) -> Result<(Variant, f64), Error> {
    job.compile_candidate(&schedule.parse()?)
}

fn preload(device: &Arc<dyn Device>, variant: &Variant) -> Result<(), Error> {
    for launch in &variant.launches {
        // SAFETY: the code is the compiler's, for this device.
        unsafe { device.load(&launch.code, &launch.entry) }?;
    }
    Ok(())
}

impl Stand<'_> {
    fn bind(&self, variant: Variant) -> Result<Binding, Error> {
        let job = &self.solved.job;
        Ok(job.load(&self.device, variant)?.bind(&job.problem)?)
    }

    fn measure(&self, variant: Variant, slow: f64) -> Result<Measured, Failure> {
        let kernel = self.bind(variant)?;
        let rough = self.harness.verify(&kernel, &self.solved.expected)??;
        let timings = (rough <= slow).then(|| self.harness.time(&[(&kernel, rough)], Effort::QUICK)).transpose()?;
        Ok(Measured { rough, seconds: timings.map(|timings| timings[0].seconds) })
    }

    fn compare(&self, kernels: Vec<(Variant, f64)>) -> Result<Vec<f64>, Error> {
        let (variants, roughs): (Vec<_>, Vec<_>) = kernels.into_iter().unzip();
        let kernels: Vec<_> = variants.into_iter().map(|variant| self.bind(variant)).try_collect()?;
        let timings = self.harness.time(&kernels.iter().zip(roughs).collect_vec(), Effort::FULL)?;
        Ok(timings.iter().map(|timing| timing.seconds).collect())
    }
}
