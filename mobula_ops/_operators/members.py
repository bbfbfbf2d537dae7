"""What an operator's methods find on `self`: X, Y, dX, dY, req, device, F and assign."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from .._errors import ArgumentValueError, MobulaError, OperatorError, restated
from ..glue.protocol import Adapter, Array
from ..glue.registry import adapter_of
from .buffers import Buffers, store


class _Member:
    """An attribute that the author sets hides it, except where setting it stores a result."""

    def __init__(self, list_name: str, is_first: bool = False) -> None:
        self._list_name = list_name
        self._is_first = is_first

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if self._name in instance.__dict__:
            return instance.__dict__[self._name]
        items = instance._mobula_lists.get(self._list_name)
        if items is None:
            when = "backward" if self._list_name in ("dX", "dY") else "forward and backward"
            raise _AbsentMember(
                f"{instance._mobula_name}: self.{self._name} exists only during {when}."
            )
        if type(items) is FunctionType:
            items = instance._mobula_lists[self._list_name] = items()
        if not self._is_first:
            return items
        try:
            return items[0]
        except IndexError:
            reason = f"{instance._mobula_name} has no inputs, so there is no self.{self._name}."
            raise _AbsentMember(reason) from None

    def __set__(self, instance: Any, value: Any) -> None:
        fetch = instance._mobula_lists.get(self._list_name)
        if not isinstance(fetch, Buffers):
            instance.__dict__[self._name] = value
        else:
            fetch[0 if self._is_first else slice(None)] = value

    def __delete__(self, instance: Any) -> None:
        if instance.__dict__.pop(self._name, self) is self:
            raise AttributeError(self._name)


class _AbsentMember(OperatorError, AttributeError):
    pass


class Members:
    # Slots, so that the instance's dictionary holds the author's state alone.
    __slots__ = ("__dict__", "_mobula_adapter", "_mobula_lists")
    _mobula_name: str
    _mobula_adapter: Adapter
    # By member name, the arrays of the forward or backward that is running. For backward's saved
    # arrays, a function that fetches them if it asks for them.
    _mobula_lists: Mapping[str, Any]

    X, x = _Member("X"), _Member("X", is_first=True)
    Y, y = _Member("Y"), _Member("Y", is_first=True)
    dX, dx = _Member("dX"), _Member("dX", is_first=True)
    dY, dy = _Member("dY"), _Member("dY", is_first=True)
    req = _Member("req")
    device = _Member("device")

    @functools.cached_property
    def F(self) -> Any:
        return self._mobula_adapter.module

    def assign(self, dst: Array, req: str, src: Any) -> None:
        """Writes `src` to `dst`, adds it, or does nothing, as `req` says."""
        subject = f"{self._mobula_name}: self.assign():"
        if req not in REQUESTS:
            raise ArgumentValueError(f"{subject} req must be one of {REQUESTS}, not {req!r}.")
        if req != "null":
            try:
                adapter = self._mobula_adapter
                adapter = adapter if isinstance(dst, adapter.array_type) else adapter_of(dst)
            except MobulaError as error:
                raise restated(error, f"{subject} the destination") from None
            store(adapter, dst, src, f"{subject} the source", adds=req == "add")


REQUESTS = ("null", "write", "inplace", "add")
