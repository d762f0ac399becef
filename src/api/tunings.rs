//! The tuning file: the best schedule found for each contraction, device and problem.
//!
//! It is a header and then one JSON object to a line, sorted, so that it diffs and merges line by line. Writers lock
//! it and replace it in one step, so readers need no lock.

use super::cache::Cache;
use super::device::Destination;
use super::error::one_line;
use super::job::{Job, Tuned};
use super::source::unspaced;
use super::warning::warn;
use super::{Error, files};
use einsmith_compiler::program::NamedProblem;
use einsmith_compiler::program::check;
use einsmith_compiler::program::{Program, Source};
use einsmith_compiler::schedule::Schedules;
use einsmith_runtime::Problem;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

const FORMAT: &str = "einsmith tunings";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
}

/// One line of the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tuning {
    contraction: String,
    target: String,
    device: String,
    #[serde(flatten)]
    pub(crate) problem: NamedProblem,
    /// The items that the search had to obey. A search without them may find better, so each keeps its own entry.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) given: String,
    /// None for a schedule that was imported and not timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    microseconds: Option<f64>,
    #[serde(with = "as_text")]
    pub(crate) schedule: Schedules,
    /// Fields that people or other tools have added, which are written back.
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

mod as_text {
    use super::Schedules;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(schedule: &Schedules, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(schedule)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Schedules, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// A contraction without its spaces, which a later release may place differently; a target; a device; a problem;
/// the items given.
type Key = (String, String, String, Vec<i64>, String, String);

impl Tuning {
    pub(crate) fn new(
        program: &Program,
        destination: &Destination,
        problem: &Problem,
        schedule: Schedules,
        seconds: Option<f64>,
    ) -> Tuning {
        Tuning {
            contraction: program.definition(),
            target: destination.target.name.to_owned(),
            device: destination.model.clone().unwrap_or_default(),
            problem: NamedProblem::of(program.signature(), problem),
            given: String::new(),
            microseconds: seconds.map(|seconds| (seconds * 1e9).round() / 1e3),
            schedule,
            others: Default::default(),
        }
    }

    fn key(&self) -> Key {
        let sizes = self.problem.sizes.values().copied().collect();
        let problem = serde_json::to_string(&self.problem).expect("plain data encodes");
        (unspaced(&self.contraction), self.target.clone(), self.device.clone(), sizes, problem, self.given.clone())
    }

    fn time(&self) -> f64 {
        self.microseconds.unwrap_or(f64::INFINITY)
    }

    /// Whether this release can compile its problem with its schedule.
    fn fits(&self) -> bool {
        let job = || {
            let program = check(&Source::new("tuning", &self.contraction)).ok()?.pop()?;
            let problem = self.problem.problem(program.signature()).ok()?;
            Some(Job::new(&program, &Destination::of_target(&self.target).ok()?, problem))
        };
        job().is_some_and(|job| job.fits(&self.schedule))
    }

    /// For each extent, the logarithm of how many times larger it is in one problem than in the other.
    fn distances(&self, other: &NamedProblem) -> impl Iterator<Item = f64> {
        let logarithm = |extent: &i64| (*extent as f64).max(0.5).ln();
        self.problem.sizes.values().zip(other.sizes.values()).map(move |(a, b)| (logarithm(a) - logarithm(b)).abs())
    }

    /// Whether it was tuned at these sizes and strides.
    pub(crate) fn is_for(&self, problem: &NamedProblem) -> bool {
        (&self.problem.sizes, &self.problem.strides) == (&problem.sizes, &problem.strides)
    }
}

impl Job {
    /// Lets the nearest of `tunings` that is legal, and obeys the items given, be the schedule.
    pub(crate) fn tuned(self, tunings: &[Tuning]) -> Job {
        let named = NamedProblem::of(self.program.signature(), &self.problem);
        let nearest = by_distance(tunings, &named, &self.given().to_string());
        let tuned = nearest.map(|tuning| Tuned { schedules: tuning.schedule.clone(), is_own: tuning.is_for(&named) });
        self.with_tuned(tuned.collect())
    }
}

/// The contents of a tuning file.
///
/// A key may have several schedules, the fastest first. One that does not fit this release may suit another that shares
/// the file, so it stays, but it must not push out a slower one that does fit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tunings(BTreeMap<Key, Vec<Tuning>>);

impl Tunings {
    /// As [`Tunings::read`], but a file that is not there is empty.
    pub(crate) fn read_if_present(path: Option<&Path>) -> Result<Tunings, Error> {
        path.filter(|path| path.exists()).map_or(Ok(Tunings::default()), Tunings::read)
    }

    /// The default tuning file. Nobody asked for it, so if it cannot be read there is a warning, and no tunings.
    pub(crate) fn of_cache(cache: &Cache) -> Arc<Tunings> {
        // One for the process, since a caller may make a compiler for each source, as the C library does.
        static LAST_READ: LastRead = LastRead(Mutex::new(None));
        static LAST_WARNING: AtomicU64 = AtomicU64::new(0);
        LAST_READ.refresh(cache.tunings().as_deref()).unwrap_or_else(|error| {
            let reason = one_line(&error);
            let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&reason);
            if LAST_WARNING.swap(digest, Ordering::Relaxed) != digest {
                warn(format!("{reason}; einsmith leaves the file as it is, and the compiler chooses each schedule"));
            }
            Arc::default()
        })
    }

    pub(crate) fn read(path: &Path) -> Result<Tunings, Error> {
        Tunings::parse_file(path, &files::read_text(path)?)
    }

    fn parse_file(path: &Path, text: &str) -> Result<Tunings, Error> {
        Tunings::parse(text).map_err(|(line, reason)| Error::Tunings { path: path.to_owned(), line, reason })
    }

    /// The tunings, or the number of a faulty line and its fault.
    pub(crate) fn parse(text: &str) -> Result<Tunings, (usize, String)> {
        let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let mut tunings = Tunings::default();
        let Some((first, header)) = lines.next() else { return Ok(tunings) };
        match serde_json::from_str::<Header>(header).ok().filter(|header| header.format == FORMAT) {
            Some(Header { version: VERSION, .. }) => {}
            Some(Header { version, .. }) => {
                return Err((first, format!("it has version {version}, and this release reads version {VERSION}")));
            }
            None => return Err((first, format!("a tuning file begins with {}", header_line()))),
        }
        // Two files that were simply joined have a second header.
        for (number, line) in lines.filter(|(_, line)| *line != header) {
            let tuning = serde_json::from_str(line);
            tunings.insert(tuning.map_err(|error| (number, error.to_string().replace(" line 1 ", " ")))?, |_| false);
        }
        Ok(tunings)
    }

    /// Applies `change` to the file at `path`, making it if need be, while no other process can.
    pub(crate) fn update(path: &Path, change: impl FnOnce(&mut Tunings)) -> Result<Tunings, Error> {
        let lock = fs::create_dir_all(files::folder_of(path))
            .and_then(|()| files::lock(path, File::options().append(true).create(true)));
        let _lock = lock.map_err(Error::writing(path))?;
        let mut tunings = Tunings::read(path)?;
        change(&mut tunings);
        for rivals in tunings.0.values_mut().filter(|rivals| rivals.len() > 1) {
            let mut has_winner = false;
            rivals.retain(|tuning| !(tuning.fits() && std::mem::replace(&mut has_winner, true)));
        }
        let lines =
            tunings.0.values().flatten().map(|tuning| serde_json::to_string(tuning).expect("plain data encodes"));
        let text: String = [header_line()].into_iter().chain(lines).map(|line| line + "\n").collect();
        files::write(path, text.as_bytes())?;
        Ok(tunings)
    }

    /// Adds `tuning`. An earlier one for its problem comes first if it is faster, unless it fits and `is_outdated`.
    pub(crate) fn insert(&mut self, tuning: Tuning, is_outdated: impl Fn(&Tuning) -> bool) {
        let rivals = self.0.entry(tuning.key()).or_default();
        rivals.retain(|old| match old.schedule == tuning.schedule {
            true => !(tuning.time() < old.time() || is_outdated(old)),
            false => !(is_outdated(old) && old.fits()),
        });
        if rivals.iter().all(|old| old.schedule != tuning.schedule) {
            rivals.insert(rivals.partition_point(|old| old.time() <= tuning.time()), tuning);
        }
    }

    pub(crate) fn merge(&mut self, other: Tunings) {
        other.0.into_values().flatten().for_each(|tuning| self.insert(tuning, |_| false));
    }

    /// The number of tuned problems.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The einsums that have tunings for the target of `destination`.
    pub(crate) fn einsums(&self, destination: &Destination) -> Vec<Program> {
        let same = self
            .0
            .iter()
            .filter(|(key, _)| kinship(key, destination).is_some() && key.0.starts_with("contractioneinsum("));
        let texts = same.unique_by(|(key, _)| &key.0).filter_map(|(_, rivals)| Some(&rivals.first()?.contraction));
        texts.filter_map(|text| check(&Source::new("tuning", text)).ok()?.pop()).filter(Program::is_einsum).collect()
    }

    /// The tunings of `program` that apply to `destination`: those of its own device if it has any, else of others
    /// with its target. A real device never takes the simulator's.
    pub(crate) fn of(&self, program: &Program, destination: &Destination) -> Vec<Tuning> {
        let (contraction, model) = (unspaced(&program.definition()), destination.model.as_deref());
        let related = self.0.iter().filter(|(key, _)| key.0 == contraction && kinship(key, destination).is_some());
        let same = related.min_set_by_key(|(key, _)| kinship(key, destination)).into_iter();
        let rank = |tuning: &&Tuning| (Some(&*tuning.device) != model, tuning.device == Destination::SIMULATOR);
        let usable =
            same.flat_map(|(_, rivals)| rivals).filter(|tuning| model.is_none() || rank(tuning) != (true, true));
        usable.min_set_by_key(rank).into_iter().cloned().collect()
    }
}

/// How far the target of `key` is from that of `destination`, if its tunings serve that.
fn kinship(key: &Key, destination: &Destination) -> Option<usize> {
    destination.target.lineage().position(|name| name == key.1)
}

/// The text of a tuning file that is read often, and what it held. Parsing costs far more than comparing.
struct LastRead(Mutex<Option<(String, Arc<Tunings>)>>);

impl LastRead {
    /// As [`Tunings::read_if_present`], but it parses only a text that differs from the last.
    ///
    /// It never waits for the lock, whose holder may be a thread that a fork left behind.
    fn refresh(&self, path: Option<&Path>) -> Result<Arc<Tunings>, Error> {
        let Some(path) = path.filter(|path| path.exists()) else { return Ok(Arc::default()) };
        let text = files::read_text(path)?;
        if let Ok(last) = self.0.try_lock()
            && let Some((_, tunings)) = last.as_ref().filter(|(known, _)| *known == text)
        {
            return Ok(Arc::clone(tunings));
        }
        let tunings = Arc::new(Tunings::parse_file(path, &text)?);
        if let Ok(mut last) = self.0.try_lock() {
            *last = Some((text, Arc::clone(&tunings)));
        }
        Ok(tunings)
    }
}

/// `tunings`, nearest to `problem` first: by the ratios of their extents, then by equal strides and scalars, and
/// those that were tuned under the items `given` before others.
pub(crate) fn by_distance<'a>(
    tunings: &'a [Tuning],
    problem: &NamedProblem,
    given: &str,
) -> impl Iterator<Item = &'a Tuning> + use<'a> {
    tunings.iter().sorted_by_cached_key(|tuning| {
        let distance = (tuning.distances(problem).sum::<f64>() * 1e9) as u64;
        (
            distance,
            tuning.problem.strides != problem.strides,
            tuning.problem.scalars != problem.scalars,
            tuning.given != given,
        )
    })
}

fn header_line() -> String {
    serde_json::to_string(&Header { format: FORMAT.into(), version: VERSION }).expect("plain data encodes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_parsed_again_only_when_it_changes() {
        let lines = include_str!("../../tests/fixtures/version-1.tunings.jsonl").lines().collect_vec();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tunings.jsonl");
        let last = LastRead(Mutex::default());
        let after_writing = |lines: &[&str]| {
            fs::write(&path, lines.join("\n")).unwrap();
            last.refresh(Some(&path))
        };

        let first = after_writing(&lines[..2]).unwrap();
        assert_eq!(first.len(), 1);
        assert!(Arc::ptr_eq(&first, &after_writing(&lines[..2]).unwrap()));
        assert_eq!(after_writing(&lines[..3]).unwrap().len(), 2);
        for _ in 0..2 {
            assert!(matches!(after_writing(&[lines[0], "{"]), Err(Error::Tunings { line: 2, .. })));
        }
        fs::remove_file(&path).unwrap();
        assert_eq!(last.refresh(Some(&path)).unwrap().len(), 0);
    }
}
