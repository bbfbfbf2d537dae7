"""Gives a GPU's derived kernel the memory for its tapes and its large local arrays.

An array whose length follows from the arguments is part of the plan. All others share an *arena*,
whose size is a guess. If that was too small, the plan is run again.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..._build.toolchain import Settings
from ..._compiler.request import ARENA
from ..._dtypes import INT64
from ..._kernels.draft import Draft
from ..._kernels.kernel import Kernel
from ..._kernels.lengths import Lengths
from ..._kernels.plan import Allocation, Buffer, Number, Operand, Plan, uninitialised
from ..._kernels.remembered import Memo, remembered
from ..._kernels.runner import Runner
from ..._kernels.shapes import ArrayShape, Length, length_of, literal, named
from ..._memory.protocol import Array
from ..._source.facts import Facts

# An arena has words of 8 bytes. At first it has so many for each element of the arguments.
_FIRST_GUESS = 1
# No later guess exceeds that by more words than this.
_LARGEST_GUESS = 1 << 25
_ARENA_WORDS, _ARENA_SIZE, _ARENA_USED, _IS_LAST_TRY = ARENA
_WORDS = Buffer(ArrayShape(_ARENA_WORDS, 0, (named(_ARENA_SIZE),)), INT64)
_USED = Buffer(ArrayShape(_ARENA_USED, 0, (literal(1),)), INT64)


def planned_scratch(
    draft: Draft, kernel: Kernel, facts: Facts, integers: Mapping[str, Length]
) -> dict[str, Operand]:
    """Allocates the arrays that the facts list, and gives the kernel's operands for all of them."""
    types = {p.name: p.type for p in kernel._signature.parameters}
    known, operands = {**integers}, dict[str, Operand]()
    for name, work in facts.planned:
        operands[name] = known[name] = length_of(work, known)
        if types[name].is_array:
            operands[name] = Buffer(ArrayShape(name, 0, (known[name],)), types[name].dtype or INT64)
            draft.allocations.append(uninitialised(operands[name]))
    return operands


def arena(draft: Draft, kernel: Kernel, settings: Settings) -> dict[str, Operand]:
    """The same for the arena, if the kernel needs one. On a CPU it uses the heap."""
    if settings.backend == "cpu" or all(p.name not in ARENA for p in kernel._signature.parameters):
        return {_ARENA_SIZE: 0, _IS_LAST_TRY: 0}
    draft.allocations += [uninitialised(_WORDS), Allocation(_USED)]
    draft.counters.append(_USED)
    numbers = {x: named(x) for x in (_ARENA_SIZE, _IS_LAST_TRY)}
    return {_ARENA_WORDS: _WORDS, _ARENA_USED: _USED, **numbers}


def runner_for(plan: Plan, forward: Runner) -> Runner:
    """Runs the plan for the call whose forward pass has that runner."""
    if numbers := remembered(_sizing_numbers, plan):
        return _SizedByNumbers(plan, forward, numbers)
    return _runner(plan, forward.lengths, forward)


def _sizing_numbers(plan: Plan) -> list[Number]:
    return [x for x in map(Number, range(plan.number_count)) if x.length in plan.named_lengths]


def _runner(plan: Plan, lengths: Lengths, like: Runner) -> Runner:
    if plan.counters:
        return _ArenaRunner(plan, lengths, like)
    return Runner(plan, lengths, like.adapter, like.device)


class _SizedByNumbers(Runner):
    """For a plan in which a parameter, such as a count of steps, sets the length of a tape."""

    def __init__(self, plan: Plan, like: Runner, numbers: Sequence[Number]) -> None:
        self.plan, self.lengths, self.adapter, self.device = (
            plan,
            like.lengths,
            like.adapter,
            like.device,
        )
        self._numbers = numbers

    def run(self, numbers: Sequence[Any], arrays: Sequence[Array]) -> Sequence[Array]:
        return self.given(numbers).run(numbers, arrays)

    def given(self, numbers: Sequence[Any]) -> Runner:
        return remembered(self._with, *(int(numbers[x.position]) for x in self._numbers))

    def _with(self, *values: int) -> Runner:
        lengths = self.lengths
        for number, value in zip(self._numbers, values, strict=True):
            lengths = lengths.with_value(number.length.text, value)
        return _runner(self.plan, lengths, self)


class _ArenaRunner(Runner):
    """Repeats a run with larger arenas, if the plan's counters say that one was too small."""

    adapter: Any

    def __init__(self, plan: Plan, lengths: Lengths, like: Runner, size: int = 0) -> None:
        """Without a size, it guesses from what the plan has last needed for other shapes."""
        shapes = (lengths.shape_of(x.shape) for x in plan.arguments if x)
        self._elements = max(sum(map(math.prod, shapes)), 1)
        # It holds how many words that was for each element of the arguments.
        self._memo = remembered(Memo, _ArenaRunner, plan)
        guess = int((self._memo.value or _FIRST_GUESS) * self._elements)
        self._size = size or min(guess, _LARGEST_GUESS + self._elements)
        lengths = lengths.with_value(_ARENA_SIZE, self._size)
        super().__init__(plan, lengths.with_value(_IS_LAST_TRY, 0), like.adapter, like.device)
        self._captured = Runner(
            plan, lengths.with_value(_IS_LAST_TRY, 1), like.adapter, like.device
        )
        self._larger: Runner | None = None

    def run(self, numbers: Sequence[Any], arrays: Sequence[Array]) -> Sequence[Array]:
        count = len(self.plan.results)
        if not self._larger:
            # An older bundle's kernel cannot fail for want of room, and so cannot be captured.
            if (
                self.adapter.is_capturing(self.device)
                and named(_IS_LAST_TRY) in self.plan.named_lengths
            ):
                return self._captured.run(numbers, arrays)[:count]
            results = super().run(numbers, arrays)
            needed = max(int(self.adapter.to_numpy(x)[0]) for x in results[count:])
            if needed <= self._size:
                return results[:count]
            del results  # The next try should not need memory for two sets of these.
            self._memo.value = 2 * needed / self._elements
            self._larger = _ArenaRunner(self.plan, self.lengths, self, 2 * needed)
        return self._larger.run(numbers, arrays)
