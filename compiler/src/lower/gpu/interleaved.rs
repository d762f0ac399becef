//! A loop whose loads run two steps ahead, and whose accesses to memory are spread between its products.
//!
//! A sub-group issues other instructions while a product runs, but only those that stand next in its code. With two
//! slices to a step, they stand beside the products so:
//!
//! ```text
//! products  |          slice 0          |          slice 1          |
//! reads     | slice 1    |                            | next slice 0 |
//! refill                 A store, load, store, load … B
//! ```
//!
//! The refill stores what the step before has fetched, and fetches the step after that into the same registers. Barrier B
//! publishes the next step. Only a refill of the slot that is being multiplied needs barrier A: any other starts with the step.

use super::At;
use super::ahead::ReadAhead;
use super::cursor::Cursor;
use super::multistage::{Pipelined, is_async};
use super::timeline::{Timeline, weight};
use crate::kernel::{Address, Buffer, Int, Stmt};
use crate::range::Range;
use crate::tile::Slices;
use itertools::Itertools;

/// The share of its span in which a list of reads is issued. In the rest they arrive, and are converted.
const ISSUING: f64 = 0.75;
/// The least and the most of a slice's time that reads have to themselves, beside a barrier.
const READING: [f64; 2] = [0.35, 0.9];

impl<'b> Pipelined<'_, 'b> {
    pub(super) fn interleaved(&self, slices: &Slices) {
        let (lowering, b, steps) = (self.lowering, self.lowering.b, self.steps);
        let slots = lowering.form.slots(self.ring);
        // Registers hold a step in flight, and an asynchronous copy needs a slot for that.
        let refills_own_slot = slots <= 1 + u32::from(self.loads.iter().any(is_async));
        let ahead = slots - u32::from(!refills_own_slot);
        let slicing = ReadAhead::new(lowering, slices);
        let first = self.open(&slicing, ahead);
        let (cursor, mut prologue) = (Cursor::new(b, slots), Vec::new());
        let step = |step: Int<'b>| {
            let slot = cursor.slot();
            let freed = if refills_own_slot { slot } else { b.bind("freed", cursor.before(slot)) };
            cursor.advance(slot);
            let (at, next) = (self.place(step, slot), self.place(step + 1, cursor.slot()));
            let refill = self.refill(step + ahead, freed, ahead, &mut prologue);

            let (mut timeline, mut held) = (Timeline::default(), vec![first.clone()]);
            let mut read = |at: &At<'b>, slice: u32| b.capture(|| held.push(slicing.read(at, slice)));
            let reads = (1..slices.count).map(|slice| read(&at, slice)).collect_vec();
            let opening = read(&next, 0);
            for (slice, operands) in (0..slices.count).zip(&held) {
                let products = b.capture(|| slicing.multiply(&at, slice, operands));
                timeline.spread(products, f64::from(slice)..f64::from(slice + 1));
            }
            let end = f64::from(slices.count);
            let beside = if refills_own_slot { 2.0 } else { end } * weight(&opening);
            let reading = (beside / (beside + weight(&refill))).clamp(READING[0], READING[1]);
            for (slice, statements) in (2..).zip(reads) {
                let span = if refills_own_slot && slice == slices.count { reading } else { 1.0 };
                spread_reads(&mut timeline, statements, f64::from(slice - 2), span);
            }
            let (start, published) = (if refills_own_slot { end - 2.0 + reading } else { 0.0 }, end - reading);
            timeline.spread(b.capture(|| _ = refills_own_slot.then(|| lowering.meet())), start..start);
            timeline.spread(refill, start..published);
            timeline.spread(b.capture(|| self.arrive(ahead - 1)), published..published);
            spread_reads(&mut timeline, opening, published, reading);
            timeline.write(b);
            slicing.keep(&first, held.pop().expect("the next step's first slice was read"));
        };
        let repeat = b.capture(|| steps.repeat(step));
        prologue.into_iter().chain(repeat).for_each(|stmt| b.push(stmt));
        lowering.wait_for_copies(self.loads, 0);
    }

    /// The statements that fill `slot` with the step `later`, and start the loads of the one after it. To `prologue` go the
    /// loads that the loop's first turn needs, in which `later` is `first`.
    fn refill(&self, later: Int<'b>, slot: Int<'b>, first: u32, prologue: &mut Vec<Stmt>) -> Vec<Stmt> {
        let (lowering, b, count) = (self.lowering, self.lowering.b, self.steps.count);
        let (at, fetched) = (self.place(later, slot), b.placeholder(Range::between(0, later.range().max + 1)));
        let load_for = |stmt: &Stmt, step: Int<'b>| {
            let Stmt::Load { ref to, from, align, mask, apart } = *stmt else { unreachable!("it is a load") };
            let [offset, mask] = [from.offset, mask].map(|it| b.wrap(it).substitute(&[(fetched.expr, step.expr)]).expr);
            Stmt::Load { to: to.clone(), from: Address { offset, ..from }, align, mask, apart }
        };
        let is_fetch = |stmt: &Stmt| matches!(stmt, Stmt::Load { from: Address { buffer: Buffer::Global(_), .. }, .. });
        let (from, mut refill) = ((&self.place(fetched, slot), fetched.lt(count)), Vec::new());
        for block in self.loads.iter().flat_map(|load| lowering.blocks(load, from, &at)) {
            let (loads, stores): (Vec<_>, Vec<_>) = block.into_iter().partition(is_fetch);
            // A wait in the loop counts the later loads, so the first turn must find them in the same order as the others.
            prologue.extend(loads.iter().flat_map(|load| [load_for(load, b.int(first)), Stmt::KeepOrder]));
            refill.extend(stores.into_iter().chain(loads.iter().map(|load| load_for(load, later + 1))));
        }
        refill.extend(b.capture(|| self.loads.iter().for_each(|load| lowering.copy_async(load, &at, later.lt(count)))));
        refill
    }
}

fn spread_reads(timeline: &mut Timeline, statements: Vec<Stmt>, start: f64, span: f64) {
    let (conversions, reads) = statements.into_iter().partition(|stmt| matches!(stmt, Stmt::Assign { .. }));
    timeline.spread(reads, start..start + span * ISSUING);
    // They end just before the products that need them.
    timeline.spread(conversions, start + span * ISSUING..start + span * (1.0 - f64::from(f32::EPSILON)));
}
