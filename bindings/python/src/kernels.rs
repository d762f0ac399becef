//! The process's kernels. They are kept for good, because a CUDA graph may hold their code.

use crate::dlpack::Place;
use crate::error::{Failure, type_error};
use einsmith::{Compiler, Error, Kernel};
use einsmith_compiler::program::{Einsum, EinsumOperand, Source};
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::{Element, interrupt};
use std::collections::BTreeMap;
use std::sync::Arc;

static COMPILERS: Mutex<BTreeMap<Place, Compiler>> = Mutex::new(BTreeMap::new());
/// By device, source text and name.
static KERNELS: Mutex<BTreeMap<(Place, String, String), Kernel>> = Mutex::new(BTreeMap::new());

/// The kernel of the contraction `name` of `source`. Where threads make one at once, all get the first.
pub fn kernel(place: Place, source: &Arc<Source>, name: &str) -> Result<Kernel, Error> {
    let key = (place, source.text.to_string(), name.to_owned());
    if let Some(known) = KERNELS.lock().get(&key) {
        return Ok(known.clone());
    }
    let (compiler, source) = (compiler(place)?, Arc::clone(source));
    let kernels = interrupt::abandonable(move || compiler.compile(&source.name, &source.text))??;
    let found = kernels.into_iter().find(|one| one.signature().name == name);
    let new = found.ok_or_else(|| Error::Internal(format!("the contraction `{name}` has no kernel")))?;
    Ok(KERNELS.lock().entry(key).or_insert(new).clone())
}

fn compiler(place: Place) -> Result<Compiler, Error> {
    if let Some(known) = COMPILERS.lock().get(&place) {
        return Ok(known.clone());
    }
    let new = Compiler::new(einsmith::open_device(Some(&place.name()))?);
    Ok(COMPILERS.lock().entry(place).or_insert(new).clone())
}

/// The type that NumPy gives the result of `einsum`.
pub fn result_element(einsum: &Einsum, operands: &[EinsumOperand]) -> Result<Element, Failure> {
    Ok(einsmith_compiler::program::check(&einsum.write(operands, None)?)?[0].signature().result().element)
}

/// The source for `subscripts`, whose result has the type of `out`, or else `element`, or else the one NumPy gives.
///
/// As in NumPy, an `out` may be wider, and then sets the precision. It must hold `element`, or every operand.
pub fn einsum_source(
    subscripts: &str,
    operands: &[EinsumOperand],
    element: Option<Element>,
    out: Option<Element>,
) -> Result<Source, Failure> {
    let source = Einsum::parse(subscripts)?.write(operands, out.or(element))?;
    let Some(out) = out else { return Ok(source) };
    let of_operands = promoted(operands.iter().map(|operand| operand.element).chain([out]))?;
    let common = element.map_or(Ok(of_operands), |element| promoted([element, out]))?;
    if common != out && of_operands != out {
        return Err(type_error(format!("`out` has type {out}, which cannot hold a result of type {common}")).into());
    }
    Ok(source)
}

fn promoted(elements: impl IntoIterator<Item = Element>) -> Result<Element, Failure> {
    let scalars: Vec<_> = elements.into_iter().map(|element| EinsumOperand { element, shape: None }).collect();
    result_element(&Einsum::parse(&",".repeat(scalars.len() - 1))?, &scalars)
}
