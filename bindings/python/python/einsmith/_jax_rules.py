"""How JAX differentiates and batches a contraction.

JAX finds a gradient by transposing a tangent. The tangent is therefore a primitive of its own, which also holds what
the forward call has kept. To run it is to call the tangent program, and to transpose it is to call the gradient's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._jax_contraction import CONTRACTION, Call, result_types
from ._jax_primitive import sharded_as_batch

Axes = Sequence[int | None]


class Linearized(NamedTuple):
    """The parameter of `TANGENT`, which takes the tensors of `call`, the results of `forward`, and the tangents."""

    call: Call
    # The same call, with the values that its gradient needs as further results.
    forward: Call
    wrt: tuple[int, ...]

    def __repr__(self) -> str:
        return f"{self.call} wrt {', '.join(self.call.program.inputs[position].name for position in self.wrt)}"

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        first, last = len(self.call.positions()), len(operands) - len(self.wrt)
        return operands[:first], operands[first:last], operands[last:]

    def without_results(self, operands: Sequence[Any]) -> list[Any]:
        tensors, _, tangents = self.split(operands)
        return [*tensors, *tangents]

    def tangent(self, operands: Sequence[Any]) -> Call:
        """The call that computes it from those `without_results` of one example's `operands`, or of their types."""
        tensors, _, tangents = self.split(operands)
        values = [*self.call.values(tensors), *tangents]
        return self.call.derived(self.call.program.tangent(self.wrt), values, self.call.extents(tensors))


def _examples(arrays: Sequence[Any], axes: Axes) -> list[Any]:
    """The shape and the type of one example of each array."""
    return [
        it if axis is None else jax.ShapeDtypeStruct(it.shape[:axis] + it.shape[axis + 1 :], it.dtype)
        for it, axis in zip(arrays, axes, strict=True)
    ]


def _differentiable(call: Call) -> list[int]:
    return [position for position, result in enumerate(call.program.results) if result.is_differentiable]


def _jvp(tensors: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[list[Any], list[Any]]:
    moving = {at: it for at, it in zip(call.positions(), tangents, strict=True) if not isinstance(it, ad.Zero)}
    values, differentiable = call.values(tensors), _differentiable(call)
    if moving and differentiable:
        wrt, extents = tuple(moving), call.extents(tensors)
        # Near shapes share one derivation.
        typical = tuple([1 << (extent - 1).bit_length() if extent else 0 for extent in extents])
        forward = call.derived(call.program.keeping(wrt, typical), values, extents)
        results = forward(values)
        changes = TANGENT.bind(*tensors, *results, *moving.values(), call=Linearized(call, forward, wrt))
        known = dict(zip(differentiable, changes, strict=True))
    else:
        results, known = call(values), {}
    own = results[: len(call.program.results)]
    return own, [known[at] if at in known else ad.Zero(jax.typeof(it).to_tangent_aval()) for at, it in enumerate(own)]


def _gradients(
    call: Call, tensors: Sequence[Any], results: Sequence[Any], wrt: Sequence[int], cotangents: dict[int, Any]
) -> dict[int, Any]:
    """The cotangent of each input of `wrt`, from those of the results. Both go by position."""
    given = {position: it for position, it in cotangents.items() if not isinstance(it, ad.Zero)}
    if not given:
        return {}
    gradient, inputs = call.program.gradient(tuple(wrt), tuple(given)), call.values(tensors)
    # JAX's complex cotangents are the conjugates of PyTorch's gradients.
    values = [
        *[inputs[position] for position in gradient.inputs],
        *[results[position] for position in gradient.results],
        *map(_conjugate, given.values()),
    ]
    gradients = call.derived(gradient.program, values, call.extents(tensors))(values)
    return dict(zip(wrt, map(_conjugate, gradients), strict=True))


def _conjugate(array: Any) -> Any:
    return jax.lax.conj(array) if array.dtype.kind == "c" else array


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    """JAX asks this only of a call that is linear in the unknown operands, so their gradient at zero is the answer."""
    wrt = [at for at, it in zip(call.positions(), operands, strict=True) if ad.is_undefined_primal(it)]
    tensors = [ad.zeros_like_aval(it.aval) if ad.is_undefined_primal(it) else it for it in operands]
    own = {position: cotangents[position] for position in _differentiable(call)}
    # Under `jit` the call is dropped unless the gradient reads a result.
    gradients = _gradients(call, tensors, call(call.values(tensors)), wrt, own)
    return [gradients.get(position) for position in call.positions()]


def _batch(tensors: Sequence[Any], axes: Axes, *, call: Call) -> tuple[list[Any], Axes]:
    batched = tuple([position for position, axis in zip(call.positions(), axes, strict=True) if axis is not None])
    if not batched:
        return call(call.values(tensors)), [None] * len(call.program.results)
    moved = [jax.numpy.moveaxis(it, axis, 0) if axis else it for it, axis in zip(tensors, axes, strict=True)]
    values, extents = call.values(moved), call.extents(_examples(tensors, axes))
    results = call.derived(call.program.batched(batched), values, extents)(values)
    return sharded_as_batch(results, tensors, axes), [0] * len(results)


def _tangent(*operands: Any, call: Linearized) -> list[Any]:
    return CONTRACTION.bind(*call.without_results(operands), call=call.tangent(operands))


def _tangent_types(*operands: Any, call: Linearized) -> list[Any]:
    results = result_types(call.call, call.split(operands)[0])
    return [results[position] for position in _differentiable(call.call)]


def _tangent_jvp(operands: Sequence[Any], tangents: Sequence[Any], *, call: Linearized) -> tuple[list[Any], list[Any]]:
    return _jvp(call.without_results(operands), call.without_results(tangents), call=call.tangent(operands))


def _tangent_transpose(cotangents: Sequence[Any], *operands: Any, call: Linearized) -> list[Any]:
    tensors, results, tangents = call.split(operands)
    wrt = [at for at, tangent in zip(call.wrt, tangents, strict=True) if ad.is_undefined_primal(tangent)]
    own = dict(zip(_differentiable(call.call), cotangents, strict=True))
    gradients = _gradients(call.forward, tensors, results, wrt, own)
    return [None] * (len(tensors) + len(results)) + [gradients.get(position) for position in call.wrt]


def _tangent_batch(operands: Sequence[Any], axes: Axes, *, call: Linearized) -> tuple[list[Any], Axes]:
    tangent = call.tangent(_examples(operands, axes))
    return _batch(call.without_results(operands), call.without_results(axes), call=tangent)


ad.primitive_jvps[CONTRACTION] = _jvp
ad.primitive_transposes[CONTRACTION] = _transpose
batching.primitive_batchers[CONTRACTION] = _batch

TANGENT = Primitive("einsmith_tangent")
TANGENT.multiple_results = True
TANGENT.def_impl(_tangent)
TANGENT.def_abstract_eval(_tangent_types)
mlir.register_lowering(TANGENT, mlir.lower_fun(_tangent))
ad.primitive_jvps[TANGENT] = _tangent_jvp
ad.primitive_transposes[TANGENT] = _tangent_transpose
batching.primitive_batchers[TANGENT] = _tangent_batch
