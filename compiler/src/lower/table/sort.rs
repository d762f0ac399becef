//! Stable sorts: by counting on a CPU, and on a GPU by one digit after another, the least significant first.
//!
//! In a pass, each work-group takes a stretch of the points, a point for each thread at a time. A thread also stands
//! for one digit, and counts the points that have it by looking at those of all threads.

use super::{Board, THREADS, Writer};
use crate::expression::Tensor;
use crate::expression::ragged::Sort;
use crate::kernel::Int;
use crate::lower::variable::Variable;
use std::sync::Arc;

/// Where a pass leaves the order, and the keys if another launch needs them. The last pass leaves the final order.
fn outputs(sort: &Sort, pass: u32) -> (&Arc<Tensor>, Option<&Arc<Tensor>>) {
    let is_final = (sort.passes - 1 - pass).is_multiple_of(2);
    (if is_final { &sort.order } else { &sort.scratch[1] }, sort.scratch.get(2 + pass as usize % 2))
}

impl<'b> Writer<'b> {
    /// The key of the point numbered `point`.
    fn key(&self, sort: &Sort, mut point: Int<'b>) -> Int<'b> {
        let (b, addressing, mut at) = (self.b, self.addressing, Vec::new());
        for index in sort.indices[1..].iter().rev() {
            let extent = addressing.host(&index.extent).max(1);
            at.insert(0, point % extent);
            point = point / extent;
        }
        at.insert(0, point);
        let (mut key, mut inside, keys) = (b.int(0), b.int(1), addressing.host(&sort.keys()));
        for (digit, extent) in &sort.key {
            let (digit, extent) = (addressing.subscript(digit, &at), addressing.host(extent));
            inside = inside & digit.ge(0) & digit.lt(extent);
            key = b.bind_within("key", key * extent + digit.min(extent - 1).max(0), 0, keys.range().max);
        }
        b.bind_within("key", inside.select(key, keys), 0, keys.range().max)
    }

    pub(super) fn counting_sort(&self, sort: &Sort) {
        let (b, addressing, always) = (self.b, self.addressing, self.b.int(1));
        let (points, keys, starts) = (addressing.host(&sort.points()), addressing.host(&sort.keys()), &sort.starts);
        let (each, most) =
            (|name, end, write: &dyn Fn(Int<'b>)| b.repeat(name, [b.int(0), end, always], write), points.range().max);
        each("key", keys + 2, &|key| self.store(starts, key, b.int(0), always));
        // Entry `key + 1` holds the key's count, then its start, and once its points are placed, the next key's start.
        let advance = |point| {
            let place = self.key(sort, point) + 1;
            let reached = addressing.entry(starts, place, most);
            self.store(starts, place, reached + 1, always);
            reached
        };
        each("point", points, &|point| _ = advance(point));
        let total = Variable::new(b, "total", b.int(0), most);
        each("key", keys + 1, &|key| {
            let (start, count) = (total.get(), addressing.entry(starts, key + 1, most));
            self.store(starts, key + 1, start, always);
            total.set(start + count);
        });
        each("point", points, &|point| self.store(&sort.order, advance(point), point, always));
    }

    /// Whether another pass has run before `pass`.
    fn follows(&self, sort: &Sort, pass: u32) -> Int<'b> {
        let needs = |earlier| self.addressing.named(&format!("needs_pass{earlier}"), &sort.needs(earlier)).ge(1);
        pass.checked_sub(1).map_or(self.b.int(0), needs)
    }

    /// The entry of `table` at `place` if a pass before `pass` has written it, and else `first`.
    fn left_by_earlier(
        &self,
        sort: &Sort,
        pass: u32,
        table: &Arc<Tensor>,
        [place, first]: [Int<'b>; 2],
        most: i64,
    ) -> Int<'b> {
        let follows = self.follows(sort, pass);
        follows.select(self.addressing.entry(table, follows.select(place, -1), most), first)
    }

    /// Runs `write` for each round of this work-group, with the thread's place in the order so far, its key and its digit.
    /// By then the digits of all threads are posted. Past the last point, the digit is one that no thread stands for.
    fn rounds(&self, sort: &Sort, pass: u32, write: impl FnOnce([Int<'b>; 3], Board<'b>)) {
        let (b, addressing, digits) = (self.b, self.addressing, self.board("digits", THREADS.into()));
        let (points, most) = (addressing.host(&sort.points()), addressing.host(&sort.keys()).range().max);
        let groups = Sort::work_groups(sort.points());
        let rounds =
            (sort.points().div_ceil(THREADS.into()) + groups.clone() - 1).apply(einsmith_runtime::HostOp::Div, groups);
        let rounds = addressing.named("rounds", &rounds);
        b.repeat("round", [b.int(0), rounds, b.int(1)], |round| {
            let place = b.bind("place", (self.block * rounds + round) * THREADS + b.thread());
            let (own, earlier) = (self.key(sort, place), pass.checked_sub(1).and_then(|pass| outputs(sort, pass).1));
            let key = earlier.map_or(own, |keys| self.left_by_earlier(sort, pass, keys, [place, own], most));
            let rest = (1..=pass)
                .fold(key, |rest, pass| b.bind("rest", self.follows(sort, pass).select(rest / THREADS, rest)));
            let digit = b.bind("digit", place.lt(points).select(rest % THREADS, THREADS));
            digits.post(digit);
            write([place, key, digit], digits);
        });
    }

    /// For each of `tests`, the number of threads that pass it, given their numbers and their digits.
    fn tally<const N: usize>(
        &self,
        digits: Board<'b>,
        tests: [&dyn Fn(Int<'b>, Int<'b>) -> Int<'b>; N],
    ) -> [Int<'b>; N] {
        let (b, counts) = (self.b, tests.map(|_| Variable::new(self.b, "tally", self.b.int(0), THREADS.into())));
        b.repeat_unrolled("quad", b.int(THREADS / 4), self.unroll / 2, |quad| {
            let posted = digits.read(quad * 4, 4);
            for (count, test) in counts.iter().zip(tests) {
                count
                    .set(count.get() + b.sum((0..).zip(&posted).map(|(own, &digit)| (test(quad * 4 + own, digit), 1))));
            }
        });
        counts.map(Variable::get)
    }

    pub(super) fn count_digits(&self, sort: &Sort, pass: u32) {
        let (b, thread) = (self.b, self.b.thread());
        let count = Variable::new(b, "count", b.int(0), self.addressing.host(&sort.points()).range().max);
        self.rounds(sort, pass, |_, digits| {
            let [own] = self.tally(digits, [&|_, digit| digit.equals(thread)]);
            count.set(count.get() + own);
        });
        self.store(&sort.scratch[0], self.block * THREADS + thread, count.get(), b.int(1));
    }

    pub(super) fn place_points(&self, sort: &Sort, pass: u32) {
        let (b, addressing, thread) = (self.b, self.addressing, self.b.thread());
        let (points, keys) = (addressing.host(&sort.points()), addressing.host(&sort.keys()));
        let (most, (order, sorted_keys)) = (points.range().max, outputs(sort, pass));
        let [all, before] = ["all", "before"].map(|name| Variable::new(b, name, b.int(0), most));
        b.repeat_unrolled(
            "other",
            addressing.named("work_groups", &Sort::work_groups(sort.points())),
            self.unroll,
            |other| {
                let count = addressing.entry(&sort.scratch[0], other * THREADS + thread, most);
                all.set(all.get() + count);
                before.set(before.get() + other.lt(self.block).select(count, 0));
            },
        );
        let own = all.get();
        let [end, _] = self.scan(own, most, |a, b| a + b);
        if pass + 1 == sort.passes {
            let is_due = self.block.lt(1) & keys.lt(THREADS);
            self.store(&sort.starts, thread + 1, end, is_due & thread.lt(keys + 1));
            self.store(&sort.starts, b.int(0), b.int(0), is_due & thread.lt(1));
        }
        let (next, starts) = (Variable::new(b, "next", end - own + before.get(), most), self.board("starts", most));
        self.rounds(sort, pass, |[place, key, digit], digits| {
            let start = next.get();
            starts.post(start);
            let is_ahead = |other: Int<'b>, its: Int<'b>| its.equals(digit) & other.lt(thread);
            let [ahead, taken] = self.tally(digits, [&is_ahead, &|_, its| its.equals(thread)]);
            next.set(start + taken);
            let to = starts.read(digit.min(THREADS - 1), 1)[0] + ahead;
            let earlier = pass.checked_sub(1).map(|pass| outputs(sort, pass).0);
            let point = earlier.map_or(place, |order| self.left_by_earlier(sort, pass, order, [place; 2], most));
            self.store(order, to, point, place.lt(points));
            sorted_keys.inspect(|table| self.store(table, to, key, place.lt(points)));
        });
    }

    pub(super) fn find_starts(&self, sort: &Sort) {
        let (key, sorted) = (self.block * THREADS + self.b.thread(), outputs(sort, sort.passes - 1).1);
        let start = self.addressing.segment(sorted.expect("several passes keep their keys"), key - 1);
        self.store(&sort.starts, key, start, key.lt(self.addressing.host(&sort.keys()) + 2));
    }
}
