"""What einsums and contractions share: one way through autograd, `torch.func` and PyTorch's dispatcher.

An `Operation` is launched directly where nothing watches it, since the dispatcher costs the host several times as much
as a launch. Elsewhere it is an operator that behaves as PyTorch's own do: each transform handles one level, and passes
the operator on. Derivatives are operations too, so they nest to any depth.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

LIBRARY = torch.library.Library("einsmith", "DEF")
# The types whose memory holds their values. Any other subclass decides for itself what an operator means.
PLAIN = (Tensor, torch.nn.Parameter)
# The deepest nesting of the `vmap` that is behind `is_grads_batched`.
MOST_OLD_LEVELS = 63

# An operation's inputs: tensors, and the numbers that scalars take.
Values = Sequence[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


class Operation(ABC):
    """A function from values to new tensors."""

    __slots__ = ()

    @abstractmethod
    def launch(self, values: Values) -> Sequence[Tensor]:
        """Computes the results from plain tensors."""

    @abstractmethod
    def dispatch(self, values: Values) -> Sequence[Tensor]:
        """Calls the operator."""

    @abstractmethod
    def outline(self, values: Values) -> Sequence[Tensor]:
        """Empty tensors like the results. Extents may be symbolic."""

    @abstractmethod
    def saved(self, values: Values, results: Sequence[Tensor], wrt: tuple[int, ...]) -> Sequence[Tensor | None]:
        """What `gradients` will need."""

    @abstractmethod
    def gradients(
        self, outlines: Values, saved: Values, wrt: tuple[int, ...], of_results: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        """The gradient of each of the values `wrt`. `outlines` has each tensor's shape and type, and each number."""

    @abstractmethod
    def tangents(self, values: Values, of_values: dict[int, Tensor]) -> Sequence[Tensor | None]:
        """The tangent of each result, from those of some values."""

    @abstractmethod
    def batched(self, values: Values, positions: tuple[int, ...]) -> "Operation":
        """This for `values` that have a further first axis at `positions`. Every result then has it too."""


def run(operation: Operation, values: Values) -> Sequence[Tensor]:
    """Computes the results, in sight of all that is watching."""
    if is_observed(values):
        return operation.dispatch(values)
    if needs_derivative(values):
        return differentiate(operation, None, *values)
    return operation.launch(values)


def is_observed(values: Values) -> bool:
    """Whether a subclass, a transform, a dispatch mode or a tracer must see an operation on `values`."""
    for value in values:
        if type(value) in PLAIN:
            # A transform's wrapper has no storage, and may outlive the transform.
            if not torch._C._has_storage(value) or value.is_meta or value._is_zerotensor():
                return True
        elif isinstance(value, Tensor):
            return True
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def needs_derivative(values: Values) -> bool:
    return (torch._C._any_requires_grad(*values) and torch.is_grad_enabled()) or forward_ad._current_level >= 0


def untraced(function: Function) -> Function:
    """Keeps `torch.compile` out of a function that PyTorch calls back, as when `backward` breaks a graph.

    `torch.compiler.disable` would slow each call, and takes seconds to import.
    """
    # Where a release lacks this, tracing only wastes time.
    if hasattr(eval_frame, "set_code_exec_strategy"):
        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class Einsmith(torch.autograd.Function):
    """An operation's node in autograd's graph. `below` computes the results, or is None if a launch can."""

    @staticmethod
    @untraced
    def forward(ctx: Any, operation: Operation, below: Callable[[], Sequence[Tensor]] | None, *values: Any) -> Any:
        results = operation.launch(values) if below is None else below()
        ctx.operation = operation
        ctx.outlines = [(it.shape, it.dtype) if isinstance(it, Tensor) else it for it in values]
        ctx.set_materialize_grads(False)
        # These are the attributes that `save_for_backward` and `save_for_forward` set, after slow checks.
        if wrt := _positions(ctx.needs_input_grad):
            ctx.to_save = tuple(operation.saved(values, results, wrt))
        if below is not None or forward_ad._current_level >= 0:
            ctx.saved_for_forward = tuple([it if isinstance(it, Tensor) else None for it in values])
        return tuple(results)

    @staticmethod
    @untraced
    def backward(ctx: Any, *of_results: Tensor | None) -> Any:
        gradients: list[Tensor | None] = [None] * len(ctx.outlines)
        if any([gradient is not None for gradient in of_results]):
            wrt = _positions(ctx.needs_input_grad)
            computed = ctx.operation.gradients(ctx.outlines, ctx.saved_tensors, wrt, of_results)
            for position, gradient in zip(wrt, computed, strict=True):
                gradients[position] = gradient
        return None, None, *gradients

    @staticmethod
    @untraced
    def jvp(ctx: Any, _operation: None, _below: None, *tangents: Tensor | None) -> Any:
        # PyTorch turns forward mode off here, so an outer `jvp` would take this tangent for a constant. With it on
        # again, the values must shed the tangents of this level.
        with forward_ad._set_fwd_grad_enabled(True):
            pairs = zip(ctx.saved_tensors, ctx.outlines, strict=True)
            values = [number if tensor is None else torch._unpack_dual(tensor, 0)[0] for tensor, number in pairs]
            given = {at: it.to(values[at].dtype) for at, it in enumerate(tangents) if it is not None}
            return tuple(ctx.operation.tangents(values, given))


@lru_cache(maxsize=1024)
def _positions(needs_input_grad: tuple[bool, ...]) -> tuple[int, ...]:
    """The values that need a gradient, which follow the node's two other arguments."""
    return tuple([position for position, is_needed in enumerate(needs_input_grad[2:]) if is_needed])


# `Function.apply` would take the node through every level of `torch.func`, which is the operator's job.
differentiate = super(torch.autograd.Function, Einsmith).apply


def define(schema: str, decode: Callable[..., tuple[Operation, Values]]) -> Any:
    """The operator of `schema`, whose arguments `decode` turns into an operation and its values."""
    name = LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(torch.ops.einsmith, name).default
    has_one_result = schema.endswith("-> Tensor")

    def returned(results: Sequence[Tensor]) -> Any:
        return results[0] if has_one_result else list(results)

    @untraced
    def launch(*arguments: Any, **named: Any) -> Any:
        operation, values = decode(*arguments, **named)
        return returned(operation.launch(values))

    def outline(*arguments: Any, **named: Any) -> Any:
        operation, values = decode(*arguments, **named)
        return returned(operation.outline(values))

    @untraced
    def autograd(keys: Any, *arguments: Any, **named: Any) -> Any:
        has_reverse, has_forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

        def below() -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments, **named)

        def compute() -> Sequence[Tensor]:
            # A node turns both modes off, and outer transforms need them as they were.
            with torch.set_grad_enabled(has_reverse), forward_ad._set_fwd_grad_enabled(has_forward):
                return [below()] if has_one_result else below()

        # A compiled graph enters forward mode without telling Python, so only a node can find the tangents.
        if not has_reverse and not has_forward:
            return below()
        operation, values = decode(*arguments, **named)
        with enable_single_level_autograd_function():
            return returned(differentiate(operation, compute, *values))

    @untraced
    def vmap(_: Any, axes: Sequence[Any], *arguments: Any, **named: Any) -> Any:
        operation, values = decode(*arguments, **named)
        # Each operator has one list of tensors, whose order the values keep.
        of_tensors = iter(next(of for of in axes if isinstance(of, list) and any(it is not None for it in of)))
        of_values = [next(of_tensors) if isinstance(value, Tensor) else None for value in values]
        values = [it if axis is None else it.movedim(axis, 0) for it, axis in zip(values, of_values, strict=True)]
        positions = tuple([position for position, axis in enumerate(of_values) if axis is not None])
        return returned(operation.batched(values, positions).dispatch(values)), 0

    @untraced
    def old_vmap(*arguments: Any, **named: Any) -> Any:
        return returned(_under_old_vmap(*decode(*arguments, **named)))

    LIBRARY.impl(name, launch, "CompositeExplicitAutograd")
    LIBRARY.impl(name, autograd, "Autograd", with_keyset=True)
    LIBRARY.impl(name, old_vmap, "Batched")
    torch.library.register_fake(operator, outline, lib=LIBRARY)
    torch.library.register_vmap(operator, vmap, lib=LIBRARY)
    return operator


def _under_old_vmap(operation: Operation, values: Values) -> Sequence[Tensor]:
    """Handles the innermost level of the `vmap` that `is_grads_batched` and `vectorize` use."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    batched = {at: it for at, it in enumerate(values) if isinstance(it, Tensor) and is_batched(it)}
    for level in range(MOST_OLD_LEVELS, 0, -1):
        # Nothing tells a tensor's levels, but removing one that it lacks gives an axis of the extent asked for.
        opened = {at: it for at in batched if len(it := torch._remove_batch_dim(batched[at], level, 0, 0))}
        if opened:
            values = [opened.get(at, value) for at, value in enumerate(values)]
            results = operation.batched(values, tuple(opened)).dispatch(values)
            return [torch._add_batch_dim(result, 0, level) for result in results]
    raise ValueError("a batch of gradients must not be empty")


def hint(number: Any) -> Any:
    """A symbolic number's value in the call being traced, or None if it depends on data. It adds no guard."""
    return number.node.hint if isinstance(number, torch.SymInt | torch.SymFloat) else number
