//! What one tensor's memory holds before a call, described on the host.

use super::ALIGNMENT;
use crate::measure::tensor::Placement;
use einsmith_runtime::{Element, Kind, Number, Problem, Signature};
use std::borrow::Cow;
use std::ops::Range;

/// A tensor in its allocation: `offset` bytes that nothing touches, a guard band, its span, and another guard band.
///
/// The span runs from the lowest element to the highest, with the gaps between them.
pub struct HostTensor {
    /// A packed tensor is its bytes, which its shape and its strides count.
    pub element: Element,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    /// The offsets of the span from element 0, in elements.
    span: Range<i64>,
    pub offset: usize,
    pub guard_before: usize,
    pub guard_after: usize,
    /// The element that the guard bands repeat.
    pub padding: Vec<u8>,
    pub contents: Contents,
}

/// What a span holds. Neither kind needs the host to have room for all of it.
pub enum Contents {
    /// These elements, again and again. The device does the repeating.
    Repeated(Vec<u8>),
    /// The bytes of a range of elements, counted from the start of the span.
    Computed(Box<dyn Fn(Range<usize>) -> Vec<u8> + Send + Sync>),
}

impl HostTensor {
    /// A tensor parameter that is all poison, with no guard bands, and with element 0 as aligned as an allocation.
    pub fn poisoned(signature: &Signature, problem: &Problem, position: usize) -> HostTensor {
        let (element, span) = (signature.parameters[position].element.stored(), problem.span(signature, position));
        HostTensor {
            element,
            shape: problem.stored_shape(signature, position),
            strides: problem.strides(position).to_vec(),
            offset: (span.start * i64::from(element.bytes())).rem_euclid(ALIGNMENT as i64) as usize,
            span,
            guard_before: 0,
            guard_after: 0,
            padding: poison(element),
            contents: Contents::Repeated(poison(element)),
        }
    }

    /// The elements in the span.
    pub fn span_len(&self) -> usize {
        (self.span.end - self.span.start) as usize
    }

    pub fn span_bytes(&self) -> usize {
        self.bytes(self.span_len())
    }

    /// The bytes in the span of the element that lies `offset` elements from element 0.
    pub fn locate(&self, offset: i64) -> Range<usize> {
        let start = self.bytes((offset - self.span.start) as usize);
        start..start + self.bytes(1)
    }

    /// The element at `offset` before a call.
    pub fn initial(&self, offset: i64) -> Number {
        let place = (offset - self.span.start) as usize;
        match &self.contents {
            Contents::Repeated(pattern) => {
                let start = self.bytes(place);
                self.element.read(&pattern[if start < pattern.len() { start } else { start % pattern.len() }..])
            }
            Contents::Computed(compute) => self.element.read(&compute(place..place + 1)),
        }
    }

    /// The whole span before a call.
    pub fn initial_span(&self) -> Cow<'_, [u8]> {
        match &self.contents {
            Contents::Repeated(pattern) if pattern.len() >= self.span_bytes() => pattern[..self.span_bytes()].into(),
            Contents::Repeated(pattern) => {
                let mut bytes = pattern.repeat(self.span_bytes().div_ceil(pattern.len()));
                bytes.truncate(self.span_bytes());
                bytes.into()
            }
            Contents::Computed(compute) => compute(0..self.span_len()).into(),
        }
    }

    /// The byte of the allocation at which the span starts.
    pub(super) fn span_start(&self) -> usize {
        self.offset + self.guard_before
    }

    /// The byte of the allocation at which element 0 is.
    pub(super) fn origin(&self) -> usize {
        self.span_start() + self.locate(0).start
    }

    /// The bytes of the allocation that each guard band takes.
    pub(super) fn guards(&self) -> [Range<usize>; 2] {
        [self.offset..self.span_start(), self.span_start() + self.span_bytes()..self.allocation_bytes()]
    }

    pub(super) fn allocation_bytes(&self) -> usize {
        self.span_start() + self.span_bytes() + self.guard_after
    }

    /// Where the elements lie in the span.
    pub(super) fn placement(&self) -> Placement {
        Placement { element: self.element, origin: -self.span.start, strides: self.strides.clone() }
    }

    pub(super) fn bytes(&self, elements: usize) -> usize {
        elements * self.element.bytes() as usize
    }
}

/// One element that a right result is unlikely to hold.
fn poison(element: Element) -> Vec<u8> {
    let mut bytes = vec![0xa5; element.bytes() as usize];
    if element.kind() >= Kind::Float {
        element.write(Number::Complex(f64::NAN, f64::NAN), &mut bytes);
    }
    bytes
}
