"""Other spellings of einsum's subscripts, and what they ask of each operand."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

# NumPy's labels, in the order in which it sorts them.
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
# The compiler takes any character from here on as a label, and no surrogates follow.
FIRST_SYMBOL = 0x20000
# What stands for `...` among the numbers of a sublist.
ELLIPSIS = -1


def labels(count: int) -> str:
    """`count` different labels."""
    return LETTERS[:count] + "".join([chr(FIRST_SYMBOL + more) for more in range(count - len(LETTERS))])


def is_label(character: str) -> bool:
    """The compiler's rule."""
    return character.isalpha() or character >= "À"


def without_surrogates(subscripts: str) -> str:
    """`subscripts` in a form that UTF-8 can hold. Some labels of `opt_einsum.get_symbol` are surrogates."""
    if not any("\ud800" <= character <= "\udfff" for character in subscripts):
        return subscripts
    # They keep their order, which is that of an implicit result's axes.
    old = sorted({character for character in subscripts if not character.isascii() and is_label(character)})
    return subscripts.translate({ord(label): FIRST_SYMBOL + rank for rank, label in enumerate(old)})


def from_sublists(arguments: tuple[Any, ...], takes_large_labels: bool) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of `a, axes_of_a, b, axes_of_b, ..., [axes_of_result]`."""
    paired = len(arguments) // 2 * 2
    sublists = [[_number(label) for label in sublist] for sublist in (*arguments[1:paired:2], *arguments[paired:])]
    large = sorted({label for sublist in sublists for label in sublist if label >= len(LETTERS)})
    if large and not takes_large_labels:
        raise ValueError(f"with `optimize=False`, a label in a sublist is under 52, as in NumPy, and not {large[0]}")
    names = {label: chr(FIRST_SYMBOL + rank) for rank, label in enumerate(large)} | {ELLIPSIS: "..."}
    terms = ["".join([names[label] if label in names else LETTERS[label] for label in sublist]) for sublist in sublists]
    return "->".join([",".join(terms[: paired // 2]), *terms[paired // 2 :]]), arguments[:paired:2]


def _number(label: Any) -> int:
    if label is not ... and operator.index(label) < 0:
        raise ValueError(f"a label in a sublist is `...` or an integer from 0 on, not {label}")
    return ELLIPSIS if label is ... else operator.index(label)


def rearrangement(subscripts: str, shape: Sequence[int]) -> tuple[list[tuple[int, int]], list[int]] | None:
    """The diagonals and the order of axes that make the einsum of one operand; None if it sums, or is not valid.

    >>> rearrangement("iji->ij", (2, 3, 2))
    ([(0, 2)], [1, 0])
    """
    term, arrow, output = subscripts.partition("->")
    named = term.replace("...", "", 1).replace(" ", "")
    hidden = len(shape) - len(named)
    is_summed = arrow and len(output) < len(set(named))
    if is_summed or hidden < 0 or not all(is_label(label) for label in named):
        return None
    if not arrow:
        output = "..." + "".join(sorted(label for label in named if named.count(label) == 1))
    axes, wanted, extents = _axes(term, hidden), _axes(output, hidden), list(shape)
    if len(axes) != len(shape) or sorted(wanted) != sorted(set(axes)):
        return None
    diagonals = []
    while len(axes) > len(wanted):
        second = [axis for axis, label in enumerate(axes) if label in axes[:axis]][0]
        first = axes.index(axes[second])
        if extents[first] != extents[second]:
            return None
        diagonals.append((first, second))
        moved = [axis for axis in range(len(axes)) if axis not in (first, second)] + [first]
        axes, extents = [axes[axis] for axis in moved], [extents[axis] for axis in moved]
    return diagonals, [axes.index(label) for label in wanted]


def _axes(term: str, hidden: int) -> list[str]:
    before, dots, after = term.partition("...")
    unnamed = [f"...{axis}" for axis in range(hidden if dots else 0)]
    return [*before.replace(" ", ""), *unnamed, *after.replace(" ", "")]


def with_summed_ellipsis(subscripts: str, operands: Sequence[Any]) -> str:
    """Gives labels to the axes of a `...` that the result lacks. PyTorch and JAX sum over them, where NumPy refuses."""
    inputs, arrow, output = subscripts.partition("->")
    dots = [term.count("...") for term in inputs.split(",")]
    if not arrow or "..." in output or max(dots) != 1 or len(dots) != len(operands):
        return subscripts
    terms, output = explicit(subscripts, tuple([getattr(operand, "ndim", 0) for operand in operands]))
    return f"{','.join(terms)}->{output}"


def summed_operands(subscripts: str, shapes: Sequence[Sequence[int]]) -> list[list[int]]:
    """For each summed label, the operands in which its extent is not 1. Mistakes are left for the compiler to find."""
    if subscripts.partition("->")[0].count(",") + 1 != len(shapes):
        return []
    terms, output = explicit(subscripts, tuple([len(shape) for shape in shapes]))
    sums: dict[str, list[int]] = {label: [] for term in terms for label in term if label not in output}
    for position, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        for label, extent in dict(zip(term, shape, strict=False)).items():
            if label in sums and extent != 1:
                sums[label].append(position)
    return list(sums.values())


@lru_cache(maxsize=1024)
def explicit(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """One label for each axis of each operand and of the result. `subscripts` must be valid for `ranks`."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(label for label in inputs if is_label(label) and inputs.count(label) == 1))
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    most = max(hidden)
    spare = "".join(label for label in labels(len(subscripts) + most) if label not in subscripts)[:most]
    terms = [term.replace("...", spare[most - count :]) for term, count in zip(terms, hidden, strict=True)]
    return tuple(terms), output.replace("...", spare)
