"""Runs one kernel on each item of some lists, in one native call.

An item is a few contiguous arrays, which the kernel reads or writes in place.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import config
from .._build.toolchain import Settings
from .._dtypes import DType
from .._memory.protocol import CPU
from . import reports
from .arguments import Arguments
from .binding import ABSENT, Choices
from .kernel import Kernel
from .native import NativeRunner, NeedsPython, helpers, raise_failure
from .plan import Launch, Number, Plan
from .runner import Runner
from .scalars import fitted
from .slots import ENDS_LIST, FLAGS_SLOT, IS_ITEM, STARTS_LIST, Specialisation, wire_code

# An item gets all the threads if it is a larger part of each thread's share than this.
_LARGEST_PART = 1 / 8


class ItemRunner(NativeRunner):
    """Serves the items of one shape. Its words have room for other numbers."""

    def __init__(self, like: Runner, numbers: Sequence[Any]) -> None:
        plan: Plan = like.plan
        if plan.allocations or len(plan.steps) != 1 or not isinstance(plan.steps[0], Launch):
            raise NeedsPython
        self.kernel, operands, _ = plan.steps[0]
        # The first argument may decide how many threads there are.
        if self.kernel._signature.may_count_threads and isinstance(operands[0], Number):
            raise NeedsPython
        super().__init__(plan, like, numbers)
        resolved, layout = self.found.resolved, self.found.layout
        self.first_slot = len(self.words) - layout.count
        # For each number that is given: its position among the call's, its dtype, and its word.
        self.numbers = [
            (x.position, dtype.part, self.first_slot + slot)
            for x, dtype, slot in zip(operands, resolved.dtypes, layout.starts, strict=True)
            if isinstance(x, Number) and numbers[x.position] is not ABSENT and dtype
        ]
        self.sizes = [like.describe(x).byte_count for x in plan.arguments if x]
        self.device = like.device

    def _prepared(
        self, kernel: Kernel, arguments: Arguments, choices: Choices
    ) -> tuple[Specialisation, Settings, int]:
        self.found, settings, origin = kernel._prepared(arguments, choices, for_lists=True)
        return self.found, settings, origin


class ItemsRunner:
    """Serves lists whose items have certain shapes. It is given the arrays item by item."""

    def __init__(self, runners: Sequence[ItemRunner], threads: int) -> None:
        self._runners = runners
        self._sizes = np.array([x.sizes for x in runners], np.int64)
        self._words = np.concatenate([x.words for x in runners])
        self._starts = np.cumsum([0, *(len(x.words) for x in runners[:-1])])
        places: dict[tuple[int, DType], list[int]] = defaultdict(list)
        for start, runner in zip(self._starts, runners, strict=True):
            for position, dtype, word in runner.numbers:
                places[position, dtype].append(start + word)
        self._places = {key: np.array(words) for key, words in places.items()}
        # Each is a count of workers, and the items that they divide.
        self._turns = self._for_cpu(threads) if runners[0].device == CPU else self._for_gpu()
        self._run_turn(1, [], self._words, self._sizes)  # Without a compiler, this raises at once.

    def _for_cpu(self, threads: int) -> list[tuple[int, list[int]]]:
        runners = self._runners
        work = [min(x.work, 1e6 * sum(x.sizes)) for x in runners]  # An estimate may be infinite.
        largest = _LARGEST_PART * sum(work) / threads
        order = sorted(range(len(runners)), key=lambda k: -work[k])
        small = [k for k in order if work[k] <= largest and runners[k].can_run_side_by_side]
        if sum(work[k] for k in small) < config.MIN_PARALLEL_WORK:
            small = []
        return [(1, sorted({*order} - {*small})), (threads, small)]

    def _for_gpu(self) -> list[tuple[int, list[int]]]:
        """Items of one kernel and of like sizes follow each other, so that they share launches."""
        groups: dict[object, list[int]] = defaultdict(list)
        for k in np.argsort(-self._sizes.sum(1), kind="stable").tolist():
            found = self._runners[k].found
            groups[found.library.path, found.entry].append(k)
        order = []
        for items in groups.values():
            for k in items:
                slots = self._words[self._starts[k] + self._runners[k].first_slot :]
                slots[0] = 0  # The inputs are separate from what is written.
                slots[FLAGS_SLOT] |= IS_ITEM | STARTS_LIST * (k == items[0])
            # The call that launches the last items has no arrays. They follow those of the items.
            model = self._runners[items[0]]
            ending = model.words.copy()
            ending[model.first_slot + FLAGS_SLOT] |= ENDS_LIST
            order += [*items, len(self._starts)]
            self._starts = np.append(self._starts, len(self._words))
            self._words = np.append(self._words, ending)
        return [(1, order)]

    def are_apart(self, addresses: Any, is_written: Sequence[bool]) -> bool:
        """Whether each written array shares its memory with no other."""
        has_bytes = self._sizes.ravel() > 0
        order = np.flatnonzero(has_bytes)[np.argsort(addresses[has_bytes])]
        starts, writes = addresses[order], np.tile(is_written, len(self._sizes))[order]
        ends = starts + self._sizes.ravel()[order]
        reach, written_reach = (np.maximum.accumulate(x)[:-1] for x in (ends, ends * writes))
        return not (starts[1:] < np.where(writes[1:], reach, written_reach)).any()

    def words_for(self, numbers: Sequence[Any]) -> Any:
        """Raises if a number does not fit its parameter."""
        words = self._words.copy()
        for (position, dtype), places in self._places.items():
            slot = struct.pack(wire_code(dtype), fitted(numbers[position], dtype))
            words[places] = struct.unpack("q", slot)
        return words

    def run(self, words: Any, addresses: Any) -> None:
        reports.raise_pending()
        table = np.zeros((len(self._starts), self._sizes.shape[1]), np.int64)
        table[: len(self._sizes)] = addresses.reshape(self._sizes.shape)
        for workers, items in self._turns:
            self._run_turn(workers, items, words, table)

    def _run_turn(self, workers: int, items: Sequence[int], words: Any, addresses: Any) -> None:
        order, taken = np.array(items, np.int64), np.zeros(1, np.int64)
        failures, kernel = np.zeros((workers, 2), np.int64), self._runners[0].kernel
        helpers("loop").run_each(workers, words, self._starts, addresses, order, taken, failures)
        raise_failure(failures, lambda k, text: kernel._fail(b"item %d: %s" % (k, text)))
