"""The adapter for PyTorch, which decides whether a call runs at once or goes into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from mobula_ops._memory.protocol import CPU, Array, Device
from mobula_ops._operators.arguments import InputTypes, describe_inputs
from mobula_ops._operators.frameworks import FrameworkAdapter
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.torch import autocast, eager, internals, tracing
from mobula_ops.glue.torch.tensors import PLAIN_CLASSES, TensorAdapter, is_making_fx

_MOST_REMEMBERED = 256


class TorchAdapter(TensorAdapter, FrameworkAdapter):
    def __init__(self) -> None:
        # The types of recent lists of inputs, by what `key_of` gave for each list.
        self._input_types: dict[bytes, InputTypes] = {}

    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Sequence[Array]:
        key = self.key_of(inputs)
        if key and not internals.is_transformed(inputs):
            call = eager.EagerCall(record, self, parameters)
            call.infer(self._input_types.get(key) or self._remember(key, record, inputs))
            return call.run(inputs)
        inputs = autocast.cast_inputs(record, inputs)
        if _is_traced(inputs):
            return tracing.trace(record, inputs, parameters)
        # A wrapper that torch.func has left behind is taken off, as torch's own operators do.
        inputs = [internals.unwrap_if_dead(x) if torch.is_tensor(x) else x for x in inputs]
        call = eager.EagerCall(record, self, parameters)
        call.prepare(inputs)
        with autocast.disabled(call.outputs[0].device.kind):
            return call.run(inputs)

    def _remember(self, key: bytes, record: Record, inputs: Arrays) -> InputTypes:
        if len(self._input_types) >= _MOST_REMEMBERED:
            self._input_types.clear()
        types = self._input_types[key] = InputTypes(describe_inputs(record, self, inputs), CPU)
        return types

    def devices(self) -> list[Device]:
        return [CPU, Device("cuda", 0)] if torch.cuda.is_available() else [CPU]

    def accumulate(
        self, function: Callable[..., Arrays], inputs: Arrays, gradients: Arrays, passes: int
    ) -> Arrays | None:
        with torch.enable_grad():
            leaves = [torch.Tensor.detach(x).requires_grad_() for x in inputs]
            outputs = function(*leaves)
        for _ in range(passes):
            torch.autograd.backward(outputs, gradients, retain_graph=True)
        return [x.grad for x in leaves]


def _is_traced(inputs: Arrays) -> bool:
    return (
        internals.is_transformed(inputs)
        or internals.is_jit_tracing()
        or is_making_fx()
        or (internals.count_dispatch_modes() and internals.is_in_fake_mode())
        or any(
            x.is_meta or (type(x) not in PLAIN_CLASSES and internals.is_fake(x))
            for x in inputs
            if isinstance(x, torch.Tensor)
        )
    )


ADAPTER = TorchAdapter()
