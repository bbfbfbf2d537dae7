"""The work of a kernel's call, as an expression over its arguments.

The unit is one simple operation, such as an addition or a load. _compiler/analysis/work.py makes
the expression, and the wrapper prints it into the kernel's entry.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

# A number, the name of an integer parameter, ("shape", a View's name, an axis), ("size", an array's
# name), or else an operation followed by its operands. That is one of those below, or a function of
# mobula/gradient/segments.h. No divisor is less than 1, and a quotient is rounded towards zero.
Work = int | str | tuple[Any, ...]

OPERATIONS: dict[str, Callable[[Sequence[Any]], Any]] = {
    "+": sum,
    "*": math.prod,
    "/": lambda pair: pair[0] / pair[1],
    "min": min,
    "max": max,
}


def names_in(work: Work | None) -> Iterator[str]:
    """Those of the parameters that it depends on."""
    if isinstance(work, str):
        yield work
    elif isinstance(work, tuple):
        yield from (name for operand in work[1:] for name in names_in(operand))


def amount_of(work: Work | None, arguments: Mapping[str, Any]) -> float:
    """Gives infinity if there is no estimate, or if an argument that it needs is not a number."""
    if isinstance(work, int):
        return work
    if work is None:
        return math.inf
    if isinstance(work, str):
        return float(arguments[work]) if isinstance(arguments[work], Real) else math.inf
    operation, *operands = work
    if operation == "shape":
        return float(arguments[operands[0]].shape[operands[1]])
    if operation == "size":
        return float(math.prod(arguments[operands[0]].shape))
    return float(OPERATIONS[operation]([amount_of(x, arguments) for x in operands]))
