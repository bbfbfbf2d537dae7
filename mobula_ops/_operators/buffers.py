"""The results of a forward or backward: allocated when touched, or taken from what is returned."""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount
from typing import Any

import numpy as np

from .._debug import unwritten
from .._dtypes import from_numpy
from .._errors import MobulaError, OperatorError, restated
from ..glue.protocol import Adapter, Array, Description, Shape, Unavailable
from ..glue.registry import adapter_for_type, summary


class Buffers(Sequence[Any]):
    """`self.Y` in forward and `self.dX` in backward.

    A None in a shape is a length that depends on the data. A None for a whole description is an
    absent input.
    """

    __slots__ = ("_adapter", "_arrays", "_descriptions", "_labels", "_offers")

    def __init__(
        self, adapter: Adapter, descriptions: Sequence[Description | None], labels: Sequence[str]
    ) -> None:
        self._adapter = adapter
        self._descriptions = descriptions
        self._labels = labels
        self._arrays: list[Array | None] = [None] * len(descriptions)
        self._offers: list[Any] = []

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return [self[k] for k in range(len(self))[index]]
        return self.at(index)

    def at(self, index: int) -> Array | None:
        array = self._arrays[index]
        if array is None and (description := self._descriptions[index]) is not None:
            if None in description.shape:
                raise OperatorError(
                    f"{self._labels[index]} has a size that depends on the data, so forward must "
                    "return it."
                )
            is_filled = unwritten.current.get()
            array = self._arrays[index] = (
                unwritten.empty(self._adapter, description)
                if is_filled
                else self._adapter.buffer(description)
            )
        return array

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(index, slice):
            target = self[index]
            if target is not None and value is not target:
                store(self._adapter, target, value, self._labels[index])
            return
        places = range(len(self))[index]
        if not isinstance(value, list | tuple | Buffers) or len(value) != len(places):
            raise OperatorError(f"{self._labels[0]} and the rest take a list of {len(places)}.")
        # Copies first, because the new values may be the old ones in another order.
        values = [self._adapter.copy(v) if self._is_buffer(v) else v for v in value]
        for place, item in zip(places, values, strict=True):
            self[place] = item

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Any]) -> list[Any]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(["<untouched>" if array is None else array for array in self._arrays])

    def offer(self, returned: Any) -> int:
        """Takes over what a method returned, and counts it. The caller must not keep it."""
        if returned is None or returned is self:
            return 0
        self._offers = [*returned] if isinstance(returned, _SEQUENCES) else [returned]
        return len(self._offers)

    def taken(self, k: int) -> Array | None:
        """The buffer, or a copy if anything else can reach it. None if it is untouched."""
        arrays = self._arrays
        if arrays[k] is None:
            return None
        is_free = getrefcount(arrays[k]) == _ALONE and self._adapter.owns_memory(arrays[k], True)
        return arrays[k] if is_free else self._adapter.copy(arrays[k])

    def results(self, wanted: Sequence[bool] = ()) -> list[Array | None]:
        """None for one that is not wanted, or was neither touched nor returned."""
        # References are counted, so no array is held in a variable here.
        offers, adapter, descriptions = self._offers, self._adapter, self._descriptions
        offers += [None] * (len(descriptions) - len(offers))
        if False in wanted:
            descriptions = [
                x if is_so else None for x, is_so in zip(descriptions, wanted, strict=True)
            ]
            offers[:] = (x and y for x, y in zip(descriptions, offers, strict=False))
        results: list[Array | None] = []
        for k, description in enumerate(descriptions):
            if description is None:
                results.append(None)
            elif offers[k] is None or offers[k] is self._arrays[k]:
                offers[k] = None
                results.append(self.taken(k))
            else:
                if None in description.shape:
                    description = description._replace(shape=self._measured(k, description.shape))
                if getrefcount(offers[k]) == _ALONE and adapter.can_adopt(offers[k], description):
                    results.append(offers[k])
                else:
                    results.append(self._converted(offers[k], description, self._labels[k]))
                offers[k] = None
        return results

    def _converted(self, value: Any, description: Description, label: str) -> Array:
        source = _source(self._adapter, value, description.shape, label)
        return self._adapter.converted(source, description)

    def _measured(self, k: int, declared: Shape) -> Shape:
        shape = tuple(_as_array(self._adapter, self._offers[k], self._labels[k]).shape)
        pairs = zip(declared, shape, strict=False)
        if len(shape) != len(declared) or any(want not in (None, got) for want, got in pairs):
            raise OperatorError(f"{self._labels[k]} has shape {shape}, but must have {declared}.")
        return shape

    def _is_buffer(self, value: Any) -> bool:
        return value is not None and any(value is array for array in self._arrays)


def _references(holder: list[Any], k: int) -> int:
    return getrefcount(holder[k])


# For an item that only its list refers to.
_ALONE = _references([object()], 0)
_SEQUENCES = (list, tuple)


def store(adapter: Adapter, target: Array, value: Any, label: str, *, adds: bool = False) -> None:
    """Broadcasts and casts `value` into `target`."""
    source = _source(adapter, value, tuple(target.shape), label)
    if adds:
        source = target + adapter.converted(source, adapter.describe(target))
    adapter.assign(target, source)


def _source(adapter: Adapter, value: Any, shape: Shape, label: str) -> Array:
    source = _as_array(adapter, value, label)
    given = tuple(source.shape)
    padded = (1,) * len(given) + shape
    if any(got not in (1, want) for got, want in zip(given[::-1], padded[::-1], strict=False)):
        raise OperatorError(f"{label} has shape {given}, which does not broadcast to {shape}.")
    return source


def _as_array(adapter: Adapter, value: Any, label: str) -> Array:
    """The framework's array, or NumPy's."""
    if isinstance(value, Unavailable):
        value.refuse()
    if isinstance(value, adapter.array_type):
        _described(adapter, value, label)
        return value
    if (other := adapter_for_type(type(value))) and other.takes_numpy:
        try:
            return other.to_numpy(value)
        except MobulaError as error:
            raise restated(error, label) from None
    if other is None or isinstance(value, np.ndarray):
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            pass
        else:
            if from_numpy(array.dtype):
                return array
    raise OperatorError(
        f"{label} must be a {adapter.name} array or a number, not {summary(value)}."
    )


def _described(adapter: Adapter, array: Array, label: str) -> Description:
    try:
        return adapter.describe(array)
    except MobulaError as error:
        raise restated(error, label) from None
