"""The results of a method. Each is allocated when it is touched, or is what the method returned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

from ..._debug import unwritten
from ..._errors import MobulaError, OperatorError
from ..._memory.protocol import Array, Description, Shape
from ..._operators.arrays import ArrayAdapter
from ..._operators.values import as_array, broadcastable, store


class Buffers(Sequence[Any]):
    """`self.Y` in forward, and `self.dX` in backward.

    A result must share its memory with nothing else, and copying each one would cost a pass over
    it. So an array is used as it is if the counts of references show that nothing else can reach
    it. In any doubt it is copied.
    """

    __slots__ = ("_adapter", "_arrays", "_label", "_offers", "_overwritten", "descriptions")

    def __init__(
        self,
        adapter: ArrayAdapter,
        descriptions: Sequence[Description | None],
        label: Callable[[int], str],
        overwritten: int,
    ) -> None:
        """The method sets all of the first `overwritten` arrays. The others start as zeros."""
        self._adapter, self._overwritten = adapter, overwritten
        # An absent input has None here. A length that depends on the data is None too.
        self.descriptions = descriptions
        self._label = label
        self._arrays: list[Array | None] = [None] * len(descriptions)
        # What the method returned, by position, other than the buffers themselves.
        self._offers: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return [self[k] for k in range(len(self))[index]]
        array = self._arrays[index]
        if array is None:
            k = index % len(self._arrays)
            array = self._arrays[k] = self._allocated(k, is_zeroed=k >= self._overwritten)
        return array

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(index, slice):
            target, k = self._arrays[index], index % len(self)
            if target is None:
                target = self._allocated(k, is_zeroed=False)
            if target is not None and value is not target:
                store(self._adapter, target, value, self._label(k))
            self._arrays[k] = target
            return
        places = range(len(self))[index]
        if not isinstance(value, list | tuple | Buffers) or len(value) != len(places):
            raise OperatorError(f"{self._label(0)} and the rest take a list of {len(places)}.")
        # Our own arrays are copied first, because they may be coming back in another order.
        values = [self._adapter.copy(v) if self._is_buffer(v) else v for v in value]
        for place, item in zip(places, values, strict=True):
            self[place] = item

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Any]) -> list[Any]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(["<untouched>" if array is None else array for array in self._arrays])

    def offer(self, returned: Any) -> int | None:
        """Takes over what a method returned. Says how many values that is, unless it is None."""
        if returned is None or returned is self:
            return None
        values = returned if isinstance(returned, _SEQUENCES) else [returned]
        for k, (value, own) in enumerate(zip(values, self._arrays, strict=False)):
            if value is not None and value is not own:
                self._offers[k] = value
        return len(values)

    def is_untouched(self) -> bool:
        return all(array is None for array in self._arrays)

    def result(self, k: int) -> Array | None:
        """Gives None for a result that was neither touched nor returned."""
        # No array may be held in a variable here, because that would count as a reference.
        arrays, adapter = self._arrays, self._adapter
        if k in self._offers and (description := self.descriptions[k]):
            return self._from_offer(k, description)
        if arrays[k] is None:
            return None
        is_free = getrefcount(arrays[k]) == _ALONE and adapter.owns_memory(arrays[k], True)
        return arrays[k] if is_free else adapter.copy(arrays[k])

    def _allocated(self, k: int, is_zeroed: bool) -> Array | None:
        description = self.descriptions[k]
        if description is None:
            return None
        if None in description.shape:
            raise OperatorError(
                f"{self._label(k)} has a size that depends on the data, so forward must return it."
            )
        if is_zeroed:
            return self._adapter.allocator(description, is_zeroed)()
        return unwritten.filled(self._adapter, self._adapter.buffer(description))

    def _from_offer(self, k: int, description: Description) -> Array:
        adapter, offers = self._adapter, self._offers
        if None in description.shape:
            description = description._replace(shape=self._measured(k, description.shape))
        try:
            if (
                getrefcount(offers[k]) == _ALONE
                and isinstance(offers[k], adapter.array_type)
                and adapter.owns_memory(offers[k], False)
                and adapter.fits(offers[k], description)
            ):
                return offers[k]
        except MobulaError:  # Converting the array will explain what is wrong with it.
            pass
        source = broadcastable(adapter, offers[k], description, self._label(k))
        return adapter.converted(source, description)

    def _measured(self, k: int, declared: Shape) -> Shape:
        shape = tuple(as_array(self._adapter, self._offers[k], self._label(k)).shape)
        pairs = zip(declared, shape, strict=False)
        if len(shape) != len(declared) or any(want not in (None, got) for want, got in pairs):
            raise OperatorError(f"{self._label(k)} has shape {shape}, but must have {declared}.")
        return shape

    def _is_buffer(self, value: Any) -> bool:
        return value is not None and any(value is array for array in self._arrays)


def _references(holder: list[Any], k: int) -> int:
    return getrefcount(holder[k])


# The count of references to an item that only its container holds.
_ALONE = _references([object()], 0)
_SEQUENCES = (list, tuple)
