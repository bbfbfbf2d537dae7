"""The arguments of `from_kernel`, and the rules that are made from them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..._errors import ArgumentTypeError, ArgumentValueError, summary
from ..._kernels.cuda import CudaKernel
from ..._kernels.kernel import Kernel
from ..declarations import DECLARATIONS
from .backward import Backward
from .forward import Forward
from .interface import Interface, keywords_of
from .launches import Geometry, launcher_for, read_geometry, with_vector_axes
from .parser import ShapeSignature, parse

# The signature says what is written in place, and `overwrites` is a parameter of its own.
_DECLARATIONS = [x for x in DECLARATIONS if x not in ("mutates", "overwrites", "waits_for_gpu")]
# The grid, the block and the shared memory of a kernel that is not a `__global__` function.
NO_LAUNCH = None, None, 0


class KernelDefinition(NamedTuple):
    kernel: Kernel | CudaKernel
    signature: str
    name: str
    backward: Kernel | CudaKernel | None
    overwrites: tuple[str, ...]
    # What a class could declare, such as ("hidden_outputs", 1).
    declarations: tuple[tuple[str, Any], ...]
    # How a `__global__` function is launched.
    geometry: Geometry | None = None

    @property
    def hidden_outputs(self) -> Any:
        return dict(self.declarations).get("hidden_outputs", 0)

    def contents(self) -> object:
        """This is equal for two definitions whose kernels come from the same source."""
        kernels = [x and (x.__name__, x._source) for x in (self.kernel, self.backward)]
        # A declaration may be a dict, which cannot be hashed.
        declarations = repr(self.declarations)
        return *kernels, self.signature, self.name, self.overwrites, declarations, self.geometry


def define(
    kernel: Kernel | CudaKernel,
    signature: str,
    name: str | None,
    backward: Kernel | CudaKernel | None,
    overwrites: Collection[str],
    declarations: Mapping[str, Any],
    launch: Sequence[Any],
) -> KernelDefinition:
    """Checks the types of the arguments, and makes them immutable.

    `launch` is the grid, the block and the shared memory.
    """
    name = kernel.__name__ if name is None else name
    for parameter, text in (("signature", signature), ("name", name)):
        if not isinstance(text, str):
            raise ArgumentTypeError(
                f"from_kernel(): '{parameter}' must be a string, not {summary(text)}."
            )
    if not isinstance(overwrites, str | list | tuple | set):
        raise ArgumentTypeError(
            f"from_kernel(): 'overwrites' must list outputs, not {summary(overwrites)}."
        )
    for keyword in declarations.keys() - _DECLARATIONS:
        raise ArgumentTypeError(
            f"from_kernel() has no keyword '{keyword}'. Besides its own, it takes "
            f"{', '.join(_DECLARATIONS)}."
        )
    names = (overwrites,) if isinstance(overwrites, str) else tuple(overwrites)
    declared = [(k, tuple(x) if isinstance(x, list | set) else x) for k, x in declarations.items()]
    geometry = read_geometry(any(isinstance(x, CudaKernel) for x in (kernel, backward)), *launch)
    return KernelDefinition(
        kernel, signature, name, backward, names, (*sorted(declared),), geometry
    )


def read_definition(definition: KernelDefinition) -> tuple[Forward, Backward | None]:
    """Raises for any mistake that can be seen before a call."""
    shapes = parse(definition.signature)
    kernel = _ordinary(definition.kernel, definition, shapes, {y.name for y in shapes.outputs})
    gradients = {f"d_{x.name}" for x in shapes.inputs}
    given = definition.backward
    backward = _ordinary(given, definition, shapes, gradients) if given else None
    if isinstance(definition.kernel, CudaKernel):
        shapes = with_vector_axes(definition.kernel, shapes)
    interface = Interface(definition.name, kernel._signature, shapes)
    _refuse_unused_lengths(interface, backward)
    new = [y.name for y in interface.new_outputs]
    for name in definition.overwrites:
        if name not in new:
            raise _mistake(f"`overwrites` must list new outputs, which are {new}, not {name!r}.")
        if name in dict(shapes.starts):
            raise _mistake(f"'{name}' has a starting value, so it cannot be among `overwrites`.")
    count, hidden = len(interface.outputs), definition.hidden_outputs
    if type(hidden) is not int or not 0 <= hidden < count:
        raise _mistake(f"`hidden_outputs` must be a count below {count}, not {hidden!r}.")
    if interface.aliases and (backward or hidden):
        raise _mistake(
            "an operator that writes in place has no gradient, so it takes neither `backward` nor "
            "`hidden_outputs`."
        )
    declared = dict(definition.declarations).get("num_outputs", count)
    if declared != count:
        raise _mistake(f"`num_outputs` is {declared!r}, but the signature has {count} outputs.")
    forward = Forward(kernel, interface, definition.overwrites)
    hidden_names = [y.name for y in interface.outputs[count - hidden :]]
    return forward, Backward(backward, forward, hidden_names) if backward else None


def _ordinary(
    kernel: Kernel | CudaKernel,
    definition: KernelDefinition,
    shapes: ShapeSignature,
    results: set[str],
) -> Kernel:
    """The kernel itself, or the one that launches it."""
    if isinstance(kernel, CudaKernel) and definition.geometry:
        return launcher_for(kernel, definition.geometry, shapes, results)
    return kernel  # type: ignore[return-value]


def _refuse_unused_lengths(interface: Interface, backward: Kernel | None) -> None:
    used = {*interface.keywords, *(use.text for use in interface.uses())}
    used.update(keywords_of(backward._signature) if backward else ())
    for name, start, _ in interface.shapes.definitions:
        if name not in used:
            reason = f"nothing uses '{name}'. The kernel is {interface.kernel}."
            raise interface.shapes.mistake(start, reason)


def _mistake(reason: str) -> ArgumentValueError:
    return ArgumentValueError(f"from_kernel(): {reason}")
