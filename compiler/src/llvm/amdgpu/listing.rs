//! What `explain` reads from a kernel's assembly: its main loop, its registers and its occupancy.

use crate::kernel::Kernel;
use crate::llvm::{Format, LlvmError, emit};
use crate::target::Target;
use indexmap::IndexMap;
use serde::Serialize;

/// The SIMDs of a unit.
const SIMDS: u32 = 4;

/// The machine code of a kernel for an AMD GPU, in numbers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MachineCode {
    /// The loop with the most matrix instructions, or else the longest, if there is one.
    pub main_loop: Option<LoopCounts>,
    /// Vector registers of a thread, accumulator registers included.
    pub vector_registers: u32,
    /// The accumulator registers among those.
    pub accumulator_registers: u32,
    /// Scalar registers of a wave.
    pub scalar_registers: u32,
    /// Scalar registers that were spilled, which go to lanes of a vector register.
    pub scalar_spills: u32,
    /// Bytes of scratch memory for each thread.
    pub scratch_bytes: u32,
    /// The most waves that share a SIMD, as registers and LDS allow.
    pub waves_per_simd: u32,
}

/// The instructions of one turn of a loop, without those of the loops inside it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct LoopCounts {
    pub basic_blocks: u32,
    /// MFMA or WMMA.
    pub matrix: u32,
    pub lds_reads: u32,
    pub lds_writes: u32,
    /// Loads from global memory, also straight into LDS.
    pub global_loads: u32,
    /// Stores and atomics in global memory.
    pub global_stores: u32,
    /// Moves to and from accumulator registers.
    pub accumulator_moves: u32,
    /// All other vector instructions.
    pub other_vector: u32,
    pub barriers: u32,
    pub waits: u32,
    /// All other scalar instructions.
    pub scalar: u32,
    /// All instructions.
    pub instructions: u32,
}

impl MachineCode {
    /// Compiles `kernel` for `target`, which is an AMD GPU, and counts.
    pub fn of(kernel: &Kernel, target: &Target) -> Result<MachineCode, LlvmError> {
        let assembly = emit(kernel, target, Format::Assembly)?;
        let assembly = String::from_utf8_lossy(&assembly);
        let figure = |name: &str| assembly.lines().find_map(|line| line.trim().strip_prefix(name)?.trim().parse().ok());
        let required = |name| figure(name).ok_or_else(|| LlvmError::Object(format!("its assembly has no `{name}`")));
        // LLVM's own figure leaves out that the waves of a work-group come and go together.
        let (waves, limits) = (kernel.threads.div_ceil(target.wave), target.limits);
        let by_registers: u32 = required("; Occupancy:")?;
        let groups = (by_registers * SIMDS / waves).min(limits.shared_per_unit / kernel.shared_bytes().max(1));
        Ok(MachineCode {
            main_loop: loops(&assembly).into_values().max_by_key(|counts| (counts.matrix, counts.instructions)),
            vector_registers: required(".vgpr_count:")?,
            accumulator_registers: figure("- .agpr_count:").unwrap_or(0),
            scalar_registers: required(".sgpr_count:")?,
            scalar_spills: required(".sgpr_spill_count:")?,
            scratch_bytes: required(".private_segment_fixed_size:")?,
            waves_per_simd: (groups.max(1) * waves).div_ceil(SIMDS),
        })
    }

    /// Lines of a topic and what is to be said of it.
    pub fn explain(&self) -> Vec<(String, String)> {
        let MachineCode { vector_registers, accumulator_registers, scalar_registers, scratch_bytes, .. } = self;
        let of_sums = match accumulator_registers {
            0 => String::new(),
            count => format!(" ({count} of them accumulator registers)"),
        };
        let registers =
            format!("{vector_registers} vector{of_sums}, {scalar_registers} scalar, {scratch_bytes} bytes of scratch");
        let lines = [("registers", registers), ("waves", format!("{} for each SIMD", self.waves_per_simd))];
        let main_loop = self.main_loop.map(|counts| ("main loop", counts.to_string()));
        main_loop.into_iter().chain(lines).map(|(topic, text)| (topic.to_owned(), text)).collect()
    }
}

/// The counts of each loop, by the name of its first block. LLVM's comments say which loop each block is in.
fn loops(assembly: &str) -> IndexMap<&str, LoopCounts> {
    let (mut loops, mut label, mut current) = (IndexMap::<&str, LoopCounts>::new(), "", None);
    for line in assembly.lines() {
        if line.starts_with(".L") || line.starts_with("; %bb.") {
            (label, current) = (line.trim_start_matches(".L").split(':').next().unwrap_or_default(), None);
        }
        let named = line.split_once("in Loop: Header=").and_then(|(_, rest)| rest.split(' ').next());
        if let Some(header) = named.or(line.contains("Loop Header:").then_some(label)) {
            current = Some(header);
            loops.entry(header).or_default().basic_blocks += 1;
        }
        let mnemonic = line.strip_prefix('\t').and_then(|code| code.split_whitespace().next());
        if let Some((header, mnemonic)) = current.zip(mnemonic.filter(|word| !word.starts_with(['.', ';']))) {
            loops[header].count(mnemonic);
        }
    }
    loops
}

impl LoopCounts {
    fn count(&mut self, mnemonic: &str) {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| mnemonic.starts_with(prefix));
        self.instructions += 1;
        *match () {
            () if starts(&["v_mfma", "v_wmma"]) => &mut self.matrix,
            () if starts(&["ds_read", "ds_load"]) => &mut self.lds_reads,
            () if starts(&["ds_write", "ds_store"]) => &mut self.lds_writes,
            () if starts(&["buffer_load", "global_load"]) => &mut self.global_loads,
            () if starts(&["global_store", "global_atomic"]) => &mut self.global_stores,
            () if starts(&["v_accvgpr"]) => &mut self.accumulator_moves,
            () if matches!(mnemonic, "s_barrier" | "s_barrier_signal") => &mut self.barriers,
            () if starts(&["s_wait", "s_barrier_wait"]) => &mut self.waits,
            () if starts(&["s_"]) => &mut self.scalar,
            () => &mut self.other_vector,
        } += 1;
    }
}

impl std::fmt::Display for LoopCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let LoopCounts { instructions, basic_blocks, matrix, other_vector, accumulator_moves, scalar, .. } = self;
        let LoopCounts { lds_reads, lds_writes, global_loads, global_stores, barriers, waits, .. } = self;
        let plural = |count: &u32| if *count == 1 { "" } else { "s" };
        writeln!(f, "{instructions} instructions in {basic_blocks} basic block{}", plural(basic_blocks))?;
        writeln!(
            f,
            "{matrix} matrix, {other_vector} other vector, {accumulator_moves} accumulator moves, {scalar} scalar"
        )?;
        writeln!(
            f,
            "{lds_reads} LDS reads, {lds_writes} LDS writes, {global_loads} global loads, {global_stores} global stores"
        )?;
        write!(f, "{barriers} barrier{}, {waits} wait{}", plural(barriers), plural(waits))
    }
}
