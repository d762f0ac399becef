//! The statements of the tile form.

use super::{RegisterLayout, RingId, Staging, TileId, Transfer};
use crate::expression::{Access, Condition, IndexId, ReduceOp, Value};
use crate::layout::PerDim;
use crate::target::MmaAtom;
use einsmith_runtime::Number;

/// A statement on whole tiles.
///
/// The tiles in an expression are in registers, and are broadcast along the indices that they lack. Each thread must
/// hold the elements that it needs: only `Move` and `Reduce` pass data between threads.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum TileStmt {
    Loop(Loop),
    Slices(Slices),
    /// Waits for a free slot, and starts to copy tiles from global memory into it. Producers do this, if there are any.
    Fill {
        ring: RingId,
        loads: Vec<Load>,
    },
    /// Waits until the oldest slot is full. Its tiles may be read until the `Release`.
    Await(RingId),
    /// Frees that slot.
    Release(RingId),
    /// The same elements in another home or layout. Between registers it only renames them, so it is free.
    /// Out of shared memory, it also broadcasts.
    Move {
        to: TileId,
        from: TileId,
        with: MoveWith,
    },
    /// Computes each element of a tile in registers, from other tiles and straight from global memory.
    Map {
        to: TileId,
        value: Value,
    },
    Mask(Mask),
    /// Joins to `into` the terms that each thread holds along the indices that `into` lacks: a product in scalar
    /// arithmetic, or any other reduction. Terms past the extent of such an index are left out.
    Fold {
        into: TileId,
        op: ReduceOp,
        term: Value,
    },
    Mma(Mma),
    /// Reduces over what `to` lacks, across threads too: by shuffles, and through shared memory where those do not reach.
    Reduce {
        to: TileId,
        from: TileId,
        op: ReduceOp,
    },
    /// Adds the accumulators of a run to the totals, and starts the next run with what the totals rounded away.
    Carry {
        run: TileId,
        total: TileId,
    },
    /// Where an element of a tile in registers is infinite or NaN, its thread sums `term` over all of `over` instead,
    /// straight from global memory. That undoes what a product that was taken in parts has made of an infinity.
    SumAgain {
        tile: TileId,
        over: Vec<IndexId>,
        term: Value,
    },
    Store(Store),
}

/// Steps through some indices, a tile at a time. A loop at the top takes only the work-group's share of a split.
#[derive(Clone, Debug)]
pub struct Loop {
    /// The indices, fastest first.
    pub over: Vec<IndexId>,
    /// It may leave out any step in whose tile this holds nowhere.
    pub within: Condition,
    /// How its steps overlap.
    pub pipeline: Pipeline,
    /// One step.
    pub body: Vec<TileStmt>,
    /// What it does after every so many steps.
    pub run: Option<Run>,
}

/// Sets the elements of a tile in registers to `fill` where `keep` does not hold. Only a tile that has some pays for it.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Mask {
    pub tile: TileId,
    pub keep: Condition,
    pub fill: Number,
}

/// A stretch of a loop's steps.
#[derive(Clone, Debug)]
pub struct Run {
    /// The most steps in it.
    pub steps: u32,
    /// What follows it.
    pub then: Vec<TileStmt>,
}

/// How the threads that compute also keep loads in flight: a multistage pipeline.
///
/// For all but `None` and `Turns`, the loop's body starts with a `Fill` and its `Await`, and ends with the `Release`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pipeline {
    /// They do not.
    None,
    /// The next step waits in registers until the only slot has been read.
    Registers,
    /// All slots but one are being filled.
    Slots,
    /// As `Slots`, for a step that is one `Slices`. Each slice is also read while the one before it is multiplied.
    SlotsAndSlices,
    /// As `SlotsAndSlices`, with any number of slots. Loads run at least two steps ahead, and each access to memory
    /// has its own place among the products.
    Interleaved,
    /// With producers: each slice is read while the one before it is multiplied, also across the end of a step.
    Slices,
    /// With producers: each slice is computed in registers while the asynchronous products of the one before it run.
    Overlapped,
    /// With producers: the products that end a step are issued with those that start the next, and warpgroups take
    /// turns at that, so that one multiplies while the others compute. See [`Loop::ends`].
    Turns,
}

impl Pipeline {
    /// Whether each slice is read while the one before it is multiplied.
    pub fn reads_ahead(self) -> bool {
        matches!(self, Pipeline::SlotsAndSlices | Pipeline::Interleaved | Pipeline::Slices | Pipeline::Overlapped)
    }
}

/// Takes a step in parts, so that a thread holds only one part of each operand. Layouts number them by `Dim::Slice`.
#[derive(Clone, Debug)]
pub struct Slices {
    /// How many.
    pub count: u32,
    /// The most that are written out without a loop.
    pub unrolled: u32,
    /// What is done for each.
    pub body: Vec<TileStmt>,
}

/// A copy from global memory to a tile of a ring.
#[derive(Clone, Debug)]
pub struct Load {
    /// The tile.
    pub to: TileId,
    /// Its elements. Only a copy through registers can compute them, or convert them to the tile's type.
    pub value: Value,
    /// What copies.
    pub by: Transfer,
}

/// The instructions with which a [`TileStmt::Move`] reads shared memory. Any other move says `Vectors`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveWith {
    /// The widest loads or stores that the layouts allow.
    Vectors,
    /// One load for each real or imaginary part, where those go to registers that are not neighbours.
    Parts,
    /// Loads of 8 x 8 matrices (`ldmatrix`).
    #[allow(missing_docs)]
    Matrices { transposed: bool },
    /// Loads that give each of 16 threads a column of 8 bytes (`ds_read_b64_tr_b16`).
    Transposing,
}

/// `acc += a * b` on a matrix instruction: `mma.sync`, `wgmma`, MFMA or WMMA.
///
/// A thread's registers count the instruction's own first. Then come the repeats along N, M and the batch for `acc`,
/// and along its own group, the batch and K for an operand.
#[derive(Clone, Debug)]
pub struct Mma {
    /// The accumulators.
    pub acc: TileId,
    /// `a` and `b`, each where the instruction takes it.
    pub operands: [MmaOperand; 2],
    /// The instruction.
    pub atom: &'static MmaAtom,
    /// How often each warp or warpgroup issues it along each group.
    pub repeats: PerDim<u32>,
    /// If given, at most so many instructions add to a sum that starts from 0, which is then added to `acc` in `f32`.
    pub promoted_after: Option<u32>,
    /// Tiles that multiply each such sum as it is added. They are laid out [as `acc` is](RegisterLayout::for_each_slice).
    pub scales: Vec<TileId>,
    /// Whether it starts from 0, whatever `acc` holds. Only an instruction that completes later can.
    pub overwrites: bool,
}

/// An operand of an [`Mma`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum MmaOperand {
    /// A complex tile is taken as its real and its imaginary parts.
    Registers { tile: TileId, conjugated: bool },
    /// `starts` has a register for each repeat: the first element of its matrix. `transposed` says that K is not the
    /// contiguous direction.
    Shared { tile: TileId, starts: RegisterLayout, transposed: bool },
}

/// Computes an expression and writes it to global memory. Along a parallel index that `to` lacks, only position 0 writes.
#[derive(Clone, Debug)]
pub struct Store {
    /// Where.
    pub to: Access,
    /// What. It is computed a few registers at a time, so the epilogue needs no tile of its own.
    pub value: Value,
    /// Which thread computes which element.
    pub layout: RegisterLayout,
    /// The way to memory.
    pub path: StorePath,
}

/// How results reach global memory.
#[derive(Clone, Debug)]
pub enum StorePath {
    /// From the registers.
    Direct,
    /// From the registers, added atomically.
    Atomic,
    /// Through shared memory.
    Staged(Box<Staging>),
}

impl Loop {
    /// If a step only takes a slot of a ring in slices: those, and the ring.
    pub fn slices(&self) -> Option<(&Slices, RingId)> {
        let [_, _, TileStmt::Slices(slices), TileStmt::Release(ring)] = &self.body[..] else { return None };
        Some((slices, *ring))
    }

    /// If a step starts and ends with asynchronous products and has other work between them: its statements up to the
    /// end of the first products, those between, the last products, and the ring that it then releases.
    pub fn ends(&self) -> Option<([&[TileStmt]; 3], RingId)> {
        let [step @ .., TileStmt::Release(ring)] = &self.body[..] else { return None };
        let waits = step.iter().take_while(|stmt| matches!(stmt, TileStmt::Fill { .. } | TileStmt::Await(_))).count();
        let first = waits + step[waits..].iter().take_while(|stmt| stmt.is_plain_async()).count();
        let last = step.iter().rposition(|stmt| !stmt.is_plain_async())? + 1;
        let is_flat = !step.iter().any(|stmt| matches!(stmt, TileStmt::Loop(_)));
        let has_every_step = if self.over.len() == 1 { self.within.is_convex() } else { self.within.is_always() };
        (waits < first && first < last && last < step.len() && is_flat && has_every_step && self.run.is_none())
            .then(|| ([&step[..first], &step[first..last], &step[last..]], *ring))
    }
}

impl Slices {
    /// How many of its statements come before the first product.
    pub fn reads(&self) -> usize {
        self.body.iter().take_while(|stmt| matches!(stmt, TileStmt::Move { .. } | TileStmt::Map { .. })).count()
    }

    /// Whether all its products are asynchronous, and are left in flight.
    pub fn is_async(&self) -> bool {
        self.body[self.reads()..].iter().all(TileStmt::is_plain_async)
    }
}

impl MmaOperand {
    /// Its tile.
    pub fn tile(&self) -> TileId {
        let (MmaOperand::Registers { tile, .. } | MmaOperand::Shared { tile, .. }) = self;
        *tile
    }
}

impl TileStmt {
    /// Whether it starts products and leaves them in flight.
    pub fn is_plain_async(&self) -> bool {
        matches!(self, TileStmt::Mma(mma) if mma.atom.is_async() && mma.promoted_after.is_none())
    }

    /// This statement and all inside it, outermost first.
    pub fn walk(&self) -> Vec<&TileStmt> {
        let mut all = Vec::new();
        self.append_to(&mut all);
        all
    }

    /// Appends what [`TileStmt::walk`] gives.
    pub(super) fn append_to<'a>(&'a self, all: &mut Vec<&'a TileStmt>) {
        all.push(self);
        let inside: [&[TileStmt]; 2] = match self {
            TileStmt::Loop(Loop { body, run, .. }) => [body, run.as_ref().map_or(&[], |run| &run.then)],
            TileStmt::Slices(slices) => [&slices.body, &[]],
            _ => return,
        };
        inside.into_iter().flatten().for_each(|stmt| stmt.append_to(all));
    }

    /// The tiles that it reads itself. An accumulator is both read and written.
    pub fn inputs(&self) -> Vec<TileId> {
        match self {
            TileStmt::Move { from, .. }
            | TileStmt::Reduce { from, .. }
            | TileStmt::Mask(Mask { tile: from, .. })
            | TileStmt::SumAgain { tile: from, .. } => vec![*from],
            TileStmt::Map { value, .. } | TileStmt::Store(Store { value, .. }) => value.locals(),
            TileStmt::Fold { into, term, .. } => [term.locals(), vec![*into]].concat(),
            TileStmt::Mma(Mma { acc, operands: [a, b], scales, .. }) => {
                [&[a.tile(), b.tile(), *acc], &scales[..]].concat()
            }
            TileStmt::Carry { run, total } => vec![*run, *total],
            _ => Vec::new(),
        }
    }

    /// The tiles that it writes itself.
    pub fn outputs(&self) -> Vec<TileId> {
        match self {
            TileStmt::Fill { loads, .. } => loads.iter().map(|load| load.to).collect(),
            TileStmt::Move { to, .. } | TileStmt::Map { to, .. } | TileStmt::Reduce { to, .. } => vec![*to],
            TileStmt::Fold { into: acc, .. }
            | TileStmt::Mma(Mma { acc, .. })
            | TileStmt::SumAgain { tile: acc, .. }
            | TileStmt::Mask(Mask { tile: acc, .. }) => vec![*acc],
            TileStmt::Carry { run, total } => vec![*run, *total],
            _ => Vec::new(),
        }
    }

    /// The tiles that it or a statement inside it reads or writes.
    pub fn tiles(&self) -> Vec<TileId> {
        self.walk().into_iter().flat_map(|stmt| [stmt.inputs(), stmt.outputs()].concat()).collect()
    }
}
