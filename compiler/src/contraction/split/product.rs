//! A sum of products, as a series of sums over two operands each.

use super::factors::{Factors, times};
use super::{Indices, LinearRun, Splitter, reduce};
use crate::expression::{BinaryOp, ReduceOp, UnaryOp, Value};
use crate::order::{self, Cut, Graph, Order, Room, Run};
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;

/// What one more contraction costs before it does any work, in terms summed.
const OVERHEAD: f64 = 4096.0;

/// A factor, or several that are multiplied as they are loaded.
struct Operand {
    value: Value,
    indices: Indices,
}

impl Operand {
    fn new(value: Value) -> Operand {
        Operand { indices: value.indices(), value }
    }

    fn times(self, other: Operand) -> Value {
        let op = times(self.value.element());
        self.value.binary(op, other.value)
    }
}

impl Splitter<'_> {
    /// `op[reduced](term)` with flat reductions, where those of `term` are flat already.
    pub(super) fn sum_of_products(&mut self, op: ReduceOp, reduced: Indices, term: &Value) -> Value {
        match term {
            Value::UnlessZero(scalar, term) => {
                return self.sum_of_products(op, reduced, term).unless_zero(vec![(**scalar).clone()]);
            }
            Value::Bracket(term) if Factors::of(term, &reduced).all_vary() => {
                return self.sum_of_products(op, reduced, term);
            }
            _ => {}
        }
        let factors = Factors::of(term, &reduced);
        // Another order of float factors can overflow where the written one does not, so it must save work.
        let gains_nothing = term.element().kind() >= Kind::Float && term.is_spanned_by_a_read();
        if factors.varying.is_empty() || gains_nothing {
            return reduce(op, reduced, self.store_reductions(term));
        }
        let operands = factors.varying.iter().map(|factor| Operand::new(self.store_reductions(factor))).collect();
        let operands = self.absorb_scales(operands);
        let stored = self.sequence.temporaries.len();
        let sum = self.contract(op, reduced.clone(), operands);
        factors.around(sum, self.sequence.temporaries.len() > stored, &self.statement.indices)
    }

    /// Joins each factor to the smallest one that has all its indices, until only two are left.
    fn absorb_scales(&self, operands: Vec<Operand>) -> Vec<Operand> {
        let tensors: Vec<Indices> = operands.iter().map(|operand| operand.indices.clone()).collect();
        let mut operands: Vec<Option<Operand>> = operands.into_iter().map(Some).collect();
        for [host, scale] in order::scales(&tensors, &self.extents) {
            let both = operands[host].take().zip(operands[scale].take());
            operands[host] =
                both.map(|(large, small)| Operand { indices: tensors[host].clone(), value: large.times(small) });
        }
        operands.into_iter().flatten().collect()
    }

    /// A cheap order for `operands`, within the cap if there is one, and whether the cap has changed it.
    fn order(&mut self, operands: &[Operand], reduced: &Indices) -> (Order, bool) {
        let tensors = operands.iter().map(|operand| operand.indices.iter().copied());
        let graph = Graph::new(tensors.clone(), tensors.flatten().filter(|it| !reduced.contains(it)), &self.extents);
        let (whole, wide) = (Order::whole(graph.search()), operands[0].value.element());
        let Some(bytes) = self.fitting.bytes else { return (whole, false) };
        let room = Room { bytes, element: self.temporary_type(wide).unwrap_or(wide).bytes() };
        let is_summed = |cut: &Cut| reduced.contains(&cut.index);
        // The slices are added to the sum of a run's last step, so that must have one.
        let can_add = |order: &Order| {
            let (indices, first) = (graph.indices(&order.steps), operands.len());
            let sums = |step: usize| {
                order.steps[step].iter().flat_map(|&it| &indices[it]).any(|it| !indices[first + step].contains(it))
            };
            order.runs.iter().all(|run| sums(run.steps.end - 1) || !run.cuts.iter().any(is_summed))
        };
        let found = graph.within(&whole.steps, room, false).filter(can_add);
        self.fitting.has_failed |= found.is_none();
        found.filter(|order| *order != whole).map_or((whole, false), |order| (order, true))
    }

    /// Notes the runs of `order`, whose partial products have these `names`.
    fn note_runs(&mut self, order: &Order, names: Vec<String>) {
        let run = |Run { steps, cuts }: &Run| LinearRun {
            locals: names[steps.start..steps.end - 1].to_vec(),
            cuts: cuts.iter().map(|cut| (self.statement.indices[cut.index].name.clone(), cut.step)).collect(),
        };
        let all = self.fitting.runs.get_or_insert_default();
        all.runs.extend(order.runs.iter().map(run));
        all.kept.extend(names);
    }

    /// Multiplies `operands` two at a time in a cheap order, and sums each index as soon as no other operand has it.
    fn contract(&mut self, op: ReduceOp, mut reduced: Indices, operands: Vec<Operand>) -> Value {
        let mut holders = operands.iter().flat_map(|operand| &operand.indices).copied().counts();
        let ((order, is_fitted), mut names) = (self.order(&operands, &reduced), Vec::new());
        let mut operands: Vec<Option<Operand>> = operands.into_iter().map(Some).collect();
        let take = |operands: &mut Vec<Option<Operand>>, position: usize| {
            operands[position].take().expect("an operand is used once")
        };
        let Some((last, earlier)) = order.steps.split_last() else {
            return reduce(op, reduced, take(&mut operands, 0).value);
        };
        for step in earlier {
            let [a, b] = step.map(|position| take(&mut operands, position));
            a.indices.intersection(&b.indices).for_each(|index| _ = holders.entry(*index).and_modify(|n| *n -= 1));
            let finished =
                a.indices.union(&b.indices).copied().filter(|index| holders[index] == 1 && reduced.remove(index));
            let product = self.pair(op, finished.collect(), a, b);
            operands.push(Some(self.partial_product(product)));
            names.extend(self.sequence.contractions.last().map(|stored| stored.name.clone()));
        }
        if is_fitted {
            self.note_runs(&order, names);
        }
        let [a, b] = last.map(|position| take(&mut operands, position));
        self.pair(op, reduced, a, b)
    }

    /// `op[reduced](a * b)`.
    fn pair(&mut self, op: ReduceOp, mut reduced: Indices, a: Operand, b: Operand) -> Value {
        let a = self.sum_alone(op, &mut reduced, a, &b.indices);
        let b = self.sum_alone(op, &mut reduced, b, &a.indices);
        let is_matrix_product = !a.indices.is_subset(&b.indices) && !b.indices.is_subset(&a.indices);
        let fits = |element: &Element| [&a, &b].iter().all(|operand| fits_in(&operand.value, *element));
        let narrow = [Element::F16, Element::BF16].into_iter().find(fits).or(self.temporary_type(a.value.element()));
        let [a, b] = [a, b].map(|operand| match narrow {
            // The cast is what lets a computed operand reach a narrow matrix instruction.
            Some(narrow) if is_matrix_product && is_computed(&operand.value) => {
                let wide = operand.value.element();
                Operand { value: operand.value.cast(narrow).cast(wide), ..operand }
            }
            _ => operand,
        });
        reduce(op, reduced, a.times(b))
    }

    /// Sums `operand` first over the indices of `reduced` that the `other` operand lacks, if that is cheaper.
    fn sum_alone(&mut self, op: ReduceOp, reduced: &mut Indices, operand: Operand, other: &Indices) -> Operand {
        let own: Indices = operand.indices.difference(other).copied().filter(|index| reduced.contains(index)).collect();
        let together = self.volume(operand.indices.union(other));
        let apart = OVERHEAD + self.volume(&operand.indices) + together / self.volume(&own);
        if own.is_empty() || apart >= together {
            return operand;
        }
        reduced.retain(|index| !own.contains(index));
        // It stays wide, since whether it is stored at all depends on the sizes.
        let element = operand.value.element();
        let sum = match operand.value {
            Value::Bracket(_) => self.sum_of_products(op, own, &operand.value),
            value => reduce(op, own, value),
        };
        Operand::new(self.store(sum, element))
    }

    fn partial_product(&mut self, value: Value) -> Operand {
        let element = self.temporary_type(value.element()).unwrap_or(value.element());
        Operand::new(self.store(value, element))
    }

    /// The type that the program allows in place of `wide`.
    fn temporary_type(&self, wide: Element) -> Option<Element> {
        self.program.temporaries.filter(|narrow| narrow.kind() == wide.kind() && narrow.bytes() < wide.bytes())
    }
}

fn is_computed(value: &Value) -> bool {
    match value {
        Value::Cast(_, inner) => inner.element().bytes() >= 4 && is_computed(inner),
        _ => !matches!(value, Value::Read(_)),
    }
}

/// Whether the `f32` `value` only picks, masks or changes the sign of numbers that the float type `narrow` holds.
fn fits_in(value: &Value, narrow: Element) -> bool {
    let is_mask = |value: &Value| matches!(value, Value::Cast(_, inner) if inner.element().kind() == Kind::Bool);
    value.element() == Element::F32
        && match value {
            Value::Const(_, number) => narrow.round(*number) == *number,
            Value::Cast(_, inner) => narrow.holds(inner.element()),
            Value::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Relu, a) | Value::Bracket(a) => fits_in(a, narrow),
            Value::Select(_, a, b) | Value::Binary(BinaryOp::Min | BinaryOp::Max, a, b) => {
                fits_in(a, narrow) && fits_in(b, narrow)
            }
            Value::Binary(BinaryOp::Mul, a, b) => {
                (is_mask(a) && fits_in(b, narrow)) || (is_mask(b) && fits_in(a, narrow))
            }
            _ => false,
        }
}
