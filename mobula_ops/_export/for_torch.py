"""Writes what PyTorch needs to know of a pass: its schema, and its function in the package."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._front_ends.declared.forward import Case
from .._front_ends.declared.interface import python_name
from .._kernels.shapes import ArrayShape, Length
from .passes import Argument, Parameter, Pass

_FUNCTIONS = {"min": "_torch.sym_min", "max": "_torch.sym_max", "negative": "-"}


def schema_of(exported: Pass) -> str:
    """templates/export/for_torch.h reads the arguments in this order."""
    kinds = [f"Tensor{f'(a{k}!)' * x.is_written}" for k, x in enumerate(exported.arguments)]
    kinds += ["float" if x.is_real else "int" for x in exported.parameters]
    given: list[Argument | Parameter] = [*exported.arguments, *exported.parameters]
    pairs = zip(kinds, given, strict=True)
    listed = [f"{kind}{'?' * x.is_optional} {python_name(x.name)}" for kind, x in pairs]
    listed += ["int mobula_wanted"] * exported.is_backward
    results = ", ".join(["Tensor"] * len(exported.results))
    return f"{exported.name}({', '.join(listed)}) -> ({results})"


class Gradient(NamedTuple):
    """The last arguments of the package's `_define_gradient`."""

    outputs: list[int]
    gradients: list[int]
    inputs: list[int]
    visible: int


class Function:
    """An operator, as templates/export/package.py.j2 needs it."""

    def __init__(self, forward: Pass, backward: Pass | None) -> None:
        self._pass, self._interface = forward, forward.forward.interface
        self.name, self.python_name = forward.name, python_name(forward.name)
        self.purpose, self.input_count = forward.purpose, len(forward.arguments)
        self.is_in_place = bool(self._interface.aliases)
        self._inputs = [python_name(x.name) for x in self._interface.shapes.inputs]
        self._visible = len(self._interface.outputs) - forward.hidden_outputs
        self.gradient = backward and self._gradient(backward)
        # For each choice of the inputs' dtypes, the shape and the dtype of each result.
        self.results = {
            tuple(x and x.name for x in case.dtypes): [
                f"({self._shape(y.shape, case)}, _torch.{y.dtype})" for y in plan.results if y
            ]
            for case, plan in forward.plans.items()
        }

    @property
    def signature(self) -> str:
        given = self._pass.arguments[: len(self._inputs)]
        last = max((k for k, x in enumerate(given) if not x.is_optional), default=-1)
        inputs = [name + "=None" * (k > last) for k, name in enumerate(self._inputs)]
        keywords = [python_name(x.name) + "=None" * x.is_optional for x in self._pass.parameters]
        if self._interface.seeds and not any(x.name == "seed" for x in self._pass.parameters):
            keywords.append("seed=None")
        return ", ".join([*inputs, *["*"] * bool(keywords), *keywords])

    @property
    def body(self) -> Iterator[str]:
        interface, inputs = self._interface, ", ".join(self._inputs)
        yield f"_refuse_tangents({self.name!r}, {inputs})"
        if written := [self._inputs[k] for k in interface.aliases.values()]:
            yield f"_before_writing({self.name!r}, [{', '.join(written)}], {inputs})"
        numbers = (python_name(x.name) for x in self._pass.parameters)
        given = ", ".join([*self._inputs, *["_seed(seed)"] * len(interface.seeds), *numbers])
        new = {y.name: f"_{k}" for k, y in enumerate(interface.new_outputs)}
        targets = f"{', '.join(new.values())} = " if new else ""
        yield f"{targets}getattr(_ops, {self.name!r}).default({given})"
        outputs = (new.get(y.name) or python_name(y.name) for y in interface.outputs)
        yield f"return {', '.join([*outputs][: self._visible])}"

    def _gradient(self, backward: Pass) -> Gradient:
        count = len(self._interface.outputs)
        others = [x.position - self.input_count for x in backward.arguments[self.input_count :]]
        return Gradient(
            [k for k in others if k < count],
            [k - count for k in others if k >= count],
            [y.position for y in backward.results],
            self._visible,
        )

    def _shape(self, array: ArrayShape, case: Case) -> str:
        axes = (
            f"*{self._axes(x.text)}" if k == array.star else self._length(x, case)
            for k, x in enumerate(array.lengths)
        )
        return f"[{', '.join(axes)}]"

    def _axes(self, name: str) -> str | None:
        """Those that a starred name stands for."""
        for k, x in enumerate(self._interface.inputs):
            is_there = x.name not in self._interface.optional
            if is_there and x.star is not None and x.lengths[x.star].text == name:
                return f"given[{k}].shape[{x.star}:{x.star + 1 - len(x.lengths) or ''}]"
        return None

    def _length(self, length: Length, case: Case) -> str:
        """The library checks that the shapes agree when it runs. This takes it that they do."""
        operands = [self._length(x, case) for x in length.operands]
        if length.operation in _FUNCTIONS:
            return f"{_FUNCTIONS[length.operation]}({', '.join(operands)})"
        if length.operation:
            return f"({f' {length.operation} '.join(operands)})"
        return self._named(length.text, case) if length.is_name else length.text

    def _named(self, name: str, case: Case) -> str:
        interface, default = self._interface, self._pass.forward.default_lengths().get(name)
        for definition in interface.shapes.definitions:
            if definition.name == name:
                return self._length(definition.length, case)
        if name in interface.shaping:
            position = self.input_count + [x.name for x in self._pass.parameters].index(name)
            return f"({default} if given[{position}] is None else given[{position}])"
        if axes := self._axes(name):
            return f"_math.prod({axes})"
        for k, x in enumerate(interface.inputs):
            for d, axis in enumerate(x.lengths):
                if case.dtypes[k] and axis.text == name:
                    return f"given[{k}].shape[{x.position_of(d)}]"
        return str(default)
