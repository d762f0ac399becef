//! The general variants of a contraction from source.
//!
//! They assume what all calls so far have had in common, so the width of a layer stays exact while its count of tokens
//! does not. Each serves one layout and one class of sizes.

use einsmith_compiler::Work;
use einsmith_compiler::facts::Facts;
use einsmith_compiler::target::{Backend, Target};
use einsmith_runtime::{ArgumentLayout, HostExpr, Problem, Signature};
use itertools::Itertools;

/// A class has problems of up to 2 to this power times the terms of the class below.
const CLASS_BITS: u32 = 3;
/// The same for the terms of the smallest class, on a CPU and on a GPU. Below that, the call itself takes the time.
const SMALLEST_BITS: [u32; 2] = [18, 20];
/// An extent up to this fills too little of any tile that was chosen for a longer one.
const SHORT: i64 = 4;
/// Past this many layouts or variants, the next assume nothing at all.
const MOST_LAYOUTS: usize = 8;
const MOST_VARIANTS: usize = 48;

/// For each parameter, its last axis with a stride of 1.
type Layout = Vec<Option<usize>>;

/// What the calls so far have in common, and the variants `T` that were made from that.
pub(super) struct Family<T> {
    common: Vec<(Layout, Facts)>,
    /// In the order in which they were made.
    pub variants: Vec<T>,
}

impl<T> Family<T> {
    pub fn new() -> Family<T> {
        Family { common: vec![], variants: vec![] }
    }

    /// Notes a call if it is the first in its layout, and says whether it is.
    pub fn introduce(&mut self, signature: &Signature, call: &Problem) -> bool {
        let is_first = self.common.len() < MOST_LAYOUTS && self.common.iter().all(|(known, _)| *known != layout(call));
        self.common.extend(is_first.then(|| (layout(call), Facts::exactly(signature, call))));
        is_first
    }

    /// What a variant for `call` may assume, once that is introduced. With `is_open`, that is no exact extent.
    pub fn admit(&mut self, signature: &Signature, call: &Problem, is_open: bool) -> Facts {
        let common = self.common.iter_mut().find(|(known, _)| *known == layout(call));
        let Some((_, facts)) = common.filter(|_| self.variants.len() < MOST_VARIANTS) else { return Facts::default() };
        facts.widen(&Facts::exactly(signature, call));
        if is_open {
            facts.open(signature);
        }
        facts.clone()
    }
}

fn layout(call: &Problem) -> Layout {
    (0..call.arguments.len()).map(|position| call.strides(position).iter().rposition(|&stride| stride == 1)).collect()
}

/// The calls that one schedule suits.
#[derive(PartialEq)]
pub(super) struct SizeClass {
    /// The logarithm of the most terms that they have.
    bits: u32,
    /// The extents that are short in all of them. The smallest class does not ask.
    short: Vec<usize>,
}

impl SizeClass {
    pub fn of(target: &Target, call: &Problem, work: &Work) -> SizeClass {
        let smallest = SMALLEST_BITS[usize::from(target.backend != Backend::Host)];
        let above = (work.terms(call).log2().ceil() as u32).saturating_sub(smallest).next_multiple_of(CLASS_BITS);
        let short = call.extents.iter().positions(|&extent| above > 0 && extent <= SHORT).collect();
        SizeClass { bits: smallest + above, short }
    }

    /// The problem that a variant's schedule is chosen for: `call`, with its shortest open extents doubled until it is in
    /// the upper part of its class. A tile that is too short costs more than one that is too long.
    pub fn guide(&self, signature: &Signature, call: &Problem, facts: &Facts, work: &Work) -> Problem {
        let doubled = |guide: &Problem, extent: usize| {
            let mut next = guide.clone();
            next.extents[extent] *= 2;
            for (position, derived) in signature.extents.iter().enumerate() {
                if let Some(formula) = &derived.formula {
                    next.extents[position] = formula.evaluate(&next, 0)?;
                }
            }
            let is_admitted = |(position, value): (usize, &i64)| {
                let range = facts.range(&HostExpr::Extent(position));
                (range.min..=range.max).contains(value)
            };
            (next.extents.iter().enumerate().all(is_admitted) && work.terms(&next) > work.terms(guide)).then_some(next)
        };
        let mut guide = call.clone();
        while work.terms(&guide) < f64::from(self.bits).exp2() / 3.0 {
            let shortest = (0..guide.extents.len())
                .filter(|extent| !self.short.contains(extent))
                .sorted_by_key(|&extent| guide.extents[extent]);
            let Some(next) = shortest.into_iter().find_map(|extent| doubled(&guide, extent)) else { break };
            guide = next;
        }
        for (position, parameter) in signature.parameters.iter().enumerate() {
            let dense = |problem: &Problem| parameter.order.strides(&problem.stored_shape(signature, position));
            let grown = dense(&guide);
            if let ArgumentLayout::Tensor { strides, .. } = &mut guide.arguments[position]
                && *strides == dense(call)
            {
                *strides = grown;
            }
        }
        guide
    }
}
