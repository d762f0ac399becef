//! Problems by name, as `sizes` blocks, the command line and files give them.

use einsmith_runtime::{CallError, HostOp, Number, Problem, ProblemBuilder, Signature};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

/// Extents, strides and scalars, each under its name. Strides that are left out are dense, and scalars have their
/// declared values or are 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NamedProblem {
    /// The extents.
    #[serde(default, deserialize_with = "read_sizes")]
    pub sizes: BTreeMap<String, i64>,
    /// By the name of the tensor. They count elements, or bytes for a packed type.
    #[serde(default, deserialize_with = "read_strides", skip_serializing_if = "BTreeMap::is_empty")]
    pub strides: BTreeMap<String, Vec<i64>>,
    /// The scalar parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub scalars: BTreeMap<String, Scalar>,
}

impl NamedProblem {
    /// The least that describes `problem`.
    pub fn of(signature: &Signature, problem: &Problem) -> NamedProblem {
        let free = signature.extents.iter().zip(&problem.extents).filter(|(extent, _)| extent.formula.is_none());
        let sizes = free.map(|(extent, &value)| (extent.name.clone(), value)).collect();
        let mut named = NamedProblem { sizes, ..NamedProblem::default() };
        for (position, parameter) in signature.parameters.iter().enumerate() {
            let (shape, strides) = (problem.stored_shape(signature, position), problem.strides(position));
            let dense = parameter.order.strides(&shape);
            if (0..shape.len()).any(|axis| shape[axis] > 1 && strides[axis] != dense[axis]) {
                named.strides.insert(parameter.name.clone(), strides.to_vec());
            }
            let scalar =
                problem.scalar(position).filter(|&value| Scalar(value) != Scalar(signature.left_out(position)));
            named.scalars.extend(scalar.map(|value| (parameter.name.clone(), Scalar(value))));
        }
        named
    }

    /// Large extents, for a contraction that is compiled with none given.
    pub fn typical(signature: &Signature) -> NamedProblem {
        let rank = signature.parameters.iter().flat_map(|parameter| &parameter.shape).map(Vec::len).fold(2, usize::max);
        let free = signature.extents.iter().filter(|extent| extent.formula.is_none());
        let sizes = free.map(|extent| (extent.name.clone(), 2.max(1 << (24 / rank)))).collect();
        NamedProblem { sizes, ..NamedProblem::default() }
    }

    /// These values, and large extents for the rest. It guides a schedule and is never run, so its reads may leave
    /// their tensors.
    pub fn guide(&self, signature: &Signature) -> Result<Problem, CallError> {
        let mut loose = Signature { subscript_ranges: Vec::new(), slice_bounds: Vec::new(), ..signature.clone() };
        // Extents that are all alike seldom suit the slices, or the formulas of a callee.
        let guide = self.over(NamedProblem::typical(signature));
        guide.problem(&loose).or_else(|error| {
            let formulas = loose.extents.iter_mut().filter_map(|extent| extent.formula.as_mut());
            formulas.for_each(|formula| *formula = formula.clone().apply(HostOp::Max, 0));
            loose.equalities.clear();
            guide.problem(&loose).map_err(|_| error)
        })
    }

    /// These values, and those of `other` for the names that these lack.
    pub fn over(&self, mut other: NamedProblem) -> NamedProblem {
        other.sizes.extend(self.sizes.clone());
        other.strides.extend(self.strides.clone());
        other.scalars.extend(self.scalars.clone());
        other
    }

    /// The values whose names `signature` has.
    pub fn known_to(&self, signature: &Signature) -> NamedProblem {
        let mut known = self.clone();
        known.sizes.retain(|name, _| signature.extent(name).is_some());
        known.strides.retain(|name, _| signature.parameter(name).is_some());
        known.scalars.retain(|name, _| signature.parameter(name).is_some());
        known
    }

    /// Refuses a name that none of `signatures` has.
    pub fn check_names<'a>(&self, signatures: impl Iterator<Item = &'a Signature>) -> Result<(), CallError> {
        let (mut unknown, mut first) = (self.clone(), None);
        for signature in signatures {
            first.get_or_insert(signature);
            unknown.sizes.retain(|name, _| signature.extent(name).is_none());
            unknown.strides.retain(|name, _| signature.parameter(name).is_none());
            unknown.scalars.retain(|name, _| signature.parameter(name).is_none());
        }
        first.map_or(Ok(()), |signature| unknown.builder(signature).map(drop))
    }

    /// A builder that has these values, and can be given more.
    pub fn builder<'a>(&self, signature: &'a Signature) -> Result<ProblemBuilder<'a>, CallError> {
        let mut builder = signature.problem();
        self.sizes.iter().try_for_each(|(name, &value)| builder.size(name, value).map(drop))?;
        self.strides.iter().try_for_each(|(name, strides)| builder.strides(name, strides).map(drop))?;
        self.scalars.iter().try_for_each(|(name, scalar)| builder.scalar(name, scalar.0).map(drop))?;
        Ok(builder)
    }

    /// The problem of `signature` that has these values.
    pub fn problem(&self, signature: &Signature) -> Result<Problem, CallError> {
        self.builder(signature)?.build()
    }
}

/// The name of the index and the extent that a `label` of an einsum string stands for.
pub(super) fn index_name(label: char) -> String {
    if label.is_ascii() { label.to_string() } else { format!("u{:04x}", u32::from(label)) }
}

/// The label that gave an einsum's extent its `name`, or else that name.
pub fn label_of(name: &str) -> String {
    let code = name.strip_prefix('u').and_then(|digits| u32::from_str_radix(digits, 16).ok());
    code.and_then(char::from_u32).map_or_else(|| name.to_owned(), String::from)
}

/// The extent that `name` stands for. A label of an einsum string may be a character that source has no name for.
pub fn extent_name(name: String) -> String {
    name.chars().exactly_one().ok().map(index_name).unwrap_or(name)
}

/// An extent or a stride. A script may have worked it out in floats, and then writes `2.0` or `1e3`.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Number")]
pub struct Whole(pub i64);

impl FromStr for Whole {
    type Err = String;

    fn from_str(text: &str) -> Result<Whole, String> {
        let bare = text.replace('_', "");
        let is_exact = |float: &f64| float.fract() == 0.0 && float.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
        let whole = bare.parse().ok().or_else(|| bare.parse().ok().filter(is_exact).map(|float| float as i64));
        whole.map(Whole).ok_or_else(|| format!("`{text}` is not a whole number of at most 63 bits"))
    }
}

impl TryFrom<serde_json::Number> for Whole {
    type Error = String;

    fn try_from(number: serde_json::Number) -> Result<Whole, String> {
        number.to_string().parse()
    }
}

fn read_sizes<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, i64>, D::Error> {
    let sizes = BTreeMap::<String, Whole>::deserialize(json)?;
    Ok(sizes.into_iter().map(|(name, extent)| (extent_name(name), extent.0)).collect())
}

fn read_strides<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, Vec<i64>>, D::Error> {
    let strides = BTreeMap::<String, Vec<Whole>>::deserialize(json)?;
    Ok(strides.into_iter().map(|(name, strides)| (name, strides.iter().map(|stride| stride.0).collect())).collect())
}

/// A problem's name, such as `gemm/m=8,n=9,k=7/beta=0/A=[1,16]`.
pub fn describe(signature: &Signature, problem: &Problem) -> String {
    let named = NamedProblem::of(signature, problem);
    let scalars = named.scalars.iter().map(|(name, value)| format!("{name}={value}"));
    let strides = named.strides.iter().map(|(name, strides)| format!("{name}=[{}]", strides.iter().join(",")));
    let parts = [signature.name.clone(), problem.sizes(signature)].into_iter().chain(scalars).chain(strides);
    parts.filter(|part| !part.is_empty()).join("/")
}

/// A number that is written as text, since JSON has no complex numbers, infinities or 64-bit integers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub struct Scalar(pub Number);

impl FromStr for Scalar {
    type Err = String;

    fn from_str(text: &str) -> Result<Scalar, String> {
        let bare = text.replace(['_', ' ', '(', ')'], "").to_lowercase();
        let truth = || bare.parse::<bool>().ok().map(|truth| Number::Integer(truth.into()));
        let complex = || bare.parse::<num_complex::Complex64>().ok().map(|value| Number::Complex(value.re, value.im));
        let number =
            bare.parse().map(Number::Integer).or(bare.parse().map(Number::Float)).ok().or_else(truth).or_else(complex);
        number.map(Scalar).ok_or_else(|| format!("`{text}` is not a number such as 2, -0.5, inf, 1+2j or true"))
    }
}

impl TryFrom<serde_json::Value> for Scalar {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Scalar, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> String {
        scalar.to_string()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// By text, so that NaN equals itself.
impl PartialEq for Scalar {
    fn eq(&self, other: &Scalar) -> bool {
        self.to_string() == other.to_string()
    }
}
