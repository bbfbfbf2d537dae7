"""Works out what each pointer can point to, and turns its accesses into those of named things.

A local object whose slots are always reached at constant offsets becomes one variable for each
slot. Any other becomes one memory for each dtype in it. If that is only looked up, as a View is by
`x.shape(axis)`, it gets the variables too, so that later passes still know its integers.

An access through a pointer that is chosen at run time becomes a chain of Ifs.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._dtypes import BOOL, INT64, DType
from ..ir import (
    REGION,
    Check,
    If,
    Instruction,
    Loop,
    Memory,
    Message,
    Program,
    Region,
    Role,
    Statement,
    Value,
    Variable,
    constant,
    instructions,
    results_of,
    targets,
    walk,
)
from ..ops import ADDITIONS, OPS
from ..request import Refusal
from .copying import Copier

_FETCHES = ("fetch_add_at", "compare_exchange_at")
_ACCESSES = ("load_at", "store_at", "add_at", "atomic_add_at", *_FETCHES)
# The constants that a value may equal, or None if it may be anything.
_Options = frozenset[Value] | None
_MOVED = "For a derived gradient, no pointer into a std::vector may outlive its std::move."
_NOTHING: frozenset[Value] = frozenset()


def name_memory(program: Program) -> Program:
    analysis = Pointers(instructions(program.body), program.regions)
    for operands in program.unordered:
        analysis.refuse_conflicts(operands)
    if any(x.is_on_heap for x in program.regions):
        for loop in (x for x in walk(program.body) if isinstance(x, Loop)):
            analysis.refuse_escapes(loop)
    namer = _Namer(analysis)
    namer.copy(program.body)
    return replace(program, body=namer.statements, regions=(), unordered=())


class Pointers:
    """Finds the constants that each integer may equal. The order of statements plays no part."""

    def __init__(self, all_instructions: Sequence[Instruction], regions: Sequence[Region]) -> None:
        self._regions = {region.number: region for region in regions}
        self.accesses = dict.fromkeys(x for x in all_instructions if x.operation in _ACCESSES)
        self.expiries = [x for x in all_instructions if x.operation == "expire"]
        integral = [x for x in all_instructions if not _is_about_floats(x)]
        # What each value or variable may hold. A float, or a parameter, may be anything.
        self._options: dict[Any, _Options] = {s.result: _NOTHING for s in integral if s.result}
        # The same for each region and dtype, by offset. An offset of None may be any.
        self._slots: dict[object, dict[Any, _Options]] = collections.defaultdict(dict)
        while sum(map(self._visit, integral)):
            pass

    def named_by(self, access: Instruction) -> list[Region]:
        """The regions that its first operand may be."""
        options = self.options(access.operands[0])
        if options is None:
            raise Refusal(access.place, "it cannot be told what this pointer points to")
        numbers = sorted(value.constant for value in options if value.constant)
        return [self._regions[number] for number in numbers]

    def regions_of(self, access: Instruction) -> list[Region]:
        # A 16-bit argument may be reached as float32.
        found, wide = self.named_by(access), dtype_of(access).accumulator
        return [x for x in found if x.memory is None or x.memory.dtype.accumulator is wide]

    def offset_of(self, access: Instruction) -> int | None:
        options = self.options(access.operands[1])
        return next(iter(options)).constant if options else None

    def options(self, value: Value) -> _Options:
        return self._options.get(value) if value.constant is None else frozenset([value])

    def refuse_conflicts(self, operands: Sequence[Sequence[Statement]]) -> None:
        # Instructions that stood after a jump are gone.
        accesses = [[x for x in instructions(part) if x in self.accesses] for part in operands]
        for ours, theirs in itertools.permutations(accesses, 2):
            writes = [x for x in ours if x.operation != "load_at"]
            written = {
                (x, self.offset_of(write)) for write in writes for x in self.regions_of(write)
            }
            regions = {region for region, _ in written}
            for access in theirs if written else ():
                offset = self.offset_of(access)
                for x in regions.intersection(self.regions_of(access)):
                    if offset is None or written & {(x, offset), (x, None)}:
                        raise Refusal(
                            access.place,
                            f"one operand changes '{x.name}' and another uses it, in an order that "
                            "differs between compilers",
                        )

    def refuse_escapes(self, loop: Loop) -> None:
        """One region stands for all that an allocation gives, so each must end before the next."""
        own = targets([loop], Region, "allocate", "allocate_slots")
        on_heap = {constant(x.number, REGION) for x in own if x.is_on_heap}
        for store in instructions([loop], "store_at") if on_heap else ():
            is_pointer = on_heap.intersection(self.options(store.operands[2]) or ())
            if is_pointer and any(x not in own for x in self.regions_of(store)):
                raise Refusal(store.place, "an array that is made in a loop outlives its iteration")

    def _visit(self, instruction: Instruction) -> bool:
        """Returns whether anything new was learnt."""
        operands = [*map(self.options, instruction.operands)]
        if instruction.operation == "write":
            return _join(self._options, instruction.target, operands[0])
        if instruction.operation in _ACCESSES and _NOTHING in operands[:2]:
            return False
        if instruction.operation in _ACCESSES and instruction.operation != "load_at":
            value = operands[2] if instruction.operation == "store_at" else None
            slots = [self._slots[x, dtype_of(instruction)] for x in self.regions_of(instruction)]
            grew = [_join(x, self.offset_of(instruction), value) for x in slots]
            grew += [_join(self._options, x, None) for x in results_of(instruction)]
        else:
            sources = self._sources(instruction, operands) if instruction.result else []
            grew = [_join(self._options, instruction.result, x) for x in sources]
        return any(grew)

    def _sources(self, instruction: Instruction, operands: Sequence[_Options]) -> list[_Options]:
        if instruction.operation == "read":
            return [self._options.get(instruction.target, _NOTHING)]
        if instruction.operation == "select":
            return [*operands[1:]]
        if instruction.operation == "load_at":
            offset, dtype, found = self.offset_of(instruction), dtype_of(instruction), []
            for region in self.regions_of(instruction):
                is_unknown = region.memory or region.is_of_block
                slots = {None: None} if is_unknown else self._slots[region, dtype]
                found += [x for k, x in slots.items() if None in (k, offset) or k == offset]
            return found
        if _NOTHING in operands:
            return []
        values = [next(iter(x)) for x in operands if x and len(x) == 1]
        if not values or len(values) < len(operands):
            return [None]
        result = OPS[instruction.operation].folded(values, dtype_of(instruction))
        return [frozenset([result]) if result else None]


def _join(table: dict[Any, _Options], key: Any, more: _Options) -> bool:
    """Adds to a key's options, and returns whether they grew. Only a region may have several."""
    old = table.get(key, _NOTHING)
    new = None if old is None or more is None else old | more
    if new and len(new) > 1 and next(iter(new)).dtype is not REGION:
        new = None
    table[key] = new
    return new != old


def _is_about_floats(instruction: Instruction) -> bool:
    subject = instruction.result or (instruction.operands[-1] if instruction.operands else None)
    return subject is None or subject.dtype.is_float


def dtype_of(access: Instruction) -> DType:
    return (access.result or access.operands[2]).dtype


class _Namer(Copier):
    def __init__(self, analysis: Pointers) -> None:
        super().__init__()
        self._analysis = analysis
        reached = [(x, access) for access in analysis.accesses for x in analysis.regions_of(access)]
        self._indexed = {
            x for x, access in reached if x.size > 1 and analysis.offset_of(access) is None
        }
        self._indexed |= {
            x
            for x, access in reached
            if x.is_on_heap or x.is_of_block or access.operation in _FETCHES
        }
        self._looked_up = self._indexed - {
            x
            for x, access in reached
            if x.is_on_heap
            or x.is_of_block
            or (
                access.operation != "load_at"
                and (access.operation != "store_at" or analysis.offset_of(access) is None)
            )
        }
        expiring = (y for x in analysis.expiries for y in analysis.named_by(x))
        self._has_expired = {x: Variable(BOOL) for x in expiring}
        # What stands for the slots of each local region.
        self._parts: dict[Region, dict[object, Any]] = collections.defaultdict(dict)
        for region, access in reached:
            self._part(region, access)

    def _part(self, region: Region, access: Instruction) -> Memory | Variable:
        if region.memory:
            return region.memory
        dtype, parts = dtype_of(access), self._parts[region]
        is_known = self._analysis.offset_of(access) is not None and not dtype.is_float
        has_variable = is_known and access.result and region in self._looked_up
        if region in self._indexed and not has_variable:
            memory = Memory(region.name or "values", dtype, Role.LOCAL, is_zeroed=region.is_zeroed)
            memory.is_of_block = region.is_of_block
            memory.is_sized_by_launch = region.is_dynamic_shared
            return parts.setdefault(dtype, memory)  # type: ignore[no-any-return]
        offset = (self._analysis.offset_of(access) or 0) if region.size > 1 else 0
        field = region.slot_names[offset] if 0 <= offset < len(region.slot_names) else ""
        name = "_".join(filter(None, [region.name, field])) if region.name else ""
        return parts.setdefault((dtype, offset), Variable(dtype, name))  # type: ignore[no-any-return]

    def copy_instruction(self, old: Instruction) -> None:
        if isinstance(region := old.target, Region):
            size = self.new(old.operands[0]) if region.is_on_heap else constant(region.size, INT64)
            for part in self._parts[region].values():
                if isinstance(part, Variable):
                    self.write(part, constant(0, part.dtype))
                else:
                    self.emit("declare", size, target=part)
            if flag := self._has_expired.get(region):
                self.write(flag, constant(False, BOOL))
        elif old.operation == "expire":
            for x in self._analysis.named_by(old):
                is_this = self.compute("==", self.new(old.operands[0]), constant(x.number, REGION))
                flag = self._has_expired[x]
                self.write(flag, self.compute("|", self.read(flag), is_this))
        elif old.operation in _ACCESSES:
            if constant(0, REGION) in (self._analysis.options(old.operands[0]) or ()):
                self.compute("non_null", self.new(old.operands[0]), target=Check("a pointer"))
            loaded = self.variable(old.result.dtype) if old.result else None
            self._access_one_of(self._analysis.regions_of(old), old, loaded)
            if old.result and loaded:
                self.define(old.result, self.read(loaded))
        else:
            super().copy_instruction(old)

    def _access_one_of(
        self, regions: Sequence[Region], access: Instruction, loaded: Variable | None
    ) -> None:
        if len(regions) > 1:
            number = constant(regions[0].number, REGION)
            is_first = self.compute("==", self.new(access.operands[0]), number)
            with self.block() as then:
                self._access_one_of(regions[:1], access, loaded)
            with self.block() as otherwise:
                self._access_one_of(regions[1:], access, loaded)
            self.statements.append(If(is_first, then, otherwise))
        elif regions:
            if flag := self._has_expired.get(regions[0]):
                with self.only_if(self.read(flag)):
                    self.emit("fail", target=Message((_MOVED,)))
            part = self._part(regions[0], access)
            if isinstance(part, Variable):
                self._check_slot(regions[0], access)
            result = self._access(part, access)
            if loaded:
                self.write(loaded, result)
            elif regions[0] in self._looked_up:
                slot = dtype_of(access), self._analysis.offset_of(access)
                if variable := self._parts[regions[0]].get(slot):
                    self._access(variable, access)

    def _check_slot(self, region: Region, access: Instruction) -> None:
        """An access to a memory gets its check later, but a variable will have no index by then."""
        known = self._analysis.offset_of(access)
        slot = self.new(access.operands[1]) if known is None else constant(known, INT64)
        subject = f"'{region.name}'" if region.name else "a temporary object"
        self.compute("offset", slot, constant(region.size, INT64), target=Check(subject))

    def _access(self, part: Memory | Variable, access: Instruction) -> Any:
        operation = access.operation.removesuffix("_at")
        _, offset, *value = map(self.new, access.operands)
        if isinstance(part, Memory):
            if value and not part.role.is_writable:
                raise Refusal(access.place, f"it writes to the input '{part.name}'")
            dtype = part.dtype.accumulator if operation in ADDITIONS else part.dtype
            operands = offset, *(self.cast(x, dtype) for x in value)
            if access.result is None:
                return self.emit(operation, *operands, target=part)
            result = self.emit(operation, *operands, dtype=dtype, target=part)
            return self.cast(result, access.result.dtype)
        if operation == "load":
            return self.read(part)
        is_sum = operation != "store"
        return self.write(part, self.compute("+", self.read(part), *value) if is_sum else value[0])
