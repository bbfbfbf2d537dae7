"""Prints a forward kernel, which can be called in place of the author's.

Its parallel loops are parfor, parfor_group and a group's calls again, so that one text serves every
device, and divides its work just as the author's does.
"""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..._source.signature import Form
from ..analysis.tables import constant_tables
from ..ir import (
    PARTS,
    Binding,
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
    Value,
    instructions,
    replaced,
    results_of,
)
from ..ops import OPS, TEAM_JOINS, Effect
from ..request import HAS_SHORT_INDICES, Device, ForwardSubject, Place, Refusal
from .group_calls import GroupCall, group_call
from .printing import declaration_of
from .sharing import SharingPrinter
from .spelling import Code, element_name, type_name
from .stack import off_the_stack

# The printed code uses these without a namespace.
_OUR_NAMES = {
    *("parfor", "parfor_group", "Group", "View", "Random", "atomic_add"),
    *("get_thread_num", "get_num_threads"),
}
# The kinds of loop that are printed as a call with a lambda.
_CALLED = (LoopKind.PARALLEL, LoopKind.GROUPS, LoopKind.MEMBERS)


class _Total(NamedTuple):
    """The C++ type of what a group's call folds. If that is a plain number, it has no fields."""

    name: str
    fields: list[str]


def print_forward(program: Program, subject: ForwardSubject) -> str:
    # A table of 16-bit floats cannot be static, because C++ converts those only at run time.
    found = constant_tables(program.body)
    tables = {memory: found[memory] for memory in found if memory.dtype is memory.dtype.accumulator}
    declarations = [x for x in instructions(program.body, "declare") if x.memory not in tables]
    large = off_the_stack(declarations)
    for x in (x for x in declarations if x.memory in large and subject.device is Device.GPU):
        raise Refusal(x.place, f"the array '{x.memory.name}' may be too large for each thread")
    filling = [x for x in instructions(program.body, "store") if x.memory in tables]
    program = replace(program, body=replaced(program.body, dict.fromkeys(filling, ())))
    head = f"static MOBULA_KERNEL {subject.name}"
    return ForwardPrinter(program, tables).function(head, subject, large)


class ForwardPrinter(SharingPrinter):
    def __init__(self, program: Program, tables: dict[Memory, list[Value]]) -> None:
        super().__init__(program)
        self._tables = tables
        self._names |= _OUR_NAMES
        # The values that read memory, and have not been written out yet, each with its place.
        self._waiting: dict[Value, Place] = {}
        # For the lines that have one, by their index: the place of the author's own line.
        self._places: dict[int, Place] = {}
        self._group = ""

    def function(
        self, start: str, subject: ForwardSubject, off_stack: Sequence[Memory] = ()
    ) -> str:
        """`start` is its declaration, up to its parameters."""
        parameters = [*map(self._parameter, self._program.bindings), *self._sizes()]
        of_team = "thread", "team_size", "leads_group", "begin_rows", "begin_long_rows", *TEAM_JOINS
        if self._program.phases or instructions(self._program.body, *of_team):
            self._team = self._fresh("team")
            self._headers.add("mobula/gradient/team.h")
            self._line(f"const gradient::Team {self._team};")
        if off_stack:
            self._headers.add("mobula/gradient/storage.h")
            self._declare_storage(off_stack)
        self._statements(self._program.body, [])
        lines = [f"#include <{header}>" for header in ("mobula/printed.h", *sorted(self._headers))]
        lines += ["", "namespace mobula_printed {"]
        head = declaration_of(start, parameters)
        places = {0: subject.place} | {k + len(head): x for k, x in self._places.items()}
        expected = None
        for k, line in enumerate([*head, *self._lines]):
            if (place := places.get(k, expected)) and place != expected:
                is_same_file = expected and expected.file == place.file
                file = "" if is_same_file else f" {self._file(place.file)}"
                lines.append(f"#line {place.line}{file}")
            lines.append(line)
            expected = place and place._replace(line=place.line + 1)
        return "\n".join([*lines, "}", "}\n"])

    def _parameter(self, binding: Binding) -> str:
        """Gives its declaration, and notes the code for its parts."""
        parameter, memory, numbers, is_restricted, _ = binding
        name, form = self._fresh(parameter.name), parameter.type.form
        if form is Form.RANDOM:
            self._codes[numbers[0]] = Code(f"mobula_key({name})")
            return f"Random {name}"
        if memory is None and numbers[1:]:
            self._headers.add("mobula/complex.h")
            self._codes |= {x: Code(name + part) for x, part in zip(numbers, PARTS, strict=True)}
            return f"std::complex<{type_name(numbers[0].dtype)}> {name}"
        if memory is None:
            self._codes[numbers[0]] = Code(name)
            return f"{type_name(numbers[0].dtype)} {name}"
        element = ("const " if memory.role is Role.CONST else "") + element_name(memory)
        start = name if form is Form.POINTER else f"{name}.data()"
        self._codes[memory] = Code(f"gradient::parts({start})" if memory.is_complex else start)
        self._headers.update(["mobula/complex.h"] * memory.is_complex)
        if form is Form.POINTER:
            return f"{element}* {'__restrict__ ' * is_restricted}{name}"
        self._codes |= {x: Code(f"{name}.shape({axis})") for axis, x in enumerate(numbers)}
        return f"View<{element}, {len(numbers)}> {name}"

    def _sizes(self) -> Iterator[str]:
        """The last parameters. They have defaults, so that the text can be loaded as a source."""
        for parameter, _, numbers, *_ in self._program.bindings:
            if parameter.type.form is Form.POINTER and numbers:
                self._codes[numbers[0]] = Code(self._fresh(f"{parameter.name}_size"))
                yield f"int64_t {self._text(numbers[0])} = gradient::kLongestArray"
        if self._program.longest is not None:
            self._codes[self._program.numbers[-1]] = Code(HAS_SHORT_INDICES)
            yield f"bool {HAS_SHORT_INDICES} = false"

    def _declare_local(self, memory: Memory, size: Value) -> None:
        if memory not in self._tables:
            super()._declare_local(memory, size)
            return
        start = f"static const {type_name(memory.dtype)} {self._name(memory)}[{size.constant}] = {{"
        items = ", ".join(map(self._text, self._tables[memory]))
        for line in textwrap.wrap(
            f"{start}{items}}};", 80, subsequent_indent="    ", break_on_hyphens=False
        ):
            self._line(line)

    # A load is written where it is used, unless something that may write comes between the two.

    def _may_wait(self, instruction: Instruction) -> bool:
        is_used = any(self._uses[x] for x in results_of(instruction))
        return is_used and OPS[instruction.operation].effects in (Effect.NONE, Effect.READS)

    def _prepare(self, statement: Statement) -> None:
        used = [statement.condition] if isinstance(statement, If) else []
        used += statement.operands if isinstance(statement, Instruction) else ()
        reads = [self._waiting.pop(x) for x in used if x in self._waiting]
        if isinstance(statement, Instruction) and self._may_wait(statement):
            if statement.result and (reads or OPS[statement.operation].effects):
                self._waiting[statement.result] = statement.place
            return
        for value in [*self._waiting]:
            self._keep(value, self._codes[value])
        if isinstance(statement, Instruction) and statement.operation != "declare":
            self._locate(statement.place)

    def _keep(self, value: Value, code: Code) -> None:
        if value in self._waiting:
            self._locate(self._waiting.pop(value))
        super()._keep(value, code)

    def _assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        self._waiting.clear()
        super()._assign(variables, values)

    def _locate(self, place: Place) -> None:
        """Ascribes the next line to this line of the author's."""
        self._places[len(self._lines)] = place

    def _introduce(self, loop: Loop) -> str:
        self._locate(loop.place)
        return ""

    def _effect(self, instruction: Instruction) -> None:
        if instruction.operation == "print" and instruction.message.is_format:
            self._headers.add("cstdio")
            values = (self._code(x).text for x in instruction.operands)
            text = f'"{instruction.message.pieces[0]}"'
            self._line(f"printf({', '.join([text, *values])});")
        elif instruction.operation == "print":
            level = "WARNING" if instruction.message.is_warning else "INFO"
            self._line(f"LOG({level}) << {' << '.join(self._parts_of_message(instruction))};")
        else:
            super()._effect(instruction)

    # Parallel loops.

    def _loop(self, loop: Loop) -> None:
        if loop.range is None or loop.kind not in _CALLED:
            variables = self._declare_carried(loop.carried)
            # A GPU's threads all work, so shared rows need no other count.
            sharing = self._sharing(loop, "") if loop.is_parallel else contextlib.nullcontext()
            with self._own_function(loop), sharing:
                self._iterations(loop, variables)
        elif loop.kind is LoopKind.MEMBERS:
            self._call(loop, loop.range, group_call(loop))
        else:
            variables, count = self._declare_carried(loop.carried), self._text(loop.range.stop)
            with self._own_function(loop), self._sharing(loop, count) as count, self._scope():
                function, parameters = "parfor", self._index(loop.range)
                if loop.kind is LoopKind.GROUPS:
                    self._group = self._fresh("g")
                    function, parameters = "parfor_group", f"{parameters}, Group {self._group}"
                self._locate(loop.place)
                with self._lambda(f"{function}({count}, ", parameters):
                    self._block(loop.body, variables)
                self._lines[-1] += ");"

    def _call(self, loop: Loop, span: Range, call: GroupCall) -> None:
        following = dict(zip(loop.carried, loop.body.outputs, strict=True))
        captured = [x for x in loop.carried if x not in call.totals]
        variables = self._declare_carried(captured)
        total = self._declare_total([x.result for x in call.totals])
        start = f"{self._group}.{call.method}("
        start += "" if call.method == "once" else f"{self._text(span.stop)}, "
        if call.totals:
            name = self._fresh("total") if total.fields else self._name(call.totals[0].result)
            self._name_parts(total, name, {x.result: k for k, x in enumerate(call.totals)})
            start = start if call.store else f"const {total.name} {name} = {start}"
        self._locate(loop.place)
        with self._scope():
            index = "" if call.method == "once" else self._index(span)
            with self._lambda(start, index, total.name):
                self._term(call.term, total, variables, [following[x] for x in captured])
        if call.operator:
            with self._scope():
                left, right = self._fresh("total"), self._fresh("term")
                self._name_parts(total, left, {x.current: k for k, x in enumerate(call.totals)})
                self._name_parts(total, right, call.operator.takes)
                with self._next_lambda(f"{total.name}& {left}, const {total.name}& {right}"):
                    self._statements(call.operator.body.statements, call.operator.body.outputs)
                    self._line(f"{left} = {self._whole(total, call.operator.body.outputs)};")
            self._lines[-1] += f", {self._whole(total, [x.initial for x in call.totals])}"
        if call.store:
            with self._scope():
                index, prefix = self._index(span), self._fresh("prefix")
                self._name_parts(total, prefix, call.store.takes)
                with self._next_lambda(f"{index}, {total.name} {prefix}"):
                    self._statements(call.store.body.statements, [])
        self._lines[-1] += ");"

    def _term(
        self, body: Block, total: _Total, variables: Sequence[Value], values: Sequence[Value]
    ) -> None:
        """Prints a call's first lambda, which gives these values to its captured variables."""
        self._statements(body.statements, [*body.outputs, *values])
        term = self._whole(total, body.outputs) if body.outputs else ""
        if term and variables:
            kept = self._fresh("term")
            self._line(f"const {total.name} {kept} = {term};")
            term = kept
        self._assign(variables, values)
        if term:
            self._line(f"return {term};")

    def _declare_total(self, parts: Sequence[Value]) -> _Total:
        """A group would widen a 16-bit number, so even one of those goes in a struct."""
        dtypes = [x.dtype for x in parts]
        if len(parts) < 2 and all(x is x.accumulator for x in dtypes):
            return _Total(type_name(dtypes[0]) if parts else "", [])
        name = self._fresh("Total")
        with self._scope():
            fields = [*map(self._name, parts)]
        members = " ".join(f"{type_name(x)} {y};" for x, y in zip(dtypes, fields, strict=True))
        self._line(f"struct {name} {{ {members} }};")
        return _Total(name, fields)

    def _name_parts(self, total: _Total, name: str, positions: dict[Value, int]) -> None:
        for value, k in positions.items():
            self._codes[value] = Code(f"{name}.{total.fields[k]}" if total.fields else name)

    def _whole(self, total: _Total, parts: Sequence[Value]) -> str:
        codes = ", ".join(self._code(x).text for x in parts)
        return f"{total.name}{{{codes}}}" if total.fields else codes

    def _index(self, span: Range) -> str:
        return f"{type_name(span.counter.dtype)} {self._name(span.counter)}"

    def _lambda(
        self, start: str, parameters: str, result: str = ""
    ) -> contextlib.AbstractContextManager[None]:
        return self._braces(f"{start}[&]({parameters})" + (f" -> {result}" if result else ""))

    @contextlib.contextmanager
    def _next_lambda(self, parameters: str) -> Iterator[None]:
        """A further argument of the call, which goes on from the last line."""
        with self._lambda(f"{self._lines.pop().strip()}, ", parameters):
            yield
        self._waiting.clear()
