//! `ProblemSizes`: ranges, exact sizes and convolutions, expanded only as they are walked.

use super::error::{Read, ReadError};
use super::node::{Node, Value};
use super::problem::{ConvSize, ProblemType, grouping};
use einsmith_runtime::LARGEST_EXTENT;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The most sizes in one file.
const MAX_SIZES: u64 = 2_000_000;
/// The names of the tensors, in the order of [`Size::strides`].
pub const TENSORS: [&str; 4] = ["A", "B", "C", "D"];
/// The tensors in the order of a GEMM's leading dimensions: LDD, LDC, LDA, LDB.
const LEADING_ORDER: [usize; 4] = [3, 2, 0, 1];

/// One problem to run. Everything counts Tensile's elements, so a `4xi8` is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    /// By index.
    pub extents: Vec<i64>,
    /// For A, B, C and D, by position.
    pub strides: [Vec<i64>; 4],
    /// For A and B, the start and end of each [`Padding`](super::problem::Padding).
    pub padding: [Vec<[i64; 2]>; 2],
    /// The GEMMs of a grouped call. The other fields then describe the one product that holds them all.
    pub members: Vec<Size>,
}

impl Size {
    /// A size with the `given` strides; a missing or negative one follows from the stride before it.
    pub fn new(problem: &ProblemType, extents: Vec<i64>, given: &[Vec<i64>; 4]) -> Size {
        let indices = problem.tensor_indices();
        let strides = std::array::from_fn(|tensor| {
            let constants = problem.operands.get(tensor).map_or(&[][..], |operand| &operand.constant_strides);
            let mut next = 1;
            let stride = |(position, &index): (usize, &usize)| {
                let constant = constants.iter().find(|(at, _)| *at == index).map(|(_, stride)| stride);
                let stride = *constant.or(given[tensor].get(position).filter(|stride| **stride >= 0)).unwrap_or(&next);
                next = stride.saturating_mul(extents[index]);
                stride
            };
            indices[tensor].iter().enumerate().map(stride).collect()
        });
        let padding = problem
            .operands
            .each_ref()
            .map(|operand| operand.padding.iter().map(|padding| padding.ends.map(Option::unwrap_or_default)).collect());
        Size { extents, strides, padding, members: Vec::new() }
    }

    /// A grouped call. It has the columns of every batch of every member, and the largest M and K among them.
    pub fn of_group(problem: &ProblemType, members: Vec<Size>) -> Size {
        let join = |[m, n, k]: [i64; 3], [rows, columns, batches, terms]: [i64; 4]| {
            [m.max(rows), n.saturating_add(columns.saturating_mul(batches)), k.max(terms)]
        };
        let [m, n, k] = members.iter().map(Size::gemm_extents).fold([0; 3], join);
        let extents = if problem.batched { vec![m, n, 1, k] } else { vec![m, n, k] };
        Size { members, ..Size::new(problem, extents, &Default::default()) }
    }

    /// The GEMMs of a call: its members, or else the size itself.
    pub fn gemms(&self) -> &[Size] {
        if self.members.is_empty() { std::slice::from_ref(self) } else { &self.members }
    }

    /// A GEMM's M, N, number of batches and K.
    pub fn gemm_extents(&self) -> [i64; 4] {
        match self.extents[..] {
            [m, n, k] => [m, n, 1, k],
            [m, n, batches, k] => [m, n, batches, k],
            _ => unreachable!("a GEMM has three or four indices"),
        }
    }

    fn of_convolution(problem: &ProblemType, ConvSize { extents, strides, padding }: ConvSize) -> Size {
        let mut size = Size::new(problem, extents, &Default::default());
        (size.strides[0], size.padding[0]) = (strides, padding);
        size
    }

    /// The size that a list of extents, and for a GEMM perhaps of leading dimensions, stands for.
    pub fn from_numbers(problem: &ProblemType, numbers: &[i64]) -> Size {
        let (extents, leading) = numbers.split_at(problem.index_count);
        let mut given: [Vec<i64>; 4] = Default::default();
        for (tensor, &leading) in LEADING_ORDER.into_iter().zip(leading) {
            let first = problem.operands.get(tensor).map_or(0, |operand| operand.indices[0]);
            given[tensor] = vec![-1, leading.max(extents[first])];
        }
        Size::new(problem, extents.to_vec(), &given)
    }

    /// The extents, followed for a GEMM by the leading dimensions.
    pub fn numbers(&self, problem: &ProblemType) -> Vec<i64> {
        let leading = problem.is_gemm().then(|| self.leading_dimensions());
        self.extents.iter().copied().chain(leading.into_iter().flatten()).collect()
    }

    /// LDD, LDC, LDA and LDB.
    pub fn leading_dimensions(&self) -> [i64; 4] {
        LEADING_ORDER.map(|tensor| self.strides[tensor].get(1).copied().unwrap_or(1))
    }

    /// The operations that Tensile counts: two for each product, even a complex one.
    pub fn flops(&self, problem: &ProblemType) -> f64 {
        let products = |size: &Size| size.extents.iter().map(|&extent| extent as f64).product::<f64>();
        2.0 * problem.data.packed as f64 * self.gemms().iter().map(products).sum::<f64>()
    }

    /// Reads an `Exact` size, as a list or as a map.
    pub fn read(problem: &ProblemType, node: &Node) -> Read<Size> {
        if !matches!(node.value, Value::Map(_)) {
            return Ok(Size::from_numbers(problem, &read_numbers(problem, node, problem.is_gemm())?));
        }
        let keys = "sizes stridesA stridesB stridesC stridesD padStartA padEndA padStartB padEndB count";
        let keys = keys.split(' ').collect_vec();
        node.map()?.iter().try_for_each(|(key, _)| key.one_of("a key of an Exact size", &keys).map(drop))?;
        let extents = read_numbers(problem, node.require("sizes")?, false)?;
        let mut given: [Vec<i64>; 4] = Default::default();
        for (tensor, name) in TENSORS.into_iter().enumerate() {
            let Some(strides) = node.get(&format!("strides{name}")) else { continue };
            given[tensor] = strides.integers_in(-1..=LARGEST_EXTENT)?;
        }
        let mut size = Size::new(problem, extents, &given);
        for (tensor, end) in (0..2).cartesian_product(0..2) {
            let key = format!("pad{}{}", ["Start", "End"][end], TENSORS[tensor]);
            let Some(pads) = node.get(&key) else { continue };
            let (values, declared) = (pads.integers_in(0..=LARGEST_EXTENT)?, &problem.operands[tensor].padding);
            let agrees =
                values.iter().zip(declared).all(|(value, pad)| pad.ends[end].is_none_or(|fixed| fixed == *value));
            if values.len() != declared.len() || !agrees {
                return Err(pads.invalid(format!("`{key}` does not match ZeroPad{}", TENSORS[tensor])));
            }
            size.padding[tensor].iter_mut().zip(values).for_each(|(ends, value)| ends[end] = value);
        }
        Ok(size)
    }
}

/// The extents, and the leading dimensions if they may follow and do.
fn read_numbers(problem: &ProblemType, node: &Node, may_lead: bool) -> Read<Vec<i64>> {
    let (items, count) = (node.list()?, problem.index_count);
    if items.len() != count && !(may_lead && items.len() == count + 4) {
        let leading = if may_lead { ", and perhaps 4 leading dimensions" } else { "" };
        return Err(node.expected(format!("{count} extents{leading}")));
    }
    items
        .iter()
        .enumerate()
        .map(|(at, item)| item.integer_in(if at < count { 0 } else { -1 }..=LARGEST_EXTENT))
        .collect()
}

/// Fails if `size`, an entry of `ProblemSizes`, leaves out padding that the problem type leaves to it.
fn check_padding_given(problem: &ProblemType, size: &Node) -> Read<()> {
    for ((operand, name), (end, word)) in
        problem.operands.iter().zip(TENSORS).cartesian_product([(0, "Start"), (1, "End")])
    {
        let key = format!("pad{word}{name}");
        if operand.padding.iter().any(|padding| padding.ends[end].is_none()) && size.get(&key).is_none() {
            return Err(size.invalid(format!("the problem type leaves its padding to each size, which needs `{key}`")));
        }
    }
    Ok(())
}

/// One entry of a `Range`.
#[derive(Clone, Debug)]
enum Series {
    /// `count` values from `first`, with a step that grows by `growth` each time.
    Steps { first: i64, step: i64, growth: i64, count: u64 },
    /// The value of an earlier entry.
    Copy(usize),
}

impl Series {
    fn single(value: i64) -> Series {
        Series::Steps { first: value, step: 1, growth: 0, count: 1 }
    }

    fn read(node: &Node, position: usize) -> Read<Series> {
        if !matches!(node.value, Value::List(_)) {
            let earlier = node.integer().ok().and_then(|at| usize::try_from(at).ok()).filter(|&at| at < position);
            let expected = || node.expected("a list such as [64], or the number of an earlier index to copy");
            return earlier.map(Series::Copy).ok_or_else(expected);
        }
        let [first, step, growth, last] = match node.integers_in(0..=LARGEST_EXTENT)?[..] {
            [only] => [only, 1, 0, only],
            [first, last] => [first, first, 0, last],
            [first, step, last] => [first, step, 0, last],
            [first, step, growth, last] => [first, step, growth, last],
            _ => return Err(node.expected("one to four numbers")),
        };
        if step == 0 && growth == 0 && first <= last {
            return Err(node.invalid("a range with a step of 0 never ends"));
        }
        // Bisection, so that a long range costs nothing until it is walked.
        let (mut count, mut beyond) = (1, 1 << 32);
        while count < beyond {
            let middle = (count + beyond) / 2;
            match Series::value(first, step, growth, middle) <= i128::from(last) {
                true => count = middle + 1,
                false => beyond = middle,
            }
        }
        Ok(Series::Steps { first, step, growth, count })
    }

    fn value(first: i64, step: i64, growth: i64, position: u64) -> i128 {
        let position = i128::from(position);
        i128::from(first) + position * i128::from(step) + position * (position - 1) / 2 * i128::from(growth)
    }
}

#[derive(Clone, Debug)]
struct Range(Vec<Series>);

impl Range {
    fn read(problem: &ProblemType, node: &Node) -> Read<Range> {
        let items = node.list()?;
        let axis = |position: usize| match items.get(position) {
            // A leading dimension of -1 is the least one.
            Some(item) if position >= problem.index_count && item.integers_in(-1..=-1).is_ok() => Ok(Series::single(0)),
            Some(item) => Series::read(item, position),
            None if position == 0 => Err(node.expected("an entry for each index")),
            None if position < problem.index_count => Ok(Series::Copy(0)),
            None => Ok(Series::single(0)),
        };
        Ok(Range((0..problem.index_count + if problem.is_gemm() { 4 } else { 0 }).map(axis).try_collect()?))
    }

    fn count(&self) -> u64 {
        let count = |axis: &Series| if let Series::Steps { count, .. } = axis { *count } else { 1 };
        self.0.iter().map(count).fold(1, u64::saturating_mul)
    }

    /// The numbers of one size; the first index varies fastest.
    fn numbers(&self, mut ordinal: u64) -> Vec<i64> {
        let mut numbers = Vec::with_capacity(self.0.len());
        for axis in &self.0 {
            numbers.push(match *axis {
                Series::Copy(earlier) => numbers[earlier],
                Series::Steps { first, step, growth, count } => {
                    let position = ordinal % count;
                    ordinal /= count;
                    Series::value(first, step, growth, position) as i64
                }
            });
        }
        numbers
    }
}

/// The sizes of a group: those of its ranges, then the exact ones. Duplicates are kept.
#[derive(Clone, Debug, Default)]
pub struct ProblemSizes {
    ranges: Vec<Range>,
    exact: Vec<Size>,
    /// Why they cannot run: one asks for a feature that einsmith lacks.
    pub refusal: Option<ReadError>,
}

impl ProblemSizes {
    pub fn exact(exact: Vec<Size>) -> ProblemSizes {
        ProblemSizes { exact, ..ProblemSizes::default() }
    }

    /// What a group with no `BenchmarkFinalParameters` runs: 64 to 512 a side, with one batch if it is `Batched`.
    pub fn fallback(problem: &ProblemType) -> ProblemSizes {
        let rest = (1..problem.index_count)
            .map(|index| if problem.batched && index == 2 { Series::single(1) } else { Series::Copy(0) });
        let first = Series::Steps { first: 64, step: 64, growth: 64, count: 4 };
        ProblemSizes { ranges: vec![Range(std::iter::once(first).chain(rest).collect())], ..ProblemSizes::default() }
    }

    pub fn read(problem: &ProblemType, node: &Node) -> Read<ProblemSizes> {
        let mut sizes = ProblemSizes::default();
        for (key, value) in node.listed_entries()? {
            let kind = key.one_of("a kind of size", &["Exact", "Range", "Conv", "MinStride"])?;
            if kind == "Exact" || kind == "Range" {
                check_padding_given(problem, value)?;
            }
            match (kind, &problem.convolution) {
                ("Exact", _) => sizes.exact.push(Size::read(problem, value)?),
                ("Range", _) => sizes.ranges.push(Range::read(problem, value)?),
                ("Conv", Some(convolution)) => {
                    sizes.exact.push(Size::of_convolution(problem, convolution.size(value)?))
                }
                ("Conv", None) => return Err(key.invalid("a Conv size needs a convolution as its OperationType")),
                _ => {}
            }
        }
        sizes.refusal = grouping(node.listed_entries()?.into_iter().filter_map(|(_, size)| size.get("g")));
        check_count(sizes.count(), node)?;
        Ok(sizes)
    }

    pub fn count(&self) -> u64 {
        self.ranges.iter().map(Range::count).fold(self.exact.len() as u64, u64::saturating_add)
    }

    /// Every size, in order.
    pub fn iter<'a>(&'a self, problem: &'a ProblemType) -> impl DoubleEndedIterator<Item = Size> + 'a {
        let expand =
            move |range: &'a Range| (0..range.count()).map(move |n| Size::from_numbers(problem, &range.numbers(n)));
        self.ranges.iter().flat_map(expand).chain(self.exact.iter().cloned())
    }

    /// The numbers of the first and the last size.
    pub fn ends(&self, problem: &ProblemType, sorted: bool) -> Option<(Vec<i64>, Vec<i64>)> {
        let numbers = || self.iter(problem).map(|size| size.numbers(problem));
        if sorted { numbers().minmax().into_option() } else { numbers().next().zip(numbers().next_back()) }
    }

    /// The sizes to run, in order: with a limit, those with the fewest operations.
    pub fn kept(&self, problem: &ProblemType, limit: Option<usize>, sorted: bool) -> Vec<Size> {
        let limit = limit.unwrap_or(usize::MAX).min(self.count() as usize);
        let by_work = |(position, size): &(usize, Size)| (size.flops(problem) as u128, *position);
        let smallest = self.iter(problem).enumerate().k_smallest_by_key(limit, by_work);
        let mut sizes = smallest.sorted_by_key(|(position, _)| *position).map(|(_, size)| size).collect_vec();
        if sorted {
            sizes.sort_by_cached_key(|size| size.numbers(problem));
        }
        sizes
    }
}

/// Fails at `node` if a file has too many sizes.
pub fn check_count(count: u64, node: &Node) -> Read<()> {
    match count <= MAX_SIZES {
        true => Ok(()),
        false => Err(ReadError::Limit { what: "the number of sizes", limit: MAX_SIZES, span: node.span }),
    }
}
