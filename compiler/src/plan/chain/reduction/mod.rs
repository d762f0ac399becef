//! How each reduction of a chain takes a step: who holds its operands and its accumulators, and how they get there.

pub mod matrix;

use super::graph::Node;
use super::indices::IndexSet;
use super::layouts::{Frame, Memory, dims_without, projected, spanned};
use crate::expression::{BinaryOp, LocalId, ReduceOp, UnaryOp, Value};
use crate::layout::Dim::{Index, Partial, Reg, Thread};
use crate::plan::gpu::copies::NARROWEST_ASYNC;
use crate::plan::gpu::vector_limit;
use crate::plan::product::narrowest;
use crate::plan::{PlanError, require};
use crate::schedule::{Schedule, Transport};
use crate::tile::{Extents, MoveWith, RegisterLayout, SharedLayout, ThreadCopy, Transfer};
use einsmith_runtime::Number;
use itertools::Itertools;
use matrix::{Matrix, MatrixChoice};
use std::collections::BTreeMap;

/// An operand of a scalar product goes through shared memory if this many threads need each of its elements, and the
/// sum is at least this long.
const SHARERS: u32 = 4;
const SHORTEST_SHARED: u64 = 16;

/// One step of a reduction.
#[derive(Clone, Debug)]
pub struct Step {
    pub operands: Vec<Operand>,
    pub arithmetic: Arithmetic,
    /// The layout of the accumulators.
    pub sums: RegisterLayout,
    /// That of the outcome, once threads have joined their parts.
    pub outcome: RegisterLayout,
    /// The slices in which a thread takes the operands.
    pub slices: u32,
    /// What makes an operand add nothing, if anything does.
    pub padding: Option<Number>,
}

/// What joins the operands to the accumulators.
#[derive(Clone, Debug)]
pub enum Arithmetic {
    /// Each thread's own, on this term. The local numbered [`operand_local`] stands for an operand in it.
    Scalar(Value),
    Matrix(Box<Matrix>),
}

/// A part of a term that is computed once for each element of its own tile.
#[derive(Clone, Debug)]
pub struct Operand {
    pub value: Value,
    /// Who holds it, or for an instruction that reads shared memory, where each of its matrices starts.
    pub layout: RegisterLayout,
    /// Present if it passes through shared memory.
    pub shared: Option<Shared>,
    /// Its name in schedules, if it is a factor of a product and comes from memory.
    pub name: Option<String>,
}

/// An operand's way through shared memory.
#[derive(Clone, Debug)]
pub struct Shared {
    pub layout: SharedLayout,
    /// What fills it from global memory.
    pub by: Transfer,
    pub read: Read,
}

/// How an operand leaves shared memory.
#[derive(Clone, Copy, Debug)]
pub enum Read {
    Threads(MoveWith),
    /// The instruction reads it in place.
    InPlace {
        transposed: bool,
    },
}

/// The local that stands for the operand at `position` in a scalar term.
pub fn operand_local(position: usize) -> LocalId {
    LocalId(u32::MAX - position as u32)
}

impl Operand {
    pub fn transport(&self) -> Transport {
        self.shared.as_ref().map_or(Transport::Direct, |shared| match shared.by {
            Transfer::Tma(_) => Transport::Tma,
            Transfer::Async(_) => Transport::Async,
            Transfer::Registers(_) => Transport::Registers,
        })
    }
}

/// The step of each live reduction. A product fixes its own layouts, and all else follows what it reads.
pub struct Steps<'a> {
    pub frame: &'a Frame<'a>,
    pub memory: &'a Memory,
    pub given: &'a Schedule,
    pub steps: BTreeMap<LocalId, Step>,
    /// The names that operands have so far.
    names: Vec<String>,
}

impl<'a> Steps<'a> {
    pub fn new(
        frame: &'a Frame<'a>,
        memory: &'a Memory,
        given: &'a Schedule,
        matrix: Option<&MatrixChoice>,
    ) -> Result<Steps<'a>, PlanError> {
        let (graph, mut steps) =
            (frame.graph, Steps { frame, memory, given, steps: BTreeMap::new(), names: Vec::new() });
        let most = graph.setting.target.limits.registers_per_unit;
        for id in graph.live() {
            let node = graph.node(id);
            let (held, terms) = (frame.volume(node.indices), frame.volume(node.indices | node.over));
            require!(
                held <= most.into() && terms <= u64::from(most) << 9,
                "tile",
                "a step of `{}` would have {terms} terms for {held} results",
                node.name
            );
            let names = graph.factors(node).map(|factors| factors.map(|factor| steps.name(factor))).unwrap_or_default();
            let step = matrix
                .and_then(|choice| choice.step(&steps, node, &names))
                .unwrap_or_else(|| steps.scalar(node, &names));
            steps.steps.insert(id, step?);
        }
        for (name, _) in &given.load {
            crate::plan::find("load", "operand", name, steps.names.iter().map(String::as_str))?;
        }
        Ok(steps)
    }

    /// A new name for `factor`, if it comes from memory.
    fn name(&mut self, factor: &Value) -> Option<String> {
        let tensor = &factor.reads().first().filter(|_| factor.locals().is_empty())?.tensor.name;
        let mut names = std::iter::once(tensor.clone()).chain((2..).map(|count| format!("{tensor}_{count}")));
        let name = names.find(|name| !self.names.contains(name))?;
        self.names.push(name.clone());
        Some(name)
    }

    /// The copy that the schedule gives the operand called `name`.
    pub fn transport(&self, name: Option<&String>) -> Option<Transport> {
        self.given.load.iter().find(|(own, _)| Some(own) == name).map(|(_, transport)| *transport)
    }

    /// The layout in which `value` is at hand: that of the last outcome in it which has all its indices.
    pub fn natural(&self, value: &Value) -> Option<&RegisterLayout> {
        let own = self.frame.spread_of(value);
        let whole =
            value.locals().into_iter().rfind(|&id| self.frame.graph.node(id).indices & self.frame.spread == own)?;
        Some(&self.steps[&whole].outcome)
    }

    /// A layout for `value` along all of `indices`, in which whole dims can be reduced to leave those of `kept`.
    pub fn layout_for(&self, value: &Value, indices: IndexSet, kept: IndexSet) -> RegisterLayout {
        let indices = indices & self.frame.spread;
        let suits =
            |layout: &RegisterLayout| spanned(layout) == indices && kept.covers(spanned(&projected(layout, kept)));
        let products = self.steps.values().filter(|step| matches!(step.arithmetic, Arithmetic::Matrix(_)));
        let mut known =
            self.natural(value).cloned().into_iter().chain(products.map(|step| projected(&step.outcome, indices)));
        known.find(suits).unwrap_or_else(|| self.frame.boxed(self.memory, indices, IndexSet::default()))
    }

    fn scalar(&self, node: &Node, names: &[Option<String>; 2]) -> Result<Step, PlanError> {
        let (frame, graph, all) = (self.frame, self.frame.graph, node.indices | node.over);
        let (parts, padding) = self.parts(node);
        let is_outer = parts.len() > 1 && parts.iter().all(|part| frame.spread_of(part) != all & frame.spread);
        let whole = match (graph.factors(node), is_outer) {
            (Some(_), _) => frame.boxed(self.memory, all, node.over),
            (None, true) => frame.boxed(self.memory, all, IndexSet::default()),
            (None, false) => self.layout_for(&node.term, all, node.indices),
        };
        let dims = dims_without(&whole, node.indices);
        let last = whole.fragment.digits().map(|(digit, _)| digit).filter(|digit| digit.from == Reg).collect_vec();
        let is_turn =
            |to, stride| dims.contains(&to) && matches!(to, Index(index) if stride > 1 || self.memory.runs[index] == 1);
        let turns =
            last.iter().rev().take_while(|digit| is_outer && digit.to.is_some_and(|to| is_turn(to, digit.stride)));
        let (mut term, mut operands) = (node.term.clone(), Vec::new());
        for (position, part) in parts.into_iter().enumerate() {
            let (value, name) = (narrowest(part), names.get(position).cloned().flatten());
            let local = Value::Local(value.element(), operand_local(position)).cast(part.element());
            term = term.rewrite(&mut |inner| (inner == part).then(|| local.clone()));
            let layout = projected(&whole, graph.span(part) | node.over);
            let shared = self.shared(node, &value, &layout, name.as_ref(), is_outer)?;
            operands.push(Operand { value, layout, shared, name });
        }
        Ok(Step {
            operands,
            arithmetic: Arithmetic::Scalar(term),
            sums: whole.reduced(&dims, Some(Partial)),
            outcome: whole.reduced(&dims, None),
            slices: turns.map(|digit| digit.size).product(),
            padding,
        })
    }

    /// The parts of the term of `node` that get tiles of their own, and what makes those add nothing.
    fn parts<'n>(&self, node: &'n Node) -> (Vec<&'n Value>, Option<Number>) {
        let (frame, graph) = (self.frame, self.frame.graph);
        let (all, over) = ((node.indices | node.over) & frame.spread, node.over & frame.spread);
        let zero = Some(Number::Integer(0));
        // Each part has every reduced index, so that a thread holds the same terms of each.
        let are_parts = |parts: &[&Value]| parts.iter().all(|part| frame.spread_of(part).covers(over));
        // The term must not find one factor inside the other.
        if let Value::Binary(BinaryOp::Mul, a, b) = &node.term
            && node.op == ReduceOp::Sum
            && are_parts(&[a, b])
            && !b.nodes().contains(&&**a)
        {
            return (vec![a, b], zero);
        }
        let (mut parts, mut pending) = (Vec::new(), vec![&node.term]);
        while let Some(part) = pending.pop() {
            match frame.spread_of(part) {
                own if own == all && !part.operands().is_empty() => pending.extend(part.operands().into_iter().rev()),
                _ if graph.span(part).is_empty() && part.locals().is_empty() => {}
                _ => parts.extend((!parts.contains(&part)).then_some(part)),
            }
        }
        let are_apart = parts.iter().permutations(2).all(|pair| !pair[0].nodes().contains(pair[1]));
        if parts.len() == 2 && are_apart && are_parts(&parts) && parts.iter().all(|part| frame.spread_of(part) != all) {
            return (parts, None);
        }
        match &node.term {
            Value::Unary(UnaryOp::Power(2), root) if node.op == ReduceOp::Sum => (vec![root], zero),
            term => (vec![term], Some(node.op.identity(term.element()))),
        }
    }

    /// The way through shared memory of an operand of scalar arithmetic, if it needs one or gains by one.
    fn shared(
        &self,
        node: &Node,
        value: &Value,
        layout: &RegisterLayout,
        name: Option<&String>,
        is_outer: bool,
    ) -> Result<Option<Shared>, PlanError> {
        let graph = self.frame.graph;
        let is_asked = self.transport(name);
        let is_used = match is_asked {
            Some(transport) => transport != Transport::Direct,
            None if name.is_some() => {
                let holders = layout.fragment.size(Thread)
                    / crate::tile::ThreadDigit::count(&layout.thread_digits(|to| to.is_some()));
                holders >= SHARERS
                    && node.over.iter().map(|index| graph.extent(index) as f64).product::<f64>()
                        >= SHORTEST_SHARED as f64
            }
            None => is_outer && self.natural(value).is_some_and(|held| layout.renaming_from(held).is_none()),
        };
        if !is_used {
            return Ok(None);
        }
        let (name, shared) =
            (name.map_or("", String::as_str), self.way_through(value, layout, is_asked != Some(Transport::Registers)));
        require!(is_asked != Some(Transport::Tma), "load", "TMA fills only the operands of a matrix instruction here");
        require!(
            matches!(shared.by, Transfer::Async(_)) || is_asked != Some(Transport::Async),
            "load",
            "`{name}` cannot be copied as it is"
        );
        Ok(Some(shared))
    }

    /// How `value` would pass through shared memory to threads that hold it in `layout`.
    pub fn way_through(&self, value: &Value, layout: &RegisterLayout, may_be_async: bool) -> Shared {
        let (frame, setting) = (self.frame, &self.frame.graph.setting);
        let (element, indices, target) = (value.element(), spanned(layout), setting.target);
        let source = value.reads().into_iter().max_by_key(|access| setting.bytes(&access.tensor) as u64);
        let source = source.filter(|_| value.locals().is_empty());
        let in_order = self.memory.order.iter().copied().filter(|&index| indices.contains(index));
        let order =
            source.map_or_else(|| in_order.clone().collect(), |source| setting.memory_order(source, indices.iter()));
        let extents: Extents = order.into_iter().map(|index| (index, frame.tile[index])).collect();
        let vector = source.zip(extents.first()).map_or(1, |(source, &(index, extent))| {
            let most = 1 << vector_limit(self.given, &source.tensor.name).ilog2();
            num_integer::gcd(setting.aligned_run(source, index), extent).min(most)
        });
        let aligned =
            source.map_or(0, |source| (vector * element.bytes()).min(setting.facts.alignment(&source.tensor)));
        let can_be_async = target.features.async_copy
            && matches!(value, Value::Read(_))
            && aligned >= NARROWEST_ASYNC.max(element.bytes());
        let access = frame.bank_access(layout, extents.first().map(|(index, _)| *index), element);
        let (access, run) = (access.read_first(&target.limits), (vector * element.bytes()).min(16));
        let layout = SharedLayout::padded(element, &extents, run, &[&access], target.limits.banks);
        let copy = ThreadCopy::new(extents, vector);
        let by = if can_be_async && may_be_async { Transfer::Async(copy) } else { Transfer::Registers(copy) };
        Shared { layout, by, read: Read::Threads(MoveWith::Vectors) }
    }
}
