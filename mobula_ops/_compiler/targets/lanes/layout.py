"""Decides on how many vectors a marked loop works at once, and whether they all have masks."""

from __future__ import annotations

import os
from typing import NamedTuple

from ...analysis.uniformity import Uniformity
from ...ir import Loop
from .estimates import LaneCosts

# A cheaper body is compiled once more, for whole vectors, which need no masks.
_CHEAP = 16


class Layout(NamedTuple):
    vectors: int
    # With this, the iterations that do not fill so many vectors get a loop of their own.
    has_whole_part: bool


def layout_of(loop: Loop, uniformity: Uniformity) -> Layout:
    cost = LaneCosts(loop, uniformity).of_vector
    if not cost.loops:
        is_cheap = cost.plain <= _CHEAP
        return Layout(4 if is_cheap and loop.carried else int(os.environ.get("U0", 1)), is_cheap)
    return Layout(int(os.environ.get("U", 1)), False)
