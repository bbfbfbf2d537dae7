"""Loads an operator's C++ files, limits small calls' threads, and wraps the transpose kernel."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mobula_ops as mobula


def beside(file: str, name: str = "kernels.cpp", flags: Sequence[str] = ()) -> Any:
    """Loads the C++ file `name` from the folder of `file`. It may include the shared headers."""
    return mobula.load_file(
        Path(file).with_name(name), flags=flags, include_dirs=[Path(__file__).parent]
    )


def most_threads(op: Any, count: int, work: int) -> int:
    """Returns the first argument for a kernel whose work the toolkit cannot estimate.

    That is `count`, unless a CPU does `work` simple operations sooner than it wakes its threads.
    """
    is_small = work < mobula.config.MIN_PARALLEL_WORK and op.device.kind == "cpu"
    return min(count, 1) if is_small else count


_transposing = beside(__file__, "transpose.cpp")


def transpose(op: Any, x: Any, rows: int, columns: int, out: Any) -> Any:
    """Transposes each (rows, columns) matrix in x into `out`, converting to the dtype of `out`."""
    size = mobula.size(x)
    _transposing.transpose(most_threads(op, size, 4 * size), size, rows, columns, x, out)
    return out
