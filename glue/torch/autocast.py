"""How operators behave under torch.autocast."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from mobula_ops._operators.record import Record
from mobula_ops.glue.torch import internals

_CAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def cast_inputs(record: Record, inputs: Sequence[Any]) -> Sequence[Any]:
    """Casts each input to float32, or to autocast's dtype if the operator takes it in 16 bits."""

    def cast(k: int, x: Any) -> Any:
        if not (isinstance(x, torch.Tensor) and x.dtype in _CAST_DTYPES and _is_on(x.device.type)):
            return x
        is_narrow = record.input(k).takes_16_bit
        return x.to(torch.get_autocast_dtype(x.device.type) if is_narrow else torch.float32)

    return [cast(k, x) for k, x in enumerate(inputs)] if internals.may_be_autocasting() else inputs


def disabled(device: str) -> contextlib.AbstractContextManager[object]:
    """An operator's own matrix products must stay in the dtypes that it was given."""
    if _is_on(device):
        return torch.autocast(device, enabled=False)  # type: ignore[no-any-return]
    return contextlib.nullcontext()


def _is_on(device: str) -> bool:
    return bool(device != "meta" and torch.is_autocast_enabled(device))
