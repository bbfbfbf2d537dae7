"""An operator with sample arguments, which can be run in many ways."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._dtypes import DType
from .._errors import ArgumentTypeError, MobulaError, restated, summary
from .._memory.protocol import CPU, Array, Description, Device
from .._operators.arguments import split
from .._operators.call import Call
from .._operators.frameworks import FrameworkAdapter
from .._operators.nested import spread
from .._operators.record import Arrays, Flags, Record
from .._operators.tape import run_on_tape
from .._operators.values import store
from ..glue.numpy_adapter import ADAPTER as NUMPY
from ..glue.numpy_adapter import NumpyAdapter
from .results import Results, Values


class Sample:
    def __init__(self, record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.record = record
        inputs, self.parameters = split(record, args, kwargs)
        self.inputs = [None if x is None else self._read(k, x) for k, x in enumerate(inputs)]
        has_gradients = record.backward and record.reads_gradients
        self.wanted = [bool(x and x.dtype.is_float and has_gradients) for x in self.inputs]
        floats = [x for x in self.inputs if x and x.dtype.is_float]
        self.coarsest = min((x.dtype for x in floats), key=_digits, default=None)
        sizes = [np.abs(x.array[np.isfinite(x.array)]).max(initial=0) for x in floats]
        # The size of the terms that may have cancelled in a result of zero.
        self.scale = min(1.0, float(max(sizes, default=1)))

    def _read(self, k: int, x: Any) -> Values:
        try:
            if not isinstance(x, np.ndarray):
                raise ArgumentTypeError(f"must be a NumPy array, not {summary(x)}.")
            return Values(NUMPY.to_numpy(x).copy(), NUMPY.describe(x).dtype)
        except MobulaError as error:
            raise restated(error, f"check(): input '{self.record.input(k).name}'") from None

    def rounded(self, dtype: DType, held_as: DType) -> list[Values | None]:
        """The inputs, with the floating-point ones rounded to `dtype`."""

        def cast(x: Values) -> Values:
            with np.errstate(over="ignore"):
                array = NUMPY.converted(x.array, Description(dtype, x.array.shape, CPU))
            return Values(NUMPY.to_numpy(array), held_as)

        return [cast(x) if x and x.dtype.is_float else x for x in self.inputs]

    def run(
        self,
        adapter: FrameworkAdapter = NUMPY,
        device: Device = CPU,
        *,
        inputs: Sequence[Values | None] | None = None,
        wanted: Sequence[bool] | None = None,
        is_strided: bool = False,
        passes: int = 1,
    ) -> Results:
        def placed(values: Any, dtype: DType) -> Array:
            if not (is_strided and values.ndim):
                return adapter.converted(values, Description(dtype, values.shape, device))
            padded = np.repeat(values.swapaxes(0, -1), 2, axis=-1)
            stored = adapter.converted(padded, Description(dtype, padded.shape, device))
            return stored[..., ::2].swapaxes(0, -1)

        arrays = [x and placed(*x) for x in (self.inputs if inputs is None else inputs)]
        wanted = self.wanted if wanted is None else wanted
        if isinstance(adapter, NumpyAdapter):
            outputs, differentiate = self._on_tape(adapter, arrays, wanted, passes)
        else:
            outputs, differentiate = self._on_autograd(adapter, arrays, wanted, passes)
        dy = [
            placed(seed(k, y), y.dtype) if y.dtype.is_float else None
            for k, y in enumerate(map(adapter.describe, outputs))
        ]
        gradients = differentiate(dy) if any(wanted) and any(g is not None for g in dy) else []
        return {
            label: Values(adapter.to_numpy(array), adapter.describe(array).dtype)
            for label, array in self.labelled(outputs, gradients).items()
        }

    def _on_tape(
        self, adapter: NumpyAdapter, inputs: Arrays, wanted: Flags, passes: int
    ) -> tuple[Arrays, Callable[[Arrays], Arrays]]:
        """Returns the outputs, and a function from their gradients to those of the inputs."""
        outputs, tape = run_on_tape(Call(self.record, adapter, self.parameters), inputs)

        def differentiate(dy: Arrays) -> Arrays:
            totals = tape.backward(dy, wanted)
            for _ in range(passes - 1):
                for total, more in zip(totals, tape.backward(dy, wanted), strict=True):
                    if total is not None:
                        store(adapter, total, more, self.record.name, adds=True)
            return totals

        return outputs, differentiate

    def _on_autograd(
        self, adapter: FrameworkAdapter, inputs: Arrays, wanted: Flags, passes: int
    ) -> tuple[Arrays, Callable[[Arrays], Arrays]]:
        """Like `_on_tape`, but by the framework's own autograd."""

        def differentiate(dy: Arrays) -> Arrays:
            is_float = [g is not None for g in dy]

            def function(*varied: Array) -> Arrays:
                pairs = zip(spread(varied, wanted), inputs, strict=True)
                given = [fixed if x is None else x for x, fixed in pairs]
                outputs = adapter.apply(self.record, given, self.parameters)
                return [*itertools.compress(outputs, is_float)]

            varied, seeds = itertools.compress(inputs, wanted), itertools.compress(dy, is_float)
            found = adapter.accumulate(function, [*varied], [*seeds], passes)
            return [] if found is None else spread(found, wanted)

        return adapter.apply(self.record, inputs, self.parameters), differentiate

    def labelled(self, outputs: Sequence[Any], gradients: Sequence[Any]) -> dict[str, Any]:
        found = {f"output {k}": y for k, y in enumerate(outputs)}
        found |= {self.gradient_label(k): dx for k, dx in enumerate(gradients) if dx is not None}
        return found

    def gradient_label(self, k: int) -> str:
        return f"the gradient of '{self.record.input(k).name}'"


def seed(k: int, output: Description) -> Any:
    """A gradient for output k, which every floating-point dtype holds exactly."""
    random = np.random.default_rng(k)
    return np.asarray(
        random.integers(8, 32, output.shape) * random.choice([-1, 1], output.shape) / 16
    )


def _digits(dtype: DType) -> tuple[int, bool]:
    return dtype.numpy.itemsize, dtype.name != "bfloat16"
