//! Loops, accumulators and running maxima.

use super::Writer;
use crate::expression::{BinaryOp, Condition, LocalId, ReduceOp, Value};
use crate::layout::Dim::Partial;
use crate::plan::chain::graph::Node;
use crate::plan::chain::indices::IndexSet;
use crate::plan::chain::reduction::Arithmetic;
use crate::plan::chain::weights::is_identity;
use crate::plan::{PlanError, require};
use crate::tile::{TileId, TileStmt};
use einsmith_runtime::Kind;
use itertools::Itertools;

/// A float sum is compensated if it can have more terms than this.
const LONG_SUM: f64 = 1024.0;
/// A thread has no room to compensate more sums than this.
const MOST_COMPENSATED: u32 = 16;

/// The tiles of a reduction while its loop runs.
struct Accumulators {
    node: LocalId,
    /// What a step adds to.
    sums: TileId,
    /// If the sum is compensated, what those are carried into after each step.
    totals: Option<TileId>,
    /// Whether a step starts them afresh.
    is_overwritten: bool,
}

impl Writer<'_> {
    fn node(&self, id: LocalId) -> &Node {
        self.steps.frame.graph.node(id)
    }

    fn is_known(&self, id: LocalId) -> bool {
        self.known(&self.steps.frame.graph.outcome(id), self.steps.frame.spread).is_some()
    }

    /// Computes the reduction `id` in the current scope, together with those that can share its loop.
    pub(super) fn reduce(&mut self, id: LocalId) -> Result<(), PlanError> {
        let (frame, graph) = (self.steps.frame, self.steps.frame.graph);
        let over = self.node(id).over & frame.looped;
        require!(!self.begun.contains(&id), "tile", "two loops would each need a sum that the other takes");
        self.begun.push(id);
        while !self.is_known(id) {
            let members = if over.is_empty() { vec![id] } else { self.loop_members(id) };
            let is_top = |top: LocalId| {
                members.iter().any(|&sum| graph.node(sum).online.as_ref().is_some_and(|it| it.top == top))
            };
            let accumulators = members.iter().map(|&node| self.start(node, is_top(node))).collect_vec();
            let placed = (0..graph.indices.len()).collect::<IndexSet>() - (frame.looped - self.walked() - over);
            let within = if over.is_empty() { Condition::default() } else { graph.effective(&members, placed) };
            self.in_loop(over, within, |writer| {
                let is_outer = !over.is_empty() && writer.scopes.len() == 2;
                let passing = if is_outer { std::mem::take(&mut writer.passing) } else { Vec::new() };
                (!passing.is_empty()).then(|| writer.load_ahead(graph.node(members[0])));
                for each in &accumulators {
                    if is_top(each.node) {
                        writer.raise(each, &accumulators)?;
                        continue;
                    }
                    writer.step(each.node, each.sums, each.is_overwritten)?;
                    each.totals.inspect(|&total| writer.emit(TileStmt::Carry { run: each.sums, total }));
                }
                passing.into_iter().try_for_each(|store| writer.store(store))
            })?;
            accumulators.into_iter().for_each(|each| self.finish(each));
        }
        self.begun.pop();
        Ok(())
    }

    /// The reductions that can be computed in the next loop that `id` needs, each after those that it needs.
    fn loop_members(&self, id: LocalId) -> Vec<LocalId> {
        let (frame, graph) = (self.steps.frame, self.steps.frame.graph);
        let over = self.node(id).over & frame.looped;
        let is_pending = |&other: &LocalId| {
            let node = self.node(other);
            node.over & frame.looped == over
                && self.walked().covers(node.indices & frame.looped)
                && self.depth_of(node.indices) + 1 == self.scopes.len()
                && !self.is_known(other)
        };
        let pending = graph.live().into_iter().filter(is_pending).collect_vec();
        let mut members: Vec<LocalId> = Vec::new();
        for &other in &pending {
            let top = self.node(other).online.as_ref().map(|online| online.top).filter(|top| members.contains(top));
            let needed = graph.needed_by([&self.node(other).term]);
            if needed.into_iter().all(|needed| Some(needed) == top || !pending.contains(&needed)) {
                members.push(other);
            }
        }
        // A running maximum waits for its sums, if those wait for something else.
        let waits = |top: LocalId| {
            let sums = pending.iter().filter(|&&sum| self.node(sum).online.as_ref().is_some_and(|it| it.top == top));
            sums.into_iter().any(|sum| !members.contains(sum))
        };
        let ready = members
            .iter()
            .copied()
            .filter(|&member| !waits(self.node(member).online.as_ref().map_or(member, |it| it.top)));
        let mut members = Some(ready.collect_vec()).filter(|ready| !ready.is_empty()).unwrap_or(members);
        // Products that end a step can still be in flight when the next starts.
        members.sort_by_key(|member| matches!(self.steps.steps[member].arithmetic, Arithmetic::Matrix(_)));
        members
    }

    /// Clears the accumulators of `id`.
    fn start(&mut self, id: LocalId, is_top: bool) -> Accumulators {
        let (frame, step, node) = (self.steps.frame, &self.steps.steps[&id], self.steps.frame.graph.node(id));
        let (element, is_looped) = (node.term.element(), node.over.meets(frame.looped));
        let (is_scalar, is_overwritten) = match &step.arithmetic {
            Arithmetic::Scalar(_) => (true, false),
            Arithmetic::Matrix(matrix) => {
                (false, !is_looped && matrix.atom.is_async() && matrix.atom.short_sum.is_none())
            }
        };
        let terms: f64 = node.over.iter().map(|index| frame.graph.longest(index) as f64).product();
        let is_compensated = is_scalar
            && is_looped
            && node.op == ReduceOp::Sum
            && element.kind() >= Kind::Float
            && terms > LONG_SUM
            && step.sums.registers() <= MOST_COMPENSATED;
        let (identity, layout) =
            (Value::Const(element, node.op.identity(element)), if is_top { &step.outcome } else { &step.sums });
        // Registers that are overwritten still need some value at first.
        let depth = if is_overwritten { 0 } else { self.scopes.len() - 1 };
        let sums = self.at_depth(depth, |writer| writer.map(&node.name, identity.clone(), layout));
        let totals = is_compensated.then(|| self.map(&format!("{}_total", node.name), identity, layout));
        Accumulators { node: id, sums, totals, is_overwritten }
    }

    /// Joins the parts that threads hold of `sums`.
    fn joined(&mut self, id: LocalId, sums: TileId) -> TileId {
        if self.layout(sums).fragment.span(Partial) == 1 {
            return sums;
        }
        let (name, element) = (format!("{}_joined", self.node(id).name), self.tile(sums).element);
        let to = self.add_in_registers(&name, element, &self.steps.steps[&id].outcome);
        self.emit(TileStmt::Reduce { to, from: sums, op: self.node(id).op });
        to
    }

    fn finish(&mut self, Accumulators { node, sums, totals, .. }: Accumulators) {
        let whole = self.joined(node, totals.unwrap_or(sums));
        let outcome = self.steps.frame.graph.outcome(node);
        self.scope().known.push((outcome, whole));
    }

    /// One step of a running maximum: it grows, and the sums among `all` that are relative to it shrink.
    fn raise(&mut self, top: &Accumulators, all: &[Accumulators]) -> Result<(), PlanError> {
        let (graph, step) = (self.steps.frame.graph, &self.steps.steps[&top.node]);
        let (node, old) = (graph.node(top.node), self.element(top.sums));
        // The sums take the same tile, so that its positions past an edge get no weight.
        let x =
            self.padded(&node.term, &self.steps.layout_for(&node.term, node.indices | node.over, node.indices), node)?;
        self.scope().known.push((node.term.clone(), x));
        let highest = self.add_in_registers(
            &format!("{}_step", node.name),
            old.element(),
            &self.layout(x).reduced(&crate::plan::chain::layouts::dims_without(self.layout(x), node.indices), None),
        );
        self.emit(TileStmt::Reduce { to: highest, from: x, op: node.op });
        let highest = self.conform(highest, self.scopes.len() - 1, &step.outcome);
        let new = old.clone().binary(node.op.combine(), self.element(highest));
        let new = self.map(&format!("{}_new", node.name), new, &step.outcome);
        let (new, mut factors) = (self.element(new), Vec::new());
        for each in all {
            let Some(online) = graph.node(each.node).online.as_ref().filter(|online| online.top == top.node) else {
                continue;
            };
            let known = factors.iter().find(|(rate, _)| *rate == &online.rate).map(|(_, factor)| *factor);
            let factor = known.unwrap_or_else(|| {
                self.map(
                    &format!("{}_factor", node.name),
                    online.rescaling(node.op, old.clone(), new.clone()),
                    &step.outcome,
                )
            });
            factors.push((&online.rate, factor));
            let factor = self.conform(factor, self.scopes.len() - 1, &self.steps.steps[&each.node].outcome);
            for to in std::iter::once(each.sums).chain(each.totals) {
                let factor = self.element(factor).cast(self.tile(to).element);
                self.emit_reader(TileStmt::Map { to, value: self.element(to).binary(BinaryOp::Mul, factor) });
            }
        }
        self.emit(TileStmt::Map { to: top.sums, value: new.clone() });
        // Until a term is not masked, 0 stands in, since infinity less infinity is NaN.
        let shift = Value::Select(is_identity(node.op, &new).into(), Value::zero(new.element()).into(), new.into());
        let shift = self.map(&format!("{}_shift", node.name), shift, &step.outcome);
        let scope = self.scope();
        scope.known.push((graph.outcome(top.node), shift));
        scope.running.push(top.node);
        Ok(())
    }
}
