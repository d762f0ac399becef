//! `GlobalParameters`: the data, the validation and the timing of a run.

use super::data::Fill;
use super::dialect::{Dialect, LITE_GLOBALS};
use super::error::{Note, Read};
use super::node::Node;
use super::problem::ProblemType;
use einsmith_runtime::{LARGEST_EXTENT, Number};
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

/// Those that are obeyed, then those for Tensile's build, its clocks and its printing, which change nothing here.
const KEYS: &str = "NumElementsToValidate ValidationMaxToPrint ValidationPrintValids NumBenchmarks SyncsPerBenchmark
    EnqueuesPerSync NumWarmups DataInitTypeAB DataInitTypeA DataInitTypeB DataInitTypeC DataInitTypeD DataInitTypeAlpha
    DataInitTypeBeta BoundsCheck CEqualD BufferOffsetA BufferOffsetB BufferOffsetC BufferOffsetD ExitOnFails PrintLevel
    PrintWinnersOnly PrintSolutionRejectionReason CSVExportWinner CSVMergeSameProblemID Device SortProblems
    PinClocks MinimumRequiredVersion

    Architecture AssemblerPath CMakeBuildType CMakeCXXFlags CMakeCFlags CheckDimOverflow ClientArgs ClientBuildPath
    ClientExecutionLockPath CodeFromFiles CodeObjectVersion ConvolutionVsContraction CpuThreads CustomKernelDirectory
    CxxCompiler DebugKernel DeviceLDS DictLibraryLogic DumpTensors EnableAsserts EnableDebugA EnableDebugB EnableDebugC
    EnableHalf ExitAfterKernelGen ExpandRanges FlushCount ForceGenerateKernel ForceRedoBenchmarkProblems
    ForceRedoLibraryClient ForceRedoLibraryLogic GenerateManifestAndExit GenerateSourcesAndExit GranularityThreshold
    HardwareMonitor IgnoreAsmCapCache KernelTime LazyLibraryLoading LegacyComponents LibraryFormat LibraryPrintDebug
    LibraryUpdateComment LibraryUpdateFile MaxDepthU MaxEnqueuesPerSync MaxFileName MaxLDS MaxWorkspaceSize MergeFiles
    MinFlopsPerSync NewClient NumMergedFiles PerformanceMetric Platform PreciseKernelTime PrintCodeCommands
    PrintConvolutionUsage PrintIndexAssignments PrintTensorA PrintTensorB PrintTensorC PrintTensorD PrintTensorRef
    PrintTiming PristineOnGPU RuntimeLanguage SeparateArchitectures ShortNames ShowProgressBar SleepPercent
    SolutionSelectionAlg ValidateLibrary WavefrontWidth";

/// Those of TensileLite's that change nothing here, and do not tell its files from Tensile's.
const MORE_LITE_GLOBALS: &str = "AsanBuild AsmDebug BuildIdKind ClientLogLevel DataInitSeed EnableMarker KeepBuildTmp
    LogicFormat MinKForGSU NumElementsToValidateWinner SaveTemps SkipSlowSolutionRatio SplitGSU UseEffLike";
static LITE_KEYS: LazyLock<String> = LazyLock::new(|| [KEYS, LITE_GLOBALS, MORE_LITE_GLOBALS].join(" "));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Globals {
    /// How many results to compare; `None` for all.
    pub elements_to_validate: Option<u64>,
    pub mismatches_to_print: usize,
    pub print_valids: bool,
    pub passes: u32,
    pub syncs: u32,
    pub enqueues: u32,
    pub warmups: u32,
    fill_ab: Fill,
    fill_operands: [Option<Fill>; 2],
    fill_results: [Fill; 2],
    /// Alpha and beta.
    scalars: [Fill; 2],
    /// Of E, the bias, and the scales of A, B, C, D and alpha.
    fill_additions: [Fill; 7],
    activation_arguments: [f64; 2],
    pub bounds_check: bool,
    pub c_equals_d: bool,
    offsets: [i64; 4],
    /// 0 to exit with success whatever fails, 2 to stop at the first failure.
    pub exit_on_fails: i64,
    pub print_level: i64,
    pub print_winners_only: bool,
    pub print_rejections: bool,
    pub csv_winner: bool,
    pub csv_merge: bool,
    pub device: Option<i64>,
    pub sort_problems: bool,
}

impl Default for Globals {
    fn default() -> Globals {
        Globals {
            elements_to_validate: Some(128),
            mismatches_to_print: 4,
            print_valids: false,
            passes: 1,
            syncs: 1,
            enqueues: 1,
            warmups: 0,
            fill_ab: Fill::Random,
            fill_operands: [None; 2],
            fill_results: [Fill::Random, Fill::Zero],
            scalars: [Fill::Two; 2],
            fill_additions: [Fill::Zero, Fill::Random, Fill::Two, Fill::Two, Fill::Two, Fill::Two, Fill::Random],
            activation_arguments: [2.0; 2],
            bounds_check: false,
            c_equals_d: false,
            offsets: [0; 4],
            exit_on_fails: 1,
            print_level: 1,
            print_winners_only: false,
            print_rejections: false,
            csv_winner: false,
            csv_merge: false,
            device: None,
            sort_problems: false,
        }
    }
}

impl Globals {
    /// Takes the values in the map `node`, and returns what there is to say about them.
    pub fn update(&mut self, node: &Node, dialect: Dialect) -> Read<Vec<Note>> {
        let mut notes = node.unknown_keys("a global parameter", if dialect.is_lite() { &LITE_KEYS } else { KEYS })?;
        for (key, value) in node.map()?.iter().filter(|(_, value)| !value.is_null()) {
            match key.text()? {
                "PinClocks" if value.is_on() => {
                    notes.push(key.note("PinClocks is ignored: einsmith never touches clocks"))
                }
                "MinimumRequiredVersion" if is_after_4_44(value.text()?) => {
                    notes.push(key.note("the file asks for a later Tensile than 4.44, whose format einsmith reads"));
                }
                name => self.set(name, value)?,
            }
        }
        Ok(notes)
    }

    fn set(&mut self, name: &str, value: &Node) -> Read<()> {
        let count = |least| Ok(value.integer_in(0..=1_000_000)?.max(least) as u32);
        let operand_fill = || if value.integer()? == -1 { Ok(None) } else { Fill::read(value).map(Some) };
        let offset = || value.integer_in(0..=LARGEST_EXTENT);
        match name {
            "NumElementsToValidate" => self.elements_to_validate = value.integer_in(-1..=i64::MAX)?.try_into().ok(),
            "ValidationMaxToPrint" => self.mismatches_to_print = value.integer()?.try_into().unwrap_or(usize::MAX),
            "ValidationPrintValids" => self.print_valids = value.flag()?,
            "NumBenchmarks" => self.passes = count(1)?,
            "SyncsPerBenchmark" => self.syncs = count(1)?,
            "EnqueuesPerSync" => self.enqueues = count(1)?,
            "NumWarmups" => self.warmups = count(0)?,
            "DataInitTypeAB" => self.fill_ab = Fill::read(value)?,
            "DataInitTypeA" => self.fill_operands[0] = operand_fill()?,
            "DataInitTypeB" => self.fill_operands[1] = operand_fill()?,
            "DataInitTypeC" => self.fill_results[0] = Fill::read(value)?,
            "DataInitTypeD" => self.fill_results[1] = Fill::read(value)?,
            "DataInitTypeAlpha" => self.scalars[0] = Fill::read_scalar(value)?,
            "DataInitTypeBeta" => self.scalars[1] = Fill::read_scalar(value)?,
            "DataInitTypeE" => self.fill_additions[0] = Fill::read(value)?,
            "DataInitTypeBias" => self.fill_additions[1] = Fill::read(value)?,
            "DataInitTypeScaleA" => self.fill_additions[2] = Fill::read(value)?,
            "DataInitTypeScaleB" => self.fill_additions[3] = Fill::read(value)?,
            "DataInitTypeScaleC" => self.fill_additions[4] = Fill::read(value)?,
            "DataInitTypeScaleD" => self.fill_additions[5] = Fill::read(value)?,
            "DataInitTypeScaleAlphaVec" => self.fill_additions[6] = Fill::read(value)?,
            "DataInitValueActivationArgs" => {
                for (argument, given) in self.activation_arguments.iter_mut().zip(value.list()?) {
                    *argument = given.number()?;
                }
            }
            "BoundsCheck" => self.bounds_check = value.flag()?,
            "CEqualD" => self.c_equals_d = value.flag()?,
            "BufferOffsetA" => self.offsets[0] = offset()?,
            "BufferOffsetB" => self.offsets[1] = offset()?,
            "BufferOffsetC" => self.offsets[2] = offset()?,
            "BufferOffsetD" => self.offsets[3] = offset()?,
            "ExitOnFails" => self.exit_on_fails = value.integer_in(0..=2)?,
            "PrintLevel" => self.print_level = value.integer()?,
            "PrintWinnersOnly" => self.print_winners_only = value.flag()?,
            "PrintSolutionRejectionReason" => self.print_rejections = value.flag()?,
            "CSVExportWinner" => self.csv_winner = value.flag()?,
            "CSVMergeSameProblemID" => self.csv_merge = value.flag()?,
            "Device" => self.device = Some(value.integer_in(0..=1024)?),
            "SortProblems" => self.sort_problems = value.flag()?,
            _ => {}
        }
        Ok(())
    }

    /// The value of alpha (0) or beta (1).
    pub fn scalar(&self, problem: &ProblemType, which: usize) -> Number {
        let fill = if which == 1 && !problem.use_beta { Fill::Zero } else { self.scalars[which] };
        fill.scalar(problem.compute.element(), which as u64)
    }

    /// The numbers that an activation takes besides its argument.
    pub fn activation_arguments(&self, problem: &ProblemType) -> [Number; 2] {
        self.activation_arguments.map(|value| problem.compute.element().round(Number::Float(value)))
    }

    /// How many elements into its buffer A, B, C or D starts. In place, C lies where D does.
    pub fn offset(&self, tensor: usize) -> i64 {
        self.offsets[if self.c_equals_d && tensor == 2 { 3 } else { tensor }]
    }

    /// How a tensor starts: A, B, C, D, and then TensileLite's in their order. In place, D starts as C.
    pub fn fill(&self, tensor: usize) -> Fill {
        match tensor {
            0 | 1 => self.fill_operands[tensor].unwrap_or(self.fill_ab),
            2 | 3 => self.fill_results[usize::from(tensor == 3 && !self.c_equals_d)],
            _ => self.fill_additions.get(tensor - 4).copied().unwrap_or(Fill::Zero),
        }
    }
}

fn is_after_4_44(version: &str) -> bool {
    version.split('.').map_while(|part| part.parse::<u32>().ok()).gt([4, 44, 0])
}
