//! AMD GPUs. A unit is a compute unit on CDNA and a pair of them on RDNA, as HIP counts: four SIMDs either way.

use super::Argument::{self, A, Accumulator, B, Flag, Int};
use super::atom::pairings;
use super::{Backend, Completion, Family, Features, Fragment, KIB, Limits, MIB, MmaAtom, Speeds, Spelling, Target};
use crate::layout::Dim::{self, K, M, N, Reg, Thread};
use crate::layout::Layout;
use einsmith_runtime::Element::{
    self, BF16, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, F32, F64, I8, I16, I32, I64, U8,
};

pub(super) fn targets() -> Vec<Target> {
    vec![gfx90a(), gfx942(), gfx950(), gfx1100(), gfx1201()]
}

/// Speeds of one die of an MI250X.
fn gfx90a() -> Target {
    let mut mma = [cdna_atoms(512, 128), mfma(16, [I8; 2], I32, "i8", 512)].concat();
    mma.iter_mut().for_each(|atom| atom.flushes = matches!(atom.a.element, F16 | BF16));
    let speeds = Speeds {
        units: 110,
        chiplets: 1,
        clock: 1.7e9,
        bandwidth: 1.35e12,
        cache: 8 * MIB,
        f32_rate: 64,
        f64_rate: 64,
    };
    target("gfx90a", 64, cdna_limits(64), mma, speeds)
}

/// Speeds of an MI300X.
fn gfx942() -> Target {
    let xf32 = mfma(8, [F32; 2], F32, ".xf32", 512).into_iter().map(|atom| MmaAtom { tf32: true, ..atom }).collect();
    let mma = [cdna_atoms(1024, 128), xf32, cdna_byte_atoms([F8E4M3Fnuz, F8E5M2Fnuz])].concat();
    let speeds = Speeds {
        units: 304,
        chiplets: 8,
        clock: 1.7e9,
        bandwidth: 4.3e12,
        cache: 32 * MIB,
        f32_rate: 64,
        f64_rate: 64,
    };
    target("gfx942", 64, cdna_limits(64), mma, speeds)
}

/// Speeds of an MI355X.
fn gfx950() -> Target {
    let mut mma = [
        mfma(32, [F16; 2], F16, ".f16", 2048),
        mfma(32, [BF16; 2], BF16, ".bf16", 2048),
        mfma(64, [I8; 2], I32, ".i8", 4096),
        cdna_atoms(1024, 64),
        cdna_byte_atoms([F8E4M3, F8E5M2]),
    ]
    .concat();
    mma.extend(pairings([F8E4M3, F8E5M2]).into_iter().flat_map(scaled_mfma));
    let speeds =
        Speeds { units: 256, chiplets: 8, clock: 2e9, bandwidth: 6.5e12, cache: 32 * MIB, f32_rate: 64, f64_rate: 64 };
    let row = target("gfx950", 64, Limits { banks: 64, first_readers: 0x0ff0_f00f, ..cdna_limits(160) }, mma, speeds);
    Target { features: Features { wave_copy: true, transposing_load: true, ..row.features }, ..row }
}

/// Speeds of an RX 7900 XTX.
fn gfx1100() -> Target {
    let speeds = Speeds {
        units: 48,
        chiplets: 1,
        clock: 2.4e9,
        bandwidth: 0.87e12,
        cache: 96 * MIB,
        f32_rate: 128,
        f64_rate: 4,
    };
    target("gfx1100", 32, RDNA_LIMITS, rdna_atoms(16, 512, 512), speeds)
}

/// Speeds of an RX 9070 XT.
fn gfx1201() -> Target {
    let mut mma = rdna_atoms(8, 1024, 2048);
    mma.extend(pairings([F8E4M3, F8E5M2]).map(|inputs| wmma(8, inputs, I32, &f8_names(inputs), 2048)));
    let speeds =
        Speeds { units: 32, chiplets: 1, clock: 2.8e9, bandwidth: 0.6e12, cache: 64 * MIB, f32_rate: 128, f64_rate: 4 };
    target("gfx1201", 32, Limits { first_readers: 0xff, ..RDNA_LIMITS }, mma, speeds)
}

fn target(name: &'static str, wave: u32, limits: Limits, mma: Vec<MmaAtom>, speeds: Speeds) -> Target {
    let features =
        Features { exp2: true, picks_bytes: true, keeps_order: true, hoists_reads: true, ..Features::default() };
    Target { name, backend: Backend::Amdgpu, wave, limits, features, mma, mma_from_registers: Vec::new(), speeds }
}

const RDNA_LIMITS: Limits = Limits {
    threads_per_block: 1024,
    threads_per_unit: 2048,
    shared_per_block: 64 * KIB,
    shared_per_unit: 128 * KIB,
    shared_overhead: 0,
    registers_per_thread: 256,
    registers_per_unit: 192 * KIB,
    cluster: 1,
    banks: 32,
    first_readers: 0x00f0_000f,
};

fn cdna_limits(shared_kib: u32) -> Limits {
    let shared = shared_kib * KIB;
    Limits {
        shared_per_block: shared,
        shared_per_unit: shared,
        registers_per_thread: 512,
        registers_per_unit: 128 * KIB,
        ..RDNA_LIMITS
    }
}

/// The forms of MFMA that every generation has.
fn cdna_atoms(half_rate: u32, f64_rate: u32) -> Vec<MmaAtom> {
    [
        mfma(16, [F16; 2], F16, "f16", half_rate),
        mfma(16, [BF16; 2], I16, "bf16.1k", half_rate),
        mfma(4, [F32; 2], F32, "f32", 128),
        mfma(4, [F64; 2], F64, "f64", f64_rate),
    ]
    .concat()
}

/// The forms of MFMA on eight bytes a thread. The same names mean different 8-bit floats on each generation.
fn cdna_byte_atoms(floats: [Element; 2]) -> Vec<MmaAtom> {
    let floats = pairings(floats).map(|inputs| mfma(32, inputs, I64, &format!(".{}", f8_names(inputs)), 2048));
    [mfma(32, [I8; 2], I64, ".i8", 2048), floats.concat()].concat()
}

fn mfma(depth: u32, inputs: [Element; 2], lane: Element, suffix: &str, rate: u32) -> Vec<MmaAtom> {
    mfma_shapes(depth, inputs, rate, |shape| Spelling::Intrinsic {
        name: format!("llvm.amdgcn.mfma.{shape}{suffix}"),
        lane,
        arguments: vec![A, B, Accumulator, Int(0), Int(0), Int(0)],
    })
}

/// The block-scaled instructions, with every scale 1.
fn scaled_mfma(inputs: [Element; 2]) -> Vec<MmaAtom> {
    const UNIT_SCALE: Argument = Int(127);
    let [a, b] = inputs.map(|element| Int((element == F8E5M2).into()));
    mfma_shapes(128, inputs, 4096, |shape| Spelling::Intrinsic {
        name: format!("llvm.amdgcn.mfma.scale.{shape}.f8f6f4.v8i32.v8i32"),
        lane: I32,
        arguments: vec![A, B, Accumulator, a, b, Int(0), UNIT_SCALE, Int(0), UNIT_SCALE],
    })
}

/// The 16 x 16 x `depth` instruction and, but for `f64`, its 32 x 32 twin of half the depth.
fn mfma_shapes(depth: u32, [a, b]: [Element; 2], rate: u32, spell: impl Fn(&str) -> Spelling) -> Vec<MmaAtom> {
    let atom = |side: u32| {
        let (groups, held) = (64 / side, depth / 4);
        let k = groups * held;
        let operand = |element, along: Dim| {
            Fragment::in_registers(
                element,
                Layout::default().with(Thread, [(side, along, 1), (groups, K, held)]).with(Reg, [(held, K, 1)]),
            )
        };
        let run = if a == F64 { 1 } else { 4 };
        let threads = Layout::default().with(Thread, [(side, N, 1), (groups, M, run)]);
        let acc = Fragment::accumulator(a, threads.with(Reg, [(run, M, 1), (side / (groups * run), M, groups * run)]));
        MmaAtom {
            family: Family::Mfma,
            shape: [side, side, k],
            threads: 64,
            a: operand(a, M),
            b: operand(b, N),
            spelling: spell(&format!("{}.{side}x{side}x{k}", acc.element)),
            acc,
            completion: Completion::InOrder,
            tf32: false,
            flushes: false,
            short_sum: None,
            rate,
        }
        .checked()
    };
    [16, 32].into_iter().filter(|&side| side == 16 || a != F64).map(atom).collect()
}

/// The forms of WMMA that both generations have.
fn rdna_atoms(held: u32, half_rate: u32, integer_rate: u32) -> Vec<MmaAtom> {
    let halves = [wmma(held, [F16; 2], F16, "f16", half_rate), wmma(held, [BF16; 2], I16, "bf16", half_rate)];
    halves.into_iter().chain(pairings([I8, U8]).map(|inputs| wmma(held, inputs, I32, "iu8", integer_rate))).collect()
}

/// A thread holds `held` values of `k`: all 16 on RDNA 3, where the halves of a wave repeat each other, or 8 on RDNA 4.
///
/// RDNA 4 numbers a thread's 16-bit values in two runs of four. Renumbering `k` alike in both operands leaves the
/// product unchanged, so they are given here as one run, which a single load fills.
fn wmma(held: u32, [a, b]: [Element; 2], lane: Element, types: &str, rate: u32) -> MmaAtom {
    let operand = |element, along: Dim| {
        let threads = Layout::default().with(Thread, [(16, along, 1), (16 / held, K, held)]);
        Fragment::in_registers(element, threads.replicated(Thread, held / 8).with(Reg, [(held, K, 1)]))
    };
    let (half_step, reg_step) = if held == 16 { (1, 2) } else { (8, 1) };
    let threads = Layout::default().with(Thread, [(16, N, 1), (2, M, half_step)]);
    let acc = Fragment::accumulator(a, threads.with(Reg, [(8, M, reg_step)]));
    let (sum, lanes) = (acc.element, held * a.bytes() / lane.bytes());
    let name = format!("llvm.amdgcn.wmma.{sum}.16x16x16.{types}.v8{sum}.v{lanes}{lane}");
    let arguments = match sum {
        I32 => vec![Flag(a == I8), A, Flag(b == I8), B, Accumulator, Flag(false)],
        _ => vec![A, B, Accumulator],
    };
    MmaAtom {
        family: Family::Wmma,
        shape: [16; 3],
        threads: 32,
        a: operand(a, M),
        b: operand(b, N),
        acc,
        completion: Completion::InOrder,
        tf32: false,
        flushes: false,
        short_sum: None,
        rate,
        spelling: Spelling::Intrinsic { name, lane, arguments },
    }
    .checked()
}

fn f8_names(inputs: [Element; 2]) -> String {
    inputs.map(|element| if matches!(element, F8E4M3 | F8E4M3Fnuz) { "fp8" } else { "bf8" }).join(".")
}
