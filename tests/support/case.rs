//! A contraction with its sizes, views, data and schedule.

use super::{Outcome, TestDevice, Trial};
use einsmith_runtime::Number;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// The element at some coordinates.
pub(super) type Filler = Arc<dyn Fn(&[i64], &mut Rng) -> Number + Send + Sync>;

/// One call of one contraction. Unless it is told otherwise, its tensors are dense and hold seeded small integers,
/// its scalars are 1, its code is specialised, and its result must equal the reference's exactly.
#[derive(Clone, Default)]
pub struct Case {
    pub(super) source: String,
    pub(super) contraction: Option<String>,
    pub(super) sizes: Vec<(String, i64)>,
    pub(super) shapes: Vec<(String, Vec<i64>)>,
    pub(super) scalars: Vec<(String, Number)>,
    pub(super) strides: BTreeMap<String, Vec<i64>>,
    pub(super) offsets: BTreeMap<String, i64>,
    pub(super) fillers: BTreeMap<String, Filler>,
    pub(super) in_place: Option<String>,
    pub(super) schedule: String,
    pub(super) varying: Vec<String>,
    pub(super) is_general: bool,
    pub(super) is_approximate: bool,
    pub(super) seed: u64,
}

impl Case {
    /// The first contraction of `source`. Without [`Case::sizes`], its first `sizes` block gives the problem.
    pub fn new(source: impl Into<String>) -> Case {
        Case { source: source.into(), ..Case::default() }
    }

    pub fn source(self, source: String) -> Case {
        Case { source, ..self }
    }

    /// Takes the contraction of this name in place of the first.
    pub fn contraction(self, name: &str) -> Case {
        Case { contraction: Some(name.to_owned()), ..self }
    }

    pub fn sizes(mut self, sizes: &[(&str, i64)]) -> Case {
        self.sizes.extend(sizes.iter().map(|(name, size)| (name.to_string(), *size)));
        self
    }

    /// Gives the extents of a tensor's axes, whatever their names.
    pub fn shape(mut self, tensor: &str, shape: &[i64]) -> Case {
        self.shapes.push((tensor.to_owned(), shape.to_vec()));
        self
    }

    pub fn scalar(mut self, name: &str, value: impl Into<Number>) -> Case {
        self.scalars.push((name.to_owned(), value.into()));
        self
    }

    /// Whatever lies between the elements is NaN in a float tensor, and must be unchanged afterwards.
    pub fn strides(mut self, tensor: &str, strides: &[i64]) -> Case {
        self.strides.insert(tensor.to_owned(), strides.to_vec());
        self
    }

    /// Starts a tensor's memory this many elements past a multiple of 256 bytes.
    pub fn offset(mut self, tensor: &str, elements: i64) -> Case {
        self.offsets.insert(tensor.to_owned(), elements);
        self
    }

    /// Gives a tensor's elements by their coordinates.
    pub fn fill<N: Into<Number>>(
        mut self,
        tensor: &str,
        element: impl Fn(&[i64]) -> N + Send + Sync + 'static,
    ) -> Case {
        self.fillers.insert(tensor.to_owned(), Arc::new(move |at, _| element(at).into()));
        self
    }

    /// Draws a tensor's elements from the case's seed.
    pub fn draw<N: Into<Number>>(
        mut self,
        tensor: &str,
        element: impl Fn(&mut Rng) -> N + Send + Sync + 'static,
    ) -> Case {
        self.fillers.insert(tensor.to_owned(), Arc::new(move |_, rng| element(rng).into()));
        self
    }

    /// Makes the result the very same view as this input.
    pub fn in_place(self, input: &str) -> Case {
        Case { in_place: Some(input.to_owned()), ..self }
    }

    /// Replaces the source's schedule with these items.
    pub fn schedule(self, items: impl Into<String>) -> Case {
        Case { schedule: items.into(), ..self }
    }

    /// Keeps the code from being specialised on this extent.
    pub fn varying(mut self, extent: &str) -> Case {
        self.varying.push(extent.to_owned());
        self
    }

    /// Compiles the variant that assumes nothing beyond the signature.
    pub fn general(self) -> Case {
        Case { is_general: true, ..self }
    }

    /// Allows the reference's bound on rounding errors.
    pub fn approximate(self) -> Case {
        Case { is_approximate: true, ..self }
    }

    pub fn seed(self, seed: u64) -> Case {
        Case { seed, ..self }
    }

    /// Compiles, runs and compares with the reference; or says what went wrong.
    pub fn run(&self, device: &TestDevice) -> Result<Outcome, String> {
        let mut trial = Trial::new(self, device)?;
        let plan = trial.plan(&trial.given_schedules()?).map_err(|error| error.to_string())?;
        trial.run(plan)
    }

    /// As [`Case::run`], failing the test with the whole case.
    #[track_caller]
    pub fn check(&self, device: &TestDevice) -> Outcome {
        match self.run(device) {
            Ok(outcome) => outcome,
            Err(problem) => panic!("on {}: {problem}\n{self}", device.name),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nsizes {:?}", self.source.trim(), self.sizes)?;
        self.scalars.iter().try_for_each(|(name, value)| write!(f, ", {name} = {value}"))?;
        self.strides.iter().try_for_each(|(tensor, strides)| write!(f, ", strides {tensor} = {strides:?}"))?;
        self.offsets.iter().try_for_each(|(tensor, offset)| write!(f, ", {tensor} starts at {offset}"))?;
        self.in_place.iter().try_for_each(|input| write!(f, ", in place of {input}"))?;
        self.varying.iter().try_for_each(|extent| write!(f, ", {extent} varies"))?;
        write!(f, "{}", if self.is_general { ", general" } else { "" })
    }
}
