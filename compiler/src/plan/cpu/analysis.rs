//! How a nest's values can be read and what they cost, which no blocking changes.

use crate::expression::{Access, BinaryOp, IndexId, Subscript, UnaryOp, Value};
use crate::layout::Dim;
use crate::plan::nest::Nest;
use crate::setting::Setting;
use crate::target::Level;
use einsmith_runtime::{Element, Kind};

/// The most lanes of a vector. Gathers and transposes grow with it.
const WIDEST: u32 = 16;
/// An expression of at most this [`weight`] may be written out once for each of many registers.
pub const LIGHT: f64 = 8.0;

/// How the elements for consecutive values of an index reach a vector, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lie {
    /// They are one element.
    Same,
    /// They are known to be neighbours.
    Together,
    /// They typically are neighbours, which the kernel checks.
    Likely,
    /// They come one by one.
    Apart,
}

/// How the elements of `access` lie along `index`.
pub fn lie(setting: &Setting, access: &Access, index: IndexId) -> Lie {
    let axes = access.subscripts.iter().zip(&access.tensor.strides);
    let moving = axes.filter(|(subscript, _)| subscript.uses(index));
    let steps = moving.map(|(subscript, stride)| {
        slope(setting, subscript, index).map(|slope| slope * setting.typical(stride) as f64)
    });
    match steps.reduce(|a, b| Some(a? + b?)) {
        None => Lie::Same,
        Some(_) if setting.contiguous_axis(access, index).is_some() => Lie::Together,
        Some(Some(1.0)) => Lie::Likely,
        Some(_) => Lie::Apart,
    }
}

/// The worst [`lie`] of the tensors that `value` reads.
fn worst_lie(setting: &Setting, value: &Value, index: IndexId) -> Lie {
    value.reads().into_iter().map(|access| lie(setting, access, index)).max().unwrap_or(Lie::Same)
}

fn slope(setting: &Setting, subscript: &Subscript, index: IndexId) -> Option<f64> {
    match subscript {
        _ if !subscript.uses(index) => Some(0.0),
        Subscript::Index(_) => Some(1.0),
        Subscript::Add(a, b) => Some(slope(setting, a, index)? + slope(setting, b, index)?),
        Subscript::Scale(a, factor) => Some(slope(setting, a, index)? * setting.typical(factor) as f64),
        Subscript::Fixed(_) | Subscript::Div(..) | Subscript::Mod(..) => None,
    }
}

/// About how many vector instructions compute `value`, apart from its loads.
pub fn weight(value: &Value) -> f64 {
    use UnaryOp::{CoarseGelu, Erf, Exp, Gelu, Log, Power, Sigmoid, Silu, Sqrt, Tanh};
    let is_eight_bit_float = |element: Element| element.kind() == Kind::Float && element.bytes() == 1;
    let own = |node: &Value| match node {
        Value::Const(..) | Value::Scalar(..) | Value::Read(_) | Value::Reduced(_) => 0.0,
        Value::Unary(Exp | Log | Erf | Tanh | Sigmoid | Gelu | CoarseGelu | Silu, _) => 24.0,
        Value::Unary(Sqrt, _) | Value::Binary(BinaryOp::Div, ..) => 12.0,
        Value::Unary(Power(exponent), _) => f64::from(exponent.unsigned_abs().max(2).ilog2()),
        Value::Cast(to, from) if is_eight_bit_float(*to) || is_eight_bit_float(from.element()) => 12.0,
        Value::Cast(Element::BF16, _) => 6.0,
        Value::Integer(..) | Value::Binary(BinaryOp::Min | BinaryOp::Max, ..) => 3.0,
        _ => 1.0,
    };
    value.nodes().into_iter().map(|node| own(node) * f64::from(node.element().parts())).sum()
}

/// What the planner needs to know of one side.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Its value, as the pair takes it.
    pub value: Value,
    /// Its indices, in the memory order of its largest tensor.
    pub order: Vec<IndexId>,
    /// How it lies along each index.
    pub lies: Vec<Lie>,
    pub weight: f64,
    pub reads: f64,
    /// The size of its largest tensor.
    pub bytes: f64,
}

/// A nest, with what every blocking of it shares.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub nest: Nest,
    pub level: &'static Level,
    /// The lanes of a whole vector.
    pub width: u32,
    /// The typical extent of each index.
    pub extents: Vec<u64>,
    /// The largest extent that each index can have.
    pub limits: Vec<u64>,
    pub operands: Vec<Operand>,
    /// How the result and the tensors of the epilogue lie along each index.
    pub result_lies: Vec<Lie>,
    pub epilogue_weight: f64,
    /// The instructions that add one term to one accumulator.
    pub term_weight: f64,
}

impl Analysis {
    pub fn new(nest: Nest) -> Analysis {
        let (setting, product, indices) = (&nest.setting, &nest.product, 0..nest.indices.len());
        let level = setting.target.level().expect("only a CPU is planned for here");
        let operand = |(position, side): (usize, &crate::plan::product::Side)| {
            let mut value = side.value.clone().cast(product.pair_type);
            if side.conjugated {
                value = Value::Unary(UnaryOp::Conj, Box::new(value));
            }
            let mut order = setting.memory_order(nest.lead(position), value.indices());
            order.sort_by_key(|&index| nest.extent(index) == 1);
            let lies = indices.clone().map(|index| worst_lie(setting, &value, index)).collect();
            let bytes = setting.bytes(&nest.lead(position).tensor);
            Operand { order, lies, bytes, weight: weight(&value), reads: value.reads().len() as f64, value }
        };
        let operands: Vec<_> = product.sides.iter().enumerate().map(operand).collect();
        let read = operands.iter().flat_map(|operand| operand.value.reads()).map(|access| access.tensor.element);
        let widest = read.chain([product.accumulator(), product.pair_type]).map(|element| element.real().bytes()).max();
        let result_lie = |index| lie(setting, &nest.result, index).max(worst_lie(setting, &product.epilogue, index));
        let square = f64::from(product.pair_type.parts().pow(2));
        let term_weight = match (product.is_sum_of_products(), product.accumulator().kind()) {
            (true, Kind::Float | Kind::Complex) if !setting.target.features.basic_floats => square,
            _ => square * product.sides.len() as f64 + weight(&product.term),
        };
        Analysis {
            level,
            width: (level.vector_bytes / widest.unwrap_or(4)).min(WIDEST),
            extents: indices.clone().map(|index| nest.extent(index)).collect(),
            limits: nest.indices.iter().map(|index| setting.facts.range(&index.extent).max.max(1) as u64).collect(),
            result_lies: indices.clone().map(result_lie).collect(),
            epilogue_weight: weight(&product.epilogue) + product.epilogue.reads().len() as f64,
            term_weight,
            operands,
            nest,
        }
    }

    pub fn is_reduced(&self, index: IndexId) -> bool {
        self.nest.product.groups[index] == Dim::K
    }

    pub fn reduces(&self) -> bool {
        self.nest.product.reduce.is_some()
    }
}
