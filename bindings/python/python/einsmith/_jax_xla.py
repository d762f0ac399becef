"""The custom call that runs einsmith's kernels inside a program of XLA's."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import jax

from . import _native
from ._jax_arrays import element_of

# JAX's name for each platform, and XLA's.
PLATFORMS = {"cpu": "cpu", "cuda": "CUDA", "rocm": "ROCM"}


def custom_call(
    platform: str, attributes: Mapping[str, str], operands: Sequence[Any], results: Sequence[Any], cap: int | None
) -> list[Any]:
    """Compiles the kernels, and stages their call. `results` have only shapes and types.

    `attributes` describe the program, as `src/xla/site.rs` reads them.
    """
    results = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    if all(result.size == 0 for result in results):
        # XLA refuses to capture a call that launches nothing.
        return [jax.numpy.zeros(result.shape, result.dtype) for result in results]
    device = jax.local_devices(backend=platform)[0]
    tensors = [(element_of(tensor), tensor.shape) for tensor in (*operands, *results)]
    measure = partial(_native.xla_compile, platform, device.local_hardware_id or 0, tensors=tensors)
    limit = _share_of_pool(device) if cap is None else cap
    capped = {**attributes} if limit is None else {**attributes, "max_workspace": str(limit)}
    try:
        size, attributes = measure(sorted(capped.items())), capped
    except ValueError:
        if cap is not None or limit is None:
            raise
        # No plan fits the share, but one may fit the pool.
        size = measure(sorted(attributes.items()))
    workspace = jax.ShapeDtypeStruct((size,), "uint8")
    return jax.ffi.ffi_call(_target(platform), [*results, workspace])(*operands, **attributes)[:-1]


def _share_of_pool(device: Any) -> int | None:
    """The largest power of two within half of the memory that XLA may use, if it has a limit.

    What the driver calls free is what XLA has left to others, and so no measure of it.
    """
    pool = (device.memory_stats() or {}).get("bytes_limit")
    return 1 << (pool.bit_length() - 2) if pool else None


@cache
def _target(platform: str) -> str:
    handler = _native.xla_handler(platform)
    stages = {"execute": handler} if platform == "cpu" else {"initialize": handler, "execute": handler}
    jax.ffi.register_ffi_target("einsmith", stages, platform=PLATFORMS[platform])
    return "einsmith"
