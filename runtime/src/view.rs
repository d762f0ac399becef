//! Borrowed strided tensors, and the other arguments of a call.

use crate::{CallError, Device, Element, HostElement, Number, Order, strided};
use std::{cell::Cell, marker::PhantomData, ops::Range};

/// A tensor in memory that someone else owns.
///
/// Like a `&Cell`, a view can be cloned but not sent to another thread, so a writable one may be both an input and
/// a result of a call.
///
/// ```
/// use einsmith_runtime::View;
/// let data = [0.0f32; 12];
/// let matrix = View::of_slice(&data, &[3, 4])?;
/// let last_two_columns = matrix.restride(2, &[3, 2], &[4, 1])?;
/// assert_eq!(last_two_columns.address(), matrix.address() + 8);
/// assert!(matrix.restride(3, &[3, 2], &[4, 1]).is_err());
/// # Ok::<(), einsmith_runtime::CallError>(())
/// ```
#[derive(Clone, Debug)]
pub struct View<'a> {
    element: Element,
    address: u64,
    shape: Vec<i64>,
    strides: Vec<i64>,
    region: Region<'a>,
}

/// The memory that a view borrows.
#[derive(Clone, Debug)]
pub(crate) struct Region<'a> {
    pub addresses: Range<u64>,
    pub owner: Owner<'a>,
    pub writable: bool,
    pub borrow: PhantomData<&'a Cell<u8>>,
}

/// Whose memory a [`Region`] is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner<'a> {
    Host,
    /// The device of this [`id`](crate::DeviceInfo::id).
    Device(&'a str),
    /// Whichever device runs the call, on the word of the view's maker.
    Vouched,
}

impl<'a> Region<'a> {
    /// A view whose element 0 lies `offset` elements after `origin`.
    pub fn view(
        self,
        element: Element,
        origin: u64,
        offset: i64,
        shape: &[i64],
        strides: &[i64],
    ) -> Result<View<'a>, CallError> {
        let at = |elements: i64| {
            i128::from(origin) + (i128::from(offset) + i128::from(elements)) * i128::from(element.bytes())
        };
        let (span, Range { start, end }) = (strided::span(shape, strides), self.addresses.clone());
        let inside = span.is_empty() || at(span.start) >= start.into() && at(span.end) <= end.into();
        let (shape, strides) = (shape.to_vec(), strides.to_vec());
        if !inside || shape.len() != strides.len() || shape.iter().any(|&extent| extent < 0) {
            let available = (end - start) / u64::from(element.bytes());
            return Err(CallError::OutOfBounds { offset, shape, strides, available });
        }
        Ok(View { element, address: at(0) as u64, shape, strides, region: self })
    }
}

impl<'a> View<'a> {
    /// A read-only, row-major view of the start of host memory.
    pub fn of_slice<T: HostElement>(data: &'a [T], shape: &[i64]) -> Result<View<'a>, CallError> {
        View::of_host(T::ELEMENT, data.as_ptr() as u64, size_of_val(data), false, shape)
    }

    /// A writable, row-major view of the start of host memory.
    pub fn of_slice_mut<T: HostElement>(data: &'a mut [T], shape: &[i64]) -> Result<View<'a>, CallError> {
        View::of_host(T::ELEMENT, data.as_mut_ptr() as u64, size_of_val(data), true, shape)
    }

    fn of_host(element: Element, start: u64, bytes: usize, writable: bool, shape: &[i64]) -> Result<Self, CallError> {
        let region =
            Region { addresses: start..start + bytes as u64, owner: Owner::Host, writable, borrow: PhantomData };
        region.view(element, start, 0, shape, &Order::RowMajor.strides(shape))
    }

    /// A view of the tensor whose element 0 is at `address`. Strides count elements.
    ///
    /// # Safety
    /// For `'a`, every element of this view, and of any made from it, is memory of the device that it is passed to.
    /// Nothing else writes it during a call, and where it is a result it is writable and nothing else reads it.
    ///
    /// # Panics
    /// If `shape` and `strides` differ in length.
    pub unsafe fn from_raw(element: Element, address: u64, shape: &[i64], strides: &[i64]) -> View<'a> {
        assert_eq!(shape.len(), strides.len(), "a view needs one stride for each axis");
        let region = Region { addresses: 0..u64::MAX, owner: Owner::Vouched, writable: true, borrow: PhantomData };
        View { element, address, shape: shape.to_vec(), strides: strides.to_vec(), region }
    }

    /// Another view of the same memory, whose element 0 lies `offset` elements after this one's.
    pub fn restride(&self, offset: i64, shape: &[i64], strides: &[i64]) -> Result<View<'a>, CallError> {
        self.region.clone().view(self.element, self.address, offset, shape, strides)
    }

    /// The type of the elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The address of element 0.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[i64] {
        &self.strides
    }

    /// Refuses a view, passed as `name`, that `device` may not read, or may not write though it `is_result`.
    pub(crate) fn check_access(&self, name: &str, device: &dyn Device, is_result: bool) -> Result<(), CallError> {
        let id = &device.info().id;
        let memory = match self.region.owner {
            Owner::Host if !device.uses_host_memory() => "host",
            Owner::Device(owner) if owner != id => owner,
            _ if is_result && !self.region.writable => return Err(CallError::ReadOnly(name.to_owned())),
            _ => return Ok(()),
        };
        Err(CallError::WrongMemory { name: name.to_owned(), memory: memory.to_owned(), device: id.clone() })
    }
}

#[cfg(feature = "ndarray")]
impl<'a> View<'a> {
    /// A read-only view of an `ndarray` array, with any strides. It cannot be [restrided](View::restride).
    ///
    /// ```
    /// use ndarray::{Array2, s};
    /// let array = Array2::<f32>::zeros((4, 6));
    /// let view = einsmith_runtime::View::of_array(array.slice(s![..;-1, ..;2]));
    /// assert_eq!((view.shape(), view.strides()), (&[4, 3][..], &[-6, 2][..]));
    /// assert_eq!(view.address(), &raw const array[[3, 0]] as u64);
    /// assert!(view.restride(1, &[1], &[1]).is_err());
    /// ```
    pub fn of_array<T: HostElement, D: ndarray::Dimension>(array: ndarray::ArrayView<'a, T, D>) -> View<'a> {
        let shape = array.shape().iter().map(|&extent| extent as i64).collect();
        let strides = array.strides().iter().map(|&stride| stride as i64).collect();
        // The memory between its elements may be another view's, so it lends none to `restride`.
        let region = Region { addresses: 0..0, owner: Owner::Host, writable: false, borrow: PhantomData };
        View { element: T::ELEMENT, address: array.as_ptr() as u64, shape, strides, region }
    }

    /// As [`View::of_array`], but writable.
    pub fn of_array_mut<T: HostElement, D: ndarray::Dimension>(array: ndarray::ArrayViewMut<'a, T, D>) -> View<'a> {
        let View { element, address, shape, strides, region } = View::of_array(array.view());
        let region = Region { addresses: region.addresses, owner: Owner::Host, writable: true, borrow: PhantomData };
        View { element, address, shape, strides, region }
    }
}

/// What a call passes for one parameter. Views and numbers convert to it with `into`.
#[derive(Clone, Debug)]
pub enum Argument<'a> {
    /// A tensor.
    Tensor(View<'a>),
    /// A scalar.
    Scalar(Number),
}

impl Argument<'_> {
    /// The address of a tensor's element 0; 0 for a scalar.
    pub fn address(&self) -> u64 {
        match self {
            Argument::Tensor(view) => view.address,
            Argument::Scalar(_) => 0,
        }
    }
}

impl<'a> From<View<'a>> for Argument<'a> {
    fn from(view: View<'a>) -> Argument<'a> {
        Argument::Tensor(view)
    }
}

impl<T: Into<Number>> From<T> for Argument<'_> {
    fn from(value: T) -> Self {
        Argument::Scalar(value.into())
    }
}
