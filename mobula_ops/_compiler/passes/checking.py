"""Decides what is checked. The reader marks each axis's index and all signed arithmetic.

targets/bounds.py later removes the checks that it can prove.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..._dtypes import INT64
from ..analysis.liveness import closure, reversed_edges
from ..building import Builder
from ..ir import (
    Check,
    Instruction,
    Loop,
    Memory,
    Program,
    Role,
    Statement,
    Value,
    Variable,
    instructions,
    replaced,
    walk,
)
from ..ops import COMPARISONS, READS, WRITES

_OVERFLOWING = ("+", "-", "*", "negative")
# Arithmetic that ends in one of these is a hash or a mask, whose author expects it to wrap round.
_OF_BITS = ("&", "|", "^")


def check_only_index_arithmetic(program: Program) -> Program:
    """Leaves a check for overflow only where an index or a loop's count depends on the result.

    A 64-bit index needs none beside its own, unless it is computed from the data. A NaN converts to
    the lowest integer, for example, and any even multiple of that wraps round to 0.
    """
    everything, sources = instructions(program.body), _sources(program)
    positions = [x.operands[0] for x in everything if x.operation in ("index", *READS, *WRITES)]
    indices = closure(sources, positions)
    limits = [x.range.stop for x in walk(program.body) if isinstance(x, Loop) and x.range]
    for x in everything:
        if x.operation in COMPARISONS and not indices.isdisjoint(closure(sources, x.operands)):
            limits += x.operands
    deciding = closure(sources, limits)
    from_data = closure(reversed_edges(sources), [x.result for x in everything if _is_wide_data(x)])

    def wanted(x: Instruction, check: Check) -> Check | None:
        if x.operation not in _OVERFLOWING or x.result in deciding:
            return check
        may_overflow = x.operands[0].dtype is not INT64 or x.result in from_data
        return check if x.result in indices and may_overflow else None

    return _with_checks(program, wanted)


def check_only_what_is_used(program: Program) -> Program:
    """A derivative does not repeat all that its kernel does, and checks only what it repeats."""
    return _with_checks(program, lambda _, check: check._replace(is_kept=False))


def check_accesses(program: Program) -> Program:
    """Checks each access against its array's size. Any pass before this sees plain positions."""

    def checked(statements: list[Statement]) -> list[Statement]:
        sizes = {x.memory: x.operands[0] for x in instructions(statements, "declare")}
        accesses = [x for x in instructions(statements, *READS, *WRITES) if not x.memory.is_tape]
        return replaced(statements, {x: _with_check(x, sizes[x.memory]) for x in accesses})

    return program.rewritten(checked)


def _with_check(access: Instruction, size: Value) -> list[Statement]:
    code, memory, (position, *values) = Builder(), access.memory, access.operands
    kind = "the dynamic shared memory " * memory.is_sized_by_launch
    code.place, check = access.place, Check(f"{kind}'{memory.name}'")
    if memory.is_optional:
        code.compute("non_null", code.compute("is_present", target=memory), target=check)
    position = code.compute("offset", position, size, target=check._replace(is_kept=False))
    return [*code.statements, replace(access, operands=(position, *values))]


def _sources(program: Program) -> dict[object, list[object]]:
    """Links each integer to those that it is computed from, through variables and local arrays."""
    sources: dict[object, list[object]] = {}
    for x in instructions(program.body):
        holder = x.target
        is_local = isinstance(holder, Variable) or (
            isinstance(holder, Memory) and holder.role is Role.LOCAL
        )
        integers = [y for y in x.operands if y.constant is None and not y.dtype.is_float]
        if is_local and x.operation in ("write", *WRITES):
            sources.setdefault(holder, []).extend(y for y in integers if y is x.operands[-1])
        elif is_local:
            sources[x.result] = [holder]
        elif not isinstance(holder, Memory) and x.operation not in (*_OF_BITS, *COMPARISONS):
            sources[x.result] = [*integers[: 1 if x.operation == "index" else None]]
    return sources


def _is_wide_data(x: Instruction) -> bool:
    """Whether it gives an int64 that is loaded from an argument, or converted from a float."""
    if not (x.result and x.result.dtype is INT64):
        return False
    if x.operation == "load":
        return x.memory.role is not Role.LOCAL
    return x.operation == "cast" and x.operands[0].dtype.is_float


def _with_checks(program: Program, new: Callable[[Instruction, Check], Check | None]) -> Program:
    changes = {
        x: [replace(x, target=new(x, x.target))]
        for x in instructions(program.body)
        if isinstance(x.target, Check)
    }
    return replace(program, body=replaced(program.body, changes))
