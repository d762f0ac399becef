//! An einsum at one size and layout, in a form that is the same for all spellings of the same work.
//!
//! `asb,btc->astc` on dense tensors, `ij,jk->ik` and `kj,ij->ik` on a transposed view are one network: a matrix product.
//! Axes of extent 1 are gone, a diagonal is one axis, and indices that continue each other in every tensor are one.

mod order;
mod steps;

use crate::program::Einsum;
use einsmith_runtime::{ArgumentLayout, Element, Extent, Kind, Problem, Signature};
use itertools::Itertools;
use std::cmp::Reverse;
pub use steps::{Product, Step, Steps};

/// The product of some tensors, summed over the indices that the result lacks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Network {
    /// The extent of each index, in the order in which the tensors first have them.
    pub extents: Vec<i64>,
    /// The operands, and then the result.
    pub tensors: Vec<Node>,
}

/// One tensor of a [`Network`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// The type of its elements.
    pub element: Element,
    /// The index and the stride of each axis, the longest stride first.
    pub axes: Vec<(usize, i64)>,
}

impl Node {
    /// The stride along `index`, if it has that.
    pub fn stride(&self, index: usize) -> Option<i64> {
        self.axes.iter().find(|(own, _)| *own == index).map(|(_, stride)| *stride)
    }

    /// The index of each axis.
    pub fn indices(&self) -> impl Iterator<Item = usize> {
        self.axes.iter().map(|(index, _)| *index)
    }
}

impl Network {
    /// The network of `problem`, whose result is not empty, and the parameter of the einsum behind each tensor.
    pub fn of(signature: &Signature, problem: &Problem) -> (Network, Vec<usize>) {
        Network::written(signature, problem).canonical()
    }

    /// The same work, with the operands in their places, and the signature's extents as its indices.
    pub fn written(signature: &Signature, problem: &Problem) -> Network {
        let node = |(position, parameter): (usize, &einsmith_runtime::Parameter)| {
            let mut axes = Vec::<(usize, i64)>::with_capacity(problem.strides(position).len());
            for (&index, &stride) in parameter.shape.iter().flatten().zip(problem.strides(position)) {
                match axes.iter_mut().find(|(own, _)| *own == index) {
                    Some((_, diagonal)) => *diagonal += stride,
                    None if problem.extents[index] == 1 => {}
                    None => axes.push((index, stride)),
                }
            }
            axes.sort_by_key(|(_, stride)| Reverse(stride.abs()));
            Node { element: parameter.element, axes }
        };
        let tensors = signature.parameters.iter().enumerate().map(node).collect();
        Network { extents: problem.extents.clone(), tensors }
    }

    /// The form that all spellings share, and the position here of each of its tensors.
    pub fn canonical(mut self) -> (Network, Vec<usize>) {
        let only = self.without_terms();
        self.merge();
        let parameters = only.unwrap_or_else(|| self.in_order());
        (self.renumbered(&parameters), parameters)
    }

    /// The tensors that are multiplied.
    pub fn operands(&self) -> &[Node] {
        &self.tensors[..self.tensors.len() - 1]
    }

    /// The tensor that is computed.
    pub fn result(&self) -> &Node {
        &self.tensors[self.tensors.len() - 1]
    }

    /// Whether each term is multiplied as written, and summed only then. Where one operand has every index, another
    /// order saves no work, and might overflow where the written one does not.
    pub fn keeps_order(&self) -> bool {
        let widest = self.operands().iter().max_by_key(|node| node.axes.len()).unwrap_or(self.result());
        let spans = self.operands().iter().flat_map(Node::indices).all(|index| widest.stride(index).is_some());
        spans && self.result().element.kind() >= Kind::Float
    }

    /// The einsum of these tensors.
    pub fn signature(&self) -> Signature {
        let extents = (0..self.extents.len()).map(|index| Extent { name: format!("x{index}"), formula: None });
        let tensors = self.tensors.iter().map(|node| (node.element, node.indices().collect()));
        Einsum::declare(extents.collect(), tensors.collect())
    }

    /// The problem of that einsum, with every tensor fully aligned.
    pub fn problem(&self) -> Problem {
        let layout = |node: &Node| ArgumentLayout::Tensor {
            strides: node.axes.iter().map(|(_, stride)| *stride).collect(),
            alignment: 256,
        };
        Problem { extents: self.extents.clone(), arguments: self.tensors.iter().map(layout).collect() }
    }

    /// An empty sum is 0 whatever its factors are, so it keeps only an empty operand, spread over the result.
    fn without_terms(&mut self) -> Option<Vec<usize>> {
        let empty = self.extents.iter().position(|&extent| extent == 0)?;
        let operand = self.operands().iter().position(|node| node.stride(empty).is_some())?;
        let axes = self.result().indices().chain([empty]).map(|index| (index, 0)).collect();
        let (element, result) = (self.tensors[operand].element, self.tensors.len() - 1);
        self.tensors[..result].iter_mut().for_each(|node| node.axes.clear());
        self.tensors[operand] = Node { element, axes };
        Some(vec![operand, result])
    }

    /// The tensors in an order that depends on no label. The operand with the result's outermost index comes first.
    fn in_order(&self) -> Vec<usize> {
        let mut order = (0..self.tensors.len()).collect_vec();
        let describe = |&position: &usize| {
            let node = &self.tensors[position];
            let kept = self.result().indices().map(|index| node.stride(index).map(Reverse)).collect_vec();
            let layout = node.axes.iter().map(|&(index, stride)| (self.extents[index], stride)).collect_vec();
            Reverse((kept, layout, node.element))
        };
        if self.operands().len() == 2 || !self.keeps_order() {
            order[..self.operands().len()].sort_by_cached_key(describe);
        }
        order
    }

    /// Folds each index into the one that it continues in every tensor that has either.
    fn merge(&mut self) {
        let mut holders = vec![0; self.extents.len()];
        // The index that comes next inside each, and in how many tensors that is so.
        let mut inside = vec![(usize::MAX, 0); self.extents.len()];
        for node in &self.tensors {
            node.indices().for_each(|index| holders[index] += 1);
            for (&(outer, long), &(inner, short)) in node.axes.iter().tuple_windows() {
                if short.checked_mul(self.extents[inner]) == Some(long) {
                    inside[outer] = (inner, 1 + if inside[outer].0 == inner { inside[outer].1 } else { 0 });
                }
            }
        }
        let is_folded = |outer: usize| inside[outer].1 == holders[outer] && holders[inside[outer].0] == holders[outer];
        for outer in self.tensors.iter().flat_map(Node::indices).filter(|&outer| is_folded(outer)) {
            // Each tensor meets the outer index first, and a second one finds nothing left of it.
            self.extents[inside[outer].0] *= std::mem::replace(&mut self.extents[outer], 1);
        }
        self.tensors.iter_mut().for_each(|node| node.axes.retain(|(index, _)| !is_folded(*index)));
    }

    fn renumbered(&self, order: &[usize]) -> Network {
        let (mut extents, mut numbers) = (Vec::new(), vec![None; self.extents.len()]);
        let mut number =
            |index: usize| *numbers[index].get_or_insert_with(|| (extents.len(), extents.push(self.extents[index])).0);
        let node = |&position: &usize| {
            let Node { element, axes } = &self.tensors[position];
            Node { element: *element, axes: axes.iter().map(|&(index, stride)| (number(index), stride)).collect() }
        };
        let tensors = order.iter().map(node).collect();
        Network { extents, tensors }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::EinsumOperand;

    /// A shape, and strides.
    type Operand<'a> = (&'a [i64], &'a [i64]);

    /// The network of `subscripts` on these operands, with a dense result.
    fn network(subscripts: &str, operands: &[Operand]) -> Network {
        let outline = |(shape, _): &Operand| EinsumOperand { element: Element::F32, shape: Some(shape.to_vec()) };
        let outlines = operands.iter().map(outline).collect_vec();
        let signature = Einsum::parse(subscripts).unwrap().signature(&outlines, None).unwrap();
        let mut problem = signature.problem();
        for (parameter, (shape, strides)) in signature.parameters.iter().zip(operands) {
            problem.shape(&parameter.name, shape).unwrap().strides(&parameter.name, strides).unwrap();
        }
        Network::of(&signature, &problem.build().unwrap()).0
    }

    #[test]
    fn all_spellings_of_a_product_are_one_network() {
        let (a, b): (Operand, Operand) = ((&[6, 5], &[5, 1]), (&[5, 8], &[8, 1]));
        let product = network("ij,jk->ik", &[a, b]);
        assert_eq!(product.extents, [6, 5, 8]);
        for other in [
            network("ba,cb->ca", &[b, a]),
            network("ij,kj->ik", &[a, (&[8, 5], &[1, 8])]),
            network("asb,btuc->astuc", &[(&[3, 2, 5], &[10, 5, 1]), (&[5, 2, 2, 2], &[8, 4, 2, 1])]),
            network("xij,jyk->ixk", &[(&[1, 6, 5], &[99, 5, 1]), (&[5, 1, 8], &[8, 3, 1])]),
            network("ijj,jk->ik", &[(&[6, 5, 5], &[5, 7, -6]), b]),
        ] {
            assert_eq!(other, product);
        }
        assert_ne!(network("ij,jk->ki", &[a, b]), product);
    }

    #[test]
    fn axes_merge_only_if_they_do_in_every_tensor() {
        let dense: Operand = (&[2, 3, 4], &[12, 4, 1]);
        assert_eq!(network("abc,abc->", &[dense, dense]).extents, [24]);
        assert_eq!(network("abc,abc->a", &[dense, dense]).extents, [2, 12]);
        assert_eq!(network("abc,abc->a", &[dense, (&[2, 3, 4], &[15, 5, 1])]).extents, [2, 3, 4]);
    }
}
