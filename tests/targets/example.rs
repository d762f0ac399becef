//! The files of `examples/`, planned at the sizes that they give.

use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{NamedProblem, Program, Source, check};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::Target;
use einsmith_compiler::{CompileRequest, ProgramPlan};
use itertools::Itertools;

pub struct Example {
    /// The stem of its file.
    pub name: String,
    pub program: Program,
}

impl Example {
    pub fn named(name: &str) -> Example {
        let text = std::fs::read_to_string(format!("examples/{name}.contraction")).unwrap();
        Example { name: name.to_owned(), ..Example::of(&text) }
    }

    /// A contraction that has no file, and whose text stands for its name.
    pub fn of(text: &str) -> Example {
        Example { name: text.to_owned(), program: check(&Source::new("example", text)).unwrap().remove(0) }
    }

    pub fn all() -> Vec<Example> {
        let paths = std::fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path());
        let sources = paths.filter(|path| path.extension().is_some_and(|extension| extension == "contraction"));
        sources.sorted().map(|path| Example::named(path.file_stem().unwrap().to_str().unwrap())).collect()
    }

    /// The contractions of its file that follow the first.
    pub fn others(&self) -> Vec<Example> {
        let text = std::fs::read_to_string(format!("examples/{}.contraction", self.name)).unwrap();
        let programs = check(&Source::new("example", text)).unwrap().into_iter().skip(1);
        programs
            .map(|program| Example { name: format!("{}:{}", self.name, program.signature().name), program })
            .collect()
    }

    /// The plan that a user gets for the last `sizes` block, which is the one of a real workload.
    pub fn default_plan(&self, target: &'static Target) -> ProgramPlan {
        self.plan(target, self.program.sizes().last().unwrap(), &self.program.schedules(target))
    }

    pub fn plan(&self, target: &'static Target, sizes: &NamedProblem, schedules: &Schedules) -> ProgramPlan {
        let (program, mut builder) = (&self.program, self.program.signature().problem());
        sizes.sizes.iter().for_each(|(name, size)| _ = builder.size(name, *size).unwrap());
        sizes.scalars.iter().for_each(|(name, value)| _ = builder.scalar(name, value.0).unwrap());
        sizes.strides.iter().for_each(|(name, strides)| _ = builder.strides(name, strides).unwrap());
        let problem = &builder.build().unwrap();
        let (facts, units) = (Facts::of(program.signature(), problem, &[]), target.speeds.units);
        einsmith_compiler::plan(&CompileRequest { program, target, problem, facts, schedules, units, cap: None })
            .unwrap_or_else(|error| panic!("{} on {}: {error}", self.name, target.name))
    }
}
