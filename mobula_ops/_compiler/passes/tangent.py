"""Forward mode: makes the program that computes the results' tangents from the inputs'."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from ..analysis.activity import influenced
from ..ir import (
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
from ..ops import REDUCTION_MARKS
from .copying import Copier
from .derivatives import contribution


def forward_mode(program: Program, prefix: str, varied: Collection[str]) -> Program:
    """Each new array's name is the prefix and its own array's name. The old results are scratch."""
    arrays = targets(program.body, Memory, "declare")
    inputs = [x for x in arrays if x.role is Role.INPUT and x.name in varied]
    copier = _Tangent(influenced(program.body, inputs), prefix)
    copier.copy(program.body)
    # Many tangents are zero, and those must stay zero whatever the other factor is.
    products = instructions(copier.statements, "scale")
    guarded = {
        x: [dataclasses.replace(x, operation="times")]
        for x in products
        if x.operands[1].constant is None
    }
    return dataclasses.replace(program, body=replaced(copier.statements, guarded))


class _Tangent(Copier):
    def __init__(self, varied: set[Any], prefix: str) -> None:
        super().__init__()
        self._varied, self._prefix = varied, prefix
        # The tangent of each old value and memory that has one.
        self._tangents: dict[Any, Any] = {}

    def copy_instruction(self, old: Instruction) -> None:
        if old.operation == "declare" and old.memory.role is Role.RESULT:
            self.copies[old.target] = dataclasses.replace(old.memory, role=Role.SCRATCH)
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
        reverse mode. A finite one is kept, because that zero may be only an underflow.
        """
        zero = constant(0, d.dtype)
        partial = contribution(self, old, values, k, constant(1, d.dtype))
        if partial and partial.constant is None and old.operation != "select":
            is_finite = self.compute("isfinite", d)
            counts = self.compute("|", is_finite, self.compute("!=", partial, zero))
            d = self.compute("select", counts, d, zero)
        return contribution(self, old, values, k, d)

    def _access(self, access: Instruction) -> None:
        memory, result = access.memory, access.result
        first = [*map(self.new, access.operands[:1])]
        if access.operation == "declare":
            dtype = memory.dtype if memory.role is Role.INPUT else memory.dtype.accumulator
            name = self._prefix + memory.name
            self._tangents[memory] = dataclasses.replace(memory, name=name, dtype=dtype)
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
