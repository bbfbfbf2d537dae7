"""Makes one instruction of each update that another iteration may meet, so that none is lost.

Such an instruction is right in a serial loop too. targets/sharing.py says how threads share it.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..analysis.dependence import Dependence
from ..analysis.teams import thread_query
from ..analysis.updates import Form, Updates
from ..building import Builder
from ..ir import (
    Instruction,
    Loop,
    LoopKind,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    instructions,
    operands_of,
    replaced,
    targets,
    walk,
)
from .simplifying import simplified


def find_updates(program: Program) -> Program:
    """For a forward kernel. One that asks for its thread has arranged its own updates."""
    program = _without_unused_results(program)
    updates = Updates(program.body)
    meeting, chosen = {} if thread_query(program.body) else meeting_updates(program, updates), {}
    for write, _, form in updates.found:
        kind = meeting.get(write)
        if kind and form.operation == "add" and write.memory.role is not Role.LOCAL:
            name = "member_add" if kind is LoopKind.MEMBERS else "shared_add"
            chosen[write] = form._replace(operation=name)
        elif kind or _is_narrow_sum(write, form):
            chosen[write] = form
    return with_updates(program, updates, chosen)


def find_sums(program: Program) -> Program:
    """For a derivative, in which a group is one thread.

    The derivative of any other update depends on their order, so one thread must then do it all.
    """
    updates = Updates(program.body)
    meeting, is_serial = meeting_updates(program, updates), program.is_serial
    chosen: dict[Instruction, Form] = {}
    for write, _, form in updates.found:
        if meeting.get(write) in (None, LoopKind.MEMBERS):
            if _is_narrow_sum(write, form):
                chosen[write] = form
            continue
        is_local = write.memory.role is Role.LOCAL
        if form.operation == "add":
            chosen[write] = form if is_local else form._replace(operation="atomic_add")
        elif not is_local:
            is_serial = True
    return replace(with_updates(program, updates, chosen), is_serial=is_serial)


def _is_narrow_sum(write: Instruction, form: Form) -> bool:
    """Whether it adds to a 16-bit array, which widening.py may then sum in float32."""
    dtype = write.memory.dtype
    return (write.operation, form.operation) == ("store", "add") and dtype is not dtype.accumulator


def _without_unused_results(program: Program) -> Program:
    used = {value for x in walk(program.body) for value in operands_of(x)}
    unused = [x for x in instructions(program.body, "fetch_add") if x.result not in used]
    changes = {x: [replace(x, operation="atomic_add", result=None)] for x in unused}
    return replace(program, body=replaced(program.body, changes))


def meeting_updates(program: Program, updates: Updates) -> dict[Instruction, LoopKind]:
    """The updates that may meet, each with the kind of the outermost loop in which they may."""
    by_loop: dict[tuple[Loop, Memory], list[Instruction]] = collections.defaultdict(list)
    for update in updates.found:
        for loop in update.loops:
            if loop.kind is LoopKind.SERIAL or loop.span.stop.constant == 1:
                continue
            if update.write.operation == "atomic_add" or not loop.span.is_independent:
                by_loop[loop, update.write.memory].append(update.write)
    if not by_loop:
        return {}
    dependence = Dependence(program)
    found: dict[Instruction, LoopKind] = {}
    for (loop, memory), writes in reversed(by_loop.items()):
        accesses = [x for x in dependence.accesses_in(loop) if x.instruction in writes]
        pairs = itertools.combinations_with_replacement(accesses, 2)
        is_own = memory in targets([loop], Memory, "declare")
        if is_own or all(dependence.are_apart(a, b, loop) for a, b in pairs):
            continue
        # An iteration that also sets the element takes it for its own, on its author's word.
        stores = [x for x in instructions([loop], "store") if x.target is memory]
        own = {*_patterns(loop, updates, [x for x in stores if x not in writes])}
        if not own.issuperset(_patterns(loop, updates, writes)):
            found |= dict.fromkeys(writes, loop.kind)
    return found


def _patterns(loop: Loop, updates: Updates, accesses: Iterable[Instruction]) -> Iterable[int]:
    """Numbers the accesses' indices, as if all the loops inside this one had the same counter."""
    number = updates.numbering.of
    inner = [x.range for x in walk(loop.body.statements) if isinstance(x, Loop) and x.range]
    patterns = {span.counter: number("counter") for span in inner}
    for x in instructions([loop]):
        if x.result and not patterns.keys().isdisjoint(x.operands):
            operands = tuple(patterns.get(value, number(value)) for value in x.operands)
            patterns[x.result] = number(("pattern", x.operation, operands))
    return [patterns.get(x.operands[0], number(x.operands[0])) for x in accesses]


def with_updates(program: Program, updates: Updates, chosen: Mapping[Instruction, Form]) -> Program:
    changes: dict[Statement, list[Statement]] = {}
    for write, (operation, operand, dtype, assumed) in chosen.items():
        code = Builder()
        code.place = write.place
        code.emit(operation, write.operands[0], code.cast(operand, dtype), target=write.memory)
        changes[write] = code.statements
        for value, known in assumed.items():
            changes[updates.definitions[value]] = [_defined_as(value, known, write)]
    if not changes:
        return program
    return replace(program, body=simplified(replaced(program.body, changes)))


def _defined_as(value: Value, known: Value, write: Instruction) -> Instruction:
    return Instruction("cast", (known,), value, None, write.place)
