//! Prefetches for later work, a few lines at each tick of the micro-kernel's loop.

use super::Task;
use super::copy::Scratch;
use super::region::{Region, cuts};
use crate::kernel::{Address, Int, Op, ScalarType, Slot, Stmt};
use crate::range::Range;
use crate::tile::cpu::{CACHE_LINE, Horizon, Source, Stream};

/// How far ahead of its loads the micro-kernel asks for a packed panel, in bytes.
const PANEL_DISTANCE: i64 = 768;

/// One pass over a stream.
#[derive(Clone)]
pub struct Cursor<'b> {
    stream: &'b Stream,
    /// The first position of its box.
    origin: Vec<Int<'b>>,
    /// For accumulators, the address of that position.
    sums: Option<Address>,
    /// The number of the next piece.
    piece: Slot,
}

/// What follows one block of the reduction.
pub struct Outlook<'b> {
    /// The start of the next block, which after a task's last is the first of the next task.
    next: Vec<Int<'b>>,
    is_last: Int<'b>,
    next_is_last: Int<'b>,
    /// The streams that run through the whole block.
    cursors: Vec<Cursor<'b>>,
}

/// The position `then` where `condition` holds, and else `otherwise`.
fn either<'b>(condition: Int<'b>, then: &[Int<'b>], otherwise: &[Int<'b>]) -> Vec<Int<'b>> {
    then.iter().zip(otherwise).map(|(then, otherwise)| condition.select(*then, *otherwise)).collect()
}

impl<'b> Task<'b> {
    /// Starts the streams of a `block` of a `tile`, whose first block has the number `first`.
    pub fn outlook(
        &self,
        [everything, tile, block]: [&Region<'b>; 3],
        first: Int<'b>,
        [is_last, next_is_last]: [Int<'b>; 2],
    ) -> Outlook<'b> {
        let (loops, sides) = (self.loops, &self.loops.blocking.tile);
        let first_block = self.piece(tile, &loops.reduced_order, first).start();
        let (next_task, _) = everything.successor(&cuts(&loops.task_order, sides), first_block);
        let (in_task, _) = tile.successor(&cuts(&loops.reduced_order, sides), block.start());
        let next = either(is_last, &next_task, &in_task);
        let cursors = self.streams().filter(|stream| stream.horizon == Horizon::Block);
        Outlook {
            cursors: cursors.map(|stream| self.cursor(stream, &next, None, self.b.int(1))).collect(),
            next,
            is_last,
            next_is_last,
        }
    }

    /// Starts the streams of a `strip` of a `block`, and gives all that run during it.
    pub fn cursors(
        &self,
        outlook: &Outlook<'b>,
        block: &Region<'b>,
        strip: &Region<'b>,
        sums: &Scratch<'b>,
    ) -> Vec<Cursor<'b>> {
        let (in_block, ends_block) = block.successor(&cuts(&self.loops.row_order, &self.loops.strip), strip.start());
        let (next, always) = (either(ends_block, &outlook.next, &in_block), self.b.int(1));
        let start = |stream: &'b Stream| match (&stream.source, stream.horizon) {
            (_, Horizon::Block) => None,
            (Source::Sums(plane), _) => Some(self.cursor(
                stream,
                &next,
                Some(self.addresses(sums, &self.free_start(&in_block))[*plane]),
                always,
            )),
            (_, Horizon::Strip) => Some(self.cursor(stream, &next, None, always)),
            (_, Horizon::LastStrip) => {
                let is_last = ends_block.select(outlook.next_is_last, outlook.is_last);
                Some(self.cursor(stream, &next, None, is_last & self.streams_result().equals(0)))
            }
        };
        self.streams().filter_map(start).chain(outlook.cursors.iter().cloned()).collect()
    }

    fn streams(&self) -> impl Iterator<Item = &'b Stream> + use<'b> {
        self.loops.lookahead.iter().flat_map(|lookahead| &lookahead.streams)
    }

    /// A pass from `origin` on, which fetches nothing unless `wanted` holds.
    fn cursor(&self, stream: &'b Stream, origin: &[Int<'b>], sums: Option<Address>, wanted: Int<'b>) -> Cursor<'b> {
        let piece = self.b.reg("piece", ScalarType::I32, 1)[0];
        self.b.assign(piece, Op::Move, &[wanted.select(0, stream.pieces()).operand(ScalarType::I32)]);
        Cursor { stream, origin: origin.to_vec(), sums, piece }
    }

    /// Asks for the next piece of each stream that has one left.
    pub fn tick(&self, cursors: &[Cursor<'b>]) {
        let b = self.b;
        for cursor in cursors {
            let count = i64::from(cursor.stream.pieces());
            let number = b.bind_operand("piece", cursor.piece.into(), Range::between(0, count));
            b.when(number.lt(count), || {
                b.assign(cursor.piece, Op::Move, &[(number + 1).operand(ScalarType::I32)]);
                self.prefetch_piece(cursor, b.bind_within("piece", number, 0, count - 1));
            });
        }
    }

    fn prefetch_piece(&self, cursor: &Cursor<'b>, number: Int<'b>) {
        let (b, stream) = (self.b, cursor.stream);
        let (mut runs, mut rest) = (vec![cursor.origin.clone()], number / stream.segments);
        for &(index, side, count) in &stream.axes {
            let moved = |at: &Vec<Int<'b>>, by: u32| {
                let mut at = at.clone();
                at[index] = at[index] + rest % count * side + by;
                at
            };
            runs = (0..side).flat_map(|by| runs.iter().map(move |at| moved(at, by))).collect();
            rest = rest / count;
        }
        let bytes = |samples: u32| (stream.spacing * f64::from(samples)).round() as i64;
        for at in runs {
            let run = match &stream.source {
                Source::Tensor(access) => self.addressing.locate(access, &at).0,
                Source::Sums(_) => cursor.sums.expect("a cursor in the accumulators has their address"),
            };
            let segment = b.wrap(run.offset) + number % stream.segments * bytes(stream.samples);
            for sample in 0..stream.samples {
                b.push(Stmt::Prefetch { at: (segment + bytes(sample)).into_buffer(run.buffer), cache: 2 });
            }
        }
    }

    /// Asks for the lines of a packed panel that follow those at `addresses` by a few steps.
    pub fn prefetch_panel(&self, addresses: impl Iterator<Item = Address>) {
        let mut offsets: Vec<_> = addresses.map(|at| (self.b.wrap(at.offset).split_constant().1, at)).collect();
        offsets.sort_by_key(|(constant, _)| *constant);
        offsets.dedup_by(|later, first| later.0 - first.0 < CACHE_LINE.into());
        for (_, at) in offsets {
            self.b.push(Stmt::Prefetch {
                at: (self.b.wrap(at.offset) + PANEL_DISTANCE).into_buffer(at.buffer),
                cache: 1,
            });
        }
    }
}
