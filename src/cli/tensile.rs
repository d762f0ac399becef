//! `tensile` and `import`.

use super::claims::Claims;
use super::options::read_tunings;
use super::output::{self, note};
use super::{Invocation, values};
use crate::api::cache::Cache;
use crate::api::device::Destination;
use crate::api::tunings::Tunings;
use crate::api::{Error, files};
use crate::tensile::{self, File, Session};
use clap::Args;
use einsmith_compiler::target::Target;
use einsmith_runtime::Device;
use itertools::Itertools;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// What `import` writes schedules for, besides the file's own architecture.
const USUAL_TARGETS: [&str; 2] = ["gfx942", "sm_90a"];

/// Where in its folder `tensile` writes, and how far down from there.
const RESULT_FOLDERS: [&str; 4] = ["1_BenchmarkProblems", "2_BenchmarkData", "3_LibraryLogic", "4_LibraryClient"];
const RESULT_DEPTH: usize = 3;

/// A Tensile file, and what changes its meaning.
#[derive(Args)]
struct FileOptions {
    /// A Tensile configuration, or a logic file
    #[arg(value_name = "CONFIG.yaml")]
    config: PathBuf,
    /// Take the sizes from this list of ProblemSizes
    #[arg(long, value_name = "SIZES.yaml")]
    sizes: Option<PathBuf>,
    /// Keep only this many sizes of each group, the smallest
    #[arg(long, value_name = "N")]
    max_sizes: Option<NonZeroUsize>,
    /// Override the file's GlobalParameters
    #[arg(long, value_name = "K=V", num_args = 1.., value_parser = assignment)]
    global_parameters: Vec<(String, String)>,
}

#[derive(Args)]
pub(super) struct Tensile {
    #[command(flatten)]
    file: FileOptions,
    /// The folder for the results
    #[arg(value_name = "OUTDIR", required_unless_present = "describe")]
    folder: Option<PathBuf>,
    /// Print what each group means, as JSON, and run nothing
    #[arg(long)]
    describe: bool,
    /// cuda[:N], hip[:N], cpu or sim:TARGET [default: the first GPU, else cpu]
    #[arg(long)]
    device: Option<String>,
    /// The number of the GPU [default: the global parameter Device]
    #[arg(short = 'd', value_name = "N")]
    device_number: Option<u16>,
    /// Run only this many candidates of each group, the best by the cost model
    #[arg(long, value_name = "N")]
    max_candidates: Option<usize>,
    /// Start no more candidates after this long
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    budget: Option<f64>,
    /// The tuning file for einsmith's own choice [default: tunings.jsonl in the cache folder]
    #[arg(long, value_name = "FILE")]
    tunings: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Import {
    #[command(flatten)]
    file: FileOptions,
    /// What to write schedules for [default: the file's architecture, gfx942 and sm_90a]
    #[arg(long, value_delimiter = ',')]
    target: Vec<String>,
    /// Also add the table of a logic file to this tuning file
    #[arg(long, value_name = "FILE")]
    tunings: Option<PathBuf>,
}

pub(super) fn tensile(options: &Tensile, invocation: &Invocation) -> miette::Result<bool> {
    let file = options.file.read()?;
    let Some(folder) = options.folder.as_ref().filter(|_| !options.describe) else {
        output::write(file.describe().as_bytes())?;
        return Ok(true);
    };
    let mut claims = options.file.claims();
    claims.read_tunings(options.tunings.as_deref());
    claims.check("the results", earlier_results(folder))?;
    let device = options.open_device(&file, invocation)?;
    let session = Session {
        destination: Destination::of_device(device.info(), None)?,
        device,
        tunings: read_tunings(options.tunings.as_deref(), &Cache::of_user())?,
        max_candidates: options.max_candidates,
        max_sizes: options.file.max_sizes.map(usize::from),
        budget: options.budget.map(Duration::from_secs_f64),
    };
    tensile::run(&file, &session, folder, output::complain)
}

pub(super) fn import(options: &Import) -> miette::Result<()> {
    let (file, max_sizes) = (options.file.read()?, options.file.max_sizes.map(usize::from));
    options.file.claims().check("`--tunings`", &options.tunings)?;
    let usual = file.architecture().filter(|name| Target::named(name).is_some()).into_iter().chain(USUAL_TARGETS);
    let names = if options.target.is_empty() {
        usual.collect_vec()
    } else {
        options.target.iter().map(String::as_str).collect()
    };
    let targets: Vec<_> = names.into_iter().map(Destination::of_target).try_collect()?;
    let targets = targets.into_iter().unique_by(|destination| destination.target.name).collect_vec();
    let source = tensile::import(&file, &targets, max_sizes)?;
    if let Some(path) = &options.tunings {
        let rows = tensile::tunings(&file, &targets, max_sizes)?;
        let count = rows.len();
        Tunings::update(path, |tunings| rows.into_iter().for_each(|row| tunings.insert(row, |_| false)))?;
        note(format!("{count} tuned sizes are in {}", path.display()));
    }
    Ok(output::write(source.as_bytes())?)
}

/// The files in the folders of results, which a run may replace.
fn earlier_results(folder: &Path) -> Vec<PathBuf> {
    let inside = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect_vec();
    let mut level = RESULT_FOLDERS.map(|name| folder.join(name)).to_vec();
    let mut found = vec![];
    for _ in 0..RESULT_DEPTH {
        level = level.iter().flat_map(|folder| inside(folder)).collect();
        found.extend_from_slice(&level);
    }
    found
}

impl FileOptions {
    fn claims(&self) -> Claims {
        let mut claims = Claims::default();
        claims.read("the configuration", [&self.config]);
        claims.read("the list of sizes", &self.sizes);
        claims
    }

    fn read(&self) -> miette::Result<File> {
        let named = |path: &PathBuf| Ok::<_, Error>((path.display().to_string(), files::read_text(path)?));
        let (name, text) = named(&self.config)?;
        let mut file = File::read(&name, &text)?;
        if let Some((name, text)) = self.sizes.as_ref().map(named).transpose()? {
            file.replace_sizes(&name, &text)?;
        }
        self.global_parameters.iter().try_for_each(|(key, value)| file.set_global(key, value))?;
        file.notes.iter().for_each(note);
        Ok(file)
    }
}

impl Tensile {
    /// A GPU's number counts where `--device` gives none. The file's counts only if this machine has that GPU.
    fn open_device(&self, file: &File, invocation: &Invocation) -> Result<Arc<dyn Device>, Error> {
        let unnumbered = match self.device.as_deref() {
            Some(kind @ ("cuda" | "hip")) => format!("{kind}:0"),
            Some(name) => return invocation.open_device(Some(name)),
            None => invocation.open_device(None)?.info().id.clone(),
        };
        let Some((kind, _)) = unnumbered.split_once(':') else { return invocation.open_device(Some(&unnumbered)) };
        let name = |number: i64| format!("{kind}:{number}");
        let chosen = match (self.device_number, file.device_number()) {
            (Some(number), _) => name(number.into()),
            (None, Some(number @ 1..)) if einsmith_runtime::device_names().contains(&name(number)) => name(number),
            (None, Some(number @ 1..)) => {
                note(format!(
                    "the file asks for {}, which this machine lacks, so it runs on {unnumbered}",
                    name(number)
                ));
                unnumbered.clone()
            }
            (None, _) => unnumbered.clone(),
        };
        invocation.open_device(Some(&chosen))
    }
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected a name and a value, such as NumElementsToValidate=-1")?;
    Ok((key.trim().into(), value.trim().into()))
}
