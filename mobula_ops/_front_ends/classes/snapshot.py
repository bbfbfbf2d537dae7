"""An instance's attributes as forward left them, which is how each backward pass must find them.

Whatever has not changed since is left in place, so backward still gets the very objects that the
caller passed. Whatever has changed is replaced with a copy of what it was.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from ..._errors import OperatorError
from ..._memory.protocol import Array
from ..._memory.unavailable import modified
from ..._operators.arrays import ArrayAdapter
from ..._operators.frameworks import adapter_for
from ..._operators.nested import DEPTH, is_plain, leaves, rebuilt
from ..._operators.record import Context
from ...glue.numpy_adapter import ADAPTER as NUMPY
from .parts import object_parts

_CONTAINERS = (list, tuple, deque, dict)


class Snapshot:
    def __init__(self, call: Context) -> None:
        # The call holds this snapshot, so holding the call would make a cycle.
        self._instance, self._parameters = call.state, call.parameters
        self._adapter, self._name = call.adapter, call.record.name
        self._attributes = vars(call.state).copy()
        self._kept = _keep_each(self._attributes, call.adapter)

    def restore(self) -> list[str]:
        """Returns the names of the attributes that had to be replaced."""
        attributes = vars(self._instance)
        attributes.clear()
        attributes.update(self._attributes)
        replaced = [name for name, kept in self._kept.items() if not _can_serve(kept)]
        for name in replaced:
            attributes[name] = self._kept[name].replacement(self._name, f"self.{name}")
        return replaced

    def run(self, backward: Callable[[], list[Array]]) -> list[Array]:
        """Runs a backward pass. Raises if it writes to a copy that stands for a shared object."""
        if not (replaced := self.restore()):
            return backward()
        shared = {x: vars(self._instance)[x] for x in replaced if self._may_be_shared(x)}
        copies = _keep_each(shared, self._adapter)
        gradients = backward()
        for name, kept in copies.items():
            if kept.has_changed():
                raise OperatorError(
                    f"{self._name}.backward writes to self.{name}, but that write would be lost, "
                    "since backward had to be given a copy of it as forward left it. To report "
                    "something to the caller, take a function as a parameter, and call that."
                )
        return gradients

    def _may_be_shared(self, name: str) -> bool:
        """Whether the attribute is a parameter, or is from __init__ and was seen to change."""
        value, (args, kwargs) = self._attributes[name], self._parameters
        given = [*args, *kwargs.values()]
        if any(value is x for x in (*given, *leaves(given, object_parts))):
            return True
        is_from_init = self._instance._mobula_before_forward.get(name) is value
        return is_from_init and self._kept[name].is_comparable


class _Tensor:
    """An array of a framework that counts writes. Backward may not read it once it has changed."""

    holds_array = is_comparable = True

    def __init__(self, array: Array, adapter: ArrayAdapter) -> None:
        self._array, self._adapter = array, adapter
        # The framework does not see a write through the array whose memory this one borrows.
        self._is_borrowed = adapter.borrows_memory(array)
        self._shape, self._before = tuple(array.shape), self._now()

    def has_changed(self) -> bool:
        return self._now() != self._before

    def replacement(self, operator: str, label: str) -> Any:
        return modified(operator, label, self._shape)

    def _now(self) -> object:
        adapter, array = self._adapter, self._array
        contents = self._is_borrowed and adapter.to_numpy(array).tobytes()
        return adapter.count_writes(array), array.shape, array.dtype, contents


class _Array:
    """Any other array, of which a copy is kept."""

    holds_array = True

    def __init__(self, array: Array, adapter: ArrayAdapter) -> None:
        self._array, self._adapter = array, adapter
        self._copy = self._copied(array)
        # Reading CuPy's array would wait for the GPU. MXNet's backward runs on another thread, and
        # would deadlock with a caller that is about to change the array.
        self.is_comparable = adapter is NUMPY

    def has_changed(self) -> bool:
        now, before = (self._on_host(x) for x in (self._array, self._copy))
        return (now.shape, now.tobytes()) != (before.shape, before.tobytes())

    def replacement(self, operator: str, label: str) -> Any:
        return self._copied(self._copy)

    def _copied(self, array: Array) -> Array:
        if self._adapter is NUMPY:  # This keeps a subclass, such as a masked array.
            return array.copy()
        return self._adapter.as_type([self._adapter.copy(array)], type(array))[0]

    def _on_host(self, array: Array) -> Array:
        return array if self._adapter is NUMPY else self._adapter.to_numpy(array)


class _Container:
    """A value with parts. `inner` has what is kept of each part that can itself change."""

    def __init__(self, value: Any, parts: Mapping[Any, Any], inner: dict[Any, _Kept]) -> None:
        self._value, self._parts, self._inner = value, {**parts}, inner
        self.holds_array: bool = any(kept.holds_array for kept in inner.values())
        self.is_comparable: bool = all(kept.is_comparable for kept in inner.values())

    def has_changed(self) -> bool:
        now = self._current_parts()
        is_same = now.keys() == self._parts.keys() and all(now[k] is self._parts[k] for k in now)
        return not is_same or any(kept.has_changed() for kept in self._inner.values())

    def replacement(self, operator: str, label: str) -> Any:
        return rebuilt(self._value, self._old_parts(operator, label))

    def _current_parts(self) -> Mapping[Any, Any]:
        return object_parts(self._value) or {}

    def _old_parts(self, operator: str, label: str) -> dict[Any, Any]:
        changed = {key: kept for key, kept in self._inner.items() if not _can_serve(kept)}
        return self._parts | {k: kept.replacement(operator, label) for k, kept in changed.items()}


class _Holder(_Container):
    """An object with a life of its own, such as a logger. Only its arrays are kept."""

    def replacement(self, operator: str, label: str) -> Any:
        return rebuilt(self._value, vars(self._value) | self._old_parts(operator, label))

    def _current_parts(self) -> Mapping[Any, Any]:
        return {key: vars(self._value).get(key) for key in self._parts}


_Kept = _Tensor | _Array | _Container


def _can_serve(kept: _Kept) -> bool:
    """Whether backward can be given the original."""
    return kept.is_comparable and not kept.has_changed()


def _keep_each(
    parts: Mapping[Any, Any], adapter: ArrayAdapter, outer: tuple[Any, ...] = ()
) -> dict[Any, _Kept]:
    """Leaves out each part that cannot change or be looked into. `outer` has what holds them."""
    return {
        key: kept
        for key, part in parts.items()
        if not is_plain(part) and (kept := _keep(part, adapter, outer))
    }


def _keep(value: Any, adapter: ArrayAdapter, outer: tuple[Any, ...]) -> _Kept | None:
    owner = adapter_for(type(value))
    if owner and owner.counts_writes:
        return _Tensor(value, owner)
    if owner is NUMPY or isinstance(value, adapter.array_type):
        return _Array(value, NUMPY if owner is NUMPY else adapter)
    # Containers are opened to any depth. Other objects have a limit, as they may lead anywhere.
    is_too_deep = len(outer) >= DEPTH and not all(isinstance(x, _CONTAINERS) for x in outer)
    if is_too_deep or any(value is x for x in outer) or (parts := object_parts(value)) is None:
        return None
    inner = _keep_each(parts, adapter, (*outer, value))
    if _is_data(value):
        return _Container(value, parts, inner)
    arrays = {key: kept for key, kept in inner.items() if kept.holds_array}
    return _Holder(value, {key: parts[key] for key in arrays}, arrays) if arrays else None


def _is_data(value: Any) -> bool:
    """True for a container, a dataclass, and an object without public methods, such as a config."""
    if isinstance(value, _CONTAINERS) or dataclasses.is_dataclass(value):
        return True
    members = (item for base in type(value).__mro__ for item in vars(base).items())
    return not any(callable(x) and not name.startswith("_") for name, x in members)
