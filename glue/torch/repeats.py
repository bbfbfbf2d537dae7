"""Calls that are repeated on other tensors of the same dtypes and shapes, with no new inference.

A *key* stands for the dtypes, shapes and device of some plain tensors, and for the settings in
force. See `TensorAdapter.key_of`.
"""

from __future__ import annotations

import functools
import marshal
from collections.abc import Callable
from typing import Any

import torch

from mobula_ops import config
from mobula_ops._kernels.remembered import remembered
from mobula_ops._kernels.runner import Runner, picker
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.arguments import PLAIN_NUMBERS
from mobula_ops._operators.record import NO_PARAMETERS, Arrays, Flags, Parameters, Record
from mobula_ops.glue.torch import autocast, eager, internals
from mobula_ops.glue.torch.tensors import TensorAdapter


def find(record: Record, key: bytes, parameters: Parameters) -> Repeat | None:
    """Gives None unless the parameters are plain numbers that are passed by name."""
    if parameters is NO_PARAMETERS:
        return remembered(Repeat, record, key)
    args, kwargs = parameters
    if args or not PLAIN_NUMBERS.issuperset(map(type, kwargs.values())):
        return None
    # As bytes, 1 differs from 1.0 and 0.0 from -0.0. Version 2 gives equal values the same bytes.
    return remembered(Repeat, record, key + marshal.dumps(kwargs, 2))  # type: ignore[arg-type]


class Repeat:
    """Holds a call of a repeatable record. The call is ready for forward, and never changes."""

    # This is None until `prepare` has been called.
    call: Any = None
    forward: Callable[[Arrays], Arrays]

    def __init__(self, record: Record, key: bytes) -> None:
        self._is_direct = not (config.DEBUG or record.is_in_place)
        # If backward reads just the inputs and any hidden outputs, there is nothing to watch for
        # but what torch checks itself. One call can then serve any number of autograd's nodes.
        self._can_share = record.saves_all_inputs and not record.saves_outputs
        self._apply = eager.apply_as(_Shared, record.name)
        # These are listed by the gradients that a node must give.
        self.backward_passes: dict[Flags, _BackwardPass] = {}

    def prepare(self, call: eager.EagerCall) -> None:
        if plan_forward := call.record.plan_forward:
            self.forward = functools.partial(plan_forward(call).run, call.values.numbers)
        else:
            self.forward = functools.partial(call.record.forward, call)
        self.call = call

    @functools.cached_property
    def _recorded(self) -> Repeat:
        """What runs in place of this where a gradient is recorded."""
        repeat = Repeat(self.call.record, b"")
        repeat.prepare(self.call.with_residuals())
        return repeat

    def run(self, inputs: Arrays) -> Arrays:
        """Returns the visible outputs."""
        if self._is_direct and internals.forward_level() < 0:
            if not (torch.is_grad_enabled() and internals.any_requires_grad(*inputs)):
                if not internals.is_profiling():
                    return self.forward(inputs)[: self.call.visible]
            elif self._can_share:
                repeat = self._recorded if eager.may_keep_residuals() else self
                return self._apply(repeat, *inputs)  # type: ignore[no-any-return]
        own = object.__new__(eager.EagerCall)
        own.__dict__ = self.call.__dict__.copy()
        return own.run(inputs)


class _BackwardPass:
    """What all the nodes of one repeated call that give the same gradients have in common."""

    # The key of the tensors in the last pass that was checked, and what runs its plan.
    checked: tuple[bytes, Runner] | None = None

    def __init__(self, call: eager.EagerCall, wanted: Flags) -> None:
        self.call, self.wanted = call, wanted
        is_saved = [*call.kept_inputs(wanted)]
        is_saved += [k >= call.visible for k in range(len(call.outputs))]
        # Takes the inputs, the outputs and a None, which it gives for each that is not saved.
        self.pick_saved = picker([k if flag else -1 for k, flag in enumerate(is_saved)])
        # Takes what was saved and the outputs' gradients, and leaves out each of those Nones.
        self.pick_tensors = picker([k for k, x in enumerate(is_saved + [True] * call.visible) if x])

    def run_checked(self, saved: Arrays, given: Arrays, key: bytes | None) -> Arrays:
        call, plan_backward = self.call, self.call.record.plan_backward
        kept = functools.partial(call.as_saved, saved, {})
        results = autocast.run_without(call.device.kind, call.backward, given, self.wanted, kept)
        if key and plan_backward and not config.DEBUG:
            self.checked = key, plan_backward(call, self.wanted)
        return results


class _Shared(eager.OperatorNode):
    @staticmethod
    def forward(ctx: Any, repeat: Repeat, *inputs: Array) -> tuple[Array, ...]:  # type: ignore[override]
        call = ctx.call = repeat.call
        outputs, needs = repeat.forward(inputs), ctx.needs_input_grad
        if not (backward := repeat.backward_passes.get(needs)):
            backward = repeat.backward_passes[needs] = _BackwardPass(call, needs[1:])
        ctx.backward_pass = backward
        ctx.save_for_backward(*backward.pick_saved([*inputs, *outputs, None]))
        return tuple(outputs[: call.visible])

    @staticmethod
    def backward(ctx: Any, *given: Array) -> tuple[Array | None, ...]:
        call, backward = ctx.call, ctx.backward_pass
        if torch.is_grad_enabled() or internals.forward_level() >= 0 or call is not backward.call:
            return eager.OperatorNode.backward(ctx, *given)
        saved, checked = ctx.saved_tensors, backward.checked
        arrays = saved + given
        key = TensorAdapter.key_of(backward.pick_tensors(arrays))
        if checked and key == checked[0]:
            results = checked[1].run(call.values.numbers, arrays)
        else:
            results = backward.run_checked(saved, given, key)
        if not internals.keeps_graph():
            ctx.call = call.record.name
        return None, *results
