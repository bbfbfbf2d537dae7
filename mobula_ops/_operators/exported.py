"""A call as a node of a stored graph, which the library from `mobula export` will serve.

Every host holds the same text, and templates/export/node.h reads it. It is part of an export's
format. It has the pass's name, a word for each of the node's operands, an arrow, a word for each
of its results, and then the parameters that are constants:

    scale x w k= -> y alpha=0.5

`k=` is a parameter whose operand holds one number. `-` is an operand that is not read, or a result
that is set to zeros.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from numbers import Integral, Real
from typing import Any, NamedTuple

from .._errors import OperatorError

UNUSED = "-"


class ExportedCall(NamedTuple):
    """It has the names that the library knows, which are those of the C++."""

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    # What goes before an array's name, for that of its gradient.
    gradient_prefix: str
    # The parameters that were given. One that is not a plain number is known only when it runs.
    parameters: Mapping[str, Any]

    @property
    def graph_name(self) -> str:
        return graph_name(self.name)

    @property
    def is_in_place(self) -> bool:
        return not set(self.inputs).isdisjoint(self.outputs)

    @property
    def variables(self) -> dict[str, Any]:
        """The parameters that are the node's last operands."""
        return {name: x for name, x in self.parameters.items() if not isinstance(x, Real)}

    def present(self, flags: Iterable[bool]) -> list[str]:
        return [*compress(self.inputs, flags)]

    def gradients(self, names: Iterable[str]) -> list[str]:
        return [self.gradient_prefix + name for name in names]

    def text(self, operands: Iterable[str], results: Iterable[str], suffix: str = "") -> str:
        """The suffix of a backward pass is "_backward"."""
        constants = (
            f"{name}={int(x) if isinstance(x, Integral) else float(x)!r}"
            for name, x in self.parameters.items()
            if isinstance(x, Real)
        )
        variables = (f"{name}=" for name in self.variables)
        return " ".join([self.name + suffix, *operands, *variables, "->", *results, *constants])


def graph_name(name: str) -> str:
    """An operator's domain in ONNX, and its target in XLA."""
    return f"mobula.{name}"


def refusal(name: str, reason: str = "it is a class, whose methods need Python") -> OperatorError:
    return OperatorError(f"{name} cannot be exported, since {reason}.")
