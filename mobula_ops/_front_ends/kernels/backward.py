"""The backward rule, from a kernel that is written by hand. Its parameters are matched by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ..._dtypes import DType
from ..._errors import ArgumentValueError, OperatorError, about
from ..._kernels.kernel import Kernel
from ..._memory.protocol import Array, Description
from ..._operators.record import Arrays, Context, Flags, Saved
from ..._source.signature import Parameter
from .defaults import default_of
from .dtypes import deduce
from .forward import Forward, Plan
from .interface import keywords_of, refuse_other_parameters, unsuitable, view_ranks
from .launch import Launch
from .signature import ArrayShape

_PREFIX = "d_"
_MOST_PLANS = 256


class _Plan(NamedTuple):
    launch: Launch
    # Each input's gradient as the kernel declares it, which may be wider than the input.
    gradients: dict[str, Description]
    # The forward kernel's defaults, for the numbers that both kernels take.
    defaults: dict[str, Any]


class Backward:
    def __init__(self, kernel: Kernel, forward: Forward, hidden: Collection[str]) -> None:
        self.kernel, self._forward = kernel, forward
        self._signature = signature = kernel._signature
        interface = self._interface = forward.interface
        refuse_other_parameters(signature)
        # The signature's entry for each of the kernel's arrays. A gradient has that of its array.
        self._arrays = {
            p.name: self._match_array(p, hidden) for p in signature.parameters if p.type.is_array
        }
        self.ranks = view_ranks(signature, self._arrays)
        self._nullable = {p.name for p in signature.parameters if p.accepts_none}
        # The forward pass's arrays that backward reads, and those whose gradients it takes.
        self.reads = {name for name in self._arrays if name in interface.arrays}
        self.differentiates = {x.name for name, x in self._arrays.items() if name not in self.reads}

        lengths = {*interface.derived, *interface.shaping}
        # In one namespace of one source, two defaults with the same text have the same value.
        is_beside_forward = (
            kernel._units.source == forward.kernel._units.source
            and signature.namespaces == interface.kernel.namespaces
        )
        self._defaults = {}
        self._numbers = []
        for name, keyword in keywords_of(signature).items():
            if name in lengths or name in self.ranks or keyword.type is None:
                continue
            theirs = interface.keywords.get(name)
            if theirs is None or theirs.type is None:
                if keyword.is_template and keyword.default:
                    continue
                raise self._mistake(
                    f"its parameter '{name}' is neither a length nor a parameter of "
                    f"{interface.kernel}."
                )
            self._numbers.append(name)
            if theirs.default and not (theirs == keyword and is_beside_forward):
                self._defaults[name] = default_of(forward.kernel, theirs)
        self._planned = functools.lru_cache(_MOST_PLANS)(self._new_plan)

    def reads_outputs(self, hidden: int) -> bool:
        """Whether the kernel reads an output other than the last `hidden` ones."""
        outputs = self._interface.outputs
        return any(y.name in self.reads for y in outputs[: len(outputs) - hidden])

    def backward(
        self, call: Context, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]
    ) -> list[Array]:
        interface, adapter = self._interface, call.adapter
        self._refuse_undeclared(call, dy, wanted)
        plan = self._planned(self._forward.plan(call), call.inputs, call.record.name)
        arrays: dict[str, Array] = {}
        if self.reads:
            for side, kept in zip((interface.inputs, interface.outputs), saved(), strict=True):
                pairs = zip(side, kept, strict=False)
                arrays |= {x.name: array for x, array in pairs if x.name in self.reads}
        for y, gradient in zip(interface.outputs, dy, strict=False):
            if y.name in self.differentiates:
                arrays[_PREFIX + y.name] = gradient
        results: list[Array] = [None] * len(wanted)
        for k, x in enumerate(interface.inputs[: len(wanted)]):
            name = _PREFIX + x.name
            if name in plan.gradients and (wanted[k] or name not in self._nullable):
                arrays[name] = adapter.zeroed_buffer(plan.gradients[name])
                results[k] = arrays[name] if wanted[k] else None
        values = call.state._mobula_values.numbers
        numbers = plan.defaults | {name: values[name] for name in self._numbers if name in values}
        plan.launch.run(adapter, arrays, numbers)
        return [
            dx if dx is None or x is None or adapter.fits(dx, x) else adapter.converted(dx, x)
            for dx, x in zip(results, call.inputs, strict=True)
        ]

    def _new_plan(self, forward: Plan, inputs: tuple[Description | None, ...], name: str) -> _Plan:
        interface, signature = self._interface, self._signature
        described = {x.name: y for x, y in zip(interface.inputs, inputs, strict=False) if y}
        gradients = {_PREFIX + name: x for name, x in described.items()}
        described |= {x.name: y for x, y in zip(interface.outputs, forward.outputs, strict=True)}
        dtypes: dict[str, DType] = {}
        for p in signature.parameters:
            is_free = p.name in gradients and (p.type.accumulates or not p.type.template)
            if p.type.is_array and self._arrays[p.name].name in described and not is_free:
                dtypes[p.name] = described[self._arrays[p.name].name].dtype
        known = {**forward.lengths.values, **forward.templates}
        defaults = {k: default(known) for k, default in self._defaults.items() if k not in known}
        found, templates = deduce(signature, self._arrays, dtypes, known | self.ranks)
        with about(f"{name}(): in backward,"):
            launch = Launch(self.kernel, self._arrays, forward.lengths, templates)
        return _Plan(
            launch,
            {k: x._replace(dtype=found[k]) for k, x in gradients.items() if k in self._arrays},
            defaults | {k: known[k] for k in self._numbers if k in known and k not in templates},
        )

    def _refuse_undeclared(self, call: Context, dy: Arrays, wanted: Flags) -> None:
        interface, kernel = self._interface, self._signature.name
        for x, is_wanted in zip(interface.inputs, wanted, strict=False):
            if is_wanted and x.name not in self.differentiates:
                raise OperatorError(
                    f"{call.record.name} gives no gradient for '{x.name}', because {kernel} has no "
                    f"parameter {_PREFIX}{x.name}. Add that, or do not ask for this gradient."
                )
        for y, description, gradient in zip(interface.outputs, call.outputs, dy, strict=False):
            is_ignored = description.dtype.is_float and y.name not in self.differentiates
            if is_ignored and call.adapter.to_numpy(gradient).any():
                raise OperatorError(
                    f"{call.record.name} was given a gradient for '{y.name}', but {kernel} has no "
                    f"parameter {_PREFIX}{y.name}. Add that, detach this output, or make it one "
                    "of `hidden_outputs`."
                )

    def _match_array(self, parameter: Parameter, hidden: Collection[str]) -> ArrayShape:
        interface, name, kind = self._interface, parameter.name, parameter.type
        array = interface.arrays.get(name.removeprefix(_PREFIX))
        is_gradient = array is not None and array.name != name
        is_result = is_gradient and array in interface.inputs
        array = array or interface.arrays.get(name)
        if array is None:
            reason = f"is no array of {interface.kernel}, nor the gradient of one, such as d_x."
        elif is_gradient and (name in interface.arrays or name in interface.keywords):
            reason = (
                f"could be the gradient of '{array.name}', or the forward kernel's own '{name}'."
            )
        elif is_gradient and array.name in hidden:
            reason = "is the gradient of a hidden output, which has none."
        elif is_gradient and any(
            dtype and not dtype.is_float
            for dtype in (kind.dtype, interface.declared[array.name].type.dtype)
        ):
            reason = "is a gradient, so it and its array must be floating-point."
        elif kind.const == is_result:
            reason = "is a result, so it cannot be const." if is_result else "must be const."
        elif array.name in interface.optional and not parameter.accepts_none:
            reason = (
                f"must be a pointer that defaults to nullptr, since '{array.name}' is optional."
            )
        else:
            return array
        raise unsuitable(self._signature, parameter, reason)

    def _mistake(self, reason: str) -> ArgumentValueError:
        kernel = self._signature
        return ArgumentValueError(
            f"from_kernel(): {kernel.name}, at {kernel.place}, cannot be the backward: {reason}"
        )
