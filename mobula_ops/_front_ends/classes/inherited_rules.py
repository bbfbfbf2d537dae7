"""A subclass of a declared operator keeps that operator's rules for the methods that it inherits.

So a class that only checks or translates arguments is as quick as its base, and can do as much.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from ..._errors import OperatorError
from ..._memory.protocol import Array
from ..._operators.record import Arrays, Context, Record
from ..declarations import Declarations
from .inherited import Inherited, inherited_call
from .members import note_start_of_forward

_INFERENCE = ("infer", "infer_shapes", "infer_dtypes", "propose_shapes", "propose_dtypes")


def with_inherited_rules(cls: type[Inherited], own: Record, declarations: Declarations) -> Record:
    """`own` is the record that calls the class's methods."""
    base = cls._mobula_declared.build(declarations)
    own = dataclasses.replace(own, stops_gradient=base.stops_gradient)
    root = next(x for x in cls.__mro__ if "_mobula_declared" in vars(x))

    def inherits(*methods: str) -> bool:
        return all(getattr(cls, name) is getattr(root, name) for name in methods)

    if base.takes_seed and not own.takes_seed:
        raise OperatorError(f"{own.name} must stay `random`, since its kernel takes a Random.")
    if not inherits("forward") or own.takes_seed != base.takes_seed:
        return dataclasses.replace(own, takes_numbers=base.takes_numbers)

    def start(call: Context) -> Any:
        instance = own.start(call)
        call.values = inherited_call(instance).values
        return instance

    def forward(call: Context, inputs: Arrays) -> list[Array]:
        note_start_of_forward(call.state)
        return base.forward(call, inputs)

    inherits_inference = inherits("infer_shape", "infer_type")
    rules = {"start": start, **_fields(base if inherits_inference else own, *_INFERENCE)}
    # A formula can fill an output of any dtype. A kernel gives only what its signature says.
    keeps_forward = inherits_inference or base.is_pointwise
    if keeps_forward and inherits("backward"):
        return dataclasses.replace(
            base,
            **rules,
            **_fields(own, "parameter_names", "parts_of", "name_arrays"),
            is_repeatable=inherits_inference and inherits("__init__"),
            for_export=base.for_export if _base_can_serve(cls, root) else None,
            # Keeping the layout puts the axes in another order, which would confuse a check.
            keeps_layout=base.keeps_layout and inherits("infer_shape"),
        )
    inputs = tuple(
        theirs._replace(
            is_saved=ours.is_saved,
            has_gradient=(theirs if inherits("backward") else ours).has_gradient,
        )
        for ours, theirs in zip(own.inputs, base.inputs, strict=True)
    )
    return dataclasses.replace(
        own,
        **rules,
        **_fields(base, "aliases", "count_rows", "takes_numbers"),
        inputs=inputs,
        forward=forward if keeps_forward else own.forward,
    )


def _base_can_serve(cls: type, root: type) -> bool:
    """Whether the class adds no Python, or has declared `exports_base` since it last did."""
    for members in (vars(x) for x in cls.__mro__ if x not in root.__mro__):
        if "exports_base" in members:
            return members["exports_base"] is True
        if members.keys() & {"__init__", "check_inputs", "infer_shape", "infer_type"}:
            return False
    return True


def _fields(record: Record, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
