"""Outputs that hold integers only because the first input does, in a class without `infer_type`.

The author never chose that dtype, so a result that it cannot hold is an error and is not cast.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._dtypes import DType
from ..._errors import OperatorError
from ..._memory.protocol import Array
from ..._operators.arrays import ArrayAdapter
from ..._operators.record import Context
from ..._operators.values import as_array
from ...glue.numpy_adapter import ADAPTER as NUMPY
from .buffers import Buffers

# The methods of NumPy's and torch's arrays that store their first argument.
_STORING_METHODS = ("fill", "fill_", "copy_")


class IntegerOutputs(Buffers):
    """Checks each value that forward returns, assigns to an output, or assigns to a part of one."""

    __slots__ = ("_check",)

    def __init__(self, call: Context, overwritten: int) -> None:
        super().__init__(call.adapter, call.outputs, call.record.output_label, overwritten)
        has_float_input = any(x and x.dtype.is_float for x in call.inputs)
        self._check = _Check(call.record.name, call.adapter, call.outputs[0].dtype, has_float_input)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        if type(index) is slice:
            return found
        return self._adapter.as_subclass(found, _checking_class(self._check))

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is not slice:
            self._check(value)
        super().__setitem__(index, value)

    def offer(self, returned: Any) -> int | None:
        count = super().offer(returned)
        for value in self._offers.values():
            self._check(value)
        return count

    def _is_buffer(self, value: Any) -> bool:
        return isinstance(value, _checking_class(self._check))


class _Check(NamedTuple):
    operator: str
    adapter: ArrayAdapter
    dtype: DType
    has_float_input: bool

    def __call__(self, value: Any) -> None:
        array = as_array(self.adapter, value, f"{self.operator}: an output")
        owner = self.adapter if isinstance(array, self.adapter.array_type) else NUMPY
        found = owner.describe(array).dtype
        if found is self.dtype:
            return
        # Floats that happen to be whole would still lose their gradient.
        may_have_gradient = found.is_float and self.has_float_input and type(value) is not float
        if may_have_gradient or not _fits(owner.to_numpy(array), self.dtype):
            raise OperatorError(
                f"{self.operator}.forward gives {found} values, but its outputs are {self.dtype}, "
                "like its first input. Give the outputs' dtypes in a method `infer_type`, or "
                "convert that input."
            )


def _fits(values: Array, dtype: DType) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((values.astype(dtype.numpy) == values).all())


@functools.lru_cache(maxsize=256)
def _checking_class(check: _Check) -> type:
    """A framework's own `y[...] = value` would cast the value without a word."""

    class Output(check.adapter.array_type):  # type: ignore[name-defined, misc]
        __slots__ = ()

        def _mobula_check(self, value: Any) -> None:
            # An array that was computed from an output has this class too.
            if check.adapter.describe(self).dtype is check.dtype:
                check(value)

        def __setitem__(self, index: Any, value: Any) -> None:
            self._mobula_check(value)
            super().__setitem__(index, value)

    def checked(name: str) -> Callable[..., Any]:
        def store(self: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
            self._mobula_check(value)
            return getattr(super(Output, self), name)(value, *args, **kwargs)

        return store

    for name in _STORING_METHODS:
        if hasattr(Output, name):
            setattr(Output, name, checked(name))
    return Output
