//! A sweep as a Slurm job array, with a job that merges the shards after it.

use crate::api::{Error, files};
use itertools::Itertools;
use miette::Diagnostic;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// How many of a log's last lines are quoted.
const QUOTED_LINES: usize = 20;

/// A sweep to submit.
pub(crate) struct JobArray<'a> {
    /// The words that start einsmith.
    pub(crate) launcher: &'a [OsString],
    /// The arguments of the `tune` command that asks for it.
    pub(crate) arguments: &'a [OsString],
    pub(crate) shards: u32,
    /// The file that receives the results.
    pub(crate) tunings: &'a Path,
    /// Options for `sbatch`.
    pub(crate) options: &'a [String],
    /// Whether to return only once the merge has ended.
    pub(crate) wait: bool,
}

/// The jobs of a submitted sweep.
pub(crate) struct Submitted {
    pub(crate) array: String,
    pub(crate) merge: String,
    /// Holds the scripts, and each shard's log and results.
    pub(crate) folder: PathBuf,
    /// What went wrong in a sweep that was waited for.
    pub(crate) failures: Vec<SlurmError>,
}

#[derive(Debug, thiserror::Error, Diagnostic)]
pub(crate) enum SlurmError {
    #[error("cannot start sbatch")]
    #[diagnostic(
        code(slurm::missing),
        help("submit from a machine that has Slurm, or run each `--shard I/N` yourself")
    )]
    Missing(#[source] std::io::Error),
    #[error("sbatch failed for {}", script.display())]
    #[diagnostic(code(slurm::failed), help("its own message is above, or else in the logs beside the script"))]
    Failed { script: PathBuf },
    #[error("{job} failed{ending}")]
    #[diagnostic(code(slurm::job), help("its log is {}", log.display()))]
    Job { job: String, ending: String, log: PathBuf },
    #[error(transparent)]
    #[diagnostic(transparent)]
    File(#[from] Error),
}

/// The tuning file of one shard of the sweep whose files are in `folder`.
pub(crate) fn shard_file(folder: &Path, shard: u32) -> PathBuf {
    folder.join(format!("shard-{shard}.jsonl"))
}

/// Records that a shard has tuned all its problems. One that Slurm ends, or never starts, cannot record a failure.
pub(crate) fn mark_done(folder: &Path, shard: u32) -> Result<(), Error> {
    files::write(&done_file(folder, shard), b"")
}

fn done_file(folder: &Path, shard: u32) -> PathBuf {
    folder.join(format!("shard-{shard}.done"))
}

/// The failure of `job`, with the end of its log.
fn failure(job: String, log: PathBuf) -> SlurmError {
    let text = std::fs::read(&log).unwrap_or_default();
    let ending = match String::from_utf8_lossy(&text).trim_end().lines().tail(QUOTED_LINES).join("\n") {
        nothing if nothing.is_empty() => ", and logged nothing: Slurm may have cancelled it".to_owned(),
        lines => format!(":\n{lines}"),
    };
    SlurmError::Job { job, ending, log }
}

impl JobArray<'_> {
    pub(crate) fn submit(&self) -> Result<Submitted, SlurmError> {
        let beside = std::path::absolute(files::folder_of(self.tunings)).map_err(Error::writing(self.tunings))?;
        let folder = std::fs::create_dir_all(&beside)
            .and_then(|()| tempfile::Builder::new().prefix("einsmith-sweep-").tempdir_in(&beside));
        let folder = folder.map_err(Error::writing(self.tunings))?;

        let mut options = vec![format!("--array=1-{}", self.shards), "--job-name=einsmith-tune".into()];
        options.extend_from_slice(self.options);
        let (array, _) = sbatch(&folder.path().join("tune.sh"), &self.array_script(folder.path()), &options)?;
        let folder = folder.keep();

        // `afterany`, so that what the other shards found is kept when one fails or runs out of time.
        let mut options = vec![format!("--dependency=afterany:{array}"), "--job-name=einsmith-merge".into()];
        options.extend(self.options.iter().cloned().chain(self.wait.then(|| "--wait".into())));
        let (merge, is_merged) = sbatch(&folder.join("merge.sh"), &self.merge_script(&folder), &options)?;
        let failed = (1..=self.shards).filter(|&shard| self.wait && !done_file(&folder, shard).exists());
        let of_shard = |shard| failure(format!("shard {shard}"), folder.join(format!("shard-{shard}.log")));
        let mut failures = failed.map(of_shard).collect_vec();
        if !is_merged && failures.is_empty() {
            failures.push(failure("the merge".into(), folder.join("merge.log")));
        }
        Ok(Submitted { array, merge, folder, failures })
    }

    fn array_script(&self, folder: &Path) -> Vec<u8> {
        let (command, folder) = (words(self.launcher.iter().chain(self.arguments)), words([folder]));
        let task = br#""$SLURM_ARRAY_TASK_ID""#;
        let parts: [&[u8]; _] = [
            b"#!/bin/sh\nexec ",
            &command,
            b" --slurm-folder ",
            &folder,
            b" --slurm-task ",
            task,
            b" >",
            &folder,
            b"/shard-",
            task,
            b".log 2>&1\n",
        ];
        parts.concat()
    }

    /// It ends with a failure if a shard failed, after merging those of the others.
    fn merge_script(&self, folder: &Path) -> Vec<u8> {
        let (launcher, tunings) = (words(self.launcher), words([self.tunings]));
        let (folder, shards) = (words([folder]), self.shards.to_string());
        let parts: [&[u8]; _] = [
            b"#!/bin/sh\nset -e\nexec >",
            &folder,
            b"/merge.log 2>&1\nset -- ",
            &folder,
            b"/shard-*.jsonl\n",
            &launcher,
            b" tune --tunings=",
            &tunings,
            b" --merge \"$@\"\nset -- ",
            &folder,
            b"/shard-*.done\n[ -e \"$1\" ] && [ $# -eq ",
            shards.as_bytes(),
            b" ] || { echo 'a shard failed: see its log'; exit 1; }\n",
        ];
        parts.concat()
    }
}

/// Writes and submits a script, and gives the job's number and whether `sbatch` succeeded. With `--wait`, that is whether
/// the job did.
fn sbatch(script: &Path, text: &[u8], options: &[String]) -> Result<(String, bool), SlurmError> {
    files::write(script, text)?;
    let mut command = Command::new("sbatch");
    command.args(["--parsable", "--output=/dev/null"]).args(options).arg(script).stderr(Stdio::inherit());
    let output = command.output().map_err(SlurmError::Missing)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let job = printed.trim().split(';').next().filter(|job| !job.is_empty());
    job.map(|job| (job.to_owned(), output.status.success()))
        .ok_or_else(|| SlurmError::Failed { script: script.to_owned() })
}

/// Words for a shell, each quoted so that it stays text.
fn words(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let quote = |word: &OsStr| {
        [b"'", &word.as_bytes().split(|&byte| byte == b'\'').collect_vec().join(&br"'\''"[..])[..], b"'"].concat()
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect_vec().join(&b' ')
}
