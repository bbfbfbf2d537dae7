"""Keeps a kernel's sums in a fixed order, when a framework asks for repeatable results.

Floats that several threads add atomically are rounded differently from run to run.
"""

from __future__ import annotations

import functools

from .._errors import warn
from .._memory.protocol import CPU
from .._source.signature import Signature
from .._source.source import Source
from .arguments import Arguments

_ATOMICS = {"atomic_add", "atomicAdd", "atomic", "atomic_ref", "fetch_add", "critical"}
# The sums of derived gradients and of formulas have a fixed order only on a CPU.
_ATOMICS_ON_GPU = {*_ATOMICS, "Sums", "Summed"}


@functools.lru_cache(maxsize=1024)
def may_add_atomically(signature: Signature, source: Source, is_on_cpu: bool = True) -> bool:
    from .._source.reach import names_reached

    words = _ATOMICS if is_on_cpu else _ATOMICS_ON_GPU
    # Looking for the words is far quicker than working out which function reaches them.
    if not any(word.encode() in text for text in source.texts() for word in words):
        return False
    return not words.isdisjoint(names_reached(source, signature.cpp_name))


def fix_order(signature: Signature, source: Source, arguments: Arguments) -> None:
    is_on_cpu = arguments.device == CPU
    if not (arguments.writes_floats() and may_add_atomically(signature, source, is_on_cpu)):
        return
    if is_on_cpu:
        arguments.takes_one_thread = True
    else:
        warn(
            f"{signature.name}() adds atomically on the GPU, so its results may differ from run to "
            "run, although deterministic algorithms were asked for."
        )
