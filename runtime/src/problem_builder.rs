//! Works out a [`Problem`] from sizes, shapes or arguments, and checks it against the signature.

use crate::strided::{self, LARGEST};
use crate::{Argument, ArgumentLayout, CallError, Kind, Number, Problem, Signature, View};
use crate::{Element, HostExpr, LARGEST_SUBSCRIPT, SliceBounds, SubscriptRange};

/// Gathers what is known of a call. A scalar that is left out has its declared value, or else 1. Tensors default to
/// dense and fully aligned.
#[derive(Clone, Debug)]
pub struct ProblemBuilder<'a> {
    signature: &'a Signature,
    extents: Vec<Option<(i64, Origin)>>,
    scalars: Vec<Option<Number>>,
    strides: Vec<Option<Vec<i64>>>,
    alignments: Vec<u32>,
}

/// Where an extent's value came from.
#[derive(Clone, Copy, Debug)]
enum Origin {
    Size,
    Formula,
    Axis {
        parameter: usize,
        axis: usize,
    },
    /// The last axis of a packed parameter, which was given as an array of this type.
    Packed {
        parameter: usize,
        element: Element,
    },
}

impl Signature {
    /// Starts a [`Problem`] from named sizes, shapes, scalars and strides.
    pub fn problem(&self) -> ProblemBuilder<'_> {
        let parameters = self.parameters.len();
        ProblemBuilder {
            signature: self,
            extents: vec![None; self.extents.len()],
            scalars: vec![None; parameters],
            strides: vec![None; parameters],
            alignments: vec![256; parameters],
        }
    }

    /// The problem that `arguments` pose: one for each parameter, the results last.
    pub fn problem_of(&self, arguments: &[Argument]) -> Result<Problem, CallError> {
        let expected = self.parameters.len();
        if arguments.len() != expected {
            return Err(CallError::Count { expected, given: arguments.len(), signature: self.to_string() });
        }
        let mut builder = self.problem();
        for (position, argument) in arguments.iter().enumerate() {
            builder.set_argument(position, argument)?;
        }
        builder.build()
    }
}

impl ProblemBuilder<'_> {
    /// Gives an extent. It is an error to give another value than it has.
    pub fn size(&mut self, extent: &str, value: i64) -> Result<&mut Self, CallError> {
        let names = self.signature.extents.iter().map(|extent| extent.name.as_str());
        let position = self.signature.extent(extent).ok_or_else(|| self.unknown("extent", extent, names))?;
        self.set_extent(position, value, Origin::Size)?;
        Ok(self)
    }

    /// Gives the extents of a tensor's axes. For a packed type too, they count elements.
    pub fn shape(&mut self, tensor: &str, shape: &[i64]) -> Result<&mut Self, CallError> {
        self.set_shape(self.find(tensor, true)?, shape)?;
        Ok(self)
    }

    /// Gives a tensor's strides, in place of any earlier ones. They count elements, or bytes for a packed type.
    pub fn strides(&mut self, tensor: &str, strides: &[i64]) -> Result<&mut Self, CallError> {
        let position = self.find(tensor, true)?;
        if self.axes(position).len() != strides.len() {
            return Err(self.misfit(position, format!("{} strides, {strides:?}", strides.len())));
        }
        self.strides[position] = Some(strides.to_vec());
        Ok(self)
    }

    /// Gives a scalar, in place of any earlier value. Floats are rounded to its type; an integer must fit.
    pub fn scalar(&mut self, scalar: &str, value: impl Into<Number>) -> Result<&mut Self, CallError> {
        self.set_scalar(self.find(scalar, false)?, value.into())?;
        Ok(self)
    }

    /// Gives a parameter's argument: a scalar's value, or a tensor's shape, strides and alignment.
    pub fn argument(&mut self, parameter: &str, argument: &Argument) -> Result<&mut Self, CallError> {
        let names = self.signature.parameters.iter().map(|parameter| parameter.name.as_str());
        let position =
            self.signature.parameter(parameter).ok_or_else(|| self.unknown("parameter", parameter, names))?;
        self.set_argument(position, argument)?;
        Ok(self)
    }

    /// As [`argument`](Self::argument), for the parameter at `position`.
    #[doc(hidden)]
    pub fn argument_at(&mut self, position: usize, argument: &Argument) -> Result<(), CallError> {
        self.set_argument(position, argument)
    }

    /// Whether the extent of that name has been given.
    pub fn has_size(&self, extent: &str) -> bool {
        self.signature.extent(extent).is_some_and(|position| self.extents[position].is_some())
    }

    /// Evaluates the `where` formulas and checks the whole.
    pub fn build(&self) -> Result<Problem, CallError> {
        self.check_given()?;
        let extents = self.extents.iter().map(|extent| extent.map_or(0, |(value, _)| value)).collect();
        let scalar = |position: usize| {
            ArgumentLayout::Scalar(self.scalars[position].unwrap_or_else(|| self.signature.left_out(position)))
        };
        let mut problem = Problem { extents, arguments: (0..self.scalars.len()).map(scalar).collect() };
        self.signature.slice_bounds.iter().try_for_each(|bounds| check_slice(bounds, &problem))?;
        self.derive_extents(&mut problem)?;
        self.check_equalities(&problem)?;
        let fits = |bound: &HostExpr| bound.evaluate(&problem, 0).is_some_and(|size| size <= LARGEST_SUBSCRIPT);
        if !self.signature.subscript_bounds.iter().all(fits) {
            return Err(CallError::SubscriptRange(self.signature.name.clone()));
        }
        self.signature.subscript_ranges.iter().try_for_each(|range| self.check_range(range, &problem))?;
        for (position, parameter) in self.signature.parameters.iter().enumerate() {
            if parameter.shape.is_some() {
                problem.arguments[position] = self.layout(position, &problem)?;
            }
        }
        Ok(problem)
    }

    fn set_argument(&mut self, position: usize, argument: &Argument) -> Result<(), CallError> {
        let parameter = &self.signature.parameters[position];
        match (argument, &parameter.shape) {
            (Argument::Scalar(value), None) => self.set_scalar(position, *value),
            (Argument::Scalar(value), Some(_)) => Err(self.misfit(position, format!("the scalar {value}"))),
            (Argument::Tensor(view), Some(_)) if parameter.element.is_passed_as(view.element()) => {
                if parameter.element.is_packed() {
                    self.set_packed(position, view)?;
                } else {
                    self.set_shape(position, view.shape())?;
                    self.strides[position] = Some(view.strides().to_vec());
                }
                if !view.shape().contains(&0) {
                    let needed = parameter.element.real().bytes();
                    check_address(view.address(), needed, || format!("`{}`", parameter.name))?;
                    self.alignments[position] = strided::alignment(view.address());
                }
                Ok(())
            }
            (Argument::Tensor(view), _) => {
                Err(self.misfit(position, format!("a tensor of type {}{:?}", view.element(), view.shape())))
            }
        }
    }

    /// Takes the bytes of `view` for pairs of elements along its last axis.
    fn set_packed(&mut self, position: usize, view: &View) -> Result<(), CallError> {
        self.check_rank(position, view.shape())?;
        let (bytes, last) = (i64::from(view.element().bytes()), view.shape().len() - 1);
        let mut strides: Vec<_> = view.strides().iter().map(|stride| stride.saturating_mul(bytes)).collect();
        if bytes > 1 {
            if view.strides()[last] != 1 && view.shape()[last] > 1 && !view.shape().contains(&0) {
                return Err(CallError::PackedStride {
                    declaration: self.signature.declaration(&self.signature.parameters[position]),
                    element: view.element(),
                    stride: view.strides()[last],
                });
            }
            strides[last] = 1;
        }
        self.strides[position] = Some(strides);
        view.shape().iter().enumerate().try_for_each(|(axis, &extent)| {
            let (each, origin) = match axis == last {
                true => (2 * bytes, Origin::Packed { parameter: position, element: view.element() }),
                false => (1, Origin::Axis { parameter: position, axis }),
            };
            self.set_extent(self.axes(position)[axis], extent.saturating_mul(each), origin)
        })
    }

    fn axes(&self, position: usize) -> &[usize] {
        self.signature.parameters[position].shape.as_deref().unwrap_or_default()
    }

    fn find(&self, name: &str, is_tensor: bool) -> Result<usize, CallError> {
        let parameters = &self.signature.parameters;
        let found = self.signature.parameter(name).filter(|&found| parameters[found].shape.is_some() == is_tensor);
        let alike = parameters.iter().filter(|parameter| parameter.shape.is_some() == is_tensor);
        let kind = if is_tensor { "tensor" } else { "scalar" };
        found.ok_or_else(|| self.unknown(kind, name, alike.map(|parameter| parameter.name.as_str())))
    }

    fn check_rank(&self, parameter: usize, shape: &[i64]) -> Result<(), CallError> {
        if self.axes(parameter).len() != shape.len() {
            return Err(self.misfit(parameter, format!("a tensor of rank {}, with shape {shape:?}", shape.len())));
        }
        Ok(())
    }

    fn set_shape(&mut self, parameter: usize, shape: &[i64]) -> Result<(), CallError> {
        self.check_rank(parameter, shape)?;
        (0..shape.len()).try_for_each(|axis| {
            self.set_extent(self.axes(parameter)[axis], shape[axis], Origin::Axis { parameter, axis })
        })
    }

    fn set_extent(&mut self, extent: usize, value: i64, origin: Origin) -> Result<(), CallError> {
        self.check_extent(extent, value, origin)?;
        self.extents[extent].get_or_insert((value, origin));
        Ok(())
    }

    fn check_extent(&self, extent: usize, value: i64, origin: Origin) -> Result<(), CallError> {
        match self.extents[extent] {
            _ if !(0..=LARGEST).contains(&value) => Err(CallError::ExtentRange(self.describe(extent, value, origin))),
            Some((known, known_origin)) if known != value => Err(CallError::ExtentMismatch {
                first: self.describe(extent, known, known_origin),
                second: self.describe(extent, value, origin),
                reason: format!("the contraction is `{}`", self.signature),
            }),
            _ => Ok(()),
        }
    }

    fn set_scalar(&mut self, position: usize, value: Number) -> Result<(), CallError> {
        let parameter = &self.signature.parameters[position];
        let rounded = parameter.element.round(value);
        let fits = match (parameter.element.kind(), value) {
            (Kind::Complex, _) => true,
            (Kind::Float, _) => value.imaginary() == 0.0,
            (_, Number::Integer(_)) => rounded == value,
            _ => rounded.real() == value.real() && value.imaginary() == 0.0,
        };
        if !fits {
            return Err(CallError::Scalar { name: parameter.name.clone(), element: parameter.element, value });
        }
        self.scalars[position] = Some(rounded);
        Ok(())
    }

    fn check_given(&self) -> Result<(), CallError> {
        let extents = self.signature.extents.iter().zip(&self.extents);
        let missing: Vec<_> = extents
            .filter(|(extent, given)| extent.formula.is_none() && given.is_none())
            .map(|(extent, _)| extent.name.as_str())
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(CallError::MissingSize {
            names: format!("`{}`", missing.join("`, `")),
            example: missing.join("=64,") + "=64",
        })
    }

    fn derive_extents(&self, problem: &mut Problem) -> Result<(), CallError> {
        for (position, extent) in self.signature.extents.iter().enumerate() {
            let Some(formula) = &extent.formula else { continue };
            let value =
                formula.evaluate(problem, 0).ok_or_else(|| CallError::Overflow(format!("`{}`", extent.name)))?;
            self.check_extent(position, value, Origin::Formula)?;
            problem.extents[position] = value;
        }
        Ok(())
    }

    fn check_equalities(&self, problem: &Problem) -> Result<(), CallError> {
        let differs = |[a, b]: [usize; 2]| problem.extents[a] != problem.extents[b];
        let Some(broken) = self.signature.equalities.iter().find(|equality| differs(equality.extents)) else {
            return Ok(());
        };
        let [first, second] = broken.extents.map(|extent| {
            let origin = self.extents[extent].map_or(Origin::Formula, |(_, origin)| origin);
            self.describe(extent, problem.extents[extent], origin)
        });
        Err(CallError::ExtentMismatch { first, second, reason: format!("`{}` needs them to be equal", broken.place) })
    }

    fn check_range(&self, range: &SubscriptRange, problem: &Problem) -> Result<(), CallError> {
        let value = |value: &HostExpr| {
            value.evaluate(problem, 0).ok_or_else(|| CallError::SubscriptRange(self.signature.name.clone()))
        };
        if range.loops.iter().any(|extent| extent.evaluate(problem, 0) == Some(0)) {
            return Ok(());
        }
        let (ends, extent) = ([value(&range.ends[0])?, value(&range.ends[1])?], value(&range.extent)?);
        let Some(position) = ends.into_iter().find(|end| !(0..extent).contains(end)) else { return Ok(()) };
        let neutral = match &*range.user {
            "max" | "argmax" | "logsumexp" => "-inf",
            "min" | "argmin" => "inf",
            "prod" => "1",
            _ => "true",
        };
        let place = &range.place;
        Err(CallError::Outside {
            cause: format!(
                "under `{}`, `{place}` reaches position {position} of axis {}, whose extent is {extent}",
                range.user, range.axis
            ),
            help: format!(
                "say what is outside the tensor: `{place} else {neutral}` leaves those positions out, \
                 and `{place} else 0` counts them as 0"
            ),
        })
    }

    fn layout(&self, position: usize, problem: &Problem) -> Result<ArgumentLayout, CallError> {
        let (parameter, shape) = (&self.signature.parameters[position], problem.stored_shape(self.signature, position));
        if let Some(&last) = self.axes(position).last()
            && parameter.element.is_packed()
            && problem.extents[last] % 2 != 0
        {
            let origin = self.extents[last].map_or(Origin::Formula, |(_, origin)| origin);
            let extent = self.describe(last, problem.extents[last], origin);
            return Err(CallError::PackedExtent { extent, declaration: self.signature.declaration(parameter) });
        }
        let mut strides = self.strides[position].clone().unwrap_or_else(|| parameter.order.strides(&shape));
        let span = strided::span(&shape, &strides);
        let count = shape.iter().fold(1i64, |count, &extent| count.saturating_mul(extent));
        if span.end.saturating_sub(span.start).max(count) > LARGEST {
            return Err(CallError::TooLarge { name: parameter.name.clone(), shape, strides });
        }
        // Any stride still past the limit is never stepped along, and frameworks leave arbitrary numbers there.
        strides.iter_mut().filter(|stride| stride.unsigned_abs() > LARGEST as u64).for_each(|stride| *stride = 0);
        Ok(ArgumentLayout::Tensor { strides, alignment: self.alignments[position] })
    }

    fn describe(&self, extent: usize, value: i64, origin: Origin) -> String {
        let name = &self.signature.extents[extent].name;
        match origin {
            Origin::Size => format!("`{name}` is given as {value}"),
            Origin::Formula => format!("the contraction makes `{name}` {value}"),
            Origin::Axis { parameter, axis } => {
                format!("`{name}` is {value} on axis {axis} of `{}`", self.signature.parameters[parameter].name)
            }
            Origin::Packed { parameter, element } => {
                let (tensor, each) = (&self.signature.parameters[parameter].name, 2 * element.bytes());
                let word = if element.is_packed() { "byte".to_owned() } else { element.to_string() };
                format!("`{name}` is {value} on the last axis of `{tensor}`, at {each} elements in each {word}")
            }
        }
    }

    fn misfit(&self, position: usize, given: String) -> CallError {
        CallError::Argument { declaration: self.signature.declaration(&self.signature.parameters[position]), given }
    }

    fn unknown<'n>(&self, kind: &'static str, name: &str, known: impl Iterator<Item = &'n str>) -> CallError {
        let known = known.collect::<Vec<_>>().join(", ");
        let known = if known.is_empty() { "none".to_owned() } else { known };
        CallError::UnknownName { contraction: self.signature.name.clone(), kind, name: name.to_owned(), known }
    }
}

fn check_slice(
    SliceBounds { place, axis, start, end, extent }: &SliceBounds,
    problem: &Problem,
) -> Result<(), CallError> {
    let value = |value: &HostExpr| value.evaluate(problem, 0).ok_or_else(|| CallError::Overflow(format!("`{place}`")));
    let (start, extent) = (value(start)?, value(extent)?);
    let taken = match end.as_ref().map(value).transpose()? {
        // An extent that `where` makes negative has an error of its own.
        _ if extent < 0 => return Ok(()),
        Some(end) if 0 <= start && start <= end && end <= extent => return Ok(()),
        None if (0..extent).contains(&start) => return Ok(()),
        Some(end) => format!("{start}:{end}"),
        None => format!("position {start}"),
    };
    Err(CallError::Slice { place: place.clone(), taken, axis: *axis, extent })
}

/// Refuses an address that is null or no multiple of `needed`.
pub(crate) fn check_address(address: u64, needed: u32, name: impl FnOnce() -> String) -> Result<(), CallError> {
    if address == 0 || strided::alignment(address) < needed {
        return Err(CallError::Address { name: name(), address, needed });
    }
    Ok(())
}
