//! A chain as the planner sees it: reductions that read each other, with every `let` written out.

use super::indices::IndexSet;
use super::weights::Online;
use crate::contraction::{Contraction, Reduction, Store};
use crate::expression::{Access, BinaryOp, Index, IndexId, LocalId, Precision, ReduceOp, Subscript, UnaryOp, Value};
use crate::plan::{PlanError, find, require};
use crate::schedule::Named;
use crate::setting::Setting;
use einsmith_runtime::{Kind, Number};
use itertools::Itertools;

/// The most nodes in one term or store, once its `let`s are written out.
const MOST_NODES: usize = 512;

/// Reductions and stores. The local numbered `n` in their values is the outcome of the reduction at position `n`.
#[derive(Clone, Debug)]
pub struct Graph {
    pub setting: Setting,
    pub indices: Vec<Index>,
    pub precision: Precision,
    pub nodes: Vec<Node>,
    /// The largest first.
    pub stores: Vec<Store>,
}

/// One reduction.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub op: ReduceOp,
    pub over: IndexSet,
    pub term: Value,
    /// The indices of its outcome.
    pub indices: IndexSet,
    /// Present if it is a sum whose terms are relative to a running maximum.
    pub online: Option<Online>,
}

impl Graph {
    pub fn new(setting: &Setting, contraction: &Contraction) -> Result<Graph, PlanError> {
        let Contraction { indices, precision, .. } = contraction;
        require!(indices.len() < IndexSet::CAPACITY, "include", "the kernel would have {} indices", indices.len());
        let (setting, indices) = (setting.clone(), indices.clone());
        let mut graph = Graph { setting, indices, precision: *precision, nodes: Vec::new(), stores: Vec::new() };
        let mut outcomes: Vec<(LocalId, Value)> = Vec::new();
        for Reduction { into, op, over, term } in contraction.reductions() {
            let (term, over) = (written_out(&term, &outcomes)?, over.into_iter().collect());
            let same = graph.nodes.iter().position(|node| node.op == op && node.over == over && node.term == term);
            let name = &contraction.locals[into.0 as usize];
            let node = same.map_or_else(|| graph.add(name, op, over, term), |same| LocalId(same as u32));
            outcomes.push((into, graph.outcome(node)));
        }
        for Store { to, value } in contraction.stores() {
            graph.stores.push(Store { to, value: written_out(&value, &outcomes)? });
        }
        graph.stores.sort_by_key(|store| std::cmp::Reverse(graph.setting.bytes(&store.to.tensor) as u64));
        Ok(graph)
    }

    pub fn add(&mut self, name: &str, op: ReduceOp, over: IndexSet, term: Value) -> LocalId {
        let indices = self.span(&term) - over;
        self.nodes.push(Node { name: name.to_owned(), op, over, term, indices, online: None });
        LocalId(self.nodes.len() as u32 - 1)
    }

    pub fn node(&self, id: LocalId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// The outcome of a reduction, as a value.
    pub fn outcome(&self, id: LocalId) -> Value {
        Value::Local(self.node(id).term.element(), id)
    }

    /// The indices along which `value` varies.
    pub fn span(&self, value: &Value) -> IndexSet {
        match value {
            Value::Local(_, id) => self.node(*id).indices,
            Value::Read(access) => span_of(access),
            Value::Integer(_, subscript) => subscript.indices().into_iter().collect(),
            _ => value.operands().into_iter().fold(IndexSet::default(), |all, operand| all | self.span(operand)),
        }
    }

    /// The reductions that `values` need, each after those that it needs itself.
    pub fn needed_by<'v>(&self, values: impl IntoIterator<Item = &'v Value>) -> Vec<LocalId> {
        fn visit(graph: &Graph, value: &Value, order: &mut Vec<LocalId>) {
            for id in value.locals() {
                if !order.contains(&id) {
                    visit(graph, &graph.node(id).term, order);
                    order.push(id);
                }
            }
        }
        let mut order = Vec::new();
        values.into_iter().for_each(|value| visit(self, value, &mut order));
        order
    }

    /// The reductions that the stores need, each after those that it needs itself.
    pub fn live(&self) -> Vec<LocalId> {
        self.needed_by(self.stores.iter().map(|store| &store.value))
    }

    /// The terms of the live reductions, and the values of the stores.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.live().into_iter().map(|id| &self.node(id).term).chain(self.stores.iter().map(|store| &store.value))
    }

    /// Every tensor element that it reads or writes, once.
    pub fn accesses(&self) -> Vec<&Access> {
        self.values().flat_map(Value::reads).chain(self.stores.iter().map(|store| &store.to)).unique().collect()
    }

    /// Replaces the outermost parts of every term and store for which `replace` has an answer.
    pub fn rewrite(&mut self, mut replace: impl FnMut(&Value) -> Option<Value>) {
        let terms = self.nodes.iter_mut().map(|node| &mut node.term);
        terms.chain(self.stores.iter_mut().map(|store| &mut store.value)).for_each(|it| *it = it.rewrite(&mut replace));
    }

    /// The two factors of a sum of products, if each has every reduced index and an index that the other lacks.
    pub fn factors<'n>(&self, node: &'n Node) -> Option<[&'n Value; 2]> {
        let Value::Binary(BinaryOp::Mul, a, b) = &node.term else { return None };
        let [first, second] = [a, b].map(|factor| self.span(factor));
        let is_outer = !first.covers(second) && !second.covers(first) && (first & second).covers(node.over);
        (node.op == ReduceOp::Sum && is_outer).then_some([a, b])
    }

    /// The number that `value` is in every call, if that is known.
    pub fn constant(&self, value: &Value) -> Option<f64> {
        let number = match value {
            Value::Const(element, number) if element.kind() != Kind::Complex => number.real(),
            Value::Integer(_, Subscript::Fixed(fixed)) => self.setting.facts.value(fixed)? as f64,
            _ if value.element().kind() != Kind::Float => return None,
            Value::Cast(_, a) | Value::Bracket(a) => self.constant(a)?,
            Value::Unary(UnaryOp::Neg, a) => -self.constant(a)?,
            Value::Unary(UnaryOp::Sqrt, a) => self.constant(a)?.sqrt(),
            Value::Binary(BinaryOp::Mul, a, b) => self.constant(a)? * self.constant(b)?,
            Value::Binary(BinaryOp::Div, a, b) => self.constant(a)? / self.constant(b)?,
            _ => return None,
        };
        let is_float = value.element().kind() == Kind::Float;
        let held =
            value.element().round(if is_float { Number::Float(number) } else { Number::Integer(number as i128) });
        Some(held.real())
    }

    pub fn name(&self, index: IndexId) -> &str {
        &self.indices[index].name
    }

    /// The index that `item` calls `name`.
    pub fn index(&self, item: &'static str, name: &str) -> Result<IndexId, PlanError> {
        find(item, "index", name, self.indices.iter().map(|index| index.name.as_str()))
    }

    /// The number that `item` gives each index, if any.
    pub fn per_index(&self, item: &'static str, given: &Named<u32>) -> Result<Vec<Option<u32>>, PlanError> {
        crate::plan::nest::per_index(&self.indices, item, given)
    }

    /// The extent of an index in the typical call, and at least 1.
    pub fn extent(&self, index: IndexId) -> u64 {
        self.setting.typical(&self.indices[index].extent).max(1) as u64
    }

    /// The greatest extent that a call can give an index.
    pub fn longest(&self, index: IndexId) -> u64 {
        self.setting.facts.range(&self.indices[index].extent).max as u64
    }

    /// The indices that some reduction runs over and that do not fit in `tile`, so that they need a loop.
    pub fn looped(&self, tile: &[u32]) -> IndexSet {
        let needs_loop = |&index: &IndexId| {
            let extent = self.setting.facts.range(&self.indices[index].extent);
            extent.max > tile[index].into() || extent.min < 1
        };
        self.reduced().iter().filter(needs_loop).collect()
    }

    /// The indices that some reduction runs over.
    pub fn reduced(&self) -> IndexSet {
        self.live().into_iter().fold(IndexSet::default(), |all, id| all | self.node(id).over)
    }

    /// The other indices of the stores.
    pub fn parallel(&self) -> IndexSet {
        self.stores.iter().fold(IndexSet::default(), |all, store| all | span_of(&store.to)) - self.reduced()
    }
}

/// The indices of `access`.
pub fn span_of(access: &Access) -> IndexSet {
    access.subscripts.iter().flat_map(Subscript::indices).collect()
}

/// `value` with the `named` locals and its own `let`s written out. Where to compute each part is the planner's choice.
fn written_out(value: &Value, named: &[(LocalId, Value)]) -> Result<Value, PlanError> {
    let mut refusal = None;
    let mut inner = |part: &Value, named: &[(LocalId, Value)]| {
        written_out(part, named).unwrap_or_else(|error| {
            refusal = Some(error);
            Value::zero(part.element())
        })
    };
    let whole = match value {
        Value::Local(_, id) => named.iter().rfind(|(known, _)| known == id).expect("a local is named first").1.clone(),
        Value::Let(local, first, body) => {
            let first = inner(first, named);
            inner(body, &[named, &[(*local, first)]].concat())
        }
        Value::Stored(stored) => inner(stored, named),
        _ => value.map_operands(|operand| inner(operand, named)),
    };
    require!(whole.nodes().len() <= MOST_NODES, "include", "the kernel would be too large");
    refusal.map_or(Ok(whole), Err)
}
