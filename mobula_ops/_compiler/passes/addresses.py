"""Works out what each pointer can point to, and turns its accesses into those of named things.

A local object whose slots are always reached at constant offsets becomes one variable for each
slot. Any other becomes one memory for each dtype in it. An access through a pointer that is chosen
at run time becomes a chain of Ifs.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ..._dtypes import INT64, DType
from ..folding import folded
from ..ir import (
    REGION,
    If,
    Instruction,
    Memory,
    Region,
    Role,
    Statement,
    Value,
    Variable,
    constant,
    steps,
)
from ..request import Refusal
from .copying import Copier

_ACCESSES = ("load_at", "store_at", "add_at", "atomic_add_at")
# The constants that a value may equal, or None if it may be anything.
_Options = frozenset[Value] | None
_NOTHING: frozenset[Value] = frozenset()


def with_named_memory(
    statements: Sequence[Statement],
    regions: Sequence[Region],
    unordered: Iterable[Sequence[Sequence[Statement]]],
) -> list[Statement]:
    """Each item of `unordered` has one expression's operands, which may run in any order."""
    analysis = _Analysis(steps(statements), regions)
    for operands in unordered:
        analysis.refuse_conflicts(operands)
    namer = _Namer(analysis)
    namer.copy(statements)
    return namer.statements


class _Analysis:
    """Finds the constants that each integer may equal. The order of the steps plays no part."""

    def __init__(self, all_steps: Sequence[Instruction], regions: Sequence[Region]) -> None:
        self._regions = {region.number: region for region in regions}
        self.accesses = dict.fromkeys(x for x in all_steps if x.operation in _ACCESSES)
        integral = [step for step in all_steps if not _is_about_floats(step)]
        # What each value or variable may hold. A float, or a parameter, may be anything.
        self._options: dict[Any, _Options] = {s.result: _NOTHING for s in integral if s.result}
        # The same for each region and dtype, by offset. An offset of None may be any.
        self._slots: dict[object, dict[Any, _Options]] = collections.defaultdict(dict)
        while sum(map(self._visit, integral)):
            pass

    def regions_of(self, access: Instruction) -> list[Region]:
        options = self.options(access.operands[0])
        if options is None:
            raise Refusal(access.place, "it cannot be told what this pointer points to")
        numbers = sorted(value.constant for value in options if value.constant)
        found = (self._regions[number] for number in numbers)
        return [x for x in found if x.memory is None or x.memory.dtype is dtype_of(access)]

    def offset_of(self, access: Instruction) -> int | None:
        options = self.options(access.operands[1])
        return next(iter(options)).constant if options else None

    def options(self, value: Value) -> _Options:
        return self._options.get(value) if value.constant is None else frozenset([value])

    def refuse_conflicts(self, operands: Sequence[Sequence[Statement]]) -> None:
        # Steps that stood after a jump are gone.
        accesses = [[x for x in steps(operand) if x in self.accesses] for operand in operands]
        for ours, theirs in itertools.permutations(accesses, 2):
            writes = [step for step in ours if step.operation != "load_at"]
            written = {(x, self.offset_of(step)) for step in writes for x in self.regions_of(step)}
            regions = {region for region, _ in written}
            for step in theirs if written else ():
                offset = self.offset_of(step)
                for x in regions.intersection(self.regions_of(step)):
                    if offset is None or written & {(x, offset), (x, None)}:
                        raise Refusal(
                            step.place,
                            f"one operand changes '{x.name}' and another uses it, in an order that "
                            "differs between compilers",
                        )

    def _visit(self, step: Instruction) -> bool:
        """Returns whether anything new was learnt."""
        operands = [*map(self.options, step.operands)]
        if step.operation == "write":
            return _join(self._options, step.target, operands[0])
        if step.operation in _ACCESSES and _NOTHING in operands[:2]:
            return False
        if step.operation in _ACCESSES and step.operation != "load_at":
            value = operands[2] if step.operation == "store_at" else None
            slots = [self._slots[region, dtype_of(step)] for region in self.regions_of(step)]
            grew = [_join(x, self.offset_of(step), value) for x in slots]
        else:
            sources = self._sources(step, operands) if step.result else []
            grew = [_join(self._options, step.result, x) for x in sources]
        return any(grew)

    def _sources(self, step: Instruction, operands: Sequence[_Options]) -> list[_Options]:
        if step.operation == "read":
            return [self._options.get(step.target, _NOTHING)]
        if step.operation == "select":
            return [*operands[1:]]
        if step.operation == "load_at":
            offset, found = self.offset_of(step), []
            for region in self.regions_of(step):
                slots = {None: None} if region.memory else self._slots[region, dtype_of(step)]
                found += [x for k, x in slots.items() if None in (k, offset) or k == offset]
            return found
        if _NOTHING in operands:
            return []
        values = [next(iter(x)) for x in operands if x and len(x) == 1]
        is_known = step.result and values and len(values) == len(operands)
        result = folded(step.operation, values, step.result.dtype) if is_known else None  # type: ignore[union-attr]
        return [frozenset([result]) if result else None]


def _join(table: dict[Any, _Options], key: Any, more: _Options) -> bool:
    """Adds to a key's options, and returns whether they grew. Only a region may have several."""
    old = table.get(key, _NOTHING)
    new = None if old is None or more is None else old | more
    if new and len(new) > 1 and next(iter(new)).dtype is not REGION:
        new = None
    table[key] = new
    return new != old


def _is_about_floats(step: Instruction) -> bool:
    subject = step.result or (step.operands[-1] if step.operands else None)
    return subject is None or subject.dtype.is_float


def dtype_of(access: Instruction) -> DType:
    return (access.result or access.operands[2]).dtype


class _Namer(Copier):
    def __init__(self, analysis: _Analysis) -> None:
        super().__init__()
        self._analysis = analysis
        reached = [(x, step) for step in analysis.accesses for x in analysis.regions_of(step)]
        self._indexed = {
            x for x, step in reached if x.size > 1 and analysis.offset_of(step) is None
        }
        # What stands for the slots of each local region.
        self._parts: dict[Region, dict[object, Any]] = collections.defaultdict(dict)
        for region, step in reached:
            self._part(region, step)

    def _part(self, region: Region, access: Instruction) -> Memory | Variable:
        if region.memory:
            return region.memory
        dtype, parts = dtype_of(access), self._parts[region]
        if region in self._indexed:
            return parts.setdefault(dtype, Memory(region.name or "values", dtype, Role.LOCAL))  # type: ignore[no-any-return]
        offset = (self._analysis.offset_of(access) or 0) if region.size > 1 else 0
        field = region.slot_names[offset] if 0 <= offset < len(region.slot_names) else ""
        name = "_".join(filter(None, [region.name, field])) if region.name else ""
        return parts.setdefault((dtype, offset), Variable(dtype, name))  # type: ignore[no-any-return]

    def copy_step(self, step: Instruction) -> None:
        if step.operation == "allocate":
            for part in self._parts[step.target].values():
                if isinstance(part, Variable):
                    self.write(part, constant(0, part.dtype))
                else:
                    self.emit("declare", constant(step.target.size, INT64), target=part)
        elif step.operation in _ACCESSES:
            loaded = self.variable(step.result.dtype) if step.result else None
            self._access_one_of(self._analysis.regions_of(step), step, loaded)
            if step.result and loaded:
                self.define(step.result, self.read(loaded))
        else:
            super().copy_step(step)

    def _access_one_of(
        self, regions: Sequence[Region], step: Instruction, loaded: Variable | None
    ) -> None:
        if len(regions) > 1:
            number = constant(regions[0].number, REGION)
            is_first = self.compute("==", self.new(step.operands[0]), number)
            with self.block() as then:
                self._access_one_of(regions[:1], step, loaded)
            with self.block() as otherwise:
                self._access_one_of(regions[1:], step, loaded)
            self.statements.append(If(is_first, then, otherwise))
        elif regions:
            result = self._access(self._part(regions[0], step), step)
            if loaded:
                self.write(loaded, result)

    def _access(self, part: Memory | Variable, step: Instruction) -> Any:
        operation = step.operation.removesuffix("_at")
        _, offset, *value = map(self.new, step.operands)
        if isinstance(part, Memory):
            if value and part.role is Role.INPUT:
                raise Refusal(step.place, f"it writes to the input '{part.name}'")
            dtype = None if value else part.dtype
            return self.emit(operation, offset, *value, dtype=dtype, target=part)
        if operation == "load":
            return self.read(part)
        is_sum = operation != "store"
        return self.write(part, self.compute("+", self.read(part), *value) if is_sum else value[0])
