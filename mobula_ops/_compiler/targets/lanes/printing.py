"""Prints the values that are vectors, with the classes and functions of mobula/lanes.h."""

from __future__ import annotations

from ...._dtypes import BOOL
from ...ir import (
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Tape,
    Value,
    instructions,
)
from ...ops import IDENTITY, OPS, Call, Symbol, Template
from ..printing import Printer
from ..spelling import PRECEDENCE, Code, spell, type_name
from .vectors import vectors_in

_DRAWS = "mobula_ops::random_draws::"


class LanesPrinter(Printer):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        statements = [*program.checks, *program.body]
        self._vectors = vectors_in(statements)
        if self._vectors or instructions(statements, "lane_count", "arrays_are_apart"):
            self._headers.add("mobula/lanes.h")

    def _type(self, item: Value | Memory | Tape) -> str:
        name = type_name(item.dtype)
        return f"lanes::Of<{name}>" if item in self._vectors else name

    def _vector(self, value: Value) -> str:
        """Its code, with one number spread over all lanes."""
        text = self._text(value)
        return text if value in self._vectors else f"lanes::Of<{type_name(value.dtype)}>({text})"

    def _fields(self, instruction: Instruction) -> dict[str, object]:
        vectors = [*map(self._vector, instruction.operands)]
        is_masked = vectors and instruction.operands[-1].constant != 1
        mask = f", {vectors[-1]}" if is_masked else ""
        kind = instruction.result and type_name(instruction.result.dtype)
        return super()._fields(instruction) | {"vector": vectors, "mask": mask, "type": kind}

    def _spelt(self, instruction: Instruction) -> Code:
        operation, operands, result = (
            instruction.operation,
            instruction.operands,
            instruction.result,
        )
        spelling = OPS[operation].spelling
        if result not in self._vectors or spelling is IDENTITY or isinstance(spelling, Template):
            return super()._spelt(instruction)
        assert result
        kind, vectors = type_name(result.dtype), [*map(self._vector, operands)]
        if operation == "cast":
            return Code(f"lanes::cast<{kind}>({vectors[0]})")
        if operation == "select" and result.dtype is BOOL and operands[2].constant == 0:
            return spell(Symbol("&"), operands[:2], [*map(self._code, operands[:2])], None)
        if operation == "select" and result.dtype is BOOL and operands[1].constant == 1:
            return spell(Symbol("|"), operands[::2], [*map(self._code, operands[::2])], None)
        if operation == "select" and operands[0] not in self._vectors:
            return Code(
                f"({self._text(operands[0])}) ? {vectors[1]} : {vectors[2]}", PRECEDENCE["?"]
            )
        if operation == "select":
            return Code(f"lanes::where({', '.join(vectors)})")
        if isinstance(spelling, Call):
            return Code(f"{self._function(spelling).format(type=kind)}({', '.join(vectors)})")
        assert isinstance(spelling, Symbol)
        # Masks have no `&&` and `||`, which are how `&` and `|` are spelt for a bool.
        dtype = operands[0].dtype if result.dtype is not BOOL else None
        return spell(spelling, operands, [*map(self._code, operands)], dtype)

    def _function(self, scalar: Call) -> str:
        """Each function has a namesake for vectors."""
        if scalar.function.startswith(_DRAWS):
            self._headers.add("mobula/lanes/random.h")
            return f"lanes::draws::{scalar.function.removeprefix(_DRAWS)}"
        self._headers.add("mobula/lanes/math.h")
        return f"lanes::{scalar.function.rpartition(':')[2]}"

    def _header(self, span: Range) -> str:
        if span.kind is not LoopKind.LANES:
            return super()._header(span)
        order = "Downwards" if span.is_backwards else "Upwards"
        return (
            f"for (const int {self._name(span.counter)} : lanes::{order}({self._text(span.stop)}))"
        )

    def _introduce(self, loop: Loop) -> str:
        return "" if loop.kind is LoopKind.LANES else super()._introduce(loop)
