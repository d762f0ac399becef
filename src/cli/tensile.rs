//! `tensile` and `import`.

use super::Invocation;
use super::arguments::{FileOptions, Import, Tensile};
use super::claims::Claims;
use super::options::read_tunings;
use super::output::{self, note};
use crate::api::cache::Cache;
use crate::api::device::Destination;
use crate::api::tunings::Tunings;
use crate::api::{Error, files};
use crate::tensile::{self, File, Session};
use einsmith_compiler::target::Target;
use einsmith_runtime::Device;
use itertools::Itertools;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// What `import` writes schedules for, besides the file's own architecture.
const USUAL_TARGETS: [&str; 2] = ["gfx942", "sm_90a"];

/// Where in its folder `tensile` writes, and how far down from there.
const RESULT_FOLDERS: [&str; 4] = ["1_BenchmarkProblems", "2_BenchmarkData", "3_LibraryLogic", "4_LibraryClient"];
const RESULT_DEPTH: usize = 3;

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
        launcher: invocation.workers_for(device.info()),
        device,
        tunings: read_tunings(options.tunings.as_deref(), &Cache::of_user())?,
        max_candidates: options.max_candidates,
        max_sizes: options.file.max_sizes.map(usize::from),
        budget: options.budget.map(Duration::from_secs_f64),
        print: output::say,
        report: output::complain,
    };
    tensile::run(&file, &session, folder)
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
