//! A matrix instruction as a row of a table.

use crate::layout::{Dim, Layout};
use einsmith_runtime::Element;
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
    Dot,
    Amx,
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
    /// How its threads learn that it has finished.
    pub completion: Completion,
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

/// One matrix of an instruction, and the part of it that each thread holds.
///
/// In the kernel IR, elements narrower than 32 bits are packed into `I32` registers, low bits first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fragment {
    /// The type of the elements.
    pub element: Element,
    /// Where the instruction finds the matrix.
    pub home: OperandHome,
    /// From `Thread` and `Reg` (which counts elements) to the matrix. Empty for an operand in shared memory.
    pub layout: Layout,
}

/// Where a matrix instruction finds one of its matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum OperandHome {
    /// In the registers of its threads, as `mma.sync`, MFMA and WMMA do.
    Registers,
    /// In swizzled shared memory, which a descriptor points to, as `wgmma` does.
    Shared,
}

/// How the threads that issue a matrix instruction learn that it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Completion {
    /// They need not: the next instruction sees its result.
    InOrder,
    /// It runs on beside them. They commit such instructions in groups, and wait for a group (`wgmma.wait_group`).
    Groups,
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
    /// `a` for 0, and `b` for 1.
    pub fn operand(&self, position: usize) -> &Fragment {
        [&self.a, &self.b][position]
    }

    /// Whether it finds either operand in shared memory.
    pub fn has_shared_operand(&self) -> bool {
        self.a.is_shared() || self.b.is_shared()
    }

    /// Whether its threads must wait for it before they use its result or change its operands.
    pub fn is_async(&self) -> bool {
        self.completion != Completion::InOrder
    }

    /// This row, once its layouts are seen to hold each element of the three matrices.
    ///
    /// # Panics
    /// If they do not, which is a mistake in a table.
    pub(super) fn checked(self) -> MmaAtom {
        let [m, n, k] = self.shape;
        let acc = &self.acc;
        let fits = acc.covers(self.threads, [(Dim::M, m), (Dim::N, n)])
            && self.threads * acc.layout.size(Dim::Reg) == m * n
            && (self.a.is_shared() || self.a.covers(self.threads, [(Dim::M, m), (Dim::K, k)]))
            && (self.b.is_shared() || self.b.covers(self.threads, [(Dim::N, n), (Dim::K, k)]));
        assert!(fits, "the layouts of {:?} do not cover its tile", self.spelling);
        self
    }
}

impl Fragment {
    /// A matrix that the threads hold in `layout`.
    pub(super) fn in_registers(element: Element, layout: Layout) -> Fragment {
        Fragment { element, home: OperandHome::Registers, layout }
    }

    /// A matrix that the instruction reads from shared memory.
    pub(super) fn in_shared(element: Element) -> Fragment {
        Fragment { element, home: OperandHome::Shared, layout: Layout::default() }
    }

    /// Whether the instruction reads it from shared memory.
    pub fn is_shared(&self) -> bool {
        self.home == OperandHome::Shared
    }

    /// The accumulator for products of `input`, held in `layout`.
    pub(super) fn accumulator(input: Element, layout: Layout) -> Fragment {
        let element = match input {
            Element::F64 => Element::F64,
            Element::I8 | Element::U8 => Element::I32,
            _ => Element::F32,
        };
        Fragment::in_registers(element, layout)
    }

    /// Whether the digits that reach each side count through it exactly, in whole registers of `threads` threads.
    fn covers(&self, threads: u32, sides: [(Dim, u32); 2]) -> bool {
        let digits = || self.layout.digits().map(|(digit, _)| digit);
        let counts_through = |(dim, extent)| self.layout.counts_through(dim) && self.layout.span(dim) == extent;
        self.layout.size(Dim::Thread) == threads
            && (self.layout.size(Dim::Reg) * self.element.bytes()).is_multiple_of(4)
            && digits().filter_map(|digit| digit.to).all(|to| sides.iter().any(|(side, _)| *side == to))
            && sides.into_iter().all(counts_through)
    }
}

impl std::fmt::Display for MmaAtom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [m, n, k] = self.shape;
        f.write_str(&format!("{:?}.m{m}n{n}k{k}.{}", self.family, self.a.element).to_lowercase())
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
