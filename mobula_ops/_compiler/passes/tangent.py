"""Forward mode: makes the program that computes the results' tangents from the inputs'."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

from ..analysis.activity import influenced
from ..analysis.liveness import Needs
from ..ir import (
    Binding,
    Instruction,
    Memory,
    Program,
    Role,
    Value,
    constant,
    instructions,
    replaced,
    targets,
)
from ..ops import OPS, REDUCTION_MARKS
from .copying import Copier
from .derivatives import Term, contribution
from .simplifying import simplified


def forward_mode(program: Program, prefix: str, varied: Collection[str]) -> Program:
    """Each new array's name is the prefix and its own array's name. The old results are scratch."""
    arrays = targets(program.body, Memory, "declare")
    inputs = [x for x in arrays if x.role is Role.INPUT and x.name in varied]
    copier = _Tangent(influenced(program.body, inputs), prefix, {})
    results = (x for x in arrays if x.role is Role.RESULT)
    copier.copies |= {x: dataclasses.replace(x, role=Role.SCRATCH) for x in results}
    copier.copy(program.body)
    return dataclasses.replace(program, body=copier.statements)


def partial_derivatives(program: Program, positions: Sequence[int]) -> Program:
    """For a function of numbers whose last parameter points to its result, as a formula's does.

    In place of that result, the new function has its derivative by each of those parameters. It
    does not write a derivative that is always zero.
    """
    *numbers, last = program.bindings
    (result,) = (x.memory for x in program.bindings if x.memory)
    body, partials = program.body, []
    for k in positions:
        (by,) = numbers[k].numbers
        partial = dataclasses.replace(result, name=f"d_{by.name}")
        # The derivatives that have been added already need none of their own.
        varied = influenced(body, [by]) & Needs(body).of(result)
        copier = _Tangent(varied, f"d{by.name}_", {by: constant(1, by.dtype), result: partial})
        copier.copy(body)
        body = simplified(copier.statements)
        partials.append(Binding(last.parameter._replace(name=partial.name), partial, ()))
    body = replaced(body, {x: () for x in instructions(body, "store") if x.target is result})
    return dataclasses.replace(program, body=body, bindings=(*numbers, *partials))


class _Guarded(Term):
    """A tangent, whose product with a factor is zero if either is, whatever the other may be."""

    def times(self, factor: Term | float) -> Term:
        number = factor.value.constant if isinstance(factor, Term) else factor
        return self._apply("scale" if number and math.isfinite(number) else "guarded", self, factor)

    scale = times


class _Tangent(Copier):
    def __init__(self, varied: set[Any], prefix: str, seeds: dict[Any, Any]) -> None:
        super().__init__()
        self._varied, self._prefix = varied, prefix
        # The tangent of each old value and memory that has one.
        self._tangents = seeds

    def copy_instruction(self, old: Instruction) -> None:
        super().copy_instruction(old)
        if isinstance(old.target, Memory):
            if old.target in self._varied:
                self._access(old)
        elif old.result and old.result in self._varied:
            self._set_tangent(old.result, self._derivative(old, old.result))

    def _derivative(self, old: Instruction, result: Value) -> Value:
        if old.operation in REDUCTION_MARKS:
            # The totals and their tangents together are a reduction too.
            return self.compute(old.operation, *map(self._tangent, old.operands))
        values = [*map(self.new, (*old.operands, result))]
        total = constant(0, dtype := result.dtype.accumulator)
        for k, operand in enumerate(old.operands):
            if operand in self._varied:
                term = self._contribution(old, values, k, self.cast(self._tangent(operand), dtype))
                total = self.compute("sum", total, term) if term else total
        return total

    def _contribution(self, old: Instruction, values: Sequence[Value], k: int, d: Value) -> Any:
        """A tangent that has overflowed gives nothing where the partial derivative is zero, as in
        reverse mode. But if the result has overflowed too, its derivative is unknown, and so NaN.
        """
        tangent = Term(self, d)
        if not OPS[old.operation].saturates:
            tangent = _Guarded(self, d)
        elif d.constant is None:
            partial = contribution(old, values, k, Term(self, constant(1, d.dtype)))
            is_flat: Any = Term(self, partial).equals(0)
            is_flat &= Term(self, values[-1]).isfinite()
            # A finite tangent is kept, because that zero may be only an underflow.
            tangent = tangent.where(tangent.isfinite() | ~is_flat)
        return contribution(old, values, k, tangent)

    def _access(self, access: Instruction) -> None:
        memory, result = access.memory, access.result
        first = [*map(self.new, access.operands[:1])]
        if access.operation == "declare":
            dtype = memory.dtype if memory.role is Role.INPUT else memory.dtype.accumulator
            name = self._prefix + memory.name
            self._tangents.setdefault(memory, dataclasses.replace(memory, name=name, dtype=dtype))
        tangent = self._tangents[memory]
        if result is None:
            values = map(self._tangent, access.operands[1:])
            self.emit(access.operation, *first, *values, target=tangent)
        elif access.operation == "load":
            loaded = self.compute("load", *first, target=tangent)
            self._set_tangent(result, self.cast(loaded, tangent.dtype.accumulator))

    def _tangent(self, old: Value) -> Value:
        return self._tangents.get(old) or constant(0, old.dtype.accumulator)

    def _set_tangent(self, old: Value, tangent: Value) -> None:
        self._tangents[old] = tangent
        if old.name and tangent.constant is None:
            tangent.name = tangent.name or self._prefix + old.name

    def holder_for(self, value: Value) -> Any:
        """A variable for the value, and one for its tangent if it has one."""
        own = super().holder_for(value)
        if value not in self._varied:
            return own, None
        return own, self.variable(value.dtype.accumulator, value.name and self._prefix + value.name)

    def put(self, holder: Any, value: Value) -> None:
        super().put(holder[0], value)
        if holder[1]:
            self.write(holder[1], self._tangent(value))

    def fetch(self, holder: Any, value: Value) -> None:
        super().fetch(holder[0], value)
        if holder[1]:
            self._set_tangent(value, self.read(holder[1]))
