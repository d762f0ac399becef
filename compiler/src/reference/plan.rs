//! From a program's statements to the tables that a grid of one result needs.
//!
//! Each statement and each reduction is one table, over only the indices that it uses, so nothing is worked out twice.

use super::bounded::Bounded;
use super::chunks::Chunks;
use super::masks::Masks;
use super::node::{Coordinate, Loss, Node, Position};
use super::running::Running;
use super::sample::Coordinates;
use super::step::{Space, Step, Work, identity};
use super::{Inputs, TooLargeToCheck};
use crate::expression::{Access, BinaryOp, IndexId, LARGEST_LOOKUP, ReduceOp, Subscript, Tensor, Value};
use crate::program::{Program, Role, Statement};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, HostOp, Kind, Number, Problem};
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

pub type Indices = BTreeSet<IndexId>;

/// A program, and what its spelling allows a kernel at any size.
pub struct Written<'a> {
    pub program: &'a Program,
    pub running: Running,
    pub masks: Masks,
    /// The extremes that an `argmax` or an `argmin` compares its terms with.
    tops: BTreeSet<Storage>,
}

impl Written<'_> {
    pub fn of(program: &Program) -> Written<'_> {
        let tops = program.statements.iter().filter(|it| it.role == Role::Winner).map(|it| it.tensor.storage).collect();
        Written { program, running: Running::of(program), masks: Masks::of(program), tops }
    }
}

pub struct Plan<'a> {
    pub program: &'a Program,
    pub written: &'a Written<'a>,
    problem: &'a Problem,
    steps: Vec<Step>,
    /// The step of each statement that is planned, by the memory of its tensor.
    stored: BTreeMap<Storage, usize>,
    /// The values that each index of the current statement takes.
    axes: Vec<Coordinates>,
}

impl<'a> Plan<'a> {
    /// The plan for `grid` of the parameter at `result`.
    pub fn new(written: &'a Written, problem: &'a Problem, result: usize, grid: &[Coordinates]) -> Plan<'a> {
        let program = written.program;
        let mut plan = Plan { program, written, problem, steps: Vec::new(), stored: BTreeMap::new(), axes: Vec::new() };
        let mut needs = plan.needs(result, grid);
        for statement in &program.statements {
            let Some(grid) = needs.remove(&statement.tensor.storage) else { continue };
            plan.axes = plan.axes_of(statement, &grid);
            let node = plan.node(&statement.value);
            let node = plan.unless_unsorted(&statement.value, node);
            plan.table((0..grid.len()).collect(), &Indices::new(), Work::Map(node));
            plan.stored.insert(statement.tensor.storage, plan.steps.len() - 1);
        }
        plan
    }

    /// The work of running it, in multiply-adds.
    pub fn cost(&self) -> f64 {
        Chunks(&self.steps).cost()
    }

    /// The result at each point of the grid.
    pub fn run(&self, inputs: Inputs) -> Result<Vec<Bounded>, TooLargeToCheck> {
        Chunks(&self.steps).run(inputs)
    }

    /// The part of each statement's tensor that `grid` of the parameter at `result` depends on.
    fn needs(&self, result: usize, grid: &[Coordinates]) -> BTreeMap<Storage, Vec<Coordinates>> {
        let mut needs = BTreeMap::from([(Storage::Parameter(result), grid.to_vec())]);
        for statement in self.program.statements.iter().rev() {
            let Some(grid) = needs.get(&statement.tensor.storage) else { continue };
            let axes = self.axes_of(statement, grid);
            for Access { tensor, subscripts } in statement.value.accesses() {
                if self.input(tensor).is_some() {
                    continue;
                }
                let needed = subscripts.iter().zip(&tensor.shape).map(|(subscript, extent)| match subscript {
                    Subscript::Index(index) => axes[*index].clone(),
                    _ => Coordinates::All(self.fixed(extent)),
                });
                let grid = match needs.get(&tensor.storage) {
                    Some(known) => needed.zip(known).map(|(a, b)| a.union(b)).collect(),
                    None => needed.collect(),
                };
                needs.insert(tensor.storage, grid);
            }
        }
        needs
    }

    fn axes_of(&self, statement: &Statement, grid: &[Coordinates]) -> Vec<Coordinates> {
        let reduced = statement.indices[grid.len()..].iter().map(|index| Coordinates::All(self.fixed(&index.extent)));
        grid.iter().cloned().chain(reduced).collect()
    }

    /// A value too large to work out is one that no tensor reaches.
    fn fixed(&self, value: &HostExpr) -> i64 {
        value.evaluate(self.problem, 0).unwrap_or(i64::MIN / 2)
    }

    pub fn scalar(&self, value: &Value) -> Number {
        let Value::Scalar(_, position) = value else { unreachable!("only a scalar parameter guards a product") };
        self.problem.scalar(*position).expect("the problem is one of the program's signature")
    }

    fn space<'i>(&self, indices: impl IntoIterator<Item = &'i IndexId>) -> Space {
        Space(indices.into_iter().map(|&index| (index, self.axes[index].clone())).collect())
    }

    pub fn volume<'i>(&self, indices: impl IntoIterator<Item = &'i IndexId>) -> f64 {
        indices.into_iter().map(|&index| self.axes[index].len() as f64).product()
    }

    /// Adds a step, and gives the node that reads its table.
    pub fn table(&mut self, kept: Vec<IndexId>, reduced: &Indices, work: Work) -> Node {
        let (indices, work) = (self.axes.len(), work.into());
        self.steps.push(Step { kept: self.space(&kept), reduced: self.space(reduced), indices, work });
        let subscripts = kept.iter().map(|&index| Coordinate(Position::Index(index), i64::MAX)).collect();
        Node::Table(self.steps.len() - 1, Number::Integer(0), subscripts)
    }

    fn position(&self, subscript: &Subscript) -> Position {
        let saturated = |position: Position| Position::Saturated(position.into(), LARGEST_LOOKUP);
        let whole = |part: &Subscript| match part {
            Subscript::Lookup(access) => Box::new(Position::Lookup(self.read(access).into())),
            _ => self.position(part).into(),
        };
        match subscript {
            Subscript::Index(index) => Position::Index(*index),
            Subscript::Fixed(value) => Position::Fixed(self.fixed(value)),
            Subscript::Add(a, b) => Position::Add([self.position(a), self.position(b)].into()),
            Subscript::Scale(a, factor) if a.looks_up() => {
                let held =
                    Position::Saturated(self.position(a).into(), self.fixed(&Subscript::limit_under(factor)).max(1));
                Position::Scale(held.into(), self.fixed(factor))
            }
            Subscript::Scale(a, factor) => Position::Scale(self.position(a).into(), self.fixed(factor)),
            Subscript::Div(a, divisor) if matches!(**a, Subscript::Lookup(_)) => {
                saturated(Position::Div(whole(a), self.fixed(divisor).max(1)))
            }
            Subscript::Div(a, divisor) => Position::Div(whole(a), self.fixed(divisor).max(1)),
            Subscript::Mod(a, divisor) => Position::Mod(whole(a), self.fixed(divisor).max(1)),
            Subscript::Lookup(_) => saturated(*whole(subscript)),
            Subscript::Segment(ends, place) => {
                let vector = self.read(&ends.map_subscripts(|_| Subscript::Index(0)));
                Position::Segment(vector.into(), self.fixed(&ends.tensor.shape[0]), whole(place))
            }
            Subscript::Extreme(op, a, b) => {
                Position::Extreme(*op == HostOp::Max, [self.position(a), self.position(b)].into())
            }
            Subscript::Start(..) => unreachable!("no source has it"),
        }
    }

    /// `node`, which may be anything if a vector of segments in `value` is not sorted.
    fn unless_unsorted(&mut self, value: &Value, mut node: Node) -> Node {
        let parts = value.subscripts().flat_map(Subscript::parts);
        let vectors = parts.filter_map(|part| if let Subscript::Segment(ends, _) = part { Some(ends) } else { None });
        for ends in vectors.unique() {
            let (index, element) = (self.axes.len(), ends.tensor.element);
            self.axes.push(Coordinates::All((self.fixed(&ends.tensor.shape[0]) - 1).max(0)));
            let end = |by| self.read(&ends.map_subscripts(|_| Subscript::Index(index).plus(Subscript::constant(by))));
            let in_order = Node::Binary(BinaryOp::LessEqual, element, [end(0), end(1)].into());
            let is_sorted = self.table(Vec::new(), &[index].into(), Work::Fold(ReduceOp::All, Element::Bool, in_order));
            let anything = Node::Loss(Loss::Unspecified, known(0, value.element()).into());
            node = Node::Select([is_sorted, node, anything].into());
        }
        node
    }

    pub fn node(&mut self, value: &Value) -> Node {
        let running = &self.written.running;
        let node = match value {
            Value::Cast(to, inner) if running.is_rescaled_cast(value) => {
                Node::Loss(Loss::Rescaled(*to), self.node(inner).into())
            }
            Value::Unary(_, inner) if running.is_exponential(value) => {
                Node::ShiftedExp(inner.element(), self.node(inner).into())
            }
            Value::Const(_, number) => Node::Known(Bounded::exact(*number)),
            Value::Scalar(..) => Node::Known(Bounded::exact(self.scalar(value))),
            Value::Integer(element, subscript) => Node::Integer(*element, self.position(subscript)),
            Value::Read(access) => self.read(access),
            Value::Cast(to, inner) => cast(self.node(inner), inner.element(), *to),
            Value::Unary(op, inner) => Node::Unary(*op, inner.element(), self.node(inner).into()),
            Value::Binary(BinaryOp::NotEqual, a, b) if a == b => Node::IsNan(self.node(a).into()),
            Value::Binary(op, a, b) => Node::Binary(*op, b.element(), [self.node(a), self.node(b)].into()),
            Value::Select(condition, a, b) => Node::Select([self.node(condition), self.node(a), self.node(b)].into()),
            Value::UnlessZero(scalar, _) if self.scalar(scalar).is_zero() => known(0, value.element()),
            Value::UnlessZero(_, inner) | Value::Bracket(inner) | Value::Stored(inner) => self.node(inner),
            Value::Reduce(op, indices, body) => self.reduction(value, *op, indices.iter().copied().collect(), body),
            Value::Local(..) | Value::Let(..) => unreachable!("locals occur only after the split"),
        };
        running.loss(value).into_iter().fold(node, |node, loss| Node::Loss(loss, node.into()))
    }

    fn read(&self, Access { tensor, subscripts }: &Access) -> Node {
        let zero = tensor.element.round(Number::Integer(0));
        let axes = subscripts.iter().zip(&tensor.shape);
        let coordinates = axes.map(|(subscript, extent)| Coordinate(self.position(subscript), self.fixed(extent)));
        match self.input(tensor) {
            Some(start) => {
                Node::Input(start, zero, coordinates.zip(tensor.strides.iter().map(|it| self.fixed(it))).collect())
            }
            None => Node::Table(self.stored[&tensor.storage], zero, coordinates.collect()),
        }
    }

    /// The position of the input that `tensor` is or is a slice of, and the offset of its element 0 there.
    fn input(&self, tensor: &Tensor) -> Option<(usize, i64)> {
        let signature = self.program.signature();
        match tensor.storage {
            Storage::Parameter(position) => (position < signature.inputs().len()).then_some((position, 0)),
            Storage::Window(window) => {
                let window = &signature.windows[window];
                Some((window.parameter, self.fixed(&window.offset) / i64::from(tensor.element.bytes())))
            }
            Storage::Workspace(_) => None,
        }
    }

    fn reduction(&mut self, whole: &Value, op: ReduceOp, mut reduced: Indices, mut body: &Value) -> Node {
        let element = body.element();
        // A kernel may take sums that lie directly inside each other as one long one.
        while let Value::Reduce(inner_op, indices, inner) = body
            && *inner_op == op
        {
            reduced.extend(indices);
            body = inner;
        }
        if reduced.iter().any(|&index| self.axes[index].len() == 0) {
            return Node::Known(identity(op, element));
        }
        if matches!(op, ReduceOp::Sum | ReduceOp::Any) {
            let sum = self.sum(&reduced, body);
            return self.unless_spread(whole, &reduced, body, sum);
        }
        let kept = whole.free_indices().into_iter().collect_vec();
        let term = self.position_term(body, &kept, &reduced).unwrap_or_else(|| self.node(body));
        self.table(kept, &reduced, Work::Fold(op, element, term))
    }

    /// The term of an `argmax` or an `argmin`, if `body` is that.
    ///
    /// Rounding leaves a doubt whether each term reaches the extreme, but one does. So a term that may lose gives the
    /// last position that may win, in place of the extent.
    fn position_term(&mut self, body: &Value, kept: &[IndexId], reduced: &Indices) -> Option<Node> {
        let (condition, term) = body.as_taken().map_or((None, body), |(condition, term)| (Some(condition), term));
        let Value::Select(wins, own, _) = term else { return None };
        let is_top = |read: &&Access| self.written.tops.contains(&read.tensor.storage);
        if !wins.reads().iter().any(is_top) || wins.nodes().iter().any(|node| matches!(node, Value::Reduce(..))) {
            return None;
        }
        let taken = condition.iter().fold((**wins).clone(), |wins, &taken| wins.binary(BinaryOp::And, taken.clone()));
        let possible =
            Node::Select([Node::MayHold(self.node(&taken).into()), self.node(own), known(-1, Element::I64)].into());
        let last = self.table(kept.to_vec(), reduced, Work::Fold(ReduceOp::Max, Element::I64, possible));
        let term = Node::Select([self.node(wins), self.node(own), last].into());
        let Some(condition) = condition else { return Some(term) };
        Some(Node::Select([self.node(condition), term, Node::Known(identity(ReduceOp::Min, Element::I64))].into()))
    }
}

pub fn known(value: i128, element: Element) -> Node {
    Node::Known(Bounded::exact(element.round(Number::Integer(value))))
}

pub fn is_float_widening(from: Element, to: Element) -> bool {
    from.kind() >= Kind::Float && to.kind() >= from.kind() && to.real().bytes() >= from.real().bytes().max(4)
}

/// A widening cast keeps the digits that the reference has beyond the narrower type.
pub fn cast(node: Node, from: Element, to: Element) -> Node {
    match (from.kind(), to.kind()) {
        (Kind::Bool | Kind::Integer | Kind::Float, Kind::Complex) => Node::Complex(cast(node, from, to.real()).into()),
        _ if from == to || is_float_widening(from, to) => node,
        _ => Node::Narrow(to, node.into()),
    }
}
