//! Boxes of index values, and the loops that cut them into smaller boxes.

use crate::expression::{Index, IndexId};
use crate::kernel::{Builder, Int};

/// The values `start..start + size` of one index.
#[derive(Clone, Copy)]
pub struct Span<'b> {
    pub start: Int<'b>,
    pub size: Int<'b>,
}

/// A span of each index.
#[derive(Clone)]
pub struct Region<'b> {
    pub b: &'b Builder,
    pub indices: &'b [Index],
    pub spans: Vec<Span<'b>>,
}

/// One loop: it cuts an index's span into pieces of `step`.
#[derive(Clone, Copy)]
pub struct Cut {
    pub index: IndexId,
    pub step: u32,
    /// Whether a last, shorter piece gets code of its own, so that the others have a constant size.
    pub peeled: bool,
    pub unroll: u32,
}

impl Cut {
    pub fn new(index: IndexId, step: u32) -> Cut {
        Cut { index, step, peeled: false, unroll: 1 }
    }
}

/// Loops along the indices of `order`, each in steps of its entry in `sizes`.
pub fn cuts(order: &[IndexId], sizes: &[u32]) -> Vec<Cut> {
    order.iter().map(|&index| Cut::new(index, sizes[index])).collect()
}

impl<'b> Span<'b> {
    /// The piece numbered `number`, which starts inside the span, or at the start of an empty one.
    pub fn piece(self, b: &'b Builder, name: &str, number: Int<'b>, step: u32) -> Span<'b> {
        let known = self.size.range();
        let size = if known.max <= step.into() {
            self.size
        } else if known.is_multiple_of(step) && known.min > 0 {
            b.int(step)
        } else {
            let size = (self.size - number * step).min(step);
            b.bind_within(&format!("{name}_size"), size, known.min.min(1), step.into())
        };
        Span { start: self.start + number * step, size }
    }
}

impl<'b> Region<'b> {
    /// Its first position.
    pub fn start(&self) -> Vec<Int<'b>> {
        self.spans.iter().map(|span| span.start).collect()
    }

    /// This region with another span of `index`.
    pub fn with(&self, index: IndexId, span: Span<'b>) -> Region<'b> {
        let mut region = self.clone();
        region.spans[index] = span;
        region
    }

    /// Where the piece after the one at `start` starts in a walk of `cuts`, and the condition that there is none.
    /// The last piece is followed by the first.
    pub fn successor(&self, cuts: &[Cut], mut start: Vec<Int<'b>>) -> (Vec<Int<'b>>, Int<'b>) {
        let (b, mut carry) = (self.b, self.b.int(1));
        for &Cut { index, step, .. } in cuts {
            let (span, most) = (self.spans[index], self.spans[index].size.range().max);
            if most > step.into() {
                let offset = start[index] - span.start;
                let wraps = (offset + step).ge(span.size);
                let next = carry.select(wraps.select(0, offset + step), offset);
                start[index] =
                    span.start + b.bind_within(&format!("{}_next", self.indices[index].name), next, 0, most - 1);
                carry = carry & wraps;
            }
        }
        (start, carry)
    }

    /// Appends the loops of `cuts`, innermost first, around what `body` writes for each piece. No piece is empty.
    pub fn walk(&self, cuts: &[Cut], body: &dyn Fn(&Region<'b>)) {
        let Some((&Cut { index, step, peeled, unroll }, inner)) = cuts.split_last() else { return body(self) };
        let (b, span, name) = (self.b, self.spans[index], &self.indices[index].name);
        let known = span.size.range();
        let whole = |number: Int<'b>| Span { start: span.start + number * step, size: b.int(step) };
        if known.is_multiple_of(step) {
            self.count(name, span.size / step, unroll, |number| self.with(index, whole(number)).walk(inner, body));
        } else if peeled {
            let (count, rest) = (span.size / step, span.size % step);
            self.count(name, count, unroll, |number| self.with(index, whole(number)).walk(inner, body));
            // Peeling inside the short piece too would double the code with each loop.
            let plain: Vec<_> = inner.iter().map(|cut| Cut { peeled: false, unroll: 1, ..*cut }).collect();
            b.when(rest.ge(1), || {
                let size = b.bind_within(&format!("{name}_size"), rest, 1, i64::from(step) - 1);
                self.with(index, Span { size, ..whole(count) }).walk(&plain, body);
            });
        } else {
            self.count(name, (span.size + (step - 1)) / step, unroll, |number| {
                let size = match known.min {
                    1.. => span.size,
                    _ => b.bind_within(&format!("{name}_size"), span.size, 1, known.max),
                };
                self.with(index, Span { size, ..span }.piece(b, name, number, step)).walk(inner, body);
            });
        }
    }

    /// Appends a loop over `0..count`, or less where that is known to be enough.
    pub fn count(&self, name: &str, count: Int<'b>, unroll: u32, body: impl FnOnce(Int<'b>)) {
        let b = self.b;
        if count.range().max <= 1 {
            return b.when(count.ge(1), || body(b.int(0)));
        }
        b.repeat_unrolled(name, count, unroll, body);
    }
}
