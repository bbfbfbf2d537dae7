"""What happens while a folder's Python runs, so that loading it again can be skipped safely."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, repr=False)
class Journal:
    # Each says whether something that was read is still the same.
    checks: list[Callable[[], bool]] = field(default_factory=list)
    # Each publishes something again.
    publications: list[Callable[[], None]] = field(default_factory=list)
    operators: dict[str, Any] = field(default_factory=dict)
    # False when a pickle loads the folder, which must not replace anything in mobula.op.
    publishes: bool = True

    def is_current(self) -> bool:
        return all(check() for check in self.checks)

    def publish(self) -> None:
        for publication in self.publications:
            publication()


current_journal: contextvars.ContextVar[Journal | None] = contextvars.ContextVar(
    "current_journal", default=None
)
