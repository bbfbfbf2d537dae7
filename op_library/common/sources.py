"""Loads an operator's C++ files, and wraps the transpose kernel that several operators call."""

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


_transposing = beside(__file__, "transpose.cpp")


def transpose(x: Any, rows: int, columns: int, out: Any) -> Any:
    """Transposes each (rows, columns) matrix in x into `out`, converting to the dtype of `out`."""
    _transposing.transpose(mobula.size(x), rows, columns, x, out)
    return out
