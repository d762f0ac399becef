//! One custom call of an XLA program, and its kernels.
//!
//! Its attributes and its buffers say all of what it computes, so it means the same in any process. That keeps JAX's
//! persistent cache of programs right.

use crate::dlpack::Place;
use crate::kernels;
use crate::plan::outline;
use einsmith::{Error, Kernel, Occasion, Specialize};
use einsmith_compiler::program::Source;
use einsmith_runtime::{Binding, Element, Number, Order, Problem, Signature};
use std::str::FromStr;
use std::sync::Arc;

#[derive(PartialEq, Eq, Hash)]
pub struct Site {
    pub place: Place,
    /// By name. An einsum has `subscripts` and `precision`, and may have `path`. A contraction has `source` and `name`, and may have
    /// `scalars` and `sizes`, which read like `n=3 scale=0.5 z=1.0,-2.0`. Both may have `max_workspace`.
    pub attributes: Vec<(String, String)>,
    /// The inputs that are tensors, and then the results.
    pub tensors: Vec<Tensor>,
}

/// A dense, row-major array.
#[derive(PartialEq, Eq, Hash)]
pub struct Tensor {
    pub element: Element,
    pub shape: Vec<i64>,
    pub alignment: u64,
}

/// A site's launches.
pub struct Bound {
    pub kernel: Kernel,
    pub binding: Binding,
}

impl Site {
    /// The shape's own kernels, within the site's cap. They need at most `room` bytes of workspace, if that is given.
    pub fn bind(&self, room: Option<u64>, occasion: Occasion) -> Result<Bound, Error> {
        let kernel = self.kernel()?.with_specialize(Specialize::Always);
        let problem = self.problem(kernel.signature())?;
        let within = |cap: Option<u64>| {
            let kernel = cap.map_or_else(|| kernel.clone(), |cap| kernel.with_max_workspace(cap));
            kernel.choose(&problem, occasion).map(|choice| choice.binding)
        };
        let mut binding = within(self.attribute("max_workspace").map(parse).transpose()?.or(room))?;
        // The room was measured for another device, or for other settings.
        if room.is_some_and(|room| binding.workspace_bytes() as u64 > room) {
            binding = within(room)?;
        }
        Ok(Bound { kernel, binding })
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    fn pairs(&self, name: &str) -> impl Iterator<Item = Result<(&str, &str), Error>> {
        let pairs = self.attribute(name).unwrap_or_default().split_whitespace();
        pairs.map(|pair| pair.split_once('=').ok_or_else(|| malformed(pair)))
    }

    fn kernel(&self) -> Result<Kernel, Error> {
        if let Some((text, name)) = self.attribute("source").zip(self.attribute("name")) {
            return kernels::of_source(self.place, &Arc::new(Source::new("<contraction>", text)), name);
        }
        let (subscripts, (result, operands)) =
            self.attribute("subscripts").zip(self.tensors.split_last()).ok_or_else(|| malformed("no program"))?;
        let operands = Vec::from_iter(operands.iter().map(|tensor| (tensor.element, &tensor.shape[..])));
        let precision = parse(self.attribute("precision").unwrap_or_default())?;
        let formula = kernels::Formula { subscripts, precision, path: self.attribute("path") };
        kernels::of_einsum(self.place, formula, &operands, Some(result.element))
    }

    fn problem(&self, signature: &Signature) -> Result<Problem, Error> {
        let mut builder = signature.problem();
        for pair in self.pairs("sizes") {
            let (name, value) = pair?;
            builder.size(name, parse(value)?)?;
        }
        for pair in self.pairs("scalars") {
            let (name, value) = pair?;
            builder.scalar(name, number(value)?)?;
        }
        let parameters = signature.parameters.iter().filter(|parameter| parameter.shape.is_some());
        if parameters.clone().count() != self.tensors.len() {
            return Err(malformed(&format!("{} arrays for `{signature}`", self.tensors.len())));
        }
        for (parameter, Tensor { element, shape, alignment }) in parameters.zip(&self.tensors) {
            let strides = Order::RowMajor.strides(shape);
            builder.argument(&parameter.name, &outline(*element, *alignment, shape, &strides))?;
        }
        Ok(builder.build()?)
    }
}

fn number(text: &str) -> Result<Number, Error> {
    match text.split_once(',') {
        Some((real, imaginary)) => Ok(Number::Complex(parse(real)?, parse(imaginary)?)),
        None => parse(text).map(Number::Integer).or_else(|_| parse(text).map(Number::Float)),
    }
}

fn parse<T: FromStr>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|_| malformed(text))
}

pub fn malformed(what: &str) -> Error {
    Error::Internal(format!("XLA's custom call is not one that einsmith makes: it has {what}"))
}
