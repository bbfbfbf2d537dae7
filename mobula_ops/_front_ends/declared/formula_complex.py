"""A formula on complex arrays runs as a kernel with a signature, whose gradient is derived.

A formula's own kernels have one derivative for each argument, where a complex one needs four.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._build.wrapper import template
from ..._dtypes import DType
from ..._kernels.binding import ABSENT
from ..._kernels.kernel import Kernel
from ..._kernels.remembered import remembered
from ..._kernels.unit import Units
from ..._operators.call import Call
from ..._operators.record import Context, Parameters, Record
from .definition import define
from .formula import Formula
from .kernel_record import DeclaredKernel

# For one parameter: its array's dtype, and whether each axis is longer than 1. None for a number.
_Form = tuple[DType, tuple[bool, ...]] | None


class _Array(NamedTuple):
    dtype: DType
    # Neighbouring axes form a run if each array has all of them or none. These are the array's.
    runs: Sequence[int]


def or_complex(formula: Formula, name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    """The formula's rule of that name, which leaves a complex call to the kernel's rule."""

    def chosen(call: Context, *arguments: Any) -> Any:
        if not call.outputs[0].dtype.is_complex:
            return rule(call, *arguments)
        forms = [x and (x.dtype, tuple(bool(n != 1) for n in x.shape)) for x in call.inputs]
        record = remembered(_record, formula, call.outputs[0].dtype, (*forms,))
        pairs = zip(formula.names, call.values.numbers, strict=True)
        inner = Call(
            record, call.adapter, Parameters((), {k: x for k, x in pairs if x is not ABSENT})
        )
        inner.infer(call.inputs, call.device)
        return getattr(record, name)(inner, *arguments)

    return chosen


def _record(formula: Formula, result: DType, forms: Sequence[_Form]) -> Record:
    forms = [*forms, *[None] * (len(formula.names) - len(forms))]
    rank = max(len(x[1]) for x in forms if x)
    padded = [(False,) * (rank - len(x[1])) + x[1] if x else (False,) * rank for x in forms]
    owners = {d: column for d, column in enumerate(zip(*padded, strict=True)) if any(column)}
    runs = [[*axes] for _, axes in itertools.groupby(owners, owners.__getitem__)]
    arrays = [
        x and _Array(x[0], [k for k, run in enumerate(runs) if has[run[0]]])
        for x, has in zip(forms, padded, strict=True)
    ]

    def shape(has: Sequence[bool]) -> str:
        axes = (f"mobula_n{d}" if x else "1" for d, x in enumerate(has, rank - len(has)))
        return f"[{', '.join(axes)}]"

    def product(axes: Sequence[int]) -> str:
        return " * ".join(f"mobula_n{d}" for d in axes) or "1"

    inputs = ", ".join(f"mobula_x{k}{shape(x[1] if x else ())}" for k, x in enumerate(forms))
    lengths = [f"mobula_run{k} = {product(run)}" for k, run in enumerate(runs)]
    lengths.append(f"mobula_size = {product([*owners])}")
    output = shape([d in owners for d in range(rank)])
    signature = f"{inputs} -> mobula_y{output} where {', '.join(lengths)}"
    name, source = formula.signature.name, formula.source
    text = template("complex_formula.cpp.j2").render(
        formula=formula.signature,
        result=result,
        arrays=arrays,
        run_count=len(runs),
    )
    # That class takes a literal of any type, as a formula's real T does.
    flags = (*source.flags, "-DMOBULA_COMPLEX_IN_PARTS")
    whole = source._replace(text=f"{source.text}\n{text}", flags=flags)
    units = Units(whole, origin=(source, repr((result.name, text))))
    kernel = Kernel(units, units.signatures[name])
    definition = define(kernel, signature, name, None, ["mobula_y"], {}, (None, None, 0))
    return DeclaredKernel(definition).operator(__name__)._record
