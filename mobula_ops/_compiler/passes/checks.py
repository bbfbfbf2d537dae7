"""Separates a kernel's checks, such as CHECK and assert, from the rest of its work.

A GPU reports a failure late, so a derivative may run although the forward kernel has failed. Each
derivative therefore begins by making the checks itself, in loops of their own, and all other passes
see a body without any.
"""

from __future__ import annotations

import collections
from dataclasses import replace

from ..analysis.liveness import Needs
from ..ir import Instruction, Memory, Message, Program, Role, Statement, instructions, replaced
from ..ops import WRITES
from .checking import check_only_what_is_used
from .copying import Copier
from .counting import Counter
from .simplifying import simplified


def separate_checks(program: Program) -> Program:
    failures = dict.fromkeys(instructions(program.body, "fail"), ())
    checks = _only_checks(check_only_what_is_used(program).body) if failures else []
    # Simplifying may have shown that a check never fails, and then this is too cautious.
    made = collections.Counter((x.place, x.message) for x in instructions(checks, "fail"))
    is_whole = made == collections.Counter((x.place, x.message) for x in failures)
    is_whole &= program.is_whole and all(x.message.pieces for x in failures)
    body = simplified(replaced(program.body, failures))
    return replace(program, body=body, checks=checks, is_whole=is_whole)


def _only_checks(statements: list[Statement]) -> list[Statement]:
    """The statements that make each check which depends only on the kernel's inputs and numbers."""
    statements = simplified(statements, _WithoutResults)
    # A check does without its message if only that is unknown.
    statements = _without_messages(statements, _unknown_failures(statements))
    impossible = dict.fromkeys(_unknown_failures(statements), ())
    statements = simplified(simplified(replaced(statements, impossible)), Counter)
    return statements if instructions(statements, "fail") else []


def _unknown_failures(statements: list[Statement]) -> list[Instruction]:
    needs, unknown = Needs(statements), set(instructions(statements, "unknown"))
    return [x for x in instructions(statements, "fail") if unknown & needs.of(x)]


def _without_messages(statements: list[Statement], failures: list[Instruction]) -> list[Statement]:
    return replaced(statements, {x: [replace(x, operands=(), target=Message())] for x in failures})


class _WithoutResults(Copier):
    """Writes no result, so whatever is read back from one is unknown."""

    def copy_instruction(self, old: Instruction) -> None:
        target, result = old.target, old.result
        is_of_result = isinstance(target, Memory) and target.role is Role.RESULT
        if is_of_result and old.operation == "load" and result:
            self.define(
                result, self.emit("unknown", dtype=result.dtype, target="it reads a result")
            )
        elif not (is_of_result and old.operation in WRITES):
            super().copy_instruction(old)
