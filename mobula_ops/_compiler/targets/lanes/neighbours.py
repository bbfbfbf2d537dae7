"""Finds the accesses of neighbouring elements, which can share their work.

For `x[k]` and `x[k + 1]`, one gather of 64 bits serves for both. For the fields of a record, such
as `x[3 * i]` and `x[3 * i + 1]`, the same whole vectors do.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence

from ...ir import Check, Instruction, Statement, Value, instructions, operands_of, results_of
from ...ops import OPS, Effect

# An index as a sum: its terms that are not constants, and then the constant.
_Sum = tuple[frozenset[tuple[Value, int]], int]


def paired(
    statements: Sequence[Statement],
    is_gather: Callable[[Instruction], bool],
    definitions: Mapping[Value, Statement],
) -> tuple[list[Statement], dict[Instruction, Instruction]]:
    """Gives the statements with each pair's loads together, and the second load of each first."""
    result, pairs = [*statements], {}
    waiting: dict[object, Instruction] = {}
    for load in (x for x in statements if isinstance(x, Instruction) and is_gather(x)):
        terms, number = _as_sum(load.operands[0], definitions)
        keys = [(load.target, terms, number + step) for step in (-1, 1)]
        key = next((x for x in keys if x in waiting), None)
        if key and _bring_together(result, waiting[key], load):
            lower, upper = (waiting.pop(key), load)[:: 1 if key is keys[0] else -1]
            pairs[lower] = upper
        else:
            waiting[load.target, terms, number] = load
    return result, pairs


def fields(
    statements: Sequence[Statement],
    step_of: Callable[[Instruction], int],
    definitions: Mapping[Value, Statement],
) -> dict[Instruction, tuple[int, int]]:
    """For the load of a field: how many elements before and after it are sure to exist."""
    records: dict[object, dict[Instruction, int]] = collections.defaultdict(dict)
    # The kernel may end at a check, before it comes to the next field.
    checks = 0
    for x in statements:
        if not isinstance(x, Instruction) or x.operation == "fail" or isinstance(x.target, Check):
            checks += 1
        elif x.operation == "load" and (step := step_of(x)) > 1:
            terms, number = _as_sum(x.operands[0], definitions)
            records[checks, x.target, step, terms, number // step][x] = number
    return {
        x: (number - min(record.values()), max(record.values()) - number)
        for record in records.values()
        for x, number in record.items()
    }


def records(
    statements: Sequence[Statement],
    step_of: Callable[[Instruction], int],
    definitions: Mapping[Value, Statement],
) -> dict[Instruction, list[Instruction]]:
    """For the write that completes a record: those of all its fields, which can wait until then."""
    found: dict[Instruction, list[Instruction]] = {}
    begun: dict[object, tuple[object, dict[int, Instruction]]] = {}
    for x in statements:
        if not isinstance(x, Instruction) or x.operation == "fail":
            begun.clear()
        elif x.operation in ("store", "add") and (step := step_of(x)) > 1:
            terms, number = _as_sum(x.operands[0], definitions)
            kind, writes = begun.get(x.target, (None, {}))
            writes = writes if kind == (x.operation, terms) and number not in writes else {}
            begun[x.target] = (x.operation, terms), (writes := writes | {number: x})
            if sorted(writes) == [*range(min(writes), min(writes) + step)]:
                found[x] = [writes[k] for k in sorted(begun.pop(x.target)[1])]
        else:
            begun.pop(x.target, None)
    return found


def _as_sum(index: Value, definitions: Mapping[Value, Statement]) -> _Sum:
    """Only the low 32 bits of an index matter, so conversions can be ignored."""
    terms: collections.Counter[Value] = collections.Counter()
    number, pending = 0, [index]
    while pending:
        x = definitions.get(value := pending.pop())
        is_wide = isinstance(x, Instruction) and all(
            y.dtype.kind != "float" and y.dtype.numpy.itemsize >= 4 for y in (value, *x.operands)
        )
        if value.constant is not None:
            number += value.constant
        elif (
            isinstance(x, Instruction)
            and is_wide
            and x.operation in ("+", "cast", "index", "offset")
            and len(terms) < 16
        ):
            pending += x.operands[: 2 if x.operation == "+" else 1]
        else:
            terms[value] += 1
    return frozenset(terms.items()), number


def _bring_together(statements: list[Statement], first: Instruction, second: Instruction) -> bool:
    """Moves the second load up to the first, along with the work on its index, if that can be."""
    start, stop = statements.index(first), statements.index(second)
    needed, moving, staying = {*second.operands}, list[Statement](), list[Statement]()
    for x in reversed(statements[start:stop]):
        is_needed = not needed.isdisjoint(results_of(x))
        if is_needed and not (
            isinstance(x, Instruction) and OPS[x.operation].effects is Effect.NONE
        ):
            return False
        needed.update(operands_of(x) if is_needed else ())
        (moving if is_needed else staying).insert(0, x)
    if instructions(staying, "fail"):  # A CHECK may be what makes the second index valid.
        return False
    statements[start : stop + 1] = [*moving, first, second, *staying[1:]]
    return True
