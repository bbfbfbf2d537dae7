"""Prints a simplified program as a C++ kernel. mobula/gradient.h has the classes that it uses."""

from __future__ import annotations

import collections
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..._dtypes import BOOL
from ..._source.text import string_literal
from ..ir import (
    Block,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Tape,
    Value,
    instructions,
    operands_of,
    targets,
    walk,
)
from ..ops import IDENTITY, OPS, WRITES, Call, Symbol, Template, is_pure
from ..request import ARENA
from .spelling import PRECEDENCE, Code, literal, spell, type_name

# An expression that is used once is written where it is used, unless it is longer than this.
_LONGEST_EXPRESSION = 60
_TAKEN_NAMES = {"gradient", "math", "std", "half", "bfloat16", "this", "operator"}
_LONGEST_LINE = 100
# Each inlined call, each replay and each derivative has its own copy of a local array, so together
# they may need far more than the forward kernel's stack. Only this many bytes of them go there.
_MOST_BYTES_ON_STACK = 32 << 10
_ARENA_PARAMETERS = (
    f"int64_t* {ARENA[0]} = nullptr",
    f"int64_t {ARENA[1]} = 0",
    f"int64_t* {ARENA[2]} = nullptr",
)


def print_kernel(program: Program, name: str) -> str:
    return _Printer(program).kernel(name)


class _Printer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._lines: list[str] = []
        self._headers: set[str] = set()
        self._depth = 1
        # The code for each value, memory and tape that is in scope.
        self._codes: dict[Any, Code] = {}
        self._names = set(_TAKEN_NAMES)
        statements = [*program.body, *program.checks]
        self._uses = collections.Counter(x for s in walk(statements) for x in operands_of(s))
        # The object through which a memory is written, if it has an undo log or private sums.
        self._writers: dict[object, str] = {}
        declared = instructions(program.body, "declare")
        self._arrays = [
            x for x in targets(statements, Memory, "declare") if x.role is not Role.LOCAL
        ]
        self._summed = [x for x in declared if x.memory.has_private_sums]
        self._large_arrays = _too_large_for_stack(instructions(statements, "declare"))
        # The object that holds the elements of each of those.
        self._storage: dict[Memory, str] = {}

    def kernel(self, name: str) -> str:
        program = self._program
        numbers = [x for k, x in enumerate(program.numbers) if k == 0 or x in self._uses]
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
        if self._large_arrays or instructions(program.body, "push", "undo"):
            self._declare_arena()
            parameters += _ARENA_PARAMETERS
        if program.checks:
            with self._braces("", "The checks of the forward kernel."):
                self._statements(program.checks, [])
        self._statements(program.body[start:], [])
        for declaration in self._summed:
            self._line(f"{self._writers[declaration.memory]}.finish();")

        lines = ["#include <mobula/gradient.h>"]
        lines += [*(f"#include <{header}>" for header in sorted(self._headers)), ""]
        if program.overwritten:
            lines.append(f"// It sets every element of: {', '.join(program.overwritten)}")
        return "\n".join([*lines, *_declaration(name, parameters), *self._lines, "}\n"])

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
        for tape in targets(self._program.body, Tape, "push"):
            self._line(f"gradient::Tape<{type_name(tape.dtype)}> {self._name(tape)}({arena});")
        for memory in targets(self._program.body, Memory, "undo"):
            self._writers[memory] = log = self._fresh(f"{memory.name}_log")
            self._line(f"gradient::UndoLog<{type_name(memory.dtype)}> {log}({arena});")
        for memory in self._large_arrays:
            self._storage[memory] = storage = self._fresh(f"{_wish(memory)}_storage")
            self._line(f"gradient::Storage<{type_name(memory.dtype)}> {storage}({arena});")

    # Statements.

    def _statements(self, statements: Sequence[Statement], outputs: Sequence[Value]) -> None:
        # What a statement uses only inside its own blocks would be computed there again and again.
        direct = {x for s in statements if isinstance(s, Instruction) for x in s.operands}
        direct |= {s.condition for s in statements if isinstance(s, If)} | {*outputs}
        for statement in statements:
            if isinstance(statement, If):
                self._if(statement)
            elif isinstance(statement, Loop):
                self._loop(statement)
            elif isinstance(statement, Instruction):
                if result := statement.result:
                    self._define(statement, result, result in direct, result in outputs)
                else:
                    self._effect(statement)

    def _define(
        self, instruction: Instruction, result: Value, is_used_here: bool, is_output: bool
    ) -> None:
        code = self._spelt(instruction)
        may_wait = is_pure(instruction.operation, instruction.target) and self._uses[result] == 1
        is_short = is_output or (not result.name and len(code.text) <= _LONGEST_EXPRESSION)
        is_alias = OPS[instruction.operation].spelling is IDENTITY and code.text.isidentifier()
        if is_alias or (may_wait and is_used_here and is_short):
            self._codes[result] = code
        elif self._uses[result]:
            self._line(f"const {type_name(result.dtype)} {self._name(result)} = {code.text};")
        else:  # A `take` that only clears.
            self._line(f"{code.text};")

    def _effect(self, instruction: Instruction) -> None:
        if instruction.operation == "declare":
            if instruction.memory.role is Role.LOCAL:
                self._declare_local(instruction.memory, instruction.operands[0].constant)
            return
        if instruction.operation in WRITES and (writer := self._writers.get(instruction.memory)):
            index, value = map(self._text, instruction.operands)
            if instruction.memory.has_private_sums:
                self._line(f"{writer}.add({index}, {value});")
                return
            self._line(f"{writer}.save({self._text(instruction.memory)}, {index});")
        self._line(f"{self._spelt(instruction).text};")

    def _spelt(self, instruction: Instruction) -> Code:
        """The C++ that the instruction's row in ops.py gives for it."""
        spelling, operands = OPS[instruction.operation].spelling, instruction.operands
        if spelling is IDENTITY:
            return self._code(operands[0])
        if isinstance(spelling, Template):
            return Code(
                spelling.text.format(*map(self._text, operands), **self._fields(instruction))
            )
        if spelling is None or instruction.result is None:
            raise ValueError(f"'{instruction.operation}' cannot be printed.")
        if isinstance(spelling, Call) and spelling.header:
            self._headers.add(spelling.header)
        return spell(spelling, operands, [*map(self._code, operands)], instruction.result.dtype)

    def _fields(self, instruction: Instruction) -> dict[str, object]:
        """What a Template can name, besides the operands."""
        target, (file, line) = instruction.target, instruction.place
        if target is None:
            return {"file": string_literal(os.path.basename(file)), "line": line}
        take = "take_atomically" if isinstance(target, Memory) and target.is_shared else "take"
        return {"target": self._text(target), "log": self._writers.get(target), "take": take}

    def _declare_local(self, memory: Memory, size: int) -> None:
        kind, name = type_name(memory.dtype), self._name(memory)
        if storage := self._storage.get(memory):
            self._line(f"{kind}* const {name} = {storage}.zeros({size});")
        else:
            self._line(f"{kind} {name}[{size}] = {{}};")
        if log := self._writers.get(memory):
            self._line(f"{log}.clear();")

    def _if(self, branch: If) -> None:
        has_else = bool(branch.otherwise.statements)
        for result, other in zip(branch.results, branch.otherwise.outputs, strict=True):
            initial = "" if has_else else f" = {self._text(other)}"
            self._line(f"{type_name(result.dtype)} {self._name(result)}{initial};")
        if has_else and not (branch.then.statements or branch.results):
            test = spell(Symbol("!"), (branch.condition,), [self._code(branch.condition)], BOOL)
            with self._braces(f"if ({test.text})"):
                self._block(branch.otherwise, [])
            return
        with self._braces(f"if ({self._text(branch.condition)})"):
            self._block(branch.then, branch.results)
        if has_else:
            with self._braces(f"{self._lines.pop().strip()} else"):
                self._block(branch.otherwise, branch.results)

    def _loop(self, loop: Loop) -> None:
        for carried in loop.carried:
            initial, result = self._text(carried.initial), carried.result
            self._line(f"{type_name(result.dtype)} {self._name(result)} = {initial};")
            self._codes[carried.current] = self._codes[result]
        variables, span = [carried.current for carried in loop.carried], loop.range
        note = f"Line {loop.place.line}."
        if span is None and loop.again:
            again = self._fresh("again")
            with self._braces(f"for (bool {again} = true; {again};)", note):
                self._statements(loop.body.statements, [*loop.body.outputs, loop.again])
                self._line(f"{again} = {self._text(loop.again)};")
                self._assign(variables, loop.body.outputs)
        elif span:
            if span.kind is LoopKind.VECTOR:
                self._line(f"MOBULA_SUM_IN_VECTORS({', '.join(map(self._text, variables))})")
            with self._braces("", note, span):
                self._block(loop.body, variables)

    def _header(self, span: Range) -> str:
        kind, name = type_name(span.counter.dtype), self._name(span.counter)
        start, stop = self._text(span.start), self._text(span.stop)
        if span.kind is LoopKind.PARALLEL:
            method = "share_backwards" if span.is_backwards else "share"
            return f"for (const {kind} {name} : {self._team}.{method}<{kind}>({stop}))"
        if span.is_backwards:
            return f"for ({kind} {name} = {stop}; {name} > {start};)"
        return f"for ({kind} {name} = {start}; {name} < {stop}; ++{name})"

    def _block(self, block: Block, variables: Sequence[Value]) -> None:
        self._statements(block.statements, block.outputs)
        self._assign(variables, block.outputs)

    def _assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        """Assigns as if all at once, since a value may mention one of the other variables."""
        names, texts = [*map(self._text, variables)], [*map(self._text, values)]
        for k, value in enumerate(values):
            if {*re.findall(r"\w+", texts[k])} & {*names[:k]}:
                kept = self._fresh(f"next_{names[k]}")
                self._line(f"const {type_name(value.dtype)} {kept} = {texts[k]};")
                texts[k] = kept
        for name, text in zip(names, texts, strict=True):
            self._line(_assignment(name, text))

    # Names and lines.

    def _code(self, item: Any) -> Code:
        if isinstance(item, Value) and item.constant is not None:
            return literal(item, is_converted=False)
        return self._codes[item]

    def _text(self, item: Any) -> str:
        """The code for a place where C++ converts it to the right type."""
        is_constant = isinstance(item, Value) and item.constant is not None
        return (literal(item, is_converted=True) if is_constant else self._code(item)).text

    def _name(self, item: Any) -> str:
        self._codes[item] = Code(self._fresh(_wish(item)))
        return self._codes[item].text

    def _fresh(self, wish: str) -> str:
        name, number = wish, 1
        while name in self._names:
            number += 1
            name = f"{wish}_{number}" if wish[-1].isdigit() or len(wish) > 1 else f"{wish}{number}"
        self._names.add(name)
        return name

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextlib.contextmanager
    def _braces(self, header: str, note: str = "", span: Range | None = None) -> Iterator[None]:
        """With `span`, the header is that of a loop over it."""
        names, count = set(self._names), len(self._codes)
        opening = f"{self._header(span) if span else header} {{".lstrip()
        self._line(f"{opening}  // {note}" if note else opening)
        self._depth += 1
        if span and span.is_backwards and span.kind is not LoopKind.PARALLEL:
            self._line(f"--{self._text(span.counter)};")
        yield
        self._depth -= 1
        self._line("}")
        self._names = names
        while len(self._codes) > count:
            self._codes.popitem()


def _too_large_for_stack(declarations: Sequence[Instruction]) -> list[Memory]:
    """The local arrays that do not fit on the stack. The smallest go there."""
    sizes = {x.memory: x.operands[0].constant for x in declarations if x.memory.role is Role.LOCAL}
    large, used = [], 0
    for memory in sorted(sizes, key=sizes.__getitem__):
        used += sizes[memory] * memory.dtype.numpy.itemsize
        if used > _MOST_BYTES_ON_STACK:
            large.append(memory)
    return large


def _wish(item: Any) -> str:
    """A name that starts with an underscore comes from a library, or may be reserved."""
    return str(item.name) if item.name and not item.name.startswith("_") else "t"


def _declaration(name: str, parameters: Sequence[str]) -> list[str]:
    """The lines up to the kernel's opening brace."""
    first, *others = [f"{x}," for x in parameters[:-1]] + [f"{parameters[-1]}) {{"]
    lines = [f"MOBULA_KERNEL {name}_kernel({first}"]
    for parameter in others:
        if len(lines[-1]) + 1 + len(parameter) <= _LONGEST_LINE:
            lines[-1] += f" {parameter}"
        else:
            lines.append(f"    {parameter}")
    return lines


def _assignment(name: str, text: str) -> str:
    """`a = a + b` reads better as `a += b`, if b is a single term."""
    if terms := re.fullmatch(rf"{name} ([-+]) (.*)", text):
        without_indices = re.sub(r"\[[^][]*\]", "", terms[2])
        if not re.search(r" [-+?<>=&|^!]+ ", without_indices):
            return f"{name} {terms[1]}= {terms[2]};"
    return f"{name} = {text};"


def _pointer(memory: Memory) -> str:
    element = ("const " if memory.role is Role.INPUT else "") + type_name(memory.dtype)
    return f"{element}* __restrict__ {memory.name}" + (" = nullptr" if memory.is_optional else "")
