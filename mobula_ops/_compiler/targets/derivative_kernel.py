"""Prints a derivative as a C++ kernel. mobula/gradient.h has the classes that it uses."""

from __future__ import annotations

import os
from typing import Any

from ..._source.text import string_literal
from ..._source.work import names_in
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
from ..request import ARENA, THREADS, Device
from .lanes.printing import LanesPrinter
from .printing import declaration_of
from .spelling import PRECEDENCE, Code, element_name, type_name
from .stack import off_the_stack

_ARENA_PARAMETERS = (
    f"int64_t* {ARENA[0]} = nullptr",
    f"int64_t {ARENA[1]} = 0",
    f"int64_t* {ARENA[2]} = nullptr",
    f"int {ARENA[3]} = 0",
)


def print_derivative(program: Program, name: str, device: Device) -> str:
    return _DerivativePrinter(program, device).kernel(name)


class _DerivativePrinter(LanesPrinter):
    def __init__(self, program: Program, device: Device) -> None:
        super().__init__(program)
        self._device = device
        statements = [*program.body, *program.checks]
        declared = instructions(program.body, "declare")
        arrays = targets(statements, Memory, "declare")
        self._arrays = [x for x in arrays if not (x.role is Role.LOCAL or x.adds_to)]
        # The arrays of which threads have copies, and for each the object that holds its copy.
        self._summed = [x for x in declared if x.memory.has_private_sums or x.memory.adds_to]
        self._sums: dict[Any, str] = {}
        # For a gradient to which SIMD lanes add together, the object that has their sums.
        self._wide: dict[object, str] = dict.fromkeys(targets(statements, Memory, "add_lanes"), "")
        self._large_arrays = off_the_stack(instructions(statements, "declare"))

    def kernel(self, name: str) -> str:
        program = self._program
        of_host = {*program.planned, *names_in(program.longest)}
        numbers = [x for x in program.numbers if x in self._uses or x.name in of_host]
        named: list[Value | Memory] = [*numbers, *self._arrays]
        for parameter in named:
            self._codes[parameter] = Code(parameter.name)
            self._names.add(parameter.name)
        parameters = [*dict.fromkeys(map(_number, numbers))]
        for array in (x for x in self._arrays if x.is_complex):
            self._codes[array] = Code(_parameter(array))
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
        finished = [self._sums[x.target] for x in self._summed if not x.memory.adds_to]
        for sums in (*self._wide.values(), *finished):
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
        elif self._program.planned:
            most_threads = THREADS
        elif self._summed and not self._program.depends_on_team:
            most_threads = f"gradient::most_threads({' + '.join(map(self._bytes, self._summed))})"
        if most_threads:
            self._line(f"const gradient::Team {team}({most_threads});")
            self._line(f"if ({team}.is_idle()) return;")
        else:
            self._line(f"const gradient::Team {team};")
        for declaration in self._summed:
            memory, size = declaration.memory, self._text(declaration.operands[0])
            kind, name = "DeferredSums" if memory.adds_to else "Sums", _parameter(memory)
            self._sums[memory] = sums = self._fresh(f"{(memory.adds_to or memory).name}_sums")
            self._line(f"gradient::{kind} {sums}({team}, {name}, {size});")
            self._codes.setdefault(memory, Code(name))

    def _bytes(self, declaration: Instruction) -> str:
        size = self._code(declaration.operands[0]).within(PRECEDENCE["*"])
        return f"{size} * sizeof *{_parameter(declaration.memory)}"

    def _declare_arena(self) -> None:
        """Declares the arena, and each object that takes memory from it."""
        arena = self._declare_storage(self._large_arrays, ARENA)
        for x in (x for x in self._summed if x.target in self._wide):
            self._headers.add("mobula/lanes/sums.h")
            self._wide[x.target] = wide = self._fresh(f"{x.memory.name}_lanes")
            own, size = f"{self._sums[x.target]}.own()", self._text(x.operands[0])
            self._line(f"const lanes::Sums {wide}({arena}, {own}, {size});")

    def _effect(self, instruction: Instruction) -> None:
        operation, sums = instruction.operation, self._sums.get(instruction.target)
        deferred = [name for memory, name in self._sums.items() if memory.adds_to]
        if operation == "add" and sums:
            self._line(f"{sums}.add({', '.join(map(self._text, instruction.operands))});")
        elif operation == "barrier" and deferred:
            self._line(f"gradient::meet({', '.join([self._team, *deferred])});")
        else:
            super()._effect(instruction)
        if operation == "store_lanes" and sums in deferred:
            first, step = map(self._text, instruction.operands[:2])
            self._line(f"{sums}.touch({first}, {step} * (lanes::kCount - 1));")
        elif operation == "add_near" and sums in deferred:
            self._headers.add("mobula/lanes/sums.h")
            indices, _, mask = map(self._vector, instruction.operands)
            self._line(f"lanes::touch({sums}, {indices}, {mask});")

    def _fields(self, instruction: Instruction) -> dict[str, object]:
        target, fields = instruction.target, super()._fields(instruction)
        if target in self._sums and instruction.operation != "is_present":
            fields["target"] = f"{self._sums[target]}.own()"
        if self._device is Device.GPU and target in self._storage and instruction.result:
            fields["target"] = f"{fields['target']}.filled()"
        is_shared = isinstance(target, Memory) and target.is_shared
        return fields | {
            "sums": self._sums.get(target),
            "wide": self._wide.get(target),
            "storage": self._storage.get(target),
            "take": f"{self._team}.take" if is_shared else "gradient::take",
        }

    def _file(self, path: str) -> str:
        """A bundle holds this kernel, so it must not depend on where the source is."""
        return string_literal(os.path.basename(path))

    def _header(self, span: Range) -> str:
        if span.kind is not LoopKind.PARALLEL:
            return super()._header(span)
        kind, name = type_name(span.counter.dtype), self._name(span.counter)
        method = "share_backwards" if span.is_backwards else "share"
        return f"for (const {kind} {name} : {self._team}.{method}<{kind}>({self._text(span.stop)}))"


def _parameter(memory: Memory) -> str:
    """The address of the argument's first number."""
    array = memory.adds_to or memory
    return f"gradient::parts({array.name})" if array.is_complex else array.name


def _number(value: Value) -> str:
    """The two parts of a complex number give the same declaration."""
    name, _, part = value.name.partition(".")
    kind = type_name(value.dtype)
    return f"std::complex<{kind}> {name}" if part else f"{kind} {name}"


def _pointer(memory: Memory) -> str:
    element = ("const " if memory.role is Role.INPUT else "") + element_name(memory)
    return f"{element}* __restrict__ {memory.name}" + (" = nullptr" if memory.is_optional else "")
