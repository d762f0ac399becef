//! Lays the GEMMs of a group side by side, as the contraction of `source` takes them.

use super::data::encode;
use super::expected::Results;
use super::sizes::Size;
use super::source::{Axis, DEPTHS, ENDS, ROW_DEPTHS};
use super::tensors::{Memory, Place};
use crate::measure::harness::Contents;
use einsmith_runtime::{Element, Kind};
use rayon::prelude::*;
use std::ops::Range;

/// The elements that one thread fills at a time.
const CHUNK: usize = 1 << 14;

/// Where each GEMM of a group lies.
#[derive(Clone)]
pub struct Packing {
    members: Vec<Member>,
    /// The rows of the tallest.
    rows: i64,
}

#[derive(Clone, Copy)]
struct Member {
    extents: Place,
    first_column: i64,
    first_segment: i64,
}

impl Packing {
    pub fn of(size: &Size) -> Packing {
        let (mut first_column, mut first_segment) = (0, 0);
        let member = |size: &Size| {
            let member = Member { extents: size.gemm_extents(), first_column, first_segment };
            let [_, n, batches, _] = member.extents;
            (first_column, first_segment) = (first_column + n * batches, first_segment + batches);
            member
        };
        Packing { members: size.members.iter().map(member).collect(), rows: size.extents[0] }
    }

    /// The GEMM that a segment belongs to, and its batch there.
    fn segment(&self, segment: i64) -> (usize, i64) {
        let number = self.members.partition_point(|member| member.first_segment <= segment) - 1;
        (number, segment - self.members[number].first_segment)
    }

    /// The GEMM that an element of a dense tensor belongs to and its place there, unless it is padding.
    fn origin(&self, axes: &[Axis], shape: &[i64], mut offset: i64) -> Option<(usize, Place)> {
        let (mut number, mut place) = (0, [0; 4]);
        for (&axis, extent) in axes.iter().zip(shape) {
            let at = offset % extent;
            offset /= extent;
            match axis {
                Axis::Segment => (number, place[2]) = self.segment(at),
                Axis::Column => {
                    number = self.members.partition_point(|member| member.first_column <= at) - 1;
                    let Member { extents: [_, n, ..], first_column, .. } = self.members[number];
                    (place[1], place[2]) = ((at - first_column) % n, (at - first_column) / n);
                }
                axis => place[axis as usize] = at,
            }
        }
        let is_inside =
            |&axis: &Axis| axis == Axis::Segment || place[axis as usize] < self.members[number].extents[axis as usize];
        axes.iter().all(is_inside).then_some((number, place))
    }

    /// A dense tensor that holds the `memories` of the GEMMs. Its padding is NaN, so that reading it shows.
    pub fn contents(&self, axes: Vec<Axis>, shape: Vec<i64>, element: Element, memories: Vec<Memory>) -> Contents {
        let packing = self.clone();
        Contents::Computed(Box::new(move |offsets| {
            let value = |offset: usize| match packing.origin(&axes, &shape, offset as i64) {
                Some((member, place)) => memories[member].at(place).into(),
                None if element.kind() == Kind::Integer => 127.0.into(),
                None => f64::NAN.into(),
            };
            let chunk = |start: usize| encode((start..offsets.end.min(start + CHUNK)).map(value), element);
            let starts: Vec<_> = offsets.clone().step_by(CHUNK).collect();
            starts.into_par_iter().map(chunk).collect::<Vec<_>>().concat()
        }))
    }

    /// The parameter with this name and shape, if it describes the segments. A row that is padding has no depth.
    pub fn list(&self, name: &str, shape: &[i64]) -> Option<Contents> {
        let entry: fn(Member, [i64; 2]) -> i64 = match name {
            ENDS => |member, [_, batch]| member.first_column + member.extents[1] * (batch + 1),
            DEPTHS => |member, _| member.extents[3],
            ROW_DEPTHS => |member, [row, _]| if row < member.extents[0] { member.extents[3] } else { 0 },
            _ => return None,
        };
        let (packing, rows) = (self.clone(), if let [rows, _] = *shape { rows } else { 1 });
        let bytes = move |offset: usize| {
            let (number, batch) = packing.segment(offset as i64 / rows);
            entry(packing.members[number], [offset as i64 % rows, batch]).to_le_bytes()
        };
        Some(Contents::Computed(Box::new(move |offsets: Range<usize>| offsets.flat_map(&bytes).collect())))
    }

    /// Moves the samples of one GEMM's D or E to where they lie in the group's.
    pub fn relocate(&self, number: usize, mut results: Results) -> Results {
        let Member { extents: [m, ..], first_column, .. } = self.members[number];
        for sample in &mut results.samples {
            let (row, column) = (sample.ordinal as i64 % m, sample.ordinal as i64 / m);
            sample.offset = (row + (first_column + column) * self.rows) as usize;
        }
        Results { member: Some(number), ..results }
    }
}
