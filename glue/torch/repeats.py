"""Calls that are repeated on other tensors of the same dtypes and shapes, with no new inference."""

from __future__ import annotations

import functools
from typing import Any

import torch

from mobula_ops import config
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.record import Arrays, Record
from mobula_ops.glue.torch import eager, internals

_MOST_REPEATS = 256


class Repeat:
    """Holds a call of a repeatable record. The call is ready for forward, and never changes."""

    def __init__(self, call: eager.EagerCall) -> None:
        self.call, record = call, call.record
        # If backward reads just the inputs and any hidden outputs, there is nothing to watch for
        # but what torch checks itself. One call can then serve any number of autograd's nodes.
        self._can_share = record.saves_all_inputs and not record.saves_outputs
        self._apply = eager.apply_as(_Shared, record.name)
        self.unsaved_outputs = [None] * call.visible
        # The positions of the inputs that backward does not read, by the gradients that are wanted.
        self.unread = functools.cache(
            lambda needs: [k for k, x in enumerate(call.kept_inputs(needs[1:])) if not x]
        )

    def run(self, inputs: Arrays) -> Arrays:
        """Returns the visible outputs."""
        call = self.call
        if not (config.DEBUG or call.record.is_in_place or internals.forward_level() >= 0):
            if not (torch.is_grad_enabled() and internals.any_requires_grad(*inputs)):
                if not internals.is_profiling():
                    return call.record.forward(call, inputs)[: call.visible]
            elif self._can_share:
                return self._apply(self, *inputs)  # type: ignore[no-any-return]
        own = object.__new__(eager.EagerCall)
        own.__dict__ = call.__dict__.copy()
        return own.run(inputs)


# Recent repeats, by their record and the key of their inputs.
REPEATS: dict[tuple[Record, bytes], Repeat] = {}


def remember(call: eager.EagerCall, key: bytes) -> Repeat:
    if len(REPEATS) >= _MOST_REPEATS:
        REPEATS.clear()
    repeat = REPEATS[call.record, key] = Repeat(call)
    return repeat


class _Shared(eager.OperatorNode):
    @staticmethod
    def forward(ctx: Any, repeat: Repeat, *inputs: Array) -> tuple[Array, ...]:  # type: ignore[override]
        call = ctx.call = repeat.call
        outputs = call.record.forward(call, inputs)
        saved = [*inputs, *repeat.unsaved_outputs]
        if call.record.reads_inputs:
            for k in repeat.unread(ctx.needs_input_grad):
                saved[k] = None
        if call.record.hidden_outputs:
            saved += outputs[call.visible :]
            del outputs[call.visible :]
        ctx.save_for_backward(*saved)
        return tuple(outputs)
