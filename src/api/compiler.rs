//! From source text to kernels.

use super::cache::Cache;
use super::device::Destination;
use super::kernel::{Einsums, Instances, Site, Variants};
use super::tunings::Tunings;
use super::{Error, Kernel, Specialize, Tasks, Worker, job, source};
use einsmith_compiler::expression::Precision;
use einsmith_compiler::order;
use einsmith_compiler::program::check;
use einsmith_compiler::program::{Einsum, EinsumOperand, Program, Round, Source};
use einsmith_compiler::schedule::syntax::WrittenSchedules;
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::{Argument, Device, Element, Signature};
use std::path::Path;
use std::sync::Arc;

/// Makes [`Kernel`]s for one device. Their code is compiled when they are called.
///
/// It starts with the cache folder and the tuning file of the `einsmith` command.
#[derive(Clone)]
pub struct Compiler {
    device: Arc<dyn Device>,
    cache: Cache,
    /// `None` for the file in the cache folder, which is read for each source so that new tunings are seen.
    tunings: Option<Arc<Tunings>>,
    schedule: Option<WrittenSchedules>,
    specialize: Specialize,
    /// The code that its einsums share, from the first of them on.
    einsums: Arc<Mutex<Option<Arc<Einsums>>>>,
}

impl Compiler {
    /// A compiler for `device`, which [`open_device`](crate::api::open_device) gives.
    pub fn new(device: Arc<dyn Device>) -> Compiler {
        let (cache, specialize) = (Cache::of_user(), Specialize::of_environment());
        Compiler { device, cache, tunings: None, schedule: None, specialize, einsums: Arc::default() }
    }

    /// Keeps compiled kernels in `folder` and looks for the default tuning file there; with `None`, uses no disk.
    pub fn with_cache(self, folder: Option<&Path>) -> Compiler {
        Compiler { cache: Cache::new(folder.map(Path::to_owned)), einsums: Arc::default(), ..self }
    }

    /// Takes schedules from this tuning file.
    pub fn with_tunings(self, path: impl AsRef<Path>) -> Result<Compiler, Error> {
        Ok(Compiler { tunings: Some(Arc::new(Tunings::read(path.as_ref())?)), einsums: Arc::default(), ..self })
    }

    /// Reads no tuning file.
    #[doc(hidden)]
    pub fn without_tunings(self) -> Compiler {
        Compiler { tunings: Some(Arc::default()), einsums: Arc::default(), ..self }
    }

    /// Obeys these schedule items, such as `tile(m=64) stages(3)`, which beat those of the source.
    pub fn with_schedule(self, items: &str) -> Result<Compiler, Error> {
        Ok(Compiler { schedule: Some(job::parse_schedule("schedule", items)?), ..self })
    }

    /// Decides which shapes get a kernel of their own, in place of `EINSMITH_SPECIALIZE`.
    pub fn with_specialize(self, specialize: Specialize) -> Compiler {
        Compiler { specialize, ..self }
    }

    /// The device that its kernels run on.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    /// A kernel for each contraction of `text`, in order. Errors call the text `name`.
    pub fn compile(&self, name: &str, text: &str) -> Result<Vec<Kernel>, Error> {
        self.kernels(check(&Source::new(name, text))?)
    }

    /// The kernel of `FILE:NAME`, or of the only contraction of `FILE` that no other calls.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Kernel, Error> {
        Ok(self.kernels(vec![source::program_at(path.as_ref())?])?.remove(0))
    }

    /// The kernel that computes `numpy.einsum(subscripts, …)` on operands of these types and shapes.
    ///
    /// The shapes settle only each `...` and which axes are broadcast, so calls may have other extents. With no
    /// `result` type, it follows from NumPy's promotion. The einsums of one compiler and its clones share their code.
    pub fn einsum(
        &self,
        subscripts: &str,
        operands: &[(Element, &[i64])],
        result: Option<Element>,
    ) -> Result<Kernel, Error> {
        self.einsum_with(subscripts, operands, result, Precision::default())
    }

    /// As [`Compiler::einsum`], with the losses that `precision` allows.
    pub fn einsum_with(
        &self,
        subscripts: &str,
        operands: &[(Element, &[i64])],
        result: Option<Element>,
        precision: Precision,
    ) -> Result<Kernel, Error> {
        self.einsum_along(subscripts, operands, result, precision, None)
    }

    /// As [`Compiler::einsum_with`], with the products in the order of `path` if that is given.
    ///
    /// It is in opt_einsum's form: each step has the positions of some operands, which leave the list, and their
    /// product joins its end.
    pub fn einsum_along(
        &self,
        subscripts: &str,
        operands: &[(Element, &[i64])],
        result: Option<Element>,
        precision: Precision,
        path: Option<&[Vec<i64>]>,
    ) -> Result<Kernel, Error> {
        let operand = |&(element, shape): &(Element, &[i64])| EinsumOperand { element, shape: Some(shape.to_vec()) };
        let operands: Vec<_> = operands.iter().map(operand).collect();
        let signature = Einsum::parse(subscripts)?.signature(&operands, result)?;
        let path = path.map(|steps| order::Path::new(steps, operands.len())).transpose()?;
        match (&self.schedule, path.filter(order::Path::is_binding)) {
            (None, path) => self.einsum_of(signature, precision, path),
            // Items name the indices, so they hold only for the einsum as it is written.
            (Some(_), None) => Ok(self.kernels(vec![source::einsum(&signature, precision)?])?.remove(0)),
            (Some(_), Some(_)) => Err(Error::PathWithSchedule),
        }
    }

    fn einsum_of(
        &self,
        signature: Signature,
        precision: Precision,
        path: Option<order::Path>,
    ) -> Result<Kernel, Error> {
        Kernel::of_einsum(signature, (precision, path), &self.einsums()?, self.tunings(), self.specialize)
    }

    /// What runs the `encoded` tasks on this compiler's device. This build must have made them.
    #[doc(hidden)]
    pub fn worker(&self, encoded: &[u8]) -> Result<Worker, Error> {
        let tasks: Tasks =
            postcard::from_bytes(encoded).map_err(|error| Error::Internal(format!("a task is damaged: {error}")))?;
        let kernel = |round: &Round| match &tasks.einsum {
            Some(einsum) => self.einsum_of(einsum.signature.clone(), einsum.precision, None),
            None => Ok(self.compile("<task>", &round.task.text)?.remove(0)),
        };
        let kernels = tasks.spread.rounds.iter().map(kernel).collect::<Result<_, _>>()?;
        Ok(Worker::new(tasks, kernels))
    }

    /// Computes the results, which end `arguments`, from the call's inputs and the dense `totals` of its `tasks`.
    #[doc(hidden)]
    pub fn finish(&self, tasks: &Tasks, arguments: &[Argument], totals: &[Argument]) -> Result<(), Error> {
        tasks.finish(self.compile("<finish>", &tasks.spread.finish.text)?.remove(0), arguments, totals)
    }

    fn kernels(&self, programs: Vec<Program>) -> Result<Vec<Kernel>, Error> {
        let (site, tunings) = (self.site()?, self.tunings());
        let kernel = |program: Program| {
            let instances = program.instance().map(|_| {
                let compiler = self.clone();
                Instances::new(program.clone(), Box::new(move |other| Ok(compiler.kernels(vec![other])?.remove(0))))
            });
            let variants = Variants::new(program, site.clone(), self.schedule.clone(), &tunings);
            Kernel::of_source(variants, instances, &site, self.specialize)
        };
        programs.into_iter().map(kernel).collect()
    }

    fn einsums(&self) -> Result<Arc<Einsums>, Error> {
        let mut einsums = self.einsums.lock();
        Ok(Arc::clone(match &*einsums {
            Some(known) => known,
            None => einsums.insert(Arc::new(Einsums::new(self.site()?))),
        }))
    }

    fn site(&self) -> Result<Site, Error> {
        let destination = Destination::of_device(self.device.info(), None)?;
        Ok(Site { device: Arc::clone(&self.device), destination, cache: self.cache.clone() })
    }

    fn tunings(&self) -> Arc<Tunings> {
        self.tunings.clone().unwrap_or_else(|| Tunings::of_cache(&self.cache))
    }
}
