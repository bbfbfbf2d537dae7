"""The stand-in for an array that a backward pass must not read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from .._errors import OperatorError
from .protocol import Shape


class Unavailable:
    """Takes the place of an array that was not saved, or that has changed since forward.

    It has the array's shape. Any other use raises an error that gives the reason.
    """

    def __init__(self, reason: str, shape: Shape) -> None:
        self.reason = reason
        self.shape = shape

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise OperatorError(self.reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    def __repr__(self) -> str:
        return f"<unavailable: {self.reason}>"

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        pending = [*args, *(kwargs or {}).values()]
        while not isinstance(value := pending.pop(), cls):
            pending += value if isinstance(value, list | tuple) else []
        value.refuse()


def modified(operator: str, what: str, shape: Shape) -> Unavailable:
    """The stand-in for a tensor that has changed since forward. The words are torch's own."""
    return Unavailable(
        "one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: the backward of {operator} reads {what}, which has changed since forward.",
        shape,
    )


# Python looks special methods up on the class, so `__getattr__` does not see these uses.
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_OTHER_USES = ("array", "bool", "float", "getitem", "setitem", "neg", "abs", "invert")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
for _use in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_USES, *_COMPARISONS):
    setattr(Unavailable, f"__{_use}__", Unavailable.refuse)
