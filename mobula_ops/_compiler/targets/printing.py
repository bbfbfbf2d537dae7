"""Prints the statements of a simplified program as C++.

forward_kernel.py and derivative_kernel.py each add a kernel's declaration and its parallel loops.
"""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..._dtypes import BOOL
from ..._source.text import string_literal
from ..ir import (
    BlackBox,
    Block,
    Carried,
    Check,
    If,
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Value,
    operands_of,
    walk,
)
from ..ops import IDENTITY, OPS, ROW_TEAM, Call, Symbol, Template, is_pure
from .outlining import outlined
from .spelling import PRECEDENCE, Code, literal, spell, type_name

# An expression that is used once is written where it is used, unless it is longer than this.
_LONGEST_EXPRESSION = 60
_TAKEN_NAMES = {"gradient", "lanes", "math", "std", "half", "bfloat16", "this", "operator"}
_LONGEST_LINE = 100


class Printer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._lines: list[str] = []
        self._headers: set[str] = set()
        self._depth = 1
        # The code for each value, memory and tape that is in scope.
        self._codes: dict[Any, Code] = {}
        self._names = set(_TAKEN_NAMES)
        # The name of the kernel's gradient::Team.
        self._team = ""
        # For each local array that is not on the stack, the object that holds its elements.
        self._storage: dict[object, str] = {}
        self._kept_words = 0
        statements = [*program.body, *program.checks]
        self._outlined = outlined(statements)
        self._uses = collections.Counter(x for s in walk(statements) for x in operands_of(s))

    # Statements.

    def _statements(self, statements: Sequence[Statement], outputs: Sequence[Value]) -> None:
        # What a statement uses only inside its own blocks would be computed there again and again.
        direct = {x for s in statements if isinstance(s, Instruction) for x in s.operands}
        direct |= {s.condition for s in statements if isinstance(s, If)} | {*outputs}
        for statement in statements:
            self._prepare(statement)
            if isinstance(statement, If):
                self._if(statement)
            elif isinstance(statement, Loop):
                self._loop(statement)
            elif isinstance(statement, Instruction):
                if result := statement.result:
                    self._define(statement, result, result in direct, result in outputs)
                else:
                    self._effect(statement)

    def _prepare(self, statement: Statement) -> None:
        """Called before each statement is printed."""

    def _define(
        self, instruction: Instruction, result: Value, is_used_here: bool, is_output: bool
    ) -> None:
        code = self._spelt(instruction)
        may_wait = self._may_wait(instruction) and self._uses[result] == 1
        is_short = is_output or (not result.name and len(code.text) <= _LONGEST_EXPRESSION)
        is_alias = OPS[instruction.operation].spelling is IDENTITY and code.text.isidentifier()
        if is_alias or (may_wait and is_used_here and is_short):
            self._codes[result] = code
        elif self._uses[result]:
            self._keep(result, code)
        else:  # A `take` that only clears, an atomic_add, or a check.
            self._line(f"{code.text};")

    def _may_wait(self, instruction: Instruction) -> bool:
        """Whether it may be written where its result is used."""
        return is_pure(instruction.operation, instruction.target)

    def _keep(self, value: Value, code: Code) -> None:
        self._line(f"const {self._type(value)} {self._name(value)} = {code.text};")

    def _effect(self, instruction: Instruction) -> None:
        if instruction.operation == "fail":
            place = self._file(instruction.place.file), str(instruction.place.line)
            parts = self._parts_of_message(instruction)
            self._line(f"gradient::fail_check({', '.join([*place, *parts])});")
        elif instruction.operation != "declare":
            self._line(f"{self._spelt(instruction).text};")
        elif instruction.memory.role is Role.LOCAL:
            self._declare_local(instruction.memory, instruction.operands[0])

    def _parts_of_message(self, instruction: Instruction) -> list[str]:
        """Strings and numbers in turn. The first is always a string."""
        pieces = instruction.message.pieces
        parts = [f'"{x}"' for x in pieces[:1]]
        for value, piece in zip(instruction.operands, pieces[1:], strict=True):
            parts += [self._code(value).within(PRECEDENCE["+"]), *([f'"{piece}"'] if piece else [])]
        return parts

    def _file(self, path: str) -> str:
        return string_literal(path)

    def _spelt(self, instruction: Instruction) -> Code:
        """The C++ that the instruction's row in ops.py gives for it."""
        spelling, operands = OPS[instruction.operation].spelling, instruction.operands
        if isinstance(instruction.target, Check) and instruction.result:
            return self._checked(instruction, instruction.target, instruction.result)
        if isinstance(box := instruction.target, BlackBox) and instruction.result:
            given = (
                f"static_cast<{x}>({self._text(y)})"
                for x, y in zip(box.types, operands, strict=True)
            )
            return Code(f"{type_name(instruction.result.dtype)}({box.name}({', '.join(given)}))")
        if spelling is IDENTITY:
            return self._code(operands[0])
        if isinstance(spelling, Template):
            fields = self._fields(instruction)
            return Code(spelling.text.format(*map(self._text, operands), team=self._team, **fields))
        if spelling is None or instruction.result is None:
            raise ValueError(f"'{instruction.operation}' cannot be printed.")
        if isinstance(spelling, Call) and spelling.header:
            self._headers.add(spelling.header)
        return spell(spelling, operands, [*map(self._code, operands)], instruction.result.dtype)

    def _checked(self, instruction: Instruction, check: Check, result: Value) -> Code:
        function = f"gradient::checked_{OPS[instruction.operation].check}"
        if check.subject:
            arguments = [*map(self._text, instruction.operands), string_literal(check.subject)]
        else:
            arguments = [self._code(x).text for x in instruction.operands]
        arguments += [self._file(instruction.place.file), str(instruction.place.line)]
        return Code(f"{function.format(type=type_name(result.dtype))}({', '.join(arguments)})")

    def _fields(self, instruction: Instruction) -> dict[str, object]:
        """What a Template can name, besides the operands."""
        return {"target": self._text(instruction.target)} if instruction.target else {}

    def _declare_storage(self, arrays: Sequence[Memory], words: Sequence[str] = ()) -> str:
        """Returns the arena from which they take memory. On a GPU, that needs `words`."""
        arena = self._fresh("arena")
        self._line(f"const gradient::Arena {arena}{{{', '.join(words)}}};")
        for memory in arrays:
            self._storage[memory] = storage = self._fresh(f"{_wish_of(memory)}_storage")
            self._line(f"gradient::Storage<{self._type(memory)}> {storage}({arena});")
        return arena

    def _declare_local(self, memory: Memory, size: Value) -> None:
        kind, name = self._type(memory), self._name(memory)
        if memory.is_kept:
            self._line(f"const gradient::Kept<{kind}, {size.constant}> {name}({self._kept_words});")
            self._kept_words += size.constant
        elif not (storage := self._storage.get(memory)):
            self._line(f"{kind} {name}[{size.constant}]{' = {}' * memory.is_zeroed};")
        elif memory.is_tape and size.constant == 0:
            self._line(f"gradient::Items<{kind}> {name}{{}};")
        else:
            method = "zeros" if memory.is_zeroed else "reserve"
            self._line(f"const auto {name} = {storage}.{method}({self._text(size)});")

    def _if(self, branch: If) -> None:
        has_else = bool(branch.otherwise.statements)
        for result, other in zip(branch.results, branch.otherwise.outputs, strict=True):
            initial = "" if has_else else f" = {self._text(other)}"
            self._line(f"{self._type(result)} {self._name(result)}{initial};")
        with self._own_function(branch):
            self._sides(branch)

    def _sides(self, branch: If) -> None:
        has_else = bool(branch.otherwise.statements)
        if has_else and not (branch.then.statements or branch.results):
            with self._braces(f"if ({self._negated(branch.condition)})"):
                self._block(branch.otherwise, [])
            return
        with self._braces(f"if ({self._text(branch.condition)})"):
            self._block(branch.then, branch.results)
        if has_else:
            with self._braces(f"{self._lines.pop().strip()} else"):
                self._block(branch.otherwise, branch.results)

    def _loop(self, loop: Loop) -> None:
        variables = self._declare_carried(loop.carried)
        with self._own_function(loop):
            self._iterations(loop, variables)

    @contextlib.contextmanager
    def _own_function(self, statement: Statement) -> Iterator[None]:
        """Puts the new lines in one, if the statement is to have one."""
        if statement not in self._outlined:
            yield
            return
        with self._braces("[&]() MOBULA_OWN_FUNCTION"):
            yield
        self._lines[-1] += "();"

    def _iterations(self, loop: Loop, variables: Sequence[Value]) -> None:
        span, note = loop.range, self._introduce(loop)
        last = loop.body.statements[-1] if loop.body.statements else None
        if isinstance(last, If) and last.condition is loop.again:
            with self._braces("while (true)", note):
                self._statements(loop.body.statements[:-1], [])
                self._prepare(last)
                self._exit_unless(last, variables, loop.body.outputs)
        elif span is None and loop.again:
            again = self._fresh("again")
            with self._braces(f"for (bool {again} = true; {again};)", note):
                self._statements(loop.body.statements, [*loop.body.outputs, loop.again])
                self._line(f"{again} = {self._text(loop.again)};")
                self._assign(variables, loop.body.outputs)
        elif span:
            with self._braces("", note, span):
                self._block(loop.body, variables)

    def _exit_unless(self, rest: If, variables: Sequence[Value], outputs: Sequence[Value]) -> None:
        """Prints the last statement of a `while` loop, whose condition also decides to go on."""

        def finish(side: Block) -> None:
            chosen = dict(zip(rest.results, side.outputs, strict=True))
            self._block(Block(side.statements, [chosen.get(x, x) for x in outputs]), variables)

        with self._braces(f"if ({self._negated(rest.condition)})"):
            finish(rest.otherwise)
            self._line("break;")
        finish(rest.then)

    def _negated(self, condition: Value) -> str:
        return spell(Symbol("!"), (condition,), [self._code(condition)], BOOL).text

    def _declare_carried(self, carried: Sequence[Carried]) -> list[Value]:
        for initial, current, result in carried:
            self._line(f"{self._type(result)} {self._name(result)} = {self._text(initial)};")
            self._codes[current] = self._codes[result]
        return [x.current for x in carried]

    def _introduce(self, loop: Loop) -> str:
        """Called just before a loop's first line. Returns the comment for that line."""
        return f"Line {loop.place.line}."

    def _header(self, span: Range) -> str:
        kind, name = type_name(span.counter.dtype), self._name(span.counter)
        start, stop = self._text(span.start), self._text(span.stop)
        if span.kind in (LoopKind.ROWS, LoopKind.COLUMNS, LoopKind.RUNS):
            self._headers.add("mobula/gradient/rows.h")
            share = f"{ROW_TEAM}.{span.kind.name.lower()}<{kind}>({stop})"
            return f"for (const {kind} {name} : {share})"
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
                self._line(f"const {self._type(value)} {kept} = {texts[k]};")
                texts[k] = kept
        for name, text in zip(names, texts, strict=True):
            if name != text:
                self._line(_assignment(name, text))

    # Names and lines.

    def _type(self, item: Value | Memory) -> str:
        return type_name(item.dtype)

    def _code(self, item: Any) -> Code:
        if isinstance(item, Value) and item.constant is not None:
            return literal(item, is_converted=False)
        return self._codes[item]

    def _text(self, item: Any) -> str:
        """The code for a place where C++ converts it to the right type."""
        is_constant = isinstance(item, Value) and item.constant is not None
        return (literal(item, is_converted=True) if is_constant else self._code(item)).text

    def _name(self, item: Any) -> str:
        self._codes[item] = Code(self._fresh(_wish_of(item)))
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
        with self._scope():
            opening = f"{self._header(span) if span else header} {{".lstrip()
            self._line(f"{opening}  // {note}" if note else opening)
            self._depth += 1
            if span and span.is_backwards and span.kind is LoopKind.SERIAL:
                self._line(f"--{self._text(span.counter)};")
            yield
            self._depth -= 1
            self._line("}")

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        """Forgets the names that are given inside."""
        names, count = set(self._names), len(self._codes)
        yield
        self._names = names
        while len(self._codes) > count:
            self._codes.popitem()


def _wish_of(item: Any) -> str:
    """A name that starts with an underscore comes from a library, or may be reserved."""
    return str(item.name) if item.name and not item.name.startswith("_") else "t"


def declaration_of(start: str, parameters: Sequence[str]) -> list[str]:
    """The lines up to the kernel's opening brace. `start` ends with its name."""
    *earlier, last = parameters or [""]
    first, *others = [f"{x}," for x in earlier] + [f"{last}) {{"]
    lines = [f"{start}({first}"]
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
