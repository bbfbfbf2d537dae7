"""The Python half of a call: turns arguments into the slots that mobula/call.h describes."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from .. import config
from .._dtypes import DType
from .._errors import ArgumentTypeError, ArgumentValueError, MobulaError, OperatorError, restated
from .._source.signature import Form, Parameter, Signature
from ..glue.backend import Loan
from ..glue.cstruct import make_struct
from ..glue.protocol import CPU, Adapter, Device, Unavailable
from ..glue.registry import adapter_for_type, adapter_of
from .binding import ABSENT
from .deduction import Kind, Resolved
from .scalars import fitted, read_address, read_number
from .strided import Borrowed, make_dense
from .threads import thread_count

_NUMBER, _POINTER, _VIEW, _STRUCT = Form.NUMBER, Form.POINTER, Form.VIEW, Form.STRUCT
_WIRE_CODES = {"int": "q", "uint": "Q", "bool": "Q", "float": "d"}


def slot_layout(signature: Signature, resolved: Resolved) -> struct.Struct:
    codes = "qqQQqQ"
    for parameter, dtype, rank in zip(
        signature.parameters, resolved.dtypes, resolved.ranks, strict=True
    ):
        form = parameter.type.form
        codes += "Q" * (parameter.default is not None)
        codes += wire_code(dtype) if form is _NUMBER else "Q" + "q" * (rank + (form is _STRUCT))
    return struct.Struct("=" + codes)


def wire_code(dtype: DType | None) -> str:
    """What `struct` calls the type that a number, or with None an address, travels in."""
    return _WIRE_CODES[dtype.kind] if dtype else "Q"


def _stand_in(value: Any, adapter: Adapter | None, writes: bool) -> Any:
    """A view of a hosted or foreign array. Anything else stays as it is."""
    if adapter:
        return adapter.for_kernel(value, writes)
    from ..glue.foreign import borrowed

    view = None if isinstance(value, Unavailable) else borrowed(value)
    return value if view is None else view


class Arguments:
    """The values of one call. It keeps alive all that the slots point to."""

    __slots__ = ("_arrays", "_items", "_loans", "_signature", "device", "kinds", "takes_one_thread")

    def __init__(self, signature: Signature, values: Sequence[Any]) -> None:
        self._signature = signature
        self._arrays: list[Borrowed] = []
        self._loans: list[Loan] = []
        self._items: list[Any] = []
        self.kinds: list[Kind] = []
        self.device: Device = CPU
        self.takes_one_thread = False
        for parameter, value in zip(signature.parameters, values, strict=True):
            try:
                item, kind = self._read(parameter, value)
            except MobulaError as error:
                raise self._about(parameter.name, error) from error.__cause__
            self._items.append(item)
            self.kinds.append(kind)

    def _read(self, parameter: Parameter, value: Any) -> tuple[Any, Kind]:
        form = parameter.type.form
        if value is ABSENT:
            return ABSENT, None
        if form is _NUMBER:
            number, dtype = read_number(value)
            return number, dtype or type(number)
        if value is None and form is not _VIEW:
            if parameter.accepts_none:
                return ABSENT, None
            raise ArgumentTypeError("is None, which only a pointer that defaults to nullptr takes.")
        if form is _STRUCT:
            return make_struct(parameter.type.element, value, self._loans), None
        if form is not _POINTER and form is not _VIEW:
            return read_address(value), None
        adapter = adapter_for_type(type(value))
        if adapter is None or adapter.takes_numpy:
            value = _stand_in(value, adapter, not parameter.type.const)
            adapter = adapter_of(value)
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
        array = Borrowed(parameter.name, value, adapter, description, not parameter.type.const)
        self._arrays.append(array)
        return array, (description.dtype, len(description.shape))

    def integers(self) -> list[int]:
        return [item for item in self._items if type(item) is int]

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

    def slots(self, resolved: Resolved, origin: int, report: int) -> list[int | float]:
        arrays, signature = self._arrays, self._signature
        adapters = [array.adapter for array in arrays]
        adapters += [adapter for adapter, _ in self._loans]
        stream, waits = (0, False) if self.device == CPU else self._queue()
        threads = 1 if self.takes_one_thread else thread_count(adapters)
        slots: list[int | float] = [threads, self.device.number, stream]
        slots += (report, origin, waits)
        for parameter, item, dtype, rank in zip(
            signature.parameters, self._items, resolved.dtypes, resolved.ranks, strict=True
        ):
            form = parameter.type.form
            if parameter.default is not None:
                slots.append(item is not ABSENT)
            if item is ABSENT:
                slots += [0] * (1 + rank + (form is _STRUCT))
            elif form is _POINTER:
                slots.append(item.address)
            elif form is _VIEW:
                slots += (item.address, *item.description.shape)
            elif form is _STRUCT:
                slots += (ctypes.addressof(item), ctypes.sizeof(item))
            elif dtype is None:
                slots.append(item)
            else:
                try:
                    slots.append(fitted(item, dtype))
                    if item < 0 and signature.is_kernel and parameter is signature.parameters[0]:
                        raise ArgumentValueError(f"is {item}, but a count cannot be negative.")
                except MobulaError as error:
                    raise self._about(parameter.name, error) from None
        return slots

    def borrow(self) -> list[Borrowed]:
        """Call it after compiling, just before the launch: an address can go stale."""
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
        """Also after a failure, which may have come after some writes."""
        for array in self._arrays:
            if array.writes:
                if array.copy is not None:
                    array.adapter.assign(array.array, array.copy)
                array.adapter.mark_written(array.array)
        # A struct hides whether its arrays are written. Only a const one promises anything.
        if self._loans and any(
            p.type.form is _STRUCT and not p.type.const for p in self._signature.parameters
        ):
            for adapter, lent in self._loans:
                adapter.mark_written(lent)

    def _about(self, name: str, error: MobulaError) -> MobulaError:
        separator = ":" if isinstance(error, OperatorError) else ""
        return restated(error, f"{self._signature.name}(): parameter '{name}'{separator}")
