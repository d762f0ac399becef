//! Moves a vector's worth of a tensor's elements, however they lie in memory.

use super::Task;
use crate::expression::{Access, IndexId, Subscript};
use crate::kernel::{Address, Int, Op, Operand, Permutation, ScalarType, Slot, Stmt, Type};
use crate::lower::arithmetic::{Val, memory_type};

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

/// Whether each step of `index` changes `subscript` by the same amount.
fn is_affine(subscript: &Subscript, index: IndexId) -> bool {
    match subscript {
        Subscript::Index(_) | Subscript::Fixed(_) => true,
        Subscript::Add(a, b) => is_affine(a, index) && is_affine(b, index),
        Subscript::Scale(a, _) if !a.looks_up() => is_affine(a, index),
        _ => !subscript.uses(index),
    }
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
        let together = || {
            let memory = b.reg("", ty, element.parts());
            for (&to, (from, count)) in memory.iter().zip(self.vectors(access, place, run)) {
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
        };
        let one_by_one = || {
            let clamped = |lane: u32| place.moved(run.index, (run.left - 1).min(lane));
            let lanes: Vec<_> = (0..run.width).map(|lane| self.read_one(access, &clamped(lane))).collect();
            for (part, &to) in parts.iter().enumerate() {
                b.assign(to, Op::Join, &lanes.iter().map(|lane| lane[part].into()).collect::<Vec<_>>());
            }
        };
        let same = || {
            for (&to, part) in parts.iter().zip(self.read_one(access, &place.at)) {
                b.assign(to, Op::Move, &[arithmetic.splat(part.into())]);
            }
        };
        // A stride that is known only at run time may broadcast.
        let is_same = if access.plain_indices().is_some() { self.step(access, place, run).equals(0) } else { b.int(0) };
        let apart = || b.branch(is_same, same, one_by_one);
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
            for (part, (to, count)) in (0..).zip(self.vectors(access, place, run)) {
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

    fn read_one(&self, access: &Access, at: &[Int<'b>]) -> Vec<Slot> {
        let (element, (from, inside)) = (access.tensor.element, self.addressing.locate(access, at));
        let parts = self.b.reg("", memory_type(element), element.parts());
        self.b.push(self.load(parts.clone(), from, inside));
        parts
    }

    /// The condition that the run's elements are neighbours, all inside the tensor.
    fn is_contiguous(&self, access: &Access, place: &Place<'b>, run: Run<'b>) -> Int<'b> {
        let inside = |by| self.addressing.locate(access, &place.moved(run.index, by)).1;
        self.are_neighbours(access, place, run) & inside(self.b.int(0)) & inside(run.count() - 1)
    }

    /// The condition that each step along the run leads to the next element in memory.
    pub fn are_neighbours(&self, access: &Access, place: &Place<'b>, run: Run<'b>) -> Int<'b> {
        if !access.subscripts.iter().all(|subscript| is_affine(subscript, run.index)) {
            return self.b.int(0);
        }
        self.step(access, place, run).equals(access.tensor.element.bytes())
    }

    /// The bytes from the run's first element to its second.
    fn step(&self, access: &Access, place: &Place<'b>, run: Run<'b>) -> Int<'b> {
        let b = self.b;
        let [first, second] =
            [0, 1].map(|by| b.wrap(self.addressing.locate(access, &place.moved(run.index, b.int(by))).0.offset));
        second - first
    }

    /// The address and the lane count of each vector that a contiguous run fills: two if it is complex.
    fn vectors(&self, access: &Access, place: &Place<'b>, run: Run<'b>) -> Vec<(Address, Int<'b>)> {
        let (element, (start, _)) = (access.tensor.element, self.addressing.locate(access, &place.at));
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
