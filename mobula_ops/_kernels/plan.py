"""A plan is one pass of an operator, as plain data: its checks, its allocations and its steps.

Every length in a plan is an expression over named lengths. So one plan serves all calls with the
same dtypes and template arguments, whatever their shapes. runner.py runs a plan from Python,
and native.py hands one to native code.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._dtypes import DType
from .kernel import Kernel
from .lengths import Checks
from .shapes import ArrayShape, Length, literal, named


class Buffer(NamedTuple):
    """An array that a plan is given or makes. No other array of the plan has its name."""

    shape: ArrayShape
    dtype: DType

    @property
    def name(self) -> str:
        return self.shape.name

    def like(self, name: str, dtype: DType | None = None) -> Buffer:
        """Another buffer of this shape."""
        return Buffer(self.shape._replace(name=name), dtype or self.dtype)


class Number(NamedTuple):
    """One of the numbers that each run is given."""

    position: int

    @property
    def length(self) -> Length:
        """Its name in an expression, which only the result of `Runner.given` can evaluate."""
        return named(f"number {self.position}")


# A Buffer, a Number, a Length, or else a constant. None is an absent array, and ABSENT a default.
Operand = Any


class Allocation(NamedTuple):
    buffer: Buffer
    # It starts as zeros if this is 0. For an array that a kernel sets in full, this is that
    # kernel's first argument, because one that counts its threads by that does not run with 0.
    zeroed_unless: Length = literal(0)


def uninitialised(buffer: Buffer) -> Allocation:
    return Allocation(buffer, literal(1))


class Launch(NamedTuple):
    """Calls a kernel. A View gets the axes of a starred name as one axis."""

    kernel: Kernel
    # An operand for each of the kernel's parameters.
    arguments: Sequence[Operand]
    # A dtype, an integer or a Length for each template parameter that the kernel cannot deduce.
    templates: Mapping[str, Operand]


class Copy(NamedTuple):
    """Sets each element of the target to that of the source, in the target's dtype."""

    target: Buffer
    source: Buffer


class Fill(NamedTuple):
    """Sets each element of the target to the value."""

    target: Buffer
    value: int | float


class RequireZeros(NamedTuple):
    """Raises OperatorError with the message, unless the buffer holds only zeros."""

    buffer: Buffer
    message: str


Step = Launch | Copy | Fill | RequireZeros


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    # How the named lengths follow from the shapes of the first arguments. It is None for a formula,
    # whose lengths come from merging axes, and for a plan that is made of others.
    checks: Checks | None
    # The arrays that each run is given, with None for any that is absent or is not needed.
    arguments: Sequence[Buffer | None]
    number_count: int
    allocations: Sequence[Allocation]
    steps: Sequence[Step]
    results: Sequence[Buffer | None]
    # For each arena, the buffer in which its kernel says how much of it was needed. A run returns
    # these after the results. If an arena was too small, the run is repeated with a larger one.
    counters: Sequence[Buffer] = ()
    # The buffers that start as zeros, and to which the steps do nothing but add.
    sums: Collection[Buffer] = ()

    @property
    def named_lengths(self) -> set[Length]:
        """Those that its kernels' arguments depend on."""
        given = (x for step in self.steps if isinstance(step, Launch) for x in step.arguments)
        return {name for x in given if isinstance(x, Length) for name in x.names()}
