"""How operators behave under torch.autocast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from mobula_ops._operators.record import Record
from mobula_ops.glue.torch import internals

_Result = TypeVar("_Result")

_CAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def cast_inputs(record: Record, inputs: Sequence[Any]) -> Sequence[Any]:
    """Casts each input to float32, or to autocast's dtype if the operator takes it in 16 bits.

    A write to a cast would be lost. So an input that is written stays as it is, and so do the
    others of its dtype, which a kernel may need to agree with it.
    """
    if not (record.follows_autocast and internals.may_be_autocasting()):
        return inputs
    kept = [getattr(inputs[k], "dtype", None) for k in record.written(inputs)]
    dtypes = [dtype for dtype in _CAST_DTYPES if dtype not in kept]

    def cast(k: int, x: Any) -> Any:
        if not (isinstance(x, torch.Tensor) and x.dtype in dtypes and _is_on(x.device.type)):
            return x
        is_narrow = record.input(k).takes_16_bit
        return x.to(torch.get_autocast_dtype(x.device.type) if is_narrow else torch.float32)

    return [cast(k, x) for k, x in enumerate(inputs)]


def run_without(device: str, function: Callable[..., _Result], *args: Any) -> _Result:
    """An operator's own matrix products must stay in the dtypes that it was given.

    This is no context manager, because Ctrl-C can interrupt one before it has restored the mode.
    """
    if not _is_on(device):
        return function(*args)
    try:
        torch.set_autocast_enabled(device, False)
        return function(*args)
    finally:
        torch.set_autocast_enabled(device, True)


def _is_on(device: str) -> bool:
    return bool(device != "meta" and torch.is_autocast_enabled(device))
