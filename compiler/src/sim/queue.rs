//! A thread's asynchronous operations, and the accumulators that they own.
//!
//! An operation moves its data at once, but its accesses bear a time that no thread knows of until a wait has
//! observed it. Whatever could see the difference is then a race.

use super::access::Access;
use super::clock::{Agent, Agents, Event, Knowledge, Own};
use super::effect::AccumulatorId;
use super::fault::{Fault, Outcome, ensure};
use crate::kernel::Queue;
use std::collections::VecDeque;

#[derive(Default)]
struct State {
    /// Given at the first operation.
    agent: Option<Agent>,
    /// The time of the last closed batch. Operations that start now complete at the next.
    closed: u32,
    /// The times of the groups that no wait has observed.
    groups: VecDeque<u32>,
    observed: u32,
}

#[derive(Clone, Copy, Default)]
struct Accumulator {
    /// The last instruction on it, until a wait gives it back.
    owner: Option<Access>,
    fenced: bool,
}

pub struct Queues {
    states: [State; 3],
    accumulators: Vec<Accumulator>,
}

impl Queues {
    pub fn new(accumulators: usize) -> Queues {
        Queues { states: Default::default(), accumulators: vec![Accumulator::default(); accumulators] }
    }

    /// When an operation that starts now is complete.
    pub fn start(&mut self, queue: Queue, agents: &mut Agents) -> Event {
        let state = &mut self.states[queue as usize];
        Event { agent: *state.agent.get_or_insert_with(|| agents.fresh().agent), time: state.closed + 1 }
    }

    /// When the operations so far are complete, if there are any. Later ones complete after that.
    pub fn close(&mut self, queue: Queue) -> Option<Event> {
        let state = &mut self.states[queue as usize];
        state.closed += 1;
        state.agent.map(|agent| Event { agent, time: state.closed })
    }

    pub fn commit(&mut self, queue: Queue) {
        self.close(queue);
        let state = &mut self.states[queue as usize];
        state.groups.push_back(state.closed);
    }

    pub fn wait(&mut self, queue: Queue, pending: usize, accumulators: &[AccumulatorId], knowledge: &mut Knowledge) {
        let state = &mut self.states[queue as usize];
        let complete = state.groups.len().saturating_sub(pending);
        state.observed = state.groups.drain(..complete).next_back().unwrap_or(state.observed);
        let Some(agent) = state.agent else { return };
        let own = match queue {
            Queue::Copies => Own::Copies,
            Queue::TensorStores => Own::TensorStores,
            Queue::Mma => Own::Matrix,
        };
        knowledge.observe(own, Event { agent, time: state.observed });
        for id in accumulators {
            self.accumulators[*id]
                .owner
                .take_if(|owner| owner.event.agent == agent && owner.event.time <= state.observed);
        }
    }

    pub fn fence(&mut self, accumulators: &[AccumulatorId]) {
        accumulators.iter().for_each(|id| self.accumulators[*id].fenced = true);
    }

    /// Ordinary code uses an accumulator.
    pub fn touch(&mut self, id: AccumulatorId) -> Outcome {
        let accumulator = &mut self.accumulators[id];
        accumulator.fenced = false;
        let problem = "an accumulator is used before a wait has given it back";
        accumulator.owner.map_or(Ok(()), |owner| Err(Fault::between(problem, owner)))
    }

    /// The thread takes part in the matrix instruction `write`, which is in the queue of its group's first thread.
    pub fn join_multiply(&mut self, id: AccumulatorId, write: Access) -> Outcome {
        let (state, accumulator) = (&mut self.states[Queue::Mma as usize], &mut self.accumulators[id]);
        ensure!(accumulator.fenced, "no matrix fence names the accumulators since their last other use");
        ensure!(
            state.closed + 1 == write.event.time,
            "the threads of a matrix instruction have not committed together"
        );
        state.agent = Some(write.event.agent);
        accumulator.owner = Some(write);
        Ok(())
    }
}
