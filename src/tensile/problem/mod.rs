//! A `ProblemType`: which indices each tensor has, in what types.

mod convolution;

use super::data_type::DataType;
use super::dialect::Dialect;
use super::error::{Read, ReadError};
use super::node::Node;
pub use convolution::ConvSize;
use convolution::Convolution;
use einsmith_runtime::{Kind, LARGEST_EXTENT};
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
    #[serde(skip)]
    pub convolution: Option<Convolution>,
    /// Why it cannot run: the first feature asked for that einsmith lacks, or types that do not go together.
    #[serde(skip)]
    pub refusal: Option<ReadError>,
    /// The end of the name, for the features that have no field here.
    #[serde(skip)]
    suffixes: [String; 2],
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
    /// `architecture` is that of a logic file.
    pub fn read(node: &Node, dialect: Dialect, architecture: Option<&str>) -> Read<ProblemType> {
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
            convolution: None,
            refusal: (dialect.refusal(node, architecture))
                .or_else(|| refusal(node, dest))
                .or_else(|| mismatch(node, [data, dest, compute])),
            suffixes: suffixes(node, tf32 && data == DataType::SINGLE)?,
        };
        match operation {
            "GEMM" => problem.assign_gemm(node)?,
            "TensorContraction" => {}
            _ => Convolution::read(node, operation)?.assign(&mut problem, node)?,
        }
        let highest = problem.operands.iter().flat_map(|operand| &operand.indices).max();
        problem.index_count = highest.map_or(0, |index| index + 1).max(problem.result_rank);
        problem.check(node)?;
        Ok(problem)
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
    pub fn name(&self) -> String {
        let when = |condition: bool, text: &'static str| if condition { text } else { "" };
        let [a, b] = self.operands.each_ref().map(|operand| {
            let spell =
                |&i: &usize| if operand.mirrored.contains(&i) { letter(i).to_uppercase() } else { letter(i).into() };
            operand.indices.iter().map(spell).join("") + when(operand.conjugate, "C")
        });
        let mut types = self.data.letter.to_string();
        if self.data != self.dest || self.data != self.compute {
            types += &format!("{}{}_", self.dest.letter, self.compute.letter);
        }
        let (beta, [middle, end]) = (when(self.use_beta, "B"), &self.suffixes);
        let strides = [when(self.initial_strides[0], "I"), when(self.initial_strides[1], "Ic")].concat();
        format!("C{}_A{a}_B{b}_{types}{beta}{middle}{strides}{end}", &LETTERS[..self.result_rank])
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
    Ok([data, dest, compute])
}

/// Why there is no product of these types, if there is none.
fn mismatch(node: &Node, [data, dest, compute]: [DataType; 3]) -> Option<ReadError> {
    if [data, dest, compute].iter().map(|each| each.element().kind()).all_equal() && dest.packed == 1 {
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

fn refusal(node: &Node, dest: DataType) -> Option<ReadError> {
    let is_8_bit_float = dest.bytes() == 1 && dest.element().kind() == Kind::Float;
    let features = [
        ("StridedBatched", Some(false), "`StridedBatched: False` (pointer-array batches)"),
        ("Fp16AltImpl", Some(true), "`Fp16AltImpl`"),
        ("StochasticRounding", Some(true), "`StochasticRounding`"),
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

/// What a name has between its `B` and its `I`, and at its end.
fn suffixes(node: &Node, xfloat_products: bool) -> Read<[String; 2]> {
    let on = |key| node.flag_or(key, false);
    let join = |parts: [(bool, &str); 3]| parts.iter().filter(|(is_on, _)| *is_on).map(|(_, text)| text).join("");
    let wide = on("HighPrecisionAccumulate")? && !on("SilentHighPrecisionAccumulate")?;
    Ok([
        join([(wide, "H"), (on("Fp16AltImpl")?, "R"), (on("Fp16AltImpl")? && on("Fp16AltImplRound")?, "Z")]),
        join([
            (!node.flag_or("StridedBatched", true)?, "_GB"),
            (xfloat_products, "_MX"),
            (on("StochasticRounding")?, "_SR"),
        ]),
    ])
}
