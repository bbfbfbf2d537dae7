"""The backward rule, from a kernel that is written by hand. Its parameters are matched by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ..._dtypes import DType
from ..._errors import ArgumentValueError, OperatorError, about
from ..._kernels.binding import ABSENT
from ..._kernels.kernel import Kernel
from ..._memory.protocol import Array, Description
from ..._operators.arrays import ArrayAdapter
from ..._operators.record import Arrays, Context, Descriptions, Flags, Saved
from ..._source.signature import Form, Parameter
from .defaults import default_of
from .dtypes import deduce
from .forward import Forward, Plan
from .interface import Keyword, keywords_of, refuse_other_parameters, unsuitable, view_ranks
from .launch import Launch
from .signature import ArrayShape

_PREFIX = "d_"
_MOST_PLANS = 256


class _Plan(NamedTuple):
    launch: Launch
    # For each input: what allocates its gradient, if the kernel takes that, and whether the kernel
    # needs it even when nobody wants it.
    gradients: Sequence[tuple[Callable[[], Array] | None, bool]]
    # The inputs whose gradients the kernel sums in another dtype, by position.
    conversions: Sequence[tuple[int, Description]]
    # The forward kernel's defaults, by their positions among the interface's numbers.
    defaults: Sequence[tuple[int, Any]]
    # The numbers that are template arguments in the forward kernel.
    templates: Sequence[Any]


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
        # Everything that the kernel could take: the forward pass's arrays, and their gradients.
        self._all_arrays = [
            (prefix + name, x) for prefix in ("", _PREFIX) for name, x in interface.arrays.items()
        ]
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
            if not (theirs.is_integer and keyword.is_integer) and _number_type(
                theirs
            ) != _number_type(keyword):
                raise self._mistake(
                    f"its '{name}' is {keyword.type}, and might differ from the forward kernel's "
                    f"{theirs.type}. Give both the same type."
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
        self._refuse_undeclared(call, dy, wanted)
        forward = call.plan or self._forward.plan(call)
        plan = self._planned(forward, call.inputs, call.adapter, call.record.name)
        results = [
            allocate() if allocate and (is_wanted or is_required) else None
            for (allocate, is_required), is_wanted in zip(plan.gradients, wanted, strict=True)
        ]
        # This follows the order of `_all_arrays`.
        absent, hidden = forward.absent_inputs, [None] * (len(forward.outputs) - len(dy))
        inputs, outputs = saved() if self.reads else (call.inputs, call.outputs)
        arrays = [*inputs, *absent, *outputs, *results, *absent, *dy, *hidden]
        numbers = [*call.values.numbers, *plan.templates]
        for k, default in plan.defaults:
            numbers[k] = default if numbers[k] is ABSENT else numbers[k]
        plan.launch.run(call.adapter, arrays, numbers)
        for k, description in plan.conversions:
            if wanted[k]:
                results[k] = call.adapter.converted(results[k], description)
        return [dx if is_wanted else None for dx, is_wanted in zip(results, wanted, strict=True)]

    def _new_plan(
        self, forward: Plan, inputs: Descriptions, adapter: ArrayAdapter, name: str
    ) -> _Plan:
        interface = self._interface
        known = {**forward.lengths.values, **forward.templates}
        defaults = {k: default(known) for k, default in self._defaults.items() if k not in known}
        known |= {k: x for k, x in defaults.items() if interface.keywords[k].is_template}
        given = self._given_dtypes(inputs, forward.outputs)
        dtypes, templates = deduce(self._signature, self._arrays, given, known | self.ranks)
        # What is a template argument of the forward kernel may be a plain number here.
        extra = [k for k in self._numbers if k not in interface.numbers and k not in templates]
        with about(f"{name}(): in backward,"):
            numbers = [*interface.numbers, *extra]
            launch = Launch(self.kernel, self._all_arrays, numbers, forward.lengths, templates)
        gradients: list[tuple[Callable[[], Array] | None, bool]] = []
        conversions = []
        for k, x in enumerate(inputs):
            gradient = _PREFIX + interface.inputs[k].name
            if x is None or interface.inputs[k].name not in self.differentiates:
                gradients.append((None, False))
                continue
            allocate = adapter.allocator(x._replace(dtype=dtypes[gradient]), is_zeroed=True)
            gradients.append((allocate, gradient not in self._nullable))
            conversions += [(k, x)] if dtypes[gradient] is not x.dtype else []
        return _Plan(
            launch,
            gradients,
            conversions,
            [(k, defaults[x]) for k, x in enumerate(interface.numbers) if x in defaults],
            [known.get(k, ABSENT) for k in extra],
        )

    def _given_dtypes(
        self, inputs: Descriptions, outputs: Sequence[Description]
    ) -> dict[str, DType]:
        """The dtype of each of the kernel's arrays, except where the kernel may choose it."""
        interface = self._interface
        arrays = [*zip(interface.inputs, inputs, strict=False)]
        arrays += zip(interface.outputs, outputs, strict=True)
        dtypes = {array.name: description.dtype for array, description in arrays if description}
        return {
            p.name: dtypes[self._arrays[p.name].name]
            for p in self._signature.parameters
            if p.type.is_array
            and self._arrays[p.name].name in dtypes
            and (p.type.const or (p.type.template and not p.type.accumulates))
        }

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
        elif (kind.form is Form.RANDOM) != (array in interface.seeds):
            reason = "must be a Random in both kernels, or in neither."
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


def _number_type(keyword: Keyword) -> object:
    return keyword.type and (keyword.type.dtype, keyword.type.template, keyword.type.accumulates)
