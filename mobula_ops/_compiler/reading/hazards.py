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
        # For a captured array: the last loop to read what it held before, and the last to write it.
        self._read_by: dict[Object, int] = {}
        self._written_by: dict[Object, int] = {}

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
        for x in (part for whole in objects for part in whole.with_parts()):
            if x.is_shared:
                self._read_outside.update([] if self.loop else [x.name])
            elif x not in self._written_by:
                self._read_by[x] = self.loop
            elif self._written_by[x] != self.loop:
                self.run_in_order(f"it reads what an earlier loop has written to {_named(x)}")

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
            elif not x.is_element:
                self.run_in_order(f"a loop writes to {_named(x)}, which it has captured")
            else:
                self._write_scratch(x)

    def _write_scratch(self, array: Object) -> None:
        """A captured array may be written, if each iteration fills it before it reads it."""
        if self._read_by.get(array) == self.loop:
            self.run_in_order(f"a loop updates {_named(array)}, which it has captured")
        self._written_by |= dict.fromkeys(array.with_parts(), self.loop)


def _named(x: Object) -> str:
    return f"'{x.name}'" if x.name else "memory"
