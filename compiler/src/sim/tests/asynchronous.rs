//! TMA, clusters and `wgmma`.

use super::TestKernel;
use crate::kernel::ScalarType::{F32, I32};
use crate::kernel::{Descriptor, MmaInput, Operand, ParamId, Queue, Role, Stmt, SyncOp};
use einsmith_runtime::Element;
use einsmith_runtime::manifest::{Arg, Storage, TensorMapSpec};
use itertools::Itertools;

/// A map of a dense matrix whose rows have `extents[0]` elements.
fn map(
    harness: &TestKernel,
    tensor: usize,
    element: Element,
    extents: [u32; 2],
    sides: [u32; 2],
    swizzle: u32,
) -> ParamId {
    let spec = TensorMapSpec {
        storage: Storage::Parameter(tensor),
        element,
        extents: extents.map(|extent| i64::from(extent).into()).into(),
        strides: vec![i64::from(extents[0] * element.bytes()).into()],
        sides: sides.into(),
        swizzle,
    };
    harness.b.param(&format!("map{tensor}"), Arg::TensorMap(spec))
}

fn element(row: u32, k: u32) -> f32 {
    ((row * 7 + k * k * 3 + row * k) % 11) as f32 - 5.0
}

/// `X * transpose(X)` for a 64 x 64 matrix `X`, which a producer loads in boxes that are `swizzle` bytes wide.
fn gram(swizzle: u32, transposed: bool, omit: impl Fn(&SyncOp) -> bool) -> Result<Vec<Vec<u32>>, String> {
    let harness = TestKernel::new("sm_90a", 1, 256);
    let b = &harness.b;
    let sync = |op: SyncOp| (!omit(&op)).then(|| b.sync(op));
    let (tile, full) = (b.shared("tile", 8192, 1024), b.int(0).into_buffer(b.shared("full", 8, 8)));
    let span = swizzle.max(16);
    let source = map(&harness, 0, Element::BF16, [64, 64], [span / 2, 64], swizzle);
    b.when(b.thread().equals(0), || {
        sync(SyncOp::InitBarrier { at: full, count: 1 });
        sync(SyncOp::FenceBarrierInit);
    });
    sync(SyncOp::Barrier);
    let load = b.capture(|| {
        sync(SyncOp::ArriveExpect { at: full, bytes: 8192 });
        for part in 0..128 / span {
            let (origin, to) = (vec![b.int(part * span / 2).expr, b.int(0).expr], b.int(part * 64 * span));
            b.push(Stmt::TensorLoad { map: source, origin, to: to.into_buffer(tile), barrier: full, multicast: 0 });
        }
    });
    let produce = b.capture(|| b.when(b.wave_id().equals(0), || b.push(Stmt::Elect(load))));
    let consume = b.capture(|| {
        let mut atoms = harness.target.mma.iter().filter(|atom| atom.is_async() && atom.a.element == Element::BF16);
        let (atom, acc) = (b.atom(atoms.find(|atom| atom.shape[1] == 64).unwrap()), b.reg("acc", F32, 32));
        acc.iter()
            .for_each(|&sum| b.assign(sum, crate::kernel::Op::Move, &[crate::kernel::Operand::Const(F32.into(), 0)]));
        sync(SyncOp::Wait { at: full, parity: b.int(0).expr });
        sync(SyncOp::MmaFence { regs: acc.clone() });
        for step in 0..4 {
            let (next_box, next_rows) = (64 * span, 8 * span);
            let [leading, stride] =
                if transposed && swizzle == 0 { [next_rows, next_box] } else { [next_box, next_rows] };
            let mode = [0, 128, 64, 32].iter().position(|bytes| *bytes == swizzle).unwrap() as u64;
            let bits = mode << 62 | u64::from(stride / 16) << 32 | u64::from(leading / 16) << 16;
            let start = if transposed { step * 16 * span } else { step * 32 % span + step * 32 / span * next_box };
            let input = MmaInput::Shared(Descriptor { start: b.int(start).into_buffer(tile), bits, transposed });
            b.push(Stmt::Mma { atom, acc: acc.clone(), a: input.clone(), b: input, overwrites: false });
        }
        sync(SyncOp::Commit(Queue::Mma));
        sync(SyncOp::WaitGroups { queue: Queue::Mma, pending: 0, regs: acc.clone() });
        let thread = b.thread() - 128;
        for (reg, slot) in (0..).zip(acc) {
            let row = thread / 32 * 16 + thread % 32 / 4 + reg / 2 % 2 * 8;
            harness.store(harness.tensor(1), row * 64 + thread % 4 * 2 + reg % 2 + reg / 4 * 8, slot.into());
        }
    });
    let role = |name: &str, threads, body| Role { name: name.to_owned(), threads, registers: None, body };
    b.push(Stmt::Roles(vec![role("producer", 0..128, produce), role("consumer", 128..256, consume)]));
    let stored = |line, along| if transposed { element(along, line) } else { element(line, along) }.to_bits() >> 16;
    let pairs =
        (0..64).cartesian_product(0..32).map(|(line, pair)| stored(line, 2 * pair + 1) << 16 | stored(line, 2 * pair));
    harness.run(&[pairs.collect(), vec![0; 64 * 64]])
}

#[test]
fn descriptors_read_what_tensor_loads_wrote_in_every_swizzle_and_order() {
    let product = |(m, n)| (0..64).fold(0.0, |sum, k| sum + element(m, k) * element(n, k)).to_bits();
    let expected: Vec<_> = (0..64).cartesian_product(0..64).map(product).collect();
    for (swizzle, transposed) in [0, 32, 64, 128].into_iter().cartesian_product([false, true]) {
        assert!(gram(swizzle, transposed, |_| false).unwrap()[1] == expected, "{swizzle} {transposed}");
    }
}

#[test]
fn each_step_of_the_matrix_protocol_is_needed() {
    let report = |omit: fn(&SyncOp) -> bool| gram(128, false, omit).unwrap_err();
    assert!(report(|op| matches!(op, SyncOp::FenceBarrierInit)).contains("no fence lies between a barrier's set-up"));
    assert!(report(|op| matches!(op, SyncOp::Barrier)).contains("a barrier"));
    assert!(report(|op| matches!(op, SyncOp::ArriveExpect { .. })).contains("128..256 (consumer)"));
    assert!(report(|op| matches!(op, SyncOp::Wait { .. })).contains("of `tile`"));
    assert!(report(|op| matches!(op, SyncOp::MmaFence { .. })).contains("no matrix fence"));
    assert!(report(|op| matches!(op, SyncOp::Commit(_))).contains("before a wait has given it back"));
    assert!(report(|op| matches!(op, SyncOp::WaitGroups { .. })).contains("before a wait has given it back"));
}

/// Threads fill a box of 4 x 8 words, which is stored at `origin` of a tensor of 8 x 3.
fn staged_store(origin: [i32; 2], fence: bool) -> TestKernel {
    let harness = TestKernel::new("sm_90a", 1, 32);
    let (b, tile) = (&harness.b, harness.b.shared("tile", 128, 128));
    harness.store(tile, b.thread(), (b.thread() + 1).operand(I32));
    if fence {
        b.sync(SyncOp::ProxyFence);
    }
    b.sync(SyncOp::Barrier);
    b.when(b.thread().equals(0), || {
        let (map, origin) = (map(&harness, 0, Element::I32, [8, 3], [4, 8], 0), origin.map(|start| b.int(start).expr));
        b.push(Stmt::TensorStore { map, origin: origin.into(), from: b.int(0).into_buffer(tile), adds: false });
        b.sync(SyncOp::Commit(Queue::TensorStores));
        b.sync(SyncOp::WaitGroups { queue: Queue::TensorStores, pending: 0, regs: Vec::new() });
    });
    harness
}

#[test]
fn a_tensor_store_is_clipped_and_needs_a_proxy_fence_and_an_aligned_origin() {
    let tensors = [vec![0; 24]];
    let expected = [[0; 8], [0, 0, 0, 0, 1, 2, 3, 4], [0, 0, 0, 0, 5, 6, 7, 8]].concat();
    assert_eq!(staged_store([4, 1], true).run(&tensors).unwrap(), [expected]);
    staged_store([4, 1], false).fails(&tensors, "no proxy fence");
    staged_store([2, 1], true).fails(&tensors, "starts 8 bytes into a row");
    staged_store([4, -1], true).fails(&tensors, "negative origin");
}

/// Each of two work-groups loads one row of a tensor for both, and later signals the other.
fn exchange(meet_at_end: bool) -> TestKernel {
    let harness = TestKernel { cluster: 2, ..TestKernel::new("sm_90a", 2, 1) };
    let (b, rank) = (&harness.b, harness.b.block_id(2));
    let (tile, full) = (b.shared("tile", 256, 128), b.int(0).into_buffer(b.shared("full", 8, 8)));
    let empty = b.int(0).into_buffer(b.shared("empty", 8, 8));
    [full, empty].into_iter().for_each(|at| b.sync(SyncOp::InitBarrier { at, count: 1 }));
    b.sync(SyncOp::FenceBarrierInit);
    b.sync(SyncOp::ClusterBarrier);
    b.sync(SyncOp::ArriveExpect { at: full, bytes: 256 });
    let (map, origin) = (map(&harness, 0, Element::I32, [4, 2], [32, 1], 0), vec![b.int(0).expr, rank.expr]);
    b.push(Stmt::TensorLoad { map, origin, to: (rank * 128).into_buffer(tile), barrier: full, multicast: 3 });
    b.sync(SyncOp::Wait { at: full, parity: b.int(0).expr });
    for word in [0, 1] {
        let value: Operand = harness.load(tile, (rank ^ 1) * 32 + 3 + word);
        harness.store(harness.tensor(1), rank * 2 + word, value);
    }
    b.sync(SyncOp::Arrive { at: empty, peer: Some((rank ^ 1).expr) });
    if meet_at_end {
        b.sync(SyncOp::ClusterBarrier);
    }
    harness
}

#[test]
fn a_multicast_fills_both_work_groups_and_neither_may_end_before_the_other_has_signalled() {
    let tensors = [(1..=8).collect(), vec![9; 4]];
    assert_eq!(exchange(true).run(&tensors).unwrap()[1], [8, 0, 4, 0]);
    exchange(false).fails(&tensors, "may end while");
}
