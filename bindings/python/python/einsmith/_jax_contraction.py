"""A call of a contraction as a JAX primitive. Its rules for transformations are in `_jax_rules`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

from . import _native
from ._allowance import Allowance
from ._framework import PACKED_NAMES
from ._jax_arrays import arrays_for, element_of, result_dtype, shape_of
from ._jax_primitive import bind, define, result_type
from ._jax_xla import custom_call
from ._numpy import dtype_of
from ._program import Program, Sizes, instance_of


@dataclass(frozen=True)
class Call:
    """All of a call but its tensors, which are the primitive's operands."""

    program: Program
    # One for each input, and None for a tensor. They are compared as text, in which -0.0 is not 0.0 and NaN is itself.
    scalars: tuple[Any, ...] = field(compare=False)
    scalars_as_text: str
    sizes: tuple[tuple[str, int], ...]
    allowance: Allowance

    @staticmethod
    def of(program: Program, values: Sequence[Any], sizes: Sizes, allowance: Allowance) -> "Call":
        """`values` has one entry for each input."""
        scalars = [value if own.extents is None else None for own, value in zip(program.inputs, values, strict=True)]
        named = zip(program.inputs, scalars, strict=True)
        text = " ".join([f"{own.name}={_as_text(value)}" for own, value in named if value is not None])
        return Call(program, tuple(scalars), text, tuple(sizes), allowance)

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        return bind(CONTRACTION, self, self.tensors(values))

    def __repr__(self) -> str:
        return f"{self.program.native.name}({self.scalars_as_text})"

    def tensors(self, values: Sequence[Any]) -> list[Any]:
        """From one entry for each input, those of the tensors."""
        return [value for value, scalar in zip(values, self.scalars, strict=True) if scalar is None]

    def values(self, tensors: Sequence[Any]) -> list[Any]:
        """From one entry for each tensor, one for each input."""
        remaining = iter(tensors)
        return [next(remaining) if scalar is None else scalar for scalar in self.scalars]

    def positions(self) -> list[int]:
        """The position of each tensor among the inputs."""
        return self.tensors(range(len(self.scalars)))

    def extents(self, tensors: Sequence[Any]) -> list[int]:
        """`tensors` need only shapes and types."""
        pairs = zip(self.tensors(self.program.inputs), tensors, strict=True)
        shapes = [own.shape_of(tensor.shape, tensor.dtype) for own, tensor in pairs]
        return self.program.extents(self.values(shapes), self.sizes)

    def derived(self, program: Program, values: Sequence[Any], extents: Sequence[int]) -> "Call":
        """A call of `program`, which is derived from that of this call, whose `extents` are given."""
        return Call.of(program, values, program.sizes_from(self.program, extents), self.allowance)


def _as_text(value: complex) -> str:
    if isinstance(value, int):
        return str(value)
    return repr(value.real) if repr(value.imag) == "0.0" else f"{value.real!r},{value.imag!r}"


def contraction(native: _native.Contraction, values: Sequence[Any], sizes: Sizes, allowance: Allowance) -> list[Any]:
    """Checks a user's call, and makes it. A scalar or an extent may be a tracer."""
    for name, size in sizes:
        if isinstance(size, jax.core.Tracer):
            raise _not_static(f"the extent `{name}` is a traced value")
    are_tensors = [is_tensor for _, is_tensor in native.inputs]
    values = [jax.numpy.asarray(it) if is_tensor else it for it, is_tensor in zip(values, are_tensors, strict=True)]
    elements = [element_of(it) if is_tensor else "" for it, is_tensor in zip(values, are_tensors, strict=True)]
    described = [(element, it.ndim) if element else None for element, it in zip(elements, values, strict=True)]
    program = instance_of(native, tuple(described))
    traced = tuple([at for at, it in enumerate(values) if not are_tensors[at] and isinstance(it, jax.core.Tracer)])
    general = _with_tensors(program, traced)
    # No check depends on a scalar that can be a tensor, so any value will do for one.
    arguments = [
        program.inputs[at].shape_of(shape_of(it), it.dtype) if are_tensors[at] else 1 if at in traced else it
        for at, it in enumerate(values)
    ]
    program.check(elements, arguments, sizes)
    for result in program.results:
        result_dtype(result.element)
    for position, own in enumerate(program.inputs):
        if position in traced:
            values[position] = _scalar_as_tensor(own.name, own.element, values[position])
        elif own.extents is None and own.element.startswith(("i", "u")):
            values[position] = arguments[position] = int(values[position].real)
    if traced:
        sizes = general.sizes_from(program, program.extents(arguments, sizes))
    return Call.of(general, values, sizes, allowance)(values)


def _with_tensors(program: Program, traced: tuple[int, ...]) -> Program:
    """`program`, for a call in which the values of these scalars are not known until it runs."""
    try:
        return program.with_tensors(traced) if traced else program
    except ValueError as error:
        raise _not_static(f"`{program.native}` cannot take a traced value for this scalar:\n{error}") from None


def _not_static(cause: str) -> TypeError:
    return TypeError(f"{cause}\nPass a Python number: close over it, or name it in `jax.jit`'s `static_argnums`.")


def _scalar_as_tensor(name: str, element: str, value: Any) -> Any:
    dtype = dtype_of(element)
    if value.ndim != 0 or _generality(value.dtype) > _generality(dtype):
        raise TypeError(f"`{name}` is a scalar of type {element}, but was given {jax.typeof(value).str_short()}")
    return value.astype(jax.dtypes.canonicalize_dtype(dtype))


def _generality(dtype: Any) -> int:
    kinds = jax.numpy.number, jax.numpy.inexact, jax.numpy.complexfloating
    return sum(jax.numpy.issubdtype(dtype, kind) for kind in kinds)


def result_types(call: Call, operands: Sequence[Any]) -> list[Any]:
    shapes = call.program.result_shapes(call.extents(operands))
    return [result_type(operands, shape, dtype) for shape, dtype in zip(shapes, _result_dtypes(call), strict=True)]


def _result_dtypes(call: Call) -> list[Any]:
    return [jax.dtypes.canonicalize_dtype(dtype_of(result.element)) for result in call.program.results]


def _as_declared(
    call: Call, operands: Sequence[Any], dtypes: Sequence[Any], run: Callable[[Sequence[Any]], list[Any]]
) -> list[Any]:
    """Applies `run` to tensors of the declared types, and gives its results in `dtypes`.

    Without `jax_enable_x64`, a traced scalar, its gradient or a kept value may have a type that JAX holds in 32 bits.
    """
    # An input that is passed as its bits must keep them.
    pairs = zip(call.tensors(call.program.inputs), operands, strict=True)
    declared = [it.dtype if own.element in (*PACKED_NAMES, "f8e8m0") else dtype_of(own.element) for own, it in pairs]
    declared += [dtype_of(result.element) for result in call.program.results]
    if declared == [*[operand.dtype for operand in operands], *dtypes]:
        return run(operands)
    with jax.enable_x64(True):
        results = run([operand.astype(dtype) for operand, dtype in zip(operands, declared, strict=False)])
        return [result.astype(dtype) for result, dtype in zip(results, dtypes, strict=True)]


def _eager(call: Call, operands: Sequence[Any]) -> list[Any]:
    def run(tensors: Sequence[Any]) -> list[Any]:
        out = [None] * len(call.program.results)
        return call.program.native.call(arrays_for(tensors), call.values(tensors), call.sizes, out, call.allowance)

    return _as_declared(call, operands, _result_dtypes(call), run)


def _staged(platform: str, results: Sequence[Any], call: Call, operands: Sequence[Any]) -> list[Any]:
    program, sizes = call.program, " ".join([f"{name}={size}" for name, size in call.sizes])
    attributes = {"source": program.text, "name": program.native.name, "scalars": call.scalars_as_text, "sizes": sizes}
    attributes = {name: value for name, value in attributes.items() if value}

    def run(tensors: Sequence[Any]) -> list[Any]:
        pairs = zip(results, program.results, strict=True)
        declared = [jax.ShapeDtypeStruct(result.shape, dtype_of(own.element)) for result, own in pairs]
        return custom_call(platform, attributes, tensors, declared, call.allowance.recorded().cap)

    return _as_declared(call, operands, [result.dtype for result in results], run)


CONTRACTION = define("einsmith_contraction", types=result_types, eager=_eager, staged=_staged)
