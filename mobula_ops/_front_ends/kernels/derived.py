"""Runs the generated kernels of an operator that was given no `backward=`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from ..._build.gpu_toolchain import gpu_settings
from ..._build.toolchain import current_settings
from ..._dtypes import INT64
from ..._errors import MobulaError, about
from ..._gradient.request import ARENA, MOST_THREADS, Derivative, Refusal
from ..._kernels.binding import ABSENT
from ..._kernels.deduction import resolve
from ..._kernels.kernel import Kernel
from ..._memory.protocol import CPU, Array, Description
from ..._operators.record import Arrays, Context, Flags, Saved
from .defaults import Default, default_of
from .forward import Forward, Plan
from .generated import Specialisation
from .launch import Launch

_MOST_REMEMBERED = 256
# The arena that a GPU's tapes are first given, in words of 8 bytes.
_FIRST_ARENA = 1 << 17


class Derived:
    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self._kernels: dict[tuple[Specialisation, Derivative], Kernel | Refusal] = {}
        self._runs: dict[object, _Run] = {}
        self.default = functools.cache(self._default)

    def backward(
        self, call: Context, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]
    ) -> list[Array]:
        interface, derivative = self.forward.interface, self._first_derivative(call, wanted)
        if not derivative.wanted:
            return [None] * len(wanted)
        run = self.prepared(call, derivative)
        inputs = saved()[0] if run.reads_inputs else ()
        given = {x.name: array for x, array in zip(interface.inputs, inputs, strict=False)}
        given |= {run.prefix + y.name: g for y, g in zip(interface.outputs, dy, strict=False)}
        results = run(call, given)
        found = (results.get(run.prefix + x.name) for x in interface.inputs)
        return [
            dx
            if dx is None or x is None or x.dtype is x.dtype.accumulator
            else call.adapter.converted(dx, x)
            for dx, x in zip(found, call.inputs, strict=False)
        ]

    def reads_inputs(self, call: Context, wanted: Flags) -> Flags:
        inputs, derivative = (
            self.forward.interface.inputs[: len(wanted)],
            self._first_derivative(call, wanted),
        )
        try:
            if not derivative.wanted:
                names = []
            elif call.adapter.has_memory:
                names = self.prepared(call, derivative).names
            else:
                names = _array_names(self._kernel(self._specialisation(call), derivative))
        except MobulaError:  # Forward must work all the same. Backward will say what is wrong.
            return [True] * len(inputs)
        return [x.name in names for x in inputs]

    def prepared(self, call: Context, derivative: Derivative) -> _Run:
        """What runs a derivative's kernel for this call of the operator, and for others like it."""
        plan, numbers = call.plan or self.forward.plan(call), call.state._mobula_values.numbers
        key = plan, derivative, call.record.hidden_outputs, current_settings(), *map(type, numbers)
        if (run := self._runs.get(key)) is None:
            if len(self._runs) >= _MOST_REMEMBERED:
                self._runs.clear()
            specialisation = self._specialisation(call)
            kernel = self._kernel(specialisation, derivative)
            with about(f"{call.record.name}(): in backward,"):
                run = self._runs[key] = _Run(self, call, plan, specialisation, derivative, kernel)
        return run

    def _first_derivative(self, call: Context, wanted: Flags) -> Derivative:
        triples = zip(self.forward.interface.inputs, call.inputs, wanted, strict=False)
        names = [
            array.name for array, x, is_wanted in triples if is_wanted and x and x.dtype.is_float
        ]
        return Derivative((), True, tuple(names))

    def _kernel(self, specialisation: Specialisation, derivative: Derivative) -> Kernel:
        key = specialisation, derivative
        if key not in self._kernels:
            try:
                self._kernels[key] = specialisation.kernel(derivative)
            except Refusal as refusal:  # Each recorded call would otherwise parse the source again.
                self._kernels[key] = Refusal(str(refusal))
        if isinstance(found := self._kernels[key], Refusal):
            raise Refusal(str(found))
        return found

    def _specialisation(self, call: Context) -> Specialisation:
        """The one that the forward pass of this call runs. Its lengths may be symbolic."""
        forward, interface = self.forward, self.forward.interface
        lengths = forward.lengths(call, [x and x.shape for x in call.inputs]).values
        known: dict[str, Any] = (
            forward.deduce(call, [x and x.dtype for x in call.inputs])[1] | lengths
        )
        signature = interface.kernel
        choices = tuple(
            (t.name, int(known[t.name]) if t.value_type else known[t.name])
            for t in signature.templates
            if t.name in known
        )
        numbers = dict(zip(interface.numbers, call.state._mobula_values.numbers, strict=True))
        kinds = [
            None if p.type.is_array else _kind(numbers.get(p.name, 0)) for p in signature.parameters
        ]
        settings = current_settings()
        if call.device.kind == "cuda":
            settings = gpu_settings(settings, call.adapter.architecture(call.device))
        values = resolve(signature, kinds, choices).values
        return Specialisation(forward, values, call.record.hidden_outputs, settings)

    def _default(self, name: str) -> Default:
        return default_of(self.forward.kernel, self.forward.interface.keywords[name])


def _kind(number: Any) -> type | None:
    if number is ABSENT or type(number) in (bool, int, float):
        return None if number is ABSENT else type(number)
    return int if type(number).__name__ == "SymInt" else float


def _array_names(kernel: Kernel) -> list[str]:
    return [p.name for p in kernel._signature.parameters if p.type.is_array]


class _Run:
    """Calls a generated kernel. Its parameters say which arrays it needs, and in which dtypes."""

    def __init__(
        self,
        derived: Derived,
        call: Context,
        plan: Plan,
        specialisation: Specialisation,
        derivative: Derivative,
        kernel: Kernel,
    ) -> None:
        interface, subject = derived.forward.interface, specialisation.subject()
        self.prefix = subject.prefix(0)
        self._parameters = [
            p for p in kernel._signature.parameters if p.type.is_array and p.name not in ARENA
        ]
        self.names = [p.name for p in self._parameters]
        self.reads_inputs = any(x.name in self.names for x in interface.inputs)
        # Each gradient and tangent has the shape of its own array.
        pairs = [
            *zip(interface.inputs, call.inputs, strict=False),
            *zip(interface.outputs, plan.outputs, strict=True),
        ]
        shapes = {array.name: x.shape for array, x in pairs if x}
        for order in (*range(1, len(derivative.tangents) + 1), 0):
            shapes |= {subject.prefix(order) + name: shape for name, shape in shapes.items()}
        wanted = [self.prefix + name for name in derivative.wanted or ()]
        # The arrays that the kernel writes. A general kernel gets None for unwanted gradients.
        self._written = {
            p.name: Description(p.type.dtype or INT64, shapes[p.name], call.device)
            for p in self._parameters
            if not p.type.const and (p.name in wanted or not p.accepts_none)
        }
        self._allocators = {k: call.adapter.allocator(x, True) for k, x in self._written.items()}

        taken = {p.name for p in kernel._signature.parameters}
        templates = {
            t.name: x
            for t, x in zip(interface.kernel.templates, specialisation.values, strict=True)
            if x is not None
        }
        given = zip(interface.numbers, call.state._mobula_values.numbers, strict=True)
        self._defaults = [
            derived.default(name)(templates) if name in taken and x is ABSENT else x
            for name, x in given
        ]
        first = interface.kernel.parameters[0].name
        self._threads = max(1, math.prod(shapes.get(first, ()))) if subject.is_kernel else 1
        self._arena_size = _FIRST_ARENA if ARENA[0] in taken and call.device != CPU else 0
        entry = interface.outputs[0]
        arrays = [(name, entry) for name in (*self.names, ARENA[0], ARENA[2])]
        numbers = [*interface.numbers, MOST_THREADS, ARENA[1]]
        self._launch = Launch(kernel, arrays, numbers, plan.lengths, {})

    def __call__(self, call: Context, given: Mapping[str, Array]) -> dict[str, Array]:
        """`given` has the inputs and the outputs' gradients. Returns the written arrays."""
        adapter, values = call.adapter, call.state._mobula_values.numbers
        numbers = [d if x is ABSENT else x for x, d in zip(values, self._defaults, strict=True)]
        while True:
            written = {
                name: adapter.converted(given[name], x)
                if name in given
                else self._allocators[name]()
                for name, x in self._written.items()
            }
            arrays = [written[name] if name in written else given.get(name) for name in self.names]
            if not (size := self._arena_size):
                self._launch.run(adapter, [*arrays, None, None], [*numbers, self._threads, 0])
                return written
            arena = adapter.empty(Description(INT64, (size,), call.device))
            used = adapter.zeros(Description(INT64, (1,), call.device))
            self._launch.run(adapter, [*arrays, arena, used], [*numbers, self._threads, size])
            if (needed := int(adapter.to_numpy(used)[0])) <= size:
                return written
            self._arena_size = 2 * needed
