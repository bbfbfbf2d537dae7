"""Finds which of a forward kernel's arrays may be the very same array, as in `twice(n, x, x)`.

An input may be an output too if no element is read after it has been written. Two outputs may be
one if no two iterations touch the same element. Any other two arrays *clash*, and
_kernels/overlap.py gives such a call a copy or one thread.
"""

from __future__ import annotations

import functools
import itertools

from ..._source.signature import Form
from ..ir import Binding, Instruction, Memory, Program, Value, instructions, targets
from ..ops import WRITES
from .dependence import Access, Dependence
from .teams import thread_query


def written_arrays(program: Program) -> tuple[str, ...]:
    written = targets(program.body, Memory, *WRITES)
    return tuple(x.parameter.name for x in program.bindings if x.memory in written)


def clashes_of(program: Program) -> tuple[tuple[str, str], ...]:
    """The program must still have the author's loops, and its Views' lengths."""
    written = targets(program.body, Memory, *WRITES)
    order = {x: k for k, x in enumerate(instructions(program.body))}
    # A Dependence for each choice of lengths that are taken to be equal.
    dependence_with = functools.cache(functools.partial(Dependence, program))
    # Threads that know their numbers may take different branches at the same time.
    asks_for_thread = bool(thread_query(program.body))

    def clash(first: Binding, second: Binding) -> bool:
        array, output = first.memory, second.memory
        if not (array and output and output in written):
            return False
        if asks_for_thread or array.dtype is not output.dtype:
            return True
        dependence = dependence_with(_equal_lengths(first, second))
        pairs = itertools.product(dependence.accesses_to(array), dependence.accesses_to(output))
        must_precede = None if array in written else order
        return not all(_may_share_array(a, b, dependence, must_precede) for a, b in pairs)

    pairs = itertools.permutations(program.bindings, 2)
    return tuple((a.parameter.name, b.parameter.name) for a, b in pairs if clash(a, b))


def _equal_lengths(a: Binding, b: Binding) -> tuple[tuple[Value, Value], ...]:
    """Two Views count as one array only in a call where they have the same shape."""
    are_views = a.parameter.type.form is b.parameter.type.form is Form.VIEW
    return (*zip(a.numbers, b.numbers, strict=False),) if are_views else ()


def _may_share_array(
    a: Access, b: Access, dependence: Dependence, order: dict[Instruction, int] | None
) -> bool:
    """Whether they meet only within one iteration. With an `order`, `a` must also come first."""
    if {a.instruction.operation, b.instruction.operation}.isdisjoint(WRITES):
        return True
    common = [x for x in a.loops if x in b.loops]
    if any((condition, not holds) in b.guards for condition, holds in a.guards):
        if not common:
            return True
    elif order and order[a.instruction] > order[b.instruction]:
        return False
    is_one_loop = a.parallel_loop is not None and a.parallel_loop is b.parallel_loop
    return is_one_loop and all(x.range and dependence.are_apart(a, b, x) for x in common)
