//! One type for every static arrangement: a map from named inputs to named outputs, in mixed radix.
//!
//! ```text
//! mma.m16n8 accumulator   Thread[4>N*2 8>M*1] Reg[2>N*1 2>M*8]
//! ```
//! reads: the lowest digit of the thread number has 4 values and moves 2 along N, the next has 8 and moves 1
//! along M. So thread 9 (digits 1 and 2) holds, in register 3 (digits 1 and 1), N = 2 + 1 and M = 2 + 8.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// An input or output of a [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Dim {
    /// A thread's number among those that work together.
    Thread,
    /// An element's number among those that one thread holds.
    Reg,
    /// The number of a slice of a step, where a thread holds one slice of an operand at a time.
    Slice,
    /// A position along the rows of a tile.
    M,
    /// A position along its columns.
    N,
    /// A position along its reduction.
    K,
    /// A position along its batch.
    Batch,
    /// A coordinate of one of the contraction's indices.
    Index(usize),
    /// An element's place in memory.
    Offset,
    /// The number of a partial result, where threads share a reduction and have not yet joined their parts.
    Partial,
    /// No place: threads for which this output is not 0 hold nothing.
    Unused,
    /// A place in a run of positions that all have one element. No thread picks one: the first stands for all.
    Run,
}

impl Dim {
    /// The index that it is a coordinate of, if it is one.
    pub fn index(self) -> Option<usize> {
        if let Dim::Index(index) = self { Some(index) } else { None }
    }
}

/// The groups of a product's indices, in the order of [`PerDim`].
pub const DIMS: [Dim; 4] = [Dim::M, Dim::N, Dim::K, Dim::Batch];
/// The group that the first and the second operand of a product has to itself.
pub const OPERAND_DIMS: [Dim; 2] = [Dim::M, Dim::N];

/// One value for each group of indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerDim<T>(pub [T; 4]);

fn place(dim: Dim) -> usize {
    DIMS.iter().position(|group| *group == dim).expect("only groups of indices index a PerDim")
}

impl<T> std::ops::Index<Dim> for PerDim<T> {
    type Output = T;
    fn index(&self, dim: Dim) -> &T {
        &self.0[place(dim)]
    }
}

impl<T> std::ops::IndexMut<Dim> for PerDim<T> {
    fn index_mut(&mut self, dim: Dim) -> &mut T {
        &mut self.0[place(dim)]
    }
}

/// One digit of an input, and what a step of it adds to an output. With no output, the data is replicated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Digit {
    pub from: Dim,
    pub size: u32,
    pub to: Option<Dim>,
    pub stride: u32,
}

/// The digits of each input, least significant first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    digits: Vec<Digit>,
}

impl Layout {
    /// This layout with more significant digits of `from`, each `(size, output, stride)`.
    pub fn with(mut self, from: Dim, digits: impl IntoIterator<Item = (u32, Dim, u32)>) -> Layout {
        let digits = digits.into_iter().map(|(size, to, stride)| Digit { from, size, to: Some(to), stride });
        self.digits.extend(digits.filter(|digit| digit.size > 1));
        self
    }

    /// This layout with a more significant digit of `from` whose `size` values all hold the same data.
    pub fn replicated(mut self, from: Dim, size: u32) -> Layout {
        self.digits.extend((size > 1).then_some(Digit { from, size, to: None, stride: 0 }));
        self
    }

    /// This layout with the digits of `higher` as more significant ones.
    pub fn below(mut self, higher: &Layout) -> Layout {
        self.digits.extend(&higher.digits);
        self
    }

    /// Each digit with its weight: the value of its input at which it first steps.
    pub fn digits(&self) -> impl Iterator<Item = (Digit, u32)> {
        self.digits.iter().enumerate().map(|(position, digit)| {
            let lower = self.digits[..position].iter().filter(|lower| lower.from == digit.from);
            (*digit, lower.map(|lower| lower.size).product())
        })
    }

    /// This layout with each digit changed, or dropped.
    pub fn map_digits(&self, change: impl FnMut(Digit) -> Option<Digit>) -> Layout {
        Layout { digits: self.digits.iter().copied().filter_map(change).collect() }
    }

    /// The number of values of an input.
    pub fn size(&self, from: Dim) -> u32 {
        self.digits.iter().filter(|digit| digit.from == from).map(|digit| digit.size).product()
    }

    /// One more than the largest value of an output.
    pub fn span(&self, to: Dim) -> u32 {
        let digits = self.digits.iter().filter(|digit| digit.to == Some(to));
        1 + digits.map(|digit| (digit.size - 1) * digit.stride).sum::<u32>()
    }

    /// The length of the shortest aligned range of `to` in which every thread has an element.
    pub fn thread_span(&self, to: Dim) -> u32 {
        let digits = self.digits.iter().filter(|digit| digit.to == Some(to) && digit.from == Dim::Thread);
        digits.map(|digit| digit.size * digit.stride).max().unwrap_or(1)
    }

    /// Gives `add` each output that the `value` of the input `from` adds to, and how much.
    pub fn spread(&self, from: Dim, mut value: u32, mut add: impl FnMut(Dim, u32)) {
        for digit in &self.digits {
            if digit.from == from && value > 0 {
                digit.to.inspect(|&to| add(to, value % digit.size * digit.stride));
                value /= digit.size;
            }
        }
    }

    /// The output `to` at the given inputs; an input that is not given is 0.
    pub fn apply(&self, inputs: &[(Dim, u32)], to: Dim) -> u32 {
        let mut sum = 0;
        for &(from, value) in inputs {
            self.spread(from, value, |output, term| sum += if output == to { term } else { 0 });
        }
        sum
    }
}

impl Layout {
    /// As text, with the `name` of each index.
    pub fn describe(&self, name: &dyn Fn(usize) -> String) -> String {
        let spell = |dim: Dim| if let Dim::Index(index) = dim { name(index) } else { format!("{dim:?}") };
        let mut inputs = self.digits.iter().map(|digit| digit.from).unique().map(|from| {
            let mut digits = self.digits.iter().filter(|digit| digit.from == from).map(|digit| match digit.to {
                Some(to) => format!("{}>{}*{}", digit.size, spell(to), digit.stride),
                None => format!("{}>_", digit.size),
            });
            format!("{}[{}]", spell(from), digits.join(" "))
        });
        inputs.join(" ")
    }

    /// Whether the digits that reach `to` count through it from 0, with no gap and no repeat.
    pub fn counts_through(&self, to: Dim) -> bool {
        let mut along = self.digits.iter().filter(|digit| digit.to == Some(to)).sorted_by_key(|digit| digit.stride);
        along.try_fold(1, |span, digit| (digit.stride == span).then_some(span * digit.size)).is_some()
    }
}
