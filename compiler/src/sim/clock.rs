//! Vector clocks: what each thread knows to have happened before now.
//!
//! Threads that meet learn the same things, so a clock is one shared vector plus the few events that only its thread
//! knows of. A barrier then costs one join, not one for each thread.

use std::rc::Rc;

/// Something whose actions are ordered: a thread, one of its queues, or the copies that complete on a barrier.
pub type Agent = u16;

/// A point in an agent's life. Times start at 1, so the default event is known to all.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub agent: Agent,
    pub time: u32,
}

/// The end of the launch before this one.
pub const PREVIOUS_LAUNCH: Event = Event { agent: 0, time: 1 };

/// The events that a thread can know of without being told.
#[derive(Clone, Copy)]
pub enum Own {
    /// Its own present.
    Now,
    Copies,
    TensorStores,
    Matrix,
    PreviousLaunch,
}

/// The latest known time of each agent; 0 past the end.
type Times = Rc<Vec<u32>>;

/// The events that happened before some point.
#[derive(Clone, Default)]
pub struct Clock {
    shared: Times,
    own: [Event; Own::PreviousLaunch as usize + 1],
}

impl Clock {
    pub fn knows(&self, event: Event) -> bool {
        self.shared.get(usize::from(event.agent)).is_some_and(|time| event.time <= *time)
            || self.own.iter().any(|own| own.agent == event.agent && event.time <= own.time)
    }

    /// What all of `clocks` were told.
    fn common<'c>(clocks: impl Iterator<Item = &'c Clock>) -> Clock {
        let shared = clocks.map(|clock| clock.shared.clone()).reduce(|a, b| {
            let is_within = |a: &Times, b: &Times| a.len() <= b.len() && a.iter().zip(b.iter()).all(|(a, b)| a <= b);
            if Rc::ptr_eq(&a, &b) || is_within(&a, &b) {
                a
            } else {
                Rc::new(a.iter().zip(b.iter()).map(|(a, b)| *a.min(b)).collect())
            }
        });
        Clock { shared: shared.unwrap_or_default(), ..Clock::default() }
    }
}

/// What a thread knows.
#[derive(Clone, Default)]
pub struct Knowledge {
    /// Everything that happened before now.
    pub all: Clock,
    /// The part that also happened before a proxy fence that happened before now.
    pub fenced: Clock,
}

impl Knowledge {
    /// The thread's present.
    pub fn now(&self) -> Event {
        self.all.own[Own::Now as usize]
    }

    pub fn observe(&mut self, own: Own, event: Event) {
        self.all.own[own as usize] = event;
    }

    /// Sets the thread's later actions apart from those that it has just made known.
    pub fn tick(&mut self) {
        self.all.own[Own::Now as usize].time += 1;
    }

    pub fn fence(&mut self) {
        self.fenced = self.all.clone();
        self.tick();
    }

    /// What every one of a group of threads knows.
    pub fn common<'k>(group: impl Iterator<Item = &'k Knowledge> + Clone) -> Knowledge {
        let all = Clock::common(group.clone().map(|knowledge| &knowledge.all));
        Knowledge { all, fenced: Clock::common(group.map(|knowledge| &knowledge.fenced)) }
    }
}

/// The join of many clocks.
#[derive(Default)]
struct Union {
    times: Vec<u32>,
    included: Vec<Times>,
}

impl Union {
    fn include(&mut self, clock: &Clock) {
        if !self.included.iter().rev().any(|included| Rc::ptr_eq(included, &clock.shared)) {
            join(&mut self.times, &clock.shared);
            self.included.push(clock.shared.clone());
        }
        clock.own.iter().filter(|event| event.time > 0).for_each(|event| self.note(*event));
    }

    fn note(&mut self, event: Event) {
        let agent = usize::from(event.agent);
        self.times.resize(self.times.len().max(agent + 1), 0);
        self.times[agent] = self.times[agent].max(event.time);
    }

    fn publish(&mut self) -> Lesson {
        let times = Rc::new(self.times.clone());
        let learned = self.included.drain(..).map(|included| (included, times.clone())).collect();
        Lesson { times, learned }
    }
}

fn join(times: &mut Vec<u32>, other: &[u32]) {
    times.resize(times.len().max(other.len()), 0);
    times.iter_mut().zip(other).for_each(|(time, other)| *time = (*time).max(*other));
}

/// Times to be added to many clocks.
#[derive(Default)]
struct Lesson {
    times: Times,
    /// Vectors before and after, so that clocks that shared one still do.
    learned: Vec<(Times, Times)>,
}

impl Lesson {
    fn teach(&mut self, clock: &mut Clock) {
        if let Some((_, after)) = self.learned.iter().rev().find(|(before, _)| Rc::ptr_eq(before, &clock.shared)) {
            clock.shared = after.clone();
        } else if !self.times.is_empty() {
            let mut times = Vec::clone(&clock.shared);
            join(&mut times, &self.times);
            let before = std::mem::replace(&mut clock.shared, Rc::new(times));
            self.learned.push((before, clock.shared.clone()));
        }
    }
}

/// Carries knowledge from the threads that arrive somewhere to those that wait there.
#[derive(Default)]
pub struct Channel {
    arriving: [Union; 2],
    published: [Lesson; 2],
}

impl Channel {
    /// Adds all that a thread knows.
    pub fn release(&mut self, knowledge: &mut Knowledge) {
        self.arriving[0].include(&knowledge.all);
        self.arriving[1].include(&knowledge.fenced);
        knowledge.tick();
    }

    /// Adds one event alone.
    pub fn note(&mut self, event: Event) {
        self.arriving[0].note(event);
    }

    /// Lets [`Channel::acquire`] see what has been added.
    pub fn publish(&mut self) {
        self.published = self.arriving.each_mut().map(Union::publish);
    }

    pub fn acquire(&mut self, knowledge: &mut Knowledge) {
        self.published[0].teach(&mut knowledge.all);
        self.published[1].teach(&mut knowledge.fenced);
    }
}

/// Hands out agents. Few kernels have many beyond their threads, which keeps clocks short.
pub struct Agents(pub Agent);

impl Agents {
    /// The first event of a new agent.
    pub fn fresh(&mut self) -> Event {
        self.0 += 1;
        Event { agent: self.0, time: 1 }
    }
}
