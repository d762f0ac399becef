//! Runs one cluster: each thread goes on until it must wait, and the one woken last goes next.
//!
//! So threads get as far ahead of each other as their synchronisation lets them, which is what exposes a missing wait.

mod barrier;
mod matrix;
pub mod tensor_copy;
mod transfer;

use super::access::{Access, Kind};
use super::clock::{Agents, Channel, Event, Knowledge, Own, PREVIOUS_LAUNCH};
use super::effect::{Collective, Effect, Group, Site, fixed};
use super::fault::{Fault, Outcome, Reporter, ensure};
use super::jit::Program;
use super::memory::{Global, POISON, Shared};
use super::queue::Queues;
use super::race::Actor;
use crate::range::Range;
use barrier::Barrier;
use einsmith_runtime::LaunchArg;
use itertools::Itertools;

/// The named barriers of a work-group.
const NAMED_BARRIERS: usize = 16;

pub struct Thread {
    pub frame: Vec<u64>,
    /// Its work-group's number in the cluster.
    pub block: usize,
    /// Its number in the launch.
    pub number: u32,
    pub knowledge: Knowledge,
    pub queues: Queues,
    resume: u32,
    /// What is left of its current run.
    sites: std::ops::Range<usize>,
    /// The statement that it is at; `None` once it has ended.
    statement: Option<u32>,
}

impl Thread {
    /// What the current statement does, complete at `event`.
    pub fn access(&self, kind: Kind, event: Event) -> Access {
        Access { kind, event, thread: self.number, statement: self.statement.unwrap_or_default() }
    }

    /// The thread as the maker of an access that is complete at `event`.
    pub fn actor(&self, kind: Kind, event: Event, cluster: &std::ops::Range<u32>) -> Actor<'_> {
        Actor { access: self.access(kind, event), knowledge: &self.knowledge, cluster: cluster.clone() }
    }
}

pub struct Block<'a> {
    pub shared: Shared<'a>,
    pub barriers: Vec<Barrier>,
    /// By agent, the last action on this work-group's memory that it must know of before it ends.
    outstanding: Vec<Option<Access>>,
}

impl Block<'_> {
    /// Requires the work-group to outlive `access`.
    pub fn must_outlive(&mut self, access: Access) {
        let agent = usize::from(access.event.agent);
        self.outstanding.resize(self.outstanding.len().max(agent + 1), None);
        self.outstanding[agent] = Some(access);
    }
}

/// Threads that wait for the rest of their group.
#[derive(Default)]
struct Meeting {
    present: Vec<usize>,
    /// Those that count, and have gone on.
    passed: usize,
    expected: usize,
}

pub struct Cluster<'a, 'g> {
    pub program: &'a Program,
    pub global: &'a mut Global<'g>,
    pub threads: Vec<Thread>,
    /// The numbers in the launch of its threads.
    pub numbers: std::ops::Range<u32>,
    pub blocks: Vec<Block<'a>>,
    pub agents: Agents,
    pub ready: Vec<usize>,
    /// The thread that is acting, and that a fault is laid to.
    pub current: usize,
    meetings: Vec<Meeting>,
    order: fastrand::Rng,
}

impl<'a, 'g> Cluster<'a, 'g> {
    /// The cluster that starts at the work-group `first_block`. It takes over the memory of `spare_frames`.
    pub fn new(
        program: &'a Program,
        global: &'a mut Global<'g>,
        first_block: u32,
        spare_frames: Vec<Vec<u64>>,
    ) -> Self {
        let kernel = &program.kernel;
        let (mut agents, mut spare_frames) = (Agents(PREVIOUS_LAUNCH.agent), spare_frames.into_iter());
        let threads =
            Vec::from_iter((0..kernel.cluster).cartesian_product(0..kernel.threads).map(|(block, thread)| {
                let mut frame = spare_frames.next().unwrap_or_else(|| vec![0; program.frame_words]);
                frame.fill(u64::from_le_bytes([POISON; 8]));
                frame[fixed::ZERO] = 0;
                frame[fixed::THREAD] = thread.into();
                frame[fixed::WAVE] = (thread / kernel.wave).into();
                frame[fixed::BLOCK] = (first_block + block).into();
                for (word, arg) in frame[fixed::PARAMS..].iter_mut().zip(global.args) {
                    *word = if let LaunchArg::Word(bits) = arg { *bits } else { 0 };
                }
                let mut knowledge = Knowledge::default();
                knowledge.observe(Own::Now, agents.fresh());
                let (number, queues) =
                    ((first_block + block) * kernel.threads + thread, Queues::new(program.accumulators));
                Thread {
                    frame,
                    block: block as usize,
                    number,
                    knowledge,
                    queues,
                    resume: 0,
                    sites: 0..0,
                    statement: None,
                }
            }));
        let block = |_| Block { shared: Shared::new(kernel), barriers: Vec::new(), outstanding: Vec::new() };
        let mut order = fastrand::Rng::with_seed(first_block.into());
        let mut waves: Vec<_> = (0..threads.len()).step_by(kernel.wave as usize).collect();
        order.shuffle(&mut waves);
        Cluster {
            program,
            global,
            numbers: threads[0].number..threads[0].number + threads.len() as u32,
            blocks: (0..kernel.cluster).map(block).collect(),
            agents,
            ready: waves.into_iter().flat_map(|first| first..threads.len().min(first + kernel.wave as usize)).collect(),
            current: 0,
            meetings: Vec::new(),
            order,
            threads,
        }
    }

    /// Runs every thread to its end, and gives back their frames; or reports a fault.
    pub fn run(mut self) -> Result<Vec<Vec<u64>>, String> {
        let kernel = &self.program.kernel;
        while let Some(thread) = self.ready.pop() {
            self.run_thread(thread).map_err(|fault| {
                let culprit = &self.threads[self.current];
                fault.report(kernel, culprit.statement.map(|statement| (culprit.number, statement)))
            })?;
        }
        self.check_all_ended().and_then(|()| self.check_exits()).map_err(|fault| fault.report(kernel, None))?;
        Ok(self.threads.into_iter().map(|thread| thread.frame).collect())
    }

    fn run_thread(&mut self, id: usize) -> Outcome {
        let program = self.program;
        loop {
            self.current = id;
            let thread = &mut self.threads[id];
            if thread.sites.is_empty() {
                let Some(sites) = program.advance(&mut thread.frame, &mut thread.resume) else {
                    thread.statement = None;
                    return Ok(());
                };
                thread.sites = sites;
            }
            let Site { statement, effect } = &program.sites[thread.sites.start];
            thread.statement = Some(*statement);
            if !self.perform(effect)? {
                return Ok(());
            }
            self.threads[id].sites.start += 1;
        }
    }

    /// Whether the current thread has done the effect and can go on.
    fn perform(&mut self, effect: &Effect) -> Outcome<bool> {
        let thread = &mut self.threads[self.current];
        match *effect {
            Effect::Meet(group, ref collective) => return self.meet(group, collective),
            Effect::Pass(group) => self.pass(group)?,
            Effect::Wait { at, parity } => return self.wait(at, parity),
            Effect::Assume(value, range) => check_assumption("a value", value.get(&thread.frame), range)?,
            Effect::Load { ref to, size, from, mask } => self.load(to, size, from, mask)?,
            Effect::Store { ref values, size, to, mask } => self.store(values, size, to, mask)?,
            Effect::AtomicAdd { scalar, value, to, mask } => self.atomic_add(scalar, value, to, mask)?,
            Effect::CopyAsync { from, to, bytes, mask } => self.copy_async(from, to, bytes, mask)?,
            Effect::TensorLoad { map, ref origin, to, barrier, multicast } => {
                self.tensor_load(map, origin, to, barrier, multicast)?
            }
            Effect::TensorStore { map, ref origin, from, adds } => self.tensor_store(map, origin, from, adds)?,
            Effect::InitBarrier { at, count } => self.init_barrier(at, count)?,
            Effect::FenceBarrierInit => self.fence_barrier_init(),
            Effect::Arrive { at, peer, expect } => self.arrive(at, peer, expect)?,
            Effect::ArriveAfterCopies(at) => self.arrive_after_copies(at)?,
            Effect::Touch(accumulator) => thread.queues.touch(accumulator)?,
            Effect::Commit(queue) => thread.queues.commit(queue),
            Effect::WaitGroups { queue, pending, ref accumulators } => {
                thread.queues.wait(queue, pending, accumulators, &mut thread.knowledge)
            }
            Effect::MmaFence(ref accumulators) => thread.queues.fence(accumulators),
            Effect::ProxyFence => thread.knowledge.fence(),
            Effect::AwaitPreviousLaunch => thread.knowledge.observe(Own::PreviousLaunch, PREVIOUS_LAUNCH),
        }
        Ok(true)
    }

    /// Where the current thread's group meets, and its size.
    fn meeting_place(&self, group: Group) -> Outcome<(usize, usize)> {
        let (kernel, thread) = (&self.program.kernel, &self.threads[self.current]);
        let (per_block, barriers) = (kernel.threads as usize, 1 + thread.block * NAMED_BARRIERS);
        Ok(match group {
            Group::Cluster => (0, self.threads.len()),
            Group::Block => (barriers, per_block),
            Group::Named { id, threads } => {
                let id = id.get(&thread.frame);
                ensure!((1..NAMED_BARRIERS as i64).contains(&id), "there is no barrier numbered {id}");
                (barriers + id as usize, threads as usize)
            }
            Group::Run(len) => {
                let within = thread.frame[fixed::THREAD] as u32;
                let first = (within - within % len) as usize;
                // A sub-group may be busy with its own meeting while the others of its atom already wait.
                let run = 2 * (thread.block * per_block + first) + usize::from(len == kernel.wave);
                (1 + self.blocks.len() * NAMED_BARRIERS + run, (len as usize).min(per_block - first))
            }
        })
    }

    fn meet(&mut self, group: Group, collective: &Collective) -> Outcome<bool> {
        let (id, place) = (self.current, self.open_meeting(group)?);
        let meeting = &mut self.meetings[place];
        if let Some(first) = meeting.present.first().map(|first| &self.threads[*first])
            && first.sites.start != self.threads[id].sites.start
            && !matches!(group, Group::Named { .. })
        {
            let reporter = Reporter::new(&self.program.kernel);
            let other = reporter.threads(first.number, 1, first.statement.unwrap_or_default());
            return Err(Fault::new(format!("threads that must act together have diverged\n  waiting: {other}")));
        }
        meeting.present.push(id);
        self.close_meeting(place, collective)
    }

    fn pass(&mut self, group: Group) -> Outcome {
        let place = self.open_meeting(group)?;
        let meeting = &mut self.meetings[place];
        meeting.passed += 1;
        ensure!(meeting.passed < meeting.expected, "a barrier is passed twice before a thread waits at it");
        self.close_meeting(place, &Collective::Converge).map(drop)
    }

    /// The number of the meeting of the current thread's group.
    fn open_meeting(&mut self, group: Group) -> Outcome<usize> {
        let (place, expected) = self.meeting_place(group)?;
        if self.meetings.len() <= place {
            self.meetings.resize_with(place + 1, Meeting::default);
        }
        let meeting = &mut self.meetings[place];
        let is_first = meeting.present.len() + meeting.passed == 0;
        ensure!(
            is_first || meeting.expected == expected,
            "threads expect {} and {expected} at one barrier",
            meeting.expected
        );
        meeting.expected = expected;
        Ok(place)
    }

    /// Lets the threads of a meeting go on if all have come, and says whether they have.
    fn close_meeting(&mut self, place: usize, collective: &Collective) -> Outcome<bool> {
        let meeting = &mut self.meetings[place];
        if meeting.present.len() + meeting.passed < meeting.expected {
            return Ok(false);
        }
        let (mut present, id) = (std::mem::take(&mut meeting.present), self.current);
        meeting.passed = 0;
        self.act_together(collective, &mut present)?;
        for other in present.drain(..).filter(|other| *other != id) {
            self.threads[other].sites.start += 1;
            self.ready.push(other);
        }
        self.meetings[place].present = present;
        Ok(true)
    }

    fn act_together(&mut self, collective: &Collective, present: &mut [usize]) -> Outcome {
        let first = present.iter().fold(usize::MAX, |first, id| first.min(*id));
        let run = first..first + present.len();
        match *collective {
            Collective::Converge => Ok(()),
            Collective::Synchronize => {
                let mut channel = Channel::default();
                present.iter().for_each(|id| channel.release(&mut self.threads[*id].knowledge));
                channel.publish();
                present.iter().for_each(|id| channel.acquire(&mut self.threads[*id].knowledge));
                present.rotate_left(self.order.usize(..present.len()));
                Ok(())
            }
            Collective::Shuffle { to, value, lane } => self.shuffle(run, to, value, lane),
            Collective::LoadMatrices { ref to, row, transposed } => self.load_matrices(run, to, row, transposed),
            Collective::StoreMatrices { ref values, row, transposed } => {
                self.store_matrices(run, values, row, transposed)
            }
            Collective::LoadTransposed { ref to, piece, element } => self.load_transposed(run, to, piece, element),
            Collective::CopyWave { from, to, mask } => self.copy_wave(run, from, to, mask),
            Collective::Multiply(ref multiply) => self.multiply(run, multiply),
        }
    }

    fn check_all_ended(&self) -> Outcome {
        if self.threads.iter().all(|thread| thread.statement.is_none()) {
            ensure!(
                self.meetings.iter().all(|meeting| meeting.passed == 0),
                "no thread waits at a barrier that others have passed"
            );
            return Ok(());
        }
        let reporter = Reporter::new(&self.program.kernel);
        let runs = self.threads.chunk_by(|a, b| (a.block, a.statement) == (b.block, b.statement));
        let waiting = runs.filter_map(|run| Some(reporter.threads(run[0].number, run.len() as u32, run[0].statement?)));
        Err(Fault::new(format!("a deadlock\n  waiting: {}", waiting.format("\n  waiting: "))))
    }

    fn check_exits(&mut self) -> Outcome {
        for (block, threads) in self.blocks.iter().zip(self.threads.chunks_mut(self.program.kernel.threads as usize)) {
            let (mut channel, mut known) = (Channel::default(), Knowledge::default());
            threads.iter_mut().for_each(|thread| channel.release(&mut thread.knowledge));
            channel.publish();
            channel.acquire(&mut known);
            if let Some(access) = block.outstanding.iter().flatten().find(|access| !known.all.knows(access.event)) {
                let number = threads[0].frame[fixed::BLOCK];
                let problem = format!("work-group {number} may end while its shared memory is still in use");
                return Err(Fault::between(&problem, *access));
            }
        }
        Ok(())
    }
}

/// Checks a number against the range that the kernel's expressions were simplified with.
pub fn check_assumption(what: &str, value: i64, Range { min, max, multiple }: Range) -> Outcome {
    let holds = (min..=max).contains(&value) && value.unsigned_abs().is_multiple_of(multiple);
    ensure!(holds, "{what} is {value}, but was taken to be a multiple of {multiple} in {min}..={max}");
    Ok(())
}
