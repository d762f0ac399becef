//! One of TensileLite's GEMMs as a contraction.
//!
//! The GEMMs of a group become one product. Each batch of each is a *segment* of the columns, with an A of its own.

use super::activation;
use crate::tensile::globals::Globals;
use crate::tensile::problem::{Activation, Additions, ProblemType, Scales, Summed, letter};
use crate::tensile::sizes::Size;
use crate::tensile::tensors::Tensor;
use einsmith_compiler::program::problem::{NamedProblem, Scalar};
use einsmith_runtime::{Element, Kind, Order};
use itertools::Itertools;

/// The parameters that say where each segment's columns end, how long its sums are, and how long those of each row.
pub const ENDS: &str = "ends";
pub const DEPTHS: &str = "depth";
pub const ROW_DEPTHS: &str = "rowDepth";
const SEGMENTS: &str = "g";
/// Those of a plain GEMM, which stand on one line.
const PLAIN_PARAMETERS: usize = 5;
/// A depth for each row costs a mask, so it is given only where padding would multiply the work by more than this.
const MOST_PADDING: f64 = 1.25;
/// With fewer rows, the compiler would give each row that has a depth a tile of its own.
const MANY_ROWS: i64 = 64;

/// An axis of a tensor in the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    Row,
    Column,
    Batch,
    Term,
    Segment,
}

/// Writes the source of one problem.
#[derive(Clone, Copy)]
pub struct Lite<'a> {
    problem: &'a ProblemType,
    additions: &'a Additions,
    /// Whether each row of a group has a depth, so that padding costs no products.
    pads_rows: bool,
}

impl<'a> Lite<'a> {
    /// The source for these `calls`.
    pub fn of(problem: &'a ProblemType, calls: &[Size]) -> Option<Lite<'a>> {
        let additions = problem.additions.as_ref()?;
        let is_wasteful = |call: &Size| {
            let (tallest, members) = (call.extents[0], call.members.iter().map(Size::gemm_extents));
            let padded = members.map(|[_, n, batches, k]| tallest as f64 * n as f64 * batches as f64 * k as f64);
            tallest >= MANY_ROWS && 2.0 * padded.sum::<f64>() > MOST_PADDING * call.flops(problem)
        };
        Some(Lite { problem, additions, pads_rows: calls.iter().any(is_wasteful) })
    }

    /// The parameters and results, in their brackets.
    pub fn signature(&self) -> String {
        let scalar = |name: &str| format!("{name}: {}", self.problem.compute.element());
        let mut parameters = vec![scalar("alpha")];
        for tensor in self.inputs() {
            parameters.extend((tensor == Tensor::C).then(|| scalar("beta")));
            parameters.push(self.declaration(tensor));
        }
        parameters.extend(activation::arguments(self.additions.activation).iter().map(|name| scalar(name)));
        let lists = [ENDS, DEPTHS].map(|name| format!("{name}: i64[{SEGMENTS}]"));
        parameters.extend(lists.into_iter().filter(|_| self.additions.grouped));
        let i = self.index(Axis::Row);
        parameters.extend(self.pads_rows.then(|| format!("{ROW_DEPTHS}: i64[{i}, {SEGMENTS}] column_major")));
        let results = self.results().into_iter().map(|tensor| self.declaration(tensor)).collect_vec();
        let results = if let [only] = &results[..] { only.clone() } else { format!("({})", results.join(", ")) };
        if parameters.len() <= PLAIN_PARAMETERS {
            return format!("({}) -> {results}", parameters.join(", "));
        }
        format!("(\n{}\n) -> {results}", parameters.chunks(4).map(|line| line.join(", ")).join(",\n"))
    }

    /// The statements, each on a line.
    pub fn body(&self) -> String {
        let (additions, mut body) = (self.additions, Body { lite: *self, lines: Vec::new() });
        let (function, results) = (additions.activation, self.results());
        let mut value = self.linear();
        if additions.gradient && function != Activation::None {
            let e = cast(self.read(Tensor::E), self.element(Tensor::E), self.problem.accumulator());
            let x = body.define("x", value);
            value = format!("{x} * ({})", activation::of(function, &e, |name, value| body.define(name, value)));
        } else if function != Activation::None || results.contains(&Tensor::E) {
            let x = body.define("x", value);
            if results.contains(&Tensor::E) {
                body.assign(Tensor::E, &x);
            }
            value = activation::of(function, &x, |name, value| body.define(name, value));
        }
        if additions.amax.is_some() || additions.result_scales {
            value = body.define("y", value);
        }
        if additions.amax.is_some() {
            // A NaN does not count, and no element at all gives 0.
            let magnitude = format!("select({value} == {value}, abs({value}), 0)");
            body.assign(Tensor::AmaxD, &format!("max(max[{}]({magnitude}), 0)", self.subscripts(Tensor::D)));
        }
        if additions.result_scales {
            value = format!("{value} * {}", self.read(Tensor::ScaleD));
        }
        let sums = additions.bias.and_then(|bias| bias.sums);
        if sums == Some(Summed::D) {
            value = body.define("z", value);
        }
        body.assign(Tensor::D, &value);
        if let Some(tensor) = sums {
            let (index, term) = match tensor {
                Summed::A => (Axis::Term, self.read(Tensor::A)),
                Summed::B => (Axis::Term, self.read(Tensor::B)),
                Summed::D => (Axis::Column, value),
            };
            body.assign(Tensor::Bias, &format!("sum[{}]({term})", self.index(index)));
        }
        body.lines.join("\n")
    }

    /// All that comes before the activation.
    fn linear(&self) -> String {
        let (inputs, l) = (self.inputs(), self.index(Axis::Term));
        let given = |tensor| inputs.contains(&tensor).then(|| self.read(tensor));
        let scale = |side: usize| given([Tensor::ScaleA, Tensor::ScaleB][side]);
        // A wide operand takes its scale before it is narrowed.
        let is_wide = |side: usize| self.additions.stored[side].bytes() > self.problem.data.bytes();
        let [a, b] = [0, 1].map(|side| {
            let tensor = [Tensor::A, Tensor::B][side];
            let scaled = [Some(self.read(tensor)), scale(side).filter(|_| is_wide(side))].iter().flatten().join(" * ");
            cast(scaled, self.element(tensor), self.problem.factors()[side])
        });
        let (i, segment) = (self.index(Axis::Row), self.subscript(Axis::Segment));
        // As a part of the `if`, a row's depth would keep the product off the matrix instruction.
        let a = if self.pads_rows { format!("select({l} < {ROW_DEPTHS}[{i}, {segment}], {a}, 0)") } else { a };
        let condition = if self.additions.grouped { format!(" if {l} < {DEPTHS}[{segment}]") } else { String::new() };
        let mut factors = vec!["alpha".to_string()];
        factors.extend((0..2).filter(|&side| !is_wide(side)).filter_map(scale));
        factors.push(format!("sum[{l}{condition}]({a} * {b})"));
        factors.extend(given(Tensor::ScaleAlphaVec));
        let old = given(Tensor::C).map(|c| ["beta".into(), c].into_iter().chain(given(Tensor::ScaleC)).join(" * "));
        let (stored, accumulator) = (self.element(Tensor::Bias), self.problem.accumulator());
        let widens = stored.kind() == accumulator.kind() && stored.bytes() < accumulator.bytes();
        let bias = given(Tensor::Bias).map(|bias| if widens { bias } else { cast(bias, stored, accumulator) });
        let has_scales = factors.len() > 2;
        [Some(factors.join(" * ")), old, bias].iter().flatten().join(if has_scales { "\n+ " } else { " + " })
    }

    fn inputs(&self) -> Vec<Tensor> {
        let additions = self.additions;
        present([
            (Tensor::A, true),
            (Tensor::B, true),
            (Tensor::C, self.problem.use_beta),
            (Tensor::E, additions.gradient && additions.activation != Activation::None),
            (Tensor::Bias, additions.bias.is_some() && !additions.gradient),
            (Tensor::ScaleA, additions.operand_scales.is_some()),
            (Tensor::ScaleB, additions.operand_scales.is_some()),
            (Tensor::ScaleC, additions.result_scales && self.problem.use_beta),
            (Tensor::ScaleD, additions.result_scales),
            (Tensor::ScaleAlphaVec, additions.alpha_vector),
        ])
    }

    fn results(&self) -> Vec<Tensor> {
        let additions = self.additions;
        present([
            (Tensor::D, true),
            (Tensor::E, additions.auxiliary.is_some() && !additions.gradient),
            (Tensor::Bias, additions.bias.is_some() && additions.gradient),
            (Tensor::AmaxD, additions.amax.is_some()),
        ])
    }

    fn element(&self, tensor: Tensor) -> Element {
        let (additions, compute) = (self.additions, self.problem.compute);
        match tensor {
            Tensor::A => additions.stored[0].elements[0],
            Tensor::B => additions.stored[1].elements[1],
            Tensor::C | Tensor::D => self.problem.dest.element(),
            Tensor::E => additions.auxiliary.unwrap_or(compute).element(),
            Tensor::Bias => additions.bias.map_or(compute, |bias| bias.data_type).element(),
            Tensor::AmaxD => additions.amax.unwrap_or(compute).element(),
            _ => compute.element(),
        }
    }

    /// Fastest first.
    pub fn axes(&self, tensor: Tensor) -> Vec<Axis> {
        let (problem, additions) = (self.problem, self.additions);
        let (sides, has_vectors) = ([Axis::Row, Axis::Column], additions.operand_scales == Some(Scales::Vector));
        let (mut axes, has_batches) = match (tensor, additions.bias) {
            (Tensor::A, _) if problem.operands[0].indices[0] == 0 => (vec![Axis::Row, Axis::Term], true),
            (Tensor::A, _) => (vec![Axis::Term, Axis::Row], true),
            (Tensor::B, _) if problem.operands[1].indices[0] == 1 => (vec![Axis::Column, Axis::Term], true),
            (Tensor::B, _) => (vec![Axis::Term, Axis::Column], true),
            (Tensor::C | Tensor::D | Tensor::E, _) => (sides.to_vec(), true),
            (Tensor::Bias, Some(bias)) => match bias.sums {
                Some(Summed::B) => (vec![Axis::Column], true),
                Some(_) => (vec![Axis::Row], true),
                None => (vec![sides[additions.along]], bias.batch_stride != 0),
            },
            (Tensor::ScaleA, _) if has_vectors => (vec![Axis::Row], false),
            (Tensor::ScaleB, _) if has_vectors => (vec![Axis::Column], false),
            (Tensor::ScaleAlphaVec, _) => (vec![sides[additions.along]], false),
            _ => (Vec::new(), false),
        };
        if additions.grouped {
            axes.extend((!axes.contains(&Axis::Column)).then_some(Axis::Segment));
        } else if has_batches && problem.batched {
            axes.push(Axis::Batch);
        }
        axes
    }

    fn index(&self, axis: Axis) -> &'static str {
        match axis {
            Axis::Term => letter(self.problem.unrolled()),
            Axis::Segment => SEGMENTS,
            axis => letter(axis as usize),
        }
    }

    fn subscript(&self, axis: Axis) -> String {
        match axis {
            Axis::Segment => format!("segment({ENDS}, {})", self.index(Axis::Column)),
            axis => self.index(axis).into(),
        }
    }

    fn subscripts(&self, tensor: Tensor) -> String {
        self.axes(tensor).into_iter().map(|axis| self.subscript(axis)).join(", ")
    }

    fn read(&self, tensor: Tensor) -> String {
        format!("{}[{}]", tensor.name(), self.subscripts(tensor))
    }

    fn declaration(&self, tensor: Tensor) -> String {
        let axes = self.axes(tensor);
        let (shape, order) = (axes.iter().map(|&axis| self.index(axis)).join(", "), axes.len() > 1);
        format!("{}: {}[{shape}]{}", tensor.name(), self.element(tensor), if order { " column_major" } else { "" })
    }

    /// The extents, scalars and strides of a call. The tensors of a group are dense.
    pub fn call(&self, size: &Size, globals: &Globals) -> NamedProblem {
        let (problem, mut call) = (self.problem, NamedProblem::default());
        let segments = size.members.iter().map(|member| member.gemm_extents()[2]).fold(0, i64::saturating_add);
        let extent = |axis| if axis == Axis::Segment { segments } else { size.gemm_extents()[axis as usize] };
        for tensor in self.inputs().into_iter().chain(self.results()) {
            let axes = self.axes(tensor);
            call.sizes.extend(axes.iter().map(|&axis| (self.index(axis).into(), extent(axis))));
            let strides = match (tensor, self.additions.bias) {
                _ if self.additions.grouped => continue,
                (Tensor::A | Tensor::B | Tensor::C, _) => size.strides[tensor as usize].clone(),
                (Tensor::D | Tensor::E, _) => size.strides[Tensor::D as usize].clone(),
                (Tensor::Bias, Some(bias)) if bias.batch_stride > 0 && problem.batched => vec![1, bias.batch_stride],
                _ => continue,
            };
            let dense = Order::ColumnMajor.strides(&axes.into_iter().map(extent).collect_vec());
            call.strides.extend((strides != dense).then(|| (tensor.name().into(), strides)));
        }
        let mut scalars = vec![("alpha", globals.scalar(problem, 0))];
        scalars.extend(problem.use_beta.then(|| ("beta", globals.scalar(problem, 1))));
        let names = activation::arguments(self.additions.activation).iter().copied();
        scalars.extend(names.zip(globals.activation_arguments(problem)));
        call.scalars = scalars.into_iter().map(|(name, value)| (name.into(), Scalar(value))).collect();
        call
    }

    /// The items of a `sizes` block that make up segments, since it cannot list them.
    pub fn fills(&self) -> Vec<String> {
        let [j, l] = [Axis::Column, Axis::Term].map(|axis| self.index(axis));
        let fills = [format!("fill {ENDS} = offsets({j})"), format!("fill {DEPTHS} = below({l} + 1)")];
        fills.into_iter().filter(|_| self.additions.grouped).collect()
    }
}

fn present<const N: usize>(tensors: [(Tensor, bool); N]) -> Vec<Tensor> {
    tensors.into_iter().filter_map(|(tensor, is_present)| is_present.then_some(tensor)).collect()
}

fn cast(value: String, from: Element, to: Element) -> String {
    if from == to { value } else { format!("{to}({value})") }
}

/// The statements so far.
struct Body<'a> {
    lite: Lite<'a>,
    lines: Vec<String>,
}

impl Body<'_> {
    /// Names a value that has D's indices, and gives the way to read it.
    fn define(&mut self, name: &str, value: String) -> String {
        let read = format!("{name}[{}]", self.lite.subscripts(Tensor::D));
        self.lines.push(format!("let {read} = {value}"));
        read
    }

    /// TensileLite rounds and saturates an `i8`, where a store alone would truncate a float and wrap an integer.
    fn assign(&mut self, tensor: Tensor, value: &str) {
        let stored = match (self.lite.element(tensor), self.lite.problem.accumulator().kind()) {
            (Element::I8, Kind::Integer) => format!("min(max({value}, -128), 127)"),
            (Element::I8, _) => format!("round({value})"),
            _ => value.into(),
        };
        self.lines.push(format!("{} = {stored}", self.lite.read(tensor)));
    }
}
