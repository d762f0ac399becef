//! Warp specialisation: producers fill the rings and consumers compute, each with their own copy of the loops.
//!
//! A barrier for each full slot and one for each empty slot join them.

use super::cursor::Cursor;
use super::load::source;
use super::order::Steps;
use super::{At, Lowering, Role};
use crate::kernel::{self, Address, Int, Queue, Stmt, SyncOp};
use crate::tile::{BARRIER_BYTES, Load, Loop, Owner, RingId, Store, StorePath, TileId, TileStmt, Transfer};
use itertools::Itertools;
use std::ops::Range;

/// The kinds of copy among some loads. Each kind arrives at a full barrier in its own way.
#[derive(Clone, Copy, Default)]
struct Kinds {
    tma: bool,
    asynchronous: bool,
    registers: bool,
}

impl Kinds {
    fn of<'a>(loads: impl IntoIterator<Item = &'a Load>) -> Kinds {
        loads.into_iter().fold(Kinds::default(), |kinds, load| match load.by {
            Transfer::Tma(_) => Kinds { tma: true, ..kinds },
            Transfer::Async(_) => Kinds { asynchronous: true, ..kinds },
            Transfer::Registers(_) => Kinds { registers: true, ..kinds },
        })
    }

    fn by_threads(self) -> bool {
        self.asynchronous || self.registers
    }
}

impl<'b> Lowering<'b> {
    fn rings(&self) -> impl Iterator<Item = RingId> + use<> {
        (0..self.form.rings.len() as u32).map(RingId)
    }

    fn all_kinds(&self) -> Kinds {
        Kinds::of(self.form.all_loads())
    }

    fn barrier(&self, owner: Owner, slot: Int<'b>) -> Address {
        (slot * BARRIER_BYTES).into_buffer(self.buffer(owner))
    }

    /// Whether a matrix instruction reads `ring` in place, and whether threads read it.
    fn readers(&self, ring: RingId) -> [bool; 2] {
        let reads = |stmt: &&TileStmt| stmt.inputs().iter().any(|&tile| self.tile(tile).ring() == Some(ring));
        let readers = self.form.statements().into_iter().filter(reads).collect_vec();
        [true, false].map(|is_product| readers.iter().any(|stmt| matches!(stmt, TileStmt::Mma(_)) == is_product))
    }

    /// Whether a loop reads a slot of `ring` that is filled before it.
    fn outlasts_a_loop(&self, ring: RingId) -> bool {
        let is_own = |tile: TileId| self.tile(tile).ring() == Some(ring);
        self.form.statements().into_iter().filter(|stmt| matches!(stmt, TileStmt::Loop(_))).any(|steps| {
            let inside = steps.walk();
            inside.iter().flat_map(|stmt| stmt.inputs()).any(is_own)
                && !inside.iter().flat_map(|stmt| stmt.outputs()).any(is_own)
        })
    }

    /// Whether one thread of each sub-group frees a slot, and not every thread. That would always do, but the vendor's
    /// race checker cannot follow it where threads read the slot.
    fn is_freed_by_waves(&self, ring: RingId) -> bool {
        self.readers(ring)[0] || self.form.order.cluster.is_some()
    }

    /// The whole kernel.
    pub(super) fn specialise(&self) {
        let (b, threads, is_clustered) = (self.b, self.form.threads, self.form.order.cluster.is_some());
        b.when(b.thread().lt(1), || self.set_up());
        b.sync(if is_clustered { SyncOp::ClusterBarrier } else { SyncOp::Barrier });
        self.await_previous_launch();
        let role = |name: &str, role, own: Range<u32>, registers| kernel::Role {
            name: name.to_owned(),
            body: b.capture(|| self.play(role, own.clone())),
            threads: own,
            registers,
        };
        b.push(Stmt::Roles(vec![
            role("consumer", Role::Consumer, 0..threads.consumers, threads.registers.map(|each| each.consumer)),
            role(
                "producer",
                Role::Producer,
                threads.consumers..threads.total(),
                threads.registers.map(|each| each.producer),
            ),
        ]));
        // No work-group may end while a peer can still signal it.
        is_clustered.then(|| b.sync(SyncOp::ClusterBarrier));
    }

    fn set_up(&self) {
        let (b, threads) = (self.b, self.form.threads);
        for load in self.form.all_loads() {
            if let Transfer::Tma(copy) = &load.by {
                b.push(Stmt::PrefetchMap(self.tensor_map(source(load), copy)));
            }
        }
        for stmt in self.form.statements() {
            if let TileStmt::Store(Store { to, path: StorePath::Staged(staging), .. }) = stmt {
                staging.tma.iter().for_each(|copy| b.push(Stmt::PrefetchMap(self.tensor_map(to, copy))));
            }
        }
        for ring in self.rings() {
            let Kinds { tma, asynchronous, registers } = Kinds::of(self.form.loads(ring));
            let filled = u32::from(tma) + (u32::from(asynchronous) + u32::from(registers)) * threads.producers;
            let waves = threads.consumers / self.wave_size() * self.form.order.cluster_size();
            let emptied = if self.is_freed_by_waves(ring) { waves } else { threads.consumers };
            for (owner, count) in [(Owner::Full(ring), filled), (Owner::Empty(ring), emptied)] {
                (0..self.form.slots(ring))
                    .for_each(|slot| b.sync(SyncOp::InitBarrier { at: self.barrier(owner, b.int(slot)), count }));
            }
        }
        b.sync(SyncOp::FenceBarrierInit);
    }

    /// The program of `role`, which has the threads `own`.
    fn play(&self, role: Role, own: Range<u32>) {
        let (b, size, count) = (self.b, self.wave_size(), own.len() as i64);
        let thread = b.bind_within("t", b.thread() - own.start, 0, count - 1);
        let wave = b.bind_within("w", b.wave_id() - own.start / size, 0, count / i64::from(size) - 1);
        let run = || {
            let cursors = self.form.rings.iter().map(|ring| Cursor::new(b, ring.slots)).collect();
            Lowering { role, thread, wave, cursors, ..Lowering::new(b, self.form, self.memory) }.program();
            if role == Role::Producer && self.all_kinds().asynchronous {
                b.sync(SyncOp::Commit(Queue::Copies));
                b.sync(SyncOp::WaitGroups { queue: Queue::Copies, pending: 0, regs: Vec::new() });
            }
        };
        if role == Role::Consumer || self.all_kinds().by_threads() { run() } else { self.in_first_producer(run) }
    }

    fn in_first_producer(&self, write: impl FnOnce()) {
        let first = self.form.threads.consumers / self.wave_size();
        self.b.when(self.b.wave_id().equals(first), || self.b.push(Stmt::Elect(self.b.capture(write))));
    }

    /// Every fill of a ring makes the arrivals of every kind of copy that the ring has, since the barrier counts them.
    pub(super) fn produce(&self, ring: RingId, loads: &[Load], at: &At<'b>) {
        let (b, cursor, kinds) = (self.b, &self.cursors[ring.0 as usize], Kinds::of(self.form.loads(ring)));
        let (slot, lap) = (cursor.slot(), cursor.lap());
        let (full, at) = (self.barrier(Owner::Full(ring), slot), &at.clone().in_slot(ring, slot));
        let pending = self.fetch(loads, at, b.int(1));
        // Only threads that fill the slot wait for it. The others could fall a lap behind, and would then wait for ever.
        let wait = || b.sync(SyncOp::Wait { at: self.barrier(Owner::Empty(ring), slot), parity: (lap ^ 1).expr });
        kinds.by_threads().then(wait);
        if kinds.tma {
            let copies = loads.iter().filter_map(|load| if let Transfer::Tma(it) = &load.by { Some(it) } else { None });
            let bytes = copies.map(|copy| copy.bytes(self.form.order.cluster_size())).sum();
            let issue = || {
                (!kinds.by_threads()).then(wait);
                b.sync(SyncOp::ArriveExpect { at: full, bytes });
                loads.iter().for_each(|load| self.copy_by_tma(load, at, full));
            };
            if self.all_kinds().by_threads() { self.in_first_producer(issue) } else { issue() }
        }
        loads.iter().for_each(|load| self.copy_async(load, at, b.int(1)));
        kinds.asynchronous.then(|| b.sync(SyncOp::ArriveAfterCopies { at: full }));
        self.deposit(pending);
        kinds.registers.then(|| b.sync(SyncOp::Arrive { at: full, peer: None }));
        cursor.advance_with_lap(slot, lap);
    }

    /// `at`, in the slot of `ring` that this role has come to.
    pub(super) fn at_cursor(&self, ring: RingId, mut at: At<'b>) -> At<'b> {
        let (position, cursor) = (ring.0 as usize, &self.cursors[ring.0 as usize]);
        (at.slots[position], at.laps[position]) = (cursor.slot(), cursor.lap());
        at
    }

    pub(super) fn await_full(&self, ring: RingId, at: &mut At<'b>) {
        let position = ring.0 as usize;
        *at = self.at_cursor(ring, at.clone());
        self.b
            .sync(SyncOp::Wait { at: self.barrier(Owner::Full(ring), at.slot(ring)), parity: at.laps[position].expr });
        let products = self.form.statements().into_iter().filter(|stmt| matches!(stmt, TileStmt::Mma(_)));
        let in_place = products.flat_map(TileStmt::inputs).collect_vec();
        if Kinds::of(self.form.loads(ring).into_iter().filter(|load| in_place.contains(&load.to))).by_threads() {
            self.b.sync(SyncOp::ProxyFence);
        }
    }

    pub(super) fn release(&self, ring: RingId, at: &At<'b>) {
        self.free(ring, at.slot(ring));
        self.cursors[ring.0 as usize].advance_with_lap(at.slot(ring), at.laps[ring.0 as usize]);
    }

    fn free(&self, ring: RingId, slot: Int<'b>) {
        self.free_if(self.b.int(1), ring, slot);
    }

    /// Tells the producers of each work-group in the cluster that these consumers are done with `slot`, if `is_held`.
    pub(super) fn free_if(&self, is_held: Int<'b>, ring: RingId, slot: Int<'b>) {
        let (b, order, empty) = (self.b, &self.form.order, self.barrier(Owner::Empty(ring), slot));
        // An arrival can overtake the loads before it, and TMA would then write what they are still to read.
        (self.readers(ring)[1] && Kinds::of(self.form.loads(ring)).tma).then(|| b.sync(SyncOp::ProxyFence));
        if !self.is_freed_by_waves(ring) {
            return b.when(is_held, || b.sync(SyncOp::Arrive { at: empty, peer: None }));
        }
        // A product keeps a sub-group together, but a loop of them may take no step.
        (self.readers(ring)[1] || self.outlasts_a_loop(ring)).then(|| b.sync(SyncOp::WaveBarrier));
        let lane = b.thread() % self.wave_size();
        b.when(lane.lt(order.cluster_size()) & is_held, || {
            b.sync(SyncOp::Arrive { at: empty, peer: order.cluster.map(|_| lane.expr) })
        });
    }

    pub(super) fn specialised_loop(&self, this: &Loop, steps: &Steps<'_, 'b>) {
        let Some((ring, step)) = self.released_late(&this.body).filter(|_| !steps.is_sparse()) else {
            return steps.repeat(|step| steps.take(&this.body, steps.place(step)));
        };
        let (b, cursor) = (self.b, &self.cursors[ring.0 as usize]);
        steps.repeat(|number| {
            let mut at = steps.place(number);
            self.statements(step, &mut at);
            b.sync(SyncOp::WaitGroups { queue: Queue::Mma, pending: 1, regs: Vec::new() });
            b.when(number.ge(1), || self.free(ring, cursor.before(at.slot(ring))));
            cursor.advance_with_lap(at.slot(ring), at.laps[ring.0 as usize]);
        });
        self.finish_products();
        b.when(steps.count.ge(1), || self.free(ring, cursor.before(cursor.slot())));
    }

    /// The ring whose `Release` ends `body`, and the rest of `body`, if that starts one group of products which nothing
    /// else waits for. Releasing one step late then keeps a group in flight while the next is issued.
    fn released_late<'a>(&self, body: &'a [TileStmt]) -> Option<(RingId, &'a [TileStmt])> {
        let [step @ .., TileStmt::Release(ring)] = body else { return None };
        let (products, others): (Vec<_>, Vec<_>) = step.iter().partition(|stmt| stmt.is_plain_async());
        let in_flight = products.into_iter().flat_map(TileStmt::inputs).collect_vec();
        let groups = step.iter().map(TileStmt::is_plain_async).dedup().filter(|&is_product| is_product).count();
        let is_plain = |stmt: &&TileStmt| {
            !self.must_wait(stmt, &in_flight) && !matches!(stmt, TileStmt::Slices(_) | TileStmt::Mma(_))
        };
        let trails =
            self.role == Role::Consumer && self.form.slots(*ring) > 1 && groups == 1 && others.iter().all(is_plain);
        trails.then_some((*ring, step))
    }
}
