"""What the core needs from a framework: how to describe, allocate and record its arrays."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from mobula_ops._dtypes import DTYPES, DType
from mobula_ops._errors import ArgumentTypeError, MobulaError, OperatorError
from mobula_ops.glue import driver

if TYPE_CHECKING:
    from mobula_ops._kernels.launcher import Launcher
    from mobula_ops._operators.definition import Definition
    from mobula_ops._operators.parameters import Parameters

Array = Any
Shape = tuple[int, ...]


class Device(NamedTuple):
    kind: str
    number: int

    def __str__(self) -> str:
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.number}"


CPU = Device("cpu", 0)


class Description(NamedTuple):
    dtype: DType
    shape: Shape
    device: Device


# From a tuple of the fields, in half the time of the class's own constructor.
described: Callable[[tuple[DType, Shape, Device]], Description] = functools.partial(
    tuple.__new__, Description
)

# Gives a gradient for the output of this number and description.
Seed = Callable[[int, Description], Array]


class Adapter(abc.ABC):
    """An error from one of these methods is a predicate, such as "is sparse".

    The caller, which knows the kernel and the parameter, puts them in front.
    """

    name: str
    # What an operator sees as `self.F`.
    module: ModuleType
    array_type: type[Any]
    # Whether a GPU kernel must be waited for, since the framework's work cannot queue after it.
    has_private_streams = False
    # False for one that only plans or records, and whose arrays must not be looked into.
    has_memory = True
    has_strides = True
    # Whether its operators also take NumPy arrays, beside its own.
    takes_numpy = False

    @abc.abstractmethod
    def describe(self, array: Array) -> Description:
        """Raises for an array whose elements are not simply values in memory."""

    @abc.abstractmethod
    def address(self, array: Array, writes: bool) -> int:
        """Where the first element is, once all pending work on the array is done."""

    @abc.abstractmethod
    def strides(self, array: Array) -> Shape | None:
        """In bytes, or None if the array is dense and a kernel can use its memory as it is."""

    @abc.abstractmethod
    def copy(self, array: Array) -> Array:
        """A dense copy that no autograd records."""

    @abc.abstractmethod
    def assign(self, target: Array, value: Array) -> None:
        """Broadcasts and casts `value`, which is this framework's array or NumPy's."""

    @abc.abstractmethod
    def empty(self, description: Description) -> Array: ...

    @abc.abstractmethod
    def zeros(self, description: Description) -> Array: ...

    @abc.abstractmethod
    def matmul(self, a: Array, b: Array) -> Array: ...

    @abc.abstractmethod
    def to_numpy(self, array: Array) -> Array: ...

    @abc.abstractmethod
    def owns_memory(self, array: Array, is_buffer: bool) -> bool:
        """Whether no other array object can reach this one's memory. False is always safe.

        `is_buffer` says that the toolkit allocated it.
        """

    @abc.abstractmethod
    def apply(
        self, definition: Definition, inputs: Sequence[Array | None], parameters: Parameters
    ) -> Sequence[Array]:
        """Runs a Call and records it, or puts it in a graph. Gives the visible outputs."""

    @abc.abstractmethod
    def differentiate(
        self,
        definition: Definition,
        inputs: Sequence[Any],
        parameters: Parameters,
        wanted: Sequence[bool],
        seed: Seed,
        passes: int,
    ) -> tuple[Sequence[Array], Sequence[Array | None]]:
        """For testing.check: the outputs, and by the framework's own autograd the wanted gradients,
        accumulated over `passes`. With no floating-point output, there are none.
        """

    def for_kernel(self, array: Array, writes: bool) -> Array:
        """The array itself, or else another adapter's view of it, which kernels then get."""
        return array

    def checking(self) -> AbstractContextManager[object]:
        """The settings under which testing.check runs the framework."""
        return nullcontext()

    def apply_quickly(self, definition: Definition, inputs: Sequence[Any]) -> Any:
        """The result of a call with no parameters, if these inputs allow a short way. Else None."""
        return None

    def buffer(self, description: Description) -> Array:
        """As `empty`, for an operator's result. Only a running operator calls it."""
        return self.empty(description)

    def can_adopt(self, array: Array, description: Description) -> bool:
        """Whether what an operator has returned can be its result, as it is."""
        try:
            is_like = (
                isinstance(array, self.array_type)
                and self.owns_memory(array, False)
                and self.describe(array) == description
            )
        except MobulaError:  # Converting it explains.
            return False
        return is_like and self.strides(array) is None

    def sizer(self, array_type: type) -> Callable[[Array], int] | None:
        """A quicker way than `describe` to count the elements of that class's arrays."""
        return None

    def devices(self) -> list[Device]:
        """One of each kind that the framework can use here."""
        return [CPU]

    def seeds(self, outputs: Sequence[Array], seed: Seed) -> tuple[list[Array], list[Array]]:
        """The floating-point outputs, and a gradient for each."""
        floats = {k: y for k, y in enumerate(outputs) if self.describe(y).dtype.is_float}
        return [*floats.values()], [seed(k, self.describe(y)) for k, y in floats.items()]

    def styled(self, array: Array, array_type: type) -> Array:
        """For a framework with several kinds of array: the same data, as the caller's kind."""
        return array

    def mark_written(self, array: Array) -> None:  # noqa: B027
        """Tells the framework that a kernel has changed the array behind its back."""

    def stream(self, device: Device) -> int:
        """The handle of the stream that work on the device is queued on."""
        return 0

    def architecture(self, device: Device) -> str:
        """What a GPU's code must be compiled for, such as "sm_90"."""
        return driver.architecture(device.number)

    def thread_count(self) -> int | None:
        """The framework's own setting for CPU threads, if kernels should follow it."""
        return None

    def connect(self, launcher: Launcher) -> None:  # noqa: B027
        """Called once, if the native launcher meets this framework's arrays."""

    def converted(self, value: Array, description: Description) -> Array:
        """A new array, filled as by `assign`."""
        result = self.empty(description)
        self.assign(result, value)
        return result

    def direct(self, array: Array) -> Array:
        """The array if it is dense, else a dense copy."""
        return array if self.strides(array) is None else self.copy(array)


def spread(values: Iterable[Any], is_present: Iterable[bool], absent: Any = None) -> list[Any]:
    """The values in the places that are present."""
    pending = iter(values)
    return [next(pending) if present else absent for present in is_present]


def unsupported_dtype(dtype: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"has the dtype {dtype}. Convert it to one of {', '.join(DTYPES)}.")


class Unavailable:
    """Stands in `backward` for an array that was released or changed. Only its shape is left."""

    def __init__(self, reason: str, shape: Shape) -> None:
        self.reason = reason
        self.shape = shape

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise OperatorError(self.reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    def __repr__(self) -> str:
        return f"<unavailable: {self.reason}>"

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        pending = [*args, *(kwargs or {}).values()]
        while not isinstance(value := pending.pop(), cls):
            pending += value if isinstance(value, list | tuple) else []
        value.refuse()


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_OTHER_USES = ("array", "bool", "float", "getitem", "setitem", "neg", "abs", "invert")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
for _use in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_USES, *_COMPARISONS):
    setattr(Unavailable, f"__{_use}__", Unavailable.refuse)
