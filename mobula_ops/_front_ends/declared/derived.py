"""The derivatives of an operator that was given no `backward=`, and their generated kernels."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._build.gpu_toolchain import gpu_settings
from ..._build.toolchain import Settings, current_settings
from ..._build.wrapper import TemplateValue
from ..._compiler.request import CompilerFault, Derivative, Refusal, prefix_for
from ..._dtypes import DType
from ..._errors import CompileError, MobulaError, about
from ..._kernels.binding import ABSENT
from ..._kernels.deduction import resolve
from ..._kernels.kernel import Kernel
from ..._kernels.plan import Buffer, Plan
from ..._kernels.remembered import remembered
from ..._kernels.runner import Runner
from ..._memory.protocol import Device
from ..._operators.record import Context, DTypes, Flags
from .defaults import Default, default_of
from .forward import Case, Forward, ForwardRunner
from .generated import GENERAL, WITH_RESIDUALS, Variant
from .generated_plan import (
    Named,
    Residuals,
    array_parameters,
    generated_plan,
    residuals_of,
)
from .scratch import runner_for


class _Conditions(NamedTuple):
    """What decides a derivative's plan, apart from the forward pass's case."""

    hidden_outputs: int
    settings: Settings
    # The type of each of the call's numbers.
    kinds: tuple[type, ...]

    def on(self, device: Device, adapter: Any) -> _Conditions:
        if device.kind != "cuda":
            return self
        return self._replace(settings=gpu_settings(self.settings, adapter.architecture(device)))


def _conditions(call: Context) -> _Conditions:
    kinds = (*map(type, call.values.numbers),)
    return _Conditions(call.record.hidden_outputs, current_settings(), kinds)


class Derived:
    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self._kernels: dict[tuple[Variant, Derivative], Kernel | CompileError] = {}
        self.default = functools.cache(self._default)

    def residuals(self, call: Context) -> Residuals:
        """The arrays that this call's forward pass can keep for its backward pass."""
        key = self.forward.case(call), _conditions(call)
        # A tracer's lengths cannot be part of a key.
        return (
            remembered(self._residuals, *key) if call.adapter.has_memory else self._residuals(*key)
        )

    def plan_forward(self, call: Context, residuals: Residuals) -> Runner:
        forward = self.forward.plan_forward(call)
        return remembered(self._forward_runner, forward, _conditions(call), residuals)

    def plan_backward(self, call: Context, wanted: Flags, residuals: Residuals = ()) -> Runner:
        forward, conditions = self.forward.plan_forward(call), _conditions(call)
        return remembered(self._backward_runner, forward, conditions, (*wanted,), residuals)

    def general_plan(self, case: Case, hidden: int, wanted: Flags, settings: Settings) -> Plan:
        """The backward plan for an export. Its kernel skips the gradients that are absent."""
        conditions = _Conditions(hidden, settings, (float,) * len(self.forward.interface.numbers))
        derivative, arguments, results = self._backward_request(case, conditions, wanted, ())
        variant = self._variant(case, conditions)
        kernel, forward = remembered(Variant.built, variant, GENERAL), self.forward.plan(case)
        return generated_plan(forward, variant, derivative, kernel, {}, arguments, results)

    def runner(
        self, call: Context, derivative: Derivative, arguments: Named, results: Named
    ) -> Runner:
        """What runs any derivative of this call of the operator."""
        forward, conditions = self.forward.plan_forward(call), _conditions(call)
        return remembered(self._runner, forward, conditions, derivative, arguments, results)

    def reads_inputs(self, call: Context, wanted: Flags, residuals: Residuals = ()) -> Flags:
        inputs = self.forward.interface.inputs[: len(wanted)]
        try:
            if call.adapter.has_memory:
                arguments = self.plan_backward(call, wanted, residuals).plan.arguments
                return [*map(bool, arguments[: len(inputs)])]
            case, names = self.forward.case(call), []
            if (derivative := self._first_derivative(case.dtypes, wanted, residuals)).wanted:
                variant = self._variant(case, _conditions(call).on(call.device, call.adapter))
                names = [p.name for p in array_parameters(self._kernel(variant, derivative))]
        except MobulaError:  # Forward must work all the same. Backward will say what is wrong.
            return [True] * len(inputs)
        return [x.name in names for x in inputs]

    def _residuals(self, case: Case, conditions: _Conditions) -> Residuals:
        return residuals_of(self._variant(case, conditions).residual_facts())

    def _forward_runner(
        self, forward: ForwardRunner, conditions: _Conditions, residuals: Residuals
    ) -> Runner:
        inputs = _named(forward.plan.arguments)
        results = _named([*forward.plan.results, *residuals])
        return self._runner(forward, conditions, WITH_RESIDUALS, inputs, results)

    def _backward_runner(
        self, forward: ForwardRunner, conditions: _Conditions, wanted: Flags, residuals: Residuals
    ) -> Runner:
        request = self._backward_request(forward.case, conditions, wanted, residuals)
        return self._runner(forward, conditions, *request)

    def _backward_request(
        self, case: Case, conditions: _Conditions, wanted: Flags, residuals: Residuals
    ) -> tuple[Derivative, Named, Named]:
        interface, plan = self.forward.interface, self.forward.plan(case)
        derivative = self._first_derivative(case.dtypes, wanted, residuals)
        names, d = derivative.wanted or (), prefix_for(0, interface.arrays, interface.names)
        visible = plan.results[: len(plan.results) - conditions.hidden_outputs]
        inputs, dy = _named(plan.arguments), [y and (d + y.name, y.dtype) for y in visible]
        arguments = (*inputs, *[None] * len(plan.results), *_named(residuals), *dy)
        results = tuple((d + x[0], x[1]) if x and x[0] in names else None for x in inputs)
        return derivative, arguments, results

    def _runner(self, forward: ForwardRunner, conditions: _Conditions, *request: Any) -> Runner:
        """The request is the last three arguments of `_plan`."""
        case, conditions = forward.case, conditions.on(forward.device, forward.adapter)
        plan = remembered(self._plan, case, conditions, *request)
        with about(_subject(case, request[0])):
            return runner_for(plan, forward)

    def _plan(
        self,
        case: Case,
        conditions: _Conditions,
        derivative: Derivative,
        arguments: Named,
        results: Named,
    ) -> Plan:
        interface, forward = self.forward.interface, self.forward.plan(case)
        if derivative.wanted == ():
            unread, count = [None] * len(arguments), forward.number_count
            return Plan(forward.checks, unread, count, (), (), [None] * len(results))
        variant = self._variant(case, conditions)
        kernel = self._kernel(variant, derivative)
        # A generated kernel declares no defaults, so it is given those of the forward kernel.
        choices = zip(interface.kernel.templates, variant.values, strict=True)
        templates = {template.name: x for template, x in choices if x is not None}
        taken = {p.name for p in kernel._signature.parameters}
        with about(_subject(case, derivative)):
            defaults = {
                name: self.default(name)(templates)
                for name, kind in zip(interface.numbers, conditions.kinds, strict=True)
                if name in taken and kind is type(ABSENT)
            }
        return generated_plan(forward, variant, derivative, kernel, defaults, arguments, results)

    def _first_derivative(self, dtypes: DTypes, wanted: Flags, residuals: Residuals) -> Derivative:
        inputs = zip(self.forward.interface.inputs, dtypes, wanted, strict=False)
        names = [array.name for array, dtype, flag in inputs if flag and dtype and dtype.is_float]
        return Derivative((), True, tuple(names), has_residuals=bool(residuals))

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

    def _variant(self, case: Case, conditions: _Conditions) -> Variant:
        """The one that the forward pass runs."""
        forward, signature = self.forward, self.forward.interface.kernel
        known: dict[str, Any] = forward.deduce(case)[1] | dict(case.lengths)
        choices = tuple(
            (t.name, int(known[t.name]) if t.value_type else known[t.name])
            for t in signature.templates
            if t.name in known
        )
        given = dict(zip(forward.interface.numbers, conditions.kinds, strict=True))
        kinds = [
            None if p.type.is_array else _kind(given.get(p.name, int)) for p in signature.parameters
        ]
        values = resolve(signature, kinds, choices).values
        if self._runs_in_float32(values, conditions.settings):
            values = tuple(x.accumulator if isinstance(x, DType) else x for x in values)
        return Variant(forward, values, conditions.hidden_outputs, conditions.settings)

    def _runs_in_float32(self, values: Sequence[TemplateValue], settings: Settings) -> bool:
        """An opaque kernel is built for float32 in place of 16 bits, and so rounds less often."""
        if all(x is x.accumulator for x in values if isinstance(x, DType)):
            return False
        kernel = self.forward.kernel
        facts = kernel._units.function(kernel._signature, values, settings)[2]
        return any(x.name in facts.widened for x in self.forward.interface.inputs)

    def _default(self, name: str) -> Default:
        return default_of(self.forward.kernel, self.forward.interface.keywords[name])


def _subject(case: Case, derivative: Derivative) -> str:
    """What an error's message begins with."""
    return f"{case.name}():" if derivative == WITH_RESIDUALS else f"{case.name}(): in backward,"


def _named(buffers: Sequence[Buffer | None]) -> Named:
    return tuple(x and (x.name, x.dtype) for x in buffers)


def _kind(kind: type) -> type | None:
    """The plain type that a number of this type stands for."""
    if kind in (bool, int, float):
        return kind
    return None if kind is type(ABSENT) else int if kind.__name__ == "SymInt" else float
