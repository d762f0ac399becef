//! Lets loads run ahead of the products, and spells the ring's protocol in the hardware's terms.

mod skewed;
mod specialised;

use crate::kernel::{Builder, Expr, Int, Kernel, Op, ScalarType, Slot, Source, Stmt, SyncOp, TileCopy, TileOp, VarId};
use crate::plan::gpu::Plan;
use crate::range::Range;
use crate::schedule::Transport;
use skewed::Skewed;
use specialised::Barriers;

/// Replaces every [`TileOp::Ring`] of `kernel`.
pub fn pipeline(kernel: Kernel, plan: &Plan) -> Kernel {
    let b = Builder::resume(kernel);
    let program = b.take_body();
    // Allowed before the wait, a whole queue of launches would be placed at once, and crowd onto a few units.
    let await_previous = || {
        if plan.nest.setting.target.features.overlapped_launch {
            b.sync(SyncOp::AwaitPreviousLaunch);
            b.sync(SyncOp::AllowNextLaunch);
        }
    };
    if plan.producers == 0 {
        await_previous();
        rewrite(&b, &program, &|_| true, &|steps| Skewed { b: &b, plan, steps }.write());
    } else {
        let ring = Barriers::set_up(&b, plan);
        await_previous();
        ring.specialise(&program);
    }
    b.finish()
}

/// The loop over the steps of a reduction, taken apart.
struct Steps<'b> {
    var: VarId,
    count: Int<'b>,
    copies: Vec<TileCopy>,
    /// The accumulators and the operands.
    product: (Vec<Slot>, Vec<Source>),
    instruction: String,
    b: &'b Builder,
}

impl<'b> Steps<'b> {
    fn of(b: &'b Builder, stmt: &Stmt) -> Option<Steps<'b>> {
        let Stmt::For { var, end, body, .. } = stmt else { return None };
        let ops = body.iter().filter_map(|stmt| if let Stmt::Tile(op) = stmt { Some(&**op) } else { None });
        let copies = ops.clone().filter_map(|op| if let TileOp::Copy(copy) = op { Some(copy.clone()) } else { None });
        let (product, instruction) = ops.clone().find_map(|op| match op {
            TileOp::Mma { acc, operands, instruction, .. } => {
                Some(((acc.clone(), operands.clone()), instruction.clone()))
            }
            _ => None,
        })?;
        Some(Steps { var: *var, count: b.wrap(*end), copies: copies.collect(), product, instruction, b })
    }

    fn repeat(&self, write: impl FnOnce(Int<'b>)) {
        self.b.repeat("step", [self.b.int(0), self.count, self.b.int(1)], write);
    }

    fn move_to(&self, origin: &mut [Expr], step: Int) {
        let counter = self.b.kernel().exprs.of_var(self.var);
        let pairs: Vec<_> = counter.map(|counter| (counter, step.expr)).into_iter().collect();
        origin.iter_mut().for_each(|start| *start = self.b.wrap(*start).substitute(&pairs).expr);
    }

    /// Appends the copies that take `transport`, for a step and into a slot, as `change` leaves them.
    fn copy(&self, plan: &Plan, transport: Transport, place: [Int; 2], change: impl Fn(&mut TileCopy)) {
        self.copy_sides(|side| plan.operands[side].transport == transport, place, change);
    }

    fn copy_sides(&self, is_copied: impl Fn(usize) -> bool, [step, slot]: [Int; 2], change: impl Fn(&mut TileCopy)) {
        for mut copy in self.copies.iter().filter(|copy| is_copied(copy.side)).cloned() {
            self.move_to(&mut copy.from.origin, step);
            copy.to.slot = slot.expr;
            change(&mut copy);
            self.b.push(Stmt::Tile(Box::new(TileOp::Copy(copy))));
        }
    }

    /// The accumulators, and the operands of `step` in `slot`.
    fn operands(&self, step: Int, slot: Int) -> (Vec<Slot>, Vec<Source>) {
        let (acc, mut operands) = self.product.clone();
        for (view, ring) in &mut operands {
            self.move_to(&mut view.origin, step);
            ring.iter_mut().for_each(|ring| ring.slot = slot.expr);
        }
        (acc, operands)
    }

    fn read(&self, step: Int, slot: Int, slice: u32) {
        self.b.push(Stmt::Tile(Box::new(TileOp::Read { operands: self.operands(step, slot).1, slice })));
    }

    /// Appends the products of `step` or of one slice of it, and returns their accumulators.
    fn multiply(&self, step: Int, slot: Int, slice: Option<u32>) -> Vec<Slot> {
        let ((acc, operands), instruction) = (self.operands(step, slot), self.instruction.clone());
        self.b.push(Stmt::Tile(Box::new(TileOp::Mma { acc: acc.clone(), operands, instruction, slice })));
        acc
    }
}

/// Appends `body` with only the tile statements that `keep` accepts, and each loop over steps written by `write`.
fn rewrite<'b>(b: &'b Builder, body: &[Stmt], keep: &dyn Fn(&TileOp) -> bool, write: &dyn Fn(&Steps<'b>)) {
    for stmt in body {
        match (Steps::of(b, stmt), stmt) {
            (Some(steps), _) => write(&steps),
            (_, Stmt::Tile(op)) if !keep(op) => {}
            _ => {
                let mut stmt = stmt.clone();
                for inner in stmt.bodies_mut() {
                    *inner = b.capture_loop(|| rewrite(b, inner, keep, write));
                }
                b.push(stmt);
            }
        }
    }
}

/// A place in the ring: a slot, and the parity of the laps so far.
struct Cursor<'b> {
    b: &'b Builder,
    stages: u32,
    regs: Vec<Slot>,
}

impl<'b> Cursor<'b> {
    fn new(b: &'b Builder, stages: u32) -> Cursor<'b> {
        let regs = b.reg("cursor", ScalarType::I32, 2);
        regs.iter().for_each(|&reg| b.assign(reg, Op::Move, &[b.int(0).operand(ScalarType::I32)]));
        Cursor { b, stages, regs }
    }

    fn slot(&self) -> Int<'b> {
        self.b.bind_operand("slot", self.regs[0].into(), Range::between(0, i64::from(self.stages) - 1))
    }

    fn lap(&self) -> Int<'b> {
        self.b.bind_operand("lap", self.regs[1].into(), Range::between(0, 1))
    }

    fn before(&self, slot: Int<'b>) -> Int<'b> {
        slot.lt(1).select(self.stages - 1, (slot - 1).max(0))
    }

    /// Moves to the next slot, and returns the condition that a new lap starts there.
    fn advance(&self, slot: Int<'b>) -> Int<'b> {
        let wraps = slot.ge(self.stages - 1);
        self.b.assign(self.regs[0], Op::Move, &[wraps.select(0, slot + 1).operand(ScalarType::I32)]);
        wraps
    }

    fn advance_with_lap(&self, slot: Int<'b>, lap: Int<'b>) {
        self.b.assign(self.regs[1], Op::Move, &[(lap ^ self.advance(slot)).operand(ScalarType::I32)]);
    }
}
