"""Notices when an operator writes to a tensor that it was given, where torch would not."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch

from mobula_ops._errors import OperatorError
from mobula_ops._memory.protocol import Array
from mobula_ops._operators.call import Call
from mobula_ops._operators.record import Arrays, Record
from mobula_ops.glue.torch import internals
from mobula_ops.glue.torch.tensors import TENSORS, guarded_by


class Watch:
    """Tells which of some tensors a function changes.

    A tensor's version also rises when a kernel only has the right to write to it, and old kernels
    declare their inputs without const. So as a guard, this copies a storage when a kernel first
    gets that right, to compare it afterwards.
    """

    def __init__(self, tensors: Mapping[int, Array]) -> None:
        """Each tensor has a number, such as its position, by which `changed` reports it."""
        self._tensors = tensors
        self._versions = self._current_versions()
        self._originals: dict[int, Array | None] = {}

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Runs the function under the guard. Without that, any rise of a version is a change."""
        self._originals = dict.fromkeys(map(_storage_address, self._tensors.values()))
        with guarded_by(self._keep_original if self._tensors else None):
            return function(*args)

    def is_untouched(self) -> bool:
        return self._versions == self._current_versions()

    def changed(self) -> list[int]:
        def is_changed(tensor: Array, version: int) -> bool:
            if (original := self._originals.get(_storage_address(tensor))) is None:
                return version != TENSORS.count_writes(tensor)
            return not torch.equal(original, _all_bytes(tensor))

        pairs = zip(self._tensors.items(), self._versions, strict=True)
        return [k for (k, tensor), version in pairs if is_changed(tensor, version)]

    def _current_versions(self) -> list[int]:
        return [*map(TENSORS.count_writes, self._tensors.values())]

    def _keep_original(self, tensor: Array, may_write: bool) -> None:
        with contextlib.suppress(RuntimeError):  # It has no storage, which `address` will explain.
            if may_write and self._originals.get(key := _storage_address(tensor), True) is None:
                self._originals[key] = _all_bytes(tensor).clone()


def _storage_address(tensor: Array) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _all_bytes(tensor: Array) -> Array:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


# The guard slows kernel calls down, so it is left off for an operator whose last call touched no
# input. If a later call does touch one, that counts as a change.
_untouching: weakref.WeakSet[Record] = weakref.WeakSet()


def forward_in_history(call: Call, inputs: Arrays) -> list[Array]:
    """Runs a recorded forward, some of whose inputs are the results of other recorded operations.

    If forward changes such an input, autograd would still take it for that operation's result. So
    the input gets a new history, which raises if a gradient ever comes through it.
    """
    record = call.record
    watch = Watch({k: x for k, x in enumerate(inputs) if x is not None and not x.is_leaf})
    is_trusted = record in _untouching
    outputs = call.forward(inputs) if is_trusted else watch.run(call.forward, inputs)
    if watch.is_untouched():
        _untouching.add(record)
        return outputs
    _untouching.discard(record)
    for k in watch.changed():
        whole = inputs[k] if internals.base_of(inputs[k]) is None else internals.base_of(inputs[k])
        reason = (
            f"{record.name}.forward writes to its input '{record.input(k).name}', which autograd "
            "cannot follow, and that tensor was used again. Return the new value as an output. If "
            "a kernel only reads it, declare that parameter const."
        )
        if not whole.is_leaf:
            with torch.enable_grad():
                _Overwritten.apply(whole, reason)
    return outputs


class _Overwritten(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tensor: Array, reason: str) -> Array:
        ctx.reason = reason
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> NoReturn:
        raise OperatorError(ctx.reason)
