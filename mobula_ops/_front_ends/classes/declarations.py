"""Reads and checks what an author's class declares, and makes the operator from it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from typing import Any

from ..._errors import OperatorError
from ..._operators import batching
from ..._operators.record import Input, Record
from ..operator import Operator
from . import inference, state
from .base import OperatorBase
from .input_checks import checking_inputs
from .methods import Methods, Results
from .misspellings import refuse_misspellings
from .parts import object_parts
from .seeded import seeded
from .signatures import EMPTY, POSITIONAL, STARRED, call_signature, method_signature, with_keyword

# The members through which a method writes its results.
_RESULTS = ("y", "Y", "dx", "dX")


def operator_from_class(cls: type, name: str) -> Operator:
    record, signature = _record(cls, name), call_signature(cls)
    # MobulaOP's classes may use the name `random` for something else.
    if issubclass(cls, OperatorBase) and inspect.getattr_static(cls, "random", None) is True:
        record, signature = seeded(record), with_keyword(signature, "seed")
    # Another front end may have made the class or one of its bases, and then it knows more.
    if complete := getattr(cls, "_mobula_complete", None):
        record, signature = complete(record, signature)
    return Operator(checking_inputs(cls, record), cls, signature)


def own_record(cls: Any) -> Record:
    """The record of a class that a front end has made, even if it was never registered."""
    if not vars(cls).get("_mobula_record"):
        cls._mobula_record = _LeftOutOfPickles([operator_from_class(cls, cls.__name__)._record])
    return cls._mobula_record[0]  # type: ignore[no-any-return]


class _LeftOutOfPickles(list[Record]):
    def __reduce__(self) -> Any:
        return list, ()


def _record(cls: type, name: str) -> Record:
    refuse_misspellings(cls, name)
    for method in ("forward", "infer_shape"):
        if not callable(getattr(cls, method, None)):
            raise OperatorError(f"The operator {name} needs a method `{method}`.")
    inputs, more_inputs = _read_inputs(cls, name)
    count = _read_count(cls, name, "num_outputs")
    methods = Methods(cls, name, _read_results(cls, name))
    if methods.has_stale_backward:
        inputs = tuple(x._replace(has_gradient=False) for x in inputs)
    constructor = method_signature(cls, "__init__").parameters.values()
    is_in_place = any(x and x.is_written for x in (*inputs, more_inputs))
    has_rows = any(x and x.has_rows for x in (*inputs, more_inputs))
    return Record(
        name=name,
        inputs=inputs,
        more_inputs=more_inputs,
        parameter_names=tuple(p.name for p in constructor if p.kind not in STARRED),
        hidden_outputs=_read_count(cls, name, "hidden_outputs"),
        # Elsewhere a class's `num_outputs` is only a hint, which its constructor may replace.
        output_count=count if is_in_place and hasattr(cls, "num_outputs") else None,
        start=methods.start,
        infer_shapes=inference.infer_shapes,
        infer_dtypes=inference.infer_dtypes,
        forward=methods.forward,
        infer=inference.Inference().infer,
        backward=methods.backward if methods.has_backward and not is_in_place else None,
        batch=batching.by_rows if has_rows else None,
        count_rows=batching.count_rows if has_rows else None,
        state_rules=state.RULES,
        count_outputs=inference.count_outputs,
        name_arrays=inference.name_arrays,
        propose_shapes=inference.propose_shapes,
        propose_dtypes=inference.propose_dtypes,
        parts_of=object_parts,
        saves_outputs=bool(getattr(cls, "saves_outputs", True)),
        reads_gradients=methods.takes_gradients,
        may_write_inputs=not _still_declares(cls, "mutates"),
        follows_autocast=_read_flag(cls, name, "autocast"),
    )


def _read_count(cls: type, name: str, member: str) -> int:
    value = getattr(cls, member, 0)
    if type(value) is not int or value < 0:
        raise OperatorError(f"{name}.{member} must be a count, not {value!r}.")
    return value


def _read_flag(cls: type, name: str, member: str) -> bool:
    value = getattr(cls, member, True)
    if type(value) is not bool:
        raise OperatorError(f"{name}.{member} must be True or False, not {value!r}.")
    return value


def _still_declares(cls: type, member: str) -> bool:
    """Whether the class makes this claim, and no subclass has replaced a method since."""
    members = {member, "forward", "backward"}
    return member in next(vars(base) for base in cls.__mro__ if members & vars(base).keys())


def _read_results(cls: Any, name: str) -> Results:
    value = cls.overwrites if _still_declares(cls, "overwrites") else False
    if isinstance(value, bool):
        value = ("Y", "dX") if value else ()
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple | set) or any(n not in _RESULTS for n in listed):
        raise OperatorError(
            f"{name}.overwrites must be True, or list some of {_RESULTS}, not {value!r}."
        )
    return Results(
        overwritten_outputs=sys.maxsize if "Y" in listed else int("y" in listed),
        overwritten_gradients=sys.maxsize if "dX" in listed else int("dx" in listed),
        unchecked_gradients=chosen_inputs(cls, name, "unchecked_gradients", default=False),
    )


def _read_inputs(cls: type, name: str) -> tuple[tuple[Input, ...], Input | None]:
    """The inputs that `forward` names, and the one that stands for its `*args`."""
    declared = method_signature(cls, "forward").parameters.values()
    if named := [p.name for p in declared if p.kind is p.KEYWORD_ONLY]:
        raise OperatorError(
            f"{name}.forward has the keyword-only argument '{named[0]}'. Make it an ordinary "
            "one if it is an input, or move it to __init__."
        )
    saved = chosen_inputs(cls, name, "saves", default=True)
    narrow = chosen_inputs(cls, name, "takes_16_bit", default=False)
    written = chosen_inputs(cls, name, "mutates", default=False)
    with_rows: Sequence[str] = ()
    if _still_declares(cls, "batched_inputs"):
        with_rows = chosen_inputs(cls, name, "batched_inputs", default=False)

    def read(p: inspect.Parameter) -> Input:
        return Input(
            p.name,
            is_optional=p.default is not EMPTY,
            is_saved=p.name in saved,
            takes_16_bit=p.name in narrow,
            is_written=p.name in written,
            has_rows=p.name in with_rows,
        )

    more = next((read(p) for p in declared if p.kind is p.VAR_POSITIONAL), None)
    return tuple(read(p) for p in declared if p.kind in POSITIONAL), more


def chosen_inputs(cls: type, name: str, member: str, default: bool) -> Sequence[str]:
    """Reads a declaration such as `saves`: a list of inputs, True for all, or False for none."""
    declared = method_signature(cls, "forward").parameters.values()
    names = [p.name for p in declared if p.kind is not p.VAR_KEYWORD]
    value = getattr(cls, member, None)
    if value is None or isinstance(value, bool):
        return names if (default if value is None else value) else ()
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple | set) or any(n not in names for n in listed):
        raise OperatorError(
            f"{name}.{member} must list inputs of forward, which are {names}, not {value!r}."
        )
    return [*listed]
