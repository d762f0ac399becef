//! Moves a vector's worth of a tensor's elements, however they lie in memory.

use super::Task;
use super::stretch::{Stretch, is_affine};
use crate::expression::{Access, IndexId};
use crate::kernel::{Address, Int, Op, Operand, Permutation, ScalarType, Slot, Stmt, Type};
use crate::lower::arithmetic::{Val, memory_type};
use crate::tile::cpu::CACHE_LINE;

/// The most lanes that each get code of their own, where they are not neighbours in memory.
const MOST_WRITTEN_OUT: u32 = 16;

/// The positions that the lanes of a vector stand for.
#[derive(Clone)]
pub struct Place<'b> {
    /// The first lane's value of each index.
    pub at: Vec<Int<'b>>,
    /// How the other lanes follow; `None` for a scalar.
    pub run: Option<Run<'b>>,
}

/// `width` consecutive values of an index.
#[derive(Clone, Copy)]
pub struct Run<'b> {
    pub index: IndexId,
    pub width: u32,
    /// The values that remain from the first lane on. It may be more than the width, and 0 or less.
    pub left: Int<'b>,
    /// Whether every read along it is already known to find neighbours, all inside their tensor.
    pub is_checked: bool,
}

impl<'b> Run<'b> {
    /// The lanes that stand for a position.
    pub fn count(self) -> Int<'b> {
        self.left.min(self.width).max(0)
    }
}

impl<'b> Place<'b> {
    pub fn new(at: Vec<Int<'b>>, index: Option<IndexId>, width: u32, left: impl FnOnce(IndexId) -> Int<'b>) -> Self {
        Place {
            at,
            run: index.filter(|_| width > 1).map(|index| Run { index, width, left: left(index), is_checked: false }),
        }
    }

    pub fn width(&self) -> u32 {
        self.run.map_or(1, |run| run.width)
    }

    /// The positions of the lanes of `run`.
    fn stretch(&self, run: Run<'b>) -> Stretch<'_, 'b> {
        Stretch { first: &self.at, index: run.index, last: run.count() - 1 }
    }

    /// The first lane's position, moved along `index`.
    pub fn moved(&self, index: IndexId, by: Int<'b>) -> Vec<Int<'b>> {
        let mut at = self.at.clone();
        at[index] = at[index] + by;
        at
    }
}

/// Whether stored lines enter the caches.
#[derive(Clone, Copy)]
pub enum Caching {
    Usual,
    /// For whole, aligned vectors that fill their lines, which are then not read first.
    Bypassed,
}

impl<'b> Task<'b> {
    /// The elements of `access`. Lanes past the run hold zeros or copies of the last element.
    pub fn read(&self, access: &Access, place: &Place<'b>) -> Val {
        let (b, element, arithmetic) = (self.b, access.tensor.element, self.arithmetic(place.width()));
        let moves = |run: &Run| access.subscripts.iter().any(|subscript| subscript.uses(run.index));
        let Some(run) = place.run.filter(moves) else {
            let parts = self.read_one(access, &place.at).into_iter().map(|part| arithmetic.splat(part.into()));
            return arithmetic.from_memory(element, &parts.collect::<Vec<_>>());
        };
        let ty = Type { scalar: memory_type(element), lanes: run.width };
        let parts = b.reg(&access.tensor.name, ty, element.parts());
        let together = || self.read_together(access, self.addressing.locate(access, &place.at).0, run, &parts);
        let one_by_one = || {
            let read = |lane: Int<'b>| self.read_one(access, &place.moved(run.index, (run.left - 1).min(lane)));
            if run.width > MOST_WRITTEN_OUT {
                return self.collect_lanes(&parts, &read);
            }
            let lanes: Vec<_> = (0..run.width).map(|lane| read(b.int(lane))).collect();
            for (part, &to) in parts.iter().enumerate() {
                b.assign(to, Op::Join, &lanes.iter().map(|lane| lane[part].into()).collect::<Vec<_>>());
            }
        };
        let same = || {
            for (&to, part) in parts.iter().zip(self.read_one(access, &place.at)) {
                b.assign(to, Op::Move, &[arithmetic.splat(part.into())]);
            }
        };
        let (stretch, is_plain) = (place.stretch(run), access.plain_indices().is_some());
        let is_affine = access.subscripts.iter().all(|subscript| is_affine(subscript, run.index, false));
        let step = || self.first_step(access, stretch);
        let is_spaced = |elements: &i32| {
            let bytes = i64::from(*elements) * i64::from(element.bytes());
            is_affine && run.left.range().min >= run.width.into() && step().value() == Some(bytes)
        };
        let apart = || match [-1, 2].into_iter().find(is_spaced) {
            Some(step) => {
                let spaced = || self.read_spaced(access, place, run, step, &parts);
                b.branch(self.has_step(access, stretch, step), spaced, one_by_one);
            }
            // A stride that is known only at run time may broadcast, and so does a quotient.
            None if is_plain => b.branch(step().equals(0), same, one_by_one),
            None => b.branch(if is_affine { b.int(0) } else { self.has_step(access, stretch, 0) }, same, one_by_one),
        };
        b.branch(if run.is_checked { b.int(1) } else { self.is_contiguous(access, place, run) }, together, apart);
        arithmetic.from_memory(element, &parts.into_iter().map(Operand::from).collect::<Vec<_>>())
    }

    /// Stores the lanes of `parts`, in their memory form, that stand for a position.
    pub fn write(&self, access: &Access, place: &Place<'b>, parts: &[Operand], caching: Caching) {
        let b = self.b;
        let locate = |at: &[Int<'b>]| self.addressing.locate(access, at).0;
        let Some(run) = place.run else { return b.push(self.store(parts.to_vec(), locate(&place.at), b.int(1))) };
        let ty = b.type_of(parts[0]);
        let together = || {
            for (part, (to, count)) in (0..).zip(self.vectors(access, locate(&place.at), run)) {
                let value =
                    if parts.len() == 2 { b.compute(Op::Permute(Permutation::Zip(part)), ty, parts) } else { parts[0] };
                b.push(match (count.value() == Some(run.width.into()), caching) {
                    (true, Caching::Bypassed) => Stmt::StorePastCaches { value, to },
                    (true, Caching::Usual) => self.store(vec![value], to, b.int(1)),
                    (false, _) => Stmt::StoreLanes { value, to, count: count.expr },
                });
            }
        };
        let one_by_one = || {
            for lane in 0..run.width.min(run.count().range().max as u32) {
                let values = parts.iter().map(|part| b.compute(Op::Lane(lane), ty.scalar, &[*part])).collect();
                let to = locate(&place.moved(run.index, b.int(lane)));
                b.push(self.store(values, to, b.int(lane).lt(run.left)));
            }
        };
        b.branch(self.is_contiguous(access, place, run), together, one_by_one);
    }

    /// Fills the vectors `parts` with what `read` gives for each lane, in a loop through scratch memory.
    fn collect_lanes(&self, parts: &[Slot], read: &dyn Fn(Int<'b>) -> Vec<Slot>) {
        let (b, ty) = (self.b, self.b.type_of(parts[0].into()));
        let buffers: Vec<_> = parts.iter().map(|_| b.shared("lanes", ty.bytes(), CACHE_LINE)).collect();
        b.repeat_unrolled("lane", b.int(ty.lanes), 4, |lane| {
            for (part, buffer) in read(lane).into_iter().zip(&buffers) {
                b.push(self.store(vec![part.into()], (lane * ty.scalar.bytes()).into_buffer(*buffer), b.int(1)));
            }
        });
        for (&part, buffer) in parts.iter().zip(buffers) {
            b.push(self.load(vec![part], b.int(0).into_buffer(buffer), b.int(1)));
        }
    }

    fn read_one(&self, access: &Access, at: &[Int<'b>]) -> Vec<Slot> {
        let (element, (from, inside)) = (access.tensor.element, self.addressing.locate(access, at));
        let parts = self.b.reg("", memory_type(element), element.parts());
        self.b.push(self.load(parts.clone(), from, inside));
        parts
    }

    /// The condition that the run's elements are neighbours, all inside the tensor.
    fn is_contiguous(&self, access: &Access, place: &Place<'b>, run: Run<'b>) -> Int<'b> {
        self.has_step(access, place.stretch(run), 1)
    }

    /// The condition that the subscripts are affine, and each step along the run leads to the next element in memory.
    pub fn are_neighbours(&self, access: &Access, place: &Place<'b>, run: Run<'b>) -> Int<'b> {
        if !access.subscripts.iter().all(|subscript| is_affine(subscript, run.index, false)) {
            return self.b.int(0);
        }
        self.first_step(access, place.stretch(run)).equals(access.tensor.element.bytes())
    }

    /// Reads a whole run whose elements are `step` apart, which is -1 or 2, as vectors of the memory that it spans.
    fn read_spaced(&self, access: &Access, place: &Place<'b>, run: Run<'b>, step: i32, parts: &[Slot]) {
        let (b, last) = (self.b, i64::from(run.width) - 1);
        let (first, bytes) = (self.addressing.locate(access, &place.at).0, access.tensor.element.bytes());
        let vectors = |elements: i64| {
            let own = b.reg("", b.type_of(parts[0].into()), parts.len() as u32);
            let start = (b.wrap(first.offset) + elements * i64::from(bytes)).into_buffer(first.buffer);
            self.read_together(access, start, run, &own);
            own
        };
        let (low, permutation) =
            if step < 0 { (vectors(-last), Permutation::Reverse) } else { (vectors(0), Permutation::Alternate) };
        let high = if step < 0 { low.clone() } else { vectors(last) };
        for (position, &to) in parts.iter().enumerate() {
            b.assign(to, Op::Permute(permutation), &[low[position].into(), high[position].into()]);
        }
    }

    /// Reads the neighbours from `start` on into `parts`.
    fn read_together(&self, access: &Access, start: Address, run: Run<'b>, parts: &[Slot]) {
        let b = self.b;
        let memory = b.reg("", b.type_of(parts[0].into()), parts.len() as u32);
        for (&to, (from, count)) in memory.iter().zip(self.vectors(access, start, run)) {
            b.push(match count.value() {
                Some(all) if all == i64::from(run.width) => self.load(vec![to], from, b.int(1)),
                _ => Stmt::LoadLanes { to, from, count: count.expr },
            });
        }
        match memory[..] {
            [x, y] => (0..2).for_each(|part| {
                b.assign(parts[part as usize], Op::Permute(Permutation::Unzip(part)), &[x.into(), y.into()]);
            }),
            _ => b.assign(parts[0], Op::Move, &[memory[0].into()]),
        }
    }

    /// The address and the lane count of each vector that a contiguous run fills: two if it is complex.
    fn vectors(&self, access: &Access, start: Address, run: Run<'b>) -> Vec<(Address, Int<'b>)> {
        let element = access.tensor.element;
        let firsts = (0..element.parts()).map(|vector| vector * run.width);
        let vector = |first: u32| {
            let address = (self.b.wrap(start.offset) + first * element.real().bytes()).into_buffer(start.buffer);
            (address, Run { left: run.left * element.parts() - first, ..run }.count())
        };
        firsts.map(vector).collect()
    }

    /// A load from an address that is only known to be that of an element.
    pub fn load(&self, to: Vec<Slot>, from: Address, mask: Int) -> Stmt {
        Stmt::Load { align: self.scalar_type(to[0].into()).bytes(), to, from, mask: mask.expr, apart: false }
    }

    /// The reverse of [`Task::load`].
    pub fn store(&self, values: Vec<Operand>, to: Address, mask: Int) -> Stmt {
        Stmt::Store { align: self.scalar_type(values[0]).bytes(), values, to, mask: mask.expr }
    }

    fn scalar_type(&self, operand: Operand) -> ScalarType {
        self.b.type_of(operand).scalar
    }
}
