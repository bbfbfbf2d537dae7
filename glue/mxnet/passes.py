"""The parts of a forward and a backward pass that MXNet's imperative mode and graphs share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from mobula_ops._memory.protocol import Array
from mobula_ops._operators.call import Call
from mobula_ops._operators.record import Flags, Saved
from mobula_ops.glue.mxnet.arrays import ARRAYS, numpy_shapes


def gradients_of(call: Call, given: Sequence[Any], wanted: Flags, saved: Saved) -> list[Array]:
    # MXNet runs backward even behind stop_gradient, with zeros. Nobody asked for that gradient.
    is_idle = not call.record.reads_gradients and not any(
        dy is not None and dy.asnumpy().any() for dy in given
    )
    if is_idle or not any(wanted):
        return [None] * len(wanted)
    return call.backward(given, wanted, lambda: saved)


def deliver(target: Array, request: str, value: Array | None) -> None:
    """Stores a result as MXNet has requested. None stands for zeros."""
    if request == "add":
        if value is not None:
            ARRAYS.assign(target, target + value)
    elif request != "null":
        ARRAYS.assign(target, np.zeros(()) if value is None else value)


def fail(targets: list[Array], message: str) -> None:
    """Makes reading these arrays raise the message.

    If the callback reported failure, the message would be lost, and might hit another operator.
    """
    with numpy_shapes(True):
        # The attribute parser stops at a line break.
        text = " | ".join(line.strip() for line in message.splitlines() if line.strip(" ^~"))
        failed = mx.npx.constraint_check(mx.np.zeros((1,), dtype=bool), text).as_nd_ndarray()
        for target in targets:
            poison = failed.astype(target.dtype).as_in_context(target.ctx)
            mx.nd.broadcast_add(mx.nd.zeros_like(target), poison, out=target)
