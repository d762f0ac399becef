"""`einsum` as a JAX primitive. It is linear in each operand, so its derivatives and its batches are einsums too."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
from jax.interpreters import ad, batching

from . import _native
from ._allowance import Allowance
from ._jax_arrays import arrays_for, element_of, result_dtype, shape_of
from ._jax_primitive import bind, define, result_type, sharded_as_batch
from ._jax_xla import custom_call
from ._subscripts import explicit, labels


class Einsum(NamedTuple):
    subscripts: str
    # The result's type, or None for the one that NumPy would give.
    element: str | None
    is_weak: bool
    allowance: Allowance

    def __call__(self, operands: Sequence[Any]) -> Any:
        return bind(EINSUM, self, operands)[0]

    def __repr__(self) -> str:
        return repr(self.subscripts)

    def outline(self, operands: Sequence[Any]) -> tuple[str, list[int]]:
        """The result's type and shape. It refuses operands that do not suit the subscripts."""
        described = [(element_of(operand), shape_of(operand)) for operand in operands]
        return _native.einsum_outline(self.subscripts, described, self.element)


def einsum(call: Einsum, operands: Sequence[Any]) -> Any:
    if any(isinstance(operand, jax.core.Tracer) for operand in operands):
        # The rules rewrite the subscripts, and a mistake should be shown in those that were given.
        call = call._replace(element=call.outline(operands)[0])
    return call(operands)


def _types(call: Einsum, operands: Sequence[Any]) -> list[Any]:
    element, shape = call.outline(operands)
    return [result_type(operands, shape, result_dtype(element), call.is_weak)]


def _eager(call: Einsum, operands: Sequence[Any]) -> list[Any]:
    arrays = arrays_for(operands, call.is_weak)
    return [_native.einsum(arrays, call.subscripts, tuple(operands), None, call.allowance, call.element)]


def _staged(platform: str, results: Sequence[Any], call: Einsum, operands: Sequence[Any]) -> list[Any]:
    cap, precision, path, _ = call.allowance.recorded()
    attributes = {"subscripts": call.subscripts, "precision": precision} | ({} if path is None else {"path": path})
    return custom_call(platform, attributes, operands, results, cap)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, call: Einsum) -> tuple[list[Any], list[Any]]:
    result = call(operands)
    if not jax.numpy.issubdtype(result.dtype, jax.numpy.inexact):
        return [result], [ad.Zero(jax.typeof(result).to_tangent_aval())]
    terms = [
        call([*operands[:position], tangent, *operands[position + 1 :]])
        for position, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    ]
    return [result], [reduce(jax.lax.add, terms)]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Einsum) -> list[Any]:
    (cotangent,) = cotangents
    linear = [position for position, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    if len(linear) != 1:
        raise TypeError(f"the einsum {call} is linear in each operand, but not in several at once")
    gradient = None if isinstance(cotangent, ad.Zero) else _gradient(call, operands, linear[0], cotangent)
    return [gradient if position in linear else None for position in range(len(operands))]


def _gradient(call: Einsum, operands: Sequence[Any], position: int, cotangent: Any) -> Any:
    """The cotangent of one operand: the einsum of the result's with the other operands."""
    own, others = operands[position].aval, [*operands[:position], *operands[position + 1 :]]
    ranks = [operand.ndim for operand in (*others[:position], own, *others[position:])]
    terms, output = explicit(call.subscripts, tuple(ranks))
    term, sources = terms[position], ",".join([output, *terms[:position], *terms[position + 1 :]])
    # It sums over an axis that was broadcast, and is constant along one that nothing else has.
    extents = dict(zip(term, own.shape, strict=True))
    kept = "".join(label for label, extent in extents.items() if label in sources and extent != 1)
    values = Einsum(f"{sources}->{kept}", call.element, False, call.allowance.without_path())([cotangent, *others])
    if own.dtype.kind != "c":
        values = values.real
    values = jax.lax.broadcast_in_dim(values.astype(own.dtype), own.shape, [term.index(label) for label in kept])
    for axis, label in enumerate(term):
        if term.index(label) != axis:
            first, second = (jax.lax.broadcasted_iota("int32", own.shape, it) for it in (term.index(label), axis))
            values = jax.numpy.where(first == second, values, 0)
    return values


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Einsum) -> tuple[list[Any], list[int]]:
    ranks = [operand.ndim - (axis is not None) for operand, axis in zip(operands, axes, strict=True)]
    terms, output = explicit(call.subscripts, tuple(ranks))
    used = set("".join(terms))
    new = next(label for label in labels(len(used) + 1) if label not in used)
    inputs = [term if axis is None else term[:axis] + new + term[axis:] for term, axis in zip(terms, axes, strict=True)]
    result = call._replace(subscripts=f"{','.join(inputs)}->{new}{output}")(operands)
    return sharded_as_batch([result], operands, axes), [0]


EINSUM = define("einsmith_einsum", types=_types, eager=_eager, staged=_staged)
ad.primitive_jvps[EINSUM] = _jvp
ad.primitive_transposes[EINSUM] = _transpose
batching.primitive_batchers[EINSUM] = _batch
