"""The one cache of what is prepared for calls: plans, their runners, and calls to be repeated."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

_Made = TypeVar("_Made")


class _Cache(Protocol):
    def __call__(self, make: Callable[..., _Made], *key: Any) -> _Made: ...


# Gives `make(*key)`, which must depend on nothing else. The least recently used results go first.
remembered: _Cache = functools.lru_cache(maxsize=4096)(lambda make, *key: make(*key))


class Memo:
    """`remembered(Memo, *key)` holds a value that its caller makes from more than the key."""

    # This is None until that caller has set it.
    value: Any = None

    def __init__(self, *key: Any) -> None:
        pass
