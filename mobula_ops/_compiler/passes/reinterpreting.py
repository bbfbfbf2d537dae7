"""Keeps each object that is seen as several types in one dtype, and converts its accesses.

A float that is only moved as an integer, as in a copy by way of an int4, keeps its gradient.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from ..._dtypes import BOOL, DTYPES, INT64, DType
from ..analysis.activity import influenced
from ..analysis.liveness import Needs
from ..building import Builder
from ..ir import (
    Instruction,
    Memory,
    Program,
    Region,
    Role,
    Statement,
    Value,
    constant,
    instructions,
    replaced,
    targets,
)
from ..request import Refusal
from .addresses import Pointers, dtype_of
from .copying import Copier
from .simplifying import simplified

# For each byte of a value, from the lowest: the value and the byte that it is. None is a zero.
_Bytes = Sequence[tuple[Value, int] | None]


def convert_accesses(program: Program) -> Program:
    marks = instructions(program.body, "reinterpret")
    dynamic = [x for x in program.regions if x.is_dynamic_shared]
    if not (marks or dynamic):
        return program
    pointers = Pointers(instructions(program.body), program.regions)
    seen: dict[Region, set[DType]] = {x: set() for x in dynamic}
    seen |= {y: set() for x in marks for y in pointers.named_by(x)}
    for access in pointers.accesses:
        for region in seen.keys() & pointers.named_by(access):
            seen[region].add(dtype_of(access))
    kept = {x: _storage(x, dtypes) for x, dtypes in seen.items() if dtypes}
    changes: dict[Statement, list[Statement]] = {x: [] for x in marks}
    for x in instructions(program.body, "allocate", "allocate_slots"):
        if x.target in kept:
            changes[x] = _resized(x, kept[x.target])
    for access in pointers.accesses:
        dtypes = {kept.get(x, dtype_of(access)) for x in pointers.named_by(access)}
        if len(dtypes) > 1:
            raise Refusal(access.place, "a pointer is cast, and may point to different types")
        if dtypes - {dtype_of(access)}:
            changes[access] = _Converter(access, *dtypes).statements
    return replace(program, body=replaced(program.body, changes))


def _storage(region: Region, seen: set[DType]) -> DType:
    if region.memory:
        return region.memory.dtype
    # A bool could not keep a byte of another type.
    able = {_unsigned(x) if x is BOOL and len(seen) > 1 else x for x in seen}
    return min(able, key=lambda x: (_size(x), not x.is_float, x.name))


def _resized(allocation: Instruction, dtype: DType) -> list[Statement]:
    """This also changes the region, whose slots then have the dtype."""
    region, code = allocation.target_as(Region), Builder()
    code.place, sizes = allocation.place, {*map(_size, region.dtypes)} or {1}
    if len(sizes) > 1:
        raise Refusal(code.place, f"'{region.name}' is seen as another type, but its fields differ")
    before = sizes.pop()
    region.size, region.slot_names = region.size * before // _size(dtype), ()
    counts = (code.compute("*", x, constant(before, INT64)) for x in allocation.operands)
    operands = tuple(code.compute("/", x, constant(_size(dtype), INT64)) for x in counts)
    return [*code.statements, replace(allocation, operands=operands)]


class _Converter(Builder):
    """Writes one access as accesses to the slots of another dtype."""

    def __init__(self, access: Instruction, kept: DType) -> None:
        super().__init__()
        self.place, self._kept, wanted = access.place, kept, dtype_of(access)
        self._region, offset, *values = access.operands
        count, operation = _size(wanted) // _size(kept), access.operation
        if operation == "compare_exchange_at" and count == 1:
            given = (self._as(x, kept) for x in values)
            result = self.compute(operation, self._region, offset, *given)
        elif operation == "load_at":
            result = self._joined(offset, wanted) if count else self._part(offset, wanted)
        elif operation in ("store_at", "add_at") and count:
            if operation == "add_at":
                values = [
                    self.compute("+", self._as(self._joined(offset, wanted), wanted), *values)
                ]
            self._split(offset, *values)
        else:
            raise Refusal(self.place, f"it updates an array of {kept} as {wanted}")
        if access.result:
            operands = (self._as(result, wanted),)
            self.statements.append(Instruction("cast", operands, access.result, None, self.place))

    def _as(self, value: Value, dtype: DType) -> Value:
        is_plain = value.dtype is dtype or not (value.dtype.is_float or dtype.is_float)
        return self.emit("cast" if is_plain else "bit_cast", value, dtype=dtype)  # type: ignore[no-any-return]

    def _slots(self, offset: Value, dtype: DType) -> list[tuple[Value, Value]]:
        """The offset of each slot of a number, and how far its bits are shifted."""
        count = _size(dtype) // _size(self._kept)
        first = self.compute("*", offset, constant(count, INT64))
        steps = (
            (constant(k, INT64), constant(8 * k * _size(self._kept), INT64)) for k in range(count)
        )
        return [(self.compute("+", first, k), shift) for k, shift in steps]

    def _bits_at(self, slot: Value) -> Value:
        element = self.emit("load_at", self._region, slot, dtype=self._kept)
        return self._as(element, _unsigned(self._kept))

    def _joined(self, offset: Value, dtype: DType) -> Value:
        parts = (
            self.compute("<<", self.cast(self._bits_at(slot), _unsigned(dtype)), shift)
            for slot, shift in self._slots(offset, dtype)
        )
        return functools.reduce(functools.partial(self.compute, "|"), parts)

    def _part(self, offset: Value, dtype: DType) -> Value:
        count = constant(_size(self._kept) // _size(dtype), INT64)
        shift = self.compute(
            "*", self.compute("%", offset, count), constant(8 * _size(dtype), INT64)
        )
        whole = self._bits_at(self.compute("/", offset, count))
        return self.cast(self.compute(">>", whole, shift), _unsigned(dtype))

    def _split(self, offset: Value, value: Value) -> None:
        bits = self._as(value, _unsigned(value.dtype))
        for slot, shift in self._slots(offset, value.dtype):
            part = self.cast(self.compute(">>", bits, shift), _unsigned(self._kept))
            self.emit("store_at", self._region, slot, self._as(part, self._kept))


def cancel_bit_casts(program: Program) -> Program:
    if not instructions(program.body, "bit_cast"):
        return program
    return replace(program, body=simplified(program.body, _ByteFollower))


class _ByteFollower(Copier):
    """Replaces each value that has all the bytes of an earlier one of its type."""

    def __init__(self) -> None:
        super().__init__()
        self._bytes: dict[Value, _Bytes] = {}

    def copy_instruction(self, old: Instruction) -> None:
        super().copy_instruction(old)
        if not (old.result and old.target is None and (found := self._moved(old, old.result))):
            return
        source = found[0] and found[0][0]
        if source and source.dtype is old.result.dtype and found == _own_bytes(source):
            self.copies[old.result] = source
        else:
            self._bytes[self.new(old.result)] = found

    def _moved(self, x: Instruction, result: Value) -> _Bytes | None:
        """The result's bytes, if the instruction only moves some."""
        if x.operation not in ("bit_cast", "cast", "<<", ">>", "|"):
            return None
        first, last, size = self.new(x.operands[0]), self.new(x.operands[-1]), _size(result.dtype)
        ours, theirs = (self._bytes.get(y) or _own_bytes(y) for y in (first, last))
        zeros, is_unsigned = [None] * size, first.dtype.kind == "uint"
        if x.operation == "bit_cast":
            return ours
        if x.operation == "cast":
            are_integers = "int" in first.dtype.kind and "int" in result.dtype.kind
            keeps_bytes = are_integers and (is_unsigned or size <= len(ours))
            return [*ours, *zeros][:size] if keeps_bytes else None
        if x.operation == "|":
            pairs = [*zip(ours, theirs, strict=True)]
            return None if any(map(all, pairs)) else [a or b for a, b in pairs]
        if last.constant is None or last.constant % 8 or not is_unsigned:
            return None
        count = last.constant // 8
        return (
            [*zeros[:count], *ours][:size]
            if x.operation == "<<"
            else [*ours, *zeros][count:][:size]
        )


def refuse_lost_gradients(program: Program) -> Program:
    """No gradient passes through an integer, so a result must not be made from an input's bits."""
    casts, body = instructions(program.body, "bit_cast"), program.body
    if not casts:
        return program
    arrays, needs = targets(body, Memory, "declare"), Needs(body)
    varied = influenced(body, [x for x in arrays if x.role is Role.INPUT and x.dtype.is_float])
    sources = {x for x in casts if x.operands[0] in varied}
    for x in (x for x in casts if x.result and x.result.dtype.is_float):
        reached = influenced(body, [x.result]) if sources & needs.of(x) else set()
        if any(y.role is Role.RESULT for y in reached.intersection(arrays)):
            raise Refusal(x.place, "it makes a float from the bits of another")
    return program


def _own_bytes(value: Value) -> _Bytes:
    return [(value, k) for k in range(_size(value.dtype))]


def _size(dtype: DType) -> int:
    return dtype.numpy.itemsize


def _unsigned(dtype: DType) -> DType:
    return DTYPES[f"uint{8 * _size(dtype)}"]
