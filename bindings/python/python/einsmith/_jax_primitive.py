"""What einsmith's JAX primitives share: how they run, and how they treat arrays that are spread over devices."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

from ._jax_xla import PLATFORMS


def define(name: str, *, types: Callable[..., Any], eager: Callable[..., Any], staged: Callable[..., Any]) -> Any:
    """A primitive with a list of results and one parameter, `call`.

    Each function takes that and the operands. `types` gives the results' abstract values, and `eager` computes them
    from concrete arrays on one device. `staged` computes them in a compiled program, and first takes the platform and
    the abstract values of the results.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *operands, call: types(call, operands))

    def run(*operands: Any, call: Hashable) -> Any:
        if _are_within_reach(operands):
            return eager(call, operands)
        with jax.disable_jit(False):
            return _jitted(primitive, call)(*operands)

    def lower(platform: str, context: Any, *values: Any, call: Hashable) -> Any:
        rule = mlir.lower_fun(lambda *operands: staged(platform, context.avals_out, call, operands))
        return rule(context, *values)

    primitive.def_impl(run)
    for platform in PLATFORMS:
        mlir.register_lowering(primitive, partial(lower, platform), platform=platform)
    return primitive


def _are_within_reach(arrays: Sequence[Any]) -> bool:
    """Whether DLPack can say where the arrays and new ones are. It has one device for each array, and only one CPU."""
    if not jax.sharding.get_abstract_mesh().empty:
        return False
    devices = {device for array in arrays if isinstance(array, jax.Array) for device in array.devices()}
    return len(devices) <= 1 and not any(device.platform == "cpu" and device.local_hardware_id for device in devices)


@lru_cache(maxsize=1024)
def _jitted(primitive: Any, call: Hashable) -> Any:
    return jax.jit(lambda *operands: primitive.bind(*operands, call=call))


def bind(primitive: Any, call: Hashable, operands: Sequence[Any]) -> list[Any]:
    """Applies `primitive` to whole operands, so that each device computes the whole result.

    XLA gathers those that it has sharded itself. Where the sharding is part of the type, JAX must do so, and its
    transposition then shards each gradient as its input was.
    """
    types = [jax.typeof(operand) for operand in operands]
    if any(not own.sharding.mesh.empty for own in types):
        varying = frozenset().union(*[own.mat.varying for own in types])
        operands = [_varying(_whole(operand), varying) for operand in operands]
    return primitive.bind(*operands, call=call)


def _whole(array: Any) -> Any:
    is_whole = all(names is None for names in jax.typeof(array).sharding.spec)
    return array if is_whole else _resharded(array, PartitionSpec())


def _resharded(array: Any, spec: Any) -> Any:
    sharding = jax.typeof(array).sharding if isinstance(array, jax.core.Tracer) else array.sharding
    return jax.sharding.reshard(array, NamedSharding(sharding.mesh, spec))


def sharded_as_batch(results: list[Any], operands: Sequence[Any], axes: Sequence[int | None]) -> list[Any]:
    """Shards the first axis of each result as the operands' batched axis is, which `vmap` takes for granted."""
    operand, axis = next(pair for pair in zip(operands, axes, strict=True) if pair[1] is not None)
    names = jax.typeof(operand).sharding.spec[axis]
    return results if names is None else [_resharded(result, PartitionSpec(names)) for result in results]


def _varying(array: Any, axes: frozenset[Any]) -> Any:
    """`array`, marked as differing along these axes of a `shard_map`. Its gradient is then summed over the new ones."""
    missing = axes - jax.typeof(array).mat.varying
    return jax.lax.pcast(array, tuple(sorted(missing, key=str)), to="varying") if missing else array


def result_type(operands: Sequence[Any], shape: Sequence[int], dtype: Any, is_weak: bool = False) -> Any:
    """The abstract value of a result, from those of the operands that `bind` has prepared."""
    spread = next((operand for operand in operands if not operand.sharding.mesh.empty), None)
    if spread is None:
        return jax.core.ShapedArray(shape, dtype, is_weak)
    sharding = NamedSharding(spread.sharding.mesh, PartitionSpec())
    return jax.core.ShapedArray(shape, dtype, is_weak, sharding=sharding, manual_axis_type=spread.mat)
