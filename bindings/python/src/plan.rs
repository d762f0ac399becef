//! All of a call that does not depend on addresses. It is planned once and kept.

use crate::dlpack::{Array, Place};
use crate::error::Failure;
use crate::kernels::{Formula, Home};
use crate::names::names;
use crate::{kernels, order, signals};
use einsmith::{Choice, Kernel, Occasion, Recent};
use einsmith_runtime::{Argument, Element, Number, Order, Problem, Stream, View};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::sync::{Arc, LazyLock};

/// The alignment past which no kernel is faster, and which every framework's allocator gives.
pub const USEFUL_ALIGNMENT: u64 = 16;
/// The alignment of a workspace, which not every framework's allocator gives.
pub const WORKSPACE_ALIGNMENT: usize = 256;
/// Past this many plans, those that were used longest ago are forgotten. Making one again compiles nothing.
const MOST_PLANS: usize = 4096;

/// An argument of a call.
pub enum Operand<'py> {
    Array(Array<'py>),
    Scalar(Number),
}

/// What is to be computed.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Einsum { formula: Formula<'a>, element: Option<Element> },
    Named { home: &'a Home, name: &'a str, sizes: &'a [(String, i64)] },
}

type OfEinsum = fn(Place, Formula, &[(Element, &[i64])], Option<Element>) -> Result<Kernel, einsmith::Error>;

/// All that decides a [`Plan`].
#[derive(PartialEq, Eq, Hash)]
pub struct Key(Vec<i64>);

/// What calls with one [`Key`] have in common.
pub struct Plan {
    pub kernel: Kernel,
    pub choice: Choice,
    /// The framework's functions that allocate, where something must be.
    pub new_results: NewResults,
    pub new_workspace: Option<Py<PyAny>>,
    /// The key holds its address, which must not be reused.
    _home: Option<Home>,
}

type NewResults = Vec<Option<Py<PyAny>>>;

type Plans = Recent<Key, Arc<Plan>, MOST_PLANS>;

/// One table for each device.
pub fn plans() -> &'static [Plans; Place::TABLES] {
    static PLANS: LazyLock<[Plans; Place::TABLES]> = LazyLock::new(Default::default);
    &PLANS
}

pub fn result_array<'py>(framework: &Bound<'py, PyAny>, result: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
    let array = Array::read(framework, framework.call_method1(&names(framework.py()).export_result, (result,))?)?;
    if array.is_read_only { Err(PyValueError::new_err("`out` is read-only")) } else { Ok(array) }
}

pub fn allocate<'py>(
    framework: &Bound<'py, PyAny>,
    new: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyAny>, Array<'py>)> {
    let object = new.call0()?;
    let exported = framework.call_method1(&names(framework.py()).export_new, (&object,))?;
    Ok((object, Array::read(framework, exported)?))
}

impl<'py> Operand<'py> {
    pub fn array(framework: &Bound<'py, PyAny>, array: &Bound<'py, PyAny>) -> PyResult<Operand<'py>> {
        Array::read(framework, framework.call_method1(&names(framework.py()).export, (array,))?).map(Operand::Array)
    }

    pub fn as_array(&self) -> Option<&Array<'py>> {
        if let Operand::Array(array) = self { Some(array) } else { None }
    }

    fn outline(&self) -> Argument<'static> {
        match self {
            Operand::Array(array) => array.outline(),
            Operand::Scalar(value) => Argument::Scalar(*value),
        }
    }
}

pub fn outline(element: Element, address: u64, shape: &[i64], strides: &[i64]) -> Argument<'static> {
    // SAFETY: the view only poses a problem, and no device is given it.
    unsafe { View::from_raw(element, address, shape, strides) }.into()
}

pub fn useful_alignment(address: u64) -> u64 {
    1 << (address | USEFUL_ALIGNMENT).trailing_zeros()
}

impl Array<'_> {
    /// An address that has only the useful part of this one's alignment.
    fn typical_address(&self) -> u64 {
        useful_alignment(self.address)
    }

    /// The array as far as it chooses the code.
    fn outline(&self) -> Argument<'static> {
        outline(self.element, self.typical_address(), &self.shape, &self.strides)
    }

    fn describe(&self, numbers: &mut Vec<i64>) {
        numbers.extend([self.element as i64, self.typical_address() as i64, self.shape.len() as i64]);
        numbers.extend_from_slice(&self.shape);
        numbers.extend_from_slice(&self.strides);
    }
}

/// A call, before anything is allocated for it.
pub struct Request<'a, 'py> {
    pub framework: &'a Bound<'py, PyAny>,
    pub origin: Origin<'a>,
    pub place: Place,
    pub stream: Stream,
    /// Whether the framework orders its own work on that stream.
    pub is_ordered: bool,
    pub inputs: &'a [Operand<'py>],
    /// One entry for each result.
    pub out: &'a [Option<Array<'py>>],
    pub max_workspace: Option<u64>,
}

impl<'py> Request<'_, 'py> {
    pub fn plan(&self) -> Result<Arc<Plan>, Failure> {
        let (plans, key) = (&plans()[self.place.table()], self.key());
        let (kernel, is_hot) = match plans.get(&key) {
            Some(plan) if !plan.choice.is_provisional() => return Ok(plan),
            Some(plan) if !plan.choice.is_outgrown() && !plan.kernel.device().is_capturing(self.stream) => {
                return Ok(plan);
            }
            Some(plan) => (plan.kernel.clone(), true),
            None => (kernels::configured(self.kernel(kernels::of_einsum)?, self.max_workspace), false),
        };
        let occasion = match kernel.device().is_capturing(self.stream) {
            true => Occasion::Prepare,
            false if is_hot => Occasion::Hot,
            false => Occasion::Call,
        };
        let plan = Arc::new(self.new_plan(kernel, occasion)?);
        plans.put(key, Arc::clone(&plan));
        // Forgetting may unload a kernel, which waits for the device and so would ruin a capture.
        if occasion != Occasion::Prepare {
            plans.trim();
            kernels::kernels(self.place).trim();
        }
        Ok(plan)
    }

    fn key(&self) -> Key {
        let (text, kind) = match self.origin {
            Origin::Einsum { formula, element } => (formula.text(), element.map_or(-1, |it| it as i64)),
            Origin::Named { home, name, sizes } => {
                (if sizes.is_empty() { name.into() } else { format!("{name} {sizes:?}").into() }, home.address())
            }
        };
        let mut numbers = Vec::with_capacity(64);
        numbers.push(text.len() as i64);
        numbers.extend(
            text.as_bytes().chunks(8).map(|bytes| bytes.iter().fold(0, |word, &byte| word << 8 | i64::from(byte))),
        );
        let device = self.place.ordinal().map_or(-1, i64::from);
        numbers.extend([self.framework.as_ptr() as i64, kind, device, self.inputs.len() as i64]);
        numbers.push(self.max_workspace.map_or(-1, |bytes| bytes.min(i64::MAX as u64) as i64));
        for input in self.inputs {
            match *input {
                Operand::Array(ref array) => array.describe(&mut numbers),
                Operand::Scalar(Number::Integer(value)) => numbers.extend([0, value as i64, (value >> 64) as i64]),
                Operand::Scalar(value) => {
                    numbers.extend([1, value.real().to_bits() as i64, value.imaginary().to_bits() as i64])
                }
            }
        }
        for out in self.out {
            match out {
                Some(out) => out.describe(&mut numbers),
                None => numbers.push(-1),
            }
        }
        Key(numbers)
    }

    fn kernel(&self, of_einsum: OfEinsum) -> Result<Kernel, Failure> {
        let (py, place) = (self.framework.py(), self.place);
        let (formula, element) = match self.origin {
            Origin::Named { home, name, .. } => {
                let arrays = self.inputs.iter().map(Operand::as_array).chain(self.out.iter().map(Option::as_ref));
                let tensors = Vec::from_iter(arrays.map(|array| array.map(|it| (it.element, it.shape.len()))));
                let instance = || home.kernel(place, name)?.instance_for(tensors.into_iter());
                return Ok(signals::detach(py, instance)??);
            }
            Origin::Einsum { formula, element } => (formula, element),
        };
        let operands =
            Vec::from_iter(self.inputs.iter().filter_map(Operand::as_array).map(|it| (it.element, &it.shape[..])));
        let out = self.out[0].as_ref().map(|out| out.element);
        out.map_or(Ok(()), |out| kernels::check_out(&operands, element, out))?;
        Ok(signals::detach(py, || of_einsum(place, formula, &operands, out.or(element)))??)
    }

    /// The kernel, its problem, and the function that makes each result that `out` lacks. It compiles nothing.
    pub fn posed(&self) -> Result<(Kernel, Problem, NewResults), Failure> {
        let kernel = kernels::configured(self.kernel(kernels::of_einsum)?, self.max_workspace);
        let (problem, new_results) = self.pose(&kernel).map_err(|error| self.in_the_subscripts(error))?;
        Ok((kernel, problem, new_results))
    }

    /// Extents that do not match are best shown there.
    fn in_the_subscripts(&self, error: Failure) -> Failure {
        self.kernel(kernels::new_einsum).err().unwrap_or(error)
    }

    fn pose(&self, kernel: &Kernel) -> Result<(Problem, NewResults), Failure> {
        let sizes = if let Origin::Named { sizes, .. } = self.origin { sizes } else { &[] };
        let signature = kernel.signature();
        let mut builder = signature.problem();
        for (extent, value) in sizes {
            builder.size(extent, *value)?;
        }
        for (position, input) in self.inputs.iter().enumerate() {
            builder.argument_at(position, &input.outline())?;
        }
        for (result, out) in signature.results().iter().zip(self.out) {
            out.iter().try_for_each(|out| builder.argument(&result.name, &out.outline()).map(drop))?;
        }
        let (sized, mut new_results) = (builder.build()?, Vec::new());
        for (position, out) in signature.result_positions().zip(self.out) {
            let (result, shape) = (&signature.parameters[position], sized.shape(signature, position));
            if let (None, Some(strides)) = (out, order::strides(self, signature, &shape)?) {
                builder.argument(&result.name, &outline(result.element, USEFUL_ALIGNMENT, &shape, &strides))?;
                let arguments = (result.element.to_string(), shape, strides);
                new_results.push(Some(self.framework.call_method1("strided_allocator", arguments)?.unbind()));
                continue;
            }
            let new = out.is_none().then(|| self.allocator(result.element, &shape, result.order)).transpose()?;
            if let Some(new) = &new {
                let outline = match result.order {
                    Order::RowMajor => outline(result.element, USEFUL_ALIGNMENT, &shape, &result.order.strides(&shape)),
                    // Not every framework can make such an array.
                    Order::ColumnMajor => allocate(self.framework, new)?.1.outline(),
                };
                builder.argument(&result.name, &outline)?;
            }
            new_results.push(new.map(Bound::unbind));
        }
        Ok((builder.build()?, new_results))
    }

    fn new_plan(&self, kernel: Kernel, occasion: Occasion) -> Result<Plan, Failure> {
        let home = if let Origin::Named { home, .. } = self.origin { Some(home.clone()) } else { None };
        let (problem, new_results) = self.pose(&kernel).map_err(|error| self.in_the_subscripts(error))?;
        let choice = signals::detach(self.framework.py(), || kernel.choose(&problem, occasion))??;
        let bytes = choice.binding.workspace_bytes();
        let new_workspace =
            (bytes > 0).then(|| self.allocator(Element::U8, &[(bytes + WORKSPACE_ALIGNMENT) as i64], Order::RowMajor));
        let new_workspace = new_workspace.transpose()?.map(Bound::unbind);
        Ok(Plan { kernel, choice, new_results, new_workspace, _home: home })
    }

    /// The framework's function that makes a new dense array on the call's device.
    pub fn allocator(&self, element: Element, shape: &[i64], order: Order) -> PyResult<Bound<'py, PyAny>> {
        let (shape, is_column_major) = (PyTuple::new(self.framework.py(), shape)?, order == Order::ColumnMajor);
        self.framework.call_method1("allocator", (self.place.ordinal(), element.to_string(), shape, is_column_major))
    }
}
