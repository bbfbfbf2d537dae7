"""Decides how an opaque kernel may run, from the reads, writes and loops that survey.py finds.

Every thread runs the kernel's whole body, and has its own copy of each local variable.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from ..request import Place, Survey
from .objects import Object


class Hazards:
    def __init__(self, place: Place) -> None:
        self.place = place
        # The number of the parallel loop that is running, or 0, and how many there have been.
        self.loop = self.loop_count = 0
        # Whether a parallel loop may have run on the way here.
        self.follows_loop = False
        self.asks_for_thread = False
        self._has_two_loops = False
        self._in_order: tuple[Place, str] | None = None
        self._written: set[str] = set()
        self._read_outside: set[str] = set()

    def survey(self, arrays: Iterable[str]) -> Survey:
        """`arrays` are the names of the kernel's array parameters."""
        if not self.loop_count:
            self.run_in_order("it has no parfor")
        separates_loops = self._has_two_loops or bool(self._written & self._read_outside)
        # Memory that has no name may be any of them.
        written = (*(name for name in arrays if {name, ""} & self._written),)
        return Survey(self.asks_for_thread, self._in_order, separates_loops, written)

    def run_in_order(self, reason: str) -> None:
        self._in_order = self._in_order or (self.place, reason)

    @contextlib.contextmanager
    def parallel_loop(self) -> Iterator[None]:
        if self.loop:  # One inside another is an ordinary loop.
            yield
            return
        self._has_two_loops |= self.follows_loop
        self.loop = self.loop_count = self.loop_count + 1
        yield
        self.loop, self.follows_loop = 0, True

    def read(self, objects: Iterable[Object]) -> None:
        parts = (part for whole in objects for part in whole.with_parts())
        self._read_outside.update(x.name for x in parts if x.is_shared and not self.loop)

    def write(self, objects: Iterable[Object]) -> None:
        for x in sorted(objects, key=lambda x: x.name):
            if x.is_const:
                continue
            if x.is_shared:
                self._written.add(x.name)
            if not self.loop:
                if x.is_shared:
                    self.run_in_order(f"it writes to {_named(x)} outside any parfor")
            elif x.loop == self.loop or (x.is_shared and x.is_element):
                continue
            else:
                self.run_in_order(f"a loop writes to {_named(x)}, which it has captured")


def _named(x: Object) -> str:
    return f"'{x.name}'" if x.name else "memory"
