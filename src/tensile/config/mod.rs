//! A whole file: a benchmark configuration, in either of its layouts, or a logic file.

mod variants;

use super::dialect::Dialect;
use super::error::{Note, Read, ReadError};
use super::fork::Fork;
use super::globals::Globals;
use super::node::{Node, Value};
use super::problem::ProblemType;
use super::sizes::{self, ProblemSizes, Size};
use itertools::Itertools;
use std::collections::HashMap;
use std::sync::Arc;

const TOP_KEYS: &str = "GlobalParameters BenchmarkProblems LibraryLogic LibraryClient TestParameters ProblemType
    BenchmarkCommonParameters ForkParameters BenchmarkFinalParameters";
const GROUP_KEYS: &str = "BenchmarkCommonParameters ForkParameters BenchmarkFinalParameters CustomKernels
    InitialSolutionParameters BenchmarkForkParameters JoinParameters BenchmarkJoinParameters";
const RETIRED_STAGES: [&str; 4] =
    ["InitialSolutionParameters", "BenchmarkForkParameters", "JoinParameters", "BenchmarkJoinParameters"];
const LOGIC_KEYS: &str = "ScheduleName ArchitectureName DeviceNames SolutionImportanceMin LibraryType";

/// The most groups in one file.
const MAX_GROUPS: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub globals: Globals,
    pub groups: Vec<Group>,
    /// Present if the file asks for logic files.
    pub logic: Option<LibraryLogic>,
    /// Whether the file asks for each size to be run again through the library.
    pub client: bool,
    pub notes: Vec<Note>,
    dialect: Dialect,
    /// How many groups have each problem name.
    counts: HashMap<String, usize>,
    size_count: u64,
}

/// The candidates and the sizes of one benchmark.
#[derive(Clone, Debug)]
pub struct Group {
    /// The problem's name, the group's number among those with that name, and what was chosen if there were several.
    pub name: String,
    pub problem: Arc<ProblemType>,
    pub fork: Arc<Fork>,
    pub sizes: ProblemSizes,
    /// From a logic file, the candidate that is best for each size.
    pub winners: Option<Vec<u64>>,
    dialect: Dialect,
}

#[derive(Clone, Debug)]
pub struct LibraryLogic {
    pub schedule_name: String,
    pub architecture: Option<String>,
}

impl Config {
    pub fn read(root: &Node) -> Read<Config> {
        let mut config = Config { dialect: Dialect::of(root), ..Config::default() };
        config.add_file(root).map_err(|error| config.dialect.name_in(error))?;
        Ok(config)
    }

    fn add_file(&mut self, root: &Node) -> Read<()> {
        match (&root.value, root.get("ProblemType")) {
            (Value::List(items), _) if items.len() >= 8 => {
                self.add_logic([&items[1], &items[2], &items[4], &items[5], &items[7]])
            }
            (Value::Map(_), Some(problem)) if root.entry("ExactLogic").is_some() => {
                let [name, architecture, solutions] =
                    ["ScheduleName", "ArchitectureName", "Solutions"].map(|key| root.require(key));
                self.add_logic([name?, architecture?, problem, solutions?, root.require("ExactLogic")?])
            }
            (Value::Map(_), _) => self.add_benchmarks(root),
            _ => Err(root.expected("a Tensile configuration or logic file")),
        }
    }

    fn add_benchmarks(&mut self, root: &Node) -> Read<()> {
        self.notes = root.unknown_keys("a section", TOP_KEYS)?;
        if let Some(globals) = root.get("GlobalParameters") {
            let notes = self.update_globals(globals)?;
            self.notes.extend(notes);
        }
        if let Some(logic) = root.entry("LibraryLogic") {
            self.notes.extend(logic.unknown_keys("a key of LibraryLogic", LOGIC_KEYS)?);
            self.logic = Some(LibraryLogic::read(logic.get("ScheduleName"), logic.get("ArchitectureName"))?);
        }
        self.client = root.entry("LibraryClient").is_some();
        if let Some(problem) = root.get("ProblemType") {
            let problem = self.read_problem(problem)?;
            return self.add_group(&problem, root);
        }
        for entry in root.require("BenchmarkProblems")?.list()? {
            let (problem, groups) = entry.list()?.split_first().ok_or_else(|| entry.expected("a ProblemType"))?;
            let (problem, empty) = (self.read_problem(problem)?, [Node::null(entry.span)]);
            for group in if groups.is_empty() { &empty } else { groups } {
                self.note_keys(group)?;
                self.add_group(&problem, group)?;
            }
        }
        Ok(())
    }

    /// Takes the global parameters in the map `node`, and returns what there is to say about them.
    pub fn update_globals(&mut self, node: &Node) -> Read<Vec<Note>> {
        self.globals.update(node, self.dialect)
    }

    fn read_problem(&mut self, node: &Node) -> Read<Arc<ProblemType>> {
        let mut problem = ProblemType::read(node, self.dialect)?;
        self.notes.append(&mut problem.notes);
        Ok(Arc::new(problem))
    }

    fn note_keys(&mut self, group: &Node) -> Read<()> {
        if let Some(misplaced) = group.get("OperationType") {
            let text = "this ProblemType stands where a group belongs, so it counts as an empty group, as in Tensile";
            self.notes.push(misplaced.note(text));
            return Ok(());
        }
        self.notes.extend(group.unknown_keys("a key of a group", GROUP_KEYS)?);
        for stage in RETIRED_STAGES {
            let text = format!("{stage} is a retired search stage and is skipped; every fork runs on the final sizes");
            self.notes.extend(group.get(stage).filter(|node| node.is_on()).map(|node| node.note(text)));
        }
        Ok(())
    }

    fn add_group(&mut self, problem: &Arc<ProblemType>, group: &Node) -> Read<()> {
        let last_stage = group.get("BenchmarkFinalParameters").map(Node::list).transpose()?;
        let sizes = match last_stage.and_then(<[Node]>::first) {
            Some(first) if first.entry("ProblemSizes").is_some_and(Node::is_null) => ProblemSizes::default(),
            Some(first) => ProblemSizes::read(problem, first.require("ProblemSizes")?)?,
            None => ProblemSizes::fallback(problem),
        };
        let none = Node::null(group.span);
        let problems = variants::of(problem, group.get("BenchmarkFinalParameters").unwrap_or(&none), self.dialect)?;
        self.count(problems.len(), &sizes, group)?;
        self.push(problems, Fork::read(group)?, &sizes, None);
        Ok(())
    }

    /// Fails at `node` if the file cannot have this many more groups with these sizes.
    fn count(&mut self, groups: usize, sizes: &ProblemSizes, node: &Node) -> Read<()> {
        if self.groups.len() + groups > MAX_GROUPS {
            return Err(ReadError::Limit { what: "the number of groups", limit: MAX_GROUPS as u64, span: node.span });
        }
        self.size_count += groups as u64 * sizes.count();
        sizes::check_count(self.size_count, node)
    }

    fn add_logic(&mut self, [name, architecture, problem, solutions, table]: [&Node; 5]) -> Read<()> {
        let architecture = architecture.get("Architecture").unwrap_or(architecture);
        self.logic = Some(LibraryLogic::read(Some(name), Some(architecture))?);
        let (no_stage, problem) = (Node::null(problem.span), self.read_problem(problem)?);
        let fork = Fork::of_solutions(solutions.list()?, self.dialect.is_lite())?;
        let row = |row: &Node| match row.list()? {
            [size, best] if best.is_on() => {
                let winner = best.list()?[0].integer_in(0..=fork.count() as i64 - 1)?;
                Ok((Size::read(&problem, size)?, winner as u64))
            }
            _ => Err(row.expected("[size, [solution, speed]]")),
        };
        let (sizes, winners) = table.list()?.iter().map(row).process_results(|rows| rows.unzip())?;
        let (problems, sizes) = (variants::of(&problem, &no_stage, self.dialect)?, ProblemSizes::exact(sizes));
        self.count(problems.len(), &sizes, table)?;
        self.push(problems, fork, &sizes, Some(winners));
        Ok(())
    }

    /// Adds a group for each of `problems`, which are of one type and share a number.
    fn push(&mut self, problems: Vec<Arc<ProblemType>>, fork: Fork, sizes: &ProblemSizes, winners: Option<Vec<u64>>) {
        let (fork, are_several) = (Arc::new(fork), problems.len() > 1);
        let number = self.counts.entry(problems[0].name().into()).or_default();
        self.groups.extend(problems.into_iter().map(|problem| {
            let choice = if are_several { problem.name_of_choice() } else { String::new() };
            let (name, fork) = (format!("{}_{number:02}{choice}", problem.name()), Arc::clone(&fork));
            Group { name, problem, fork, sizes: sizes.clone(), winners: winners.clone(), dialect: self.dialect }
        }));
        *number += 1;
    }

    /// Gives every group the sizes of a separate file, a bare `ProblemSizes` list.
    pub fn replace_sizes(&mut self, list: &Node) -> Read<()> {
        self.size_count = 0;
        for group in &mut self.groups {
            (group.sizes, group.winners) = (ProblemSizes::read(&group.problem, list)?, None);
            // A later report would point into the wrong file.
            group.sizes.refusal.take().map_or(Ok(()), Err)?;
            self.size_count += group.sizes.count();
            sizes::check_count(self.size_count, list)?;
        }
        Ok(())
    }
}

impl Group {
    /// What to run, in order. The sizes of a grouped GEMM are one call, but each row of a logic file was tuned alone.
    pub fn calls(&self, limit: Option<usize>, sorted: bool) -> Vec<Size> {
        let sizes = self.sizes.kept(&self.problem, limit, sorted);
        if !self.problem.is_grouped() || sizes.is_empty() {
            return sizes;
        }
        let together = if self.winners.is_some() { 1 } else { sizes.len() };
        sizes.chunks(together).map(|members| Size::of_group(&self.problem, members.to_vec())).collect()
    }

    /// Fails if the group asks for what einsmith lacks.
    pub fn check_supported(&self) -> Read<()> {
        let refusal = [&self.problem.refusal, &self.fork.refusal, &self.sizes.refusal].into_iter().flatten().next();
        refusal.map_or(Ok(()), |refusal| Err(self.dialect.name_in(refusal.clone())))
    }
}

impl LibraryLogic {
    fn read(name: Option<&Node>, architecture: Option<&Node>) -> Read<LibraryLogic> {
        Ok(LibraryLogic {
            schedule_name: name.map_or(Ok("Tensile"), Node::text)?.into(),
            architecture: architecture.map(Node::text).transpose()?.map(Into::into),
        })
    }
}
