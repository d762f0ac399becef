//! The kernels of a generic contraction: one for each choice of its types and of the axes of `...`.

use crate::api::{Error, Kernel};
use einsmith_compiler::program::{Instance, Program};
use einsmith_runtime::Element;
use einsmith_runtime::fork::Mutex;
use std::collections::HashMap;

type Compile = dyn Fn(Program) -> Result<Kernel, Error> + Send + Sync;

pub(crate) struct Instances {
    program: Program,
    compile: Box<Compile>,
    known: Mutex<HashMap<Instance, Kernel>>,
}

impl Instances {
    /// Those of the generic `program`, which `compile` makes kernels of.
    pub(crate) fn new(program: Program, compile: Box<Compile>) -> Instances {
        Instances { program, compile, known: Mutex::default() }
    }

    /// The kernel for `tensors`, the type and the rank of each parameter that is given. `None` is the program's own.
    pub(super) fn kernel(&self, tensors: &[Option<(Element, usize)>]) -> Result<Option<Kernel>, Error> {
        let Some(own) = self.program.instance() else { return Ok(None) };
        let instance = self.program.with_tensors(own.clone(), tensors);
        if instance == *own {
            return Ok(None);
        }
        if let Some(known) = self.known.lock().get(&instance) {
            return Ok(Some(known.clone()));
        }
        let new = (self.compile)(self.program.instantiate(&instance)?)?;
        Ok(Some(self.known.lock().entry(instance).or_insert(new).clone()))
    }
}
