//! Lets the host stop a CPU's task, which may hold a whole reduction and so run for any time.
//!
//! A loop that may be long is cut into laps, so that its body stays as it is. Between laps the kernel calls the
//! function at its symbol [`POLL_SYMBOL`], and returns unless that gives 0. The symbol is local and holds null, so an
//! object that is linked in the usual way never stops; the runtime's loader fills it in.

use super::ir::{Ir, Value, built};
use crate::kernel::{Expr, Exprs, ScalarType, Stmt};
use einsmith_runtime::POLL_SYMBOL;
use inkwell::IntPredicate;
use inkwell::basic_block::BasicBlock;
use inkwell::module::Linkage;
use inkwell::values::{InstructionOpcode as Opcode, PhiValue};

/// The most statements of a lap: a millisecond or two, and under a second if each misses every cache.
const LAP: u64 = 1 << 22;

/// How far the counter of a loop moves in a lap, unless the whole loop is short enough.
pub fn lap_length(exprs: &Exprs, bounds: [Expr; 3], body: &[Stmt]) -> Option<u64> {
    let turns = (LAP / longest_run(exprs, body)).max(1);
    (turns < most_turns(exprs, bounds)).then(|| turns * exprs.range(bounds[2]).min.max(1) as u64)
}

fn most_turns(exprs: &Exprs, bounds: [Expr; 3]) -> u64 {
    let [start, end, step] = bounds.map(|bound| exprs.range(bound));
    (end.max.saturating_sub(start.min).max(0) as u64).div_ceil(step.min.max(1) as u64)
}

/// The most statements that `body` runs with no poll, and at least 1.
fn longest_run(exprs: &Exprs, body: &[Stmt]) -> u64 {
    let of = |stmt: &Stmt| match *stmt {
        Stmt::For { start, end, step, ref body, .. } => {
            most_turns(exprs, [start, end, step]).saturating_mul(longest_run(exprs, body)).min(LAP)
        }
        _ => stmt.bodies().into_iter().map(|body| longest_run(exprs, body)).max().unwrap_or(1),
    };
    1 + body.iter().map(of).sum::<u64>()
}

/// The loop over the laps of another loop.
pub struct Laps<'c> {
    head: BasicBlock<'c>,
    first: PhiValue<'c>,
    whole_end: Value<'c>,
    /// The counter's first value in this lap, and the end of its values.
    pub bounds: [Value<'c>; 2],
}

impl<'c> Laps<'c> {
    /// Starts it in the current block, which is empty, and which `before` enters if `start` is less than `end`.
    pub fn open(ir: &Ir<'c>, before: BasicBlock<'c>, [start, end]: [Value<'c>; 2], length: u64) -> Laps<'c> {
        let (head, ty) = (ir.current_block(), start.get_type());
        let first = built(ir.builder.build_phi(ty, "lap"));
        first.add_incoming(&[(&start, before)]);
        let start = first.as_basic_value();
        let length = ir.intrinsic("llvm.umin", &[ty], &[ir.binary(Opcode::Sub, end, start), ir.constant(ty, length)]);
        Laps { head, first, whole_end: end, bounds: [start, ir.binary(Opcode::Add, start, length)] }
    }

    /// Ends a lap, after which the counter is `next`. After the last one, control goes to `after`.
    pub fn close(
        self,
        ir: &Ir<'c>,
        next: Value<'c>,
        less: IntPredicate,
        after: BasicBlock<'c>,
        restore: impl FnOnce(),
    ) {
        let [resume, stop, ask, poll] = ["resume", "stop", "ask", "poll"].map(|name| ir.block(name));
        ir.branch(ir.compare(less, next, self.whole_end), poll, after);

        ir.builder.position_at_end(poll);
        let function = ir.load_volatile(ir.pointer(0), poll_symbol(ir), 8).into_pointer_value();
        ir.branch(built(ir.builder.build_is_null(function, "")).into(), resume, ask);

        ir.builder.position_at_end(ask);
        let answer = ir.ty(ScalarType::I32).into_int_type();
        let call = built(ir.builder.build_indirect_call(answer.fn_type(&[], false), function, &[], ""));
        ir.branch(ir.compare(IntPredicate::EQ, call.try_as_basic_value().unwrap_basic(), ir.int(0)), resume, stop);

        ir.builder.position_at_end(stop);
        built(ir.builder.build_return(None));

        ir.builder.position_at_end(resume);
        restore();
        self.first.add_incoming(&[(&next, resume)]);
        ir.jump(self.head);
    }
}

fn poll_symbol<'c>(ir: &Ir<'c>) -> Value<'c> {
    let define = || {
        let symbol = ir.module.add_global(ir.pointer(0), None, POLL_SYMBOL);
        symbol.set_initializer(&ir.pointer(0).const_zero());
        symbol.set_linkage(Linkage::Internal);
        symbol.set_constant(true);
        symbol
    };
    ir.module.get_global(POLL_SYMBOL).unwrap_or_else(define).as_pointer_value().into()
}
