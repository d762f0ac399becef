//! Loads, stores and their masks.

use crate::kernel::{Address, Buffer, Expr, Kernel, Operand, ScalarType, Slot, Stmt, Type};
use crate::llvm::integers::{MaskedAccess, Place};
use crate::llvm::ir::{Ty, Value, built, lane_bits, lanes};
use crate::llvm::{LlvmError, Walker, operations};
use num_integer::gcd;
use std::collections::HashSet;

/// Whether two neighbouring statements are accesses of one kind under one mask, so that one branch serves both.
pub fn share_a_mask(first: &Stmt, second: &Stmt) -> bool {
    match (first, second) {
        (Stmt::Load { mask: a, .. }, Stmt::Load { mask: b, .. })
        | (Stmt::Store { mask: a, .. }, Stmt::Store { mask: b, .. })
        | (Stmt::AtomicAdd { mask: a, .. }, Stmt::AtomicAdd { mask: b, .. }) => a == b,
        _ => false,
    }
}

/// Whether so many branches follow each other in `body` that no value should live across them without need.
///
/// The register allocator's time grows with the values that are live times the blocks that they span.
pub fn is_crowded(body: &[Stmt]) -> bool {
    const MOST_BRANCHES: usize = 256;
    let masks = body.iter().filter_map(|stmt| if let Stmt::Load { mask, .. } = stmt { Some(mask) } else { None });
    let choices = body.iter().filter(|stmt| matches!(stmt, Stmt::If { .. }));
    HashSet::<&Expr>::from_iter(masks).len() + choices.count() > MOST_BRANCHES
}

/// The global buffers that are written by a plain store and also read or added to.
pub fn reread(kernel: &Kernel) -> HashSet<Buffer> {
    let (mut stored, mut read) = (HashSet::new(), HashSet::new());
    Stmt::walk(&kernel.body, &mut |stmt| match stmt {
        Stmt::Store { to, .. } => _ = stored.insert(to.buffer),
        Stmt::Load { from, .. } | Stmt::CopyWave { from, .. } | Stmt::AtomicAdd { to: from, .. } => {
            _ = read.insert(from.buffer)
        }
        _ => {}
    });
    stored.intersection(&read).copied().filter(|buffer| matches!(buffer, Buffer::Global(_))).collect()
}

/// Where a step stores what it has prefetched: its first store to shared memory after a load from there and an earlier
/// one from global memory. Moved up among the products, that store would make them wait for global memory.
pub fn deposit(body: &[Stmt]) -> Option<usize> {
    if body.iter().any(|stmt| matches!(stmt, Stmt::KeepOrder)) {
        return None;
    }
    let is_shared = |address: &Address| matches!(address.buffer, Buffer::Shared(_));
    let after =
        |start: usize, is_wanted: &dyn Fn(&Stmt) -> bool| Some(start + body[start..].iter().position(is_wanted)?);
    let fetch = after(0, &|stmt| matches!(stmt, Stmt::Load { from, .. } if !is_shared(from)))?;
    let read = after(fetch, &|stmt| matches!(stmt, Stmt::Load { from, .. } if is_shared(from)))?;
    after(read, &|stmt| matches!(stmt, Stmt::Store { to, .. } if is_shared(to)))
}

/// Writes accesses that [`share_a_mask`].
pub fn write<'c>(walker: &mut Walker<'_, 'c>, run: &[Stmt], mask: Expr) -> Result<(), LlvmError> {
    let ir = walker.ir;
    let loaded = if walker.kernel.exprs.value(mask).is_some_and(|holds| holds != 0) {
        perform(walker, run, None)?
    } else if walker.dialect.predication().is_some() && !matches!(run[0], Stmt::AtomicAdd { .. }) {
        let mask = walker.integers.condition(mask);
        perform(walker, run, Some(mask))?
    } else if let Some(loaded) = through_windows(walker, run) {
        loaded
    } else {
        let (mask, skipped) = (walker.integers.condition(mask), ir.current_block());
        let (mut loaded, taken) = walker.when(mask, |walker| Ok((perform(walker, run, None)?, ir.current_block())))?;
        // LLVM takes a comparison with 0 for unlikely, and would jump twice for each load of a sparse row.
        if walker.kernel.unpolled.is_some() {
            ir.expect_taken(skipped);
        }
        for (_, value) in &mut loaded {
            let merged = built(ir.builder.build_phi(value.get_type(), ""));
            merged.add_incoming(&[(&*value, taken), (&value.get_type().const_zero(), skipped)]);
            *value = merged.as_basic_value();
        }
        loaded
    };
    // Words are taken apart only here, so that nothing inside the branch waits for a load.
    for (slots, value) in loaded {
        let ty = walker.kernel.regs[slots[0].reg].ty;
        let values = if slots.len() == 1 { vec![value] } else { unpack(walker, value, ty) };
        walker.assign(slots, values);
    }
    Ok(())
}

/// The words that a load gave, and the slots that they are for.
type Loaded<'s, 'c> = Vec<(&'s [Slot], Value<'c>)>;

/// Makes masked loads with no branch, if the target can and each has a window.
fn through_windows<'s, 'c>(walker: &mut Walker<'_, 'c>, run: &'s [Stmt]) -> Option<Loaded<'s, 'c>> {
    let (ir, target) = (walker.ir, walker.dialect.windows()?);
    let window = |stmt: &'s Stmt| match stmt {
        // LLVM takes such a load to read its window's start, so it could move it across a store to the same element.
        Stmt::Load { to, from, align, mask, .. } if !walker.reread.contains(&from.buffer) => {
            Some((&to[..], walker.integers.window(MaskedAccess { address: *from, bytes: *align, mask: *mask }, true)?))
        }
        _ => None,
    };
    let windows: Vec<_> = run.iter().map(window).collect::<Option<_>>()?;
    let load = |(to, window): (&'s [Slot], _)| {
        let (word, words) = carrier(walker.kernel.regs[to[0].reg].ty, to.len());
        (to, target.load(ir, window, lanes(ir.ty(word), words)))
    };
    Some(windows.into_iter().map(load).collect())
}

/// The type and the number of the words in which `count` values of type `ty` travel.
fn carrier(ty: Type, count: usize) -> (Type, u32) {
    let bytes = count as u32 * ty.bytes();
    let word = if ty.bytes() < 4 && ty.lanes == 1 { ScalarType::integer(bytes.min(4)).into() } else { ty };
    (word, bytes / word.bytes())
}

fn perform<'s, 'c>(
    walker: &mut Walker<'_, 'c>,
    run: &'s [Stmt],
    mask: Option<Value<'c>>,
) -> Result<Loaded<'s, 'c>, LlvmError> {
    let (ir, dialect) = (walker.ir, walker.dialect);
    let predicated = dialect.predication().zip(mask);
    let mut loaded = Loaded::new();
    for stmt in run {
        match stmt {
            Stmt::Load { to, from, align, apart, .. } => {
                for access in accesses(walker, to, *from, *align) {
                    let Access { word, words, place, .. } = access;
                    let value = match predicated {
                        Some((target, mask)) => ir.vector(&target.load(ir, place, word, words as usize, mask)),
                        None if *apart => ir.load_volatile(lanes(word, words), place.pointer(ir), access.align),
                        None => ir.load(lanes(word, words), place.pointer(ir), access.align),
                    };
                    loaded.push((access.values, value));
                }
            }
            Stmt::Store { values, to, align, .. } => {
                for access in accesses(walker, values, *to, *align) {
                    let values = walker.operands(access.values);
                    let words = values.chunks(values.len() / access.words as usize);
                    let words: Vec<_> = words.map(|parts| operations::pack(ir, parts, access.word)).collect();
                    match predicated {
                        Some((target, mask)) => target.store(ir, access.place, &words, mask),
                        None => _ = ir.store(access.place.pointer(ir), ir.vector(&words), access.align),
                    }
                }
            }
            atomic => dialect.statement(walker, atomic)?,
        }
    }
    Ok(loaded)
}

/// One instruction's share of a load or a store. Narrow values travel packed in words.
struct Access<'s, 'c, T> {
    values: &'s [T],
    place: Place<'c>,
    align: u32,
    word: Ty<'c>,
    words: u32,
}

/// One access for scalars that fill a power of two of up to 16 bytes, and otherwise one for each value.
fn accesses<'s, 'c, T: Into<Operand> + Copy>(
    walker: &mut Walker<'_, 'c>,
    values: &'s [T],
    address: Address,
    align: u32,
) -> Vec<Access<'s, 'c, T>> {
    let (ty, start) = (walker.kernel.type_of(values[0].into()), walker.integers.place(address));
    let whole = ty.lanes == 1 && values.len().is_power_of_two() && values.len() as u32 * ty.bytes() <= 16;
    let count = if whole { values.len() } else { 1 };
    let (bytes, (word, words)) = (count as u32 * ty.bytes(), carrier(ty, count));
    let access = |(position, values): (u32, &'s [T])| Access {
        values,
        place: Place { offset: start.offset + (position * bytes) as i32, ..start },
        align: gcd(align, position * bytes),
        word: walker.ir.ty(word),
        words,
    };
    (0..).zip(values.chunks(count)).map(access).collect()
}

fn unpack<'c>(walker: &Walker<'_, 'c>, words: Value<'c>, ty: Type) -> Vec<Value<'c>> {
    let (ir, ty) = (walker.ir, walker.ir.ty(ty));
    let parts = |word: Value<'c>| {
        (0..lane_bits(word.get_type()) / lane_bits(ty)).map(move |part| operations::extract(ir, word, part, ty))
    };
    ir.parts(words).into_iter().flat_map(parts).collect()
}
