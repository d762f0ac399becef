//! Tensors on the host, and their files.

mod archive;
mod fault;
mod file;

use einsmith_runtime::{Element, Order};
pub(crate) use file::TensorFile;

/// A tensor with no gaps. The shape of a packed one counts bytes.
#[derive(Debug)]
pub(crate) struct Dense {
    pub(crate) element: Element,
    pub(crate) shape: Vec<i64>,
    pub(crate) order: Order,
    pub(crate) bytes: Vec<u8>,
}

/// Where a tensor's elements lie in a run of bytes.
pub(crate) struct Placement {
    pub(crate) element: Element,
    /// The position of element 0, in elements.
    pub(crate) origin: i64,
    pub(crate) strides: Vec<i64>,
}

impl Dense {
    pub(crate) fn placement(&self) -> Placement {
        Placement { element: self.element, origin: 0, strides: self.order.strides(&self.shape) }
    }

    /// The same bits as they are stored for a tensor of type `declared`, which [takes](Element::is_passed_as) them.
    pub(crate) fn into_stored(mut self, declared: Element) -> Dense {
        if declared.is_packed() && self.element.bytes() > 1 {
            if self.order == Order::ColumnMajor {
                let (from, mut bytes) = (self.placement(), vec![0; self.bytes.len()]);
                self.order = Order::RowMajor;
                copy(&self.shape, (&from, &self.bytes), (&self.placement(), &mut bytes));
                self.bytes = bytes;
            }
            self.shape.last_mut().into_iter().for_each(|last| *last = last.saturating_mul(self.element.bytes().into()));
        }
        Dense { element: declared.stored(), ..self }
    }

    /// Its extents, as elements of a tensor of type `declared`.
    pub(crate) fn extents_as(&self, declared: Element) -> Vec<i64> {
        let (mut shape, is_packed) = (self.shape.clone(), declared.is_packed() || self.element.is_packed());
        if let Some(last) = shape.last_mut().filter(|_| is_packed) {
            *last = last.saturating_mul(2 * i64::from(self.element.bytes()));
        }
        shape
    }
}

/// Copies each element of a tensor of `shape` from one placement to another, converting its type.
pub(crate) fn copy(shape: &[i64], (from, source): (&Placement, &[u8]), (to, target): (&Placement, &mut [u8])) {
    let (from_bytes, to_bytes) = (from.element.bytes() as usize, to.element.bytes() as usize);
    let (mut coordinates, mut read_at, mut write_at) = (vec![0; shape.len()], from.origin, to.origin);
    for _ in 0..shape.iter().fold(1i64, |count, &extent| count.saturating_mul(extent)) {
        let read = &source[read_at as usize * from_bytes..][..from_bytes];
        let written = &mut target[write_at as usize * to_bytes..][..to_bytes];
        if from.element == to.element {
            written.copy_from_slice(read);
        } else {
            to.element.write(from.element.read(read), written);
        }
        for axis in (0..shape.len()).rev() {
            let step = if coordinates[axis] + 1 < shape[axis] { 1 } else { -coordinates[axis] };
            coordinates[axis] += step;
            read_at += step * from.strides[axis];
            write_at += step * to.strides[axis];
            if step == 1 {
                break;
            }
        }
    }
}
