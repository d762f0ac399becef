//! From a [`TileKernel`] to what each thread does.
//!
//! | Module | Writes |
//! |---|---|
//! | `order` | The loop over a work-group's tiles, and its place along each index at each step |
//! | `multistage`, `specialised` | The rings' protocol in barriers and waits, without producers and with them |
//! | `turns` | Loops whose warpgroups take turns at the matrix unit |
//! | `ahead`, `overlap` | Loops that read or compute one slice of the operands while the last is multiplied |
//! | `interleaved`, `timeline` | Loops in which each access to memory has its own place among the products |
//! | `transpose` | The stores of a copy that transposes its tile |
//! | `load`, `moves`, `compute`, `mask`, `mma`, `reduce`, `again`, `store` | One kind of statement each |
//! | `pairs` | Operands that are computed two 16-bit floats at a time |
//! | `layouts`, `registers` | Where each element of a tile is |

mod again;
mod ahead;
mod compute;
mod cursor;
mod evaluate;
mod interleaved;
mod layouts;
mod load;
mod mask;
mod memory;
mod mma;
mod moves;
mod multistage;
mod order;
mod overlap;
mod pairs;
mod prune;
mod reduce;
mod registers;
mod shuffle;
mod specialised;
mod store;
mod timeline;
mod transpose;
mod turns;

use super::address::Addressing;
use super::arithmetic::Arithmetic;
use crate::kernel::{self, Buffer, Builder, Int, Kernel, SharedBuffer, SyncOp, VerifyError};
use crate::tile::{self, Loop, Owner, RingId, SharedMemory, Tile, TileId, TileKernel, TileStmt};
use cursor::Cursor;
use evaluate::Evaluator;
use order::{Share, Steps};
use registers::Registers;
pub use shuffle::shuffle;
use std::cell::RefCell;

/// The number of the barrier at which all consumers meet, where there are also producers.
const CONSUMER_BARRIER: u32 = 1;

/// The thread form of `form`. Both are verified.
pub fn lower(form: &TileKernel) -> Result<Kernel, VerifyError> {
    tile::verify(form).map_err(|problem| VerifyError::new(&form.name, problem))?;
    let (memory, cluster) = (tile::allocate(form), form.order.cluster_size());
    let buffer = |place: &tile::Place| {
        let (name, bytes, offset) = (form.buffer_name(place.owner), place.bytes as u32, place.offset as u32);
        SharedBuffer { name, bytes, align: place.align, offset }
    };
    let grid = form.grid().clusters * i64::from(cluster);
    let b = Builder::resume(Kernel {
        cluster,
        blocks_per_unit: form.threads.blocks_per_unit,
        shared: memory.places.iter().map(buffer).collect(),
        ..Builder::new(&form.name, grid, form.threads.total(), form.target.wave).finish()
    });
    let everyone = Lowering::new(&b, form, &memory);
    if form.threads.producers == 0 {
        everyone.program();
    } else {
        everyone.specialise();
    }
    drop(everyone);
    let mut kernel = b.finish();
    prune::prune(&mut kernel);
    kernel::verify(&kernel, form.target).map(|()| kernel)
}

/// Which threads run the code that is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// All, which both fill the rings and compute.
    Everyone,
    Consumer,
    Producer,
}

/// Writes the thread form for one role.
struct Lowering<'b> {
    b: &'b Builder,
    form: &'b TileKernel,
    memory: &'b SharedMemory,
    math: Arithmetic<'b>,
    evaluator: Evaluator<'b>,
    role: Role,
    /// The thread's number in its role.
    thread: Int<'b>,
    /// Its sub-group's number in the role, which the code generator knows to be uniform.
    wave: Int<'b>,
    registers: Registers<'b>,
    /// With producers, this role's place in each ring. It runs on from tile to tile, so loads overlap the epilogue.
    cursors: Vec<Cursor<'b>>,
    /// The tiles of the asynchronous products that have not been waited for.
    in_flight: RefCell<Vec<TileId>>,
}

/// Where a statement runs.
#[derive(Clone)]
struct At<'b> {
    /// Where the tile starts along each index.
    origin: Vec<Int<'b>>,
    /// The slot of each ring that has been awaited.
    slots: Vec<Int<'b>>,
    /// With producers, the parity of the laps of each ring before that slot.
    laps: Vec<Int<'b>>,
    slice: Int<'b>,
    /// Outside all loops, the work-group's share of each.
    share: Option<Share<'b>>,
    /// Whether the work-group may have been here before, so that other threads may still read what it is to write.
    repeats: bool,
}

impl<'b> Lowering<'b> {
    fn new(b: &'b Builder, form: &'b TileKernel, memory: &'b SharedMemory) -> Lowering<'b> {
        let math = Arithmetic::new(b, form.target, 1);
        let addressing = Addressing { b, signature: &form.signature, facts: &form.facts };
        Lowering {
            b,
            form,
            memory,
            math,
            evaluator: Evaluator { addressing, arithmetic: math, vector_limits: &form.vector_limits },
            role: Role::Everyone,
            thread: b.thread(),
            wave: b.wave_id(),
            registers: Registers::new(b, form),
            cursors: Vec::new(),
            in_flight: RefCell::default(),
        }
    }

    /// Allowed before the wait, a whole queue of launches would be placed at once, and crowd onto a few units.
    fn await_previous_launch(&self) {
        if self.form.target.features.overlapped_launch {
            self.b.sync(SyncOp::AwaitPreviousLaunch);
            self.b.sync(SyncOp::AllowNextLaunch);
        }
    }

    /// This role's part of the whole kernel.
    fn program(&self) {
        let body = &self.form.body;
        let last_loop = body.iter().rposition(|stmt| matches!(stmt, TileStmt::Loop(_)));
        let (early, late) = body.split_at(last_loop.map_or(0, |position| position + 1));
        (self.role == Role::Consumer).then(|| self.start_turns());
        // A work-group that has one tile finds it while the launch before it still runs.
        let has_one_tile = !self.form.grid().repeats && !self.form.order.folded;
        let await_if = |is_due: bool| (is_due && self.role == Role::Everyone).then(|| self.await_previous_launch());
        await_if(!has_one_tile);
        self.for_each_tile(|mut at| {
            await_if(has_one_tile);
            self.find_ranges(&at.origin, |index| !self.form.order.indices.contains(&index));
            self.statements(early, &mut at);
            if self.memory.is_reused && !early.last().is_some_and(multistage::ends_in_barrier) {
                self.meet();
            }
            self.statements(late, &mut at);
        });
        if self.role == Role::Consumer {
            self.end_turns();
            self.await_stores();
        }
    }

    fn statements(&self, body: &[TileStmt], at: &mut At<'b>) {
        for together in body.chunk_by(|a, b| a.is_plain_async() && b.is_plain_async()) {
            match together {
                [stmt] if !stmt.is_plain_async() => self.statement(stmt, at),
                _ if self.role == Role::Producer => {}
                products => self.start_products(products, at),
            }
        }
    }

    fn statement(&self, stmt: &TileStmt, at: &mut At<'b>) {
        let is_fill = |stmt: &TileStmt| matches!(stmt, TileStmt::Fill { .. });
        if self.role == Role::Producer && !stmt.walk().into_iter().any(is_fill) {
            return;
        }
        if self.must_wait(stmt, &self.in_flight.borrow()) {
            self.finish_products();
        }
        match stmt {
            TileStmt::Loop(steps) => self.repeat(steps, at),
            TileStmt::Slices(slices) => self.in_batches(slices.count, slices.unrolled, |numbers| {
                numbers
                    .into_iter()
                    .for_each(|slice| self.statements(&slices.body, &mut At { slice, repeats: true, ..at.clone() }));
                self.finish_products();
            }),
            TileStmt::Fill { ring, loads } => match self.role {
                Role::Everyone => self.fill(*ring, loads, at),
                Role::Producer => self.produce(*ring, loads, at),
                Role::Consumer => {}
            },
            TileStmt::Await(ring) if self.role == Role::Everyone => self.await_copies(*ring),
            TileStmt::Await(ring) => self.await_full(*ring, at),
            TileStmt::Release(_) if self.role == Role::Everyone => self.meet(),
            TileStmt::Release(ring) => self.release(*ring, at),
            TileStmt::Move { to, from, with } => self.move_tile(*to, *from, *with, at),
            TileStmt::Map { to, value } => self.map(*to, value, at),
            TileStmt::Mask(mask) => self.mask(mask, at),
            TileStmt::Fold { into, op, term } => self.fold(*into, *op, term, at),
            TileStmt::Mma(mma) => self.multiply(mma, at),
            TileStmt::Reduce { to, from, op } => self.reduce(*to, *from, *op, at),
            TileStmt::Carry { run, total } => self.carry(*run, *total),
            TileStmt::SumAgain { tile, over, term } => self.sum_again(*tile, over, term, at),
            TileStmt::Store(store) => self.store(store, at),
        }
    }

    fn repeat(&self, steps: &Loop, at: &At<'b>) {
        let (b, all) = (self.b, self.steps(steps, at));
        self.look_up_early(steps, at);
        let take = |some: &Steps<'_, 'b>| match self.role {
            Role::Everyone => self.multistage_loop(steps, some),
            Role::Consumer if steps.pipeline == tile::Pipeline::Turns => self.loop_in_turns(steps, some),
            Role::Consumer if steps.pipeline == tile::Pipeline::Slices => self.loop_reading_ahead(steps, some),
            Role::Consumer if steps.pipeline == tile::Pipeline::Overlapped => self.overlapped_loop(steps, some),
            _ => self.specialised_loop(steps, some),
        };
        let Some(run) = &steps.run else { return take(&all) };
        b.repeat("first_step", [b.int(0), all.count, b.int(run.steps)], |first| {
            take(&all.part(first, run.steps));
            self.statements(&run.then, &mut At { share: None, repeats: true, ..at.clone() });
        });
    }

    fn tile(&self, id: TileId) -> &'b Tile {
        &self.form.tiles[&id]
    }

    fn buffer(&self, owner: Owner) -> Buffer {
        Buffer::Shared(self.memory.position(owner).expect("`allocate` places all that is used"))
    }

    fn wave_size(&self) -> u32 {
        self.form.target.wave
    }

    /// All consumers meet.
    fn meet(&self) {
        self.b.sync(match self.role {
            Role::Everyone => SyncOp::Barrier,
            _ => SyncOp::NamedBarrier { id: self.b.int(CONSUMER_BARRIER).expr, threads: self.form.threads.consumers },
        });
    }

    /// Runs `write` on the numbers below `count`: at once if there are at most `most`, else in a loop over batches
    /// and then on what is left.
    fn in_batches(&self, count: u32, most: u32, write: impl Fn(Vec<Int<'b>>)) {
        let b = self.b;
        // A batch waits for its loads together, so a short one for want of a divisor would wait many times.
        let batch = (most.div_ceil(2)..=most).rev().find(|&batch| count.is_multiple_of(batch)).unwrap_or(most);
        let looped = if count > most { count / batch * batch } else { 0 };
        let numbers = |first: Int<'b>, length: u32| (0..length).map(|number| first + number).collect();
        if looped > 0 {
            b.repeat("batch", [0, looped, batch].map(|bound| b.int(bound)), |first| write(numbers(first, batch)));
        }
        if looped < count {
            write(numbers(b.int(looped), count - looped));
        }
    }
}

impl<'b> At<'b> {
    fn slot(&self, ring: RingId) -> Int<'b> {
        self.slots[ring.0 as usize]
    }

    fn in_slot(mut self, ring: RingId, slot: Int<'b>) -> At<'b> {
        self.slots[ring.0 as usize] = slot;
        self
    }
}
