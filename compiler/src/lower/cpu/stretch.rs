//! Finds how the elements for consecutive values of an index lie in memory, also through `/` and `%`.

use super::Task;
use crate::expression::{Access, IndexId, Subscript};
use crate::kernel::{Int, ScalarType};
use crate::range::Range;

/// The positions from `first` to `last` steps further along `index`.
#[derive(Clone, Copy)]
pub struct Stretch<'a, 'b> {
    pub first: &'a [Int<'b>],
    pub index: IndexId,
    pub last: Int<'b>,
}

impl<'b> Stretch<'_, 'b> {
    /// The position so many `steps` from the first.
    pub fn moved(self, steps: Int<'b>) -> Vec<Int<'b>> {
        let mut at = self.first.to_vec();
        at[self.index] = at[self.index] + steps;
        at
    }
}

/// Whether each step of `index` changes `subscript` by the same amount. With `is_piecewise`, it need do so only while no
/// quotient changes.
pub fn is_affine(subscript: &Subscript, index: IndexId, is_piecewise: bool) -> bool {
    let inner = |part| is_affine(part, index, is_piecewise);
    match subscript {
        Subscript::Index(_) | Subscript::Fixed(_) => true,
        Subscript::Add(a, b) => inner(a) && inner(b),
        Subscript::Scale(a, _) if !a.looks_up() => inner(a),
        Subscript::Div(a, _) | Subscript::Mod(a, _) if is_piecewise && !a.looks_up() => inner(a),
        _ => !subscript.uses(index),
    }
}

impl<'b> Task<'b> {
    /// The condition that the elements of `stretch` are `elements` apart, and all inside the tensor.
    pub fn has_step(&self, access: &Access, stretch: Stretch<'_, 'b>, elements: i32) -> Int<'b> {
        let (b, bytes) = (self.b, i64::from(elements) * i64::from(access.tensor.element.bytes()));
        if !access.subscripts.iter().all(|subscript| is_affine(subscript, stretch.index, true)) {
            return b.int(0);
        }
        let is_even = match self.reshapes(access, stretch, bytes) {
            true => b.int(1),
            false => self.keeps_quotients(access, stretch) & self.first_step(access, stretch).equals(bytes),
        };
        let inside = |steps| self.addressing.locate(access, &stretch.moved(steps)).1;
        is_even & inside(b.int(0)) & inside(stretch.last)
    }

    /// The bytes from the first element to the second.
    pub fn first_step(&self, access: &Access, stretch: Stretch<'_, 'b>) -> Int<'b> {
        let [first, second] = [0, 1].map(|steps| self.offset(access, &stretch.moved(self.b.int(steps))));
        second - first
    }

    fn offset(&self, access: &Access, at: &[Int<'b>]) -> Int<'b> {
        self.b.wrap(self.addressing.locate(access, at).0.offset)
    }

    /// The condition that each division gives the same quotient at both ends, and so all along.
    fn keeps_quotients(&self, access: &Access, stretch: Stretch<'_, 'b>) -> Int<'b> {
        let quotients = access.subscripts.iter().flat_map(Subscript::parts).filter_map(|part| match part {
            Subscript::Div(a, divisor) | Subscript::Mod(a, divisor) if a.uses(stretch.index) => {
                Some(Subscript::Div(a.clone(), divisor.clone()))
            }
            _ => None,
        });
        self.b.all(quotients.map(|quotient| {
            let at = |steps| self.addressing.subscript(&quotient, &stretch.moved(steps));
            (at(stretch.last) - at(self.b.int(0))).equals(0)
        }))
    }

    /// Whether the jumps of its divisions cancel, as in a dense `X[i / 50, i % 50]`, so that every step is `bytes`. No
    /// subscript may then leave its axis between two places where it is inside.
    fn reshapes(&self, access: &Access, stretch: Stretch<'_, 'b>, bytes: i64) -> bool {
        let (b, index, mut reshapes) = (self.b, stretch.index, false);
        if access.subscripts.iter().all(|subscript| is_affine(subscript, index, false)) {
            return false;
        }
        // Only what the expressions simplify to matters, so these statements are dropped.
        b.capture(|| {
            let most = self.form.facts.range(&self.form.indices[index].extent).max.max(2);
            let any = b.bind_operand("", b.int(0).operand(ScalarType::I64), Range::between(0, most - 1));
            let [start, at] = [b.int(0), any].map(|value| {
                let mut at = stretch.first.to_vec();
                at[index] = value;
                at
            });
            let never_returns = |(subscript, extent): (&Subscript, _)| {
                let coordinate = self.addressing.subscript(subscript, &at);
                let whole = if let Subscript::Div(dividend, _) = subscript { dividend } else { subscript };
                is_affine(whole, index, false)
                    || (coordinate.ge(0) & coordinate.lt(self.addressing.host(extent))).value() == Some(1)
            };
            reshapes = (self.offset(access, &at) - self.offset(access, &start) - any * bytes).value() == Some(0)
                && access.subscripts.iter().zip(&access.tensor.shape).all(never_returns);
        });
        reshapes
    }
}
