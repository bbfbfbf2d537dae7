"""A generated kernel as an operator of its own: its inputs, its outputs and its forward rules.

There are two kinds. A *tangent* operator takes the original's inputs and some tangents, and gives
the outputs' tangents. A *gradient* operator takes the inputs of the original or of a tangent
operator, and then the gradients of that one's outputs, and gives some of its inputs' gradients.
higher.py has the derivatives of both.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._compiler.request import Derivative, prefix_for
from ..._kernels.runner import Runner
from ..._operators.call import Call
from ..._operators.record import Context, DTypes, Record, Shapes
from .derived import Derived


class DerivativeOperator(NamedTuple):
    """With no tangents and no reversal, it stands for the original itself."""

    derived: Derived
    original: Record
    # The positions of those of the original's outputs that have derivatives.
    positions: tuple[int, ...]
    derivative: Derivative

    @property
    def input_names(self) -> list[str]:
        """The generated kernel's names for the inputs, apart from the outputs' gradients."""
        names = [x.name for x in self.derived.forward.interface.inputs]
        for order, varied in enumerate(self.derivative.tangents, 1):
            names += [self._prefix(order) + name for name in varied]
        return names

    @property
    def input_count(self) -> int:
        gradients = len(self.positions) if self.derivative.is_reverse else 0
        return len(self.input_names) + gradients

    # The rules of its record. Their state is a call of the original.

    def start(self, call: Context) -> Call:
        original = Call(self.original, call.adapter, call.parameters)
        call.values = original.values
        return original

    def infer_shapes(self, call: Context, shapes: Shapes) -> list[Any]:
        if self.derivative.wanted:
            return [shapes[self.input_names.index(name)] for name in self.derivative.wanted]
        found = self.original.infer_shapes(call.state, shapes[: len(self.original.inputs)])
        return [found[k] for k in self.positions]

    def infer_dtypes(self, call: Context, dtypes: DTypes, count: int) -> list[Any]:
        if self.derivative.wanted:
            return [dtypes[self.input_names.index(name)] for name in self.derivative.wanted]
        found = self.original.infer_dtypes(call.state, dtypes[: len(self.original.inputs)], 0)
        return [found[k].accumulator for k in self.positions]

    def plan_forward(self, call: Context) -> Runner:
        call.state.infer(call.inputs[: len(self.original.inputs)], call.device)
        d, wanted, output_names = self._prefix(0), self.derivative.wanted, self._output_names()
        names = [*self.input_names, *(d + name for name in output_names)]
        given = tuple(x and (name, x.dtype) for name, x in zip(names, call.inputs, strict=False))
        result_names = [d + name for name in wanted] if wanted else output_names
        results = tuple(zip(result_names, (y.dtype for y in call.outputs), strict=True))
        return self.derived.runner(call.state, self.derivative, given, results)

    def _prefix(self, order: int) -> str:
        interface = self.derived.forward.interface
        return prefix_for(order, interface.arrays, interface.names)

    def _output_names(self) -> list[str]:
        """Those of the original or of the tangent operator, before any reversal."""
        prefix = "".join(map(self._prefix, range(len(self.derivative.tangents), 0, -1)))
        return [prefix + self.derived.forward.interface.outputs[k].name for k in self.positions]
