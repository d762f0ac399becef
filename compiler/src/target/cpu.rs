//! The CPU levels. A work-group is a task of one thread, and its shared memory is that task's scratch space.

use super::{Backend, Family, Features, KIB, Limits, MIB, Speeds, Target};
use einsmith_runtime::Element::{self, BF16, I8, I16, U8};

/// An instruction that takes its operands as 32-bit words, each with two or four neighbouring terms of one sum.
///
/// Integers are summed in 32 bits and wrap. Floats are summed in `f32`, and their subnormals are flushed.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct DotInstruction {
    /// Its name in the vendor's manual.
    pub name: &'static str,
    /// [`Family::Dot`] for one on vectors, and [`Family::Amx`] for one on tile registers.
    pub family: Family,
    /// The types of its two operands.
    pub operands: [Element; 2],
    /// Whether it adds to its sums, and so needs no addition after it.
    pub accumulates: bool,
    /// Its time with that addition, in `f32` multiply-adds of a vector.
    pub cost: u32,
    /// LLVM's intrinsic for whole registers.
    pub intrinsic: &'static str,
}

impl DotInstruction {
    /// The tile registers of a core.
    pub const TILES: u32 = 8;
    /// The rows of a tile register, and the words of each.
    pub const TILE_SIDE: u32 = 16;

    /// Whether it works on tile registers.
    pub fn takes_tiles(&self) -> bool {
        self.family == Family::Amx
    }

    /// The terms in a word.
    pub fn terms_of_a_word(&self) -> u32 {
        4 / self.operands[0].bytes()
    }

    /// The terms that it adds to each sum.
    pub fn terms(&self) -> u32 {
        self.terms_of_a_word() * if self.takes_tiles() { Self::TILE_SIDE } else { 1 }
    }
}

const fn on_vectors(name: &'static str, operands: [Element; 2], intrinsic: &'static str) -> DotInstruction {
    DotInstruction { name, family: Family::Dot, operands, accumulates: true, cost: 1, intrinsic }
}

const fn on_tiles(name: &'static str, operands: [Element; 2], intrinsic: &'static str) -> DotInstruction {
    DotInstruction { family: Family::Amx, cost: 32, ..on_vectors(name, operands, intrinsic) }
}

const fn pmaddwd(name: &'static str, intrinsic: &'static str) -> DotInstruction {
    DotInstruction { accumulates: false, cost: 2, ..on_vectors(name, [I16, I16], intrinsic) }
}

const VPDPBUSD: DotInstruction = on_vectors("vpdpbusd", [U8, I8], "llvm.x86.avx512.vpdpbusd.512");
const VPDPWSSD: DotInstruction = on_vectors("vpdpwssd", [I16, I16], "llvm.x86.avx512.vpdpwssd.512");
const VDPBF16PS: DotInstruction = on_vectors("vdpbf16ps", [BF16, BF16], "llvm.x86.avx512bf16.dpbf16ps.512");

/// What a CPU level has beyond the fields of its [`Target`]. Caches are the smallest that are common at the level.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    name: &'static str,
    /// LLVM's triple.
    pub triple: &'static str,
    /// LLVM's name for the processor.
    pub processor: &'static str,
    /// LLVM's names for what it has beyond that processor.
    pub extensions: &'static str,
    /// The level to which it only adds dot products. Schedules and tunings for that one serve it too.
    extends: Option<&'static Level>,
    /// Its dot products, the fastest of each family first.
    pub dots: &'static [DotInstruction],
    /// The constraint for a vector register in inline assembly.
    pub register_class: char,
    /// The size of a vector register.
    pub vector_bytes: u32,
    /// How many vector registers there are.
    pub registers: u32,
    /// Bytes in a core's first data cache.
    pub l1: u32,
    /// Bytes in a core's second cache.
    pub l2: u32,
    /// Whether a store of some of a vector's lanes is as quick as a whole one.
    pub lane_masks: bool,
    /// Whether it converts between floats and 64-bit integers a vector at a time.
    pub wide_conversions: bool,
    basic_floats: bool,
}

const BASELINE: Level = Level {
    name: "x86-64",
    triple: "x86_64-unknown-linux-gnu",
    processor: "x86-64",
    extensions: "",
    extends: None,
    dots: &[pmaddwd("pmaddwd", "llvm.x86.sse2.pmadd.wd")],
    register_class: 'x',
    vector_bytes: 16,
    registers: 16,
    l1: 32 * KIB,
    l2: 256 * KIB,
    lane_masks: false,
    wide_conversions: false,
    basic_floats: true,
};
const AVX2: Level = Level {
    name: "x86-64-v3",
    processor: "x86-64-v3",
    dots: &[pmaddwd("vpmaddwd", "llvm.x86.avx2.pmadd.wd")],
    vector_bytes: 32,
    l2: 512 * KIB,
    basic_floats: false,
    ..BASELINE
};
const AVX512: Level = Level {
    name: "x86-64-v4",
    processor: "x86-64-v4",
    dots: &[pmaddwd("vpmaddwd", "llvm.x86.avx512.pmaddw.d.512")],
    register_class: 'v',
    vector_bytes: 64,
    registers: 32,
    l2: 1024 * KIB,
    lane_masks: true,
    wide_conversions: true,
    ..AVX2
};
const VNNI: Level = Level {
    name: "x86-64-v4-vnni",
    extensions: "+avx512vnni",
    extends: Some(&AVX512),
    dots: &[VPDPBUSD, VPDPWSSD],
    ..AVX512
};
const AVX512_BF16: Level = Level {
    name: "x86-64-v4-bf16",
    extensions: "+avx512vnni,+avx512bf16",
    extends: Some(&VNNI),
    dots: &[VPDPBUSD, VPDPWSSD, VDPBF16PS],
    ..VNNI
};
const AMX: Level = Level {
    name: "x86-64-v4-amx",
    extensions: "+avx512vnni,+avx512bf16,+amx-tile,+amx-int8,+amx-bf16",
    extends: Some(&AVX512_BF16),
    dots: &[
        on_tiles("tdpbssd", [I8, I8], "llvm.x86.tdpbssd"),
        on_tiles("tdpbsud", [I8, U8], "llvm.x86.tdpbsud"),
        on_tiles("tdpbusd", [U8, I8], "llvm.x86.tdpbusd"),
        on_tiles("tdpbuud", [U8, U8], "llvm.x86.tdpbuud"),
        on_tiles("tdpbf16ps", [BF16, BF16], "llvm.x86.tdpbf16ps"),
        VPDPBUSD,
        VPDPWSSD,
        // On these processors it is slower than widening to `f32`.
        DotInstruction { cost: 4, ..VDPBF16PS },
    ],
    ..AVX512_BF16
};
const NEON: Level = Level {
    name: "aarch64",
    triple: "aarch64-unknown-linux-gnu",
    processor: "generic",
    dots: &[],
    wide_conversions: true,
    register_class: 'w',
    vector_bytes: 16,
    registers: 32,
    ..AVX2
};
const LEVELS: &[Level] = &[BASELINE, AVX2, AVX512, VNNI, AVX512_BF16, AMX, NEON];

impl Level {
    /// Its instruction of `family` for these operands.
    pub fn dot(&self, family: Family, operands: [Element; 2]) -> Option<&'static DotInstruction> {
        self.dots.iter().find(|dot| dot.family == family && dot.operands == operands)
    }
}

pub(super) fn targets() -> Vec<Target> {
    LEVELS.iter().map(target).collect()
}

fn target(level: &Level) -> Target {
    let (scratch, registers) = (256 << 20, level.registers * level.vector_bytes / 4);
    let limits = Limits {
        threads_per_block: 1,
        threads_per_unit: 1,
        shared_per_block: scratch,
        shared_per_unit: scratch,
        shared_overhead: 0,
        registers_per_thread: registers,
        registers_per_unit: registers,
        cluster: 1,
        banks: 1,
        first_readers: 1,
    };
    let f32_rate = level.vector_bytes / 4 * if level.basic_floats { 1 } else { 2 };
    let speeds = Speeds {
        units: 16,
        chiplets: 1,
        clock: 3e9,
        bandwidth: 1.2e11,
        cache: 32 * MIB,
        f32_rate,
        f64_rate: f32_rate / 2,
    };
    let features = Features { basic_floats: level.basic_floats, ..Features::default() };
    Target {
        name: level.name,
        backend: Backend::Host,
        wave: 1,
        limits,
        features,
        mma: Vec::new(),
        mma_from_registers: Vec::new(),
        speeds,
    }
}

impl Target {
    /// Its level, if it is a CPU.
    pub fn level(&self) -> Option<&'static Level> {
        LEVELS.iter().find(|level| level.name == self.name)
    }

    /// Its name, and then those of the targets whose schedules and tunings serve it, the nearest first.
    pub fn lineage(&self) -> impl Iterator<Item = &'static str> + use<> {
        let extended = std::iter::successors(self.level().and_then(|level| level.extends), |level| level.extends);
        [self.name].into_iter().chain(extended.map(|level| level.name))
    }
}
