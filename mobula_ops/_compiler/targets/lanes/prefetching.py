"""Fetches the next rows from memory while an iteration works on its own.

An iteration of Softmax passes over a row three times. The first pass only waits for memory, which
then has nothing to do while the others compute. So the longest pass asks for what lies ahead.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...analysis.uniformity import Uniformity
from ...ir import Instruction, Loop, Program, Role, Statement, instructions, replaced, walk
from .estimates import scalar_cost
from .marks import marked_loops


def prefetch_rows(program: Program) -> Program:
    def with_prefetches(statements: list[Statement]) -> list[Statement]:
        parfors = (x for x in walk(statements) if isinstance(x, Loop) and x.is_parallel)
        changes = {
            x: [replace(x, operation="prefetch", operands=x.operands[:1], result=None), x]
            for parfor in parfors
            for x in _accesses_to_rows(parfor)
        }
        return replaced(statements, changes)

    return program.rewritten(with_prefetches)


def _accesses_to_rows(parfor: Loop) -> Iterator[Instruction]:
    """One for each array whose row the longest pass goes along, if there are several passes."""
    costs = {x: body for _, x, body in scalar_cost(marked_loops(parfor.body.statements)).loops}
    passes = [x for x in costs if not costs[x].loops]
    if len(passes) < 2:
        return
    longest = max(reversed(passes), key=lambda x: costs[x].plain)
    along, across = Uniformity(longest), Uniformity(parfor)
    for x in {y.memory: y for y in instructions([longest], "load", "store", "add")}.values():
        index, stride = x.operands[0], along.of(x.operands[0])
        is_of_row = stride.is_known and stride.step == 1 and not across.is_uniform(index)
        if is_of_row and x.memory.role is not Role.LOCAL:
            yield x
