"""Applies a record's rules in order: start, inference, forward, and later backward."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import config
from .._debug import unwritten
from .._errors import NoForwardModeError, OperatorError
from .._memory.protocol import CPU, Array, Device
from .._memory.registry import memory_adapter_of
from . import in_place
from .arguments import describe_inputs, named_parameters
from .arrays import ArrayAdapter
from .nested import is_plain, leaves, replaced
from .record import (
    Arrays,
    Context,
    Descriptions,
    Flags,
    Operations,
    Parameters,
    Record,
    Saved,
    StateSnapshot,
)
from .saved import checked

if TYPE_CHECKING:
    from typing_extensions import Self


class Call(Context):
    """One forward pass and its backward pass.

    A call holds no input or output. The framework's glue keeps those, as its autograd requires.
    """

    # How many of the outputs the caller gets.
    visible: int
    # The state as forward left it, once `keep_state` has been called.
    snapshot: StateSnapshot | None = None

    def __init__(self, record: Record, adapter: ArrayAdapter, parameters: Parameters) -> None:
        self.record, self.adapter, self.parameters = record, adapter, parameters
        self.state = record.start(self)

    def prepare(self, inputs: Arrays) -> None:
        """Checks the inputs, and works out what the outputs will be."""
        descriptions = describe_inputs(self.record, self.adapter, inputs)
        # Without any input, the call runs where its array parameters are.
        located = [*filter(None, descriptions)] or [
            self.adapter.describe(array) for _, array in self.array_parameters()[:1]
        ]
        self.infer(descriptions, located[0].device if located else CPU)

    def infer(self, inputs: Descriptions, device: Device) -> None:
        """The second half of `prepare`, for a caller that has described the inputs already."""
        self.inputs, self.device = inputs, device
        self.outputs = self.record.infer(self)
        self.visible = len(self.outputs) - self.record.hidden_outputs

    def with_residuals(self) -> Self:
        """The call to run in place of this prepared one, if a gradient is being recorded."""
        if not (self.record.with_residuals and (record := self.record.with_residuals(self))):
            return self
        call = copy.copy(self)
        call.record, call.runner = record, None
        call.infer(self.inputs, self.device)
        return call

    def forward(self, inputs: Arrays) -> list[Array]:
        """Computes all the outputs, the hidden ones included."""
        record = self.record
        if record.is_in_place:
            outputs = in_place.forward(self, inputs, self._checked_forward)
        else:
            outputs = (
                self._checked_forward(inputs) if config.DEBUG else record.forward(self, inputs)
            )
        for declared in self.outputs:
            if None in declared.shape:
                self.settle_shapes(outputs)
        return outputs

    def _checked_forward(self, inputs: Arrays) -> list[Array]:
        """The forward rule, which debug mode watches for results that it leaves unwritten."""
        run = partial(self.record.forward, self, inputs)
        if not config.DEBUG:
            return run()
        repeatable = in_place.repeatable(self, inputs, run)
        return unwritten.checked(self.adapter, self.record.output_label, repeatable)

    def kept_inputs(self, wanted: Flags | None = None) -> Flags:
        """Which inputs backward needs for the wanted gradients, or for all that there can be."""
        record = self.record
        if record.reads_inputs:
            floats = [bool(x and x.dtype.is_float) for x in self.inputs]
            return record.reads_inputs(self, floats if wanted is None else wanted)
        return [record.input(k).is_saved for k in range(len(self.inputs))]

    def select_saved(self, inputs: Arrays, outputs: Arrays, wanted: Flags | None = None) -> Saved:
        """Like the record's own method, but it leaves out what this one call will not read."""
        if self.record.reads_inputs:
            flags = self.kept_inputs(wanted)
            inputs = [x if is_kept else None for x, is_kept in zip(inputs, flags, strict=True)]
        return self.record.select_saved(inputs, outputs)

    def settle_shapes(self, arrays: Arrays) -> None:
        """Takes the lengths that depend on the data from the outputs, or from their gradients."""
        self.outputs = [
            y._replace(shape=tuple(arrays[k].shape)) if None in y.shape and k < len(arrays) else y
            for k, y in enumerate(self.outputs)
        ]

    def backward(self, gradients: Arrays, wanted: Flags, saved: Callable[[], Saved]) -> list[Array]:
        """Returns a gradient for each wanted input, and None for the others.

        A None among `gradients` stands for zeros. `saved` is called only if backward needs it.
        """
        record, adapter = self.record, self.adapter
        if record.is_in_place:
            raise in_place.no_gradient(record, "Return the new values as outputs.")
        if record.backward is None:
            raise OperatorError(f"{record.name} has no backward method, so it gives no gradient.")
        dy = [
            adapter.zeros(self.outputs[k]) if gradient is None else adapter.contiguous(gradient)
            for k, gradient in enumerate(gradients)
        ]
        if record.may_write_inputs and adapter.shares_arrays_with_autograd:
            # One gradient may go to several nodes, as that of a sum does.
            dy = [adapter.copy(g) if g is gradients[k] else g for k, g in enumerate(dy)]
        run = partial(record.backward, self, dy, wanted, partial(checked, self, saved))
        if self.snapshot:
            run = partial(self.snapshot.run, run)
        results = unwritten.checked(adapter, record.gradient_label, run) if config.DEBUG else run()
        for k, x in enumerate(self.inputs):
            if results[k] is None and wanted[k] and x:
                results[k] = adapter.zeros(x)
        return results

    def tangents(self, operations: Operations, inputs: Arrays, tangents: Arrays) -> list[Array]:
        """Forward mode: returns the outputs' tangents."""
        if self.record.tangents is None:
            raise NoForwardModeError(
                f"{self.record.name} has no forward-mode derivative. Only a formula, or a kernel "
                "without `backward=`, has one."
            )
        return self.record.tangents(self, operations, inputs, tangents)

    def renewed(self, adapter: ArrayAdapter) -> Call:
        """A call with the same arguments and a new state, on which forward has not run."""
        if self.snapshot:  # The caller will compare the two states.
            self.snapshot.restore()
        call = Call(self.record, adapter, self.parameters)
        call.infer(self.inputs, self.device)
        call.outputs = self.outputs
        return call

    def array_parameters(self) -> list[tuple[str, Array]]:
        """The framework's arrays among the parameters, each with its parameter's name."""
        return [
            (name, leaf)
            for name, value in named_parameters(self.record, self.parameters)
            if not is_plain(value)
            for leaf in leaves(value, self.record.parts_of)
            if isinstance(leaf, self.adapter.array_type)
        ]

    def keep_state(self) -> None:
        """Makes each backward pass see what forward saw, whatever changes in between."""
        args, kwargs = self.parameters
        if rules := self.record.state_rules:
            self.snapshot = rules.snapshot(self)
        elif args or not all(map(is_plain, kwargs.values())):
            # A higher derivative reads the parameters again, and a number may be in an array.
            arrays = np.ndarray, self.adapter.array_type
            self.parameters = Parameters(*replaced([args, kwargs], arrays, _copied))


def _copied(array: Array) -> Array:
    return memory_adapter_of(array).copy(array)


def as_result(outputs: Arrays) -> Any:
    """What the caller gets: a single output by itself, several as a tuple, or else None."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
