//! The products of a chain that run on a matrix instruction. Each is planned as a kernel of one product would be.

use super::{Arithmetic, Operand, Read, Shared, Step, Steps};
use crate::expression::{Access, BinaryOp, IndexId, LocalId, ReduceOp, Tensor, Value};
use crate::layout::Dim::{self, Batch, K, M, N, Thread};
use crate::layout::{DIMS, PerDim};
use crate::plan::chain::graph::{Graph, Node};
use crate::plan::chain::layouts::spanned;
use crate::plan::gpu::operand::{OperandPlan, OperandRequest};
use crate::plan::gpu::tiling::{self, Feed, Tiling};
use crate::plan::gpu::vector_limit;
use crate::plan::nest::{Loop, Nest};
use crate::plan::product::{self, Product, narrowest};
use crate::plan::{PlanError, instruction, require};
use crate::schedule::{Instruction, Transport};
use crate::target::{Family, MmaAtom};
use crate::tile::{MoveWith, Transfer};
use einsmith_runtime::{Kind, Number};
use itertools::Itertools;
use std::cmp::Reverse;

/// One product on a matrix instruction.
#[derive(Clone, Debug)]
pub struct Matrix {
    /// The product alone, with its rows first.
    pub nest: Nest,
    pub tiling: Tiling,
    pub atom: &'static MmaAtom,
}

/// What a schedule says of the matrix instructions of a chain.
pub struct MatrixChoice {
    pub instruction: Instruction,
    /// The warps or warpgroups along each index. In each product they lie along the side that has that index.
    pub waves: Vec<Option<u32>>,
    pub has_producers: bool,
}

impl Graph {
    /// The product of `node` alone, with the factor at `first` as its rows.
    fn nest(&self, node: &Node, first: usize) -> Option<Nest> {
        let factors = self.factors(node).filter(|_| node.term.element().kind() != Kind::Complex)?;
        let factors = [factors[first], factors[1 - first]];
        let [rows, columns] = factors.map(|factor| self.span(factor));
        let group = |index: IndexId| match [rows, columns].map(|side| side.contains(index)) {
            _ if node.over.contains(index) => K,
            [true, true] => Batch,
            [true, false] => M,
            [false, true] => N,
            [false, false] => Dim::Unused,
        };
        let operand = |(position, factor): (usize, &Value)| {
            let (mut value, name) = (narrowest(factor), position.to_string());
            if !value.locals().is_empty() {
                // What is computed on the chip is laid out as a tensor would be that is contiguous along the sum.
                let indices = self.span(factor).iter().sorted_by_key(|&index| node.over.contains(index)).collect_vec();
                let shape = indices.iter().map(|&index| self.indices[index].extent.clone()).collect();
                value = Value::Read(Access::plain(
                    Tensor::temporary(node.name.clone(), value.element(), 0, shape).into(),
                    indices,
                ));
            }
            product::Operand::named(name, value)
        };
        let (into, pair_type) = (LocalId(0), node.term.element());
        let product = Product {
            into,
            operands: factors.into_iter().enumerate().map(operand).collect(),
            pair: BinaryOp::Mul,
            pair_type,
            term: Value::Local(pair_type, into),
            reduce: Some(ReduceOp::Sum),
            runs: None,
            scales: Vec::new(),
            groups: (0..self.indices.len()).map(group).collect(),
        };
        Some(Nest {
            setting: self.setting.clone(),
            indices: self.indices.clone(),
            locals: vec![node.name.clone()],
            loops: vec![Loop { products: vec![product], norms: Vec::new() }],
            stores: self.stores[..1].to_vec(),
            precision: self.precision,
            method: None,
            assembled: None,
        })
    }

    /// The matrix instructions that can compute `node`.
    pub fn atoms(&self, node: &Node) -> Vec<&'static MmaAtom> {
        self.nest(node, 0).map_or_else(Vec::new, |nest| atoms(&nest))
    }
}

fn atoms(nest: &Nest) -> Vec<&'static MmaAtom> {
    let mut atoms = instruction::eligible(nest).unwrap_or_default();
    atoms.retain(|atom| atom.acc.element == nest.product().accumulator());
    atoms
}

/// The operand, 0 or 1, whose own positions a thread holds as it holds those of the accumulators. One product's
/// outcome can then be that operand of the next without leaving its registers.
pub fn chained_position(atom: &MmaAtom) -> usize {
    let lanes = |layout: &crate::layout::Layout, dim: Dim| {
        let digits = layout.digits().filter(|(digit, _)| digit.from == Thread && digit.to == Some(dim));
        digits.map(|(digit, weight)| (weight, digit.size, digit.stride)).collect_vec()
    };
    usize::from(!atom.b.is_shared() && lanes(&atom.b.layout, N) == lanes(&atom.acc.layout, N))
}

impl MatrixChoice {
    /// The step of `node`, or `None` if the family has no instruction for it.
    pub fn step(&self, steps: &Steps, node: &Node, names: &[Option<String>; 2]) -> Option<Result<Step, PlanError>> {
        let (graph, family) = (steps.frame.graph, self.instruction.family);
        let (factors, atom) = (graph.factors(node)?, graph.atoms(node).into_iter().find(|atom| atom.family == family)?);
        let claim = |position: usize| {
            let own = graph.span(factors[position]) - graph.span(factors[1 - position]);
            let waves = own.iter().filter_map(|index| self.waves[index]).reduce(u32::saturating_mul);
            (waves, !factors[position].locals().is_empty(), steps.frame.volume(own))
        };
        let first = usize::from(claim(1) > claim(0)) ^ chained_position(atom);
        let plan = |first: usize| self.oriented(steps, node, first, [&names[first], &names[1 - first]]);
        Some(plan(first).or_else(|refusal| plan(1 - first).map_err(|_| refusal)))
    }

    /// The step of `node` in which the factor at `first` has the rows.
    fn oriented(
        &self,
        steps: &Steps,
        node: &Node,
        first: usize,
        names: [&Option<String>; 2],
    ) -> Result<Step, PlanError> {
        let (frame, graph, family) = (steps.frame, steps.frame.graph, self.instruction.family);
        let (nest, factors) = graph.nest(node, first).zip(graph.factors(node)).expect("the node is a product");
        let (values, product) = ([factors[first], factors[1 - first]].map(narrowest), nest.product());
        let sizes = PerDim(DIMS.map(|dim| frame.volume(product.group(dim).collect()).min(1 << 20) as u32));
        let waves = PerDim(DIMS.map(|dim| product.group(dim).filter_map(|index| self.waves[index]).product::<u32>()));
        let all: u32 = self.waves.iter().flatten().product();
        require!(
            waves[M] * waves[N] * waves[Batch] == all,
            "waves",
            "`{}` lacks an index that has waves, or sums it",
            node.name
        );
        let is_direct = names.map(|name| steps.transport(name.as_ref()) == Some(Transport::Direct));
        let is_held = |position: usize| is_direct[position] || !values[position].locals().is_empty();
        let mut atoms = self.fitting(&nest, sizes, waves);
        if is_held(0) {
            let twin = |atom: &&'static MmaAtom| {
                // Only 16-bit operands are laid out as accumulators are.
                graph.setting.target.with_rows_in_registers(atom).filter(|twin| twin.a.element.bytes() == 2)
            };
            atoms.splice(..0, atoms.first().and_then(twin));
        }
        let tiling = |atom: &'static MmaAtom| {
            let is_direct = |operand: &product::Operand| is_direct[usize::from(operand.name == "1")];
            let mut tiling =
                [Tiling::matrix(&nest, &nest.loops[0], (atom, waves), (&frame.tile, sizes), &is_direct, None)?];
            tiling::interleave_repeats(&nest, &mut tiling, &is_direct);
            let [mut tiling] = tiling;
            if values.iter().any(|value| !value.locals().is_empty()) {
                tiling.interleave[K] = 1;
            }
            Ok(tiling)
        };
        let stays = |tiling: &Tiling, position: usize| {
            let is_free = |held| tiling.operand_layout(position).renaming_from(held).is_some();
            tiling.feeds[position] != Feed::Descriptor && steps.natural(&values[position]).is_none_or(is_free)
        };
        let computed = (0..2).filter(|&position| !values[position].locals().is_empty()).collect_vec();
        let free =
            atoms.iter().filter_map(|atom| tiling(atom).ok()).find(|it| computed.iter().all(|&own| stays(it, own)));
        let Some(&best) = atoms.first() else {
            let [m, n, k, _] = sizes.0;
            let reason = format!("the {m} x {n} x {k} of `{}` do not divide among the waves of {family}", node.name);
            return Err(PlanError::refused("tile", reason));
        };
        let tiling: Tiling = free.map_or_else(|| tiling(best), Ok::<_, PlanError>)?;
        let atom = tiling.atom.expect("the tiling has an instruction");
        let operand = |position: usize| {
            let (value, name) =
                (values[position].clone().cast(atom.operand(position).element), names[position].clone());
            let needs_shared =
                if computed.contains(&position) { !stays(&tiling, position) } else { !is_direct[position] };
            let shared =
                needs_shared.then(|| self.shared(steps, &nest, &tiling, position, name.as_ref())).transpose()?;
            Ok(Operand { value, layout: tiling.operand_layout(position), shared, name })
        };
        let (operands, sums) =
            ((0..2).map(operand).try_collect::<_, Vec<_>, PlanError>()?, tiling.accumulator_layout());
        require!(
            spanned(&sums) == node.indices & frame.spread,
            "tile",
            "`{}` needs a tile along its rows and columns",
            node.name
        );
        let slices = if atom.is_async() { 1 } else { tiling.repeats[K] / tiling.interleave[K] };
        let arithmetic = Arithmetic::Matrix(Matrix { nest, tiling, atom }.into());
        Ok(Step { operands, arithmetic, outcome: sums.clone(), sums, slices, padding: Some(Number::Integer(0)) })
    }

    /// The instructions that divide a tile of `sizes` among `waves`, the best first.
    fn fitting(&self, nest: &Nest, sizes: PerDim<u32>, waves: PerDim<u32>) -> Vec<&'static MmaAtom> {
        let Instruction { family, shape } = self.instruction;
        let divides = |atom: &&MmaAtom| {
            let sides = PerDim([atom.shape[0], atom.shape[1], atom.shape[2], 1]);
            DIMS.into_iter().all(|dim| sizes[dim].is_multiple_of(sides[dim] * waves[dim]))
                && (sizes[Batch] == 1 || !atom.has_shared_operand())
        };
        let asked =
            atoms(nest).into_iter().filter(|atom| atom.family == family && shape.is_none_or(|it| it == atom.shape));
        let mut atoms = asked.filter(divides).collect_vec();
        atoms.sort_by_key(|atom| {
            let ([m, n, k], depth) = (atom.shape, 64 / atom.a.element.bytes());
            let size = if family == Family::Wgmma { u32::MAX - n } else { m * n };
            (Reverse(atom.rate), size, k.abs_diff(depth))
        });
        atoms.truncate(if family == Family::Wgmma { 1 } else { usize::MAX });
        atoms
    }

    fn shared(
        &self,
        steps: &Steps,
        nest: &Nest,
        tiling: &Tiling,
        position: usize,
        name: Option<&String>,
    ) -> Result<Shared, PlanError> {
        let (product, feed, atom) =
            (nest.product(), tiling.feeds[position], tiling.atom.expect("the tiling has an instruction"));
        let own = &product.operands[position];
        let value = own.value.clone().cast(atom.operand(position).element);
        let operand = &product::Operand::named(name.unwrap_or(&nest.locals[0]).clone(), value);
        let plan = OperandPlan::new(OperandRequest {
            nest,
            product,
            tiling,
            operand,
            position,
            feed,
            transport: if name.is_some() { steps.transport(name) } else { Some(Transport::Registers) },
            vector: vector_limit(steps.given, &nest.source(operand).tensor.name),
            has_producers: self.has_producers,
            peers: 1,
        })?;
        let read = match feed {
            Feed::Descriptor => Read::InPlace { transposed: plan.transposed },
            Feed::Matrices { transposed } => Read::Threads(MoveWith::Matrices { transposed }),
            Feed::TransposedByLoads => Read::Threads(MoveWith::Transposing),
            Feed::Loads | Feed::TransposedByCopy | Feed::Decoded => Read::Threads(MoveWith::Vectors),
        };
        let by = match (plan.tma, plan.transport) {
            (Some(boxes), _) => Transfer::Tma(boxes),
            (_, Transport::Async) => Transfer::Async(plan.copy),
            _ => Transfer::Registers(plan.copy),
        };
        Ok(Shared { layout: plan.shared.expect("the operand is not direct"), by, read })
    }
}
