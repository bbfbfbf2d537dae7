"""The backward rule of an operator that was given no `backward=`, and its generated kernels."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from ..._build.gpu_toolchain import gpu_settings
from ..._build.toolchain import current_settings
from ..._compiler.request import CompilerFault, Derivative, Refusal
from ..._errors import CompileError, MobulaError, about
from ..._kernels.binding import ABSENT
from ..._kernels.deduction import resolve
from ..._kernels.kernel import Kernel
from ..._memory.protocol import Array
from ..._operators.record import Arrays, Context, Flags, Saved
from .defaults import Default, default_of
from .forward import Forward
from .generated import Variant
from .generated_launch import GeneratedLaunch, array_parameters

_MOST_REMEMBERED = 256


class Derived:
    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self._kernels: dict[tuple[Variant, Derivative], Kernel | CompileError] = {}
        self._launches: dict[object, GeneratedLaunch] = {}
        self.default = functools.cache(self._default)

    def backward(
        self, call: Context, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]
    ) -> list[Array]:
        interface, derivative = self.forward.interface, self._first_derivative(call, wanted)
        if not derivative.wanted:
            return [None] * len(wanted)
        launch = self.launch(call, derivative)
        inputs = saved()[0] if launch.reads_inputs else ()
        given = {x.name: array for x, array in zip(interface.inputs, inputs, strict=False)}
        given |= {launch.prefix + y.name: g for y, g in zip(interface.outputs, dy, strict=False)}
        written, gradients = launch.run(call, given), []
        for array, x in zip(interface.inputs, call.inputs, strict=False):
            dx = written.get(launch.prefix + array.name)
            if dx is not None and x and x.dtype is not x.dtype.accumulator:
                dx = call.adapter.converted(dx, x)
            gradients.append(dx)
        return gradients

    def reads_inputs(self, call: Context, wanted: Flags) -> Flags:
        inputs = self.forward.interface.inputs[: len(wanted)]
        derivative = self._first_derivative(call, wanted)
        try:
            if not derivative.wanted:
                names = []
            elif call.adapter.has_memory:
                names = self.launch(call, derivative).names
            else:
                kernel = self._kernel(self._variant(call), derivative)
                names = [p.name for p in array_parameters(kernel)]
        except MobulaError:  # Forward must work all the same. Backward will say what is wrong.
            return [True] * len(inputs)
        return [x.name in names for x in inputs]

    def launch(self, call: Context, derivative: Derivative) -> GeneratedLaunch:
        """What runs a derivative's kernel for this call of the operator, and for others like it."""
        plan, numbers = call.plan or self.forward.plan(call), call.values.numbers
        key = plan, derivative, call.record.hidden_outputs, current_settings(), *map(type, numbers)
        if (launch := self._launches.get(key)) is None:
            if len(self._launches) >= _MOST_REMEMBERED:
                self._launches.clear()
            variant = self._variant(call)
            kernel = self._kernel(variant, derivative)
            with about(f"{call.record.name}(): in backward,"):
                launch = self._launches[key] = GeneratedLaunch(
                    call, plan, variant, derivative, kernel, self.default
                )
        return launch

    def _first_derivative(self, call: Context, wanted: Flags) -> Derivative:
        inputs = zip(self.forward.interface.inputs, call.inputs, wanted, strict=False)
        names = [array.name for array, x, flag in inputs if flag and x and x.dtype.is_float]
        return Derivative(tangents=(), is_reverse=True, wanted=tuple(names))

    def _kernel(self, variant: Variant, derivative: Derivative) -> Kernel:
        key = variant, derivative
        if key not in self._kernels:
            try:
                self._kernels[key] = variant.kernel(derivative)
            except (Refusal, CompilerFault) as error:
                # Each recorded call would otherwise parse the source again. A copy holds no frames.
                self._kernels[key] = copy.copy(error)
        if isinstance(found := self._kernels[key], CompileError):
            raise copy.copy(found)
        return found

    def _variant(self, call: Context) -> Variant:
        """The one that the forward pass of this call runs. Its lengths may be symbolic."""
        forward, interface = self.forward, self.forward.interface
        lengths = forward.lengths(call, [x and x.shape for x in call.inputs]).values
        _, dtypes = forward.deduce(call, [x and x.dtype for x in call.inputs])
        known: dict[str, Any] = dtypes | lengths
        signature = interface.kernel
        choices = tuple(
            (t.name, int(known[t.name]) if t.value_type else known[t.name])
            for t in signature.templates
            if t.name in known
        )
        numbers = dict(zip(interface.numbers, call.values.numbers, strict=True))
        kinds = [
            None if p.type.is_array else _kind(numbers.get(p.name, 0)) for p in signature.parameters
        ]
        settings = current_settings()
        if call.device.kind == "cuda":
            settings = gpu_settings(settings, call.adapter.architecture(call.device))
        values = resolve(signature, kinds, choices).values
        return Variant(forward, values, call.record.hidden_outputs, settings)

    def _default(self, name: str) -> Default:
        return default_of(self.forward.kernel, self.forward.interface.keywords[name])


def _kind(number: Any) -> type | None:
    if number is ABSENT or type(number) in (bool, int, float):
        return None if number is ABSENT else type(number)
    return int if type(number).__name__ == "SymInt" else float
