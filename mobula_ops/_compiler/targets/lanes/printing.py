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
    Value,
    instructions,
)
from ...ops import OPS, Call, Symbol
from ..printing import Printer
from ..spelling import PRECEDENCE, Code, spell, type_name
from .vectors import vectors_in

_DRAWS = "mobula_ops::random_draws::"


class LanesPrinter(Printer):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        statements = [*program.checks, *program.body]
        self._vectors = vectors_in(statements)
        if self._vectors or instructions(statements, "lane_count"):
            self._headers.add("mobula/lanes.h")

    def _type(self, item: Value | Memory) -> str:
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
        if not (result and result in self._vectors and isinstance(spelling, Symbol | Call)):
            return super()._spelt(instruction)
        if operation == "select":
            return self._choice(*operands)
        if isinstance(spelling, Symbol):
            return self._operator(spelling, *operands)
        function = "lanes::cast<{type}>" if operation == "cast" else self._function(spelling)
        arguments = ", ".join(map(self._vector, operands))
        return Code(f"{function.format(type=type_name(result.dtype))}({arguments})")

    def _operator(self, symbol: Symbol, *operands: Value) -> Code:
        codes = [*map(self._code, operands)]
        return spell(symbol, operands, codes, operands[0].dtype, is_vector=True)

    def _choice(self, condition: Value, a: Value, b: Value) -> Code:
        if a.dtype is BOOL and b.constant == 0:
            return self._operator(Symbol("&"), condition, a)
        if a.dtype is BOOL and a.constant == 1:
            return self._operator(Symbol("|"), condition, b)
        if condition in self._vectors:
            return Code(f"lanes::where({', '.join(map(self._vector, (condition, a, b)))})")
        test = self._code(condition).within(PRECEDENCE["||"])
        return Code(f"{test} ? {self._vector(a)} : {self._vector(b)}", PRECEDENCE["?"])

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
