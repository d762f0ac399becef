//! What a statement does beyond a thread's own registers, with its operands placed in the thread's frame.

use crate::kernel::{Buffer, Descriptor, ParamId, Queue, ScalarType};
use crate::range::Range;

/// The position of a 64-bit word in a frame. A narrower value lies in its low bits, and the others mean nothing.
pub type Word = usize;

/// The words that every frame starts with. The kernel's arguments follow them.
pub mod fixed {
    use super::Word;
    pub const ZERO: Word = 0;
    pub const THREAD: Word = 1;
    pub const WAVE: Word = 2;
    pub const BLOCK: Word = 3;
    pub const PARAMS: Word = 4;
}

/// A word of the frame plus a constant, so that neighbouring addresses and constants need no code.
#[derive(Clone, Copy)]
pub struct Input {
    pub word: Word,
    pub plus: i64,
}

impl Input {
    pub fn get(self, frame: &[u64]) -> i64 {
        (frame[self.word] as i64).wrapping_add(self.plus)
    }

    pub fn holds(self, frame: &[u64]) -> bool {
        self.get(frame) != 0
    }
}

/// An [`Address`](crate::kernel::Address).
#[derive(Clone, Copy)]
pub struct Place {
    pub buffer: Buffer,
    pub offset: Input,
}

/// An effect, and the number of its statement in the order of [`Stmt::walk`](crate::kernel::Stmt::walk).
pub struct Site {
    pub statement: u32,
    pub effect: Effect,
}

/// The position among the kernel's of a set of registers that an asynchronous matrix instruction adds to or reads.
pub type AccumulatorId = usize;

/// Each variant is the statement of the same name, unless it says otherwise.
pub enum Effect {
    /// The value is one that the compiler took to lie in this range.
    Assume(Input, Range),
    /// Ordinary code is about to use one of these accumulators.
    Touch(AccumulatorId),
    Load {
        to: Vec<Word>,
        size: usize,
        from: Place,
        mask: Input,
    },
    Store {
        values: Vec<Input>,
        size: usize,
        to: Place,
        mask: Input,
    },
    AtomicAdd {
        scalar: ScalarType,
        value: Input,
        to: Place,
        mask: Input,
    },
    CopyAsync {
        from: Place,
        to: Place,
        bytes: usize,
        mask: Input,
    },
    TensorLoad {
        map: ParamId,
        origin: Vec<Input>,
        to: Place,
        barrier: Place,
        multicast: u16,
    },
    TensorStore {
        map: ParamId,
        origin: Vec<Input>,
        from: Place,
        adds: bool,
    },
    /// The thread waits for its whole group, and then they act together.
    Meet(Group, Collective),
    InitBarrier {
        at: Place,
        count: u32,
    },
    FenceBarrierInit,
    Arrive {
        at: Place,
        peer: Option<Input>,
        expect: u32,
    },
    ArriveAfterCopies(Place),
    Wait {
        at: Place,
        parity: Input,
    },
    Commit(Queue),
    WaitGroups {
        queue: Queue,
        pending: usize,
        accumulators: Vec<AccumulatorId>,
    },
    MmaFence(Vec<AccumulatorId>),
    Pass(Group),
    ProxyFence,
    AwaitPreviousLaunch,
}

/// Threads that meet.
#[derive(Clone, Copy)]
pub enum Group {
    /// This many consecutive threads, starting at a multiple of that: a sub-group, or a warpgroup.
    Run(u32),
    Named {
        id: Input,
        threads: u32,
    },
    Block,
    Cluster,
}

/// What threads do once they have met. Only `Synchronize` orders their accesses to memory.
pub enum Collective {
    Converge,
    Synchronize,
    Shuffle { to: Word, value: Input, lane: Input },
    LoadMatrices { to: Vec<Word>, row: Place, transposed: bool },
    StoreMatrices { values: Vec<Input>, row: Place, transposed: bool },
    LoadTransposed { to: Vec<Word>, piece: Place, element: usize },
    CopyWave { from: Place, to: Place, mask: Input },
    Multiply(Multiply),
}

/// A [`Stmt::Mma`](crate::kernel::Stmt::Mma).
pub struct Multiply {
    pub atom: usize,
    pub acc: Vec<Word>,
    /// If the instruction completes later, the registers that it keeps until then.
    pub kept: Vec<AccumulatorId>,
    pub factors: [Factor; 2],
    pub overwrites: bool,
}

/// An [`MmaInput`](crate::kernel::MmaInput).
pub enum Factor {
    Regs(Vec<Input>),
    Shared(Place, Descriptor),
}
