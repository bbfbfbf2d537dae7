"""Checks the arguments of a kernel call, and turns them into the call's slots."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

from .. import _upward, config
from .._dtypes import UINT64
from .._errors import ArgumentTypeError, ArgumentValueError, MobulaError, OperatorError, restated
from .._memory.protocol import CPU, Array, Device, MemoryAdapter
from .._memory.registry import memory_adapter_for, memory_adapter_of
from .._memory.strided import Borrowed, make_dense
from .._memory.unavailable import Unavailable
from .._source.facts import Facts
from .._source.signature import Form, Parameter, Signature
from .binding import ABSENT
from .deduction import Kind
from .scalars import fitted, read_address, read_number
from .slots import HEADER, NO_SEED_ARRAY, Specialisation, header_flags
from .threads import thread_count

_NUMBER, _POINTER, _VIEW, _STRUCT = Form.NUMBER, Form.POINTER, Form.VIEW, Form.STRUCT
_RANDOM = Form.RANDOM


def _for_kernel(value: Any, writes: bool) -> Any:
    """The array that a kernel gets for this argument. What is no array at all stays as it is."""
    if adapter := memory_adapter_for(type(value)):
        return adapter.for_kernel(value, writes)
    from .._memory.foreign import borrowed

    view = None if isinstance(value, Unavailable) else borrowed(value)
    return value if view is None else view


class Arguments:
    """The checked arguments of one call. This object keeps alive all that the slots point to."""

    __slots__ = (
        "_arrays",
        "_items",
        "_loans",
        "_signature",
        "device",
        "has_overlap",
        "kinds",
        "takes_one_thread",
    )

    def __init__(self, signature: Signature, values: Sequence[Any], adapter: Any = None) -> None:
        """With an adapter, each array is only a Description, and its address is left as 0."""
        self._signature = signature
        self._arrays: list[Borrowed] = []
        # The arrays whose addresses are inside struct arguments.
        self._loans: list[tuple[MemoryAdapter, Array]] = []
        self._items: list[Any] = []
        self.kinds: list[Kind] = []
        self.device: Device = CPU
        self.takes_one_thread = self.has_overlap = False
        for parameter, value in zip(signature.parameters, values, strict=True):
            try:
                item, kind = self._read(parameter, value, adapter)
            except MobulaError as error:
                raise self._about(parameter.name, error) from error.__cause__
            self._items.append(item)
            self.kinds.append(kind)

    def _read(self, parameter: Parameter, value: Any, adapter: Any) -> tuple[Any, Kind]:
        form = parameter.type.form
        if value is ABSENT:
            return ABSENT, None
        if form is _NUMBER:
            number, dtype = read_number(value)
            return number, dtype or type(number)
        if form is _RANDOM and not getattr(value, "shape", ()):
            return fitted(read_number(value)[0], UINT64), None
        if value is None and form is not _VIEW:
            if parameter.accepts_none:
                return ABSENT, None
            raise ArgumentTypeError("is None, which only a pointer that defaults to nullptr takes.")
        if form is _STRUCT:
            return _upward.make_struct(parameter.type.element, value, self._loans), None
        if not parameter.type.is_array:
            return read_address(value), None
        if adapter and value is not None:
            description = value
        else:
            value = _for_kernel(value, not parameter.type.const)
            adapter = memory_adapter_of(value)
            description = adapter.describe(value)
        if not self._arrays:
            self.device = description.device
            if self.device.kind not in ("cpu", "cuda"):
                raise ArgumentValueError(f"is on {self.device}, where no kernel can run. Move it.")
        elif description.device != self.device:
            raise ArgumentValueError(
                f"is on {description.device}, but '{self._arrays[0].name}' is on {self.device}. "
                "Move one of them."
            )
        writes = not parameter.type.const
        array = Borrowed(parameter.name, value, adapter, description, writes, is_view=form is _VIEW)
        self._arrays.append(array)
        return array, (description.dtype, len(description.shape))

    def integers(self) -> list[int]:
        return [item for item in self._items if type(item) is int]

    def runs_in_order(self, facts: Facts, is_bare: bool) -> bool:
        """Whether the caller has asked for one thread. A function always runs on one."""
        if not self._signature.is_kernel:
            return True
        first = self._items[0]
        if isinstance(first, Borrowed):
            return facts.counts_threads and math.prod(first.description.shape) <= 1
        is_count = self._signature.may_count_threads and type(first) is int
        return is_count and first == 1 and (is_bare or facts.counts_threads)

    def adapter(self) -> MemoryAdapter | None:
        """That of the first array."""
        return self._arrays[0].adapter if self._arrays else None

    def writes_floats(self) -> bool:
        return any(array.writes and array.description.dtype.is_float for array in self._arrays)

    def refuse_lost_gradients(self, values: Sequence[Any]) -> None:
        """Raises if autograd is following an argument, and the kernel may write floats."""
        floats_in_structs = self._writes_structs() and any(
            adapter.describe(array).dtype.is_float for adapter, array in self._loans
        )
        if not (floats_in_structs or self.writes_floats()):
            return
        signature = self._signature
        pairs = zip(signature.parameters, values, strict=True)
        labelled = [(f"parameter '{parameter.name}'", value) for parameter, value in pairs]
        for label, value in labelled + [("an array in a struct", x) for _, x in self._loans]:
            adapter = memory_adapter_for(type(value))
            if tracking := adapter and adapter.tracking(value):
                raise ArgumentValueError(
                    f"{signature.name}(): {label} {tracking}, but autograd cannot follow a bare "
                    "kernel call. Make the kernel an operator, as with mobula.from_kernel, or "
                    "detach the array, or turn recording off for the call."
                )

    def _writes_structs(self) -> bool:
        """The arrays behind a struct count as written, unless every struct parameter is const."""
        return bool(self._loans) and any(
            p.type.form is _STRUCT and not p.type.const for p in self._signature.parameters
        )

    def architecture(self) -> str:
        return self._arrays[0].adapter.architecture(self.device)

    def _queue(self) -> tuple[int, bool]:
        """The GPU's stream, and whether to wait for it afterwards."""
        first, *others = self._arrays
        stream = first.adapter.stream(self.device)
        for other in others:
            if other.adapter is not first.adapter and other.adapter.stream(self.device) != stream:
                raise ArgumentValueError(
                    f"{self._signature.name}(): '{first.name}' and '{other.name}' belong to "
                    "frameworks that are on different streams. Use one framework, or one stream."
                )
        return stream, config.DEBUG or any(a.adapter.has_private_streams for a in self._arrays)

    def _has_separate_inputs(self) -> bool:
        """Arrays that have no addresses yet count as overlapping."""
        outputs = [array for array in self._arrays if array.writes]
        return not any(x.overlaps(y) for x in self._arrays if not x.writes for y in outputs)

    def slots(self, found: Specialisation, origin: int, report: int, is_bare: bool) -> bytes:
        signature, (resolved, layout, _, _, facts) = self._signature, found
        adapters = [array.adapter for array in self._arrays]
        adapters += [adapter for adapter, _ in self._loans]
        stream, waits = (0, False) if self.device == CPU else self._queue()
        if self.device != CPU:
            threads = 0 if self._has_separate_inputs() else 1
        else:
            threads = 1 if self.takes_one_thread else thread_count(adapters)
            origin = config.MIN_PARALLEL_WORK
        slots: list[int | float] = [0] * layout.count
        flags = header_flags(facts, is_bare, waits, self.has_overlap and self.device == CPU)
        slots[: len(HEADER)] = threads, self.device.number, stream, report, origin, flags
        for k, (parameter, item) in enumerate(zip(signature.parameters, self._items, strict=True)):
            form, dtype = parameter.type.form, resolved.dtypes[k]
            if item is ABSENT:
                continue
            if form is _POINTER:
                layout.put(slots, k, item.address)
                slots[layout.sizes[k]] = math.prod(item.description.shape)
            elif form is _RANDOM and not isinstance(item, Borrowed):
                layout.put(slots, k, *NO_SEED_ARRAY, item)
            elif form is _VIEW or form is _RANDOM:
                layout.put(slots, k, item.address, *item.description.shape)
            elif form is _STRUCT:
                layout.put(slots, k, ctypes.addressof(item), ctypes.sizeof(item))
            else:
                try:
                    layout.put(slots, k, item if dtype is None else fitted(item, dtype))
                    if k == 0 and item < 0 and signature.is_kernel and facts.counts_threads:
                        raise ArgumentValueError(f"is {item}, but a count cannot be negative.")
                except MobulaError as error:
                    raise self._about(parameter.name, error) from None
        return layout.pack(*slots)

    def borrow(self) -> list[Borrowed]:
        """Takes the arrays' addresses. That must come just before the launch, as they go stale."""
        any_strided = False
        for array in self._arrays:
            try:
                address = array.adapter.address(array.array, array.writes)
            except MobulaError as error:
                raise self._about(array.name, error) from None
            if 0 not in array.description.shape:
                array.address, array.strides = address, array.adapter.strides(array.array)
                any_strided |= array.strides is not None
        if any_strided:
            make_dense(self._signature.name, self._arrays)
        return self._arrays

    def give_back(self) -> None:
        """Passes the kernel's writes on to the arrays. A failed kernel may have written too."""
        for array in self._arrays:
            if array.writes:
                if array.copy is not None:
                    array.write_back()
                array.adapter.mark_written(array.array)
        if self._writes_structs():
            for adapter, lent in self._loans:
                adapter.mark_written(lent)

    def _about(self, name: str, error: MobulaError) -> MobulaError:
        separator = ":" if isinstance(error, OperatorError) else ""
        return restated(error, f"{self._signature.name}(): parameter '{name}'{separator}")
