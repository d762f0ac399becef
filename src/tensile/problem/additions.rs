//! What TensileLite adds to a GEMM: operands in types of their own, scales, a bias, an activation and more results.

use super::{Activation, ProblemType};
use crate::tensile::data_type::DataType;
use crate::tensile::dialect::{Dialect, PRODUCT_TYPES, REFUSED_FEATURES};
use crate::tensile::error::{Note, Read, ReadError};
use crate::tensile::node::Node;
use einsmith_runtime::{Kind, LARGEST_EXTENT};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The index of a GEMM's batch.
const BATCH: i64 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Additions {
    /// The types in which A and B are stored. `DataType` is that in which they are multiplied.
    pub stored: [DataType; 2],
    pub operand_scales: Option<Scales>,
    /// Whether C and D each have a scale.
    pub result_scales: bool,
    /// Whether a vector scales alpha.
    pub alpha_vector: bool,
    pub bias: Option<Bias>,
    /// The index along which the bias and alpha's vector run: 0 for M, 1 for N.
    pub along: usize,
    pub activation: Activation,
    /// Whether this is a backward pass. The activation then takes E, and what it gives multiplies the result.
    pub gradient: bool,
    /// The type of E, which a forward pass writes and a backward pass reads.
    pub auxiliary: Option<DataType>,
    /// The type of the result that is D's largest magnitude.
    pub amax: Option<DataType>,
    /// Whether all the sizes are one call.
    pub grouped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scales {
    Scalar,
    /// One for each row of A, and for each column of B.
    Vector,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bias {
    pub data_type: DataType,
    /// In a backward pass, the bias is a result: the sums of this tensor.
    pub sums: Option<Summed>,
    /// As in `SetConstStrideBias`: 0 if the batches share a bias, and -1 if theirs follow each other.
    pub batch_stride: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Summed {
    A,
    B,
    D,
}

/// What a kernel of TensileLite is told only when it is called. Here each combination is a problem of its own.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub bias_types: Vec<DataType>,
    /// Empty if the problem has no activation.
    pub activations: Vec<Activation>,
    /// Whether `ActivationArgs` may name any activation.
    pub is_activation_open: bool,
    /// The values of [`Additions::along`].
    pub directions: Vec<usize>,
}

/// Reads what `node` adds to `problem`, with the first of each choice.
pub fn read(problem: &ProblemType, node: &Node, dialect: Dialect) -> Read<(Additions, Choices)> {
    let type_or = |key, default| node.get(key).map_or(Ok(default), |name| dialect.data_type(name));
    let (gradient, activations) = (node.flag_or("Gradient", false)?, read_activations(problem, node)?);
    let [use_bias, use_vector] = directions(node)?;
    let bias_types = match node.get("BiasDataTypeList").filter(|list| list.is_on()) {
        _ if use_bias == 0 => Vec::new(),
        Some(list) => list.list()?.iter().map(|name| dialect.data_type(name)).try_collect()?,
        None => usual_bias_types(problem),
    };
    let bias = bias_types.first().map(|&data_type| read_bias(node, data_type, gradient)).transpose()?;
    let has_e = !activations.is_empty() && (gradient || node.flag_or("UseE", false)?);
    let (type_of_e, type_of_amax) = (type_or("DataTypeE", problem.dest)?, type_or("DataTypeAmaxD", problem.compute)?);
    let directions = [vec![0], vec![0], vec![1], vec![0, 1]][use_bias.max(use_vector) as usize].clone();
    let additions = Additions {
        stored: [type_or("DataTypeA", problem.data)?, type_or("DataTypeB", problem.data)?],
        operand_scales: node.get("UseScaleAB").filter(|mode| mode.is_on()).map(read_scales).transpose()?,
        result_scales: node.flag_or("UseScaleCD", false)?,
        alpha_vector: use_vector != 0,
        bias,
        along: directions[0],
        activation: activations.first().copied().unwrap_or(Activation::None),
        gradient,
        auxiliary: has_e.then_some(type_of_e),
        amax: node.flag_or("OutputAmaxD", false)?.then_some(type_of_amax),
        grouped: node.flag_or("GroupedGemm", false)?,
    };
    let bias_types = bias_types.into_iter().unique().sorted_by_key(|each| each.position()).collect();
    let is_fixed = node.get("ActivationType").is_some_and(|kind| Activation::read(kind).is_ok());
    let is_activation_open = !activations.is_empty() && !is_fixed;
    Ok((additions, Choices { bias_types, activations, is_activation_open, directions }))
}

/// `UseBias` and `UseScaleAlphaVec`: 0 for none, 1 along M, 2 along N, and 3 along either.
fn directions(node: &Node) -> Read<[i64; 2]> {
    let read = |key| node.get(key).map_or(Ok(0), |value| value.integer_in(0..=3));
    Ok([read("UseBias")?, read("UseScaleAlphaVec")?])
}

/// The default of `BiasDataTypeList`: those of the problem's types that are wider than a byte.
pub fn usual_bias_types(problem: &ProblemType) -> Vec<DataType> {
    let types = [problem.data, problem.dest, problem.compute].into_iter().filter(|each| each.element().bytes() > 1);
    let types = types.unique().sorted_by_key(|each| each.position()).collect_vec();
    if types.is_empty() { vec![DataType::SINGLE] } else { types }
}

fn read_activations(problem: &ProblemType, node: &Node) -> Read<Vec<Activation>> {
    let offered = |is_all| {
        let all = Activation::offered(is_all, node.flag_or("Gradient", false)?).into_iter();
        Ok(all.filter(|activation| activation.exists_for(problem.accumulator())).collect())
    };
    let activations = match node.get("ActivationType") {
        // Files from before `ActivationType` mean all of them.
        None => offered(true)?,
        Some(kind) if kind.is("all") || kind.is("hipblaslt_all") => offered(kind.is("all"))?,
        Some(kind) => vec![Activation::read(kind)?],
    };
    Ok(if node.flag_or("Activation", false)? { activations } else { Vec::new() })
}

fn read_scales(mode: &Node) -> Read<Scales> {
    // It was once a switch.
    let is_scalar = mode.flag().is_ok() || mode.one_of("a kind of scale", &["Scalar", "Vector"])? == "Scalar";
    Ok(if is_scalar { Scales::Scalar } else { Scales::Vector })
}

fn read_bias(node: &Node, data_type: DataType, gradient: bool) -> Read<Bias> {
    let source = node.get("BiasSrc").map(|name| name.one_of("a source of the bias", &["A", "B", "D"])).transpose()?;
    let sums = match source {
        Some("A") => Summed::A,
        Some("B") => Summed::B,
        _ => Summed::D,
    };
    let mut batch_stride = 0;
    for pair in node.get("SetConstStrideBias").map_or(Ok(&[][..]), Node::list)? {
        match pair.integers_in(-1..=LARGEST_EXTENT)?[..] {
            [BATCH, stride] => batch_stride = stride,
            _ => return Err(pair.expected(format!("[{BATCH}, stride], since only the batch's stride can be set"))),
        }
    }
    Ok(Bias { data_type, sums: gradient.then_some(sums), batch_stride })
}

impl Additions {
    /// Whether the problem is one that Tensile has too, given its `DataType`.
    pub fn are_none(&self, data: DataType) -> bool {
        let has_scales = self.operand_scales.is_some() || self.result_scales || self.alpha_vector;
        let has_tensors = self.bias.is_some() || self.auxiliary.is_some() || self.amax.is_some();
        let is_mixed = self.stored != [data; 2];
        !(has_scales || has_tensors || is_mixed || self.grouped || self.activation != Activation::None)
    }

    /// Why these additions to `problem` cannot run, whatever is chosen.
    pub fn refusal(&self, problem: &ProblemType, node: &Node) -> Option<ReadError> {
        let [use_bias, use_vector] = directions(node).ok()?;
        let is_wide = [0, 1].map(|side| self.stored[side].bytes() > problem.data.bytes());
        let is_pair = problem.data.elements[0] != problem.data.elements[1];
        let loses_scale = match self.operand_scales {
            Some(Scales::Vector) => is_wide.contains(&true),
            Some(Scales::Scalar) => is_wide.contains(&true) && is_pair,
            None => false,
        };
        let kind = |each: DataType| each.element().kind();
        let is_mixed_kind = |side: usize| self.stored[side].packed > 1 || kind(self.stored[side]) != kind(problem.data);
        let is_summed = self.bias.is_some_and(|bias| bias.sums.is_some());
        let is_stray = |kind: &Node| !node.flag_or("Activation", false).unwrap_or(false) && is_single(kind);
        let faults = [
            (is_mixed_kind(0), "DataTypeA", "`DataTypeA` and `DataType` must both be floats, or both integers"),
            (is_mixed_kind(1), "DataTypeB", "`DataTypeB` and `DataType` must both be floats, or both integers"),
            (
                use_bias * use_vector != 0 && use_bias != use_vector,
                "UseScaleAlphaVec",
                "`UseBias` and `UseScaleAlphaVec` must have the same direction",
            ),
            (is_summed && use_bias > 1, "UseBias", "with `Gradient`, `UseBias` must be 0 or 1"),
            (loses_scale, "UseScaleAB", "these scales are not defined for an operand that is wider than `DataType`"),
            (
                self.grouped && (is_summed || self.amax.is_some()),
                "GroupedGemm",
                "`GroupedGemm` is not supported with `OutputAmaxD` or the gradient of a bias",
            ),
            (node.get("ActivationType").is_some_and(is_stray), "ActivationType", "this needs `Activation: True`"),
        ];
        let (_, key, reason) = faults.into_iter().find(|(is_found, ..)| *is_found)?;
        Some(node.get(key).unwrap_or(node).invalid(reason))
    }

    /// Why what has been chosen cannot run, if it cannot.
    pub fn fault_in_choice(&self, problem: &ProblemType) -> Option<String> {
        let types = self.bias.map(|bias| bias.data_type).into_iter().chain(self.auxiliary).chain(self.amax);
        if let Some(unfit) = types.into_iter().find(|each| each.element().kind() == Kind::Complex || each.packed > 1) {
            return Some(format!("a bias, E or amax cannot be of type {}", unfit.letter));
        }
        let (name, compute) = (self.activation.name(), problem.compute.letter);
        let is_lacking = !self.activation.exists_for(problem.accumulator());
        is_lacking.then(|| format!("the activation `{name}` is not defined for the `ComputeDataType` {compute}"))
    }

    /// What `node` says that has no effect, though it seems to.
    pub fn notes(&self, node: &Node) -> impl Iterator<Item = Note> {
        let on = |key| node.get(key).filter(|value| value.is_on());
        let no_e = on("UseE").filter(|_| self.auxiliary.is_none());
        let no_e = no_e.map(|at| at.note("as in TensileLite, `UseE` has no effect without `Activation`"));
        let nearest =
            "`StochasticRounding` has no effect: values are rounded to nearest, as TensileLite's reference does";
        no_e.into_iter().chain(on("StochasticRounding").map(|at| at.note(nearest)))
    }
}

/// Whether an `ActivationType` names one activation.
fn is_single(kind: &Node) -> bool {
    Activation::read(kind).is_ok_and(|activation| activation != Activation::None)
}

/// The refusal of the first feature in `node` that einsmith lacks.
pub fn lacking(node: &Node, dialect: Dialect, data: DataType) -> Option<ReadError> {
    let on = REFUSED_FEATURES.split_whitespace().filter(|key| node.get(key).is_some_and(Node::is_on));
    let differs = |key: &&str| node.get(key).is_some_and(|own| dialect.data_type(own).ok() != Some(data));
    let key = on.chain(PRODUCT_TYPES.into_iter().filter(differs)).next()?;
    let meaning = if key.starts_with("Sparse") { " (structured sparsity)" } else { "" };
    Some(node.get(key)?.unsupported(format!("`{key}`{meaning}")))
}
