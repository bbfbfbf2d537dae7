"""Forward mode: makes the program that computes the results' tangents from the inputs'."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from ..._dtypes import BOOL
from .. import derivatives
from ..ir import Instruction, Memory, Program, Role, Value, constant, steps, targets
from .activity import influenced
from .copying import Copier


def tangent_program(program: Program, prefix: str, varied: Collection[str]) -> Program:
    """Each new array's name is the prefix and its own array's name. The old results are scratch."""
    arrays = targets(program.body, "declare")
    inputs = [x for x in arrays if x.role is Role.INPUT and x.name in varied]
    copier = _Tangent(influenced(program.body, inputs), prefix)
    copier.copy(program.body)
    # Many tangents are zero, and those must stay zero whatever the other factor is.
    for step in steps(copier.statements, "scale"):
        if step.operands[1].constant is None:
            step.operation = "times"
    return dataclasses.replace(program, body=copier.statements)


class _Tangent(Copier):
    def __init__(self, varied: set[Any], prefix: str) -> None:
        super().__init__()
        self._varied, self._prefix = varied, prefix
        # The tangent of each old value and memory that has one.
        self._tangents: dict[Any, Any] = {}

    def copy_step(self, step: Instruction) -> None:
        if step.operation == "declare" and step.target.role is Role.RESULT:
            self.copies[step.target] = dataclasses.replace(step.target, role=Role.SCRATCH)
        super().copy_step(step)
        if isinstance(step.target, Memory):
            if step.target in self._varied:
                self._access(step)
        elif step.result in self._varied and step.result:
            values = [*map(self.new, (*step.operands, step.result))]
            total = constant(0, dtype := step.result.dtype.accumulator)
            for k, operand in enumerate(step.operands):
                if operand in self._varied:
                    d = self.cast(self._tangent(operand), dtype)
                    term = self._contribution(step, values, k, d)
                    total = self.compute("sum", total, term) if term else total
            self._set_tangent(step.result, total)

    def _contribution(self, step: Instruction, values: Sequence[Value], k: int, d: Value) -> Any:
        """A tangent that has overflowed gives nothing where the partial derivative is zero, as in
        reverse mode. A finite one is kept, because that zero may be only an underflow.
        """
        zero = constant(0, d.dtype)
        partial = derivatives.contribution(self, step, values, k, constant(1, d.dtype))
        if partial and partial.constant is None and step.operation != "select":
            is_finite = self.emit("isfinite", d, dtype=BOOL)
            counts = self.compute("|", is_finite, self.compute("!=", partial, zero))
            d = self.compute("select", counts, d, zero)
        return derivatives.contribution(self, step, values, k, d)

    def _access(self, step: Instruction) -> None:
        memory, first = step.target, self.new(step.operands[0]) if step.operands else None
        if step.operation == "declare" and first:
            dtype = memory.dtype if memory.role is Role.INPUT else memory.dtype.accumulator
            self._tangents[memory] = dataclasses.replace(
                memory, name=self._prefix + memory.name, dtype=dtype
            )
            self.emit("declare", first, target=self._tangents[memory])
        elif first and step.result:
            tangent = self._tangents[memory]
            loaded = self.emit("load", first, dtype=tangent.dtype, target=tangent)
            self._set_tangent(step.result, self.cast(loaded, tangent.dtype.accumulator))
        elif first:
            value = self._tangent(step.operands[1])
            self.emit(step.operation, first, value, target=self._tangents[memory])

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
