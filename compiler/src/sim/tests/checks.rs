//! Each check, on the smallest kernel that breaks it.

use super::TestKernel;
use crate::kernel::ScalarType::{I16, I32};
use crate::kernel::{Queue, Stmt, SyncOp};
use crate::range::Range;

/// Each thread passes its number to the next through shared memory, with `between` in the way.
fn pass_on(threads: u32, between: &[SyncOp]) -> TestKernel {
    let harness = TestKernel::new("sm_90a", 1, threads);
    let (thread, tile) = (harness.b.thread(), harness.b.shared("tile", 4 * threads, 4));
    harness.store(tile, thread, thread.operand(I32));
    between.iter().for_each(|op| harness.b.sync(op.clone()));
    harness.store(harness.tensor(0), thread, harness.load(tile, (thread + 1) % threads));
    harness
}

#[test]
fn a_barrier_orders_exactly_its_own_threads() {
    let expected: Vec<_> = (1..64).chain([0]).collect();
    assert_eq!(pass_on(64, &[SyncOp::Barrier]).run(&[vec![0; 64]]).unwrap(), [expected]);
    pass_on(32, &[SyncOp::WaveBarrier]).run(&[vec![0; 32]]).unwrap();
    pass_on(64, &[SyncOp::WaveBarrier]).fails(&[vec![0; 64]], "of `tile`");
}

#[test]
fn a_race_names_both_accesses() {
    let harness = pass_on(2, &[SyncOp::Barrier]);
    harness.store(crate::kernel::Buffer::Shared(0), harness.b.thread(), harness.b.int(7).operand(I16));
    let expected = "kernel `test`: a race: nothing orders this access after an earlier write, at offset 0 of `tile`
  now: thread 1 of work-group 0, in `%1 = load.i32 tile[(thread + 1)%2*4]`
  earlier write: thread 0 of work-group 0, in `store tile[thread*4] = 7`";
    assert_eq!(harness.run(&[vec![0; 2]]).unwrap_err(), expected);
}

#[test]
fn narrow_neighbours_do_not_race() {
    let harness = TestKernel::new("simt32", 2, 3);
    let id = harness.b.block_id(2) * 3 + harness.b.thread();
    let (to, mask) = ((id * 2).into_buffer(harness.tensor(0)), harness.b.int(1).expr);
    harness.b.push(Stmt::Store { values: vec![id.operand(I16)], to, align: 2, mask });
    assert_eq!(harness.run(&[vec![9; 3]]).unwrap(), [[0x1_0000, 0x3_0002, 0x5_0004]]);
}

#[test]
fn work_groups_may_share_a_word_only_atomically() {
    let harness = TestKernel::new("simt32", 2, 1);
    harness.store(harness.tensor(0), harness.b.int(0), harness.b.int(1).operand(I32));
    harness.fails(&[vec![0]], "a race");

    let harness = TestKernel::new("simt32", 2, 3);
    let (to, one) = (harness.word(harness.tensor(0), harness.b.int(0)), harness.b.int(1));
    harness.b.push(Stmt::AtomicAdd { value: one.operand(I32), to, mask: one.expr });
    assert_eq!(harness.run(&[vec![10]]).unwrap(), [[16]]);
}

#[test]
fn accesses_must_be_inside_aligned_and_to_written_memory() {
    for (is_shared, offset, problem) in [
        (false, 8, "outside `T0`"),
        (false, -4, "outside `T0`"),
        (false, 2, "misaligned"),
        (true, 8, "outside `tile`"),
        (true, 2, "misaligned"),
        (true, 0, "nothing has written"),
    ] {
        let harness = TestKernel::new("simt32", 1, 1);
        let b = &harness.b;
        let buffer = if is_shared { [b.shared("tile", 8, 4), b.shared("next", 8, 4)][0] } else { harness.tensor(0) };
        b.push(Stmt::Load {
            to: b.reg("", I32, 1),
            from: b.int(offset).into_buffer(buffer),
            align: 4,
            mask: b.int(1).expr,
            apart: false,
        });
        harness.fails(&[vec![0; 2]], problem);
    }
}

#[test]
fn a_barrier_that_some_threads_miss_is_a_deadlock() {
    let harness = TestKernel::new("simt32", 1, 64);
    harness.b.when(harness.b.thread().lt(32), || harness.b.sync(SyncOp::Barrier));
    harness.fails(&[], "a deadlock\n  waiting: threads 0..32 of work-group 0, in `barrier`");

    let harness = TestKernel::new("simt32", 1, 32);
    let meet = || harness.b.sync(SyncOp::WaveBarrier);
    harness.b.branch(harness.b.thread().lt(5), meet, meet);
    harness.fails(&[], "diverged");
}

#[test]
fn the_ranges_that_expressions_were_simplified_with_must_hold() {
    let harness = TestKernel::new("simt32", 1, 8);
    harness.b.bind_within("few", harness.b.thread(), 0, 6);
    harness.fails(&[], "a value is 7");

    let harness = TestKernel::new("simt32", 1, 1);
    harness.b.host_int("m", 12.into(), Range { min: 0, max: 64, multiple: 8 });
    harness.fails(&[], "argument `m` is 12");
}

#[test]
fn global_memory_is_out_of_reach_until_the_previous_launch_is_awaited() {
    let harness = TestKernel::new("sm_90a", 1, 1);
    harness.load(harness.tensor(0), harness.b.int(0));
    harness.b.sync(SyncOp::AwaitPreviousLaunch);
    harness.fails(&[vec![0]], "before the previous launch");
}

#[test]
fn a_copy_is_complete_only_once_its_group_is_waited_for() {
    for (read, pending, problem) in [(1, 0, None), (1, 1, Some("a race")), (0, 1, Some("may end while"))] {
        let harness = TestKernel::new("sm_80", 1, 1);
        let (b, tile) = (&harness.b, harness.b.shared("tile", 8, 4));
        for word in [0, 1] {
            let [from, to] = [harness.tensor(0), tile].map(|buffer| harness.word(buffer, b.int(word)));
            b.push(Stmt::CopyAsync { from, to, bytes: 4, mask: b.int(1 - word).expr });
            b.sync(SyncOp::Commit(Queue::Copies));
        }
        b.sync(SyncOp::WaitGroups { queue: Queue::Copies, pending, regs: Vec::new() });
        harness.store(harness.tensor(1), b.int(0), harness.load(tile, b.int(read)));
        let tensors = [vec![5, 6], vec![9]];
        match problem {
            None => assert_eq!(harness.run(&tensors).unwrap()[1], [0], "a masked copy writes zeros"),
            Some(problem) => drop(harness.fails(&tensors, problem)),
        }
    }
}
