//! A matrix instruction as a row of a table.

use crate::layout::{Dim, Layout};
use einsmith_runtime::Element;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The families that `instruction(…)` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Family {
    Fma,
    Mma,
    Wgmma,
    Mfma,
    Wmma,
}

/// `acc[m, n] += sum[k](a[m, k] * b[k, n])`, issued by a group of threads together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MmaAtom {
    /// Its family.
    pub family: Family,
    /// `[m, n, k]`.
    pub shape: [u32; 3],
    /// The consecutive threads that issue it.
    pub threads: u32,
    /// The left operand, over `M` and `K`.
    pub a: Fragment,
    /// The right operand, over `N` and `K`.
    pub b: Fragment,
    /// The accumulator, over `M` and `N`.
    pub acc: Fragment,
    /// Whether it reads `a` and `b` from shared memory and completes later, in the matrix queue.
    pub reads_shared: bool,
    /// Whether it ignores the low 13 bits of its `f32` inputs.
    pub tf32: bool,
    /// Whether it takes subnormal inputs for 0.
    pub flushes: bool,
    /// The bits of fraction that its sums keep, where that is far fewer than the accumulator has. It truncates.
    pub short_sum: Option<u32>,
    /// Multiply-adds per cycle in one unit.
    pub rate: u32,
    /// How LLVM is told.
    pub spelling: Spelling,
}

/// The part of a matrix that each thread holds.
///
/// In the kernel IR, elements narrower than 32 bits are packed into `I32` registers, low bits first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fragment {
    /// The type of the elements.
    pub element: Element,
    /// From `Thread` and `Reg` (which counts elements) to the matrix. Empty for an operand in shared memory.
    pub layout: Layout,
}

/// An instruction's form in LLVM IR.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Spelling {
    /// Inline assembly with this mnemonic.
    Asm(String),
    /// A call that returns the new accumulator.
    Intrinsic {
        /// The full name, with the suffixes of an overloaded one.
        name: String,
        /// The bits of `a` and `b` are passed as a vector of these, or as one alone.
        lane: Element,
        /// The arguments, in order.
        arguments: Vec<Argument>,
    },
}

/// An argument of a [`Spelling::Intrinsic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Argument {
    A,
    B,
    Accumulator,
    Flag(bool),
    Int(u32),
}

impl MmaAtom {
    /// This row, once its layouts are seen to hold each element of the three matrices.
    ///
    /// # Panics
    /// If they do not, which is a mistake in a table.
    pub(super) fn checked(self) -> MmaAtom {
        let [m, n, k] = self.shape;
        let acc = &self.acc;
        let fits = acc.covers(self.threads, [(Dim::M, m), (Dim::N, n)])
            && self.threads * acc.layout.size(Dim::Reg) == m * n
            && (self.reads_shared
                || self.a.covers(self.threads, [(Dim::M, m), (Dim::K, k)])
                    && self.b.covers(self.threads, [(Dim::N, n), (Dim::K, k)]));
        assert!(fits, "the layouts of {:?} do not cover its tile", self.spelling);
        self
    }
}

impl Fragment {
    /// The accumulator for products of `input`, held in `layout`.
    pub(super) fn accumulator(input: Element, layout: Layout) -> Fragment {
        let element = match input {
            Element::F64 => Element::F64,
            Element::I8 | Element::U8 => Element::I32,
            _ => Element::F32,
        };
        Fragment { element, layout }
    }

    /// Whether the digits that reach each side count through it exactly, in whole registers of `threads` threads.
    fn covers(&self, threads: u32, sides: [(Dim, u32); 2]) -> bool {
        let digits = || self.layout.digits().map(|(digit, _)| digit);
        let counts_through = |(side, extent): (Dim, u32)| {
            let mut along = digits().filter(|digit| digit.to == Some(side)).sorted_by_key(|digit| digit.stride);
            along.try_fold(1, |span, digit| (digit.stride == span).then_some(span * digit.size)) == Some(extent)
        };
        self.layout.size(Dim::Thread) == threads
            && (self.layout.size(Dim::Reg) * self.element.bytes()).is_multiple_of(4)
            && digits().filter_map(|digit| digit.to).all(|to| sides.iter().any(|(side, _)| *side == to))
            && sides.into_iter().all(counts_through)
    }
}

/// Every ordered pair of the two types.
pub(super) fn pairings([x, y]: [Element; 2]) -> [[Element; 2]; 4] {
    [[x, x], [x, y], [y, x], [y, y]]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Target;

    #[test]
    #[should_panic(expected = "do not cover its tile")]
    fn a_layout_that_holds_a_row_twice_is_refused() {
        let mut atom = Target::named("sm_80").unwrap().mma[0].clone();
        let threads = Layout::default().with(Dim::Thread, [(4, Dim::N, 2), (8, Dim::M, 1)]);
        atom.acc.layout = threads.with(Dim::Reg, [(2, Dim::N, 1), (2, Dim::M, 4)]);
        atom.checked();
    }
}
