"""Forward mode and higher derivatives, for an operator whose gradient is derived.

Each derivative is an operator of its own, whose derivatives are again such operators. There are two
kinds. A *tangent* operator takes the inputs and some tangents, and gives the outputs' tangents. A
*gradient* operator takes the inputs of the original or of a tangent operator, and then its outputs'
gradients, and gives some of its inputs' gradients.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._dtypes import DType
from ..._gradient.request import Derivative, prefix_for
from ..._memory.protocol import Array
from ..._operators.call import Call
from ..._operators.nested import spread
from ..._operators.record import (
    Arrays,
    Context,
    DTypes,
    Flags,
    Input,
    Operations,
    Parameters,
    Record,
    Saved,
    Shapes,
)
from .derived import Derived


def rules_for(derived: Derived) -> dict[str, Any]:
    """The fields of the original operator's record that concern its derivatives."""

    def original(call: Context) -> tuple[_Operator, list[bool]]:
        visible = call.outputs[: len(call.outputs) - call.record.hidden_outputs]
        is_float = [y.dtype.is_float for y in visible]
        positions = tuple(k for k, flag in enumerate(is_float) if flag)
        return _Operator(derived, call.record, positions, Derivative((), False)), is_float

    def backward(
        call: Context, operations: Operations, dy: Arrays, wanted: Flags, saved: Saved
    ) -> list[Array]:
        operator, is_float = original(call)
        # An input that was not saved is not read either, but its description is needed.
        inputs = [
            operations.module.broadcast_to(call.adapter.zeros(x._replace(shape=())), x.shape)
            if x and array is None
            else array
            for x, array in zip(call.inputs, saved[0], strict=True)
        ]
        dy = [*itertools.compress(dy, is_float)]
        return operator.pull_back(call, operations, dy, wanted, (inputs, ()))[: len(wanted)]

    def tangents(
        call: Context, operations: Operations, inputs: Arrays, given: Arrays
    ) -> list[Array]:
        operator, is_float = original(call)
        return spread(operator.push_forward(call, operations, inputs, given), is_float)

    return {
        "backward": derived.backward,
        "differentiable_backward": backward,
        "tangents": tangents,
        "reads_inputs": derived.reads_inputs,
        "saves_outputs": False,
    }


class _Operator(NamedTuple):
    derived: Derived
    original: Record
    # The positions of those of the original's outputs that have derivatives.
    outputs: tuple[int, ...]
    derivative: Derivative

    # What the arrays are called in the generated kernels.

    def _prefix(self, order: int) -> str:
        interface = self.derived.forward.interface
        return prefix_for(order, interface.arrays, interface.names)

    @property
    def _inputs(self) -> list[str]:
        """The inputs, apart from the outputs' gradients."""
        names = [x.name for x in self.derived.forward.interface.inputs]
        for order, varied in enumerate(self.derivative.tangents, 1):
            names += [self._prefix(order) + name for name in varied]
        return names

    @property
    def _results(self) -> list[str]:
        """The outputs of the original or of the tangent operator."""
        prefix = "".join(map(self._prefix, range(len(self.derivative.tangents), 0, -1)))
        return [prefix + self.derived.forward.interface.outputs[k].name for k in self.outputs]

    # Derivatives. Each takes and gives a list with an item for every input or output.

    def pull_back(
        self, call: Context, operations: Operations, given: Arrays, wanted: Flags, saved: Saved
    ) -> list[Array]:
        names, count = self._inputs, len(self._inputs)
        inputs, dy = _padded(saved[0], count), saved[0][count:]
        flags = [
            bool(w and x and x.dtype.is_float)
            for w, x in zip(_padded(wanted, count), _padded(call.inputs, count), strict=True)
        ]
        chosen = tuple(itertools.compress(names, flags))
        apply = functools.partial(self._apply, call, operations)
        if not self.derivative.is_reverse:
            return spread(apply((), chosen, [*inputs, *given]), flags)
        # This is the gradient of <given, J^T dy>, which equals <J given, dy>.
        varied = (self.derivative.wanted or (),)
        gradients = spread(
            apply(varied, chosen, [*inputs, *given, *_widened(call, operations, dy)]), flags
        )
        of_dy = apply(varied, None, [*inputs, *given]) if any(wanted[count:]) else [None] * len(dy)
        described = call.inputs[count:]
        return gradients + [
            g if g is None or x is None else operations.cast(g, x.dtype)
            for g, x in zip(of_dy, described, strict=True)
        ]

    def push_forward(
        self, call: Context, operations: Operations, arrays: Arrays, given: Arrays
    ) -> list[Array]:
        count, wanted = len(self._inputs), self.derivative.wanted
        inputs, dy, tangents = _padded(arrays, count), arrays[count:], _padded(given, count)
        has_tangent = [t is not None for t in tangents]
        varied = (tuple(itertools.compress(self._inputs, has_tangent)),)
        inputs_and_tangents = [*inputs, *itertools.compress(tangents, has_tangent)]
        apply = functools.partial(self._apply, call, operations)
        results = apply(varied, wanted, [*inputs_and_tangents, *_widened(call, operations, dy)])
        if any(t is not None for t in given[count:]):
            of_dy = [
                operations.module.zeros_like(g) if t is None else t
                for g, t in zip(dy, given[count:], strict=True)
            ]
            results = [
                a + b for a, b in zip(results, apply((), wanted, [*inputs, *of_dy]), strict=True)
            ]
        described = [y for y in call.outputs if y.dtype.is_float]
        return [operations.cast(t, y.dtype) for t, y in zip(results, described, strict=False)]

    def _apply(
        self,
        call: Context,
        operations: Operations,
        more: tuple[tuple[str, ...], ...],
        wanted: tuple[str, ...] | None,
        arrays: Arrays,
    ) -> Sequence[Array]:
        """Calls the operator that has `more` tangents, or with `wanted` its gradient operator."""
        if wanted == ():
            return []
        derivative = Derivative(self.derivative.tangents + more, wanted is not None, wanted)
        return operations.apply(
            _record_of(self._replace(derivative=derivative)), arrays, call.parameters
        )

    # The rules of this operator's own record. Its state is a call of the original.

    def start(self, call: Context) -> Call:
        return Call(self.original, call.adapter, call.parameters)

    def infer_shapes(self, call: Context, shapes: Shapes) -> list[Any]:
        if self.derivative.wanted:
            return [shapes[self._inputs.index(name)] for name in self.derivative.wanted]
        found = self.original.infer_shapes(call.state, shapes[: len(self.original.inputs)])
        return [found[k] for k in self.outputs]

    def infer_dtypes(self, call: Context, dtypes: DTypes, count: int) -> list[Any]:
        if self.derivative.wanted:
            return [dtypes[self._inputs.index(name)] for name in self.derivative.wanted]
        found = self.original.infer_dtypes(call.state, dtypes[: len(self.original.inputs)], 0)
        return [found[k].accumulator for k in self.outputs]

    def forward(self, call: Context, arrays: Arrays) -> list[Array]:
        call.state.infer(call.inputs[: len(self.original.inputs)], call.device)
        names = [*self._inputs, *(self._prefix(0) + name for name in self._results)]
        run = self.derived.prepared(call.state, self.derivative)
        written = run(call.state, dict(zip(names, arrays, strict=False)))
        wanted = self.derivative.wanted
        results = [self._prefix(0) + name for name in wanted] if wanted else self._results
        return [
            call.adapter.converted(written.get(name, np.zeros(())), y)
            if name not in written or y.dtype is not y.dtype.accumulator
            else written[name]
            for name, y in zip(results, call.outputs, strict=True)
        ]

    def backward(
        self, call: Context, given: Arrays, wanted: Flags, saved: Callable[[], Saved]
    ) -> list[Array]:
        adapter = call.adapter

        def apply(record: Record, inputs: Arrays, parameters: Parameters) -> Arrays:
            inner = Call(record, adapter, parameters)
            inner.prepare(inputs)
            return inner.forward(inputs)

        def cast(array: Array, dtype: DType) -> Array:
            return adapter.converted(array, adapter.describe(array)._replace(dtype=dtype))

        results = self.pull_back(
            call, Operations(adapter.module, apply, cast), given, wanted, saved()
        )
        return [g if is_wanted else None for g, is_wanted in zip(results, wanted, strict=False)]


@functools.cache
def _record_of(operator: _Operator) -> Record:
    count = len(operator._inputs) + len(operator.outputs) * operator.derivative.is_reverse
    return Record(
        name=operator.derivative.kernel_name(operator.original.name),
        inputs=tuple(Input(f"array{k}", is_optional=True) for k in range(count)),
        parameter_names=operator.original.parameter_names,
        start=operator.start,
        infer_shapes=operator.infer_shapes,
        infer_dtypes=operator.infer_dtypes,
        forward=operator.forward,
        backward=operator.backward,
        differentiable_backward=operator.pull_back,
        tangents=operator.push_forward,
        saves_outputs=False,
        may_write_inputs=False,
        may_be_random=False,
    )


def _padded(items: Sequence[Any], count: int) -> list[Any]:
    """Exactly `count` items. A call leaves out its last inputs if they are absent."""
    return [*items, *[None] * count][:count]


def _widened(call: Context, operations: Operations, dy: Arrays) -> list[Array]:
    """A tangent operator's outputs, and so their gradients, are never of 16 bits."""
    described = call.inputs[len(call.inputs) - len(dy) :]
    return [
        operations.cast(g, x.dtype.accumulator) for g, x in zip(dy, described, strict=True) if x
    ]
