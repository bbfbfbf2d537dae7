"""What a folder holds that can be compiled ahead of a call."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence

from .._build.wrapper import TemplateValue
from .._dtypes import BOOL, DType
from .._errors import ArgumentTypeError
from .._front_ends.formulas.formula import Formula
from .._kernels.deduction import resolve
from .._kernels.unit import Units
from .._loading.folders import load
from .._prebuilt import known
from .._source.signature import Signature


def survey(folder: str) -> tuple[list[Units], list[Formula]]:
    """Loads the folder for the first time. Gives the sources that it loads, and its formulas."""
    sources: list[Units] = []
    known.source_listeners.append(sources.append)
    try:
        loaded = load(os.path.basename(folder), os.path.dirname(folder))
    finally:
        known.source_listeners.pop()
    formulas = [getattr(op, "_mobula_formula", None) for op in vars(loaded.op).values()]
    return sources, [*filter(None, formulas)]


def specialisations(
    signature: Signature, dtypes: Sequence[DType], guess: int | None = None
) -> Iterator[tuple[TemplateValue, ...]]:
    """The combinations of template arguments to build.

    With one or two type parameters, every combination of `dtypes` is built. With more, all take the
    same dtype. A bool takes both values. An integer takes its default, or else `guess`.
    """
    types = [t.name for t in signature.templates if t.value_type is None]
    numbers = {
        t.name: (0, 1) if t.value_type.dtype is BOOL else (guess,)
        for t in signature.templates
        if t.value_type and (t.value_type.dtype is BOOL or (guess and t.default is None))
    }
    if len(types) <= 2:
        rows = [*itertools.product(dtypes, repeat=len(types))]
    else:
        rows = [(dtype,) * len(types) for dtype in dtypes]
    chosen = [dict(zip(types, row, strict=True)) for row in rows]
    # A call may also leave a parameter to its default.
    optional = {t.name for t in signature.templates if t.default is not None}
    seen = set()
    for of_types, values in itertools.product(chosen, itertools.product(*numbers.values())):
        full = {**of_types, **dict(zip(numbers, values, strict=True))}
        for left_out in (set(), optional - {*types}, optional):
            choices = tuple((k, v) for k, v in full.items() if k not in left_out and v is not None)
            try:
                found = resolve(signature, [None] * len(signature.parameters), choices).values
            except ArgumentTypeError:
                continue
            if found not in seen:
                seen.add(found)
                yield found
