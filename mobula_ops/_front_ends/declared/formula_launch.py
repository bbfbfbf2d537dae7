"""Calls a formula's kernel, with all that is the same for arrays of the same shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..._dtypes import FLOAT64
from ..._errors import CompileError
from ..._kernels.collection import Kernels
from ..._memory.protocol import Array, Description
from ..._operators.arrays import ArrayAdapter
from ..._operators.record import Descriptions
from ..._source.source import Source
from ...templates import INCLUDE_DIR
from .formula import Formula
from .formula_layout import plan

_ADVICE = (
    "\nIn a formula, T is a number that carries its derivatives. It has arithmetic, comparisons, "
    "mobula::math and most of <cmath>, and does not convert to float, so helpers must be templates."
)


class Launch:
    """The call of one kernel, with every argument but the arrays. The result must not be empty.

    The kernel writes the result. If any gradients are `wanted`, it reads the result's gradient and
    writes those. `order` lists the inputs by which the formula is differentiated first.
    """

    def __init__(
        self,
        formula: Formula,
        inputs: Descriptions,
        numbers: Mapping[str, Any],
        result: Description,
        order: tuple[int, ...],
        wanted: tuple[int, ...],
    ) -> None:
        inputs = (*inputs, *[None] * (len(formula.names) - len(inputs)))
        layout = plan(tuple(result.shape), tuple(x and tuple(x.shape) for x in inputs))
        is_on_cpu = result.device.kind == "cpu"
        threads = layout.tasks if is_on_cpu else layout.packs(result.dtype.numpy.itemsize)
        self._arguments: list[Any] = [threads, layout.axis, layout.tasks, *layout.lengths]
        # For each input that is an array: its position in a call, and among the arguments.
        self._places: list[tuple[int, int]] = []
        forms = []
        for k, (x, mask) in enumerate(zip(inputs, layout.masks, strict=True)):
            if x:
                forms.append(formula.array_form(k, x.dtype, result.dtype, repeats=mask is not None))
                self._places.append((k, len(self._arguments)))
                self._arguments += [None] if mask is None else [None, mask]
            else:
                number = numbers.get(formula.names[k])
                forms.append(formula.number_form(number))
                self._arguments += [number] if forms[k] == "number" else []
        # The gradient of a broadcast input is first collected in some partial sums.
        self._partial_sums = [
            Description(FLOAT64, (layout.copies(mask, is_on_cpu), *x.shape), x.device)
            if (x := inputs[k]) and (mask := layout.masks[k]) is not None
            else None
            for k in wanted
        ]
        self._kernel = formula.kernel(len(layout.lengths), tuple(forms), order, wanted)

    def backward(
        self, adapter: ArrayAdapter, inputs: Sequence[Array], dy: Array, gradients: Sequence[Array]
    ) -> None:
        written, totals = [], []
        for gradient, sums in zip(gradients, self._partial_sums, strict=True):
            if sums is None:
                written.append(gradient)
            else:
                parts, copies = adapter.zeros(sums), sums.shape[0]
                written += [parts, copies]
                totals.append((math.prod(sums.shape[1:]), copies, parts, gradient))
        self.run(inputs, *written, dy)
        for arguments in totals:
            _sums().total(*arguments)

    def run(self, inputs: Sequence[Array], *last: Any) -> None:
        """In a forward pass, `last` is just the result."""
        arguments = [*self._arguments, *last]
        for k, place in self._places:
            arguments[place] = inputs[k]
        try:
            self._kernel(*arguments)
        except CompileError as error:
            if "Dual<" in str(error):
                raise CompileError(f"{error}{_ADVICE}") from None
            raise


@functools.cache
def _sums() -> Kernels:
    text = (INCLUDE_DIR.parent / "elementwise_sums.cpp").read_text()
    return Kernels(Source(text, None, (), ()), origin=(Source("", None, (), ()), "sums"))
