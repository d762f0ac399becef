//! One fault at a time in a kernel that is right. The verifier must name it.

use super::{Chain, D, J, example};
use einsmith_compiler::expression::Value;
use einsmith_compiler::layout::Digit;
use einsmith_compiler::layout::Dim::{M, N, Thread};
use einsmith_compiler::target::Target;
use einsmith_compiler::tile::{Home, Pipeline, RingId, Tile, TileId, TileKernel, TileStmt, verify};
use einsmith_runtime::Element::{F16, F32};

fn id(kernel: &TileKernel, name: &str) -> TileId {
    *kernel.tiles.iter().find(|(_, tile)| tile.name == name).unwrap().0
}

fn tile<'k>(kernel: &'k mut TileKernel, name: &str) -> &'k mut Tile {
    let id = id(kernel, name);
    kernel.tiles.get_mut(&id).unwrap()
}

/// The position in the body of the first statement that `is_wanted`.
fn find(kernel: &TileKernel, is_wanted: impl Fn(&TileStmt) -> bool) -> usize {
    kernel.body.iter().position(is_wanted).unwrap()
}

fn writer(kernel: &TileKernel, name: &str) -> usize {
    find(kernel, |stmt| stmt.outputs() == [id(kernel, name)])
}

fn change_digits(kernel: &mut TileKernel, name: &str, change: impl FnMut(Digit) -> Option<Digit>) {
    let Home::Registers(layout) = &mut tile(kernel, name).home else { panic!("`{name}` is not in registers") };
    layout.fragment = layout.fragment.map_digits(change);
}

/// Breaks the kernel for `mma.sync` with its two warps along M, in which the scores stay in registers.
#[track_caller]
fn refused(words: &str, damage: impl FnOnce(&mut TileKernel)) {
    let mut kernel = example("sm_80", Chain::Whole, 0);
    assert_eq!(verify(&kernel), Ok(()));
    damage(&mut kernel);
    let problem = verify(&kernel).expect_err(words);
    assert!(problem.contains(words), "{problem}");
}

#[test]
fn wrong_shapes_and_types_are_refused() {
    refused("spans 32 along `d`, not 64", |kernel| kernel.tile[D] = 64);
    refused("along `j`, not 1, in the tile `P`", |kernel| tile(kernel, "P").indices.retain(|&index| index != J));
    refused("`W_regs` need not be zero past its end", |kernel| tile(kernel, "W_regs").zero_past.clear());
    refused("the value is f32, not f16", |kernel| tile(kernel, "P").element = F16);
    refused("the value varies along `j`", |kernel| {
        let (position, to, scores) = (writer(kernel, "top"), id(kernel, "top"), id(kernel, "P"));
        kernel.body[position] = TileStmt::Map { to, value: Value::Local(F32, scores) };
    });
}

#[test]
fn wrong_homes_are_refused() {
    refused("`V_tile` is not in registers", |kernel| {
        let (position, to, from) = (writer(kernel, "V_tile_regs"), id(kernel, "V_tile_regs"), id(kernel, "V_tile"));
        kernel.body[position] = TileStmt::Map { to, value: Value::Local(F16, from) };
    });
    refused("does not find `V_tile` where it lives", |kernel| {
        let (position, tile) = (find(kernel, |stmt| matches!(stmt, TileStmt::Mma(_))), id(kernel, "V_tile"));
        let TileStmt::Mma(mma) = &mut kernel.body[position] else { unreachable!() };
        mma.operands[1] = einsmith_compiler::tile::MmaOperand::Registers { tile, conjugated: false };
    });
    refused("gfx942 lacks this instruction", |kernel| kernel.target = Target::named("gfx942").unwrap());
}

#[test]
fn wrong_layouts_are_refused() {
    let swap_threads_and_registers = |digit: Digit| match (digit.from == Thread, digit.to, digit.stride) {
        (true, Some(M), 1) => Some(Digit { stride: 2, ..digit }),
        (false, Some(M), 8) => Some(Digit { stride: 1, ..digit }),
        _ => Some(digit),
    };
    refused("other threads hold the elements of `S`", |kernel| change_digits(kernel, "P", swap_threads_and_registers));
    refused("must pass through shared memory", |kernel| change_digits(kernel, "W_regs", swap_threads_and_registers));
    refused("`top` is not laid out as the max", |kernel| change_digits(kernel, "top", swap_threads_and_registers));
    refused("the matrices disagree along M", |kernel| change_digits(kernel, "O_sum", swap_threads_and_registers));
    refused("does not hold each element once along N", |kernel| {
        change_digits(kernel, "S", |digit| {
            Some(if digit.to == Some(N) { Digit { stride: 1, ..digit } } else { digit })
        });
    });
}

#[test]
fn wrong_uses_of_a_ring_are_refused() {
    let release = |kernel: &TileKernel| find(kernel, |stmt| matches!(stmt, TileStmt::Release(_)));
    let wait = |kernel: &TileKernel| find(kernel, |stmt| matches!(stmt, TileStmt::Await(_)));
    refused("`V_tile` is read outside its `await` and `release`", |kernel| _ = kernel.body.remove(wait(kernel)));
    refused("`V_tile` is read outside its `await` and `release`", |kernel| {
        let early = kernel.body.remove(release(kernel));
        kernel.body.insert(wait(kernel) + 1, early);
    });
    refused("a slot of ring1 is never released", |kernel| _ = kernel.body.remove(release(kernel)));
    refused("no slot is being filled", |kernel| kernel.body.insert(0, TileStmt::Await(RingId(1))));
    refused("the last slot has not been released", |kernel| {
        let fill = writer(kernel, "V_tile");
        kernel.body.insert(fill, kernel.body[fill].clone());
    });
    refused("does not suit the loop and its 2 slots", |kernel| {
        let position = find(kernel, |stmt| matches!(stmt, TileStmt::Loop(_)));
        let TileStmt::Loop(steps) = &mut kernel.body[position] else { unreachable!() };
        steps.pipeline = Pipeline::Registers;
    });
    refused("bytes of shared memory", |kernel| kernel.rings[0].slots = 100);
}

#[test]
fn a_tile_is_written_before_it_is_read() {
    refused("`top` is read before it is written", |kernel| _ = kernel.body.remove(writer(kernel, "top")));
}
