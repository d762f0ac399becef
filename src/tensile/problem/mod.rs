//! A `ProblemType`: which indices each tensor has, in what types.

mod activation;
mod additions;
mod convolution;
mod name;

use super::data_type::DataType;
use super::dialect::Dialect;
use super::error::{Note, Read, ReadError};
use super::node::Node;
pub use activation::Activation;
pub use additions::{Additions, Bias, Choices, Scales, Summed};
pub use convolution::ConvSize;
use convolution::Convolution;
use einsmith_runtime::{Element, Kind, LARGEST_EXTENT};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The name of each index.
const LETTERS: &str = "ijklmnopqrstuvwxyz";
const LAST_INDEX: i64 = LETTERS.len() as i64 - 1;

const OPERATIONS: [&str; 5] =
    ["GEMM", "TensorContraction", "ConvolutionForward", "ConvolutionBackwardData", "ConvolutionBackwardWeights"];

const KEYS: &str = "OperationType DataType DestDataType ComputeDataType HighPrecisionAccumulate UseBeta TransposeA
    TransposeB Batched StridedBatched ComplexConjugateA ComplexConjugateB IndexAssignmentsA IndexAssignmentsB
    NumIndicesC UseInitialStridesAB UseInitialStridesCD SetConstStrideA SetConstStrideB ZeroPadA ZeroPadB MirrorDimsA
    MirrorDimsB AllowNoFreeDims ConvolutionConfig Fp16AltImpl Fp16AltImplRound F32XdlMathOp StochasticRounding
    Fp32toFp8SWClip IndexAssignmentsLD NumIndicesLD TileAwareSelection SilentHighPrecisionAccumulate
    Fp8NoPackUpConversion UseInitialStrides";
/// What logic files add, all of which follows from the other keys.
const DERIVED_KEYS: &str = "AssignedDerivedParameters Index0 Index01A Index01B Index1 IndexUnroll IndexUnrollA
    IndexUnrollB IndicesBatch IndicesFree IndicesSummation NumIndicesBatch NumIndicesFree NumIndicesSummation TLUA TLUB
    Tensor0 Tensor1 TileA TileB TotalIndices";

/// `D = alpha * sum(A * B) + beta * C`, where C and D have the indices `0..result_rank`.
///
/// A worker process is sent the fields that decide the result, and not those that only reading and naming need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProblemType {
    #[serde(skip)]
    pub operation: &'static str,
    pub data: DataType,
    pub dest: DataType,
    pub compute: DataType,
    pub high_precision_accumulate: bool,
    pub use_beta: bool,
    pub batched: bool,
    pub tf32: bool,
    /// A and B.
    pub operands: [Operand; 2],
    pub result_rank: usize,
    pub index_count: usize,
    /// Whether the first strides of A and B, and of C and D, may differ from 1. Only the name depends on it.
    pub initial_strides: [bool; 2],
    /// Present for TensileLite's real GEMMs, even if they add nothing.
    pub additions: Option<Additions>,
    #[serde(skip)]
    pub choices: Choices,
    #[serde(skip)]
    pub convolution: Option<Convolution>,
    /// Why it cannot run: the first feature asked for that einsmith lacks, or types that do not go together.
    #[serde(skip)]
    pub refusal: Option<ReadError>,
    #[serde(skip)]
    pub notes: Vec<Note>,
    #[serde(skip)]
    name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Operand {
    /// Fastest first.
    pub indices: Vec<usize>,
    pub conjugate: bool,
    /// Indices whose stride is the same in every size.
    pub constant_strides: Vec<(usize, i64)>,
    pub padding: Vec<Padding>,
    /// Summed indices that are read backwards.
    pub mirrored: Vec<usize>,
}

/// Two indices that walk one dimension with zeros at its ends, as a convolution's position and filter do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Padding {
    pub free: usize,
    pub summed: usize,
    /// The elements of memory at the start and at the end that count as zero, unless each size gives them.
    pub ends: [Option<i64>; 2],
}

/// The name of an index.
pub fn letter(index: usize) -> &'static str {
    &LETTERS[index..=index]
}

impl ProblemType {
    pub fn read(node: &Node, dialect: Dialect) -> Read<ProblemType> {
        // Tensile passes over a key that it does not know, but whoever wrote it meant another problem.
        let known = [KEYS, DERIVED_KEYS].into_iter().flat_map(str::split_whitespace).chain(dialect.problem_keys());
        let known = known.collect_vec();
        node.map()?.iter().try_for_each(|(key, _)| key.one_of("a key of a ProblemType", &known).map(drop))?;
        let [data, dest, compute] = read_types(node, dialect)?;
        let operation =
            node.get("OperationType").map_or(Ok("GEMM"), |name| name.one_of("an operation", &OPERATIONS))?;
        let math = node.get("F32XdlMathOp").map(|name| dialect.data_type(name)).transpose()?;
        let tf32 = data == DataType::XFLOAT || data == DataType::SINGLE && math == Some(DataType::XFLOAT);
        let mut problem = ProblemType {
            operation,
            data,
            dest,
            compute,
            high_precision_accumulate: node.flag_or("HighPrecisionAccumulate", false)?,
            use_beta: node.flag_or("UseBeta", true)?,
            batched: node.flag_or("Batched", false)?,
            tf32,
            operands: [Operand::read(node, "A")?, Operand::read(node, "B")?],
            result_rank: node.get("NumIndicesC").map_or(Ok(2), |rank| rank.integer_in(0..=LAST_INDEX))? as usize,
            index_count: 0,
            initial_strides: [node.flag_or("UseInitialStridesAB", false)?, node.flag_or("UseInitialStridesCD", false)?],
            additions: None,
            choices: Choices::default(),
            convolution: None,
            refusal: None,
            notes: dialect.note_on_formats(node).into_iter().collect(),
            name: String::new(),
        };
        match operation {
            "GEMM" => problem.assign_gemm(node)?,
            "TensorContraction" => {}
            _ => Convolution::read(node, operation)?.assign(&mut problem, node)?,
        }
        let highest = problem.operands.iter().flat_map(|operand| &operand.indices).max();
        problem.index_count = highest.map_or(0, |index| index + 1).max(problem.result_rank);
        problem.check(node)?;
        let in_lite = if dialect.is_lite() { problem.assign_additions(node, dialect)? } else { None };
        problem.refusal = in_lite.or_else(|| refusal(node, &problem)).or_else(|| mismatch(node, &problem));
        problem.name = name::of(&problem, node, dialect)?;
        Ok(problem)
    }

    /// Takes what TensileLite adds, and returns why that cannot run.
    fn assign_additions(&mut self, node: &Node, dialect: Dialect) -> Read<Option<ReadError>> {
        let (additions, choices) = additions::read(self, node, dialect)?;
        let lacking = additions::lacking(node, dialect, self.data);
        let is_direct = |operand: &Operand| operand.padding.is_empty() && operand.mirrored.is_empty();
        let is_real = self.data.element().kind() != Kind::Complex && self.data.packed == 1;
        if !(self.is_gemm() && is_real && self.operands.iter().all(is_direct)) {
            let has_ocp = [self.data, self.dest, self.compute].into_iter().any(DataType::is_ocp);
            let is_tensiles = additions.are_none(self.data) && choices.activations.is_empty() && !has_ocp;
            let reason = "only a GEMM of real numbers, with no padding or mirroring, can have what TensileLite adds";
            return Ok(lacking.or_else(|| (!is_tensiles).then(|| node.invalid(reason))));
        }
        let refusal = lacking.or_else(|| additions.refusal(self, node));
        self.notes.extend(additions.notes(node));
        (self.additions, self.choices) = (Some(additions), choices);
        Ok(refusal)
    }

    fn assign_gemm(&mut self, node: &Node) -> Read<()> {
        self.result_rank = 2 + usize::from(self.batched);
        let summed = self.result_rank;
        self.operands[0].indices = if node.flag_or("TransposeA", false)? { vec![summed, 0] } else { vec![0, summed] };
        self.operands[1].indices = if node.flag_or("TransposeB", true)? { vec![1, summed] } else { vec![summed, 1] };
        self.operands.iter_mut().for_each(|operand| operand.indices.extend(2..summed));
        Ok(())
    }

    fn check(&self, node: &Node) -> Read<()> {
        let fault = |key: &str, reason: String| Err(node.get(key).unwrap_or(node).invalid(reason));
        for index in 0..self.index_count {
            let uses = self.operands.iter().filter(|operand| operand.indices.contains(&index)).count();
            if uses == 0 {
                return fault("IndexAssignmentsA", format!("index {index} is in neither A nor B"));
            }
            if uses == 1 && index >= self.result_rank {
                return fault("IndexAssignmentsA", format!("index {index} is summed, so it must be in both A and B"));
            }
        }
        if self.index_count == self.result_rank || self.result_rank < 2 {
            return fault("NumIndicesC", "a problem needs two indices in C and one that is summed".into());
        }
        for (operand, name) in self.operands.iter().zip(["A", "B"]) {
            if let Some(index) = operand.indices.iter().duplicates().next() {
                return fault(&format!("IndexAssignments{name}"), format!("index {index} is in {name} twice"));
            }
            if let Some(index) = operand.mirrored.iter().find(|index| !self.summed().contains(index)) {
                return fault(&format!("MirrorDims{name}"), format!("index {index} is not summed"));
            }
            if let Some((index, _)) = operand.constant_strides.iter().find(|(i, _)| !operand.indices.contains(i)) {
                return fault(&format!("SetConstStride{name}"), format!("index {index} is not in {name}"));
            }
            let is_sound = |pad: &Padding| {
                pad.free < self.result_rank
                    && operand.indices.contains(&pad.free)
                    && self.summed().contains(&pad.summed)
            };
            let is_distinct = operand.padding.iter().flat_map(|pad| [pad.free, pad.summed]).all_unique();
            if !(operand.padding.iter().all(is_sound) && is_distinct) {
                let reason = format!("each entry needs a free index of {name} and a summed index, each used once");
                return fault(&format!("ZeroPad{name}"), reason);
            }
        }
        Ok(())
    }

    pub fn is_gemm(&self) -> bool {
        self.operation == "GEMM"
    }

    pub fn is_grouped(&self) -> bool {
        self.additions.as_ref().is_some_and(|additions| additions.grouped)
    }

    /// The type in which a real problem is summed and finished.
    pub fn accumulator(&self) -> Element {
        match self.compute.element() {
            _ if [self.data, self.dest, self.compute].iter().any(|each| each.element() == Element::F64) => Element::F64,
            element if element.kind() == Kind::Integer => Element::I32,
            _ => Element::F32,
        }
    }

    /// The types in which A and B are multiplied. TensileLite's reference converts no operand to a type of its width.
    pub fn factors(&self) -> [Element; 2] {
        let stored = self.additions.as_ref().map_or([self.data; 2], |additions| additions.stored);
        [0, 1]
            .map(|side| if stored[side].bytes() == self.data.bytes() { stored[side] } else { self.data }.elements[side])
    }

    pub fn summed(&self) -> std::ops::Range<usize> {
        self.result_rank..self.index_count
    }

    /// The index that `DepthU` tiles and the splits divide.
    pub fn unrolled(&self) -> usize {
        self.index_count - 1
    }

    /// The indices of tile dimensions 0 and 1: the first free index of each operand, the lower number first.
    /// An operand with no free index lends another index of the result.
    pub fn tiled(&self) -> [usize; 2] {
        let [a, b] = &self.operands;
        let free = |of: &Operand, other: &Operand| of.indices.iter().copied().find(|i| !other.indices.contains(i));
        let found = [free(a, b), free(b, a)].into_iter().flatten().chain(0..2).unique();
        let mut tiled = found.take(2).collect_array().unwrap_or([0, 1]);
        tiled.sort();
        tiled
    }

    /// The indices of A, B, C and D.
    pub fn tensor_indices(&self) -> [Vec<usize>; 4] {
        let result = || (0..self.result_rank).collect();
        [self.operands[0].indices.clone(), self.operands[1].indices.clone(), result(), result()]
    }

    /// `A,B->D`, each tensor fastest index first.
    pub fn einsum(&self) -> String {
        let [a, b, _, d] = self.tensor_indices().map(|indices| indices.into_iter().map(letter).join(""));
        format!("{a},{b}->{d}")
    }

    /// Tensile's name for the problem, such as `Cijk_Ailk_Bjlk_HHS_BH`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The end of a name that tells apart the problems of one type, such as `_H_relu`.
    pub fn name_of_choice(&self) -> String {
        name::of_choice(self)
    }
}

impl Operand {
    fn read(problem: &Node, name: &str) -> Read<Operand> {
        let get = |key: &str| problem.get(&format!("{key}{name}"));
        let items = |key: &str| get(key).map_or(Ok(&[][..]), Node::list);
        let index = |node: &Node| Ok(node.integer_in(0..=LAST_INDEX)? as usize);
        let constant_stride = |pair: &Node| match pair.list()? {
            [at, stride] => Ok((index(at)?, stride.integer_in(0..=LARGEST_EXTENT)?)),
            _ => Err(pair.expected("[index, stride]")),
        };
        let end = |node: &Node| Ok(Some(node.integer_in(-1..=LARGEST_EXTENT)?).filter(|&elements| elements >= 0));
        let padding = |entry: &Node| match entry.list()? {
            [free, summed, first, last] => {
                Ok(Padding { free: index(free)?, summed: index(summed)?, ends: [end(first)?, end(last)?] })
            }
            _ => Err(entry.expected("[free index, summed index, start, end]")),
        };
        let indices = match get("IndexAssignments") {
            Some(indices) => indices.list()?.iter().map(index).try_collect()?,
            None => vec![usize::from(name == "B"), 2],
        };
        Ok(Operand {
            indices,
            conjugate: get("ComplexConjugate").map_or(Ok(false), Node::flag)?,
            constant_strides: items("SetConstStride")?.iter().map(constant_stride).try_collect()?,
            padding: items("ZeroPad")?.iter().map(padding).try_collect()?,
            mirrored: items("MirrorDims")?.iter().map(index).try_collect()?,
        })
    }

    /// Where an index of this operand stands in it.
    pub fn position(&self, index: usize) -> usize {
        self.indices.iter().take_while(|other| **other != index).count()
    }
}

/// The data, destination and compute types.
fn read_types(node: &Node, dialect: Dialect) -> Read<[DataType; 3]> {
    let data = dialect.data_type(node.require("DataType")?)?;
    let dest = node.get("DestDataType").map_or(Ok(data), |name| dialect.data_type(name))?;
    let mut compute = node.get("ComputeDataType").map_or(Ok(dest), |name| dialect.data_type(name))?;
    if node.flag_or("HighPrecisionAccumulate", false)? && compute == data && ["H", "B"].contains(&data.letter) {
        compute = DataType::SINGLE;
    }
    if dialect.is_lite() && compute.element() == Element::I8 {
        compute = DataType::INTEGER;
    }
    Ok([data, dest, compute])
}

/// Why there is no product of these types, if there is none.
fn mismatch(node: &Node, problem: &ProblemType) -> Option<ReadError> {
    let (data, dest, compute) = (problem.data, problem.dest, problem.compute);
    let kinds = [data, dest, compute].map(|each| each.element().kind());
    // TensileLite also scales sums of integers as floats.
    let is_scaled = problem.additions.is_some()
        && matches!(kinds, [Kind::Integer, Kind::Integer | Kind::Float, Kind::Float])
        && compute == DataType::SINGLE;
    if (kinds.iter().all_equal() || is_scaled) && dest.packed == 1 {
        return None;
    }
    let needed = if data.element().kind() == Kind::Integer {
        "`DestDataType` and `ComputeDataType` to be `I`"
    } else {
        "types of the same kind"
    };
    let [data, dest, compute] = [data, dest, compute].map(|each| each.letter);
    Some(
        node.get("DataType")?
            .invalid(format!("data of type {data} cannot give {dest} by way of {compute}; it needs {needed}")),
    )
}

fn refusal(node: &Node, problem: &ProblemType) -> Option<ReadError> {
    let is_8_bit_float = problem.dest.bytes() == 1 && problem.dest.element().kind() == Kind::Float;
    let features = [
        ("StridedBatched", Some(false), "`StridedBatched: False` (pointer-array batches)"),
        ("Fp16AltImpl", Some(true), "`Fp16AltImpl`"),
        ("StochasticRounding", problem.additions.is_none().then_some(true), "`StochasticRounding`"),
        ("Fp32toFp8SWClip", is_8_bit_float.then_some(false), "`Fp32toFp8SWClip: False` (8-bit floats that overflow)"),
    ];
    let asked = features.into_iter().find_map(|(key, refused, feature)| {
        node.get(key).filter(|value| Some(value.is_on()) == refused).map(|value| value.unsupported(feature))
    });
    let settings = node.get("ConvolutionConfig").and_then(|config| config.list().ok()).unwrap_or_default();
    asked.or_else(|| grouping(settings.iter().filter_map(|setting| setting.get("GroupCount"))))
}

/// The refusal of a convolution, if one of its `counts` of groups is over 1.
pub fn grouping<'a>(mut counts: impl Iterator<Item = &'a Node>) -> Option<ReadError> {
    let count = counts.find(|count| count.integer().is_ok_and(|count| count > 1))?;
    Some(count.unsupported("a convolution in several groups"))
}
