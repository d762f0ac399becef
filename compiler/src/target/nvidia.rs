//! NVIDIA GPUs. Rates are multiply-adds per cycle in one multiprocessor.

use super::atom::pairings;
use super::{Backend, Completion, Family, Features, Fragment, KIB, Limits, MIB, MmaAtom, Speeds, Spelling, Target};
use crate::layout::Dim::{self, K, M, N, Reg, Thread};
use crate::layout::Layout;
use einsmith_runtime::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, F64, I8, U8};

pub(super) fn targets() -> Vec<Target> {
    vec![sm_80(), sm_86(), sm_89(), sm_90a(), sm_100a(), sm_120a()]
}

/// Speeds of an A100.
fn sm_80() -> Target {
    let mma = [warp_atoms(1024, 2048), vec![mma_sync([8, 8, 4], [F64; 2], 64)]].concat();
    let speeds = Speeds {
        units: 108,
        chiplets: 1,
        clock: 1.41e9,
        bandwidth: 1.8e12,
        cache: 40 * MIB,
        f32_rate: 64,
        f64_rate: 32,
    };
    target("sm_80", 80, limits(2048, 164), mma, speeds)
}

/// Speeds of an RTX 3090.
fn sm_86() -> Target {
    let speeds =
        Speeds { units: 82, chiplets: 1, clock: 1.7e9, bandwidth: 0.87e12, cache: 6 * MIB, f32_rate: 128, f64_rate: 2 };
    target("sm_86", 80, limits(1536, 100), warp_atoms(256, 1024), speeds)
}

/// Speeds of an RTX 4090.
fn sm_89() -> Target {
    let speeds = Speeds {
        units: 128,
        chiplets: 1,
        clock: 2.52e9,
        bandwidth: 0.93e12,
        cache: 72 * MIB,
        f32_rate: 128,
        f64_rate: 2,
    };
    target("sm_89", 84, limits(1536, 100), [warp_atoms(256, 1024), warp_f8_atoms(512)].concat(), speeds)
}

/// Speeds that an H100 sustains: 800 TFLOP/s on 16-bit `wgmma`, and 67 on `f32` and on `f64` matrices.
fn sm_90a() -> Target {
    // `mma.sync` reaches 0.62 of `wgmma`, and on 8-bit floats it converts them to 16 bits first.
    let mma = [warpgroup_atoms(1528), warp_atoms(948, 1896), warp_f8_atoms(700), warp_f64_atoms(128, 64)].concat();
    let speeds = Speeds {
        units: 132,
        chiplets: 1,
        clock: 1.983e9,
        bandwidth: 3e12,
        cache: 50 * MIB,
        f32_rate: 128,
        f64_rate: 64,
    };
    let base = target("sm_90a", 80, Limits { cluster: 8, ..limits(2048, 228) }, mma, speeds);
    let features = Features {
        matrix_store: true,
        tma: true,
        roles: true,
        role_registers: true,
        overlapped_launch: true,
        ..base.features
    };
    let narrow = base.mma.iter().filter(|atom| atom.is_async() && atom.a.element.bytes() <= 2);
    Target { features, mma_from_registers: narrow.map(|atom| from_registers(atom, 1528)).collect(), ..base }
}

/// Speeds of a B200 on `mma.sync`.
fn sm_100a() -> Target {
    let mma = [warp_atoms(1024, 2048), warp_f8_atoms(1024), warp_f64_atoms(64, 64)].concat();
    let speeds = Speeds {
        units: 148,
        chiplets: 1,
        clock: 1.9e9,
        bandwidth: 7.2e12,
        cache: 126 * MIB,
        f32_rate: 128,
        f64_rate: 64,
    };
    target("sm_100a", 86, limits(2048, 228), mma, speeds)
}

/// Speeds of an RTX 5090.
fn sm_120a() -> Target {
    let speeds = Speeds {
        units: 170,
        chiplets: 1,
        clock: 2.41e9,
        bandwidth: 1.65e12,
        cache: 96 * MIB,
        f32_rate: 128,
        f64_rate: 2,
    };
    target("sm_120a", 87, limits(1536, 100), [warp_atoms(256, 1024), warp_f8_atoms(512)].concat(), speeds)
}

/// The oldest PTX, times ten, that has `atom` and that a supported driver compiles.
pub fn oldest_ptx(atom: &MmaAtom) -> u32 {
    match (atom.family, atom.a.element, atom.b.element) {
        (Family::Mma, F8E4M3 | F8E5M2, _) | (Family::Wgmma, I8, U8) | (Family::Wgmma, U8, I8) => 84,
        _ => 80,
    }
}

fn target(name: &'static str, ptx: u32, limits: Limits, mma: Vec<MmaAtom>, speeds: Speeds) -> Target {
    // The conversion came with the instructions that multiply 8-bit floats.
    let widens_e4m3 = mma.iter().any(|atom| atom.a.element == F8E4M3);
    let features = Features {
        async_copy: true,
        matrix_load: true,
        exp2: true,
        half_pairs: true,
        picks_bytes: true,
        widens_e4m3,
        ..Features::default()
    };
    Target {
        name,
        backend: Backend::Nvptx(ptx),
        wave: 32,
        limits,
        features,
        mma,
        mma_from_registers: Vec::new(),
        speeds,
    }
}

fn limits(threads_per_unit: u32, shared_kib: u32) -> Limits {
    Limits {
        threads_per_block: 1024,
        threads_per_unit,
        shared_per_block: (shared_kib - 1) * KIB,
        shared_per_unit: shared_kib * KIB,
        shared_overhead: KIB,
        registers_per_thread: 255,
        registers_per_unit: 64 * KIB,
        cluster: 1,
        banks: 32,
        first_readers: 0xff,
    }
}

/// The forms of `mma.sync` that every generation has.
fn warp_atoms(half_rate: u32, integer_rate: u32) -> Vec<MmaAtom> {
    let mut atoms = vec![
        mma_sync([16, 8, 16], [F16; 2], half_rate),
        mma_sync([16, 8, 16], [BF16; 2], half_rate),
        mma_sync([16, 8, 8], [F32; 2], half_rate / 2),
    ];
    atoms.extend(pairings([I8, U8]).map(|inputs| mma_sync([16, 8, 32], inputs, integer_rate)));
    atoms
}

fn warp_f8_atoms(rate: u32) -> Vec<MmaAtom> {
    pairings([F8E4M3, F8E5M2]).map(|inputs| mma_sync([16, 8, 32], inputs, rate)).into()
}

fn warp_f64_atoms(rate: u32, eight_row_rate: u32) -> Vec<MmaAtom> {
    let tall = [4, 8, 16].map(|k| mma_sync([16, 8, k], [F64; 2], rate));
    tall.into_iter().chain([mma_sync([8, 8, 4], [F64; 2], eight_row_rate)]).collect()
}

/// Every `wgmma`. Each takes 32 bytes of `k`, so its rate is inverse to the size of its elements.
fn warpgroup_atoms(half_rate: u32) -> Vec<MmaAtom> {
    let inputs =
        [[F16; 2], [BF16; 2], [F32; 2]].into_iter().chain(pairings([F8E4M3, F8E5M2])).chain(pairings([I8, U8]));
    let family = |inputs: [Element; 2]| {
        let integer = matches!(inputs[0], I8 | U8);
        let widths = (8..=256).step_by(8).filter(move |n| !integer || *n <= 32 || n % 16 == 0);
        // Below 64 columns, reading the operands from shared memory takes longer than multiplying them.
        widths.map(move |n| wgmma(n, inputs, half_rate * 2 / inputs[0].bytes() * n / n.max(32 + n / 2)))
    };
    inputs.flat_map(family).collect()
}

fn mma_sync(shape @ [m, n, k]: [u32; 3], [a, b]: [Element; 2], rate: u32) -> MmaAtom {
    let packed = (4 / a.bytes()).max(1);
    let operand = |element, side: Dim, extent: u32| {
        let threads = Layout::default().with(Thread, [(4, K, packed), (8, side, 1)]);
        let layout = threads.with(Reg, [(packed, K, 1), (extent / 8, side, 8), (k / (4 * packed), K, 4 * packed)]);
        Fragment::in_registers(element, layout)
    };
    let threads = Layout::default().with(Thread, [(4, N, 2), (8, M, 1)]);
    let acc = Fragment::accumulator(a, threads.with(Reg, [(2, N, 1), (m / 8, M, 8)]));
    let (sum, left, right) = (sum_name(&acc), input_name(a), input_name(b));
    MmaAtom {
        family: Family::Mma,
        shape,
        threads: 32,
        a: operand(a, M, m),
        b: operand(b, N, n),
        acc,
        completion: Completion::InOrder,
        tf32: a == F32,
        flushes: false,
        short_sum: short_sum(a),
        rate,
        spelling: Spelling::Asm(format!("mma.sync.aligned.m{m}n{n}k{k}.row.col.{sum}.{left}.{right}.{sum}")),
    }
    .checked()
}

fn wgmma(n: u32, [a, b]: [Element; 2], rate: u32) -> MmaAtom {
    let k = 32 / a.bytes();
    let threads = Layout::default().with(Thread, [(4, N, 2), (8, M, 1), (4, M, 16)]);
    let acc = Fragment::accumulator(a, threads.with(Reg, [(2, N, 1), (2, M, 8), (n / 8, N, 8)]));
    let (sum, left, right) = (sum_name(&acc), input_name(a), input_name(b));
    MmaAtom {
        family: Family::Wgmma,
        shape: [64, n, k],
        threads: 128,
        a: Fragment::in_shared(a),
        b: Fragment::in_shared(b),
        acc,
        completion: Completion::Groups,
        tf32: a == F32,
        flushes: false,
        short_sum: short_sum(a),
        rate,
        spelling: Spelling::Asm(format!("wgmma.mma_async.sync.aligned.m64n{n}k{k}.{sum}.{left}.{right}")),
    }
    .checked()
}

/// The `wgmma` `atom` with its rows in registers. Each warp holds 16 of them, as it would for `mma.sync`.
fn from_registers(atom: &MmaAtom, half_rate: u32) -> MmaAtom {
    let [_, n, k] = atom.shape;
    // No instruction is quicker than one of 32 columns.
    let rate = half_rate * 2 / atom.a.element.bytes() * n / n.max(32);
    let a = mma_sync([16, 8, k], [atom.a.element; 2], rate).a;
    MmaAtom { a: Fragment { layout: a.layout.with(Thread, [(4, M, 16)]), ..a }, rate, ..atom.clone() }.checked()
}

/// Ada and Hopper add products of 8-bit floats with 13 bits. No later generation promises more.
fn short_sum(input: Element) -> Option<u32> {
    matches!(input, F8E4M3 | F8E5M2).then_some(13)
}

fn input_name(element: Element) -> String {
    match element {
        F32 => "tf32".into(),
        F8E4M3 => "e4m3".into(),
        F8E5M2 => "e5m2".into(),
        I8 => "s8".into(),
        same => same.to_string(),
    }
}

fn sum_name(acc: &Fragment) -> String {
    acc.element.to_string().replace('i', "s")
}
