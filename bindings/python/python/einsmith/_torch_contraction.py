"""From a user's call of a contraction to the program that runs: its types, its checks, and what it keeps."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._allowance import Allowance
from ._program import MOST_PROGRAMS, Program, Sizes, instance_of
from ._torch_arrays import require_tensors
from ._torch_operation import LIBRARY, Values, differentiate, hint, is_observed, needs_derivative, run, untraced
from ._torch_program import NUMBERS, Call, check, decode_numbers, in_order, whole
from ._torch_types import DTYPES, autocast_inputs, element_of

# What an extent that depends on data is taken to be, in choosing what to keep.
TYPICAL_EXTENT = 1024


@lru_cache(maxsize=MOST_PROGRAMS)
def scalars_of(contraction: _native.Contraction) -> tuple[int, ...]:
    """The positions of the scalars among the inputs."""
    return tuple([position for position, (_, is_tensor) in enumerate(contraction.inputs) if not is_tensor])


def usual_call(
    contraction: _native.Contraction, values: Values, sizes: Sizes, allowance: Allowance
) -> Sequence[Tensor]:
    """As `call`, and several times cheaper, for plain tensors that are not autocast, numbers, and no `out`."""
    outlines = tuple([(it.dtype, it.shape, it.requires_grad) if isinstance(it, Tensor) else it for it in values])
    named = tuple([(name, operator.index(size)) for name, size in sizes])
    operation, count = _usual_operation(contraction, outlines, named, allowance)
    return differentiate(operation, None, *values)[:count]


@lru_cache(maxsize=MOST_PROGRAMS)
def _usual_operation(
    contraction: _native.Contraction, outlines: tuple[Any, ...], sizes: Sizes, allowance: Allowance
) -> tuple[Call, int]:
    tensors = [(element_of(it[0]), len(it[1])) if isinstance(it, tuple) else None for it in outlines]
    wrt = tuple([at for at, it in enumerate(outlines) if isinstance(it, tuple) and it[2]])
    program = instance_of(contraction, tuple(tensors))
    pairs = zip(program.inputs, outlines, strict=True)
    arguments = [own.shape_of(it[1], it[0]) if isinstance(it, tuple) else whole(it) for own, it in pairs]
    return _operation(program, tensors, arguments, (), sizes, wrt, allowance), len(program.results)


def call(
    contraction: _native.Contraction,
    values: Values,
    sizes: Sizes,
    like: Sequence[Tensor | None],
    allowance: Allowance,
    is_eager: bool,
) -> Sequence[Tensor]:
    """New tensors with the results. `like` is the call's `out`, which gives only types, extents and a device.

    Unless it `is_eager`, it takes no shortcut: a compiled graph enters forward mode without telling Python.
    """
    scalars = scalars_of(contraction)
    tensors = [value for at, value in enumerate(values) if at not in scalars]
    given = [tensor for tensor in like if tensor is not None]
    require_tensors(tensors + given)
    if not tensors and not given:
        raise TypeError(f"`{contraction}` has no tensor among its inputs, so it needs `out` to choose a device")
    device = (tensors or given)[0].device
    if not given and torch._C._is_any_autocast_enabled():
        values = autocast_inputs(contraction, values, device.type)
    inputs = [None if at in scalars else (element_of(it.dtype), it.ndim) for at, it in enumerate(values)]
    results = [None if it is None else (element_of(it.dtype), it.ndim) for it in like]
    program = instance_of(contraction, (*inputs, *results))

    sizes = [(name, operator.index(it) if isinstance(it, Tensor) else it) for name, it in sizes]
    if given:
        sizes += _sizes_of_results(program, like, sizes)
    values, held = _with_scalars(program, values, scalars, device, is_eager)
    # A scalar that stays a tensor decides no extent, so any value will do. Hashing a symbolic float would add a guard.
    arguments = [
        (1 if at in held else whole(hint(it))) if at in scalars else program.inputs[at].shape_of(it.shape, it.dtype)
        for at, it in enumerate(values)
    ]
    wrt = tuple([at for at, it in enumerate(values) if _requires_grad(it)]) if torch.is_grad_enabled() else ()
    operation = _operation(program, inputs, arguments, held, sizes, wrt, allowance)
    if not tensors and not held:
        operation.device = device
    return (run(operation, values) if is_eager else operation.dispatch(values))[: len(program.results)]


def _operation(
    program: Program,
    tensors: Sequence[tuple[str, int] | None],
    arguments: Values,
    held: tuple[int, ...],
    sizes: Sizes,
    wrt: tuple[int, ...],
    allowance: Allowance,
) -> Call:
    """Checks a call whose scalars at `held` are tensors, and adds the results that a gradient for `wrt` will want."""
    typical = _checked_extents(program, tuple([it[0] if it else "" for it in tensors]), arguments, sizes)
    origin = program.with_tensors(held) if held else program
    forward = origin.keeping(wrt, typical) if wrt and any(it.is_differentiable for it in origin.results) else origin
    return Call(forward, [(name, size) for name, size in sizes if name in forward.open_extents], allowance, origin)


def _sizes_of_results(program: Program, like: Sequence[Tensor | None], sizes: Sizes) -> Sizes:
    """The open extents that `sizes` lacks, as far as the tensors in `like` have them."""
    found: dict[str, Any] = {}
    for result, tensor in zip(program.results, like, strict=True):
        if tensor is not None:
            found |= dict(zip([program.extent_names[it] for it in result.extents or ()], tensor.shape, strict=False))
    return [(name, found[name]) for name in program.open_extents if name in found and name not in dict(sizes)]


def _with_scalars(
    program: Program, values: Values, scalars: tuple[int, ...], device: torch.device, is_eager: bool
) -> tuple[Values, tuple[int, ...]]:
    """`values` with each scalar as a number or as a tensor of rank 0, and the positions of those tensors."""
    values, held = list(values), []
    for at in [at for at in scalars if isinstance(values[at], Tensor)]:
        tensor, parameter = values[at], program.inputs[at]
        if tensor.numel() != 1:
            raise TypeError(f"the scalar `{parameter.name}` was given a tensor of shape {list(tensor.shape)}")
        dtype = DTYPES[parameter.element]
        is_at_hand = is_eager and tensor.is_cpu and not is_observed([tensor]) and not needs_derivative([tensor])
        if is_at_hand or not (dtype.is_floating_point or dtype.is_complex or _may_be_tensor(program, at)):
            values[at] = tensor.item()
        elif torch.can_cast(tensor.dtype, dtype):
            values[at] = tensor.reshape(()).to(device, dtype)
            held.append(at)
        else:
            raise TypeError(f"`{parameter.name}: {parameter.element}` was given a tensor of type {tensor.dtype}")
    return values, tuple(held)


@lru_cache(maxsize=MOST_PROGRAMS)
def _may_be_tensor(program: Program, position: int) -> bool:
    """Whether the host can do without the value of a scalar."""
    try:
        program.with_tensors((position,))
    except ValueError:
        return False
    return True


def _checked_extents(program: Program, elements: tuple[str, ...], arguments: Values, sizes: Sizes) -> tuple[int, ...]:
    """Refuses a bad call, and gives typical values of the extents. Symbolic ones are judged by their present values."""
    try:
        return _typical_extents(program, elements, tuple(arguments), tuple(sizes))
    except TypeError:
        # Symbolic extents cannot be hashed. Any other error comes again below.
        pass
    shapes = [tuple(map(hint, it)) if isinstance(it, tuple) else it for it in arguments]
    named = [(name, hint(size)) for name, size in sizes]
    numbers = [number for it in shapes for number in (it if isinstance(it, tuple) else [it])]
    if None in numbers or None in dict(named).values():
        return (TYPICAL_EXTENT,) * len(program.extent_names)
    return _typical_extents(program, elements, tuple(shapes), tuple(named))


@lru_cache(maxsize=MOST_PROGRAMS)
def _typical_extents(
    program: Program, elements: tuple[str, ...], arguments: tuple[Any, ...], sizes: Sizes
) -> tuple[int, ...]:
    check(program, elements, arguments, sizes)
    # Powers of two, so that shapes that keep changing share a few derivations.
    return tuple([1 << (max(extent, 1) - 1).bit_length() for extent in program.extents(arguments, sizes)])


def _requires_grad(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return False
    # `vmap` hides that the whole batch does.
    while torch._C._functorch.is_batchedtensor(value):
        value = torch._C._functorch.get_unwrapped(value)
    return value.requires_grad


@lru_cache(maxsize=MOST_PROGRAMS)
def _contraction_in(source: str, name: str) -> _native.Contraction:
    for contraction in _native.check("<contraction>", source):
        if contraction.name == name:
            return contraction
    raise ValueError(f"the source has no contraction called `{name}`")


@untraced
def _expand(
    source: str,
    name: str,
    tensors: list[Tensor],
    names: str = "",
    integers: Values = (),
    floats: Values | None = None,
    like: Sequence[Tensor | None] | None = None,
    *,
    max_workspace: int | None = None,
) -> list[Tensor]:
    contraction = _contraction_in(source, name)
    numbers = decode_numbers(names, integers, floats)
    values, sizes = in_order([name for name, _ in contraction.inputs], tensors, numbers)
    like = like or [None] * len(contraction.results)
    return list(call(contraction, values, sizes, like, Allowance(max_workspace), is_eager=False))


# `torch.compile` cannot trace `call`, so it records this operator, which then expands to what `call` does.
LIBRARY.define(
    f"contraction(str source, str name, Tensor[] tensors, {NUMBERS}, Tensor?[]? like=None, *,"
    " int? max_workspace=None) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
# It must expand while autocast and `vmap` can still be seen, which in inference mode is before the first of these keys.
for _key in "CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "AutocastCPU", "AutocastCUDA":
    LIBRARY.impl("contraction", _expand, _key)
