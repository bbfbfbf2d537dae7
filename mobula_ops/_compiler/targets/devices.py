"""Drops the code that is only for a GPU, from a text that only a CPU will run."""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import BOOL
from ..ir import Program, Statement, constant, instructions, replaced
from ..passes.simplifying import simplify


def drop_gpu_code(program: Program) -> Program:
    changes: dict[Statement, list[Statement]] = {
        x: [replace(x, operation="cast", operands=(constant(False, BOOL),))]
        for x in instructions(program.body, "runs_on_gpu")
    }
    return simplify(replace(program, body=replaced(program.body, changes))) if changes else program
