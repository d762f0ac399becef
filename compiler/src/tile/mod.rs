//! The tile form: all that lowering reads. Planning writes it, and so can a test.
//!
//! A [`TileKernel`] is the program that one work-group runs for one tile of the parallel indices. It is sequential, and
//! its statements act on whole tiles:
//!
//! ```text
//! C_sum = 0
//! for k {
//!     fill ring0 { A_tile <- A[m, k]; B_tile <- B[n, k] }
//!     await ring0
//!     C_sum += wgmma(A_tile, B_tile)
//!     release ring0
//! }
//! store C[m, n] = bf16(C_sum)
//! ```
//!
//! A statement names no address. It acts at the work-group's current place along each index: the [`TileOrder`] gives
//! that for the parallel indices, and the loops around the statement for theirs. An index that neither walks starts
//! at 0, so it must fit in its tile.
//!
//! No index is a row or a column for the whole kernel. Each [`RegisterLayout`] has its own map from M, N and K to the
//! indices, so one product's columns can be the next one's reduction.
//!
//! [`verify`] lists what a kernel must obey, and [`allocate`] places its buffers. A CPU has its own form, in [`cpu`].

mod allocate;
mod copy;
pub mod cpu;
mod order;
mod print;
mod registers;
mod shared;
mod stmt;
pub mod table;
mod verify;

use crate::expression::ragged::Ragged;
use crate::expression::{Index, IndexId, LocalId};
use crate::facts::Facts;
use crate::target::Target;
pub use allocate::{BARRIER_BYTES, Owner, Place, SharedMemory, allocate};
pub use copy::{MOST_UNROLLED_VECTORS, Staging, TensorCopy, ThreadCopy, Transfer, Transposition, direct_batch};
use einsmith_runtime::{Element, Signature};
pub use order::{Cluster, Grid, Split, TileOrder};
pub use registers::{Joining, RegisterLayout, ThreadDigit};
pub use shared::{BOX_ALIGNMENT, BankAccess, Extents, SWIZZLE_ROWS, SWIZZLE_SPANS, SharedLayout};
use std::collections::BTreeMap;
use std::sync::Arc;
pub use stmt::{Load, Loop, Mask, Mma, MmaOperand, MoveWith, Pipeline, Run, Slices, Store, StorePath, TileStmt};
pub use verify::verify;

/// A tile is a local of its kernel: in an expression, [`Value::Local`](crate::expression::Value::Local) is its element.
pub type TileId = LocalId;

/// The position of a ring in [`TileKernel::rings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RingId(pub u32);

/// One launch on a GPU.
#[derive(Clone, Debug)]
pub struct TileKernel {
    /// Its symbol: ASCII letters, digits and `_`.
    pub name: String,
    /// What it runs on.
    pub target: &'static Target,
    /// The program's parameters and extents.
    pub signature: Arc<Signature>,
    /// What holds of every call.
    pub facts: Arc<Facts>,
    /// Its indices.
    pub indices: Vec<Index>,
    /// Those of them whose range depends on the tile.
    pub ragged: Arc<Ragged>,
    /// The extent of every tile along each index.
    pub tile: Vec<u32>,
    /// Which work-group takes which tile.
    pub order: TileOrder,
    /// The threads of a work-group.
    pub threads: Threads,
    /// The most elements of a tensor, by its name, that one instruction may move.
    pub vector_limits: Vec<(String, u32)>,
    /// Its tiles.
    pub tiles: BTreeMap<TileId, Tile>,
    /// Its rings.
    pub rings: Vec<Ring>,
    /// What a work-group does for each of its tiles.
    pub body: Vec<TileStmt>,
}

/// The threads of a work-group. With producers, the kernel is warp-specialised.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    /// Those that compute. Layouts number them from 0.
    pub consumers: u32,
    /// Those that only fill the rings. With none, the consumers do that too.
    pub producers: u32,
    /// The registers of each thread, where producers give some to consumers (`setmaxnreg`).
    pub registers: Option<RoleRegisters>,
    /// Work-groups that must fit in one unit, which bounds the registers of a thread.
    pub blocks_per_unit: u32,
}

/// The registers of a thread in each role.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct RoleRegisters {
    pub producer: u32,
    pub consumer: u32,
}

/// A box of elements on the chip.
#[derive(Clone, Debug)]
pub struct Tile {
    /// Its name in dumps.
    pub name: String,
    /// The type of its elements.
    pub element: Element,
    /// The indices that it spans.
    pub indices: Vec<IndexId>,
    /// Past the extent of these it holds zeros, so a product may sum over them. Past that of any other, it holds anything.
    pub zero_past: Vec<IndexId>,
    /// Past the extent of these, the kernel's writer has seen to it that it adds nothing to the reduction that reads it.
    pub neutral_past: Vec<IndexId>,
    /// Where it lives.
    pub home: Home,
}

/// Where a tile lives.
#[derive(Clone, Debug)]
pub enum Home {
    /// Spread over the consumers' registers.
    Registers(RegisterLayout),
    /// In shared memory: once, or once in each slot of a ring.
    #[allow(missing_docs)]
    Shared { layout: SharedLayout, ring: Option<RingId> },
}

/// Slots in shared memory that are filled and read in turn, so that loading can run ahead.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// How many: the stages of the pipeline.
    pub slots: u32,
}

impl Threads {
    /// Consumers and producers together.
    pub fn total(self) -> u32 {
        self.consumers + self.producers
    }
}

impl Tile {
    /// A tile in registers that holds anything past the extents of its `indices`.
    pub fn in_registers(name: &str, element: Element, indices: Vec<IndexId>, layout: RegisterLayout) -> Tile {
        Tile::new(name, element, indices, Home::Registers(layout))
    }

    /// A tile that holds anything past the extents of its `indices`.
    pub fn new(name: &str, element: Element, indices: Vec<IndexId>, home: Home) -> Tile {
        Tile { name: name.to_owned(), element, indices, zero_past: Vec::new(), neutral_past: Vec::new(), home }
    }

    /// Whether a reduction over `indices` needs no mask for its positions past their extents.
    pub fn is_neutral_past(&self, indices: &[IndexId]) -> bool {
        indices.iter().all(|index| self.neutral_past.contains(index))
    }

    /// Its layout, if it lives in registers.
    pub fn registers(&self) -> Option<&RegisterLayout> {
        if let Home::Registers(layout) = &self.home { Some(layout) } else { None }
    }

    /// Its layout, if it lives in shared memory.
    pub fn shared(&self) -> Option<&SharedLayout> {
        if let Home::Shared { layout, .. } = &self.home { Some(layout) } else { None }
    }

    /// The ring that it is part of.
    pub fn ring(&self) -> Option<RingId> {
        if let Home::Shared { ring, .. } = self.home { ring } else { None }
    }
}

impl TileKernel {
    /// The loops that lie in no other.
    pub fn outer_loops(&self) -> impl Iterator<Item = &Loop> {
        self.body.iter().filter_map(|stmt| if let TileStmt::Loop(steps) = stmt { Some(steps) } else { None })
    }

    /// The loads of every ring.
    pub fn all_loads(&self) -> impl Iterator<Item = &Load> {
        (0..self.rings.len() as u32).flat_map(|ring| self.loads(RingId(ring)))
    }

    /// Its launch.
    pub fn grid(&self) -> Grid {
        let Some(groups) = &self.ragged.groups else {
            return self.order.grid(&self.indices, &self.facts, self.threads.total());
        };
        // Only the kernel finds out how many tiles there are.
        let indices = groups.laid_end_to_end(&self.indices, groups.most_padded(self.order.covered(groups.rows)));
        Grid { repeats: true, ..self.order.grid(&indices, &self.facts, self.threads.total()) }
    }

    /// The slots of `ring`.
    pub fn slots(&self, ring: RingId) -> u32 {
        self.rings[ring.0 as usize].slots
    }

    /// Every statement, each before those inside it.
    pub fn statements(&self) -> Vec<&TileStmt> {
        self.body.iter().flat_map(TileStmt::walk).collect()
    }

    /// Every load that fills a slot of `ring`.
    pub fn loads(&self, ring: RingId) -> Vec<&Load> {
        let loads = self.statements().into_iter().flat_map(|stmt| match stmt {
            TileStmt::Fill { ring: filled, loads } if *filled == ring => &loads[..],
            _ => &[],
        });
        loads.collect()
    }
}
