"""The backward pass of a kernel that is written by hand. Its parameters are matched by name."""

from __future__ import annotations

from collections.abc import Collection
from itertools import zip_longest
from typing import Any

from ..._dtypes import DType
from ..._errors import ArgumentValueError, OperatorError, about
from ..._kernels.binding import ABSENT
from ..._kernels.draft import Draft
from ..._kernels.kernel import Kernel
from ..._kernels.plan import Allocation, Plan, RequireZeros
from ..._kernels.remembered import remembered
from ..._kernels.runner import Runner
from ..._kernels.shapes import ArrayShape
from ..._operators.record import Context, Flags
from ..._source.signature import Form, Parameter
from .defaults import default_of
from .dtypes import deduce
from .forward import Case, Forward, ForwardRunner
from .interface import Keyword, keywords_of, refuse_other_parameters, unsuitable, view_ranks
from .planning import launch_of

_PREFIX = "d_"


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

        # In one namespace of one source, two defaults with the same text have the same value.
        is_beside_forward = (
            kernel._units.source == forward.kernel._units.source
            and signature.namespaces == interface.kernel.namespaces
        )
        self._defaults = {}
        self._numbers = []
        for name, keyword in keywords_of(signature).items():
            if name in interface.lengths or name in self.ranks or keyword.type is None:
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

    def reads_outputs(self, hidden: int) -> bool:
        """Whether the kernel reads an output other than the last `hidden` ones."""
        outputs = self._interface.outputs
        return any(y.name in self.reads for y in outputs[: len(outputs) - hidden])

    def plan_backward(self, call: Context, wanted: Flags) -> Runner:
        key = call.record.hidden_outputs, (*wanted,), *map(type, call.values.numbers)
        return remembered(self._runner, self._forward.plan_forward(call), *key)

    def general_plan(self, case: Case, hidden: int, wanted: Flags, settings: object) -> Plan:
        """The plan for an export, whose calls give every number."""
        return self._plan(case, hidden, wanted, *[float] * len(self._interface.numbers))

    def _runner(self, forward: ForwardRunner, *key: Any) -> Runner:
        plan = remembered(self._plan, forward.case, *key)
        with about(f"{forward.case.name}(): in backward,"):
            return Runner(plan, forward.lengths, forward.adapter, forward.device)

    def _plan(self, case: Case, hidden: int, wanted: Flags, *kinds: type) -> Plan:
        """`kinds` has the type of each of the call's numbers."""
        interface, forward = self._interface, self._forward.plan(case)
        self._refuse_undeclared(case.name, wanted)
        known = self._forward.deduce(case)[1] | dict(case.lengths)
        defaults = {k: default(known) for k, default in self._defaults.items() if k not in known}
        known |= {k: x for k, x in defaults.items() if interface.keywords[k].is_template}
        given = self._given_dtypes(forward)
        dtypes, templates = deduce(self._signature, self._arrays, given, known | self.ranks)
        # What is a template argument of the forward kernel may be a plain number here.
        numbers = {k: known.get(k, ABSENT) for k in self._numbers if k not in interface.numbers}
        absent = [k for k, x in zip(interface.numbers, kinds, strict=True) if x is type(ABSENT)]
        numbers |= {k: defaults[k] for k in absent if k in defaults}

        saved = [x if x and x.name in self.reads else None for x in forward.arguments]
        saved += [y if y and y.name in self.reads else None for y in forward.results]
        arrays = {x.name: x for x in saved if x}
        visible = [*filter(None, forward.results[: len(forward.results) - hidden])]
        dy = [y.like(f"{y.name}.gradient") for y in visible]
        draft = Draft([*saved, *dy], len(kinds))
        for y, gradient in zip(visible, dy, strict=True):
            if y.name in self.differentiates:
                arrays[_PREFIX + y.name] = gradient
            elif y.dtype.is_float:
                draft.steps.append(RequireZeros(gradient, self._ignored(case.name, y.name)))
        inputs = [*zip_longest(forward.arguments, wanted)]
        for x, is_wanted in inputs:
            if x and x.name in self.differentiates:
                name = _PREFIX + x.name
                if is_wanted or name not in self._nullable:
                    arrays[name] = x.like(name, dtypes[name])
                    draft.allocations.append(Allocation(arrays[name]))
        draft.steps.append(launch_of(self.kernel, interface, arrays, numbers, templates))
        # The kernel may sum a gradient in another dtype.
        dx = [
            draft.converted(arrays[_PREFIX + x.name], x.dtype) if x and flag else None
            for x, flag in inputs
        ]
        return draft.finished(dx, forward.checks)

    def _given_dtypes(self, forward: Plan) -> dict[str, DType]:
        """The dtype of each of the kernel's arrays, except where the kernel may choose it."""
        dtypes = {x.name: x.dtype for x in (*forward.arguments, *forward.results) if x}
        return {
            p.name: dtypes[self._arrays[p.name].name]
            for p in self._signature.parameters
            if p.type.is_array
            and self._arrays[p.name].name in dtypes
            and (p.type.const or (p.type.template and not p.type.accumulates))
        }

    def _refuse_undeclared(self, operator: str, wanted: Flags) -> None:
        kernel = self._signature.name
        for x, is_wanted in zip(self._interface.inputs, wanted, strict=False):
            if is_wanted and x.name not in self.differentiates:
                raise OperatorError(
                    f"{operator} gives no gradient for '{x.name}', because {kernel} has no "
                    f"parameter {_PREFIX}{x.name}. Add that, or do not ask for this gradient."
                )

    def _ignored(self, operator: str, output: str) -> str:
        return (
            f"{operator} was given a gradient for '{output}', but {self._signature.name} has no "
            f"parameter {_PREFIX}{output}. Add that, detach this output, or make it one of "
            "`hidden_outputs`."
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
    kind = keyword.type
    return kind and (kind.dtype, kind.template, kind.accumulates, kind.is_complex)
