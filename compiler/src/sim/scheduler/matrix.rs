//! Matrix instructions, executed from their rows in the target's table and from the bits of their descriptors.

use super::Cluster;
use crate::kernel::{Descriptor, Queue};
use crate::sim::access::Kind;
use crate::sim::atom::FactorTable;
use crate::sim::clock::Knowledge;
use crate::sim::effect::{Factor, Input, Multiply, Place};
use crate::sim::fault::{Outcome, ensure};
use crate::sim::memory::read_bits;
use crate::sim::race::Actor;
use einsmith_runtime::Element;
use itertools::Itertools;
use std::ops::Range;

/// The bytes in a row of a *core matrix*, the 8 rows from which the layouts in shared memory are built.
const UNIT: usize = 16;
const CORE_ROWS: usize = 8;
/// The bits that a [`Descriptor`] may set: the two offsets and the swizzle.
const DESCRIPTOR_FIELDS: u64 = 0x3fff << 16 | 0x3fff << 32 | 3 << 62;

/// The offset before the swizzle of the unit that is `along` units into line number `line`.
///
/// A line runs along the contiguous direction: it is a row, or if the matrix is transposed, one step of the reduction.
fn unit_offset(descriptor: &Descriptor, line: usize, along: usize) -> usize {
    let (leading, stride) = (descriptor.leading_bytes() as usize, descriptor.stride_bytes() as usize);
    let span = (descriptor.swizzle_bytes() as usize).max(UNIT);
    let (next_lines, next_span) = match (descriptor.transposed, span == UNIT) {
        (true, true) => (leading, stride),
        (true, false) | (false, true) => (stride, leading),
        (false, false) => (stride, span),
    };
    line % CORE_ROWS * span + line / CORE_ROWS * next_lines + along * UNIT % span + along * UNIT / span * next_span
}

impl Cluster<'_, '_> {
    pub fn multiply(&mut self, group: Range<usize>, multiply: &Multiply) -> Outcome {
        let (atom, tables) = (&self.program.kernel.atoms[multiply.atom], &self.program.atoms[multiply.atom]);
        self.require_whole(&group, atom.threads)?;
        self.current = group.start;
        for &accumulator in &multiply.kept {
            let first = &mut self.threads[group.start];
            let done = first.queues.start(Queue::Mma, &mut self.agents);
            let write = first.access(Kind::AsyncWrite, done);
            self.blocks[first.block].must_outlive(write);
            self.threads[group.clone()]
                .iter_mut()
                .try_for_each(|thread| thread.queues.join_multiply(accumulator, write))?;
        }
        let [a, b] = [0, 1].map(|side| match &multiply.factors[side] {
            Factor::Regs(inputs) => self.gather(&group, inputs, &tables.factors[side]),
            Factor::Shared(start, descriptor) => self.read_matrix(&group, *start, descriptor, &tables.factors[side]),
        });
        let (a, b, depth) = (a?, b?, tables.factors[0].depth);
        for (thread, places) in self.threads[group].iter_mut().zip(tables.acc.chunks(multiply.acc.len())) {
            for (word, [m, n]) in multiply.acc.iter().zip(places) {
                let (a, b) = (&a[m * depth..][..depth], &b[n * depth..][..depth]);
                let old = if multiply.overwrites { 0 } else { thread.frame[*word] };
                let single = || f64::from(f32::from_bits(old as u32));
                thread.frame[*word] = match (atom.acc.element, atom.short_sum) {
                    (Element::F64, _) => (f64::from_bits(old) + dot(a, b)).to_bits(),
                    (Element::F32, Some(bits)) => (short_dot(single(), a, b, bits) as f32).to_bits().into(),
                    (Element::F32, None) => ((single() + dot(a, b)) as f32).to_bits().into(),
                    _ => old.wrapping_add_signed(dot(a, b) as i64),
                };
            }
        }
        Ok(())
    }

    /// A value that all threads of a group must agree on.
    fn uniform(&self, group: &Range<usize>, input: Input) -> Outcome<i64> {
        let value = input.get(&self.threads[group.start].frame);
        let agree = self.threads[group.clone()].iter().all(|thread| input.get(&thread.frame) == value);
        ensure!(agree, "the threads of a matrix instruction disagree on an operand");
        Ok(value)
    }

    /// The matrix, row by row, whose fragments a group holds.
    fn gather(&self, group: &Range<usize>, inputs: &[Input], table: &FactorTable) -> Outcome<Vec<f64>> {
        let (width, mut matrix) = (8 * table.element.bytes() as usize, vec![0f64; table.rows * table.depth]);
        let (mut places, is_replicated) = (table.places.iter(), table.places.len() > matrix.len());
        let mut seen = vec![false; if is_replicated { matrix.len() } else { 0 }];
        for thread in &self.threads[group.clone()] {
            for bits in inputs.iter().map(|input| input.get(&thread.frame) as u64) {
                for (shift, [row, k]) in (0..32).step_by(width).zip(&mut places) {
                    let (place, value) = (row * table.depth + k, table.decode(bits >> shift));
                    if is_replicated && std::mem::replace(&mut seen[place], true) {
                        ensure!(matrix[place].to_bits() == value.to_bits(), "threads disagree on element ({row}, {k})");
                    }
                    matrix[place] = value;
                }
            }
        }
        Ok(matrix)
    }

    /// The matrix, row by row, that a descriptor points to.
    fn read_matrix(
        &mut self,
        group: &Range<usize>,
        start: Place,
        descriptor: &Descriptor,
        table: &FactorTable,
    ) -> Outcome<Vec<f64>> {
        ensure!(descriptor.bits & !DESCRIPTOR_FIELDS == 0, "the descriptor {:#x} has stray bits", descriptor.bits);
        let (offset, swizzle) = (self.uniform(group, start.offset)?, descriptor.swizzle_bytes());
        let done = self.threads[group.start].queues.start(Queue::Mma, &mut self.agents);
        // Any sub-group may begin before the others, so each must itself know that the data is there.
        let knowledge = Knowledge::common(self.threads[group.clone()].iter().map(|thread| &thread.knowledge));
        let first = &self.threads[group.start];
        let actor = Actor { knowledge: &knowledge, ..first.actor(Kind::AsyncRead, done, &self.numbers) };
        let shared = &mut self.blocks[first.block].shared;
        let base = shared.locate(start.buffer, offset, UNIT, UNIT)?;
        let is_at_pattern_start = base >> 3 & (swizzle as usize).saturating_sub(UNIT) == 0;
        ensure!(is_at_pattern_start, "a matrix at offset {offset} starts partway down its swizzle pattern");

        let (size, mut matrix) = (table.element.bytes() as usize, vec![0.0; table.rows * table.depth]);
        let ([lines, length], [line_step, step]) = match descriptor.transposed {
            false => ([table.rows, table.depth], [table.depth, 1]),
            true => ([table.depth, table.rows], [1, table.depth]),
        };
        for (line, along) in (0..lines).cartesian_product(0..length * size / UNIT) {
            let address = base + unit_offset(descriptor, line, along);
            let bytes = shared.swizzled(start.buffer, address, swizzle, UNIT, &actor)?;
            for (element, bytes) in (along * UNIT / size..).zip(bytes.chunks(size)) {
                matrix[line * line_step + element * step] = table.decode(read_bits(bytes));
            }
        }
        Ok(matrix)
    }
}

/// `start` plus the products, where each of them and their sum keep only `bits` below the leading bit of the largest.
fn short_dot(start: f64, a: &[f64], b: &[f64], bits: u32) -> f64 {
    let terms = || a.iter().zip(b).map(|(a, b)| a * b).chain([start]);
    let grain = |size: f64| f64::from_bits(size.to_bits() & f64::INFINITY.to_bits()) / f64::from(1 << bits);
    let truncate =
        |value: f64, grain: f64| if grain.is_normal() { (value / grain) as i64 as f64 * grain } else { value };
    let whole: f64 = terms().sum();
    if !whole.is_finite() {
        return whole;
    }
    let coarsest = grain(terms().fold(0.0, |largest, term| term.abs().max(largest)));
    let sum: f64 = terms().map(|term| truncate(term, coarsest)).sum();
    truncate(sum, grain(sum))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).fold(0.0, |sum, (a, b)| sum + a * b)
}
