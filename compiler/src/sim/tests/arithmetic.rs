//! Operations, control flow and shuffles.

use super::TestKernel;
use crate::kernel::ScalarType::{self, Bool, F32, F64, I8, I16, I32, I64};
use crate::kernel::{Comparison, Half, Op, Operand, Stmt};

fn float(value: f32) -> (ScalarType, u64) {
    (F32, value.to_bits().into())
}

#[test]
fn operations_treat_their_edge_cases_as_documented() {
    let double = |value: f64| (F64, value.to_bits());
    let cases = [
        (Op::Add, vec![(I8, 200), (I8, 100)], (I8, 44)),
        (Op::Abs, vec![(I16, 0xfffe)], (I16, 2)),
        (Op::Min, vec![(I8, 0xff), (I8, 1)], (I8, 0xff)),
        (Op::MinUnsigned, vec![(I8, 0xff), (I8, 1)], (I8, 1)),
        (Op::Max, vec![float(1.0), float(f32::NAN)], float(f32::NAN)),
        (Op::Shr, vec![(I16, 0x8000), (I16, 3)], (I16, 0xf000)),
        (Op::MulAdd, vec![float(4097.0), float(4097.0), float(-16785408.0)], float(1.0)),
        (Op::Compare(Comparison::NotEqual), vec![float(f32::NAN); 2], (Bool, 1)),
        (Op::Compare(Comparison::LessUnsigned), vec![(I32, 1), (I32, 1 << 31)], (Bool, 1)),
        (Op::Select, vec![(Bool, 0), double(1.0), double(2.0)], double(2.0)),
        (Op::RoundEven, vec![float(2.5)], float(2.0)),
        (Op::Convert, vec![float(-300.7)], (I8, 0x80)),
        (Op::Convert, vec![float(f32::NAN)], (I32, 0)),
        (Op::Convert, vec![(Bool, 1)], double(1.0)),
        (Op::ConvertUnsigned, vec![float(7e4)], (I16, 0xffff)),
        (Op::ConvertUnsigned, vec![double(-1.0)], (I64, 0)),
        (Op::ConvertUnsigned, vec![(I64, u64::MAX)], float(u64::MAX as f32)),
        (Op::Widen(Half::F16), vec![(I16, 0xc000)], float(-2.0)),
        (Op::Widen(Half::BF16), vec![(I16, 0x3f80)], float(1.0)),
        (Op::Narrow(Half::BF16), vec![float(257.0), float(259.0)], (I32, 0x4382_4380)),
        (Op::Narrow(Half::F16), vec![float(7e4)], (I16, 0x7c00)),
        (Op::Pack, vec![(I8, 0xf1), (I8, 2), (I8, 3), (I8, 4)], (I32, 0x0403_02f1)),
        (Op::Extract(1), vec![(I32, 0xabcd_1234)], (I16, 0xabcd)),
        (Op::Exp2, vec![float(-130.0)], float(0.0)),
    ];
    for (op, args, (scalar, expected)) in cases {
        let harness = TestKernel::new("sm_80", 1, 1);
        let operands: Vec<_> = args.iter().map(|(scalar, bits)| Operand::Const((*scalar).into(), *bits)).collect();
        let result = harness.b.compute(op, scalar, &operands);
        let result = if scalar == Bool { harness.b.compute(Op::Convert, I8, &[result]) } else { result };
        harness.store(harness.tensor(0), harness.b.int(0), result);
        let words = harness.run(&[vec![0; 2]]).unwrap().remove(0);
        let both_nan = scalar == F32 && [words[0], expected as u32].iter().all(|bits| f32::from_bits(*bits).is_nan());
        assert!(both_nan || u64::from(words[1]) << 32 | u64::from(words[0]) == expected, "{op:?}{args:?}: {words:x?}");
    }
}

#[test]
fn registers_and_integers_survive_stops_inside_loops_and_branches() {
    let harness = TestKernel::new("simt32", 3, 5);
    let b = &harness.b;
    let (id, sum) = (b.block_id(3) * 5 + b.thread(), b.reg("sum", I32, 1)[0]);
    b.assign(sum, Op::Move, &[Operand::Const(I32.into(), 0)]);
    b.repeat("i", [b.thread(), b.int(20), b.int(3)], |i| {
        let add = |value| b.assign(sum, Op::Add, &[sum.into(), value]);
        b.branch((i % 2).equals(0), || add(harness.load(harness.tensor(0), i)), || add((i / (id + 1)).operand(I32)));
    });
    harness.store(harness.tensor(1), id, sum.into());
    let term = |id: u32, i: u32| if i.is_multiple_of(2) { 100 * i } else { i / (id + 1) };
    let expected: Vec<u32> = (0..15).map(|id| (id % 5..20).step_by(3).map(|i| term(id, i)).sum()).collect();
    assert_eq!(harness.run(&[(0..20).map(|i| 100 * i).collect(), vec![0; 15]]).unwrap()[1], expected);
}

#[test]
fn shuffles_stay_within_sub_groups_of_any_width() {
    for wave in [32, 64, 128] {
        let harness = TestKernel::new(&format!("simt{wave}"), 1, 2 * wave);
        let (thread, to) = (harness.b.thread(), harness.b.reg("", I32, 1)[0]);
        harness.b.push(Stmt::Shuffle { to, value: thread.operand(I32), lane: ((thread + 1) % wave).expr });
        harness.store(harness.tensor(0), thread, to.into());
        let expected: Vec<_> = (0..2 * wave).map(|thread| thread / wave * wave + (thread + 1) % wave).collect();
        assert_eq!(harness.run(&[vec![0; expected.len()]]).unwrap(), [expected]);
    }
}

/// The lanes are as AMD describes them: thread `l` gets element `l % n` of every `16 / n`-th thread from `l % 16 / n`.
#[test]
fn a_transposing_load_gives_each_thread_a_column() {
    for element in [1, 2] {
        let harness = TestKernel::new("gfx950", 1, 64);
        let (b, thread, n) = (&harness.b, harness.b.thread(), 8 / element);
        let (tile, to) = (b.shared("tile", 512, 16), b.reg("", I32, 2));
        let words = || (0..2).map(|word| thread * 2 + word);
        words().for_each(|word| harness.store(tile, word, harness.load(harness.tensor(0), word)));
        b.sync(crate::kernel::SyncOp::WaveBarrier);
        b.push(Stmt::LoadTransposed { to: to.clone(), piece: (thread * 8).into_buffer(tile), element: element as u32 });
        words().zip(to).for_each(|(word, slot)| harness.store(harness.tensor(1), word, slot.into()));

        let bytes: Vec<u8> = (0..512).map(|byte| (byte % 251) as u8).collect();
        let source =
            |lane: usize, place: usize| 8 * (lane / 16 * 16 + lane % 16 / n + 16 / n * place) + lane % n * element;
        let columns = (0..64).flat_map(|lane| (0..n).map(move |place| source(lane, place)));
        let expected: Vec<u8> = columns.flat_map(|start| bytes[start..][..element].to_vec()).collect();
        let as_words =
            |bytes: &[u8]| bytes.chunks(4).map(|it| u32::from_le_bytes(it.try_into().unwrap())).collect::<Vec<_>>();
        assert_eq!(harness.run(&[as_words(&bytes), vec![0; 128]]).unwrap()[1], as_words(&expected));
    }
}

#[test]
fn a_transposed_matrix_load_and_a_plain_store_transpose() {
    let harness = TestKernel::new("sm_90a", 1, 32);
    let (b, thread) = (&harness.b, harness.b.thread());
    let (tile, to) = (b.shared("tile", 128, 16), b.reg("", I32, 1));
    let (row, meet) = ((thread % 8 * 16).into_buffer(tile), || b.sync(crate::kernel::SyncOp::WaveBarrier));
    harness.store(tile, thread, (thread * 0x2_0002 + 0x1_0000).operand(I32));
    meet();
    b.push(Stmt::LoadMatrices { to: to.clone(), row, transposed: true });
    meet();
    b.push(Stmt::StoreMatrices { values: vec![to[0].into()], row, transposed: false });
    meet();
    harness.store(harness.tensor(0), thread, harness.load(tile, thread));
    let transposed = |element: u32| element % 8 * 8 + element / 8;
    let expected: Vec<_> = (0..32).map(|word| transposed(2 * word + 1) << 16 | transposed(2 * word)).collect();
    assert_eq!(harness.run(&[vec![0; 32]]).unwrap(), [expected]);
}
