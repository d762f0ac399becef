//! A network as a series of small ones, of two operands each, with loops over its slices.

use super::{Network, Node};
use crate::order::{Cut, Order, Run};
use crate::target::VECTOR_BYTES;
use einsmith_runtime::Element;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use num_integer::gcd;
use std::collections::HashMap;
use std::ops::Range;

/// All that computes a network.
#[derive(Debug, Default)]
pub struct Steps {
    /// In order.
    pub steps: Vec<Step>,
    /// The bytes of each entry of the workspace.
    pub temporaries: Vec<i64>,
}

/// One thing to do.
#[derive(Debug)]
pub enum Step {
    /// Computes a small network.
    Product(Product),
    /// Adds a part to a total. Both are dense, and have so many elements.
    Add(i64, [(Element, Storage); 2]),
    /// Repeats the steps up to the matching [`Step::End`]. Each tensor that is listed starts so many bytes further on for
    /// each number of the range.
    Repeat(Range<u64>, Vec<(Storage, i64)>),
    /// Ends a loop.
    End,
}

/// A network of one or two operands, in its canonical form.
#[derive(Debug)]
pub struct Product {
    /// What it computes.
    pub network: Network,
    /// The memory behind each tensor.
    pub tensors: Vec<Storage>,
    /// The alignment of each, in any slice.
    pub alignments: Vec<u32>,
    /// How often it runs.
    pub times: f64,
    /// The step of the order that it serves.
    pub step: usize,
}

/// A tensor of the network, or a partial product.
#[derive(Clone)]
struct Held {
    node: Node,
    storage: Storage,
    alignment: u32,
}

struct Writer<'a> {
    network: &'a Network,
    order: &'a Order,
    /// The indices and the type of each partial product, by its position.
    indices: Vec<Vec<usize>>,
    elements: Vec<Element>,
    /// The operands, and the products so far.
    held: Vec<Option<Held>>,
    /// The values of each index in the current slice, and how many slices are like it.
    extents: Vec<i64>,
    times: f64,
    step: usize,
    written: Steps,
}

impl Network {
    /// The steps of `order`, for tensors with these `alignments`. `None` if a partial product has too many bytes to count.
    pub fn steps(&self, order: &Order, alignments: &[u32]) -> Option<Steps> {
        let whole = |(position, node): (usize, &Node)| {
            Some(Held { node: node.clone(), storage: Storage::Parameter(position), alignment: alignments[position] })
        };
        let (mut held, count) = (self.tensors.iter().enumerate().map(whole).collect_vec(), self.operands().len());
        let result = held.pop()??;
        held.resize(count + order.steps.len(), None);
        let mut writer = Writer {
            network: self,
            order,
            indices: self.graph().indices(&order.steps),
            elements: self.partial_types(&order.steps),
            held,
            extents: self.extents.clone(),
            times: 1.0,
            step: 0,
            written: Steps::default(),
        };
        if order.steps.is_empty() {
            writer.product(&[writer.held[0].clone()?, result]);
            return Some(writer.written);
        }
        let (mut runs, mut next) = (order.runs.iter().peekable(), 0);
        while next < order.steps.len() {
            let run = runs.next_if(|run| run.steps.start == next);
            next = run.map_or(next + 1, |run| run.steps.end);
            let to = (next == order.steps.len()).then(|| result.clone());
            match run {
                Some(run) => writer.run(run, to)?,
                None => writer.multiply(next - 1, to)?,
            }
        }
        Some(writer.written)
    }
}

impl Writer<'_> {
    fn position(&self, step: usize) -> usize {
        self.network.operands().len() + step
    }

    /// A new, dense tensor that has one slice of `indices`, the first outermost.
    fn temporary(&mut self, element: Element, indices: impl DoubleEndedIterator<Item = usize>) -> Option<Held> {
        let (mut size, mut axes) = (1i64, Vec::new());
        for index in indices.rev() {
            axes.insert(0, (index, size));
            size = size.checked_mul(self.extents[index])?;
        }
        self.written.temporaries.push(size.checked_mul(element.bytes().into())?);
        let storage = Storage::Workspace(self.written.temporaries.len() - 1);
        Some(Held { node: Node { element, axes }, storage, alignment: VECTOR_BYTES })
    }

    /// The axes of the node at `position`: those that both factors have, then those of the larger, each in its order.
    fn layout(&self, position: usize) -> Vec<usize> {
        let Some(step) = position.checked_sub(self.position(0)).filter(|_| self.held[position].is_none()) else {
            return self.held[position].iter().flat_map(|held| held.node.indices()).collect();
        };
        let size = |own: &Vec<usize>| own.iter().map(|&index| self.extents[index] as f64).product::<f64>();
        let mut factors = self.order.steps[step].map(|factor| match &self.held[factor] {
            Some(held) => held.node.indices().collect(),
            None => self.indices[factor].clone(),
        });
        factors.sort_by(|a, b| size(a).total_cmp(&size(b)));
        let kept =
            factors.iter().flatten().unique().filter(|index| self.indices[position].binary_search(index).is_ok());
        kept.copied().sorted_by_key(|index| !factors.iter().all(|own| own.contains(index))).collect()
    }

    /// Takes the product of `step`, into `to` or else into a new temporary.
    fn multiply(&mut self, step: usize, to: Option<Held>) -> Option<()> {
        let position = self.position(step);
        (self.step, self.held[position]) = (step, None);
        let to = to.or_else(|| self.temporary(self.elements[step], self.layout(position).into_iter()))?;
        let [a, b] = self.order.steps[step].map(|factor| self.held[factor].clone());
        self.product(&[a?, b?, to.clone()]);
        self.held[position] = Some(to);
        Some(())
    }

    /// Adds the product of `tensors` but the last, which is the result.
    fn product(&mut self, tensors: &[Held]) {
        let (mut extents, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |index: usize| {
            *numbers.entry(index).or_insert_with(|| (extents.len(), extents.push(self.extents[index])).0)
        };
        let node = |Held { node, .. }: &Held| {
            let axes = node.axes.iter().filter(|(index, _)| self.extents[*index] != 1);
            Node { element: node.element, axes: axes.map(|&(index, stride)| (number(index), stride)).collect() }
        };
        let nodes = tensors.iter().map(node).collect();
        let (network, positions) = Network { extents, tensors: nodes }.canonical();
        let (tensors, alignments) = positions.iter().map(|&it| (tensors[it].storage, tensors[it].alignment)).unzip();
        let product = Product { network, tensors, alignments, times: self.times, step: self.step };
        self.written.steps.push(Step::Product(product));
    }

    fn run(&mut self, run: &Run, to: Option<Held>) -> Option<()> {
        let (last, first) = (run.steps.end - 1, self.position(run.steps.start));
        let position = self.position(last);
        let mut to = to.or_else(|| self.temporary(self.elements[last], self.layout(position).into_iter()))?;
        // A task's last slice can be shorter than the one that the cuts were chosen for.
        let cuts = run.cuts.iter().map(|cut| Cut { extent: self.extents[cut.index], ..*cut });
        let (kept, summed): (Vec<_>, Vec<_>) =
            cuts.filter(|cut| cut.step < cut.extent).partition(|cut| to.node.stride(cut.index).is_some());
        let factors = run.steps.clone().flat_map(|step| self.order.steps[step]).filter(|&factor| factor < first);
        let mut whole = Vec::new();
        for factor in factors {
            let held = self.held[factor].as_mut()?;
            held.allow_for(kept.iter().chain(&summed));
            whole.push(held.clone());
        }
        let aligned = to.clone();
        to.allow_for(kept.iter());
        whole.push(to.clone());
        self.repeat(&kept, &whole, &|writer| match summed.is_empty() {
            true => writer.slice(run, to.clone()),
            false => writer.total(run, &summed, &whole, &to),
        })?;
        self.held[position] = Some(aligned);
        Some(())
    }

    fn slice(&mut self, run: &Run, to: Held) -> Option<()> {
        run.steps.clone().try_for_each(|step| self.multiply(step, (step + 1 == run.steps.end).then(|| to.clone())))
    }

    /// Adds up the slices along `cuts` in a wide type, and then copies their total into `to`.
    fn total(&mut self, run: &Run, cuts: &[Cut], whole: &[Held], to: &Held) -> Option<()> {
        let (element, indices) = (self.network.partial_type(false), to.node.indices().collect_vec());
        let elements = indices.iter().try_fold(1i64, |size, &index| size.checked_mul(self.extents[index]))?;
        let total = self.temporary(crate::slices::total_type(element, elements as f64), indices.iter().copied())?;
        self.step = run.steps.start;
        self.clear(&total, elements);
        self.repeat(cuts, whole, &|writer| {
            let part = writer.temporary(element, indices.iter().copied())?;
            writer.slice(run, part.clone())?;
            writer.written.steps.push(Step::Add(elements, [&total, &part].map(|it| (it.node.element, it.storage))));
            Some(())
        })?;
        self.product(&[total, to.clone()]);
        Some(())
    }

    /// Zeros are a sum of no terms.
    fn clear(&mut self, total: &Held, elements: i64) {
        let nodes = [vec![(0, 0), (1, 0)], vec![(0, 1)]].map(|axes| Node { element: total.node.element, axes });
        let network = Network { extents: vec![elements, 0], tensors: nodes.into() };
        let (tensors, alignments) = (vec![total.storage; 2], vec![total.alignment; 2]);
        self.written.steps.push(Step::Product(Product { network, tensors, alignments, times: 0.0, step: self.step }));
    }

    /// Loops around `body`, in which each of the `whole` tensors starts at the current slice.
    fn repeat(&mut self, cuts: &[Cut], whole: &[Held], body: &dyn Fn(&mut Self) -> Option<()>) -> Option<()> {
        let Some((&Cut { index, extent, step }, inner)) = cuts.split_first() else { return body(self) };
        let advances = whole.iter().filter_map(|it| Some((it.storage, it.advance(index, step)?))).collect_vec();
        let (full, outer) = ((extent / step) as u64, self.times);
        for (slices, size) in [(0..full, step), (full..full + 1, extent % step)].into_iter().filter(|it| it.1 > 0) {
            (self.extents[index], self.times) = (size, outer * (slices.end - slices.start) as f64);
            self.written.steps.push(Step::Repeat(slices, advances.clone()));
            self.repeat(inner, whole, body)?;
            self.written.steps.push(Step::End);
        }
        (self.extents[index], self.times) = (extent, outer);
        Some(())
    }
}

impl Held {
    /// The bytes between two slices of `step` values of `index`.
    fn advance(&self, index: usize, step: i64) -> Option<i64> {
        Some(self.node.stride(index)? * step * i64::from(self.node.element.bytes()))
    }

    /// Lowers its alignment to that of every slice along `cuts`.
    fn allow_for<'a>(&mut self, cuts: impl Iterator<Item = &'a Cut>) {
        let advances = cuts.filter_map(|cut| self.advance(cut.index, cut.step));
        self.alignment = advances.fold(i64::from(self.alignment), gcd) as u32;
    }
}
