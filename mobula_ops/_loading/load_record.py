"""Records what a folder's Python reads and defines, so that a second load can be skipped safely."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, repr=False)
class LoadRecord:
    folder: str
    # Each of these tells whether something that was read is still the same.
    checks: list[Callable[[], bool]] = field(default_factory=list)
    # Each of these publishes one thing again.
    publications: list[Callable[[], None]] = field(default_factory=list)
    operators: dict[str, Any] = field(default_factory=dict)
    # False when a pickle loads the folder, which must not replace anything in mobula.op.
    publishes: bool = True

    def is_current(self) -> bool:
        return all(check() for check in self.checks)

    def publish(self) -> None:
        for publication in self.publications:
            publication()


# The record of the folder that is being loaded, if there is one.
current_load: contextvars.ContextVar[LoadRecord | None] = contextvars.ContextVar(
    "current_load", default=None
)
