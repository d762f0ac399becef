//! Writes the task for some cuts, and what is left after it.

use super::classes::Classes;
use super::{Feed, Procedure, Round, Total};
use crate::expression::{Access, IndexId, ReduceOp, Subscript, Tensor, Value};
use crate::order::Cut;
use crate::program::derive::draft::{Draft, Input, Step, StepKind};
use crate::program::derive::{DeriveError, finish, take_needed};
use einsmith_runtime::{Element, Extent, HostExpr, Order, Parameter, Problem, Signature};
use itertools::Itertools;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// What may be passed to a draft.
type Offers = Vec<(Input, Feed)>;

/// Takes the work of one round out of `last`, which then has its totals as further inputs. With no cuts, that is all.
pub fn round(last: &mut Draft, classes: &Classes, cuts: Vec<Cut>, problem: &Problem) -> Result<Round, DeriveError> {
    let whole = &last.clone();
    let cut_of = classes.of.iter().map(|&class| cuts.iter().position(|cut| cut.index == class)).collect_vec();
    let (signature, mut task) = (with_slices(whole, &cuts), whole.clone());
    (task.steps, task.results, last.steps) = Default::default();
    let (mut totals, mut late) = (Vec::new(), HashSet::new());
    for step in &whole.steps {
        let binds_cut =
            |node: &Value| matches!(node, Value::Reduce(_, own, _) if own.iter().any(|&it| cut_of[it].is_some()));
        let is_late = |value: &Value| {
            value.nodes().into_iter().any(binds_cut)
                || value.accesses().iter().any(|it| late.contains(&it.tensor.storage))
        };
        // Has the tasks give `part`, and reads its total.
        let mut send = |task: &mut Draft, part: &Step, op: ReduceOp, bound: &[IndexId]| {
            let Tensor { name, element, shape, .. } = &*part.tensor;
            let total = last.tensor(format!("{name}_total"), *element, shape.clone());
            task.results.push((part.tensor.clone(), Order::RowMajor));
            last.inputs.push(Input::Tensor(total.clone(), Order::RowMajor));
            totals.push(Total {
                element: *element,
                shape: part.left.iter().map(|&index| classes.extents[index]).collect(),
                axes: part.left.iter().map(|&index| cut_of[index]).collect(),
                reduced: bound.iter().filter_map(|&index| cut_of[index]).collect(),
                reduction: op.to_string(),
            });
            Value::Read(Access::plain(total, part.left.iter().copied()))
        };
        let value = if is_late(&step.value) {
            let value = step.value.rewrite(&mut |node| match node {
                Value::Reduce(op, bound, term) if binds_cut(node) && !is_late(term) => {
                    let left = node.free_indices().into_iter().collect();
                    task.define(format!("{}_part", step.tensor.name), left, node.clone(), StepKind::Whole);
                    let part = task.steps.last().cloned()?;
                    Some(send(&mut task, &part, *op, bound))
                }
                _ => None,
            });
            late.insert(step.storage());
            value
        } else {
            task.steps.push(step.clone());
            let is_taken = cuts.is_empty() || step.left.iter().any(|&index| cut_of[index].is_some());
            if is_taken && whole.is_result(step.storage()) {
                send(&mut task, step, ReduceOp::Sum, &[])
            } else {
                step.value.clone()
            }
        };
        last.steps.push(Step { value, ..step.clone() });
    }
    task.signature = &signature;
    let of_slices = to_one_slice(&mut task, whole.signature, &cut_of, cuts.len());
    let task = procedure(task, of_slices, problem)?;
    Ok(Round { cuts, task, totals })
}

/// The draft's signature, followed by the extent and the start of a slice along each of `cuts`.
fn with_slices(draft: &Draft, cuts: &[Cut]) -> Signature {
    let mut signature = draft.signature.clone();
    let free = |signature: &Signature, stem: &str| {
        let is_free = |name: &String| {
            signature.extent(name).is_none()
                && signature.parameter(name).is_none()
                && draft.indices.iter().all(|index| index.name != *name)
        };
        (0..).map(|number| format!("{stem}{number}")).find(is_free).unwrap_or_default()
    };
    for _ in cuts {
        signature.extents.push(Extent { name: free(&signature, "slice"), formula: None });
        let name = free(&signature, "start");
        let start =
            Parameter { name, element: Element::I64, shape: None, order: Order::RowMajor, may_be_result: false };
        signature.parameters.push(start);
    }
    signature
}

/// Confines `draft` to one slice, and gives the further inputs that it then needs.
///
/// A plain index counts from the start of the slice, and so does the axis that it walks. Any other use adds the start.
fn to_one_slice(draft: &mut Draft, origin: &Signature, cut_of: &[Option<usize>], cuts: usize) -> Offers {
    let extent = |cut: usize| HostExpr::Extent(origin.extents.len() + cut);
    let start = |cut: usize| origin.parameters.len() + cut;
    let sliced = |shape: &[HostExpr], axes: &[Option<usize>]| {
        shape.iter().zip(axes).map(|(whole, cut)| cut.map_or(whole.clone(), extent)).collect_vec()
    };
    let axes = |access: &Access| {
        let cut = |it: &Subscript| if let Subscript::Index(index) = it { cut_of[*index] } else { None };
        access.subscripts.iter().map(cut).collect_vec()
    };
    draft.prune();
    draft
        .indices
        .iter_mut()
        .zip(cut_of)
        .for_each(|(index, cut)| cut.iter().for_each(|&cut| index.extent = extent(cut)));
    let (mut offers, mut tensors) = (Offers::new(), HashMap::new());
    for step in &mut draft.steps {
        let axes = step.left.iter().map(|&index| cut_of[index]).collect_vec();
        step.tensor = Arc::new(Tensor { shape: sliced(&step.tensor.shape, &axes), ..Tensor::clone(&step.tensor) });
        tensors.insert((step.storage(), axes), step.tensor.clone());
    }
    for (tensor, _) in &mut draft.results {
        *tensor = draft.steps.iter().find(|it| it.storage() == tensor.storage).expect("a step gives it").tensor.clone();
    }
    for access in draft.steps.iter().flat_map(|step| step.value.accesses()).cloned().collect_vec() {
        let (Tensor { name, element, storage, shape, .. }, axes) = (&*access.tensor, axes(&access));
        let is_own = |input: &Input| matches!(input, Input::Tensor(it, _) if it.storage == *storage);
        if let Some(position) = draft.inputs.iter().position(is_own)
            && axes.iter().any(Option::is_some)
            && !tensors.contains_key(&(*storage, axes.clone()))
        {
            let view = draft.tensor(format!("{name}_slice"), *element, sliced(shape, &axes));
            offers.push((Input::Tensor(view.clone(), Order::RowMajor), Feed::Input(position, axes.clone())));
            tensors.insert((*storage, axes), view);
        }
    }
    let moved = Moved {
        tensor: &|access| tensors.get(&(access.tensor.storage, axes(access))).unwrap_or(&access.tensor).clone(),
        start: &|index| Some(HostExpr::Scalar(start(cut_of[index]?))),
    };
    draft.steps.iter_mut().for_each(|step| step.value = moved.value(&step.value));
    let formulas = draft.formulas();
    for cut in 0..cuts {
        let is_used = formulas.contains(&HostExpr::Scalar(start(cut)));
        offers.extend(is_used.then_some((Input::Scalar(start(cut)), Feed::Start(cut))));
        offers.push((length(draft, extent(cut)), Feed::SliceLength(cut)));
    }
    offers
}

struct Moved<'a> {
    tensor: &'a dyn Fn(&Access) -> Arc<Tensor>,
    start: &'a dyn Fn(IndexId) -> Option<HostExpr>,
}

impl Moved<'_> {
    fn value(&self, value: &Value) -> Value {
        value.rewrite(&mut |node| match node {
            Value::Read(access) => Some(Value::Read(self.access(access))),
            Value::Integer(element, subscript) => Some(Value::Integer(*element, self.subscript(subscript))),
            _ => None,
        })
    }

    fn access(&self, access: &Access) -> Access {
        let subscript = |it: &Subscript| if let Subscript::Index(_) = it { it.clone() } else { self.subscript(it) };
        Access { tensor: (self.tensor)(access), subscripts: access.subscripts.iter().map(subscript).collect() }
    }

    fn subscript(&self, subscript: &Subscript) -> Subscript {
        subscript.rewrite(&|part| match part {
            Subscript::Index(index) => Some(part.clone().plus(Subscript::Fixed((self.start)(*index)?))),
            Subscript::Lookup(access) => Some(Subscript::Lookup(self.access(access).into())),
            _ => None,
        })
    }
}

fn length(draft: &mut Draft, extent: HostExpr) -> Input {
    Input::Tensor(draft.tensor("length".to_owned(), Element::U8, vec![extent]), Order::RowMajor)
}

/// `draft` with the origin's inputs and `more`, as far as it needs them.
pub fn procedure(mut draft: Draft, more: Offers, problem: &Problem) -> Result<Procedure, DeriveError> {
    // These come first, so that an input is never passed for its shape alone.
    let lengths = problem.extents.iter().enumerate();
    let mut offers =
        lengths.map(|(it, &value)| (length(&mut draft, HostExpr::Extent(it)), Feed::Length(value))).collect_vec();
    offers
        .extend(draft.inputs.iter().enumerate().map(|(position, it)| (it.clone(), Feed::Input(position, Vec::new()))));
    let (inputs, feeds): (Vec<_>, Vec<_>) = offers.into_iter().chain(more).unzip();
    let feeds = take_needed(&mut draft, &inputs, Vec::new()).into_iter().map(|taken| feeds[taken].clone()).collect();
    Ok(Procedure { text: finish(draft, &[])?.0, feeds })
}
