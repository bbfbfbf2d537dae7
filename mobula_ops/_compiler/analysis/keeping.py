"""Decides which values reverse mode keeps on tapes, and which loops get checkpoints.

When a branch or a loop is replayed, it may have to keep values for its own reversal:

- those that the loop carries, since no iteration could otherwise begin by itself;
- those that it loads from elements which are overwritten later;
- the results of inner loops, where keeping them saves running those again.

Most of the first two kinds turn out to be needless. A trial reversal shows which.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeGuard

from ..ir import (
    Block,
    If,
    Instruction,
    Loop,
    Memory,
    Role,
    Value,
    has_parallel_loop,
    instructions,
    operands_of,
    results_of,
    targets,
    walk,
)
from ..ops import TEAM_JOINS, WRITES
from .activity import is_plain_sum
from .dependence import Dependence
from .liveness import Needs
from .overwriting import Overwriting
from .sources import Sources, controls_of, inductions_of

# A loop that is known to be no longer than this needs no checkpoints.
_SHORT_LOOP = 256
# An array of at most this size is worth a checkpoint even if an iteration uses one element of it.
_SHORT_ARRAY = 64

Nest = tuple[Loop, ...]


class Keeping(NamedTuple):
    """What the replay of one branch or loop keeps."""

    # Each value's tape has an element for each iteration of these loops.
    values: dict[Value, Nest]
    # Those of the loops whose counts may differ from one run to the next.
    ragged: Collection[Loop]
    # The arrays that each checkpoint holds beside the carried values. None if there are none.
    checkpointed: Sequence[Memory] | None = None
    # Whether the loop's count follows from the kernel's arguments alone.
    has_fixed_count: bool = False
    # The values that can be neither computed again nor found on a tape, since nothing needs them.
    lost: Collection[Value] = ()


class Keeper:
    def __init__(self, body: Block, dependence: Dependence, varied: Collection[Any]) -> None:
        self._varied, self._dependence = varied, dependence
        self.has_free_order = functools.cache(self._has_free_order)
        self._overwriting, self._sources = Overwriting(body, dependence), Sources(body.statements)
        self._needs, self.homes = Needs(body.statements), self._overwriting.homes
        self.is_read, self.unread = self._overwriting.is_read, self._overwriting.unread

    def _has_free_order(self, loop: Loop) -> bool:
        """Whether the iterations can be reversed from the first to the last, as they are replayed.

        They then need no tapes for what they carry. That is so if no gradient passes between them.
        """
        if loop.is_parallel or instructions([loop], "barrier", *TEAM_JOINS):
            return False
        if not all(is_plain_sum(loop, x) for x in loop.carried if x.current in self._varied):
            return False
        own, used = targets([loop], Memory, "declare"), targets([loop], Memory, "store", "load")
        written = (x for x in targets([loop], Memory, *WRITES) if x in used and x not in own)
        return all(self._dependence.separates(loop, x) for x in written if x in self._varied)

    def all_it_may_need(self, root: If | Loop, block: Block) -> Keeping:
        """The root is one of the block's own statements."""
        loaded = [y for x in self._overwritten_loads(root, block) for y in results_of(x)]
        state = _state_of(root) if self._goes_backwards(root) else []
        return self._keeping(root, [*state, *loaded])

    def just_enough(self, root: If | Loop, block: Block, needed: Sequence[Value]) -> Keeping:
        """`needed` has those of the values above that the trial has used."""
        computed = self._needs.of(*needed)
        is_swept = isinstance(root, Loop) and needed
        values = [
            *self._with_sums(root, needed),
            *(x for x in self._costly(root) if is_swept and x in computed),
        ]
        values += [y for x in values for y in self._uncertain_controls(root, x)]
        lost = self.all_it_may_need(root, block).values.keys() - values
        keeping = self._keeping(root, values)._replace(lost=lost)
        if self._goes_backwards(root) and _is_long(root) and (root,) in _starts(keeping):
            loads = [x for x in self._overwritten_loads(root, block) if x in computed]
            if all(self._is_worth_checkpoints(root, x) for x in loads):
                arrays = [*dict.fromkeys(x.memory for x in loads)]
                return keeping._replace(checkpointed=arrays, has_fixed_count=self._is_fixed(root))
        return keeping

    def _goes_backwards(self, root: If | Loop) -> TypeGuard[Loop]:
        return isinstance(root, Loop) and not self.has_free_order(root)

    def _is_fixed(self, loop: Loop) -> bool:
        sources = self._sources.of(*controls_of(loop))
        return bool(loop.range) and all(isinstance(x, Value) for x in sources)

    def _overwritten_loads(self, root: If | Loop, block: Block) -> list[Instruction]:
        """Those of the arrays that this block's replay computes."""
        loads = (x for x in instructions([root], "load") if x in self._overwriting.loads)
        return [x for x in loads if self.homes[x.memory] is block]

    def _with_sums(self, root: If | Loop, values: Sequence[Value]) -> list[Value]:
        """Where values are only added up, as a stencil's are, their sum takes their place."""
        uses = collections.Counter(y for x in walk([root]) for y in operands_of(x))
        kept = dict.fromkeys(values)
        for x in instructions([root], "+", "-"):
            around = {self._sources.around[y] for y in (x, *x.operands) if y in kept or y is x}
            if len(around) == 1 and all(y in kept and uses[y] == 1 for y in x.operands):
                for operand in x.operands:
                    del kept[operand]
                kept |= dict.fromkeys(results_of(x))
        return [*kept]

    def _costly(self, root: If | Loop) -> list[Value]:
        inner = (x for x in walk([root]) if isinstance(x, Loop) and x is not root)
        return [y for x in inner if self._loops(root, x) == [root] for y in results_of(x)]

    def _uncertain_controls(self, root: If | Loop, value: Value) -> list[Value]:
        """A replay may round differently, but must not reach an element that was never kept."""
        around = self._inside(root, value)[1:]
        controls = (y for x in around for y in controls_of(x) if self._inside(root, y))
        return [*filter(self._sources.may_depend_on_rounding, controls)]

    def _is_worth_checkpoints(self, root: Loop, load: Instruction) -> bool:
        if load.memory.role is not Role.LOCAL:  # Only the whole team can put such an array back.
            return has_parallel_loop(root)
        size = self._overwriting.sizes[load.memory].constant
        is_short = size is not None and size <= _SHORT_ARRAY
        return is_short or self._loops(root, load) != [root]

    def _keeping(self, root: If | Loop, values: Sequence[Value]) -> Keeping:
        loops = {y for x in values for y in self._loops(root, x)}
        ragged = {x for x in loops if self._is_ragged(root, x)}
        return Keeping({x: self._nest(root, x, ragged) for x in values}, ragged)

    def _is_ragged(self, root: If | Loop, loop: Loop) -> bool:
        outer, controls = self._loops(root, loop), controls_of(loop)
        return not loop.range or any(self._sources.varies_in(x, *controls) for x in outer)

    def _nest(self, root: If | Loop, value: Value, ragged: Collection[Loop]) -> Nest:
        """In `for i: for j: ... h[j]`, the iterations over i can share their elements."""
        nest: list[Loop] = []
        for loop in reversed(self._loops(root, value)):
            may_share = nest and not loop.is_parallel and not any(x in ragged for x in nest)
            if not may_share or self._sources.varies_in(loop, value):
                nest.insert(0, loop)
        return (*nest,)

    def _inside(self, root: If | Loop, item: Loop | Instruction | Value) -> Sequence[If | Loop]:
        """What stands round the item, beginning with the root. Nothing, if it is outside that."""
        around = self._sources.around.get(item, ())
        return around[around.index(root) :] if root in around else ()

    def _loops(self, root: If | Loop, item: Loop | Instruction | Value) -> list[Loop]:
        return [x for x in self._inside(root, item) if isinstance(x, Loop)]


def _state_of(root: Loop) -> list[Value]:
    """What a loop carries, apart from all that follows from the number of the iteration."""
    inductions = inductions_of(root)
    return [x.current for x in root.carried if x.current not in inductions]


def _starts(keeping: Keeping) -> set[Nest]:
    return {nest[:1] for nest in keeping.values.values()}


def _is_long(loop: Loop) -> bool:
    """Whether it may be, and can be run again in parts."""
    count = loop.range and loop.range.stop.constant
    return not loop.is_parallel and (count is None or count > _SHORT_LOOP)
