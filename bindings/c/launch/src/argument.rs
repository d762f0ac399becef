//! Tensors and scalars as C describes them.

use crate::status::{Failure, array};
use einsmith_runtime::{Argument, Element, Order, View};
use std::ffi::c_void;

/// The element types, named as in the language.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum einsmith_element {
    EINSMITH_F64 = 0,
    EINSMITH_F32 = 1,
    EINSMITH_F16 = 2,
    EINSMITH_BF16 = 3,
    EINSMITH_F8E4M3 = 4,
    EINSMITH_F8E5M2 = 5,
    EINSMITH_F8E4M3FNUZ = 6,
    EINSMITH_F8E5M2FNUZ = 7,
    EINSMITH_C64 = 8,
    EINSMITH_C128 = 9,
    EINSMITH_I64 = 10,
    EINSMITH_U64 = 11,
    EINSMITH_I32 = 12,
    EINSMITH_U32 = 13,
    EINSMITH_I16 = 14,
    EINSMITH_U16 = 15,
    EINSMITH_I8 = 16,
    EINSMITH_U8 = 17,
    EINSMITH_BOOL = 18,
    EINSMITH_F8E8M0 = 19,
    EINSMITH_I4 = 20,
    EINSMITH_U4 = 21,
    EINSMITH_F4E2M1 = 22,
}

/// An element of type `c64`.
#[repr(C)]
#[allow(missing_docs)]
pub struct einsmith_c64 {
    pub real: f32,
    pub imaginary: f32,
}

/// An element of type `c128`.
#[repr(C)]
#[allow(missing_docs)]
pub struct einsmith_c128 {
    pub real: f64,
    pub imaginary: f64,
}

/// The `rank` of an argument that is a scalar.
pub const EINSMITH_SCALAR: i32 = -1;

/// What a call passes for one parameter. The results come last, in their declared order.
#[repr(C)]
pub struct einsmith_argument {
    /// An `einsmith_element`. A scalar is converted to its parameter's type; a tensor must have it.
    /// But `f8e8m0` may be passed as `u8`, and a 4-bit type as any wider integer type, packed along the last axis.
    /// The shape and the strides of a tensor whose `element` has 4 bits count bytes.
    pub element: i32,
    /// The number of axes, or `EINSMITH_SCALAR`.
    pub rank: i32,
    /// A tensor's element 0, in the device's memory, or a scalar, in the host's.
    pub data: *const c_void,
    /// The extent of each axis.
    pub shape: *const i64,
    /// The step along each axis, in elements. Null means dense, in the order that the contraction declares.
    pub strides: *const i64,
}

/// Reads `count` arguments. `order` gives the dense order at each position.
pub unsafe fn arguments<'a>(
    arguments: *const einsmith_argument,
    count: usize,
    order: impl Fn(usize) -> Order,
) -> Result<Vec<Argument<'a>>, Failure> {
    let read = |(position, argument): (usize, &einsmith_argument)| {
        let place = |Failure(status, message)| Failure(status, format!("argument {position}: {message}"));
        unsafe { argument.read(order(position)) }.map_err(place)
    };
    unsafe { array(arguments, count, "arguments") }?.iter().enumerate().map(read).collect()
}

impl einsmith_argument {
    unsafe fn read<'a>(&self, order: Order) -> Result<Argument<'a>, Failure> {
        let bad = |what: &str, value: i32| Failure::bad_argument(format!("{value} is not {what}"));
        let element = *Element::ALL.get(self.element as usize).ok_or_else(|| bad("an element type", self.element))?;
        if self.rank == EINSMITH_SCALAR {
            return Ok(element.read(unsafe { array(self.data.cast(), element.bytes() as usize, "data") }?).into());
        }
        let rank = usize::try_from(self.rank).map_err(|_| bad("a rank", self.rank))?;
        let shape = unsafe { array(self.shape, rank, "shape") }?;
        let strides = if self.strides.is_null() {
            &order.strides(shape)
        } else {
            unsafe { array(self.strides, rank, "strides") }?
        };
        Ok(unsafe { View::from_raw(element, self.data as u64, shape, strides) }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_numbers_the_element_types_as_the_runtime_lists_them() {
        let header = include_str!("../../include/einsmith.h");
        for (number, element) in Element::ALL.iter().enumerate() {
            assert!(header.contains(&format!("EINSMITH_{} = {number},", element.to_string().to_uppercase())));
        }
    }
}
