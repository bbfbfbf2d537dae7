"""What MobulaOP's operators expect of MXNet."""

from __future__ import annotations

from typing import Any

import mxnet as mx

_IS_NAMED = "__is_named_output__"


class ListLikeShape(tuple[int, ...]):
    """A shape that can be joined to a list or compared with one, as well as with a tuple."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, _as_tuple(other))

    def __ne__(self, other: object) -> bool:
        return tuple.__ne__(self, _as_tuple(other))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list | tuple):
            return NotImplemented
        return ListLikeShape((*self, *other))

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, list | tuple):
            return NotImplemented
        # `lengths += shape` comes here first, and its result must still be a list.
        return [*other, *self] if isinstance(other, list) else ListLikeShape((*other, *self))

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return ListLikeShape(found) if isinstance(index, slice) else found

    def copy(self) -> list[int]:
        return [*self]


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


class _NamedOutput(mx.sym.Symbol):  # type: ignore[misc]
    """A symbol whose output has the name of its node, which came from the class's `list_outputs`.

    The node is the copy that follows an operator, and MXNet would add "_output" to its name.
    """

    __slots__ = ()

    def list_outputs(self) -> list[str]:
        names: list[str] = super().list_outputs()
        # Methods such as `get_internals` give other symbols of this same class.
        return [self.name] if len(names) == 1 and self.attr(_IS_NAMED) else names


def named(symbol: Any) -> Any:
    symbol._set_attr(**{_IS_NAMED: "1"})
    symbol.__class__ = _NamedOutput
    return symbol


def _empty_like(array: Any) -> Any:
    return mx.nd.empty(array.shape, array.context, array.dtype)


# An operator's `self.F` is this module itself. NumPy's and torch's both have the function.
vars(mx.nd).setdefault("empty_like", _empty_like)
