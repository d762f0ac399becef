//! The options of `tensile` and `import`.

use crate::cli::values;
use clap::Args;
use std::num::NonZeroUsize;
use std::path::PathBuf;

/// A Tensile file, and what changes its meaning.
#[derive(Args)]
pub(in crate::cli) struct FileOptions {
    /// A Tensile configuration, or a logic file
    #[arg(value_name = "CONFIG.yaml")]
    pub(in crate::cli) config: PathBuf,
    /// Take the sizes from this list of ProblemSizes
    #[arg(long, value_name = "SIZES.yaml")]
    pub(in crate::cli) sizes: Option<PathBuf>,
    /// Keep only this many sizes of each group, the smallest
    #[arg(long, value_name = "N")]
    pub(in crate::cli) max_sizes: Option<NonZeroUsize>,
    /// Override the file's GlobalParameters
    #[arg(long, value_name = "K=V", num_args = 1.., value_parser = assignment)]
    pub(in crate::cli) global_parameters: Vec<(String, String)>,
}

#[derive(Args)]
pub(in crate::cli) struct Tensile {
    #[command(flatten)]
    pub(in crate::cli) file: FileOptions,
    /// The folder for the results
    #[arg(value_name = "OUTDIR", required_unless_present = "describe")]
    pub(in crate::cli) folder: Option<PathBuf>,
    /// Print what each group means, as JSON, and run nothing
    #[arg(long)]
    pub(in crate::cli) describe: bool,
    /// cuda[:N], hip[:N], cpu or sim:TARGET [default: the first GPU, else cpu]
    #[arg(long)]
    pub(in crate::cli) device: Option<String>,
    /// The number of the GPU [default: the global parameter Device]
    #[arg(short = 'd', value_name = "N")]
    pub(in crate::cli) device_number: Option<u16>,
    /// Run only this many candidates of each group, the best by the cost model
    #[arg(long, value_name = "N")]
    pub(in crate::cli) max_candidates: Option<usize>,
    /// Start no more candidates after this long
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub(in crate::cli) budget: Option<f64>,
    /// The tuning file for einsmith's own choice [default: tunings.jsonl in the cache folder]
    #[arg(long, value_name = "FILE")]
    pub(in crate::cli) tunings: Option<PathBuf>,
}

#[derive(Args)]
pub(in crate::cli) struct Import {
    #[command(flatten)]
    pub(in crate::cli) file: FileOptions,
    /// What to write schedules for [default: the file's architecture, gfx942 and sm_90a]
    #[arg(long, value_delimiter = ',')]
    pub(in crate::cli) target: Vec<String>,
    /// Also add the table of a logic file to this tuning file
    #[arg(long, value_name = "FILE")]
    pub(in crate::cli) tunings: Option<PathBuf>,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected a name and a value, such as NumElementsToValidate=-1")?;
    Ok((key.trim().into(), value.trim().into()))
}
