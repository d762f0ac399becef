//! Which extents and strides of a kernel's calls are worth code of their own.
//!
//! A program may use one contraction for all its layers, whose few shapes each deserve exact code, or for a count of
//! tokens that never repeats. The second shows as calls that differ in that one extent alone. A stride can do the same
//! while the extents stay, as that of `h[:, -1]` does when `h` grows.

use einsmith_compiler::facts::Facts;
use einsmith_runtime::{Problem, Signature};
use itertools::Itertools;
use std::collections::BTreeSet;

/// An extent or a stride varies once it has had more values than this, the other extents being equal.
const MOST_VALUES: usize = 3;
/// Past this many sets of extents, every extent in which they differ varies.
const MOST_SHAPES: usize = 32;
/// The smallest extent that a varying one is rounded up to.
const SMALLEST_BUCKET: i64 = 16;
/// Up to here a bucket's schedule is chosen for its top, since a tile that is a little too short doubles the work.
const LARGEST_ROUNDED: i64 = 512;

/// The calls so far that needed code.
#[derive(Default)]
pub(super) struct History {
    calls: Vec<Problem>,
    /// Each has 0 for the extents that vary.
    shapes: BTreeSet<Vec<i64>>,
    varying: Vec<usize>,
}

/// A set of calls: each extent has one value or, if it varies, lies in one bucket.
#[derive(Clone, PartialEq)]
pub(super) struct ShapeClass {
    extents: Vec<i64>,
    varying: Vec<usize>,
    /// The parameter and the axis of each stride that varies.
    varying_strides: Vec<(usize, usize)>,
}

/// What all the calls of a [`ShapeClass`] have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exactness {
    None,
    Extents,
    ExtentsAndStrides,
}

impl History {
    /// Notes a call, and gives the calls that its variant should serve.
    pub(super) fn add(&mut self, signature: &Signature, call: &Problem) -> ShapeClass {
        self.add_extents(signature, &call.extents);
        let extents = replace(&call.extents, &self.varying, bucket).collect();
        ShapeClass { extents, varying: self.varying.clone(), ..self.add_exact_extents(call) }
    }

    /// As [`History::add`], for a call whose extents deserve code of their own whatever came before.
    pub(super) fn add_exact_extents(&mut self, call: &Problem) -> ShapeClass {
        if !self.calls.contains(call) {
            self.calls.push(call.clone());
        }
        let shape = self.shape(&call.extents);
        let alike = self.calls.iter().filter(|other| self.shape(&other.extents) == shape).collect_vec();
        let varies = |&(position, axis): &(usize, usize)| {
            alike.iter().map(|other| other.strides(position)[axis]).unique().count() > MOST_VALUES
        };
        let axes = |position| (0..call.strides(position).len()).map(move |axis| (position, axis));
        let varying_strides = (0..call.arguments.len()).flat_map(axes).filter(varies).collect();
        ShapeClass { varying_strides, ..ShapeClass::exactly(&call.extents) }
    }

    fn add_extents(&mut self, signature: &Signature, extents: &[i64]) {
        let shape = self.shape(extents);
        if self.shapes.insert(shape.clone()) {
            let differences = |other: &Vec<i64>| (0..shape.len()).filter(|&at| other[at] != shape[at]).collect_vec();
            let free = |differing: &Vec<usize>| {
                differing.iter().copied().filter(|&extent| signature.extents[extent].formula.is_none()).collect_vec()
            };
            for (causes, differing) in self.shapes.iter().map(differences).into_group_map_by(free) {
                if self.shapes.len() > MOST_SHAPES || (causes.len() <= 1 && differing.len() >= MOST_VALUES) {
                    self.varying.extend(differing.concat());
                }
            }
            self.varying = self.varying.iter().copied().sorted().dedup().collect();
            self.shapes = self.shapes.iter().map(|shape| self.shape(shape)).collect();
        }
    }

    fn shape(&self, extents: &[i64]) -> Vec<i64> {
        replace(extents, &self.varying, |_| 0).collect()
    }
}

impl ShapeClass {
    pub(super) fn exactly(extents: &[i64]) -> ShapeClass {
        ShapeClass { extents: extents.to_vec(), varying: vec![], varying_strides: vec![] }
    }

    /// These calls, as far as they have `extents`.
    pub(super) fn only(&self, extents: &[i64]) -> ShapeClass {
        ShapeClass { varying_strides: self.varying_strides.clone(), ..ShapeClass::exactly(extents) }
    }

    pub(super) fn exactness(&self) -> Exactness {
        match (&self.varying[..], &self.varying_strides[..]) {
            ([], []) => Exactness::ExtentsAndStrides,
            ([], _) => Exactness::Extents,
            _ => Exactness::None,
        }
    }

    /// What code for these calls may assume, when the first is `call`.
    pub(super) fn facts(&self, signature: &Signature, call: &Problem) -> Facts {
        let mut facts = Facts::of(signature, call, &self.varying);
        self.varying_strides.iter().for_each(|&(position, axis)| facts.generalise_stride(position, axis));
        facts
    }

    pub(super) fn includes(&self, extents: &[i64]) -> bool {
        replace(extents, &self.varying, bucket).eq(self.extents.iter().copied())
    }

    /// The extents to choose the schedule for, when the first call has `extents`.
    pub(super) fn guide(&self, extents: &[i64]) -> Vec<i64> {
        replace(extents, &self.varying, |value| if value <= LARGEST_ROUNDED { bucket(value) } else { value }).collect()
    }
}

fn replace(extents: &[i64], varying: &[usize], change: impl Fn(i64) -> i64) -> impl Iterator<Item = i64> {
    extents
        .iter()
        .enumerate()
        .map(move |(extent, &value)| if varying.contains(&extent) { change(value) } else { value })
}

fn bucket(extent: i64) -> i64 {
    (extent.max(SMALLEST_BUCKET) as u64).next_power_of_two() as i64
}
