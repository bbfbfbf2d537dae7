"""Fetches the next rows from memory while an iteration works on its own.

An iteration of Softmax passes over a row three times. The first pass only waits for memory, which
then has nothing to do while the others compute. So each pass asks for what lies ahead, in two of
the arrays at a time. That guesses that the arrays' rows are equally long.
"""

from __future__ import annotations

import collections
import itertools
from dataclasses import replace

from ...analysis.uniformity import Uniformity
from ...ir import Instruction, Loop, Program, Role, Statement, instructions, replaced, walk
from .marks import marked_loops
from .unrolling import long_loops_in


def prefetch_rows(program: Program) -> Program:
    def with_prefetches(statements: list[Statement]) -> list[Statement]:
        parfors = (x for x in walk(statements) if isinstance(x, Loop) and x.is_parallel)
        return replaced(statements, {x: y for z in parfors for x, y in _prefetches(z).items()})

    return program.rewritten(with_prefetches)


def _prefetches(parfor: Loop) -> dict[Instruction, list[Statement]]:
    across, innermost = Uniformity(parfor), marked_loops(parfor.body.statements)
    passes = [y for x in innermost if not long_loops_in(x) and (y := _along_rows(x, across))]
    counts = collections.Counter(x.memory for accesses in passes for x in accesses)
    if max(counts.values(), default=0) < 2:
        return {}
    changes: dict[Instruction, list[Statement]] = {}
    for (first, *_), pair in zip(passes, itertools.pairwise(itertools.cycle(counts)), strict=False):
        prefetch = replace(first, operation="prefetch", operands=first.operands[:1], result=None)
        changes[first] = [*(replace(prefetch, target=x) for x in dict.fromkeys(pair)), first]
    return changes


def _along_rows(loop: Loop, across: Uniformity) -> list[Instruction]:
    """One access for each array whose row the loop goes along."""
    along, found = Uniformity(loop), {}
    for x in instructions([loop], "load", "store", "add"):
        index, stride = x.operands[0], along.of(x.operands[0])
        is_of_row = stride.is_known and stride.step == 1 and not across.is_uniform(index)
        if is_of_row and x.memory.role is not Role.LOCAL:
            found[x.memory] = x
    return [*found.values()]
