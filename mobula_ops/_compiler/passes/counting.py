"""Gives a range to each loop that only counts, and moves unchanging work out of such loops.

A loop with a range needs no record of its iterations, since its integers follow from its counter.
And work that stands before a loop is reversed once, instead of in every iteration.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from ..._dtypes import BOOL, INT64
from ..analysis.implications import Continuing
from ..building import Builder
from ..ir import (
    Block,
    Carried,
    Check,
    If,
    Instruction,
    Loop,
    Memory,
    Program,
    Range,
    Role,
    Statement,
    Target,
    Value,
    constant,
    instructions,
    parameters_of,
    results_of,
    targets,
)
from ..ops import OPS, WRITES, is_harmless, is_pure
from .copying import Copier
from .simplifying import simplified

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def count_loops(program: Program) -> Program:
    return dataclasses.replace(program, body=simplified(program.body, Counter))


def hoist_integers(program: Program) -> Program:
    """Moves out of each loop the indices that it loads or works out again and again."""
    return program.rewritten(lambda body: simplified(body, _IntegerHoister))


def find_ranges(program: Program) -> Program:
    """For a forward kernel, from whose loops the C++ compiler moves whatever is worth moving."""
    return dataclasses.replace(program, body=simplified(program.body, _RangeFinder))


class _RangeFinder(Copier):
    def copy_loop(self, loop: Loop) -> None:
        if loop.range is None and (counted := _counted(loop)):
            self.copy(counted)
        else:
            super().copy_loop(loop if loop.range else _without_flags(loop))


class Counter(_RangeFinder):
    def copy_loop(self, loop: Loop) -> None:
        if loop.range and not loop.is_parallel and (hoisted := _floats_hoisted_from(loop)):
            self.copy(hoisted)
        else:
            super().copy_loop(loop)


class _IntegerHoister(_RangeFinder):
    """A loop whose test loads its end, as in `k < starts[i + 1]`, can then get a range."""

    def copy_loop(self, loop: Loop) -> None:
        written = {x.dtype for x in targets([loop], Memory, *WRITES) if x.role is not Role.LOCAL}

        def may_move(x: Statement) -> bool:
            if not (isinstance(x, Instruction) and x.result) or x.result.dtype.is_float:
                return False
            # Only an array of the same dtype can overlap one that the loop writes.
            is_constant = x.operation == "load" and x.memory.role is Role.CONST
            return _is_pure(x) or (is_constant and x.memory.dtype not in written)

        is_once = loop.range and loop.range.stop.constant == 1
        if not (loop.is_parallel or is_once) and (hoisted := hoisted_from(loop, may_move)):
            self.copy(hoisted)
        else:
            super().copy_loop(loop)


def _without_flags(loop: Loop) -> Loop:
    """The flag of a `break` is false whenever an iteration begins, so it need not be carried."""
    flags = [x for x in loop.carried if x.initial.dtype is BOOL and x.initial.constant is not None]
    if not flags:
        return loop
    continuing, outputs = Continuing(loop), dict(zip(loop.carried, loop.body.outputs, strict=True))
    flags = [x for x in flags if continuing.truth_of(outputs[x]) == x.initial.constant]
    starts = [Instruction("cast", (x.initial,), x.current, None, loop.place) for x in flags]
    carried = [x._replace(current=Value(BOOL)) if x in flags else x for x in loop.carried]
    body = Block([*starts, *loop.body.statements], loop.body.outputs)
    return dataclasses.replace(loop, body=body, carried=carried)


class _Stride(NamedTuple):
    """What each iteration adds to an integer, or subtracts from it."""

    operation: str
    amount: Value
    # The check for overflow, if it has one.
    check: Target


def _counted(loop: Loop) -> list[Statement] | None:
    """The same work with a range, if the loop is `while (k < bound) { ...; k += step; }`."""
    if not (plain := without_test(loop)):
        return None
    test, plain_loop = plain
    before, inside = _split(plain_loop, lambda x: x in test or is_harmless(x))
    changing = set(parameters_of(loop)).union(*map(results_of, inside))
    definitions = {x.result: x for x in inside if isinstance(x, Instruction)}
    outputs = dict(zip(loop.carried, plain_loop.body.outputs, strict=True))
    code = Builder()
    code.statements, code.place = before, loop.place

    def ahead(value: Value) -> Value | None:
        """The value before the loop, where its checks stay, if each iteration has the same."""
        if value not in changing:
            return value
        if not ((x := definitions.get(value)) and OPS[x.operation].is_safe and x.operands):
            return None
        operands = [*filter(None, map(ahead, x.operands))]
        is_fixed = len(operands) == len(x.operands) and not value.dtype.is_float
        return code.emit(x.operation, *operands, dtype=value.dtype) if is_fixed else None

    strides = {
        carried: stride._replace(amount=amount)
        for carried, output in outputs.items()
        if (stride := _stride(carried, definitions.get(output)))
        and (amount := ahead(stride.amount))
    }
    span = _range(code, definitions.get(loop.again), definitions, strides, changing)
    if span is None:
        return None

    def advance(carried: Carried, result: Value, count: Value) -> None:
        operation, amount, _ = strides[carried]
        value = count
        if (carried.initial, operation, amount.constant) != (span.start, "+", 1):
            iterations = code.cast(code.compute("-", count, span.start), result.dtype)
            value = code.compute(operation, carried.initial, code.compute("*", iterations, amount))
        code.statements.append(Instruction("cast", (value,), result, None, loop.place))

    with code.block() as body:
        for carried in strides:
            advance(carried, carried.current, span.counter)
    others = [carried for carried in loop.carried if carried not in strides]
    body = Block(body.statements + inside, [outputs[carried] for carried in others])
    code.statements.append(Loop(body, loop.place, span, None, others))
    for carried in strides:
        advance(carried, carried.result, code.compute("max", span.start, span.stop))
    return code.statements


def without_test(loop: Loop) -> tuple[list[Statement], Loop] | None:
    """For a loop that tests first: the test, and the loop as it is when the test holds."""
    if not loop.body.statements:
        return None
    *test, branch = loop.body.statements
    if not (
        isinstance(branch, If)
        and branch.condition is loop.again
        and not branch.otherwise.statements
        and all(map(_is_pure, test))
    ):
        return None
    passed = dict(zip(branch.results, branch.then.outputs, strict=True))
    failed = dict(zip(branch.results, branch.otherwise.outputs, strict=True))
    if [*map(failed.get, loop.body.outputs)] != [carried.current for carried in loop.carried]:
        return None
    body = Block([*test, *branch.then.statements], [passed[x] for x in loop.body.outputs])
    return test, dataclasses.replace(loop, body=body)


def _stride(carried: Carried, update: Instruction | None) -> _Stride | None:
    dtype = carried.current.dtype
    if update is None or dtype.is_float or dtype.numpy.itemsize < 4:
        return None
    if update.operation in ("+", "-") and update.operands[0] is carried.current:
        return _Stride(update.operation, update.operands[1], update.target)
    is_mirrored = update.operation == "+" and update.operands[1] is carried.current
    return _Stride("+", update.operands[0], update.target) if is_mirrored else None


def _range(
    code: Builder,
    test: Instruction | None,
    definitions: dict[Value | None, Instruction],
    strides: dict[Carried, _Stride],
    changing: set[Value],
) -> Range | None:
    if test is None or test.operation not in _MIRRORED:
        return None
    comparison, (value, bound) = test.operation, test.operands
    if bound in changing:
        comparison, value, bound = _MIRRORED[comparison], bound, value
    if (cast := definitions.get(value)) and cast.operation == "cast":
        value = cast.operands[0]
    carried = next((x for x in strides if x.current is value), None)
    if carried is None or bound in changing or not strides[carried].amount.constant:
        return None
    step = strides[carried].amount.constant * (1 if strides[carried].operation == "+" else -1)
    is_signed = value.dtype.kind == bound.dtype.kind == "int"
    is_widened = not bound.dtype.is_float and bound.dtype.highest >= value.dtype.highest
    if not is_widened or (step > 0) != ("<" in comparison):
        return None
    never_negative = value.dtype.kind == "uint" or (carried.initial.constant or 0) > 0
    never_negative |= carried.initial.constant == 0
    if step == 1 and (is_signed or never_negative):
        stop = code.compute("+", bound, constant("=" in comparison, bound.dtype))
        if check := strides[carried].check:  # The counter would overflow on its way to the end.
            end = code.compute("max", stop, constant(0, stop.dtype))
            code.emit("cast", end, dtype=value.dtype, target=check)
        stop = code.as_count(stop, value.dtype)
        return Range(Value(value.dtype, value.name), carried.initial, stop)
    if not is_signed:
        return None
    ends = [code.cast(x, INT64) for x in (bound, carried.initial)]
    count = code.compute("-", *(ends if step > 0 else ends[::-1]))
    count = code.compute("+", count, constant(abs(step) - ("=" not in comparison), INT64))
    count = count if abs(step) == 1 else code.compute("/", count, constant(abs(step), INT64))
    if bound.dtype is INT64 and bound.constant is None:  # The distance to it may have overflowed.
        has_iterations = code.compute(comparison, *ends[::-1])
        count = code.compute("select", has_iterations, count, constant(0, INT64))
    return Range(Value(INT64, "iteration"), constant(0, INT64), count)


def hoisted_from(loop: Loop, may_move: Callable[[Statement], bool]) -> list[Statement] | None:
    """The loop, after those of its instructions that never change. None if there are none."""
    before, inside = _split(loop, may_move)
    span = loop.range
    # Most checks will be proved, so they alone are not worth a branch round the loop.
    if span and all(is_harmless(x) or _is_cheap_check(x) for x in before):
        before, inside = _split(loop, lambda x: may_move(x) and is_harmless(x))
    if not before or instructions([loop], "fail"):  # A CHECK may be what makes a later index valid.
        return None
    loop = dataclasses.replace(loop, body=Block(inside, loop.body.outputs))
    if span is None or all(map(is_harmless, before)):  # Without a range, it runs at least once.
        return [*before, loop]
    # An index may be valid only if the loop has an iteration.
    code, results = Builder(), results_of(loop)
    code.place = loop.place
    loop.carried = [x._replace(result=Value(x.result.dtype, x.result.name)) for x in loop.carried]
    then = Block([*before, loop], results_of(loop))
    otherwise = Block([], [carried.initial for carried in loop.carried])
    has_iterations = code.compute("<", span.start, span.stop)
    return [*code.statements, If(has_iterations, then, otherwise, results)]


def _floats_hoisted_from(loop: Loop) -> list[Statement] | None:
    """The same for a derivative. The loop stays outside the branch, which would replay it again."""
    before, inside = _split(loop, _is_pure)
    floats = [y for x in before for y in results_of(x) if y.dtype.is_float]
    if not floats or instructions([loop], "fail"):
        return hoisted_from(loop, is_harmless)
    integers = [x for x in before if not results_of(x)[0].dtype.is_float]
    code, zeros = Builder(), [constant(0, x.dtype) for x in floats]
    code.place = loop.place
    has_iterations = code.compute("<", loop.span.start, loop.span.stop)
    # These share their values, until they are copied.
    branch = If(has_iterations, Block(before, floats), Block([], zeros), floats)
    rest = dataclasses.replace(loop, body=Block([*integers, *inside], loop.body.outputs))
    return [*code.statements, branch, rest]


def _split(
    loop: Loop, may_move: Callable[[Statement], bool]
) -> tuple[list[Statement], list[Statement]]:
    """The instructions of a loop that are the same in each iteration and may move, and the rest."""
    changing, before, inside = set(parameters_of(loop)), [], []
    for statement in loop.body.statements:
        is_fixed = isinstance(statement, Instruction) and changing.isdisjoint(statement.operands)
        if is_fixed and may_move(statement):
            before.append(statement)
        else:
            inside.append(statement)
            changing.update(results_of(statement))
    return before, inside


def _is_cheap_check(statement: Statement) -> bool:
    if not isinstance(statement, Instruction):
        return False
    return isinstance(statement.target, Check) and statement.operation not in ("/", "%")


def _is_pure(statement: Statement) -> bool:
    return isinstance(statement, Instruction) and is_pure(statement.operation, statement.target)
