//! A program while another is made from it: a flat list of statements over one pool of indices.

use crate::expression::{Access, Index, IndexId, Precision, Subscript, Tensor, Value};
use crate::program::{Cut, Program, Slice};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, Kind, Order, Signature};
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub type Indices = BTreeSet<IndexId>;

/// A tensor is known by its storage. Names need not be distinct until the draft is printed.
#[derive(Clone)]
pub struct Draft<'a> {
    /// That of the origin, which names the extents and the scalars.
    pub signature: &'a Signature,
    pub name: String,
    pub inputs: Vec<Input>,
    pub results: Vec<(Arc<Tensor>, Order)>,
    pub steps: Vec<Step>,
    pub indices: Vec<Index>,
    pub precision: Precision,
    pub temporaries: Option<Element>,
    tensors: usize,
}

#[derive(Clone)]
pub enum Input {
    /// The origin's scalar at this position.
    Scalar(usize),
    Tensor(Arc<Tensor>, Order),
}

/// `tensor[left] = value`.
#[derive(Clone)]
pub struct Step {
    pub tensor: Arc<Tensor>,
    pub left: Vec<IndexId>,
    pub value: Value,
    pub kind: StepKind,
}

#[derive(Clone)]
pub enum StepKind {
    Whole,
    /// It was taken out of the statement of this tensor, and goes back if nothing else reads it.
    PartOf(Storage),
    /// It is printed as a slice of the tensor that it reads, and so stays a view.
    Slice(Vec<Cut>),
}

pub fn is_float(element: Element) -> bool {
    element.kind() >= Kind::Float
}

/// `value` without the casts between floats around it.
pub fn uncast(value: &Value) -> &Value {
    match value {
        Value::Cast(to, inner) if to.kind() == inner.element().kind() && is_float(*to) => uncast(inner),
        _ => value,
    }
}

/// `value` with each index renamed, in its reductions too.
pub fn renamed(value: &Value, name: &impl Fn(IndexId) -> IndexId) -> Value {
    fn reductions(value: &Value, name: &impl Fn(IndexId) -> IndexId) -> Value {
        match value.map_operands(|operand| reductions(operand, name)) {
            Value::Reduce(op, indices, term) => Value::Reduce(op, indices.into_iter().map(name).collect(), term),
            other => other,
        }
    }
    reductions(value, name).substitute(&|index| Subscript::Index(name(index)))
}

impl Step {
    /// Its element at its own indices.
    pub fn read(&self) -> Value {
        Value::Read(Access::plain(self.tensor.clone(), self.left.iter().copied()))
    }

    pub fn storage(&self) -> Storage {
        self.tensor.storage
    }

    /// The tensors that it reads or looks up, with repeats.
    pub fn sources(&self) -> impl Iterator<Item = Storage> {
        self.value.accesses().into_iter().map(|access| access.tensor.storage)
    }
}

impl<'a> Draft<'a> {
    /// The draft of `program`. `signature` is its own, perhaps with further extents.
    pub fn of(program: &Program, signature: &'a Signature) -> Draft<'a> {
        let mut draft = Draft {
            signature,
            name: signature.name.clone(),
            inputs: Vec::new(),
            results: Vec::new(),
            steps: Vec::new(),
            indices: Vec::new(),
            precision: program.precision,
            temporaries: program.temporaries,
            tensors: program.statements.len() + einsmith_grammar::limits::DEFINITIONS,
        };
        let extent = |&extent: &usize| match signature.extents[extent].formula {
            Some(HostExpr::Const(value)) => HostExpr::Const(value),
            _ => HostExpr::Extent(extent),
        };
        for (position, parameter) in signature.parameters.iter().enumerate() {
            let tensor = parameter.shape.as_ref().map(|shape| Tensor {
                name: parameter.name.clone(),
                element: parameter.element,
                storage: Storage::Parameter(position),
                shape: shape.iter().map(extent).collect(),
                strides: Vec::new(),
            });
            match tensor {
                None => draft.inputs.push(Input::Scalar(position)),
                Some(own) if position < signature.inputs().len() => {
                    draft.inputs.push(Input::Tensor(own.into(), parameter.order))
                }
                Some(own) => draft.results.push((own.into(), parameter.order)),
            }
        }
        program.slices.iter().for_each(|slice| draft.add_slice(slice));
        for statement in program.written_statements() {
            let first = draft.indices.len();
            draft.indices.extend(statement.indices.iter().cloned());
            let left = (first..first + statement.tensor.shape.len()).collect();
            let value = renamed(&statement.value, &|index| first + index);
            draft.steps.push(Step { tensor: statement.tensor.clone(), left, value, kind: StepKind::Whole });
        }
        // Equal reads must compare equal, whatever their strides.
        let plain = |tensor: &Tensor| Arc::new(Tensor { strides: Vec::new(), ..tensor.clone() });
        draft.steps.iter_mut().for_each(|step| step.tensor = plain(&step.tensor));
        draft.map_accesses(&|access| Access { tensor: plain(&access.tensor), subscripts: access.subscripts.clone() });
        draft
    }

    fn add_slice(&mut self, Slice { tensor, whole, cuts }: &Slice) {
        let left = self.indices_over(&tensor.shape);
        let mut own = left.iter().zip(&tensor.shape);
        let subscript = |(cut, whole): (&Cut, &HostExpr)| match cut.end.as_ref().and_then(|_| own.next()) {
            None => Subscript::Fixed(cut.start.clone()),
            Some((&index, extent)) if extent == whole && cut.start == 0.into() && cut.step == 1 => {
                Subscript::Index(index)
            }
            Some((&index, _)) => Subscript::Add(
                Subscript::Index(index).times(cut.step).into(),
                Subscript::Fixed(cut.start.clone()).into(),
            ),
        };
        let subscripts = cuts.iter().zip(&whole.shape).map(subscript).collect();
        let value = Value::Read(Access { tensor: whole.clone(), subscripts });
        self.steps.push(Step { tensor: tensor.clone(), left, value, kind: StepKind::Slice(cuts.clone()) });
    }

    /// Changes every read and every lookup.
    pub fn map_accesses(&mut self, change: &dyn Fn(&Access) -> Access) {
        self.steps.iter_mut().for_each(|step| step.value = map_accesses(&step.value, change));
    }

    pub fn index(&mut self, name: impl Into<String>, extent: HostExpr) -> IndexId {
        self.indices.push(Index { name: name.into(), extent });
        self.indices.len() - 1
    }

    /// A new index with the name and the extent of `index`.
    pub fn twin(&mut self, index: IndexId) -> IndexId {
        self.index(self.indices[index].name.clone(), self.indices[index].extent.clone())
    }

    /// A new index for each of `extents`.
    pub fn indices_over(&mut self, extents: &[HostExpr]) -> Vec<IndexId> {
        let signature = self.signature;
        let name =
            |extent: &HostExpr| if let HostExpr::Extent(it) = extent { &*signature.extents[*it].name } else { "" };
        extents.iter().map(|extent| self.index(name(extent), extent.clone())).collect()
    }

    /// A tensor that no step defines yet.
    pub fn tensor(&mut self, name: String, element: Element, shape: Vec<HostExpr>) -> Arc<Tensor> {
        self.tensors += 1;
        Arc::new(Tensor { name, element, storage: Storage::Workspace(self.tensors), shape, strides: Vec::new() })
    }

    /// Adds `let name[left] = value`, and gives its element there.
    pub fn define(&mut self, name: String, left: Vec<IndexId>, value: Value, kind: StepKind) -> Value {
        // Numbered now, a part and its gradient have matching names.
        let numbered = (2..).map(|number| format!("{name}{number}"));
        let is_free = |name: &String| self.steps.iter().all(|step| step.tensor.name != *name);
        let name = [name.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default();
        let shape = left.iter().map(|&index| self.indices[index].extent.clone()).collect();
        let step = Step { tensor: self.tensor(name, value.element(), shape), left, value, kind };
        let read = step.read();
        self.steps.push(step);
        read
    }

    /// As [`Draft::define`], over the free indices of `value`. Those that look something up come first, as rows.
    pub fn name_value(&mut self, name: String, value: Value, kind: StepKind) -> Value {
        let picks = |index| value.subscripts().any(|it| it.uses(index) && !it.walks(index));
        let left = value.free_indices().into_iter().sorted_by_key(|&index| !picks(index)).collect();
        self.define(name, left, value, kind)
    }

    /// Gives the tensor of a step another name.
    pub fn rename(&mut self, storage: Storage, name: String) -> Arc<Tensor> {
        let step = self.steps.iter_mut().find(|step| step.storage() == storage).expect("a step defines it");
        let tensor = Arc::new(Tensor { name, ..Tensor::clone(&step.tensor) });
        step.tensor = tensor.clone();
        self.map_accesses(&|access| Access {
            tensor: if access.tensor.storage == storage { &tensor } else { &access.tensor }.clone(),
            subscripts: access.subscripts.clone(),
        });
        tensor
    }

    pub fn step_of(&self, storage: Storage) -> Option<&Step> {
        self.steps.iter().find(|step| step.storage() == storage)
    }

    pub fn is_result(&self, storage: Storage) -> bool {
        self.results.iter().any(|(tensor, _)| tensor.storage == storage)
    }

    pub fn input_tensors(&self) -> impl Iterator<Item = &Arc<Tensor>> {
        self.inputs.iter().filter_map(|input| if let Input::Tensor(tensor, _) = input { Some(tensor) } else { None })
    }

    /// `extent` with each named extent in it replaced by its formula, or else by the first of those that equal it.
    pub fn canonical(&self, extent: &HostExpr) -> HostExpr {
        match extent {
            HostExpr::Binary(op, a, b) => self.canonical(a).apply(*op, self.canonical(b)),
            &HostExpr::Extent(own) => {
                let mut equal = BTreeSet::from([own]);
                let pairs = || self.signature.equalities.iter().map(|equality| equality.extents);
                while let Some(more) = pairs().find(|[a, b]| equal.contains(a) != equal.contains(b)) {
                    equal.extend(more);
                }
                let formula = |extent: usize| self.signature.extents[extent].formula.as_ref();
                match equal.iter().find(|&&extent| formula(extent).is_none()) {
                    Some(&first) => HostExpr::Extent(first),
                    // The formulas of a call's extents could name each other.
                    None => equal.iter().find_map(|&extent| formula(extent)).cloned().unwrap_or(extent.clone()),
                }
            }
            _ => extent.clone(),
        }
    }

    /// Whether every call gives the two the same value.
    pub fn are_equal(&self, a: &HostExpr, b: &HostExpr) -> bool {
        let settled = |extent| self.canonical(&self.canonical(extent));
        a == b || settled(a) == settled(b)
    }

    /// Every number that the host works out for it, with the formulas of the extents among them.
    pub fn formulas(&self) -> Vec<HostExpr> {
        let parameters = self.input_tensors().chain(self.results.iter().map(|(tensor, _)| tensor));
        let mut all = parameters.flat_map(|tensor| tensor.shape.clone()).collect_vec();
        for step in &self.steps {
            let reduced = step
                .value
                .nodes()
                .into_iter()
                .flat_map(|it| if let Value::Reduce(_, own, _) = it { &own[..] } else { &[] });
            all.extend(step.left.iter().chain(reduced).map(|&index| self.indices[index].extent.clone()));
            all.extend(step.value.subscripts().flat_map(Subscript::parts).filter_map(|part| match part {
                Subscript::Fixed(it) | Subscript::Scale(_, it) | Subscript::Div(_, it) | Subscript::Mod(_, it) => {
                    Some(it.clone())
                }
                _ => None,
            }));
            if let StepKind::Slice(cuts) = &step.kind {
                all.extend(cuts.iter().flat_map(|cut| cut.end.clone()));
            }
        }
        let mut found = BTreeSet::new();
        while let Some(formula) = all.pop() {
            match &formula {
                _ if found.contains(&formula) => {}
                HostExpr::Binary(_, a, b) => all.extend([(**a).clone(), (**b).clone()]),
                HostExpr::Extent(extent) => all.extend(self.signature.extents[*extent].formula.clone()),
                _ => {}
            }
            found.insert(formula);
        }
        found.into_iter().collect()
    }

    /// Drops the steps that no result needs.
    pub fn prune(&mut self) {
        let mut needed: HashSet<_> = self.results.iter().map(|(tensor, _)| tensor.storage).collect();
        for step in self.steps.iter().rev() {
            if needed.contains(&step.storage()) {
                needed.extend(step.sources());
            }
        }
        self.steps.retain(|step| needed.contains(&step.storage()));
    }

    /// Puts each part that only its own statement reads back into that.
    pub fn rejoin(&mut self) {
        let reads = self.steps.iter().flat_map(Step::sources).counts();
        let mut parts: HashMap<Storage, Value> = HashMap::new();
        let mut steps: Vec<Step> = Vec::new();
        for position in 0..self.steps.len() {
            let mut step = self.steps[position].clone();
            step.value = step.value.rewrite(&mut |node| match node {
                Value::Read(read) => parts.remove(&read.tensor.storage),
                _ => None,
            });
            let is_of = |other: &Step, whole: Storage| {
                other.storage() == whole || matches!(other.kind, StepKind::PartOf(own) if own == whole)
            };
            let goes_back = matches!(step.kind, StepKind::PartOf(whole) if reads.get(&step.storage()) == Some(&1)
                && !self.is_result(step.storage())
                && self.steps[position..].iter().any(|it| is_of(it, whole) && it.value.nodes().contains(&&step.read())));
            if goes_back {
                parts.insert(step.storage(), step.value);
            } else {
                steps.push(step);
            }
        }
        self.steps = steps;
    }
}

/// `value` with what `change` makes of each read and each lookup.
pub fn map_accesses(value: &Value, change: &dyn Fn(&Access) -> Access) -> Value {
    let looked_up = value.map_subscripts(&|subscript| subscript.map_lookups(change));
    looked_up.rewrite(&mut |node| if let Value::Read(read) = node { Some(Value::Read(change(read))) } else { None })
}
