"""Works out the dtypes of a kernel's outputs, before those exist."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._dtypes import DType
from ..._kernels.deduction import resolve
from ..._kernels.shapes import ArrayShape
from ..._source.signature import Signature


def deduce(
    kernel: Signature,
    arrays: Mapping[str, ArrayShape],
    dtypes: Mapping[str, DType],
    known: Mapping[str, Any],
) -> tuple[dict[str, DType], dict[str, DType | int]]:
    """Works out a kernel's types from the dtypes of some arrays, and some template arguments.

    Returns the dtype of each array, and the template arguments that are then known.
    """
    of_arrays = {p.type.template for p in kernel.parameters if p.type.is_array}
    # No array's dtype depends on the value of a number, or on a type that only numbers have.
    choices = {t.name: 0 for t in kernel.templates if t.value_type}
    choices |= {t.name: known[t.name] for t in kernel.templates if t.name in known}
    kinds = [
        (dtypes[p.name], len(arrays[p.name].lengths))
        if p.name in dtypes
        else (None if p.type.is_array or p.type.template in of_arrays else int)
        for p in kernel.parameters
    ]
    of_numbers = {p.type.template for p in kernel.parameters} - of_arrays
    unknown = ({t.name for t in kernel.templates if t.value_type} | of_numbers) - known.keys()
    resolved = resolve(kernel, kinds, tuple(choices.items()))
    found = zip(kernel.parameters, resolved.dtypes, strict=True)
    values = zip(kernel.templates, resolved.values, strict=True)
    return (
        {p.name: dtype for p, dtype in found if p.type.is_array and dtype},
        {t.name: x for t, x in values if x is not None and t.name not in unknown},
    )
