"""Records an operator call in MXNet's imperative autograd.

This calls MXCustomFunctionRecord itself. `mx.autograd.Function` drops gradients under
grad_req="add" and after an input that needs none, and `CustomOp` loses the errors of forward.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import mxnet as mx
from mxnet.base import _LIB, MXCallbackList, c_handle_array, check_call

from mobula_ops._errors import OperatorError, warn
from mobula_ops._memory.protocol import Array
from mobula_ops._operators import in_place, writes
from mobula_ops._operators.call import Call
from mobula_ops._operators.nested import spread
from mobula_ops._operators.record import Arrays, Saved
from mobula_ops._operators.values import REQUESTS
from mobula_ops.glue.mxnet import history
from mobula_ops.glue.mxnet.arrays import ARRAYS, numpy_shapes, numpy_shapes_for
from mobula_ops.glue.mxnet.passes import deliver, fail, gradients_of


@dataclass
class _Node:
    call: Call
    saved: Saved
    # The positions of the floating-point inputs and outputs. Autograd knows only of those.
    inputs: list[int]
    outputs: list[int]
    has_numpy_shapes: bool
    # MXNet keeps a pointer to this.
    callbacks: Any
    lock: threading.Lock = field(default_factory=threading.Lock)


_nodes: dict[int, _Node] = {}
_keys = itertools.count(1)


def run(call: Call, inputs: Sequence[Any]) -> Arrays:
    """Runs a prepared call, records it if autograd is recording, and gives the visible outputs."""
    floats = [k for k, x in enumerate(call.inputs) if x and x.dtype.is_float]
    results = [k for k in range(call.visible) if call.outputs[k].dtype.is_float]
    was_recording, unused = mx.autograd.is_recording(), ctypes.byref(ctypes.c_int())
    if was_recording and call.record.is_in_place:
        raise in_place.no_gradient(call.record, "Call it under mx.autograd.pause().")
    call = call.with_residuals() if was_recording and floats and results else call
    is_watched = was_recording and call.record.may_write_inputs
    watched = writes.labelled(call.record, inputs) if is_watched else []
    try:
        _LIB.MXAutogradSetIsRecording(False, unused)
        with numpy_shapes_for([*call.inputs, *call.outputs]):
            snapshot = writes.Snapshot(ARRAYS, watched)
            outputs = call.forward(inputs)
            has_numpy_shapes = mx.is_np_shape()
    finally:
        # Ctrl-C could interrupt MXNet's Python wrapper before it has done this.
        _LIB.MXAutogradSetIsRecording(was_recording, unused)
    for label, array in snapshot.changed():
        if history.is_computed(array):
            raise writes.refusal(call.record.name, label, "MXNet's autograd")
    if not (was_recording and floats and results):
        return outputs[: call.visible]
    recorded: list[Any] = [*[call.inputs[k] for k in floats], *[call.outputs[k] for k in results]]
    if not all(x.shape for x in recorded) and not mx.is_np_shape():
        raise OperatorError(
            f"{call.record.name} has an input or output of shape (), which MXNet can record only "
            "in its NumPy mode. Call mx.npx.set_np() first, or use the shape (1,)."
        )

    # Backward runs later, on another thread. If it read the caller's arrays, then
    # `y.backward(); x -= x.grad` would deadlock: each would wait for the other.
    saved_inputs, saved_outputs = call.select_saved(inputs, outputs)
    saved_inputs = [
        x if x is None else ARRAYS.copy(x, call.inputs[k]) for k, x in enumerate(saved_inputs)
    ]
    call.keep_state()
    guarded = [k for k in results if len(shape := call.outputs[k].shape) > 2 and 0 not in shape]
    key = next(_keys)
    callbacks = MXCallbackList(2, _FUNCTIONS, (ctypes.c_void_p * 2)(key, key))
    _nodes[key] = _Node(
        call, (saved_inputs, saved_outputs), floats, results, has_numpy_shapes, callbacks
    )
    # A recorded handle keeps the node alive, so the node must not hold it. Nor may the caller
    # share memory with a saved output.
    visible = [
        y.detach() if k in guarded else ARRAYS.copy(y, call.outputs[k])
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
    # A Convolution's gradient may come in MKL-DNN's layout, whose plain form MXNet can free too
    # early. The backward of this copy makes it plain first. `* 1` would crash on a zero gradient.
    return [mx.nd.swapaxes(y, 0, 0) if k in guarded else y for k, y in enumerate(visible)]


def _backward(
    given: int, wanted: int, handles: Any, requests: Any, is_training: int, key: int
) -> int:
    arrays = [mx.nd.NDArray(ctypes.c_void_p(handle)) for handle in handles[: given + wanted]]
    targets = {k: (arrays[given + k], REQUESTS[requests[k]]) for k in range(wanted) if requests[k]}
    try:
        node = _nodes[key]
        with node.lock, numpy_shapes(node.has_numpy_shapes):
            _run_backward(node, arrays[:given], targets)
    except BaseException:
        fail([target for target, _ in targets.values()], traceback.format_exc())
    return True


def _run_backward(node: _Node, given: list[Array], targets: dict[int, tuple[Array, str]]) -> None:
    call = node.call
    # MXNet lends this memory only until the callback returns.
    gradients = spread(map(ARRAYS.copy, given), [k in node.outputs for k in range(call.visible)])
    positions = {node.inputs[k] for k in targets}
    wanted = [k in positions for k in range(len(call.inputs))]
    results = gradients_of(call, gradients, wanted, node.saved)
    for k, (target, request) in targets.items():
        deliver(target, request, results[node.inputs[k]])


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
    """Exit and fork wait for MXNet's threads while holding the GIL, which a callback would need."""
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
