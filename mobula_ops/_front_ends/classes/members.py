"""What an operator's methods find on `self`: X, Y, dX, dY, req, device, seed, F and assign."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..._errors import AbsentMemberError, ArgumentValueError, about
from ..._memory.protocol import Array
from ..._operators.arrays import ArrayAdapter
from ..._operators.frameworks import adapter_of
from ..._operators.values import REQUESTS, store
from .buffers import Buffers


def _member(name: str, list_name: str) -> property:
    """The property for one list, or for its first item if the two names differ.

    Setting it stores a result while the list holds results. At any other time, setting it makes an
    ordinary attribute, which hides the property.
    """
    is_first = name != list_name

    def get(instance: Members) -> Any:
        if name in instance.__dict__:
            return instance.__dict__[name]
        items = instance._mobula_lists.get(list_name)
        if items is None:
            when = "backward" if list_name in ("dX", "dY") else "forward and backward"
            reason = f"{instance._mobula_name}: self.{name} exists only during {when}."
            raise AbsentMemberError(reason)
        if callable(items):
            items = instance._mobula_lists[list_name] = items()
        if not is_first:
            return items
        try:
            return items[0]
        except IndexError:
            reason = f"{instance._mobula_name} has no inputs, so there is no self.{name}."
            raise AbsentMemberError(reason) from None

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


class _Hideable:
    """Like a property, except that an attribute of the author's own hides it."""

    def __init__(self, get: Callable[[Members], Any]) -> None:
        self._get = get

    def __get__(self, instance: Members | None, owner: type) -> Any:
        return self if instance is None else self._get(instance)


def _seed(instance: Members) -> Array:
    if fetch := getattr(instance, "_mobula_seed", None):
        return fetch()
    raise AbsentMemberError(
        f"{instance._mobula_name}: self.seed exists only during forward and backward, in a "
        "class that derives from OperatorBase and declares `random = True`."
    )


class Members:
    """The last base of every instance's class. `OperatorBase` has the types of these members."""

    # Our own fields are slots, so that the instance's dictionary holds only the author's state.
    __slots__ = (
        "__dict__",
        "_mobula_adapter",
        "_mobula_before_forward",
        "_mobula_call",
        "_mobula_lists",
        "_mobula_seed",
    )
    _mobula_name: str
    _mobula_adapter: ArrayAdapter
    # The instance's attributes, as they were when forward began.
    _mobula_before_forward: Any
    # In a subclass of a declared operator, the call of that operator.
    _mobula_call: Any
    # The members of the method that is running, by name. A function stands for a member that is
    # worked out only if the method asks for it.
    _mobula_lists: Any

    X, x = _member("X", "X"), _member("x", "X")
    Y, y = _member("Y", "Y"), _member("y", "Y")
    dX, dx = _member("dX", "dX"), _member("dx", "dX")
    dY, dy = _member("dY", "dY"), _member("dy", "dY")
    req, device = _member("req", "req"), _member("device", "device")
    seed = _Hideable(_seed)
    # These are MobulaOP's other names for the lists.
    in_data, out_data, in_grad, out_grad = (_Hideable(p.__get__) for p in (X, Y, dX, dY))

    @functools.cached_property
    def F(self) -> Any:
        return self._mobula_adapter.module

    def assign(self, dst: Array, req: str, src: Any) -> None:
        """Writes `src` to `dst`, adds it, or does nothing, as `req` says."""
        subject = f"{self._mobula_name}: self.assign():"
        if req not in REQUESTS:
            raise ArgumentValueError(f"{subject} req must be one of {REQUESTS}, not {req!r}.")
        if req != "null":
            adapter = self._mobula_adapter
            if not isinstance(dst, adapter.array_type):
                with about(f"{subject} the destination"):
                    adapter = adapter_of(dst)
            if check := getattr(dst, "_mobula_check", None):  # See integers.py.
                check(src)
            store(adapter, dst, src, f"{subject} the source", adds=req == "add")


def note_start_of_forward(instance: Members) -> None:
    """Lets the state rules tell later which attributes forward has set."""
    instance._mobula_before_forward = instance.__dict__.copy()
