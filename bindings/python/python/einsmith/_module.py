"""Contractions written in einsmith's language."""

import operator
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from . import _native
from ._allowance import DEFAULTS, allowance_of, is_compiling, uncompiled
from ._find import framework_of, framework_of_tracers
from ._framework import PACKED_NAMES, Framework
from ._numpy import NUMPY

# What the file of a kernel library starts with.
LIBRARY_MARK = b"EINSMITH"


class Contraction:
    """One contraction of a `Module`, which is called like a function.

    From source, it is compiled as its calls need, and `configure` says for which shapes.
    """

    def __init__(self, native: _native.Contraction, origin: str, text: str | bytes) -> None:
        self._native = native
        self._name = native.name
        self._source = origin, text
        self._inputs = dict(native.inputs)
        self._defaults = dict(native.defaults)
        self._results = native.results
        self._packed = [(at, it[0], it[1]) for at, it in enumerate(native.parameters) if it[1] in PACKED_NAMES]
        # The values of the last inputs, as far as they all declare one.
        last = takewhile(self._defaults.__contains__, reversed(self._inputs))
        self._last_defaults = tuple([self._defaults[name] for name in last][::-1])

    def __call__(
        self,
        /,
        *arguments: Any,
        out: Any = None,
        max_workspace: float | None = None,
        executor: Any = None,
        **named: Any,
    ) -> Any:
        """Computes the result, into `out` or into a new array of the arguments' kind, on their device.

        Inputs go by position or by name. Any other name gives an extent, such as one that only a result has. A
        scalar that declares a value may be left out. Type parameters and `...` follow the arrays, `out` among them.

        Several results come as a tuple. `out` is then a tuple too, in which None asks for a new array.

        The temporaries take at most `max_workspace` bytes, by default what the device has free. Those that need more
        are computed in slices. A cap that cannot be met raises `ValueError`, with the least that would do.

        With a `dask.distributed.Client` or a `concurrent.futures.Executor` as `executor`, its workers share the work.
        """
        text = self._source[1]
        if (executor is not None or isinstance(text, bytes)) and is_compiling():
            call = uncompiled(Contraction.__call__)
            return call(self, *arguments, out=out, max_workspace=max_workspace, executor=executor, **named)
        outs = self._one_for_each_result(out)
        framework, values, sizes = self._prepared(arguments, named, outs)
        is_plain = max_workspace is None and executor is None
        allowance = DEFAULTS if is_plain else allowance_of(max_workspace, executor=executor)
        if isinstance(text, str) and framework.is_recording():
            inputs = dict(zip(self._inputs, values, strict=True))
            results = framework.record(text, self._name, inputs, dict(sizes), outs, allowance)
        else:
            results = framework.call(self._native, values, sizes, outs, allowance)
        return results[0] if len(results) == 1 else tuple(results)

    def explain(self, /, *arguments: Any, max_workspace: float | None = None, **named: Any) -> str:
        """What `einsmith explain` prints for a call with these arguments, which it does not make.

        The text says what bounds the time, what is fused or stored, what would be faster, and each kernel's schedule.

        >>> total = compile("contraction total(A: f64[n]) -> B: f64[] { B[] = sum[n](A[n]) }").total
        >>> "bound by       memory" in total.explain([1.0] * 1000)
        True
        """
        framework, values, sizes = self._prepared(arguments, named, ())
        return self._native.explain(framework, values, sizes, allowance_of(max_workspace))

    def _prepared(
        self, arguments: tuple[Any, ...], named: dict[str, Any], outs: Sequence[Any]
    ) -> tuple[Framework, list[Any], list[tuple[str, Any]]]:
        """The framework of a call, a value for each input, and the extents that it gives by name."""
        missing = len(self._inputs) - len(arguments)
        if named or not 0 <= missing <= len(self._last_defaults):
            arguments = self._in_order(arguments, named)
        elif missing:
            arguments += self._last_defaults[-missing:]
        pairs = list(zip(arguments, self._inputs.values(), strict=True))
        framework = framework_of([argument for argument, is_tensor in pairs if is_tensor] or outs)
        if framework is NUMPY:
            framework = framework_of_tracers(arguments)
        values = [it if is_tensor or framework.is_symbolic(it) else _scalar(it) for it, is_tensor in pairs]
        for position, name, element in self._packed:
            values[position] = framework.packed(values[position], name, element)
        sizes = [
            (name, value if framework.is_symbolic(value) else _extent(name, value))
            for name, value in named.items()
            if name not in self._inputs
        ]
        return framework, values, sizes

    def _one_for_each_result(self, out: Any) -> Sequence[Any]:
        if out is None:
            return (None,) * len(self._results)
        if len(self._results) == 1:
            return out if isinstance(out, tuple) and len(out) == 1 else (out,)
        if not isinstance(out, tuple | list):
            raise TypeError(f"`out` must be a tuple ({', '.join(self._results)}), not {type(out).__name__}")
        if len(out) != len(self._results):
            needed = f"one entry for each result of `{self._native}`: {len(self._results)}"
            raise ValueError(f"`out` needs {needed}, not {len(out)}")
        return out

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if len(arguments) > len(self._inputs):
            raise TypeError(f"`{self._native}` was given {len(arguments)} arguments")
        left_out = list(self._inputs)[len(arguments) :]
        named = {name: self._defaults[name] for name in left_out if name in self._defaults} | named
        for position, name in enumerate(self._inputs):
            if (name in named) == (position < len(arguments)):
                given = f"`{name}` twice" if name in named else f"nothing for `{name}`"
                raise TypeError(f"`{self._native}` was given {given}")
        return (*arguments, *(named[name] for name in self._inputs if name in named))

    def __reduce__(self) -> tuple[Any, ...]:
        # The text itself, since the file may be changed or on another machine.
        return _restore, (*self._source, self._name)

    def __repr__(self) -> str:
        return f"<contraction {self._native}>"


@lru_cache(maxsize=16)
def _checked(origin: str, text: str | bytes) -> dict[str, _native.Contraction]:
    """The contractions of a text or of a library. Copies share them, and so the calls that have been planned."""
    natives = _native.check(origin, text) if isinstance(text, str) else _native.open_library(origin, text)
    return {native.name: native for native in natives}


def _restore(origin: str, text: str | bytes, name: str) -> Contraction:
    return Contraction(_checked(origin, text)[name], origin, text)


def _extent(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        given = type(value).__name__
        raise TypeError(f"`{name}` names no input, so it must be an extent and an integer, not {given}") from None


def _scalar(value: Any) -> int | complex:
    if isinstance(value, str):
        raise TypeError(f"a scalar must be a number, not {value!r}")
    try:
        return operator.index(value)
    except TypeError:
        framework_of([value]).check_scalar(value)
        return complex(value)


class Module:
    """What `compile` and `load` give: a `Contraction` as the attribute of each name. Iterating gives the names."""

    def __init__(self, origin: str, text: str | bytes) -> None:
        vars(self).update({name: Contraction(native, origin, text) for name, native in _checked(origin, text).items()})

    def __getattr__(self, name: str) -> Contraction:
        raise AttributeError(f"there is no contraction called `{name}`; there are: {', '.join(self) or 'none'}")

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __repr__(self) -> str:
        return f"<einsmith module of {', '.join(self) or 'nothing'}>"


def compile(source: str) -> Module:
    """The contractions of a source text. Mistakes in it raise a `ValueError` that shows each.

    >>> module = compile("contraction largest(A: i64[n]) -> B: i64[] { B[] = max[n](A[n]) }")
    >>> int(module.largest([3, 9, 4]))
    9
    """
    if not isinstance(source, str) or (source.endswith(".contraction") and source.split() == [source]):
        raise TypeError(f"`compile` takes source text, not {source!r:.80}: `load` reads a file")
    return Module("<string>", source)


def load(path: str | os.PathLike[str]) -> Module:
    """The contractions of a `.contraction` file, or of a kernel library from `einsmith compile --emit library`.

    Those of a library compile nothing, and have no gradient. It holds machine code, so trust it as a shared library.
    """
    content = Path(path).read_bytes()
    return Module(os.fspath(path), content if content.startswith(LIBRARY_MARK) else content.decode("utf-8-sig"))
