//! Which candidate of a problem is compiled next, and when to stop.
//!
//! Earlier winners come first, so that all the times that are compared come from one run. The cost model's ranking
//! follows. Once some of that has been timed, most candidates are small variations of the fastest so far, and then
//! of its rivals with other tiles.

use super::search::{Budget, Search, Trial};
use crate::api::Error;
use crate::api::job::Job;
use einsmith_compiler::Candidate;
use einsmith_compiler::schedule::{Named, Schedules};
use itertools::Itertools;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, Once, OnceLock};
use std::time::{Duration, Instant};

/// Candidates that are tried in search of one right result, however small the budget.
pub(super) const FEWEST_CANDIDATES: usize = 4;
/// Variations begin after this many candidates, if a third of them have been timed.
const CLIMB_AFTER: usize = 24;
/// How many of the fastest schedules are varied.
const LEADERS: usize = 3;
/// The leaders tend to share a tile, so each other tile's best is varied next, if it is within this factor of them.
const RIVALRY: f64 = 1.25;

/// One problem's candidates, shared by the threads that compile them and the one that times them.
pub(super) struct Queue {
    pub(super) job: Job,
    /// The most candidates that may be on their way at once.
    depth: usize,
    listing: Once,
    /// Why candidates could not be listed.
    failure: OnceLock<String>,
    state: Mutex<State>,
    changed: Condvar,
}

/// A schedule whose result was right.
struct Timed {
    schedule: String,
    seconds: f64,
    /// The tile of each statement.
    tiles: Vec<Named<u32>>,
}

impl Timed {
    fn of(trial: &Trial) -> Option<Timed> {
        let Schedules(statements) = trial.schedule.parse().ok()?;
        let tiles = statements.into_iter().map(|(_, schedule)| schedule.tile).collect();
        Some(Timed { schedule: trial.schedule.clone(), seconds: trial.seconds?, tiles })
    }
}

#[derive(Default)]
struct State {
    contenders: VecDeque<String>,
    /// The contenders that may still fail once.
    forgiven: HashSet<String>,
    ranked: VecDeque<String>,
    /// The untried variations of each schedule that has led.
    variations: HashMap<String, VecDeque<String>>,
    /// The schedules that have been taken, by earlier runs too.
    seen: HashSet<String>,
    most: usize,
    /// Fastest first.
    timed: Vec<Timed>,
    /// How many this run has taken, and what became of those that are back.
    taken: usize,
    trials: Vec<Trial>,
    deadline: Option<Instant>,
    is_closed: bool,
}

impl Queue {
    pub(super) fn new(search: &Search, budget: Budget, depth: usize) -> Queue {
        let contenders = VecDeque::from(search.contenders());
        let seen = search.tried().into_iter().chain(contenders.iter().cloned()).collect();
        let forgiven = contenders.iter().cloned().collect();
        let state = Mutex::new(State { contenders, forgiven, seen, most: budget.candidates, ..State::default() });
        let job = search.job.clone();
        Queue { job, depth, listing: Once::new(), failure: OnceLock::new(), state, changed: Condvar::new() }
    }

    /// Ranks the candidates, unless that has been done.
    pub(super) fn list(&self) {
        self.listing.call_once(|| {
            let ranked = self.legal(self.job.candidates());
            self.state().ranked = ranked;
        });
    }

    /// The next schedule to compile, once there is room for it; none if it would come too late or none is left.
    pub(super) fn take(&self) -> Option<String> {
        self.list();
        let mut state = self.state();
        loop {
            let waiting = state.taken - state.trials.len();
            let has_enough = state.contenders.is_empty() && state.seen.len() >= state.most;
            if state.is_closed || self.failure().is_some() || has_enough || state.is_late(waiting) {
                return None;
            }
            if let Some(leader) = state.unvaried_leader() {
                state.variations.insert(leader.clone(), VecDeque::new());
                drop(state);
                let variations = self.legal(leader.parse().map_or(Ok(vec![]), |leader| self.job.neighbours(&leader)));
                state = self.state();
                state.variations.insert(leader, variations);
            } else if waiting < self.depth
                && let Some(schedule) = state.next()
            {
                state.taken += 1;
                return Some(schedule);
            } else if state.unvaried_leader().is_some() {
                continue;
            } else if waiting == 0 {
                return None;
            } else {
                state = self.changed.wait(state).expect("no thread panics with the state");
            }
        }
    }

    /// Sets the time by which candidates must have been timed.
    pub(super) fn end_at(&self, deadline: Instant) {
        self.update(|state| state.deadline = Some(deadline));
    }

    /// Whether `schedule` gets a second try after its worker ended. An earlier winner does, since it may be innocent.
    pub(super) fn forgives(&self, schedule: &str) -> bool {
        self.state().forgiven.remove(schedule)
    }

    /// Learns what became of a schedule that was taken.
    pub(super) fn report(&self, trial: &Trial) {
        self.update(|state| {
            state.timed.extend(Timed::of(trial));
            state.timed.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            state.trials.push(trial.clone());
        });
    }

    /// Gives out no more.
    pub(super) fn close(&self) {
        self.update(|state| *state = State { is_closed: true, ..State::default() });
    }

    /// Why candidates could not be listed, which ends the search.
    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    fn legal(&self, listed: Result<Vec<Candidate>, Error>) -> VecDeque<String> {
        let fail = |error| self.failure.set(format!("the candidates cannot be listed: {error}"));
        let candidates = listed.map_err(fail).unwrap_or_default();
        candidates.iter().filter(|it| it.estimate.is_ok()).map(|it| it.schedules.to_string()).collect()
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the state")
    }
}

impl State {
    /// Whether another candidate would miss the deadline, by being compiled or by following those that are `waiting`.
    fn is_late(&self, waiting: usize) -> bool {
        // The lower median, since a first use and a hang take far longer than the rest.
        let usual = |seconds: fn(&Trial) -> f64| {
            let sorted = self.trials.iter().map(seconds).chain([0.0]).sorted_by(f64::total_cmp).collect_vec();
            sorted[(sorted.len() - 1) / 2]
        };
        let delay = || usual(|trial| trial.compiling).max(waiting as f64 * usual(|trial| trial.measuring));
        self.taken >= FEWEST_CANDIDATES
            && self.deadline.is_some_and(|deadline| Instant::now() + Duration::from_secs_f64(delay()) > deadline)
    }

    fn is_climbing(&self) -> bool {
        self.ranked.is_empty() || self.seen.len() >= CLIMB_AFTER && self.timed.len() >= CLIMB_AFTER / 3
    }

    /// The schedules to vary, in order: the fastest, and then their rivals.
    fn leaders(&self) -> Vec<String> {
        let Some(best) = self.timed.first().filter(|_| self.is_climbing()) else { return Vec::new() };
        let close = self.timed.iter().take_while(|timed| timed.seconds <= RIVALRY * best.seconds);
        let rivals = close.unique_by(|timed| &timed.tiles);
        self.timed.iter().take(LEADERS).chain(rivals).map(|timed| &timed.schedule).unique().cloned().collect()
    }

    /// The leader whose variations are wanted next, if they have not been listed.
    fn unvaried_leader(&self) -> Option<String> {
        let is_spent = |leader: &String| self.variations.get(leader).is_some_and(VecDeque::is_empty);
        self.leaders().into_iter().find(|leader| !is_spent(leader)).filter(|it| !self.variations.contains_key(it))
    }

    fn next(&mut self) -> Option<String> {
        if let Some(contender) = self.contenders.pop_front() {
            return Some(contender);
        }
        let leaders = self.leaders();
        let State { ranked, variations, seen, taken, .. } = self;
        let mut fresh = |list: &mut VecDeque<String>| {
            std::iter::from_fn(|| list.pop_front()).find(|schedule| seen.insert(schedule.clone()))
        };
        // Every third candidate comes from the ranking, which may hold a better kind of kernel.
        let from_ranking = if taken.is_multiple_of(3) { fresh(ranked) } else { None };
        from_ranking
            .or_else(|| leaders.iter().find_map(|leader| fresh(variations.get_mut(leader)?)))
            .or_else(|| fresh(ranked))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::cache::Cache;
    use crate::api::device::Destination;
    use crate::api::tunings::Tunings;
    use einsmith_compiler::program::NamedProblem;
    use einsmith_compiler::program::{Source, check};

    fn queue() -> Queue {
        let text = "contraction p(A: f32[m, k], B: f32[k, n]) -> C: f32[m, n] { C[m, n] = sum[k](A[m, k] * B[k, n]) }";
        let program = check(&Source::new("test", text)).unwrap().remove(0);
        let problem = NamedProblem::typical(program.signature()).problem(program.signature()).unwrap();
        let job = Job::new(&program, &Destination::of_target("sm_80").unwrap(), problem);
        let search = Search::new("test".into(), job, &Tunings::default(), &Cache::default());
        Queue::new(&search, Budget { seconds: 1.0, candidates: 40 }, 8)
    }

    /// Takes every candidate, and finds the one at `fastest` to be so.
    fn drain(queue: &Queue, fastest: usize) -> Vec<String> {
        let report = |(position, schedule): (usize, String)| {
            let seconds = Some(if position == fastest { 1.0 } else { 2.0 });
            queue.report(&Trial { schedule: schedule.clone(), seconds, ..Trial::default() });
            schedule
        };
        std::iter::from_fn(|| queue.take()).enumerate().map(report).collect()
    }

    #[test]
    fn the_ranking_comes_first_and_then_mostly_variations_of_the_fastest() {
        let queue = queue();
        let (taken, ranked) = (drain(&queue, 5), queue.legal(queue.job.candidates()));
        assert_eq!(taken.iter().unique().count(), 40);
        assert_eq!(taken[..CLIMB_AFTER], ranked.into_iter().unique().collect_vec()[..CLIMB_AFTER]);
        let variations = queue.legal(queue.job.neighbours(&taken[5].parse().unwrap()));
        assert!(taken[CLIMB_AFTER + 1..][..2].iter().all(|schedule| variations.contains(schedule)));
    }

    #[test]
    fn the_best_of_each_other_close_tile_is_varied_after_the_fastest() {
        let times = [(8, 1, 1.0), (8, 2, 1.01), (8, 3, 1.02), (8, 4, 1.03), (16, 1, 1.1), (16, 2, 1.2), (32, 1, 1.3)];
        let trials = times.map(|(tile, stages, seconds)| Trial {
            schedule: format!("tile(m={tile}) stages({stages})"),
            seconds: Some(seconds),
            ..Trial::default()
        });
        let queue = queue();
        trials.iter().rev().for_each(|trial| queue.report(trial));
        assert_eq!(queue.state().leaders(), [0, 1, 2, 4].map(|place| trials[place].schedule.clone()));
    }

    #[test]
    fn a_panic_while_listing_is_the_failure_of_the_search() {
        let mut queue = queue();
        // No problem that a user can give lacks its extents, so the planner panics on this one.
        queue.job.problem.extents.clear();
        assert_eq!(queue.take(), None);
        assert!(queue.failure().unwrap().starts_with("the candidates cannot be listed: internal error"));
    }

    #[test]
    fn past_the_deadline_only_the_fewest_are_compiled() {
        let queue = queue();
        queue.end_at(Instant::now());
        assert_eq!(drain(&queue, 0).len(), FEWEST_CANDIDATES);
    }
}
