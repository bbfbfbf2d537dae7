"""Forward and backward as the two separate nodes of a graph, which can pass on only arrays.

A graph cannot carry a call's state. If forward leaves any, it is repeated before backward. A digest
of what it left goes through the graph, and shows whether the repeat gave the same results.

`new_call` makes a prepared call. It must give each one its own copy of the parameters, because
forward may change a list among them.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable

import numpy as np

from .._memory.protocol import Array
from .call import Call
from .record import Arrays, Flags, Record, Saved

# The digest of a forward pass that may have left state, where its own digest is not at hand.
UNKNOWN = -1
# The records whose forward has left state in this process. Any other's digests need not be read.
leaving_state: weakref.WeakSet[Record] = weakref.WeakSet()


def forward(new_call: Callable[[], Call], inputs: Arrays) -> tuple[list[Array], int]:
    """Returns the outputs and the digest, which is 0 if forward left no state."""
    call = new_call()
    outputs = call.forward(inputs)
    return outputs, _digest(call, outputs, new_call)


def backward(
    new_call: Callable[[], Call], gradients: Arrays, wanted: Flags, saved: Saved, digest: int
) -> list[Array]:
    """`saved` must hold every input, in case forward has to be repeated."""
    call = new_call()
    rules = call.record.state_rules
    if digest == UNKNOWN:  # Two repeats must then agree with each other.
        digest = forward(new_call, saved[0])[1]
    if digest and rules and digest != _digest(call, call.forward(saved[0]), new_call):
        repeated, call = call, new_call()
        refusals = {
            label: f"{call.record.name}.backward reads {label}. A graph cannot carry that, so "
            "forward was repeated, but it gave other results. Make a random mask one of "
            "`hidden_outputs`."
            for label in rules.left_by_forward(repeated, call)
        }
        rules.carry_over(repeated, call, refusals)
        call.outputs = repeated.outputs
    call.settle_shapes(gradients)
    return call.backward(gradients, wanted, lambda: call.record.select_saved(*saved))


def _digest(call: Call, outputs: Arrays, new_call: Callable[[], Call]) -> int:
    rules = call.record.state_rules
    state = rules and call.record.backward and rules.left_by_forward(call, new_call())
    if not state:
        return 0
    leaving_state.add(call.record)
    digest = hashlib.sha256()
    for value in [*outputs, *(value for values in state.values() for value in values)]:
        if isinstance(value, call.adapter.array_type):
            value = call.adapter.to_numpy(value)
        if isinstance(value, np.ndarray | np.generic):
            digest.update(value.tobytes())
        elif isinstance(value, int | float | str):
            digest.update(repr(value).encode())
    return int.from_bytes(digest.digest()[:7], "little") + 1
