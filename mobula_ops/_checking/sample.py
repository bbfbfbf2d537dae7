"""An operator with sample arguments, which can be run in many ways."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from .._dtypes import DType
from .._errors import ArgumentTypeError, about, summary
from .._memory.protocol import CPU, Array, Description, Device
from .._operators.arguments import split
from .._operators.call import Call
from .._operators.frameworks import FrameworkAdapter
from .._operators.nested import spread, substituted
from .._operators.record import Arrays, Flags, Record
from .._operators.seeds import with_seed
from .._operators.tape import run_on_tape
from .._operators.values import store
from ..glue.numpy_adapter import ADAPTER as NUMPY
from ..glue.numpy_adapter import NumpyAdapter
from .results import Results, Values


class Sample:
    def __init__(self, record: Record, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.record = record
        # Every run of a random operator gets the same seed, so that the results can be compared.
        inputs, self.parameters = with_seed(record, NUMPY, *split(record, args, kwargs), default=0)
        self.inputs = [None if x is None else self._read(k, x) for k, x in enumerate(inputs)]
        has_gradients = record.backward and record.reads_gradients
        self.wanted = [
            bool(x and x.dtype.is_float and has_gradients and record.input(k).has_gradient)
            for k, x in enumerate(self.inputs)
        ]
        floats = [x for x in self.inputs if x and x.dtype.is_float]
        self.coarsest = min((x.dtype.part for x in floats), key=_digits, default=None)
        sizes = [np.abs(x.array[np.isfinite(x.array)]).max(initial=0) for x in floats]
        # The size of the terms that may have cancelled in a result of zero.
        self.scale = min(1.0, float(max(sizes, default=1)))

    def _read(self, k: int, x: Any) -> Values:
        with about(f"check(): input '{self.record.input(k).name}'"):
            if not isinstance(x, np.ndarray):
                raise ArgumentTypeError(f"must be a NumPy array, not {summary(x)}.")
            return Values(NUMPY.to_numpy(x).copy(), NUMPY.describe(x).dtype)

    def rounded(self, dtype: DType, held_as: DType) -> list[Values | None]:
        """The inputs, with the floating-point ones rounded to `dtype`."""

        def cast(x: Values) -> Values:
            own, held = (
                y.accumulator.as_complex or y if x.dtype.is_complex else y for y in (dtype, held_as)
            )
            with np.errstate(over="ignore"):
                array = NUMPY.converted(x.array, Description(own, x.array.shape, CPU))
            return Values(NUMPY.to_numpy(array), held)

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
        outputs = adapter.apply(self.record, arrays, self.parameters)
        # The new value of an input that is written but not returned counts as a further output.
        record = self.record
        written = [k for k in record.written(arrays) if k not in record.aliases.values()]
        outputs = [*outputs, *(arrays[k] for k in written)]
        dy = [
            placed(seed(k, y), y.dtype) if y.dtype.is_float else None
            for k, y in enumerate(map(adapter.describe, outputs))
        ]
        has_gradients = any(wanted) and any(g is not None for g in dy)
        gradients = self._gradients(adapter, arrays, wanted, dy, passes) if has_gradients else []
        return {
            label: Values(adapter.to_numpy(array), adapter.describe(array).dtype)
            for label, array in self.labelled(outputs, gradients).items()
        }

    def _gradients(
        self, adapter: FrameworkAdapter, inputs: Arrays, wanted: Flags, dy: Arrays, passes: int
    ) -> Arrays:
        """The sum of several backward passes, by the framework's autograd or else by a tape."""
        if isinstance(adapter, NumpyAdapter):
            tape = run_on_tape(Call(self.record, adapter, self.parameters), inputs)[1]
            totals = tape.backward(dy, wanted)
            for _ in range(passes - 1):
                for total, more in zip(totals, tape.backward(dy, wanted), strict=True):
                    if total is not None:
                        store(adapter, total, more, self.record.name, adds=True)
            return totals
        is_float = [g is not None for g in dy]

        def function(*varied: Array) -> Arrays:
            given = substituted(inputs, wanted, varied)
            return [*compress(adapter.apply(self.record, given, self.parameters), is_float)]

        varied, seeds = [*compress(inputs, wanted)], [*compress(dy, is_float)]
        found = adapter.accumulate(function, varied, seeds, passes)
        return [] if found is None else spread(found, wanted)

    def labelled(self, outputs: Sequence[Any], gradients: Sequence[Any]) -> dict[str, Any]:
        found = {f"output {k}": y for k, y in enumerate(outputs)}
        found |= {self.gradient_label(k): dx for k, dx in enumerate(gradients) if dx is not None}
        return found

    def gradient_label(self, k: int) -> str:
        return f"the gradient of '{self.record.input(k).name}'"


def seed(k: int, output: Description) -> Any:
    """A gradient for output k, which each dtype of 16 bits or more holds exactly."""
    random = np.random.default_rng(k)

    def drawn() -> Any:
        return random.integers(8, 32, output.shape) * random.choice([-1, 1], output.shape) / 16

    return np.asarray(drawn() + 1j * drawn() if output.dtype.is_complex else drawn())


def _digits(dtype: DType) -> int:
    return dtype.float_format.fraction_bits
