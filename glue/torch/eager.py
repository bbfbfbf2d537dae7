"""Runs an operator at once, and records it in PyTorch's autograd."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from mobula_ops._dtypes import FLOAT32
from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import CPU, Array, Description
from mobula_ops._memory.unavailable import Unavailable, modified
from mobula_ops._operators import in_place
from mobula_ops._operators.call import Call
from mobula_ops._operators.record import Arrays, Flags, Record, Saved
from mobula_ops.glue.torch import autocast, internals, second_order, transforms, writes
from mobula_ops.glue.torch.defining import named


class EagerCall(Call):
    """A call, together with what it needs to tell whether a tensor has changed since forward.

    torch refuses to unpack a saved tensor that has changed. But backward may never read that
    tensor, and `op(x).relu_()` should then work. So a changed output is replaced with a stand-in
    that raises only when it is read.
    """

    is_recorded = False
    # Whether an input is the result of another recorded operation.
    has_computed_inputs = False
    # Whether there is an extra empty output. It ties a gradient to inputs that were not saved.
    has_link = False
    # The version that each visible output had when forward ended.
    output_versions: Sequence[int]
    # For each visible output, a tensor that shares its version counter. This is empty as long as
    # torch itself checks the versions.
    output_aliases: Arrays = ()
    has_own_hooks = False

    def run(self, inputs: Arrays) -> Arrays:
        """Returns the visible outputs."""
        if self.record.is_in_place:
            refuse_gradients(self.record, inputs)
            return self._run_unrecorded(inputs)
        if torch.is_grad_enabled():
            for x in inputs:
                if x is not None and x.requires_grad:
                    self.is_recorded = True
                    self.has_computed_inputs |= not x.is_leaf
        if self.is_recorded or internals.forward_level() >= 0:
            call = self.with_residuals() if self.is_recorded and may_keep_residuals() else self
            return apply_as(OperatorNode, self.record.name)(call, *inputs)[: self.visible]  # type: ignore[no-any-return]
        return self._run_unrecorded(inputs)

    def _run_unrecorded(self, inputs: Arrays) -> Arrays:
        if not internals.is_profiling():
            return internals.run_without_grad(self.forward, inputs)[: self.visible]  # type: ignore[no-any-return]
        with torch.profiler.record_function(self.record.name):
            return internals.run_without_grad(self.forward, inputs)[: self.visible]  # type: ignore[no-any-return]

    def unpack(self, ctx: Any) -> Arrays:
        """The saved inputs, outputs and link."""
        try:
            return ctx.saved_tensors  # type: ignore[no-any-return]
        except RuntimeError as error:
            if self.has_own_hooks or not (self.record.saves_outputs and "inplace" in str(error)):
                raise
        # Perhaps an output has changed. Giving each a hook makes torch leave the checking to us.
        aliases: list[Array] = []

        def pack(tensor: Array) -> Array:
            aliases.append(tensor.detach())
            return aliases[-1]

        for raw in internals.raw_saved_tensors(ctx)[len(self.inputs) :][: self.visible]:
            raw.register_hooks(pack, lambda tensor: tensor)
        self.output_aliases, self.has_own_hooks = aliases, True
        return ctx.saved_tensors  # type: ignore[no-any-return]

    def changed_outputs(self) -> dict[int, Unavailable]:
        """A stand-in for each saved output that has changed, by its position."""
        if not self.output_aliases:
            return {}
        return {
            k: modified(self.record.name, f"its output {k}", self.outputs[k].shape)
            for k, alias in enumerate(self.output_aliases)
            if internals.version_of(alias) != self.output_versions[k]
        }

    def as_saved(self, tensors: Arrays, changed: dict[int, Unavailable]) -> Saved:
        count = len(self.inputs)
        outputs = [*tensors[count : count + len(self.outputs)]]
        for k, stand_in in changed.items():
            outputs[k] = stand_in
        return tensors[:count], outputs


def may_keep_residuals() -> bool:
    """A checkpoint's two passes must save the same tensors, even if only one is under a mode."""
    return not internals.saved_tensor_hooks(True)


def refuse_gradients(record: Record, inputs: Arrays) -> None:
    """Raises if autograd would record a call of this operator, which writes in place."""
    for k, x in enumerate(inputs):
        if not isinstance(x, torch.Tensor):
            continue
        name = record.input(k).name
        if x.requires_grad and torch.is_grad_enabled():
            advice = f"But '{name}' requires one. Call it under torch.no_grad()."
            raise in_place.no_gradient(record, advice)
        if internals.forward_level() >= 0 and internals.has_tangent(x):
            raise in_place.no_gradient(record, f"But '{name}' has a tangent. Detach it.")


class OperatorNode(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: EagerCall, *inputs: Array | None) -> tuple[Array, ...]:
        record = call.record
        if call.has_computed_inputs and record.may_write_inputs:
            outputs = writes.forward_in_history(call, inputs)
        else:
            outputs = call.forward(inputs)
        ctx.call = call
        ctx.set_materialize_grads(False)
        if internals.forward_level() >= 0:
            ctx.save_for_forward(*inputs)
        results = outputs[: call.visible] if record.hidden_outputs else outputs
        if call.is_recorded:
            saved_inputs, saved_outputs = call.select_saved(
                inputs, outputs, ctx.needs_input_grad[1:]
            )
            if record.saves_outputs:
                call.output_versions = [*map(internals.version_of, results)]
                # Under a hook, as for checkpointing, torch checks nothing and must free the memory.
                if internals.saved_tensor_hooks(True):
                    call.output_aliases = [*map(_weak_alias, results)]
            elif not record.saves_all_inputs:
                link = _new_link(call)
                results, saved_outputs = [*results, link], [*saved_outputs, link]
                call.has_link = True
            call.keep_state()
            ctx.save_for_backward(*saved_inputs, *saved_outputs)
        return tuple(results)

    @staticmethod
    def jvp(ctx: Any, _call: None, *tangents: Array | None) -> tuple[Array, ...]:
        results = transforms.tangents(ctx.call, ctx.saved_tensors, tangents)
        return (*results, _new_link(ctx.call)) if ctx.call.has_link else (*results,)

    @staticmethod
    def backward(ctx: Any, *given: Array | None) -> tuple[Array | None, ...]:
        call: EagerCall | str = ctx.call
        if isinstance(call, str):
            raise OperatorError(
                f"Trying to backward through the graph a second time, but {call} has "
                "freed what it saved. Specify retain_graph=True in the first backward pass."
            )
        gradients, wanted = given[: call.visible], ctx.needs_input_grad[1:]
        unpacked: list[Saved] = []

        def saved() -> Saved:
            if not unpacked:  # Checkpointing allows only one unpacking.
                unpacked.append(call.as_saved(call.unpack(ctx), call.changed_outputs()))
            return unpacked[0]

        if torch.is_grad_enabled() or internals.forward_level() >= 0:
            results = _differentiable_backward(call, gradients, wanted, call.unpack(ctx))
        elif internals.may_be_autocasting():
            results = autocast.run_without(
                call.device.kind, call.backward, gradients, wanted, saved
            )
        else:
            results = call.backward(gradients, wanted, saved)
        if not internals.keeps_graph():
            ctx.call = call.record.name
        return None, *results


@functools.lru_cache(maxsize=1024)
def apply_as(function: Any, name: str) -> Any:
    """The `apply` of an autograd Function, under an operator's name."""
    return internals.quick_apply(named(function, name))


def _differentiable_backward(
    call: EagerCall, gradients: Arrays, wanted: Flags, saved: Arrays
) -> Arrays:
    count, changed = call.visible, call.changed_outputs()

    def unseen(tensors: Arrays) -> Arrays:
        kept = functools.partial(call.as_saved, tensors[count:], changed)
        return autocast.run_without(call.device.kind, call.backward, tensors[:count], wanted, kept)

    def recorded(tensors: Arrays) -> Arrays:
        return second_order.recorded_backward(
            second_order.renewed(call),
            tensors[:count],
            wanted,
            call.as_saved(tensors[count:], changed),
        )

    # The new node saves these too, and the caller is still free to change a visible output.
    visible = range(len(call.inputs), len(call.inputs) + count)
    kept = [x.clone() if k in visible and x is not None else x for k, x in enumerate(saved)]
    return second_order.gradients(
        second_order.BackwardPass(unseen, recorded), [*gradients, *kept], wanted
    )


def _new_link(call: Call) -> Array:
    if call.device == CPU:
        return internals.empty_on_cpu((0,), (1,), torch.float32)
    return call.adapter.empty(Description(FLOAT32, (0,), call.device))


def _weak_alias(tensor: Array) -> Array:
    """A tensor that sees in-place changes to this one, without keeping its memory alive."""
    alias = tensor.detach()
    alias.data = tensor.new_empty(0)
    return alias
