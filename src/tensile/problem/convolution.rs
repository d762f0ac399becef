//! Convolutions, which Tensile treats as shorthand for contractions with overlapping strides.

use super::{Padding, ProblemType};
use crate::tensile::error::Read;
use crate::tensile::node::Node;
use itertools::Itertools;

const ACTIVATION_FORMATS: [&str; 8] = ["NCHW", "NHWC", "CNHW", "CHWN", "NCDHW", "NDHWC", "CNDHW", "CDHWN"];
const WEIGHT_FORMATS: [&str; 8] = ["KCYX", "KYXC", "CKYX", "CYXK", "KCZYX", "KZYXC", "CKZYX", "CZYXK"];

/// What a convolution has one of along each of W, H and D: its key in `ConvolutionConfig`, its default, and its
/// three fields in a `Conv` size.
const MEASURES: [(&str, Option<i64>, [&str; 3]); 6] = [
    ("Spatial", None, ["w", "h", "d"]),
    ("Filter", Some(1), ["x", "y", "z"]),
    ("Stride", Some(1), ["v", "u", "#"]),
    ("Dilation", Some(1), ["j", "l", "^"]),
    ("PadStart", Some(0), ["q", "p", "$"]),
    ("PadEnd", Some(0), ["q_", "p_", "$_"]),
];
const OTHER_KEYS: [&str; 7] = [
    "TensorAFormat",
    "TensorBFormat",
    "TensorDFormat",
    "GroupCount",
    "PackedSpatialDims",
    "PackedFilterDims",
    "UnrollOnChannel",
];
/// Keeps products of all of a size's fields within 128 bits.
const LARGEST_FIELD: i64 = 1 << 20;

/// The `MEASURES` along one direction.
#[derive(Clone, Copy, Debug)]
struct Direction<T> {
    input: T,
    filter: T,
    stride: T,
    dilation: T,
    pads: [T; 2],
}

impl<T: Copy> Direction<T> {
    fn new([input, filter, stride, dilation, start, end]: [T; 6]) -> Self {
        Direction { input, filter, stride, dilation, pads: [start, end] }
    }
}

impl Direction<i64> {
    fn output(&self) -> i64 {
        (self.input + self.pads[0] + self.pads[1] - (self.filter - 1) * self.dilation - 1).div_euclid(self.stride) + 1
    }
}

/// What an index of a convolution walks. Directions count from W.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dim {
    N,
    C,
    K,
    Position(usize),
    Filter(usize),
}

#[derive(Clone, Debug)]
pub struct Convolution {
    /// The value of each of `MEASURES` along each direction, where the problem type fixes it.
    measures: Vec<[Option<i64>; 6]>,
    /// A's format, fastest letter first, with every direction.
    input_format: Vec<Dim>,
    /// Whether one index walks all the positions.
    packed: bool,
    /// The indices, in the order of their numbers.
    dims: Vec<Dim>,
    result_rank: usize,
    operands: [Vec<Dim>; 2],
}

/// A `Conv` size in the terms of a contraction.
pub struct ConvSize {
    /// By index.
    pub extents: Vec<i64>,
    /// Those of A, the one tensor that is not dense.
    pub strides: Vec<i64>,
    /// The start and end of each of A's [`Padding`]s.
    pub padding: Vec<[i64; 2]>,
}

impl Convolution {
    pub fn read(problem: &Node, operation: &str) -> Read<Convolution> {
        let entries = problem.get("ConvolutionConfig").map_or(Ok(Vec::new()), Node::listed_entries)?;
        let keys = MEASURES.iter().map(|measure| measure.0).chain(OTHER_KEYS).collect_vec();
        let named = entries.iter().map(|(key, value)| Ok((key.one_of("a key of ConvolutionConfig", &keys)?, value)));
        let config: std::collections::HashMap<_, _> = named.collect::<Read<_>>()?;
        let format = |key, formats: &[_], default| match config.get(key).filter(|node| node.is_on()) {
            Some(node) => node.one_of("a format of this tensor", formats),
            None => Ok(default),
        };
        let switch = |key| config.get(key).map_or(Ok(true), |node| node.flag());

        let a = format("TensorAFormat", &ACTIVATION_FORMATS, "NCHW")?;
        let like_a = |formats: [&'static str; 8]| formats.into_iter().filter(|f| f.len() == a.len()).collect_vec();
        let (activations, weights) = (like_a(ACTIVATION_FORMATS), like_a(WEIGHT_FORMATS));
        let gives_weights = operation == "ConvolutionBackwardWeights";
        let (weight_key, output_key) =
            if gives_weights { ("TensorDFormat", "TensorBFormat") } else { ("TensorBFormat", "TensorDFormat") };
        let (weight, output) = (format(weight_key, &weights, weights[0])?, format(output_key, &activations, a)?);

        let mut measures = vec![MEASURES.map(|(_, default, _)| default); a.len() - 2];
        for (measure, (key, ..)) in MEASURES.iter().enumerate() {
            let Some(node) = config.get(key).filter(|node| !node.is_null()) else { continue };
            let values = read_measure(node, measures.len())?;
            measures.iter_mut().zip(values).for_each(|(direction, value)| direction[measure] = value);
        }
        let [from, to] = if operation == "ConvolutionBackwardData" { [Dim::K, Dim::C] } else { [Dim::C, Dim::K] };
        let formats = [dims_of(a, from), dims_of(weight, Dim::C), dims_of(output, to)];
        let packing = [switch("PackedSpatialDims")?, switch("PackedFilterDims")?];
        Ok(Convolution::new(measures, formats, gives_weights, packing, switch("UnrollOnChannel")?))
    }

    fn new(
        measures: Vec<[Option<i64>; 6]>,
        [input_format, weights, output]: [Vec<Dim>; 3],
        gives_weights: bool,
        [pack_positions, pack_filters]: [bool; 2],
        unroll_on_channel: bool,
    ) -> Convolution {
        let directions = measures.iter().copied().map(Direction::new).collect_vec();
        let is_padded = |direction: &Direction<_>| direction.pads != [Some(0); 2];
        let packed =
            pack_positions && !directions.iter().any(is_padded) && directions[1..].iter().all(|d| d.stride == Some(1));
        let pack_filters = pack_filters
            && (directions[1..].iter().all(|d| d.dilation == Some(1))
                || directions.iter().all(|d| d.filter == Some(1)));
        let exists = |dim: &Dim| match *dim {
            Dim::Position(at) => at == 0 || !packed,
            Dim::Filter(at) => !pack_filters || directions[at].filter != Some(1) || is_padded(&directions[at]),
            _ => true,
        };
        let filters = (0..directions.len()).map(Dim::Filter);
        let with_filters = |&dim: &Dim| filters.clone().filter(move |_| dim == Dim::Position(0)).chain([dim]);
        let a = input_format.iter().flat_map(with_filters).filter(exists).collect_vec();
        let (b, result) = if gives_weights { (output, weights) } else { (weights, output) };
        let [mut b, mut dims] = [b, result].map(|format| format.into_iter().filter(exists).collect_vec());
        // B does not depend on the one of N and C that it lacks, so that becomes a batch index of stride 0.
        b.push(if gives_weights { Dim::C } else { Dim::N });
        let result_rank = dims.len();
        let (channel, walked): (Vec<Dim>, Vec<Dim>) =
            a.iter().rev().filter(|dim| !dims.contains(dim)).partition(|dim| matches!(dim, Dim::N | Dim::C | Dim::K));
        dims.extend(if unroll_on_channel { [walked, channel] } else { [channel, walked] }.concat());
        Convolution { measures, input_format, packed, dims, result_rank, operands: [a, b] }
    }

    fn index(&self, dim: Dim) -> usize {
        self.dims.iter().take_while(|other| **other != dim).count()
    }

    /// The directions that have padding.
    fn padded(&self) -> impl Iterator<Item = usize> {
        self.measures.iter().positions(|measures| Direction::new(*measures).pads != [Some(0); 2])
    }

    /// Gives `problem` its indices, constant strides and padding.
    pub fn assign(self, problem: &mut ProblemType, node: &Node) -> Read<()> {
        let directions = self.measures.iter().copied().map(Direction::new).collect_vec();
        let [a, b] = &self.operands;
        let known_in_a = a.iter().filter_map(|&dim| match (dim, self.input_format[0]) {
            (Dim::Position(0), Dim::Position(0)) => Some((dim, directions[0].stride?)),
            (Dim::Filter(0), Dim::Position(0)) => Some((dim, directions[0].dilation?)),
            (_, fastest) => (dim == fastest).then_some((dim, 1)),
        });
        let first_in_b = (!matches!(b[0], Dim::Filter(1..))).then_some((b[0], 1));
        let known = [known_in_a.collect_vec(), first_in_b.into_iter().chain([(b[b.len() - 1], 0)]).collect()];
        for ((operand, dims), known) in problem.operands.iter_mut().zip(&self.operands).zip(known) {
            problem.initial_strides[0] |= !known.contains(&(dims[0], 1));
            operand.indices = dims.iter().map(|&dim| self.index(dim)).collect();
            operand.constant_strides = known.into_iter().map(|(dim, stride)| (self.index(dim), stride)).collect();
        }
        let padding = self.padded().map(|at| {
            let (position, filter) = (self.index(Dim::Position(at)), self.index(Dim::Filter(at)));
            Padding { free: position.min(filter), summed: position.max(filter), ends: [None; 2] }
        });
        problem.operands[0].padding = padding.collect();
        problem.result_rank = self.result_rank;
        let is_pointwise =
            |d: &Direction<_>| [d.filter, d.stride, d.dilation] == [Some(1); 3] && d.pads == [Some(0); 2];
        problem.use_beta =
            node.flag_or("UseBeta", false)? && directions.len() == 2 && directions.iter().all(is_pointwise);
        problem.convolution = Some(self);
        Ok(())
    }

    /// Reads a `Conv: {n: 64, c: 256, …}` size.
    pub fn size(&self, node: &Node) -> Read<ConvSize> {
        let fields = MEASURES.iter().flat_map(|measure| measure.2).chain(["n", "c", "k", "g", "count"]).collect_vec();
        node.map()?.iter().try_for_each(|(key, _)| key.one_of("a field of a Conv size", &fields).map(drop))?;
        let directions: Vec<_> = (0..self.measures.len()).map(|at| self.direction(node, at)).try_collect()?;
        let count = |key| node.require(key)?.integer_in(1..=LARGEST_FIELD);
        let (n, c, k) = (count("n")?, count("c")?, count("k")?);
        let stored = |dim: Dim| match dim {
            Dim::N => n,
            Dim::C => c,
            Dim::K => k,
            Dim::Position(at) => directions[at].input,
            Dim::Filter(at) => directions[at].filter,
        };
        let product = |values: &mut dyn Iterator<Item = i64>| values.fold(1, i64::saturating_mul);
        let extent = |&dim: &Dim| match dim {
            Dim::Position(_) if self.packed => product(&mut directions.iter().map(Direction::output)),
            Dim::Position(at) => directions[at].output(),
            _ => stored(dim),
        };
        let unit = |dim: Dim| product(&mut self.input_format.iter().take_while(|d| **d != dim).map(|&d| stored(d)));
        let stride = |&dim: &Dim| match dim {
            Dim::Position(at) => unit(dim).saturating_mul(directions[at].stride),
            Dim::Filter(at) => unit(Dim::Position(at)).saturating_mul(directions[at].dilation),
            _ => unit(dim),
        };
        // The padding at the end is whatever the two indices reach beyond the input, which with a stride is more
        // than the padding asked for.
        let ends = |at: usize| {
            let d = directions[at];
            let beyond = d.output() * d.stride + (d.filter - 1) * d.dilation - d.pads[0] - d.input;
            [d.pads[0], beyond].map(|elements| elements.saturating_mul(unit(Dim::Position(at))))
        };
        Ok(ConvSize {
            extents: self.dims.iter().map(extent).collect(),
            strides: self.operands[0].iter().map(stride).collect(),
            padding: self.padded().map(ends).collect(),
        })
    }

    fn direction(&self, node: &Node, at: usize) -> Read<Direction<i64>> {
        let mut values = [0; 6];
        for (measure, (key, default, fields)) in MEASURES.into_iter().enumerate() {
            let field = node.get(fields[at]).or_else(|| node.get(fields[at].strip_suffix('_')?));
            let least = default.unwrap_or(1);
            let given = field.filter(|field| field.integer().ok() != Some(-1));
            values[measure] = match (given, self.measures[at][measure]) {
                (Some(given), _) => given.integer_in(least..=LARGEST_FIELD)?,
                (None, Some(fixed)) => fixed.max(least),
                (None, None) => return Err(node.invalid(format!("neither `{}` nor `{key}` is given", fields[at]))),
            };
        }
        let direction = Direction::new(values);
        let lacks_index = direction.filter != 1 && !self.dims.contains(&Dim::Filter(at));
        if lacks_index || direction.pads != [0; 2] && !self.padded().contains(&at) {
            return Err(node.invalid("this size has a filter or padding that ConvolutionConfig does not allow"));
        }
        if direction.output() < 1 {
            return Err(node.invalid("the filter is larger than the padded input"));
        }
        Ok(direction)
    }
}

/// The dimensions of a format such as `NCHW`, fastest first, with `channel` for its `C`.
fn dims_of(format: &str, channel: Dim) -> Vec<Dim> {
    let dim = |letter| match letter {
        'N' => Dim::N,
        'K' => Dim::K,
        _ => "WHD".find(letter).map(Dim::Position).or("XYZ".find(letter).map(Dim::Filter)).unwrap_or(channel),
    };
    format.chars().rev().map(dim).collect()
}

/// Reads `3x3` or `NxN`, with W first in the result.
fn read_measure(node: &Node, directions: usize) -> Read<Vec<Option<i64>>> {
    let part = |part: &str| match part {
        "N" | "n" => Some(None),
        _ => part.parse().ok().filter(|value| (0..=LARGEST_FIELD).contains(value)).map(Some),
    };
    let values: Option<Vec<_>> = node.text()?.rsplit('x').map(part).collect();
    let expected = || node.expected(format!("{directions} numbers or `N`s joined by `x`"));
    values.filter(|values| values.len() == directions).ok_or_else(expected)
}
