"""NumPy's `dtype` and `casting`, for the arrays of other frameworks. `torch.compile` can trace all of it."""

from typing import Any

from . import _native
from ._allowance import Allowance
from ._framework import DTYPE_NAMES, Framework

RULES = ("no", "equiv", "safe", "same_kind", "unsafe")
SAFE = frozenset(_native.safe_casts())
# The first letters of the element types, from the lowest kind: "same_kind" allows a cast to any type that is not lower.
KINDS = (("bool",), ("u",), ("i",), ("f", "bf"), ("c",))
KIND = {element: rank for rank, kind in enumerate(KINDS) for element in DTYPE_NAMES if element.startswith(kind)}


def word(name: str, value: Any) -> str:
    """The value of an option that NumPy takes as `str` or as `bytes`."""
    if not isinstance(value, (str, bytes)):
        raise TypeError(f"`{name}` must be a string, not {type(value).__name__}")
    return value.decode() if isinstance(value, bytes) else value


def rule_of(casting: Any) -> str:
    rule = word("casting", casting)
    if rule not in RULES:
        raise ValueError(f"`casting` must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not {casting!r}")
    return rule


def order_of(order: Any) -> str:
    letter = "K" if order is None else word("order", order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"`order` must be 'C', 'F', 'A' or 'K', not {order!r}")
    return letter


def can_cast(source: str, target: str, rule: str) -> bool:
    """`numpy.can_cast` for element types."""
    if rule in ("no", "equiv"):
        return source == target
    return rule == "unsafe" or (source, target) in SAFE or (rule == "same_kind" and KIND[source] <= KIND[target])


def refusal(what: str, source: Any, target: Any, rule: str) -> TypeError:
    return TypeError(f"{what} could not be cast from {source} to {target} according to the rule `casting={rule!r}`")


def _check(what: str, source: str, target: str, rule: str) -> None:
    if not can_cast(source, target, rule):
        raise refusal(what, DTYPE_NAMES[source], DTYPE_NAMES[target], rule)


def einsum(
    framework: Framework,
    subscripts: str,
    operands: tuple[Any, ...],
    out: Any,
    dtype: Any,
    order: Any,
    casting: Any,
    allowance: Allowance,
) -> Any:
    """`framework.einsum`, with the operands converted to `dtype`, and the result to the type of `out`."""
    rule = rule_of(casting)
    if order_of(order) not in ("C", "K"):
        raise ValueError(f"`order={order!r}` is only for NumPy's arrays: others get a row-major result, or `out`")
    # A Python scalar has no type of its own, nor has an array that JAX has made of one.
    elements = {
        position: framework.element_of(operand.dtype)
        for position, operand in enumerate(operands)
        if hasattr(operand, "dtype") and not getattr(operand, "weak_type", False)
    }
    of_out = framework.element_of(out.dtype) if hasattr(out, "dtype") else None
    element = None if dtype is None else framework.element_of(dtype)
    for position, own in elements.items():
        if element is not None:
            _check(f"operand {position}", own, element, rule)
        elif rule in ("no", "equiv"):
            _check(f"operand {position}", own, of_out or next(iter(elements.values())), rule)
    if element is not None:
        if of_out is not None:
            _check("the result", element, of_out, rule)
        operands = tuple([framework.converted(it, element) if hasattr(it, "dtype") else it for it in operands])
    # The kernel itself writes an `out` that is wide enough.
    if out is not None and (of_out is None or _is_written(of_out, element, list(elements.values()), rule)):
        return framework.einsum(subscripts, operands, out, allowance)
    if element is None:
        result = framework.einsum(subscripts, operands, None, allowance)
    else:
        # A framework may widen a sum of integers.
        result = framework.converted(framework.exact_einsum(subscripts, operands, allowance), element)
    if of_out is None:
        return result
    _check("the result", framework.element_of(result.dtype), of_out, rule)
    # This copy refuses an `out` as any call does.
    return framework.compute("...->...", (framework.converted(result, of_out),), out, allowance)


def _is_written(of_out: str, element: str | None, elements: list[str], rule: str) -> bool:
    if element is not None:
        return element == of_out
    return rule == "safe" or all((own, of_out) in SAFE for own in elements)
