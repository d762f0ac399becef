//! The layouts of tiles in registers.

use super::BankAccess;
use crate::expression::IndexId;
use crate::layout::Dim::{self, Index, Partial, Reg, Slice, Thread, Unused};
use crate::layout::{DIMS, Digit, Layout, PerDim};
use crate::target::VECTOR_BYTES;
use einsmith_runtime::Element;
use itertools::{Itertools, iproduct};
use num_integer::gcd;
use std::collections::HashMap;

/// Which thread holds which element of a tile, and in which register.
///
/// It has two stages, since an instruction's rows can span several indices whose extents its digits do not divide.
/// Where the threads do not divide a tile, coordinates run past its extent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RegisterLayout {
    /// From `Thread`, `Reg` and `Slice` to positions along `M`, `N`, `K` and `Batch`, or straight to indices.
    pub fragment: Layout,
    /// From those positions to indices.
    pub groups: Layout,
}

/// The digit `thread / weight % size` of a thread's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ThreadDigit {
    pub weight: u32,
    pub size: u32,
}

/// How the threads that each hold a part of a reduction join those parts.
#[derive(Clone, Debug, Default)]
pub struct Joining {
    /// The digits that tell parts apart within a sub-group. Each is a power of two.
    pub shuffled: Vec<ThreadDigit>,
    /// Those that tell the other parts apart, which meet in shared memory.
    pub exchanged: Vec<ThreadDigit>,
    /// Those that tell different reductions apart.
    pub others: Vec<ThreadDigit>,
    /// Whether every thread ends with the whole, and not only the first.
    pub is_broadcast: bool,
}

impl RegisterLayout {
    /// The layout of `fragment`, with as much of `groups` as that reaches.
    pub fn new(fragment: Layout, groups: &Layout) -> RegisterLayout {
        let groups = groups.map_digits(|digit| (fragment.span(digit.from) > 1).then_some(digit));
        RegisterLayout { fragment, groups }
    }

    /// The elements that one thread holds.
    pub fn registers(&self) -> u32 {
        self.fragment.size(Reg)
    }

    /// The groups and indices along which it spreads.
    pub fn dims(&self) -> Vec<Dim> {
        let outputs = self.fragment.digits().filter_map(|(digit, _)| digit.to);
        outputs.filter(|to| ![Partial, Unused].contains(to)).unique().collect()
    }

    /// The indices that make up positions along `dims`.
    pub fn indices_along(&self, dims: &[Dim]) -> Vec<IndexId> {
        let grouped = self.groups.digits().filter(|(digit, _)| dims.contains(&digit.from));
        let outputs = grouped.filter_map(|(digit, _)| digit.to).chain(dims.iter().copied());
        outputs.filter_map(Dim::index).unique().collect()
    }

    /// One more than its largest coordinate along `index`.
    pub fn span(&self, index: IndexId) -> u32 {
        self.fragment.span(Index(index)).max(self.groups.span(Index(index)))
    }

    /// How many consecutive coordinates along `index` each thread holds.
    pub fn run_along(&self, index: IndexId) -> u32 {
        let leading =
            self.groups.digits().find(|(digit, weight)| digit.to == Some(Index(index)) && digit.stride * weight == 1);
        let (dim, most) = leading.map_or((Index(index), 0), |(digit, _)| (digit.from, digit.size));
        let next = |run: &u32| {
            let mut digits = self.fragment.digits().map(|(digit, _)| digit);
            digits
                .find(|digit| (digit.from, digit.to, digit.stride) == (Reg, Some(dim), *run))
                .map(|digit| run * digit.size)
        };
        gcd(std::iter::successors(Some(1), next).last().unwrap_or(1), most)
    }

    /// What a sub-group of `wave` touches when each thread moves its first vector, in a tile of `element` that has
    /// `indices` indices and is contiguous along `inner`.
    pub fn bank_access(&self, inner: Option<IndexId>, element: Element, indices: usize, wave: u32) -> BankAccess {
        let threads = 0..wave.min(self.fragment.size(Thread));
        let run = inner.map_or(1, |inner| self.run_along(inner));
        BankAccess {
            coordinates: threads.map(|thread| self.coordinates(&[(Thread, thread)], 0..indices)).collect(),
            bytes: gcd(run * element.bytes(), VECTOR_BYTES),
        }
    }

    /// The coordinates along `indices` of the element at `inputs`.
    pub fn coordinates(&self, inputs: &[(Dim, u32)], indices: impl IntoIterator<Item = IndexId>) -> Vec<u32> {
        let indices = Vec::from_iter(indices);
        let (mut coordinates, mut positions) = (vec![0; indices.len()], PerDim([0; 4]));
        let mut add = |to: Dim, term: u32| {
            if let Some(place) = indices.iter().position(|&index| to == Index(index)) {
                coordinates[place] += term;
            }
        };
        for &(from, value) in inputs {
            self.fragment.spread(
                from,
                value,
                |to, term| if DIMS.contains(&to) { positions[to] += term } else { add(to, term) },
            );
        }
        DIMS.into_iter().for_each(|dim| self.groups.spread(dim, positions[dim], &mut add));
        coordinates
    }

    /// How far along each of `dims` register `reg` lies from a thread's first.
    pub fn offsets(&self, reg: u32, dims: &[Dim]) -> Vec<u32> {
        dims.iter().map(|&dim| self.fragment.apply(&[(Reg, reg)], dim)).collect()
    }

    /// The register at each list of [`RegisterLayout::offsets`] along its own dims.
    pub fn registers_by_offsets(&self) -> HashMap<Vec<u32>, u32> {
        let dims = self.dims();
        (0..self.registers()).map(|reg| (self.offsets(reg, &dims), reg)).collect()
    }

    /// The digits of a thread's number whose output `is_wanted`.
    pub fn thread_digits(&self, is_wanted: impl Fn(Option<Dim>) -> bool) -> Vec<ThreadDigit> {
        let digits = self.fragment.digits().filter(|(digit, _)| digit.from == Thread && is_wanted(digit.to));
        digits.map(|(digit, weight)| ThreadDigit { weight, size: digit.size }).collect()
    }

    /// Whether each thread holds the same positions along `dim` in both, and those stand for the same coordinates.
    pub fn agrees_with(&self, other: &RegisterLayout, dim: Dim) -> bool {
        let describe = |layout: &RegisterLayout| {
            let along = layout.fragment.digits().filter(|(digit, _)| digit.to == Some(dim));
            let along = along
                .map(|(digit, weight)| (digit.from, (digit.from != Reg).then_some(weight), digit.size, digit.stride));
            (along.sorted().collect_vec(), layout.groups.map_digits(|digit| (digit.from == dim).then_some(digit)))
        };
        describe(self) == describe(other)
    }

    /// For each register, the one of `source` that holds its element, where `source` is broadcast to this layout.
    pub fn broadcast_from(&self, source: &RegisterLayout) -> Option<Vec<u32>> {
        let (dims, registers) = (source.dims(), source.registers_by_offsets());
        let is_aligned = dims.iter().all(|&dim| self.agrees_with(source, dim));
        (0..self.registers())
            .map(|reg| registers.get(&self.offsets(reg, &dims)).copied().filter(|_| is_aligned))
            .collect()
    }

    /// For each register, the one of `source` that has its element, if that is the same one in every thread. The
    /// registers of all slices are counted, one slice after another.
    pub fn renaming_from(&self, source: &RegisterLayout) -> Option<Vec<u32>> {
        // A group that stands for the same indices in both is the same coordinate, and coordinates add up.
        let meaning = |layout: &RegisterLayout, dim: Dim| match dim {
            Index(index) => vec![(layout.span(index), Some(dim), 1)],
            _ => {
                let digits = layout.groups.digits().filter(|(digit, _)| digit.from == dim);
                digits.map(|(digit, _)| (digit.size, digit.to, digit.stride)).collect()
            }
        };
        let (dims, theirs) = (self.dims(), source.dims());
        let twin = |&dim: &Dim| theirs.iter().copied().find(|&other| meaning(source, other) == meaning(self, dim));
        let twins = dims.iter().map(twin).collect::<Option<Vec<_>>>().filter(|twins| twins.len() == theirs.len())?;
        let at = |layout: &RegisterLayout, dims: &[Dim], inputs: &[(Dim, u32)]| {
            dims.iter().map(|&dim| layout.fragment.apply(inputs, dim)).collect_vec()
        };
        let is_alike = |thread| at(self, &dims, &[(Thread, thread)]) == at(source, &twins, &[(Thread, thread)]);
        (0..self.fragment.size(Thread)).all(is_alike).then_some(())?;
        let held: HashMap<_, _> = (0..source.registers()).map(|reg| (source.offsets(reg, &twins), reg)).collect();
        let wanted = iproduct!(0..self.fragment.size(Slice), 0..self.registers());
        wanted.map(|(slice, reg)| held.get(&at(self, &dims, &[(Slice, slice), (Reg, reg)])).copied()).collect()
    }

    /// What is left after reducing over `dims`. The threads that differed along those now differ along `threads`:
    /// `Partial` if each keeps its own part, `Unused` if the first gets the whole, and `None` if all do.
    pub fn reduced(&self, dims: &[Dim], threads: Option<Dim>) -> RegisterLayout {
        let mut count = 1;
        let fragment = self.fragment.map_digits(|digit| {
            if !digit.to.is_some_and(|to| to == Partial || dims.contains(&to)) {
                return Some(digit);
            }
            let stride = if threads.is_some() { count } else { 0 };
            count *= if digit.from == Thread { digit.size } else { 1 };
            (digit.from == Thread).then_some(Digit { to: threads, stride, ..digit })
        });
        RegisterLayout::new(fragment, &self.groups)
    }

    /// Its dims that `other` lacks.
    pub fn dims_beyond(&self, other: &RegisterLayout) -> Vec<Dim> {
        let kept = other.dims();
        self.dims().into_iter().filter(|dim| !kept.contains(dim)).collect()
    }

    /// How `threads` in sub-groups of `wave` reduce a tile of this layout to one of layout `to`.
    pub fn joining(&self, to: &RegisterLayout, threads: u32, wave: u32) -> Joining {
        let reduced = self.dims_beyond(to);
        let is_reduced = |to: Option<Dim>| to.is_some_and(|to| to == Partial || reduced.contains(&to));
        let others = self.thread_digits(|to| !is_reduced(to));
        let mut joining = Joining { others, is_broadcast: to.fragment.span(Unused) == 1, ..Joining::default() };
        for ThreadDigit { weight, size } in self.thread_digits(is_reduced) {
            let can_shuffle = wave.is_multiple_of(weight) && threads.is_multiple_of(wave);
            let near = if can_shuffle { gcd(size, wave / weight) } else { 1 };
            joining.shuffled.extend((near > 1).then_some(ThreadDigit { weight, size: near }));
            joining.exchanged.extend((size > near).then_some(ThreadDigit { weight: weight * near, size: size / near }));
        }
        joining
    }

    /// This layout as `count` slices, which were the most significant part of its registers.
    pub fn in_slices(&self, count: u32) -> RegisterLayout {
        let (first, mut fragment) = (self.registers() / count, Layout::default());
        for (Digit { from, size, to, stride }, weight) in self.fragment.digits() {
            let kept = if from == Reg { (first / weight).clamp(1, size) } else { size };
            fragment = match to {
                Some(to) => fragment.with(from, [(kept, to, stride)]).with(Slice, [(size / kept, to, stride * kept)]),
                None => fragment.replicated(from, kept).replicated(Slice, size / kept),
            };
        }
        RegisterLayout { fragment, groups: self.groups.clone() }
    }

    /// For accumulators: the layout of a factor that has one element for each of them in each of `count` slices of
    /// `depth` positions along K. `groups` leads from those to the indices.
    pub fn for_each_slice(&self, count: u32, depth: u32, groups: &Layout) -> RegisterLayout {
        let own = self.reduced(&[], None).fragment;
        RegisterLayout::new(own.with(Dim::Run, [(depth, Dim::K, 1)]).with(Slice, [(count, Dim::K, depth)]), groups)
    }
}

impl ThreadDigit {
    /// The number of values of `digits` together.
    pub fn count(digits: &[ThreadDigit]) -> u32 {
        digits.iter().map(|digit| digit.size).product()
    }
}

impl Joining {
    /// The parts of each reduction that pass through shared memory. The first thread need not write its own.
    pub fn exchanged_parts(&self) -> u32 {
        if self.exchanged.is_empty() { 0 } else { ThreadDigit::count(&self.exchanged) - u32::from(!self.is_broadcast) }
    }
}
