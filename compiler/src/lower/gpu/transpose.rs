//! The stores of a copy that transposes its tile on the way into shared memory.

use super::memory::{Cell, Memory, pack};
use crate::kernel::{Builder, Op, Operand, ScalarType};
use crate::tile::ThreadCopy;
use einsmith_runtime::Element;
use itertools::Itertools;

/// Stores `values`, which are blocks of the vectors of `copy`, in `cells`: a column at a time, in whole words.
pub fn store(b: &Builder, copy: &ThreadCopy, cells: &[Cell], values: &[Operand]) {
    let (width, per_word) = (copy.vector as usize, 4 / b.type_of(values[0]).bytes() as usize);
    let size = width * copy.depth() as usize;
    b.sharing(|| {
        for (cells, values) in cells.chunks(size).zip(values.chunks(size)) {
            for column in 0..width {
                let parts = values[column..].iter().step_by(width).copied().collect_vec();
                let words = parts.chunks(per_word).map(|parts| vec![gather(b, parts)]).collect_vec();
                let starts = cells[column..].iter().step_by(width * per_word).copied().collect_vec();
                Memory::shared(b, Element::I32).store(&starts, &words);
            }
        }
    });
}

/// `parts` in one word. Where each was the same part of another word, that takes one instruction for two halves, and
/// two for four bytes, since the first two of three also serve the next column.
fn gather(b: &Builder, parts: &[Operand]) -> Operand {
    let source = |&part: &Operand| match b.definition(part)? {
        (Op::Extract(place), word) if b.type_of(word[0]) == ScalarType::I32.into() => Some((place, word[0])),
        _ => None,
    };
    let sources: Vec<_> = parts.iter().map(source).collect::<Option<_>>().unwrap_or_default();
    let pick = |low, high, digits: u32| {
        b.compute(Op::PickBytes, ScalarType::I32, &[low, high, b.int(digits).operand(ScalarType::I32)])
    };
    let halves = |low, high, half: u32| pick(low, high, 0x5410 + half * 0x2222);
    let bytes = |low, high, half: u32| pick(low, high, 0x5140 + half * 0x2222);
    match (sources.iter().map(|(place, _)| *place).all_equal_value(), &sources[..]) {
        (Ok(place), &[(_, first), (_, second)]) => halves(first, second, place),
        (Ok(place), &[(_, first), (_, second), (_, third), (_, fourth)]) => {
            halves(bytes(first, second, place / 2), bytes(third, fourth, place / 2), place % 2)
        }
        _ => pack(b, ScalarType::I32, parts),
    }
}
