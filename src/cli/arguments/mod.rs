//! The commands and their options.

mod tensile;

use super::values::{self, Assignments, Shard, Threads};
use crate::api::generic::Types;
use crate::measure::tensor::TensorFile;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use einsmith_compiler::program::problem::Scalar;
use regex_lite::Regex;
use std::path::PathBuf;
pub(super) use tensile::{FileOptions, Import, Tensile};

/// A compiler for tensor contractions on NVIDIA and AMD GPUs and on CPUs.
#[derive(Parser)]
#[command(
    name = "einsmith",
    version,
    after_help = "Example:\n  einsmith run --einsum 'mk,kn->mn' --size m=64,n=64,k=64 --check"
)]
pub(super) struct CommandLine {
    #[command(subcommand)]
    pub(super) command: Command,
    /// The most CPU threads to use [default: all cores]
    #[arg(long, global = true, env = "EINSMITH_THREADS", value_name = "N", value_parser = values::threads)]
    pub(super) threads: Option<Threads>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Report all the errors of source files
    #[command(after_help = "Example:\n  einsmith check examples/matmul.contraction")]
    Check {
        /// The .contraction files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Format source files in place, keeping their comments
    #[command(after_help = "Example:\n  einsmith fmt --check examples/matmul.contraction")]
    Fmt {
        /// Change nothing, and fail if a file is not formatted
        #[arg(long)]
        check: bool,
        /// The .contraction files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Compile a contraction and run it on files or on random data
    #[command(
        after_help = "Example:\n  einsmith run examples/matmul.contraction --size m=100,n=64,k=32 --check --out c.npy"
    )]
    Run(Run),
    /// Write a contraction's IR, assembly or object code, or a kernel library
    #[command(after_help = "Example:\n  einsmith compile examples/matmul.contraction --target gfx942 --emit asm")]
    Compile(Compile),
    /// Show what bounds the time, what is fused, what would be faster, and the schedule
    #[command(
        after_help = "Example:\n  einsmith explain examples/matmul.contraction --target sm_90a --size m=4096,n=4096,k=4096"
    )]
    Explain(Explain),
    /// Print the source of a contraction's gradient
    #[command(after_help = "Example:\n  einsmith grad examples/linear.contraction --wrt W,bias")]
    Grad(Grad),
    /// Check and time contractions
    #[command(
        after_help = "Example:\n  einsmith bench --einsum 'mk,kn->mn' --size m=64,n=64,k=64 --json times.json --plot roofline.svg"
    )]
    Bench(Bench),
    /// Search for the fastest schedules, and keep them in the tuning file
    #[command(
        after_help = "Example:\n  einsmith tune --einsum 'mk,kn->mn' --size m=64,n=64,k=64 --budget 1 --tunings mine.jsonl"
    )]
    Tune(Tune),
    /// Run a benchmark configuration of AMD's Tensile
    #[command(after_help = "Example:\n  einsmith tensile examples/sgemm.yaml results --max-candidates 2")]
    Tensile(Tensile),
    /// Print a Tensile configuration or logic file as source
    #[command(after_help = "Example:\n  einsmith import examples/sgemm.yaml --target gfx942")]
    Import(Import),
    /// Serve an editor as a language server, on standard input and output
    #[command(after_help = "Example:\n  einsmith lsp --help")]
    Lsp {
        /// Has no effect; many editors pass it
        #[arg(long)]
        stdio: bool,
    },
    /// List the devices of this machine, and the targets
    #[command(after_help = "Example:\n  einsmith devices")]
    Devices,
    /// Show the size of the cache, or empty it
    #[command(after_help = "Example:\n  einsmith cache --clear")]
    Cache {
        /// Remove the compiled kernels and what `tune` has tried; the tuning file stays
        #[arg(long)]
        clear: bool,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  einsmith completions bash > einsmith.bash")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Compile and time the kernels that another command sends to standard input
    #[command(hide = true)]
    Worker {
        device: String,
        /// Check and time them as Tensile does
        #[arg(long)]
        tensile: bool,
    },
}

/// A contraction, from a file or from an einsum string.
#[derive(Args)]
#[group(skip)]
pub(super) struct ProgramOptions {
    /// FILE, or FILE:NAME for one of several contractions in it
    #[arg(value_name = "PROGRAM", group = "subject")]
    pub(super) file: Option<PathBuf>,
    #[command(flatten)]
    pub(super) einsum: EinsumOptions,
}

#[derive(Args)]
#[group(skip)]
pub(super) struct EinsumOptions {
    /// A contraction as numpy.einsum takes it; its operands are A, B, C…
    #[arg(long, value_name = "SUBSCRIPTS", group = "subject", allow_hyphen_values = true)]
    pub(super) einsum: Option<String>,
    /// The type of the tensors of --einsum, or of type parameters, also as T=bf16,I=i64 [default: that of the input files, else f32]
    #[arg(long, value_name = "TYPE")]
    pub(super) dtype: Option<Types>,
}

/// What turns a contraction into a problem.
#[derive(Args, Default)]
pub(super) struct ProblemOptions {
    /// Extents; naming one again starts another problem [default: the source's `sizes` blocks]
    #[arg(long, value_name = "m=8,n=9", value_parser = values::extents)]
    pub(super) size: Vec<Assignments<i64>>,
    /// The value of a scalar parameter [default: the one that it declares, else 1]
    #[arg(long, value_name = "alpha=2", value_parser = values::scalars)]
    pub(super) set: Vec<Assignments<Scalar>>,
    /// A tensor's strides, in elements [default: dense, in the declared order]
    #[arg(long, value_name = "A=512,1", value_parser = values::strides)]
    pub(super) stride: Vec<(String, Vec<i64>)>,
    /// The most temporary memory of a call; what needs more is computed in slices [default: what the device has free]
    #[arg(long, value_name = "2GB", value_parser = values::bytes)]
    pub(super) max_workspace: Option<u64>,
    /// The tuning file [default: tunings.jsonl in the cache folder, which EINSMITH_CACHE moves]
    #[arg(long, value_name = "FILE")]
    pub(super) tunings: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(super) struct Grad {
    #[command(flatten)]
    pub(super) program: ProgramOptions,
    /// The inputs whose gradients are wanted [default: every float tensor]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(super) wrt: Vec<String>,
    /// Extents, of which e0, e1… say how many axes `...` has
    #[arg(long, value_name = "e0=8,e1=9", value_parser = values::extents)]
    pub(super) size: Vec<Assignments<i64>>,
}

#[derive(Args)]
pub(super) struct ScheduleOption {
    /// Schedule items, such as 'tile(m=64, n=64) stages(3)'; they beat the source's
    #[arg(long, value_name = "ITEMS")]
    pub(super) schedule: Option<String>,
}

/// Where kernels run.
#[derive(Args)]
pub(super) struct DeviceOptions {
    /// cuda[:N], hip[:N], cpu or sim:TARGET [default: the first GPU, else cpu]
    #[arg(long)]
    pub(super) device: Option<String>,
    /// Compile for this one of the targets that the device runs [default: its best]
    #[arg(long)]
    pub(super) target: Option<String>,
}

/// The problems of a file, in place of a program.
#[derive(Args)]
pub(super) struct WorkloadOptions {
    /// A JSON file of workloads
    #[arg(long, value_name = "FILE", group = "subject", conflicts_with = "dtype")]
    pub(super) workloads: Option<PathBuf>,
    /// Take only the workloads whose name this matches
    #[arg(long, value_name = "REGEX")]
    pub(super) filter: Option<Regex>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(super) struct Run {
    #[command(flatten)]
    pub(super) program: ProgramOptions,
    #[command(flatten)]
    pub(super) device: DeviceOptions,
    #[command(flatten)]
    pub(super) problem: ProblemOptions,
    #[command(flatten)]
    pub(super) schedule: ScheduleOption,
    /// A tensor's data: a .npy, .npz or .safetensors file [default: seeded random values]
    #[arg(long = "in", value_name = "A=FILE[:KEY]", value_parser = values::input)]
    pub(super) inputs: Vec<(String, TensorFile)>,
    /// The seed of the random values
    #[arg(long, default_value_t = 0)]
    pub(super) seed: u64,
    /// Run the kernel of this library instead of compiling one
    #[arg(long, value_name = "FILE", conflicts_with_all = ["schedule", "target"])]
    pub(super) library: Option<PathBuf>,
    /// Write a result to a .npy file, or add it to a .npz or .safetensors file; once for each result
    #[arg(long, value_name = "[NAME=]FILE[:KEY]", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) out: Vec<String>,
    /// Compare each result with the reference evaluator's, and fail on a mismatch
    #[arg(long)]
    pub(super) check: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(super) struct Compile {
    /// FILE, or FILE:NAME for one of several contractions in it; a library takes any number
    #[arg(value_name = "PROGRAM", group = "subject")]
    pub(super) file: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) einsum: EinsumOptions,
    /// What to compile for, as `einsmith devices` lists; a library takes any number
    #[arg(long, required = true, value_delimiter = ',')]
    pub(super) target: Vec<String>,
    #[command(flatten)]
    pub(super) problem: ProblemOptions,
    #[command(flatten)]
    pub(super) schedule: ScheduleOption,
    /// What to write
    #[arg(long)]
    pub(super) emit: Emit,
    /// Where to write it [default: standard output, for text]
    #[arg(short, long, value_name = "FILE", required_if_eq("emit", "library"))]
    pub(super) output: Option<PathBuf>,
    /// With a library, also write a C header with a typed function for each contraction
    #[arg(long, value_name = "FILE")]
    pub(super) header: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Emit {
    /// The kernel IR, on tiles
    Ir,
    /// The kernel IR, on threads: what LLVM and the simulator are given
    ThreadIr,
    /// LLVM IR
    Llvm,
    /// PTX or assembly
    Asm,
    /// PTX, an AMD code object or a host object
    Object,
    /// A kernel library, which runs without the compiler
    Library,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(super) struct Explain {
    #[command(flatten)]
    pub(super) program: ProgramOptions,
    /// cuda[:N], hip[:N], cpu or sim:TARGET [default: the first GPU, else cpu]
    #[arg(long)]
    pub(super) device: Option<String>,
    /// A target, as `einsmith devices` lists [default: the device's]
    #[arg(long)]
    pub(super) target: Option<String>,
    #[command(flatten)]
    pub(super) problem: ProblemOptions,
    #[command(flatten)]
    pub(super) schedule: ScheduleOption,
    /// Print one JSON object in place of the text
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(super) struct Bench {
    #[command(flatten)]
    pub(super) program: ProgramOptions,
    #[command(flatten)]
    pub(super) workloads: WorkloadOptions,
    #[command(flatten)]
    pub(super) device: DeviceOptions,
    #[command(flatten)]
    pub(super) problem: ProblemOptions,
    /// Schedule items; given several times, each is timed on the same data, and '' is the compiler's choice
    #[arg(long, value_name = "ITEMS")]
    pub(super) schedule: Vec<String>,
    /// Megabytes of inputs that launches rotate through, so that no cache holds them; 0 times warm caches
    #[arg(long, value_name = "MB", default_value_t = crate::measure::harness::ROTATED_MEGABYTES)]
    pub(super) rotate: u32,
    /// Write the results in Google Benchmark's format
    #[arg(long, value_name = "FILE")]
    pub(super) json: Option<PathBuf>,
    /// Draw the results on a roofline
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,
    /// Print a line of JSON for each workload and wait for a line of input, so that a script can time a peer between
    #[arg(long)]
    pub(super) paced: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(super) struct Tune {
    #[command(flatten)]
    pub(super) program: ProgramOptions,
    #[command(flatten)]
    pub(super) workloads: WorkloadOptions,
    #[command(flatten)]
    pub(super) device: DeviceOptions,
    #[command(flatten)]
    pub(super) problem: ProblemOptions,
    #[command(flatten)]
    pub(super) schedule: ScheduleOption,
    /// The time for each problem, counted across interrupted runs
    #[arg(long, value_name = "SECONDS", default_value_t = 10.0, value_parser = values::seconds)]
    pub(super) budget: f64,
    /// The most candidates to try for each problem
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) max_candidates: Option<u32>,
    /// Forget what earlier runs tried on these problems
    #[arg(long)]
    pub(super) restart: bool,
    /// List the rejected candidates, each with its reason
    #[arg(long)]
    pub(super) rejected: bool,
    /// Append each candidate's estimate and time to a file, as JSON lines
    #[arg(long, value_name = "FILE")]
    pub(super) log: Option<PathBuf>,
    /// Tune only every Nth problem, from the Ith; I counts from 0 or from 1
    #[arg(long, value_name = "I/N", value_parser = values::shard)]
    pub(super) shard: Option<Shard>,
    /// Tune nothing, and merge these tuning files into the tuning file
    #[arg(long, value_name = "FILE", num_args = 1.., group = "subject")]
    pub(super) merge: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) slurm: SlurmOptions,
}

#[derive(Args)]
pub(super) struct SlurmOptions {
    /// Submit N shards to Slurm as a job array, and a job that merges them
    #[arg(long, value_name = "N", conflicts_with_all = ["shard", "merge"], value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) slurm: Option<u32>,
    /// An option for sbatch, such as --sbatch=--gpus=1
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    pub(super) sbatch: Vec<String>,
    /// Return only when the merge has ended, and fail if a shard did
    #[arg(long, requires = "slurm")]
    pub(super) wait: bool,
    /// The shard that this process of the job array tunes
    #[arg(long, hide = true, requires_all = ["slurm", "slurm_folder"])]
    pub(super) slurm_task: Option<u32>,
    /// Where the shards of the job array write
    #[arg(long, hide = true)]
    pub(super) slurm_folder: Option<PathBuf>,
}
