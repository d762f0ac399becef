//! Where the kernel's mutable registers live until LLVM has made SSA values of them.
//!
//! Most are temporaries that never cross a branch or a loop's back edge, and are simply their last value. The others
//! get a stack slot. The accumulator of an intrinsic gets one for the whole vector: as separate values it would be
//! copied in and out of its registers on every trip round the loop.

use super::truth;
use crate::kernel::{Kernel, MmaInput, Operand, Slot, Stmt, SyncOp};
use crate::llvm::ir::{Ir, Ty, Value, built, lanes};
use crate::target::Spelling;
use inkwell::values::PointerValue;
use std::collections::{HashMap, HashSet};

/// The home of every register.
pub struct Registers<'c> {
    temporaries: HashMap<Slot, Value<'c>>,
    cells: HashMap<Slot, Cell<'c>>,
}

/// A stack slot, or one lane of it.
#[derive(Clone, Copy, PartialEq)]
struct Cell<'c> {
    pointer: PointerValue<'c>,
    ty: Ty<'c>,
    lane: Option<u32>,
}

impl<'c> Cell<'c> {
    fn new(ir: &Ir<'c>, kernel: &Kernel, slot: Slot, count: usize) -> Cell<'c> {
        let reg = &kernel.regs[slot.reg];
        let ty = lanes(ir.ty(if truth::is_truth(reg.ty) { truth::WORD.into() } else { reg.ty }), count as u32);
        Cell { pointer: built(ir.builder.build_alloca(ty, &reg.name)), ty, lane: None }
    }

    fn load(self, ir: &Ir<'c>) -> Value<'c> {
        built(ir.builder.build_load(self.ty, self.pointer, ""))
    }

    fn store(self, ir: &Ir<'c>, value: Value<'c>) {
        built(ir.builder.build_store(self.pointer, value));
    }
}

impl<'c> Registers<'c> {
    /// Makes the stack slots, in the current block.
    pub fn new(ir: &Ir<'c>, kernel: &Kernel) -> Registers<'c> {
        let mut cells = HashMap::new();
        Stmt::walk(&kernel.body, &mut |stmt| {
            if let Stmt::Mma { atom, acc, .. } = stmt
                && matches!(kernel.atoms[*atom].spelling, Spelling::Intrinsic { .. })
                && !acc.iter().any(|slot| cells.contains_key(slot))
            {
                let whole = Cell::new(ir, kernel, acc[0], acc.len());
                cells.extend((0..).zip(acc).map(|(lane, slot)| (*slot, Cell { lane: Some(lane), ..whole })));
            }
        });
        let mut crossing = Vec::new();
        find_crossing(&kernel.body, &mut HashSet::new(), &mut crossing);
        for slot in crossing {
            cells.entry(slot).or_insert_with(|| Cell::new(ir, kernel, slot, 1));
        }
        Registers { temporaries: HashMap::new(), cells }
    }

    /// Whether `slot` carries a value from one block, or one turn of a loop, to another.
    pub fn is_variable(&self, slot: Slot) -> bool {
        self.cells.contains_key(&slot)
    }

    /// The current value of `slot`.
    pub fn read(&self, ir: &Ir<'c>, slot: Slot) -> Value<'c> {
        let Some(cell) = self.cells.get(&slot) else { return self.temporaries[&slot] };
        let whole = cell.load(ir);
        cell.lane.map_or(whole, |lane| ir.lane(whole, lane))
    }

    /// Gives `slot` a value.
    pub fn write(&mut self, ir: &Ir<'c>, slot: Slot, value: Value<'c>) {
        match self.cells.get(&slot) {
            Some(cell) => cell.store(ir, cell.lane.map_or(value, |lane| ir.with_lane(cell.load(ir), lane, value))),
            None => drop(self.temporaries.insert(slot, value)),
        }
    }

    /// Replaces `slots`, taken as one vector, with `change` of them.
    pub fn update_vector(&mut self, ir: &Ir<'c>, slots: &[Slot], change: impl FnOnce(Value<'c>) -> Value<'c>) {
        if let Some(&whole) = self.cells.get(&slots[0])
            && whole.ty.is_vector_type()
            && whole.ty.into_vector_type().get_size() as usize == slots.len()
            && (0..).zip(slots).all(|(lane, slot)| self.cells.get(slot) == Some(&Cell { lane: Some(lane), ..whole }))
        {
            return whole.store(ir, change(whole.load(ir)));
        }
        let values: Vec<_> = slots.iter().map(|&slot| self.read(ir, slot)).collect();
        for (&slot, value) in slots.iter().zip(ir.parts(change(ir.vector(&values)))) {
            self.write(ir, slot, value);
        }
    }
}

/// Lists the slots whose value may come from more than one write: those read with no write before them in the
/// enclosing lists, which is what `written` holds, and those written again further in.
fn find_crossing(body: &[Stmt], written: &mut HashSet<Slot>, crossing: &mut Vec<Slot>) {
    let mut written_here = HashSet::new();
    for stmt in body {
        let (reads, writes) = uses(stmt);
        crossing.extend(reads.into_iter().filter(|slot| !written.contains(slot)));
        for &slot in writes {
            if written.insert(slot) {
                written_here.insert(slot);
            } else if !written_here.contains(&slot) {
                crossing.push(slot);
            }
        }
        stmt.bodies().into_iter().for_each(|inner| find_crossing(inner, written, crossing));
    }
    for slot in &written_here {
        written.remove(slot);
    }
}

/// The slots that a statement itself reads, and those that it writes.
fn uses(stmt: &Stmt) -> (Vec<Slot>, &[Slot]) {
    use std::slice::from_ref;
    let slots = |operands: &[Operand]| -> Vec<Slot> {
        operands
            .iter()
            .filter_map(|operand| if let Operand::Slot(slot) = operand { Some(*slot) } else { None })
            .collect()
    };
    match stmt {
        Stmt::Let { value, .. }
        | Stmt::AtomicAdd { value, .. }
        | Stmt::StoreLanes { value, .. }
        | Stmt::StorePastCaches { value, .. } => (slots(from_ref(value)), &[]),
        Stmt::Assign { to, args, .. } => (slots(args), from_ref(to)),
        Stmt::Shuffle { to, value, .. } => (slots(from_ref(value)), from_ref(to)),
        Stmt::LoadLanes { to, .. } => (Vec::new(), from_ref(to)),
        Stmt::Load { to, .. } | Stmt::LoadMatrices { to, .. } | Stmt::LoadTransposed { to, .. } => (Vec::new(), to),
        Stmt::Store { values, .. } | Stmt::StoreMatrices { values, .. } => (slots(values), &[]),
        Stmt::Mma { acc, a, b, .. } => {
            let [a, b] = [a, b].map(|input| if let MmaInput::Regs(held) = input { slots(held) } else { Vec::new() });
            ([a, b, acc.clone()].concat(), acc)
        }
        Stmt::Sync(SyncOp::WaitGroups { regs, .. } | SyncOp::MmaFence { regs }) => (regs.clone(), regs),
        Stmt::For { .. }
        | Stmt::If { .. }
        | Stmt::Elect(_)
        | Stmt::Roles(_)
        | Stmt::CopyAsync { .. }
        | Stmt::CopyWave { .. }
        | Stmt::KeepOrder
        | Stmt::TensorLoad { .. }
        | Stmt::TensorStore { .. }
        | Stmt::Prefetch { .. }
        | Stmt::PrefetchMap(_)
        | Stmt::Tiles(_)
        | Stmt::Sync(_) => (Vec::new(), &[]),
    }
}
