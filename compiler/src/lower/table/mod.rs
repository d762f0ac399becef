//! From a [`TableKernel`] to the thread form. No atomic is used, so the tables are the same in every run.

mod sort;

use super::address::Addressing;
use super::arithmetic::memory_type;
use super::variable::Variable;
use crate::expression::ragged::{Groups, Sort};
use crate::expression::{Access, Tensor};
use crate::kernel::{Buffer, Builder, Int, Kernel, ScalarType, Stmt, SyncOp, VerifyError, verify};
use crate::range::Range;
use crate::target::Backend;
use crate::tile::table::{TableJob, TableKernel};
use einsmith_runtime::HostExpr;
use std::sync::Arc;

/// The threads of a work-group on a GPU: one for each digit.
const THREADS: u32 = 1 << Sort::DIGIT_BITS;

/// The thread form of `form`, verified.
pub fn lower(form: &TableKernel) -> Result<Kernel, VerifyError> {
    let threads = if form.target.backend == Backend::Host { 1 } else { THREADS };
    let grid = match &form.job {
        TableJob::Sort(_) | TableJob::List(..) => HostExpr::Const(1),
        TableJob::Count(sort, pass) | TableJob::Place(sort, pass) => {
            Sort::work_groups(sort.points()) * sort.needs(*pass)
        }
        TableJob::Starts(sort) => (sort.keys() + 2).div_ceil(THREADS.into()) * sort.needs(sort.passes - 2),
    };
    let b = Builder::new(&form.name, grid.clone(), threads, form.target.wave);
    if form.target.features.overlapped_launch {
        b.sync(SyncOp::AwaitPreviousLaunch);
        b.sync(SyncOp::AllowNextLaunch);
    }
    // A code generator that moves all reads ahead would run out of registers for their comparisons.
    let unroll = if form.target.features.hoists_reads { 4 } else { 16 };
    let addressing = Addressing { b: &b, signature: &form.signature, facts: &form.facts };
    let writer = Writer { b: &b, addressing, threads, unroll, block: b.block_id(form.facts.range(&grid).max) };
    match &form.job {
        TableJob::Sort(sort) => writer.counting_sort(sort),
        TableJob::Count(sort, pass) => writer.count_digits(sort, *pass),
        TableJob::Place(sort, pass) => writer.place_points(sort, *pass),
        TableJob::Starts(sort) => writer.find_starts(sort),
        TableJob::List(groups, rows) => writer.list_tiles(groups, *rows),
    }
    let (mut kernel, mut end) = (b.finish(), 0);
    for buffer in &mut kernel.shared {
        buffer.offset = end;
        end += buffer.bytes;
    }
    verify(&kernel, form.target).map(|()| kernel)
}

struct Writer<'b> {
    b: &'b Builder,
    addressing: Addressing<'b>,
    threads: u32,
    /// How many loads of a loop are in flight together.
    unroll: u32,
    block: Int<'b>,
}

/// A number from 0 to `most` for each thread, in shared memory.
#[derive(Clone, Copy)]
struct Board<'b> {
    b: &'b Builder,
    buffer: Buffer,
    scalar: ScalarType,
    most: i64,
}

impl<'b> Board<'b> {
    /// Replaces this thread's number. All threads do so together.
    fn post(self, value: Int<'b>) {
        let (b, bytes) = (self.b, self.scalar.bytes());
        let (values, to) = (vec![value.operand(self.scalar)], (b.thread() * bytes).into_buffer(self.buffer));
        b.sync(SyncOp::Barrier);
        b.push(Stmt::Store { values, to, align: bytes, mask: b.int(1).expr });
        b.sync(SyncOp::Barrier);
    }

    /// The numbers of `count` threads from `first` on, which is a multiple of that.
    fn read(self, first: Int<'b>, count: u32) -> Vec<Int<'b>> {
        let (b, bytes, to) = (self.b, self.scalar.bytes(), self.b.reg("", self.scalar, count));
        let from = (first * bytes).into_buffer(self.buffer);
        b.push(Stmt::Load { to: to.clone(), from, align: bytes * count, mask: b.int(1).expr, apart: false });
        to.into_iter().map(|slot| b.bind_operand("posted", slot.into(), Range::between(0, self.most))).collect()
    }
}

impl<'b> Writer<'b> {
    fn board(&self, name: &str, most: i64) -> Board<'b> {
        let scalar = if most <= i32::MAX.into() { ScalarType::I32 } else { ScalarType::I64 };
        Board { b: self.b, buffer: self.b.shared(name, THREADS * scalar.bytes(), 16), scalar, most }
    }

    fn store(&self, table: &Arc<Tensor>, place: Int<'b>, value: Int<'b>, mask: Int<'b>) {
        let (scalar, (to, _)) =
            (memory_type(table.element), self.addressing.locate(&Access::plain(table.clone(), [0]), &[place]));
        self.b.push(Stmt::Store { values: vec![value.operand(scalar)], to, align: scalar.bytes(), mask: mask.expr });
    }

    /// The `value`s, none of them negative, joined up to this thread's; and up to the last thread's. Both are at most `most`.
    fn scan(&self, mut value: Int<'b>, most: i64, join: fn(Int<'b>, Int<'b>) -> Int<'b>) -> [Int<'b>; 2] {
        if self.threads == 1 {
            return [value; 2];
        }
        let (b, board) = (self.b, self.board("scan", most));
        for distance in (0..THREADS.ilog2()).map(|level| 1 << level) {
            board.post(value);
            let earlier = board.read((b.thread() - distance).max(0), 1)[0];
            value = b.bind_within("so_far", b.thread().ge(distance).select(join(value, earlier), value), 0, most);
        }
        board.post(value);
        [value, board.read(b.int(THREADS - 1), 1)[0]]
    }

    /// A group ends at the greatest of the ends so far, so each row is in one group even if the ends are not sorted.
    fn list_tiles(&self, groups: &Groups, rows: u32) {
        let (b, addressing, thread) = (self.b, self.addressing, self.b.thread());
        let (count, total) = (addressing.host(&groups.count), addressing.host(&groups.total));
        let most = total.range().max;
        let [reached, tiles] = ["reached", "tiles"].map(|name| Variable::new(b, name, b.int(0), most));
        let ends = (self.threads > 1).then(|| self.board("ends", most));
        self.store(&groups.starts, b.int(0), b.int(0), thread.lt(1));
        b.repeat("first", [b.int(0), count, b.int(self.threads)], |first| {
            let (group, before) = (first + thread, reached.get());
            let given = addressing.subscript(&groups.end, &[group]).min(total).max(before);
            let [end, last] =
                self.scan(b.bind_within("end", group.lt(count).select(given, before), 0, most), most, Int::max);
            let start = ends.map_or(before, |ends| {
                ends.post(end);
                thread.lt(1).select(before, ends.read((thread - 1).max(0), 1)[0])
            });
            let own = b.bind_within("own", ((end - start).max(0) + (rows - 1)) / rows, 0, most);
            let ([so_far, all], earlier) = (self.scan(own, most, |a, b| a + b), tiles.get());
            self.store(&groups.starts, group + 1, end, group.lt(count));
            self.store(&groups.tiles, group, earlier + so_far, group.lt(count));
            reached.set(last);
            tiles.set(earlier + all);
        });
    }
}
