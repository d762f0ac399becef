//! A program over a further first axis, which is what `vmap` asks for.

use super::draft::{Draft, Input, Step, StepKind, map_accesses};
use crate::expression::{Access, BinaryOp, IndexId, ReduceOp, Subscript, Tensor, Value};
use crate::program::Cut;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, Order};
use std::collections::HashMap;
use std::sync::Arc;

struct Batcher<'a, 'd> {
    draft: &'a mut Draft<'d>,
    extent: HostExpr,
    index: IndexId,
    /// The tensors that have the axis.
    batched: HashMap<Storage, Arc<Tensor>>,
}

/// Gives an axis of `extent` to the inputs at `positions`, to all that depends on them, and to every result.
pub fn batch(draft: &mut Draft, positions: &[usize], extent: HostExpr) {
    let index = draft.indices_over(std::slice::from_ref(&extent))[0];
    let mut batcher = Batcher { draft, extent, index, batched: HashMap::new() };
    for &position in positions {
        if let Input::Tensor(tensor, _) = batcher.draft.inputs[position].clone() {
            batcher.draft.inputs[position] = Input::Tensor(batcher.widened(&tensor), Order::RowMajor);
        }
    }
    for step in std::mem::take(&mut batcher.draft.steps) {
        let is_batched =
            batcher.draft.is_result(step.storage()) || step.sources().any(|it| batcher.batched.contains_key(&it));
        let step = if is_batched { batcher.step(step) } else { step };
        batcher.draft.steps.push(step);
    }
    for (tensor, order) in &mut batcher.draft.results {
        (*tensor, *order) = (batcher.batched[&tensor.storage].clone(), Order::RowMajor);
    }
}

impl Batcher<'_, '_> {
    fn widened(&mut self, tensor: &Tensor) -> Arc<Tensor> {
        let shape = [self.extent.clone()].into_iter().chain(tensor.shape.iter().cloned()).collect();
        self.batched.entry(tensor.storage).or_insert(Arc::new(Tensor { shape, ..tensor.clone() })).clone()
    }

    fn step(&mut self, mut step: Step) -> Step {
        while let Some(segment) = self.innermost_segment(&step.value) {
            let counted = self.counted(&segment);
            step.value =
                step.value.map_subscripts(&|it| it.rewrite(&|part| (*part == segment).then(|| counted.clone())));
        }
        let value = map_accesses(&step.value, &|access| match self.batched.get(&access.tensor.storage) {
            Some(tensor) => Access {
                tensor: tensor.clone(),
                subscripts: [Subscript::Index(self.index)]
                    .into_iter()
                    .chain(access.subscripts.iter().cloned())
                    .collect(),
            },
            None => access.clone(),
        });
        if let StepKind::Slice(cuts) = &mut step.kind {
            cuts.insert(0, Cut { start: 0.into(), end: Some(self.extent.clone()), step: 1 });
        }
        step.left.insert(0, self.index);
        Step { tensor: self.widened(&step.tensor), value, ..step }
    }

    fn innermost_segment(&self, value: &Value) -> Option<Subscript> {
        let is_batched = |part: &&Subscript| matches!(part, Subscript::Segment(ends, _) if self.batched.contains_key(&ends.tensor.storage));
        value.subscripts().flat_map(Subscript::parts).filter(is_batched).last().cloned()
    }

    /// A lookup in place of `segment`, whose ends are no longer a vector.
    fn counted(&mut self, segment: &Subscript) -> Subscript {
        let Subscript::Segment(ends, place) = segment else { unreachable!("it is a segment") };
        let (own, place) =
            (self.draft.indices_over(&ends.tensor.shape), Value::Integer(Element::I64, (**place).clone()));
        let end = Subscript::Lookup(Access::plain(ends.tensor.clone(), own.iter().copied()).into());
        let is_past = Value::Integer(Element::I64, end).binary(BinaryOp::LessEqual, place).cast(Element::I64);
        let count = Value::Reduce(ReduceOp::Sum, own, is_past.into());
        let read = self.draft.name_value(format!("{}_segment", ends.tensor.name), count, StepKind::Whole);
        let step = self.draft.steps.pop().expect("it has just been added");
        let step = self.step(step);
        self.draft.steps.push(step);
        Subscript::Lookup(read.reads()[0].clone().into())
    }
}
