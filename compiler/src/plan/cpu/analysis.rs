//! How a nest's values can be read and what they cost, which no blocking changes.

use super::dot::Choice;
use crate::expression::{Access, IndexId, Subscript, UnaryOp, Value};
use crate::layout::Dim;
use crate::plan::nest::Nest;
use crate::setting::Setting;
use crate::target::Level;
use einsmith_runtime::Kind;

/// The most lanes of a vector that may be gathered or transposed, since that code grows with them.
pub const WIDEST: u32 = 16;
/// An expression of at most this [`Value::weight`] may be written out once for each of many registers.
pub const LIGHT: f64 = 8.0;

/// How the elements for consecutive values of an index reach a vector, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contiguity {
    /// They are one element.
    Same,
    /// They are known to be neighbours.
    Together,
    /// They typically are neighbours or one element, which the kernel checks.
    Likely,
    /// They come one by one.
    Apart,
}

/// How the elements of `access` lie along `index`.
pub fn contiguity(setting: &Setting, access: &Access, index: IndexId) -> Contiguity {
    let axes = access.subscripts.iter().zip(&access.tensor.strides);
    let moving = axes.filter(|(subscript, _)| subscript.uses(index));
    let steps = moving
        .map(|(subscript, stride)| setting.slope(subscript, index).map(|slope| slope * setting.typical(stride) as f64));
    match steps.reduce(|a, b| Some(a? + b?)) {
        None => Contiguity::Same,
        Some(_) if setting.contiguous_axis(access, index).is_some() => Contiguity::Together,
        Some(Some(0.0 | 1.0)) => Contiguity::Likely,
        Some(_) => Contiguity::Apart,
    }
}

/// The worst [`contiguity`] of the tensors that `value` reads.
fn worst_contiguity(setting: &Setting, value: &Value, index: IndexId) -> Contiguity {
    value.reads().into_iter().map(|access| contiguity(setting, access, index)).max().unwrap_or(Contiguity::Same)
}

/// The weight of `value` without the parts that are the same at every element, and so leave its loops.
fn varying_weight(value: &Value) -> f64 {
    let is_fixed = |node: &Value| node.indices().is_empty() && node.locals().is_empty();
    value.rewrite(&mut |node| is_fixed(node).then(|| Value::zero(node.element()))).weight()
}

/// What the planner needs to know of one operand.
#[derive(Clone, Debug)]
pub struct OperandUse {
    /// Its value, as the pair takes it.
    pub value: Value,
    /// Its indices, in the memory order of its largest tensor.
    pub order: Vec<IndexId>,
    /// How it lies along each index.
    pub contiguity: Vec<Contiguity>,
    pub weight: f64,
    pub reads: f64,
    /// The size of its largest tensor.
    pub bytes: f64,
}

impl OperandUse {
    /// The lanes in which it is computed, where a register has `width`. A function such as `exp` is one long chain of
    /// instructions, and a core keeps too few of those in flight unless two registers' chains are interleaved.
    /// A read through `%` tests each vector for a jump, which two registers share.
    pub fn sweep_width(&self, width: u32) -> u32 {
        let is_chain =
            self.value.nodes().iter().any(|node| matches!(node, Value::Unary(..)) && node.weight() >= 3.0 * LIGHT);
        let is_plain = self.order.first().is_some_and(|&inner| self.contiguity[inner] <= Contiguity::Together);
        let is_remainder = |part: &Subscript| matches!(part, Subscript::Mod(..));
        let wraps = self.order.first().is_some_and(|&inner| self.contiguity[inner] == Contiguity::Likely)
            && self.value.subscripts().flat_map(Subscript::parts).any(is_remainder);
        if wraps || (is_chain && is_plain && self.value.element().parts() == 1) {
            (2 * width).min(WIDEST)
        } else {
            width
        }
    }
}

/// A nest, with what every blocking of it shares.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub nest: Nest,
    pub level: &'static Level,
    /// The dot product that its blockings use, if any.
    pub dot: Option<Choice>,
    /// The lanes of a whole vector.
    pub width: u32,
    /// The typical extent of each index.
    pub extents: Vec<u64>,
    /// The largest extent that each index can have.
    pub limits: Vec<u64>,
    pub operands: Vec<OperandUse>,
    /// How the result and the tensors of the epilogue lie along each index.
    pub result_contiguity: Vec<Contiguity>,
    pub epilogue_weight: f64,
    /// The instructions that add one term to one accumulator.
    pub term_weight: f64,
}

impl Analysis {
    pub fn new(nest: Nest, dot: Option<Choice>) -> Analysis {
        let (setting, product, indices) = (&nest.setting, nest.product(), 0..nest.indices.len());
        let level = setting.target.level().expect("only a CPU is planned for here");
        let operand = |(position, given): (usize, &crate::plan::product::Operand)| {
            let mut value = given.value.clone().cast(dot.map_or(product.pair_type, |dot| dot.element(position)));
            if given.conjugated && dot.is_none() {
                value = Value::Unary(UnaryOp::Conj, Box::new(value));
            }
            let mut order = setting.memory_order(nest.largest_read(position), value.indices());
            order.sort_by_key(|&index| nest.extent(index) == 1);
            let contiguity = indices.clone().map(|index| worst_contiguity(setting, &value, index)).collect();
            let bytes = setting.bytes(&nest.largest_read(position).tensor);
            OperandUse { order, contiguity, bytes, weight: value.weight(), reads: value.reads().len() as f64, value }
        };
        let operands: Vec<_> = product.operands.iter().enumerate().map(operand).collect();
        let read = operands.iter().flat_map(|operand| operand.value.reads()).map(|access| access.tensor.element);
        let widest = read.chain([product.accumulator(), product.pair_type]).map(|element| element.real().bytes()).max();
        let of_result =
            |index| contiguity(setting, nest.result(), index).max(worst_contiguity(setting, nest.epilogue(), index));
        let square = f64::from(product.pair_type.parts().pow(2));
        let term_weight = match (product.is_sum_of_products(), product.accumulator().kind()) {
            _ if let Some(dot) = dot => dot.instruction.cost.into(),
            (true, Kind::Float | Kind::Complex) if !setting.target.features.basic_floats => square,
            _ => square * product.operands.len() as f64 + product.term.weight(),
        };
        let is_plain =
            |it: &OperandUse| it.order.first().is_some_and(|&inner| it.contiguity[inner] == Contiguity::Together);
        let is_scan = product.reduce.is_some() && matches!(&operands[..], [only] if is_plain(only));
        let most = if is_scan { u32::MAX } else { WIDEST };
        let width = (level.vector_bytes / widest.filter(|_| dot.is_none()).unwrap_or(4)).min(most);
        Analysis {
            level,
            dot,
            width: if product.reduce.is_none() { operands[0].sweep_width(width) } else { width },
            extents: indices.clone().map(|index| nest.extent(index)).collect(),
            limits: nest.indices.iter().map(|index| setting.facts.range(&index.extent).max.max(1) as u64).collect(),
            result_contiguity: indices.clone().map(of_result).collect(),
            epilogue_weight: varying_weight(nest.epilogue()) + nest.epilogue().reads().len() as f64,
            term_weight,
            operands,
            nest,
        }
    }

    pub fn is_reduced(&self, index: IndexId) -> bool {
        self.nest.product().groups[index] == Dim::K
    }

    pub fn reduces(&self) -> bool {
        self.nest.product().reduce.is_some()
    }
}
