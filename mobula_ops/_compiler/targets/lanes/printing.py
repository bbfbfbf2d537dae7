"""Prints the values that are vectors, with the classes and functions of mobula/lanes.h."""

from __future__ import annotations

from collections.abc import Sequence

from ...._dtypes import BOOL
from ...analysis.liveness import closure
from ...ir import (
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Statement,
    Tape,
    Value,
    choice_of,
    instructions,
    walk,
)
from ...ops import IDENTITY, OPS, Call, Symbol, Template
from ..printing import Printer
from ..spelling import PRECEDENCE, Code, spell, type_name

_DRAWS = "mobula_ops::random_draws::"


def vectors_in(statements: Sequence[Statement]) -> set[Value]:
    sources: list[Value] = []
    users: dict[Value, list[Value]] = {}

    def link(operands: Sequence[Value], result: Value) -> None:
        for operand in operands:
            users.setdefault(operand, []).append(result)

    for x in walk(statements):
        if isinstance(x, Instruction) and x.result:
            gives_vector = OPS[x.operation].gives_vector
            if gives_vector or (isinstance(x.target, Memory) and x.target.is_per_lane):
                sources.append(x.result)
            elif gives_vector is None:
                link(x.operands, x.result)
        elif isinstance(x, If):
            for result in x.results:
                link(choice_of(result, x), result)
        elif isinstance(x, Loop):
            for (initial, current, result), output in zip(x.carried, x.body.outputs, strict=True):
                link([initial, output], current)
                link([current], result)
    return closure(users, sources)


class LanesPrinter(Printer):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        statements = [*program.checks, *program.body]
        self._vectors = vectors_in(statements)
        if self._vectors or instructions(statements, "lane_count", "arrays_are_apart"):
            self._headers.add("mobula/lanes.h")

    def _type(self, item: Value | Memory | Tape) -> str:
        is_vector = item in self._vectors if isinstance(item, Value) else item.is_per_lane
        return f"lanes::Of<{type_name(item.dtype)}>" if is_vector else type_name(item.dtype)

    def _vector(self, value: Value) -> str:
        """Its code, with one number spread over all lanes."""
        text = self._text(value)
        return text if value in self._vectors else f"lanes::Of<{type_name(value.dtype)}>({text})"

    def _fields(self, instruction: Instruction) -> dict[str, object]:
        vectors = [*map(self._vector, instruction.operands)]
        is_masked = vectors and instruction.operands[-1].constant != 1
        mask = f", {vectors[-1]}" if is_masked else ""
        return super()._fields(instruction) | {"vector": vectors, "mask": mask}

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
        return f"for (const int {self._name(span.counter)} : lanes::{order}{{{self._text(span.stop)}}})"

    def _introduce(self, loop: Loop) -> str:
        return "" if loop.kind is LoopKind.LANES else super()._introduce(loop)
