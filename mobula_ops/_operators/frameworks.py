"""What operators need of a framework's autograd, and how the adapter that provides it is found."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np

from .._dtypes import INT32
from .._errors import ArgumentTypeError
from .._memory import registry
from .._memory.protocol import CPU, Array, Description, Device
from . import in_place
from .arrays import ArrayAdapter
from .call import Call
from .record import Arrays, Parameters, Record

# A function from arrays to a list of arrays.
Program = Callable[..., Arrays]

WRONG_SEED = "must be one integer, or a pair of int32, not a {dtype} array of shape {shape}."


def halves_of(seed: int) -> Array:
    """The NumPy array for a seed from 0 to 2**64 - 1."""
    return np.array(divmod(seed, 2**32)[::-1], np.uint32).view(np.int32)


class FrameworkAdapter(ArrayAdapter):
    """Runs operators on one framework. Only `apply` has to be written."""

    # Whether an operator call may mix NumPy arrays with this framework's own.
    takes_numpy = False

    @abc.abstractmethod
    def apply(self, record: Record, inputs: Arrays, parameters: Parameters) -> Sequence[Array]:
        """Runs and records a call, or puts it in a graph. Returns the visible outputs."""

    def apply_if_plain(
        self, record: Record, values: Arrays, parameters: Parameters
    ) -> Arrays | None:
        """A shortcut for `apply`, on unchecked values. Gives None unless all are plain arrays."""
        return None

    def intercept(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Hands a call to an argument that overrides functions, or else gives NotImplemented."""
        return NotImplemented

    # The next four methods serve calls with lists. See lists.py.

    def check_in_place(self, record: Record, inputs: Arrays, parameters: Parameters) -> None:
        """Raises what `apply` would before it writes, unless that only traces the call."""
        call = Call(record, self, parameters)
        call.prepare(inputs)
        in_place.checked(call, inputs)

    def keys_if_plain(self, items: Sequence[Arrays]) -> Sequence[Hashable] | None:
        """A key for the dtypes, the shapes and the device of each item's arrays.

        It gives None unless all are contiguous, and `apply` would just run a kernel on them.
        """
        return None

    def addresses(self, arrays: Arrays, are_written: Sequence[bool]) -> list[int]:
        """Of such plain arrays."""
        return [*map(self.address, arrays, are_written)]

    def mark_all_written(self, arrays: Arrays) -> None:
        for array in arrays:
            self.mark_written(array)

    # The three methods below make a random operator's seed, on the device of the input `beside`.
    # seeds.py describes the array.

    def drawn_seed(self, beside: Array | None) -> Array:
        """A new seed from the framework's own generator. This default uses NumPy's."""
        return self.fixed_seed(int(np.random.randint(2**64, dtype=np.uint64)), beside)

    def fixed_seed(self, seed: int, beside: Array | None) -> Array:
        device = CPU if beside is None else self.describe(beside).device
        return self.converted(halves_of(seed), Description(INT32, (2,), device))

    def seed_from_array(self, seed: Array, beside: Array | None) -> Array:
        """The caller's array is a single integer, or else it is another call's seed."""
        dtype, shape, _ = self.describe(seed)
        if shape == () and not dtype.is_float:
            return self.fixed_seed(int(self.to_numpy(seed)) % 2**64, beside)
        if (dtype, shape) != (INT32, (2,)):
            raise ArgumentTypeError(WRONG_SEED.format(dtype=dtype, shape=shape))
        return seed

    # Only `testing.check` and `mobula doctor` use the members below.

    # Whether slicing gives views that are not contiguous.
    has_strides = True

    def devices(self) -> list[Device]:
        """One device of each kind that the framework can use on this machine."""
        return [CPU]

    def checking(self) -> AbstractContextManager[object]:
        """The framework's settings while an operator is checked."""
        return nullcontext()

    def accumulate(self, function: Program, inputs: Arrays, dy: Arrays, passes: int) -> Any:
        """The inputs' gradients by the framework's own autograd, summed over some backward passes.

        `dy` holds the gradients of the function's results. Without an autograd,
        this gives None.
        """
        return None


# Every class of array that a user can pass has a complete adapter, so these only narrow the type.
adapter_for = cast(Callable[[type], FrameworkAdapter | None], registry.memory_adapter_for)
adapter_of = cast(Callable[[object], FrameworkAdapter], registry.memory_adapter_of)
