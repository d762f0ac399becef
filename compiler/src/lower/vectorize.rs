//! Gives each tile copy its threads: neighbours take neighbouring vectors, in the order of global memory.
//!
//! Threads form a box inside the tile's box, so that each thread's vectors are a constant distance apart and all
//! its addresses come from one base.

use crate::expression::IndexId;
use crate::kernel::{Kernel, Stmt, TileOp};
use crate::layout::Dim::{Axis, Reg, Thread};
use crate::layout::Layout;
use crate::plan::gpu::Plan;
use crate::schedule::Transport;

/// Sets the `threads` of each copy that threads make.
pub fn vectorize(kernel: &mut Kernel, plan: &Plan) {
    visit(&mut kernel.body, plan);
}

fn visit(body: &mut [Stmt], plan: &Plan) {
    for stmt in body {
        stmt.bodies_mut().into_iter().for_each(|inner| visit(inner, plan));
        let Stmt::Tile(op) = stmt else { continue };
        match (&mut **op, &plan.staging) {
            (TileOp::Copy(copy), _) if plan.operands[copy.side].transport != Transport::Tma => {
                let (operand, element) = (&plan.operands[copy.side], plan.nest.lead(copy.side).tensor.element);
                let copiers = if plan.producers > 0 { plan.producers } else { plan.tiling.consumers() };
                copy.threads = spread(&operand.sides, operand.run, element.bytes(), copiers);
            }
            (TileOp::Store { threads, .. }, Some(staging)) if staging.tensor_copy.is_none() => {
                *threads = spread(&staging.sides, staging.run, staging.tile.element.bytes(), staging.team);
            }
            _ => {}
        }
    }
}

/// The layout in which up to `threads` copy a box of `sides`, contiguous first, `run` elements at a time.
fn spread(sides: &[(IndexId, u32)], run: u32, element_bytes: u32, threads: u32) -> Layout {
    let unit = |level: usize| if level == 0 { run } else { 1 };
    let units: Vec<u32> = sides.iter().enumerate().map(|(level, (_, side))| side / unit(level)).collect();
    let cost = |counts: &Vec<u32>| {
        let turns: f64 = units.iter().zip(counts).map(|(units, count)| f64::from(units.div_ceil(*count))).product();
        let is_ragged = units.iter().zip(counts).any(|(units, count)| units % count != 0);
        let row_bytes = f64::from(counts.first().map_or(1, |count| count * run * element_bytes).min(128));
        (turns * (1.0 + 96.0 / row_bytes) * if is_ragged { 1.1 } else { 1.0 }).to_bits()
    };
    let counts = arrangements(&units, threads, 0).into_iter().min_by_key(cost).unwrap_or_default();
    let levels = || sides.iter().enumerate().map(|(level, &(index, _))| (level, Axis(index)));
    Layout::default()
        .with(Thread, levels().map(|(level, axis)| (counts[level], axis, unit(level))))
        .with(Reg, levels().map(|(level, axis)| (unit(level), axis, 1)))
        .with(
            Reg,
            levels().map(|(level, axis)| (units[level].div_ceil(counts[level]), axis, unit(level) * counts[level])),
        )
}

/// Thread counts for the levels from `level` on, within `room`, the largest first. Outer levels take what is left.
fn arrangements(units: &[u32], room: u32, level: usize) -> Vec<Vec<u32>> {
    let Some(&here) = units.get(level) else { return vec![Vec::new()] };
    let most = here.min(room);
    let counts = (1..=most).rev().filter(|&count| count == most || here % count == 0);
    let counts = counts.take(if level < 3 { usize::MAX } else { 1 });
    let with = |count: u32| {
        arrangements(units, room / count, level + 1).into_iter().map(move |rest| [vec![count], rest].concat())
    };
    counts.flat_map(with).collect()
}
