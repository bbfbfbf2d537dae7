"""Prints what `Checks.settle` does: in C++ for the library, and in Python for its package."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._front_ends.declared.forward import Forward
from .._kernels.shapes import ArrayShape, Length, length_of
from .._source.text import string_literal as quoted
from .spelling import Scope, number, slot


class _FromParameter(NamedTuple):
    position: int
    default: int | None


class _FromAxis(NamedTuple):
    input: int
    # A negative one counts from the end.
    axis: int


class _FromStar(NamedTuple):
    input: int
    # How many other axes there are on each side.
    before: int
    after: int


_Origin = _FromParameter | _FromAxis | _FromStar | Length


class Signature:
    def __init__(self, name: str, forward: Forward, parameters: Sequence[str]) -> None:
        """`parameters` has the names of the call's numbers."""
        self._name, self._interface = name, forward.interface
        self._variables = {x: f"length{k}" for k, x in enumerate(sorted(self._interface.lengths))}
        self._origins = [*self._read_origins(forward.default_lengths(), parameters)]
        pairs = self._variables.items()
        self.scope = Scope(*({x: f"{y}.{part}" for x, y in pairs} for part in ("value", "axes")))

    def _read_origins(
        self, defaults: Mapping[str, int], parameters: Sequence[str]
    ) -> Iterator[tuple[str, _Origin]]:
        """Each length takes its value from the first of its origins that a call has."""
        interface = self._interface
        defined = {x.name for x in interface.shapes.definitions}
        for name in interface.shaping:
            yield name, _FromParameter(parameters.index(name), defaults.get(name))
        for k, x in enumerate(interface.inputs):
            if x.star is not None:
                yield x.lengths[x.star].text, _FromStar(k, x.star, len(x.lengths) - x.star - 1)
        for k, x in enumerate(interface.inputs):
            for d, axis in enumerate(x.lengths):
                if axis.is_name and d != x.star and axis.text not in defined:
                    yield axis.text, _FromAxis(k, x.position_of(d))
        yield from ((name, length_of(defaults[name], {})) for name in interface.fallbacks)
        yield from ((name, length) for name, _, length in interface.shapes.definitions)

    def in_cpp(self) -> Iterator[str]:
        inputs = [*enumerate(self._interface.inputs)]
        yield from (f"Length {x};" for x in self._variables.values())
        for k, x in inputs:
            arguments = *map(int, _rank_of(x)), quoted(x.name), quoted(str(x))
            yield f"{_given(k)} x.require_rank({', '.join(map(str, arguments))});"
        for name, origin in self._origins:
            offer = f"{self._variables[name]}.offer"
            match origin:
                case _FromParameter(k, default):
                    fallback = "" if default is None else f".or_else({number(default)})"
                    yield f"{offer}({slot(f'call.numbers[{k}]{fallback}', name)});"
                case _FromStar(k, before, after):
                    yield f"{_given(k)} {offer}(x.shape, {before}, {after});"
                case _FromAxis(k, axis):
                    yield f"{_given(k)} {offer}(x.shape, {axis});"
                case Length():
                    yield f"{offer}({self.scope.natural(origin, f'{name} = {origin.text}')});"
        for k, x in inputs:
            yield f"{_given(k)} x.require(x.dtype, {self.scope.shape(x)}, {quoted(str(x))});"

    def in_python(self) -> Iterator[str]:
        """It leaves the shapes of the new outputs in `shapes`, and checks only the ranks."""
        yield "lengths, axes = {}, {}"
        for k, x in enumerate(self._interface.inputs):
            yield f"if inputs[{k}] is not None:"
            yield f"    _require_rank({self._name!r}, {str(x)!r}, inputs[{k}], *{_rank_of(x)})"
        for name, origin in self._origins:
            offer = f"lengths.setdefault({name!r},"
            match origin:
                case _FromParameter(k, default):
                    yield f"{offer} {default} if numbers[{k}] is None else numbers[{k}])"
                case _FromStar(k, before, after):
                    own = f"inputs[{k}].shape[{before}:{-after or ''}]"
                    yield f"if inputs[{k}] is not None:"
                    yield f"    {offer} math.prod(axes.setdefault({name!r}, {own})))"
                case _FromAxis(k, axis):
                    yield f"if inputs[{k}] is not None:"
                    yield f"    {offer} inputs[{k}].shape[{axis}])"
                case Length():
                    yield f"{offer} {_in_python(origin)})"
        yield f"shapes = [{', '.join(map(_shape_in_python, self._interface.new_outputs))}]"


def _given(k: int) -> str:
    return f"if (const Array& x = call.arrays[{k}])"


def _rank_of(array: ArrayShape) -> tuple[int, bool]:
    """The least that it may have, and whether it may have more axes."""
    return len(array.lengths) - (array.star is not None), array.star is not None


def _in_python(length: Length) -> str:
    operands = [*map(_in_python, length.operands)]
    if length.operation in ("min", "max"):
        return f"tools[{length.operation!r}]({', '.join(operands)})"
    if length.operation == "negative":
        return f"(-{operands[0]})"
    if length.operation:
        return f"({f' {length.operation} '.join(operands)})"
    return f"lengths[{length.text!r}]" if length.is_name else str(int(length.text))


def _shape_in_python(array: ArrayShape) -> str:
    axes = (
        f"*axes[{x.text!r}]" if k == array.star else _in_python(x)
        for k, x in enumerate(array.lengths)
    )
    return f"[{', '.join(axes)}]"
