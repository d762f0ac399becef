//! The thread form: a tree of statements over arenas.
//!
//! Integer [`Expr`]s are pure and give addresses, bounds and conditions. Data lives in mutable registers that
//! only constants index. Memory has no type, and addresses count bytes.
//!
//! Each statement is what one thread does. LLVM and the simulator are given the same one.

mod builder;
mod expr;
mod op;
mod print;
mod stmt;
mod types;
mod verify;

use crate::target::MmaAtom;
pub use builder::{Builder, Int};
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::Arg;
pub use expr::{Expr, ExprOp, Exprs, Node};
pub use op::{Comparison, Half, Op, Operand, PairOp, Permutation, Reg, RegId, Slot};
pub(crate) use print::Printer;
use serde::{Deserialize, Serialize};
pub use stmt::{Address, Buffer, Descriptor, MmaInput, Queue, Role, Stmt, SyncOp, TileOp};
pub use types::{ScalarType, Type};
pub use verify::{VerifyError, verify};

/// The position of an argument in [`Kernel::params`].
pub type ParamId = usize;
/// The position of a name in [`Kernel::vars`].
pub type VarId = usize;
/// The position of a buffer in [`Kernel::shared`].
pub type SharedId = usize;

/// One launch's code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    /// Its symbol: ASCII letters, digits and `_`.
    pub name: String,
    /// Work-groups in the launch.
    pub grid: HostExpr,
    /// Threads in a work-group. The last sub-group may be partial.
    pub threads: u32,
    /// Threads in a sub-group.
    pub wave: u32,
    /// Consecutive work-groups in a cluster.
    pub cluster: u32,
    /// Work-groups that must fit in one unit, which bounds the registers of a thread.
    pub blocks_per_unit: u32,
    /// The arguments. Each is 64 bits wide, except a tensor map.
    pub params: Vec<Param>,
    /// The buffers in shared memory, whose base is a multiple of 1024.
    pub shared: Vec<SharedBuffer>,
    /// The registers of each thread. They hold nothing until written.
    pub regs: Vec<Reg>,
    /// The names of the integers that `Let` and `For` bind.
    pub vars: Vec<String>,
    /// The counter of a CPU's loop over a few tiles that are typically tiny, between which the host cannot stop it.
    #[serde(skip)]
    pub unpolled: Option<VarId>,
    /// Those of `vars` that are the same in all threads of a work-group, though they may come from memory.
    #[serde(skip)]
    pub uniform: Vec<VarId>,
    /// The matrix instructions that [`Stmt::Mma`] issues.
    pub atoms: Vec<MmaAtom>,
    /// The integer expressions.
    pub exprs: Exprs,
    /// What every thread runs.
    pub body: Vec<Stmt>,
}

/// An argument, and its name in dumps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Param {
    pub name: String,
    pub arg: Arg,
}

/// A range of a work-group's shared memory. Buffers that are never live together may overlap.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct SharedBuffer {
    pub name: String,
    pub bytes: u32,
    pub align: u32,
    /// Where it starts.
    pub offset: u32,
}

impl Kernel {
    /// The shared memory that a work-group needs.
    pub fn shared_bytes(&self) -> u32 {
        self.shared.iter().map(|buffer| buffer.offset + buffer.bytes).max().unwrap_or(0)
    }

    /// The type of an operand.
    pub fn type_of(&self, operand: Operand) -> Type {
        match operand {
            Operand::Slot(slot) => self.regs[slot.reg].ty,
            Operand::Const(ty, _) => ty,
            Operand::Expr(scalar, _) | Operand::Param(scalar, _) => scalar.into(),
        }
    }
}
