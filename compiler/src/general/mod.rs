//! General kernels: a few for each type that together compute any einsum, so that a new shape need compile nothing.
//!
//! Each is an einsum itself, compiled like any other, with a fixed number of indices whose extents and strides are
//! arguments. A network is multiplied two operands at a time. The axes of each product go into the indices of the kernel
//! that a rough model finds quickest, and a tensor whose axes are too many or too short is first copied, so that they merge.

mod cpu;
mod form;
mod gpu;
mod place;
mod table;

use crate::facts::Facts;
use crate::network::{Network, Node};
use crate::plan::LONG_SUM;
use crate::schedule::Schedule;
use crate::target::Target;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Problem};
pub use form::Form;
use form::{Axis, RESULT};
use itertools::Itertools;
use place::{Placement, Product};
use table::{Table, Types};

/// The launches of general kernels that compute one network.
#[derive(Debug, Default)]
pub struct Itinerary {
    /// In order.
    pub launches: Vec<Launch>,
    /// The bytes of each entry of the workspace.
    pub temporaries: Vec<i64>,
    /// The time that they are expected to take.
    pub seconds: f64,
}

/// One launch of a general kernel.
#[derive(Debug)]
pub struct Launch {
    /// The kernel.
    pub form: Form,
    /// A problem of its signature.
    pub problem: Problem,
    /// The memory behind each of its parameters: a tensor of the network, or a temporary.
    pub tensors: Vec<Storage>,
}

/// The general kernels of one device.
pub struct General {
    table: Box<dyn Table + Send + Sync>,
}

/// A tensor of the network, or a partial product.
struct Operand {
    node: Node,
    storage: Storage,
    alignment: u32,
}

impl General {
    /// Those of a device of `target` that has `units`.
    pub fn new(target: &'static Target, units: u32) -> General {
        match target.level() {
            Some(level) => General { table: Box::new(cpu::Cpu { target, level, units }) },
            None => General { table: Box::new(gpu::Gpu { target, units }) },
        }
    }

    /// What the code of `form` assumes.
    pub fn facts(&self, form: &Form) -> Facts {
        self.table.facts(form)
    }

    /// The items that `form` is compiled with.
    pub fn schedule(&self, form: &Form) -> Schedule {
        self.table.schedule(form)
    }

    /// How to compute `network`, whose tensors have these `alignments`; `None` if an extent or a stride is too large.
    pub fn plan(&self, network: &Network, alignments: &[u32]) -> Option<Itinerary> {
        let operand = |(position, node): (usize, &Node)| {
            Some(Operand { node: node.clone(), storage: Storage::Parameter(position), alignment: alignments[position] })
        };
        let mut operands = network.tensors.iter().enumerate().map(operand).collect_vec();
        let result = operands.pop()??;
        let mut holders = vec![0; network.extents.len()];
        network.tensors.iter().flat_map(Node::indices).for_each(|index| holders[index] += 1);
        if network.keeps_order() {
            // One more holder of each index keeps it from being summed before the last launch.
            holders.iter_mut().for_each(|count| *count += 1);
        }
        let mut planner = Planner { general: self, network, holders, itinerary: Itinerary::default() };
        let pairs = network.order_of_few();
        let elements = network.partial_types(&pairs);
        for (number, pair) in pairs.iter().enumerate() {
            let (a, b) = (operands[pair[0]].take()?, operands[pair[1]].take()?);
            let a = planner.summed_alone(a, &b.node)?;
            let b = planner.summed_alone(b, &a.node)?;
            if number + 1 == pairs.len() {
                planner.multiply(&a, Some(&b), &result)?;
            } else {
                operands.push(Some(planner.partial(&a, Some(&b), elements[number])?));
            }
        }
        if pairs.is_empty() {
            planner.multiply(operands[0].as_ref()?, None, &result)?;
        }
        Some(planner.itinerary)
    }
}

struct Planner<'a> {
    general: &'a General,
    network: &'a Network,
    /// How many of the tensors that are left have each index, the result among them.
    holders: Vec<usize>,
    itinerary: Itinerary,
}

impl Planner<'_> {
    /// `operand`, summed over the indices that no other tensor has if that pays for a launch, or if a shape's own
    /// kernel would: where `other` is a factor of the whole sum, or where the sum is long enough to be compensated.
    fn summed_alone(&mut self, operand: Operand, other: &Node) -> Option<Operand> {
        let volume = |indices: &mut dyn Iterator<Item = usize>| {
            indices.map(|index| self.network.extents[index] as f64).product::<f64>()
        };
        let own = volume(&mut operand.node.indices().filter(|&index| self.holders[index] == 1));
        let size = volume(&mut operand.node.indices());
        let together = size * volume(&mut other.indices().filter(|&index| operand.node.stride(index).is_none()));
        let element = operand.node.element;
        let floor = |terms, bytes| self.general.table.floor(Types::of([Some(element); 3]), terms, bytes);
        let is_quicker =
            || floor(size, size * f64::from(element.bytes())) + floor(together / own, 0.0) < floor(together, 0.0);
        let is_factor = || other.indices().all(|index| self.network.result().stride(index).is_some());
        if own > 1.0 && (own > LONG_SUM || is_factor() || is_quicker()) {
            self.partial(&operand, None, self.network.partial_type(false))
        } else {
            Some(operand)
        }
    }

    /// Multiplies into a new temporary, which keeps the indices that other tensors have.
    fn partial(&mut self, a: &Operand, b: Option<&Operand>, element: Element) -> Option<Operand> {
        let (of_a, of_b) = (a.node.indices(), b.iter().flat_map(|b| b.node.indices()));
        let mut kept = of_a.chain(of_b).inspect(|&index| self.holders[index] -= 1).unique().collect_vec();
        kept.retain(|&index| self.holders[index] > 0);
        kept.iter().for_each(|&index| self.holders[index] += 1);
        kept.sort_by_key(|&index| a.node.stride(index).and(b.and_then(|b| b.node.stride(index))).is_none());
        let (mut size, mut axes) = (1i64, Vec::new());
        for index in kept.into_iter().rev() {
            axes.insert(0, (index, size));
            size = size.checked_mul(self.network.extents[index])?;
        }
        let storage = self.temporary(size.checked_mul(element.bytes().into())?);
        let partial = Operand { node: Node { element, axes }, storage, alignment: 256 };
        self.multiply(a, b, &partial).map(|()| partial)
    }

    fn temporary(&mut self, bytes: i64) -> Storage {
        self.itinerary.temporaries.push(bytes);
        Storage::Workspace(self.itinerary.temporaries.len() - 1)
    }

    fn multiply(&mut self, a: &Operand, b: Option<&Operand>, result: &Operand) -> Option<()> {
        let tensors = [Some(a), b, Some(result)];
        let only_b = b.iter().flat_map(|b| b.node.indices()).filter(|&index| a.node.stride(index).is_none());
        let axis = |index: usize| Axis {
            extent: self.network.extents[index],
            strides: tensors.map(|tensor| tensor.and_then(|tensor| tensor.node.stride(index)).unwrap_or(0)),
        };
        let product = Product {
            elements: tensors.map(|tensor| Some(tensor?.node.element)),
            alignments: tensors.map(|tensor| tensor.map_or(0, |tensor| tensor.alignment)),
            axes: a.node.indices().chain(only_b).map(axis).collect(),
        };
        let route = product.route(&*self.general.table)?;
        self.itinerary.seconds += route.seconds();
        let (mut storages, mut last) = (tensors.map(|tensor| Some(tensor?.storage)), None);
        for (tensor, copy) in route.copies.into_iter().enumerate() {
            let Some((copy, bytes)) = copy else { continue };
            let packed = Some(self.temporary(bytes));
            match (tensor, std::mem::replace(&mut storages[tensor], packed)) {
                (RESULT, own) => last = Some((copy, [packed, None, own])),
                (_, own) => self.launch(copy, [own, None, packed]),
            }
        }
        self.launch(route.main, storages);
        last.into_iter().for_each(|(copy, storages)| self.launch(copy, storages));
        Some(())
    }

    fn launch(
        &mut self,
        Placement { form, axes, alignments, is_swapped, .. }: Placement,
        mut storages: [Option<Storage>; 3],
    ) {
        if is_swapped {
            storages.swap(0, 1);
        }
        let (problem, tensors) = (form.problem(&axes, alignments), storages.into_iter().flatten().collect());
        self.itinerary.launches.push(Launch { form, problem, tensors });
    }
}
