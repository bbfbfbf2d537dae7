"""Calls a generated kernel, whose parameters say which arrays it needs and in which dtypes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from ..._compiler.request import ARENA, MOST_THREADS, Derivative, Generated, Subject
from ..._dtypes import INT64
from ..._kernels.binding import ABSENT
from ..._kernels.kernel import Kernel
from ..._memory.protocol import CPU, Array, Description, Shape
from ..._operators.record import Context
from ..._source.signature import Parameter
from .defaults import Default
from .forward import Plan
from .generated import Variant, kernel_in
from .interface import Interface
from .launch import Launch

# The arena that a GPU's tapes are first given, in words of 8 bytes.
_FIRST_ARENA = 1 << 17
_ARENA_WORDS, _ARENA_SIZE, _ARENA_USED = ARENA
# A CUDA graph cannot try again with a larger arena, so there a lack of room is an error.
_ARENA_CHECK = """
MOBULA_KERNEL check_arena_kernel(int n, const int64_t* used, int64_t size) {
  CHECK_LE(*used, size) << "a derived gradient needs more scratch memory than its CUDA graph has. "
                           "Run the backward pass on such inputs before you capture it.";
}"""


@functools.cache
def arena_check() -> Kernel:
    return kernel_in(Generated(_ARENA_CHECK))


def array_parameters(kernel: Kernel) -> list[Parameter]:
    """Those of a generated kernel, apart from its arena."""
    return [p for p in kernel._signature.parameters if p.type.is_array and p.name not in ARENA]


class GeneratedLaunch:
    """It serves every call of the operator that has the same plan."""

    def __init__(
        self,
        call: Context,
        plan: Plan,
        variant: Variant,
        derivative: Derivative,
        kernel: Kernel,
        default_of: Callable[[str], Default],
    ) -> None:
        interface, subject = variant.forward.interface, variant.subject()
        parameters = array_parameters(kernel)
        taken = {p.name for p in kernel._signature.parameters}
        # What goes before an array's name in the name of its gradient.
        self.prefix = subject.prefix(0)
        self.names = [p.name for p in parameters]
        self.reads_inputs = any(x.name in self.names for x in interface.inputs)

        # Launch needs an entry of the signature only for a View, and this kernel has none.
        arrays = [(x, interface.outputs[0]) for x in (*self.names, _ARENA_WORDS, _ARENA_USED)]
        numbers = [*interface.numbers, MOST_THREADS, _ARENA_SIZE]
        self._launch = Launch(kernel, arrays, numbers, plan.lengths, {})
        shapes = _shapes(call, plan, interface, subject, derivative)
        first = interface.kernel.parameters[0].name
        self._most_threads = max(1, math.prod(shapes.get(first, ()))) if subject.is_kernel else 1
        self._arena_size = _FIRST_ARENA if _ARENA_WORDS in taken and call.device != CPU else 0

        # A general kernel gets None for each gradient that is not wanted.
        wanted = [self.prefix + name for name in derivative.wanted or ()]
        self._written = {
            p.name: Description(p.type.dtype or INT64, shapes[p.name], call.device)
            for p in parameters
            if not p.type.const and (p.name in wanted or not p.accepts_none)
        }
        overwritten = () if self._launch.is_idle else kernel._facts().overwrites
        self._allocators = {
            name: call.adapter.allocator(description, is_zeroed=name not in overwritten)
            for name, description in self._written.items()
        }

        # A generated kernel declares no defaults, so it is given those of the forward kernel.
        choices = zip(interface.kernel.templates, variant.values, strict=True)
        templates = {template.name: x for template, x in choices if x is not None}
        given = zip(interface.numbers, call.values.numbers, strict=True)
        self._defaults = [
            default_of(name)(templates) if name in taken and x is ABSENT else x for name, x in given
        ]

    def run(self, call: Context, given: Mapping[str, Array]) -> dict[str, Array]:
        """`given` has the inputs and the outputs' gradients. Returns the written arrays."""
        adapter, values = call.adapter, call.values.numbers
        numbers = [d if x is ABSENT else x for x, d in zip(values, self._defaults, strict=True)]
        numbers.append(self._most_threads)
        while True:
            written = self._new_arrays(call, given)
            arrays = [written[name] if name in written else given.get(name) for name in self.names]
            if not (size := self._arena_size):
                self._launch.run(adapter, [*arrays, None, None], [*numbers, 0])
                return written
            arena = adapter.empty(Description(INT64, (size,), call.device))
            used = adapter.zeros(Description(INT64, (1,), call.device))
            self._launch.run(adapter, [*arrays, arena, used], [*numbers, size])
            needed = 0 if adapter.is_capturing(call.device) else int(adapter.to_numpy(used)[0])
            if needed <= size:
                # Only a graph needs this, but it must have been built and loaded before a capture.
                arena_check()(1, used, size)
                return written
            self._arena_size = 2 * needed

    def _new_arrays(self, call: Context, given: Mapping[str, Array]) -> dict[str, Any]:
        """The kernel may clear parts of an output's gradient, and then gets a copy of it."""
        arrays = {}
        for name, description in self._written.items():
            if name in given:
                arrays[name] = call.adapter.converted(given[name], description)
            else:
                arrays[name] = self._allocators[name]()
        return arrays


def _shapes(
    call: Context, plan: Plan, interface: Interface, subject: Subject, derivative: Derivative
) -> dict[str, Shape]:
    """The shape of every array that the kernel may take. A derivative has that of its own array."""
    inputs = zip(interface.inputs, call.inputs, strict=False)
    outputs = zip(interface.outputs, plan.outputs, strict=True)
    shapes = {array.name: x.shape for array, x in (*inputs, *outputs) if x}
    for order in (*range(1, len(derivative.tangents) + 1), 0):
        shapes |= {subject.prefix(order) + name: shape for name, shape in shapes.items()}
    return shapes
