//! Candidates and problem types as Tensile's files spell them.

use super::candidate::Tile;
use super::config::Group;
use super::data_type::DataType;
use super::parameters::Setting;
use super::problem::{Activation, Additions, Operand, ProblemType};
use super::sizes::{Size, TENSORS};
use itertools::Itertools;

/// Tensile's name for a candidate: the problem, the tile, then the parameters that vary in its group.
pub fn name(group: &Group, ordinal: u64) -> String {
    let parameters = group.fork.candidate(ordinal);
    let mut name = group.problem.name().to_string();
    if parameters.get("Schedule").is_some() {
        return format!("{name}_Schedule{ordinal}");
    }
    if let Ok(tile) = Tile::of(&parameters) {
        let depth = tile.depth(&group.problem, &parameters).unwrap_or_default();
        name += &format!("_MT{}x{depth}", tile.sides.iter().join("x"));
        name.extend(tile.instruction.map(|shape| format!("_MI{}", shape.iter().join("x"))));
    }
    name += "_SN";
    for key in group.fork.varying().into_iter().filter(|key| *key != "DepthU") {
        let Some(setting) = parameters.get(key) else { continue };
        let value = match setting {
            Setting::Word(word) => capitals(word),
            _ => value(setting)
                .replace('-', "n")
                .split(|c: char| !c.is_alphanumeric())
                .filter(|part| !part.is_empty())
                .join("_"),
        };
        name += &format!("_{}{value}", capitals(key));
    }
    name
}

fn capitals(name: &str) -> String {
    name.chars().filter(|c| !c.is_lowercase()).collect()
}

/// `text` as a YAML scalar that stays text.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn value(setting: &Setting) -> String {
    match setting {
        Setting::Number(number) => number.to_string(),
        Setting::List(numbers) => format!("{numbers:?}"),
        Setting::Map(pairs) => format!("{{{}}}", pairs.iter().map(|(at, to)| format!("{at}: {to}")).join(", ")),
        Setting::Word(word) => word.to_string(),
        Setting::Schedule(schedule) => quoted(&schedule.to_string()),
    }
}

/// The entries of a candidate's map: its mapped parameters and its tile.
pub fn entries(group: &Group, ordinal: u64) -> Vec<String> {
    let parameters = group.fork.candidate(ordinal);
    let set = group.fork.mapped().into_iter().filter_map(|key| Some(format!("{key}: {}", value(parameters.get(key)?))));
    let sides = Tile::of(&parameters).ok().filter(|_| parameters.get("Schedule").is_none()).map(|tile| tile.sides);
    set.chain(sides.into_iter().flatten().enumerate().map(|(at, side)| format!("MacroTile{at}: {side}"))).collect()
}

/// The entries of a problem type's map. A convolution is written as the contraction that it stands for.
pub fn problem_entries(problem: &ProblemType) -> Vec<String> {
    let [a, b] = &problem.operands;
    let written = |data_type: DataType| data_type.written(problem.additions.is_some());
    let mut entries = vec![
        format!("OperationType: {}", if problem.is_gemm() { "GEMM" } else { "TensorContraction" }),
        format!("DataType: {}", written(problem.data)),
        format!("DestDataType: {}", written(problem.dest)),
        format!("ComputeDataType: {}", written(problem.compute)),
        format!("HighPrecisionAccumulate: {}", problem.high_precision_accumulate),
        format!("F32XdlMathOp: {}", if problem.tf32 { "X" } else { "S" }),
        format!("UseBeta: {}", problem.use_beta),
        format!("UseInitialStridesAB: {}", problem.initial_strides[0]),
        format!("UseInitialStridesCD: {}", problem.initial_strides[1]),
        format!("NumIndicesC: {}", problem.result_rank),
    ];
    if problem.is_gemm() {
        entries.push(format!("Batched: {}", problem.batched));
        entries.push(format!("TransposeA: {}", a.indices[0] != 0));
        entries.push(format!("TransposeB: {}", b.indices[0] == 1));
    }
    entries.extend(operand_entries(a, "A").into_iter().chain(operand_entries(b, "B")));
    entries.extend(problem.additions.iter().flat_map(added_entries));
    entries
}

/// What TensileLite adds, with only the bias and the activation that were chosen.
fn added_entries(additions: &Additions) -> Vec<String> {
    let direction = |is_on: bool| if is_on { 1 + additions.along } else { 0 };
    let has_activation = additions.activation != Activation::None || additions.auxiliary.is_some();
    let mut entries = vec![
        format!("DataTypeA: {}", additions.stored[0].written(true)),
        format!("DataTypeB: {}", additions.stored[1].written(true)),
        format!("UseScaleAB: '{}'", additions.operand_scales.map_or(String::new(), |mode| format!("{mode:?}"))),
        format!("UseScaleCD: {}", additions.result_scales),
        format!("UseScaleAlphaVec: {}", direction(additions.alpha_vector)),
        format!("UseBias: {}", direction(additions.bias.is_some())),
        format!("Activation: {has_activation}"),
        format!("ActivationType: {}", additions.activation.name()),
        format!("Gradient: {}", additions.gradient),
        format!("UseE: {}", additions.auxiliary.is_some()),
        format!("OutputAmaxD: {}", additions.amax.is_some()),
        format!("GroupedGemm: {}", additions.grouped),
    ];
    if let Some(bias) = additions.bias {
        entries.push(format!("BiasDataTypeList: [{}]", bias.data_type.written(true)));
        entries.push(format!("SetConstStrideBias: [[2, {}]]", bias.batch_stride));
        entries.extend(bias.sums.map(|tensor| format!("BiasSrc: {tensor:?}")));
    }
    entries.extend(additions.auxiliary.map(|each| format!("DataTypeE: {}", each.written(true))));
    entries.extend(additions.amax.map(|each| format!("DataTypeAmaxD: {}", each.written(true))));
    entries
}

fn operand_entries(operand: &Operand, name: &str) -> [String; 5] {
    let strides = operand.constant_strides.iter().map(|&(index, stride)| [index as i64, stride]).collect_vec();
    let padding = operand
        .padding
        .iter()
        .map(|pad| [[pad.free as i64, pad.summed as i64], pad.ends.map(|end| end.unwrap_or(-1))].concat());
    [
        format!("IndexAssignments{name}: {:?}", operand.indices),
        format!("ComplexConjugate{name}: {}", operand.conjugate),
        format!("SetConstStride{name}: {strides:?}"),
        format!("ZeroPad{name}: {:?}", padding.collect_vec()),
        format!("MirrorDims{name}: {:?}", operand.mirrored),
    ]
}

/// A size as the value of `Exact`: a list, if that says all there is.
pub fn exact(problem: &ProblemType, size: &Size) -> String {
    let numbers = size.numbers(problem);
    if Size::from_numbers(problem, &numbers) == *size && size.padding.iter().all(Vec::is_empty) {
        return format!("{numbers:?}");
    }
    let strides = TENSORS.iter().zip(&size.strides).map(|(name, strides)| format!("strides{name}: {strides:?}"));
    let padded = TENSORS.iter().zip(&size.padding).filter(|(_, padding)| !padding.is_empty());
    let pads = padded.cartesian_product([(0, "Start"), (1, "End")]).map(|((name, padding), (end, word))| {
        format!("pad{word}{name}: {:?}", padding.iter().map(|ends| ends[end]).collect_vec())
    });
    format!("{{sizes: {:?}, {}}}", size.extents, strides.chain(pads).join(", "))
}
