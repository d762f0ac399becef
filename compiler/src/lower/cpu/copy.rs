//! Sweeps over a region: packing into scratch memory, and the whole of a statement that has no reduction.

use super::Task;
use super::access::Place;
use super::region::{Cut, Region};
use crate::expression::Value;
use crate::kernel::{Address, Buffer, Int, Op, Operand, Permutation, Type};
use crate::lower::arithmetic::{Val, memory_type};
use crate::lower::expression::is_long;
use crate::tile::cpu::{Panels, Sweep};

/// The most vectors of a row that share a test, and so the most that one edge or jump in it slows down.
const VECTORS_OF_A_TEST: u32 = 128;

/// Panels in scratch memory, and the position of their first element.
pub struct Scratch<'b> {
    pub panels: &'b Panels,
    pub buffer: Buffer,
    pub origin: Vec<Int<'b>>,
}

/// Takes the parts of a vector, in their memory form.
pub type Put<'a, 'b> = &'a dyn Fn(&Place<'b>, &[Operand]);

impl<'b> Task<'b> {
    /// The address of each part of the element at `at`.
    pub fn addresses(&self, scratch: &Scratch<'b>, at: &[Int<'b>]) -> Vec<Address> {
        let panels = scratch.panels;
        let terms = panels.axes.iter().flat_map(|axis| {
            let position = at[axis.index] - scratch.origin[axis.index];
            [(position % axis.panel, axis.inner as i64), (position / axis.panel, axis.outer as i64)]
        });
        let first = self.b.sum(terms);
        (0..panels.parts()).map(|part| (first + (part * panels.plane) as i64).into_buffer(scratch.buffer)).collect()
    }

    /// `width` neighbouring elements of `scratch`.
    pub fn fetch(&self, scratch: &Scratch<'b>, at: &[Int<'b>], width: u32) -> Val {
        let element = scratch.panels.element;
        let load = |from| {
            let to = self.b.reg("", Type { scalar: memory_type(element), lanes: width }, 1);
            self.b.push(self.load(to.clone(), from, self.b.int(1)));
            to[0].into()
        };
        let parts: Vec<_> = self.addresses(scratch, at).into_iter().map(load).collect();
        self.arithmetic(width).from_memory(element, &parts)
    }

    /// Stores all lanes of `parts`, in their memory form: panels have room for whole vectors.
    pub fn stash(&self, scratch: &Scratch<'b>, at: &[Int<'b>], parts: &[Operand]) {
        for (to, part) in self.addresses(scratch, at).into_iter().zip(parts) {
            self.b.push(self.store(vec![*part], to, self.b.int(1)));
        }
    }

    /// Computes `value` all over `region`, and hands each vector in its memory form to `put`.
    pub fn sweep_values(&self, sweep: &Sweep, region: &Region<'b>, value: &Value, put: Put<'_, 'b>) {
        let compute = |place: &Place<'b>, _: &Region<'b>| {
            self.arithmetic(place.width()).to_memory(self.evaluate(value, place, &[]))
        };
        self.sweep(sweep, region, value, &compute, put);
    }

    /// Hands `put` what `compute` makes of `value` at each place of `region`. Along the depth of a dot product, a lane is a word.
    pub fn sweep(
        &self,
        sweep: &Sweep,
        region: &Region<'b>,
        value: &Value,
        compute: &dyn Fn(&Place<'b>, &Region<'b>) -> Vec<Operand>,
        put: Put<'_, 'b>,
    ) {
        let (b, width, word) = (self.b, sweep.width, |index| self.loops.blocking.word_along(index));
        let cut = |&index: &usize| match Some(index) {
            lanes if lanes == sweep.along || lanes == sweep.across => {
                Cut { peeled: !is_long(value), ..Cut::new(index, sweep.step * word(index)) }
            }
            _ => Cut { peeled: !is_long(value), ..Cut::new(index, word(index)) },
        };
        let one = |piece: &Region<'b>| {
            let place = |at, index| Place::new(at, index, width, |index| piece.spans[index].size);
            let first = place(piece.start(), sweep.along);
            let Some((along, across)) = sweep.along.zip(sweep.across) else {
                return put(&first, &compute(&first, piece));
            };
            // A row past the end repeats the last one, unless it is a word, whose terms must be zeros there.
            let last = piece.spans[along].size - 1;
            let offset = |row: u32| if word(along) > 1 { b.int(row * word(along)) } else { last.min(row) };
            let rows: Vec<_> =
                (0..width).map(|row| compute(&place(first.moved(along, offset(row)), Some(across)), piece)).collect();
            let planes: Vec<_> =
                (0..rows[0].len()).map(|part| self.transpose(rows.iter().map(|row| row[part]).collect())).collect();
            for column in 0..width {
                let parts: Vec<_> = planes.iter().map(|plane| plane[column as usize]).collect();
                let offset = b.int(column * word(across));
                let to = place(first.moved(across, offset), Some(along));
                b.when(offset.lt(piece.spans[across].size), || put(&to, &parts));
            }
        };
        let cuts: Vec<_> = sweep.order.iter().map(cut).collect();
        if let Some(width) = sweep.whole_rows {
            let index = cuts[0].index;
            return region.walk(&[&[Cut::new(index, VECTORS_OF_A_TEST * width)], &cuts[1..]].concat(), &|row| {
                let rest = self.whole_row(value, row, (index, width), &|place| compute(place, row), put);
                rest.walk(&cuts[..1], &one);
            });
        }
        if value.lookups().is_empty() || cuts.is_empty() || sweep.across.is_some() {
            return region.walk(&cuts, &one);
        }
        region.walk(&cuts[1..], &|row| {
            self.look_up_early(value, row, cuts[0].index);
            row.walk(&cuts[..1], &one);
        });
    }

    /// Transposes as many vectors as each has lanes, by trading ever larger blocks across the diagonal.
    fn transpose(&self, mut rows: Vec<Operand>) -> Vec<Operand> {
        let ty = self.b.type_of(rows[0]);
        for block in (0..ty.lanes.ilog2()).map(|level| 1 << level) {
            for low in (0..ty.lanes).filter(|row| row & block == 0) {
                let pair = [low, low + block].map(|row| rows[row as usize]);
                for part in 0..2 {
                    let exchange = Op::Permute(Permutation::Exchange { block, part });
                    rows[(low + part * block) as usize] = self.b.compute(exchange, ty, &pair);
                }
            }
        }
        rows
    }
}
