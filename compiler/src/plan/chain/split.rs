//! Work-groups that share a chain's outer loop. Each stores its accumulators, and a later launch joins them in order.

use super::graph::{Graph, span_of};
use super::indices::IndexSet;
use crate::contraction::Store;
use crate::expression::{Access, BinaryOp, Index, IndexId, LocalId, Tensor, Value};
use crate::plan::{PlanError, require};
use itertools::Itertools;

/// The launch that follows a split one.
#[derive(Clone, Debug)]
pub struct Join {
    /// The index that numbers the parts.
    pub part: IndexId,
    /// What it computes.
    pub graph: Graph,
}

impl Graph {
    /// The reductions whose loops lie in no other.
    fn outer_reductions(&self, looped: IndexSet) -> Vec<LocalId> {
        let is_outer = |&id: &LocalId| self.node(id).over.meets(looped) && !self.node(id).indices.meets(looped);
        self.live().into_iter().filter(is_outer).collect()
    }

    /// Whether the steps of the one outer loop can write `store` as they go. The gradient of a norm then reads each row
    /// once, for that row's own gradient and for the sums over all rows.
    pub fn is_made_in_passing(&self, store: &Store, looped: IndexSet) -> bool {
        let (outer, walked) = (self.outer_reductions(looped), span_of(&store.to) & looped);
        let is_plain = |&id: &LocalId| self.node(id).over & looped == walked && self.node(id).online.is_none();
        !outer.is_empty()
            && outer.iter().all(is_plain)
            && self.effective(&outer, (0..self.indices.len()).collect()).is_always()
            && !self.needed_by([&store.value]).iter().any(|needed| outer.contains(needed))
    }

    /// Makes this graph store each of `ways` parts of its outer loop, in temporaries from `first_temporary` on, with
    /// their axes in the reverse of `order`.
    pub fn split(
        &mut self,
        ways: u32,
        looped: IndexSet,
        order: &[IndexId],
        first_temporary: usize,
    ) -> Result<Join, PlanError> {
        let members = self.outer_reductions(looped);
        let is_alone = |&id: &LocalId| {
            let top = self.node(id).online.as_ref().map(|online| online.top);
            self.needed_by([&self.node(id).term])
                .into_iter()
                .all(|needed| Some(needed) == top || !members.contains(&needed))
        };
        let is_one_loop = members.iter().map(|&id| self.node(id).over & looped).all_equal_value().is_ok()
            && members.iter().all(is_alone)
            && self
                .stores
                .iter()
                .all(|store| !span_of(&store.to).meets(looped) || self.is_made_in_passing(store, looped));
        require!(
            is_one_loop,
            "split_k",
            "only a kernel with one outer loop, and no store that needs another, can be split"
        );

        let ragged = &self.setting.ragged;
        let followed: IndexSet = (0..self.indices.len()).filter(|&index| ragged.follows(index)).collect();
        let is_fixed = ragged.groups.is_none() && members.iter().all(|&id| self.node(id).indices.covers(followed));
        require!(is_fixed, "split_k", "where its parts would go depends on the data");

        let mut names = (0..).map(|count| "part".to_owned() + &"_".repeat(count));
        let name = names.find(|name| self.index("", name).is_err()).unwrap_or_default();
        self.indices.push(Index { name, extent: i64::from(ways).into() });
        let (part, mut join) = (self.indices.len() - 1, Graph { setting: self.setting.for_helpers(), ..self.clone() });
        let stored = |(number, &id): (usize, &LocalId)| {
            let node = self.node(id);
            let axes =
                [part].into_iter().chain(order.iter().rev().copied().filter(|&index| node.indices.contains(index)));
            let shape = axes.clone().map(|index| self.indices[index].extent.clone()).collect();
            let tensor =
                Tensor::temporary(format!("{}_parts", node.name), node.term.element(), first_temporary + number, shape);
            Store { to: Access::plain(tensor.into(), axes), value: self.outcome(id) }
        };
        let stores = members.iter().enumerate().map(stored).collect_vec();
        let parts = |id: LocalId| {
            let store = stores.iter().find(|store| store.value == self.outcome(id));
            Value::Read(store.expect("a running maximum is in its sums' loop").to.clone())
        };
        for &id in &members {
            let node = &mut join.nodes[id.0 as usize];
            let factor =
                node.online.take().map(|it| it.rescaling(self.node(it.top).op, parts(it.top), self.outcome(it.top)));
            let element = node.term.element();
            node.term =
                factor.into_iter().fold(parts(id), |sum, factor| sum.binary(BinaryOp::Mul, factor.cast(element)));
            node.over = [part].into_iter().collect();
        }
        let (passing, joined) = join.stores.into_iter().partition(|store| span_of(&store.to).meets(looped));
        (self.stores, join.stores) = ([passing, stores].concat(), joined);
        self.stores.sort_by_key(|store| (store.to.uses(part), std::cmp::Reverse(store.to.subscripts.len())));
        Ok(Join { part, graph: join })
    }
}
