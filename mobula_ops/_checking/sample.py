"""An operator with sample arguments, which can be run in many ways."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._dtypes import DType
from .._errors import ArgumentTypeError, MobulaError, restated
from .._operators.definition import Definition
from ..glue.numpy_adapter import ADAPTER as NUMPY
from ..glue.protocol import CPU, Adapter, Array, Description, Device
from ..glue.registry import summary
from .results import Results, Values


class Sample:
    def __init__(
        self, definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.definition = definition
        inputs, self.parameters = definition.split(args, kwargs)
        self.inputs = [None if x is None else self._read(k, x) for k, x in enumerate(inputs)]
        self.wanted = [
            bool(x and x.dtype.is_float and definition.takes_gradients) for x in self.inputs
        ]
        floats = [x for x in self.inputs if x and x.dtype.is_float]
        self.coarsest = min((x.dtype for x in floats), key=_digits, default=None)
        sizes = [np.abs(x.array[np.isfinite(x.array)]).max(initial=0) for x in floats]
        # How large the terms may be that cancel in a result of zero.
        self.scale = min(1.0, float(max(sizes, default=1)))

    def _read(self, k: int, x: Any) -> Values:
        try:
            if not isinstance(x, np.ndarray):
                raise ArgumentTypeError(f"must be a NumPy array, not {summary(x)}.")
            return Values(NUMPY.to_numpy(x).copy(), NUMPY.describe(x).dtype)
        except MobulaError as error:
            raise restated(error, f"check(): input '{self.definition.input_name(k)}'") from None

    def rounded(self, dtype: DType, held_as: DType) -> list[Values | None]:
        """The inputs, with the floating-point ones rounded to `dtype`."""

        def cast(x: Values) -> Values:
            with np.errstate(over="ignore"):
                array = NUMPY.converted(x.array, Description(dtype, x.array.shape, CPU))
            return Values(NUMPY.to_numpy(array), held_as)

        return [cast(x) if x and x.dtype.is_float else x for x in self.inputs]

    def run(
        self,
        adapter: Adapter = NUMPY,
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
        outputs, gradients = adapter.differentiate(
            self.definition,
            arrays,
            self.parameters,
            self.wanted if wanted is None else wanted,
            lambda k, y: placed(seed(k, y), y.dtype),
            passes,
        )
        return {
            label: Values(adapter.to_numpy(array), adapter.describe(array).dtype)
            for label, array in self.labelled(outputs, gradients).items()
        }

    def labelled(self, outputs: Sequence[Any], gradients: Sequence[Any]) -> dict[str, Any]:
        found = {f"output {k}": y for k, y in enumerate(outputs)}
        found |= {self.gradient_label(k): dx for k, dx in enumerate(gradients) if dx is not None}
        return found

    def gradient_label(self, k: int) -> str:
        return f"the gradient of '{self.definition.input_name(k)}'"


def seed(k: int, output: Description) -> Any:
    """A gradient for output k, which every floating-point dtype holds exactly."""
    random = np.random.default_rng(k)
    return np.asarray(
        random.integers(8, 32, output.shape) * random.choice([-1, 1], output.shape) / 16
    )


def _digits(dtype: DType) -> tuple[int, bool]:
    return dtype.numpy.itemsize, dtype.name != "bfloat16"
