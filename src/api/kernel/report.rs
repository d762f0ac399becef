//! What is said of the order of an einsum's products.

use einsmith_compiler::network::{Network, Node};
use einsmith_compiler::order::{Cut, Order, Path};
use einsmith_compiler::program::problem::label_of;
use einsmith_runtime::{Kind, Signature};
use itertools::Itertools;
use std::fmt;

/// The order in which a call of an einsum multiplies its operands. It prints as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProductOrder {
    /// The positions of the two operands of each product. They leave the list, and the product joins its end.
    pub path: Vec<[usize; 2]>,
    /// Two for each term, and eight for a complex one, in all slices together.
    pub operations: f64,
    /// The most bytes that partial products take at a time. A kernel may copy an operand too, within the cap.
    pub workspace_bytes: u64,
    /// The slices and the cuts of each run of products that repeats.
    sliced: Vec<String>,
    /// The operations and the subscripts of each product.
    products: Vec<(f64, String)>,
}

impl ProductOrder {
    /// That of `order` for `network`, whose indices are the extents of `signature`.
    pub(super) fn new(signature: &Signature, network: &Network, order: &Order) -> ProductOrder {
        let (graph, result) = (network.graph(), network.result());
        let each = if result.element.kind() == Kind::Complex { 8.0 } else { 2.0 };
        let names = signature.extents.iter().map(|extent| label_of(&extent.name)).collect_vec();
        let name = |index: usize| &names[index];
        let gap = if names.iter().all(|name| name.chars().count() == 1) { "" } else { " " };
        let (indices, last) = (graph.indices(&order.steps), network.operands().len() + order.steps.len() - 1);
        let labels = |node: usize| match network.operands().get(node).or((node == last).then_some(result)) {
            Some(node) => Node::indices(node).map(name).join(gap),
            None => indices[node].iter().map(|&index| name(index)).join(gap),
        };
        let subscripts = (network.operands().len()..)
            .zip(&order.steps)
            .map(|(product, &[a, b])| format!("{},{gap}{}{gap}->{gap}{}", labels(a), labels(b), labels(product)));
        let products = order.terms(&graph).into_iter().map(|terms| each * terms).zip(subscripts).collect_vec();
        let sliced = order.runs.iter().map(|run| {
            let cuts = run.cuts.iter().map(|cut| format!("{} by {} of {}", name(cut.index), cut.step, cut.extent));
            let (first, last, slices) = (run.steps.start, run.steps.end - 1, Cut::slices(&run.cuts));
            format!("steps {first} to {last}: {slices} slices, along {}", cuts.format(", "))
        });
        ProductOrder {
            path: Path::positions(&order.steps),
            operations: products.iter().fold(0.0, |sum, (operations, _)| sum + operations),
            workspace_bytes: order.bytes(&graph, network.partial_type(true).bytes()),
            sliced: sliced.collect(),
            products,
        }
    }
}

impl fmt::Display for ProductOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "operands    {}", self.path.len() + 1)?;
        writeln!(f, "operations  {:.3e}", self.operations)?;
        writeln!(f, "workspace   {} bytes", self.workspace_bytes)?;
        self.sliced.iter().try_for_each(|run| writeln!(f, "sliced      {run}"))?;
        write!(f, "\nstep  operands        operations  product")?;
        self.path.iter().zip(&self.products).enumerate().try_for_each(|(step, ([a, b], (operations, product)))| {
            write!(f, "\n{step:<6}{:<16}{:<12}{product}", format!("({a}, {b})"), format!("{operations:.3e}"))
        })
    }
}
