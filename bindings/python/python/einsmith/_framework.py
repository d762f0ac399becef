"""What the native part needs of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from . import _native
from ._allowance import Allowance
from ._subscripts import rearrangement

# The name that every framework gives each element type.
DTYPE_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0": "float8_e8m0fnu",
    "c64": "complex64",
    "c128": "complex128",
    "i64": "int64",
    "u64": "uint64",
    "i32": "int32",
    "u32": "uint32",
    "i16": "int16",
    "u16": "uint16",
    "i8": "int8",
    "u8": "uint8",
    "bool": "bool",
}
ELEMENTS = {name: element for element, name in DTYPE_NAMES.items()}
# The 4-bit types, each with the name of a framework's type whose shape counts single elements.
PACKED_NAMES = {"i4": "int4", "u4": "uint4", "f4e2m1": "float4_e2m1fn"}


class Framework(ABC):
    """An array library. An instance lives for good."""

    # Whether it computes on the CPU even where its arrays lie in memory that a GPU manages.
    is_host_only = False
    # NumPy's name for the layout of a new result. Any but "C" needs a `strided_allocator`.
    order = "C"

    @abstractmethod
    def export(self, array: Any) -> Any:
        """The DLPack capsule of an input, or a pair of one and the element type whose bits it holds."""

    @abstractmethod
    def export_result(self, array: Any) -> Any:
        """As `export`, for an array that will be written, and so must not be copied."""

    def export_new(self, array: Any) -> Any:
        """As `export_result`, for an array from `allocator`, which needs no checks."""
        return self.export_result(array)

    @abstractmethod
    def allocator(self, gpu: int | None, element: str, shape: tuple[int, ...], column_major: bool) -> Callable[[], Any]:
        """A function that makes a dense array, always with the same strides, and row-major unless asked."""

    def stream(self, gpu: int) -> int | None:
        """The stream that orders the library's work on a GPU. With none, each call waits for its result."""
        return None

    def einsum(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        """What this library's own einsum gives: a view of a lone operand that is not summed, or else a new array."""
        if len(operands) == 1 and out is None:
            plan = rearrangement(subscripts, operands[0].shape)
            if plan is not None:
                return self.view(operands[0], *plan)
        return self.compute(subscripts, operands, out, allowance)

    def exact_einsum(self, subscripts: str, operands: tuple[Any, ...], allowance: Allowance) -> Any:
        """As `einsum`, where the caller has chosen the operands' type, so that no mode of the library may lower it."""
        return self.einsum(subscripts, operands, None, allowance)

    def einsum_path(self, subscripts: str, operands: tuple[Any, ...], allowance: Allowance) -> tuple[list[Any], str]:
        """The products that `einsum` would take, and a report of them."""
        return _native.einsum_path(self, subscripts, operands, allowance)

    def element_of(self, dtype: Any) -> str:
        """The element type of one of this library's types."""
        name = numpy.dtype(dtype).name
        if name not in ELEMENTS:
            raise no_element(name)
        return ELEMENTS[name]

    def packed(self, array: Any, name: str, element: str) -> Any:
        """`array`, which is given for the input `name` of the 4-bit type `element`, as integers if it has that type."""
        if not is_unpacked(array, name, element):
            return array
        return joined(array.view("uint8"))

    def converted(self, array: Any, element: str) -> Any:
        """`array` with another type, or itself if it has that one."""
        return array.astype(DTYPE_NAMES[element], copy=False)

    def view(self, array: Any, diagonals: list[tuple[int, int]], order: list[int]) -> Any:
        """`array`, with the diagonal of each pair of axes moved last in turn, and its axes then put in `order`."""
        for first, second in diagonals:
            array = array.diagonal(0, first, second)
        return array.transpose(order)

    def compute(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        """Runs an einsum on this library's arrays, into `out` or a new array."""
        return _native.einsum(self, subscripts, operands, out, allowance)

    def is_symbolic(self, value: Any) -> bool:
        """Whether `call` takes this scalar or extent as it is, because making it a number would lose something."""
        return False

    def is_recording(self) -> bool:
        """Whether a compiler is tracing Python, and cannot follow it into the native part. It then needs `record`."""
        return False

    def record(
        self,
        source: str,
        name: str,
        inputs: dict[str, Any],
        sizes: dict[str, Any],
        out: Sequence[Any],
        allowance: Allowance,
    ) -> Sequence[Any]:
        """As `call`, for the contraction `name` of `source`."""
        raise NotImplementedError

    def check_scalar(self, value: Any) -> None:  # noqa: B027
        """Refuses an array that would lose something by being passed as a plain number."""

    def call(
        self,
        contraction: _native.Contraction,
        values: list[Any],
        sizes: list[tuple[str, int]],
        out: Sequence[Any],
        allowance: Allowance,
    ) -> list[Any]:
        """Runs a contraction on this library's arrays. `out` has an array or None for each result."""
        return contraction.call(self, values, sizes, out, allowance)


def is_unpacked(array: Any, name: str, element: str) -> bool:
    """Whether `array` has a framework's 4-bit type. It must then suit the input `name`, of type `element`."""
    dtype = str(getattr(array, "dtype", "")).removeprefix("torch.")
    if dtype not in PACKED_NAMES.values():
        return False
    if dtype != PACKED_NAMES[element]:
        raise TypeError(f"`{name}` has the type {element}, but was given an array of {dtype}")
    if not array.ndim or array.shape[-1] % 2:
        raise ValueError(f"the last axis of `{name}` needs an even extent, but its shape is {list(array.shape)}")
    return True


def joined(codes: Any) -> Any:
    """Bytes that hold two of `codes` each, which are the low bits of bytes."""
    return (codes[..., 0::2] & 15) | (codes[..., 1::2] << 4)


def no_element(dtype: str) -> TypeError:
    if dtype.removeprefix("torch.") in PACKED_NAMES.values():
        return TypeError(f"an array of {dtype} can only be an input that a contraction declares with that type")
    return TypeError(f"einsmith has no element type for {dtype}")


def wrong_kind(array: Any, expected: str) -> TypeError:
    return TypeError(f"expected a {expected} like the other arrays, but got {type(array).__name__}")
