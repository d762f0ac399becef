//! A plan in words: what was chosen, and why nothing better was.

use super::Plan;
use super::loops::{PlannedLoop, PlannedOperand};
use super::resources::blocks;
use super::tiling::Feed;
use crate::layout::Dim::K;
use crate::layout::{DIMS, OPERAND_DIMS};
use crate::plan::instruction;
use crate::plan::product::Operand;
use crate::schedule::Method;
use crate::target::MmaAtom;
use crate::tile::Staging;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;

impl Plan {
    /// Lines of a topic and what is to be said of it.
    pub fn explain(&self) -> Vec<(String, String)> {
        let (nest, resources) = (&self.nest, &self.resources);
        let group = |(dim, word): (_, &str)| {
            let indices = nest.products().flat_map(|product| product.group(dim)).unique();
            let names = indices
                .filter(|&index| Some(index) != self.order.split.part())
                .map(|index| nest.name(index))
                .join(", ");
            (!names.is_empty()).then(|| format!("{word} {names}"))
        };
        let groups = DIMS.into_iter().zip(["rows", "columns", "reduced", "batch"]).filter_map(group).join("; ");
        let mut lines = vec![("indices".to_owned(), groups), ("instruction".to_owned(), self.explain_instruction())];
        lines.extend(self.explain_wide_operands().map(|note| ("cast".to_owned(), note)));
        for each in self.loops() {
            lines.extend(
                each.operands().map(|planned| (format!("load {}", planned.operand.name), explain_load(each, planned))),
            );
            lines.extend(each.plan.lesser.iter().map(|tile| {
                let (tensor, transport) = (&tile.read.tensor, tile.transport);
                let bytes = tile.copy.vector * tensor.element.bytes();
                (format!("load {}", tensor.name), format!("{transport}, {bytes} bytes at a time"))
            }));
        }
        let mut refusal = self.store_refusal.as_deref();
        for (store, staging) in nest.stores.iter().zip(&self.stagings) {
            lines.push((
                format!("store {}", store.to.tensor.name),
                self.explain_store(staging.as_ref(), refusal.take()),
            ));
        }
        let clusters = self.order.grid(&nest.indices, &nest.setting.facts, resources.threads).clusters;
        let groups = nest.setting.typical(&clusters).saturating_mul(self.order.cluster_size().into());
        let producers =
            if self.producers > 0 { format!(", {} of them producers", self.producers) } else { String::new() };
        let groups = blocks(groups, nest.setting.target);
        lines.push(("launch".to_owned(), format!("{groups} of {} threads{producers}", resources.threads)));
        lines.extend(resources.explain(nest.setting.target));
        lines
    }

    fn explain_instruction(&self) -> String {
        let (nest, chosen) = (&self.nest, self.tiling().atom);
        let rate = chosen.map_or(0, |atom| atom.rate);
        let name = chosen.map_or(format!("fma in {}", nest.product().accumulator()), |atom| {
            let ([m, n, k], precision) = (atom.shape, if atom.tf32 { " as tf32" } else { "" });
            format!(
                "{} m{m}n{n}k{k}, {} x {}{precision} into {}",
                atom.family, atom.a.element, atom.b.element, atom.acc.element
            )
        });
        let atoms = instruction::eligible(nest);
        let faster = atoms
            .iter()
            .flatten()
            .filter(|atom| atom.rate > rate && Some(atom.family) != chosen.map(|atom| atom.family));
        let faster = faster.map(|atom| atom.family).unique().join(" or ");
        let slower = (!faster.is_empty())
            .then(|| format!("not {faster}: the schedule or the estimate for this size rules it out"));
        let refusal = atoms.err().filter(|_| nest.product().reduce.is_some());
        let refusal = refusal.map(|reason| format!("no matrix instruction: {reason}"));
        let promoted = self.promoted_after(nest.product()).zip(chosen).map(|(count, atom)| {
            let terms = count.min(self.tiling().repeats[K]) * atom.shape[2];
            let scales = nest.product().scales.iter().flat_map(|scale| scale.reads()).map(|read| &read.tensor.name);
            match nest.method {
                Some(_) => format!("its sums are added into f32 every {terms} terms or sooner"),
                None if !nest.product().is_scaled() => {
                    format!("its short sums are added into f32 every {terms} terms or sooner; `precision fast` would keep them")
                }
                None => {
                    let terms = count.min(self.loops[0].together) * atom.shape[2];
                    format!("the scales ({}) multiply the sum of every {terms} terms", scales.unique().format(", "))
                }
            }
        });
        let method = nest.method.map(|method| match method {
            Method::Split => "each f32 is split into three bf16, and six products of those stand for one".to_owned(),
            Method::Three => "three real products stand for a complex one".to_owned(),
        });
        let inputs = || nest.product().operands.iter().map(|operand| operand.value.element());
        let flushing = |atom: &&MmaAtom| inputs().any(|input| instruction::would_flush(atom, input));
        let flushing = nest.setting.target.mma.iter().find(flushing).filter(|atom| {
            !nest.precision.fast && atom.rate > rate && chosen.is_some() && inputs().all(|input| input.bytes() <= 2)
        });
        let flushing = flushing.map(|atom| {
            format!("not {} on f16, which takes subnormals for 0: `precision fast` would allow it", atom.family)
        });
        let notes =
            method.into_iter().chain(promoted).chain(flushing).chain(nest.product().runs.map(|runs| runs.to_string()));
        [name].into_iter().chain(notes).chain(slower).chain(refusal).join("\n")
    }

    /// A note on each operand that is computed in a wide type though the product has narrow inputs.
    fn explain_wide_operands(&self) -> impl Iterator<Item = String> {
        let product = self.nest.product();
        let mut reads = product.operands.iter().flat_map(|operand| operand.value.reads());
        let could_be_narrow = product.is_sum_of_products() && reads.any(|access| access.tensor.element.bytes() < 4);
        let is_computed = |operand: &Operand| {
            operand.plain().is_none_or(|access| matches!(access.tensor.storage, Storage::Workspace(_)))
        };
        let operands = product.operands.iter();
        operands.filter(move |operand| could_be_narrow && operand.value.element().bytes() >= 4 && is_computed(operand)).map(|operand| {
            let (name, element) = (&operand.name, operand.value.element());
            let factor = if operand.plain().is_some() { "" } else { "the factor that is computed from " };
            format!("{factor}`{name}` is {element}, which misses the faster matrix instructions: narrow it with a cast or a typed `let`")
        })
    }

    fn explain_store(&self, staging: Option<&Staging>, refusal: Option<&str>) -> String {
        let path = match staging {
            None if self.is_atomic() => "direct, by atomic adds".to_owned(),
            None => "direct".to_owned(),
            Some(staging) if staging.tma.is_some() => {
                format!("tma, in {}", crate::units::count(staging.subtiles, "piece", "pieces"))
            }
            Some(staging) => {
                format!("staged, {} bytes at a time", staging.copy.vector * staging.layout.element.bytes())
            }
        };
        std::iter::once(path).chain(refusal.map(|reason| format!("not tma: {reason}"))).join("\n")
    }
}

fn explain_load(each: PlannedLoop, PlannedOperand { position, operand, plan }: PlannedOperand) -> String {
    let width = match &plan.tma {
        Some(copy) => format!("boxes of {}", copy.spec.sides.iter().join(" x ")),
        None => format!("{} bytes at a time", plan.copy.vector * each.nest.source(operand).tensor.element.bytes()),
    };
    let feed = match (plan.feed, &plan.shared) {
        (_, None) => "straight into registers".to_owned(),
        (Feed::Descriptor, _) => "read in place by the instruction".to_owned(),
        (Feed::Matrices { .. }, _) => "read as 8 x 8 matrices".to_owned(),
        (Feed::Decoded, _) => "decoded in registers".to_owned(),
        (Feed::TransposedByLoads, _) => format!("read transposed, {} bytes at a time", plan.fragment_bytes),
        (Feed::TransposedByCopy, _) => format!("transposed on the way, read {} bytes at a time", plan.fragment_bytes),
        (Feed::Loads, _) => format!("read {} bytes at a time", plan.fragment_bytes),
    };
    let (role, size) = (["rows", "columns"][position], each.tiling().size(OPERAND_DIMS[position]));
    let refusals = plan.refusals.iter().map(|(transport, reason)| format!("not {transport}: {reason}"));
    std::iter::once(format!("{}, {width}, {feed}; {size} {role}", plan.transport)).chain(refusals).join("\n")
}
