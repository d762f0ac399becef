//! Floor division, its remainder and the shifts, which have NumPy's value for every pair of operands.

use super::lanes::{Lanes, Like};
use crate::kernel::{Comparison, Op, Operand, ScalarType};

/// `a // b` and `a % b`. The remainder has the sign of `b`, and both are 0 where `b` is.
pub(super) fn divide<'b>(a: Lanes<'b>, b: Lanes<'b>, is_unsigned: bool) -> [Lanes<'b>; 2] {
    if let Operand::Const(ty, divisor) = b.operand
        && ty.lanes > 1
        && (2..1 << (8 * ty.scalar.bytes() - 1)).contains(&divisor)
    {
        // The quotient of a negative number is the complement of that of its complement.
        let sign = if is_unsigned { 0.like(a) } else { a.apply(Op::Shr, 8 * i64::from(ty.scalar.bytes()) - 1) };
        let is_long = ty.scalar == ScalarType::I64 && !divisor.is_power_of_two();
        let quotient =
            sign ^ if is_long { by_reciprocal(a ^ sign, divisor) } else { (a ^ sign).apply(Op::DivUnsigned, b) };
        return [quotient, a - quotient * b];
    }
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

/// The unsigned quotient of a vector of 64-bit integers, by Granlund and Montgomery's method. Vectors have no
/// instruction for the high half of such a product, so it is put together from products of 32 bits.
fn by_reciprocal(x: Lanes, divisor: u64) -> Lanes {
    const LOW: i64 = 0xffff_ffff;
    let bits = (divisor - 1).ilog2() + 1;
    let factor = ((((1u128 << bits) - u128::from(divisor)) << 64) / u128::from(divisor) + 1) as u64;
    let (low, high) = (factor as i64 & LOW, (factor >> 32) as i64);
    let middle = (x >> 32) * low + (((x & LOW) * low) >> 32);
    let product = (x >> 32) * high + (middle >> 32) + (((x & LOW) * high + (middle & LOW)) >> 32);
    (product + ((x - product) >> 1)) >> i64::from(bits - 1)
}

/// `a` shifted by `op`. A count that is negative, or not below the width, shifts every bit out.
pub(super) fn shift<'b>(op: Op, a: Lanes<'b>, count: Lanes<'b>) -> Lanes<'b> {
    let last = 8 * i64::from(a.scalar().bytes()) - 1;
    let shifted = a.apply(op, count.apply(Op::MinUnsigned, last));
    if op == Op::Shr { shifted } else { count.compare(Comparison::LessEqualUnsigned, last).select(shifted, 0.like(a)) }
}
