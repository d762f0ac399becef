//! Loads and stores of many elements, in the widest accesses that their addresses allow.

use crate::kernel::{Address, Buffer, Builder, Expr, Int, Op, Operand, ScalarType, Stmt};
use crate::lower::arithmetic::memory_type;
use crate::target::VECTOR_BYTES;
use einsmith_runtime::Element;
use indexmap::IndexMap;
use std::collections::{BTreeSet, HashMap};

/// The place of one element, and the condition under which it is touched.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Cell<'b> {
    pub address: Address,
    pub mask: Int<'b>,
}

/// Elements of one type in one buffer.
#[derive(Clone, Copy)]
pub struct Memory<'b> {
    b: &'b Builder,
    element: Element,
    /// The widest access that the buffer's alignment and the schedule allow.
    widest: u32,
    apart: bool,
}

/// Addresses with the same line differ by a constant, and have one mask.
type Line = (Buffer, Option<Expr>, Expr);

/// Consecutive parts that move in one access.
struct Vector {
    line: Line,
    start: i64,
    parts: u32,
}

impl<'b> Memory<'b> {
    /// A buffer of `element` aligned to `alignment` bytes, of which at most `most` elements move at once.
    pub fn new(b: &'b Builder, element: Element, alignment: u32, most: u32) -> Memory<'b> {
        let allowed = 1 << most.saturating_mul(element.bytes()).ilog2();
        Memory { b, element, widest: alignment.min(allowed).min(VECTOR_BYTES), apart: false }
    }

    /// A buffer in shared memory.
    pub fn shared(b: &'b Builder, element: Element) -> Memory<'b> {
        Memory { b, element, widest: VECTOR_BYTES, apart: false }
    }

    /// The same buffer, with each part of an element loaded by itself.
    pub fn in_parts(self) -> Memory<'b> {
        Memory { widest: self.scalar().bytes(), apart: true, ..self }
    }

    fn scalar(self) -> ScalarType {
        memory_type(self.element)
    }

    /// Where each part of the element in `cell` is.
    fn places(self, cell: &Cell) -> impl Iterator<Item = (Line, i64)> {
        let (varying, constant) = self.b.wrap(cell.address.offset).split_constant();
        let line = (cell.address.buffer, varying, cell.mask.expr);
        (0..self.element.bytes())
            .step_by(self.scalar().bytes() as usize)
            .map(move |part| (line, constant + i64::from(part)))
    }

    fn vectors(self, cells: &[Cell]) -> Vec<Vector> {
        let mut lines: IndexMap<Line, BTreeSet<i64>> = IndexMap::new();
        for (line, constant) in
            cells.iter().filter(|cell| cell.mask.value() != Some(0)).flat_map(|cell| self.places(cell))
        {
            lines.entry(line).or_default().insert(constant);
        }
        let (mut vectors, size) = (Vec::new(), self.scalar().bytes());
        for (line, mut wanted) in lines {
            while let Some(&start) = wanted.first() {
                let part = |part: u32| start + i64::from(part * size);
                let fits = |bytes: &u32| {
                    line.1.is_none_or(|varying| self.b.wrap(varying).range().is_multiple_of(*bytes))
                        && start % i64::from(*bytes) == 0
                        && (0..bytes / size).all(|number| wanted.contains(&part(number)))
                };
                let mut widths =
                    std::iter::successors(Some(self.widest), |bytes| Some(bytes / 2)).take_while(|&bytes| bytes > size);
                let parts = widths.find(fits).unwrap_or(size) / size;
                (0..parts).for_each(|number| _ = wanted.remove(&part(number)));
                vectors.push(Vector { line, start, parts });
            }
        }
        vectors
    }

    /// The registers that carry `vector`: words where its parts are narrower, so that they need not be taken apart.
    fn carrier(self, vector: &Vector) -> (ScalarType, u32) {
        let (size, bytes) = (self.scalar().bytes(), vector.parts * self.scalar().bytes());
        let scalar = if size < 4 { ScalarType::integer(bytes.min(4)) } else { self.scalar() };
        (scalar, scalar.bytes() / size)
    }

    fn address(self, vector: &Vector) -> Address {
        (vector.line.1.map_or(self.b.int(0), |varying| self.b.wrap(varying)) + vector.start).into_buffer(vector.line.0)
    }

    /// The parts of each cell's element as they are in memory; zeros where it is masked off.
    pub fn load(self, cells: &[Cell]) -> Vec<Vec<Operand>> {
        let (b, scalar) = (self.b, self.scalar());
        let (mut loaded, mut words) = (HashMap::new(), Vec::new());
        for vector in self.vectors(cells) {
            let (carrier, packed) = self.carrier(&vector);
            let to = b.reg("", carrier, vector.parts / packed);
            let (from, align) = (self.address(&vector), vector.parts * scalar.bytes());
            b.push(Stmt::Load { to: to.clone(), from, align, mask: vector.line.2, apart: self.apart });
            words.push((vector, to, packed));
        }
        for (vector, to, packed) in words {
            for part in 0..vector.parts {
                let word = to[(part / packed) as usize].into();
                let value = if packed == 1 { word } else { b.compute(Op::Extract(part % packed), scalar, &[word]) };
                loaded.insert((vector.line, vector.start + i64::from(part * scalar.bytes())), value);
            }
        }
        let part = |place| loaded.get(&place).copied().unwrap_or(Operand::Const(scalar.into(), 0));
        cells.iter().map(|cell| self.places(cell).map(part).collect()).collect()
    }

    /// Stores the parts of each cell's element.
    pub fn store(self, cells: &[Cell], values: &[Vec<Operand>]) {
        let parts: HashMap<_, _> =
            cells.iter().zip(values).flat_map(|(cell, parts)| self.places(cell).zip(parts)).collect();
        let size = self.scalar().bytes();
        let stores = self.vectors(cells).into_iter().map(|vector| {
            let (carrier, packed) = self.carrier(&vector);
            let values: Vec<_> =
                (0..vector.parts).map(|part| *parts[&(vector.line, vector.start + i64::from(part * size))]).collect();
            let values = values.chunks(packed as usize).map(|parts| pack(self.b, carrier, parts)).collect();
            Stmt::Store { values, to: self.address(&vector), align: vector.parts * size, mask: vector.line.2 }
        });
        stores.collect::<Vec<_>>().into_iter().for_each(|store| self.b.push(store));
    }
}

/// `parts` in one `word`: the word that they were taken from, or one conversion of two floats, where that can be.
pub fn pack(b: &Builder, word: ScalarType, parts: &[Operand]) -> Operand {
    if let [only] = parts {
        return *only;
    }
    let made: Option<Vec<_>> = parts.iter().map(|part| b.definition(*part)).collect();
    match made.as_deref().unwrap_or_default() {
        [(Op::Narrow(half), low), (Op::Narrow(other), high)] if half == other => {
            b.compute(Op::Narrow(*half), word, &[low[0], high[0]])
        }
        made @ [(_, source), ..]
            if b.type_of(source[0]) == word.into()
                && made.iter().zip(0..).all(|((op, from), place)| *op == Op::Extract(place) && from == source) =>
        {
            source[0]
        }
        _ => b.compute(Op::Pack, word, parts),
    }
}
