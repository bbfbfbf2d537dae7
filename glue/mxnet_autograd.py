"""Records an operator call in MXNet's imperative autograd.

This calls MXCustomFunctionRecord itself. `mx.autograd.Function` drops gradients under
grad_req="add" and after an input that needs none, and `CustomOp` loses the errors of forward.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import itertools
import os
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, MXCallbackList, c_handle_array, check_call

from mobula_ops._errors import OperatorError, warn
from mobula_ops.glue.protocol import Adapter, Array

if TYPE_CHECKING:
    from mobula_ops._operators.call import Call, Saved
    from mobula_ops.glue.mxnet_adapter import MxnetAdapter

# By MXNet's code for each.
_REQUESTS = ("null", "write", "inplace", "add")


@dataclass
class _Node:
    call: Call
    saved_inputs: list[Array | None]
    saved_outputs: list[Array | None]
    # The positions that autograd knows of: the floating-point ones.
    inputs: list[int]
    outputs: list[int]
    has_numpy_shapes: bool
    # MXNet keeps a pointer to this.
    callbacks: Any
    lock: threading.Lock = field(default_factory=threading.Lock)


_nodes: dict[int, _Node] = {}
_keys = itertools.count(1)


def numpy_shapes(is_needed: bool) -> AbstractContextManager[object]:
    """Otherwise MXNet reads a length of 0, and a shape of (), as "unknown"."""
    return mx.np_shape(True) if is_needed and not mx.is_np_shape() else contextlib.nullcontext()


def needs_numpy_shapes(call: Call) -> bool:
    return any(not x.shape or 0 in x.shape for x in (*call.inputs, *call.outputs) if x)


def copy_state(call: Call) -> None:
    adapter = call.adapter
    if vars(call.instance):
        call.replace_state_arrays(lambda _, array: adapter.styled(adapter.copy(array), type(array)))


def gradients_of(
    call: Call, given: Sequence[Any], wanted: Sequence[bool], inputs: Saved, outputs: Saved
) -> list[Array | None]:
    # MXNet runs backward even behind stop_gradient, with zeros. Nobody asked for that gradient.
    is_idle = not call.definition.takes_gradients and not any(
        dy is not None and dy.asnumpy().any() for dy in given
    )
    if is_idle or not any(wanted):
        return [None] * len(wanted)
    return call.backward(given, wanted, inputs, outputs)


def deliver(adapter: Adapter, target: Array, request: str, value: Array | None) -> None:
    """None stands for zeros."""
    if request == "add":
        if value is not None:
            adapter.assign(target, target + value)
    elif request != "null":
        adapter.assign(target, np.zeros(()) if value is None else value)


def record(adapter: MxnetAdapter, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
    floats = [k for k, x in enumerate(call.inputs) if x and x.dtype.is_float]
    results = [k for k in range(call.visible) if call.outputs[k].dtype.is_float]
    was_recording = mx.autograd.set_recording(False)
    try:
        with numpy_shapes(needs_numpy_shapes(call)):
            outputs = call.forward(inputs)
            has_numpy_shapes = mx.is_np_shape()
    finally:
        mx.autograd.set_recording(was_recording)
    if not (was_recording and floats and results):
        return outputs[: call.visible]
    recorded: list[Any] = [*[call.inputs[k] for k in floats], *[call.outputs[k] for k in results]]
    if not all(x.shape for x in recorded) and not mx.is_np_shape():
        raise OperatorError(
            f"{call.name} has an input or output of shape (), which MXNet can record only in its "
            "NumPy mode. Call mx.npx.set_np() first, or use the shape (1,)."
        )

    # Backward runs later, on another thread. If it read the caller's arrays, then
    # `y.backward(); x -= x.grad` would deadlock: each would wait for the other.
    saved_inputs, saved_outputs = call.definition.select_saved(inputs, outputs)
    saved_inputs = [
        x if x is None else adapter.copy(x, call.inputs[k]) for k, x in enumerate(saved_inputs)
    ]
    copy_state(call)
    guarded = [k for k in results if len(shape := call.outputs[k].shape) > 2 and 0 not in shape]
    key = next(_keys)
    callbacks = MXCallbackList(2, _FUNCTIONS, (ctypes.c_void_p * 2)(key, key))
    _nodes[key] = _Node(
        call, saved_inputs, saved_outputs, floats, results, has_numpy_shapes, callbacks
    )
    # A recorded handle keeps the node alive, so the node must not hold it. Nor may the caller
    # share memory with a saved output.
    visible = [
        y.detach() if k in guarded else adapter.copy(y, call.outputs[k])
        for k, y in enumerate(outputs[: call.visible])
    ]
    check_call(
        _LIB.MXCustomFunctionRecord(
            len(floats),
            c_handle_array([inputs[k] for k in floats]),
            len(results),
            c_handle_array([visible[k] for k in results]),
            ctypes.byref(callbacks),
        )
    )
    # This copy's backward keeps a Convolution's MKL-DNN layout from the callback, since MXNet can
    # free the plain form too early. `* 1` would crash it where the output's gradient is zero.
    return [mx.nd.swapaxes(y, 0, 0) if k in guarded else y for k, y in enumerate(visible)]


def _backward(
    given: int, wanted: int, handles: Any, requests: Any, is_training: int, key: int
) -> int:
    arrays = [mx.nd.NDArray(ctypes.c_void_p(handle)) for handle in handles[: given + wanted]]
    targets = {k: (arrays[given + k], _REQUESTS[requests[k]]) for k in range(wanted) if requests[k]}
    try:
        node = _nodes[key]
        with node.lock, numpy_shapes(node.has_numpy_shapes):
            _run_backward(node, arrays[:given], targets)
    except BaseException:
        fail([target for target, _ in targets.values()], traceback.format_exc())
    return True


def _run_backward(node: _Node, given: list[Array], targets: dict[int, tuple[Array, str]]) -> None:
    adapter, call = node.call.adapter, node.call
    gradients: list[Array | None] = [None] * call.visible
    for position, gradient in zip(node.outputs, given, strict=True):
        # MXNet lends this memory only until the callback returns.
        gradients[position] = adapter.copy(gradient)
    wanted = {node.inputs[k] for k in targets}
    results = gradients_of(
        call,
        gradients,
        [position in wanted for position in range(len(call.inputs))],
        lambda: node.saved_inputs,
        lambda: node.saved_outputs,
    )
    for k, (target, request) in targets.items():
        deliver(adapter, target, request, results[node.inputs[k]])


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


def _delete(key: int) -> int:
    _nodes.pop(key, None)
    return True


_int, _pointer = ctypes.c_int, ctypes.c_void_p
_BACKWARD = ctypes.CFUNCTYPE(
    _int, _int, _int, ctypes.POINTER(_pointer), ctypes.POINTER(_int), _int, _pointer
)(_backward)
_DELETE = ctypes.CFUNCTYPE(_int, _pointer)(_delete)
_callbacks = (_pointer * 2)(ctypes.cast(_BACKWARD, _pointer), ctypes.cast(_DELETE, _pointer))
_FUNCTIONS = ctypes.cast(_callbacks, ctypes.POINTER(ctypes.CFUNCTYPE(_int)))
# MXNet can call them while Python is shutting down, so they are never freed.
ctypes.pythonapi.Py_IncRef(ctypes.py_object((_BACKWARD, _DELETE, _callbacks, _nodes)))


def _stop_callbacks() -> None:
    """Exit and fork join MXNet's threads while holding the GIL, which a callback would wait for."""
    try:
        mx.nd.waitall()
    except Exception as error:
        warn(f"MXNet had an error that nobody had read: {error}")
    finally:
        if _nodes:
            _callbacks[1] = ctypes.cast(ctypes.CDLL(None).abs, _pointer)  # Any harmless function.
            time.sleep(0.005)  # For a deletion that has already read the old address.


def _resume_callbacks() -> None:
    _callbacks[1] = ctypes.cast(_DELETE, _pointer)


atexit.register(_stop_callbacks)
os.register_at_fork(
    before=_stop_callbacks, after_in_parent=_resume_callbacks, after_in_child=_resume_callbacks
)
