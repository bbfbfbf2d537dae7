"""Drops the code that is only for a GPU, from a text that only a CPU will run."""

from __future__ import annotations

from dataclasses import replace

from ..ir import Program, answered, instructions
from ..passes.simplifying import simplify


def drop_gpu_code(program: Program) -> Program:
    if not instructions(program.body, "runs_on_gpu"):
        return program
    return simplify(replace(program, body=answered(program.body, "runs_on_gpu", False)))
