//! The order in which a network's operands are multiplied, and the types of its partial products.

use super::{Network, Node};
use crate::order::{self, EXHAUSTIVE, Graph, Pair, Room};
use einsmith_grammar::limits;
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use std::collections::BTreeSet;

impl Network {
    /// Which of its operands share which indices.
    pub fn graph(&self) -> Graph {
        Graph::new(self.operands().iter().map(Node::indices), self.result().indices(), &self.extents)
    }

    /// So many `bytes` for its partial products.
    pub fn room(&self, bytes: u64) -> Room {
        Room { bytes, element: self.partial_type(true).bytes() }
    }

    /// Whether it has so many operands that each product should be a problem of its own, with kernels that others share.
    ///
    /// One kernel serves better where most operands have every index, since it then reads each once and stores nothing.
    pub fn is_many(&self) -> bool {
        let (count, rank) = (self.operands().len(), self.operands().iter().map(|node| node.axes.len()).max());
        let widest = self.operands().iter().filter(|node| Some(node.axes.len()) == rank).count();
        let is_elementwise = || 2 * widest >= count && self.keeps_order();
        count > limits::OPERANDS || self.extents.len() > limits::EXTENTS || (count > EXHAUSTIVE && !is_elementwise())
    }

    /// The order in which the compiler takes the products when it makes kernels for the whole.
    pub fn order_of_few(&self) -> Vec<Pair> {
        let count = self.operands().len();
        if count <= 2 || self.keeps_order() {
            return (1..count).map(|next| [if next == 1 { 0 } else { count + next - 2 }, next]).collect();
        }
        let mut steps = Vec::new();
        let mut multiply = |pair: Pair| (count + steps.len(), steps.push(pair)).0;
        let (varying, constant): (Vec<_>, Vec<_>) = (0..count).partition(|&it| self.is_summed(&self.tensors[it]));
        let tensors = varying.iter().map(|&it| self.tensors[it].indices().collect::<BTreeSet<_>>()).collect_vec();
        let mut nodes = varying.into_iter().map(Some).collect_vec();
        for [host, scale] in order::scales(&tensors, &self.extents) {
            nodes[host] = nodes[host].zip(nodes[scale].take()).map(|pair| multiply(pair.into()));
        }
        let (mut nodes, hosts): (Vec<_>, Vec<_>) =
            nodes.into_iter().zip(tensors).filter_map(|(a, b)| Some((a?, b))).unzip();
        for pair in Graph::new(hosts, self.result().indices(), &self.extents).search() {
            nodes.push(multiply(pair.map(|node| nodes[node])));
        }
        nodes.pop().into_iter().chain(constant).reduce(|a, b| multiply([a, b]));
        steps
    }

    /// That order for its canonical form, in its own positions.
    pub fn order_of_few_as_written(&self) -> Vec<Pair> {
        let (count, extents) = (self.operands().len(), self.extents.iter().map(|&extent| extent.max(1)).collect());
        let (canonical, positions) = Network { extents, tensors: self.tensors.clone() }.canonical();
        let position = |node: usize| if node < count { positions[node] } else { node };
        let steps = canonical.order_of_few().into_iter().map(|pair| pair.map(position));
        steps.map(|[a, b]| [a.min(b), a.max(b)]).collect()
    }

    fn is_summed(&self, node: &Node) -> bool {
        node.indices().any(|index| self.result().stride(index).is_none())
    }

    /// The type of the product of each of `steps`.
    ///
    /// The language lets one be rounded if it is of some of the factors that a sum runs over, but not all, and has no
    /// other. A factor of the whole sum is applied in the wide type, as is a written order.
    pub fn partial_types(&self, steps: &[Pair]) -> Vec<Element> {
        let mut factors = self.operands().iter().map(|node| self.is_summed(node).then_some(1)).collect_vec();
        let most = if self.keeps_order() { 0 } else { factors.iter().flatten().count() };
        let elements = [false, true].map(|may_round| self.partial_type(may_round));
        let multiply = |&[a, b]: &Pair| {
            let count = factors[a].zip(factors[b]).map(|(a, b)| a + b);
            factors.push(count);
            elements[usize::from(count.is_some_and(|count| count < most))]
        };
        steps.iter().map(multiply).collect()
    }

    /// The type of partial products. Integers wrap as the result does, and `bf16` has the range of `f32`.
    pub fn partial_type(&self, may_round: bool) -> Element {
        let result = self.result().element;
        let is_double = self.tensors.iter().any(|node| node.element.real() == Element::F64);
        match result.kind() {
            Kind::Bool | Kind::Integer => result,
            Kind::Float if result == Element::BF16 && may_round => result,
            Kind::Float if is_double => Element::F64,
            Kind::Float => Element::F32,
            Kind::Complex if is_double => Element::C128,
            Kind::Complex => Element::C64,
        }
    }
}
