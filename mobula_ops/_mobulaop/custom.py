"""`mobula.op.custom`: MobulaOP's ways to register an operator, and to look one up by its name."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .._loading.published import OPERATORS

__all__ = ["CUSTOM_OP_LIST", "Custom", "CustomList", "register"]


def register(*args: Any, **kwargs: Any) -> Any:
    """The same as `mobula.op.register`, which is imported only when it is needed."""
    return importlib.import_module("..op", __package__).register(*args, **kwargs)


def Custom(op_name: str) -> Any:
    """The registered operator of this name."""
    return OPERATORS.find(op_name, sys._getframe(1)) or OPERATORS.refuse(op_name)


def CustomList() -> list[str]:
    """The names of all registered operators."""
    return OPERATORS.names()


class _RegisteredOperators(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        if (operator := OPERATORS.get(name)) is None:
            raise KeyError(name)
        return operator

    def __iter__(self) -> Iterator[str]:
        return iter(CustomList())

    def __len__(self) -> int:
        return len(CustomList())


CUSTOM_OP_LIST = _RegisteredOperators()
