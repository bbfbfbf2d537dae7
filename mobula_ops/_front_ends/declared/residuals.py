"""The operator that runs while a gradient is recorded, if its kernel has residuals.

Those are small values that are costly to find again, such as a row's scale or a search's winner.
The operator has them as further hidden outputs. Both of its kernels are derived.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import config
from ..._dtypes import DType
from ..._errors import MobulaError
from ..._kernels.plan import Buffer
from ..._kernels.remembered import remembered
from ..._memory.protocol import CPU, Shape
from ..._operators.record import Context, DTypes, Flags, Record, Shapes, infer_outputs
from . import planning
from .derived import Derived


def with_residuals(derived: Derived, call: Context) -> Record | None:
    if call.device != CPU or config.DEBUG or not config.REWRITE_KERNELS:
        return None
    try:
        residuals = derived.residuals(call)
    except MobulaError:  # Forward must work all the same. Backward will say what is wrong.
        return None
    return remembered(_record, derived, call.record, residuals) if residuals else None


def _record(derived: Derived, plain: Record, residuals: tuple[Buffer, ...]) -> Record:
    def plain_call(call: Context) -> Context:
        twin = copy.copy(call)
        twin.record, twin.runner = plain, None
        if hasattr(call, "outputs"):
            twin.outputs = call.outputs[: -len(residuals)]
        return twin

    def as_plain(rule: Any) -> Callable[..., Any]:
        return lambda call, *arguments: rule(plain_call(call), *arguments)

    def infer_shapes(call: Context, shapes: Shapes) -> Sequence[Shape]:
        outputs = plain.infer_shapes(plain_call(call), shapes)
        lengths = derived.forward.lengths(call, shapes)
        return [*outputs, *(lengths.shape_of(x.shape) for x in residuals)]

    def infer_dtypes(call: Context, dtypes: DTypes, count: int) -> Sequence[DType]:
        outputs = plain.infer_dtypes(plain_call(call), dtypes, count - len(residuals))
        return [*outputs, *(x.dtype for x in residuals)]

    plan_forward = as_plain(functools.partial(derived.plan_forward, residuals=residuals))

    def reads_inputs(call: Context, wanted: Flags) -> Flags:
        """A second derivative starts from the plain gradient, which may read other inputs."""
        twin = plain_call(call)
        if all(first := derived.reads_inputs(twin, wanted, residuals)):
            return first
        return [a or b for a, b in zip(first, derived.reads_inputs(twin, wanted), strict=True)]

    return dataclasses.replace(
        plain,
        hidden_outputs=plain.hidden_outputs + len(residuals),
        output_count=len(derived.forward.interface.outputs) + len(residuals),
        infer=infer_outputs,
        infer_shapes=infer_shapes,
        infer_dtypes=infer_dtypes,
        forward=functools.partial(planning.forward, plan_forward),
        plan_forward=plan_forward,
        plan_backward=as_plain(functools.partial(derived.plan_backward, residuals=residuals)),
        differentiable_backward=as_plain(plain.differentiable_backward),
        tangents=as_plain(plain.tangents),
        reads_inputs=reads_inputs,
        with_residuals=None,
        batch=None,
        count_rows=None,
    )
