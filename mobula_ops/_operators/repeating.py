"""A graph cannot carry what forward leaves on `self`, so forward is repeated before backward."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from ..glue.protocol import Array, Unavailable
from .call import Call
from .state import leaves


def digest_of(call: Call, outputs: Sequence[Array], unused: Call) -> int:
    """After forward: 0 if it left no state, else a number for that state and the outputs.

    `unused` is a like call, with parameters of its own, since forward may have changed a list.
    """
    state = call.definition.has_backward and call.left_state(unused)
    if not state:
        return 0
    digest = hashlib.sha256()
    for value in leaves([outputs, *state.values()]):
        if isinstance(value, call.adapter.array_type):
            value = call.adapter.to_numpy(value)
        if isinstance(value, np.ndarray | np.generic):
            digest.update(value.tobytes())
        elif isinstance(value, int | float | str):
            digest.update(repr(value).encode())
    return int.from_bytes(digest.digest()[:7], "little") + 1


def restore_state(call: Call, inputs: Sequence[Array | None], digest: int, unused: Call) -> None:
    """Repeats forward on a new call. With another digest, backward cannot read the state."""
    if digest_of(call, call.forward(inputs), unused) != digest:
        for name in call.left_state(unused):
            vars(call.instance)[name] = Unavailable(
                f"{call.name}.backward reads self.{name}. A graph cannot carry that, so forward "
                "was repeated, but it gave other results. Make a random mask one of "
                "`hidden_outputs`.",
                (),
            )
