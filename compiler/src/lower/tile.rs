//! Writes the one sequential program that every GPU kernel starts as:
//!
//! ```text
//! for each tile { clear; for each step { acquire; copy; publish; await; mma; release } reduce; store }
//! ```
//!
//! Where the sum is taken in runs, a loop over those lies around the steps, and each ends with a `carry`.

use super::address::Addressing;
use super::arithmetic::register_type;
use super::work::Walker;
use crate::expression::{Access, IndexId};
use crate::kernel::{Buffer, Builder, CopyPhase, Int, Kernel, RingOp, RingSlot, Slot, Stmt, TileCopy, TileOp, View};
use crate::layout::Dim::{K, Reg};
use crate::layout::Layout;
use crate::plan::gpu::{Plan, resources};
use crate::setting::VECTOR_BYTES;
use einsmith_runtime::Element;
use itertools::Itertools;

/// The tile form of `plan`, as the kernel `name`.
pub fn tile(plan: &Plan, name: &str) -> Kernel {
    let Plan { nest, walk, resources, .. } = plan;
    let grid = walk.clusters(nest, resources.threads).0 * i64::from(walk.cluster_size());
    let b = Builder::new(name, grid, resources.threads, nest.setting.target.wave);
    write_program(&b, plan);
    Kernel { cluster: walk.cluster_size(), blocks_per_unit: resources.blocks_per_unit, ..b.finish() }
}

fn write_program<'b>(b: &'b Builder, plan: &'b Plan) {
    let Plan { nest, tiling, .. } = plan;
    let push = |op| b.push(Stmt::Tile(Box::new(op)));
    let element = tiling.accumulator(nest);
    let sums = |name, element: Element| {
        b.reg(name, register_type(element), tiling.accumulator_layout().size(Reg) * element.parts())
    };
    let acc = sums("acc", element);
    let runs = plan.steps_per_run().map(|steps| (steps, sums("run", nest.product.accumulator())));
    let sides = nest.product.sides.iter().zip(&plan.operands);
    let rings = sides.map(|(side, operand)| {
        operand
            .shared
            .as_ref()
            .map(|tile| b.shared(&format!("{}_ring", side.name), tile.bytes * plan.stages, tile.align()))
    });
    let rings = rings.collect_vec();
    let staging = plan.staging.as_ref().map(|staging| b.shared("staging", staging.bytes(), staging.tile.align()));
    let exchange = Some(resources::exchange_bytes(plan)).filter(|&bytes| bytes > 0);
    let exchange = exchange.map(|bytes| b.shared("exchange", bytes, VECTOR_BYTES));

    let walker = Walker { addressing: Addressing { b, setting: &nest.setting }, plan };
    walker.for_each(|work| {
        let take_steps = |first: Int<'b>, count: Int<'b>, acc: &[Slot]| {
            b.repeat("step", [b.int(0), count, b.int(1)], |step| {
                write_step(b, plan, &rings, &walker.origin_at(&work, first + step), acc).into_iter().for_each(push);
            });
        };
        push(TileOp::Clear { acc: acc.clone(), element });
        match &runs {
            None => take_steps(b.int(0), work.steps, &acc),
            Some((steps, run)) => {
                push(TileOp::Clear { acc: run.clone(), element: nest.product.accumulator() });
                b.repeat("first_step", [b.int(0), work.steps, b.int(*steps)], |first| {
                    take_steps(
                        first,
                        b.bind_within("run_steps", (work.steps - first).min(*steps), 1, (*steps).into()),
                        run,
                    );
                    push(TileOp::Carry { acc: run.clone(), totals: acc.clone() });
                });
            }
        }
        if tiling.issuers[K] > 1 {
            push(TileOp::Reduce { acc: acc.clone(), exchange });
        }
        let to = view(plan, &nest.result.tensor.name, &nest.result, &work.origin);
        push(TileOp::Store { acc: acc.clone(), to, staging, threads: Layout::default() });
    });
    if plan.staging.as_ref().is_some_and(|staging| staging.tensor_copy.is_some()) {
        push(TileOp::Drain);
    }
}

fn write_step(b: &Builder, plan: &Plan, rings: &[Option<Buffer>], origin: &[Int], acc: &[Slot]) -> Vec<TileOp> {
    let nest = &plan.nest;
    let operand = |side: usize| {
        let ring = rings[side].map(|buffer| RingSlot { buffer, slot: b.int(0).expr });
        (view(plan, &nest.product.sides[side].name, nest.lead(side), origin), ring)
    };
    let operands = (0..rings.len()).map(operand).collect_vec();
    let copies = operands.iter().enumerate().filter_map(|(side, (from, ring))| {
        Some(TileOp::Copy(TileCopy {
            side,
            from: from.clone(),
            to: (*ring)?,
            via: plan.operands[side].transport.to_string(),
            threads: Layout::default(),
            phase: CopyPhase::Whole,
            live: b.int(1).expr,
            barrier: None,
        }))
    });
    let copies = copies.collect_vec();
    let instruction = plan.tiling.atom.map_or("fma".to_owned(), |atom| atom.family.to_string());
    let mma = TileOp::Mma { acc: acc.to_vec(), operands, instruction, slice: None };
    if copies.is_empty() {
        return vec![mma];
    }
    let [acquire, publish, wait, release] =
        [RingOp::Acquire, RingOp::Publish, RingOp::Await, RingOp::Release].map(TileOp::Ring);
    [vec![acquire], copies, vec![publish, wait, mma, release]].concat()
}

fn view(plan: &Plan, name: &str, access: &Access, origin: &[Int]) -> View {
    let indices = access.subscripts.iter().flat_map(|subscript| subscript.indices()).unique();
    let extents = indices.map(|index: IndexId| (index, plan.tiling.tile[index])).collect();
    View { name: name.to_owned(), origin: origin.iter().map(|start| start.expr).collect(), extents }
}
