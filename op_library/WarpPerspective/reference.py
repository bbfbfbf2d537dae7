"""A NumPy reference for WarpPerspective, which builds a map and calls Remap's reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from mobula_ops.op_library.Remap.reference import reference as remap


def reference(x: Any, matrix: Any, size: int | tuple[int, int], border: str = "constant") -> Any:
    rows, columns = np.indices(np.broadcast_to(size, 2).tolist())
    places = np.einsum("nab,bij->nija", matrix, np.stack([columns, rows, np.ones_like(rows)]))
    return remap(x, places[..., :2] / places[..., 2:], border)
