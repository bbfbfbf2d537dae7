"""The plans of a formula. Each runs one kernel, and then finishes any broadcast gradients."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..._build.request import may_repeat
from ..._dtypes import FLOAT64, DType
from ..._kernels.collection import Kernels
from ..._kernels.lengths import Lengths
from ..._kernels.plan import Allocation, Buffer, Launch, Number, Operand, Plan, uninitialised
from ..._kernels.remembered import remembered
from ..._kernels.runner import Runner
from ..._kernels.shapes import ArrayShape, named
from ..._memory.protocol import Description
from ..._operators.arrays import ArrayAdapter
from ..._operators.record import Context, Descriptions, DTypes, Flags
from ..._source.source import Source
from ...templates import INCLUDE_DIR
from .formula import Formula
from .formula_layout import layout_of

# The names that a plan makes up have a dot, so that no parameter can have one of them.
RESULT = ".result"


class Case(NamedTuple):
    """All that decides a plan."""

    dtypes: DTypes
    result: DType
    # How many axes the loop has, or 0 if the result is empty.
    rank: int
    # How each parameter is passed. See `Formula.kernel`.
    forms: tuple[str, ...]
    # The inputs by which the formula is differentiated first.
    order: tuple[int, ...]
    # For each input, whether its gradient is wanted. The forward pass has None.
    wanted: Flags | None


def runner(formula: Formula, call: Context, wanted: Flags | None = None) -> Runner:
    """Runs the call's forward pass, or with `wanted` its backward pass."""
    (order, _), forms = call.values.fixed, (*map(formula.number_form, call.values.numbers),)
    flags = None if wanted is None else (*wanted,)
    return remembered(
        _runner, formula, call.inputs, call.outputs[0], call.adapter, forms, order, flags
    )


def _runner(
    formula: Formula,
    inputs: Descriptions,
    result: Description,
    adapter: ArrayAdapter,
    number_forms: tuple[str, ...],
    order: tuple[int, ...],
    wanted: Flags | None,
) -> Runner:
    shapes = {name: x.shape for name, x in zip(formula.names, inputs, strict=False) if x}
    values, forms, rank = {}, [*number_forms], 0
    if 0 not in result.shape:
        is_on_cpu, given = result.device.kind == "cpu", tuple(x and x.shape for x in inputs)
        layout = remembered(layout_of, result.shape, given, is_on_cpu)
        rank = len(layout.lengths)
        threads = layout.tasks if is_on_cpu else layout.gpu_threads(result.dtype.numpy.itemsize)
        values = {".threads": threads, ".axis": layout.axis, ".tasks": layout.tasks}
        values |= {f".length{d}": length for d, length in enumerate(layout.lengths)}
        for k, (x, mask) in enumerate(zip(inputs, layout.masks, strict=True)):
            if x:
                forms[k] = formula.array_form(k, x.dtype, result.dtype, repeats=mask is not None)
            if mask is not None:
                values[f"{formula.names[k]}.mask"] = mask
                values[f"{formula.names[k]}.copies"] = layout.copies(mask, is_on_cpu)
    case = Case(tuple(x and x.dtype for x in inputs), result.dtype, rank, (*forms,), order, wanted)
    lengths = Lengths((), values, starred={**shapes, RESULT: result.shape})
    return Runner(remembered(plan_of, formula, case), lengths, adapter, result.device)


def plan_of(formula: Formula, case: Case) -> Plan:
    count, parameters = len(formula.names), formula.signature.parameters
    given = zip(formula.names, case.dtypes, strict=False)
    inputs = [_buffer(name, dtype) if dtype else None for name, dtype in given]
    y = _buffer(RESULT, case.result)
    if case.wanted is None:
        steps = [_launch(formula, case, inputs, (), [y])] if case.rank else []
        return Plan(None, inputs, count, [uninitialised(y)], steps, [y])

    pairs = zip(inputs, case.wanted, strict=True)
    gradients = [x.like(f"{x.name}.gradient") if x and flag else None for x, flag in pairs]
    allocations, totals, varied = [], [], []
    written: list[Operand] = []
    for k, dx in enumerate(gradients):
        if dx is None:
            continue
        if not (case.rank and parameters[k].type.template and dx.dtype.is_float):
            allocations.append(Allocation(dx))
            continue
        varied.append(k)
        allocations.append(uninitialised(dx))
        if not may_repeat(case.forms[k]):
            written.append(dx)
            continue
        # The gradient of a broadcast input is first collected in some partial sums.
        size, copies = dx.shape.size, named(f"{formula.names[k]}.copies")
        sums = Buffer(ArrayShape(f"{formula.names[k]}.sums", 0, (copies, size)), FLOAT64)
        allocations.append(Allocation(sums))
        written += [sums, copies]
        totals.append(Launch(_sums().total, [size, copies, sums, dx], {}))
    # In this pass, the kernel reads the result's gradient in the result's place.
    steps = [_launch(formula, case, inputs, (*varied,), [*written, y]), *totals] if varied else []
    read = inputs if varied else [None] * len(inputs)
    return Plan(None, [*read, None, y], count, allocations, steps, gradients)


def _launch(
    formula: Formula, case: Case, inputs: list[Any], wanted: tuple[int, ...], last: list[Operand]
) -> Launch:
    """The arguments are those of templates/elementwise.cpp.j2."""
    lengths = (".threads", ".axis", ".tasks", *(f".length{d}" for d in range(case.rank)))
    arguments: list[Operand] = [*map(named, lengths)]
    for k, form in enumerate(case.forms):
        if form == "number":
            arguments.append(Number(k))
        elif form.startswith("whole"):
            arguments.append(inputs[k])
        elif may_repeat(form):
            arguments += [inputs[k], named(f"{formula.names[k]}.mask")]
        if form == "any":
            arguments += [named(f"{formula.names[k]}.has_number"), Number(k)]
    kernel = formula.kernel(case.rank, case.forms, case.order, wanted)
    return Launch(kernel, [*arguments, *last], {})


def _buffer(name: str, dtype: DType) -> Buffer:
    """An array of any rank, whose axes have its own name."""
    return Buffer(ArrayShape(name, 0, (named(name),), star=0), dtype)


@functools.cache
def _sums() -> Kernels:
    text = (INCLUDE_DIR.parent / "elementwise_sums.cpp").read_text()
    return Kernels(Source(text, None, (), ()), origin=(Source("", None, (), ()), "sums"))
