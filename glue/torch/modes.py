"""Lets a dispatch mode, such as a selective checkpoint's, see an eager call as one operation.

The mode is shown the node that a graph would hold. If it lets that node run, the eager call runs in
its place, and so keeps its state for backward.
"""

from __future__ import annotations

from collections.abc import Callable

import torch

from mobula_ops._errors import MobulaError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.arguments import describe_inputs
from mobula_ops._operators.record import Arrays, Flags, Saved
from mobula_ops.glue.torch import internals, library, planning, recomputing, running, schemas
from mobula_ops.glue.torch.eager import EagerCall


class ShownCall(EagerCall):
    # Forward's seed, if backward will get it from a hook, which may draw it again.
    _seed: Array | None = None

    def with_residuals(self) -> ShownCall:
        """A mode sees the operator as its user knows it."""
        return self

    def forward(self, inputs: Arrays) -> list[Array]:
        if self.record.takes_seed and internals.saved_tensor_hooks(True):
            self._seed = inputs[-1]
        unseen, as_before = super().forward, internals.present_dispatch()
        try:
            node, tensors = planning.node_of(self, inputs)
        except MobulaError:  # No node can hold such parameters.
            return unseen(inputs)

        def run(given: Arrays) -> list[Array]:
            running.shown.set(None)
            if describe_inputs(self.record, self.adapter, given) != self.inputs:
                self.prepare(given)  # The mode has replaced a tensor.
            with as_before():
                return unseen(given)

        token = running.shown.set((node, run))
        try:
            with internals.below_autograd():
                outputs = [*library.dispatch(schemas.routed(node), tensors)[: len(node.outputs)]]
        finally:
            running.shown.reset(token)
        self.settle_shapes(outputs)
        return outputs

    def backward(self, gradients: Arrays, wanted: Flags, saved: Callable[[], Saved]) -> list[Array]:
        # A result that a checkpoint has kept no longer moves the generator on, for later draws.
        seed = None if self._seed is None else saved()[0][-1]
        if seed is not None and not torch.equal(seed, self._seed):
            repeater = "a selective checkpoint, which has skipped an earlier draw,"
            raise recomputing.refusal(self.record.name, repeater)
        return super().backward(gradients, wanted, saved)
