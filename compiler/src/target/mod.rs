//! What each target has, as data. Passes read these tables and never a target's name.

mod amd;
mod atom;
mod cards;
mod cpu;
mod nvidia;
mod simt;

pub use atom::{Argument, Completion, Family, Fragment, MmaAtom, OperandHome, Spelling};
pub use cpu::{DotInstruction, Level};
use einsmith_runtime::fork;
pub(crate) use nvidia::oldest_ptx;
use std::sync::LazyLock;

/// The widest access of one thread, in bytes.
pub const VECTOR_BYTES: u32 = 16;

/// The threads that a transposing load serves together, each with one column.
pub const TRANSPOSED_COLUMNS: u32 = 16;
/// The bytes that each of them names and gets.
pub const TRANSPOSED_BYTES: u32 = 8;
/// A thread's offset from the base that its sub-group shares must be below this, for a masked load to need no branch.
pub const WINDOW_BYTES: i64 = 1 << 31;

const KIB: u32 = 1 << 10;
const MIB: u64 = 1 << 20;

/// A kind of processor that code is compiled for.
#[derive(Clone, Debug)]
pub struct Target {
    /// The name that `--target` takes.
    pub name: &'static str,
    /// Which emitter makes its code.
    pub backend: Backend,
    /// Threads in a sub-group.
    pub wave: u32,
    /// What a work-group may use.
    pub limits: Limits,
    /// Its ways to copy and to synchronise, beyond loads, stores and barriers.
    pub features: Features,
    /// Its matrix instructions.
    pub mma: Vec<MmaAtom>,
    /// Forms of those that read shared memory, which take their first operand from registers instead.
    pub mma_from_registers: Vec<MmaAtom>,
    /// For the floor and the cost model: a typical product with this target, or [the card at hand](Target::on_card).
    pub speeds: Speeds,
}

impl Target {
    /// The registers that each thread can have when `blocks` work-groups of `threads` share a unit.
    pub fn launch_registers(&self, threads: u32, blocks: u32) -> u32 {
        // A unit's registers are divided between its four schedulers.
        let waves = (threads.div_ceil(self.wave) * blocks).next_multiple_of(4);
        (self.limits.registers_per_unit / (waves * self.wave) / 8 * 8).min(self.limits.registers_per_thread)
    }

    /// Whether it has the matrix instruction `atom`, in either form.
    pub fn has(&self, atom: &MmaAtom) -> bool {
        self.mma.contains(atom) || self.mma_from_registers.contains(atom)
    }

    /// The form of `atom` that takes its first operand from registers, if it has one.
    pub fn with_rows_in_registers(&'static self, atom: &'static MmaAtom) -> Option<&'static MmaAtom> {
        if !atom.a.is_shared() {
            return Some(atom);
        }
        self.mma_from_registers.iter().find(|twin| twin.shape == atom.shape && twin.spelling == atom.spelling)
    }

    /// Every target.
    pub fn all() -> &'static [Target] {
        static ALL: LazyLock<Vec<Target>> = LazyLock::new(|| {
            [nvidia::targets(), amd::targets(), cpu::targets(), simt::targets()].into_iter().flatten().collect()
        });
        fork::force(&ALL).as_slice()
    }

    /// The target that `--target` calls `name`; `cpu` is the best level of this machine.
    pub fn named(name: &str) -> Option<&'static Target> {
        let name = if name == "cpu" { *einsmith_runtime::Cpu::levels().first()? } else { name };
        Target::all().iter().find(|target| target.name == name)
    }

    /// This target with only the matrix instructions that its own version of PTX has, for a driver that knows no later one.
    pub fn for_oldest_driver(&'static self) -> &'static Target {
        static NARROWED: LazyLock<Vec<Target>> = LazyLock::new(|| {
            let narrow = |mut target: Target| {
                let Backend::Nvptx(version) = target.backend else { return None };
                target.mma.retain(|atom| oldest_ptx(atom) <= version);
                target.mma_from_registers.retain(|atom| oldest_ptx(atom) <= version);
                Some(target)
            };
            Target::all().iter().cloned().filter_map(narrow).collect()
        });
        fork::force(&NARROWED).iter().find(|target| target.name == self.name).unwrap_or(self)
    }
}

/// The emitter for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// PTX of this version, times ten, or of the later one that a kernel's matrix instruction needs.
    Nvptx(u32),
    /// An AMD code object.
    Amdgpu,
    /// An object for a CPU.
    Host,
    /// None: only the simulator runs it.
    Simulated,
}

/// The resources of a work-group and of the unit that runs it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Limits {
    pub threads_per_block: u32,
    pub threads_per_unit: u32,
    pub shared_per_block: u32,
    pub shared_per_unit: u32,
    /// Bytes of the unit's shared memory that each resident work-group takes beyond its own.
    pub shared_overhead: u32,
    /// In 32-bit registers, accumulator registers included.
    pub registers_per_thread: u32,
    /// In 32-bit registers.
    pub registers_per_unit: u32,
    /// Work-groups in a cluster; 1 without clusters.
    pub cluster: u32,
    /// Banks of shared memory, each 4 bytes wide.
    pub banks: u32,
    /// The threads, a bit for each, whose 16-byte reads the banks serve in their first cycle.
    pub first_readers: u32,
}

/// The optional statements of the thread form that a target runs, and the habits of its code generator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// `CopyAsync`.
    pub async_copy: bool,
    /// `CopyWave`, which then stands for every asynchronous copy.
    pub wave_copy: bool,
    /// `LoadTransposed`.
    pub transposing_load: bool,
    /// `LoadMatrices`.
    pub matrix_load: bool,
    /// `StoreMatrices`.
    pub matrix_store: bool,
    /// `TensorLoad` and `TensorStore`.
    pub tma: bool,
    /// `Roles`, `Elect`, named barriers, and barriers in shared memory.
    pub roles: bool,
    /// A role may set its own number of registers.
    pub role_registers: bool,
    /// A launch may start while the one before it ends.
    pub overlapped_launch: bool,
    /// `Op::Exp2` and `Op::Reciprocal`.
    pub exp2: bool,
    /// `Op::Pair` and `Op::AndXor`.
    pub half_pairs: bool,
    /// `Op::PickBytes`.
    pub picks_bytes: bool,
    /// `KeepOrder`: no later assembler orders its instructions, so the lowering may.
    pub keeps_order: bool,
    /// `Op::WidenE4m3`.
    pub widens_e4m3: bool,
    /// Its code generator may read several slices of operands before it multiplies one, even if they then spill.
    pub hoists_reads: bool,
    /// It lacks `Floor`, `RoundEven` and `f16` conversions, and its `MulAdd` rounds twice.
    pub basic_floats: bool,
}

/// The speeds of one product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speeds {
    /// Multiprocessors, compute units or cores.
    pub units: u32,
    /// Dies that take work-groups in turn, each with its own cache.
    pub chiplets: u32,
    /// Clock cycles a second under load.
    pub clock: f64,
    /// Bytes a second to and from memory.
    pub bandwidth: f64,
    /// Bytes in the last cache before memory.
    pub cache: u64,
    /// Scalar `f32` multiply-adds per cycle in one unit.
    pub f32_rate: u32,
    /// Scalar `f64` multiply-adds per cycle in one unit.
    pub f64_rate: u32,
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::Itertools;

    #[test]
    fn names_and_rows_are_distinct() {
        assert!(Target::all().iter().map(|target| target.name).all_unique());
        for target in Target::all() {
            assert!(target.mma.iter().map(|atom| &atom.spelling).all_unique(), "{}", target.name);
        }
    }
}
