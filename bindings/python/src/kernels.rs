//! The process's settings, compilers and kernels.

use crate::dlpack::Place;
use crate::error::{Failure, type_error};
use einsmith::{Compiler, Error, Kernel, Precision, Recent, Specialize};
use einsmith_compiler::program::{Source, result_type};
use einsmith_runtime::fork::{self, Mutex};
use einsmith_runtime::{Cpu, Element, Library, interrupt};
use pyo3::pyfunction;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

/// The contractions that are kept, with their code.
const MOST_KERNELS: usize = 1024;

/// What `configure` has said.
static SPECIALIZE: Mutex<Option<Specialize>> = Mutex::new(None);
static COMPILERS: Mutex<BTreeMap<Place, Compiler>> = Mutex::new(BTreeMap::new());

/// By device, and then by source text or library and name, or by subscripts and all else that their meaning depends on.
type Kernels = Recent<(Place, String, Vec<u8>), Kernel, MOST_KERNELS>;

/// What a contraction is a part of.
#[derive(Clone)]
pub enum Home {
    Source(Arc<Source>),
    /// With a hash of its file.
    Library(Arc<Library>, Arc<str>),
}

impl Home {
    /// A number that no other has while this one lives.
    pub fn address(&self) -> i64 {
        match self {
            Home::Source(source) => Arc::as_ptr(source) as i64,
            Home::Library(library, _) => Arc::as_ptr(library) as i64,
        }
    }

    /// The kernel of its contraction `name`.
    pub fn kernel(&self, place: Place, name: &str) -> Result<Kernel, Error> {
        let (library, hash) = match self {
            Home::Source(source) => return of_source(place, source, name),
            Home::Library(library, hash) => (library, hash),
        };
        let (kernels, key) = (kernels(place), (place, format!("\0{hash}"), name.into()));
        if let Some(known) = kernels.get(&key) {
            return Ok(known);
        }
        // SAFETY: the manual tells who calls `load` to trust a library as they would a shared one.
        let new = Kernel::of_library(unsafe { library.load(compiler(place)?.device(), name) }?);
        Ok(kernels.get_or_put(key, new))
    }
}

/// An einsum, but for its operands.
#[derive(Clone, Copy)]
pub struct Formula<'a> {
    pub subscripts: &'a str,
    pub precision: Precision,
    pub path: Option<&'a str>,
}

impl<'a> Formula<'a> {
    /// A text that no other formula has.
    pub fn text(self) -> Cow<'a, str> {
        match (self.precision.statement(), self.path) {
            (None, None) => self.subscripts.into(),
            (said, path) => {
                format!("{}\0{}\0{}", said.unwrap_or_default(), path.unwrap_or("-"), self.subscripts).into()
            }
        }
    }
}

pub fn kernels(place: Place) -> &'static Kernels {
    static KERNELS: LazyLock<[Kernels; Place::TABLES]> = LazyLock::new(Default::default);
    &fork::force(&KERNELS)[place.table()]
}

/// Changes the settings that are given, or none if one is refused.
pub fn configure(specialize: Option<Specialize>, threads: Option<usize>) -> Result<(), Error> {
    let current = COMPILERS.lock().get(&Place::Cpu).map(|compiler| compiler.device().info().units as usize);
    if threads.is_some() && threads != current {
        let compiler = Compiler::new(Arc::new(Cpu::new(threads)?));
        let _outdated = COMPILERS.lock().insert(Place::Cpu, compiler);
        kernels(Place::Cpu).keep(0);
    }
    if specialize.is_some() {
        *SPECIALIZE.lock() = specialize;
    }
    Ok(())
}

/// `kernel` under the settings, and within the cap.
pub fn configured(kernel: Kernel, max_workspace: Option<u64>) -> Kernel {
    let specialize = *SPECIALIZE.lock();
    let kernel = specialize.map(|specialize| kernel.with_specialize(specialize)).unwrap_or(kernel);
    max_workspace.map(|bytes| kernel.with_max_workspace(bytes)).unwrap_or(kernel)
}

/// The kernel of the contraction `name` of `source`. Where threads make one at once, all get the first.
pub fn of_source(place: Place, source: &Arc<Source>, name: &str) -> Result<Kernel, Error> {
    let (kernels, key) = (kernels(place), (place, source.text.to_string(), name.into()));
    if let Some(known) = kernels.get(&key) {
        return Ok(known);
    }
    let (compiler, source) = (compiler(place)?, Arc::clone(source));
    let all = interrupt::abandonable(move || compiler.compile(&source.name, &source.text))??;
    let found = all.into_iter().find(|one| one.signature().name == name);
    let new = found.ok_or_else(|| Error::Internal(format!("the contraction `{name}` has no kernel")))?;
    Ok(kernels.get_or_put(key, new))
}

/// The kernel of an einsum. One that is kept has not seen these extents, which [`new_einsum`] would check.
pub fn of_einsum(
    place: Place,
    formula: Formula,
    operands: &[(Element, &[i64])],
    result: Option<Element>,
) -> Result<Kernel, Error> {
    let mut types = vec![result.map_or(u8::MAX, |element| element as u8)];
    for (element, shape) in operands {
        types.extend(shape.iter().map(|&extent| u8::from(extent == 1)).chain([2 + *element as u8]));
    }
    let (kernels, key) = (kernels(place), (place, formula.text().into_owned(), types));
    match kernels.get(&key) {
        Some(known) => Ok(known),
        None => Ok(kernels.get_or_put(key, new_einsum(place, formula, operands, result)?)),
    }
}

pub fn new_einsum(
    place: Place,
    formula: Formula,
    operands: &[(Element, &[i64])],
    result: Option<Element>,
) -> Result<Kernel, Error> {
    let Formula { subscripts, precision, path } = formula;
    compiler(place)?.einsum_along(subscripts, operands, result, precision, path.map(steps).as_deref())
}

/// The steps of a path as `_path.py` writes it. What is no number is no position either, and is refused as one.
pub fn steps(path: &str) -> Vec<Vec<i64>> {
    let step = |step: &str| step.split_terminator(',').map(|position| position.parse().unwrap_or(i64::MAX)).collect();
    path.split_terminator(';').map(step).collect()
}

/// The compiler of the tasks that this process runs for others. Each takes one thread of a CPU, and reads no tuning
/// file, so that its bits do not depend on the worker.
pub fn for_tasks(device: &str) -> Result<Compiler, Error> {
    static OF_TASKS: Mutex<BTreeMap<String, Compiler>> = Mutex::new(BTreeMap::new());
    if let Some(known) = OF_TASKS.lock().get(device) {
        return Ok(known.clone());
    }
    let new = Compiler::new(einsmith::open_with_threads(Some(device), Some(1))?).without_tunings();
    Ok(OF_TASKS.lock().entry(device.to_owned()).or_insert(new).clone())
}

pub fn compiler(place: Place) -> Result<Compiler, Error> {
    if let Some(known) = COMPILERS.lock().get(&place) {
        return Ok(known.clone());
    }
    let new = Compiler::new(einsmith::open_device(Some(&place.name()))?);
    Ok(COMPILERS.lock().entry(place).or_insert(new).clone())
}

/// Refuses an `out` that holds neither `element`, the framework's type for the result, nor every operand.
///
/// As in NumPy, an `out` may be wider, and then sets the precision.
pub fn check_out(operands: &[(Element, &[i64])], element: Option<Element>, out: Element) -> Result<(), Failure> {
    let of_operands = result_type(operands.iter().map(|(element, _)| *element).chain([out]));
    let common = element.map_or(of_operands, |element| result_type([element, out].into_iter()));
    if common != out && of_operands != out {
        return Err(type_error(format!("`out` has type {out}, which cannot hold a result of type {common}")).into());
    }
    Ok(())
}

/// Each pair of element types whose second holds the first, by NumPy's rule, with the types that NumPy lacks.
#[pyfunction]
pub fn safe_casts() -> Vec<(String, String)> {
    let pairs = Element::UNPACKED.into_iter().flat_map(|narrow| Element::UNPACKED.map(|wide| (narrow, wide)));
    let safe = pairs.filter(|&(narrow, wide)| result_type([narrow, wide].into_iter()) == wide);
    safe.map(|(narrow, wide)| (narrow.to_string(), wide.to_string())).collect()
}
