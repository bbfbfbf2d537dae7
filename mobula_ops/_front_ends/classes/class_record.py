"""Makes an operator from an author's class."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from ..._errors import OperatorError
from ..._operators.record import Input, Record
from ..declarations import DECLARATIONS, Declarations
from ..operator import Operator
from . import inference, state
from .base import OperatorBase
from .inherited import Inherited
from .inherited_rules import with_inherited_rules
from .input_checks import checking_inputs
from .methods import Methods
from .misspellings import refuse_misspellings
from .parts import object_parts
from .seeded import seeded
from .signatures import EMPTY, POSITIONAL, STARRED, call_signature, method_signature, with_keyword

# The members through which a method writes its results.
_RESULTS = ("y", "Y", "dx", "dX")


def operator_from_class(cls: type, name: str) -> Operator:
    refuse_misspellings(cls, name)
    for method in ("forward", "infer_shape"):
        if not callable(getattr(cls, method, None)):
            raise OperatorError(f"The operator {name} needs a method `{method}`.")
    declarations = _declarations(cls, name)
    record, signature = _record(cls, declarations), call_signature(cls)
    # MobulaOP's classes may use the name `random` for something else.
    if issubclass(cls, OperatorBase) and inspect.getattr_static(cls, "random", None) is True:
        record, signature = seeded(record), with_keyword(signature, "seed")
    if issubclass(cls, Inherited):
        record = with_inherited_rules(cls, record, declarations)
        # What a formula's constructor takes are the numbers that were given for its inputs.
        if record.takes_numbers:
            shown, is_inherited = cls._mobula_declared.signature, cls.forward is Inherited.forward
            signature = shown if is_inherited else method_signature(cls, "forward")
    return Operator(checking_inputs(cls, record), cls, signature)


def _declarations(cls: type, name: str) -> Declarations:
    values = {member: getattr(cls, member) for member in DECLARATIONS if hasattr(cls, member)}
    for claim in ("batched_inputs", "overwrites", "waits_for_gpu"):
        if not _still_declares(cls, claim):
            values.pop(claim, None)
    return Declarations(name, values)


def _still_declares(cls: type, member: str) -> bool:
    """Whether the class makes this claim, and no subclass has replaced a method since."""
    members = {member, "forward", "backward"}
    return member in next(vars(base) for base in cls.__mro__ if members & vars(base).keys())


def _record(cls: type, declarations: Declarations) -> Record:
    methods = Methods(cls, declarations.name, _read_overwrites(declarations))
    inputs, more_inputs = _read_inputs(cls, declarations.name)
    constructor = method_signature(cls, "__init__").parameters.values()
    record = Record(
        name=declarations.name,
        inputs=tuple(x._replace(has_gradient=not methods.has_stale_backward) for x in inputs),
        more_inputs=more_inputs,
        parameter_names=tuple(p.name for p in constructor if p.kind not in STARRED),
        start=methods.start,
        infer_shapes=inference.infer_shapes,
        infer_dtypes=inference.infer_dtypes,
        forward=methods.forward,
        infer=inference.Inference().infer,
        backward=methods.backward if methods.has_backward else None,
        state_rules=state.RULES,
        count_outputs=inference.count_outputs,
        name_arrays=inference.name_arrays,
        propose_shapes=inference.propose_shapes,
        propose_dtypes=inference.propose_dtypes,
        parts_of=object_parts,
        reads_gradients=methods.takes_gradients,
        may_write_inputs=not _still_declares(cls, "mutates"),
    )
    record, count = declarations.applied_to(record), declarations.number("num_outputs")
    if not record.is_in_place:
        return record
    # Elsewhere a class's `num_outputs` is only a hint, which its constructor may replace.
    is_counted = "num_outputs" in declarations.values
    return dataclasses.replace(record, backward=None, output_count=count if is_counted else None)


def _read_overwrites(declarations: Declarations) -> list[str]:
    value: Any = declarations.values.get("overwrites", False)
    if isinstance(value, bool):
        value = ("Y", "dX") if value else ()
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple | set) or any(n not in _RESULTS for n in listed):
        raise OperatorError(
            f"{declarations.name}.overwrites must be True, or list some of {_RESULTS}, not "
            f"{value!r}."
        )
    return [*listed]


def _read_inputs(cls: type, name: str) -> tuple[list[Input], Input | None]:
    """The inputs that `forward` names, and the one that stands for its `*args`."""
    declared = method_signature(cls, "forward").parameters.values()
    if named := [p.name for p in declared if p.kind is p.KEYWORD_ONLY]:
        raise OperatorError(
            f"{name}.forward has the keyword-only argument '{named[0]}'. Make it an ordinary "
            "one if it is an input, or move it to __init__."
        )
    inputs = [Input(p.name, p.default is not EMPTY) for p in declared if p.kind in POSITIONAL]
    return inputs, next((Input(p.name) for p in declared if p.kind is p.VAR_POSITIONAL), None)
