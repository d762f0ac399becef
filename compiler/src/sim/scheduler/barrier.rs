//! Barriers in shared memory, which count arrivals and bytes.

use super::Cluster;
use crate::kernel::Queue;
use crate::sim::access::{Access, Kind};
use crate::sim::clock::{Channel, Event};
use crate::sim::effect::{Input, Place};
use crate::sim::fault::{Fault, Outcome, ensure};

const BYTES: usize = 8;

pub struct Barrier {
    address: usize,
    init: Access,
    /// The fence after which TMA and other work-groups may use it.
    fence: Option<Event>,
    count: u32,
    missing_arrivals: u32,
    /// Negative while bytes have come that no arrival has announced yet.
    missing_bytes: i64,
    /// The end of the current phase, whose time is one more than the number that have ended.
    pub phase_end: Event,
    channel: Channel,
    waiting: Vec<usize>,
}

impl Barrier {
    fn arrive(&mut self, ready: &mut Vec<usize>) -> Outcome {
        ensure!(self.missing_arrivals > 0, "more than the barrier's {} arrivals in one phase", self.count);
        self.missing_arrivals -= 1;
        self.complete_bytes(0, ready);
        Ok(())
    }

    /// Counts bytes that have come, and ends the phase if nothing is missing.
    pub fn complete_bytes(&mut self, bytes: usize, ready: &mut Vec<usize>) {
        self.missing_bytes -= bytes as i64;
        if self.missing_arrivals == 0 && self.missing_bytes == 0 {
            self.channel.note(self.phase_end);
            self.channel.publish();
            self.phase_end.time += 1;
            self.missing_arrivals = self.count;
            ready.append(&mut self.waiting);
        }
    }
}

impl Cluster<'_, '_> {
    pub fn init_barrier(&mut self, at: Place, count: u32) -> Outcome {
        let thread = &self.threads[self.current];
        let (block, offset) = (&mut self.blocks[thread.block], at.offset.get(&thread.frame));
        let actor = thread.actor(Kind::BarrierInit, thread.knowledge.now(), &self.numbers);
        block.shared.aligned(at.buffer, offset, BYTES, &actor)?;
        block.barriers.push(Barrier {
            address: block.shared.locate(at.buffer, offset, BYTES, BYTES)?,
            init: actor.access,
            fence: None,
            count,
            missing_arrivals: count,
            missing_bytes: 0,
            phase_end: self.agents.fresh(),
            channel: Channel::default(),
            waiting: Vec::new(),
        });
        Ok(())
    }

    pub fn fence_barrier_init(&mut self) {
        let thread = &self.threads[self.current];
        for barrier in
            self.blocks[thread.block].barriers.iter_mut().filter(|barrier| barrier.init.thread == thread.number)
        {
            barrier.fence.get_or_insert(thread.knowledge.now());
        }
    }

    /// The position of a barrier of `block` that the current thread uses, itself or through TMA.
    pub fn find_barrier(&self, block: usize, at: Place, through_tma: bool) -> Outcome<usize> {
        let (thread, owner) = (&self.threads[self.current], &self.blocks[block]);
        let address = owner.shared.locate(at.buffer, at.offset.get(&thread.frame), BYTES, BYTES)?;
        let position = owner.barriers.iter().position(|barrier| barrier.address == address);
        let position = position.ok_or_else(|| Fault::new("a barrier is used before it is set up"))?;
        let Barrier { init, fence, .. } = owner.barriers[position];
        if !thread.knowledge.all.knows(init.event) {
            return Err(Fault::between("a race: nothing orders this use of a barrier after its set-up", init));
        }
        if (through_tma || block != thread.block) && !fence.is_some_and(|fence| thread.knowledge.all.knows(fence)) {
            return Err(Fault::between("no fence lies between a barrier's set-up and its use from outside", init));
        }
        Ok(position)
    }

    pub fn arrive(&mut self, at: Place, peer: Option<Input>, expect: u32) -> Outcome {
        let thread = &self.threads[self.current];
        let block = peer.map_or(thread.block as i64, |peer| peer.get(&thread.frame));
        ensure!((0..self.blocks.len() as i64).contains(&block), "the cluster has no work-group {block}");
        let position = self.find_barrier(block as usize, at, false)?;
        let (thread, owner) = (&mut self.threads[self.current], &mut self.blocks[block as usize]);
        owner.must_outlive(thread.access(Kind::BarrierUse, thread.knowledge.now()));
        let barrier = &mut owner.barriers[position];
        barrier.missing_bytes += i64::from(expect);
        barrier.channel.release(&mut thread.knowledge);
        barrier.arrive(&mut self.ready)
    }

    pub fn arrive_after_copies(&mut self, at: Place) -> Outcome {
        let position = self.find_barrier(self.threads[self.current].block, at, false)?;
        let thread = &mut self.threads[self.current];
        let barrier = &mut self.blocks[thread.block].barriers[position];
        if let Some(copies) = thread.queues.close(Queue::Copies) {
            barrier.channel.note(copies);
        }
        barrier.arrive(&mut self.ready)
    }

    /// Whether the phase has ended. If not, the thread tries again when the current one does.
    pub fn wait(&mut self, at: Place, parity: Input) -> Outcome<bool> {
        let position = self.find_barrier(self.threads[self.current].block, at, false)?;
        let thread = &mut self.threads[self.current];
        let (barrier, parity) = (&mut self.blocks[thread.block].barriers[position], parity.get(&thread.frame));
        ensure!(parity == 0 || parity == 1, "{parity} is no parity");
        let has_ended = i64::from(barrier.phase_end.time % 2) == parity;
        if has_ended {
            barrier.channel.acquire(&mut thread.knowledge);
        } else {
            barrier.waiting.push(self.current);
        }
        Ok(has_ended)
    }
}
