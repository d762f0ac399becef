//! Floor division, its remainder and the shifts, which have NumPy's value for every pair of operands.

use super::lanes::{Lanes, Like};
use crate::kernel::{Comparison, Op};

/// `a // b` and `a % b`. The remainder has the sign of `b`, and both are 0 where `b` is.
pub(super) fn divide<'b>(a: Lanes<'b>, b: Lanes<'b>, is_unsigned: bool) -> [Lanes<'b>; 2] {
    let is_zero = b.equals(0);
    let divisor = is_zero.select(1, b);
    let quotient = if is_unsigned {
        a.apply(Op::DivUnsigned, divisor)
    } else {
        // A negative quotient is the complement of that of `|a| - 1`, which rounds it down.
        let is_negative = (a ^ divisor).lt(0) & a.differs(0);
        let size = is_negative.select(a.abs() - 1, a.abs()).apply(Op::DivUnsigned, divisor.abs());
        is_negative.select(!size, size)
    };
    [is_zero.select(0, quotient), a - quotient * divisor]
}

/// `a` shifted by `op`. A count that is negative, or not below the width, shifts every bit out.
pub(super) fn shift<'b>(op: Op, a: Lanes<'b>, count: Lanes<'b>) -> Lanes<'b> {
    let last = 8 * i64::from(a.scalar().bytes()) - 1;
    let shifted = a.apply(op, count.apply(Op::MinUnsigned, last));
    if op == Op::Shr { shifted } else { count.compare(Comparison::LessEqualUnsigned, last).select(shifted, 0.like(a)) }
}
