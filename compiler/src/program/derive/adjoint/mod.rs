//! Reverse mode: goes through the statements from the last, and adds those that compute their gradients.

mod rules;
mod shift;

use super::draft::{Draft, Step, StepKind, uncast};
use super::flow::{Flow, Share};
use super::keep;
use super::mask::Mask;
use super::parts::{Active, name_parts, narrow_product, varying_factors};
use super::product::{Product, apply, constant, only_if};
use crate::expression::{Access, BinaryOp, IndexId, ReduceOp, Tensor, UnaryOp, Value};
use einsmith_runtime::Element;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
pub use rules::guarded;
use std::collections::HashMap;
use std::sync::Arc;

/// A gradient with more nodes than this gets a `let`: between statements, and where it would be written out twice.
const LARGEST_UNNAMED: usize = 16;
/// The same inside a reduction, where the `let` has all of its indices.
const LARGEST_UNNAMED_TERM: usize = 200;

/// A tensor whose gradient is being summed, its indices, and the terms so far.
type Target = (Arc<Tensor>, Vec<IndexId>, Vec<Share>);

struct Sweep<'a, 'd> {
    draft: &'a mut Draft<'d>,
    active: Active,
    targets: HashMap<Storage, Target>,
    /// The statement that is being gone through.
    step: Step,
    reads_results: bool,
}

/// Adds the statements that take the gradients `given` of some results back to `wrt`.
/// It gives the number of statements before them, and the tensor of each gradient.
///
/// With `reads_results`, a result may come from another call, and so differ in its last bits from one computed here.
pub fn add_gradients(
    draft: &mut Draft,
    wrt: &[Arc<Tensor>],
    given: &[(Storage, Arc<Tensor>)],
    reads_results: bool,
) -> (usize, Vec<Arc<Tensor>>) {
    let mut active = Active(wrt.iter().map(|tensor| tensor.storage).collect());
    name_parts(draft, &mut active);
    let steps = draft.steps.clone();
    let observed = given.iter().map(|(result, _)| *result).collect_vec();
    active.0.retain(|&storage| !shift::cancels(&steps, storage, &observed));
    let mut targets: HashMap<_, _> =
        steps.iter().map(|it| (it.storage(), (it.tensor.clone(), it.left.clone(), Vec::new()))).collect();
    targets.extend(wrt.iter().map(|it| (it.storage, (it.clone(), draft.indices_over(&it.shape), Vec::new()))));
    let mut sweep = Sweep { draft, active, targets, step: steps[0].clone(), reads_results };
    for (result, gradient) in given {
        let (own, left, shares) = sweep.targets.get_mut(result).expect("a result has a statement");
        let [own, gradient] = [&*own, gradient].map(|it| Value::Read(Access::plain(it.clone(), left.iter().copied())));
        let mask =
            keep::mask_of(&own, &gradient).filter(|_| reads_results).iter().fold(Mask::default(), Mask::and_firm);
        shares.push(Share { product: Product::of(&gradient), mask, support: Mask::default(), shortcut: None });
    }
    for step in steps.iter().rev() {
        let shares = sweep.targets.remove(&step.storage()).map_or(Vec::new(), |(.., shares)| shares);
        if !shares.is_empty() && sweep.active.0.contains(&step.storage()) {
            sweep.step = step.clone();
            let flow = sweep.gather(shares);
            sweep.back(&step.value, flow);
        }
    }
    let gradient = |input: &Arc<Tensor>| {
        let (_, left, shares) = sweep.targets.remove(&input.storage).expect("it is asked for once");
        let value = total(&shares).unwrap_or(Value::zero(Element::F32)).cast(input.element);
        let tensor = sweep.draft.tensor(format!("d{}", input.name), input.element, input.shape.clone());
        sweep.draft.steps.push(Step { tensor: tensor.clone(), left, value, kind: StepKind::Whole });
        tensor
    };
    (steps.len(), wrt.iter().map(gradient).collect())
}

/// The sum of `shares`, if there are any.
fn total(shares: &[Share]) -> Option<Value> {
    let (first, rest) = shares.split_first()?;
    Some(rest.iter().fold(first.value(), |sum, share| match share.product.number < 0.0 {
        true => apply(
            sum,
            BinaryOp::Sub,
            only_if(share.product.with_cheap_divisions().scaled(-1.0).value(), share.mask.all()),
        ),
        false => apply(sum, BinaryOp::Add, share.value()),
    }))
}

impl Sweep<'_, '_> {
    /// The gradient of the statement's tensor, from its `shares`.
    fn gather(&mut self, mut shares: Vec<Share>) -> Flow {
        let reduces = matches!(uncast(&self.step.value), Value::Reduce(..));
        let (product, mask, shortcut) = if shares.len() > 1 {
            let masks = shares.iter().map(|it| it.mask.clone().and(&it.support)).collect_vec();
            (Product::of(&total(&shares).expect("there are some")), self.named(Mask::any_of(&masks)), None)
        } else {
            let Share { product, mask, support, shortcut } = shares.remove(0);
            if matches!(uncast(&self.step.value), Value::Reduce(.., term) if varying_factors(term).len() == 1) {
                (product, mask.and(&Mask { light: Vec::new(), ..support }), None)
            } else if reduces {
                let (outer, inner) = product.split(|part| part.indices().is_empty());
                let inner = inner
                    .only_factor()
                    .filter(|_| mask.light.is_empty())
                    .cloned()
                    .unwrap_or_else(|| only_if(inner.value(), mask.light.clone()));
                (outer.times(&inner), Mask { light: Vec::new(), ..mask.and(&support) }, None)
            } else {
                (product, mask.and(&support), shortcut)
            }
        };
        // What is fixed for the call stays outside, where it costs nothing and a scalar of 0 still hides a NaN.
        let (outer, inner) = product.clone().split(|part| part.indices().is_empty());
        // The gradient of a narrow product is one too, so that it runs on the same matrix instruction.
        let narrow = narrow_product(&self.step.value);
        let has_reduction = inner.parts().flat_map(Value::nodes).any(|node| matches!(node, Value::Reduce(..)));
        let is_named = match inner.only_factor() {
            Some(read @ Value::Read(_)) => narrow.is_some_and(|narrow| narrow != read.element()),
            _ => inner.size() > 0 && (reduces || has_reduction || inner.size() > LARGEST_UNNAMED),
        };
        let product = if is_named {
            let unit = (narrow == Some(Element::F16)).then(|| self.unit(&inner)).flatten();
            let (outer, inner) = (unit.iter().fold(outer, Product::times), unit.iter().fold(inner, Product::over));
            let value = narrow.into_iter().fold(inner.with_cheap_divisions().value(), Value::cast);
            let left = self.step.left.iter().copied().filter(|index| value.free_indices().contains(index)).collect();
            outer.times(&self.draft.define(format!("d{}", self.step.tensor.name), left, value, StepKind::Whole))
        } else {
            product
        };
        Flow { product, mask, scope: self.step.left.iter().copied().collect(), shortcut }
    }

    /// The power of two, at most 1, in units of which `flow` is near 1. It is for one with scales of rows or columns,
    /// which may take it below the range of `f16`.
    ///
    /// That takes a pass over `flow`, so it is only for one that is in memory anyway.
    fn unit(&mut self, flow: &Product) -> Option<Value> {
        let (size, number) = (flow.with_cheap_divisions().value().cast(Element::F32).unary(UnaryOp::Abs), |it| {
            constant(Element::F32, it)
        });
        let all = size.free_indices();
        let is_stored = |read: &&Access| {
            read.subscripts.len() < all.len()
                || self.draft.step_of(read.tensor.storage).is_none()
                || self.draft.is_result(read.tensor.storage)
        };
        if flow.parts().all(|part| part.free_indices() == all) || !size.reads().iter().all(is_stored) {
            return None;
        }
        let finite = only_if(size.clone(), [size.binary(BinaryOp::Less, number(f64::INFINITY))]);
        let largest = Value::Reduce(ReduceOp::Max, all.into_iter().collect(), finite.into());
        let largest = largest.binary(BinaryOp::Max, number(1e-15)).binary(BinaryOp::Min, number(1.0));
        let power = number(-std::f64::consts::LOG2_E).binary(BinaryOp::Mul, largest.unary(UnaryOp::Log));
        Some(self.name_part("unit", number(0.5).binary(BinaryOp::Pow, power.unary(UnaryOp::Floor))))
    }

    /// `mask`, with a `let` for each large condition, which would otherwise grow from statement to statement.
    fn named(&mut self, mask: Mask) -> Mask {
        let named = |it: Value| if it.nodes().len() > 2 * LARGEST_UNNAMED { self.name_part("used", it) } else { it };
        Mask { firm: mask.firm.into_iter().map(named).collect(), ..mask }
    }

    /// `flow`, named if it is large and both operands of `node` need it.
    fn shortened(&mut self, node: &Value, flow: Flow) -> Flow {
        let largest = if flow.scope.len() == self.step.left.len() { LARGEST_UNNAMED } else { LARGEST_UNNAMED_TERM };
        let users = node.operands().into_iter().filter(|operand| self.active.includes(operand));
        if flow.product.size() <= largest || users.count() < 2 {
            return flow;
        }
        let name = format!("d{}_part", self.step.tensor.name);
        Flow { product: Product::of(&self.draft.name_value(name, flow.product.value(), StepKind::Whole)), ..flow }
    }

    fn name_part(&mut self, part: &str, value: Value) -> Value {
        self.draft.name_value(format!("{}_{part}", self.step.tensor.name), value, StepKind::Whole)
    }

    /// The value of `node`: the statement's tensor, if that is it.
    ///
    /// If it `may_be_rounded`, a tensor of 16 bits serves where it spares a reduction of its own size.
    fn value_of(&self, node: &Value, may_be_rounded: bool) -> Value {
        let (step, element) = (&self.step, self.step.tensor.element);
        let is_part = |read: &&Access| {
            read.subscripts.len() == step.left.len()
                && self.draft.step_of(read.tensor.storage).is_some_and(|it| matches!(it.value, Value::Reduce(..)))
        };
        let spares = matches!(node, Value::Reduce(..)) || node.reads().iter().any(is_part);
        let is_fit = element == node.element() || (may_be_rounded && spares && element.bytes() == 2);
        if is_fit && uncast(&step.value) == node && step.value.nodes().len() <= node.nodes().len() + 1 {
            step.read().cast(node.element())
        } else {
            node.clone()
        }
    }

    /// The value of the extreme `node`, bit for bit what one of its terms is here.
    fn computed_again(&mut self, node: &Value) -> Value {
        if self.reads_results { self.name_part("again", node.clone()) } else { self.step.read() }
    }

    fn scalar(&self, position: usize) -> Access {
        Access::plain(self.targets[&Storage::Parameter(position)].0.clone(), [])
    }

    /// Adds `flow` into `read` to the gradient of its tensor.
    fn deliver(&mut self, read: &Access, flow: Flow) {
        let (_, left, shares) = self.targets.get_mut(&read.tensor.storage).expect("an active tensor has a gradient");
        shares.push(self.draft.share(read, left, flow));
    }
}
