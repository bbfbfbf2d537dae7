"""Keeps a kernel's sums in a fixed order, when a framework asks for repeatable results.

Floats that several threads add atomically are rounded differently from run to run.
"""

from __future__ import annotations

from .._errors import warn
from .._memory.protocol import CPU
from .._source.facts import Facts
from .arguments import Arguments


def adds_in_any_order(facts: Facts, is_on_cpu: bool) -> bool:
    is_atomic = facts.adds_atomically or facts.has_own_atomics
    return is_atomic or (facts.synchronises_itself if is_on_cpu else facts.shares_sums)


def fix_order(name: str, facts: Facts, arguments: Arguments) -> None:
    is_on_cpu = arguments.device == CPU
    if not (arguments.writes_floats() and adds_in_any_order(facts, is_on_cpu)):
        return
    if is_on_cpu:
        arguments.takes_one_thread = True
    else:
        warn(
            f"{name}() adds atomically on the GPU, so its results may differ from run to "
            "run, although deterministic algorithms were asked for."
        )
