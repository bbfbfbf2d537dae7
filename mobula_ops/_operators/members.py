"""What an operator's methods find on `self`: X, Y, dX, dY, req, device, F and assign."""

from __future__ import annotations

import functools
from typing import Any

from .._errors import ArgumentValueError, MobulaError, OperatorError, restated
from ..glue.protocol import Adapter, Array
from ..glue.registry import adapter_of
from .buffers import Buffers, store


def _member(name: str, list_name: str) -> property:
    """An attribute that the author sets hides it, except where setting it stores a result."""
    is_first = name != list_name

    def get(instance: Members) -> Any:
        if name in instance.__dict__:
            return instance.__dict__[name]
        items = instance._mobula_lists.get(list_name)
        if items is None:
            when = "backward" if list_name in ("dX", "dY") else "forward and backward"
            raise _AbsentMember(f"{instance._mobula_name}: self.{name} exists only during {when}.")
        if callable(items):
            items = instance._mobula_lists[list_name] = items()
        if not is_first:
            return items
        try:
            return items.at(0) if type(items) is Buffers else items[0]
        except IndexError:
            reason = f"{instance._mobula_name} has no inputs, so there is no self.{name}."
            raise _AbsentMember(reason) from None

    def put(instance: Members, value: Any) -> None:
        items = instance._mobula_lists.get(list_name)
        if isinstance(items, Buffers):
            items[0 if is_first else slice(None)] = value
        else:
            instance.__dict__[name] = value

    def delete(instance: Members) -> None:
        if name not in instance.__dict__:
            raise AttributeError(name)
        del instance.__dict__[name]

    return property(get, put, delete)


class _AbsentMember(OperatorError, AttributeError):
    pass


class Members:
    # Slots, so that the instance's dictionary holds the author's state alone.
    __slots__ = ("__dict__", "_mobula_adapter", "_mobula_lists")
    _mobula_name: str
    _mobula_adapter: Adapter
    # By member name, the arrays of the forward or backward that is running. For those that it
    # may never ask for, a function that fetches them.
    _mobula_lists: Any

    X, x = _member("X", "X"), _member("x", "X")
    Y, y = _member("Y", "Y"), _member("y", "Y")
    dX, dx = _member("dX", "dX"), _member("dx", "dX")
    dY, dy = _member("dY", "dY"), _member("dy", "dY")
    req, device = _member("req", "req"), _member("device", "device")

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
