"""Matches a shape signature to a kernel's parameters, which gives the operator's interface."""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..._dtypes import INT64, DType
from ..._errors import ArgumentTypeError, ArgumentValueError, about
from ..._kernels.scalars import fitted
from ..._kernels.shapes import ArrayShape, Length
from ..._source.signature import Form, Parameter, Signature, Type
from .parser import ShapeSignature


class Keyword(NamedTuple):
    """A value that has a name in C++: a kernel's number, or one of its template parameters."""

    name: str
    # This is None for a `typename`.
    type: Type | None
    default: str | None = None
    is_template: bool = False

    @property
    def is_integer(self) -> bool:
        return bool(self.type and self.type.dtype and not self.type.dtype.is_float)

    @property
    def may_be_integer(self) -> bool:
        return self.type is not None and not (self.type.dtype and self.type.dtype.is_float)


class Interface:
    """Says where each of the kernel's arguments comes from. Making one checks the signature."""

    def __init__(self, name: str, kernel: Signature, shapes: ShapeSignature) -> None:
        self.name, self.kernel, self.shapes = name, kernel, shapes
        refuse_other_parameters(kernel)
        self.declared = {p.name: p for p in kernel.parameters if p.type.is_array}
        # The kernel's Random, if it has one, is the last input: the array of the call's seed.
        self.seeds = self._read_seeds()
        self.inputs, self.outputs = (*shapes.inputs, *self.seeds), shapes.outputs
        # The outputs that are new arrays, and for each of the others the input that it is.
        self.new_outputs = [y for y in self.outputs if y.axes is not None]
        self.aliases = self._read_aliases()
        self.arrays = {array.name: array for array in (*self.inputs, *self.new_outputs)}
        self._check_arrays()
        self.optional = {x.name for x in self.inputs if self.declared[x.name].accepts_none}
        self.ranks = view_ranks(kernel, self.arrays)

        self.keywords = keywords_of(kernel)
        self._check_lengths()
        # The lengths that only optional inputs give. Without those, each has the kernel's default.
        self.fallbacks: list[str] = []
        # The lengths that inputs give, and those that are defined after `where`.
        self.derived = {*self._given_lengths(), *(d.name for d in shapes.definitions)}
        # The parameters of the operator that decide a length.
        names = [use.text for use in self.uses()]
        self.shaping = [name for name in dict.fromkeys(names) if name not in self.derived]
        self.lengths = {*self.derived, *self.shaping}
        self.parameters = self._read_parameters()
        # Those of them that only the kernel reads, by their names in C++.
        self.numbers = [
            x.name
            for x in self.parameters.values()
            if not (x.is_template or x.name in self.shaping)
        ]

    @property
    def names(self) -> set[str]:
        """The names of the kernel's parameters, and of the other lengths."""
        others = self.lengths - self.keywords.keys()
        return {p.name for p in self.kernel.parameters} | others

    @property
    def never_negative(self) -> set[str]:
        """The lengths, and the parameters that are the length of an output's axis."""
        axes = (axis for y in self.new_outputs for axis in y.lengths)
        return self.derived | {axis.text for axis in axes if axis.is_name}

    def start_of(self, output: str, dtype: DType) -> int | float | None:
        """Its starting value, if any. In a dtype without infinities, they stand for its limits."""
        value = dict(self.shapes.starts).get(output)
        if value is None:
            return None
        if dtype.is_complex:
            raise ArgumentTypeError(
                f"{self.name}(): '{output}' is complex, so must start as zeros."
            )
        if math.isinf(value) and not (dtype.is_float and dtype.float_format.has_infinity):
            return dtype.highest if value > 0 else dtype.lowest
        with about(f"{self.name}(): the starting value of '{output}'"):
            return fitted(value, dtype)  # type: ignore[no-any-return]

    def uses(self) -> Iterator[Length]:
        """Each place where a length's name is used."""
        for array in self.arrays.values():
            for axis in array.lengths:
                yield from axis.names()
        for definition in self.shapes.definitions:
            yield from definition.length.names()

    def _read_seeds(self) -> list[ArrayShape]:
        found = [p for p in self.kernel.parameters if p.type.form is Form.RANDOM]
        for parameter in found[1:]:
            reason = f"is a second Random. Use {found[0].name}.split(1) in its place."
            raise unsuitable(self.kernel, parameter, reason)
        for array in (*self.shapes.inputs, *self.shapes.outputs):
            if any(p.name == array.name for p in found):
                reason = f"leave out '{array.name}'. The operator makes a Random from its `seed=`."
                raise self.shapes.mistake(array.start, reason)
        return [ArrayShape(p.name, 0, (Length("2", 0),)) for p in found]

    def _read_aliases(self) -> dict[int, int]:
        positions = {x.name: k for k, x in enumerate(self.inputs)}
        for side in (self.inputs, self.outputs):
            for k, array in enumerate(side):
                if any(earlier.name == array.name for earlier in side[:k]):
                    raise self.shapes.mistake(array.start, f"'{array.name}' is listed twice.")
        for y in self.outputs:
            if y.axes is None and y.name not in positions:
                reason = f"'{y.name}' is not an input, so it needs its axes, in square brackets."
                raise self.shapes.mistake(y.start, reason)
            if y.axes is not None and y.name in positions:
                reason = f"'{y.name}' is an input. To write it in place, leave out its axes here."
                raise self.shapes.mistake(y.start, reason)
        return {k: positions[y.name] for k, y in enumerate(self.outputs) if y.axes is None}

    def _check_arrays(self) -> None:
        written = {y.name for y in self.outputs}
        for array in (*self.outputs, *self.inputs):
            parameter = self.declared.get(array.name)
            if parameter is None:
                reason = f"the kernel has no array '{array.name}'. It is {self.kernel}."
            elif parameter.type.const and array.name in written:
                reason = f"`{parameter}` is const, so it cannot stand on the right."
            elif not parameter.type.const and array.name not in written:
                reason = (
                    f"`{parameter}` is not const. Declare it const, or if the kernel writes to it, "
                    f"add the bare name '{array.name}' on the right."
                )
            elif parameter.accepts_none and array.axes is None:
                reason = f"`{parameter}` is optional, so it cannot be written in place."
            else:
                continue
            raise self.shapes.mistake(array.start, reason)
        for name, parameter in self.declared.items():
            if name not in self.arrays:
                text = self.shapes.text
                offset = text.index("->") if parameter.type.const else len(text.rstrip())
                side = "left" if parameter.type.const else "right"
                raise self.shapes.mistake(offset, f"`{parameter}` is missing on the {side}.")

    def _check_lengths(self) -> None:
        definitions = self.shapes.definitions
        for k, (name, start, length) in enumerate(definitions):
            if any(earlier.name == name for earlier in definitions[:k]):
                raise self.shapes.mistake(start, f"'{name}' is defined twice.")
            for use in length.names():
                if any(later.name == use.text for later in definitions[k:]):
                    reason = f"'{use.text}' is used before it is defined."
                    raise self.shapes.mistake(use.start, reason)
        for use in (*self.uses(), *(Length(d.name, d.start) for d in definitions)):
            if use.text in self.declared:
                raise self.shapes.mistake(use.start, f"'{use.text}' is an array, not a length.")
            if use.text in self.keywords and not self.keywords[use.text].may_be_integer:
                reason = f"'{use.text}' cannot be a length, since the kernel's is not an integer."
                raise self.shapes.mistake(use.start, reason)
            if use.text in self.ranks:
                reason = f"'{use.text}' cannot be a length, since it is the rank of a View."
                raise self.shapes.mistake(use.start, reason)

    def _given_lengths(self) -> set[str]:
        """The names whose values are read from the shapes of inputs that are always there."""
        defined = {d.name for d in self.shapes.definitions}
        required = [x for x in self.inputs if x.name not in self.optional]
        given = {axis.text for x in required for axis in x.lengths if axis.is_name} - defined
        starred = {x.lengths[x.star].text for x in required if x.star is not None} - defined
        for array in self.arrays.values():
            for k, axis in enumerate(array.lengths):
                if k == array.star and axis.text not in starred:
                    reason = f"*{axis.text} must get its axes from an input that is not optional."
                    raise self.shapes.mistake(axis.start, reason)
                if (
                    array.name in self.optional
                    and axis.is_name
                    and axis.text not in given | defined
                ):
                    self._allow_fallback(array, axis)
        return given | {*self.fallbacks}

    def _allow_fallback(self, array: ArrayShape, axis: Length) -> None:
        if not getattr(self.keywords.get(axis.text), "default", None):
            raise self.shapes.mistake(
                axis.start,
                f"only the optional input '{array.name}' gives '{axis.text}' a value. Make it a "
                "parameter of the kernel, with a default for calls without that input.",
            )
        self.fallbacks.append(axis.text)

    def _read_parameters(self) -> dict[str, Keyword]:
        """The operator's parameters, by their names in Python."""
        kinds = [self.declared[x.name].type for x in self.inputs if x.name not in self.optional]
        deduced = {kind.template for kind in kinds if not kind.accumulates}
        settled = self.derived | deduced | self.ranks.keys()
        found = {name: value for name, value in self.keywords.items() if name not in settled}
        for name in self.shaping:
            found.setdefault(name, Keyword(name, Type(Form.NUMBER, INT64.cpp, INT64)))
        names = [*map(python_name, (*found, *(x.name for x in self.inputs)))]
        for name in (name for name in names if names.count(name) > 1):
            raise ArgumentValueError(
                f"from_kernel(): Python would know '{name[:-1]}' as '{name}' too. Rename one."
            )
        return {python_name(name): value for name, value in found.items()}


def python_name(name: str) -> str:
    """A name that Python reserves, such as `in` or `lambda`, gets an underscore."""
    return f"{name}_" if keyword.iskeyword(name) else name


def keywords_of(kernel: Signature) -> dict[str, Keyword]:
    numbers = [p for p in kernel.parameters if p.type.form is Form.NUMBER]
    found = [Keyword(p.name, p.type, p.default) for p in numbers]
    found += [Keyword(t.name, t.value_type, t.default, True) for t in kernel.templates]
    return {value.name: value for value in found}


def view_ranks(kernel: Signature, arrays: dict[str, ArrayShape]) -> dict[str, int]:
    """Checks the rank of each View. Returns the ranks that are template parameters, by name."""
    ranks: dict[str, int] = {}
    for parameter in kernel.parameters:
        if parameter.type.form is Form.VIEW:
            array, rank = arrays[parameter.name], parameter.type.rank
            count = len(array.lengths)
            if isinstance(rank, str):
                rank = ranks.setdefault(rank, count)
            if rank != count:
                raise unsuitable(
                    kernel,
                    parameter,
                    f"has rank {rank}, but {array} has rank {count}. A starred name counts as one "
                    "axis.",
                )
    return ranks


def refuse_other_parameters(kernel: Signature) -> None:
    if kernel.result.form is not Form.VOID:
        raise ArgumentValueError(
            f"from_kernel(): {kernel.name} returns a value, which would be lost. Write it to an "
            "array."
        )
    for parameter in kernel.parameters:
        if not (parameter.type.is_array or parameter.type.form is Form.NUMBER):
            reason = "is neither an array nor a number. Only an operator's class can pass it."
            raise unsuitable(kernel, parameter, reason)


def unsuitable(kernel: Signature, parameter: Parameter, reason: str) -> ArgumentValueError:
    return ArgumentValueError(
        f"from_kernel(): `{parameter}` of {kernel.name}, at {kernel.place}, {reason}"
    )
