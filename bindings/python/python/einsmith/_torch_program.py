"""A `Program` as an operation. Its derivatives are the programs that the compiler derives from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from ._allowance import Allowance
from ._program import ARITHMETIC, MOST_PROGRAMS, Program, Sizes, program_of
from ._torch_arrays import ARRAYS, empty_column_major
from ._torch_operation import Operation, Values, define, run
from ._torch_types import DTYPES, element_of

# Python's `min` and `max` would add a guard on which is larger.
SYMBOLIC = {**ARITHMETIC, "Min": torch.sym_min, "Max": torch.sym_max}
# How both operators take numbers. Each list has one type, or `torch.export` could not save it.
NUMBERS = "str names='', SymInt[] integers=[], Scalar[]? floats=None"


@dataclass(slots=True)
class Call(Operation):
    """A call of `program`, whose open extents are `sizes`."""

    program: Program
    sizes: Sizes
    allowance: Allowance
    # What the user called, of which `program` is the form that keeps values. A derivative has None.
    origin: Program | None = None
    # Where the results go, if there is no tensor among the inputs.
    device: torch.device | None = None

    def launch(self, values: Values) -> Sequence[Tensor]:
        out = [None] * len(self.program.results) if self.device is None else self.outline(values)
        return self.program.native.call(ARRAYS, values, self.sizes, out, self.allowance)

    def dispatch(self, values: Values) -> Sequence[Tensor]:
        pairs = list(zip(self.program.inputs, values, strict=True))
        numbers = [(own.name, value) for own, value in pairs if own.extents is None]
        return OPERATOR(
            self.program.text,
            [value for own, value in pairs if own.extents is not None],
            *encode_numbers([*numbers, *self.sizes]),
            origin=self.origin and self.origin.text,
            device=self.device,
            max_workspace=self.allowance.recorded().cap,
        )

    def outline(self, values: Values) -> Sequence[Tensor]:
        if self.device is None:
            new = next(value for value in values if isinstance(value, Tensor)).new_empty
        else:
            new = partial(torch.empty, device=self.device)
        arguments = arguments_of(self.program, values)
        shapes = self.program.result_shapes(self.program.extents(arguments, self.sizes, SYMBOLIC))
        results = []
        for result, shape in zip(self.program.results, shapes, strict=True):
            empty = partial(new, dtype=DTYPES[result.element])
            results.append(empty_column_major(empty, shape) if result.is_column_major else empty(shape))
        return results

    def saved(self, values: Values, results: Sequence[Tensor], wrt: tuple[int, ...]) -> Sequence[Tensor | None]:
        wanted = _worth_saving(self.program, self.origin, wrt)
        return [it if is_wanted else None for it, is_wanted in zip([*values, *results], wanted, strict=True)]

    def gradients(
        self, outlines: Values, saved: Values, wrt: tuple[int, ...], of_results: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        given = tuple([position for position, gradient in enumerate(of_results) if gradient is not None])
        gradient = self.program.gradient(wrt, given)
        pairs = list(zip(self.program.inputs, outlines, strict=True))
        values = [outline if own.extents is None else saved[at] for at, (own, outline) in enumerate(pairs)]
        results = saved[len(values) :]
        if any([results[position] is None for position in gradient.results]):
            results = run(self, values)
        inputs = [values[at] for at in gradient.inputs] + [results[at] for at in gradient.results]
        arguments = [whole(outline) if own.extents is None else own.shape_of(*outline) for own, outline in pairs]
        return run(self._derived(gradient.program, arguments), inputs + [of_results[at] for at in given])

    def tangents(self, values: Values, of_values: dict[int, Tensor]) -> Sequence[Tensor | None]:
        if not any(result.is_differentiable for result in self.program.results):
            return [None] * len(self.program.results)
        tangent = self._derived(self.program.tangent(tuple(of_values)), arguments_of(self.program, values))
        tangents = iter(run(tangent, [*values, *of_values.values()]))
        return [next(tangents) if result.is_differentiable else None for result in self.program.results]

    def batched(self, values: Values, positions: tuple[int, ...]) -> Operation:
        arguments = [it[1:] if at in positions else it for at, it in enumerate(arguments_of(self.program, values))]
        call = self._derived(self.program.batched(positions), arguments)
        call.origin = self.origin and self.origin.batched(positions)
        return call

    def _derived(self, program: Program, arguments: Values) -> "Call":
        if not program.open_extents:
            return Call(program, (), self.allowance)
        extents = self.program.extents(arguments, self.sizes, SYMBOLIC)
        return Call(program, program.sizes_from(self.program, extents), self.allowance)


class _CheckedCall(Call):
    """A call of the operator. A compiled graph makes it with other extents than were checked in tracing."""

    __slots__ = ()

    def launch(self, values: Values) -> Sequence[Tensor]:
        elements = tuple([element_of(value.dtype) if isinstance(value, Tensor) else "" for value in values])
        check(self.origin or self.program, elements, arguments_of(self.program, values), tuple(self.sizes))
        return super().launch(values)


@lru_cache(maxsize=MOST_PROGRAMS)
def check(program: Program, elements: tuple[str, ...], arguments: tuple[Any, ...], sizes: Sizes) -> None:
    """Raises what a call of `program` would. Derived programs refuse less, and their errors name what nobody wrote."""
    program.check(elements, arguments, sizes)


def arguments_of(program: Program, values: Values) -> tuple[Any, ...]:
    pairs = zip(program.inputs, values, strict=True)
    return tuple([own.shape_of(it.shape, it.dtype) if isinstance(it, Tensor) else whole(it) for own, it in pairs])


def whole(number: Any) -> Any:
    """`number` as an `int` if it is whole, since an integer scalar may be given 3.0 and decide an extent."""
    if isinstance(number, (float, complex)) and not number.imag and number.real.is_integer():
        return int(number.real)
    return number


@lru_cache(maxsize=MOST_PROGRAMS)
def _worth_saving(program: Program, origin: Program | None, wrt: tuple[int, ...]) -> list[bool]:
    """For each input and then each result, whether backward gets it. It can compute a result again from the inputs."""
    tensors = [parameter.extents is not None for parameter in program.inputs]
    own = [at for at, result in enumerate(origin.results) if result.is_differentiable] if origin else []
    # A derivative is seldom differentiated in turn, so it is not worth deriving that to see what it reads.
    if origin is None or not own:
        return tensors + [False] * len(program.results)
    gradient = program.gradient(wrt, tuple(own))
    if sum(result.is_differentiable for result in program.results) == 1:
        # No other gradient can be asked for.
        tensors = [is_tensor and at in gradient.inputs for at, is_tensor in enumerate(tensors)]
    # A saved result can no longer be changed in place, so the user's are saved only if they are read.
    return tensors + [at in gradient.results or at >= len(origin.results) for at in range(len(program.results))]


def encode_numbers(numbers: Iterable[tuple[str, Any]]) -> tuple[str, list[Any], list[Any] | None]:
    """The arguments that `NUMBERS` declares. The names are those of the integers, and then of the others."""
    integers, floats = {}, {}
    for name, number in numbers:
        if isinstance(number, int) and not torch.compiler.is_dynamo_compiling() and not -(2**63) <= number < 2**63:
            # A `Scalar` holds a `u64`, and only a float parameter takes more. In tracing, this test would add a guard.
            floats[name] = number if 0 < number < 2**64 else float(number)
        elif isinstance(number, (int, torch.SymInt)):
            # This makes a `bool` an `int`.
            integers[name] = number + 0
        else:
            floats[name] = number
    return " ".join([*integers, *floats]), list(integers.values()), list(floats.values()) or None


def decode_numbers(names: str, integers: Values, floats: Values | None) -> dict[str, Any]:
    numbers = [*integers, *(floats or ())]
    if len(names.split()) != len(numbers):
        raise ValueError(f"there are {len(names.split())} names for {len(numbers)} numbers")
    return dict(zip(names.split(), numbers, strict=True))


def in_order(inputs: Sequence[str], tensors: Sequence[Tensor], numbers: dict[str, Any]) -> tuple[Values, Sizes]:
    """The value of each input, and the sizes. `tensors` are the inputs that `numbers` lacks."""
    lacking = [name for name in inputs if name not in numbers]
    if len(lacking) != len(tensors):
        raise TypeError(f"{len(tensors)} tensors were given for the inputs {', '.join(lacking) or 'that have numbers'}")
    named = dict(zip(lacking, tensors, strict=True)) | numbers
    return [named.pop(name) for name in inputs], list(named.items())


def _decode(
    source: str,
    tensors: list[Tensor],
    names: str = "",
    integers: Values = (),
    floats: Values | None = None,
    *,
    origin: str | None = None,
    device: torch.device | None = None,
    max_workspace: int | None = None,
) -> tuple[Operation, Values]:
    program = program_of(source)
    values, sizes = in_order([it.name for it in program.inputs], tensors, decode_numbers(names, integers, floats))
    return _CheckedCall(
        program, sizes, Allowance(max_workspace), program_of(origin) if origin else None, device
    ), values


OPERATOR = define(
    f"program(str source, Tensor[] tensors, {NUMBERS}, *, str? origin=None, Device? device=None,"
    " int? max_workspace=None) -> Tensor[]",
    _decode,
)
