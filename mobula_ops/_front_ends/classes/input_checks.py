"""A class's `check_inputs`, which sees the inputs' shapes and dtypes before each call."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._memory.protocol import Description, Shape
from ..._operators.record import Context, Record
from ..._operators.seeds import own_items
from .introspection import is_used_by_methods


class InputType(NamedTuple):
    """What `check_inputs` is told of one input."""

    shape: Shape
    dtype: Any


def checking_inputs(cls: type, record: Record) -> Record:
    """A class that calls its own `check_inputs` may give it other arguments, so is left alone."""
    if not callable(getattr(cls, "check_inputs", None)) or is_used_by_methods(cls, "check_inputs"):
        return record

    def infer(call: Context) -> Sequence[Description]:
        inputs = own_items(record, call.inputs)
        call.state.check_inputs(*[x and InputType(x.shape, x.dtype.numpy) for x in inputs])
        return record.infer(call)

    # Keeping the layout puts the axes in another order, which would confuse the check.
    return dataclasses.replace(record, infer=infer, keeps_layout=False)
