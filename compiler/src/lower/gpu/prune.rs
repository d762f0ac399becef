//! Drops temporaries that nothing reads, such as the parts of a word that was passed on whole.

use crate::kernel::{Kernel, MmaInput, Operand, Reg, Stmt};

/// Removes each assignment to a temporary that no later statement reads.
pub fn prune(kernel: &mut Kernel) {
    sweep(&mut kernel.body, &kernel.regs, &mut vec![false; kernel.regs.len()]);
}

fn sweep(body: &mut Vec<Stmt>, regs: &[Reg], is_read: &mut [bool]) {
    body.reverse();
    body.retain_mut(|stmt| {
        if matches!(stmt, Stmt::Assign { to, .. } if regs[to.reg].name.is_empty() && !is_read[to.reg]) {
            return false;
        }
        stmt.bodies_mut().into_iter().for_each(|inner| sweep(inner, regs, is_read));
        for operand in inputs(stmt) {
            if let Operand::Slot(slot) = operand {
                is_read[slot.reg] = true;
            }
        }
        true
    });
    body.reverse();
}

fn inputs(stmt: &Stmt) -> Vec<Operand> {
    let fragment = |input: &MmaInput| if let MmaInput::Regs(operands) = input { operands.clone() } else { Vec::new() };
    match stmt {
        Stmt::Let { value, .. } | Stmt::AtomicAdd { value, .. } | Stmt::Shuffle { value, .. } => vec![*value],
        Stmt::Assign { args: values, .. } | Stmt::Store { values, .. } | Stmt::StoreMatrices { values, .. } => {
            values.clone()
        }
        Stmt::Mma { a, b, .. } => [fragment(a), fragment(b)].concat(),
        _ => Vec::new(),
    }
}
