"""The adapter for PyTorch, which decides whether a call runs at once or goes into a graph."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from mobula_ops._errors import ArgumentTypeError
from mobula_ops._memory.protocol import CPU, Array, Device
from mobula_ops._operators.frameworks import WRONG_SEED, FrameworkAdapter, Program
from mobula_ops._operators.record import Arrays, Parameters, Record
from mobula_ops.glue.torch import (
    autocast,
    eager,
    eager_vmap,
    internals,
    modes,
    preparing,
    recomputing,
    repeats,
    second_order,
    tracing,
)
from mobula_ops.glue.torch.tensors import (
    PLAIN_CLASSES,
    TensorAdapter,
    guarded_by,
    is_float,
    is_making_fx,
    is_wrapper,
)


class TorchAdapter(TensorAdapter, FrameworkAdapter):
    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
        if (outputs := self.apply_if_plain(record, inputs, parameters)) is not None:
            return outputs
        run = functools.partial(self._run, record, parameters)
        return preparing.apply(record, inputs, parameters, run)

    def intercept(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A subclass of Tensor, or a proxy of torch.fx, sees the call as a torch function's."""
        overriding = [x for x in (*args, *kwargs.values()) if _overrides_functions(type(x))]
        if overriding and torch.overrides.has_torch_function(overriding):
            return torch.overrides.handle_torch_function(operator, overriding, *args, **kwargs)
        return NotImplemented

    def _run(self, record: Record, parameters: Parameters, inputs: Arrays) -> Arrays:
        if record.keeps_layout and (outputs := self.apply_if_plain(record, inputs, parameters)):
            return outputs
        is_traced = _is_traced(inputs)
        if internals.is_transformed() and not is_traced:
            outputs = eager_vmap.apply(record, inputs, parameters, self.apply)
            return outputs or tracing.trace(record, inputs, parameters)
        if is_traced:
            return tracing.trace(record, inputs, parameters)
        # A wrapper that torch.func has left behind is taken off, as torch's own operators do.
        inputs = [internals.unwrap_if_dead(x) if torch.is_tensor(x) else x for x in inputs]
        kind = modes.ShownCall if internals.count_dispatch_modes() else eager.EagerCall
        call = kind(record, self, parameters)
        call.prepare(inputs)
        if not second_order.is_watching():
            return autocast.run_without(call.device.kind, call.run, inputs)
        with guarded_by(None):  # This operator answers for its own derivatives.
            return autocast.run_without(call.device.kind, call.run, inputs)

    def apply_if_plain(
        self, record: Record, values: Arrays, parameters: Parameters
    ) -> Arrays | None:
        # Asking for the key of a transformed tensor would cost a C++ exception.
        if internals.is_transformed() or not (key := self.key_of(values)):
            return None
        repeat = repeats.find(record, key, parameters) if record.is_repeatable else None
        if repeat and repeat.call:
            return repeat.run(values)
        call = eager.EagerCall(record, self, parameters)
        descriptions = self.described_by(key, values)
        call.infer(descriptions, descriptions[0].device)
        if repeat:
            repeat.prepare(call)
        return (repeat or call).run(values)

    def check_in_place(self, record: Record, inputs: Arrays, parameters: Parameters) -> None:
        eager.refuse_gradients(record, inputs)
        if not (_is_traced(inputs) or internals.is_transformed()):
            super().check_in_place(record, autocast.cast_inputs(record, inputs), parameters)

    def keys_if_plain(self, items: Sequence[Arrays]) -> Sequence[Hashable] | None:
        if internals.is_transformed() or internals.forward_level() >= 0:
            return None
        keys = [*map(self.key_of, items)]
        if not all(keys) or internals.is_profiling():
            return None
        is_recorded = torch.is_grad_enabled() and any(x.requires_grad for y in items for x in y)
        return None if is_recorded else keys

    def addresses(self, arrays: Arrays, are_written: Sequence[bool]) -> list[int]:
        return [*map(torch.Tensor.data_ptr, arrays)]

    def mark_all_written(self, arrays: Arrays) -> None:
        torch.autograd.graph.increment_version(arrays)

    # Seeds are made with torch's own functions, so that every tracer and transform can follow them.

    def drawn_seed(self, beside: Array | None) -> Array:
        recomputing.refuse_new_seed()
        device = None if beside is None else beside.device
        seed = torch.randint(-(2**31), 2**31, (2,), dtype=torch.int32, device=device)
        return _shared(seed, beside)

    def fixed_seed(self, seed: int, beside: Array | None) -> Array:
        """`full` takes a symbolic integer, and on a GPU it needs no copy from the host."""
        signed = seed - 2**64 if isinstance(seed, int) and seed >= 2**63 else seed
        device = None if beside is None else beside.device
        whole = torch.full((), signed, dtype=torch.int64, device=device)
        return self.seed_from_array(whole, beside)

    def seed_from_array(self, seed: Array, beside: Array | None) -> Array:
        if seed.numel() == 1 and not is_float(seed):
            seed = seed.reshape(()).long()
            seed = torch.stack([seed, seed >> 32]).int()
        if seed.shape != (2,) or seed.dtype != torch.int32:
            raise ArgumentTypeError(WRONG_SEED.format(dtype=seed.dtype, shape=tuple(seed.shape)))
        return seed if beside is None else _shared(seed.to(beside.device), beside)

    def devices(self) -> list[Device]:
        return [CPU, Device("cuda", 0)] if torch.cuda.is_available() else [CPU]

    def accumulate(self, function: Program, inputs: Arrays, dy: Arrays, passes: int) -> Any:
        with torch.enable_grad():
            leaves = [x.detach().requires_grad_() for x in inputs]
            outputs = function(*leaves)
        for _ in range(passes):
            torch.autograd.backward(outputs, dy, retain_graph=True)
        return [x.grad for x in leaves]


def _shared(seed: Array, beside: Array | None) -> Array:
    """Beside a DTensor, every process takes the first one's seed, so that their results agree."""
    mesh = getattr(beside, "device_mesh", None)
    if mesh is None or hasattr(seed, "device_mesh"):
        return seed
    return torch.distributed.tensor.distribute_tensor(seed, mesh)


def _overrides_functions(cls: type) -> bool:
    turned_off = torch.nn.Parameter.__torch_function__
    return (
        cls is not torch.Tensor and getattr(cls, "__torch_function__", turned_off) is not turned_off
    )


def _is_traced(inputs: Arrays) -> bool:
    """Whether the call must go through torch's dispatcher, where a wrapper unwraps itself too."""
    return (
        internals.is_jit_tracing()
        or is_making_fx()
        or (internals.count_dispatch_modes() and internals.is_in_fake_mode())
        or any(
            x.is_meta or (type(x) not in PLAIN_CLASSES and (internals.is_fake(x) or is_wrapper(x)))
            for x in inputs
            if isinstance(x, torch.Tensor)
        )
    )


ADAPTER = TorchAdapter()
