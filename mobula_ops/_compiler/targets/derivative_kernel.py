"""Prints a derivative as a C++ kernel. mobula/gradient.h has the classes that it uses."""

from __future__ import annotations

import os

from ..._source.text import string_literal
from ..ir import (
    Instruction,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Value,
    instructions,
    targets,
)
from ..request import ARENA
from .lanes.printing import LanesPrinter
from .printing import declaration_of, wish_of
from .spelling import PRECEDENCE, Code, type_name
from .stack import off_the_stack

_ARENA_PARAMETERS = (
    f"int64_t* {ARENA[0]} = nullptr",
    f"int64_t {ARENA[1]} = 0",
    f"int64_t* {ARENA[2]} = nullptr",
)


def print_derivative(program: Program, name: str) -> str:
    return _DerivativePrinter(program).kernel(name)


class _DerivativePrinter(LanesPrinter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        statements = [*program.body, *program.checks]
        # The object through which a memory is written, if it has private sums.
        self._writers: dict[object, str] = {}
        declared = instructions(program.body, "declare")
        self._arrays = [
            x for x in targets(statements, Memory, "declare") if x.role is not Role.LOCAL
        ]
        self._summed = [x for x in declared if x.memory.has_private_sums]
        self._large_arrays = off_the_stack(instructions(statements, "declare"))
        # The object that holds the elements of each of those.
        self._storage: dict[object, str] = {}
        # For a gradient to which SIMD lanes add together, the object that has their sums.
        self._wide: dict[object, str] = {
            x.target: "" for x in instructions(statements, "add_lanes")
        }

    def kernel(self, name: str) -> str:
        program = self._program
        numbers = [x for x in program.numbers if x in self._uses]
        named: list[Value | Memory] = [*numbers, *self._arrays]
        for parameter in named:
            self._codes[parameter] = Code(parameter.name)
            self._names.add(parameter.name)
        parameters = [f"{type_name(x.dtype)} {x.name}" for x in numbers]
        parameters += map(_pointer, sorted(self._arrays, key=lambda x: x.is_optional))
        self._team = self._fresh("team")
        # The sizes of the private sums decide how many threads there are, so they come first.
        start = program.body.index(self._summed[-1]) + 1 if self._summed else 0
        self._statements(program.body[:start], [])
        self._declare_team_and_sums()
        if self._large_arrays or self._wide:
            self._declare_arena()
            parameters += _ARENA_PARAMETERS
        if program.checks:
            with self._braces("", "The checks of the forward kernel."):
                self._statements(program.checks, [])
        self._statements(program.body[start:], [])
        for sums in (*self._wide.values(), *self._writers.values()):
            self._line(f"{sums}.finish();")

        lines = ["#include <mobula/gradient.h>"]
        lines += [*(f"#include <{header}>" for header in sorted(self._headers)), ""]
        if program.overwritten:
            lines.append(f"// It sets every element of: {', '.join(program.overwritten)}")
        lines += declaration_of(f"MOBULA_KERNEL {name}_kernel", parameters)
        return "\n".join([*lines, *self._lines, "}\n"])

    def _declare_team_and_sums(self) -> None:
        team, most_threads = self._team, ""
        if self._program.is_serial:
            most_threads = "1"
        elif self._summed and not self._program.depends_on_team:
            most_threads = f"gradient::most_threads({' + '.join(map(self._bytes, self._summed))})"
        if most_threads:
            self._line(f"const gradient::Team {team}({most_threads});")
            self._line(f"if ({team}.is_idle()) return;")
        else:
            self._line(f"const gradient::Team {team};")
        for declaration in self._summed:
            memory, size = declaration.memory, self._text(declaration.operands[0])
            self._writers[memory] = sums = self._fresh(f"{memory.name}_sums")
            self._line(f"gradient::Sums {sums}({team}, {memory.name}, {size});")

    def _bytes(self, declaration: Instruction) -> str:
        size = self._code(declaration.operands[0]).within(PRECEDENCE["*"])
        return f"{size} * sizeof *{declaration.memory.name}"

    def _declare_arena(self) -> None:
        """Declares the arena, and each object that takes memory from it."""
        arena = self._fresh("arena")
        self._line(f"const gradient::Arena {arena}{{{', '.join(ARENA)}}};")
        for x in (x for x in self._summed if x.target in self._wide):
            self._headers.add("mobula/lanes/sums.h")
            self._wide[x.target] = wide = self._fresh(f"{x.memory.name}_lanes")
            own, size = f"{self._writers[x.target]}.own()", self._text(x.operands[0])
            self._line(f"const lanes::Sums {wide}({arena}, {own}, {size});")
        for memory in self._large_arrays:
            self._storage[memory] = storage = self._fresh(f"{wish_of(memory)}_storage")
            self._line(f"gradient::Storage<{self._type(memory)}> {storage}({arena});")

    def _effect(self, instruction: Instruction) -> None:
        is_plain_write = instruction.operation == "add"
        if is_plain_write and (writer := self._writers.get(instruction.memory)):
            index, value = map(self._text, instruction.operands)
            self._line(f"{writer}.add({index}, {value});")
        else:
            super()._effect(instruction)

    def _fields(self, instruction: Instruction) -> dict[str, object]:
        target, fields = instruction.target, super()._fields(instruction)
        has_copy = (
            isinstance(target, Memory) and target.has_private_sums and target in self._writers
        )
        if has_copy and instruction.operation != "is_present":
            fields["target"] = f"{self._writers[target]}.own()"
        is_shared = isinstance(target, Memory) and target.is_shared
        take = f"{self._team}.take" if is_shared else "gradient::take"
        return fields | {
            "storage": self._storage.get(target),
            "wide": self._wide.get(target),
            "take": take,
        }

    def _file(self, path: str) -> str:
        """A bundle holds this kernel, so it must not depend on where the source is."""
        return string_literal(os.path.basename(path))

    def _declare_local(self, memory: Memory, size: Value) -> None:
        if not (storage := self._storage.get(memory)):
            super()._declare_local(memory, size)
        elif memory.is_tape and size.constant == 0:
            self._line(f"{self._type(memory)}* {self._name(memory)} = nullptr;")
        else:
            elements = f"{storage}.zeros({self._text(size)})"
            self._line(f"{self._type(memory)}* const {self._name(memory)} = {elements};")

    def _header(self, span: Range) -> str:
        if span.kind is not LoopKind.PARALLEL:
            return super()._header(span)
        kind, name = type_name(span.counter.dtype), self._name(span.counter)
        method = "share_backwards" if span.is_backwards else "share"
        return f"for (const {kind} {name} : {self._team}.{method}<{kind}>({self._text(span.stop)}))"


def _pointer(memory: Memory) -> str:
    element = ("const " if memory.role is Role.INPUT else "") + type_name(memory.dtype)
    return f"{element}* __restrict__ {memory.name}" + (" = nullptr" if memory.is_optional else "")
