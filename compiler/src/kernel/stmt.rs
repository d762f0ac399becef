//! Statements.

use super::{Expr, Op, Operand, ParamId, SharedId, Slot, VarId};
use einsmith_runtime::Element;
use serde::{Deserialize, Serialize};

/// Memory that a statement can address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Buffer {
    /// What an `Arg::Pointer` points to.
    Global(ParamId),
    /// A buffer in the work-group's shared memory.
    Shared(SharedId),
}

/// A place `offset` bytes from the start of a buffer. In global memory the offset may be negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Address {
    pub buffer: Buffer,
    pub offset: Expr,
}

/// A statement. A condition or mask holds where its expression is not 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Stmt {
    /// Binds `var`, for the rest of this list, to a signed integer or `Bool` operand's current value.
    Let {
        var: VarId,
        value: Operand,
    },
    /// Runs `body` for `start`, `start + step`, … below `end`. The step is positive. LLVM unrolls it `unroll` times.
    For {
        var: VarId,
        start: Expr,
        end: Expr,
        step: Expr,
        unroll: u32,
        body: Vec<Stmt>,
    },
    If {
        condition: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// A whole sub-group arrives, and its first thread runs the body.
    Elect(Vec<Stmt>),
    /// Each thread runs the one role that has it, and then goes on.
    Roles(Vec<Role>),

    Assign {
        to: Slot,
        op: Op,
        args: Vec<Operand>,
    },
    /// Reads consecutive values of one type in one access. Masked off, it reads nothing and gives zeros.
    /// On a GPU the whole is a power of two of up to 16 bytes, and `align` is its size.
    Load {
        to: Vec<Slot>,
        from: Address,
        align: u32,
        mask: Expr,
        /// The code generator must not merge it with a load of the neighbouring bytes.
        apart: bool,
    },
    /// The reverse of `Load`.
    Store {
        values: Vec<Operand>,
        to: Address,
        align: u32,
        mask: Expr,
    },
    /// Reads the first `count` lanes of a vector, at most all, and gives zeros in the others. CPU only.
    LoadLanes {
        to: Slot,
        from: Address,
        count: Expr,
    },
    /// The reverse of `LoadLanes`.
    StoreLanes {
        value: Operand,
        to: Address,
        count: Expr,
    },
    /// Stores a vector at a multiple of its size, without reading its line or keeping it in a cache. CPU only.
    StorePastCaches {
        value: Operand,
        to: Address,
    },
    /// Hints that an address, which need not be valid, will be used; the cache is the first or the second. CPU only.
    Prefetch {
        at: Address,
        cache: u32,
    },
    /// Adds a 32- or 64-bit value to global memory, atomically across the device.
    AtomicAdd {
        value: Operand,
        to: Address,
        mask: Expr,
    },
    /// Each thread of a whole sub-group gets the `I32` value of the thread numbered `lane` in it.
    Shuffle {
        to: Slot,
        value: Operand,
        lane: Expr,
    },

    /// Issues `Kernel::atoms[atom]`, which adds to `acc`, or with `overwrites` starts from 0.
    Mma {
        atom: usize,
        acc: Vec<Slot>,
        a: MmaInput,
        b: MmaInput,
        overwrites: bool,
    },
    /// A sub-group of 32 reads 1, 2 or 4 matrices of 8 x 16 bytes. Thread `8j + r` gives the address of row `r` of
    /// matrix `j`. In `to[j]`, an `I32`, thread `4g + t` gets 16-bit columns `2t` and `2t + 1` of row `g`; or,
    /// transposed, rows `2t` and `2t + 1` of column `g`.
    LoadMatrices {
        to: Vec<Slot>,
        row: Address,
        transposed: bool,
    },
    /// The reverse of `LoadMatrices`.
    StoreMatrices {
        values: Vec<Operand>,
        row: Address,
        transposed: bool,
    },
    /// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory, in [`Queue::Copies`].
    /// Masked off, it reads nothing and writes zeros.
    CopyAsync {
        from: Address,
        to: Address,
        bytes: u32,
        mask: Expr,
    },
    /// Starts to copy the box at `origin` of a tensor map to shared memory, with zeros outside the tensor. The whole
    /// box's bytes complete on `barrier`. If `multicast` is not 0, it is a bit mask of the cluster's work-groups,
    /// and each of those gets the box and the completion at the same offsets.
    TensorLoad {
        map: ParamId,
        origin: Vec<Expr>,
        to: Address,
        barrier: Address,
        multicast: u16,
    },
    /// Starts to copy a box from shared memory, clipped to the tensor, in [`Queue::TensorStores`].
    /// If it `adds`, the elements are `f32` and are added to those there, with subnormals flushed (`cp.reduce.async.bulk`).
    TensorStore {
        map: ParamId,
        origin: Vec<Expr>,
        from: Address,
        adds: bool,
    },
    /// Hints that a tensor map will be used soon.
    PrefetchMap(ParamId),
    Sync(SyncOp),
    Tiles(TileOp),
    /// A whole sub-group reads 8 bytes a thread (`ds_read_b64_tr_b16` and `_b8`). Each 16 threads name, in order, the
    /// pieces of a matrix of 16 columns of `element` bytes. Each gets its own column in `to`, which is two `I32`.
    LoadTransposed {
        to: Vec<Slot>,
        piece: Address,
        element: u32,
    },
    /// A whole sub-group starts to copy 16 aligned bytes a thread (`buffer_load_dwordx4 … lds`). All name the same `to`,
    /// and thread `t` writes `16 t` bytes past it: zeros, if it is masked off. It is a group of [`Queue::Copies`].
    CopyWave {
        from: Address,
        to: Address,
        mask: Expr,
    },
    /// The code generator moves no instruction across this place.
    KeepOrder,
}

/// A use of a CPU's tile registers, which are known by number. Each is a square of 32-bit words, and in memory its rows
/// are `stride` bytes apart.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum TileOp {
    /// Must come before any other.
    Acquire,
    /// Must follow the last.
    Release,
    Zero {
        tile: u32,
    },
    /// If it `streams`, the lines are not worth keeping in the first cache.
    Load {
        tile: u32,
        from: Address,
        stride: u32,
        streams: bool,
    },
    Store {
        tile: u32,
        to: Address,
        stride: u32,
    },
    /// `sums[m, n] += sum[k](dot(a[m, k], b[k, n]))`, with `dot` as in [`Op::Dot`].
    Multiply {
        sums: u32,
        a: u32,
        b: u32,
        operands: [Element; 2],
    },
}

/// Whole sub-groups with their own program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Role {
    /// Its name in dumps and reports.
    pub name: String,
    /// Its threads. The roles of a statement follow each other from 0 and cover the work-group.
    pub threads: std::ops::Range<u32>,
    /// The registers that each of its threads changes to, more or fewer than the launch gave it.
    pub registers: Option<u32>,
    /// What they run.
    pub body: Vec<Stmt>,
}

/// An operand of a matrix instruction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MmaInput {
    /// The thread's fragment.
    Regs(Vec<Operand>),
    /// A matrix in shared memory.
    Shared(Descriptor),
}

/// A matrix in shared memory, as the instruction is told of it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    /// Its start, before the swizzle. The emitter puts this address, over 16, in the low 14 bits.
    pub start: Address,
    /// The other bits: the leading offset over 16 at bit 16, the stride offset over 16 at bit 32, and at bit 62 the
    /// swizzle (1, 2 and 3 for 128, 64 and 32 bytes).
    pub bits: u64,
    /// Whether M or N is the contiguous direction, not K.
    pub transposed: bool,
}

/// A thread's asynchronous operations of one kind, which complete in the groups that it commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Queue {
    /// [`Stmt::CopyAsync`] and [`Stmt::CopyWave`].
    Copies,
    /// [`Stmt::TensorStore`]. Waiting shows only that shared memory has been read.
    TensorStores,
    /// [`Stmt::Mma`] on an asynchronous atom. All threads of the atom commit and wait together.
    Mma,
}

/// Synchronisation, as the hardware has it. A barrier that has an address is 8 bytes of shared memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum SyncOp {
    /// All threads of the work-group meet.
    Barrier,
    /// `threads` threads, in whole sub-groups, meet at the barrier numbered `id`, from 1 to 15.
    NamedBarrier { id: Expr, threads: u32 },
    /// Counts towards the `threads` that meet at the barrier numbered `id`, and goes on. This orders no access to memory.
    PassBarrier { id: Expr, threads: u32 },
    /// The threads of a sub-group meet.
    WaveBarrier,
    /// All threads of the cluster meet.
    ClusterBarrier,
    /// Each phase of the barrier ends after `count` arrivals and all expected bytes.
    InitBarrier { at: Address, count: u32 },
    /// Lets TMA and the cluster see the barriers that this thread set up, after the next meeting.
    FenceBarrierInit,
    /// Arrives, on the barrier of the cluster's work-group `peer` if one is given.
    Arrive { at: Address, peer: Option<Expr> },
    /// Arrives, and makes the phase also wait for `bytes` from tensor loads.
    ArriveExpect { at: Address, bytes: u32 },
    /// Arrives once this thread's earlier `CopyAsync`s are complete. The arrival is one of the barrier's count.
    ArriveAfterCopies { at: Address },
    /// Waits until the phase of this parity has ended. On a new barrier, parity 1 passes at once.
    Wait { at: Address, parity: Expr },
    /// Closes a group of the operations started since the last.
    Commit(Queue),
    /// Waits until at most `pending` groups are incomplete. `regs` are accumulators that may be used afterwards.
    WaitGroups { queue: Queue, pending: u32, regs: Vec<Slot> },
    /// Must precede the first asynchronous matrix instruction, and any whose `regs` were touched otherwise.
    MmaFence { regs: Vec<Slot> },
    /// Makes the writes to shared memory that happened before it visible to TMA and `wgmma`.
    ProxyFence,
    /// Waits for the launch before this one. In a kernel that has it, no global access may come earlier.
    AwaitPreviousLaunch,
    /// Lets the next launch start its set-up.
    AllowNextLaunch,
}

impl Stmt {
    /// The lists of statements directly inside.
    pub fn bodies(&self) -> Vec<&Vec<Stmt>> {
        match self {
            Stmt::For { body, .. } | Stmt::Elect(body) => vec![body],
            Stmt::If { then, otherwise, .. } => vec![then, otherwise],
            Stmt::Roles(roles) => roles.iter().map(|role| &role.body).collect(),
            _ => Vec::new(),
        }
    }

    /// As [`Stmt::bodies`], for changing them.
    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Stmt>> {
        match self {
            Stmt::For { body, .. } | Stmt::Elect(body) => vec![body],
            Stmt::If { then, otherwise, .. } => vec![then, otherwise],
            Stmt::Roles(roles) => roles.iter_mut().map(|role| &mut role.body).collect(),
            _ => Vec::new(),
        }
    }

    /// Calls `visit` on each statement of `body` and inside it, outermost first.
    pub fn walk<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
        for stmt in body {
            visit(stmt);
            stmt.bodies().into_iter().for_each(|inner| Stmt::walk(inner, visit));
        }
    }
}
