//! Makes TMA's boxes stop at the end of a ragged index, though the tensor goes on.
//!
//! TMA clips only at the end of a dimension. So the index's dimension becomes 2^30 long, and a box that is to have `n`
//! rows starts `n` before that end. A second dimension moves it to its place, and a third moves it 2^30 rows back, by a
//! stride that wraps around 2^64. The map cannot start earlier in place of that, since TMA touches its first address.

use crate::expression::{IndexId, Subscript};
use crate::plan::nest::Nest;
use einsmith_runtime::manifest::TensorMapSpec;
use einsmith_runtime::{HostExpr, HostOp};
use itertools::Itertools;
use num_integer::gcd;

pub const MOST_DIMENSIONS: usize = 5;
const FAR: i64 = 1 << 30;
/// So many strides of this are 2^64.
const AROUND: i64 = 1 << 34;

/// A tensor map, and where a box starts along each of its dimensions.
pub struct RaggedMap<'a> {
    pub nest: &'a Nest,
    pub spec: &'a mut TensorMapSpec,
    pub subscripts: &'a mut Vec<Subscript>,
}

/// How much of `extent` is left from `place` on.
fn left(extent: &HostExpr, place: &Subscript) -> Subscript {
    Subscript::Fixed(extent.clone()).plus(place.clone().times(-1))
}

impl RaggedMap<'_> {
    /// Ends the boxes with these `sides` where the index of `dimension` ends, if the coordinates are known to fit.
    pub fn end_anywhere(mut self, sides: &[(IndexId, u32)], dimension: usize) -> Option<()> {
        let (facts, (index, side)) = (&self.nest.setting.facts, sides[dimension]);
        let (place, stride, own) =
            (self.subscripts[dimension].clone(), self.stride(dimension), Subscript::Index(index));
        let is_never_negative = match &place {
            Subscript::Add(start, rest) => matches!(**start, Subscript::Start(..)) && **rest == own,
            other => matches!(other, Subscript::Mod(..)),
        };
        let (whole, side) = (self.spec.extents[dimension].clone(), i64::from(side));
        let mut limits = vec![left(&self.nest.indices[index].extent, &own), left(&whole, &place)];
        let mut folded = Vec::new();
        while self.subscripts.len() + 2 > MOST_DIMENSIONS {
            let (subscript, extent, stride) = self.remove_nearest(sides.len())?;
            // A box outside that dimension has no rows.
            let inside = [left(&extent, &subscript), subscript.clone().plus(Subscript::constant(1))];
            limits.extend(inside.map(|it| it.extreme(HostOp::Min, Subscript::constant(1)).times(side)));
            folded.push((subscript, extent - 1, stride));
        }
        let rows = limits.into_iter().fold(Subscript::constant(side), |a, b| a.extreme(HostOp::Min, b));
        let rows = rows.extreme(HostOp::Max, Subscript::constant(0));
        folded.push((place.plus(rows.clone()), whole, stride.clone()));

        let unit = match folded.len() {
            1 => stride.clone(),
            _ => HostExpr::Const(folded.iter().map(|(.., stride)| facts.range(stride).multiple).reduce(gcd)? as i64),
        };
        let (mut start, mut extent) = (Subscript::constant(0), HostExpr::Const(1));
        for (subscript, last, stride) in folded {
            let steps = if stride == unit { 1.into() } else { stride.apply(HostOp::Div, unit.clone()) };
            (start, extent) = (start.plus(subscript.times(steps.clone())), extent + last * steps);
        }
        if !is_never_negative || facts.range(&extent).max > FAR + 1 || facts.range(&stride).max >= AROUND {
            return None;
        }
        (self.spec.extents[dimension], self.subscripts[dimension]) = (FAR.into(), left(&FAR.into(), &rows));
        self.spec.extents.extend([extent, (FAR + 1).into()]);
        self.spec.strides.extend([unit, HostExpr::Const(AROUND) - stride]);
        self.spec.sides.extend([1, 1]);
        self.subscripts.extend([start.extreme(HostOp::Max, Subscript::constant(0)), Subscript::constant(FAR)]);
        Some(())
    }

    fn stride(&self, dimension: usize) -> HostExpr {
        self.spec.strides[dimension - 1].clone()
    }

    /// Takes out the dimension from `first` on that reaches least far, and gives its subscript, extent and stride.
    fn remove_nearest(&mut self, first: usize) -> Option<(Subscript, HostExpr, HostExpr)> {
        let reach = |at: usize| self.nest.setting.facts.range(&(self.spec.extents[at].clone() * self.stride(at))).max;
        let nearest = first + (first..self.subscripts.len()).map(reach).position_min()?;
        self.spec.sides.remove(nearest);
        Some((
            self.subscripts.remove(nearest),
            self.spec.extents.remove(nearest),
            self.spec.strides.remove(nearest - 1),
        ))
    }
}
