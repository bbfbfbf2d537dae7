"""Finds the group's call that a loop over members stands for, from the marks in its body.

The passes have merged the call's lambdas into one block. This splits them again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from ..ir import (
    Block,
    Carried,
    Instruction,
    Loop,
    Statement,
    Value,
    operands_of,
    results_of,
    walk,
)
from ..ops import REDUCTION_MARKS, is_pure
from ..request import Refusal


class Lambda(NamedTuple):
    """What a lambda does with totals. A total is a list of numbers, of which it may ignore some."""

    # For each value that it takes, the position in a total.
    takes: dict[Value, int]
    # Its outputs are a whole total, or there are none.
    body: Block


class GroupCall(NamedTuple):
    # The name of Group's method.
    method: str
    # The carried values that make up its total. Any others are variables that a lambda captures.
    totals: list[Carried]
    # What it does for each index. The outputs are the term.
    term: Block
    # For `reduce` and `scan`: the author's operator, which also takes the totals' current values.
    operator: Lambda | None = None
    store: Lambda | None = None


def group_call(loop: Loop) -> GroupCall:
    statements, span = loop.body.statements, loop.range
    marks = [x for x in statements if isinstance(x, Instruction) and x.operation in REDUCTION_MARKS]
    if not marks:
        is_once = span and span.stop.constant == 1 and span.counter not in _used(statements)
        is_once = is_once and span and span.counter not in loop.body.outputs
        return GroupCall("once" if is_once else "each", [], Block(statements))
    terms, prefixes = (
        [x for x in marks if (x.operation == "prefix") is wanted] for wanted in (False, True)
    )
    carried = {x.current: x for x in loop.carried}
    if not terms or any(x.operands[0] not in carried for x in terms):
        _refuse(loop)
    totals, outputs = [carried[x.operands[0]] for x in terms], [x.operands[1] for x in terms]
    if terms[0].operation != "term":
        others = [x for x in statements if x not in marks]
        return GroupCall(terms[0].operation.removeprefix("group_"), totals, Block(others, outputs))
    if len(totals) != len(loop.carried):
        _refuse(loop)
    start = statements.index(terms[0])
    end = statements.index(prefixes[0]) if prefixes else len(statements)
    first, middle, last = (
        [x for x in part if x not in marks]
        for part in (statements[:start], statements[start:end], statements[end:])
    )
    following = dict(zip(loop.carried, loop.body.outputs, strict=True))
    new_totals, currents = [following[x] for x in totals], [x.current for x in totals]
    given = {x: k for k, mark in enumerate(terms) for x in results_of(mark)}
    counter = [span.counter] if span else []
    operator = Lambda(given, _whole(loop, Block(middle, new_totals), first, counter))
    term = _whole(loop, Block(first, outputs), [], currents)
    if not prefixes:
        return GroupCall("reduce", totals, term, operator)
    if any(x.operands[0] not in new_totals for x in prefixes):
        _refuse(loop)
    shown = {y: new_totals.index(x.operands[0]) for x in prefixes for y in results_of(x)}
    store = _whole(loop, Block(last), [*first, *middle], [*given, *currents])
    return GroupCall("scan", totals, term, operator, Lambda(shown, store))


def _whole(loop: Loop, own: Block, earlier: Sequence[Statement], hidden: Sequence[Value]) -> Block:
    """A lambda's body, with a copy of the earlier work that it shares. It cannot see `hidden`."""
    statements, used = [*own.statements], _used(own.statements) | {*own.outputs}
    for statement in reversed(earlier):
        if not used.isdisjoint(results_of(statement)):
            if not isinstance(statement, Instruction):
                _refuse(loop)
            if not is_pure(statement.operation, statement.target):
                _refuse(loop)
            statements.insert(0, statement)
            used.update(statement.operands)
    if not used.isdisjoint(hidden):
        _refuse(loop)
    return Block(statements, own.outputs)


def _used(statements: Sequence[Statement]) -> set[Value]:
    return {x for statement in walk(statements) for x in operands_of(statement)}


def _refuse(loop: Loop) -> NoReturn:
    raise Refusal(loop.place, "the parts of a group's reduce or scan cannot be told apart")
